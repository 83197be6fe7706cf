"""Intervals that hold every value of a node."""

from __future__ import annotations

import itertools
import math
from typing import Any, NamedTuple

import numpy as np

from opsapi.arrays import BOOL, DType, is_float, limits, quietly
from opsapi.compiler import graph
from opsapi.compiler.dag import postorder
from opsapi.compiler.graph import Node


class Range(NamedTuple):
    """Every value is from ``low`` to ``high``, or NaN if that is allowed."""

    low: Any
    high: Any
    nan: bool = False

    def fits(self, dtype: DType) -> bool:
        low, high = limits(dtype)
        return bool(low <= self.low and self.high <= high)

    @property
    def finite(self) -> bool:
        return math.isfinite(self.low) and math.isfinite(self.high)


def whole(dtype: DType) -> Range:
    return Range(*limits(dtype), nan=is_float(dtype))


def union(*parts: Range) -> Range:
    lows, highs, nans = zip(*parts, strict=True)
    return Range(min(lows), max(highs), any(nans))


class Ranges(dict[Node, Range]):
    """The range of any node, worked out on first use."""

    def __init__(self) -> None:
        self._weights: dict[tuple[Node, Any], tuple[Any, Any]] = {}

    def ends(self, node: Node) -> tuple[Any, Any]:
        """Return bounds on integers that broadcast against them: tighter, if it can."""
        inner = graph.unreshaped(node)
        if self[inner] != whole(inner.dtype) and (ends := self.of_weighted(inner)):
            along = [k for k, n in enumerate(ends[0].shape) if n > 1]
            behind = math.prod(inner.shape[along[0] :]) if along else 0
            if node.shape[-1:] == (behind,) == (ends[0].size,):
                return ends[0].ravel(), ends[1].ravel()
        return np.int64(self[node].low), np.int64(self[node].high)

    def of_weighted(self, node: Node) -> tuple[Any, Any] | None:
        """Bound each element of a dot product of integers with constants."""
        if node.op != "dot" or (weights := node.args[1]).op != "constant":
            return None
        low, high, _ = self[node.args[0]]
        sizes = max(-low, high), max(-self[weights].low, self[weights].high)
        if (
            math.prod(sizes) * weights.size >= 2**62
            or not -self[weights].low <= limits(weights.dtype)[1]
        ):
            return None
        if (key := (weights, node.detail)) not in self._weights:
            total, size = (
                np.sum(w, node.detail, np.int64, keepdims=True)
                for w in (weights.detail, np.abs(weights.detail))
            )
            self._weights[key] = (total + size) // 2, (total - size) // 2
        up, down = self._weights[key]
        return low * up + high * down, high * up + low * down

    @quietly
    def __missing__(self, root: Node) -> Range:
        for node in postorder([root], lambda n: () if n in self else n.args):
            if node not in self:
                found = _range(node, [self[arg] for arg in node.args], self)
                # An integer that may wrap may be anything.
                self[node] = (
                    found if found and found.fits(node.dtype) else whole(node.dtype)
                )
        return self[root]


def _range(node: Node, args: list[Range], known: Ranges) -> Range | None:
    match node.op:
        case "constant":
            return _of_values(graph.compact(node))
        case "input" | "carried" | "scan" | "scanned" | "scatter":
            return None
        case "position":
            return Range(*node.detail.bounds)
        case "view" | "pad" | "concat":
            return union(*args)
        case "store":
            (low, high, nan), shift = args[0], node.detail.shift
            return union(Range(low + shift, high + shift, nan), args[1])
        case "scale":
            return _of_scaling(node, args[0])
        case "gather" | "lookup":
            return args[0]
        case "usually":
            return union(*args[1:])
        case "select":
            test = node.args[0]
            replaces_nan = test.op == "ne" and test.args == (node.args[2],) * 2
            return union(
                args[1], args[2]._replace(nan=args[2].nan and not replaces_nan)
            )
        case "min" | "max":
            pick, (a, b) = (min if node.op == "min" else max), args
            return Range(pick(a.low, b.low), pick(a.high, b.high), a.nan or b.nan)
        case "abs" | "copysign":
            if args[0].low == limits(node.dtype)[0] and not is_float(node.dtype):
                return None  # The least integer is its own negative.
            size = max(-args[0].low, args[0].high)
            return Range(0 if node.op == "abs" else -size, size, args[0].nan)
        case "lt" | "le" | "eq" | "ne":
            return _of_comparison(node.op, *args)
        case "reduce" | "dot":
            return _of_reduction(node, args, known)
    return _of_floats(node, args) if is_float(node.dtype) else _of_integers(node, args)


