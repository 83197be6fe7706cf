"""Rules: how an operator on quantized tensors arrives at its integers.

These serve many families. A rule that is one operator's whole algorithm is defined
beside that family's row, in `opsapi.quant.profiles`.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from functools import reduce
from typing import Any, Literal, TypeAlias

import numpy as np

from opsapi.arrays import (
    FLOAT32,
    FLOAT64,
    INT32,
    Array,
    Resident,
    Ties,
    as_dtype,
    astype,
    checks,
    divide,
    filled,
    quietly,
)
from opsapi.arrays.rounding import TIES
from opsapi.errors import ArgumentTypeError
from opsapi.quant import rescaling, tap
from opsapi.quant.coding import Coding
from opsapi.quant.rescaling import Multiplier
from opsapi.quant.tensors import Infos

__all__ = [
    "ByType",
    "DoubleRounding",
    "FixedPoint",
    "FloatMultiplier",
    "Rescale",
    "Rule",
    "SingleRounding",
    "ViaFloat",
    "WideRounding",
]

Precision: TypeAlias = Literal["float32", "float64"]
Map: TypeAlias = Callable[[Array], Array]


@dataclass(frozen=True, kw_only=True)
class Rule:
    """The base of all rules. They are frozen data."""

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if not isinstance(value, _FIELD_TYPES.get(str(field.type), object)):
                raise ArgumentTypeError(
                    f"{type(self).__name__} needs a {field.type} for {field.name}, "
                    f"such as quant.SingleRounding(), not {value!r}"
                )

    def on(self, inputs: Infos, outputs: Infos) -> Rule:
        """Return the rule for these tensors. One that chooses does so here."""
        return self

    def bound(self, real: Array, target: Coding) -> Array:
        """Return the code at which a fused activation clamps, for a host number."""
        return target.encode(real, "away")

    def undelegated(self) -> Rule:
        """Return the rule for a layer whose geometry XNNPACK declines."""
        inner = {k: v for k, v in vars(self).items() if isinstance(v, Rule)}
        return replace(self, **{k: rule.undelegated() for k, rule in inner.items()})

    def __str__(self) -> str:
        """Spell it as a user would write it, without the defaults."""
        given = [(f.name, getattr(self, f.name), f.default) for f in fields(self)]
        shown = [
            f"{name}={value if isinstance(value, Rule) else repr(value)}"
            for name, value, default in given
            if value != default
        ]
        return f"{type(self).__name__}({', '.join(shown)})"


@dataclass(frozen=True, kw_only=True)
class ByType(Rule):
    """Chooses by the storage type of the first input."""

    otherwise: Rule
    int8: Rule | None = None
    uint8: Rule | None = None
    int16: Rule | None = None
    int32: Rule | None = None

    def on(self, inputs: Infos, outputs: Infos) -> Rule:
        rule = getattr(self, inputs[0].dtype.name, None) or self.otherwise
        return rule.on(inputs, outputs)


@dataclass(frozen=True, kw_only=True)
class Rescale(Rule, ABC):
    """A way from an exact integer result to the output's codes."""

    @abstractmethod
    def encoder(self, scales: Sequence[Any], target: Coding, divisor: int = 1) -> Map:
        """Return the map to codes, for integers in units of ``prod(scales) / divisor``.

        The scales are float32 host arrays that broadcast against the result.
        """


@dataclass(frozen=True, kw_only=True)
class ViaFloat(Rescale):
    """Compute the real result in float32, divide it by the scale, and round."""

    ties: Ties = "away"

    def __post_init__(self) -> None:
        checks.choice("ties", self.ties, TIES)

    def bound(self, real: Array, target: Coding) -> Array:
        return target.encode(real, self.ties)

    @quietly
    def encoder(self, scales: Sequence[Any], target: Coding, divisor: int = 1) -> Map:
        # float32 would round a result of 32 bits.
        real = FLOAT64 if target.holds_large_integers else FLOAT32
        product = reduce(np.multiply, (np.asarray(s, real) for s in scales))
        unit, seen = Resident(product), tap.point(product / target.scale / divisor)
        plain = divisor == 1 and np.all((product == 1) & (target.scale == 1))
        if plain and target.dtype == INT32:  # There is nothing to round.
            return lambda steps: target.shifted(seen(steps))

        def encode(steps: Array) -> Array:
            x = astype(seen(steps), real) * unit.beside(steps)
            if divisor != 1:
                x = divide(x, filled((), float(divisor), like=x))
            return target.encode(x, self.ties)

        return encode


