"""Tiles of lanes: both operands differ from lane to lane, and windows overlap.

An integer instruction wants several terms in each lane. They get there by interleaving
a few whole registers or, where bytes can be permuted, one register at a time.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import product as combinations
from typing import NamedTuple

from opsapi.compiler.cpu.products.shapes import (
    MOST_INSTRUCTIONS,
    Shape,
    boxed,
    even_lengths,
    sharing,
    tiles,
)
from opsapi.compiler.cpu.vectors import VectorUnit
from opsapi.compiler.index import NO_AXIS, Var, ceil_div, volume
from opsapi.compiler.schedule.products import Product

MOST_TAPS = 27
"""The terms that a tile takes without a loop, unless one loop alone has more."""

_MOST_VECTORS = 28
_MOST_LINES = 4


def taps(product: Product) -> tuple[Var, ...]:
    """Return the last loops of the sum, as many as are unrolled."""
    loops = product.loops
    while len(loops) > 1 and volume(loops) > MOST_TAPS:
        loops = loops[1:]
    return loops


def _roles(product: Product, unit: VectorUnit) -> tuple[Var, Var, Var, Sequence[Var]]:
    """Return two axes of rows, the weights' axis, and a short one to take whole."""
    axes, weighted = product.stage.axes, product.right.offset.variables
    count = int(axes[-1] in weighted)
    count += count and axes[-1].extent < unit.lanes and len(weighted & {*axes[-2:]}) > 1
    column, *whole = axes[len(axes) - count :] or [NO_AXIS]
    outer, inner = [NO_AXIS, NO_AXIS, *axes[: len(axes) - count]][-2:]
    return outer, inner, column, whole


class _Box(NamedTuple):
    """``tall`` lines, each of ``wide`` rows of ``row`` elements, in so many chunks."""

    tall: int
    wide: int
    row: int
    chunks: int
    registers: int


def shapes(product: Product, unit: VectorUnit) -> Iterator[Shape]:
    estimate, group = _Estimate(product, unit), product.multiplier.group
    outer, inner, column, whole = _roles(product, unit)
    most = MOST_INSTRUCTIONS // (2 * estimate.steps + product.epilogue)
    looped = product.depth // volume(taps(product))
    most = min(most, unit.registers // 2 if looped > 1 else _MOST_VECTORS)
    for registers in {group, 1 if unit.permutes_bytes else group}:
        chunk, room = registers * unit.lanes, max(most // registers, 1)
        widths = {max(n * chunk // volume(whole), 1) for n in (1, 2, 4)}
        widths |= {column.extent}
        for columns, chunks in combinations(widths, range(1, room + 1)):
            row = columns * volume(whole)
            wide = min(chunks * chunk // row, inner.extent)
            if columns > column.extent or ceil_div(wide * row, chunk) < chunks:
                continue
            for tall in even_lengths(outer.extent, min(room // chunks, _MOST_LINES)):
                lengths = boxed((outer, tall), (inner, wide), (column, columns))
                lengths |= {axis: axis.extent for axis in whole}
                cycles = estimate.cycles(_Box(tall, wide, row, chunks, registers))
                cycles *= looped * tiles(lengths, product.stage.axes)
                yield Shape(lengths, column, estimate.run, cycles, 0, registers, tall)


class _Estimate:
    """The weights of these terms were fitted to timings of many shapes of tile."""

    def __init__(self, product: Product, unit: VectorUnit) -> None:
        self._product, self._unit, self._taps = product, unit, taps(product)
        self._group, self._epilogue = product.multiplier.group, product.epilogue
        self._outer, self._inner, column, whole = _roles(product, unit)
        self._whole_row = column.extent * volume(whole)
        # A line of taps that fills most of a lane can serve several lines of results.
        self._by_lines = self._group == 4 and self._taps[-1].extent > 2
        self.run = self._taps[-1:] if self._by_lines else self._taps * (self._group > 1)
        self.steps = volume(self._taps) // volume(self.run)
        self.steps *= ceil_div(volume(self.run), self._group)

    def cycles(self, box: _Box) -> float:
        chunk, vectors = box.registers * self._unit.lanes, box.tall * box.chunks
        across = 1 if box.row % chunk else self._fresh(self._inner, box.wide)
        down = self._fresh(self._outer, box.tall)
        loads = volume(self._taps) * down * across / box.registers
        each = self.steps / 2 + loads / 5 + self._epilogue / 8
        each += 0.45 * self._shuffles(box, loads, down, across)

        held = self.steps + 3 + (box.tall + 2) * (across < 1)
        held *= ceil_div(box.row, self._unit.lanes)
        each += max(held / self._unit.registers - 0.9, 0) * (1 + self.steps / 6)
        written = box.row * self._product.stage.target.buffer.dtype.itemsize
        each += 10 / box.row * (written < 64 and box.row < self._whole_row)
        # Whole registers of a wide row leave gaps that the caches fill badly.
        each += 1.3 * (box.registers == 4 and box.row < self._whole_row)
        each *= 1 + 0.002 * vectors * box.registers  # Long code is slow to compile.
        each *= sharing(ceil_div(self._outer.extent, box.tall))
        return vectors * box.registers * each + 1

    def _shuffles(self, box: _Box, loads: float, down: float, across: float) -> float:
        """Return how many it takes to bring the terms to one vector of sums."""
        chunk = box.registers * self._unit.lanes
        if box.registers < self._group:
            if box.row == self._whole_row and box.row <= 2 * chunk:
                return self.steps * down
            straddles = box.row > chunk and box.row % chunk
            return loads * (1 if across < 1 else 0.7) * (1.5 if straddles else 1)
        rounds = self._group // 2 * (down if self._by_lines else 1)
        broken = (
            box.row % chunk and self._product.left.offset.stride(self._inner) != box.row
        )
        return 0.4 * self.steps * rounds + (loads * box.registers if broken else 0)

    def _fresh(self, axis: Var, length: int) -> float:
        """Return the share of reads along an axis that no neighbour has made."""
        stride = self._product.left.offset.stride
        for tap in self._taps:
            step, gap = stride(axis) or 0, stride(tap) or 0
            reads = {
                i * step + k * gap for i in range(length) for k in range(tap.extent)
            }
            if step and gap and len(reads) < length * tap.extent:
                return len(reads) / (length * tap.extent)
        return 1
