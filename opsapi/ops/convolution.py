"""Convolutions: one dot product of windows and weights, over any spatial axes."""

from __future__ import annotations

from typing import Any, NamedTuple

from opsapi.arrays import Array, Shape, checks, namespace
from opsapi.errors import ArgumentError
from opsapi.ops.common import LAYOUTS, Layout, channel_axis, operator
from opsapi.ops.products import (
    biased,
    result_type,
    sum_of_products,
    weight_order,
    weight_sizes,
)
from opsapi.ops.windowing import Padding, PerAxis, Sliding, spatial_axes

__all__ = ["conv2d", "conv3d", "depthwise_conv2d"]


@operator
def conv2d(
    x: Array,
    weights: Array,
    /,
    bias: Array | None = None,
    *,
    stride: PerAxis = 1,
    dilation: PerAxis = 1,
    padding: Padding = "valid",
    groups: int = 1,
    layout: Layout,
    weight_layout: str | None = None,
    dtype: Any = None,
) -> Array:
    """Correlate images with filters, and add a bias for each output channel.

    ``y[n, h, w, o]`` sums ``p[n, h * sh + i * dh, w * sw + j * dw, c] *
    weights[o, i, j, c]``, where ``p`` is ``x`` padded with zeros. ``padding`` is
    "valid", "same" (an odd cell goes last), or a ``(before, after)`` pair per axis.
    Each of ``groups`` runs of output channels sees its own run of input channels.

    The weights are "OHWI" for "NHWC" images, as in LiteRT, and "OIHW" for "NCHW"
    ones, as in torch; ``weight_layout`` names another order. I is the input channels
    of one group. Floats come back in the type of ``x``; 16-bit ones are summed in
    float32. Integers are summed exactly in ``dtype``, by default int64.
    """
    dtype = result_type(x, weights, bias, dtype)
    order, geometry = layout_2d(layout, weight_layout), (stride, dilation, padding)
    plan = Convolution.of(x.shape, weights.shape, order, groups, layout, *geometry)
    return plan.apply(x, weights, bias, dtype)


@operator
def depthwise_conv2d(
    x: Array,
    weights: Array,
    /,
    bias: Array | None = None,
    *,
    stride: PerAxis = 1,
    dilation: PerAxis = 1,
    padding: Padding = "valid",
    layout: Layout,
    dtype: Any = None,
) -> Array:
    """Compute `conv2d` with a group for each input channel.

    In either layout the weights have shape ``(1, H, W, channels * multiplier)``, as
    in LiteRT and Arm NN. Output channel ``o`` reads input ``o // multiplier``.
    """
    dtype = result_type(x, weights, bias, dtype)
    groups = depthwise_groups(tuple(x.shape), tuple(weights.shape), layout)
    geometry = stride, dilation, padding
    plan = Convolution.of(x.shape, weights.shape, "IHWO", groups, layout, *geometry)
    return plan.apply(x, weights, bias, dtype)


@operator
def conv3d(
    x: Array,
    weights: Array,
    /,
    bias: Array | None = None,
    *,
    stride: PerAxis = 1,
    dilation: PerAxis = 1,
    padding: Padding = "valid",
    groups: int = 1,
    layout: Layout,
    weight_layout: str | None = None,
    dtype: Any = None,
) -> Array:
    """Compute `conv2d` with a depth axis before the height.

    "NHWC" has the channels last, and "DHWIO" weights, as in LiteRT. "NCHW" has them
    second, and needs a ``weight_layout``: torch has "OIDHW", Arm NN "DHWIO".
    """
    dtype = result_type(x, weights, bias, dtype)
    order, geometry = layout_3d(layout, weight_layout), (stride, dilation, padding)
    plan = Convolution.of(x.shape, weights.shape, order, groups, layout, *geometry)
    return plan.apply(x, weights, bias, dtype)


def layout_2d(layout: Layout, weight_layout: str | None) -> str:
    return resolved_layout(layout, weight_layout, "OHWI", "OIHW")


