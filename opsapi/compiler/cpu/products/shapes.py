"""What the two kinds of tile share: their shape, and how to count the cycles of one."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import NamedTuple

from opsapi.compiler.index import NO_AXIS, Var, ceil_div

MOST_INSTRUCTIONS = 640
"""The size of a tile's code, which is what compiling takes time for."""


class Shape(NamedTuple):
    """A tile of so many steps along some axes."""

    lengths: dict[Var, int]
    column: Var
    run: tuple[Var, ...]
    """The last loops of the sum, which are taken as one, a few terms at a time."""
    cycles: float
    """An estimate, for the whole stage."""
    spread: int = 0
    """In a matrix tile, the lanes that share a column."""
    registers: int = 0
    """In a tile of lanes, the registers of results whose terms are read together."""
    lines: int = 1
    """In a tile of lanes, the parts that each start a new vector."""

    @property
    def elements(self) -> int:
        return math.prod(self.lengths.values())


def even_lengths(extent: int, most: int) -> set[int]:
    """Return the shortest steps that cover an axis in each number of steps."""
    counts = (ceil_div(extent, n) for n in range(1, min(most, extent) + 1))
    return {ceil_div(extent, count) for count in counts}


def boxed(*lengths: tuple[Var, int]) -> dict[Var, int]:
    return {axis: length for axis, length in lengths if axis != NO_AXIS}


def tiles(lengths: dict[Var, int], axes: Iterable[Var]) -> int:
    return math.prod(ceil_div(axis.extent, lengths.get(axis, 1)) for axis in axes)


def sharing(lines: int) -> float:
    """Return what it costs that threads share only so many lines of tiles."""
    return 1 + (0.1 + 0.4 * (lines % 2)) / lines
