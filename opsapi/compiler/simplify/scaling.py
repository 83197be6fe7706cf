"""Multiplying by a binary fraction, in as few instructions as the ranges allow.

A ``scale`` node first takes in the offsets and clamps around it. Then it becomes the
first of these that is proved to give the same integers: one fused multiply-add, the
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
from opsapi.compiler.simplify.staircases import ORIGIN_BITS, Fit, Staircase, fitted
from opsapi.compiler.trace.array import Tracer, bitcast
from opsapi.compiler.trace.elementwise import apply, cast, clip, where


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


def expanding(fuses: bool) -> Rule:
    def expand(node: Node, ranges: Ranges) -> Node | None:
        if node.op != "scale":
            return None
        line, (x, bias) = Line.of(node), _unbiased(node.args[0], ranges)
        if ranges[x].fits(INT32):
            form = _Form(Tracer(x), ranges.ends(x), bias, line)
            result = form.in_floats() if fuses else None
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

    def __init__(
        self, x: Tracer, reach: tuple[Any, Any], bias: Any, line: Line
    ) -> None:
        self.x, self.reach = cast(x, INT32), reach
        # Negative sums that the lower bound hides anyway need no offset of their own.
        hidden = (line.factor > 0) & (line.below <= line.offset)
        hidden = hidden & ((line.at(0) == line.low) | (reach[0] + bias >= 0))
        line = line._replace(below=np.where(hidden, line.offset, line.below))
        first, last = (line.at(bias + end) for end in reach)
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
        return np.maximum(-(self.reach[0] + bias), self.reach[1] + bias)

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
        """One fused multiply-add, whose constants may depend on the sign."""
        if not (fits := self._fits()):
            return None
        x, zero = self.x, self.line.zero
        shifts = [np.where(f.slope, f.shift + self.bias, ORIGIN_BITS) for f in fits]
        y = x + shifts[0].astype(INT32)
        slope = fits[0].slope.astype(FLOAT32)
        start = (fits[0].start + zero).astype(FLOAT32)
        if self.minds_sign:
            negative = y < (shifts[0] - self.bias).clip(0, 2**31 - 1).astype(INT32)
            # Unsigned, or the rules would take the first shift out of this sum.
            more = where(negative, (shifts[1] - shifts[0]).astype("uint32"), 0)
            y = bitcast(y, "uint32") + more
            start = where(negative, (fits[1].start + zero).astype(FLOAT32), start)
            if np.any(fits[1].slope != slope):
                slope = where(negative, fits[1].slope.astype(FLOAT32), slope)
        return (
            bitcast(apply("fma", bitcast(y, FLOAT32), slope, start), INT32)
            - ORIGIN_BITS
        )

    def _fits(self) -> list[Fit] | None:
        factor, bits, offset, below, zero, low, high = self.line
        rising = np.all(self.flat | (factor >= 2**30) & (bits > 31))
        # Bits that stray far from the origin would no longer be a finite float.
        near = (
            np.max(self._largest(0)) < 2**27
            and np.max(self._largest(self.bias)) < 2**31
        )
        narrow = (
            max(np.max(high - low), np.max(abs(low - zero)), np.max(abs(low))) < 256
        )
        if not (rising and near and narrow):
            return None
        first, last = (end + self.bias for end in self.reach)
        sides = [(offset, first, last)]
        if self.minds_sign:
            sides = [
                (offset, np.maximum(first, 0), last),
                (below, first, np.minimum(last, -1)),
            ]
        shape = np.broadcast_shapes(*map(np.shape, (*self.line, first, last)))
        lines = (
            (factor, at, bits, a, b, low - zero, high - zero) for at, a, b in sides
        )
        fits = fitted(
            [
                Staircase(*(np.broadcast_to(p, shape).ravel() for p in line))
                for line in lines
            ]
        )
        return fits and [Fit(*(part.reshape(shape) for part in fit)) for fit in fits]
