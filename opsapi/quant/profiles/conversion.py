"""Conversions between types."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from opsapi.arrays import FLOAT32, INT32, INT64, Array, Resident, astype, clamp, limits
from opsapi.quant import tap
from opsapi.quant.coding import Coding
from opsapi.quant.profiles.choosing import XNNPACK_FLOAT, DelegatedBytes
from opsapi.quant.profiles.family import family
from opsapi.quant.rules import DoubleRounding, Map, Rescale, ViaFloat

__all__ = ["ShortMultiplier"]


@dataclass(frozen=True, kw_only=True)
class ShortMultiplier(Rescale):
    """Multiply by the float32 ratio in whole 256ths, and round with ties up."""

    def ratio(self, scales: Sequence[Any], target: Coding, divisor: int = 1) -> Any:
        first, *others = (np.asarray(s, FLOAT32) for s in (*scales, 1 / divisor))
        return reduce(np.multiply, others, first / target.scale)

    def encoder(self, scales: Sequence[Any], target: Coding, divisor: int = 1) -> Map:
        ratio = np.clip(self.ratio(scales, target, divisor), -(2**22), 2**22)
        factor = Resident(np.rint(256 * ratio).astype(INT64))
        seen = tap.point(np.rint(256 * ratio) / 256)

        def encode(steps: Array) -> Array:
            product = astype(seen(steps), INT64) * factor.beside(steps)
            return target.shifted(
                astype(clamp((product + 128) >> 8, *limits(INT32)), INT32)
            )

        return encode


SHORT = DelegatedBytes(
    rule=ShortMultiplier(), otherwise=DoubleRounding(), ratios=(2**-8, 128)
)
"""XNNPACK's way from bytes to bytes of the same type."""

family(
    "quantize",
    "Quantize of floats",
    {"xnnpack": DelegatedBytes(rule=XNNPACK_FLOAT, otherwise=ViaFloat())},
)
family(
    "requantize", "Quantize of codes", {"litert": DoubleRounding(), "xnnpack": SHORT}
)
