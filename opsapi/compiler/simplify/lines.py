"""Finding the fixed-point line that rounds to given integers."""

from __future__ import annotations

from typing import Any

import numpy as np

from opsapi.arrays import INT32, limits

FRACTION_BITS = 16
"""Enough for any line through 256 points: the slopes that work form an open interval
between two fractions with denominators under 256, which is wider than 2**-16."""

_FAR = 2**40


def fit_lines(
    x: Any, table: Any, wanted: Any, bounds: tuple[int, int]
) -> tuple[Any, Any] | None:
    """Find int32 ``a`` and ``b`` for each row of ``table``, or None if a row has none.

    Wherever ``wanted``, ``clip((a * x + b) >> FRACTION_BITS, *bounds)`` is the row,
    and nothing overflows.
    """
    floor = table.astype(np.int64) << FRACTION_BITS
    least = np.where(wanted & (table > bounds[0]), floor, -_FAR)
    most = np.where(wanted & (table < bounds[1]), floor + 2**FRACTION_BITS - 1, _FAR)
    slope, offset, direction = np.zeros((3, len(table)), np.int64)
    rows = np.arange(len(table))
    while rows.size:
        line = slope[rows, None] * x
        under, over = least[rows] - line, most[rows] - line
        i, j = under.argmax(axis=1), over.argmin(axis=1)
        each = np.arange(rows.size)
        needed, allowed = under[each, i], over[each, j]
        offset[rows] = np.clip(0, needed, allowed)
        # The two points that conflict most say how far the slope must move. The
        # conflict is convex in the slope, so a step back means that none works.
        failing = needed > allowed
        rows, gap, run = (
            rows[failing],
            (needed - allowed)[failing],
            (x[i] - x[j])[failing],
        )
        if np.any(direction[rows] * run < 0):
            return None
        direction[rows] = np.sign(run)
        slope[rows] += direction[rows] * -(-gap // np.abs(run))
    reach = np.abs(slope) * np.abs(x).max() + np.abs(offset)
    if reach.max() > limits(INT32)[1]:
        return None
    return slope.astype(INT32), offset.astype(INT32)
