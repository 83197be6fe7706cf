"""Finding the one fused multiply-add that takes integers up the same steps as a line.

From 2**23 to 2**24 the floats are the integers, and their bits count up with them. So
adding a constant to an integer's bits converts it, and subtracting one converts back. In
between, ``x * slope + start`` is rounded once, to an integer. The slope has only 24
bits, and the start no fraction; but a byte has just 255 steps, each of which may move a
little, and the first constant can supply any fraction.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from opsapi.arrays import FLOAT32, INT32

ORIGIN = 3 << 22
"""The float that stands for a result of zero."""
ORIGIN_BITS = np.float32(ORIGIN).view(INT32)

_FAR = 2**62
_MOST_STEP = 2**21


class Staircase(NamedTuple):
    """``floor((x * factor + offset) / 2**bits)`` for each channel, as int64 vectors.

    The factor has 31 bits, or is 0. It matters from ``first`` to ``last``, and only
    how it compares with the integers from ``low`` to ``high``.
    """

    factor: Any
    offset: Any
    bits: Any
    first: Any
    last: Any
    low: Any
    high: Any


def fitted(stairs: Staircase) -> tuple[Any, Any, Any] | None:
    """Return what to add to the bits of ``x``, the slope and the start, if all fit."""
    factor, offset, bits, first, last, low, high = stairs
    ends = [np.clip((x * factor + offset) >> bits, low, high) for x in (first, last)]
    live = (ends[0] < ends[1]) & (first <= last)
    shift, slope, start = np.zeros_like(factor), np.zeros(len(factor)), ends[0]
    if np.any(live):
        if np.any(bits[live] > 53) or not (found := _fitted(Staircase(*(v[live] for v in stairs)))):
            return None
        shift[live], slope[live], start[live] = found
    return shift - ORIGIN + ORIGIN_BITS, slope.astype(FLOAT32), (start + ORIGIN).astype(FLOAT32)


def _fitted(stairs: Staircase) -> tuple[Any, Any, Any] | None:
    factor, offset, bits, first, last, low, high = stairs
    levels = np.minimum(low + 1 + np.arange(np.max(high - low))[:, None], high)
    steps = -((offset - (levels << bits)) // factor)
    # Each level must be reached at one x, and not yet at another.
    reached, missed = np.maximum(steps, first), np.minimum(steps - 1, last)
    least, most = np.maximum(missed[0], first), np.minimum(reached[-1], last)
    unit = 1 << (bits - 7)
    marks = levels * unit - unit // 2
    floors, ceilings = np.where(steps <= last, marks, -_FAR), np.where(steps > first, marks, _FAR)
    if np.any(most - least > 2 * _MOST_STEP):
        return None
    reached, missed = np.minimum(reached, most) - least, np.maximum(missed, least) - least
    slopes = (factor >> 7) + np.array([[0], [1]])
    above = np.array([np.max(floors - reached * slope, axis=0) for slope in slopes])
    under = np.array([np.min(ceilings - missed * slope, axis=0) for slope in slopes])
    best = np.argmax(under - above, axis=0), np.arange(len(factor))
    slope, above, room = slopes[best], above[best] + 1, (under - above)[best] - 2
    if np.any(room < 0):
        return None
    # The least x becomes 2**23 + n, where n puts its product at the right fraction.
    wanted = (above - (slope << 23)) % unit
    n = np.where(wanted + room >= unit, 0, _first_hit(slope, unit, wanted, wanted + room))
    start = -(((2**23 + n) * slope - above) // unit)
    lands = (2**23 + n) * slope + start * unit - above
    good = (n >= 0) & (n + most - least < 2**23) & (lands <= room) & (start > -(2**22))
    return (2**23 + n - least, slope / unit, start) if np.all(good) else None


def _first_hit(step: Any, modulus: Any, low: Any, high: Any) -> Any:
    """Find the least n with ``low <= n * step % modulus <= high``, as Euclid would.

    Where there is none, any number may come back.
    """
    n = -(-low // np.maximum(step, 1))
    if np.any(far := (n * step > high) & (step > 0)):
        step, modulus, low, high = (v[far] for v in (step, modulus, low, high))
        turns = _first_hit(modulus % step, step, -high % step, -low % step)
        n[far] = -(-(turns * modulus + low) // step)
    return n
