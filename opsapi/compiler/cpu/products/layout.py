"""The loops around a product's tile, and its right operand in the order it is read."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from opsapi.arrays import DType, limits
from opsapi.compiler.cpu.products import lanes, matrices
from opsapi.compiler.cpu.products.finding import Product
from opsapi.compiler.cpu.products.shapes import NO_AXIS, Shape
from opsapi.compiler.cpu.vectors import VectorUnit
from opsapi.compiler.index import Index, Var, ceil_div, unflatten
from opsapi.compiler.schedule.axes import boxes, steps_along
from opsapi.compiler.schedule.ir import (
    Access,
    Buffer,
    Expr,
    Guard,
    Kernel,
    Stage,
    Tile,
    literal,
    nested,
    select,
    within,
)
from opsapi.compiler.simplify.abilities import Multiplier

_TASK_CYCLES = 1500
_LEAST_TASKS = 8
_MOST_UNROLLED = 64


@dataclass(frozen=True)
class ProductTile(Tile):
    """One store, whose axes are the tile's. Its sum's last loop is ``term``.

    One instruction takes all of that. The loops in ``unrolled`` come just before it.
    """

    multiplier: Multiplier
    spread: int
    column: Var
    unrolled: tuple[Var, ...]
    term: Var
    registers: int


def kernel(
    product: Product, shape: Shape, unit: VectorUnit
) -> tuple[list[Stage], Kernel]:
    """Return the stage that packs the right operand, if one must, and the kernel."""
    stage, group = product.stage, product.multiplier.group
    inside = {axis: Var(f"{axis}e", n) for axis, n in shape.lengths.items()}
    steps = {axis: steps_along(axis, shape.lengths.get(axis, 1)) for axis in stage.axes}
    values = {
        a: start + inside.get(a, NO_AXIS).index for a, (_, start) in steps.items()
    }

    length = math.prod(loop.extent for loop in shape.run)
    term = Var("term", group * max(shape.spread, 1))
    step = Var("k", ceil_div(length, term.extent))
    flat = step.index * term.extent + term.index
    outer = product.loops[: len(product.loops) - len(shape.run)]
    extents = [loop.extent for loop in shape.run]
    within_run = dict(
        zip(shape.run, unflatten(flat.at_most(length - 1), extents), strict=True)
    )
    left = product.left.offset.substitute(values)
    if shape.spread:  # The run is unbroken, and what lies after it is multiplied by 0.
        left = left.substitute(dict.fromkeys(shape.run, Index())) + flat
    else:
        left = left.substitute(within_run)

    loops = [*outer, step]
    direct = bool(shape.spread) and matrices.is_direct(
        product, shape.column, shape.spread, unit
    )
    if shape.spread == 1 and stage.size // shape.column.extent > 32:
        direct = direct and product.right.buffer.nbytes <= unit.near_bytes
    right, packing = (
        Access(
            product.right.buffer,
            (product.right.offset.substitute(values | within_run),),
        ),
        [],
    )
    if not direct:
        used = [axis for axis in stage.axes if axis in product.right.offset.variables]
        columns = [inside[axis] for axis in used if axis in inside]
        table = [*(steps[axis][0] for axis in used), *loops, *columns, term]
        across = unit.lanes // shape.spread if shape.spread else 1
        copy = _packing(
            right, table, columns, across, Guard(flat, length), product.multiplier.right
        )
        if product.constant:
            right, part = _folded(copy, len(used))
            loops.insert(0, part)
        else:
            right, packing = copy.target, [copy]

    summed = tuple(loop for loop in loops if loop.extent > 1)
    operands = (
        Expr("load", a.buffer.dtype, detail=a.flattened())
        for a in (Access(product.left.buffer, (left,)), right)
    )
    dtype = product.total.dtype
    total = Expr(
        "reduce",
        dtype,
        (Expr("mul", dtype, tuple(operands)),),
        ("add", (*summed, term)),
    )
    marker = literal(0, dtype)
    value = stage.value.rewritten(lambda e: marker if e is product.total else e)
    store = replace(stage, value=value).substitute(values, list(inside.values()))
    store = replace(
        store, value=store.value.rewritten(lambda e: total if e is marker else e)
    )

    if shape.spread:
        sums = store.size * shape.spread // (unit.bytes // 4) + 1
        unrolled = summed
        while (
            unrolled
            and sums * math.prod(loop.extent for loop in unrolled) > _MOST_UNROLLED
        ):
            unrolled = unrolled[1:]
    else:
        looped = set(product.loops) - set(lanes.taps(product))
        unrolled = tuple(loop for loop in summed if loop not in looped)
    tile = ProductTile(
        (store,),
        product.multiplier,
        shape.spread,
        inside.get(shape.column, NO_AXIS),
        unrolled,
        term,
        shape.registers,
    )
    return packing, _in_tasks(
        product, shape, {a: s for a, (s, _) in steps.items()}, tile, unit
    )


def _packing(
    source: Access,
    axes: list[Var],
    columns: list[Var],
    lanes: int,
    real: Guard,
    dtype: DType,
) -> Stage:
    """Copy the right operand to a table with these axes. Columns fill whole vectors."""
    shape = [a.extent + (-a.extent % lanes if a in columns else 0) for a in axes]
    if not any(column.extent > 1 for column in columns):
        shape[-1] *= lanes // math.prod(shape[axes.index(c)] for c in columns)
    table = Buffer("scratch", tuple(shape), dtype)
    load = Expr("load", source.buffer.dtype, detail=source)
    value = select(within(real), load, literal(0, load.dtype))
    return Stage(
        tuple(a for a in axes if a.extent > 1),
        Access(table, tuple(a.index for a in axes)),
        value,
    )


def _folded(copy: Stage, blocks: int) -> tuple[Access, Var]:
    """Run a packing stage on a constant. Values that do not fit are cut into parts."""
    table, (source,) = copy.target.buffer, copy.loads
    axes = [next(iter(index.variables), NO_AXIS) for index in copy.target.indices]
    grid = dict(
        zip(axes, np.indices([a.extent for a in axes], sparse=True), strict=True)
    )
    values = source.buffer.detail.ravel()[source.offset.evaluate(grid)]
    for test in copy.value.parts("within"):
        values = values * (test.detail.value.evaluate(grid) < test.detail.extent)
    parts: list[Any] = []
    while not parts or (table.dtype.kind != "f" and values.any()):
        parts.append(np.zeros(table.shape, table.dtype))
        taken = (
            values if table.dtype.kind == "f" else np.clip(values, *limits(table.dtype))
        )
        parts[-1][tuple(slice(a.extent) for a in axes)] = taken
        values = values if table.dtype.kind == "f" else values - taken
    packed, part = np.stack(parts, blocks), Var("part", len(parts))
    indices = (*copy.target.indices[:blocks], part.index, *copy.target.indices[blocks:])
    return Access(Buffer("constant", packed.shape, packed.dtype, packed), indices), part


def _in_tasks(
    product: Product,
    shape: Shape,
    steps: dict[Var, Var],
    tile: ProductTile,
    unit: VectorUnit,
) -> Kernel:
    """Let a task be some rows of all columns or, where weights dominate, of some."""
    used = product.right.offset.variables
    rows = [step for axis, step in steps.items() if axis not in used]
    blocks = [step for axis, step in steps.items() if axis in used]
    first = next((k for k, axis in enumerate(steps) if axis not in used), 0)
    stacked, blocks = blocks[:first], blocks[first:]
    tiles = math.prod(step.extent for step in steps.values())
    per_row = shape.cycles / tiles * math.prod(step.extent for step in blocks)
    row_tiles = math.prod(step.extent for step in rows)
    weights = (
        tile.stores[0].value.parts("reduce")[0].args[0].args[1].detail.buffer.nbytes
    )
    weights //= math.prod(step.extent for step in stacked)
    few = row_tiles < _LEAST_TASKS
    by_blocks = weights > unit.cache_bytes // 2 or (
        few and (weights > 2 * product.left.buffer.nbytes or row_tiles < 2 * rows[-1].extent if len(rows) > 1 else few)
    )
    if by_blocks:
        shared, inner, points = [*stacked, *blocks, *rows], [], _TASK_CYCLES * tiles / shape.cycles
    else:
        shared, inner = [*stacked, *rows], blocks
        points = min(_TASK_CYCLES / per_row, row_tiles // _LEAST_TASKS)
        if len(rows) > 1 and per_row * rows[-1].extent < 64 * _TASK_CYCLES:
            points = max(points, rows[-1].extent)  # Whole lines need no division.
    task, starts, box = boxes(shared, max(int(points), 1))
    values = {loop: starts[loop] + box[loop].index for loop in shared}
    (store,) = tile.stores
    tile = replace(tile, stores=(store.substitute(values, store.axes),))
    around = [box[loop] for loop in shared]
    loops = [*around[:-1], *inner, *around[-1:]]
    return Kernel(task, (nested(loops, tile),), int(shape.cycles))
