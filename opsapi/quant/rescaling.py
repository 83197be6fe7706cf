"""Multiplying integers by a real number in fixed point.

docs/quantization.md derives these. Each is exact in int64, and saturates to int32
where a runtime would overflow.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from opsapi.arrays import (
    INT32,
    INT64,
    Array,
    Resident,
    astype,
    clamp,
    dtype_of,
    is_integer,
    limits,
)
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
        left, right = np.clip(self.shift, 0, 30), np.maximum(-self.shift, 0)
        narrow = np.minimum((self.value + 2**15) >> 16, 2**15 - 1)
        self._high = _Product(self.value, 31 - left)
        self._right = Resident(right.astype(INT32))
        self._single = _Product(self.value, 31 - left + right)
        self._wide = _Product(narrow, np.maximum(15 - left + right, 0))

    @classmethod
    def of(cls, real: Any, /) -> Multiplier:
        return cls(*multiplier_and_shift(real))

    def __repr__(self) -> str:
        return f"Multiplier({self.value}, {self.shift})"


class _Product:
    """``floor(x * factor / 2**bits + 1/2)``, saturated to int32."""

    def __init__(self, factor: Any, bits: Any) -> None:
        self._factor, self._bits = Resident(factor), Resident(bits)
        self._half = Resident((1 << bits) >> 1)
        self._shrinks = bool(np.all(np.abs(factor) < 1 << bits))
        # An x of 48 bits is multiplied in two parts, of which the lower has these.
        self._low_bits = int(min(np.min(bits, initial=16), 16))

    def __call__(self, x: Array) -> Array:
        if not is_integer(dtype_of(x)):
            raise ArgumentTypeError(f"fixed point needs integers but got {dtype_of(x)}")
        factor, bits, half = (
            r.beside(x) for r in (self._factor, self._bits, self._half)
        )
        wide, cut = astype(x, INT64), self._low_bits
        if limits(dtype_of(x))[1] < 2**31:
            result = (wide * factor + half) >> bits
            return astype(result, INT32) if self._shrinks else _saturated(result)
        wide = clamp(wide, -(2 ** (31 + cut)), 2 ** (31 + cut))
        low = ((wide & (2**cut - 1)) * factor + half) >> cut
        return _saturated(((wide >> cut) * factor + low) >> (bits - cut))


def _saturated(x: Array) -> Array:
    return astype(clamp(x, *limits(INT32)), INT32)


def high_multiply(a: Array, b: Array | int, /) -> Array:
    """Compute ``floor(a * b / 2**31 + 1/2)`` of int32 values, saturated."""
    product = astype(a, INT64) * (b if isinstance(b, int) else astype(b, INT64))
    return _saturated((product + 2**30) >> 31)


def rounding_shift(x: Array, bits: Array | int, /) -> Array:
    """Divide signed integers by ``2**bits``, with ties away from zero.

    ``bits`` is less than their width, and of their type if it is an array.
    """
    mask = ~(-1 << bits)
    sign = x >> (8 * dtype_of(x).itemsize - 1)
    return (x >> bits) + astype((x & mask) > (mask >> 1) - sign, dtype_of(x))


def double_rounding(x: Array, by: Multiplier, /) -> Array:
    """Rescale as gemmlowp does: a `high_multiply`, and then a `rounding_shift`."""
    high = by._high(x)
    return rounding_shift(high, by._right.beside(x)) if np.any(by.shift < 0) else high


def single_rounding(x: Array, by: Multiplier, /) -> Array:
    """Rescale with one rounding, whose ties go up."""
    return by._single(x)


def wide_rounding(x: Array, by: Multiplier, /) -> Array:
    """Rescale as LiteRT does 64-bit sums: once, by a multiplier cut to 16 bits."""
    return by._wide(x)
