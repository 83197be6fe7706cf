"""Decode and encode: ``real = scale * (code - zero_point)``."""

from __future__ import annotations

import numpy as np

from opsapi.arrays import (
    FLOAT32,
    INT32,
    INT64,
    Array,
    DType,
    Resident,
    astype,
    divide,
    dtype_of,
    is_float,
    quietly,
    to_integer,
)
from opsapi.quant.arithmetic import Rule


class Coding:
    """The map between the values of one storage type and real values.

    ``scale`` and ``zero_point`` are host arrays that broadcast against the tensor.
    Floats are their own codes, and ignore both.
    """

    def __init__(self, dtype: DType, scale: Array, zero_point: Array) -> None:
        self.dtype = dtype
        self._shifted = bool(np.any(zero_point))
        narrow = dtype.itemsize < 4 or (dtype == INT32 and not self._shifted)
        self._centered_type = INT32 if narrow else INT64
        self._scale = Resident(np.asarray(scale, FLOAT32))
        self._zero_point = Resident(np.asarray(zero_point, self._centered_type))

    def centered(self, codes: Array) -> Array:
        """Subtract the zero point, in a type that holds every difference."""
        wide = astype(codes, self._centered_type)
        return wide - self._zero_point.beside(codes) if self._shifted else wide

    def scaled(self, steps: Array, real: DType) -> Array:
        """Turn a count of steps into a real value."""
        return astype(steps, real) * astype(self._scale.beside(steps), real)

    @quietly
    def decode(self, codes: Array, real: DType = FLOAT32) -> Array:
        if is_float(self.dtype):
            return astype(codes, real)
        return self.scaled(self.centered(codes), real)

    @quietly
    def encode(self, x: Array, rule: Rule) -> Array:
        """Divide, round, add the zero point and saturate. NaN counts as zero."""
        if is_float(self.dtype):
            return astype(x, self.dtype)
        steps = divide(x, astype(self._scale.beside(x), dtype_of(x)))
        zero_point = self._zero_point.beside(x)
        return to_integer(steps, zero_point, dtype=self.dtype, ties=rule.ties)