def layout_3d(layout: Layout, weight_layout: str | None) -> str:
    return resolved_layout(layout, weight_layout, "DHWIO", "OIDHW", "DHWIO")


def resolved_layout(
    layout: Layout, weight_layout: str | None, channels_last: str, *channels_first: str
) -> str:
    """Return the weights' layout, which has a default where libraries agree on one."""
    checks.choice("layout", layout, LAYOUTS)
    if weight_layout is not None:
        weight_order(weight_layout, channels_last)
        return weight_layout
    if layout == "NHWC":
        return channels_last
    if len(channels_first) > 1:
        raise ArgumentError(
            "libraries disagree on the order of these weights under 'NCHW'; pass "
            "weight_layout={!r} for torch's, or {!r} for Arm NN's".format(
                *channels_first
            )
        )
    return channels_first[0]


def depthwise_groups(x: Shape, weights: Shape, layout: Layout) -> int:
    spatial_axes(x, 2, layout)
    channels = x[channel_axis(x, layout)]
    if len(weights) != 4 or weights[0] != 1 or _left_over(weights[3], channels):
        raise ArgumentError(
            f"weights must have shape (1, height, width, a multiple of {channels}) for "
            f"the {layout} shape {x}, but got {weights}"
        )
    return channels


def _left_over(count: int, groups: int) -> int:
    return count % groups if groups else count


class Convolution(NamedTuple):
    """The checked geometry of a convolution."""

    sliding: Sliding
    channel_axis: int
    groups: int
    order: tuple[int, ...]
    """The weights' axes: output channels, the spatial ones, input channels."""
    channels: int

    @classmethod
    def of(
        cls,
        x: Shape,
        weights: Shape,
        weight_layout: str,
        groups: int,
        layout: Layout,
        stride: PerAxis,
        dilation: PerAxis,
        padding: Padding,
    ) -> Convolution:
        x, weights = tuple(x), tuple(weights)
        letters = "ODHWI" if "D" in weight_layout else "OHWI"
        outputs, *size, inputs = weight_sizes(weights, weight_layout, letters)
        sliding = Sliding.over(
            x,
            size=tuple(size),
            stride=stride,
            dilation=dilation,
            padding=padding,
            layout=layout,
        )
        axis = channel_axis(x, layout)
        groups = checks.integer("groups", groups, least=min(x[axis], 1))
        if x[axis] != inputs * groups or _left_over(outputs, groups):
            raise ArgumentError(
                f"weights of shape {weights} ({weight_layout}) take {inputs} channels "
                f"and give {outputs}, and the {layout} shape {x} has {x[axis]}; with "
                f"groups={groups} it needs {inputs * groups}, and outputs that the "
                "groups divide"
            )
        return cls(sliding, axis, groups, weight_order(weight_layout, letters), outputs)

    @property
    def shape(self) -> Shape:
        shape, axis = self.sliding.shape, self.channel_axis
        return (*shape[:axis], self.channels, *shape[axis + 1 :])

    def apply(self, x: Array, weights: Array, bias: Array | None, dtype: Any) -> Array:
        xp, axis, rank = namespace(x, weights), self.channel_axis, x.ndim
        filters = xp.permute_dims(weights, self.order)
        shape, kernel = self.shape, filters.shape[1:]
        lead, rest = shape[:axis], shape[axis + 1 :]
        # Both operands get the result's axes, its channels split into the group and
        # the place in it, and then the axes to sum: the window and the input channel.
        split = (*lead, self.groups, 1, kernel[-1], *rest, *kernel[:-1])
        patches = xp.reshape(self.sliding.take(x), split)
        patches = xp.moveaxis(patches, axis + 2, -1)
        channels = (self.groups, self.channels // max(self.groups, 1))
        filters = xp.reshape(
            filters, (*[1] * len(lead), *channels, *[1] * len(rest), *kernel)
        )
        summed = tuple(range(rank + 1, patches.ndim))
        sums = xp.reshape(sum_of_products(patches, filters, summed, dtype), shape)
        return biased(sums, bias, axis, dtype)
