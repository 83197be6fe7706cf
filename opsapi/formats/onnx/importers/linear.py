"""Importers of matrix products, batch normalization and softmax."""

from __future__ import annotations

import math
from typing import Any

from opsapi.arrays import FLOAT64, checks, is_float, working_type
from opsapi.errors import ArgumentError
from opsapi.formats.onnx.importers.movement import flattened
from opsapi.formats.onnx.node import Node, Results, importer
from opsapi.network import Tensor
from opsapi.workloads import (
    BatchMatMul,
    BatchNormalization,
    Einsum,
    FullyConnected,
    Reduce,
    Softmax,
)


@importer("MatMul")
def _mat_mul(node: Node) -> Results:
    return multiplied(node, *node.inputs)


def multiplied(node: Node, a: Tensor, b: Tensor, **options: Any) -> Tensor:
    """Multiply as ``numpy.matmul`` does. The options are `Network.add`'s."""
    row, column = len(a.shape) == 1, len(b.shape) == 1
    a = node.reshape(a, (1, *a.shape)) if row else a
    b = node.reshape(b, (*b.shape, 1)) if column else b
    if is_float(a.dtype) or a.dtype.itemsize < 4:
        y = node.add(BatchMatMul(), a, b, **options)
    else:
        y = node.add(Einsum(equation="...ik,...kj->...ij"), a, b)
    *stack, rows, columns = y.shape
    return node.reshape(y, stack + [rows] * (not row) + [columns] * (not column))


@importer("Gemm", since=7)
def _gemm(node: Node) -> Results:
    a, b, c = node.padded(3)
    return gemm(node, a, b, c, node.attribute("alpha"), node.attribute("beta"))


def gemm(
    node: Node, a: Tensor, b: Tensor, c: Tensor | None, alpha: float, beta: float
) -> Tensor:
    """Compute ``alpha * a @ b + beta * c``, with the node's transpositions."""
    if not a.shape or len(b.shape) != 2:
        raise ArgumentError(f"it needs matrices but got shapes {a.shape} and {b.shape}")
    if node.attribute("transA") and len(a.shape) > 1:
        a = node.move_axis(a, -2, -1)
    flipped, c = node.attribute("transB"), c if beta else None
    columns = b.shape[0 if flipped else 1]
    shape = (*a.shape[:-1], columns)
    if c is not None and checks.broadcast(c.shape, shape) != shape:
        raise ArgumentError(f"C of shape {c.shape} does not broadcast to {shape}")
    row = c is not None and c.shape[-1:] == (math.prod(c.shape),) == (columns,)
    bias = c is None or (row and beta == 1)
    if is_float(a.dtype) and alpha == 1 and bias:
        layout = "OI" if flipped else "IO"
        dense = FullyConnected(weight_layout=layout, keep_num_dims=True)
        return node.add(dense, a, b, c and node.reshape(c, (columns,)))
    b = node.transpose(b, (1, 0)) if flipped else b
    wide = working_type(a.dtype)
    # Integers stay exact, unless a factor is a fraction.
    real = wide if is_float(wide) or not (alpha % 1 or beta % 1) else FLOAT64
    y = multiplied(node, node.cast(a, wide), node.cast(b, wide))
    y = _times(node, node.cast(y, real), alpha)
    if c is not None:
        y = node.binary("add", y, _times(node, node.cast(c, real), beta))
    return node.cast(y, a.dtype)


def _times(node: Node, x: Tensor, factor: float) -> Tensor:
    return x if factor == 1 else node.binary("mul", x, factor)


@importer("BatchNormalization", since=7)
def _batch_normalization(node: Node) -> Results:
    x, gamma, beta, *given = node.inputs
    shape, momentum = x.shape, node.attribute("momentum")
    if len(shape) == 1 or not node.attribute("spatial", 1):
        x = flattened(node, x, 1)
        gamma, beta, *given = (node.reshape(t, x.shape[1:]) for t in node.inputs[1:])
    training = node.attribute("training_mode")
    statistics = _moments(node, x) if training else given
    layer = BatchNormalization(eps=node.attribute("epsilon"), layout="NCHW")
    y = node.reshape(node.add(layer, x, *statistics, beta, gamma), shape)
    if not training:
        return y
    kept = [_times(node, old, momentum) for old in given]
    new = [_times(node, node.cast(t, kept[0].dtype), 1 - momentum) for t in statistics]
    return [y, *(node.binary("add", *pair) for pair in zip(kept, new, strict=True))]


def _moments(node: Node, x: Tensor) -> list[Tensor]:
    """Return the mean and the variance of each channel."""
    axes = (0, *range(2, len(x.shape)))
    average = Reduce(operation="mean", axes=axes, keep_dims=True)
    x = node.cast(x, working_type(x.dtype))
    mean = node.add(average, x)
    variance = node.add(average, node.binary("squared_difference", x, mean))
    return [node.reshape(moment, x.shape[1:2]) for moment in (mean, variance)]


@importer("Softmax")
def _softmax(node: Node) -> Results:
    x, axis = node.inputs[0], node.attribute("axis")
    # ONNX's function rounds each step to float16, which holds a sum of this many terms.
    if x.dtype == "float16" and node.opset >= 13 and x.shape[axis] <= 65504:
        return node.expand()
    return softmax(node, x, axis, node.opset)


def softmax(node: Node, x: Tensor, axis: int, opset: int) -> Tensor:
    """Normalize along an axis or, before opset 13, over all the axes from it on."""
    axis = checks.axis(axis, len(x.shape))
    if opset >= 13 or math.prod(x.shape[axis + 1 :]) == 1:
        return node.add(Softmax(axis=axis), x)
    return node.reshape(node.add(Softmax(axis=1), flattened(node, x, axis)), x.shape)
