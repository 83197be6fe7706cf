"""Binary operators and comparisons."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from opsapi.arrays import Array
from opsapi.quant.coding import Coding
from opsapi.quant.profiles.choosing import (
    XNNPACK_FLOAT,
    DelegatedBytes,
    NarrowCodes,
    NarrowKernel,
    delegates,
)
from opsapi.quant.profiles.family import family
from opsapi.quant.rules import (
    ByType,
    DoubleRounding,
    FixedPoint,
    Rule,
    SingleRounding,
    ViaFloat,
)
from opsapi.quant.tensors import Infos

__all__ = [
    "ByBroadcast",
    "CommonScale",
    "FixedPointComparison",
    "FixedPointQuotient",
    "WeightedSum",
]


@dataclass(frozen=True, kw_only=True)
class ByBroadcast(Rule):
    """Chooses ``alike`` for inputs whose shapes are equal but for leading ones."""

    alike: Rule
    otherwise: Rule

    def on(self, inputs: Infos, outputs: Infos) -> Rule:
        rank = len(outputs[0].shape)
        shapes = {(1,) * (rank - len(x.shape)) + x.shape for x in inputs}
        return (self.alike if len(shapes) == 1 else self.otherwise).on(inputs, outputs)


@dataclass(frozen=True, kw_only=True)
class CommonScale(NarrowKernel):
    """Bring both inputs to twice the larger scale, with spare bits; combine; rescale.

    All three steps use ``rounding``. With ``shifts``, a layer that asks for it only
    shifts its int16 inputs, if every scale is a power of two.
    """

    families = ("add", "sub", "squared_difference")

    rounding: FixedPoint = DoubleRounding()  # noqa: RUF009
    shifts: bool = False


@dataclass(frozen=True, kw_only=True)
class WeightedSum(NarrowKernel):
    """Weigh bytes by multipliers of 21 bits, add, and round once, with ties up."""

    families = ("add", "sub")

    def bound(self, real: Array, target: Coding) -> Array:
        return XNNPACK_FLOAT.bound(real, target)

    def takes(self, inputs: Infos, outputs: Infos) -> bool:
        taken = all(delegates([x], outputs, (2**-10, _UNDER_256)) for x in inputs)
        return taken and super().takes(inputs, outputs)


@dataclass(frozen=True, kw_only=True)
class FixedPointQuotient(NarrowKernel):
    """Multiply by the divisor's reciprocal, from Newton's method, and rescale."""

    families = ("div",)


@dataclass(frozen=True, kw_only=True)
class FixedPointComparison(NarrowKernel):
    """Compare real values rounded to 256ths, if both scales are under 1."""

    families = ("equality", "ordering")

    def takes(self, inputs: Infos, outputs: Infos) -> bool:
        small = all(np.all(x.coding().scale < 1) for x in inputs)
        return small and super().takes(inputs, outputs)


_UNDER_256 = 256 - 2**-16
_LITERT_SUM = CommonScale(shifts=True)
_LITERT_PRODUCT = NarrowCodes(rule=DoubleRounding())
_XNNPACK_SUM = WeightedSum(otherwise=_LITERT_SUM)

family(
    "add",
    "ElementwiseBinary: add",
    {
        "litert": _LITERT_SUM,
        "tflm": CommonScale(),
        # TensorFlow Lite Micro keeps a broadcast from CMSIS-NN.
        "cmsis-nn-single": ByBroadcast(
            alike=CommonScale(rounding=SingleRounding()), otherwise=CommonScale()
        ),
        "xnnpack": _XNNPACK_SUM,
    },
)
family(
    "sub",
    "ElementwiseBinary: sub",
    {
        "litert": _LITERT_SUM,
        "tflm": CommonScale(),
        "xnnpack": _XNNPACK_SUM,
    },
)
family(
    "mul",
    "ElementwiseBinary: mul",
    {
        "litert": _LITERT_PRODUCT,
        "cmsis-nn-single": ByBroadcast(
            alike=NarrowCodes(rule=SingleRounding()), otherwise=_LITERT_PRODUCT
        ),
        "xnnpack": DelegatedBytes(
            rule=XNNPACK_FLOAT,
            otherwise=_LITERT_PRODUCT,
            ratios=(2**-16, _UNDER_256),
        ),
    },
)
family("div", "ElementwiseBinary: div", {"litert": FixedPointQuotient()})
family(
    "squared_difference",
    "ElementwiseBinary: squared_difference",
    {
        "litert": ByType(int8=CommonScale(), otherwise=ViaFloat()),
        "tflm": ByType(int8=CommonScale(), int16=CommonScale(), otherwise=ViaFloat()),
    },
)
family("binary", "ElementwiseBinary: every other operation", {})
family("equality", "Comparison: equal, not_equal", {"litert": FixedPointComparison()})
family(
    "ordering",
    "Comparison: the other four",
    {"litert": ByType(int16=ViaFloat(), otherwise=FixedPointComparison())},
)
