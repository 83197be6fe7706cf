"""Softmax and its logarithm."""

from __future__ import annotations

import numpy as np

from opsapi.arrays import (
    INT32,
    Array,
    astype,
    checks,
    divide,
    dtype_of,
    namespace,
    total,
    widest_float,
)
from opsapi.errors import ArgumentError
from opsapi.ops.common import operator, reals
from opsapi.ops.reduction import reduce

__all__ = ["log_softmax", "softmax"]


@operator
def softmax(x: Array, /, *, beta: float = 1.0, axis: int = -1) -> Array:
    """Compute ``exp(beta * x) / sum(exp(beta * x))`` along an axis.

    The maximum is subtracted first, so nothing overflows, and a long sum is taken in
    float64. ``beta`` is at least 0. The result has the type of ``x``.
    """
    weights = namespace(x).exp(_exponents(x, beta, axis))
    whole = _sum(weights, axis)
    share = divide(namespace(x).ones_like(whole), whole)
    return astype(weights * share, dtype_of(x))


@operator
def log_softmax(x: Array, /, *, beta: float = 1.0, axis: int = -1) -> Array:
    """Compute ``beta * x - log(sum(exp(beta * x)))`` along an axis, like `softmax`."""
    xp, exponents = namespace(x), _exponents(x, beta, axis)
    # One maximum's term of 1 is kept out of the sum, where it would drown the others.
    top = exponents == 0
    rest = _sum(xp.where(top, 0.0, xp.exp(exponents)), axis)
    ties = total(astype(top, INT32), axes=(axis % x.ndim,), dtype=INT32) - 1
    return astype(
        exponents - xp.log1p(rest + astype(ties, dtype_of(rest))), dtype_of(x)
    )


def checked_beta(beta: float) -> float:
    if checks.finite("beta", beta, least=0) > float(np.finfo(np.float32).max):
        raise ArgumentError(f"beta must be within the range of float32 but got {beta}")
    return float(beta)


def _exponents(x: Array, beta: float, axis: int) -> Array:
    (real,), beta = reals(x), checked_beta(beta)
    over = checks.axis(axis, x.ndim)
    gaps = real - reduce(real, operation="max", axes=over, keep_dims=True)
    return gaps if beta == 1 else gaps * beta


def _sum(x: Array, axis: int) -> Array:
    # Every library sums a row in many separate parts, so a short one does not drift.
    short = axis % x.ndim == x.ndim - 1 and x.shape[axis] <= 4096
    wide = dtype_of(x) if short else widest_float(x)
    return astype(total(x, axes=(axis % x.ndim,), dtype=wide), dtype_of(x))
