"""Multiplying by a binary fraction, in as few instructions as the ranges allow.

A ``scale`` node first takes in the offsets and clamps around it. Then it becomes the
first of these that is proved to give the same integers: four float instructions, the
high half of a product, or its definition in 64 bits.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from opsapi.arrays import FLOAT32, INT32, INT64, is_integer
from opsapi.arrays.scaling import Scaling, scaled
from opsapi.compiler import graph
from opsapi.compiler.graph import Node, constant, pointwise
from opsapi.compiler.simplify.ranges import Range, Ranges
from opsapi.compiler.simplify.rewriting import Rule
from opsapi.compiler.trace.array import Tracer
from opsapi.compiler.trace.elementwise import cast, clip, where

_FINE_BITS = 9


class Line(NamedTuple):
    """The constants of ``clip(scaled(x) + zero, low, high)``, as int64 arrays."""

    factor: Any
    bits: Any
    offset: Any
    below: Any
    zero: Any
    low: Any
    high: Any

    @classmethod
    def of(cls, node: Node) -> Line:
        return cls(*map(graph.compact, node.args[1:]))

    def at(self, x: Any) -> Any:
        return graph.evaluate("scale", INT64, np.asarray(x, INT64), *self)

    def applied(self, x: Node) -> Node:
        return pointwise("scale", x, *(constant(p, INT64) for p in self), dtype=INT32)


def absorbed(node: Node, ranges: Ranges) -> Node | None:
    """Move a constant that is added to a scaling, or that bounds it, into its line."""
    if node.op not in ("add", "min", "max"):
        return None
    inner, other = node.args
    if inner.op != "scale" or other.op != "constant":
        return None
    line, c = Line.of(inner), graph.compact(other).astype(INT64)
    if node.op != "add":
        low, high = (graph.POINTWISE[node.op](end, c) for end in line[-2:])
        return line._replace(low=low, high=high).applied(inner.args[0])
    reach = Range(int(np.min(line.low + c)), int(np.max(line.high + c)))
    if not reach.fits(INT32):
        return None
    moved = line._replace(zero=line.zero + c, low=line.low + c, high=line.high + c)
    return moved.applied(inner.args[0])


def expanding(rounds_down: bool) -> Rule:
    def expand(node: Node, ranges: Ranges) -> Node | None:
        if node.op != "scale":
            return None
        line, (x, bias) = Line.of(node), _unbiased(node.args[0], ranges)
        reach = ranges[x]
        if reach.fits(INT32):
            form = _Form(Tracer(x), reach, bias, line)
            result = form.in_floats() if rounds_down else None
            if result is not None or (result := form.in_high_half()) is not None:
                return clip(result, *(end.astype(INT32) for end in line[-2:])).node
        wide = scaled.portable(Tracer(node.args[0]), by=Scaling(*line[:4]))
        if not np.any(line.zero):
            return clip(wide, *(end.astype(INT32) for end in line[-2:])).node
        return cast(clip(cast(wide, INT64) + line.zero, *line[-2:]), INT32).node

    return expand


def _unbiased(x: Node, ranges: Ranges) -> tuple[Node, Any]:
    """Write integers as a node plus a constant, with nothing wrapping."""
    bias = np.zeros((), INT64)
    while True:
        if x.op == "cast" and is_integer(x.args[0].dtype):
            if not ranges[x.args[0]].fits(x.dtype):
                return x, bias
        elif x.op == "add" and x.args[1].op == "constant":
            y, c = (ranges[arg] for arg in x.args)
            total = Range(y.low + c.low, y.high + c.high)
            if not total.fits(x.dtype) or max(-c.low, c.high) >= 2**40:
                return x, bias
            bias = bias + graph.compact(x.args[1]).astype(INT64)
        else:
            return x, bias
        x = x.args[0]


class _Form:
    """A line at ``x + bias``, reduced to what can matter within the reach of ``x``."""

    def __init__(self, x: Tracer, reach: Range, bias: Any, line: Line) -> None:
        self.x, self.reach = cast(x, INT32), reach
        # Negative sums that the lower bound hides anyway need no offset of their own.
        hidden = (line.factor > 0) & (line.below <= line.offset)
        hidden = hidden & ((line.at(0) == line.low) | (reach.low + bias >= 0))
        line = line._replace(below=np.where(hidden, line.offset, line.below))
        first, last = (line.at(bias + end) for end in reach[:2])
        ordered = (line.factor >= 0) == (line.below <= line.offset)
        self.flat = (first == last) & (ordered | (line.below == line.offset))
        # Every factor gets 31 bits, and a line that is flat is only its zero.
        room = np.minimum(31 - np.frexp(line.factor)[1], 62 - line.bits).clip(0)
        factor, offset, below = (
            np.where(self.flat, 0, part << room) for part in (line[0], *line[2:4])
        )
        bits = np.where(self.flat, 32, line.bits + room)
        zero = np.where(self.flat, first, line.zero)
        self.line = Line(factor, bits, offset, below, zero, line.low, line.high)
        self.bias = np.where(self.flat, 0, bias)
        self.minds_sign = bool(np.any(offset != below))

    def _largest(self, bias: Any) -> Any:
        return np.maximum(-(self.reach.low + bias), self.reach.high + bias)

    def in_high_half(self) -> Tracer | None:
        """``(x * factor + offset) >> 32``, with ``x`` shifted up if need be."""
        factor, bits, offset, below, zero, *_ = self.line
        up = np.maximum(32 - bits, int(self.minds_sign))
        drop, size = (offset - below) << up, (self._largest(self.bias) + 1) * 2.0**up
        if np.any(size >= 2**31) or np.any(drop % 2**32) or np.any(abs(zero) > 2**29):
            return None
        x, down = self.x + self.bias.astype(INT32), bits + up - 32
        inside = bool(np.all((abs(zero) + 1) * 2.0**down < 2**29))
        start = (offset << up) + (zero << (down + 32) if inside else 0)
        parts = (x << up.astype(INT32)).node, constant(factor, INT32), constant(start)
        high = Tracer(pointwise("high", *parts, dtype=INT32))
        if self.minds_sign:
            high = high + (x >> 31 & (-drop >> 32).astype(INT32))
        return (high >> down.astype(INT32)) + (0 if inside else zero.astype(INT32))

    def in_floats(self) -> Tracer | None:
        """``floor(y * coarse + (y * fine + rest))``, where every step rounds down.

        ``y`` is ``x`` plus as much of the offset as is a multiple of the factor. The
        inner sum then keeps its bits from those of ``y * coarse`` up, and the others
        cannot change the floor. Only the rounding of ``rest`` needs checking.
        """
        factor, bits, offset, below, zero, low, high = self.line
        levels = int(np.max(np.maximum(-low, high))) + 1
        usable = self.flat | (factor >= 2**30) & (bits > 31)
        usable = usable & (abs(offset - below) <= 2**31)
        if levels > 256 or not np.all(usable & ((abs(zero) + 1) * 2.0**bits < 2**62)):
            return None
        step = np.where(self.flat, 2**62, factor)
        moved, rest = np.divmod(offset + (zero << bits) + step // 2, step)
        rest, slope = rest - step // 2, factor / 2.0**bits
        bias = self.bias + moved
        # Past 2**24 a float loses bits, which only a result out of bounds can afford.
        size = self._largest(bias)
        fits = (size <= 2**24) | (slope * 2**23 > levels) & (size < 2**31)
        rests = [rest, rest + below - offset][: 1 + self.minds_sign]
        rounded = [_rounded_down(r) for r in rests]
        for exact, near in zip(rests, rounded, strict=True):
            fits = fits & (_least_excess(exact, self.line, step) >= exact - near)
        if not np.all(fits | self.flat):
            return None
        fine = (factor + 2**_FINE_BITS // 2) % 2**_FINE_BITS - 2**_FINE_BITS // 2
        coarse, fine, *starts = (
            (part / 2.0**bits).astype(FLOAT32)
            for part in (factor - fine, fine, *rounded)
        )
        y, start = self.x + bias.astype(INT32), constant(starts[0])
        if self.minds_sign:
            start = where(y < moved.astype(INT32), starts[1], starts[0]).node
        parts = cast(y, FLOAT32).node, constant(coarse), constant(fine), start
        return Tracer(pointwise("floor_muladd", *parts, dtype=INT32))


def _rounded_down(n: Any) -> Any:
    """Keep the 24 bits that a float32 has."""
    lost = np.maximum(np.frexp(n)[1] - 24, 0)
    return n >> lost << lost


def _least_excess(rest: Any, line: Line, factor: Any) -> Any:
    """Return by how little ``y * factor + rest`` ever passes a step of the result."""
    unit, least = (1 << line.bits) % factor, factor
    first, last = int(np.min(line.low)), int(np.max(line.high))
    excess = (rest - first * unit) % factor
    for _ in range(first, last):
        excess = excess - unit
        excess = excess + (excess >> 63 & factor)
        least = np.minimum(least, excess)
    return least
