"""Importers of operators that take codes with their scales, and give codes.

Each is written as its definition: dequantize, compute, quantize. `quantized` turns
that into one integer layer.
"""

from __future__ import annotations

from functools import partial
from typing import Any

from opsapi.arrays import FLOAT32
from opsapi.formats.onnx.importers.activation import activated
from opsapi.formats.onnx.importers.convolution import convolved
from opsapi.formats.onnx.importers.linear import gemm, multiplied, softmax
from opsapi.formats.onnx.importers.pooling import averaged, over_space
from opsapi.formats.onnx.importers.quantization import Steps, dequantized, quantized
from opsapi.formats.onnx.node import Node, Results, importer, microsoft
from opsapi.network import Tensor
from opsapi.workloads import Concat, Reduce, Select

_standard = partial(importer, since=10, keeps_scales=True)
_contributed = partial(microsoft, keeps_scales=True)


def _steps(node: Node, k: int, axis: int = 1) -> Steps:
    """Return the scale at input ``k`` and the zero point after it, as constants."""
    scale, point = (
        x and node.constant(node.known(x)) for x in node.padded(k + 2)[k : k + 2]
    )
    return Steps(node.cast(scale, FLOAT32), point, axis)


def _real(node: Node, k: int, axis: int = 1) -> Tensor:
    """Decode input ``k``, whose scale and zero point follow it."""
    return dequantized(node, node.inputs[k], _steps(node, k + 1, axis))


def _bias(node: Node, k: int) -> Tensor | None:
    """Return the real value of an int32 bias, in steps of the product of two scales."""
    if (bias := node.input(k)) is None:
        return None
    scale = node.binary("mul", _steps(node, 1).scale, _steps(node, 4).scale)
    return dequantized(node, bias, Steps(scale, None, -1))


def _codes(node: Node, y: Tensor, k: int, like: int = 0) -> Tensor:
    """Encode by the scale at ``k``. With no zero point, in the type of ``like``."""
    steps = _steps(node, k)
    return quantized(node, y, steps, (steps.zero_point or node.inputs[like]).dtype)


def _spatial(node: Node, function: Any) -> Tensor:
    """Apply a function of NCHW images to the first input."""
    x = _real(node, 0)
    if not node.attribute("channels_last"):
        return function(x)
    return node.move_axis(function(node.move_axis(x, -1, 1)), 1, -1)


@_standard("QLinearConv")
@_contributed("QLinearConv")
def _conv(node: Node) -> Results:
    weights, bias = _real(node, 3, axis=0), _bias(node, 8)
    return _codes(node, _spatial(node, lambda x: convolved(node, x, weights, bias)), 6)


@_standard("QLinearMatMul")
def _mat_mul(node: Node) -> Results:
    return _codes(node, multiplied(node, _real(node, 0, -2), _real(node, 3, -1)), 6)


@_contributed("QGemm")
def _gemm(node: Node) -> Results:
    alpha, columns = node.attribute("alpha", 1), 0 if node.attribute("transB") else 1
    y = gemm(
        node, _real(node, 0), _real(node, 3, columns), _bias(node, 6), alpha, alpha
    )
    return _codes(node, y, 7) if node.input(7) else y


@_contributed("QLinearAdd", "QLinearMul")
def _binary(node: Node) -> Results:
    operation = node.op.removeprefix("QLinear").lower()
    return _codes(node, node.binary(operation, _real(node, 0), _real(node, 3)), 6)


@_contributed("QLinearSigmoid")
def _sigmoid(node: Node) -> Results:
    return _codes(node, activated(node, "sigmoid", _real(node, 0)), 3)


@_contributed("QLinearLeakyRelu")
def _leaky_relu(node: Node) -> Results:
    alpha = node.attribute("alpha", 0.01)
    return _codes(node, activated(node, "leaky_relu", _real(node, 0), alpha=alpha), 3)


@_contributed("QLinearSoftmax")
def _softmax(node: Node) -> Results:
    axis, opset = node.attribute("axis", -1), node.attribute("opset")
    return _codes(node, softmax(node, _real(node, 0), axis, opset), 3)


@_contributed("QLinearAveragePool")
def _average_pool(node: Node) -> Results:
    return _codes(node, _spatial(node, partial(averaged, node)), 3)


@_contributed("QLinearGlobalAveragePool")
def _global_average_pool(node: Node) -> Results:
    return _codes(node, _spatial(node, partial(over_space, node, "mean")), 3)


@_contributed("QLinearReduceMean")
def _reduce_mean(node: Node) -> Results:
    axes, keep = node.attribute("axes") or None, bool(node.attribute("keepdims", 1))
    mean = Reduce(operation="mean", axes=axes, keep_dims=keep)
    return _codes(node, node.add(mean, _real(node, 0)), 3)


@_contributed("QLinearConcat")
def _concat(node: Node) -> Results:
    parts = [_real(node, k) for k in range(2, len(node.inputs), 3)]
    return _codes(node, node.add(Concat(axis=node.attribute("axis")), *parts), 0, 2)


@_contributed("QLinearWhere")
def _where(node: Node) -> Results:
    y = node.add(Select(), node.inputs[0], _real(node, 1), _real(node, 4))
    return _codes(node, y, 7, 1)
