"""Finding the one fused multiply-add that takes integers up the same steps as a line.

From 2**23 to 2**24 the floats are the integers, and their bits count up with them. So
adding a constant to an integer's bits converts it, and subtracting one converts back.
In between, ``x * slope + start`` is rounded once, to an integer. The slope has only 24
bits, and the start no fraction; but a byte has just 255 steps, each of which may move
a little, and the first constant can supply any fraction.

Every step that ``x`` can reach is checked, in exact integers. Beyond the first and the
last, both functions only go on rising, so they are clamped alike.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from opsapi.arrays import FLOAT32, INT32

ORIGIN = 3 << 22
"""The float that stands for zero."""
ORIGIN_BITS = np.float32(ORIGIN).view(INT32)

_FAR = 2**61
_CUT = 7
"""The bits of a factor that a float's slope lacks."""


class Staircase(NamedTuple):
    """``floor((x * factor + offset) / 2**bits)`` for each channel, as int64 vectors.

    The factor has 31 bits, or is 0. It is wanted for ``x`` from ``first`` to ``last``,
    and will be clamped from ``low`` to ``high``.
    """

    factor: Any
    offset: Any
    bits: Any
    first: Any
    last: Any
    low: Any
    high: Any

    def at(self, x: Any) -> Any:
        return np.clip(
            (x * self.factor + self.offset) >> self.bits, self.low, self.high
        )


class Fit(NamedTuple):
    """The result is ``float(bits of x + shift) * slope + start``, less the origin."""

    shift: Any
    slope: Any
    start: Any


def fitted(sides: Sequence[Staircase]) -> list[Fit] | None:
    """Fit staircases with equal factors, with equal slopes too where that can be."""
    lives = [(s.at(s.first) < s.at(s.last)) & (s.first < s.last) for s in sides]
    if any(np.any(s.bits[live] > 53) for s, live in zip(sides, lives, strict=True)):
        return None
    steps = [
        _Steps(Staircase(*(v[k] for v in s))) for s, k in zip(sides, lives, strict=True)
    ]
    rooms = np.full((len(sides), 2, len(sides[0].factor)), _FAR)
    for room, each, live in zip(rooms, steps, lives, strict=True):
        room[:, live] = each.rooms
    fits, shared = [], rooms.min(axis=0)
    for side, each, live, room in zip(sides, steps, lives, rooms, strict=True):
        choice = np.where(
            shared.max(axis=0) > 0, shared.argmax(axis=0), room.argmax(axis=0)
        )
        if (found := each.fit(choice[live])) is None:
            return None
        fit = Fit(np.zeros_like(choice), np.zeros(len(choice)), side.at(side.first))
        fit.shift[live], fit.slope[live], fit.start[live] = found
        fits.append(
            Fit(fit.shift - ORIGIN + ORIGIN_BITS, fit.slope, fit.start + ORIGIN)
        )
    return fits


class _Steps:
    """What a line must pass above and under, with each of the two nearest slopes."""

    def __init__(self, stairs: Staircase) -> None:
        factor, offset, bits, first, last, low, high = stairs
        rises = np.arange(1, np.max(high - low, initial=1) + 1)[:, None]
        levels = np.minimum(low + rises, high)
        steps = -((offset - (levels << bits)) // factor)
        # Each level must be reached at one x, and not yet at the one before.
        self._least, most = (np.clip(x, first, last) for x in (steps[0] - 1, steps[-1]))
        reached, missed = (
            np.clip(x, first, last) - self._least for x in (steps, steps - 1)
        )
        self._span, self._unit = most - self._least, 1 << (bits - _CUT)
        ties = levels * self._unit - self._unit // 2
        floors = np.where(steps <= last, ties, -_FAR)
        ceilings = np.where(steps > first, ties, _FAR)
        self._slopes = [(factor >> _CUT) + k for k in (0, 1)]
        self._above = np.array([np.max(floors - reached * a, 0) for a in self._slopes])
        under = np.array([np.min(ceilings - missed * a, 0) for a in self._slopes])
        self.rooms = under - self._above - 1

    def fit(self, choice: Any) -> Fit | None:
        """The least x becomes 2**23 + n, which gives its product the right fraction."""
        slope, room, least = (
            np.choose(choice, pair)
            for pair in (self._slopes, self.rooms, self._above + 1)
        )
        unit = self._unit
        if np.any(room < 1):
            return None
        wanted = (least - (slope << 23)) % unit
        n = _first_hit(slope, unit, wanted, np.minimum(wanted + room, unit) - 1)
        n = np.where(wanted + room > unit, 0, n)
        if np.any(n < 0) or np.any(n + self._span >= 2**23):
            return None
        start, excess = np.divmod((2**23 + n) * slope - least, unit)
        if np.any(excess >= room) or np.any(start >= 2**23):
            return None
        return Fit(2**23 + n - self._least, (slope / unit).astype(FLOAT32), -start)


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
