"""Inner layers, for the operators that have no descriptor of their own."""

from __future__ import annotations

from typing import Any

import numpy as np

from opsapi import workloads
from opsapi.arrays import checks
from opsapi.formats.tflite.node import Node
from opsapi.network import Tensor


def operand(op: Node, value: Any, like: Tensor) -> Tensor:
    """Make numbers a constant of the type of another tensor."""
    if isinstance(value, Tensor):
        return value
    return op.constant(np.asarray(value, like.dtype))


def binary(op: Node, a: Tensor, operation: Any, b: Any) -> Tensor:
    layer = workloads.ElementwiseBinary(operation=operation)
    return op.step(layer, a, operand(op, b, a))


def unary(op: Node, operation: Any, x: Tensor) -> Tensor:
    return op.step(workloads.ElementwiseUnary(operation=operation), x)


def compared(op: Node, a: Tensor, operation: Any, b: Any) -> Tensor:
    return op.step(workloads.Comparison(operation=operation), a, operand(op, b, a))


def chosen(op: Node, condition: Tensor, a: Tensor, b: Any) -> Tensor:
    return op.step(workloads.Select(), condition, a, operand(op, b, a))


def clipped(op: Node, x: Tensor, low: Any, high: Any) -> Tensor:
    return binary(op, binary(op, x, "maximum", low), "minimum", high)


def cast(op: Node, x: Tensor, dtype: Any) -> Tensor:
    return x if x.dtype == dtype else op.step(workloads.Cast(dtype=dtype), x)


def reduced(op: Node, x: Tensor, operation: Any, axis: int) -> Tensor:
    return op.step(workloads.Reduce(operation=operation, axes=(axis,)), x)


def transposed(op: Node, x: Tensor, *axes: int) -> Tensor:
    if axes == tuple(range(len(x.shape))):
        return x
    return op.step(workloads.Transpose(axes=axes), x)


def column(op: Node, x: Tensor) -> Tensor:
    """Add a last axis of length 1."""
    return op.reshaped(x, (*x.shape, 1))


def padded(op: Node, x: Tensor, axis: int, ends: tuple[int, int], value: Any) -> Tensor:
    """Pad one axis with a real value. A negative amount cuts it."""
    rank, (before, after) = len(x.shape), ends
    if max(ends) > 0:
        widths = [(0, 0)] * rank
        widths[axis] = max(before, 0), max(after, 0)
        x = op.step(workloads.Pad(padding=tuple(widths), value=value), x)
    if min(ends) >= 0:
        return x
    begin, size = [0] * rank, list(x.shape)
    begin[axis] = max(-before, 0)
    size[axis] = checks.integer(
        "a padded length", size[axis] + min(before, 0) + min(after, 0), least=0
    )
    return op.step(workloads.Slice(begin=tuple(begin), size=tuple(size)), x)


def dilated(op: Node, x: Tensor, axis: int, step: int, value: Any) -> Tensor:
    """Put ``step - 1`` copies of a value between the neighbours along an axis."""
    before, length, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    if checks.integer("a dilation", step, least=1) == 1 or length < 2:
        return x
    x = op.reshaped(x, (*before, length, 1, *after))
    x = padded(op, x, axis + 1, (0, step - 1), value)
    x = op.reshaped(x, (*before, length * step, *after))
    return padded(op, x, axis, (0, 1 - step), value)


def scattered(
    op: Node, x: Tensor, indices: Tensor, updates: Tensor, function: Any
) -> Tensor:
    """Scatter into ``x``. What is out of range, or negative, goes to a spare row."""
    lengths = x.shape[: indices.shape[-1]]
    inside = compared(op, indices, "greater_equal", 0)
    indices = chosen(op, inside, binary(op, indices, "minimum", lengths), lengths)
    for axis in range(len(lengths)):
        x = padded(op, x, axis, (0, 1), 0)
    layer = workloads.ScatterNd(function=function)
    x = op.step(layer, indices, updates, x, like=x.info)
    for axis in range(len(lengths)):
        x = padded(op, x, axis, (0, -1), 0)
    return x
