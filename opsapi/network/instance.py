"""A model at one set of shapes: running it on samples, with its state."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from opsapi.arrays import (
    HOST,
    Array,
    Place,
    Spec,
    assign,
    dtype_of,
    namespace,
    place_of,
    streams,
)
from opsapi.arrays.places import with_64_bits, zeros
from opsapi.backends import Backend, Runner
from opsapi.backends.base import Arrays, placed
from opsapi.compiler import cache
from opsapi.errors import ArgumentError
from opsapi.keeping import Kept
from opsapi.network import shortcuts
from opsapi.network.builder import Network
from opsapi.network.control import networks_in
from opsapi.network.evaluation import binder, bound, needed
from opsapi.network.graph import Tensor
from opsapi.network.identity import identity_of
from opsapi.network.layout import channels_last
from opsapi.network.passes import between
from opsapi.network.planning import Plan
from opsapi.network.shapes import stacked
from opsapi.network.stacking import run_stacked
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
        self.recorders: Kept[Prepared] = Kept()
        """What `record` has prepared, by backend."""
        self.function_of = binder(arithmetic)
        """The functions of the layers before any pass, for `record` on NumPy."""
        self._settings = {
            k: x.stored for k, x in enumerate(network.inputs) if x.decided
        }
        self._selection: Kept[Selection] = Kept()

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
                streams.wait(place_of(held))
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
        """Return what runs inputs from ``place``. The first call prepares it."""
        select = partial(Selection, self.plan.prepare, *self._choice)
        return self._selection.get(None, select).for_arrays_in(place)

    def stacked_outputs(self, count: int | None) -> list[TensorInfo] | None:
        """Describe the arrays that `run` returns, unless data decides a shape."""
        if None in self.outputs:
            return None
        return [TensorInfo(stacked(y.shape, count), y.dtype) for y in self.outputs if y]

    def attempt(
        self, runner: Runner, count: int | None = None, state: Arrays | None = None
    ) -> Attempt:
        """Return the short cut to a runner. It moves ``state`` on, if given that."""
        if count is None and not (self._settings or self.initial):
            return runner.attempt
        if runner.place != HOST or None in self.outputs:
            return declined
        takes = [x.info.spec for x in self.network.inputs]
        gives = [y.spec for y in self.outputs if y]
        attempt: Attempt = runner.attempt
        if count is not None:
            plain = count and not (self.initial or self._settings)
            if not (plain and all(spec.shape[:1] == (1,) for spec in takes)):
                return declined
            return shortcuts.for_samples(runner, takes, gives, count)
        if self.initial:
            attempt = shortcuts.with_state(attempt, gives, self.initial, state)
        return shortcuts.for_values(attempt, self._settings)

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
        arrays = (*inputs, *(state or self.initial))
        if count and runner.stacks_from_host and {*map(place_of, arrays)} == {HOST}:
            place = HOST
        arrays = placed(arrays, place)
        if self.initial or not all(place_of(y) == place for y in out or ()):
            out = None
        with place.entered(), with_64_bits(place):
            if count is None:
                results = runner.run(arrays, out, scratch)
            else:
                net = self.plan.network
                results = run_stacked(net, runner, arrays, count, out, scratch)
        for held, new in zip(state or (), results[ends:], strict=False):
            assign(held, namespace(new).reshape(new, tuple(held.shape)))
        return results[:ends]


def _outside(net: Network, x: Tensor) -> bool:
    return x.network is not net
