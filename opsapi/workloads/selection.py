"""Choosing a backend for a function, and preparing it once per device."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from opsapi.arrays import HOST, Place, Spec
from opsapi.backends import (
    Backend,
    Choice,
    Constants,
    Function,
    Runner,
    chosen_backends,
    default_backend,
)
from opsapi.errors import BackendError


class Prepared(NamedTuple):
    backend: Backend
    runner: Runner
    refusals: tuple[str, ...]
    """Why each backend that was preferred to this one declined."""


class Selection:
    """The runners of one function. A choice of backend is settled here and now."""

    def __init__(
        self,
        function: Function,
        specs: Sequence[Spec],
        constants: Constants,
        *,
        choice: Choice | None,
        threads: int | None,
        label: str,
    ) -> None:
        self._arguments = function, specs, constants
        self._threads, self._label = threads, label
        self._prepared: dict[Place, Prepared] = {}
        preferences = chosen_backends(choice)
        self.chosen = self._first_willing(preferences) if preferences else None

    def for_arrays_in(self, place: Place | None) -> Prepared:
        """Return what runs inputs from ``place``; None asks for the default."""
        if place is None and self.chosen:
            return self.chosen
        place = place or HOST
        if place not in self._prepared:
            self._prepared[place] = self._prepare_for(place)
        return self._prepared[place]

    def _prepare_for(self, place: Place) -> Prepared:
        if self.chosen is None:
            backend = replace(default_backend(place), device=place.device)
            return self._first_willing([backend])
        backend, runner, refusals = self.chosen
        device = runner.place.device
        if backend.device is None and place.library == backend.library:
            device = place.device
        elif backend.device is None and backend.library == "cupy":
            device = device if place.gpu is None else place.gpu
        if device == runner.place.device:
            return self.chosen
        moved = self._first_willing([replace(backend, device=device)])
        return moved._replace(refusals=refusals)

    def _first_willing(self, preferences: Sequence[Backend]) -> Prepared:
        refusals: list[str] = []
        for backend in preferences:
            if self._threads is not None:
                backend = replace(backend, threads=self._threads)
            try:
                if reason := backend.unavailable():
                    raise BackendError(reason)
                runner = backend.prepare(*self._arguments)
            except BackendError as error:
                refusals.append(f"backend {backend.name!r} declined: {error}")
            else:
                return Prepared(backend, runner, tuple(refusals))
        raise BackendError(f"{self._label} cannot run: {'; '.join(refusals)}")
