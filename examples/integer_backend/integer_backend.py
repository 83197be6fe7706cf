"""A third-party backend: NumPy, for a device that has no floating-point storage."""

from dataclasses import dataclass

from opsapi import BackendError
from opsapi.backends import Backend, EagerRunner


@dataclass(frozen=True, kw_only=True)
class IntegerBackend(Backend):
    def prepare(self, function, specs, constants):
        for position, spec in enumerate(specs):
            if position not in constants and spec.dtype.kind not in "iu":
                raise BackendError(f"input {position} is {spec.dtype}, not an integer")
        return EagerRunner(function, constants, self.place)
