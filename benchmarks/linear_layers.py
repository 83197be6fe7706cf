"""Convolutions and matrix products in LiteRT's layouts, spelled for it as well."""

from typing import Any

import numpy as np

from benchmarks.layer import Layer
from benchmarks.tflite_model import Operator, Tensor
from opsapi import workloads

_ACTIVATIONS = ["none", "relu", "relu_n1_to_1", "relu6"]


def with_tflite(descriptor: Any, inputs: list[Tensor], output: Tensor) -> Layer:
    x, weights, *bias = inputs
    operands: list[Tensor | None] = [*inputs]
    fields: dict[str, Any]
    match descriptor:
        case workloads.BatchMatMul():
            name, options = "BATCH_MATMUL", "BatchMatMulOptions"
            fields = {"adjX": descriptor.transpose_x, "adjY": descriptor.transpose_y}
        case workloads.FullyConnected():
            name, options = "FULLY_CONNECTED", "FullyConnectedOptions"
            fields = {"keepNumDims": descriptor.keep_num_dims}
        case workloads.TransposeConvolution2d():
            name, options = "TRANSPOSE_CONV", "TransposeConvOptions"
            shape = Tensor(np.int32(output.array.shape), constant=True)
            operands, fields = [shape, weights, x, *bias], _windows(descriptor)
        case workloads.DepthwiseConvolution2d():
            name, options = "DEPTHWISE_CONV_2D", "DepthwiseConv2DOptions"
            multiplier = weights.array.shape[3] // x.array.shape[3]
            fields = {**_windows(descriptor), "depthMultiplier": multiplier}
        case _:
            name = f"CONV_{x.array.ndim - 2}D"
            options = f"Conv{x.array.ndim - 2}DOptions"
            fields = _windows(descriptor)
    if hasattr(descriptor, "activation"):
        fields["fusedActivationFunction"] = _ACTIVATIONS.index(descriptor.activation)
    if hasattr(descriptor, "asymmetric_quantize_inputs"):
        fields["asymmetricQuantizeInputs"] = descriptor.asymmetric_quantize_inputs
    operator = Operator(name, operands, [output], options, fields)
    return Layer(descriptor, inputs, [output], operator)


def _windows(descriptor: Any) -> dict[str, Any]:
    fields = {"padding": ["same", "valid"].index(descriptor.padding)}
    for axis, letter in enumerate("DHW"[-len(descriptor.stride) :]):
        fields[f"stride{letter}"] = descriptor.stride[axis]
        if hasattr(descriptor, "dilation"):
            fields[f"dilation{letter}Factor"] = descriptor.dilation[axis]
    return fields
