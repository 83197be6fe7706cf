"""exp and log in float64, from operations that round alike in every library.

They are good to a few ulp, for results and arguments of about the range of float32.
Quantized operators use them where no table would serve.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from opsapi.arrays import (
    FLOAT64,
    INT32,
    Array,
    Resident,
    astype,
    clamp,
    divide,
    lookup,
    namespace,
)
from opsapi.arrays.special import horner

_REACH = 256
_POWERS_OF_TWO = Resident(np.ldexp(1.0, np.arange(-_REACH, _REACH + 1)))
# log(2) in two parts, of which the first has exact multiples.
_LOG_2 = 0.693145751953125, 1.4286068203094173e-06


def exp(x: Array, /) -> Array:
    """Compute ``exp(x)``, with ``x`` limited to ±177."""
    xp = namespace(x)
    x = clamp(astype(x, FLOAT64), -177.0, 177.0)
    k = xp.round(xp.where(xp.isnan(x), 0.0, x) * math.log2(math.e))
    rest = (x - k * _LOG_2[0]) - k * _LOG_2[1]
    series = polynomial(rest, [1 / math.factorial(n) for n in range(14)])
    return series * lookup(_POWERS_OF_TWO.beside(x), astype(k, INT32) + _REACH)


def log(x: Array, /) -> Array:
    """Compute ``log(x)``, with ``x`` limited to between 2**-255 and 2**255."""
    rest, k = split(x, least=math.sqrt(0.5))
    s = divide(rest - 1, rest + 1)  # log(rest) is 2 * atanh(s).
    series = s * polynomial(s * s, [2 / (2 * n + 1) for n in range(11)])
    return k * _LOG_2[0] + (k * _LOG_2[1] + series)


def split(x: Array, /, *, least: float) -> tuple[Array, Array]:
    """Write ``x`` as ``rest * 2**k`` in float64, with ``least <= rest < 2 * least``."""
    xp = namespace(x)
    rest = clamp(astype(x, FLOAT64), 2.0 ** (1 - _REACH), 2.0 ** (_REACH - 1))
    rest, k = rest * 2.0**_REACH, xp.full_like(rest, -float(_REACH))
    for bits in (2**n for n in reversed(range(_REACH.bit_length()))):
        large = rest >= 2.0**bits * least
        rest, k = xp.where(large, rest * 2.0**-bits, rest), xp.where(large, k + bits, k)
    return rest, k


def polynomial(x: Array, coefficients: Sequence[float]) -> Array:
    """Evaluate with every step rounded. The constant term comes first."""
    return horner.portable(x, coefficients=coefficients[::-1])
