"""Arranging stages into threads.

Neighbouring threads touch neighbouring memory, up to 16 bytes each. A thread past
the end repeats the work of one before it, so warps never diverge.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from opsapi.compiler.index import Index, Var, unflatten
from opsapi.compiler.schedule import reductions
from opsapi.compiler.schedule.axes import contiguous_axes, normalized
from opsapi.compiler.schedule.fusion import Group
from opsapi.compiler.schedule.ir import (
    Access,
    Expr,
    Guard,
    Kernel,
    Lane,
    Stage,
    Statement,
    Tile,
    When,
    nested,
)

BLOCK = 128
VECTOR_BYTES = 16

_WARP = 32
_MOST_FUSED_WORK = 1 << 18
_THREADS_TO_FILL = 1 << 18
_VECTORS_PER_THREAD = 4
_LONGEST_PERIOD = 1 << 14


def fuses(group: Group) -> bool:
    """A team passes on single values, in registers, and shares one loop at a time."""
    *producers, last = group.stages
    return (
        all(stage.size == group.points for stage in producers)
        and (last.size == group.points or last.depth == 1)
        and group.work_per_point <= _MOST_FUSED_WORK
    )


def kernels(group: Group) -> list[Kernel]:
    if len(group.stages) > 1:
        return [_in_teams(group)]
    stages = reductions.factored(normalized(group.stages[0]), _plan_partial_sums)
    return [
        _in_teams(Group(stage.axes, (stage,)))
        if reductions.runs_along_memory(stage)
        else _in_vectors(stage)
        for stage in stages
    ]


def _plan_partial_sums(shape: reductions.Shape) -> tuple[int, int]:
    """Give each thread or warp some hundred loads, and each warp whole cache lines."""
    if shape.row_bytes == shape.itemsize:
        return 1, (32 << 10) // shape.itemsize
    rows, terms = 1, 128
    while shape.extent >= 2 * rows * terms and rows * shape.row_bytes % 128:
        rows *= 2
    return rows, terms


def _threads(count: int) -> Var:
    return Var("thread", count + -count % BLOCK)


def _full_lanes(value: Expr, stage: Stage | None = None) -> int:
    """Return the lanes that make the widest large access 16 bytes."""
    buffers = [e.detail.buffer for e in value.parts("load")]
    buffers += [stage.target.buffer] if stage else []
    largest = max((buffer.size for buffer in buffers), default=0)
    sizes = (b.dtype.itemsize for b in buffers if 8 * b.size > largest)
    return VECTOR_BYTES // max(sizes, default=4)


def _in_vectors(stage: Stage) -> Kernel:
    """Give each thread a few vectors of the result."""
    run = contiguous_axes(stage)
    length = math.prod(axis.extent for axis in run)
    lanes = _full_lanes(stage.value, stage)
    if len(run) < len(stage.axes) or stage.size < lanes:
        lanes = math.gcd(lanes, length)
    if stage.depth > 1:
        lanes = math.gcd(lanes, run[-1].extent if run else 1)
    vectors, left_over = divmod(stage.size, lanes)

    if stage.depth == 1 and vectors >= _VECTORS_PER_THREAD * _THREADS_TO_FILL:
        width = _row_width(stage.axes, lanes)
        span = _VECTORS_PER_THREAD * width
        thread = _threads(-(-vectors // span) * width)
        first = (thread.index // width * span).at_most(
            vectors - span
        ) + thread.index % width
        own = [first + row * width for row in range(_VECTORS_PER_THREAD)]
    else:
        thread = _threads(vectors)
        own = [thread.index.at_most(vectors - 1)]
    body: list[Statement] = [Tile(tuple(_vector(stage, v, lanes) for v in own))]
    if left_over:
        last = _vector(stage, thread.index + vectors * lanes, 1)
        body.append(When(Guard(thread.index, left_over), (Tile((last,)),)))
    return Kernel(thread, tuple(body))


def _row_width(axes: Sequence[Var], lanes: int) -> int:
    """Space a thread's vectors so that they meet the same values of the last axis."""
    period = axes[-1].extent if len(axes) > 1 else 1
    width = math.lcm(period, _WARP * lanes) // lanes
    return math.lcm(width, BLOCK) if width <= _LONGEST_PERIOD else BLOCK


def _vector(stage: Stage, number: Index, lanes: int) -> Stage:
    """Return the store of one vector, counting in the order of the stage's axes."""
    run = contiguous_axes(stage)
    outer = stage.axes[: len(stage.axes) - len(run)]
    per_run = math.prod(axis.extent for axis in run) // lanes
    inner = (number % per_run if outer else number) * lanes + Lane("lane", lanes).index
    values = _unflattened(number // per_run, outer)
    start = stage.target.offset.substitute(values | dict.fromkeys(run, Index()))
    value = stage.value.substitute(values | _unflattened(inner, run))
    return Stage((), Access(stage.target.buffer, (start + inner,)), value)


def _unflattened(flat: Index, axes: Sequence[Var]) -> dict[Var, Index]:
    return dict(zip(axes, unflatten(flat, [axis.extent for axis in axes]), strict=True))


def _in_teams(group: Group) -> Kernel:
    """Give each point of the shared axes to a team of threads within one warp."""
    box = {axis: Var(axis.name, 1) for axis in group.shared}

    def stages_at(point: Index) -> list[Stage]:
        starts = _unflattened(point, group.shared)
        return [normalized(stage) for stage in group.localized(starts, box)]

    team = _team_size(stages_at(Index()))
    thread = _threads(group.points * team)
    member = thread.index % team
    stages = stages_at((thread.index // team).at_most(group.points - 1))
    return Kernel(thread, tuple(_shared(stage, member, team) for stage in stages))


def _sum_lanes(e: Expr) -> int:
    return math.gcd(_full_lanes(e), e.detail[1][-1].extent)


def _team_size(stages: Sequence[Stage]) -> int:
    """Take as many threads as can each read some vectors of every reduction."""
    reducing = [stage for stage in stages if stage.depth > 1]
    if not all(map(reductions.runs_along_memory, reducing)):
        return 1
    sums = [e for stage in reducing for e in stage.value.parts("reduce")]
    vectors = [e.detail[1][-1].extent // _sum_lanes(e) for e in sums]
    return 1 << max(
        min(min(vectors, default=2 * _WARP) // 2, _WARP).bit_length() - 1, 0
    )


def _shared(stage: Stage, member: Index, team: int) -> Statement:
    if stage.axes:
        run = math.prod(axis.extent for axis in contiguous_axes(stage))
        lanes = math.gcd(_full_lanes(stage.value, stage), run)
        vectors = stage.size // lanes
        step = Var("step", -(-vectors // team))
        number = (step.index * team + member).at_most(vectors - 1)
        return nested([step], Tile((_vector(stage, number, lanes),)))

    def spread(e: Expr) -> Expr:
        return (
            reductions.across_lanes(e, _sum_lanes(e), member, team)
            if e.op == "reduce"
            else e
        )

    along = reductions.runs_along_memory(stage)
    return Tile(
        (
            Stage(
                (),
                stage.target,
                stage.value.rewritten(spread) if along else stage.value,
            ),
        )
    )
