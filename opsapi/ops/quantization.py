"""Conversions between types, and between real values and codes."""

from __future__ import annotations

import math
from numbers import Real
from typing import Any

import numpy as np

from opsapi.arrays import (
    BOOL,
    FLOAT32,
    Array,
    DType,
    as_dtype,
    astype,
    checks,
    clamp,
    divide,
    dtype_of,
    filled,
    is_float,
    is_integer,
    limits,
    namespace,
    nearest,
    pointwise,
    quietly,
    widest_float,
    working_type,
)
from opsapi.errors import ArgumentError, ArgumentTypeError
from opsapi.ops.common import operator, reals
from opsapi.quant import TensorInfo

__all__ = ["cast", "dequantize", "fake_quantize", "quantize"]


@operator
def quantize(
    x: Array, /, *, dtype: Any, scale: Any, zero_point: Any = 0, axis: int | None = None
) -> Array:
    """Compute ``round(x / scale) + zero_point`` in float32, saturated to ``dtype``.

    Ties round away from zero, and NaN gives the zero point. With ``axis``,
    ``scale`` and ``zero_point`` are sequences along it.
    """
    return _described(x, dtype, scale, zero_point, axis).quantize(x)


@operator
def dequantize(
    codes: Array, /, *, scale: Any, zero_point: Any = 0, axis: int | None = None
) -> Array:
    """Compute ``scale * (codes - zero_point)`` as float32.

    With ``axis``, ``scale`` and ``zero_point`` are sequences along it.
    """
    return _described(codes, None, scale, zero_point, axis).dequantize(codes)


def _described(
    x: Array, dtype: Any, scale: Any, zero_point: Any, axis: int | None
) -> TensorInfo:
    if scale is None:
        raise ArgumentTypeError("scale must be a number or a sequence but got None")
    dtype = dtype_of(x) if dtype is None else dtype
    return TensorInfo(x.shape, dtype, scale=scale, zero_point=zero_point, axis=axis)


@operator
def fake_quantize(
    x: Array,
    /,
    *,
    lower: float = -6.0,
    upper: float = 6.0,
    bits: int = 8,
    codes: bool = False,
) -> Array:
    """Round to the nearest of ``2**bits`` even levels from ``lower`` to ``upper``.

    As in LiteRT, the levels move by up to half a step, so that one is 0, and ties go
    up. With ``codes`` the result is Arm NN's instead: the level's number, as a float,
    ``round(x / step) + trunc(-lower / step)``, with ties away from zero.
    """
    step, last = level_step(lower, upper, bits), 2**bits - 1
    low, high = np.float32(lower), np.float32(upper)
    if checks.flag("codes", codes):
        real, divisor = reals(x, step)
        offset = float(np.trunc(-low * np.float32(last) / (high - low)))
        level = nearest(divide(real, divisor), ties="away") + offset
        return astype(clamp(level, 0.0, float(last)), dtype_of(x))
    zero = np.float32(min(nearest(-low / step, ties="away"), last))
    real, low, high, size, inverse = reals(
        x, -zero * step, (last - zero) * step, step, 1 / step
    )
    level = nearest((clamp(real, low, high) - low) * inverse, ties="away")
    return astype(level * size + low, dtype_of(x))


@quietly
def level_step(lower: float, upper: float, bits: int) -> np.float32:
    """Check the range of `fake_quantize`, and return the distance of its levels."""
    if not 2 <= checks.integer("bits", bits) <= 16:
        raise ArgumentError(f"bits must be from 2 to 16 but got {bits}")
    if not (isinstance(lower, Real) and isinstance(upper, Real)):
        raise ArgumentTypeError(f"needs two numbers but got {lower!r} and {upper!r}")
    step = (np.float32(upper) - np.float32(lower)) / np.float32(2**bits - 1)
    if not (lower <= 0 <= upper and 1e-37 < step < 1e32):
        raise ArgumentError(
            "needs a finite range that holds 0 and more, lower <= 0 <= upper, but got "
            f"{lower} and {upper}"
        )
    return step


@operator
def cast(x: Array, /, *, dtype: Any) -> Array:
    """Convert to ``dtype``, with the same result in every library.

    A float goes to an integer toward zero, and saturates; NaN gives 0. An integer
    wraps into a narrower one. Floats are rounded to nearest, with ties to even. All
    but zero is True.
    """
    xp, source, dtype = namespace(x), dtype_of(x), as_dtype(dtype)
    if source == dtype:
        return xp.asarray(x, copy=True)
    x = astype(x, working_type(source))
    if dtype == BOOL:
        return x != 0
    if is_float(source) and is_integer(dtype):
        return _truncated(x, dtype=dtype)
    if dtype != working_type(dtype):
        large = source.itemsize >= 4 and source != FLOAT32
        x = _off_ties(astype(x, widest_float(x)), half=dtype) if large else x
        x = astype(x, FLOAT32)
    return astype(x, dtype)


@pointwise
def _truncated(x: Array, *, dtype: DType) -> Array:
    xp, (low, high) = namespace(x), limits(dtype)
    last = float(np.nextafter(dtype_of(x).type(high + 1), 0))
    inside = xp.where(xp.isnan(x), filled((), 0, like=x), clamp(x, float(low), last))
    whole = astype(inside, dtype)
    if last >= high:
        return whole
    return xp.where(x > last, filled((), high, like=whole), whole)


@pointwise
def _off_ties(x: Array, *, half: DType) -> Array:
    """Round to float32, but not onto a tie of ``half``, which would round again."""
    xp, single = namespace(x), astype(x, FLOAT32)
    wide = astype(single, dtype_of(x))

    def rounded(y: Array) -> Array:
        return astype(astype(astype(y, FLOAT32), half), dtype_of(x))

    mirrored = 2 * wide - rounded(wide)
    tie = (mirrored != wide) & (rounded(mirrored) == mirrored) & (x != wide)
    toward = astype((x - wide) * math.inf, FLOAT32)
    return xp.where(tie, xp.nextafter(single, toward), single)
