"""Seeing an operand of a dot product as a view of stored values, plus an offset."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from opsapi.arrays import INT16, INT64, DType, Shape, is_integer, quietly
from opsapi.compiler import graph
from opsapi.compiler.graph import Node, Storage, constant, scalar
from opsapi.compiler.index import Index, are_tangled, flatten
from opsapi.compiler.simplify.ranges import Range, Ranges, union
from opsapi.compiler.trace.array import Tracer
from opsapi.compiler.trace.elementwise import cast

Indices = tuple[Index, ...]


class Operand(NamedTuple):
    """``offset`` plus a view of ``source``, which has a halo of ``fill``.

    For integers, those two are int64. The offset is the same for all terms of a sum.
    """

    source: Node
    shape: Shape
    indices: Indices
    widths: tuple[tuple[int, int], ...]
    fill: Tracer
    offset: Tracer

    def reach(self, ranges: Ranges) -> Range:
        padded = any(map(any, self.widths))
        return union(ranges[self.source], *[ranges[self.fill.node]] * padded)

    def stored(self, dtype: DType, shift: int = 0) -> Node:
        """Return the view, of ``source + shift`` kept in a type."""
        storage, fill = Storage(self.widths, shift), constant(0, dtype)
        if storage.padded:
            fill = cast(self.fill + shift if shift else self.fill, dtype).node
        return graph.view(
            graph.store(self.source, storage, fill), self.shape, self.indices
        )

    def along_terms(self, summed: Sequence[int]) -> Operand:
        """Keep the source so that an instruction finds its terms side by side."""
        own, flat = graph.axes_of(self.shape), flatten(self.indices, self.source.shape)
        longest = max((own[k] for k in summed), key=lambda axis: axis.extent)
        if (
            longest.extent < 8
            or flat.stride(longest) == 1
            or longest.index not in self.indices
        ):
            return self
        last = self.indices.index(longest.index)
        order = [k for k in range(len(self.indices)) if k != last] + [last]
        fill = self.fill.node
        return self._replace(
            source=graph.permuted(self.source, order),
            indices=tuple(self.indices[k] for k in order),
            widths=tuple(self.widths[k] for k in order),
            fill=Tracer(graph.permuted(fill, order) if fill.shape else fill),
        )

    def bytes(self) -> tuple[Operand, Operand]:
        """Return the high byte of 16-bit values, with no offset, and the low."""
        x, nothing = cast(Tracer(self.source), INT16), Tracer(constant(0, INT64))
        return (
            self._replace(source=(x >> 8).node, fill=self.fill >> 8, offset=nothing),
            self._replace(source=(x & 255).node, fill=self.fill & 255),
        )


@quietly
def operand(node: Node, summed: Sequence[int], ranges: Ranges) -> Operand:
    """Look under as many views as leave addresses linear, and then under padding."""
    shape, own = node.shape, graph.axes_of(node.shape)
    kept = [axis for k, axis in enumerate(own) if k not in summed and axis.extent > 1]
    near = [own[k] for k in summed] + kept[-1:]

    def merit(level: tuple[Node, Indices, int]) -> tuple[bool, bool]:
        flat = flatten(level[1], level[0].shape)
        return not flat.operations(), any(flat.stride(axis) == 1 for axis in near)

    node, indices, offset = max(reversed(list(_levels(node, ranges))), key=merit)
    total, values = np.zeros((len(node.shape), 2), int), []
    while (widths := _widths(node)) is not None:
        value = scalar(node.args[1])
        values.append(np.int64(value) + offset if is_integer(node.dtype) else value)
        if values[-1].tobytes() != values[0].tobytes():
            break
        node, step = _unshifted(node.args[0], ranges)
        total, offset = total + widths, offset + step
    value = values[0] if values else np.int64(offset)
    fill, rest = (Tracer(constant(n)) for n in (value - offset, np.int64(offset)))
    found = Operand(node, shape, indices, tuple(map(tuple, total.tolist())), fill, rest)
    return _less_varying(found, summed, ranges) or found


def _levels(node: Node, ranges: Ranges) -> Iterator[tuple[Node, Indices, int]]:
    """Yield each node under views and offsets, where it is read, and what is added."""
    indices, offset = tuple(graph.own_indices(node.shape)), 0
    while True:
        node, step = _unshifted(node, ranges)
        yield node, indices, (offset := offset + step)
        if node.op != "view" or are_tangled(indices):
            return
        # Converting both copies of a state would happen once, before its loop.
        if node.args[0].op == "carried" and is_integer(node.dtype):
            return
        values = dict(zip(graph.axes_of(node.shape), indices, strict=True))
        indices = tuple(index.substitute(values).recombined() for index in node.detail)
        node = node.args[0]


def _less_varying(x: Operand, summed: Sequence[int], ranges: Ranges) -> Operand | None:
    """Look under the subtraction of values that each serve whole sums."""
    if x.source.op != "sub" or not is_integer(x.source.dtype):
        return None
    minuend, less = x.source.args
    a, b = ranges[minuend], ranges[less]
    fits = Range(a.low - b.high, a.high - b.low).fits(x.source.dtype)
    less = _compact(graph.broadcast(less, x.source.shape), ranges)
    if any(n > 1 and any(w) for n, w in zip(less.shape, x.widths, strict=True)):
        return None
    seen = graph.view(less, x.shape, graph.broadcast_indices(x.indices, less.shape))
    seen = _compact(seen, ranges)
    if (
        not fits
        or minuend.shape != x.source.shape
        or any(seen.shape[k] > 1 for k in summed)
    ):
        return None
    source, step = _unshifted(minuend, ranges)
    fill = x.fill + cast(Tracer(less), INT64) - step
    offset = x.offset - cast(Tracer(seen), INT64) + step
    return x._replace(source=source, fill=fill, offset=offset)


def _compact(node: Node, ranges: Ranges) -> Node:
    """Return the same integers, with length 1 on the axes that they do not vary on."""
    *_, (source, indices, offset) = _levels(node, ranges)
    used = {var for index in indices for var in index.variables}
    shape = tuple(
        axis.extent if axis in used else 1 for axis in graph.axes_of(node.shape)
    )
    return (cast(Tracer(graph.view(source, shape, indices)), INT64) + offset).node


def _unshifted(node: Node, ranges: Ranges) -> tuple[Node, int]:
    """Look under widening conversions and scalar offsets, where none wraps."""
    offset = 0
    while is_integer(node.dtype) and node.dtype.itemsize > 1 and node.args:
        inner, step = node.args[0], 0
        if node.op in ("add", "sub") and (c := scalar(node.args[1])) is not None:
            step = int(c) if node.op == "add" else -int(c)
        elif node.op != "cast" or inner.dtype.itemsize > node.dtype.itemsize:
            break
        if not is_integer(inner.dtype) or inner.shape != node.shape:
            break
        if not Range(ranges[inner].low + step, ranges[inner].high + step).fits(
            node.dtype
        ):
            break
        node, offset = inner, offset + step
    return node, offset


def _widths(node: Node) -> tuple[tuple[int, int], ...] | None:
    """Return the widths of a node that only surrounds its source with one value."""
    if node.op != "pad" or scalar(node.args[1]) is None:
        return None
    own, inner = graph.axes_of(node.shape), node.args[0].shape
    if len(own) != len(inner):
        return None
    gaps = [axis.index - index for axis, index in zip(own, node.detail, strict=True)]
    widths = tuple(
        (g.offset, m - n - g.offset)
        for g, m, n in zip(gaps, node.shape, inner, strict=True)
    )
    plain = not any(gap.terms for gap in gaps) and min(map(min, widths)) >= 0
    return widths if plain else None
