"""Batched matrix products, and transposed and three-dimensional convolutions."""

from __future__ import annotations

from opsapi import workloads
from opsapi.arrays import INT32, Shape, is_float
from opsapi.errors import ArgumentError
from opsapi.formats.tflite.node import Node, Results, builtin
from opsapi.formats.tflite.operators import steps
from opsapi.formats.tflite.tensors import is_constant
from opsapi.network import Tensor
from opsapi.ops.windowing import Sliding


@builtin("BATCH_MATMUL")
def _batch_matmul(op: Node) -> Results:
    o = op.options
    layer = workloads.BatchMatMul(
        transpose_x=bool(o.adj_x),
        transpose_y=bool(o.adj_y),
        asymmetric_quantize_inputs=bool(o.asymmetric_quantize_inputs),
    )
    if op.declared().dtype == INT32:  # The kernel multiplies the bare codes.
        return op.step(layer, *map(op.unscaled, op.inputs(2)))
    return op.add(layer, *op.inputs(2))


@builtin("TRANSPOSE_CONV")
def _transpose_conv(op: Node) -> Results:
    sizes, weights, x, bias = op.inputs(3, 4)
    shape = _wanted(op, sizes, x, channels=op.shape(weights, rank=4)[0], rank=4)
    layer = workloads.TransposeConvolution2d(
        stride=(op.options.stride_h, op.options.stride_w),
        padding=op.padding,
        output_size=shape[1:3],
        computed_size=not is_constant(op.graph.subgraph.tensors[op.operator.inputs[0]]),
        activation=op.activation,
        layout="NHWC",
    )
    return op.add(layer, *op.weighted(x, weights, bias))


def _wanted(op: Node, sizes: Tensor, x: Tensor, *, channels: int, rank: int) -> Shape:
    """Read the shape that a transposed convolution asks for."""
    shape, batch = op.integers(sizes), op.shape(x, rank=rank)[0]
    if len(shape) != rank or (shape[0], shape[-1]) != (batch, channels):
        raise ArgumentError(
            f"makes {rank} axes, with a batch of {batch} and {channels} channels, but "
            f"its output shape is given as {shape}"
        )
    return shape


def _geometry(op: Node) -> tuple[Shape, Shape]:
    o = op.options
    stride = o.stride_d, o.stride_h, o.stride_w
    return stride, (o.dilation_d_factor, o.dilation_h_factor, o.dilation_w_factor)


@builtin("CONV_3D")
def _conv_3d(op: Node) -> Results:
    stride, dilation = _geometry(op)
    layer = workloads.Convolution3d(
        stride=stride,
        dilation=dilation,
        padding=op.padding,
        activation=op.activation,
        layout="NHWC",
    )
    return op.add(layer, *op.weighted())


@builtin("CONV_3D_TRANSPOSE")
def _conv_3d_transpose(op: Node) -> Results:
    """Spread the input out with zeros, and convolve it with the mirrored weights."""
    sizes, weights, x, bias = op.inputs(3, 4)
    if not (is_float(x.dtype) and is_float(weights.dtype)):
        raise ArgumentError(f"needs floats but got {x} and {weights}")
    *size, channels, _ = op.shape(weights, rank=5)
    shape = _wanted(op, sizes, x, channels=channels, rank=5)
    stride, dilation = _geometry(op)
    geometry = {"stride": stride, "dilation": dilation, "padding": op.padding}
    slides = Sliding.over(shape, size=tuple(size), layout="NHWC", **geometry).slides
    if tuple(s.positions for s in slides) != x.shape[1:4]:
        raise ArgumentError(f"no convolution of the output {shape} gives {x}")
    for axis, s in enumerate(slides, 1):
        x = steps.dilated(op, x, axis, s.stride, 0)
        ends = s.reach - 1 - s.before, s.length + s.before - x.shape[axis]
        x = steps.padded(op, x, axis, ends, 0)
    mirrored = op.step(workloads.ReverseV2(axes=(0, 1, 2)), weights)
    layer = workloads.Convolution3d(
        dilation=dilation, activation=op.activation, layout="NHWC"
    )
    swapped = steps.transposed(op, mirrored, 0, 1, 2, 4, 3)
    return op.add(layer, *op.weighted(x, swapped, bias))
