"""Letting a recording see inside a layer: its sums, its multipliers and its clamp."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from opsapi.arrays import Array


@dataclass
class Point:
    """A place where integers are rescaled, and each array that has passed it."""

    ratio: Any
    multiplier: Any
    shift: Any
    passed: list[Array] = field(default_factory=list)

    def __call__(self, x: Array) -> Array:
        self.passed.append(x)
        return x


@dataclass
class Tap:
    """What the functions that were bound while it listened have offered."""

    points: list[Point] = field(default_factory=list)
    bounds: tuple[Array, Array] | None = None


_listener: ContextVar[Tap | None] = ContextVar("opsapi_tap", default=None)
listener = _listener.get


@contextmanager
def listening() -> Iterator[Tap]:
    token = _listener.set(tap := Tap())
    try:
        yield tap
    finally:
        _listener.reset(token)


def point(
    ratio: Any = None, multiplier: Any = None, shift: Any = None
) -> Callable[[Array], Array]:
    """While binding, get the function to pass integers through before they are scaled.

    They are scaled by ``ratio``, or in fixed point by ``multiplier * 2**(shift - 31)``.
    """
    if tap := listener():
        tap.points.append(Point(ratio, multiplier, shift))
        return tap.points[-1]
    return lambda x: x
