"""Dividing a network's layers among backends, and preparing each part."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import groupby
from typing import Any, NamedTuple

from opsapi.arrays import quietly
from opsapi.backends import Backend, Runner
from opsapi.backends.registry import Absent
from opsapi.errors import BackendError, TooLargeError, TraceError
from opsapi.network.budget import check_copies
from opsapi.network.builder import Network
from opsapi.network.control import hosted
from opsapi.network.evaluation import binder
from opsapi.network.graph import Layer, Tensor
from opsapi.network.identity import identity_of
from opsapi.network.layout import channels_last
from opsapi.network.passes import between
from opsapi.network.steps import Step, StepRunner, Steps, flattened, on_backend, on_host
from opsapi.network.stretches import Stretch
from opsapi.network.tracing import spelled_out, traced
from opsapi.quant import Function
from opsapi.workloads.selection import Prepared, first_willing


class Placement(NamedTuple):
    """The backend of a layer, and why each that was preferred declined."""

    backend: Backend
    refusals: tuple[str, ...] = ()


class _Declined(BackendError):
    """A backend declined a run of layers as a whole."""

    def __init__(self, backend: Backend, reason: BackendError) -> None:
        super().__init__(str(reason))
        self.backend, self.reason = backend, reason


class Plan:
    """A simplified network, whose layers are bound once for all backends."""

    def __init__(self, network: Network, identity: str | None = None) -> None:
        self.network, self.identity = network, identity
        self.steps: dict[Runner, Sequence[Step]] = {}
        """What runs where, in each runner that `prepare` gave."""
        self.function_of = binder(network.arithmetic)

    def prepare(self, preferences: Sequence[Backend]) -> Prepared:
        """Prepare it all as one runner, of the first backend that has a part in it."""
        usable = [backend for backend in preferences if not backend.unavailable()]
        if not usable:
            reasons = "; ".join(_why_absent(preferences))
            raise BackendError(f"the model cannot run: {reasons}")
        try:
            steps = self._steps(preferences, usable[0])
        except _Declined as error:  # Go on as if that backend were not there.
            absent = Absent(name=error.backend.name, reason=str(error))
            return self.prepare(
                [absent if b is error.backend else b for b in preferences]
            )
        used = [step.prepared.backend for step in flattened(steps) if step.prepared]
        backend = min(used, key=preferences.index, default=usable[0])
        runner: Runner
        if len(steps) == 1 and steps[0].prepared:
            runner = steps[0].prepared.runner
        else:
            function = Steps(steps, self.network.inputs, self.network.outputs)
            runner = StepRunner(function, backend.place)
        self.steps[runner] = steps
        return Prepared(backend, runner, ())

    def _steps(self, preferences: Sequence[Backend], first: Backend) -> list[Step]:
        """Offer the first backend all layers at once; failing that, ask about each."""
        layers = self.network.layers
        absent = _why_absent(preferences[: preferences.index(first)])

        def divided(layers: list[Layer], place: Callable[[Layer], Any]) -> list[Step]:
            placements = {x: None if hosted(x) else place(x) for x in layers}
            return self._divided(placements, preferences, first)

        whole = Placement(first, absent)
        if first.compiles:
            inlined = [traced(layer, self.network.arithmetic) for layer in layers]
            if inlined != layers:
                with suppress(BackendError, TraceError):  # A body may hold a scan.
                    return divided(inlined, lambda _: whole)
        if first.compiles or first == preferences[-1]:
            try:
                return divided(layers, lambda _: whole)
            except _Declined as error:
                if isinstance(error.reason, TooLargeError):
                    raise
        return divided(layers, lambda layer: self._placed(layer, preferences))

    def _placed(self, layer: Layer, preferences: Sequence[Backend]) -> Placement:
        inputs = [x for x in dict.fromkeys(layer.operands) if not x.decided]
        task = Stretch([layer], inputs, layer.outputs, self.function_of).task()
        label = f"layer {layer.name!r} ({type(layer.descriptor).__name__})"
        backend, _, refusals = first_willing(task, label, preferences)
        return Placement(backend, refusals)

    def _divided(
        self,
        placements: dict[Layer, Placement | None],
        preferences: Sequence[Backend],
        first: Backend,
    ) -> list[Step]:
        """Make a step of each run of layers. One with no placement is the host's."""
        net, placed = self.network, {x: p for x, p in placements.items() if p}
        runs = [
            (backend, list(run))
            for backend, run in groupby(
                placements, lambda x: placed[x].backend if x in placed else None
            )
        ] or [(first, [])]
        last_reader: dict[Tensor, Layer | None] = {
            x: layer for layer in placements for x in layer.operands
        }
        last_reader |= dict.fromkeys(net.outputs)
        steps: list[Step] = []
        for backend, layers in runs:
            if backend is None:
                steps += [self._on_host(layer, preferences) for layer in layers]
                continue
            whole = len(runs) == 1
            ends = (net.inputs, net.outputs) if whole else _ends(layers, last_reader)
            refusals = [placed[layer].refusals for layer in layers]
            steps.append(self._on(backend, layers, *ends)._replace(refusals=refusals))
        return steps

    def _on(
        self,
        backend: Backend,
        layers: Sequence[Layer],
        inputs: Sequence[Tensor],
        outputs: Sequence[Tensor],
    ) -> Step:
        start = layers[0].serial if layers else 0
        identity = identity_of(
            self.identity, start, [spelled_out(x.descriptor) for x in layers]
        )
        stretch = Stretch(layers, inputs, outputs, self.function_of, identity)
        try:
            if backend.compiles:
                check_copies(layers)
            runner = backend.prepare(*stretch.task())
        except BackendError as error:
            raise _Declined(backend, error) from None
        prepared = Prepared(backend, runner, ())
        return Step(layers, inputs, outputs, on_backend(runner), prepared)

    def _on_host(self, layer: Layer, preferences: Sequence[Backend]) -> Step:
        descriptor, arithmetic = layer.descriptor, self.network.arithmetic
        inner: list[Step] = []

        def prepare(inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> Function:
            place = layer.serial, len(inner)
            identity = identity_of(self.identity, place)
            plan = Plan(channels_last(between(inputs, outputs, arithmetic)), identity)
            runner = plan.prepare(preferences).runner
            inner.extend(plan.steps[runner])
            return on_backend(runner)

        if hasattr(descriptor, "controlling"):
            run = descriptor.controlling(layer, arithmetic, prepare)
        else:
            run = on_host(quietly(self.function_of(layer)))
        return Step([layer], layer.operands, layer.outputs, run, inner=inner)


def _why_absent(backends: Sequence[Backend]) -> tuple[str, ...]:
    return tuple(f"backend {b.name!r} declined: {b.unavailable()}" for b in backends)


def _ends(
    layers: Sequence[Layer], last_reader: dict[Tensor, Layer | None]
) -> tuple[list[Tensor], list[Tensor]]:
    """List the tensors that a run of layers takes, and those that outlive it.

    The last reader of the network's outputs is None.
    """
    made, inside = {y: None for layer in layers for y in layer.outputs}, set(layers)
    read = dict.fromkeys(x for layer in layers for x in layer.operands)
    return (
        [x for x in read if not (x in made or x.decided)],
        [y for y in made if last_reader.get(y, layers[0]) not in inside],
    )
