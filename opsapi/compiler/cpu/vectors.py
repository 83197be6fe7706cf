"""What a processor's vector unit can do, and how vectors are best read on it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from opsapi.arrays import INT16
from opsapi.compiler.index import power_of_two_up_to
from opsapi.compiler.simplify.abilities import Multiplier

PAIRS = Multiplier(INT16, INT16)


@dataclass(frozen=True)
class VectorUnit:
    bytes: int
    registers: int
    permutes_bytes: bool = False
    """Whether one instruction picks any bytes of two whole registers."""
    x86: bool = True
    dots: tuple[tuple[Multiplier, str], ...] = ()
    """The intrinsics that add products of integers to a sum, fastest first."""
    near_bytes: int = 24 << 10
    cache_bytes: int = 1 << 20
    """What a core can count on in its first cache, and in its second."""

    @property
    def lanes(self) -> int:
        """The lanes of 32 bits in a register."""
        return self.bytes // 4

    @property
    def multipliers(self) -> tuple[Multiplier, ...]:
        return tuple(dict.fromkeys([*dict(self.dots), PAIRS]))

    def fuses(self, multiplier: Multiplier) -> bool:
        """Tell whether one instruction both multiplies and adds."""
        return multiplier.group == 1 or multiplier in dict(self.dots)

    def shuffle_cost(self, lanes: int, itemsize: int) -> int:
        within_one_part = lanes * itemsize <= 16
        whole = self.permutes_bytes or (self.bytes == 64 and itemsize > 1)
        return 1 if within_one_part or whole else 2 if itemsize >= 4 else 4


def windows(pattern: Any) -> tuple[int, list[int]] | None:
    """Cover the elements that lanes want with a few contiguous loads, if that pays.

    Returns their width and their starts. None reaches past the elements at the ends.
    """
    wanted = np.unique(pattern).tolist()
    width = power_of_two_up_to(min(wanted[-1] - wanted[0] + 1, len(pattern)))
    starts: list[int] = []
    for offset in wanted:
        if not starts or offset >= starts[-1] + width:
            starts.append(min(offset, wanted[-1] + 1 - width))
    return (width, starts) if len(starts) <= max(len(pattern) // 2, 1) else None
