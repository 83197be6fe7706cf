"""Replacing costly arithmetic between bytes by something equal on every input.

A byte that is a pointwise function of one other byte and of constants is a table,
with a row for each combination of the constants. Most such tables are one or two
straight lines, rounded and clamped, which integers compute in a few instructions. A
function of two bytes is often a plane, but for a few entries next to a tie.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from operator import is_not
from typing import Any

import numpy as np

from opsapi.arrays import BOOL, INT32, Shape, is_float, is_integer, limits
from opsapi.compiler import graph
from opsapi.compiler.dag import postorder
from opsapi.compiler.graph import Node
from opsapi.compiler.simplify.fitting import FRACTION_BITS, fit_lines, fit_plane
from opsapi.compiler.simplify.ranges import Ranges
from opsapi.compiler.trace.array import Tracer, bitcast
from opsapi.compiler.trace.elementwise import cast, clip, where

_MOST_ROWS = 4096
_MOST_STEPS = 512
_LEAST_FOR_PLANE = 4096


def _is_byte(node: Node) -> bool:
    return is_integer(node.dtype) and node.dtype.itemsize == 1


class Tabulator:
    """The rule. It prefers a table where the target looks up whole vectors at once."""

    def __init__(self, fast_tables: bool) -> None:
        self._fast_tables = fast_tables

    def __call__(self, node: Node, _: Ranges) -> Node | None:
        if not _is_byte(node) or node.op not in graph.POINTWISE:
            return None

        region, sources = _region(node, lambda n: not _is_byte(n))
        if node.op == "select" or len(sources) > 1:
            # As in x * table[x], the others may all be made from one of them.
            deeper = (
                _region(node, partial(is_not, x), tables=True) for x in sources[:4]
            )
            found = (d for d in deeper if len(d[1]) == 1 and _is_byte(d[1][0]))
            region, sources = next(found, (region, sources))
        costly = any(is_float(n.dtype) or n.dtype.itemsize == 8 for n in region)
        if not (costly and all(map(_is_byte, sources))):
            return None
        rows = np.broadcast_shapes(
            *(graph.compact(n).shape for n in region if n.op == "constant")
        )
        if len(sources) == 1 and math.prod(rows) <= _MOST_ROWS:
            tables = _tables(region, {sources[0]: _codes(sources[0])}, rows)
            return self._replacement(Tracer(sources[0]), rows, tables)
        if len(sources) == 2 and math.prod(rows) == 1 and node.size >= _LEAST_FOR_PLANE:
            return _as_plane(region, *sources)
        return None

    def _replacement(self, x: Tracer, rows: Shape, tables: list[Any]) -> Node | None:
        *tests, table = tables
        shared = bool(np.all(table == table[0]))
        if shared:
            tests, table, rows = [test[:1] for test in tests], table[:1], ()
            if table.dtype == x.dtype and np.array_equal(table[0], _codes(x.node)):
                return x.node
        if not (shared and self._fast_tables):
            for split in _splits(tests, len(table)):
                if (lines := _as_lines(x, table, split, rows)) is not None:
                    return lines.node
        if not shared:
            return None
        by_bits = np.roll(table[0], limits(x.dtype)[0])
        return graph.lookup(graph.constant(by_bits), bitcast(x, "uint8").node)


def _region(
    top: Node, passes: Callable[[Node], bool], *, tables: bool = False
) -> tuple[list[Node], list[Node]]:
    """Return pointwise steps up to a node, and the computed values they start from."""
    inside: set[Node] = set()

    def operands(n: Node) -> Sequence[Node]:
        step = n.op in graph.POINTWISE or (tables and n.op == "lookup")
        if not (step and (n is top or passes(n)) and len(inside) < _MOST_STEPS):
            return ()
        inside.add(n)
        return n.args[n.op == "lookup" :]

    region = postorder([top], operands)
    return region, [n for n in region if n not in inside and n.op != "constant"]


def _codes(source: Node) -> Any:
    return (np.arange(256) + limits(source.dtype)[0]).astype(source.dtype)


def _tables(region: list[Node], codes: dict[Node, Any], rows: Shape) -> list[Any]:
    """Evaluate a region on vectors of codes: its tests, and last its result."""
    values, length = dict(codes), len(next(iter(codes.values())))
    for node in region:
        if node.op == "constant":
            values[node] = graph.compact(node)[..., None]
        elif node.op == "lookup" and node not in codes:
            values[node] = node.args[0].detail[values[node.args[1]]]
        elif node not in codes:
            args = (values[arg] for arg in node.args)
            values[node] = graph.evaluate(node.op, node.dtype, *args)
    wanted = [n for n in region if n.dtype == BOOL and n.op != "constant"] + region[-1:]
    return [
        np.broadcast_to(values[n], (*rows, length)).reshape(-1, length) for n in wanted
    ]


def _splits(tests: list[Any], rows: int) -> Iterator[Any]:
    """Suggest where each row's second line starts: nowhere, or where a test flips."""
    yield np.zeros(rows, int)
    for test in tests:
        if np.any(flips := test != test[:, :1]):
            yield flips.argmax(axis=1)


