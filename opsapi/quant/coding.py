"""Decode and encode: ``real = scale * (code - zero_point)``."""

from __future__ import annotations

import numpy as np

from opsapi.arrays import (
    FLOAT32,
    FLOAT64,
    INT16,
    INT32,
    INT64,
    Array,
    DType,
    Resident,
    Ties,
    astype,
    clamp,
    divide,
    dtype_of,
    is_float,
    is_integer,
    limits,
    quietly,
    to_integer,
)
from opsapi.errors import ArgumentError


@quietly
def stored(value: float, dtype: DType) -> Array:
    """Return a number as a host array of a type with no scale, which must hold it."""
    if is_float(dtype):
        return np.asarray(value, FLOAT64).astype(dtype)
    low, high = limits(dtype)
    if not (low <= value <= high and value == int(value)):
        raise ArgumentError(
            f"{dtype} with no scale cannot hold {value}; give a whole number from "
            f"{int(low)} to {int(high)}"
        )
    return np.asarray(int(value), dtype)


class Coding:
    """The map between the values of one storage type and real values.

    ``scale`` and ``zero_point`` are host arrays that broadcast against the tensor.
    Floats are their own codes, and ignore both.
    """

    def __init__(self, dtype: DType, scale: Array, zero_point: Array) -> None:
        self.dtype = dtype
        self.holds_large_integers = is_integer(dtype) and dtype.itemsize >= 4
        self._shifted = bool(np.count_nonzero(zero_point))
        narrow = dtype.itemsize < 4 or (dtype == INT32 and not self._shifted)
        self.scale = np.asarray(scale, FLOAT32)
        self.zero_point = np.asarray(zero_point, INT32 if narrow else INT64)
        self._scale, self._zero_point = Resident(self.scale), Resident(self.zero_point)

    def centered(self, codes: Array) -> Array:
        """Subtract the zero point, in int32 or, if that could wrap, in int64."""
        wide = astype(codes, self.zero_point.dtype)
        return wide - self._zero_point.beside(codes) if self._shifted else wide

    def steps(self, codes: Array) -> Array:
        """Subtract the zero point, in the narrowest type that holds the difference."""
        if not self._shifted:
            return codes
        if self.dtype.itemsize > 1:
            return self.centered(codes)
        return astype(codes, INT16) - astype(self._zero_point.beside(codes), INT16)

    @quietly
    def decode(self, codes: Array, real: DType = FLOAT32) -> Array:
        if is_float(self.dtype):
            return astype(codes, real)
        scale = astype(self._scale.beside(codes), real)
        return astype(self.centered(codes), real) * scale

    @quietly
    def encode(self, x: Array, ties: Ties = "away") -> Array:
        """Divide, round, add the zero point and saturate. NaN counts as zero."""
        if is_float(self.dtype):
            return astype(x, self.dtype)
        return self.rounded(divide(x, astype(self._scale.beside(x), dtype_of(x))), ties)

    def rounded(self, steps: Array, ties: Ties) -> Array:
        """Round a float count of steps, add the zero point, and saturate."""
        zero_point = self._zero_point.beside(steps)
        return to_integer(steps, zero_point, dtype=self.dtype, ties=ties)

    def rounded_after_shift(self, steps: Array) -> Array:
        """Add the zero point to host floats first, and then round with ties to even."""
        zero_point = self.zero_point.astype(steps.dtype)
        return self.rounded(np.rint(steps + zero_point) - zero_point, "even")

    def shifted(self, steps: Array) -> Array:
        """Add the zero point to an int32 count of steps, and saturate."""
        zero_point, (low, high) = self._zero_point.beside(steps), limits(self.dtype)
        if self.holds_large_integers:
            return astype(
                clamp(astype(steps, INT64) + zero_point, low, high), self.dtype
            )
        inside = clamp(steps, low - zero_point, high - zero_point)
        return astype(inside + zero_point, self.dtype)
