"""Trigonometric functions, from arithmetic alone, to within 4 ulp at any magnitude."""

from __future__ import annotations

import math
from fractions import Fraction
from functools import cache
from typing import Any

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from opsapi.arrays import FLOAT64, INT64
from opsapi.compiler.trace import elementwise as xp
from opsapi.compiler.trace.array import Tracer, bitcast
from opsapi.compiler.trace.elementwise import apply, cast, elementwise, usually, where
from opsapi.compiler.trace.exponential import head, in_float64, looked_up, polynomial

_PI_BITS = 1280
_SHIFTER = 1.5 * 2**23
"""Adding this to a float32 rounds it to a whole number, in the lowest bits."""


@cache
def _scaled_pi() -> int:
    """Return ``pi * 2**_PI_BITS`` by Machin's formula, good but for its last bits."""

    def arctan_of_inverse(n: int) -> int:
        terms = ((1 << _PI_BITS) // (n**k * k) for k in range(1, _PI_BITS // 2, 2))
        return sum(term * (-1) ** position for position, term in enumerate(terms))

    return 16 * arctan_of_inverse(5) - 4 * arctan_of_inverse(239)


@cache
def _quarter_turns() -> Any:
    """Tabulate, for each exponent from -1 up, the quarter turns that one ulp makes.

    Whole turns are dropped. Each row is three 64-bit words, with 190 fraction bits.
    """
    rows = [(2 << (_PI_BITS + 190 + e - 52)) // _scaled_pi() for e in range(-1, 1024)]
    return np.array([[(n >> s) % 2**64 for s in (128, 64, 0)] for n in rows], "uint64")


def _high_product(a: Tracer, b: Tracer) -> Tracer:
    """Return the upper half of the product of two uint64."""
    mask = 2**32 - 1
    (a1, a0), (b1, b0) = ((x >> 32, x & mask) for x in (a, b))
    middle = a1 * b0 + (a0 * b0 >> 32)
    return a1 * b1 + (middle >> 32) + (a0 * b1 + (middle & mask) >> 32)


def _reduced(x: Tracer) -> tuple[Tracer, Tracer]:
    """Write a positive ``x`` as ``quadrant * pi / 2 + r``, after Payne and Hanek."""
    bits = bitcast(x, "uint64")
    significand = bits & (2**52 - 1) | 2**52
    row = cast(bits >> 52, "int32") - 1022
    w0, w1, w2 = (looked_up(words, row) for words in _quarter_turns().T)
    product = significand * w1
    low = product + _high_product(significand, w2)
    high = significand * w0 + _high_product(significand, w1)
    high = high + cast(low < product, "uint64") + (low >> 63)  # low is read as signed.
    quadrant = (high + 2**61) >> 62
    fraction = cast(high - (quadrant << 62), INT64)
    a = head(cast(fraction, FLOAT64))
    b = (
        cast(fraction - cast(a, INT64), FLOAT64)
        + cast(cast(low, INT64), FLOAT64) / 2**64
    )
    coarse = _scaled_pi() >> (_PI_BITS - 24)
    fine = (_scaled_pi() - (coarse << (_PI_BITS - 24))) / 2**_PI_BITS
    r = (a * (coarse / 2**24) + (a * fine + b * math.pi)) / 2**63
    r = where(x < math.inf, r, math.nan)
    return where(x < 0.75, 0, quadrant), where(x < 0.75, x, r)


def _sine_and_cosine(x: Tracer) -> tuple[Tracer, Tracer]:
    quadrant, r = _reduced(abs(x))
    signed = [(-1) ** (n // 2) / math.factorial(n) for n in range(19)]
    sine = r + r * (r * r) * polynomial(r * r, signed[3::2])
    cosine = polynomial(r * r, signed[::2])
    odd = quadrant & 1 == 1
    sine, cosine = where(odd, cosine, sine), where(odd, -sine, cosine)
    opposite = quadrant >= 2
    return where(opposite != xp.signbit(x), -sine, sine), where(
        opposite, -cosine, cosine
    )


@in_float64
def _sin(x: Tracer) -> Tracer:
    return _sine_and_cosine(x)[0]


@in_float64
def _cos(x: Tracer) -> Tracer:
    return _sine_and_cosine(x)[1]


def _less_half_turns(x: Tracer, count: Tracer) -> Tracer:
    """Return ``x - count * pi`` of float32 under 4096, after Cody and Waite."""
    rest = Fraction(_scaled_pi(), 2**_PI_BITS)
    for bits in (10, 22, 34, 58):  # All but the last product are exact.
        part = round(rest * 2**bits) / 2**bits
        x, rest = apply("muladd", count, -part, x), rest - Fraction(part)
    return x


def _moderate_sine(x: Tracer, phase: float) -> Tracer:
    """Return ``sin(x + phase * pi)`` of float32 under 4096."""
    shifted = apply("muladd", x, 1 / math.pi, phase) + _SHIFTER
    x = _less_half_turns(x, shifted - _SHIFTER - phase)
    series = [(-1) ** (n // 2) / math.factorial(n) for n in range(3, 14, 2)]
    sine = apply("muladd", x * (x * x), polynomial(x * x, series), x)
    return bitcast(bitcast(sine, "uint32") ^ bitcast(shifted, "uint32") << 31, x.dtype)


@elementwise("f")
def sin(x: Tracer) -> Tracer:
    if x.dtype == FLOAT64:
        return where(x == 0, x, _sin(x))
    return where(x == 0, x, usually(abs(x) < 4096, _moderate_sine(x, 0), _sin(x)))


@elementwise("f")
def cos(x: Tracer) -> Tracer:
    if x.dtype == FLOAT64:
        return _cos(x)
    return usually(abs(x) < 4096, _moderate_sine(x, 0.5), _cos(x))


@cache
def _fitted(function: np.ufunc, bound: float) -> list[float]:
    """Return ``(function(t) - t) / t**3`` up to a bound, in powers of ``t * t``."""

    def excess(square: Any) -> Any:
        return (function(np.sqrt(square)) / np.sqrt(square) - 1) / square

    series = Chebyshev.interpolate(excess, 8, [0, bound**2]).convert(kind=Polynomial)
    return list(map(float, series.coef.astype(np.float32)))


def _odd_function(function: np.ufunc, t: Tracer, bound: float) -> Tracer:
    """Approximate in float32 an odd function whose slope at zero is 1."""
    return apply("muladd", t * (t * t), polynomial(t * t, _fitted(function, bound)), t)


@in_float64
def _tan(x: Tracer) -> Tracer:
    return sin(x) / cos(x)


@elementwise("f")
def tan(x: Tracer) -> Tracer:
    if x.dtype == FLOAT64:
        return _tan(x)
    shifted = apply("muladd", x, 2 / math.pi, _SHIFTER)
    near = _odd_function(np.tan, _less_half_turns(x, (shifted - _SHIFTER) / 2), 0.79)
    moderate = where(bitcast(shifted, "uint32") & 1 == 1, -1 / near, near)
    return where(x == 0, x, usually(abs(x) < 4096, moderate, _tan(x)))


def _slope(x: Tracer, y: Tracer) -> tuple[Tracer, Tracer]:
    """Return the larger magnitude, and the smaller one's share of it."""
    small, large = xp.minimum(abs(x), abs(y)), xp.maximum(abs(x), abs(y))
    return large, where(large == 0, 0, where(small == large, 1, small / large))


def _arctangent(t: Tracer) -> Tracer:
    """Take it from 0 to 1. In float64, start from the eighth below."""
    if t.dtype != FLOAT64:
        return _odd_function(np.arctan, t, 1)
    eighths = xp.floor(8 * t)
    t = (t - eighths / 8) / (1 + t * eighths / 8)
    series = polynomial(t * t, [(-1) ** n / (2 * n + 1) for n in range(1, 10)])
    known = looked_up([math.atan(n / 8) for n in range(9)], eighths)
    return known + (t + t * (t * t) * series)


@elementwise("f")
def atan2(y: Tracer, x: Tracer) -> Tracer:
    angle = _arctangent(_slope(x, y)[1])
    angle = where(abs(y) > abs(x), math.pi / 2 - angle, angle)
    return xp.copysign(where(xp.signbit(x), math.pi - angle, angle), y)


@elementwise("f")
def atan(x: Tracer) -> Tracer:
    return atan2(x, 1.0)


@elementwise("f")
def asin(x: Tracer) -> Tracer:
    return atan2(x, xp.sqrt((1 - x) * (1 + x)))


@elementwise("f")
def acos(x: Tracer) -> Tracer:
    return atan2(xp.sqrt((1 - x) * (1 + x)), x)


@in_float64
def hypot(x: Tracer, y: Tracer) -> Tracer:
    large, slope = _slope(x, y)
    return where(
        xp.isinf(x) | xp.isinf(y), math.inf, large * xp.sqrt(1 + slope * slope)
    )
