"""Importers of ONNX Runtime's operators that multiply codes and give real values."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from opsapi.arrays import FLOAT32, INT64
from opsapi.errors import ArgumentError
from opsapi.formats.onnx.importers.activation import activated
from opsapi.formats.onnx.importers.control import turned
from opsapi.formats.onnx.importers.encoders import attended, embedded
from opsapi.formats.onnx.importers.integer_products import real_product
from opsapi.formats.onnx.importers.quantization import (
    Steps,
    dequantized,
    dynamically_quantized,
)
from opsapi.formats.onnx.importers.recurrent import DIRECTIONS
from opsapi.formats.onnx.node import Node, Results, microsoft
from opsapi.network import Network, Tensor
from opsapi.workloads import Gather, Splitter, Stack


@microsoft("MatMulIntegerToFloat")
def _mat_mul_integer_to_float(node: Node) -> Results:
    return real_product(node, *node.padded(7))


@microsoft("DynamicQuantizeMatMul")
def _dynamic_quantize_mat_mul(node: Node) -> Results:
    return _product(node, *node.padded(5))


def _product(node: Node, x: Tensor, *others: Any) -> Tensor:
    """Quantize ``x``, given weights, their scale and zero point, and a bias."""
    weights, scale, point, bias = others
    codes, own_scale, own_point = dynamically_quantized(node, x)
    return real_product(node, codes, weights, own_scale, scale, own_point, point, bias)


@microsoft("QAttention")
def _attention(node: Node) -> Results:
    x, weights, bias, x_scale, scale, mask, x_point, point, past = node.padded(9)
    projected = real_product(node, x, weights, x_scale, scale, x_point, point, bias)
    return attended(node, projected, mask, past)


@microsoft("QEmbedLayerNormalization")
def _embed(node: Node) -> Results:
    inputs = node.padded(18)
    coded = zip(inputs[2:7], inputs[8:13], inputs[13:], strict=True)
    real = [x and dequantized(node, x, Steps(*steps)) for x, *steps in coded]
    return embedded(node, [*inputs[:2], *real, inputs[7], None])


@microsoft("DynamicQuantizeLSTM")
def _lstm(node: Node) -> Results:
    x, _, _, _, lengths, _, _, peepholes = node.inputs[:8]
    directions = DIRECTIONS[node.attribute("direction", "forward")]
    usual = ("sigmoid", "tanh", "tanh") * len(directions)
    if tuple(map(str.lower, node.attribute("activations", usual))) != usual:
        raise ArgumentError("it takes only the usual activations")
    if peepholes or node.attribute("input_forget"):
        raise ArgumentError("it takes neither peepholes nor input_forget")
    if lengths and set(node.integers(lengths, x.shape[1])) != {x.shape[0]}:
        raise ArgumentError("it takes only sequences of full length")
    runs = [_direction(node, k, reverse) for k, reverse in enumerate(directions)]
    steps, *states = zip(*runs, strict=True)
    last = [node.add(Stack(axis=0), *state) for state in states]
    return node.add(Stack(axis=1), *steps), *last


def _direction(node: Node, k: int, reverse: bool) -> list[Tensor]:
    """Quantize the whole input at once, and the hidden state at each step."""

    def own(*positions: int) -> list[Any]:
        """Return this direction's share of some inputs."""
        given = map(node.input, positions)
        return [x and node.add(Gather(), x, node.constant(k)) for x in given]

    x, size, (bias,) = node.inputs[0], node.attribute("hidden_size"), own(3)
    weights, recurrent = own(1, 8, 9), own(2, 10, 11)  # With scale and zero point.
    bias = bias and node.binary("add", *node.add(Splitter(axis=0, parts=2), bias))
    (driven,) = turned(node, [_product(node, x, *weights, bias)], [reverse])
    zeros = node.constant(np.zeros((x.shape[1], size), FLOAT32))
    start = node.constant(0, INT64), *(state or zeros for state in own(5, 6))
    step = partial(_step, node, driven, recurrent)
    _, hidden, cell, steps = node.net.loop(None, step, *start, trips=x.shape[0])
    return [*turned(node, [steps], [reverse]), hidden, cell]


def _step(
    node: Node, driven: Tensor, weights: list[Any], net: Network, *state: Tensor
) -> list[Tensor]:
    node, (count, hidden, cell) = node.within(net), state
    sums = _product(node, hidden, *weights, node.add(Gather(), driven, count))
    *gates, new = node.add(Splitter(axis=1, parts=4), sums)
    admit, emit, keep = (activated(node, "sigmoid", gate) for gate in gates)
    new = node.binary("mul", admit, activated(node, "tanh", new))
    cell = node.binary("add", node.binary("mul", keep, cell), new)
    hidden = node.binary("mul", emit, activated(node, "tanh", cell))
    return [node.binary("add", count, 1), hidden, cell, hidden]
