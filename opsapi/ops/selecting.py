"""Choosing between two arrays, element by element."""

from __future__ import annotations

from opsapi.arrays import BOOL, Array, checks, dtype_of, where
from opsapi.errors import ArgumentTypeError
from opsapi.ops.common import operator

__all__ = ["select"]


@operator
def select(condition: Array, a: Array, b: Array, /) -> Array:
    """Take ``a`` where ``condition`` holds, and ``b`` elsewhere. All broadcast."""
    if dtype_of(condition) != BOOL or dtype_of(a) != dtype_of(b):
        raise ArgumentTypeError(
            "needs a bool condition and two arrays of one type, but got "
            f"{dtype_of(condition)}, {dtype_of(a)} and {dtype_of(b)}"
        )
    checks.broadcast(tuple(condition.shape), tuple(a.shape), tuple(b.shape))
    return where(condition, a, b)
