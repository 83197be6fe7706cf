"""Loading a program, and calling it with NumPy arrays."""

from __future__ import annotations

import ctypes
import os
import re
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import accumulate, chain
from pathlib import Path
from string import Template
from typing import Any, NamedTuple

import numpy as np

from opsapi.arrays import Array, Spec
from opsapi.compiler import cache as disk
from opsapi.compiler import llvm
from opsapi.compiler.program import Call, Launch, Program, Schedule
from opsapi.compiler.schedule.strips import CYCLES_PER_THREAD
from opsapi.errors import BackendError

MOST_THREADS = 256

_SLACK = 192
"""Scratch is aligned within this, and a vector may be read past its end."""
_MOST_KEPT = 64 << 20
"""Scratch up to this size is kept between calls."""
_SAMPLES_SECONDS = 0.05
"""A batch comes back to Python about this often, so that it can be interrupted."""
_BYTE = np.dtype("uint8")
_READABLE, _WRITABLE = 0x101, 0x501  # NumPy's flags: contiguous, aligned, writable.
_STEP_WORDS = 7
_MOST_CHUNKS = 4
_METH_FASTCALL = 0x80

_new_builtin = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
)(("PyCFunction_NewEx", ctypes.pythonapi))


class _Tables:
    """Arrays that native code reads, kept alive, aligned and in place."""

    def __init__(self) -> None:
        self.kept: list[Any] = []

    def of_size(self, nbytes: int) -> Any:
        room = np.empty(nbytes + 64, _BYTE)
        self.kept.append(room)
        return room[-room.ctypes.data % 64 :][:nbytes]

    def of_bytes(self, contents: bytes) -> Any:
        table = self.of_size(len(contents))
        table[:] = np.frombuffer(contents, _BYTE)
        return table

    def address(self, words: Any) -> int:
        return self.of_bytes(np.array(words, np.int64).tobytes()).ctypes.data


class _Native(NamedTuple):
    method: int
    """The definition of the Python function that runs a plan."""
    bands: int
    slide: int
    samples: int
    run_step: Callable[[int, int, int], None]


@cache
def _native() -> _Native:
    """Load runtime.ll, for good."""
    files = (Path(__file__).with_name(name) for name in ("runtime.ll", "pool.ll"))
    ir = Template(
        "".join(file.read_text(encoding="utf-8") for file in files)
    ).substitute(
        OBJECT_BYTES=object.__basicsize__,
        MOST_THREADS=MOST_THREADS,
        SPINS=8000,
        POLLS=100,
    )
    triple = llvm.host()[0]
    name = disk.name_for(ir, triple, llvm.VERSION)
    code = disk.read(name)
    if code is None:
        disk.write(name, code := llvm.generate(ir, triple, "", ""))
    python = {
        symbol: ctypes.cast(getattr(ctypes.pythonapi, symbol), ctypes.c_void_p).value
        or 0
        for symbol in re.findall(r"declare .*@(Py\w+)", ir)
    }
    library, tables = llvm.Library(code, python), _Tables()
    ctypes.pythonapi.Py_IncRef(
        ctypes.py_object((library, tables))
    )  # Threads outlive Python.
    os.register_at_fork(
        after_in_child=ctypes.CFUNCTYPE(None)(library.address("forget_pool"))
    )
    label = tables.of_bytes(b"opsapi_call\0").ctypes.data
    method = tables.address([label, library.address("call"), _METH_FASTCALL, 0])
    run_step = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 3)(
        library.address("run_step")
    )
    bands, slide, samples = map(library.address, ("bands", "slide", "samples"))
    return _Native(method, bands, slide, samples, run_step)


def default_threads() -> int:
    """Return ``OPSAPI_THREADS``, or the number of cores that this process may use."""
    setting = os.environ.get("OPSAPI_THREADS")
    if not setting:
        return (
            len(os.sched_getaffinity(0))
            if hasattr(os, "sched_getaffinity")
            else os.cpu_count() or 1
        )
    if not setting.isdecimal() or int(setting) < 1:
        raise BackendError(f"OPSAPI_THREADS must be at least 1 but is {setting!r}")
    return int(setting)


