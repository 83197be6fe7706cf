"""Activations. The rest, such as Mish and Celu, are expanded from their functions."""

from __future__ import annotations

import math
from typing import Any

from opsapi.arrays import checks, is_float
from opsapi.formats.onnx.importers.elementwise import compared, real, where
from opsapi.formats.onnx.node import Node, Results, importer
from opsapi.network import Tensor
from opsapi.workloads import Activation, Prelu

_PLAIN = {
    "HardSwish": "hard_swish",
    "Sigmoid": "sigmoid",
    "Softplus": "softplus",
    "Tanh": "tanh",
}


def activated(node: Node, function: Any, x: Tensor, **parameters: Any) -> Tensor:
    return node.add(Activation(function=function, **parameters), x)


@importer(*_PLAIN)
def _plain(node: Node) -> Results:
    return activated(node, _PLAIN[node.op], *node.inputs)


@importer("Relu")
def _relu(node: Node) -> Results:
    (x,) = node.inputs
    if is_float(x.dtype):
        return activated(node, "relu", x)
    return node.binary("maximum", x, 0)


@importer("Elu", "LeakyRelu")
def _with_alpha(node: Node) -> Results:
    function = "elu" if node.op == "Elu" else "leaky_relu"
    return activated(node, function, *node.inputs, alpha=node.attribute("alpha"))


@importer("Gelu", since=20)
def _gelu(node: Node) -> Results:
    approximate = node.choice("approximate", {"none": False, "tanh": True})
    return activated(node, "gelu", *node.inputs, approximate=approximate)


@importer("Selu")
def _selu(node: Node) -> Results:
    (x,) = node.inputs
    y = activated(node, "elu", real(node, x), alpha=node.attribute("alpha"))
    return node.cast(node.binary("mul", y, node.attribute("gamma")), x.dtype)


@importer("HardSigmoid")
def _hard_sigmoid(node: Node) -> Results:
    (x,), gain, offset = node.inputs, node.attribute("alpha"), node.attribute("beta")
    line = activated(node, "linear", x, gain=gain, offset=offset)
    return activated(node, "bounded_relu", line, upper=1.0)


@importer("Shrink", since=9)
def _shrink(node: Node) -> Results:
    """ONNX's function takes the type of ``x`` for ``-lambd``, where that may wrap."""
    (x,), bias, bound = node.inputs, node.attribute("bias"), node.attribute("lambd")
    y = real(node, x)
    zero = node.constant(0, y.dtype)
    above = compared(node, "greater", y, bound), node.binary("sub", y, bias)
    below = compared(node, "less", y, -bound), node.binary("add", y, bias)
    return node.cast(where(node, *below, where(node, *above, zero)), x.dtype)


@importer("PRelu")
def _prelu(node: Node) -> Results:
    x, slope = node.inputs
    checks.broadcasts_to("slope", slope.shape, x.shape)
    if is_float(x.dtype):
        return node.add(Prelu(), x, slope)
    return where(node, compared(node, "less", x, 0), node.binary("mul", x, slope), x)


@importer("Clip")
def _clip_by_attributes(node: Node) -> Results:
    (x,) = node.inputs
    bounds = (node.constant(node.attribute(name), x.dtype) for name in ("min", "max"))
    return _clipped(node, x, *bounds)


@importer("Clip", since=11)
def _clip(node: Node) -> Results:
    x, *bounds = node.padded(3)
    return _clipped(node, x, *(bound and node.single(bound) for bound in bounds))


def _clipped(node: Node, x: Tensor, *bounds: Tensor | None) -> Tensor:
    lower, upper = (
        end if bound is None else node.value(bound)
        for bound, end in zip(bounds, (-math.inf, math.inf), strict=True)
    )
    if is_float(x.dtype) and lower is not None and upper is not None and lower <= upper:
        return activated(
            node, "bounded_relu", x, lower=float(lower), upper=float(upper)
        )
    for operation, bound in zip(("maximum", "minimum"), bounds, strict=True):
        x = x if bound is None else node.binary(operation, x, bound)
    return x
