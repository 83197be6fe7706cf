"""Finding the line, or the plane, that rounds to given integers."""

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
        rows = rows[failing]
        gap = (needed - allowed)[failing]
        run = (x[i] - x[j])[failing]
        if np.any(direction[rows] * run < 0):
            return None
        direction[rows] = np.sign(run)
        slope[rows] += direction[rows] * -(-gap // np.abs(run))
    reach = np.abs(slope) * np.abs(x).max() + np.abs(offset)
    if reach.max() > limits(INT32)[1]:
        return None
    return slope.astype(INT32), offset.astype(INT32)


def fit_plane(x: Any, y: Any, values: Any) -> Any:
    """Find the ``(a, b, c)`` that keep ``a * x + b * y + c`` closest to every value.

    Returns None if some value must stay farther off than rounding explains. This is
    Stiefel's exchange: four points fix a plane and its error, and the point that is
    worst off replaces one of them.
    """
    points = np.stack([x, y, np.ones_like(x)], axis=1).astype(float)
    if len(values) < 4:
        return None
    # Any point twice, from above and from below, is a valid start.
    away = np.abs(points - points[0]).sum(axis=1).argmax()
    aside = np.abs(points @ np.cross(points[0], points[away])).argmax()
    chosen, signs = np.array([0, 0, away, aside]), np.array([1.0, -1, 1, 1])
    for _ in range(100):
        system = np.column_stack([signs[:, None] * points[chosen], np.ones(4)])
        if abs(np.linalg.det(system)) < 0.5:
            return None
        *plane, level = np.linalg.solve(system, signs * values[chosen])
        errors = values - points @ plane
        worst = np.abs(errors).argmax()
        if level > 0.501 or abs(errors[worst]) < level + 1e-9:
            return None if level > 0.501 else plane
        sign = np.sign(errors[worst])
        entering = [[0, 0, 0, 1], [*sign * points[worst], 1]]
        weights, shares = np.linalg.solve(system.T, np.transpose(entering)).T
        leaving = np.where(
            shares > 1e-9, weights / np.maximum(shares, 1e-9), np.inf
        ).argmin()
        chosen[leaving], signs[leaving] = worst, sign
    return None
