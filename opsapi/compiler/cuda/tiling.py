"""Arranging stages into threads.

Neighbouring threads touch neighbouring memory, up to 16 bytes each. A thread past
the end repeats the work of one before it, so warps never diverge.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from opsapi.arrays import INT32
from opsapi.compiler.index import (
    Index,
    Var,
    ceil_div,
    power_of_two_up_to,
    unflattened,
    volume,
)
from opsapi.compiler.schedule import reductions, scatters
from opsapi.compiler.schedule.axes import boxes, contiguous_axes, normalized
from opsapi.compiler.schedule.fusion import Group
from opsapi.compiler.schedule.ir import (
    Expr,
    Guard,
    Kernel,
    Lane,
    Loop,
    Stage,
    Statement,
    Tile,
    When,
    nested,
    reduction,
)

BLOCK = 128
WARP = 32
VECTOR_BYTES = 16

_MOST_FUSED_WORK = 1 << 18
_THREADS_TO_FILL = 1 << 18
_MOST_OPERATIONS = 4096


@dataclass(frozen=True)
class Share(Loop):
    """A loop whose steps are the kernel's threads from ``start`` on: whole blocks."""

    start: int


def fuses(group: Group) -> bool:
    """A team passes on single values, in registers, and shares one loop at a time."""
    *producers, last = group.stages
    return (
        all(stage.size == group.points for stage in producers)
        and (last.size == group.points or last.depth == 1)
        and group.work_per_point <= _MOST_FUSED_WORK
    )


def kernels(group: Group, samples: int) -> list[Kernel]:
    if group.stages[0].scatters:
        return [_in_columns(group.stages[0])]
    if len(group.stages) > 1:
        return [_in_teams(Group(group.shared, tuple(map(_widened, group.stages))))]
    stages = reductions.factored(normalized(group.stages[0]), _plan_partial_sums)
    return [
        _in_teams(Group(stage.axes, (stage,)))
        if reductions.runs_along_memory(stage)
        else _in_vectors(stage, samples)
        for stage in map(_widened, stages)
    ]


def _widened(stage: Stage) -> Stage:
    """Reduce narrow integers as int32, or they would be packed again at each step."""

    def widen(e: Expr) -> Expr:
        if e.op != "reduce" or e.dtype.itemsize >= 4:
            return e
        op, term = e.detail[0], Expr("cast", INT32, e.args)
        return Expr("cast", e.dtype, (reduction(op, e.detail[1], term),))

    return replace(stage, value=stage.value.rewritten(widen))


def _plan_partial_sums(shape: reductions.Shape) -> tuple[int, int]:
    """Give each thread or warp some hundred loads, and each warp whole cache lines."""
    if shape.row_bytes == shape.itemsize:
        return 1, (32 << 10) // shape.itemsize
    if shape.partial:
        return 1, 16  # Few threads are left, and each waits for its loads in turn.
    rows, terms = 1, 64 * min(shape.itemsize, 4)
    while shape.extent >= 2 * rows * terms and rows * shape.row_bytes % 128:
        rows *= 2
    return rows, terms


def padded(nbytes: int) -> int:
    """Return the room that each of several stacked samples takes in scratch."""
    return nbytes + -nbytes % VECTOR_BYTES


def threads(count: int) -> Var:
    return Var("thread", count + -count % BLOCK)


def _full_lanes(value: Expr, stage: Stage | None = None) -> int:
    """Return the lanes that make the widest large access 16 bytes."""
    buffers = [e.detail.buffer for e in value.parts("load")]
    buffers += [stage.target.buffer] if stage else []
    largest = max((buffer.size for buffer in buffers), default=0)
    sizes = (b.dtype.itemsize for b in buffers if 8 * b.size > largest)
    return VECTOR_BYTES // max(sizes, default=4)


def _in_columns(stage: Stage) -> Kernel:
    """Give each thread one vector of every update of a scatter."""
    update, vector, tile = scatters.in_order(stage, VECTOR_BYTES)
    thread = threads(vector.extent)
    tile = Tile(tuple(s.substitute({vector: thread.index}, ()) for s in tile.stores))
    return Kernel(
        thread, (When(Guard(thread.index, vector.extent), (nested([update], tile),)),)
    )


