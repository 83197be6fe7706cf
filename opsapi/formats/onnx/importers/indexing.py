"""Gathering and scattering."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from opsapi.arrays import INT32, INT64, Array, Shape, checks, is_float
from opsapi.errors import ArgumentError
from opsapi.formats.onnx.importers.elementwise import longest
from opsapi.formats.onnx.importers.movement import constant_padded
from opsapi.formats.onnx.importers.reduction import reduced
from opsapi.formats.onnx.importers.windows import pads_of
from opsapi.formats.onnx.node import Node, Results, importer
from opsapi.limits import check_table
from opsapi.network import Tensor
from opsapi.ops.common import along
from opsapi.ops.windowing import Sliding
from opsapi.workloads import (
    BroadcastTo,
    Gather,
    GatherElements,
    GatherNd,
    ScatterElements,
    ScatterNd,
)

Scatter: TypeAlias = Callable[[Any, Tensor, Tensor], Tensor]

_REDUCTIONS = {None: "update", "none": "update"} | {
    name: name for name in ("add", "mul", "max", "min", "mean")
}


@importer("GatherElements", since=11)
def _gather_elements(node: Node) -> Results:
    return node.add(GatherElements(axis=node.attribute("axis")), *node.inputs)


@importer("GatherND", since=11)
def _gather_nd(node: Node) -> Results:
    return node.add(GatherNd(batch_dims=node.attribute("batch_dims", 0)), *node.inputs)


@importer("Scatter", "ScatterElements", "ScatterND")
def _scatter(node: Node) -> Results:
    x, indices, updates = node.inputs
    function, axis = node.choice("reduction", _REDUCTIONS), node.attribute("axis")

    def scatter(function: Any, base: Tensor, values: Tensor) -> Tensor:
        if node.op == "ScatterND":
            return node.add(ScatterNd(function=function), indices, values, base)
        layer = ScatterElements(axis=axis, function=function)
        return node.add(layer, base, indices, values)

    if x.dtype == bool:
        function = {"add": "max", "mul": "min"}.get(function, function)
    if function == "mean":
        return node.cast(_mean(node, scatter, x, updates), x.dtype)
    return scatter(function, x, updates)


def _mean(node: Node, scatter: Scatter, x: Tensor, updates: Tensor) -> Tensor:
    """Average each value with its updates. Integers round down, and never overflow."""
    if x.dtype == bool:
        raise ArgumentError("bool has no mean")
    wide = longest(x)
    terms, step = [node.cast(t, wide) for t in (x, updates)], node.binary
    counts = scatter("add", *(_filled(node, 1, t.shape, wide) for t in terms))
    if is_float(wide):
        return step("div", scatter("add", *terms), counts)
    high, low = (
        scatter("add", *(step(part, t, 2**32) for t in terms))
        for part in ("floor_div", "floor_mod")
    )
    rest = step("add", step("mul", step("floor_mod", high, counts), 2**32), low)
    whole = step("mul", step("floor_div", high, counts), 2**32)
    return step("add", whole, step("floor_div", rest, counts))


def _filled(node: Node, value: float, shape: Shape, dtype: Any) -> Tensor:
    return node.add(BroadcastTo(shape=shape), node.constant(value, dtype))


@importer("TensorScatter", since=24)
def _tensor_scatter(node: Node) -> Results:
    cache, update, starts = node.padded(3)
    rank, circular = len(cache.shape), node.choice("mode", {"linear": 0, "circular": 1})
    axis = checks.axis(node.attribute("axis"), rank)
    count = update.shape[axis]
    where = node.constant(np.arange(count).reshape(along(count, axis, rank)), INT64)
    if starts is not None:
        starts = node.reshape(starts, along(cache.shape[0], 0, rank))
        where = node.binary("add", where, starts)
    if circular:
        where = node.binary("floor_mod", where, cache.shape[axis])
    where = node.add(BroadcastTo(shape=update.shape), where)
    return node.add(ScatterElements(axis=axis, function="update"), cache, where, update)


@importer("MaxUnpool", since=9)
def _max_unpool(node: Node) -> Results:
    x, indices, given = node.padded(3)
    size, count = node.attribute("kernel_shape"), len(x.shape) - 2
    strides = node.attribute("strides", (1,) * count)
    sides = zip(x.shape[2:], size, strides, pads_of(node, count), strict=True)
    lengths = [(n - 1) * stride + k - sum(ends) for n, k, stride, ends in sides]
    shape = node.integers(given) if given else (*x.shape[:2], *lengths)
    layer = ScatterNd(function="update", shape=(math.prod(shape),))
    y = node.add(layer, node.reshape(indices, (-1, 1)), node.reshape(x, (-1,)))
    return node.reshape(y, shape)


@importer("Col2Im", since=18)
def _columns_to_image(node: Node) -> Results:
    x, image, block = node.inputs[0], *map(node.integers, node.inputs[1:])
    sliding = Sliding.over(
        (1, 1, *image),
        size=block,
        stride=node.attribute("strides", 1),
        dilation=node.attribute("dilations", 1),
        padding=pads_of(node, len(image)),
        layout="NCHW",
    )
    (batch, depth, count), taps, cells = x.shape, math.prod(block), math.prod(image)
    if depth % taps or count != math.prod(sliding.shape):
        raise ArgumentError(
            f"shape {x.shape} does not hold the {math.prod(sliding.shape)} blocks of "
            f"{taps} values that the image has"
        )
    check_table(cells + count * taps)
    targets = sliding.take(np.arange(cells).reshape(sliding.source), fill=-1)
    sources = _sources(targets.reshape(count, taps).T.ravel(), cells)
    planes = node.reshape(x, (batch * depth // taps, taps * count))
    planes = constant_padded(node, planes, [(0, 0), (0, 1)])
    terms = node.add(Gather(axis=1), planes, node.constant(sources))
    y = reduced(node, "max" if x.dtype == bool else "sum", terms, (1,))
    return node.reshape(y, (batch, depth // taps, *image))


def _sources(targets: Array, cells: int) -> Array:
    """List in a column the values that go to each cell, filled up with their number."""
    order = np.argsort(targets, kind="stable")[np.count_nonzero(targets < 0) :]
    cell = targets[order]
    row = np.arange(cell.size) - np.searchsorted(cell, cell)
    shape = int(row.max(initial=0)) + 1, cells
    check_table(*shape)
    table = np.full(shape, targets.size, INT32)
    table[row, cell] = order
    return table
