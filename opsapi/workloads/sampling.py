"""Descriptors of layers that read between the cells of an image."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

from opsapi import ops
from opsapi.ops.common import Layout
from opsapi.ops.interpolation import Kernel, Method
from opsapi.ops.sampling import GridPadding, Pooling
from opsapi.ops.windowing import Padding, PerAxis
from opsapi.quant import TensorInfo
from opsapi.workloads.forwarding import Described, Forwarding, Omissible

__all__ = ["DeformableConvolution", "GridSample", "Resample", "RoiAlign"]


@dataclass(frozen=True, slots=True, kw_only=True)
class Resample(Forwarding):
    """`ops.resample` of the input ``x``."""

    _function = ops.resample

    axis: int
    at: tuple[float, ...] = field(repr=False)
    kernel: Kernel
    cubic_a: float = -0.75
    stretch: float = 1.0
    exclude_outside: bool = False

    def infer(self, x: TensorInfo) -> Described:
        return self._infer(x)


@dataclass(frozen=True, slots=True, kw_only=True)
class GridSample(Forwarding):
    """`ops.grid_sample` of the inputs ``x`` and ``grid``."""

    _function = ops.grid_sample

    method: Method = "linear"
    padding: GridPadding = "zeros"
    align_corners: bool
    layout: Layout

    def infer(self, x: TensorInfo, grid: TensorInfo) -> Described:
        return self._infer(x, grid)


@dataclass(frozen=True, slots=True, kw_only=True)
class RoiAlign(Forwarding):
    """`ops.roi_align` of the inputs ``x``, ``boxes`` and ``batch_indices``."""

    _function = ops.roi_align

    size: PerAxis
    samples: PerAxis
    adaptive: bool = False
    spatial_scale: float = 1.0
    half_pixel: bool
    pooling: Pooling = "average"
    layout: Layout

    def infer(
        self, x: TensorInfo, boxes: TensorInfo, batch_indices: TensorInfo
    ) -> Described:
        return self._infer(x, boxes, batch_indices)


@dataclass(frozen=True, slots=True, kw_only=True)
class DeformableConvolution(Forwarding):
    """`ops.deformable_conv` of ``x`` and its other arrays, by their names there."""

    _function = ops.deformable_conv

    stride: PerAxis = 1
    dilation: PerAxis = 1
    padding: Padding = "valid"

    def infer(
        self,
        x: TensorInfo,
        weights: TensorInfo,
        offsets: TensorInfo,
        bias: Omissible = None,
        mask: Omissible = None,
    ) -> Described:
        return self._infer(x, weights, offsets, bias, mask)

    def multiply_adds(
        self, x: TensorInfo, weights: TensorInfo, offsets: TensorInfo, *_: Omissible
    ) -> int:
        return x.shape[0] * math.prod(weights.shape) * math.prod(offsets.shape[2:])
