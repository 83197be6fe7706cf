"""Exponentials, logarithms and their kin, from arithmetic alone, to within 4 ulp.

Each reduces its argument to a short interval and sums a series there, so it
vectorizes, and needs no math library on any target.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from decimal import Context, Decimal
from functools import cache, wraps
from typing import Any

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from opsapi.arrays import FLOAT32, FLOAT64, INT32, DType, is_float
from opsapi.compiler import graph
from opsapi.compiler.trace import elementwise as xp
from opsapi.compiler.trace.array import Tracer, bitcast, lift
from opsapi.compiler.trace.elementwise import (
    Function,
    apply,
    bits_of,
    cast,
    elementwise,
    usually,
    where,
)
from opsapi.errors import TraceError


def in_float64(function: Function) -> Function:
    """Compute in float64 whatever the type, which hides the roundings on the way."""

    @elementwise("f")
    @wraps(function)
    def widened(*operands: Tracer) -> Tracer:
        return function(*(cast(x, FLOAT64) for x in operands))

    return widened


def polynomial(x: Tracer, coefficients: Sequence[float]) -> Tracer:
    """Evaluate ``c[0] + c[1] * x + ...``."""
    result: Any = coefficients[-1]
    for coefficient in reversed(coefficients[:-1]):
        result = apply("muladd", result, x, coefficient)
    return result


def looked_up(table: Any, picks: Tracer) -> Tracer:
    picks = xp.clip(cast(picks, INT32), 0, len(table) - 1)
    return Tracer(graph.lookup(lift(table), picks.node))


def head(x: Tracer) -> Tracer:
    """Keep the first 26 bits of a float64, so that the product of two is exact."""
    return bitcast(bits_of(x) & -(1 << 27), FLOAT64)


def _log_in_two_parts(value: float, bits: int) -> tuple[float, float]:
    """Split a logarithm into a multiple of ``2**-bits``, and the rest."""
    precise = Context(prec=40)
    exact = precise.ln(Decimal(value))
    coarse = round(float(exact) * 2**bits) / 2**bits
    return coarse, float(precise.subtract(exact, Decimal(coarse)))


# A multiple of the first part by any exponent of the type is exact.
_LN2 = {FLOAT32: _log_in_two_parts(2, 15), FLOAT64: _log_in_two_parts(2, 36)}


def _reduced(x: Tracer, tail: Tracer | None = None) -> tuple[Tracer, Tracer]:
    """Return a whole ``k`` and a small ``r`` with ``x + tail == k * log(2) + r``."""
    info = np.finfo(x.dtype)
    x = xp.clip(x, (info.minexp - info.nmant - 2) * 0.7, info.maxexp * 0.7)
    # Adding this pushes the fraction out of the significand.
    shifter = cast(1.5 * 2.0**info.nmant, x.dtype)
    k = apply("muladd", x, math.log2(math.e), shifter) - shifter
    coarse, fine = _LN2[x.dtype]
    r = apply("muladd", k, -fine, apply("muladd", k, -coarse, x))
    return k, r if tail is None else r + tail


@cache
def _series(dtype: DType) -> list[float]:
    """Return the coefficients of ``(exp(r) - 1 - r) / r**2``."""
    taylor = [1 / math.factorial(n) for n in range(2, 14)]
    if dtype == FLOAT64:
        return taylor
    # Cut as a Chebyshev series, it needs one term fewer.
    series = Polynomial(taylor).convert([-0.35, 0.35], Chebyshev).cutdeg(4)
    return list(map(float, series.convert(kind=Polynomial).coef))


def _exp(x: Tracer, tail: Tracer | None = None) -> Tracer:
    k, r = _reduced(x, tail)
    return apply("ldexp", polynomial(r, [1, 1, *_series(x.dtype)]), k)


@elementwise("f")
def exp(x: Tracer) -> Tracer:
    return _exp(x)


@elementwise("f")
def expm1(x: Tracer) -> Tracer:
    k, r = _reduced(xp.maximum(x, -50))
    q = apply("muladd", polynomial(r, _series(x.dtype)), r * r, r)
    rest = 1 - apply("ldexp", cast(1, x.dtype), -k)
    return where(x == 0, x, apply("ldexp", q + rest, k))


def _decomposed(x: Tracer) -> tuple[Tracer, Tracer]:
    """Return ``e`` and ``m`` such that ``x == 2**e * m``, with m within √2 of 1."""
    info = np.finfo(x.dtype)
    subnormal = x < float(info.tiny)
    bits = bits_of(where(subnormal, x * 2.0**info.nmant, x))
    e = (bits - bits_of(cast(math.sqrt(0.5), x.dtype))) >> info.nmant
    m = bitcast(bits - (e << info.nmant), x.dtype)
    return cast(cast(where(subnormal, e - info.nmant, e), INT32), x.dtype), m


def _odd_series(s: Tracer, terms: int) -> Tracer:
    """Return ``2 * atanh(s) / s - 2``."""
    return s * s * polynomial(s * s, [2 / (2 * n + 3) for n in range(terms)])


def _logarithm(x: Tracer, of_two: tuple[float, float], of_e: float) -> Tracer:
    e, m = _decomposed(x)
    f = m - 1
    s = f / (m + 1)  # log(m) is 2 * atanh(s), and 2 * s is f - s * f.
    log_m = f - s * (f - _odd_series(s, 4 if x.dtype == FLOAT32 else 10))
    result = e * of_two[0] + (e * of_two[1] + log_m * of_e)
    special = where(x == 0, -math.inf, where(x < 0, math.nan, x))
    return where((x > 0) & (x < math.inf), result, special)


@elementwise("f")
def log(x: Tracer) -> Tracer:
    return _logarithm(x, _LN2[x.dtype], 1)


@elementwise("f")
def log2(x: Tracer) -> Tracer:
    return _logarithm(x, (1, 0), math.log2(math.e))


@elementwise("f")
def log10(x: Tracer) -> Tracer:
    return _logarithm(x, (math.log10(2), 0), math.log10(math.e))


@elementwise("f")
def log1p(x: Tracer) -> Tracer:
    u = 1 + x
    lost = where((u > 0) & (u < math.inf), (x - (u - 1)) / u, 0)
    return where(x == 0, x, log(u) + lost)


@in_float64
def logaddexp(a: Tracer, b: Tracer) -> Tracer:
    distance = where(a == b, 0, abs(a - b))  # Equal infinities have no difference.
    return xp.maximum(a, b) + log1p(exp(-distance))


@elementwise("f")
def tanh(x: Tracer) -> Tracer:
    t = expm1(2 * xp.minimum(abs(x), 20))
    return xp.copysign(t / (t + 2), x)


def _half_exp(x: Tracer) -> Tracer:
    root = exp(x / 2)
    return 0.5 * root * root


@elementwise("f")
def sinh(x: Tracer) -> Tracer:
    t = expm1(abs(x))
    return xp.copysign(where(abs(x) < 80, (t + t / (t + 1)) / 2, _half_exp(abs(x))), x)


@elementwise("f")
def cosh(x: Tracer) -> Tracer:
    t = exp(abs(x))
    return where(abs(x) < 80, (t + 1 / t) / 2, _half_exp(abs(x)))


def _log_of_sum(x: Tracer, excess: Tracer) -> Tracer:
    """Return ``log1p(excess)``, which for large ``x`` is ``log(2 * x)``."""
    large = x > 1e17
    return log1p(where(large, x, excess)) + where(large, math.log(2), 0.0)


@elementwise("f")
def asinh(x: Tracer) -> Tracer:
    excess = abs(x) + x * x / (1 + xp.sqrt(1 + x * x))
    return xp.copysign(_log_of_sum(abs(x), excess), x)


@elementwise("f")
def acosh(x: Tracer) -> Tracer:
    t = x - 1
    return where(x < 1, math.nan, _log_of_sum(x, t + xp.sqrt(t * (t + 2))))


@elementwise("f")
def atanh(x: Tracer) -> Tracer:
    return xp.copysign(log1p(2 * abs(x) / (1 - abs(x))) / 2, x)


@elementwise("if")
def pow(x: Tracer, y: Tracer) -> Tracer:
    exponent = graph.scalar(y.node)
    if is_float(x.dtype) and exponent not in (0, 1, 2, 3, 4):
        if exponent == -1 and not y.shape:
            return 1 / x
        if x.dtype == FLOAT64:
            return _real_power(x, y)
        ordinary = (x > 0) & (x < math.inf) & xp.isfinite(y)
        return usually(ordinary, _positive_power(x, y), _real_power(x, y))
    if exponent is not None and exponent < 0:
        raise TraceError("an integer has no negative power; convert it to a float")
    shape = np.broadcast_shapes(x.shape, y.shape)
    result = Tracer(graph.full(shape, 1, x.dtype))
    width = 8 * x.dtype.itemsize if exponent is None else int(exponent).bit_length()
    for bit in range(width):
        wanted = (y if exponent is None else int(exponent)) >> bit & 1
        result, x = where(wanted, result * x, result), x * x
    return result


def _positive_power(x: Tracer, y: Tracer) -> Tracer:
    """For float32, a logarithm of 34 bits is enough."""
    e, m = (cast(part, FLOAT64) for part in _decomposed(x))
    s = (m - 1) / (m + 1)
    log_x = apply("muladd", e, math.log(2), s * (2 + _odd_series(s, 6)))
    product = xp.clip(cast(y, FLOAT64) * log_x, -200, 200)
    rough = cast(product, FLOAT32)
    return _exp(rough, cast(product - rough, FLOAT32))


@in_float64
def _real_power(x: Tracer, y: Tracer) -> Tracer:
    # exp magnifies the error of y * log|x| up to 700 times, so it is kept in two parts.
    big, small = _long_log(abs(x))
    rough = y * big
    exact = head(y) * head(big)
    rest = (y - head(y)) * head(big) + y * ((big - head(big)) + small)
    in_range, total = abs(rough) < 800, exact + rest
    tail = where(in_range, rest - (total - exact), 0)
    size = _exp(where(in_range, total, rough), tail)
    limit = where((x == 0) == (y < 0), math.inf, 0.0)
    size = where((x == 0) | xp.isinf(x), limit, size)
    whole = xp.trunc(y) == y
    result = where(xp.signbit(x) & whole & (xp.trunc(y / 2) != y / 2), -size, size)
    undefined = ((x < 0) & xp.isfinite(x) & ~whole) | xp.isnan(x) | xp.isnan(y)
    one = (x == 1) | (y == 0) | ((x == -1) & xp.isinf(y))
    return where(one, 1, where(undefined, math.nan, result))


def _long_log(x: Tracer) -> tuple[Tracer, Tracer]:
    """Return ``log(x)`` as a sum of two float64, good to 64 bits."""
    e, m = _decomposed(x)
    sixteenths = xp.round(16 * m)
    parts = np.array([_log_in_two_parts(n / 16, 36) for n in range(11, 24)])
    coarse = e * _LN2[FLOAT64][0] + looked_up(parts[:, 0], sixteenths - 11)
    fine = e * _LN2[FLOAT64][1] + looked_up(parts[:, 1], sixteenths - 11)
    c = sixteenths / 16
    f = m - c
    s = f / (m + c)
    s1 = head(s)
    s2 = (((f - 2 * c * s1) - s1 * head(f)) - s1 * (f - head(f))) / (m + c)
    first = coarse + 2 * s1
    second = (2 * s1 - (first - coarse)) + (2 * s2 + fine + s * _odd_series(s, 5))
    big = first + second
    return big, second - (big - first)
