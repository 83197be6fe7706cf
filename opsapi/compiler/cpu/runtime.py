"""Loading a program, and calling it with NumPy arrays."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from opsapi.arrays import Array, Spec
from opsapi.compiler import llvm
from opsapi.compiler.cpu.bundling import SAMPLES
from opsapi.compiler.cpu.native import Batch, Tables, function, native
from opsapi.compiler.program import SLIDE, Call, Program
from opsapi.keeping import Kept

Arrays = tuple[Array, ...]

_SLACK = 192
"""Scratch is aligned within this, and a vector may be read past its end."""
_MOST_KEPT = 64 << 20
"""Scratch up to this size in all is kept between calls: one for each caller at once."""
_BATCH_SECONDS = 0.05
"""A batch comes back to Python about this often, so that it can be interrupted."""
_MOST_BUNDLED = 128 << 20
"""Samples go in bundles only if a thread's scratch then stays within this."""
_FEWEST_BUNDLED = 12
"""So many samples repay filling a bundle up with copies."""
_BYTE = np.dtype("uint8")


class LoadedProgram:
    """``bundled`` compiles the same function for bundles of samples, when they come."""

    def __init__(
        self,
        program: Program,
        threads: int,
        bundled: Callable[[], Program] | None = None,
    ) -> None:
        fits = SAMPLES * program.serial.scratch_bytes <= _MOST_BUNDLED
        self._bundled = bundled if program.waits_on_weights and fits else None
        self._for_bundles: Kept[LoadedProgram] = Kept()
        self._library, self._tables = llvm.Library(program.code), Tables()
        self._constants = self._tables.of_bytes(program.constants).ctypes.data
        self.program, self._threads = replace(program, constants=b""), threads
        self.scratch_bytes = program.scratch_bytes and program.scratch_bytes + _SLACK
        self._spare: list[Array] = []  # Scratch that no call is using.
        self._spare_rooms: list[Array] = []  # That of batches: a row for each thread.
        self._only = program.outputs[0] if len(program.outputs) == 1 else None
        written = [*program.outputs, Spec((self.scratch_bytes,), _BYTE)]
        with llvm.lock:
            # Last, so that `SLIDE` is its index.
            self._kernels = [
                *map(self._library.address, program.symbols),
                native().slide,
            ]
        steps = self._serial = self._tables.steps(
            program.schedule, self._kernels, threads
        )
        if threads > 1:
            self._serial = self._tables.steps(program.serial, self._kernels, 1)
        self._call = self._tables.caller(
            program.inputs, written, self._constants, steps
        )

    def attempt(self, inputs: Arrays, out: Any, scratch: Array) -> Arrays | None:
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
        if (len(self._spare) + 1) * self.scratch_bytes <= _MOST_KEPT:
            self._spare.append(scratch)
        return out if accepted else None

    def run(self, inputs: Arrays, out: Arrays | None, scratch: Array) -> Arrays:
        packed = self._packed(inputs)
        results = self.attempt(packed, out, scratch) or self.attempt(packed, None, None)
        assert results is not None
        return results

    def _packed(self, inputs: Arrays) -> Arrays:
        return tuple(map(_packed, inputs, self.program.inputs))

    def stacked(
        self, inputs: Arrays, count: int, out: Arrays | None, scratch: Array
    ) -> Arrays:
        if out is None or not all(_can_write(y, inputs) for y in out):
            specs = self.program.outputs
            out = tuple(np.empty((count, *shape), dtype) for shape, dtype in specs)
        done = self._in_bundles(inputs, count, out) if self._bundled else 0
        if done < count:
            rest = (tuple(x[done:] for x in side) for side in (inputs, out))
            self._one_by_one(count - done, scratch, *rest)
        return out

    def _in_bundles(self, inputs: Arrays, count: int, out: Arrays) -> int:
        """Run the first samples, as many as that pays for, and return their number."""
        bundles, left = divmod(count, SAMPLES)
        whole = count - left
        if bundles:
            xs, ys = (
                tuple(x[:whole].reshape(bundles, SAMPLES, *x.shape[1:]) for x in side)
                for side in (inputs, out)
            )
            self._bundler()._one_by_one(bundles, None, xs, ys)
        if left < _FEWEST_BUNDLED:
            return whole
        filled = tuple(np.resize(x[whole:], (SAMPLES, *x.shape[1:])) for x in inputs)
        results = self._bundler().run(filled, None, None)
        for target, result in zip(out, results, strict=True):
            target[whole:] = result[:left]
        return count

    def _bundler(self) -> LoadedProgram:
        def load() -> LoadedProgram:
            assert self._bundled
            return LoadedProgram(self._bundled().stacked(SAMPLES), self._threads)

        return self._for_bundles.get(SAMPLES, load)

    def _one_by_one(
        self, count: int, scratch: Array, inputs: Arrays, out: Arrays
    ) -> None:
        """Give each thread whole samples. Those too few to go round share threads."""
        whole = count if count >= 4 * self._threads else count - count % self._threads
        if whole:
            samples = map(_each_packed, inputs, self.program.inputs)
            self._in_turn([x[:whole] for x in (*samples, *out)], whole)
        for k in range(whole, count):
            results = self.run(tuple(x[k, ...] for x in inputs), None, scratch)
            for target, result in zip(out, results, strict=True):
                target[k] = result

    def _in_turn(self, arrays: Sequence[Array], count: int) -> None:
        threads, room = self._threads, self.program.serial.scratch_bytes + _SLACK
        room += -room % 128
        try:
            rooms = self._spare_rooms.pop()
        except IndexError:
            rooms = Tables().of_size(room * threads).reshape(threads, room)
        batch = Batch(arrays, self._serial, self._constants, rooms)
        start, size = 0, threads
        while start < count:
            seconds = _timed(partial(batch.run, start, min(start + size, count)))
            start += size
            size *= max(int(_BATCH_SECONDS / seconds), 1)
        if (len(self._spare_rooms) + 1) * rooms.nbytes <= _MOST_KEPT:
            self._spare_rooms.append(rooms)

    def kernel_times(self, inputs: Arrays, rounds: int = 9) -> list[tuple[str, float]]:
        """Return each kernel's best time in seconds, within a run on one thread."""
        program, tables, inputs = self.program, Tables(), self._packed(inputs)
        scratch = tables.of_size(program.serial.scratch_bytes + _SLACK)
        arrays = *inputs, *self.run(inputs, None, None), scratch
        slots = tables.address([*(x.ctypes.data for x in arrays), self._constants])

        def bound(call: Call, step: int) -> Callable[[], None]:
            kernel, places = self._kernels[call.kernel], tables.address(call.operands)
            return partial(function(kernel, 5), slots, places, step, *call[2:])

        calls = list(program.serial.calls())
        nothing = bound(Call(SLIDE, [(0, 0)] * 2, 0, 0), 0)
        runs = [nothing, *(bound(*each) for each in calls)]  # The first one is slow.
        times = np.min([list(map(_timed, runs))[1:] for _ in range(rounds)], axis=0)
        times = np.maximum(times - min(map(_timed, [nothing] * 100)), 0)
        numbers = np.array([call.kernel for call, _ in calls], int) % len(self._kernels)
        titles = [*program.titles, "sliding windows"]
        return list(zip(titles, np.bincount(numbers, times).tolist(), strict=False))


def _packed(x: Array, spec: Spec) -> Array:
    # The view makes the dtype the very object that the native side compares with.
    return np.require(x, None, ["C", "A", "E"]).view(spec.dtype)


def _each_packed(samples: Array, spec: Spec) -> Array:
    """Pack stacked samples. If they are all one in memory, they stay so."""
    distinct = samples if samples.strides[0] else samples[:1]
    return np.broadcast_to(_packed(distinct, spec), samples.shape)


def _can_write(y: Array, inputs: Arrays) -> bool:
    return y.flags.carray and not any(np.may_share_memory(x, y) for x in inputs)


def _timed(run: Callable[[], object]) -> float:
    started = time.perf_counter()
    run()
    return time.perf_counter() - started
