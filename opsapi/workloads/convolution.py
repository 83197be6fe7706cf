"""Descriptors of convolutions."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import partial

from opsapi import limits, ops
from opsapi.arrays import Shape, checks
from opsapi.ops.common import LAYOUTS, Layout, channel_axis
from opsapi.ops.convolution import Convolution, depthwise_groups, layout_2d, layout_3d
from opsapi.ops.transposed_convolution import adjoint_windows, transposed_layout
from opsapi.ops.windowing import Padding, PerAxis, Sliding, checked_padding, per_axis
from opsapi.quant import Operator, Samples, TensorInfo
from opsapi.workloads.descriptor import (
    FUSED_BOUNDS,
    FusedActivation,
    blaming,
    fields_of,
    settle,
)
from opsapi.workloads.weighted import Product, Weighted

__all__ = [
    "Convolution2d",
    "Convolution3d",
    "DepthwiseConvolution2d",
    "TransposeConvolution2d",
]

_OWN = ("activation", "computed_size")


@dataclass(frozen=True, slots=True, kw_only=True)
class _Windowed(Weighted):
    """All fields but `_OWN` are the arguments of the `ops` function."""

    stride: PerAxis = 1
    padding: Padding = "valid"
    layout: Layout
    activation: FusedActivation = "none"

    def _settle(self, count: int, **per_axis_fields: PerAxis) -> None:
        checks.choice("layout", self.layout, LAYOUTS)
        checks.choice("activation", self.activation, FUSED_BOUNDS)
        settle(self, padding=checked_padding(self.padding, count))
        for name, value in {"stride": self.stride, **per_axis_fields}.items():
            settle(self, **{name: per_axis(name, value, count)})

    def _product(
        self,
        family: str,
        operator: Operator,
        x: Shape,
        weights: Shape,
        weight_axis: int,
        shape: Shape,
    ) -> Product:
        options = {k: v for k, v in fields_of(self).items() if k not in _OWN}
        return Product(
            family=family,
            operator=partial(operator, **options),
            shape=shape,
            terms=math.prod(weights) // max(weights[weight_axis], 1),
            axis=channel_axis(shape, self.layout),
            weight_axis=weight_axis,
            samples=Samples((x[0], math.prod(x[1:]), 1), (x[0], *[1] * (len(x) - 1))),
            activation=self.activation,
        )


@dataclass(frozen=True, slots=True, kw_only=True)
class _Forward(_Windowed):
    dilation: PerAxis = 1

    def _plan(
        self, x: Shape, weights: Shape, weight_layout: str, groups: int
    ) -> Convolution:
        geometry = self.layout, self.stride, self.dilation, self.padding
        return Convolution.of(x, weights, weight_layout, groups, *geometry)


@dataclass(frozen=True, slots=True, kw_only=True)
class Convolution2d(_Forward):
    """`ops.conv2d` of the inputs ``x``, ``weights`` and perhaps ``bias``."""

    groups: int = 1
    weight_layout: str | None = None

    def __post_init__(self) -> None:
        with blaming(self):
            self._settle(2, dilation=self.dilation)
            checks.integer("groups", self.groups, least=1)
            layout_2d(self.layout, self.weight_layout)

    def product(self, x: Shape, weights: Shape) -> Product:
        order = layout_2d(self.layout, self.weight_layout)
        plan = self._plan(x, weights, order, self.groups)
        product = self._product(
            "convolution", ops.conv2d, x, weights, plan.order[0], plan.shape
        )
        samples = product.samples._replace(pixels=_pixels(plan))
        return replace(product, samples=samples, plan=plan)


def _pixels(plan: Convolution) -> Samples | None:
    """Return the input's pixels, if XNNPACK runs this as a fully connected layer."""
    x, axis = plan.sliding.source, plan.channel_axis
    moves = {(s.size, s.stride, s.before, s.after) for s in plan.sliding.slides}
    if moves != {(1, 1, 0, 0)} or plan.groups > 1 or x[axis] + plan.channels <= 2:
        return None
    before, after = x[:axis], x[axis + 1 :]
    return Samples((math.prod(before), x[axis], math.prod(after)), (*before, 1, *after))


