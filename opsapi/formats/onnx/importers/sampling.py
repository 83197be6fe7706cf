"""Sampling images at positions that come from data, and transforming signals."""

from __future__ import annotations

import math

import numpy as np

from opsapi.arrays import FLOAT64
from opsapi.errors import ArgumentError
from opsapi.formats.onnx.importers.windows import pads_of
from opsapi.formats.onnx.node import Node, Results, importer
from opsapi.formats.onnx.tensors import data_type
from opsapi.limits import check_table
from opsapi.workloads import DeformableConvolution, Dft, GridSample, RoiAlign, Stft


@importer("GridSample", since=16)
def _grid_sample(node: Node) -> Results:
    layer = GridSample(
        method=node.attribute("mode").removeprefix("bi"),
        padding=node.attribute("padding_mode"),
        align_corners=bool(node.attribute("align_corners")),
        layout="NCHW",
    )
    x, grid = node.inputs
    if x.dtype.kind in "biu":
        return node.cast(node.add(layer, node.cast(x, FLOAT64), grid), x.dtype)
    return node.add(layer, x, grid)


@importer("RoiAlign", since=10)
def _roi_align(node: Node) -> Results:
    size = node.attribute("output_height"), node.attribute("output_width")
    scale, samples = node.attribute("spatial_scale"), node.attribute("sampling_ratio")
    halves = {None: False, "output_half_pixel": False, "half_pixel": True}
    layer = RoiAlign(
        size=size,
        samples=samples or _most_samples(node, size, scale),
        adaptive=not samples,
        spatial_scale=scale,
        half_pixel=node.choice("coordinate_transformation_mode", halves),
        pooling=node.choice("mode", {"avg": "average", "max": "max"}),
        layout="NCHW",
    )
    return node.add(layer, *node.inputs)


def _most_samples(node: Node, size: tuple[int, int], scale: float) -> tuple[int, ...]:
    """Count the cells along each side of the largest bin, with room for rounding."""
    boxes = node.known(node.inputs[1]).astype(FLOAT64) * scale
    longest = np.max(boxes[:, 2:] - boxes[:, :2], axis=0, initial=1)[::-1]
    return tuple(math.ceil(cells + 0.01) for cells in longest / size)


@importer("DeformConv", since=19)
def _deformable_convolution(node: Node) -> Results:
    x, weights, offsets = node.inputs[:3]
    size, count = weights.shape[2:], len(x.shape) - 2
    moved = node.attribute("offset_group") * math.prod(size) * count
    channels = node.attribute("group") * weights.shape[1]
    stated = node.attribute("kernel_shape", size), moved, channels
    if stated != (size, offsets.shape[1], x.shape[1]):
        raise ArgumentError(
            "kernel_shape, group or offset_group does not fit the inputs"
        )
    layer = DeformableConvolution(
        stride=node.attribute("strides", 1),
        dilation=node.attribute("dilations", 1),
        padding=pads_of(node, count),
    )
    return node.add(layer, *node.inputs)


@importer("DFT", since=17)
def _dft(node: Node) -> Results:
    x, length, axis = node.padded(3)
    usual = node.attribute("axis") if node.opset < 20 else -2
    layer = Dft(
        axis=node.scalar(axis) if axis else usual,
        length=length and node.scalar(length),
        inverse=bool(node.attribute("inverse")),
        onesided=bool(node.attribute("onesided")),
    )
    check_table(16, layer.length or 0)  # The tables of its factors.
    return node.add(layer, x)


@importer("STFT", since=17)
def _stft(node: Node) -> Results:
    x, step, window, given = node.padded(4)
    if len(x.shape) == 2:  # As torch writes it.
        x = node.reshape(x, (*x.shape, 1))
    usual = window.shape[0] if window else x.shape[1]
    length = node.scalar(given) if given else usual
    if length > x.shape[1] or (window and window.shape != (length,)):
        raise ArgumentError(f"frames of {length} do not fit the signal or the window")
    layer = Stft(step=node.scalar(step), onesided=bool(node.attribute("onesided")))
    return node.add(layer, x, window or node.constant(np.ones(length), x.dtype))


@importer("MelWeightMatrix", since=17)
def _mel_weights(node: Node) -> Results:
    count, length, rate, *edges = map(node.scalar, node.inputs)
    if not (rate > 0 and 0 <= edges[0] <= edges[1] <= rate / 2):
        raise ArgumentError(f"the edges {edges} must rise, from 0 to half of {rate} Hz")
    check_table(length // 2 + 1, count + 2)
    # Equal steps in mel are equal steps in log(1 + f / 700), rounded down to a bin.
    low, high = np.log1p(np.divide(edges, 700))
    hertz = 700 * np.expm1(np.linspace(low, high, count + 2, endpoint=False))
    corners, bins = (length + 1) * hertz // rate, np.arange(length // 2 + 1)[:, None]
    left, peak, right = corners[:-2], corners[1:-1], corners[2:]
    slopes = np.where(
        bins < peak, (bins - left) / (peak - left), (right - bins) / (right - peak)
    )
    weights = np.where(bins == peak, 1, np.maximum(slopes, 0))
    return node.constant(weights, data_type(node.attribute("output_datatype")))
