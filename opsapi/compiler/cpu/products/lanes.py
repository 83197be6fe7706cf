"""Tiles of lanes: both operands differ from lane to lane, and windows overlap.

An integer instruction wants several terms in each lane. They get there by interleaving
a few whole registers or, where bytes can be permuted, one register at a time.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import product as combinations

from opsapi.compiler.cpu.products.finding import Product
from opsapi.compiler.cpu.products.shapes import (
    MOST_INSTRUCTIONS,
    NO_AXIS,
    Shape,
    boxed,
    even_lengths,
    size,
    tiles,
)
from opsapi.compiler.cpu.vectors import VectorUnit
from opsapi.compiler.index import Var, ceil_div

MOST_TAPS = 27
"""The terms that a tile takes without a loop, unless one loop alone has more."""

_MOST_VECTORS = 28
_MOST_LINES = 7


def taps(product: Product) -> tuple[Var, ...]:
    """Return the last loops of the sum, as many as are unrolled."""
    loops = product.loops
    while len(loops) > 1 and size(loops) > MOST_TAPS:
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


def _fresh(product: Product, axis: Var, length: int) -> float:
    """Return the share of reads along an axis that no neighbouring window has made."""
    stride = product.left.offset.stride
    for tap in taps(product):
        step, gap = stride(axis) or 0, stride(tap) or 0
        if step and gap and (step % gap == 0 or gap % step == 0):
            reads = {i * step + k * gap for i in range(length) for k in range(tap.extent)}
            if len(reads) < length * tap.extent:
                return len(reads) / (length * tap.extent)
    return 1


def shapes(product: Product, unit: VectorUnit) -> Iterator[Shape]:
    group, unrolled = product.multiplier.group, taps(product)
    by_lines = group == 4 and unrolled[-1].extent > 2
    run = () if group == 1 else unrolled[-1:] if by_lines else unrolled
    steps = size(unrolled) // size(run) * ceil_div(size(run), group)
    outer, inner, column, whole = _roles(product, unit)
    most = min(MOST_INSTRUCTIONS // (2 * steps + product.epilogue), _MOST_VECTORS)
    if len(unrolled) < len(product.loops):
        most = min(most, unit.registers // 2)
    for registers in {group, 1 if unit.permutes_bytes else group}:
        chunk, chunks = registers * unit.lanes, max(most // registers, 1)
        widths = {max(n * chunk // size(whole), 1) for n in (1, 2, 4)} | {column.extent}
        for columns, count in combinations(widths, range(1, chunks + 1)):
            row = columns * size(whole)
            wide = min(count * chunk // row, inner.extent)
            if columns > column.extent or not wide or ceil_div(wide * row, chunk) < count:
                continue
            across = _fresh(product, inner, wide) if row % chunk == 0 else 1
            for tall in even_lengths(outer.extent, min(chunks // count, _MOST_LINES)):
                down = _fresh(product, outer, tall)
                loads = size(unrolled) * down * across / registers
                if registers < group:
                    near = row == column.extent and row <= 2 * chunk
                    moves = steps * down if near else loads * (1 if across < 1 else 0.7)
                    moves *= 1.5 if row > chunk and row % chunk else 1
                else:
                    moves = steps * group // 2 * (down if by_lines else 1) * 0.4 * (group > 1)
                    moves += loads * registers * (row % chunk > 0 and product.left.offset.stride(inner) != row)
                held = ceil_div(row, unit.lanes) * (steps + 3 + (tall + 2) * (wide > 1 and across < 1))
                spilled = max(held / unit.registers - 0.9, 0)
                partial = row * product.stage.target.buffer.dtype.itemsize < 64 and columns < column.extent
                each = steps / 2 + 0.45 * moves + loads / 5 + product.epilogue / 8
                each += spilled * (1 + steps / 6) + partial * 10 / row
                lengths = boxed((outer, tall), (inner, wide), (column, columns))
                lengths |= {axis: axis.extent for axis in whole}
                cycles = tall * count * registers * (each + 0.005 * tall * count) + 1
                # Threads share whole lines of tiles, so these should be many, or even.
                lines = ceil_div(outer.extent, tall)
                cycles *= 1 + (0.1 + 0.2 * (lines % 2)) / lines
                cycles *= product.depth // size(unrolled) * tiles(lengths, product.stage.axes)
                yield Shape(lengths, column, run, cycles, registers=registers)
