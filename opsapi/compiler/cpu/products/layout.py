"""A product as loops around its tile."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

from opsapi.compiler.cpu.products import lanes, matrices
from opsapi.compiler.cpu.products.shapes import Shape
from opsapi.compiler.cpu.vectors import VectorUnit
from opsapi.compiler.index import (
    NO_AXIS,
    Index,
    Var,
    ceil_div,
    unflattened,
    volume,
)
from opsapi.compiler.schedule import packing
from opsapi.compiler.schedule.axes import boxes, steps_along
from opsapi.compiler.schedule.ir import Access, Guard, Kernel, Stage, Tile, nested
from opsapi.compiler.schedule.products import Product, with_sum
from opsapi.compiler.simplify.abilities import Multiplier

_TASK_CYCLES = 1500
_LEAST_TASKS = 8
_MOST_UNROLLED = 64
_FEW_ROWS = 32


@dataclass(frozen=True)
class ProductTile(Tile):
    """One store, whose axes are the tile's.

    Its sum has real loops, then the ``unrolled`` ones, and last ``term``, all of
    which one instruction takes.
    """

    multiplier: Multiplier
    shape: Shape
    unrolled: tuple[Var, ...]
    term: Var


def kernel(
    product: Product, shape: Shape, unit: VectorUnit
) -> tuple[list[Stage], Kernel]:
    """Return the stage that packs the right operand, if one must, and the kernel."""
    # Each axis becomes a loop over tiles, and a place within the tile.
    steps, inside, values = {}, {}, {}
    for axis in product.stage.axes:
        inside[axis] = Var(f"{axis}e", shape.lengths.get(axis, 1))
        steps[axis], start = steps_along(axis, inside[axis].extent)
        values[axis] = start + inside[axis].index
    # The run becomes a loop over instructions, and a term within one.
    term = Var("term", product.multiplier.group * max(shape.spread, 1))
    step = Var("k", ceil_div(volume(shape.run), term.extent))
    real = Guard(step.index * term.extent + term.index, volume(shape.run))
    in_run = unflattened(real.value.at_most(real.extent - 1), shape.run)
    loops = [*(loop for loop in product.loops if loop not in shape.run), step]

    left, right = (_at(side, values | in_run) for side in (product.left, product.right))
    if shape.spread:  # The run is unbroken, and what lies after it is multiplied by 0.
        start = product.left.offset.substitute(
            values | dict.fromkeys(shape.run, Index())
        )
        left = replace(left, indices=(start + real.value,))
    before: list[Stage] = []
    if not _reads_in_place(product, shape, unit):
        used = [a for a in product.stage.axes if a in product.right.offset.variables]
        columns = [inside[axis] for axis in used if axis in shape.lengths] or [NO_AXIS]
        table = packing.Table([steps[axis] for axis in used], loops, columns, term)
        across = unit.lanes // shape.spread if shape.spread else 1
        copy = table.filling(right, real, across, product.multiplier.right)
        right, before = copy.target, [copy]
        if product.constant:
            (right, part), before = table.filled(copy), []
            loops.insert(0, part)

    summed = tuple(loop for loop in loops if loop.extent > 1)
    store = with_sum(product, values, left, right, (*summed, term))
    store = replace(store, axes=tuple(a for a in inside.values() if a.extent > 1))
    unrolled = _unrolled(product, shape, summed, unit)
    tile = ProductTile((store,), product.multiplier, shape, unrolled, term)
    return before, _in_tasks(product, steps, tile, right.buffer.nbytes, unit)


def _at(access: Access, values: Mapping[Var, Index]) -> Access:
    return Access(access.buffer, (access.offset.substitute(values),))


def _reads_in_place(product: Product, shape: Shape, unit: VectorUnit) -> bool:
    """Packing a large operand pays even where it could be avoided, given many rows."""
    if not (
        shape.spread and matrices.is_direct(product, shape.column, shape.spread, unit)
    ):
        return False
    few = product.stage.size // shape.column.extent <= _FEW_ROWS
    buffer, axes = product.right.buffer, (*product.stage.axes, *product.loops)
    overlaps = (
        volume(a for a in axes if a in product.right.offset.variables) > buffer.size
    )
    return few or overlaps or shape.spread > 1 or buffer.nbytes <= unit.near_bytes


def _unrolled(
    product: Product, shape: Shape, loops: tuple[Var, ...], unit: VectorUnit
) -> tuple[Var, ...]:
    if not shape.spread:
        looped = set(product.loops) - set(lanes.taps(product))
        return tuple(loop for loop in loops if loop not in looped)
    sums = ceil_div(shape.elements * shape.spread, unit.lanes)
    while loops and sums * volume(loops) > _MOST_UNROLLED:
        loops = loops[1:]
    return loops


def _in_tasks(
    product: Product,
    steps: Mapping[Var, Var],
    tile: ProductTile,
    right_bytes: int,
    unit: VectorUnit,
) -> Kernel:
    """Let a task be some rows of all columns or, where weights dominate, of some."""
    weighted = product.right.offset.variables
    rows = [step for axis, step in steps.items() if axis not in weighted]
    others = [step for axis, step in steps.items() if axis in weighted]
    outside = next((k for k, axis in enumerate(steps) if axis not in weighted), 0)
    stack, blocks = others[:outside], others[outside:]
    weights = right_bytes // volume(stack)
    line = rows[-1].extent if len(rows) > 1 else 1
    per_task = _TASK_CYCLES * volume(steps.values()) / tile.shape.cycles

    heavy = weights > 2 * product.left.buffer.nbytes and volume(rows) < _LEAST_TASKS
    if weights > unit.cache_bytes // 2 or heavy or volume(rows) == line:
        shared, blocks = [*stack, *blocks, *rows], []
    else:
        shared = [*stack, *rows]
        per_task = min(per_task / volume(blocks), volume(rows) // _LEAST_TASKS)
        if line < 64 * per_task or line == 1:  # Whole lines need no division.
            per_task = max(per_task, line)
    task, starts, box = boxes(shared, max(int(per_task), 1))
    values = {loop: starts[loop] + box[loop].index for loop in shared}
    (store,), around = tile.stores, [box[loop] for loop in shared]
    tile = replace(tile, stores=(store.substitute(values, store.axes),))
    body = nested([*around[:-1], *blocks, *around[-1:]], tile)
    return Kernel(task, (body,), int(tile.shape.cycles))