class LoadedProgram:
    def __init__(self, program: Program, threads: int) -> None:
        self._library, self._tables = llvm.Library(program.code), _Tables()
        self._constants = self._tables.of_bytes(program.constants).ctypes.data
        self.program, self._threads = replace(program, constants=b""), threads
        self.scratch_bytes = program.scratch_bytes and program.scratch_bytes + _SLACK
        self._spare: list[Array] = []  # Scratch that no call is using.
        self._only = program.outputs[0] if len(program.outputs) == 1 else None
        with llvm.lock:
            self._native = _native()
            self._kernels = [
                *map(self._library.address, program.symbols),
                self._native.slide,
            ]
            self._steps = self._laid_out(program.schedule, threads)
            self._serial = (
                self._laid_out(program.serial, 1) if threads > 1 else self._steps
            )
            self._call = _new_builtin(self._native.method, self._plan(), None)

    def _plan(self) -> Any:
        """Lay out the ``%Plan`` of runtime.ll."""
        program, address = self.program, self._tables.address
        written = [*program.outputs, Spec((self.scratch_bytes,), _BYTE)]
        wanted = [
            [
                id(np.ndarray),
                id(s.dtype),
                len(s.shape),
                address(s.shape),
                s.nbytes,
                flags,
            ]
            for specs, flags in ((program.inputs, _READABLE), (written, _WRITABLE))
            for s in specs
        ]
        counts = len(program.inputs), len(program.outputs)
        return np.array(
            [*counts, address(wanted), self._constants, *self._steps], np.uint64
        )

    def _calls(self, calls: Sequence[Call]) -> list[list[int]]:
        """Return a ``%Call`` for each."""
        places = self._tables.address([place for c in calls for place in c.operands])
        starts = accumulate((16 * len(c.operands) for c in calls), initial=places)
        return [
            [self._kernels[c.kernel], at, c.start, c.stop]
            for c, at in zip(calls, starts, strict=False)
        ]

    def _step(self, launch: Launch, threads: int) -> list[int]:
        """Return the first four words of a ``%Step``."""
        calls = self._calls(list(chain(*launch.bands)))
        if launch.cost is not None:
            ((kernel, places, _, tasks),) = calls
            return [
                kernel,
                places,
                tasks,
                max(min(threads, tasks, launch.cost // CYCLES_PER_THREAD), 1),
            ]
        ends = accumulate(
            (32 * len(band) for band in launch.bands),
            initial=self._tables.address(calls),
        )
        return [
            self._native.bands,
            self._tables.address(list(ends)),
            *[len(launch.bands)] * 2,
        ]

    def _laid_out(self, schedule: Schedule, threads: int) -> tuple[int, int]:
        """Return where a schedule's steps start and end."""
        table = self._tables.of_bytes(bytes(8 * _STEP_WORDS * len(schedule.launches)))
        first, rows = table.ctypes.data, table.view(np.int64).reshape(-1, _STEP_WORDS)
        for row, launch in zip(rows, schedule.launches, strict=True):
            row[:4] = self._step(launch, threads)
            row[4] = max(
                min(
                    row[2] // row[3],
                    (launch.cost or 0) // (8 * CYCLES_PER_THREAD * row[3]),
                    _MOST_CHUNKS,
                ),
                1,
            )
        for positions, count in schedule.loops():
            rows[positions[-1], 5:] = first + 8 * _STEP_WORDS * positions[0], count
        return first, first + table.size

    def attempt(
        self, inputs: tuple[Array, ...], out: Any, scratch: Array
    ) -> tuple[Array, ...] | None:
        if out is None:
            if self._only:
                out = (np.empty(*self._only),)
            else:
                out = tuple([np.empty(*spec) for spec in self.program.outputs])
        elif type(out) is not tuple:
            out = tuple(out) if type(out) is list else (out,)
        if scratch is not None:
            return out if self._call(inputs, out, scratch) else None
        try:
            scratch = self._spare.pop()
        except IndexError:
            scratch = np.empty(self.scratch_bytes, _BYTE)
        accepted = self._call(inputs, out, scratch)
        if not self._spare and self.scratch_bytes <= _MOST_KEPT:
            self._spare.append(scratch)
        return out if accepted else None

    def stacked(
        self,
        inputs: tuple[Array, ...],
        count: int,
        out: tuple[Array, ...] | None,
        scratch: Array,
    ) -> tuple[Array, ...]:
        packed = [np.require(x, None, ["C", "A", "E"]) for x in inputs]
        if out is None or not all(
            y.flags.carray and not any(np.may_share_memory(x, y) for x in packed)
            for y in out
        ):
            out = tuple(
                np.empty((count, *spec.shape), spec.dtype)
                for spec in self.program.outputs
            )
        # Samples too few to go round share the threads instead.
        whole = count if count >= 4 * self._threads else count - count % self._threads
        if whole:
            self._samples([x[:whole] for x in (*packed, *out)], whole)
        for k in range(whole, count):
            targets = tuple(y[k, ...] for y in out)
            results = self.run(tuple(x[k, ...] for x in packed), targets, scratch)
            for target, result in zip(targets, results, strict=True):
                target[...] = result
        return out

    def _samples(self, arrays: Sequence[Array], count: int) -> None:
        """Run on each of ``count`` samples, which every thread takes whole, in turn.

        The inputs and then the outputs are contiguous, and hold one after the other.
        """
        threads, tables = min(self._threads, count), _Tables()
        room = -(-self.program.serial.scratch_bytes // _SLACK) * _SLACK + _SLACK
        scratch = tables.of_size(room * threads).ctypes.data
        slots = [[x.ctypes.data, x.nbytes // count] for x in arrays]
        words = [0] * 8 + [
            0,
            *self._serial,
            scratch,
            room,
            self._constants,
            len(slots),
            *chain(*slots),
        ]
        batch = tables.of_bytes(np.array(words, np.int64).tobytes()).view(np.int64)
        step = tables.address(
            [self._native.samples, batch.ctypes.data, threads, threads, 1, 0, 0]
        )
        done, size = 0, 8 * threads
        while done < count:
            started = time.perf_counter()
            batch[0], batch[8] = done, (done := min(done + size, count))
            self._native.run_step(step, 0, 0)
            size *= 4 if time.perf_counter() - started < _SAMPLES_SECONDS / 4 else 1

    def kernel_times(
        self, inputs: tuple[Array, ...], rounds: int = 9
    ) -> list[tuple[str, float]]:
        """Return each kernel's best time in seconds, within a run on one thread."""
        program, tables = self.program, _Tables()
        self.run(inputs, None, None)  # This checks them.
        arrays = [
            *map(np.ascontiguousarray, inputs),
            *(np.empty(*s) for s in program.outputs),
        ]
        arrays.append(tables.of_size(program.serial.scratch_bytes + _SLACK))
        slots = tables.address([*(x.ctypes.data for x in arrays), self._constants])
        calls = list(program.serial.calls())
        kind = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 5)
        runs = [
            partial(kind(self._native.slide), slots, tables.address([0] * 4), 0, 0, 0)
        ] * 4
        for call, step in calls:
            runs.append(
                partial(
                    kind(self._kernels[call.kernel]),
                    slots,
                    tables.address(call.operands),
                    step,
                    *call[2:],
                )
            )
        times = np.min([[timeit(run) for run in runs] for _ in range(rounds)], axis=0)
        numbers = [call.kernel % len(self._kernels) for call, _ in calls]
        totals = np.bincount(numbers, np.maximum(times[4:] - times[:4].min(), 0))
        return list(
            zip([*program.titles, "sliding windows"], totals.tolist(), strict=False)
        )

    def run(
        self, inputs: tuple[Array, ...], out: tuple[Array, ...] | None, scratch: Array
    ) -> tuple[Array, ...]:
        # The views make each dtype the very object that the native side compares with.
        pairs = zip(inputs, self.program.inputs, strict=True)
        packed = tuple(
            np.require(x, None, ["C", "A", "E"]).view(spec.dtype) for x, spec in pairs
        )
        results = self.attempt(packed, out, scratch) or self.attempt(packed, None, None)
        assert results is not None
        return results


def timeit(run: Callable[[], object]) -> float:
    started = time.perf_counter()
    run()
    return time.perf_counter() - started


def load(program: Program, threads: int) -> LoadedProgram:
    return LoadedProgram(program, threads)
