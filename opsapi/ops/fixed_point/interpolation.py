"""LiteRT's functions from int16 to int16: 513 points, joined by straight lines."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from opsapi.arrays import (
    FLOAT64,
    INT16,
    INT32,
    Array,
    as_dtype,
    astype,
    limits,
    lookup,
    nearest,
    quietly,
)

_STEPS = 512


@quietly
def sample(
    function: Callable[[Array], Array],
    *,
    scale: float,
    zero_point: int,
    output_scale: float,
    precision: Any,
) -> Array:
    """Tabulate a function of host float64 arrays, with each step in ``precision``.

    Every point moves by half of the error in the middle of the line that follows it.
    """
    real, (low, high) = as_dtype(precision).type, limits(INT16)
    first, last = (real(scale) * real(end - zero_point) for end in (low, high))
    span = real(output_scale) * real(high) - real(output_scale) * real(low)
    step = (last - first) / _STEPS

    def codes(x: Array) -> Array:
        return function(x.astype(FLOAT64)).astype(real) * (real(2**16) / span)

    def whole(x: Array) -> Array:
        return nearest(x, ties="away")

    places = first + np.arange(_STEPS + 1, dtype=real) * step
    points, middles = codes(places), codes(places[:-1] + step / 2)
    errors = whole((points[1:] + whole(points[:-1])) / 2) - whole(middles)
    table = whole(points[:-1]) - whole(errors / 2)
    table = np.append(table, whole(codes(np.asarray([last]))))
    return np.clip(np.nan_to_num(table, nan=low), low, high).astype(INT32)


def interpolate(table: Array, x: Array, /) -> Array:
    """Read a table of `sample` at integers in the range of int16, giving int32."""
    wide = astype(x, INT32)
    place = (wide >> 7) + _STEPS // 2
    left, right = lookup(table, place), lookup(table, place + 1)
    return left + (((right - left) * (wide & 127) + 64) >> 7)
