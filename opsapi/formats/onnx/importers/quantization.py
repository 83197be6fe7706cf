"""Importers of conversions between real values and codes."""

from __future__ import annotations

from typing import NamedTuple

import ml_dtypes
import numpy as np

from opsapi.arrays import FLOAT32, INT32, DType, Shape, checks, is_float, is_integer
from opsapi.errors import ArgumentError
from opsapi.formats.onnx.fusion import encoded
from opsapi.formats.onnx.importers.elementwise import compared, unary, where
from opsapi.formats.onnx.node import Node, Results, importer, microsoft
from opsapi.formats.onnx.tensors import data_type, narrow, stored_type, widened
from opsapi.network import Tensor
from opsapi.ops.common import along
from opsapi.quant import TensorInfo
from opsapi.workloads import Dequantize, Gather, Quantize, Reduce

UINT8 = np.dtype("uint8")


class Steps(NamedTuple):
    """A scale and a zero point: for all values, along ``axis``, or for its blocks."""

    scale: Tensor
    zero_point: Tensor | None
    axis: int = 1
    block: int = 0

    def info(self, node: Node, shape: Shape, dtype: DType) -> TensorInfo | None:
        """Describe the codes, if the parameters are constants that allow it."""
        given = [t for t in (self.scale, self.zero_point) if t is not None]
        if self.block or not is_integer(dtype) or not all(t.decided for t in given):
            return None
        scale, *point = (node.known(t).squeeze() for t in given)
        normal = (scale >= np.finfo(FLOAT32).tiny) & (scale < np.inf)
        if self.scale.dtype != FLOAT32 or not np.all(normal):
            return None
        if any(len(t.shape) > 1 and set(t.shape) != {1} for t in given):
            return None
        if not any(values.ndim for values in (scale, *point)):
            return TensorInfo(shape, dtype, scale=scale, zero_point=point or 0)
        scale, zero_point = np.broadcast_arrays(scale, point[0] if point else 0)
        return TensorInfo(
            shape, dtype, scale=scale, zero_point=zero_point, axis=self.axis
        )

    def aligned(self, node: Node, parameter: Tensor, shape: Shape) -> Tensor:
        """Make a scale or a zero point broadcast against values of this shape."""
        if set(parameter.shape) <= {1}:
            return node.single(parameter)
        axis = checks.axis(self.axis, len(shape))
        if self.block:
            blocks = np.arange(shape[axis], dtype=INT32) // self.block
            parameter = node.add(Gather(axis=axis), parameter, node.constant(blocks))
        elif len(parameter.shape) == 1:
            parameter = node.reshape(parameter, along(-1, axis, len(shape)))
        if checks.broadcast(parameter.shape, shape) != shape:
            raise ArgumentError(f"scales of shape {parameter.shape} do not fit {shape}")
        return parameter


def _steps(node: Node) -> Steps:
    _, scale, zero_point = node.padded(3)
    block = checks.integer("block_size", node.attribute("block_size", 0), least=0)
    parameters = node.plain(scale), zero_point and node.plain(zero_point)
    return Steps(*parameters, node.attribute("axis", 1), block)


@importer("DequantizeLinear", since=10, keeps_scales=True)
@microsoft("DequantizeLinear", keeps_scales=True)
def _dequantize_linear(node: Node) -> Results:
    steps, code = _steps(node), node.attribute("output_dtype")
    real = dequantized(node, node.inputs[0], steps)
    return node.cast(real, data_type(code) if code else steps.scale.dtype)


def dequantized(node: Node, x: Tensor, steps: Steps) -> Tensor:
    """Return the float32 values that some codes stand for."""
    if info := steps.info(node, x.shape, x.dtype):
        return node.add(Dequantize(), node.coded(x, info))
    exact = FLOAT32 if is_float(x.dtype) or x.dtype.itemsize < 4 else INT32
    y = node.cast(node.plain(x), exact)
    if steps.zero_point is not None:
        point = steps.aligned(node, node.cast(steps.zero_point, exact), x.shape)
        y = node.binary("sub", y, point)
    scale = steps.aligned(node, node.cast(steps.scale, FLOAT32), x.shape)
    return node.binary("mul", node.cast(y, FLOAT32), scale)


@importer("QuantizeLinear", since=10)
@microsoft("QuantizeLinear")
def _quantize_linear(node: Node) -> Results:
    x, steps, code = node.inputs[0], _steps(node), node.attribute("output_dtype")
    node.attribute("saturate")  # It is about a float8 result, which is refused.
    point = steps.zero_point
    dtype = stored_type(code) if code else point.dtype if point else UINT8
    if not is_integer(widened(dtype)) or (point and point.dtype != widened(dtype)):
        raise ArgumentError(f"quantizing to {dtype} is not supported")
    precision = node.attribute("precision")
    real = data_type(precision) if precision else steps.scale.dtype
    real = real if is_float(real) else FLOAT32
    steps = steps._replace(scale=node.cast(steps.scale, real))
    return quantized(node, node.cast(x, real), steps, dtype)


def quantized(node: Node, x: Tensor, steps: Steps, dtype: DType) -> Tensor:
    """Return the codes of some real values."""
    if not narrow(dtype) and (info := steps.info(node, x.shape, dtype)):
        simple = info.axis is None and dtype.itemsize <= 2
        fused = encoded(node, x, info) if simple else None
        return fused or node.add(Quantize(), x, like=info)
    y = node.binary("div", x, steps.aligned(node, steps.scale, x.shape))
    y = node.cast(unary(node, "round", y), FLOAT32)
    if steps.zero_point is not None:
        point = steps.aligned(node, node.cast(steps.zero_point, FLOAT32), x.shape)
        y = node.binary("add", y, point)
    if narrow(dtype):
        ends = ml_dtypes.iinfo(dtype)  # type: ignore[no-untyped-call]
        y = node.binary("minimum", node.binary("maximum", y, ends.min), ends.max)
    return node.cast(y, widened(dtype))  # This saturates.


@importer("DynamicQuantizeLinear", since=11)
def _dynamic_quantize_linear(node: Node) -> Results:
    return dynamically_quantized(node, *node.inputs)


def dynamically_quantized(node: Node, x: Tensor) -> list[Tensor]:
    """Return uint8 codes, and the scale and zero point that span ``x`` and zero."""

    low = node.binary("minimum", node.add(Reduce(operation="min"), x), 0)
    high = node.binary("maximum", node.add(Reduce(operation="max"), x), 0)
    scale = node.binary("div", node.binary("sub", high, low), 255)
    scale = where(node, compared(node, "equal", low, high), 1, scale)
    below = unary(node, "neg", node.binary("div", low, scale))
    zero_point = node.cast(unary(node, "round", below), UINT8)
    codes = quantized(node, x, Steps(scale, zero_point), UINT8)
    return [codes, scale, zero_point]
