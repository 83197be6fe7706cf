"""Importers of pools."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from opsapi.errors import ArgumentError
from opsapi.formats.onnx.importers.elementwise import real, unary
from opsapi.formats.onnx.importers.windows import Window, lifted, lowered
from opsapi.formats.onnx.node import Node, Results, importer
from opsapi.limits import check_table
from opsapi.network import Tensor
from opsapi.ops.windowing import Sliding
from opsapi.workloads import ArgMinMax, Gather, Pooling2d, Pooling3d, Reduce


def _fields(node: Node, x: Tensor) -> tuple[Tensor, dict[str, Any]]:
    """Return the images to pool, and the windows' fields."""
    window, images = Window.of(node, x, node.attribute("kernel_shape")), lifted(node, x)
    rounding = "ceiling" if node.attribute("ceil_mode") else "floor"
    geometry = window.geometry(images.shape)
    return images, {"size": window.size, "rounding": rounding, **geometry}


def _pooled(node: Node, images: Tensor, **fields: Any) -> Tensor:
    kind = Pooling2d if len(images.shape) == 4 else Pooling3d
    return node.add(kind(**fields), images)


@importer("MaxPool", keeps_scales=True)
def _max_pool(node: Node) -> Results:
    (x,) = node.inputs
    (images, fields), order = _fields(node, x), node.attribute("storage_order")
    maxima = _pooled(node, images, operation="max", **fields)
    if not node.wants(1):
        return lowered(node, maxima, x)
    sliding = Sliding.over(images.shape, **fields)
    positions = _positions(node, images, sliding, "F" if order else "C")
    return [lowered(node, y, x) for y in (maxima, positions)]


def _positions(node: Node, x: Tensor, sliding: Sliding, order: Any) -> Tensor:
    """Find each window's first maximum, as a position in the flattened input."""
    (batch, channels, *space), windows = x.shape, math.prod(sliding.shape[2:])
    cells, taps = math.prod(space), math.prod(s.size for s in sliding.slides)
    check_table(max(cells, windows * taps))
    numbers = np.arange(cells).reshape(1, 1, *space)
    table = Sliding(numbers.shape, sliding.slides).take(numbers, fill=-1)
    table = table.reshape(windows, taps)
    first = table[np.arange(windows), np.argmax(table >= 0, axis=1)]
    table = np.where(table < 0, first[:, None], table)  # Padding repeats a real cell.
    planes = node.reshape(x, (batch * channels, cells))
    candidates = node.add(Gather(axis=1), planes, node.constant(table))
    tap = node.add(ArgMinMax(operation="max", axis=2, output_type="int64"), candidates)
    entry = node.binary("add", tap, node.constant(np.arange(windows) * taps))
    stored = np.arange(cells).reshape(space, order=order).ravel()[table.ravel()]
    starts = node.constant(np.arange(batch * channels)[:, None] * cells)
    found = node.add(Gather(), node.constant(stored), entry)
    return node.reshape(node.binary("add", found, starts), sliding.shape)


@importer("AveragePool")
def _average_pool(node: Node) -> Results:
    return averaged(node, *node.inputs)


def averaged(node: Node, x: Tensor) -> Tensor:
    images, fields = _fields(node, x)
    counts = bool(node.attribute("count_include_pad"))
    slides = Sliding.over(images.shape, **fields).slides
    if counts and any(slide.overhang and slide.dilation > 1 for slide in slides):
        raise ArgumentError(
            "ONNX's tests and ONNX Runtime disagree on how a dilated window that "
            "ceil_mode lets past the padding is counted; turn count_include_pad off"
        )
    y = _pooled(node, images, operation="average", count_padding=counts, **fields)
    return lowered(node, y, x)


@importer("LpPool", since=2)
def _lp_pool(node: Node) -> Results:
    (x,) = node.inputs
    images, fields = _fields(node, _powers(node, x))
    slides = Sliding.over(images.shape, **fields).slides
    # With the overhang as padding, every mean is over a whole window.
    padding = tuple((slide.before, slide.after + slide.overhang) for slide in slides)
    fields |= {"padding": padding, "count_padding": True}
    means = _pooled(node, images, operation="average", **fields)
    sums = node.binary("mul", means, math.prod(fields["size"]))
    return _root(node, lowered(node, sums, x))


@importer("GlobalLpPool", since=2)
def _global_lp_pool(node: Node) -> Results:
    return _root(node, over_space(node, "sum", _powers(node, *node.inputs)))


def _powers(node: Node, x: Tensor) -> Tensor:
    sizes = real(node, unary(node, "abs", x))
    return node.binary("power", sizes, node.attribute("p"))


def _root(node: Node, sums: Tensor) -> Tensor:
    root = node.binary("power", sums, 1 / node.attribute("p"))
    return node.cast(root, node.inputs[0].dtype)


@importer("GlobalAveragePool", "GlobalMaxPool")
def _global_pool(node: Node) -> Results:
    operation = "max" if node.op == "GlobalMaxPool" else "mean"
    return over_space(node, operation, *node.inputs)


def over_space(node: Node, operation: Any, x: Tensor) -> Tensor:
    if len(x.shape) < 2:
        raise ArgumentError(f"it needs a batch and channels but got shape {x.shape}")
    axes = tuple(range(2, len(x.shape)))
    return node.add(Reduce(operation=operation, axes=axes, keep_dims=True), x)
