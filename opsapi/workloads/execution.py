"""Execution, written once for everything that has tensors for inputs and outputs."""

from __future__ import annotations

import itertools
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cache
from threading import Lock
from types import MappingProxyType
from typing import Any, NoReturn, Self, TypeAlias
from weakref import WeakKeyDictionary

from opsapi import limits
from opsapi.arrays import (
    HOST,
    TRACED,
    Array,
    Place,
    Spec,
    as_dtype,
    assign,
    dtype_of,
    is_array,
    is_float,
    library,
    place_of,
    streams,
)
from opsapi.arrays.libraries import is_masked, is_sparse
from opsapi.arrays.places import overlapping, unwritable, zeros
from opsapi.backends.base import Arrays
from opsapi.errors import ArgumentError, ArgumentTypeError, OutOfMemoryError
from opsapi.quant import Arithmetic, Infos, TensorInfo
from opsapi.workloads import profiling
from opsapi.workloads.selection import Prepared

__all__ = ["WorkingMemory"]

Attempt: TypeAlias = Callable[[Arrays, Any, Array], Arrays | None]
"""A short cut, as `Runner.attempt` is."""

_ids = itertools.count(1)
_profiles = profiling.active


def declined(inputs: Arrays, out: Any, scratch: Array) -> None:
    """The `Attempt` of what has no short cut."""


@dataclass(frozen=True, eq=False)
class WorkingMemory:
    """One caller's own buffers, and on a GPU its own stream.

    Write into ``inputs`` in place, execute, and read ``outputs``. It serves one call
    at a time: `execute` refuses a second, and those of `execute_async` take turns.
    """

    inputs: Arrays
    outputs: Arrays
    scratch: Array
    stream: Any
    _owner: int
    _prepared: Prepared
    _attempt: Attempt
    _state: dict[str, Array] = field(default_factory=dict)
    _initial: dict[str, Array] = field(default_factory=dict)
    _in_use: Lock = field(default_factory=Lock)

    @property
    def state(self) -> Mapping[str, Array]:
        """A model's variables by name, from one call to the next. Write in place."""
        return MappingProxyType(self._state)

    def reset(self) -> None:
        """Give the variables the values that they start from."""
        for name, initial in self._initial.items():
            assign(self.state[name], initial)

    def __reduce__(self) -> NoReturn:
        raise ArgumentTypeError(
            "a working memory cannot be copied or pickled; copy the arrays of its state"
        )


