"""Importers of convolutions."""

from __future__ import annotations

from typing import Any

from opsapi.arrays import Shape, checks
from opsapi.errors import ArgumentError
from opsapi.formats.onnx.importers.movement import constant_padded
from opsapi.formats.onnx.importers.windows import Window, lifted, lowered
from opsapi.formats.onnx.node import Node, Results, importer
from opsapi.network import Tensor
from opsapi.workloads import (
    Convolution2d,
    Convolution3d,
    DepthwiseConvolution2d,
    ReverseV2,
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
    cuts, lengths = zip(*_extents(node, window, images.shape[2:]), strict=True)
    plain = len(cuts) == 2 and groups == max(window.dilation) == 1
    if not plain or any(
        before < 0 or after <= -stride
        for (before, after), stride in zip(cuts, window.stride, strict=True)
    ):
        y = _by_convolution(node, images, weights, bias, window, cuts, groups)
        return lowered(node, y, x)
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


def _by_convolution(
    node: Node,
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None,
    window: Window,
    cuts: Any,
    groups: int,
) -> Tensor:
    """Put zeros between the pixels, and convolve with the mirrored filters."""
    inputs, outputs, *size = weights.shape
    if inputs % checks.integer("group", groups, least=1):
        raise ArgumentError(f"{groups} groups do not divide {inputs} channels")
    ends = [
        (reach - 1 - before, reach - stride - after)
        for reach, stride, (before, after) in zip(
            window.reach, window.stride, cuts, strict=True
        )
    ]
    x = constant_padded(node, _spread(node, x, window.stride), [(0, 0), (0, 0), *ends])
    weights = node.reshape(weights, (groups, inputs // groups, outputs, *size))
    weights = node.move_axis(weights, 2, 1)
    weights = node.reshape(weights, (groups * outputs, inputs // groups, *size))
    weights = node.add(ReverseV2(axes=tuple(range(2, len(x.shape)))), weights)
    geometry = {"dilation": window.dilation, "layout": "NCHW"}
    return _forward(node, x, weights, bias, geometry, groups)


def _spread(node: Node, x: Tensor, strides: Shape) -> Tensor:
    """Follow each value of each spatial axis by ``stride - 1`` zeros."""
    lead, axes = x.shape[:2], list(zip(x.shape[2:], strides, strict=True))
    x = node.reshape(x, (*lead, *(m for n, _ in axes for m in (n, 1))))
    widths = [pair for stride in strides for pair in ((0, 0), (0, stride - 1))]
    x = constant_padded(node, x, [(0, 0), (0, 0), *widths])
    return node.reshape(x, (*lead, *(n * stride for n, stride in axes)))
