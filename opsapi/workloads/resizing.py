"""The descriptor of resizing."""

from __future__ import annotations

from dataclasses import dataclass

from opsapi import quant
from opsapi.arrays import checks
from opsapi.ops.common import LAYOUTS, Layout
from opsapi.ops.fixed_point import resizing as fixed_point
from opsapi.ops.resizing import (
    Line,
    Method,
    centered,
    interpolating,
    lines_of,
    picking,
)
from opsapi.quant import Arithmetic, Function, Infos, Rule, TensorInfo
from opsapi.workloads.descriptor import blaming, check_real, selected, settle
from opsapi.workloads.pooling import check_scales_survive

__all__ = ["Resize"]

_ON_CODES = {
    quant.FixedPointPositions: fixed_point.by_positions,
    quant.FixedPointWeights: fixed_point.by_weights,
    quant.FloatCorners: fixed_point.by_corners,
}


@dataclass(frozen=True, slots=True, kw_only=True)
class Resize:
    """`ops.resize` of the input ``x``, whose quantization passes through."""

    size: tuple[int, ...]
    method: Method
    align_corners: bool = False
    half_pixel_centers: bool | None = None
    layout: Layout

    def __post_init__(self) -> None:
        with blaming(self):
            checks.choice("layout", self.layout, LAYOUTS)
            half = centered(self.method, self.align_corners, self.half_pixel_centers)
            size = checks.integers("size", self.size, least=0)
        settle(self, size=size, half_pixel_centers=half)

    def infer(self, x: TensorInfo) -> tuple[TensorInfo]:
        with blaming(self):
            if self.method == "bilinear":
                check_real(x=x)
            sizes = {line.axis: line.size for line in self._lines(x)}
            check_scales_survive(x, sizes)
        shape = tuple(sizes.get(axis, n) for axis, n in enumerate(x.shape))
        return (selected(x, shape, x.axis),)

    def bind(self, inputs: Infos, outputs: Infos, arithmetic: Arithmetic) -> Function:
        rule = arithmetic.rule(f"resize_{self.method}", inputs, outputs)
        if self.method == "nearest":
            return self._nearest(inputs, outputs, rule)
        (x,), lines = inputs, self._lines(inputs[0])
        quant.expect(rule, quant.ViaFloat, *_ON_CODES)
        for kind, algorithm in _ON_CODES.items():
            if isinstance(rule, kind):
                return _alone(algorithm(lines, x.dtype))
        resize = interpolating(lines, quant.real_type(x))
        return quant.via_float(resize, inputs, outputs, rule)

    def _nearest(self, inputs: Infos, outputs: Infos, rule: Rule) -> Function:
        (x,), lines = inputs, self._lines(inputs[0])
        if isinstance(rule, quant.FixedPointStep):
            return _alone(picking(lines, fixed_point.stepped_cells))
        resize = picking(lines, Line.nearest)
        return quant.moving(resize, inputs, outputs, rule, axis=x.axis)

    def _lines(self, x: TensorInfo) -> tuple[Line, ...]:
        half = bool(self.half_pixel_centers)
        return lines_of(x.shape, self.size, self.align_corners, half, self.layout)


def _alone(operator: quant.Operator) -> Function:
    return lambda codes: (operator(codes),)
