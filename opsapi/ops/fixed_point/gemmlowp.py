"""Functions of fixed-point numbers, rounded at every step as gemmlowp and LiteRT do.

A number is an int16 or an int32 array, and results have the type of the argument. Of
its ``w`` bits, one is the sign and ``integer_bits`` come before the point, so the
code ``x`` stands for ``x / 2**(w - 1 - integer_bits)``. A *fraction* has no integer
bits; its greatest code stands in for 1.
"""

from __future__ import annotations

import math

from opsapi.arrays import (
    INT32,
    INT64,
    Array,
    astype,
    clamp,
    dtype_of,
    limits,
    namespace,
    total,
)
from opsapi.quant.rescaling import high_multiply, rounding_shift


def multiply(a: Array, b: Array | int, /) -> Array:
    """Multiply, with ties up, and saturate. The operands' integer bits add up."""
    if dtype_of(a) == INT32:
        return high_multiply(a, b)
    product = astype(a, INT32) * (b if isinstance(b, int) else astype(b, INT32))
    return astype(clamp((product + 2**14) >> 15, *limits(dtype_of(a))), dtype_of(a))


def saturating_shift(x: Array, bits: int, /) -> Array:
    """Multiply by ``2**bits``: saturating upward, and with ties away downward."""
    if bits <= 0:
        return rounding_shift(x, -bits) if bits else x
    low, high = limits(dtype_of(x))
    shifted = clamp(x, low >> bits, high >> bits) << bits
    return namespace(x).where(x > high >> bits, high, shifted)


def bit_length(x: Array, /) -> Array:
    """Count the bits up to the highest one that is set, in integers from 0 up."""
    length = namespace(x).zeros_like(x)
    for k in reversed(range(_point(x).bit_length())):
        length = length + (astype(x >> length >> 2**k != 0, dtype_of(x)) << k)
    return length + astype(x != 0, dtype_of(x))


def exp_of_negative(x: Array, /, *, integer_bits: int) -> Array:
    """Compute ``exp(x)`` for ``x <= 0``, as a fraction.

    A polynomial covers the last quarter of a unit, and each higher bit of ``-x``
    multiplies the result by a constant.
    """
    xp, point = namespace(x), _point(x) - integer_bits
    quarter = 1 << (point - 2)
    rest = (x & (quarter - 1)) - quarter
    result, quarters = _exp_of_last_quarter(rest << integer_bits), rest - x
    for power in range(-2, min(integer_bits, 5)):
        scaled = multiply(result, _code(math.exp(-(2.0**power)), like=x))
        result = xp.where(quarters & (1 << (point + power)) != 0, scaled, result)
    if integer_bits > 5:
        result = xp.where(x < -32 << point, 0, result)
    return xp.where(x == 0, _code(1, like=x), result)


def one_over_one_plus(x: Array, /) -> Array:
    """Compute ``1 / (1 + x)`` of a fraction from 0 up, as a fraction."""
    return saturating_shift(_two_over_one_plus(x), 1)


def reciprocal(x: Array, /) -> tuple[Array, Array]:
    """Write ``1 / x``, for int32 from 1 up, as ``fraction / 2**bits``."""
    bits = bit_length(x) - 1
    return one_over_one_plus(((x << (30 - bits)) - 2**30) << 1), bits


def logistic(x: Array, /, *, integer_bits: int) -> Array:
    """Compute ``1 / (1 + exp(-x))``, as a fraction."""
    xp = namespace(x)
    upper = one_over_one_plus(exp_of_negative(_negative(x), integer_bits=integer_bits))
    result = xp.where(x > 0, upper, _code(1, like=x) - upper)
    return xp.where(x == 0, _code(0.5, like=x), result)


def tanh(x: Array, /, *, integer_bits: int) -> Array:
    """Compute ``2 / (1 + exp(-2 * x)) - 1``, as a fraction."""
    xp = namespace(x)
    decay = exp_of_negative(_negative(x), integer_bits=integer_bits + 1)
    size = saturating_shift(_two_over_one_plus(decay) - _code(1, 2, like=x), 2)
    return xp.where(x == 0, 0, xp.where(x < 0, -size, size))


