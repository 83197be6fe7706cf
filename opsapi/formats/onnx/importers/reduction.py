"""Reductions, running totals and top-k."""

from __future__ import annotations

import math
from typing import Any

from opsapi.arrays import INT64, checks, is_float
from opsapi.formats.onnx.importers.elementwise import longest, real, unary, where
from opsapi.formats.onnx.node import Node, Results, importer
from opsapi.network import Tensor
from opsapi.workloads import ArgMinMax, Cumulative, Reduce, ReverseV2, TopK

Axes = tuple[int, ...]


def reduced(
    node: Node, operation: Any, x: Tensor, axes: Axes, keep_dims: bool = True
) -> Tensor:
    return node.add(Reduce(operation=operation, axes=axes, keep_dims=keep_dims), x)


def norm(
    node: Node, x: Tensor, order: int, axes: Axes, keep_dims: bool = True
) -> Tensor:
    """Take the norm of order 1 or 2."""
    if order == 1:
        return reduced(node, "sum", unary(node, "abs", x), axes, keep_dims)
    squares = node.binary("mul", x, x)
    return unary(node, "sqrt", reduced(node, "sum", squares, axes, keep_dims))


def _settings(node: Node) -> tuple[Tensor, Axes, bool]:
    """Return the input, the axes, and whether they are kept."""
    x, axes = node.inputs[0], node.setting("axes", 1)
    every = None if not node.attribute("noop_with_empty_axes") else ()
    over = checks.axes(axes or every, len(x.shape))
    return x, over, bool(node.attribute("keepdims"))


@importer("ReduceSum", "ReduceProd", "ReduceMax", "ReduceMin")
def _reduce(node: Node) -> Results:
    return reduced(node, node.op.removeprefix("Reduce").lower(), *_settings(node))


@importer("ReduceMean")
def _mean(node: Node) -> Results:
    x, axes, keep = _settings(node)
    if is_float(x.dtype):
        return reduced(node, "mean", x, axes, keep)
    # Integers round toward zero, where `Reduce` would take the nearest.
    sums = reduced(node, "sum", node.cast(x, longest(x)), axes, keep)
    count = math.prod(x.shape[axis] for axis in axes)
    return node.cast(node.binary("div", sums, count), x.dtype)


@importer("ReduceL1")
def _l1(node: Node) -> Results:
    x, axes, keep = _settings(node)
    return norm(node, x, 1, axes, keep)


@importer("ReduceL2")
def _l2(node: Node) -> Results:
    x, axes, keep = _settings(node)
    return node.cast(norm(node, real(node, x), 2, axes, keep), x.dtype)


@importer("ReduceSumSquare")
def _sum_of_squares(node: Node) -> Results:
    x, axes, keep = _settings(node)
    wide = real(node, x) if is_float(x.dtype) else x
    sums = reduced(node, "sum", node.binary("mul", wide, wide), axes, keep)
    return node.cast(sums, x.dtype)


@importer("ReduceLogSum")
def _log_sum(node: Node) -> Results:
    x, axes, keep = _settings(node)
    sums = reduced(node, "sum", real(node, x), axes, keep)
    return node.cast(unary(node, "log", sums), x.dtype)


@importer("ReduceLogSumExp")
def _log_sum_exp(node: Node) -> Results:
    x, axes, keep = _settings(node)
    values = real(node, x)
    peak = reduced(node, "max", values, axes)
    peak = where(node, unary(node, "is_inf", peak), 0, peak)
    powers = unary(node, "exp", node.binary("sub", values, peak))
    y = unary(node, "log", reduced(node, "sum", powers, axes, keep))
    return node.cast(node.binary("add", y, node.reshape(peak, y.shape)), x.dtype)


@importer("ArgMax", "ArgMin")
def _arg(node: Node) -> Results:
    (x,), axis = node.inputs, node.attribute("axis")
    find = ArgMinMax(
        operation="max" if node.op == "ArgMax" else "min",
        axis=axis,
        keep_dims=bool(node.attribute("keepdims")),
        output_type="int64",
    )
    if not node.attribute("select_last_index"):
        return node.add(find, x)
    from_end = node.add(find, node.add(ReverseV2(axes=(axis,)), x))
    return node.binary("sub", node.constant(x.shape[axis] - 1, INT64), from_end)


@importer("CumSum", "CumProd")
def _cumulative(node: Node) -> Results:
    x, axis = node.inputs
    layer = Cumulative(
        operation="sum" if node.op == "CumSum" else "prod",
        axis=node.scalar(axis),
        exclusive=bool(node.attribute("exclusive")),
        reverse=bool(node.attribute("reverse")),
    )
    return node.add(layer, x)


@importer("TopK")
def _top_k(node: Node) -> Results:
    x, k = node.padded(2)
    node.attribute("sorted")  # Unsorted results may come in any order, so also sorted.
    layer = TopK(
        k=node.attribute("k") if k is None else node.scalar(k),
        axis=node.attribute("axis"),
        largest=bool(node.attribute("largest", 1)),
        output_type="int64",
    )
    return node.add(layer, x)
