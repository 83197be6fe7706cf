"""Descriptors of pooling."""

from __future__ import annotations

import math
from collections.abc import Collection
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

from opsapi import quant
from opsapi.arrays import BOOL, Resident, checks
from opsapi.errors import ArgumentError
from opsapi.ops.common import LAYOUTS, Layout
from opsapi.ops.fixed_point.pooling import average_of_codes, scaled_mean
from opsapi.ops.pooling import OPERATIONS, Operation, Windows, padding_counts
from opsapi.ops.windowing import (
    ROUNDINGS,
    Padding,
    PerAxis,
    Rounding,
    Sliding,
    checked_padding,
    per_axis,
)
from opsapi.quant import Arithmetic, Function, Infos, Rule, TensorInfo
from opsapi.workloads.descriptor import (
    FUSED_BOUNDS,
    FusedActivation,
    blaming,
    check_real,
    computed,
    selected,
    settle,
)

__all__ = ["Pooling2d", "Pooling3d"]


@dataclass(frozen=True, slots=True, kw_only=True)
class _Pooling:
    _spatial_axes: ClassVar[int]

    operation: Operation
    size: PerAxis
    stride: PerAxis
    padding: Padding = "valid"
    dilation: PerAxis = 1
    rounding: Rounding = "floor"
    count_padding: bool | None = None
    activation: FusedActivation = "none"
    layout: Layout

    def __post_init__(self) -> None:
        with blaming(self):
            checks.choice("operation", self.operation, OPERATIONS)
            checks.choice("rounding", self.rounding, ROUNDINGS)
            checks.choice("activation", self.activation, FUSED_BOUNDS)
            checks.choice("layout", self.layout, LAYOUTS)
            padding = checked_padding(self.padding, self._spatial_axes)
            counts = padding_counts(self.operation, padding, self.count_padding)
            lengths = {
                name: per_axis(name, getattr(self, name), self._spatial_axes)
                for name in ("size", "stride", "dilation")
            }
        settle(self, padding=padding, count_padding=counts, **lengths)

    def infer(self, x: TensorInfo) -> tuple[TensorInfo]:
        with blaming(self):
            self._check_type(x)
            sliding = self.sliding(x)
            check_scales_survive(x, [slide.axis for slide in sliding.slides])
        if self.operation == "l2":
            return (computed(x, sliding.shape),)
        return (selected(x, sliding.shape, x.axis),)

    def bind(self, inputs: Infos, outputs: Infos, arithmetic: Arithmetic) -> Function:
        rule = arithmetic.rule(f"{self.operation}_pool", inputs, outputs)
        sliding, bounds = self.sliding(inputs[0]), FUSED_BOUNDS[self.activation]
        windows = Windows(sliding, bool(self.count_padding))
        pooled = _maximum if self.operation == "max" else self._mean
        function = pooled(windows, inputs, outputs, rule)
        # XNNPACK, which rounds bounds its own way, takes no windows with gaps between.
        gapless = all(slide.stride <= slide.size for slide in sliding.slides)
        return quant.clamped(function, outputs[0], bounds, rule if gapless else None)

    def _mean(
        self, windows: Windows, inputs: Infos, outputs: Infos, rule: Rule
    ) -> Function:
        squared = self.operation == "l2"
        if not inputs[0].quantized:
            mean = partial(windows.mean, squared=squared)
            return quant.via_float(mean, inputs, outputs, rule)
        if isinstance(rule, quant.AverageOfCodes) and not squared:
            return average_of_codes(inputs, windows=windows)
        rule = quant.expect(rule, quant.ViaFloat)
        return scaled_mean(inputs, outputs, rule, windows=windows, squared=squared)

    def _check_type(self, x: TensorInfo) -> None:
        if x.dtype == BOOL:
            raise ArgumentError("x must hold numbers but got bool; cast it to int8")
        if self.operation != "max":
            check_real(x=x)
            if x.quantized and x.dtype.itemsize > 2:
                raise ArgumentError(
                    f"x must be float, or quantized to 8 or 16 bits, but got {x.dtype}"
                )

    def steps(self, x: TensorInfo) -> int:
        sliding = self.sliding(x)
        return math.prod(sliding.shape) * math.prod(s.size for s in sliding.slides)

    def sliding(self, x: TensorInfo) -> Sliding:
        """Return the windows over this input."""
        return Sliding.over(
            x.shape,
            size=per_axis("size", self.size, self._spatial_axes),
            stride=self.stride,
            dilation=self.dilation,
            padding=self.padding,
            layout=self.layout,
            rounding=self.rounding,
        )


@dataclass(frozen=True, slots=True, kw_only=True)
class Pooling2d(_Pooling):
    """`ops.pool` over the height and width of the input ``x``."""

    _spatial_axes: ClassVar[int] = 2


@dataclass(frozen=True, slots=True, kw_only=True)
class Pooling3d(_Pooling):
    """`ops.pool` over the depth, height and width of the input ``x``."""

    _spatial_axes: ClassVar[int] = 3


def check_scales_survive(x: TensorInfo, spatial_axes: Collection[int]) -> None:
    if x.axis in spatial_axes:
        raise ArgumentError(
            f"x has a scale for each index of the spatial axis {x.axis}; quantize it "
            "per tensor or per channel"
        )


def _maximum(windows: Windows, inputs: Infos, outputs: Infos, rule: Rule) -> Function:
    maxima = quant.moving(windows.maximum, inputs, outputs, rule, axis=inputs[0].axis)
    zero = Resident(quant.code_of(0, outputs[0]))
    return lambda codes: (windows.or_zero(maxima(codes)[0], zero),)
