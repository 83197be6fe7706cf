"""Kernels that take a *bundle* of samples, which share each read of the weights.

Every kernel is first arranged for one sample. A product of few rows then takes the
samples as further rows, and any other kernel as further tasks. Neither changes the
order of a float sum, so each sample gets the bits that it would get alone.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from weakref import WeakKeyDictionary

from opsapi.compiler.index import Index, Var
from opsapi.compiler.schedule.ir import (
    Access,
    Buffer,
    Kernel,
    Stage,
    Statement,
    Tile,
)
from opsapi.compiler.schedule.products import Product

SAMPLES = 32

_SAMPLE = Var("sample", SAMPLES)
_buffers: WeakKeyDictionary[Buffer, Buffer] = WeakKeyDictionary()


def _access(access: Access) -> Access:
    """Read or write one sample's part of a buffer that holds them all."""
    buffer = access.buffer
    if buffer.space in ("constant", "local"):
        return access
    whole = _buffers.setdefault(buffer, replace(buffer, shape=(SAMPLES, *buffer.shape)))
    offset = _SAMPLE.index * buffer.size + access.offset
    return replace(access, buffer=whole, indices=(offset,))


def as_rows(product: Product) -> Product:
    """Give a product with constant weights a first axis of samples."""
    stage = product.stage.with_accesses(_access)
    (total,) = stage.value.parts("reduce")
    stage = replace(stage, axes=(_SAMPLE, *stage.axes))
    return replace(product, stage=stage, total=total, left=_access(product.left))


def as_tasks(kernel: Kernel) -> Kernel:
    """Run all of a kernel's tasks for one sample after another."""
    each = kernel.task.extent
    task = Var("tasks", SAMPLES * each)
    values = {_SAMPLE: task.index // each, kernel.task: task.index % each}
    body = tuple(_statement(statement, values) for statement in kernel.body)
    return replace(kernel, task=task, body=body, cost=SAMPLES * kernel.cost)


def _statement(statement: Statement, values: Mapping[Var, Index]) -> Statement:
    def store(stage: Stage) -> Stage:
        return stage.with_accesses(_access).substitute(values, stage.axes)

    if isinstance(statement, Tile):
        return replace(statement, stores=tuple(map(store, statement.stores)))
    return replace(statement, body=tuple(_statement(s, values) for s in statement.body))
