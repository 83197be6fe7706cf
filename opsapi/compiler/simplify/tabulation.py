"""Replacing float arithmetic between two bytes by something equal on all 256 inputs.

A byte that is a pointwise function of one other byte and of constants is a table,
with a row for each combination of the constants. Most such tables are one or two
straight lines, rounded and clamped, which integers compute in a few instructions.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from opsapi.arrays import BOOL, INT32, Shape, is_float, is_integer, limits
from opsapi.compiler import graph
from opsapi.compiler.dag import postorder
from opsapi.compiler.graph import Node
from opsapi.compiler.simplify.lines import FRACTION_BITS, fit_lines
from opsapi.compiler.simplify.ranges import Ranges
from opsapi.compiler.trace.array import Tracer, bitcast
from opsapi.compiler.trace.elementwise import cast, clip, where

_MOST_ROWS = 4096


def _is_byte(node: Node) -> bool:
    return is_integer(node.dtype) and node.dtype.itemsize == 1


class Tabulator:
    """The rule. It prefers a table where the target looks up whole vectors at once."""

    def __init__(self, fast_tables: bool) -> None:
        self._fast_tables = fast_tables

    def __call__(self, node: Node, _: Ranges) -> Node | None:
        if not _is_byte(node) or node.op not in graph.POINTWISE:
            return None

        def inside(n: Node) -> bool:
            return n.op in graph.POINTWISE and (n is node or not _is_byte(n))

        region = postorder([node], lambda n: n.args if inside(n) else ())
        sources = [n for n in region if not inside(n) and n.op != "constant"]
        if len(sources) != 1 or not _is_byte(sources[0]):
            return None
        shapes = [graph.compact(n).shape for n in region if n.op == "constant"]
        rows = np.broadcast_shapes(*shapes)
        if math.prod(rows) > _MOST_ROWS or not any(is_float(n.dtype) for n in region):
            return None
        return self._replacement(
            Tracer(sources[0]), rows, _tables(region, sources[0], rows)
        )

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


def _codes(source: Node) -> Any:
    return (np.arange(256) + limits(source.dtype)[0]).astype(source.dtype)


def _tables(region: list[Node], source: Node, rows: Shape) -> list[Any]:
    """Evaluate a region on every code. Return its tests' values, and last its own."""
    values = {source: _codes(source)}
    for node in region:
        if node.op == "constant":
            values[node] = graph.compact(node)[..., None]
        elif node is not source:
            args = (values[arg] for arg in node.args)
            values[node] = graph.evaluate(node.op, node.dtype, *args)
    wanted = [n for n in region if n.dtype == BOOL and n.op != "constant"] + region[-1:]
    return [np.broadcast_to(values[n], (*rows, 256)).reshape(-1, 256) for n in wanted]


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
