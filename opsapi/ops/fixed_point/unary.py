"""Functions of one quantized tensor, by whichever algorithm a rule names."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from opsapi import quant
from opsapi.arrays import (
    FLOAT32,
    INT16,
    INT32,
    Array,
    as_dtype,
    clamp,
    limits,
    namespace,
    quietly,
)
from opsapi.ops.fixed_point import gemmlowp, interpolation, sigmoid_table
from opsapi.ops.fixed_point.formulas import TRANSCENDENTAL, Formulas
from opsapi.quant import (
    Function,
    Multiplier,
    Operator,
    Rule,
    TensorInfo,
    multiplier_and_shift,
    rounding_shift,
)
from opsapi.quant.profiles.activation import exponent_near
from opsapi.quant.rules import Map


@dataclass(frozen=True)
class Unary:
    """A function by its name, its operator on real values, and its two tensors."""

    name: str
    operator: Operator
    parameters: dict[str, Any]
    x: TensorInfo
    y: TensorInfo

    @quietly
    def bind(self, rule: Rule) -> Function:
        """Return the function of stored values: a table, unless that is slower."""
        x, y, real = self.x, self.y, partial(self.operator, **self.parameters)
        quant.check_scale(x, y)
        if not x.quantized:
            return quant.via_float(real, [x], [y], rule)
        algorithms = _ALWAYS | _ALGORITHMS.get(self.name, {})
        quant.expect(rule, *algorithms)
        build = next(f for kind, f in algorithms.items() if isinstance(rule, kind))
        clamps = _rectifies_in_place(self)
        convert = _limited(self, rule, lambda q: q) if clamps else build(self, rule)
        small = x.dtype.itemsize == 1 and x.axis is None and y.axis is None
        needed = self.name in TRANSCENDENTAL or isinstance(rule, quant.Kernel)
        if needed or (small and not clamps):
            return quant.tabulated(lambda codes: (convert(codes),), [x], [y])
        return lambda codes: (convert(codes),)

    def formula(self, formulas: Formulas) -> Map:
        return partial(getattr(formulas, self.name), **self.parameters)

    @property
    def bounds(self) -> tuple[float, float]:
        """The real limits of a rectifier."""
        return self.parameters.get("lower", 0), self.parameters.get("upper", np.inf)

    @property
    def scales(self) -> tuple[Any, Any]:
        return self.x.coding().scale, self.y.coding().scale


def _via_float(f: Unary, rule: quant.ViaFloat) -> Map:
    real = partial(f.operator, **f.parameters)
    function = f.formula(Formulas()) if f.name in TRANSCENDENTAL else real
    run = quant.via_float(function, [f.x], [f.y], rule)
    return lambda codes: run(codes)[0]


def _limited(f: Unary, rule: Rule, convert: Map) -> Map:
    run = quant.clamped(lambda codes: (convert(codes),), f.y, f.bounds, rule)
    return lambda codes: run(codes)[0]


def _rectifies_in_place(f: Unary) -> bool:
    """Tell whether it is a rectifier that keeps its input's quantization."""
    return f.name in ("relu", "bounded_relu") and quant.coded_alike(f.x, f.y)


def _rectifier(f: Unary, rule: quant.Rescale) -> Map:
    return _limited(f, rule, quant.requantizer(f.x, f.y, rule))


def _absolute(f: Unary, rule: quant.Rescale) -> Map:
    source = f.x.coding()
    encode = rule.encoder([source.scale], f.y.coding())
    return lambda codes: encode(namespace(codes).abs(source.centered(codes)))


def _leaky(f: Unary, rule: quant.Rescale) -> Map:
    source, target = f.x.coding(), f.y.coding()
    alpha = np.float32(f.parameters["alpha"])
    scales = [source.scale, alpha]
    if isinstance(rule, quant.ShortMultiplier):
        ratio = rule.ratio(scales, target)
        if np.any((np.abs(ratio) < 2**-8) | (ratio < 2**-8 - 128) | (ratio > 128)):
            rule = quant.DoubleRounding()  # XNNPACK leaves such a slope to LiteRT.
    above, below = rule.encoder(scales[:1], target), rule.encoder(scales, target)
    signed = isinstance(rule, quant.SignedDoubleRounding)
    if isinstance(rule, quant.FixedPoint) and alpha < 0 and not signed:
        scale = rule.scaler(-rule.ratio(scales, target))

        def below(steps: Array) -> Array:
            return target.shifted(-clamp(scale(steps), -(2**30), 2**30))

    def run(codes: Array) -> Array:
        steps = source.centered(codes)
        return namespace(codes).where(steps < 0, below(steps), above(steps))

    return run


def _total(f: Unary, formulas: Formulas) -> Map:
    """Return the formula. As in LiteRT, log and rsqrt give their limit below zero."""
    formula, (low, high) = f.formula(formulas), limits(f.y.dtype)
    if f.name not in ("log", "rsqrt"):
        return formula
    limit = f.y.dequantize(np.asarray(low if f.name == "log" else high, f.y.dtype))
    return lambda x: np.where(x > 0, formula(x), limit)


def _table(f: Unary, rule: quant.Table) -> Map:
    formula, target = _total(f, Formulas(rule.careful)), f.y.coding()

    def run(codes: Array) -> Array:
        steps = formula(f.x.coding().decode(codes)) * (1 / target.scale)
        if rule.ties == "even":
            return target.rounded_after_shift(steps)
        return target.rounded(steps, "away")

    return run


