"""LiteRT's int16 logistic and tanh, which interpolate in one table of the logistic.

These are plain functions of arrays. Both take int16 codes whose zero point is 0, and
return int16 codes of scale 2**-15.
"""

from __future__ import annotations

import math

import numpy as np

from opsapi.arrays import (
    INT16,
    INT32,
    Array,
    Resident,
    astype,
    clamp,
    lookup,
    namespace,
)
from opsapi.quant.profiles.activation import exponent_near

# Entry i is 65536 * logistic(i / 24), rounded. These entries are one higher.
_RAISED = (
    *(4, 8, 12, 14, 15, 16, 17, 19, 20, 21, 22, 25, 27, 28, 29, 30, 31, 33, 34, 35),
    *(37, 39, 40, 41, 43, 44, 45, 46, 49, 50, 54, 62, 63, 64, 66, 82, 86, 93, 100),
    *(103, 112, 116, 135, 255),
)
_POINTS = np.array(
    [round(65536 / (1 + math.exp(-i / 24))) + (i in _RAISED) for i in range(256)]
)
# An entry and the rise to the next share a word, so that one look-up fetches both.
_SEGMENTS = Resident((np.diff(_POINTS, append=65535) << 16 | _POINTS).astype(INT32))


def logistic(codes: Array, /, *, scale: float) -> Array:
    """Compute the logistic function of ``codes * scale``."""
    xp, position = namespace(codes), _position(codes, scale, exact=(-12,))
    size = xp.abs(position)
    y = xp.where(size < 255 << 9, _interpolated(size, 9), 32767 << 10)
    return astype(xp.where(position < 0, 2**25 + 511 - y, y + 512) >> 10, INT16)


def tanh(codes: Array, /, *, scale: float) -> Array:
    """Compute the tanh of ``codes * scale``, as ``2 * logistic(2 * x) - 1``."""
    xp, position = namespace(codes), _position(codes, scale, exact=(-12, -11))
    y = (_interpolated(xp.abs(position), 8) - 2**23 + 128) >> 8
    return astype(xp.where(position < 0, -y, y), INT16)


def _position(codes: Array, scale: float, exact: tuple[int, ...]) -> Array:
    """Count in units of 1/12288. Scales near these powers of two stand for them."""
    exponent = exponent_near(scale)
    factor, bits = 12288 * (2.0**exponent if exponent in exact else scale), 0
    while factor <= 16383.5 and bits <= 30:
        factor, bits = 2 * factor, bits + 1
    wide = astype(codes, INT32)
    if factor > 32767:  # LiteRT overflows, where all but small codes saturate anyway.
        wide, factor = clamp(wide, -4, 4), min(factor, 2**17)
    return (wide * int(factor) + (1 << bits >> 1)) >> bits


def _interpolated(size: Array, bits: int) -> Array:
    segment = lookup(_SEGMENTS.beside(size), clamp(size >> bits, 0, 255))
    return ((segment & 0xFFFF) << bits) + (size & (2**bits - 1)) * (segment >> 16)
