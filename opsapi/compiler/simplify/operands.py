"""Bringing a dot product's operands to the form that the machine multiplies.

An operand becomes one view of stored values: padding is a halo in memory, and integers
are moved into the range of the instruction's type. What that changes is put right by

    sum((a + p) * (b + q)) == sum(a * b) + q * sum(a) + p * sum(b) + n * p * q
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from opsapi.arrays import FLOAT32, INT32, DType, Shape, is_integer, limits
from opsapi.compiler import graph
from opsapi.compiler.graph import Node, Storage, constant, scalar
from opsapi.compiler.index import Index, flatten
from opsapi.compiler.simplify.abilities import Multiplier
from opsapi.compiler.simplify.ranges import Range, Ranges, union, whole
from opsapi.compiler.trace.array import Tracer
from opsapi.compiler.trace.elementwise import cast


class Operand(NamedTuple):
    """``offset`` plus a view of ``source``, which has a halo of ``fill``."""

    source: Node
    shape: Shape
    indices: tuple[Index, ...]
    widths: tuple[tuple[int, int], ...]
    fill: Any
    offset: int

    def reach(self, ranges: Ranges) -> Range:
        inner = ranges[self.source]
        padded = any(map(any, self.widths))
        return union(inner, Range(self.fill, self.fill)) if padded else inner

    def stored(self, dtype: DType, shift: int = 0) -> Node:
        """Return the view, of ``source + shift`` kept in a type."""
        fill = self.fill + shift if shift else self.fill
        storage = Storage(self.widths, shift)
        kept = graph.store(
            self.source, storage, constant(fill if storage.padded else 0, dtype)
        )
        return graph.view(kept, self.shape, self.indices)

    def bytes(self) -> tuple[Operand, Operand]:
        """Return the higher bits, with no offset, and the lowest byte."""
        x = Tracer(self.source)
        return (
            self._replace(source=(x >> 8).node, fill=self.fill >> 8, offset=0),
            self._replace(source=(x & 255).node, fill=self.fill & 255),
        )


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


def operand(node: Node, summed: Sequence[int], ranges: Ranges) -> Operand:
    """Look under as many views as leave addresses linear, and then under padding."""
    shape, own = node.shape, graph.axes_of(node.shape)
    indices, offset = tuple(axis.index for axis in own), 0
    near = [own[k] for k in summed] + [
        a for k, a in enumerate(own) if k not in summed and a.extent > 1
    ][-1:]
    levels: list[tuple[bool, int, Node, tuple[Index, ...], int]] = []
    while True:
        node, step = _unshifted(node, ranges)
        offset += step
        flat = flatten(indices, node.shape)
        if not flat.operations():
            dense = any(flat.stride(axis) == 1 for axis in near)
            levels.append((dense, len(levels), node, indices, offset))
        if node.op != "view":
            break
        values = dict(zip(graph.axes_of(node.shape), indices, strict=True))
        indices = tuple(index.substitute(values).recombined() for index in node.detail)
        node = node.args[0]
    *_, node, indices, offset = max(levels)

    total, value = np.zeros((len(node.shape), 2), int), None
    while (widths := _widths(node)) is not None:
        fill = scalar(node.args[1])
        fill = int(fill) + offset if is_integer(node.dtype) else fill
        if value is not None and repr(fill) != repr(value):
            break
        total, value = total + widths, fill
        node, step = _unshifted(node.args[0], ranges)
        offset += step
    fill = 0 if value is None else value - offset if offset else value
    return Operand(
        node, shape, indices, tuple(map(tuple, total.tolist())), fill, offset
    )


class Rebaser:
    """The rule, for a target with these multipliers."""

    def __init__(self, multipliers: Sequence[Multiplier]) -> None:
        self._multipliers = multipliers
        self._done: set[Node] = set()

    def __call__(self, node: Node, ranges: Ranges) -> Node | None:
        if node.op != "dot" or any(map(_is_stored, node.args)):
            return None
        a, b = _in_order(node)
        if b.op != "constant" and a.size == b.size == node.size * _depth(node):
            return None  # Every value is read once, so storing any would be a loss.
        first = operand(a, node.detail, ranges)
        second = b if b.op == "constant" else operand(b, node.detail, ranges)
        if node.dtype == FLOAT32:
            right = second.stored(FLOAT32) if isinstance(second, Operand) else second
            return graph.dot(first.stored(FLOAT32), right, node.detail)
        if node.dtype.kind != "i" or node.dtype.itemsize < 4:
            return None
        total = self._integers(first, second, node, ranges)
        return None if total is None else total.node

    def _integers(
        self, a: Operand, b: Operand | Node, dot: Node, ranges: Ranges
    ) -> Tracer | None:
        left = a.reach(ranges)
        right = b.reach(ranges) if isinstance(b, Operand) else ranges[b]
        for multiplier in self._multipliers:
            p, q = _shift(left, multiplier.left), _shift(right, multiplier.right)
            if p is None or q is None:
                continue
            if isinstance(b, Operand):
                y, rest = _wide(b.stored(multiplier.right, q)), b.offset - q
            else:
                q = 0 if _in_parts(a, dot) and abs(q) <= 128 else q
                y, rest = _wide(b) + q, -q
            x = _wide(a.stored(multiplier.left, p))
            main = Tracer(graph.dot(x.node, y.node, dot.detail))
            if dot.dtype == INT32 or ranges[main.node] != whole(INT32):
                return _corrected(main, x, y, a.offset - p, rest, dot)
        if left.high - left.low > 255 and left.fits(np.dtype("int16")):
            high, low = (self._integers(part, b, dot, ranges) for part in a.bytes())
            return None if high is None or low is None else high * 256 + low
        return None


def _is_stored(node: Node) -> bool:
    while node.op in ("view", "cast"):
        node = node.args[0]
    return node.op == "store"


def _in_order(dot: Node) -> tuple[Node, Node]:
    """Put last a constant, or else the operand that has the result's last axis."""
    a, b = dot.args
    last = max((k for k, n in enumerate(dot.shape) if n > 1), default=0)
    swap = b.op != "constant" and (a.op == "constant" or a.shape[last] > b.shape[last])
    return (b, a) if swap else (a, b)


def _depth(dot: Node) -> int:
    return math.prod(dot.args[0].shape[axis] for axis in dot.detail)


def _wide(node: Node) -> Tracer:
    return cast(Tracer(node), INT32)


def _shift(reach: Range, dtype: DType) -> int | None:
    """Return what to add to a range to bring it within a type, if anything does."""
    low, high = limits(dtype)
    if reach.high - reach.low > high - low:
        return None
    return int(min(max(low - reach.low, 0), high - reach.high))


def _in_parts(a: Operand, dot: Node) -> bool:
    """Tell whether multiplying twice costs less than summing the other operand."""
    depth = _depth(dot)
    sharing = dot.size * depth // math.prod(a.shape)
    run = a.shape[dot.detail[-1]]
    return sharing * run < 512 or sharing <= 16


def _corrected(main: Tracer, a: Tracer, b: Tracer, p: int, q: int, dot: Node) -> Tracer:
    def summed(x: Tracer) -> Tracer:
        return cast(Tracer(graph.reduce("add", x.node, dot.detail)), dot.dtype)

    def wrapped(n: int) -> Any:
        return np.asarray(n).astype(dot.dtype)

    total = cast(main, dot.dtype)
    if q:
        total = total + summed(a) * wrapped(q)
    if p:
        total = total + (summed(b) * wrapped(p) + wrapped(_depth(dot) * p * q))
    return total
