"""A model at one set of shapes: running it on samples, with its state."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from opsapi.arrays import (
    HOST,
    Array,
    Place,
    Spec,
    assign,
    dtype_of,
    namespace,
    overlaps,
    place_of,
)
from opsapi.arrays.places import with_64_bits, zeros
from opsapi.backends import Backend, Runner
from opsapi.backends.base import Arrays
from opsapi.compiler import cache
from opsapi.errors import ArgumentError
from opsapi.network.builder import Network
from opsapi.network.control import networks_in
from opsapi.network.evaluation import bound, needed
from opsapi.network.graph import Tensor
from opsapi.network.identity import identity_of
from opsapi.network.layout import channels_last
from opsapi.network.passes import between
from opsapi.network.planning import Plan
from opsapi.network.shapes import stacked
from opsapi.network.steps import placed
from opsapi.quant import Arithmetic, TensorInfo
from opsapi.workloads.execution import Attempt, WorkingMemory, declined
from opsapi.workloads.selection import Prepared, Selection


class Instance:
    """A network and its runners, which take the variables last and give them last."""

    def __init__(
        self,
        network: Network,
        arithmetic: Arithmetic,
        identity: str | None,
        choice: tuple[Sequence[Backend], int | None],
    ) -> None:
        variables = network.variables
        self.network, self._choice = network, choice
        self.initial = tuple(network.known(v.initial) for v in variables.values())
        network.forget_values()
        inputs = [*network.inputs, *(variable.start for variable in variables.values())]
        outputs = [*network.outputs, *(network.state[name] for name in variables)]
        self.plan = Plan(channels_last(between(inputs, outputs, arithmetic)), identity)
        results = self.plan.network.outputs[: len(network.outputs)]
        self.outputs = tuple(y.info if y.shaped else None for y in results)
        self._selection: Selection | None = None

    def check(self) -> None:
        """Refuse now a layer that cannot run, unless the cache says that all can."""
        name = identity_of(self.plan.identity, "bound")
        if name is None or not all(backend.compiles for backend in self._choice[0]):
            self._bind()
        elif cache.read(name) is None:
            self._bind()
            cache.write(name, b"")

    def _bind(self) -> None:
        for layer in self.plan.network.layers:
            self.plan.function_of(layer)
            for net in networks_in(layer):
                for inner in needed(net.outputs, partial(_outside, net))[0]:
                    bound(inner, self.plan.network.arithmetic)

    def state_in(self, memory: WorkingMemory, count: int | None) -> Arrays:
        """Return a memory's variables. Any that it lacks are added, as they start."""
        for name, initial in zip(self.network.variables, self.initial, strict=True):
            shape = initial.shape if count is None else (count, *initial.shape)
            if name not in memory.state:
                held = zeros(Spec(shape, initial.dtype), place_of(memory.scratch))
                assign(held, initial)
                memory._state[name] = held
            memory._initial[name], held = initial, memory.state[name]
            if (tuple(held.shape), dtype_of(held)) != (shape, initial.dtype):
                raise ArgumentError(
                    f"the memory's variable {name!r} is {dtype_of(held)}"
                    f"{list(held.shape)}, not {Spec(shape, initial.dtype)}; for "
                    "another number of samples, use working_memory(samples=...)"
                )
        return tuple(memory.state[name] for name in self.network.variables)

    def prepared(self, place: Place | None) -> Prepared:
        if self._selection is None:
            self._selection = Selection(self.plan.prepare, *self._choice)
        return self._selection.for_arrays_in(place)

    def stacked_outputs(self, count: int | None) -> list[TensorInfo] | None:
        """Describe the arrays that `run` returns, unless data decides a shape."""
        if None in self.outputs:
            return None
        return [TensorInfo(stacked(y.shape, count), y.dtype) for y in self.outputs if y]

    def attempt(self, runner: Runner, state: Arrays | None = None) -> Attempt:
        """Return the short cut to a runner. It moves ``state`` on, if given that."""
        if any(x.decided for x in self.network.inputs):
            return declined
        if not self.initial:
            return runner.attempt
        if runner.place != HOST or None in self.outputs:
            return declined
        specs = [y.spec for y in self.outputs if y]
        spare = tuple(map(np.empty_like, state or ()))

        def attempt(inputs: Arrays, out: Any, scratch: Array) -> Arrays | None:
            if out is None:
                out = [np.empty(*spec) for spec in specs]
            out = tuple(out) if isinstance(out, list | tuple) else (out,)
            after = spare or tuple(map(np.empty_like, self.initial))
            if not runner.attempt(
                inputs + (state or self.initial), out + after, scratch
            ):
                return None
            for held, new in zip(state or (), after, strict=False):
                held[...] = new
            return out

        return attempt

    def run(
        self,
        runner: Runner,
        inputs: Arrays,
        count: int | None,
        out: Arrays | None,
        scratch: Array,
        state: Arrays | None,
    ) -> Arrays:
        """Run one sample or ``count``. ``out`` is an offer, and ``state`` moves on."""
        place, ends = runner.place, len(self.outputs)
        arrays = placed((*inputs, *(state or self.initial)), place)
        usable = out and not self.initial and all(place_of(y) == place for y in out)
        with place.entered(), with_64_bits(place):
            if count is None:
                results = runner.run(arrays, out if usable else None, scratch)
            else:
                results = self._each(
                    runner, arrays, count, out if usable else None, scratch
                )
        for held, new in zip(state or (), results[ends:], strict=False):
            assign(held, namespace(new).reshape(new, tuple(held.shape)))
        return results[:ends]

    def _each(
        self,
        runner: Runner,
        arrays: Arrays,
        count: int,
        out: Arrays | None,
        scratch: Array,
    ) -> Arrays:
        net = self.plan.network
        samples = tuple(
            _apart(x, tensor.info, count)
            for x, tensor in zip(arrays, net.inputs, strict=True)
        )
        if None in self.outputs:
            return _ragged(runner, samples, count)
        infos = [y.info for y in net.outputs]
        if count == 0:
            return placed(
                [np.zeros(stacked(y.shape, 0), y.dtype) for y in infos], runner.place
            )
        offers = None
        if out and all(_splits(y, arrays) for y in out):
            offers = tuple(
                y.reshape(count, *info.shape)
                for y, info in zip(out, infos, strict=True)
            )
        results = runner.stacked(samples, count, offers, scratch)
        if (
            out
            and offers
            and all(y is offer for y, offer in zip(results, offers, strict=True))
        ):
            return out
        return tuple(
            namespace(y).reshape(y, stacked(info.shape, count))
            for y, info in zip(results, infos, strict=True)
        )


