"""Running a network that is more than one stretch, a step at a time."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from opsapi.arrays import HOST, Array, Place, move, namespace
from opsapi.arrays.places import with_64_bits
from opsapi.backends import Runner
from opsapi.backends.base import Arrays
from opsapi.network.evaluation import stored
from opsapi.network.graph import Layer, Tensor, Value
from opsapi.network.stretches import last_uses
from opsapi.quant import Function
from opsapi.workloads.selection import Prepared


class Step(NamedTuple):
    """A stretch on a backend, or one layer on the host."""

    layers: Sequence[Layer]
    inputs: Sequence[Tensor]
    outputs: Sequence[Tensor]
    run: Function
    prepared: Prepared | None = None
    refusals: Sequence[Sequence[str]] = ()
    """For each layer, why the backends that were preferred declined it."""
    inner: Sequence[Step] = ()
    """The steps of the networks that a branch or a loop holds."""


def placed(arrays: Sequence[Array], place: Place) -> Arrays:
    with with_64_bits(place):
        return tuple(move(x, place) for x in arrays)


def on_backend(runner: Runner) -> Function:
    """Return a runner's function of arrays from anywhere."""

    def run(*arrays: Array) -> Arrays:
        results = runner.attempt(arrays, None, None)
        return results or runner.run(placed(arrays, runner.place), None, None)

    return run


class Steps:
    """The function from ``inputs`` to ``outputs`` that some steps compute."""

    def __init__(
        self, steps: Sequence[Step], inputs: Sequence[Tensor], outputs: Sequence[Tensor]
    ) -> None:
        self.steps, self.inputs, self.outputs = steps, inputs, outputs
        used = {*outputs, *(x for step in steps for x in step.inputs)}
        self._constants = {x: stored(x) for x in used if x.decided}
        self._spent = last_uses([step.inputs for step in steps], outputs)

    def __call__(self, *arrays: Any) -> tuple[Any, ...]:
        values = self._constants | dict(zip(self.inputs, arrays, strict=True))
        for step, spent in zip(self.steps, self._spent, strict=True):
            results = step.run(*[values[x] for x in step.inputs])
            values.update(zip(step.outputs, results, strict=True))
            for tensor in spent:
                del values[tensor]
        return tuple(values[y] for y in self.outputs)


class StepRunner(Runner):
    def __init__(self, function: Steps, place: Place) -> None:
        self.place, self._function = place, function
        fresh = {y for step in function.steps if step.prepared for y in step.outputs}
        hosted = {
            x for step in function.steps if not step.prepared for x in step.inputs
        }
        outputs = function.outputs
        self._borrowed = [
            y not in fresh or y in hosted or y in outputs[:position]
            for position, y in enumerate(outputs)
        ]

    def run(self, inputs: Arrays, out: Arrays | None, scratch: Array) -> Arrays:
        held = self._function(*inputs)
        arrays = [y.array if isinstance(y, Value) else y for y in held]
        with self.place.entered(), with_64_bits(self.place):
            return tuple(
                namespace(y).asarray(y, copy=True) if borrowed else y
                for y, borrowed in zip(
                    placed(arrays, self.place), self._borrowed, strict=True
                )
            )


def on_host(function: Function) -> Function:
    return lambda *arrays: function(*placed(arrays, HOST))
