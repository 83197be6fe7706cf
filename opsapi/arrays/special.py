"""Special functions that the array API lacks."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import cache
from typing import NamedTuple

from opsapi.arrays.dtypes import FLOAT32, FLOAT64, DType, dtype_of
from opsapi.arrays.libraries import Array, namespace
from opsapi.arrays.pieces import pointwise
from opsapi.arrays.primitives import Primitive, clamp, where


class _Plan(NamedTuple):
    """Where erf rounds to 1, and the terms that it takes below and above 1."""

    end: float
    near_terms: int
    far_terms: int


_PLANS = {FLOAT32: _Plan(4, 7, 11), FLOAT64: _Plan(6, 13, 26)}


@Primitive
@pointwise
def erf(x: Array, /) -> Array:
    """Compute the error function of float32 or float64, within 4 ulp.

    Below 1 it is an odd polynomial. Above, the fourth root of ``1 - erf(x)`` is flat
    enough for another, so no exponential is needed.
    """
    xp, end = namespace(x), _PLANS[dtype_of(x)].end
    near, far = _coefficients(dtype_of(x))
    size = clamp(xp.abs(x), 0.0, float(end))
    root = horner(size - 2, coefficients=far)
    square = root * root
    small = size + size * horner(size * size, coefficients=near)
    return xp.copysign(where(size < 1, small, 1 - square * square), x)


@erf.on("torch")
def _erf_in_torch(x: Array, /) -> Array:
    return x.erf()


@Primitive
def horner(x: Array, /, *, coefficients: Sequence[float]) -> Array:
    """Evaluate a polynomial, highest power first. A library may fuse its steps."""
    result = x * coefficients[0] + coefficients[1]
    for coefficient in coefficients[2:]:
        result = result * x + coefficient
    return result


@cache
def _coefficients(dtype: DType) -> tuple[list[float], list[float]]:
    plan = _PLANS[dtype]

    def near(x: float) -> tuple[Fraction, Fraction]:
        return Fraction(x) ** 2, Fraction(math.erf(x)) / Fraction(x) - 1

    def far(x: float) -> tuple[Fraction, Fraction]:
        root = math.isqrt(math.isqrt(int(math.erfc(x) * 2.0**320)))
        return Fraction(x) - 2, Fraction(root, 2**80)

    return (
        _interpolant(lambda u: near(math.sqrt(u)), 0, 1, plan.near_terms),
        _interpolant(far, 1, plan.end, plan.far_terms),
    )


def _interpolant(
    point: Callable[[float], tuple[Fraction, Fraction]], low: float, high: float, n: int
) -> list[float]:
    """Return the polynomial through the points at ``n`` Chebyshev nodes, exactly."""
    shares = (math.sin(math.pi * (k + 0.5) / (2 * n)) ** 2 for k in range(n))
    xs, ys = zip(*(point(low + (high - low) * s) for s in shares), strict=True)
    differences, result = list(ys), [Fraction(0)]
    for order in range(1, n):
        for k in reversed(range(order, n)):
            rise = differences[k] - differences[k - 1]
            differences[k] = rise / (xs[k] - xs[k - order])
    for x, difference in zip(xs[::-1], differences[::-1], strict=True):
        pairs = zip([*result, difference], [Fraction(0), *result], strict=True)
        result = [a - x * b for a, b in pairs]
    return [float(c) for c in result[1:]]
