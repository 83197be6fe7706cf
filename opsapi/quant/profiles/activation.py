"""Activations, and the other functions of one input."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Literal

from opsapi.arrays import INT16, Ties, checks
from opsapi.arrays.rounding import TIES
from opsapi.quant.profiles.choosing import NarrowCodes, NarrowKernel
from opsapi.quant.profiles.conversion import SHORT
from opsapi.quant.profiles.family import family
from opsapi.quant.rules import ByType, DoubleRounding, Precision, Rule, ViaFloat
from opsapi.quant.tensors import Infos

__all__ = [
    "FixedPointHardSwish",
    "FixedPointRsqrt",
    "FixedPointSigmoid",
    "InterpolatedTable",
    "SigmoidTable",
    "SignedDoubleRounding",
    "Table",
    "Truncated",
]

_TABULATED = ("elu", "exp", "gelu", "log", "rsqrt", "sigmoid", "tanh", "unary")


@dataclass(frozen=True, kw_only=True)
class Table(NarrowKernel):
    """Multiply the float32 result by the reciprocal of the scale, and round.

    With ties to even the zero point is added first, in float32. A ``careful`` ELU uses
    ``expm1``, and a careful sigmoid float64.
    """

    families = _TABULATED

    ties: Ties = "away"
    careful: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.choice("ties", self.ties, TIES)


@dataclass(frozen=True, kw_only=True)
class InterpolatedTable(NarrowKernel):
    """Interpolate int16 codes between 513 points of the function."""

    families = _TABULATED

    def takes(self, inputs: Infos, outputs: Infos) -> bool:
        return _symmetric_int16(inputs, outputs)


@dataclass(frozen=True, kw_only=True)
class SigmoidTable(NarrowKernel):
    """Interpolate int16 between 256 points of the sigmoid, to a scale of 2**-15."""

    families = ("sigmoid", "tanh")

    def takes(self, inputs: Infos, outputs: Infos) -> bool:
        return _symmetric_int16(inputs, outputs) and _exponent(outputs) == -15


@dataclass(frozen=True, kw_only=True)
class FixedPointSigmoid(NarrowKernel):
    """gemmlowp's sigmoid or tanh, for an output whose codes span the function's range.

    int8 computes in 32 bits. int16 computes in 16, and needs an input scale of 2**-12,
    or for tanh 2**-11.
    """

    function: Literal["sigmoid", "tanh"]

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.choice("function", self.function, ("sigmoid", "tanh"))

    def serves(self, family: str) -> bool:
        return family == self.function

    def takes(self, inputs: Infos, outputs: Infos) -> bool:
        tanh, (y,) = self.function == "tanh", outputs
        if y.dtype == "int8":
            spanning = (-7, 0) if tanh else (-8, -128)
            alone = super().takes(inputs, outputs)
            return alone and (_exponent(outputs), y.zero_point) == spanning
        exponents = (-12, -11) if tanh else (-12,)
        return SigmoidTable().takes(inputs, outputs) and _exponent(inputs) in exponents


@dataclass(frozen=True, kw_only=True)
class FixedPointHardSwish(NarrowKernel):
    """Multiply bytes by their gate, in 16 bits. Ratios are taken in ``precision``."""

    families = ("hard_swish",)

    precision: Precision = "float64"

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.choice("precision", self.precision, ("float32", "float64"))

    def takes(self, inputs: Infos, outputs: Infos) -> bool:
        (x,), (y,) = inputs, outputs
        if not super().takes(inputs, outputs) or x.dtype.itemsize > 1:
            return False
        return bool(x.coding().scale / 128 < y.coding().scale)


@dataclass(frozen=True, kw_only=True)
class FixedPointRsqrt(NarrowKernel):
    """Take the inverse root by Newton's method, to 20 bits, and rescale it."""

    families = ("rsqrt",)


@dataclass(frozen=True, kw_only=True)
class Truncated(NarrowKernel):
    """Divide the float32 result by the scale, and round toward zero."""

    families = ("sqrt",)


@dataclass(frozen=True, kw_only=True)
class SignedDoubleRounding(DoubleRounding):
    """`DoubleRounding` by a negative slope itself, not by its size and then negated."""


def exponent_near(scale: float, /) -> int | None:
    """Return ``k`` if LiteRT takes this scale for ``2**k``."""
    exponent = math.log2(scale)
    return round(exponent) if abs(exponent - round(exponent)) < 1e-3 else None


def _exponent(tensors: Infos) -> int | None:
    return exponent_near(tensors[0].coding().scale.item())


def _symmetric_int16(inputs: Infos, outputs: Infos) -> bool:
    return all(
        t.dtype == INT16 and t.axis is None and t.zero_point == 0
        for t in (*inputs, *outputs)
    )


def _signed(int8: Rule, int16: Rule | None = None) -> ByType:
    """Choose for a kernel that does not take uint8."""
    return ByType(int8=int8, int16=int16, otherwise=ViaFloat())


def _sigmoids(function: Literal["sigmoid", "tanh"]) -> dict[str, Rule]:
    litert = ByType(int16=SigmoidTable(), otherwise=Table())
    int8 = FixedPointSigmoid(function=function, otherwise=Table())
    int16 = FixedPointSigmoid(function=function, otherwise=SigmoidTable())
    return {
        "litert": litert,
        "tflm": ByType(int8=int8, otherwise=litert),
        "xnnpack": ByType(int16=int16, otherwise=_EVEN),
    }


_EVEN = Table(ties="even", careful=True)
_NARROW = NarrowCodes(rule=DoubleRounding())
_TABLES = _signed(Table(), InterpolatedTable())

family(
    "relu",
    "Activation: relu, bounded_relu",
    {"litert": _NARROW},
)
family(
    "leaky_relu",
    "Activation: leaky_relu",
    {
        "litert": _NARROW,
        "xnnpack": ByType(
            int16=SignedDoubleRounding(), otherwise=NarrowCodes(rule=SHORT)
        ),
    },
)
family("prelu", "Prelu", {"litert": _NARROW})
family("sigmoid", "Activation: sigmoid", _sigmoids("sigmoid"))
family("tanh", "Activation: tanh with gains of 1", _sigmoids("tanh"))
family(
    "elu",
    "Activation: elu",
    {
        "litert": _signed(Table(careful=True)),
        "tflm": _signed(Table()),
        "xnnpack": _signed(_EVEN),
    },
)
family(
    "gelu",
    "Activation: gelu",
    {"litert": ByType(int16=InterpolatedTable(), otherwise=Table())},
)
family(
    "hard_swish",
    "Activation: hard_swish",
    {"litert": FixedPointHardSwish(precision="float32"), "tflm": FixedPointHardSwish()},
)
family(
    "abs",
    "Activation and ElementwiseUnary: abs",
    {"litert": _signed(DoubleRounding(), DoubleRounding())},
)
family(
    "sqrt",
    "Activation and ElementwiseUnary: sqrt",
    {"litert": _signed(Truncated(), Truncated())},
)
family(
    "rsqrt",
    "ElementwiseUnary: rsqrt",
    {
        "litert": _signed(FixedPointRsqrt(), InterpolatedTable()),
        "tflm": _signed(*[FixedPointRsqrt()] * 2),
    },
)
family("exp", "ElementwiseUnary: exp", {"litert": _TABLES})
family("log", "ElementwiseUnary: log", {"litert": _TABLES})
family("unary", "Activation and ElementwiseUnary: every other function", {})
