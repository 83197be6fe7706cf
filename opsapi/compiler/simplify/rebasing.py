"""Bringing a dot product's operands to the form that the machine multiplies.

Each becomes one view of stored values, and integers are moved into the range of the
instruction's type. What that changes is put right by

    sum((a + p) * (b + q)) == sum(a * b) + q * sum(a) + p * sum(b) + n * p * q
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from opsapi.arrays import FLOAT16, FLOAT32, INT16, INT32, INT64, DType, limits
from opsapi.compiler import graph
from opsapi.compiler.graph import Node
from opsapi.compiler.simplify.abilities import HALVES, Multiplier, fits_halves
from opsapi.compiler.simplify.operands import Operand, operand
from opsapi.compiler.simplify.ranges import Range, Ranges, whole
from opsapi.compiler.trace.array import Tracer
from opsapi.compiler.trace.elementwise import cast

_LEAST_COLUMNS = 8
_LEAST_TURNED_DEPTH = 128
_FARTHEST = 2**30
"""Values are moved in int32."""


class Rebaser:
    """The rule, for a target with these multipliers."""

    def __init__(self, multipliers: Sequence[Multiplier]) -> None:
        self._multipliers = [each for each in multipliers if each != HALVES]
        self._halves = HALVES in multipliers

    def __call__(self, node: Node, ranges: Ranges) -> Node | None:
        if node.op != "dot" or any(map(_is_stored, node.args)):
            return None
        a, b = _in_order(node)
        if b.op != "constant" and a.size == b.size == node.size * _depth(node):
            return None  # Every value is read once, so storing any would be a loss.
        if turned := _with_columns_last(a, b, node):
            return turned
        first = operand(a, node.detail, ranges)
        second = b if b.op == "constant" else operand(b, node.detail, ranges)
        shared = node.size * _depth(node) >= _LEAST_COLUMNS * a.size
        if node.dtype == FLOAT32:
            if self._halves and shared and _is_half(first) and _is_half(second):
                return graph.dot(_in_halves(first), _in_halves(second), node.detail)
            right = second.stored(FLOAT32) if isinstance(second, Operand) else second
            return graph.dot(first.stored(FLOAT32), right, node.detail)
        if node.dtype.kind != "i" or node.dtype.itemsize < 4:
            return None
        if shared:
            first = first.along_terms(node.detail)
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
                y, rest = _wide(b) + q, Tracer(graph.constant(-q, INT64))
            x = _wide(a.stored(multiplier.left, p))
            main = Tracer(graph.dot(x.node, y.node, dot.detail))
            if dot.dtype == INT32 or ranges[main.node] != whole(INT32):
                return _corrected(main, x, y, a.offset - p, rest, dot)
        if left.high - left.low > 255 and left.fits(INT16):
            high, low = (self._integers(part, b, dot, ranges) for part in a.bytes())
            return None if high is None or low is None else high * 256 + low
        return None


def _is_half(x: Operand | Node) -> bool:
    """Tell whether float32 values came from float16, or are constants that could."""
    if isinstance(x, Operand):
        widened = x.source.op == "cast" and x.source.args[0].dtype == FLOAT16
        return widened and _is_half(x.fill.node)
    return x.op == "constant" and fits_halves(graph.compact(x))


def _in_halves(x: Operand | Node) -> Node:
    if not isinstance(x, Operand):
        return x
    return cast(
        Tracer(x._replace(source=x.source.args[0]).stored(FLOAT16)), FLOAT32
    ).node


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


def _with_columns_last(a: Node, b: Node, dot: Node) -> Node | None:
    """Let the weights' own axes come last, where sums are long enough to repay that."""
    kept = [k for k, n in enumerate(dot.shape) if n > 1]
    columns = [k for k in kept if a.shape[k] == 1]
    wide = math.prod(dot.shape[k] for k in columns) >= _LEAST_COLUMNS
    long = dot.dtype != FLOAT32 or _depth(dot) >= _LEAST_TURNED_DEPTH
    if b.op != "constant" or not (wide and long) or kept[-1] in columns:
        return None
    order = [k for k in range(len(dot.shape)) if k not in columns] + columns
    summed = [order.index(k) for k in dot.detail]
    result = graph.dot(graph.permuted(a, order), graph.permuted(b, order), summed)
    return graph.permuted(result, np.argsort(order).tolist())


def _depth(dot: Node) -> int:
    return math.prod(dot.args[0].shape[axis] for axis in dot.detail)


def _wide(node: Node) -> Tracer:
    return cast(Tracer(node), INT32)


def _shift(reach: Range, dtype: DType) -> int | None:
    """Return what to add to a range to bring it within a type, if anything does."""
    low, high = limits(dtype)
    if reach.high - reach.low > high - low or max(-reach.low, reach.high) > _FARTHEST:
        return None
    return int(min(max(low - reach.low, 0), high - reach.high))


def _in_parts(a: Operand, dot: Node) -> bool:
    """Tell whether multiplying twice costs less than summing the other operand."""
    depth = _depth(dot)
    sharing = dot.size * depth // math.prod(a.shape)
    run = a.shape[dot.detail[-1]]
    return sharing * run < 512 or sharing <= 16


def _corrected(
    main: Tracer, a: Tracer, b: Tracer, p: Tracer, q: Tracer, dot: Node
) -> Tracer:
    def summed(x: Tracer) -> Tracer:
        return cast(Tracer(graph.reduce("add", x.node, dot.detail)), dot.dtype)

    total, p, q = (cast(x, dot.dtype) for x in (main, p, q))
    if graph.scalar(q.node) != 0:
        total = total + summed(a) * q
    if graph.scalar(p.node) != 0:
        total = total + p * (summed(b) + q * np.asarray(_depth(dot)).astype(dot.dtype))
    return total
