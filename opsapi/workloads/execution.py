"""Execution, written once for everything that has tensors for inputs and outputs."""

from __future__ import annotations

import itertools
import os
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from opsapi.arrays import (
    HOST,
    TRACED,
    Array,
    Place,
    Spec,
    as_dtype,
    checks,
    dtype_of,
    is_array,
    is_float,
    library,
    overlaps,
    place_of,
    streams,
)
from opsapi.arrays.places import unwritable, zeros
from opsapi.backends import Choice, Function
from opsapi.backends.base import Arrays
from opsapi.errors import ArgumentError, ArgumentTypeError
from opsapi.quant import Arithmetic, Constant, Infos, TensorInfo
from opsapi.workloads import profiling
from opsapi.workloads.selection import Prepared, Selection

__all__ = ["WorkingMemory"]

_ids = itertools.count(1)
_profiles = profiling.active


@dataclass(frozen=True, eq=False)
class WorkingMemory:
    """One caller's own buffers, and on a GPU its own stream.

    Write into ``inputs`` in place, execute, and read ``outputs``. Two calls must not
    use the same memory at once.
    """

    inputs: Arrays
    outputs: Arrays
    scratch: Array
    stream: Any
    _owner: int
    _prepared: Prepared


class Executable:
    """A function of arrays with declared tensors, on the chosen backend."""

    def __init__(
        self,
        function: Function,
        operands: Sequence[TensorInfo | Constant],
        outputs: Infos,
        *,
        name: str,
        backend: Choice | None,
        arithmetic: Arithmetic,
        threads: int | None,
    ) -> None:
        self.name, self.id, self.arithmetic = name, next(_ids), arithmetic
        self.inputs = tuple(x for x in operands if isinstance(x, TensorInfo))
        self.outputs = tuple(outputs)
        specs = [(x.info if isinstance(x, Constant) else x).spec for x in operands]
        constants = {
            i: x.array for i, x in enumerate(operands) if isinstance(x, Constant)
        }
        if threads is not None:
            threads = checks.integer("threads", threads, least=1)
        self._selection = Selection(
            function, specs, constants, choice=backend, threads=threads, label=name
        )
        self._latest = self._selection.chosen

    @property
    def backend(self) -> str:
        """The backend's name. With none chosen, it is that of the latest call."""
        return self._latest.backend.name if self._latest else "cpu"

    def explain(self) -> str:
        """Say which backend runs this and why, and list its kernels if it has any."""
        backend, runner, refusals = self._latest or self._selection.for_arrays_in(None)
        heading = f"{self.name} on backend {backend.name!r}"
        return "\n".join([heading, *refusals, runner.explain()])

    def execute(
        self,
        *inputs: Array,
        out: Array | Sequence[Array] | None = None,
        memory: WorkingMemory | None = None,
    ) -> Arrays:
        """Compute the outputs: as new arrays beside the first input, or into ``out``.

        The inputs must have exactly the declared shapes and types, and are never
        changed. Many threads may call this at once. With ``memory`` and no inputs, it
        runs on ``memory.inputs`` into ``memory.outputs``.
        """
        prepared, scratch = self._latest, None
        if memory is not None:
            self._check_memory(memory)
            prepared, scratch = memory._prepared, memory.scratch
            if not inputs:
                inputs, out = memory.inputs, memory.outputs if out is None else out
        if prepared and not _profiles and (memory is None or memory.stream is None):
            results = prepared.runner.attempt(inputs, out, scratch)
            if results is not None:
                return results
        return self._execute(inputs, out, memory)

    def _execute(
        self, inputs: Arrays, out: Any, memory: WorkingMemory | None
    ) -> Arrays:
        self._check("input", inputs, self.inputs)
        targets = None if out is None else self._checked_out(out)
        if memory is None:
            place = place_of(inputs[0]) if inputs else None
            prepared = self._latest = self._selection.for_arrays_in(place)
        else:
            prepared = memory._prepared
        backend, runner, _ = prepared

        def run() -> Arrays:
            if memory is None:
                return runner(inputs, targets)
            with streams.detour(memory.stream, runner.place):
                return runner(inputs, targets, memory.scratch)

        if _profiles:
            return profiling.recorded(
                run, runner.place, self.name, self.id, backend.name
            )
        return run()

    def execute_async(
        self,
        *inputs: Array,
        out: Array | Sequence[Array] | None = None,
        memory: WorkingMemory | None = None,
    ) -> Future[Arrays]:
        """Run `execute` in another thread. Leave the arrays alone until it is done."""
        places = {place_of(x) for x in inputs if is_array(x)}
        if (
            prepared := memory._prepared
            if isinstance(memory, WorkingMemory)
            else self._latest
        ):
            places.add(prepared.runner.place)
        callers = {place: streams.current(place) for place in places}

        def run() -> Arrays:
            with ExitStack() as stack:
                for place, stream in callers.items():
                    stack.enter_context(streams.using(stream, place))
                results = self.execute(*inputs, out=out, memory=memory)
            for stream in filter(None, callers.values()):
                stream.synchronize()
            return results

        return _background().submit(run)

    def working_memory(self) -> WorkingMemory:
        """Allocate buffers for one caller, on the backend's device."""
        prepared = self._selection.for_arrays_in(None)
        runner = prepared.runner
        place: Place = HOST if runner.place.library == "jax" else runner.place
        return WorkingMemory(
            inputs=tuple(zeros(info.spec, place) for info in self.inputs),
            outputs=tuple(zeros(info.spec, place) for info in self.outputs),
            scratch=zeros(Spec((runner.scratch_bytes,), as_dtype("uint8")), place),
            stream=streams.create(place),
            _owner=self.id,
            _prepared=prepared,
        )

    def _check_memory(self, memory: WorkingMemory) -> None:
        if not isinstance(memory, WorkingMemory) or memory._owner != self.id:
            raise ArgumentError(
                f"{self.name}: memory must come from its own working_memory()"
            )

    def _check(self, role: str, arrays: Arrays, infos: Infos) -> None:
        if len(arrays) != len(infos):
            raise ArgumentTypeError(
                f"{self.name} takes {len(infos)} {role} array(s), "
                f"{', '.join(str(info.spec) for info in infos) or 'none'}, "
                f"but got {len(arrays)}"
            )
        for position, (x, info) in enumerate(zip(arrays, infos, strict=True)):
            if mismatch := _mismatch(x, info):
                error, got = mismatch
                raise error(
                    f"{self.name}: {role} {position} must be an array of {info.dtype} "
                    f"with shape {info.shape}, but got {got}"
                )

    def _checked_out(self, out: Any) -> Arrays:
        targets = tuple(out) if isinstance(out, list | tuple) else (out,)
        self._check("out", targets, self.outputs)
        for position, y in enumerate(targets):
            if reason := unwritable(y):
                raise ArgumentError(f"{self.name}: out {position} {reason}")
            if any(overlaps(y, other) for other in targets[:position]):
                raise ArgumentError(f"{self.name}: the out arrays overlap each other")
        return targets


def _mismatch(x: Any, info: TensorInfo) -> tuple[type[Exception], str] | None:
    """Return the error to raise and what was found, if ``x`` is not as described."""
    if not is_array(x) or isinstance(x, np.ma.MaskedArray):
        return ArgumentTypeError, type(x).__name__
    if library(x) == TRACED:
        return ArgumentTypeError, "a traced array; under jit, use opsapi.ops"
    try:
        dtype = dtype_of(x)
    except ArgumentTypeError:
        return ArgumentTypeError, str(x.dtype)
    if dtype != info.dtype:
        encodable = info.quantized and is_float(dtype)
        return ArgumentTypeError, f"{dtype}" + "; see TensorInfo.quantize" * encodable
    if tuple(x.shape) != info.shape:
        return ArgumentError, f"shape {tuple(x.shape)}"
    return None


@cache
def _background() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(thread_name_prefix="opsapi")


# A child process has the executor, but none of its threads.
os.register_at_fork(after_in_child=_background.cache_clear)
