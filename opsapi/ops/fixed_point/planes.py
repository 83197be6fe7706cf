"""A sum of two bytes in 32-bit arithmetic, proved equal on all 65,536 pairs.

LiteRT's add takes three 64-bit products, but its result is nearly always a plane,
rounded and clamped. Two small products compute that.
"""

from __future__ import annotations

import itertools
import math
from typing import NamedTuple

import numpy as np

from opsapi.arrays import Array, limits
from opsapi.quant import Function, Infos, Operator

_NUDGES = sorted(
    itertools.product(range(-2, 3), repeat=2), key=lambda d: math.hypot(*d)
)


class _Plane(NamedTuple):
    """``(a * weights[0] ± b * weights[1] + offset) >> shift``.

    Ties that round away from zero need another offset for negative sums.
    """

    weights: tuple[int, int]
    offsets: tuple[int, int]
    shift: int


def as_plane(
    function: Function, operator: Operator, inputs: Infos, outputs: Infos
) -> Function:
    """Return a faster equal of a function that adds or subtracts bytes, or itself."""
    left, right, target = (t.coding() for t in (*inputs, *outputs))
    low, high = limits(target.dtype)
    codes = np.arange(low, high + 1, dtype=target.dtype)
    (table,) = function(codes[:, None], codes)
    steps = left.centered(codes[:, None]), right.centered(codes)
    ratios = [x.scale.item() / target.scale.item() for x in (left, right)]
    plane = _fit(
        operator, steps, ratios, target.centered(table), table > low, table < high
    )
    if plane is None:
        return function
    (first, second), (upper, lower), shift = plane

    def run(a: Array, b: Array) -> tuple[Array]:
        total = operator(left.centered(a) * first, right.centered(b) * second)
        if lower != upper:
            total = total + ((total >> 31) & (lower - upper))
        return (target.shifted((total + upper) >> shift),)

    return run


def _fit(
    operator: Operator,
    steps: tuple[Array, Array],
    ratios: list[float],
    wanted: Array,
    above_least: Array,
    below_most: Array,
) -> _Plane | None:
    """Try the weights around the real ones, for an offset that suits every pair."""
    reach = sum(r * np.abs(x).max() for r, x in zip(ratios, steps, strict=True))
    shift = 31 - math.frexp(reach + 2)[1]
    if shift < 12:
        return None
    floors = wanted.astype(np.int64) << shift
    # A saturated result bounds the offset on one side only.
    least = np.where(above_least, floors, -(2**40))
    most = np.where(below_most, floors + 2**shift - 1, 2**40)
    for nudges in _NUDGES:
        first, second = (
            round(r * 2**shift) + d for r, d in zip(ratios, nudges, strict=True)
        )
        total = operator(steps[0] * first, steps[1] * second)
        bounds = least - total, most - total
        for sides in ([True, True], [total >= 0, total < 0]):
            upper, lower = (_offset(*bounds, side, shift) for side in sides)
            if upper is not None and lower is not None:
                return _Plane((first, second), (upper, lower), shift)
    return None


def _offset(least: Array, most: Array, where: Array, shift: int) -> int | None:
    offset = least.max(initial=0, where=where)
    return int(offset) if offset <= most.min(initial=2**shift, where=where) else None
