"""Reductions."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from opsapi.quant import tap
from opsapi.quant.coding import Coding
from opsapi.quant.profiles.choosing import Kernel
from opsapi.quant.profiles.family import family
from opsapi.quant.rescaling import Multiplier, multiplier_and_shift
from opsapi.quant.rules import (
    ByType,
    DoubleRounding,
    Map,
    Rule,
    ViaFloat,
)

__all__ = [
    "DividedMultiplier",
    "FoldedInputZeroPoint",
    "FoldedZeroPoints",
    "RunningProduct",
]


@dataclass(frozen=True, kw_only=True)
class DividedMultiplier(DoubleRounding):
    """`DoubleRounding`, by a multiplier that is divided by the count as an integer."""

    def encoder(self, scales: Sequence[Any], target: Coding, divisor: int = 1) -> Map:
        value, shift = multiplier_and_shift(self.ratio(scales, target))
        room = np.minimum(min(divisor.bit_length() - 1, 32), 31 + shift)
        by = Multiplier((value << room) // divisor, shift - room)
        seen = tap.point(self.ratio(scales, target, divisor), by.value, by.shift)
        return lambda x: target.shifted(self.multiply(seen(x), by))


@dataclass(frozen=True, kw_only=True)
class FoldedZeroPoints(Rule):
    """Round ``sum(codes) * r + offset`` in float32, with ties to even.

    The one offset holds the zero points of both the input and the output. XNNPACK is
    not handed an empty list of axes, and there ``over_no_axes`` holds.
    """

    over_no_axes: Rule


@dataclass(frozen=True, kw_only=True)
class FoldedInputZeroPoint(Rule):
    """Round ``sum(codes) * r - zero_point * r * n`` in float32, with ties away.

    The output's zero point is added afterwards.
    """


@dataclass(frozen=True, kw_only=True)
class RunningProduct(Kernel):
    """Multiply in row-major order, with a `wide_rounding` after each factor.

    Of ``n`` factors, each is rescaled by ``scale / output scale ** (1 / n)``.
    """


_SUM = FoldedZeroPoints(over_no_axes=FoldedInputZeroPoint())
_MEAN = FoldedZeroPoints(over_no_axes=DividedMultiplier())

family(
    "sum",
    "Reduce: sum",
    {
        "litert": ByType(int32=ViaFloat(), otherwise=DoubleRounding()),
        "xnnpack": ByType(
            int8=_SUM, uint8=_SUM, int16=FoldedInputZeroPoint(), otherwise=ViaFloat()
        ),
    },
)
family(
    "mean",
    "Reduce: mean",
    {
        "litert": ByType(int32=ViaFloat(), otherwise=DividedMultiplier()),
        "xnnpack": ByType(
            int8=_MEAN, uint8=_MEAN, int16=DividedMultiplier(), otherwise=ViaFloat()
        ),
    },
)
family(
    "prod",
    "Reduce: prod",
    {
        "litert": ByType(
            int8=RunningProduct(), int16=RunningProduct(), otherwise=ViaFloat()
        )
    },
)
family("extreme", "Reduce: max and min", {})
