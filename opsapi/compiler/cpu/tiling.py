"""Arranging stages into tasks, loops and tiles of vectors.

A tile is a box of a stage's last axes, covered by a few vectors. Lanes may span
axes, so three channels fill vectors as well as sixty-four do. Where a length does not
divide, the last vector, tile or task moves back and overlaps the one before: there
are no masks and no second loop.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from opsapi.arrays import BOOL
from opsapi.compiler.cpu.packing import packed
from opsapi.compiler.cpu.transposing import BLOCK_BYTES
from opsapi.compiler.cpu.vectors import VectorUnit, windows
from opsapi.compiler.dag import postorder
from opsapi.compiler.emit.emitter import is_contiguous
from opsapi.compiler.index import Index, Var, power_of_two_up_to, unflatten
from opsapi.compiler.schedule import reductions, scatters
from opsapi.compiler.schedule.axes import (
    boxes,
    contiguous_axes,
    distance,
    main_load,
    normalized,
)
from opsapi.compiler.schedule.fusion import Group
from opsapi.compiler.schedule.ir import Expr, Kernel, Lane, Stage, Tile, lane_of, nested

_TASK_WORK = 8192
_MOST_LOCAL_BYTES = 256 << 10
_MOST_FUSED_WORK = 1 << 18
_MOST_TILE_INSTRUCTIONS = 192
_MOST_UNROLLED = 8
_LOOP_COST = 3
_WIDEST_VECTOR = 64


def fuses(group: Group) -> bool:
    points = _least_points(group)
    return (
        group.local_bytes_per_point * points <= _MOST_LOCAL_BYTES
        and group.work_per_point <= _MOST_FUSED_WORK
    )


def _least_points(group: Group) -> int:
    """A task must fill vectors if the lanes run along a shared axis."""
    last = group.stages[-1].axes[-1:]
    return (
        min(last[0].extent, _WIDEST_VECTOR) if last and last[0] in group.shared else 1
    )


def kernels(group: Group, unit: VectorUnit) -> list[Kernel]:
    if group.stages[0].scatters:
        (stage,) = group.stages
        update, vector, tile = scatters.in_order(stage, unit.bytes)
        return [Kernel(Var("task", 1), (nested([update, vector], tile),))]
    if len(group.stages) == 1:
        stages = reductions.factored(
            _prepared(group.stages[0], unit), _plan_partial_sums
        )
        return [_alone(stage, unit) for stage in stages]
    points = max(_TASK_WORK // group.work_per_point, _least_points(group))
    task, starts, box = boxes(group.shared, points)
    stages = group.localized(starts, box)
    body = (nested(*_tiled(_prepared(stage, unit), unit)) for stage in stages)
    return [Kernel(task, tuple(body), sum(_cycles(stage) for stage in group.stages))]


def _prepared(stage: Stage, unit: VectorUnit) -> Stage:
    stage = normalized(stage)
    repacked = packed(stage, unit.bytes * unit.registers // 8)
    return stage if repacked.value is stage.value else normalized(repacked)


def _alone(stage: Stage, unit: VectorUnit) -> Kernel:
    loops, tile = _tiled(stage, unit)
    steps = math.prod(loop.extent for loop in loops)
    task, starts, box = boxes(loops, max(_TASK_WORK * steps // stage.work, 1))
    values = {loop: starts[loop] + box[loop].index for loop in loops}
    tile = Tile(tuple(store.substitute(values, ()) for store in tile.stores))
    return Kernel(task, (nested([box[loop] for loop in loops], tile),), _cycles(stage))


def _plan_partial_sums(shape: reductions.Shape) -> tuple[int, int]:
    """Sum enough neighbouring rows separately to fill vectors, in blocks that cache."""
    if shape.row_bytes == shape.itemsize:
        return 1, (64 << 10) // shape.itemsize
    rows = 1
    while (
        shape.row_bytes < 256
        and shape.extent >= 32 * rows
        and (rows * shape.row_bytes % _WIDEST_VECTOR or rows * shape.row_bytes < 128)
    ):
        rows *= 2
    return rows, max(64, (64 << 10) // (rows * shape.row_bytes))


def _operations(value: Expr) -> list[Expr]:
    """List the operations that run every time."""
    usual = postorder([value], lambda e: e.args[:2] if e.op == "usually" else e.args)
    return [e for e in usual if e.op not in ("literal", "bitcast")]


def _cycles(stage: Stage) -> int:
    moved = sum(
        min(a.buffer.size, stage.work) * a.buffer.dtype.itemsize
        for a in [*stage.loads, stage.target]
    )
    return moved // 32 + stage.work * len(_operations(stage.value)) // 32


def _full_lanes(value: Expr, unit: VectorUnit) -> tuple[int, int]:
    """Return the lanes that fill a register with the least type, and the most bytes."""
    sizes = [
        e.dtype.itemsize
        for e in _operations(value) or [value]
        if e.dtype != BOOL or e.op == "load"
    ]
    narrowest, widest = min(sizes, default=1), max(sizes, default=1)
    return unit.bytes // max(narrowest, widest // 4), widest


class _Shape(NamedTuple):
    """A tile: ``rows`` steps of the first of ``axes``, and all of the others."""

    axes: tuple[Var, ...]
    rows: int
    lanes: int

    @property
    def extents(self) -> list[int]:
        return [self.rows, *(axis.extent for axis in self.axes[1:])]

    @property
    def vectors(self) -> int:
        return -(-math.prod(self.extents) // self.lanes)


def _tiled(stage: Stage, unit: VectorUnit) -> tuple[Sequence[Var], Tile]:
    """Return the loops around a normalized stage's tile, and the tile."""
    if reductions.runs_along_memory(stage):
        value = stage.value.rewritten(lambda e: _shared_by_lanes(e, unit))
        return stage.axes, Tile((Stage((), stage.target, value),))
    if transposition := _transposing(stage, unit):
        return transposition
    costs = dict(_shapes(stage, unit))
    if not costs:
        return stage.axes, Tile((replace(stage, axes=()),))
    shape = min(costs, key=costs.__getitem__)
    first, size = shape.axes[0], math.prod(shape.extents)
    step, corner = _steps(first, shape.rows)
    stores = []
    for start in range(0, size, shape.lanes):
        width = min(shape.lanes, power_of_two_up_to(2 * (size - start) - 1))
        lanes = Lane("lane", width).index + min(start, size - width)
        values = dict(zip(shape.axes, unflatten(lanes, shape.extents), strict=True))
        stores.append(stage.substitute(values | {first: values[first] + corner}, ()))
    loops = [*stage.axes[: -len(shape.axes)], *[step] * (step.extent > 1)]
    # Short loops cost more than their bodies, and unrolled, their guards are known.
    most = min(_MOST_UNROLLED, _MOST_TILE_INSTRUCTIONS // len(stage.value.parts()))
    while loops and stage.depth == 1 and len(stores) * loops[-1].extent <= most:
        loop = loops.pop()
        steps = [{loop: Index(offset=k)} for k in range(loop.extent)]
        stores = [store.substitute(step, ()) for step in steps for store in stores]
    if stage.depth > 1:
        return _with_rows(stage, loops, stores, unit)
    return loops, Tile(tuple(stores))


def _with_rows(
    stage: Stage, loops: list[Var], stores: list[Stage], unit: VectorUnit
) -> tuple[Sequence[Var], Tile]:
    """Fill the registers with more sums, along a loop that some loads ignore."""
    sums = stores[0].value.parts("reduce")
    loads = [e.detail.offset for e in sums[0].parts("load") if lane_of(e.detail.offset)]
    varying = [
        index.variables for index in loads if index.variables & set(sums[0].detail[1])
    ]
    sharing = [loop for loop in loops if any(loop not in used for used in varying)]
    lanes = lane_of(stores[0].target.offset)
    if not (sharing and lanes):
        return loops, Tile(tuple(stores))
    each = len(stores) * sum(
        -(-lanes.extent * e.dtype.itemsize // unit.bytes) for e in sums
    )
    affordable = 4 * _MOST_TILE_INSTRUCTIONS // (len(stores) * len(stage.value.parts()))
    most = max(
        min(3 * unit.registers // 4 // each, affordable, sharing[-1].extent, 8), 1
    )
    rows = -(-sharing[-1].extent // -(-sharing[-1].extent // most))
    step, start = _steps(sharing[-1], rows)
    stores = [
        s.substitute({sharing[-1]: start + k}, ()) for k in range(rows) for s in stores
    ]
    loops = [step if loop == sharing[-1] else loop for loop in loops]
    return [loop for loop in loops if loop.extent > 1], Tile(tuple(stores))


def _transposing(stage: Stage, unit: VectorUnit) -> tuple[Sequence[Var], Tile] | None:
    """Tile a stage that reads along one axis and writes along another, in blocks."""
    load, run = main_load(stage.value), contiguous_axes(stage)
    if not (load and run) or load.stride or stage.depth > 1:
        return None
    side, last = BLOCK_BYTES // load.buffer.dtype.itemsize, run[-1]
    lanes = min(_full_lanes(stage.value, unit)[0], power_of_two_up_to(last.extent))
    along = [a for a in stage.axes if load.offset.stride(a) == 1 and a.extent >= side]
    if (
        not along
        or lanes < side
        or not min(side, lanes // 2) < distance(load, last) < math.inf
    ):
        return None
    (row, row_start), (column, column_start) = (
        _steps(along[0], side),
        _steps(last, lanes),
    )
    written = {last: column_start + Lane("lane", lanes).index}
    stores = (
        stage.substitute(written | {along[0]: row_start + k}, ()) for k in range(side)
    )
    # Go along the short axis first, so that the long one is a stream.
    inner = (column, row) if along[0].extent < last.extent else (row, column)
    others = [axis for axis in stage.axes if axis not in (along[0], last)]
    return [loop for loop in (*others, *inner) if loop.extent > 1], Tile(tuple(stores))


def _steps(axis: Var, length: int) -> tuple[Var, Index]:
    """Return the loop that covers an axis in steps of a length, and their starts."""
    step = Var(axis.name, -(-axis.extent // length))
    return step, (step.index * length).at_most(axis.extent - length)


def _shared_by_lanes(e: Expr, unit: VectorUnit) -> Expr:
    if e.op != "reduce":
        return e
    lanes, widest = _full_lanes(e, unit)
    length = e.detail[1][-1].extent
    if length >= 16 * lanes and len(_operations(e)) < 12:
        lanes = max(lanes, 4 * unit.bytes // widest)  # Four sums hide their latency.
    return reductions.across_lanes(
        e, min(lanes, power_of_two_up_to(length)), Index(), 1
    )


def _shapes(stage: Stage, unit: VectorUnit) -> Iterator[tuple[_Shape, float]]:
    """Yield the tiles that a stage could use, with the instructions per element."""
    full, widest = _full_lanes(stage.value, unit)
    operations = len(_operations(stage.value))
    sums = len(stage.value.parts("reduce"))
    run = contiguous_axes(stage)
    for axes in (run[k:] for k in reversed(range(len(run)))):
        row = math.prod(axis.extent for axis in axes[1:])
        for lanes in (full >> k for k in range(full.bit_length())):
            registers = -(-lanes * widest // unit.bytes)
            most = unit.registers // (2 * sums * registers) if sums else 4
            most = max(
                min(
                    most,
                    8,
                    _MOST_TILE_INSTRUCTIONS
                    // (len(stage.value.parts()) * registers * 2 // 3 or 1),
                ),
                1,
            )
            if not row <= most * lanes or row * axes[0].extent < lanes:
                continue
            reading = sum(
                _reading(e, axes, lanes, unit) for e in stage.value.parts("load")
            )
            for vectors in range(1, most + 1):
                shape = _Shape(axes, min(vectors * lanes // row, axes[0].extent), lanes)
                if shape.rows * row >= lanes:
                    each = (
                        shape.vectors * (operations * registers + reading + 1)
                        + _LOOP_COST
                    )
                    steps = -(-axes[0].extent // shape.rows)
                    yield shape, steps * each / (axes[0].extent * row)


def _reading(load: Expr, axes: tuple[Var, ...], lanes: int, unit: VectorUnit) -> float:
    """Estimate what a vector of this load costs, beyond a plain one."""
    access = load.detail
    strides = [access.offset.stride(axis) for axis in axes]
    picks = {v for arg in load.args for i in arg.indices() for v in i.variables}
    if None in strides or picks & set(axes):
        return 6 * lanes
    places = np.unravel_index(np.arange(lanes), [axis.extent for axis in axes])
    pattern = np.dot(strides, places)
    guarded = 3 * any(guard.value.variables & set(axes) for guard in access.guards)
    if access.offset.variables | picks <= set(axes[1:]) or not pattern.any():
        return 0  # It is the same for every tile, or for every lane.
    if is_contiguous(pattern):
        return guarded
    if (cover := windows(pattern)) is None:
        return 4 * lanes + guarded
    itemsize = access.buffer.dtype.itemsize
    return len(cover[1]) * (1 + unit.shuffle_cost(lanes, itemsize)) + guarded
