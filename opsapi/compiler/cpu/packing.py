"""Laying constants out in the order in which a reduction's vectors read them."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from opsapi.compiler.index import Var, volume
from opsapi.compiler.schedule.axes import distance
from opsapi.compiler.schedule.ir import Access, Buffer, Expr, Stage

_LEAST_LANES = 8


def packed(stage: Stage, block_bytes: int) -> Stage:
    """Let lanes take an element of the result each, from blocks of the last axis."""
    if not stage.axes or stage.axes[-1].extent < _LEAST_LANES:
        return stage

    def in_sum(e: Expr) -> Expr:
        if e.op != "reduce":
            return e
        return e.rewritten(
            lambda load: _packed(load, stage.axes, e.detail[1], block_bytes)
        )

    return replace(stage, value=stage.value.rewritten(in_sum))


def _packed(
    e: Expr, axes: tuple[Var, ...], sums: tuple[Var, ...], block_bytes: int
) -> Expr:
    if (
        e.op != "load"
        or e.args
        or e.detail.guards
        or e.detail.buffer.space != "constant"
    ):
        return e
    (*outer, last), offset, buffer = axes, e.detail.offset, e.detail.buffer
    before, summed = (
        [v for v in part if v in offset.variables] for part in (outer, sums)
    )
    used = [*before, *summed, last]
    each_once = volume(used) <= buffer.size
    if not (
        summed and each_once and distance(e.detail, last)
    ) or offset.variables - set(used):
        return e
    grid = np.indices([v.extent for v in used], sparse=True)
    values = buffer.detail.ravel()[offset.evaluate(dict(zip(used, grid, strict=True)))]
    block = block_bytes // max(buffer.dtype.itemsize, 4)
    block = last.extent if last.extent % block else block
    values = np.moveaxis(values.reshape(*values.shape[:-1], -1, block), -2, len(before))
    indices = [
        *(v.index for v in before),
        last.index // block,
        *(v.index for v in summed),
        last.index % block,
    ]
    return replace(
        e,
        detail=Access(
            Buffer("constant", values.shape, buffer.dtype, values), tuple(indices)
        ),
    )