class Executable(ABC):
    """Something with declared tensors, which runs on the chosen backend."""

    inputs: tuple[TensorInfo, ...]
    outputs: tuple[TensorInfo, ...]

    def __init__(self, name: str, arithmetic: Arithmetic) -> None:
        self.name, self.id, self.arithmetic = name, next(_ids), arithmetic
        self._latest: Prepared | None = None
        self._attempt: Attempt = declined

    @abstractmethod
    def _execute(
        self, inputs: Arrays, out: Any, memory: WorkingMemory | None
    ) -> Arrays:
        """Check the arguments, and run them through `_run`."""

    def execute(
        self,
        /,
        *inputs: Any,
        out: Array | Sequence[Array] | None = None,
        memory: WorkingMemory | None = None,
        **named: Array,
    ) -> Arrays:
        """Compute the outputs: as new arrays beside the first input, or into ``out``.

        The inputs must have the declared shapes and types, and are never changed.
        Those that have names may go by name, or in one dict. Many threads may call
        this at once. With ``memory`` and no inputs, it runs on ``memory.inputs`` into
        ``memory.outputs``.
        """
        if memory is not None:
            self._check_memory(memory)
            if not (inputs or named):
                inputs = memory.inputs
                out = memory.outputs or None if out is None else out
        if named or (inputs and type(inputs[0]) is dict):
            if (other := self._taking(inputs, named)) is not self:
                if memory is not None:
                    raise ArgumentError("optional inputs cannot go with a memory")
                return other.execute(*inputs, out=out, **named)
            inputs = self._in_order(inputs, named)
        try:
            if memory is None:
                quick = None if _profiles else self._attempt(inputs, out, None)
                return quick or self._execute(self._in_order(inputs, {}), out, None)
            with memory._in_use:
                scratch = memory.scratch
                quick = None if _profiles else memory._attempt(inputs, out, scratch)
                return quick or self._execute(self._in_order(inputs, {}), out, memory)
        except MemoryError as error:
            raise OutOfMemoryError.of(self.name, error) from None

    def _taking(self, inputs: Arrays, named: Mapping[str, Array]) -> Self:
        """Return what runs a call by name, which may name optional inputs."""
        return self

    def _in_order(self, inputs: Arrays, named: Mapping[str, Array]) -> Arrays:
        if len(inputs) == 1 and isinstance(inputs[0], Mapping):
            return self._in_order((), {**inputs[0], **named})
        if not named:
            return inputs
        rest = [info.name for info in self.inputs[len(inputs) :]]
        if len(rest) != len(named) or set(rest) != set(named):
            names = [info.name for info in self.inputs]
            raise ArgumentTypeError(
                f"{self.name} takes the inputs {names} but got {len(inputs)} by "
                f"position and {list(named)}"
            )
        return *inputs, *(named[str(name)] for name in rest)

    def _run(
        self,
        run: Callable[[], Arrays],
        inputs: Arrays,
        prepared: Prepared,
        memory: WorkingMemory | None,
    ) -> Arrays:
        """Call ``run`` on the memory's stream, as an event of any profile."""
        place = prepared.runner.place

        def on_stream() -> Arrays:
            with streams.detour(memory.stream if memory else None, place):
                results = run()
            if place.gpu is not None and any(place_of(x).gpu is None for x in inputs):
                streams.wait(place)  # CuPy reads pinned memory after it has returned.
            return results

        if _profiles:
            return profiling.recorded(
                on_stream, place, self.name, self.id, prepared.backend.name
            )
        return run() if place == HOST else on_stream()

    def execute_async(
        self,
        /,
        *inputs: Any,
        out: Array | Sequence[Array] | None = None,
        memory: WorkingMemory | None = None,
        **named: Array,
    ) -> Future[Arrays]:
        """Run `execute` in another thread. Leave the arrays alone until it is done.

        Calls with the same ``memory`` run one after another, in the order given.
        """
        places = set(map(place_of, _arrays_in([*inputs, named, out])))
        own = memory if type(memory) is WorkingMemory else None
        if for_call := own._prepared if own else self._latest:
            places.add(for_call.runner.place)
        handovers = list(map(streams.handover, places))

        def run() -> Arrays:
            with ExitStack() as stack:
                for handover in handovers:
                    stack.enter_context(handover)
                return self.execute(*inputs, out=out, memory=memory, **named)

        return (_queue_of(own) if own else _background()).submit(run)

    def _memory(
        self, prepared: Prepared, inputs: Sequence[Spec], outputs: Sequence[Spec]
    ) -> WorkingMemory:
        runner = prepared.runner
        place: Place = HOST if runner.place.library == "jax" else runner.place
        stream = streams.create(place)
        scratch = Spec((runner.scratch_bytes,), as_dtype("uint8"))
        with limits.memory_of(self.name):
            memory = WorkingMemory(
                inputs=tuple(zeros(spec, place) for spec in inputs),
                outputs=tuple(zeros(spec, place) for spec in outputs),
                scratch=zeros(scratch, place),
                stream=stream,
                _owner=self.id,
                _prepared=prepared,
                _attempt=runner.attempt if stream is None else declined,
            )
        streams.wait(place)
        return memory

    def _check_memory(self, memory: WorkingMemory) -> None:
        if not isinstance(memory, WorkingMemory) or memory._owner != self.id:
            raise ArgumentError(
                f"{self.name}: memory must come from its own working_memory()"
            )
        if memory._in_use.locked():
            raise ArgumentError(
                f"{self.name}: another call is using this memory; give each thread a "
                "working_memory() of its own"
            )

    def _check(
        self, role: str, arrays: Arrays, infos: Infos, *, shapes: bool = True
    ) -> None:
        if len(arrays) != len(infos):
            raise ArgumentTypeError(
                f"{self.name} takes {len(infos)} {role} array(s), "
                f"{', '.join(str(info.spec) for info in infos) or 'none'}, "
                f"but got {len(arrays)}"
            )
        for position, (x, info) in enumerate(zip(arrays, infos, strict=True)):
            got = _wrong_type(x, info)
            if got or (shapes and tuple(x.shape) != info.shape):
                raise (ArgumentTypeError if got else ArgumentError)(
                    f"{self.name}: {role} {position} must be an array of {info.dtype} "
                    f"with shape {info.shape}, but got "
                    f"{got or f'shape {tuple(x.shape)}'}"
                )

    def _checked_out(self, out: Any, infos: Infos) -> Arrays:
        targets = tuple(out) if isinstance(out, list | tuple) else (out,)
        self._check("out", targets, infos)
        for position, y in enumerate(targets):
            if reason := unwritable(y):
                raise ArgumentError(f"{self.name}: out {position} {reason}")
        if len(targets) > 1 and overlapping(targets):
            raise ArgumentError(f"{self.name}: the out arrays overlap each other")
        return targets


def _arrays_in(arguments: Iterable[Any]) -> Iterator[Array]:
    """Find the arrays among unchecked arguments, and in their dicts and lists."""
    for x in arguments:
        parts = x if isinstance(x, list | tuple) else [x]
        yield from filter(is_array, x.values() if isinstance(x, Mapping) else parts)


def _wrong_type(x: Any, info: TensorInfo) -> str | None:
    """Say what ``x`` is, if it is no array of the described type."""
    if not is_array(x) or is_masked(x):
        return type(x).__name__
    if is_sparse(x):
        return "a sparse or nested tensor"
    if library(x) == TRACED:
        return "a traced array; under jit, use opsapi.ops"
    try:
        dtype = dtype_of(x)
    except ArgumentTypeError:
        return str(x.dtype)
    if dtype == info.dtype:
        return None
    encodable = info.quantized and is_float(dtype)
    return f"{dtype}" + "; see TensorInfo.quantize" * encodable


@cache
def _background() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(thread_name_prefix="opsapi")


_queues: WeakKeyDictionary[WorkingMemory, ThreadPoolExecutor] = WeakKeyDictionary()


def _queue_of(memory: WorkingMemory) -> ThreadPoolExecutor:
    """Return the one thread that runs a memory's calls, and ends when it is dropped."""
    return _queues.get(memory) or _queues.setdefault(
        memory, ThreadPoolExecutor(1, thread_name_prefix="opsapi")
    )


# A child process has the executors, but none of their threads.
os.register_at_fork(after_in_child=_queues.clear)
os.register_at_fork(after_in_child=_background.cache_clear)
