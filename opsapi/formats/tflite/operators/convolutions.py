"""Convolutions of two and three dimensions, and their transposes."""

from __future__ import annotations

from typing import Any

from opsapi import workloads
from opsapi.arrays import Shape, is_float
from opsapi.errors import ArgumentError
from opsapi.formats.tflite.node import Node, Results, builtin
from opsapi.formats.tflite.operators import steps
from opsapi.formats.tflite.tensors import is_constant
from opsapi.network import Tensor
from opsapi.ops.windowing import Sliding

_WIDEST_DILATION = 2**15 - 1  # LiteRT holds it in an int16.


def _geometry(op: Node, axes: str = "hw") -> dict[str, Any]:
    """Return the descriptor's fields, for the axes that the options name so."""
    dilation = tuple(getattr(op.options, f"dilation_{k}_factor") for k in axes)
    if max(dilation) > _WIDEST_DILATION:
        raise ArgumentError(f"a dilation may be at most {_WIDEST_DILATION}")
    return {
        "layout": "NHWC",
        "stride": tuple(getattr(op.options, f"stride_{k}") for k in axes),
        "dilation": dilation,
        "padding": op.padding,
        "activation": op.activation,
    }


@builtin("CONV_2D")
def _conv_2d(op: Node) -> Results:
    x, weights, bias = op.weighted()
    channels, per_group = op.shape(x, rank=4)[3], op.shape(weights, rank=4)[3]
    groups = max(channels // max(per_group, 1), 1)
    return op.add(
        workloads.Convolution2d(groups=groups, **_geometry(op)), x, weights, bias
    )


@builtin("DEPTHWISE_CONV_2D")
def _depthwise_conv_2d(op: Node) -> Results:
    return op.add(workloads.DepthwiseConvolution2d(**_geometry(op)), *op.weighted())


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


@builtin("CONV_3D")
def _conv_3d(op: Node) -> Results:
    return op.add(workloads.Convolution3d(**_geometry(op, "dhw")), *op.weighted())


@builtin("CONV_3D_TRANSPOSE")
def _conv_3d_transpose(op: Node) -> Results:
    """Spread the input out with zeros, and convolve it with the mirrored weights."""
    sizes, weights, x, bias = op.inputs(3, 4)
    if not (is_float(x.dtype) and is_float(weights.dtype)):
        raise ArgumentError(f"needs floats but got {x} and {weights}")
    *size, channels, _ = op.shape(weights, rank=5)
    shape = _wanted(op, sizes, x, channels=channels, rank=5)
    geometry = _geometry(op, "dhw")
    activation = geometry.pop("activation")
    slides = Sliding.over(shape, size=tuple(size), **geometry).slides
    if tuple(s.positions for s in slides) != x.shape[1:4]:
        raise ArgumentError(f"no convolution of the output {shape} gives {x}")
    for axis, s in enumerate(slides, 1):
        x = steps.dilated(op, x, axis, s.stride, 0)
        ends = s.reach - 1 - s.before, s.length + s.before - x.shape[axis]
        x = steps.padded(op, x, axis, ends, 0)
    mirrored = op.step(workloads.ReverseV2(axes=(0, 1, 2)), weights)
    layer = workloads.Convolution3d(
        dilation=geometry["dilation"], activation=activation, layout="NHWC"
    )
    swapped = steps.transposed(op, mirrored, 0, 1, 2, 4, 3)
    return op.add(layer, *op.weighted(x, swapped, bias))
