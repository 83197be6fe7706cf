"""Running a network that is more than one stretch, a step at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from opsapi.arrays import HOST, Array, Place, namespace
from opsapi.arrays.places import with_64_bits
from opsapi.backends import Runner
from opsapi.backends.base import Arrays, filled, placed
from opsapi.network.evaluation import stored
from opsapi.network.graph import Layer, Tensor, Value
from opsapi.network.shortcuts import are, offered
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


def flattened(steps: Sequence[Step]) -> Iterator[Step]:
    for step in steps:
        yield step
        yield from flattened(step.inner)


def on_backend(runner: Runner) -> Function:
    """Return a runner's function of arrays from anywhere."""
    if isinstance(runner, StepRunner):
        return runner.function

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
        used = dict.fromkeys([*outputs, *(x for step in steps for x in step.inputs)])
        constants = [x for x in used if x.decided]
        self._constants = list(map(stored, constants))
        # A call lists its values in this order, so no tensor is looked up in it.
        order = [*constants, *inputs, *(y for step in steps for y in step.outputs)]
        places = {x: k for k, x in enumerate(order)}
        spent = last_uses([step.inputs for step in steps], outputs)
        self._calls = [
            (step.run, _picking(places, step.inputs), [places[x] for x in done])
            for step, done in zip(steps, spent, strict=True)
        ]
        self._results = _picking(places, outputs)

    def __call__(self, *arrays: Any) -> tuple[Any, ...]:
        values = [*self._constants, *arrays]
        for run, arguments, spent in self._calls:
            values += run(*arguments(values))
            for place in spent:
                values[place] = None
        return tuple(self._results(values))


def _picking(
    places: Mapping[Tensor, int], tensors: Sequence[Tensor]
) -> Callable[[list[Any]], Sequence[Any]]:
    picks = [places[x] for x in tensors]
    if len(picks) > 1:
        return itemgetter(*picks)
    return itemgetter(slice(picks[0], picks[0] + 1) if picks else slice(0))


class StepRunner(Runner):
    def __init__(self, function: Steps, place: Place) -> None:
        self.place, self.function = place, function
        fresh = {y for step in function.steps if step.prepared for y in step.outputs}
        hosted = {
            x for step in function.steps if not step.prepared for x in step.inputs
        }
        outputs = function.outputs
        last = {y: position for position, y in enumerate(outputs)}
        self._borrowed = [
            y not in fresh or y in hosted or position != last[y]
            for position, y in enumerate(outputs)
        ]
        self._takes = [x.info.spec for x in function.inputs]
        places = {
            s.prepared.runner.place for s in flattened(function.steps) if s.prepared
        }
        self._direct = {place, *places} == {HOST} and all(y.shaped for y in outputs)
        self._gives = [y.info.spec for y in outputs if y.shaped]

    def attempt(self, inputs: Arrays, out: Any, scratch: Array) -> Arrays | None:
        if not (self._direct and are(inputs, self._takes)):
            return None
        if out is not None and not (out := offered(out, self._gives)):
            return None
        pairs = zip(self.function(*inputs), self._borrowed, strict=True)
        results = tuple([np.array(y) if borrowed else y for y, borrowed in pairs])
        return results if out is None else filled(out, results)

    def run(self, inputs: Arrays, out: Arrays | None, scratch: Array) -> Arrays:
        held = self.function(*inputs)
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
