"""From floats to integers, the same way in every library."""

from __future__ import annotations

from typing import Literal, TypeAlias

import numpy as np

from opsapi.arrays.dtypes import INT32, INT64, DType, dtype_of, limits
from opsapi.arrays.libraries import Array, astype, filled, namespace
from opsapi.arrays.pieces import pointwise
from opsapi.arrays.primitives import Primitive, clamp

Ties: TypeAlias = Literal["away", "even"]
TIES: tuple[Ties, ...] = ("away", "even")


def nearest(x: Array, /, *, ties: Ties) -> Array:
    """Round to whole floats, with ties away from zero or to the even one."""
    xp = namespace(x)
    if ties == "even":
        return xp.round(x)
    # Adding one half would carry the float just under 0.5 up to 1. Adding that float
    # instead is right for every input: at a tie, the sum itself rounds up.
    under_half = float(np.nextafter(dtype_of(x).type(0.5), 0))
    return xp.trunc(x + xp.copysign(filled((), under_half, like=x), x))


@Primitive
def to_integer(x: Array, offset: Array, /, *, dtype: DType, ties: Ties) -> Array:
    """Compute ``nearest(x) + offset``, saturated to ``dtype``. NaN counts as zero.

    ``offset`` is int32. For a 32-bit ``dtype`` it is int64, or an int32 zero, and for
    a 64-bit one it is zero.
    """
    xp, (low, high) = namespace(x, offset), limits(dtype)
    x = xp.where(xp.isnan(x), filled((), 0, like=x), x)
    if dtype.itemsize < 4:
        shift = astype(offset, dtype_of(x))
        whole = nearest(clamp(x, low - shift, high - shift), ties=ties)
        return astype(astype(whole, INT32) + offset, dtype)
    # float32 cannot hold the ends of int32, so this saturates among integers.
    if dtype.itemsize == 4 and dtype_of(offset) == INT64:
        whole = astype(nearest(clamp(x, -(2.0**33), 2.0**33), ties=ties), INT64)
        return astype(clamp(whole + offset, low, high), dtype)
    x, last = nearest(x, ties=ties), float(np.nextafter(dtype_of(x).type(high + 1), 0))
    whole = astype(clamp(x, float(low), last), dtype)
    return xp.where(x > last, filled((), high, like=whole), whole)


@to_integer.on("numpy")
@pointwise
def _in_fewer_steps(x: Array, offset: Array, /, *, dtype: DType, ties: Ties) -> Array:
    if dtype.itemsize > 2 or not x.ndim or x.itemsize < 4:
        return to_integer.portable(x, offset, dtype=dtype, ties=ties)
    (low, high), shift = limits(dtype), offset.astype(x.dtype)
    inside = x.clip(low - shift, high - shift)
    np.copyto(inside, 0, where=np.isnan(inside))
    if ties == "even":
        return (np.rint(inside) + shift).astype(dtype)
    halves = (inside * 2).astype(INT32)  # An odd count of them rounds outward.
    return (((halves + (halves >> 31) + 1) >> 1) + offset).astype(dtype)
