"""Multiplying integers by a real number in fixed point.

docs/quantization.md derives these. Each is exact in int64, and saturates to int32
where a runtime would overflow.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from opsapi.arrays import (
    INT64,
    Array,
    astype,
    dtype_of,
    is_integer,
)
from opsapi.arrays.scaling import Scaling, saturated, scaled
from opsapi.errors import ArgumentError, ArgumentTypeError

__all__ = [
    "Multiplier",
    "double_rounding",
    "high_multiply",
    "multiplier_and_shift",
    "rounding_shift",
    "single_rounding",
    "wide_rounding",
]


def multiplier_and_shift(real: Any, /) -> tuple[Any, Any]:
    """Write host numbers as ``multiplier * 2**(shift - 31)``.

    The multiplier is rounded, with ties away from zero, and its size is from 2**30 up
    to 2**31. A number under 2**-32 gives (0, 0).
    """
    real = np.asarray(real, np.float64)
    if not np.all(np.isfinite(real)):
        raise ArgumentError(f"a multiplier must be finite but got {real}")
    fraction, shift = np.frexp(np.abs(real))
    size = np.floor(fraction * 2.0**31 + 0.5).astype(INT64)
    carried = size >> 31
    multiplier, shift = np.where(real < 0, -1, 1) * (size >> carried), shift + carried
    multiplier, shift = (np.where(shift < -31, 0, v) for v in (multiplier, shift))
    return (multiplier, shift) if real.ndim else (int(multiplier), int(shift))


class Multiplier:
    """``value * 2**(shift - 31)``: host integers, or arrays of them that broadcast."""

    def __init__(self, value: Any, shift: Any) -> None:
        self.value, self.shift = np.asarray(value, INT64), np.asarray(shift, INT64)
        if np.any(np.abs(self.value) >= 2**31) or np.any(self.shift < -31):
            raise ArgumentError(f"{self} needs a value of 32 bits and a shift from -31")
        # From 2**29 up, all but zero saturates a code of 16 bits anyway.
        self._left, self._right = np.clip(self.shift, 0, 30), np.maximum(-self.shift, 0)
        self._scalings: dict[_Rounding, Scaling] = {}

    @classmethod
    def of(cls, real: Any, /) -> Multiplier:
        return cls(*multiplier_and_shift(real))

    def __repr__(self) -> str:
        return f"Multiplier({self.value}, {self.shift})"

    def _apply(self, x: Array, rounding: _Rounding) -> Array:
        if not is_integer(dtype_of(x)):
            raise ArgumentTypeError(f"fixed point needs integers but got {dtype_of(x)}")
        if rounding not in self._scalings:
            self._scalings[rounding] = rounding(self.value, self._left, self._right)
        return scaled(x, by=self._scalings[rounding])


_Rounding: TypeAlias = Callable[[Any, Any, Any], Scaling]
"""Makes the scaling by a value, and by shifts to the left and to the right."""


def _once(value: Any, left: Any, right: Any) -> Scaling:
    return _half_up(value, 31 - left + right)


def _once_by_16_bits(value: Any, left: Any, right: Any) -> Scaling:
    narrow = np.minimum((value + 2**15) >> 16, 2**15 - 1)
    return _half_up(narrow, np.maximum(15 - left + right, 0))


def _half_up(factor: Any, bits: Any) -> Scaling:
    half = (1 << bits) >> 1
    return Scaling(factor, bits, half, half)


def _twice_up(value: Any, left: Any, right: Any) -> Scaling:
    halves = _both_halves(31 - left, right)
    return Scaling(value, 31 - left + right, halves, halves)


def _twice_away(value: Any, left: Any, right: Any) -> Scaling:
    up = _both_halves(31 - left, right)
    down = up - ((right > 0) << (31 - left))
    offsets = np.where(value < 0, down, up), np.where(value > 0, down, up)
    return Scaling(value, 31 - left + right, *offsets)


def _both_halves(first: Any, second: Any) -> Any:
    """Return the offset that rounds off ``first`` bits and then ``second``, ties up."""
    return ((1 << first) >> 1) + ((1 << second) >> 1 << first)


def high_multiply(a: Array, b: Array | int, /) -> Array:
    """Compute ``floor(a * b / 2**31 + 1/2)`` of int32 values, saturated."""
    product = astype(a, INT64) * (b if isinstance(b, int) else astype(b, INT64))
    return saturated((product + 2**30) >> 31)


def rounding_shift(x: Array, bits: Array | int, /) -> Array:
    """Divide signed integers by ``2**bits``, with ties away from zero.

    ``bits`` is less than their width, and of their type if it is an array.
    """
    mask = ~(-1 << bits)
    sign = x >> (8 * dtype_of(x).itemsize - 1)
    return (x >> bits) + astype((x & mask) > (mask >> 1) - sign, dtype_of(x))


def double_rounding(x: Array, by: Multiplier, /) -> Array:
    """Rescale as gemmlowp does: a `high_multiply`, and then a `rounding_shift`."""
    return by._apply(x, _twice_away)


def twice_up_rounding(x: Array, by: Multiplier, /) -> Array:
    """Rescale as `double_rounding` does, but with the shift's ties going up too."""
    return by._apply(x, _twice_up)


def single_rounding(x: Array, by: Multiplier, /) -> Array:
    """Rescale with one rounding, whose ties go up."""
    return by._apply(x, _once)


def wide_rounding(x: Array, by: Multiplier, /) -> Array:
    """Rescale as LiteRT does 64-bit sums: once, by a multiplier cut to 16 bits."""
    return by._apply(x, _once_by_16_bits)
