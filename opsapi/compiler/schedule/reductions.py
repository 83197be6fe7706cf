"""Spreading a long reduction over lanes, threads and stages.

Every choice here looks only at the reduction and at the axes inside it, so the order
of a float sum depends on neither the batch nor the number of threads.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from opsapi.compiler import graph
from opsapi.compiler.index import Index, Var, volume
from opsapi.compiler.schedule.axes import distance, main_load, normalized
from opsapi.compiler.schedule.ir import (
    Access,
    Buffer,
    Expr,
    Guard,
    Lane,
    Stage,
    literal,
    reduction,
    select,
    within,
)

_LEAST_VECTOR = 8


def runs_along_memory(stage: Stage) -> bool:
    """Tell whether lanes should share each reduction, and not take an element each."""
    sums = stage.value.parts("reduce")
    loads = [(e.detail[1][-1], load.detail) for e in sums for load in e.parts("load")]
    return (
        bool(sums)
        and all(e.detail[1][-1].extent >= _LEAST_VECTOR for e in sums)
        and all(distance(load, axis) <= 1 for axis, load in loads)
        and (
            not stage.axes
            or any(distance(load, stage.axes[-1]) > 1 for _, load in loads)
        )
    )


def across_lanes(e: Expr, lanes: int, member: Index, team: int) -> Expr:
    """Share a reduction's last axis among the lanes of ``team`` threads.

    ``member`` numbers the threads. The last step moves back to fit, and leaves out
    the terms that it meets again.
    """
    (op, (*outer, axis)), (term,) = e.detail, e.args
    width = team * lanes
    own = member * lanes + Lane("lane", lanes).index
    steps, left_over = divmod(axis.extent, width)
    step = Var(axis.name, steps)
    whole = term.substitute({axis: step.index * width + own})
    total = reduction(op, [*outer, step], whole)
    if left_over:
        last = term.substitute({axis: own + (axis.extent - width)})
        fresh = within(Guard(own - (width - left_over), left_over))
        last = select(fresh, last, literal(graph.identity(op, e.dtype), e.dtype))
        total = Expr(op, e.dtype, (total, reduction(op, outer, last)))
    return Expr("fold", e.dtype, (total,), (op, lanes, team))


class Shape(NamedTuple):
    """A long axis of a reduction, with ``row_bytes`` of input to each of its steps."""

    extent: int
    row_bytes: int
    itemsize: int
    partial: bool
    """Whether the input is an earlier stage's partial results."""


Plan = Callable[[Shape], tuple[int, int]]
"""Gives the number of neighbouring rows to sum separately, and the terms per sum."""


def factored(stage: Stage, plan: Plan, *, again: bool = False) -> list[Stage]:
    """Turn a normalized stage's long reductions into stages of partial results."""
    for e in stage.value.parts("reduce"):
        load = main_load(e)
        if load is None or stage.work > 2 * load.buffer.size or _is_product(e, stage):
            continue  # It reads some input many times over, and has lanes enough.
        axis = max(e.detail[1], key=lambda axis: axis.extent)
        inner = [a for a in stage.axes if distance(load, a) < distance(load, axis)]
        itemsize = load.buffer.dtype.itemsize
        row_bytes = itemsize * volume(inner)
        rows, terms = plan(Shape(axis.extent, row_bytes, itemsize, again))
        blocks = _even_count(axis.extent // rows, terms)
        if rows * blocks > 1:
            partial, rest = _factor(stage, e, axis, inner, blocks, rows)
            return [normalized(partial), *factored(normalized(rest), plan, again=True)]
    return [stage]


def _is_product(e: Expr, stage: Stage) -> bool:
    """Tell whether one of the terms' factors serves several elements of the result."""
    used = (load.detail.offset.variables for load in e.parts("load"))
    return any(v & set(e.detail[1]) and set(stage.axes) - v for v in used)


def _even_count(length: int, terms: int) -> int:
    """Return a number of blocks of about ``terms``, that leaves little over."""
    about = max(length // terms, 1)
    return min(range(about, max(about - 32, about // 2), -1), key=lambda n: length % n)


def _factor(
    stage: Stage, e: Expr, axis: Var, inner: list[Var], blocks: int, rows: int
) -> tuple[Stage, Stage]:
    (op, loops), (term,) = e.detail, e.args
    terms, left_over = divmod(axis.extent, blocks * rows)
    block, row = Var(f"{axis}b", blocks), Var(f"{axis}w", rows)
    step = Var(axis.name, terms)

    def summed(index: Index, var: Var) -> Expr:
        axes = [var if loop == axis else loop for loop in loops]
        return reduction(op, axes, term.substitute({axis: index}))

    axes = [*(a for a in stage.axes if a not in inner), block, row, *inner]
    buffer = Buffer("scratch", tuple(a.extent for a in axes), e.dtype)
    parts = Access(buffer, tuple(a.index for a in axes))
    value = summed((block.index * terms + step.index) * rows + row.index, step)
    partial = Stage(tuple(a for a in axes if a.extent > 1), parts, value)

    total = reduction(op, [block, row], Expr("load", e.dtype, detail=parts))
    if left_over:
        rest = Var(axis.name, left_over)
        last = summed(rest.index + (axis.extent - left_over), rest)
        total = Expr(op, e.dtype, (total, last))
    value = stage.value.rewritten(lambda x: total if x is e else x)
    return partial, Stage(stage.axes, stage.target, value)
