"""Reshaping a stage's loops so that they follow memory: split, order, then merge."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from itertools import pairwise

from opsapi.compiler.index import Index, Substitution, Var, ceil_div, unflatten
from opsapi.compiler.schedule.ir import Access, Expr, Stage, reduction

_LEAST_RUN_BYTES = 64
_SHORT = 16


def normalized(stage: Stage) -> Stage:
    """Flatten a stage's accesses, and give it the simplest loops that serve."""
    stage = stage.with_accesses(Access.flattened)
    while change := _split(stage.axes, _indices(stage)):
        stage = stage.substitute(*change)
    stage = Stage(_ordered(stage), stage.target, stage.value.rewritten(_normalized_sum))
    while change := _merge(stage.axes, _indices(stage)):
        stage = stage.substitute(*change)
    return stage


def _normalized_sum(e: Expr) -> Expr:
    if e.op != "reduce":
        return e
    (op, axes), (term,) = e.detail, e.args
    while change := _split(axes, list(term.indices())):
        term, axes = term.substitute(change[0]), change[1]
    axes = by_stride(axes, main_load(term))
    while change := _merge(axes, list(term.indices())):
        term, axes = term.substitute(change[0]), change[1]
    return reduction(op, axes, term)


def _indices(stage: Stage) -> list[Index]:
    return [stage.target.offset, *stage.value.indices()]


def main_load(value: Expr) -> Access | None:
    """Return the access to the largest buffer that an expression reads."""
    loads = (e.detail for e in value.parts("load"))
    return max(loads, key=lambda access: access.buffer.nbytes, default=None)


def distance(access: Access | None, axis: Var) -> float:
    """Return how far apart the elements of neighbouring steps are."""
    stride = access.offset.stride(axis) if access else 0
    return math.inf if stride is None else abs(stride)


def by_stride(axes: Iterable[Var], access: Access | None) -> tuple[Var, ...]:
    return tuple(sorted(axes, key=lambda axis: -distance(access, axis)))


def contiguous_axes(stage: Stage) -> tuple[Var, ...]:
    """Return the last axes, as many as write one unbroken run of memory."""
    run, length = 0, 1
    for axis in reversed(stage.axes):
        if stage.target.offset.stride(axis) != length:
            break
        run, length = run + 1, length * axis.extent
    return stage.axes[len(stage.axes) - run :]


def _ordered(stage: Stage) -> tuple[Var, ...]:
    """Write in order, but move short axes in, to where they come in the input."""
    load = main_load(stage.value)
    outer, length = list(stage.axes), stage.target.buffer.dtype.itemsize
    if load is None or not all(distance(load, axis) for axis in outer):
        return stage.axes
    while outer and length < _LEAST_RUN_BYTES:
        length *= outer.pop().extent
    ordered = by_stride(outer, load)
    long = [[a for a in axes if a.extent > _SHORT] for axes in (outer, ordered)]
    return ordered + stage.axes[len(outer) :] if long[0] == long[1] else stage.axes


_Change = tuple[Substitution, tuple[Var, ...]]


def _split(axes: Sequence[Var], indices: list[Index]) -> _Change | None:
    """Split an axis in two, where that rids the indices of a division."""
    operations = [op for index in indices for op in index.operations()]
    for k, axis in enumerate(axes):
        for op in operations:
            if op.op == "min" or not (stride := op.index.stride(axis)):
                continue
            period = op.by // math.gcd(op.by, stride)
            if 1 < period < axis.extent and axis.extent % period == 0:
                high = Var(f"{axis}h", axis.extent // period)
                low = Var(f"{axis}l", period)
                values = {axis: high.index * period + low.index}
                return values, (*axes[:k], high, low, *axes[k + 1 :])
    return None


def _merge(axes: Sequence[Var], indices: list[Index]) -> _Change | None:
    """Merge two neighbouring axes that every index treats as one."""
    for k, (outer, inner) in enumerate(pairwise(axes)):
        strides = ((index.stride(outer), index.stride(inner)) for index in indices)
        if all(b is not None and a == b * inner.extent for a, b in strides):
            both = Var(inner.name, outer.extent * inner.extent)
            values = {outer: Index(), inner: both.index}
            return values, (*axes[:k], both, *axes[k + 2 :])
    return None


def steps_along(axis: Var, length: int) -> tuple[Var, Index]:
    """Return the loop that covers an axis in steps of a length, and their starts."""
    step = Var(axis.name, ceil_div(axis.extent, length))
    return step, (step.index * length).at_most(axis.extent - length)


def boxes(
    axes: Sequence[Var], points: int
) -> tuple[Var, dict[Var, Index], dict[Var, Var]]:
    """Cut axes into boxes of about ``points``: the task, its corner, and the box."""
    box: dict[Var, Var] = {}
    for axis in reversed(axes):
        pieces = ceil_div(axis.extent, max(points, 1))
        lengths = range(
            ceil_div(axis.extent, pieces), max(axis.extent // pieces // 2, 0), -1
        )
        length = min(lengths[:64], key=lambda n: -axis.extent % n * 64 // axis.extent)
        box[axis] = Var(f"{axis}t", length) if length < axis.extent else axis
        points //= axis.extent
    counts = [ceil_div(axis.extent, box[axis].extent) for axis in axes]
    task = Var("task", math.prod(counts))
    starts = {
        axis: (piece * box[axis].extent).at_most(axis.extent - box[axis].extent)
        for axis, piece in zip(axes, unflatten(task.index, counts), strict=True)
    }
    return task, starts, box
