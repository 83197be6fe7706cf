"""Ending a loop that does not end, and loops that are endless only together."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from itertools import count
from typing import TYPE_CHECKING

from opsapi import limits
from opsapi.arrays import checks
from opsapi.errors import ArgumentError, ModelError

if TYPE_CHECKING:
    from opsapi.network.budget import Budget
    from opsapi.network.graph import Tensor


@dataclass
class _Spent:
    """What a loop and all loops within it have done so far."""

    trips: int = 0
    steps: int = 0


@dataclass(frozen=True)
class TripCost:
    """A trip of a file's loop takes so many ``steps``, and keeps some ``rows``."""

    budget: Budget
    steps: int
    rows: Sequence[Tensor]

    def check(self, name: str, trips: int, steps: int) -> None:
        """Refuse so many trips, which take ``steps`` with the loops around them."""
        try:
            self.budget.check_work(steps)
            if self.rows:
                self.budget.check_stacks(self.rows, trips)
        except ArgumentError as error:
            raise ModelError(f"the loop {name!r}: {error}") from None


_of_all_loops: ContextVar[_Spent] = ContextVar("opsapi_trips")


def checked_trips(most: int | None) -> int:
    """Return the option ``max_trips``, or for None the limit as it is set now."""
    return checks.integer("max_trips", limits.TRIPS if most is None else most, least=1)


@contextmanager
def counted(
    name: str, most: int, *, rebuilt: bool, cost: TripCost | None = None
) -> Iterator[Callable[[], None]]:
    """Give what a loop calls before each trip, of which it may make ``most``.

    One that is ``rebuilt`` in each trip, since data decides its shapes, is slower.
    """
    own, shared = count(1), _of_all_loops.get(None) or _Spent()
    if rebuilt:
        most = min(most, max(most, limits.TRIPS) // limits.REBUILT_TRIP)

    def trip() -> None:
        if (trips := next(own)) > most:
            raise _endless(f"the loop {name!r} has", most)
        shared.trips += 1
        if shared.trips > most * limits.NESTED_TRIPS:
            together = most * limits.NESTED_TRIPS
            raise _endless(f"the loop {name!r} and those around it have", together)
        if cost:
            shared.steps += cost.steps
            cost.check(name, trips, shared.steps)

    outer = _of_all_loops.set(shared)
    try:
        yield trip
    finally:
        _of_all_loops.reset(outer)


def _endless(subject: str, trips: int) -> ModelError:
    return ModelError(
        f"{subject} not ended after {trips:,} trips; if it does end, raise max_trips"
    )
