"""Backends that call the function as it is, on the arrays of one library."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from opsapi.arrays import (
    HOST,
    Array,
    Place,
    Spec,
    library,
    move,
    namespace,
    quietly,
    streams,
)
from opsapi.arrays.libraries import native_dtype
from opsapi.arrays.places import overlapping, with_64_bits
from opsapi.backends.base import Arrays, Backend, Constants, Function, Runner
from opsapi.errors import ArgumentTypeError, BackendError


class EagerRunner(Runner):
    """Calls a function, with its constants placed on the device once."""

    def __init__(self, function: Function, constants: Constants, place: Place) -> None:
        self.place = place
        self._function = quietly(function)
        with with_64_bits(place):
            self._constants = {i: move(constants[i], place) for i in sorted(constants)}
        streams.wait(place)

    def run(self, inputs: Arrays, out: Arrays | None, scratch: Array) -> Arrays:
        arguments = list(inputs)
        for position, constant in self._constants.items():
            arguments.insert(position, constant)
        with self.place.entered(), with_64_bits(self.place):
            if self.place == HOST:
                return _unshared(self._function(*arguments), arguments)
            return _own(self._called(arguments), arguments, self.place)

    def _called(self, arguments: Sequence[Array]) -> Arrays:
        try:
            return self._function(*arguments)
        except NotImplementedError as error:  # In an adapter, outside any operator.
            raise BackendError(
                f"{self.place.library} lacks a kernel: {error}; use another backend"
            ) from None


def _own(results: Arrays, arguments: Sequence[Array], place: Place) -> Arrays:
    """Move results to a place. Copy views of arguments, constants or each other."""
    moved = [move(y, place) for y in results]
    shared = overlapping([*moved, *arguments])
    for k, y in enumerate(results):
        if k in shared or (library(y) == "numpy" and not y.flags.writeable):
            moved[k] = namespace(moved[k]).asarray(moved[k], copy=True)
    return tuple(moved)


def _unshared(results: Arrays, arguments: Sequence[Array]) -> Arrays:
    """Do as `_own` does, more quickly, for NumPy's arrays, which name their owners."""
    taken, arrays = {id(_owner(x)) for x in arguments}, []
    for result in results:
        y = move(result, HOST)
        shared = id(_owner(y)) in taken or not y.flags.writeable
        arrays.append(y.copy() if shared else y)
        taken.add(id(_owner(arrays[-1])))
    return tuple(arrays)


def _owner(x: Array) -> object:
    while getattr(x, "base", None) is not None:
        x = x.base
    return x


@dataclass(frozen=True, kw_only=True)
class EagerBackend(Backend):
    """Runs the operators as they are written, in ``library``."""

    def prepare(
        self, function: Function, specs: Sequence[Spec], constants: Constants
    ) -> Runner:
        place = self.place
        try:
            with with_64_bits(place):
                for spec in specs:
                    native_dtype(self.library, spec.dtype)
        except ArgumentTypeError as error:
            raise BackendError(str(error)) from None
        return EagerRunner(function, constants, place)
