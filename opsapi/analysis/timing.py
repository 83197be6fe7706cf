"""Timing a model: whole calls, and each kernel or layer in it."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from statistics import median
from typing import Any, NamedTuple

import numpy as np

from opsapi.arrays import HOST, Array, Place, Shape, is_float, limits
from opsapi.backends.base import placed
from opsapi.network import Layer, Model, Tensor
from opsapi.network.evaluation import bound, stored
from opsapi.network.steps import Step, on_backend
from opsapi.network.stretches import Stretch
from opsapi.quant import Arithmetic, TensorInfo
from opsapi.workloads import profiling

_LEAST_CALLS = 3
_MOST_CALLS = 100_000
_REPEATS = 5


class Part(NamedTuple):
    """A kernel of a compiled backend, or a layer of any other."""

    description: str
    backend: str
    seconds: float


def noise(
    rng: np.random.Generator, info: TensorInfo, shape: Shape
) -> tuple[Array, str]:
    """Make up an input to time a model on, and say what it holds."""
    if is_float(info.dtype):
        return rng.random(shape).astype(info.dtype), "noise from 0 to 1"
    if info.quantized or info.dtype == np.uint8:
        return rng.integers(*limits(info.dtype), shape, info.dtype, True), "noise"
    return np.ones(shape, info.dtype), "ones"  # Indices, sizes or a mask.


def call_times(
    call: Callable[[], object], seconds: float, calls: int | None
) -> list[float]:
    """Time each of a number of calls, or else of as many as fit in ``seconds``."""
    times: list[float] = []
    deadline = time.perf_counter() + seconds
    while len(times) < (calls or _MOST_CALLS):
        start = time.perf_counter()
        call()
        times.append((end := time.perf_counter()) - start)
        if not calls and end > deadline and len(times) >= _LEAST_CALLS:
            break
    return times


def part_times(
    model: Model, inputs: Sequence[Array], *, by_layer: bool = False
) -> list[Part]:
    """Time the parts of one sample's run, each alone, in the order that they run.

    ``by_layer`` compiles each layer apart, since a fused kernel belongs to no one.
    """
    steps = model.steps(*inputs)
    inner = {id(held) for step in steps for held in step.inner}
    network = model.network_for(*inputs)
    state = [network.known(variable.initial) for variable in network.variables.values()]
    # The steps belong to the network that the passes made of this one.
    planned = steps[0].outputs[0].network
    values = dict(zip(planned.inputs, (*inputs, *state), strict=True))
    parts: list[Part] = []
    for step in steps:
        if id(step) not in inner:
            fused = step.prepared and step.prepared.backend.compiles and not by_layer
            for piece in [step] if fused else _layers(step, model.arithmetic):
                timed = _timed(piece, values)
                parts += timed if fused else _summed(timed, piece)
    return parts


def _layers(step: Step, arithmetic: Arithmetic) -> Iterator[Step]:
    """Split what a backend runs into its layers."""
    if step.prepared is None:
        yield step
        return
    for layer in step.layers:
        inputs = [x for x in dict.fromkeys(layer.operands) if not x.decided]
        function_of = partial(bound, arithmetic=arithmetic)
        task = Stretch([layer], inputs, layer.outputs, function_of).task()
        runner = step.prepared.backend.prepare(*task)
        prepared = step.prepared._replace(runner=runner)
        yield Step([layer], inputs, layer.outputs, on_backend(runner), prepared)


def _timed(step: Step, values: dict[Tensor, Any]) -> list[Part]:
    arrays = [values[x] if x in values else stored(x) for x in step.inputs]
    values.update(zip(step.outputs, step.run(*arrays), strict=True))
    if step.prepared is None:
        run = partial(step.run, *arrays)
        return [Part(_described(step.layers), "host", _median_time(run, HOST))]
    backend, runner, _ = step.prepared
    moved = placed(arrays, runner.place)
    if hasattr(runner, "kernel_times"):
        return [Part(text, backend.name, t) for text, t in runner.kernel_times(moved)]
    seconds = _median_time(partial(step.run, *moved), runner.place)
    return [Part(_described(step.layers), backend.name, seconds)]


def _summed(parts: Sequence[Part], step: Step) -> list[Part]:
    seconds = sum(part.seconds for part in parts)
    return [Part(_described(step.layers), p.backend, seconds) for p in parts[:1]]


def _median_time(run: Callable[[], Any], place: Place) -> float:
    with profiling.profile() as profile:
        for _ in range(_REPEATS):
            profiling.recorded(run, place, "part", 0, "")
    return median(event.duration for event in profile.events)


def _described(layers: Sequence[Layer]) -> str:
    if len(layers) != 1:
        return f"{len(layers)} layers"
    descriptor = layers[0].descriptor
    return f"{getattr(descriptor, 'kind', type(descriptor).__name__)} {layers[0].name}"