def _interpolated(f: Unary, rule: quant.InterpolatedTable) -> Map:
    formula, (x_scale, y_scale) = _total(f, Formulas()), f.scales
    ceiling = min(2.0**100 * y_scale.item(), 2.0**127)  # Infinity would turn into NaN.
    table = interpolation.sample(
        lambda x: np.minimum(formula(x.astype(FLOAT32)), ceiling),
        scale=x_scale,
        zero_point=0,
        output_scale=y_scale,
        precision=FLOAT32,
    )
    return lambda codes: interpolation.interpolate(table, codes).astype(INT16)


def _truncated(f: Unary, rule: quant.Truncated) -> Map:
    source, target = f.x.coding(), f.y.coding()
    return lambda codes: target.rounded(
        np.trunc(f.operator(source.decode(codes)) / target.scale), "even"
    )


def _sigmoid_by_table(f: Unary, rule: quant.SigmoidTable) -> Map:
    function = sigmoid_table.tanh if f.name == "tanh" else sigmoid_table.logistic
    return partial(function, scale=f.scales[0].item())


def _sigmoid_in_fixed_point(f: Unary, rule: quant.FixedPointSigmoid) -> Map:
    function = gemmlowp.tanh if f.name == "tanh" else gemmlowp.logistic
    scale = f.scales[0].item()
    if f.x.dtype == INT16:
        doubled = int(exponent_near(scale) == -11)
        return lambda codes: function(
            gemmlowp.saturating_shift(codes, doubled), integer_bits=3
        )
    by = Multiplier.of(scale * 2**27)
    radius = max(15 * 2**27 >> max(int(by.shift), 0), 1)

    def run(codes: Array) -> Array:
        steps = f.x.coding().centered(codes)
        fraction = function(quant.double_rounding(steps, by), integer_bits=4)
        result = rounding_shift(fraction, 24 if f.name == "tanh" else 23)
        far = np.abs(steps) >= radius
        return f.y.coding().shifted(np.where(far, 256 * np.sign(steps), result))

    return run


def _hard_swish(f: Unary, rule: quant.FixedPointHardSwish) -> Map:
    real = as_dtype(rule.precision).type
    fine = real(f.scales[0]) / 128
    to_output, output_shift = _short_multiplier(fine / real(f.scales[1]))
    to_gate, gate_shift = _short_multiplier(fine / real(3 / 32768))

    def run(codes: Array) -> Array:
        x = f.x.coding().centered(codes).astype(INT16) << 7
        before = min(max(gate_shift - 1, 0), 15)
        gate = gemmlowp.multiply(gemmlowp.saturating_shift(x, before), to_gate)
        gate = gemmlowp.saturating_shift(gate.astype(INT32), min(gate_shift, 1))
        gate = (np.clip(gate, *limits(INT16)) + 2**15) >> 1
        product = gate * gemmlowp.multiply(x, to_output)
        truncated = np.sign(product) * (np.abs(product) >> 15)
        return f.y.coding().shifted(rounding_shift(truncated, max(-output_shift, 0)))

    return run


def _short_multiplier(real: Any) -> tuple[int, int]:
    value, shift = multiplier_and_shift(min(real, 2.0**30))
    return min((value + 2**15) >> 16, 2**15 - 1), shift


def _rsqrt(f: Unary, rule: quant.FixedPointRsqrt) -> Map:
    x_scale, y_scale = (scale.item() for scale in f.scales)
    by = Multiplier.of(1 / (np.sqrt(x_scale) * y_scale) / 2**20)

    def run(codes: Array) -> Array:
        steps = f.x.coding().centered(codes)
        fraction, bits = gemmlowp.inverse_sqrt(np.maximum(steps, 1))
        result = quant.double_rounding(gemmlowp.multiply(fraction, 1 << 20 - bits), by)
        # Zero gives infinity, and less gives NaN, whose code is the zero point.
        return f.y.coding().shifted(np.where(steps > 0, result, (steps == 0) * 2**30))

    return run


_Algorithms = dict[type[Rule], Callable[[Unary, Any], Map]]
_ALWAYS: _Algorithms = {quant.ViaFloat: _via_float}
_TABLES: _Algorithms = {quant.Table: _table, quant.InterpolatedTable: _interpolated}
_SIGMOIDS: _Algorithms = _TABLES | {
    quant.SigmoidTable: _sigmoid_by_table,
    quant.FixedPointSigmoid: _sigmoid_in_fixed_point,
}
_ALGORITHMS: dict[str, _Algorithms] = {
    **dict.fromkeys(TRANSCENDENTAL, _TABLES),
    "sigmoid": _SIGMOIDS,
    "tanh": _SIGMOIDS,
    "relu": {quant.Rescale: _rectifier},
    "bounded_relu": {quant.Rescale: _rectifier},
    "leaky_relu": {quant.Rescale: _leaky},
    "abs": {quant.Rescale: _absolute},
    "hard_swish": {quant.FixedPointHardSwish: _hard_swish},
    "sqrt": {quant.Truncated: _truncated},
    "rsqrt": _TABLES | {quant.FixedPointRsqrt: _rsqrt},
}
