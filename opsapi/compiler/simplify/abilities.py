"""What simplification needs to know of a target."""

from __future__ import annotations

from typing import NamedTuple, Protocol

from opsapi.arrays import DType


class Multiplier(NamedTuple):
    """An instruction that adds up neighbouring products in each lane of 32 bits."""

    left: DType
    right: DType

    @property
    def group(self) -> int:
        return 4 // self.left.itemsize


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
        """Those for integers, fastest first. With none, dot products are plain sums."""