def inverse_sqrt(x: Array, /) -> tuple[Array, Array]:
    """Write ``1 / sqrt(x)``, for int32, as ``fraction / 2**bits``, with bits from 0.

    ``rounding_shift(multiply(v, fraction), bits)`` applies it. As in LiteRT, 0 counts
    as 1. Five steps of Newton's method start from 1, with 3 integer bits.
    """
    xp = namespace(x)
    large = xp.maximum(x, 2 + xp.zeros_like(x))
    # Powers of 4 bring it between 2**27 and 2**29.
    pairs = ((31 - bit_length(large)) >> 1) - 1
    scaled = xp.where(pairs < 0, large >> 2, large << (2 * clamp(pairs, 0, 13)))
    half = rounding_shift(scaled >> 1, 1)
    root = xp.full_like(x, _code(1, 3, like=x))
    for _ in range(5):
        cube = saturating_shift(multiply(multiply(root, root), root), 6)
        step = multiply(root, _code(1.5, 3, like=x)) - multiply(half, cube)
        root = saturating_shift(step, 3)
    fraction = multiply(root, _code(math.sqrt(0.5), like=x)) << clamp(pairs - 11, 0, 2)
    return xp.where(x > 1, fraction, _code(1, like=x)), clamp(11 - pairs, 0, 12)


def log(x: Array, /, *, integer_bits: Array | int) -> Array:
    """Compute ``log(x)`` of int32 numbers of at least 1.0, with 5 integer bits.

    It writes ``x`` as ``2**(power / 2) * r``, with ``r`` between √½ and 1. Of the two
    ways to scale it, the one that does not saturate gives the smaller ``r``.
    """
    xp, root = namespace(x), _code(math.sqrt(0.5), like=x)
    length, shorter = bit_length(x), bit_length(multiply(x, root))
    odd = saturating_shift(multiply(x << (31 - length), root), 1)
    even = xp.where(shorter < length, _code(1, like=x), x << (31 - length))
    quarters = xp.maximum(4 * length - 3, 4 * shorter - 1) + 4 * (integer_bits - 31)
    coarse = multiply(quarters << 23, _code(math.log(2), like=x))
    return saturating_shift(coarse + _log_near_one(xp.minimum(odd, even)), 1)


def narrowed_sum(x: Array, /, *, axis: int, most: int) -> tuple[Array, Array | int]:
    """Write a sum of int32 values from 0 to ``most`` as ``int32 * 2**bits``.

    ``bits`` is even, and is 0 unless a runtime's own sum would overflow.
    """
    if most * x.shape[axis] <= limits(INT32)[1]:
        return total(x, axes=(axis,), dtype=INT32), 0
    wide = total(x, axes=(axis,), dtype=INT64)
    bits = (bit_length(wide >> 31) + 1) & -2
    return astype(wide >> bits, INT32), astype(bits, INT32)


def _point(x: Array) -> int:
    """Count the bits of a fraction that come after the point."""
    return 8 * dtype_of(x).itemsize - 1


def _code(real: float, integer_bits: int = 0, /, *, like: Array) -> int:
    nearest = round(real * 2.0 ** (_point(like) - integer_bits))
    return min(nearest, limits(dtype_of(like))[1])


def _negative(x: Array) -> Array:
    return namespace(x).where(x > 0, -x, x)


def _exp_of_last_quarter(x: Array) -> Array:
    """Expand ``exp`` about -1/8 to the fourth power, for a fraction from -1/4 to 0."""
    t = x + _code(1 / 8, like=x)
    square = multiply(t, t)
    higher = rounding_shift(multiply(square, square), 2) + multiply(square, t)
    series = t + rounding_shift(multiply(higher, _code(1 / 3, like=x)) + square, 1)
    centre, (low, high) = _code(math.exp(-1 / 8), like=x), limits(dtype_of(x))
    return clamp(multiply(series, centre), low, high - centre) + centre


def _two_over_one_plus(x: Array) -> Array:
    """Take three steps of Newton's method, with 2 integer bits, from the best line."""
    half = (x >> 1) + _code(0.5, like=x)
    result = multiply(half, _code(-32 / 17, 2, like=x)) + _code(48 / 17, 2, like=x)
    for _ in range(3):
        error = _code(1, 2, like=x) - multiply(half, result)
        result = result + saturating_shift(multiply(result, error), 2)
    return result


def _log_near_one(r: Array) -> Array:
    """Estimate ``log(r * 2**0.25)`` by a rational function, with 6 integer bits."""
    root = 2**0.25
    centre = _code(1 / root, like=r)
    p, q = (r >> 1) + (centre + 1) // 2, (r - centre) << 1
    square = multiply(q, q)
    cubic = multiply(multiply(q, square), _code(11 / 240 * root, like=r))
    inner = (
        q + multiply(square, _code(root / 20, like=r)) + _code(2 / root - root, like=r)
    )
    below = multiply(p, inner) + multiply(q, _code(root / 4, like=r))
    return multiply(rounding_shift(multiply(q, r) + cubic, 6), one_over_one_plus(below))
