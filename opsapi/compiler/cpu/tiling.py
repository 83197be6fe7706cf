"""Arranging a stage into loops around a tile of vectors.

A tile is a box of a stage's last axes, covered by a few vectors. Lanes may span
axes, so three channels fill vectors as well as sixty-four do. Where a length does not
divide, the last vector, tile or task moves back and overlaps the one before: there
are no masks and no second loop.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np

from opsapi.arrays import BOOL
from opsapi.compiler.cpu.transposing import BLOCK_BYTES
from opsapi.compiler.cpu.vectors import VectorUnit, windows
from opsapi.compiler.emit.emitter import is_contiguous
from opsapi.compiler.index import (
    Index,
    Var,
    ceil_div,
    power_of_two_up_to,
    unflatten,
    volume,
)
from opsapi.compiler.schedule import reductions
from opsapi.compiler.schedule.axes import (
    contiguous_axes,
    distance,
    main_load,
    steps_along,
)
from opsapi.compiler.schedule.ir import (
    Expr,
    Lane,
    Stage,
    Tile,
    lane_of,
    usual_operations,
)

_MOST_TILE_INSTRUCTIONS = 192
_MOST_UNROLLED = 8
_LOOP_COST = 3
_LONG_CHAIN, _CHAINS = 12, 4


def _full_lanes(value: Expr, unit: VectorUnit) -> tuple[int, int]:
    """Return the lanes that fill a register with the least type, and the most bytes."""
    sizes = [
        e.dtype.itemsize
        for e in usual_operations(value) or [value]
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
        return ceil_div(math.prod(self.extents), self.lanes)


def tiled(stage: Stage, unit: VectorUnit) -> tuple[Sequence[Var], Tile]:
    """Return the loops around a normalized stage's tile, and the tile."""
    if reductions.runs_along_memory(stage):
        value = stage.value.rewritten(lambda e: _shared_by_lanes(e, unit))
        return stage.axes, Tile((Stage((), stage.target, value),))
    if transposition := _transposing(stage, unit):
        return transposition
    costs = dict(_shapes(stage, unit))
    if not costs:
        return stage.axes, Tile((replace(stage, axes=()),))
    loops, stores = _covered(stage, min(costs, key=costs.__getitem__))
    if stage.depth > 1:
        return _with_more_sums(stage, loops, stores, unit)
    # Short loops cost more than their bodies, and unrolled, their guards are known.
    most = min(_MOST_UNROLLED, _MOST_TILE_INSTRUCTIONS // len(stage.value.parts()))
    while loops and len(stores) * loops[-1].extent <= most:
        loop = loops.pop()
        stores = _repeated(stores, loop, Index(), loop.extent)
    return loops, Tile(tuple(stores))


def _covered(stage: Stage, shape: _Shape) -> tuple[list[Var], list[Stage]]:
    """Return the loops around a tile of this shape, and the store of each vector."""
    first, size = shape.axes[0], math.prod(shape.extents)
    step, corner = steps_along(first, shape.rows)
    stores = []
    for start in range(0, size, shape.lanes):
        width = min(shape.lanes, power_of_two_up_to(2 * (size - start) - 1))
        lanes = Lane("lane", width).index + min(start, size - width)
        values = dict(zip(shape.axes, unflatten(lanes, shape.extents), strict=True))
        stores.append(stage.substitute(values | {first: values[first] + corner}, ()))
    return [*stage.axes[: -len(shape.axes)], *[step] * (step.extent > 1)], stores


def _repeated(stores: list[Stage], loop: Var, start: Index, count: int) -> list[Stage]:
    return [s.substitute({loop: start + k}, ()) for k in range(count) for s in stores]


def _with_more_sums(
    stage: Stage, loops: list[Var], stores: list[Stage], unit: VectorUnit
) -> tuple[Sequence[Var], Tile]:
    """Fill the registers with more sums, along a loop that some loads ignore."""
    sums, lanes = stores[0].value.parts("reduce"), lane_of(stores[0].target.offset)
    offsets = (load.detail.offset for load in sums[0].parts("load"))
    summed = set(sums[0].detail[1])
    streams = [i.variables for i in offsets if lane_of(i) and i.variables & summed]
    sharing = [loop for loop in loops if any(loop not in used for used in streams)]
    if not (sharing and lanes):
        return loops, Tile(tuple(stores))
    along = sharing[-1]
    each = sum(ceil_div(lanes.extent * e.dtype.itemsize, unit.bytes) for e in sums)
    fitting = 3 * unit.registers // 4 // each
    affordable = 4 * _MOST_TILE_INSTRUCTIONS // len(stage.value.parts())
    most = min(max(min(fitting, affordable) // len(stores), 1), _MOST_UNROLLED)
    rows = ceil_div(along.extent, ceil_div(along.extent, most))
    step, start = steps_along(along, rows)
    loops = [step if loop == along else loop for loop in loops]
    return loops, Tile(tuple(_repeated(stores, along, start, rows)))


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
    (row, row_start) = steps_along(along[0], side)
    (column, column_start) = steps_along(last, lanes)
    written = {last: column_start + Lane("lane", lanes).index}
    stores = (
        stage.substitute(written | {along[0]: row_start + k}, ()) for k in range(side)
    )
    # Go along the short axis first, so that the long one is a stream.
    inner = (column, row) if along[0].extent < last.extent else (row, column)
    others = [axis for axis in stage.axes if axis not in (along[0], last)]
    return [loop for loop in (*others, *inner) if loop.extent > 1], Tile(tuple(stores))


def _shared_by_lanes(e: Expr, unit: VectorUnit) -> Expr:
    if e.op != "reduce":
        return e
    lanes, widest = _full_lanes(e, unit)
    length = e.detail[1][-1].extent
    narrowest = unit.bytes // lanes
    if length >= 16 * lanes or (
        len(usual_operations(e)) >= _LONG_CHAIN and length % (_CHAINS * lanes) == 0
    ):
        lanes = max(lanes, _CHAINS * unit.bytes // min(widest, max(narrowest, 4)))
    return reductions.across_lanes(
        e, min(lanes, power_of_two_up_to(length)), Index(), 1
    )


def _shapes(stage: Stage, unit: VectorUnit) -> Iterator[tuple[_Shape, float]]:
    """Yield the tiles that a stage could use, with the instructions per element."""
    full, widest = _full_lanes(stage.value, unit)
    operations, loads = len(usual_operations(stage.value)), stage.value.parts("load")
    # A long chain of steps waits on itself, unless each step takes several registers.
    wanted = _CHAINS if operations >= _LONG_CHAIN and stage.depth == 1 else 1
    full, run = max(full, wanted * unit.bytes // widest), contiguous_axes(stage)
    boxes = [run[k:] for k in reversed(range(len(run)))]
    for axes, lanes in product(boxes, [full >> k for k in range(full.bit_length())]):
        length, row = axes[0].extent, volume(axes[1:])
        registers = ceil_div(lanes * widest, unit.bytes)
        most = _most_vectors(stage.value, registers, unit)
        if row > most * lanes or row * length < lanes:
            continue
        reading = sum(_reading(load, axes, lanes, unit) for load in loads)
        reading += operations * max(wanted - registers, 0) / (2 * _CHAINS)
        for vectors in range(1, most + 1):
            shape = _Shape(axes, min(vectors * lanes // row, length), lanes)
            if shape.rows * row >= lanes:
                tile = (
                    shape.vectors * (operations * registers + reading + 1) + _LOOP_COST
                )
                yield shape, ceil_div(length, shape.rows) * tile / (length * row)


def _most_vectors(value: Expr, registers: int, unit: VectorUnit) -> int:
    """Keep a tile's sums in half of the registers, and its code quick to compile."""
    sums = len(value.parts("reduce"))
    fitting = unit.registers // (2 * sums * registers) if sums else 4
    affordable = 3 * _MOST_TILE_INSTRUCTIONS // (2 * len(value.parts()) * registers)
    return max(min(fitting, affordable, _MOST_UNROLLED), 1)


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