def _in_vectors(stage: Stage, samples: int) -> Kernel:
    """Give each thread a few vectors of the result, which share their indexing."""
    run = contiguous_axes(stage)
    outer = stage.axes[: len(stage.axes) - len(run)]
    length = volume(run)
    lanes = _lanes(stage, run, outer)
    vectors, left_over = divmod(length, lanes)

    count = _vectors_per_thread(stage, lanes, samples)
    piece, starts, box = boxes(outer, count)
    steps = list(itertools.product(*(range(box[axis].extent) for axis in outer)))
    rows, width = _rows(run, lanes, count // len(steps))
    per_piece = ceil_div(vectors, rows * width) * width
    thread = threads(piece.extent * per_piece)
    number = thread.index.at_most(piece.extent * per_piece - 1)
    inner = number % per_piece
    first = (inner // width * rows * width).at_most(
        vectors - rows * width
    ) + inner % width

    stores = []
    for step, row in itertools.product(steps, range(rows)):
        corner = {
            axis: starts[axis].substitute({piece: number // per_piece}) + k
            for axis, k in zip(outer, step, strict=True)
        }
        stores.append(
            _vector(stage.substitute(corner, run), first + row * width, lanes)
        )
    body: list[Statement] = [Tile(tuple(stores))]
    if left_over:
        last = _vector(stage, thread.index + vectors * lanes, 1)
        body.append(When(Guard(thread.index, left_over), (Tile((last,)),)))
    return Kernel(thread, tuple(body))


def _lanes(stage: Stage, run: Sequence[Var], outer: Sequence[Var]) -> int:
    lanes, length = _full_lanes(stage.value, stage), volume(run)
    if stage.depth > 1:
        return math.gcd(lanes, run[-1].extent if run else 1)
    if outer and stage.target.buffer.space == "scratch":  # A halo may skew the lines.
        starts = stage.target.offset.substitute(dict.fromkeys(run, Index()))
        lanes = math.gcd(lanes, starts.divisor)
    return math.gcd(lanes, length) if outer or length < lanes else lanes


def _vectors_per_thread(stage: Stage, lanes: int, samples: int) -> int:
    """Keep enough bytes in flight, as long as there are threads to fill the card."""
    if stage.depth > 1:
        return 1
    least = 8 if lanes == VECTOR_BYTES else 4
    wanted = max(_full_lanes(stage.value, stage) // lanes, least)
    affordable = _MOST_OPERATIONS // (lanes * len(stage.value.parts()))
    vectors = stage.size // lanes
    spare = min(vectors * samples // _THREADS_TO_FILL, vectors // BLOCK)
    return max(min(wanted, affordable, spare), 1)


def _rows(run: Sequence[Var], lanes: int, rows: int) -> tuple[int, int]:
    """Return how many vectors of a run a thread takes, and how far apart they are.

    A whole number of periods apart, they have the same indices along the last axes.
    """
    extents = [axis.extent for axis in run]
    vectors = math.prod(extents) // lanes
    for k in range(1, len(run) + 1):
        width = math.lcm(math.prod(extents[k:]), BLOCK * lanes) // lanes
        if rows > 1 and 64 * rows * width <= vectors:
            return rows, width
    return 1, 1


def _vector(stage: Stage, number: Index, lanes: int) -> Stage:
    """Return the store of one vector, counting in the order of the stage's axes."""
    flat = number * lanes + Lane("lane", lanes).index
    values = unflattened(flat, stage.axes)
    strides = [volume(stage.axes[k + 1 :]) for k in range(len(values))]

    def located(index: Index) -> Index:
        if [index.stride(axis) for axis in stage.axes] == strides and strides:
            return index.substitute(dict.fromkeys(stage.axes, Index())) + flat
        return index.substitute(values).recombined()

    return Stage((), stage.target.mapped(located), stage.value.mapped(located))


def _in_teams(group: Group) -> Kernel:
    """Give each point of the shared axes to a team of threads within one warp."""
    box = {axis: Var(axis.name, 1) for axis in group.shared}

    def stages_at(point: Index) -> list[Stage]:
        starts = unflattened(point, group.shared)
        return [normalized(stage) for stage in group.localized(starts, box)]

    team = _team_size(stages_at(Index()))
    thread = threads(group.points * team)
    member = thread.index % team
    stages = stages_at((thread.index // team).at_most(group.points - 1))
    return Kernel(thread, tuple(_shared(stage, member, team) for stage in stages))


def _sum_lanes(e: Expr) -> int:
    """Bytes are read as vectors even where that leaves them unaligned."""
    lanes, length = _full_lanes(e), e.detail[1][-1].extent
    if lanes == VECTOR_BYTES:
        return min(lanes, power_of_two_up_to(length))
    return math.gcd(lanes, length)


def _team_size(stages: Sequence[Stage]) -> int:
    """Take as many threads as can each read some 24 bytes of every reduction."""
    reducing = [stage for stage in stages if stage.depth > 1]
    if not all(map(reductions.runs_along_memory, reducing)):
        return 1
    sums = [e for stage in reducing for e in stage.value.parts("reduce")]
    shares = [e.detail[1][-1].extent * 2 // (3 * _full_lanes(e)) for e in sums]
    return power_of_two_up_to(max(min([WARP, *shares]), 1))


def _shared(stage: Stage, member: Index, team: int) -> Statement:
    if stage.axes:
        run = contiguous_axes(stage)
        length = volume(run)
        lanes = math.gcd(_full_lanes(stage.value, stage), length)
        step = Var("step", ceil_div(length // lanes, team))
        number = (step.index * team + member).at_most(length // lanes - 1)
        store = _vector(replace(stage, axes=run), number, lanes)
        return nested([*stage.axes[: len(stage.axes) - len(run)], step], Tile((store,)))

    def spread(e: Expr) -> Expr:
        if e.op != "reduce" or not reductions.runs_along_memory(stage):
            return e
        return reductions.across_lanes(e, _sum_lanes(e), member, team)

    return Tile((Stage((), stage.target, stage.value.rewritten(spread)),))
