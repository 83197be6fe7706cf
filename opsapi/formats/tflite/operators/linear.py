"""Convolutions and matrix products."""

from __future__ import annotations

from typing import Any

from opsapi import workloads
from opsapi.errors import ArgumentError
from opsapi.formats.tflite.node import Node, Results, builtin


def _geometry(op: Node) -> dict[str, Any]:
    o = op.options
    return {
        "layout": "NHWC",
        "stride": (o.stride_h, o.stride_w),
        "dilation": (o.dilation_h_factor, o.dilation_w_factor),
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


@builtin("FULLY_CONNECTED")
def _fully_connected(op: Node) -> Results:
    if op.options.weights_format:
        raise ArgumentError("shuffled weights are not supported")
    layer = workloads.FullyConnected(
        keep_num_dims=bool(op.options.keep_num_dims),
        asymmetric_quantize_inputs=bool(op.options.asymmetric_quantize_inputs),
        activation=op.activation,
    )
    return op.add(layer, *op.weighted())
