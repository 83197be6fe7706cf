"""Normalizations other than batch normalization and softmax."""

from __future__ import annotations

import numpy as np

from opsapi.arrays import FLOAT32, FLOAT64, DType, checks
from opsapi.formats.onnx.importers.elementwise import compared, real, unary, where
from opsapi.formats.onnx.importers.movement import flattened
from opsapi.formats.onnx.importers.reduction import Axes, norm, reduced
from opsapi.formats.onnx.node import Node, Results, importer
from opsapi.formats.onnx.tensors import data_type
from opsapi.network import Tensor
from opsapi.workloads import (
    ArgMinMax,
    Gather,
    GroupNormalization,
    LayerNormalization,
    LogSoftmax,
    Normalization,
    OneHot,
    RmsNormalization,
)


def _stashed(node: Node) -> tuple[Tensor, DType]:
    """Return the first input, at least as precise as ``stash_type``, and that type."""
    x, code = node.inputs[0], node.attribute("stash_type")
    stash = FLOAT32 if code is None else data_type(code)
    return node.cast(x, FLOAT64) if stash == FLOAT64 else x, stash


def axes_from(x: Tensor, first: int) -> Axes:
    """List the axes from ``first`` to the last."""
    return tuple(range(checks.axis(first, len(x.shape)), len(x.shape)))


@importer("LayerNormalization", since=17)
def _layer(node: Node) -> Results:
    x, stash = _stashed(node)
    axes, eps = axes_from(x, node.attribute("axis")), node.attribute("epsilon")
    y = node.add(LayerNormalization(eps=eps, axes=axes), x, *node.inputs[1:])
    y = node.cast(y, node.inputs[0].dtype)
    if node.outputs == 1:
        return y
    x = real(node, x)
    mean = reduced(node, "mean", x, axes)
    variance = reduced(node, "mean", node.binary("squared_difference", x, mean), axes)
    inverse = unary(node, "rsqrt", node.binary("add", variance, eps))
    return y, node.cast(mean, stash), node.cast(inverse, stash)


@importer("RMSNormalization", since=23)
def _rms(node: Node) -> Results:
    (x, _), gamma = _stashed(node), node.inputs[1]
    axes = axes_from(x, node.attribute("axis"))
    layer = RmsNormalization(eps=node.attribute("epsilon"), axes=axes)
    x = x if x.dtype == gamma.dtype else real(node, x)
    return node.cast(node.add(layer, x, gamma), gamma.dtype)


@importer("GroupNormalization", "InstanceNormalization")
def _group(node: Node) -> Results:
    (x, _), vectors = _stashed(node), node.inputs[1:]
    groups = node.attribute("num_groups", x.shape[1])
    if node.op == "GroupNormalization" and node.opset < 21:  # A value for each group.
        owners = np.arange(x.shape[1]) * groups // x.shape[1]
        vectors = [node.add(Gather(), v, node.constant(owners)) for v in vectors]
    layer = GroupNormalization(
        groups=groups, eps=node.attribute("epsilon"), layout="NCHW"
    )
    return node.cast(node.add(layer, x, *vectors), node.inputs[0].dtype)


@importer("LRN")
def _local_response(node: Node) -> Results:
    size = node.attribute("size")
    layer = Normalization(
        size=size,
        alpha=node.attribute("alpha") / size,
        beta=node.attribute("beta"),
        k=node.attribute("bias"),
        layout="NCHW",
    )
    return node.add(layer, *node.inputs)


@importer("LpNormalization")
def _lp(node: Node) -> Results:
    (x,), order = node.inputs, node.choice("p", {1: 1, 2: 2})
    wide = node.cast(x, FLOAT64)
    size = norm(node, wide, order, (node.attribute("axis"),))
    divisor = where(node, compared(node, "equal", size, 0), 1, size)
    return node.cast(node.binary("div", wide, divisor), x.dtype)


@importer("LogSoftmax", "Hardmax")
def _over_rows(node: Node) -> Results:
    (x,) = node.inputs
    rows = flattened(node, x, node.attribute("axis"))
    return node.reshape(_along(node, rows, 1), x.shape)


@importer("LogSoftmax", "Hardmax", since=13)
def _over_an_axis(node: Node) -> Results:
    return _along(node, node.inputs[0], node.attribute("axis"))


def _along(node: Node, x: Tensor, axis: int) -> Tensor:
    if node.op == "LogSoftmax":
        return node.add(LogSoftmax(axis=axis), x)
    if 0 in x.shape:
        return x
    first = node.add(ArgMinMax(operation="max", axis=axis), x)
    on, off = node.constant(1, x.dtype), node.constant(0, x.dtype)
    return node.add(OneHot(depth=x.shape[axis], axis=axis), first, on, off)