def _as_lines(x: Tracer, table: Any, split: Any, rows: Shape) -> Tracer | None:
    codes = _codes(x.node).astype(int)
    second = np.arange(256) >= split[:, None]
    pieces = [second, ~second] if split.any() else [second]
    # Clamping to the whole type comes free with narrowing, so that is tried first.
    for bounds in dict.fromkeys(
        [limits(table.dtype), (int(table.min()), int(table.max()))]
    ):
        lines = [fit_lines(codes, table, piece, bounds) for piece in pieces]
        if all(line is not None for line in lines):
            break
    else:
        return None
    wide = cast(x, INT32)
    slopes, offsets = (
        [part.reshape(rows) for part in parts] for parts in zip(*lines, strict=True)
    )
    value = wide * slopes[0] + offsets[0]
    if len(lines) == 2:
        first = wide < codes[split].astype(INT32).reshape(rows)
        value = where(first, wide * slopes[1] + offsets[1], value)
    return cast(clip(value >> FRACTION_BITS, *bounds), table.dtype)


def _as_plane(region: list[Node], first: Node, second: Node) -> Node | None:
    """Guess by a fixed-point plane, and compute in full wherever that is near a tie."""
    exact = region[-1]
    x, y = (grid.ravel() for grid in np.meshgrid(_codes(first), _codes(second)))
    rows = (1,) * len(exact.shape)
    table = _tables(region, {first: x, second: y}, rows)[-1][0].astype(int)
    bounds = int(table.min()), int(table.max())
    inside = (bounds[0] < table) & (table < bounds[1])
    if (plane := fit_plane(x[inside], y[inside], table[inside])) is None:
        return None
    reach = 255 * (abs(plane[0]) + abs(plane[1])) + abs(plane[2]) + 2
    bits = min(31 - int(reach).bit_length(), 22)
    a, b, c = (round(part * 2.0**bits) for part in np.add(plane, [0, 0, 0.5]))
    for margin in (2**k for k in range(bits - 10)):
        fixed = x.astype(int) * a + y.astype(int) * b + (c + margin)
        doubtful = fixed & (2**bits - 2 * margin) == 0
        wrong = np.clip(fixed >> bits, *bounds) != table
        if doubtful.mean() < 1 / 512 and not np.any(wrong & ~doubtful):
            line = cast(Tracer(first), INT32) * a + cast(Tracer(second), INT32) * b
            traced = line + (c + margin)
            clear = traced & (2**bits - 2 * margin) != 0
            guess = cast(clip(traced >> bits, *bounds), exact.dtype).node
            return (
                graph.pointwise("usually", clear.node, guess, exact)
                if wrong.any()
                else guess
            )
    return None
