"""Reading stored bytes as another type."""

from __future__ import annotations

from functools import reduce
from operator import or_
from typing import Any

from opsapi.arrays import BOOL, Array, DType, as_dtype, astype, dtype_of, namespace
from opsapi.arrays.bits import reinterpret
from opsapi.errors import ArgumentError, ArgumentTypeError
from opsapi.ops.common import operator

__all__ = ["bitcast"]


@operator
def bitcast(x: Array, /, *, dtype: Any) -> Array:
    """Read the bits of ``x`` as ``dtype``.

    A narrower type adds a last axis of the parts, the least significant first. A wider
    one takes such an axis away.
    """
    xp, source, dtype = namespace(x), dtype_of(x), as_dtype(dtype)
    if BOOL in (source, dtype):
        raise ArgumentTypeError("bool has no defined bits; cast it to uint8")
    bits = reinterpret(x, dtype=_signed(source))
    if dtype.itemsize < source.itemsize:
        shifts = range(0, 8 * source.itemsize, 8 * dtype.itemsize)
        bits = xp.stack([astype(bits >> k, _signed(dtype)) for k in shifts], axis=-1)
    elif dtype.itemsize > source.itemsize:
        bits = _joined(bits, dtype)
    return xp.asarray(reinterpret(bits, dtype=dtype), copy=True)


def _signed(dtype: DType) -> DType:
    return as_dtype(f"int{8 * dtype.itemsize}")


def _joined(parts: Array, dtype: DType) -> Array:
    width = 8 * dtype_of(parts).itemsize
    count = 8 * dtype.itemsize // width
    if tuple(parts.shape[-1:]) != (count,):
        raise ArgumentError(
            f"needs a last axis of the {count} parts of each {dtype}, but got shape "
            f"{tuple(parts.shape)}"
        )
    wide = astype(parts, _signed(dtype)) & (2**width - 1)
    return reduce(or_, (wide[..., k] << k * width for k in range(count)))
