"""Activations and normalizations."""

from __future__ import annotations

from opsapi import workloads
from opsapi.errors import ArgumentError
from opsapi.formats.tflite import schema
from opsapi.formats.tflite.node import Node, Results, builtin


@builtin(*schema.FUNCTIONS)
def _plain(op: Node) -> Results:
    layer = workloads.Activation(function=schema.FUNCTIONS[op.name])
    return op.add(layer, *op.inputs(1))


@builtin(*schema.BOUNDED_RELUS)
def _bounded_relu(op: Node) -> Results:
    lower, upper = schema.BOUNDED_RELUS[op.name]
    layer = workloads.Activation(function="bounded_relu", lower=lower, upper=upper)
    return op.add(layer, *op.inputs(1))


@builtin("LEAKY_RELU")
def _leaky_relu(op: Node) -> Results:
    layer = workloads.Activation(function="leaky_relu", alpha=op.options.alpha)
    return op.add(layer, *op.inputs(1))


@builtin("GELU")
def _gelu(op: Node) -> Results:
    approximate = bool(op.options.approximate)
    layer = workloads.Activation(function="gelu", approximate=approximate)
    return op.add(layer, *op.inputs(1))


@builtin("PRELU")
def _prelu(op: Node) -> Results:
    return op.add(workloads.Prelu(), *op.inputs(2))


@builtin("SOFTMAX")
def _softmax(op: Node) -> Results:
    return op.add(workloads.Softmax(beta=op.options.beta), *op.inputs(1))


@builtin("LOG_SOFTMAX")
def _log_softmax(op: Node) -> Results:
    return op.add(workloads.LogSoftmax(), *op.inputs(1))


@builtin("L2_NORMALIZATION")
def _l2_normalization(op: Node) -> Results:
    (x,) = op.inputs(1)
    if op.activation != "none":
        raise ArgumentError("no runtime fuses an activation with it")
    layer = workloads.L2Normalization(eps=1e-12, layout="NHWC")
    rows = op.reshaped(x, (1, *x.shape)) if len(x.shape) == 1 else x
    return op.reshaped(op.step(layer, rows, like=op.declared()), x.shape)


@builtin("LOCAL_RESPONSE_NORMALIZATION")
def _local_response_normalization(op: Node) -> Results:
    o = op.options
    layer = workloads.Normalization(
        size=2 * o.radius + 1, alpha=o.alpha, beta=o.beta, k=o.bias, layout="NHWC"
    )
    return op.add(layer, *op.inputs(1))


@builtin("FAKE_QUANT")
def _fake_quant(op: Node) -> Results:
    o = op.options
    if o.narrow_range:
        raise ArgumentError("narrow_range is not supported, here or in LiteRT")
    layer = workloads.FakeQuantization(lower=o.min, upper=o.max, bits=o.num_bits)
    return op.add(layer, *op.inputs(1))
