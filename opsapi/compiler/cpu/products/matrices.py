"""Matrix tiles: values of the left operand are broadcast, and lanes are columns.

Where columns are too few to fill a vector, ``spread`` neighbouring lanes share one,
take different terms, and are added up at the end. The spread alone fixes the order of
a float sum, so for floats it is chosen without looking at the rows.
"""

from __future__ import annotations

from collections.abc import Iterator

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
from opsapi.compiler.schedule.products import FLOATS, Product

_LATENCY = 4
_MOST_VECTORS = 12
_LEAST_UNPACKED_RUN = 256


def is_direct(product: Product, column: Var, spread: int, unit: VectorUnit) -> bool:
    """Tell whether vectors of the right operand can be read where they lie."""
    offset, run = product.right.offset, product.run
    if product.constant:
        return False
    if spread == 1:
        along = offset.stride(column) == 1 and column.extent >= unit.lanes
        return along and product.multiplier == FLOATS
    whole = volume(run) % (unit.lanes * product.multiplier.group) == 0
    along = [offset.stride(loop) for loop in run] == [1]
    return spread == unit.lanes and whole and along


def _spreads(product: Product, column: Var, unit: VectorUnit) -> list[int]:
    lanes, run = unit.lanes, volume(product.run)
    if run >= _LEAST_UNPACKED_RUN and is_direct(product, column, lanes, unit):
        return [lanes]
    most = min(run, _MOST_VECTORS * lanes // column.extent, lanes)
    spreads = [1 << k for k in range(max(most, 1).bit_length())]
    if product.multiplier != FLOATS:
        return spreads

    def per_row(spread: int) -> float:
        vectors = ceil_div(column.extent * spread, lanes)
        steps = product.depth // spread
        return vectors * (steps * (0.6 if vectors < 2 else 0.5) + 1.5 + 0.5 / spread)

    # A term past the end of a run would be zero times anything, which may be NaN.
    return [min((spread for spread in spreads if run % spread == 0), key=per_row)]


def _rows(outer: Var, inner: Var, most: int) -> Iterator[tuple[int, int]]:
    """Yield boxes of rows. They span the outer axis only if the inner one is short."""
    for wide in even_lengths(inner.extent, most):
        lines = most // wide if wide == inner.extent else min(most // wide, 2)
        for tall in even_lengths(outer.extent, lines if inner.extent <= 16 else 1):
            yield tall, wide


def shapes(product: Product, column: Var, unit: VectorUnit) -> Iterator[Shape]:
    axes = product.stage.axes
    free = [axis for axis in axes if axis not in product.right.offset.variables]
    outer, inner = [NO_AXIS, NO_AXIS, *free][-2:]
    for spread in _spreads(product, column, unit):
        estimate, across = _Estimate(product, unit, spread, inner), unit.lanes // spread
        widest = min(ceil_div(column.extent, across), _MOST_VECTORS)
        for vectors in range(1, widest + 1):
            columns = min(vectors * across, column.extent)
            if columns % across and is_direct(product, column, spread, unit):
                continue  # Only a packed operand has room for a part of a vector.
            for tall, wide in _rows(outer, inner, unit.registers // vectors):
                if cycles := estimate.cycles(tall, wide, vectors, columns):
                    lengths = boxed((outer, tall), (inner, wide), (column, columns))
                    lines = ceil_div(outer.extent, tall)
                    cycles *= sharing(lines) / sharing(outer.extent)
                    cycles *= tiles(lengths, axes)
                    yield Shape(lengths, column, estimate.run, cycles, spread)


class _Estimate:
    """The cycles of one tile, whose last axis of rows is ``inner``."""

    def __init__(
        self, product: Product, unit: VectorUnit, spread: int, inner: Var
    ) -> None:
        terms, target = spread * product.multiplier.group, product.stage.target
        self.run = product.run if terms > 1 else ()
        run = volume(self.run)
        self._steps = product.depth // run * ceil_div(run, terms)
        self._unit, self._spread, self._epilogue = unit, spread, product.epilogue
        self._fused = unit.fuses(product.multiplier)
        self._narrow = max(4 // target.buffer.dtype.itemsize, 1)
        self._pitch = target.offset.stride(inner)

    def cycles(self, tall: int, wide: int, vectors: int, columns: int) -> float | None:
        """Return None if the tile overflows the registers, or has too much code."""
        unit, rows = self._unit, tall * wide
        sums, results = rows * vectors, ceil_div(rows * vectors, self._spread)
        busy = sums + min(rows, vectors) + 2 - self._fused
        if busy > unit.registers or (results - 1) * self._epilogue > MOST_INSTRUCTIONS:
            return None
        # Two multiplications and almost two loads fit in a cycle.
        loads, latency = rows + vectors, _LATENCY * self._fused
        streamed = self._steps * vectors * unit.bytes > unit.near_bytes
        step = max(sums / 2, loads / 1.7, latency, 2 * vectors * streamed)
        summing = self._steps * (step + loads / 50) + 1.2 * (sums - results)
        # A small tile keeps its constants, and ends while the next begins.
        crowded = busy + 2 * vectors + 2 > unit.registers or sums > 16
        adjacent = vectors * (wide if self._pitch == columns else 1)
        stored = min(self._narrow, ceil_div(adjacent, self._spread))
        ending = self._epilogue / 8 + 0.5 / stored + 0.4 * crowded + 0.05 * (tall > 1)
        return summing + (results * ending + 2)
