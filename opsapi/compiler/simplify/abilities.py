"""What simplification needs to know of a target."""

from __future__ import annotations

from typing import Any, NamedTuple, Protocol

import numpy as np

from opsapi.arrays import FLOAT16, DType, quietly


class Multiplier(NamedTuple):
    """An instruction that adds up neighbouring products in each lane of 32 bits."""

    left: DType
    right: DType

    @property
    def group(self) -> int:
        return 4 // self.left.itemsize


HALVES = Multiplier(FLOAT16, FLOAT16)
"""Its products are exact, and are added up in float32."""


@quietly
def fits_halves(values: Any) -> bool:
    return bool(np.all(np.isfinite(values) & (values.astype(FLOAT16) == values)))


class Abilities(Protocol):
    @property
    def converts_float16(self) -> bool: ...

    @property
    def fast_byte_tables(self) -> bool: ...

    @property
    def fuses_floats(self) -> bool:
        """Whether one instruction multiplies and adds floats, and rounds once."""

    @property
    def multipliers(self) -> tuple[Multiplier, ...]:
        """Those beside float32's, fastest first. With none, dots are plain sums."""
