"""Multiplying integers by a binary fraction, exactly."""

from __future__ import annotations

from typing import Any

import numpy as np

from opsapi.arrays.dtypes import INT32, INT64, dtype_of, limits
from opsapi.arrays.libraries import Array, astype
from opsapi.arrays.places import Resident
from opsapi.arrays.primitives import Primitive, clamp

_BLOCK = 8192


class Scaling:
    """``floor((x * factor + offset) / 2**bits)``, in host integers that broadcast.

    Where ``x`` is negative, the offset is ``below``. The factor has 32 bits, and the
    offsets are smaller than ``2**bits``, which is at most ``2**62``.
    """

    def __init__(self, factor: Any, bits: Any, offset: Any, below: Any) -> None:
        self.parts = [np.asarray(p, INT64) for p in (factor, bits, offset, below)]
        self.residents = list(map(Resident, self.parts))
        self.minds_sign = bool(np.any(offset != below))
        self.shrinks = bool(np.all(np.abs(factor) < 1 << self.parts[1]))
        cut = np.minimum(self.parts[1], 16)
        self.low_bits = Resident(cut if np.any(cut < 16) else np.asarray(16, INT64))


@Primitive
def scaled(x: Array, /, *, by: Scaling) -> Array:
    """Apply a scaling to integers of up to 48 bits, and saturate to int32."""
    factor, bits, offset, below = (part.beside(x) for part in by.residents)
    if by.minds_sign:
        offset = offset + astype(x < 0, INT64) * (below - offset)
    wide = astype(x, INT64)
    if limits(dtype_of(x))[1] < 2**31:
        result = (wide * factor + offset) >> bits
        return astype(result, INT32) if by.shrinks else saturated(result)
    # The product would overflow, so the lower bits are multiplied on their own.
    cut = by.low_bits.beside(x)
    wide = clamp(wide, -(2**31 << cut), 2**31 << cut)
    low = ((wide & ((1 << cut) - 1)) * factor + offset) >> cut
    return saturated(((wide >> cut) * factor + low) >> (bits - cut))


@scaled.on("numpy")
def _scaled_in_blocks(x: Array, /, *, by: Scaling) -> Array:
    # Whole arrays of int64 would leave the cache, and be fetched anew for each step.
    by_channel = all(part.shape in ((), x.shape[-1:]) for part in by.parts)
    if not (by.shrinks and by_channel and x.dtype == INT32 and x.size > _BLOCK):
        return scaled.portable(x, by=by)
    shape = -(-_BLOCK // x.shape[-1]), x.shape[-1]
    factor, bits, offset, below = (np.broadcast_to(p, shape).ravel() for p in by.parts)
    flat, result, lower = x.ravel(), np.empty(x.size, INT32), below - offset
    for start in range(0, x.size, factor.size):
        wide = flat[start : start + factor.size].astype(INT64)
        count, negative = wide.size, wide >> 63
        wide *= factor[:count]
        wide += offset[:count]
        if by.minds_sign:
            wide += negative & lower[:count]
        wide >>= bits[:count]
        result[start : start + count] = wide
    return result.reshape(x.shape)


def saturated(x: Array) -> Array:
    return astype(clamp(x, *limits(INT32)), INT32)
