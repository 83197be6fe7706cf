"""Choosing the shape of a product's tile, by an estimate of the cycles it takes.

In a *matrix* tile, values of the left operand are broadcast, and lanes are columns of
the right one. Where the columns are too few, ``spread`` neighbouring lanes share a
column, take different terms, and are added up at the end. In a tile of *lanes*, both
operands differ from lane to lane, as in a depthwise convolution.

The order of a float sum is fixed by the spread alone, which ignores the rows.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from opsapi.compiler.cpu.products.finding import FLOATS, Product
from opsapi.compiler.cpu.vectors import VectorUnit, usual_operations
from opsapi.compiler.index import Var, ceil_div

NO_AXIS = Var("none", 1)
MOST_TAPS = 27
"""The terms that a tile of lanes takes without a loop."""

_LATENCY = 4
_NEAR_BYTES = 24 << 10
_MOST_INSTRUCTIONS = 640
_LEAST_UNPACKED_RUN = 256


class Shape(NamedTuple):
    """So many steps of some axes, the columns last. Tiles of lanes have no spread."""

    lengths: dict[Var, int]
    spread: int
    run: tuple[Var, ...]
    """The last loops of the sum, which are taken as one, a few terms at a time."""
    cycles: float

    @property
    def column(self) -> Var:
        return next(reversed(self.lengths))


def _size(variables: Sequence[Var]) -> int:
    return math.prod(var.extent for var in variables)


def _epilogue(product: Product) -> int:
    return (
        len(usual_operations(product.stage.value))
        - len(usual_operations(product.total))
        + 2
    )


def _lengths(extent: int, most: int) -> set[int]:
    """Return the shortest steps that cover an axis in each number of steps."""
    return {
        ceil_div(extent, ceil_div(extent, n)) for n in range(1, min(most, extent) + 1)
    }


def _tiles(lengths: dict[Var, int], axes: Sequence[Var]) -> int:
    return math.prod(ceil_div(axis.extent, lengths.get(axis, 1)) for axis in axes)


def chosen(product: Product, unit: VectorUnit) -> tuple[Product, Shape] | None:
    """Return the product, perhaps with its operands swapped, and its best tile."""
    axes, floats = product.stage.axes, product.multiplier == FLOATS
    last, lanes = axes[-1] if axes else NO_AXIS, unit.bytes // 4
    left, right = (
        last in side.offset.variables for side in (product.left, product.right)
    )
    weighted = not product.right.offset.variables.isdisjoint(axes)
    if (
        floats
        and left
        and not right
        and weighted
        and product.left.offset.stride(last) == 1
    ):
        product, left, right = product.swapped(), right, left
    run = _size(product.run)
    if right and not left:
        matrix = (floats or run > 1) and (2 * last.extent >= lanes or run >= 4)
    else:
        matrix = not right and (run % 4 == 0 if floats else run > 16)
        matrix = matrix and product.left.offset.stride(last) != 1
    if matrix or (not (left or right) and floats):
        shapes = _matrices(product, last if right else NO_AXIS, unit)
    elif product.constant and axes and product.loops[-1].extent <= 2 * MOST_TAPS:
        shapes = _of_lanes(product, unit)
    else:
        return None
    best = min(shapes, key=lambda shape: shape.cycles, default=None)
    return best and (product, best)


def is_direct(product: Product, column: Var, spread: int, unit: VectorUnit) -> bool:
    """Tell whether vectors of the right operand can be read where they lie."""
    if product.constant:
        return False
    lanes, offset = unit.bytes // 4, product.right.offset
    if spread == 1:
        return (
            product.multiplier == FLOATS
            and offset.stride(column) == 1
            and column.extent >= lanes
        )
    whole = _size(product.run) % (lanes * product.multiplier.group) == 0
    return (
        spread == lanes
        and whole
        and len(product.run) == 1
        and offset.stride(product.run[0]) == 1
    )


def _spreads(product: Product, column: Var, unit: VectorUnit) -> list[int]:
    lanes, run = unit.bytes // 4, _size(product.run)
    if run >= _LEAST_UNPACKED_RUN and is_direct(product, column, lanes, unit):
        return [lanes]
    powers = [1 << k for k in range(lanes.bit_length())]
    spreads = [
        s for s in powers if s == 1 or (s <= run and column.extent * s <= 12 * lanes)
    ]
    if product.multiplier != FLOATS:
        return spreads

    def per_row(spread: int) -> float:
        vectors = ceil_div(column.extent * spread, lanes)
        steps = product.depth // spread
        return vectors * (steps * (0.6 if vectors < 2 else 0.5) + 1.5 + 0.5 / spread)

    # Terms past the end of a run would be zero times anything, which may be NaN.
    return [min((s for s in spreads if run % s == 0), key=per_row)]


def _matrices(product: Product, column: Var, unit: VectorUnit) -> Iterator[Shape]:
    axes, lanes, group = product.stage.axes, unit.bytes // 4, product.multiplier.group
    free = [axis for axis in axes if axis not in product.right.offset.variables]
    outer, inner = [NO_AXIS, NO_AXIS, *free][-2:]
    fused, epilogue = unit.fuses(product.multiplier), _epilogue(product)
    dense = product.stage.target.offset.stride(inner) == column.extent
    narrow = max(4 // product.stage.target.buffer.dtype.itemsize, 1)
    for spread in _spreads(product, column, unit):
        run = product.run if spread * group > 1 else ()
        steps = product.depth // _size(run) * ceil_div(_size(run), spread * group)
        each = lanes // spread
        for vectors in range(1, min(ceil_div(column.extent, each), 12) + 1):
            columns = min(vectors * each, column.extent)
            far = steps * vectors * unit.bytes > _NEAR_BYTES
            for wide in _lengths(inner.extent, unit.registers // vectors):
                most = (
                    unit.registers // (vectors * wide)
                    if 2 * wide > inner.extent or wide < 4
                    else 1
                )
                for tall in _lengths(outer.extent, most):
                    rows = tall * wide
                    sums = rows * vectors
                    results = ceil_div(sums, spread)
                    if sums + min(rows, vectors) + 2 - fused > unit.registers:
                        continue
                    if results > 1 and results * epilogue > _MOST_INSTRUCTIONS:
                        continue
                    step = max(
                        sums / 2,
                        (rows + vectors) / 1.7,
                        _LATENCY * fused,
                        2 * vectors * far,
                    )
                    packs = results / min(
                        narrow,
                        results
                        if dense and columns == column.extent
                        else max(vectors // spread, 1),
                    )
                    rest = (sums - results) * 1.5 + results * epilogue / 4 + packs + 12
                    lengths = {outer: tall, inner: wide, column: columns}
                    tile = steps * (step + 0.25 + (rows + vectors) / 40) + rest
                    if column is NO_AXIS:  # It must come last.
                        lengths = {
                            a: n for a, n in lengths.items() if a is not column
                        } | {column: 1}
                    else:
                        lengths.pop(NO_AXIS, None)
                    yield Shape(lengths, spread, run, _tiles(lengths, axes) * tile)


def taps(product: Product) -> tuple[Var, ...]:
    """Return the last loops of the sum, as many as a tile of lanes unrolls."""
    loops = product.loops
    while len(loops) > 1 and _size(loops) > MOST_TAPS:
        loops = loops[1:]
    return loops


def chunk_lanes(product: Product, unit: VectorUnit) -> int:
    """Return how many results a tile of lanes reads its left operand for at once."""
    group = product.multiplier.group
    return unit.bytes // 4 * (1 if unit.permutes_bytes else group)


def _of_lanes(product: Product, unit: VectorUnit) -> Iterator[Shape]:
    axes, lanes, group = product.stage.axes, unit.bytes // 4, product.multiplier.group
    chunk, unrolled = chunk_lanes(product, unit), taps(product)
    slides = group > 1 and unit.permutes_bytes
    run = (
        ()
        if group == 1
        else unrolled[-1:]
        if slides and unrolled[-1].extent > 2
        else unrolled
    )
    steps = _size(unrolled) // _size(run) * ceil_div(_size(run), group)
    # Short axes that belong to the weights, such as a depth multiplier, go in whole.
    count = 1 + (
        len(axes) > 1
        and axes[-1].extent < lanes
        and {*axes[-2:]} <= product.right.offset.variables
    )
    column, *whole = axes[-count:]
    others = axes[:-count]
    if column not in product.right.offset.variables:
        column, others = NO_AXIS, axes
    outer, inner = [NO_AXIS, NO_AXIS, *others][-2:]
    unit_size, epilogue = _size(whole), _epilogue(product)
    strides = [
        product.left.offset.stride(axis) or 0 for axis in (outer, inner, *unrolled)
    ]
    budget = max(min(_MOST_INSTRUCTIONS // (2 * steps + epilogue), 28), chunk // lanes)
    if len(unrolled) < len(product.loops):
        budget = min(budget, unit.registers // 2)
    widths = {max(n * chunk // unit_size, 1) for n in (1, 2, 4)} | {column.extent}
    for columns in (n for n in widths if n <= column.extent):
        row = columns * unit_size
        chunks = range(1, budget * lanes // chunk + 1)
        for wide in {min(n * chunk // row, inner.extent) for n in chunks} - {0}:
            across = ceil_div(wide * row, chunk) * chunk // lanes
            for tall in _lengths(outer.extent, min(budget // across, 4)):
                grid = np.indices(
                    [tall, wide, *(v.extent for v in unrolled)], sparse=True
                )
                loads = len(
                    np.unique(sum(s * g for s, g in zip(strides, grid, strict=True)))
                )
                reuse = loads / (tall * wide * _size(unrolled))
                aligned = row % chunk == 0
                if slides:
                    reading = (
                        _size(unrolled) * reuse / 2
                        if aligned
                        else steps * (0.5 * (tall + 2) / tall if row < chunk else 1.5)
                    )
                else:
                    reading = _size(unrolled) * ((reuse + 0.5) if aligned else 2) / 4
                held = ceil_div(row, lanes) * (steps + 4 + tall) / unit.registers
                stores = 0.5 * (row < 2 * lanes and columns < column.extent)
                each = (
                    steps / 2
                    + reading / 2
                    + epilogue / 4
                    + stores
                    + 0.5 * max(held - 1, 0)
                )
                lengths = {outer: tall, inner: wide, column: columns} | {
                    a: a.extent for a in whole
                }
                lengths.pop(NO_AXIS, None)
                yield Shape(
                    lengths, 0, run, _tiles(lengths, axes) * (tall * across * each + 4)
                )
