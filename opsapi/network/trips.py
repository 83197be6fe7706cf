"""Ending a loop that does not end, and loops that are endless only together."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import count

from opsapi import limits
from opsapi.arrays import checks
from opsapi.errors import ModelError

_of_all_loops: ContextVar[Iterator[int]] = ContextVar("opsapi_trips")


def checked_trips(most: int | None) -> int:
    """Return the option ``max_trips``, or for None the limit as it is set now."""
    return checks.integer("max_trips", limits.TRIPS if most is None else most, least=1)


@contextmanager
def counted(name: str, most: int, *, rebuilt: bool) -> Iterator[Callable[[], None]]:
    """Give what a loop calls before each trip, of which it may make ``most``.

    One that is ``rebuilt`` in each trip, since data decides its shapes, is slower.
    """
    own, shared = count(1), _of_all_loops.get(None) or count(1)
    if rebuilt:
        most = min(most, max(most, limits.TRIPS) // limits.REBUILT_TRIP)

    def trip() -> None:
        if next(own) > most:
            raise _endless(f"the loop {name!r} has", most)
        if next(shared) > most * limits.NESTED_TRIPS:
            together = most * limits.NESTED_TRIPS
            raise _endless(f"the loop {name!r} and those around it have", together)

    outer = _of_all_loops.set(shared)
    try:
        yield trip
    finally:
        _of_all_loops.reset(outer)


def _endless(subject: str, trips: int) -> ModelError:
    return ModelError(
        f"{subject} not ended after {trips:,} trips; if it does end, raise max_trips"
    )
