"""The float32 exp and log of glibc 2.36, which LiteRT's optimized kernels call.

Both are a cubic in float64 about the nearest entry of a small table. About one result
in a thousand is not the correctly rounded one, which is enough to move a code.
"""

from __future__ import annotations

import math

import numpy as np

from opsapi.arrays import (
    FLOAT32,
    FLOAT64,
    INT32,
    Array,
    Resident,
    astype,
    lookup,
    namespace,
)
from opsapi.ops.reproducible import polynomial, split

_EXP2_SERIES = (1, 0.6931471806916203, 0.2402284522445722, 0.05550361559341535)
_LOG_SERIES = (1, -0.4999997485802103, 0.333456765744066, -0.25089342214237154)
_INVERSES = (
    1.398907162146528, 1.3403141896637998, 1.286432210124115, 1.2367150214269895,
    1.1906977166711752, 1.1479821020556429, 1.1082251448272158, 1.0711297413057381,
    1.036437278977283, 1.0, 0.9492859795739057, 0.8951049428609004,
    0.8476821620351103, 0.8050314851692001, 0.7664671008843108, 0.731428603316328,
)  # fmt: skip
_INVERSE, _LOG = Resident(_INVERSES), Resident([-math.log(v) for v in _INVERSES])
_LEAST = 179 / 256


def expf(x: Array, /) -> Array:
    """Compute ``exp`` of host float32 values of at most 0."""
    power = np.maximum(x.astype(FLOAT64), -200) * math.log2(math.e)
    entry = np.round(power * 32) / 32
    return (np.exp2(entry) * polynomial(power - entry, _EXP2_SERIES)).astype(FLOAT32)


def logf(x: Array, /) -> Array:
    """Compute ``log`` of positive float32 values, in any library."""
    rest, power = split(x, least=_LEAST)
    # Each entry serves 2**19 floats, which are twice as far apart from 1 up.
    place = namespace(x).where(rest < 1, rest * 32, rest * 16 + 16) - 32 * _LEAST
    entry = astype(place, INT32)
    excess = rest * lookup(_INVERSE.beside(x), entry) - 1
    coarse = lookup(_LOG.beside(x), entry) + power * math.log(2)
    return astype(coarse + excess * polynomial(excess, _LOG_SERIES), FLOAT32)
