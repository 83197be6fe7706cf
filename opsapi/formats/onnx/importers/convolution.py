"""Importers of convolutions."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import chain
from operator import mul
from typing import Any

from opsapi.arrays import Shape, checks
from opsapi.errors import ArgumentError
from opsapi.formats.onnx.importers.movement import constant_padded, sliced
from opsapi.formats.onnx.importers.windows import Window, lifted, lowered
from opsapi.formats.onnx.node import Node, Results, importer
from opsapi.network import Tensor
from opsapi.workloads import (
    Convolution2d,
    Convolution3d,
    DepthwiseConvolution2d,
    ReverseV2,
    Tile,
    TransposeConvolution2d,
)


@importer("Conv")
def _conv(node: Node) -> Results:
    return convolved(node, *node.padded(3))


def convolved(
    node: Node, x: Tensor, weights: Tensor, bias: Tensor | None = None, **options: Any
) -> Tensor:
    """Convolve as the node's attributes say. The options are `Network.add`'s."""
    window, images = Window.of(node, x, weights.shape[2:]), lifted(node, x)
    fields = window.geometry(images.shape), node.attribute("group", 1)
    y = _forward(node, images, lifted(node, weights), bias, *fields, **options)
    return lowered(node, y, x)


def _forward(
    node: Node,
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None,
    geometry: dict[str, Any],
    groups: int,
    **options: Any,
) -> Tensor:
    descriptor: Any
    if len(x.shape) == 5:
        descriptor = Convolution3d(groups=groups, weight_layout="OIDHW", **geometry)
    elif groups == x.shape[1] > 1 and weights.shape[1] == 1:
        descriptor = DepthwiseConvolution2d(**geometry)
        weights = node.move_axis(weights, 0, -1)
    else:
        descriptor = Convolution2d(groups=groups, **geometry)
    return node.add(descriptor, x, weights, bias, **options)


@importer("ConvTranspose")
def _conv_transpose(node: Node) -> Results:
    x, weights, bias = node.padded(3)
    window, groups = Window.of(node, x, weights.shape[2:]), node.attribute("group")
    images, weights = lifted(node, x), lifted(node, weights)
    extents = _extents(node, window, images.shape[2:])
    cuts, lengths = zip(*extents, strict=True)
    plain = len(cuts) == 2 and groups == max(window.dilation) == 1
    if not plain or any(
        before < 0 or after <= -stride
        for (before, after), stride in zip(cuts, window.stride, strict=True)
    ):
        if min(lengths) < 1:
            raise ArgumentError(f"its result would have the size {lengths}")
        spans = [range(cut[0], cut[0] + n) for cut, n in extents]
        return lowered(node, _by_phases(node, images, weights, bias, window, spans), x)
    descriptor = TransposeConvolution2d(
        stride=window.stride,
        padding=tuple((before, max(after, 0)) for before, after in cuts),
        output_size=lengths,
        layout="NCHW",
        weight_layout="IOHW",
    )
    return lowered(node, node.add(descriptor, images, weights, bias), x)


def _extents(node: Node, window: Window, given: Shape) -> list[Any]:
    """Return what is cut from the ends of each axis (or added), and its length."""
    count = len(node.inputs[0].shape) - 2
    lead = len(given) - count
    extra = (0,) * lead + (node.attribute("output_padding") or (0,) * count)
    wanted = node.attribute("output_shape")
    wanted = (1,) * lead + wanted[-count:] if wanted else (None,) * len(given)
    extents = []
    for n, stride, reach, (before, after), more, length in zip(
        given, window.stride, window.reach, window.pads, extra, wanted, strict=True
    ):
        full = (n - 1) * stride + reach
        if length is None and window.auto_pad.startswith("SAME"):
            length = n * stride
        if length is None:
            length = full + more - before - after
        else:
            total = max(full + more - length, 0)
            before = total // 2 if window.auto_pad == "SAME_UPPER" else -(-total // 2)
        extents.append(((before, full - before - length), length))
    return extents


def _by_phases(
    node: Node,
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None,
    window: Window,
    spans: list[range],
) -> Tensor:
    """Give the positions in ``spans`` of a transposed convolution, by a plain one.

    Along an axis, ``y[stride * m + p]`` is the sum over ``j`` of ``x[m - j] *
    weights[stride * j + p]``. So each phase ``p`` is a channel of a convolution.
    """
    strides, groups, outputs = window.stride, node.attribute("group"), weights.shape[1]
    if weights.shape[0] % checks.integer("group", groups, least=1):
        raise ArgumentError(f"{groups} groups do not divide {x.shape[1]} channels")
    # Phases need the zeros of a dilation written out, unless the stride is 1.
    pairs = list(zip(strides, window.dilation, strict=True))
    dilation = tuple(d if s == 1 else 1 for s, d in pairs)
    weights = _spread(node, weights, [1 if s == 1 else d for s, d in pairs])
    filters = _phase_filters(node, weights, strides, groups)
    if bias is not None:
        repeat = Tile(multiples=(1, math.prod(strides)))
        bias = node.reshape(node.add(repeat, node.reshape(bias, (-1, 1))), (-1,))
    ends, kept = [(0, 0), (0, 0)], [range(x.shape[0]), range(groups * outputs)]
    for n, taps, s, d, span in zip(
        x.shape[2:], filters.shape[2:], strides, dilation, spans, strict=True
    ):
        ends.append(((taps - 1) * d - span.start // s, -(-span.stop // s) - n))
        kept.append(range(span.start % s, span.start % s + len(span)))
    geometry = {"dilation": dilation, "layout": "NCHW"}
    y = _forward(node, constant_padded(node, x, ends), filters, bias, geometry, groups)
    return sliced(node, _interleaved(node, y, strides), kept)


def _spread(node: Node, x: Tensor, steps: Sequence[int]) -> Tensor:
    """Follow each value of each spatial axis by ``step - 1`` zeros."""
    if set(steps) == {1}:
        return x
    lead, axes = x.shape[:2], list(zip(x.shape[2:], steps, strict=True))
    x = node.reshape(x, (*lead, *(m for n, _ in axes for m in (n, 1))))
    widths = [pair for step in steps for pair in ((0, 0), (0, step - 1))]
    x = constant_padded(node, x, [(0, 0), (0, 0), *widths])
    return node.reshape(x, (*lead, *(n * step for n, step in axes)))


def _phase_filters(node: Node, weights: Tensor, strides: Shape, groups: int) -> Tensor:
    """Make (I, O / groups, size...) into mirrored (O * phases, I / groups, taps...)."""
    (inputs, outputs, *size), count = weights.shape, len(strides)
    widths = [(0, -n % s) for n, s in zip(size, strides, strict=True)]
    weights = constant_padded(node, weights, [(0, 0), (0, 0), *widths])
    taps = [n // s for n, s in zip(weights.shape[2:], strides, strict=True)]
    split = chain.from_iterable(zip(taps, strides, strict=True))
    weights = node.reshape(weights, (groups, inputs // groups, outputs, *split))
    tap_axes, phase_axes = (range(k, 3 + 2 * count, 2) for k in (3, 4))
    weights = node.transpose(weights, (0, 2, *phase_axes, 1, *tap_axes))
    weights = node.reshape(weights, (-1, inputs // groups, *taps))
    return node.add(ReverseV2(axes=tuple(range(2, 2 + count))), weights)


def _interleaved(node: Node, y: Tensor, strides: Shape) -> Tensor:
    """Move the phases of (N, O * phases, size...) into the spatial axes."""
    (batch, channels, *size), count = y.shape, len(strides)
    lead = batch, channels // math.prod(strides)
    y = node.reshape(y, (*lead, *strides, *size))
    pairs = ((count + k, k) for k in range(2, 2 + count))
    y = node.transpose(y, (0, 1, *chain.from_iterable(pairs)))
    return node.reshape(y, (*lead, *map(mul, size, strides)))
