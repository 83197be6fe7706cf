"""Recording the body of `arrays.scan`, once."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from opsapi.arrays import BOOL
from opsapi.arrays.loops import Step
from opsapi.compiler import graph
from opsapi.compiler.graph import Node, own_indices
from opsapi.compiler.index import Index, Var
from opsapi.compiler.trace.array import Tracer, lift
from opsapi.compiler.trace.manipulation import stack
from opsapi.errors import TraceError

_numbers: ContextVar[Iterator[int]] = ContextVar("opsapi_scans")


@contextmanager
def numbering() -> Iterator[None]:
    """Number a trace's scans afresh, so that equal functions give equal graphs."""
    outer = _numbers.set(itertools.count())
    try:
        yield
    finally:
        _numbers.reset(outer)


def scan(
    step: Step, state: Sequence[Any], xs: Sequence[Any], count: int
) -> tuple[tuple[Tracer, ...], tuple[Tracer, ...]]:
    starts, counter = list(map(lift, state)), Var(f"t{next(_numbers.get())}", count)
    slices = tuple(_slice(lift(x), counter.index) for x in xs)
    if count == 1:
        last, results = step(tuple(map(Tracer, starts)), slices)
        return tuple(last), tuple(stack([y]) for y in results)

    # The state has two copies, which take turns to be read and written.
    carried = [
        Node("carried", (2, *x.shape), x.dtype, (), (counter, k))
        for k, x in enumerate(starts)
    ]
    current = tuple(_slice(both, counter.index % 2) for both in carried)
    following, ys = (list(map(lift, part)) for part in step(current, slices))
    if [x.spec for x in following] != [x.spec for x in starts]:
        raise TraceError(f"a step of scan turned the state {starts} into {following}")
    loop = Node("scan", (), BOOL, (*starts, *following, *ys), (counter, len(starts)))
    layouts = [x.spec for x in carried] + [((count, *y.shape), y.dtype) for y in ys]
    parts = [
        Node("scanned", shape, dtype, (loop,), k)
        if 0 not in shape
        else graph.full(shape, 0, dtype)
        for k, (shape, dtype) in enumerate(layouts)
    ]
    ends = (_slice(both, Index(offset=count % 2)) for both in parts[: len(starts)])
    return tuple(ends), tuple(map(Tracer, parts[len(starts) :]))


def _slice(node: Node, position: Index) -> Tracer:
    shape = node.shape[1:]
    return Tracer(graph.view(node, shape, [position, *own_indices(shape)]))
