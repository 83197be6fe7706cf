"""Rules that no runtime follows, and hand-written kernels often do."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from opsapi.arrays import INT32, INT64, Array, Resident, astype, clamp, limits
from opsapi.quant import (
    FixedPoint,
    FloatMultiplier,
    Multiplier,
    Rescale,
    single_rounding,
)
from opsapi.quant.coding import Coding
from opsapi.quant.rules import Map, Precision


@dataclass(frozen=True, kw_only=True)
class Truncation(FixedPoint):
    """Shift the 64-bit product with no rounding: down, or ``to_zero``."""

    to_zero: bool = False

    def multiply(self, x: Array, by: Multiplier) -> Array:
        value, bits = Resident(by.value), Resident(np.clip(31 - by.shift, 0, 62))
        product, shift = astype(x, INT64) * value.beside(x), bits.beside(x)
        if self.to_zero:
            product = product + ((product >> 63) & ~(-1 << shift))
        return astype(clamp(product >> shift, *limits(INT32)), INT32)


@dataclass(frozen=True, kw_only=True)
class PlainShift(FixedPoint):
    """`DoubleRounding` whose shift has ties go up or, unless it ``rounds``, floors."""

    rounds: bool = True

    def multiply(self, x: Array, by: Multiplier) -> Array:
        high = single_rounding(x, Multiplier(by.value, np.maximum(by.shift, 0)))
        power = Multiplier(2**30, np.minimum(by.shift, 0) + 1)
        return (single_rounding if self.rounds else Truncation().multiply)(high, power)


@dataclass(frozen=True, kw_only=True)
class StoredFloat(FloatMultiplier):
    """`FloatMultiplier` whose ratio is worked out in float64, and then stored."""

    precision: Precision = "float32"

    def ratio(self, scales: Sequence[Any], target: Coding, divisor: int = 1) -> Any:
        return FloatMultiplier().ratio(scales, target, divisor).astype(self.precision)


@dataclass(frozen=True, kw_only=True)
class NarrowSum(Rescale):
    """Hold the sum in so many ``bits``, and rescale that by ``rule``."""

    rule: Rescale
    bits: int
    saturates: bool = False

    def encoder(self, scales: Sequence[Any], target: Coding, divisor: int = 1) -> Map:
        encode = self.rule.encoder(scales, target, divisor)
        return lambda sums: encode(narrowed(sums, self.bits, self.saturates))


def narrowed(sums: Array, bits: int, saturates: bool) -> Array:
    """Saturate or wrap integers to a width of at most 32 bits."""
    half = 2 ** (bits - 1)
    if saturates:
        return astype(clamp(sums, -half, half - 1), INT32)
    return astype(((astype(sums, INT64) + half) & (2 * half - 1)) - half, INT32)