@dataclass(frozen=True, kw_only=True)
class _ByRatio(Rescale):
    """Multiplies by one ratio of scales, worked out left to right in ``precision``."""

    precision: Precision = "float64"

    def __post_init__(self) -> None:
        checks.choice("precision", self.precision, ("float32", "float64"))

    @quietly
    def ratio(self, scales: Sequence[Any], target: Coding, divisor: int = 1) -> Any:
        real = as_dtype(self.precision)
        product = reduce(np.multiply, (np.asarray(s, real) for s in scales))
        ratio = product / target.scale.astype(real) / real.type(divisor)
        return np.minimum(ratio, np.finfo(real).max)


@dataclass(frozen=True, kw_only=True)
class FloatMultiplier(_ByRatio):
    """Multiply by the ratio as a float of that precision, and round.

    With ``shifted_bounds``, a fused activation's bounds are rounded as in XNNPACK: to
    even, after the zero point is added.
    """

    ties: Ties = "away"
    shifted_bounds: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.choice("ties", self.ties, TIES)
        checks.flag("shifted_bounds", self.shifted_bounds)

    def bound(self, real: Array, target: Coding) -> Array:
        if self.shifted_bounds:
            return target.rounded_after_shift(real / target.scale)
        return target.encode(real, self.ties)

    def encoder(self, scales: Sequence[Any], target: Coding, divisor: int = 1) -> Map:
        ratio, real = self.ratio(scales, target, divisor), as_dtype(self.precision)
        by, seen = Resident(ratio), tap.point(ratio)
        return lambda x: target.rounded(astype(seen(x), real) * by.beside(x), self.ties)


@dataclass(frozen=True, kw_only=True)
class FixedPoint(_ByRatio):
    """Multiply by the ratio as a 32-bit integer and a shift."""

    @abstractmethod
    def multiply(self, x: Array, by: Multiplier) -> Array:
        """Return the rounded product, as int32."""

    def scaler(self, real: Any) -> Map:
        """Return the function that multiplies integers by these host numbers."""
        by = Multiplier.of(real)
        seen = tap.point(real, by.value, by.shift)
        return lambda x: self.multiply(seen(x), by)

    def encoder(self, scales: Sequence[Any], target: Coding, divisor: int = 1) -> Map:
        scale = self.scaler(self.ratio(scales, target, divisor))
        return lambda x: target.shifted(scale(x))


_FIELD_TYPES: dict[str, Any] = {
    "Rule": Rule,
    "Rule | None": Rule | None,
    "FixedPoint": FixedPoint,
}


@dataclass(frozen=True, kw_only=True)
class DoubleRounding(FixedPoint):
    """`double_rounding`: once after the multiplication, and again after the shift."""

    def multiply(self, x: Array, by: Multiplier) -> Array:
        return rescaling.double_rounding(x, by)


@dataclass(frozen=True, kw_only=True)
class SingleRounding(FixedPoint):
    """`single_rounding`: once, with ties up."""

    def multiply(self, x: Array, by: Multiplier) -> Array:
        return rescaling.single_rounding(x, by)


@dataclass(frozen=True, kw_only=True)
class WideRounding(FixedPoint):
    """`wide_rounding`: once, with ties up, by a multiplier of 16 bits."""

    def multiply(self, x: Array, by: Multiplier) -> Array:
        return rescaling.wide_rounding(x, by)
