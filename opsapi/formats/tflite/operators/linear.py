"""Convolutions and matrix products."""

from __future__ import annotations

from typing import Any

from opsapi import workloads
from opsapi.errors import ArgumentError
from opsapi.formats.tflite.node import Node, Results, builtin

_WIDEST_DILATION = 2**15 - 1  # LiteRT holds it in an int16.


def _geometry(op: Node) -> dict[str, Any]:
    o = op.options
    if max(o.dilation_h_factor, o.dilation_w_factor) > _WIDEST_DILATION:
        raise ArgumentError(f"a dilation may be at most {_WIDEST_DILATION}")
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
    x, weights, bias = op.weighted()
    stored = op.graph.subgraph.tensors[op.operator.inputs[1]]
    layer = workloads.FullyConnected(
        sparse=stored.sparsity is not None and stored.type == "INT8",
        keep_num_dims=bool(op.options.keep_num_dims),
        asymmetric_quantize_inputs=bool(op.options.asymmetric_quantize_inputs),
        activation=op.activation,
    )
    return op.add(layer, x, weights, bias)
