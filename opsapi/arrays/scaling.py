"""Multiplying integers by a binary fraction, exactly."""

from __future__ import annotations

from typing import Any

import numpy as np

from opsapi.arrays.dtypes import INT32, INT64, dtype_of, limits
from opsapi.arrays.libraries import Array, astype
from opsapi.arrays.places import Resident
from opsapi.arrays.primitives import Primitive, clamp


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
        self.low_bits = int(np.min(bits, initial=16))


@Primitive
def scaled(x: Array, /, *, by: Scaling) -> Array:
    """Apply a scaling to integers of up to 48 bits, and saturate to int32."""
    factor, bits, offset, below = (part.beside(x) for part in by.residents)
    if by.minds_sign:
        offset = offset + astype(x < 0, INT64) * (below - offset)
    wide, cut = astype(x, INT64), by.low_bits
    if limits(dtype_of(x))[1] < 2**31:
        result = (wide * factor + offset) >> bits
        return astype(result, INT32) if by.shrinks else saturated(result)
    # The product would overflow, so the lower bits are multiplied on their own.
    wide = clamp(wide, -(2 ** (31 + cut)), 2 ** (31 + cut))
    low = ((wide & (2**cut - 1)) * factor + offset) >> cut
    return saturated(((wide >> cut) * factor + low) >> (bits - cut))


def saturated(x: Array) -> Array:
    return astype(clamp(x, *limits(INT32)), INT32)
