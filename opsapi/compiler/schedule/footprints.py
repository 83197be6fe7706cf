"""Which bytes of its buffers each task of a kernel touches."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from opsapi.compiler.index import Atom, Index, Var
from opsapi.compiler.schedule.ir import Access, Buffer, Kernel


class Span(NamedTuple):
    """From ``start`` up to ``stop``: of tasks, or of bytes."""

    start: int
    stop: int

    @property
    def size(self) -> int:
        return max(self.stop - self.start, 0)

    def joined(self, other: Span) -> Span:
        if self.stop <= self.start or other.stop <= other.start:
            return other if self.stop <= self.start else self
        return Span(min(self.start, other.start), max(self.stop, other.stop))


NOTHING = Span(0, 0)


class Trail(NamedTuple):
    """No task from ``k`` on touches a byte before ``starts[k]``, and none up to ``k``
    one from ``stops[k]`` on."""

    starts: list[int]
    stops: list[int]

    def bytes_of(self, tasks: Span) -> Span:
        if tasks.stop <= tasks.start:
            return NOTHING
        return Span(self.starts[tasks.start], self.stops[tasks.stop - 1])

    def tasks_at(self, part: Span) -> Span:
        if part.stop <= part.start:
            return NOTHING
        return Span(
            bisect_right(self.stops, part.start), bisect_left(self.starts, part.stop)
        )


class Footprint:
    def __init__(self, kernel: Kernel) -> None:
        stores = kernel.stores()
        loads = [e for store in stores for e in store.value.parts("load")]
        self.kernel, self.scatters = kernel, any(store.scatters for store in stores)
        self.reads = _trails((e.detail for e in loads), kernel.task)
        self.writes = _trails((store.target for store in stores), kernel.task)
        self.roams = {e.detail.buffer for e in loads if e.args or e.detail.guards}
        """The buffers that it may read anywhere."""
        for buffer in self.roams & set(self.reads):
            count = kernel.task.extent
            self.reads[buffer] = Trail([0] * count, [buffer.nbytes] * count)
        constants = {
            e.detail.buffer for e in loads if e.detail.buffer.space == "constant"
        }
        self.constant_bytes = sum(buffer.nbytes for buffer in constants)


def _trails(accesses: Iterable[Access], task: Var) -> dict[Buffer, Trail]:
    ends: dict[Buffer, list[tuple[Any, Any]]] = {}
    known: dict[Atom, tuple[Any, Any]] = {task: (np.arange(task.extent),) * 2}
    for access in accesses:
        if access.buffer.space in ("scratch", "output"):
            ends.setdefault(access.buffer, []).append(_bounds(access.offset, known))
    trails = {}
    for buffer, pairs in ends.items():
        lows, highs = (
            np.broadcast_arrays(known[task][0], *side)[1:]
            for side in zip(*pairs, strict=True)
        )
        starts = np.minimum.accumulate(np.min(lows, axis=0)[::-1])[::-1]
        stops = np.maximum.accumulate(np.max(highs, axis=0)) + 1
        sides = (
            np.clip(side, 0, buffer.size) * buffer.dtype.itemsize
            for side in (starts, stops)
        )
        trails[buffer] = Trail(*(side.tolist() for side in sides))
    return trails


def _bounds(index: Index, known: dict[Atom, tuple[Any, Any]]) -> tuple[Any, Any]:
    """Return the least and the greatest value of an index, in each task."""
    low = high = index.offset
    for atom, n in index.terms.items():
        if atom not in known:
            known[atom] = atom.bounds
            if not isinstance(atom, Var):
                a, b = _bounds(atom.index, known)
                wraps = atom.op == "%" and a // atom.by != b // atom.by
                ends = zip(atom.bounds, (a, b), strict=True)
                a, b = (np.where(wraps, far, atom.applied_to(x)) for far, x in ends)
                known[atom] = a, b
        a, b = known[atom][:: 1 if n > 0 else -1]
        low, high = low + n * a, high + n * b
    return low, high