@dataclass(frozen=True, slots=True, kw_only=True)
class DepthwiseConvolution2d(_Forward):
    """`ops.depthwise_conv2d` of the inputs ``x``, ``weights`` and perhaps ``bias``.

    The weights' shape gives the depth multiplier.
    """

    def __post_init__(self) -> None:
        with blaming(self):
            self._settle(2, dilation=self.dilation)

    def product(self, x: Shape, weights: Shape) -> Product:
        groups = depthwise_groups(x, weights, self.layout)
        plan = self._plan(x, weights, "IHWO", groups)
        product = self._product(
            "depthwise_convolution", ops.depthwise_conv2d, x, weights, 3, plan.shape
        )
        return replace(product, plan=plan)


@dataclass(frozen=True, slots=True, kw_only=True)
class Convolution3d(_Forward):
    """`ops.conv3d` of the inputs ``x``, ``weights`` and perhaps ``bias``."""

    groups: int = 1
    weight_layout: str | None = None

    def __post_init__(self) -> None:
        with blaming(self):
            self._settle(3, dilation=self.dilation)
            checks.integer("groups", self.groups, least=1)
            layout_3d(self.layout, self.weight_layout)

    def product(self, x: Shape, weights: Shape) -> Product:
        order = layout_3d(self.layout, self.weight_layout)
        plan = self._plan(x, weights, order, self.groups)
        product = self._product(
            "convolution_3d", ops.conv3d, x, weights, plan.order[0], plan.shape
        )
        return replace(product, plan=plan)


@dataclass(frozen=True, slots=True, kw_only=True)
class TransposeConvolution2d(_Windowed):
    """`ops.transpose_conv2d` of the inputs ``x``, ``weights`` and perhaps ``bias``.

    ``computed_size`` says that a file computes the output's shape, which keeps LiteRT
    from handing the layer to XNNPACK.
    """

    output_size: tuple[int, ...] | None = None
    weight_layout: str | None = None
    computed_size: bool = False

    def __post_init__(self) -> None:
        with blaming(self):
            checks.flag("computed_size", self.computed_size)
            size = self.output_size
            self._settle(2, **{} if size is None else {"output_size": size})
            transposed_layout(self.layout, self.weight_layout)

    def product(self, x: Shape, weights: Shape) -> Product:
        order = transposed_layout(self.layout, self.weight_layout)
        forward = self._forward(x, weights)
        gapped = self.padding == "same" and any(
            s.size < s.stride for s in forward.slides
        )
        axis, shape = order.index("O"), forward.source
        product = self._product(
            "transpose_convolution", ops.transpose_conv2d, x, weights, axis, shape
        )
        return replace(product, delegable=not (gapped or self.computed_size))

    def multiply_adds(self, x: TensorInfo, weights: TensorInfo, *_: object) -> int:
        """Each pixel of the input meets each weight once, whatever the stride."""
        channels = x.shape[channel_axis(x.shape, self.layout)]
        return math.prod(x.shape) // max(channels, 1) * math.prod(weights.shape)

    def steps(self, x: TensorInfo, weights: TensorInfo, *_: object) -> int:
        """Count the zeros too: around the input, and between a long stride's taps."""
        slides = self._forward(x.shape, weights.shape).slides
        pairs = math.prod(weights.shape) // math.prod(s.size for s in slides)
        filled = math.prod(max(s.stride, s.size) for s in slides)
        limits.check_table(pairs * filled - math.prod(weights.shape))
        each = (max(s.length, s.stride) * -(-s.size // s.stride) for s in slides)
        return x.shape[0] * pairs * math.prod(each)

    def _forward(self, x: Shape, weights: Shape) -> Sliding:
        order = transposed_layout(self.layout, self.weight_layout)
        return adjoint_windows(
            x, weights, self.stride, self.padding, self.output_size, self.layout, order
        )
