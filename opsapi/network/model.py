"""A network, ready to run."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

import numpy as np

from opsapi import limits
from opsapi.arrays import (
    HOST,
    Array,
    Shape,
    Spec,
    checks,
    dtype_of,
    is_array,
    move,
    place_of,
)
from opsapi.backends import Choice, chosen_backends
from opsapi.backends.base import Arrays, filled, placed
from opsapi.errors import ArgumentError, ArgumentTypeError, ModelError
from opsapi.files import PathLike
from opsapi.keeping import Kept
from opsapi.network.builder import Network
from opsapi.network.explaining import explained
from opsapi.network.graph import Tensor
from opsapi.network.instance import Instance
from opsapi.network.instances import UNBUILDABLE, Instances, NeedsData
from opsapi.network.opening import at_any_shape, check_named_layers, ports_of, settled
from opsapi.network.recording import Recording
from opsapi.network.recording.live import record
from opsapi.network.shapes import spelled, stacked
from opsapi.network.source import Source
from opsapi.network.steps import Step, flattened
from opsapi.network.trips import checked_trips
from opsapi.quant import Arithmetic, TensorInfo
from opsapi.workloads import profiling
from opsapi.workloads.execution import Attempt, Executable, WorkingMemory, declined
from opsapi.workloads.selection import Prepared

__all__ = ["Model"]

_MOST_OVERRIDDEN = 8
"""How many sets of optional inputs keep their own model."""


class Model(Executable):
    """A network that is executed as a `Workload` is. `opsapi.load` makes one of a file.

    Where an input has a leading 1, it also takes N samples stacked, and gives the N
    single results, concatenated. An open dimension is taken from the input. State
    restarts at every call, unless the same ``memory`` is passed again.

    Parameters
    ----------
    network
        A `Network`, or a `Source` that builds one for each set of shapes.
    outputs
        Tensors of the `Network` to give in place of its own outputs.
    backend
        A name, or a list: each layer goes to the first that supports it. The default
        is that of `Workload`.
    arithmetic
        The profile that quantized results follow; by default, the network's.
    threads
        The most threads that ``"cpu"`` uses for one call.
    name
        What profiles and errors call it.
    max_trips
        The trips after which a loop of a `Source` counts as endless; by default,
        `opsapi.limits.TRIPS`.
    """

    writer: ClassVar[Callable[[Model, PathLike, Sequence[Shape] | None], None]]
    """What `save` calls. This package knows no format, so the top level sets it."""

    def __init__(
        self,
        network: Network | Source,
        *,
        outputs: Sequence[Tensor] | None = None,
        backend: Choice | None = None,
        arithmetic: Arithmetic | str | None = None,
        threads: int | None = None,
        name: str = "model",
        max_trips: int | None = None,
    ) -> None:
        self.source = source = settled(network, outputs)
        profile = source.arithmetic if arithmetic is None else arithmetic
        super().__init__(str(name), Arithmetic.named(profile))
        self._backends = chosen_backends(backend)
        if threads is not None:
            threads = checks.integer("threads", threads, least=1)
        max_trips = checked_trips(max_trips)
        self.options: dict[str, Any] = {
            "backend": self._backends or None,
            "arithmetic": self.arithmetic,
            "threads": threads,
            "name": self.name,
            "max_trips": max_trips,
        }
        self.input_ports, self.output_ports = ports_of(source)
        self.inputs = tuple(port.info for port in self.input_ports)
        self.outputs = tuple(port.info for port in self.output_ports)
        optional = source.optional if isinstance(source, Source) else {}
        self.optional_inputs = {name: port.info for name, port in optional.items()}
        """Those that have a default in the file, and that a call may give by name."""
        self._overridden: Kept[Any] = Kept(_MOST_OVERRIDDEN)
        self._earlier: Attempt = declined
        """The short cut before the latest, for calls of two kinds that take turns."""
        choice = self._backends, threads
        self._instances = Instances(source, self.arithmetic, choice, max_trips)
        with limits.memory_of(self.name):
            self._start()
        self._keys = _unique(
            [y.name or f"output_{k}" for k, y in enumerate(self.outputs)]
        )

    def _start(self) -> None:
        """Build at the declared shapes, so that what cannot run is refused at once."""
        declared = sum(limits.extent(info.shape) for info in self.inputs)
        if declared > limits.FREE_VALUES and isinstance(self.source, Source):
            return  # That is costly, and only a call shows that such inputs exist.
        try:
            instance = self._instance()
            instance.check()
        except NeedsData:
            return
        except UNBUILDABLE as error:
            if at_any_shape(error, self.input_ports, self._instances):
                kind = ModelError if isinstance(self.source, Source) else type(error)
                raise kind(f"{self.name}: {error}") from None
            return
        check_named_layers(self.arithmetic, instance.network)
        self.outputs = tuple(
            declared if y is None else replace(y, name=declared.name)
            for y, declared in zip(instance.outputs, self.outputs, strict=True)
        )
        dims = [port.dims for port in self.input_ports]
        if self._backends and all(d is not None and None not in d[1:] for d in dims):
            self._use(instance, instance.prepared(None), None)

    # What it is

    @property
    def backend(self) -> str:
        """The first backend that runs a layer. With none chosen, in the latest call."""
        if self._latest:
            return self._latest.backend.name
        return next((b.name for b in self._backends if not b.unavailable()), "cpu")

    @property
    def signature(self) -> str | None:
        return self.source.signature if isinstance(self.source, Source) else None

    @property
    def signatures(self) -> tuple[str, ...]:
        """The names of the file's entry points. `using` gives the model of another."""
        return self.source.signatures if isinstance(self.source, Source) else ()

    @property
    def network(self) -> Network:
        """The network at the declared shapes, before any pass."""
        return self._instance().network

    def network_for(self, *inputs: Array | Shape) -> Network:
        """Return the network that runs these inputs, or inputs of these shapes."""
        return self._instance(*inputs).network

    def steps(self, *inputs: Array | Shape) -> list[Step]:
        """List what runs where: stretches with their runners, and host layers."""
        instance = self._instance(*inputs)
        return list(flattened(instance.plan.steps[self._current(instance).runner]))

    def explain(self, *inputs: Array | Shape) -> str:
        """Say which backend runs each layer and why, and list the kernels."""
        instance = self._instance(*inputs)
        steps = instance.plan.steps[self._current(instance).runner]
        return explained(f"{self.name} under arithmetic {self.arithmetic}", steps)

    def using(self, **changes: Any) -> Model:
        """Return this model with another ``signature``, or other options."""
        source, signature = self.source, changes.pop("signature", self.signature)
        if signature != self.signature:
            if not isinstance(source, Source) or source.file is None:
                raise ArgumentError(f"{self.name} has no signatures")
            source = source.file.open(signature)
        if unknown := changes.keys() - self.options.keys():
            raise ArgumentTypeError(f"a model has no option {min(unknown)!r}")
        return Model(source, **self.options | changes)

    def save(self, path: PathLike, /, *, shapes: Sequence[Shape] | None = None) -> None:
        """Write a ``.tflite`` file, or name the layers that the format cannot hold.

        LiteRT's reference kernels run it with this model's results. ``shapes``, one
        for each input, fix open dimensions. A failure leaves an older file as it was.
        """
        Model.writer(self, path, shapes)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy is constructed anew, since compiled code belongs to its process."""
        if isinstance(self.source, Source) and self.source.file:
            return _restored, (self.source.file, self.signature, self.options)
        return partial(Model, **self.options), (self.source,)

    def __repr__(self) -> str:
        inputs, outputs = (
            ", ".join(f"{port.info.dtype}{spelled(port)}" for port in side)
            for side in (self.input_ports, self.output_ports)
        )
        return f"<Model {self.name}: {inputs} -> {outputs} on {self.backend}>"

    # Running

    def run(self, /, *inputs: Any, **named: Any) -> dict[str, Array]:
        """`execute`, and return the outputs by name."""
        return dict(zip(self._keys, self.execute(*inputs, **named), strict=True))

    def record(
        self,
        /,
        *inputs: Any,
        memory: WorkingMemory | None = None,
        backend: Choice | None = None,
        **named: Array,
    ) -> Recording:
        """Run one sample, and keep every tensor.

        Unless ``backend`` names one, it runs on NumPy, with nothing to compile, or on
        the backend that was chosen for the model if that could give other values.
        It starts from the state in ``memory``, if given that, and leaves it as it is.
        """
        if (other := self._taking(inputs, named)) is not self:
            return other.record(*inputs, memory=memory, backend=backend, **named)
        inputs = self._in_order(inputs, named)
        self._check("input", inputs, self.inputs, shapes=False)
        instance, count = self._resolved(inputs)
        if count is not None:
            raise ArgumentError(
                f"{self.name} records one sample at a time but got {count}; pass x[:1]"
            )
        if memory is not None:
            self._check_memory(memory)
        state = instance.state_in(memory, None) if memory else instance.initial
        arrays = [np.array(move(x, HOST)) for x in (*inputs, *state)]
        named_here = None if backend is None else chosen_backends(backend)
        with limits.memory_of(self.name):
            return record(instance, arrays, self.options, named_here, Model)

    def working_memory(
        self,
        *shapes: Shape,
        samples: int | None = None,
        state: WorkingMemory | None = None,
    ) -> WorkingMemory:
        """Allocate buffers for one caller, on the backend's device.

        They are for the inputs' declared shapes, or for ``shapes``, or for a number of
        stacked ``samples``. The variables that ``state`` has too, which is the memory
        of another signature, are shared with it.
        """
        given = tuple(map(_shape_of, shapes))
        shapes = given or tuple(info.shape for info in self.inputs)
        if samples is not None:
            samples = checks.integer("samples", samples, least=1)
            if samples > 1 and all(s[:1] != (1,) for s in shapes):
                raise ArgumentError(
                    f"{self.name}: samples stack along a leading 1, but the shapes are "
                    f"{list(shapes)}"
                )
            shapes = tuple(stacked(s, samples) if s[:1] == (1,) else s for s in shapes)
        if state is not None and not isinstance(state, WorkingMemory):
            raise ArgumentTypeError(f"state must be a working memory, not {state!r}")
        try:
            instance, count = self._resolved(shapes)
        except (NeedsData, *UNBUILDABLE) as error:
            if given and not isinstance(error, NeedsData):
                raise
            # Only a call can tell its outputs and its state.
            instance, count = self._instances.empty(), None
        memory = self._memory(
            instance.prepared(None),
            [Spec(s, x.dtype) for s, x in zip(shapes, self.inputs, strict=True)],
            [y.spec for y in instance.stacked_outputs(count) or ()],
        )
        if state is not None:  # Either may meet its variables only in a call.
            memory = replace(memory, _state=state._state)
        with limits.memory_of(self.name):
            held, runner = instance.state_in(memory, count), memory._prepared.runner
        direct = memory.stream is None and bool(memory.outputs)
        attempt = instance.attempt(runner, count, held) if direct else declined
        return replace(memory, _attempt=attempt)

    def _taking(self, inputs: Arrays, named: Mapping[str, Array]) -> Any:
        source = self.source
        if not (self.optional_inputs and isinstance(source, Source)):
            return self
        first = inputs[0] if inputs and isinstance(inputs[0], Mapping) else {}
        names = tuple(sorted(n for n in {*first, *named} if n in self.optional_inputs))
        if not names:
            return self
        return self._overridden.get(
            names, lambda: Model(source.taking(names), **self.options)
        )

    def _execute(
        self, inputs: Arrays, out: Any, memory: WorkingMemory | None
    ) -> Arrays:
        earlier = declined if memory or profiling.active else self._earlier
        if quick := earlier(inputs, out, None):
            return quick
        self._check("input", inputs, self.inputs, shapes=False)
        instance, count = self._resolved(inputs)
        state = instance.state_in(memory, count) if memory else None
        infos = instance.stacked_outputs(count)
        targets = (
            None if out is None or infos is None else self._checked_out(out, infos)
        )
        home = place_of(inputs[0]) if inputs else None
        prepared = instance.prepared(None if memory else home)
        if memory is None:
            self._use(instance, prepared, count)
        scratch = memory.scratch if memory and memory._prepared is prepared else None

        def run() -> Arrays:
            results = instance.run(
                prepared.runner, inputs, count, targets, scratch, state
            )
            if out is None:
                return placed(results, home or prepared.runner.place)
            found = infos or [TensorInfo(y.shape, dtype_of(y)) for y in results]
            return filled(targets or self._checked_out(out, found), results)

        return self._run(run, inputs, prepared, memory)

    def _use(self, instance: Instance, prepared: Prepared, count: int | None) -> None:
        """Keep the short cut for the next call, which is likely to be like this one."""
        same = self._latest is not None and self._latest.backend == prepared.backend
        self._earlier = self._attempt if same else declined
        self._latest, self._attempt = prepared, instance.attempt(prepared.runner, count)

    def _current(self, instance: Instance) -> Prepared:
        latest = self._latest
        if latest and latest.runner in instance.plan.steps:
            return latest
        return instance.prepared(None)

    def _instance(self, *inputs: Array | Shape) -> Instance:
        if not inputs:
            return self._instances.get(tuple(info.shape for info in self.inputs))
        return self._resolved(inputs)[0]

    def _resolved(self, inputs: Sequence[Array | Shape]) -> tuple[Instance, int | None]:
        """Find the instance for some arrays or shapes, and the number of samples."""
        given = tuple(inputs) if all(map(is_array, inputs)) else None
        shapes = list(map(_shape_of, inputs))
        try:
            if len(shapes) != len(self.inputs):
                raise ArgumentError(
                    f"takes {len(self.inputs)} input(s), not {len(shapes)}"
                )
            return self._instances.for_call(self.input_ports, shapes, given)
        except (ArgumentError, *UNBUILDABLE) as error:
            raise type(error)(f"{self.name}: {error}") from None


def _unique(names: list[str]) -> list[str]:
    first = {name: k for k, name in reversed(list(enumerate(names)))}
    return [n if first[n] == k else f"{n}#{k}" for k, n in enumerate(names)]


def _shape_of(x: Array | Shape) -> Shape:
    return tuple(x.shape) if is_array(x) else checks.integers("shape", x, least=0)  # type: ignore[union-attr]


def _restored(file: Any, signature: str | None, options: dict[str, Any]) -> Model:
    return Model(file.open(signature), **options)