def _splits(y: Array, inputs: Arrays) -> bool:
    """Tell whether samples can be written into parts of an array as they are done."""
    packed = hasattr(y, "flags") and y.flags.c_contiguous
    return packed and not any(overlaps(y, x) for x in inputs)


def _outside(net: Network, x: Tensor) -> bool:
    return x.network is not net


def _apart(x: Array, info: TensorInfo, count: int) -> Array:
    """Give an input a first axis of samples. One that is not stacked serves all."""
    xp = namespace(x)
    spread = xp.broadcast_to if tuple(x.shape) == info.shape else xp.reshape
    return spread(x, (count, *info.shape))


def _ragged(runner: Runner, samples: Arrays, count: int) -> Arrays:
    """Concatenate results whose shapes depend on data."""
    if count == 0:
        raise ArgumentError("the outputs' shapes depend on data, so a sample is needed")
    runs = [
        runner.run(tuple(x[k, ...] for x in samples), None, None) for k in range(count)
    ]
    joined = []
    for position, ys in enumerate(zip(*runs, strict=True)):
        if len({(y.ndim, *y.shape[1:]) for y in ys}) > 1:
            raise ArgumentError(
                f"output {position} has another shape for each sample, so they cannot "
                "be concatenated; run one sample at a time"
            )
        xp = namespace(*ys)
        joined.append(xp.concat(ys) if ys[0].ndim else xp.stack(ys))
    return tuple(joined)
