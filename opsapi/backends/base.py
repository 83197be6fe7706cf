"""What a backend is, and what it gives back."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, TypeAlias

import numpy as np

from opsapi.arrays import (
    HOST,
    Array,
    Place,
    Spec,
    assign,
    default_place,
    move,
    namespace,
    place_of,
)
from opsapi.arrays.places import with_64_bits

Arrays: TypeAlias = tuple[Array, ...]
Function: TypeAlias = Callable[..., Arrays]
Constants: TypeAlias = Mapping[int, Array]


class Runner(ABC):
    """A function prepared for fixed shapes and types. Many threads may share it."""

    place: Place
    """Where the arrays that `run` takes and returns live."""

    scratch_bytes = 0
    """The size of the uint8 array that a caller may lend as ``scratch``."""

    stacks_from_host = False
    """Whether `stacked` also takes inputs that are all NumPy's, and then gives such."""

    @abstractmethod
    def run(self, inputs: Arrays, out: Arrays | None, scratch: Array) -> Arrays:
        """Compute from checked inputs, without changing them.

        ``out`` and ``scratch`` are offers. Each result is either the array that
        ``out`` has in its position, filled, or a new one that shares no memory.
        """

    def attempt(self, inputs: Arrays, out: Any, scratch: Array) -> Arrays | None:
        """Run on unchecked arguments if they are exactly right, else return None.

        It is a short cut for runners that can check faster than their caller.
        """
        return None

    def stacked(
        self, inputs: Arrays, count: int, out: Arrays | None, scratch: Array
    ) -> Arrays:
        """`run` on each of ``count`` samples, at least one.

        Every input, offer and result has an extra first axis of that length.
        """
        runs = [
            self.run(tuple(x[k, ...] for x in inputs), None, scratch)
            for k in range(count)
        ]
        with self.place.entered(), with_64_bits(self.place):
            return tuple(namespace(*ys).stack(ys) for ys in zip(*runs, strict=True))

    def explain(self) -> str:
        return f"Runs eagerly on {self.place.library} arrays."

    def __call__(
        self, inputs: Arrays, out: Arrays | None = None, scratch: Array = None
    ) -> Arrays:
        """Run on arrays from anywhere; results go to ``out`` or by the first input."""
        usable = out is not None and all(place_of(y) == self.place for y in out)
        results = self.run(placed(inputs, self.place), out if usable else None, scratch)
        if out is None:
            return placed(results, place_of(inputs[0]) if inputs else self.place)
        return filled(out, results)


def placed(arrays: Sequence[Array], place: Place) -> Arrays:
    """Move arrays to a place, with the types that they have."""
    if place == HOST and set(map(type, arrays)) == {np.ndarray}:
        return tuple(arrays)
    with with_64_bits(place):
        return tuple(move(x, place) for x in arrays)


def filled(out: Arrays, results: Arrays) -> Arrays:
    """Put into ``out`` the results that are not there yet."""
    for target, result in zip(out, results, strict=True):
        if target is not result:
            assign(target, result)
    return out


@dataclass(frozen=True, kw_only=True)
class Backend(ABC):
    """A way to run functions, on the arrays of one library.

    ``device`` and ``threads`` are filled in for each workload; None leaves the
    choice to the backend.
    """

    compiles: ClassVar[bool] = False
    """Whether `prepare` is so slow that a model is offered whole before in parts."""

    name: str
    library: str = "numpy"
    device: Any = None
    threads: int | None = None

    @property
    def place(self) -> Place:
        if self.device is None:
            return default_place(self.library)
        return Place(self.library, self.device)

    def unavailable(self) -> str | None:
        """Say why this backend cannot be used on this machine, if it cannot."""
        try:
            default_place(self.library)
        except (ImportError, OSError, RuntimeError) as error:
            return f"{self.library} cannot be used: {str(error).strip()}"
        return None

    @abstractmethod
    def prepare(
        self, function: Function, specs: Sequence[Spec], constants: Constants
    ) -> Runner:
        """Prepare ``function``, or raise `BackendError` with the reason why not.

        ``specs`` describes every argument. ``constants`` maps the positions of some
        to their values on the host, and the runner takes the others.
        """