def _of_values(values: Any) -> Range | None:
    if not is_float(values.dtype):
        return Range(int(values.min()), int(values.max())) if values.size else None
    numbers = values[~np.isnan(values)]
    if not numbers.size:
        return None
    return Range(float(numbers.min()), float(numbers.max()), numbers.size < values.size)


def _of_comparison(op: str, a: Range, b: Range) -> Range:
    apart, same = a.high < b.low or b.high < a.low, a.low == a.high == b.low == b.high
    ordered = not (a.nan or b.nan)
    always, never = {
        "lt": (ordered and a.high < b.low, a.low >= b.high),
        "le": (ordered and a.high <= b.low, a.low > b.high),
        "eq": (ordered and same, apart),
        "ne": (apart, ordered and same),
    }[op]
    return Range(int(always), int(not never))


def _of_scaling(node: Node, x: Range) -> Range:
    """It is monotonic on either side of zero."""
    line, dtype = list(map(graph.compact, node.args[1:])), node.args[0].dtype
    ends = {x.low, x.high, *(n for n in (-1, 0) if x.low <= n <= x.high)}
    values = [
        graph.evaluate("scale", node.dtype, np.asarray(n, dtype), *line) for n in ends
    ]
    return Range(int(np.min(values)), int(np.max(values)))


def _of_floats(node: Node, args: list[Range]) -> Range | None:
    """Rounding is monotonic, so the extremes lie at the corners."""
    monotonic = ("add", "sub", "mul", "neg", "floor", "ceil", "trunc", "rint", "cast")
    safe_division = node.op == "div" and not args[1].low <= 0 <= args[1].high
    if not (node.op in monotonic or safe_division) or not all(r.finite for r in args):
        return None
    ends = zip(*itertools.product(*((r.low, r.high) for r in args)), strict=True)
    corners = (np.array(e, arg.dtype) for e, arg in zip(ends, node.args, strict=True))
    values = graph.evaluate(node.op, node.dtype, *corners)
    return Range(float(values.min()), float(values.max()), any(r.nan for r in args))


def _of_integers(node: Node, args: list[Range]) -> Range | None:
    if not all(r.finite for r in args):
        return None
    a, b = args[0], args[-1]
    corners = list(itertools.product((a.low, a.high), (b.low, b.high)))
    match node.op:
        case "cast":
            values = [int(a.low), int(a.high)]
        case "neg":
            values = [-a.low, -a.high]
        case "add" | "sub":
            values = [x + (y if node.op == "add" else -y) for x, y in corners]
        case "mul":
            values = [x * y for x, y in corners]
        case "high":
            ends = itertools.product(*((r.low, r.high) for r in args))
            values = [x * y + z >> 32 for x, y, z in ends]
        case "shl" | "shr" if b.low >= 0 and b.high < 64:
            values = [x << y if node.op == "shl" else x >> y for x, y in corners]
        case "quot" if b.low > 0:
            values = [abs(x) // y * (1 if x > 0 else -1) for x, y in corners]
        case "rem" if b.low > 0:
            values = [1 - b.high if a.low < 0 else 0, b.high - 1]
        case "and" if a.low >= 0 or b.low >= 0:
            values = [0, min(r.high for r in args if r.low >= 0)]
        case "or" | "xor" if a.low >= 0 and b.low >= 0 and node.dtype != BOOL:
            values = [0, 2 ** int(max(a.high, b.high)).bit_length() - 1]
        case _:
            return None
    return Range(min(values), max(values))


def _of_reduction(node: Node, args: list[Range], known: Ranges) -> Range | None:
    op, axes = node.detail if node.op == "reduce" else ("add", node.detail)
    if op in ("min", "max"):
        return args[0]
    if op == "mul" or is_float(node.dtype):
        return None
    if ends := known.of_weighted(node):
        return Range(int(ends[0].min()), int(ends[1].max()))
    count = math.prod(max(arg.shape[axis] for arg in node.args) for axis in axes)
    terms = [math.prod(ends) for ends in itertools.product(*(r[:2] for r in args))]
    return Range(count * min(terms), count * max(terms))
