"""Choosing a backend for a function, and preparing it once per device."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeAlias

from opsapi.arrays import HOST, Place, Spec, checks
from opsapi.backends import (
    Backend,
    Constants,
    Function,
    Runner,
    default_backend,
)
from opsapi.errors import ArgumentTypeError, BackendError
from opsapi.keeping import Kept


class Prepared(NamedTuple):
    backend: Backend
    runner: Runner
    refusals: tuple[str, ...]
    """Why each backend that was preferred to this one declined."""


Task: TypeAlias = tuple[Function, Sequence[Spec], Constants]
"""The arguments of `Backend.prepare`."""


def first_willing(task: Task, label: str, preferences: Sequence[Backend]) -> Prepared:
    refusals: list[str] = []
    for backend in preferences:
        try:
            if reason := backend.unavailable():
                raise BackendError(reason)
            runner = backend.prepare(*task)
        except BackendError as error:
            refusals.append(f"backend {backend.name!r} declined: {error}")
        else:
            if not isinstance(runner, Runner):
                raise ArgumentTypeError(
                    f"backend {backend.name!r} must prepare a Runner, such as an "
                    f"EagerRunner, but gave {runner!r}"
                )
            return Prepared(backend, runner, tuple(refusals))
    raise BackendError(f"{label} cannot run: {'; '.join(refusals)}")


class Selection:
    """What ``prepare`` gives for each device. A choice is settled here and now."""

    def __init__(
        self,
        prepare: Callable[[Sequence[Backend]], Prepared],
        preferences: Sequence[Backend] | None,
        threads: int | None,
    ) -> None:
        if threads is not None:
            threads = checks.integer("threads", threads, least=1)
        self._prepare, self._threads = prepare, threads
        self._preferences = preferences or ()
        self._prepared: Kept[Prepared] = Kept()
        self.chosen = self._among(preferences) if preferences else None

    def for_arrays_in(self, place: Place | None) -> Prepared:
        """Return what runs inputs from ``place``; None asks for the default."""
        if place is None and self.chosen:
            return self.chosen
        home = place or HOST
        return self._prepared.get(home, lambda: self._prepare_for(home))

    def _prepare_for(self, place: Place) -> Prepared:
        if self.chosen is None:
            backend = replace(default_backend(place), device=place.device)
            return self._among([backend])
        backend, runner, _ = self.chosen
        device = runner.place.device
        if backend.device is None and place.library == backend.library:
            device = place.device
        elif backend.device is None and backend.library == "cupy":
            device = device if place.gpu is None else place.gpu
        if device == runner.place.device:
            return self.chosen
        return self._among(
            [
                replace(other, device=device) if other.name == backend.name else other
                for other in self._preferences
            ]
        )

    def _among(self, preferences: Sequence[Backend]) -> Prepared:
        if self._threads is not None:
            preferences = [replace(b, threads=self._threads) for b in preferences]
        return self._prepare(preferences)
