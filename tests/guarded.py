"""A CPU backend that runs each program in every way that could show a bad access.

Besides its native runs, the same machine code is called from here: with each buffer
and window on its own between guard pages, and with the threads' work in a random order.
Only a kernel's local buffers, which are on its stack, have no guard pages.
"""

import ctypes
import itertools
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from unittest import mock

import numpy as np
from helpers import assert_same_bits, fenced

from opsapi import compiler
from opsapi.backends import CpuBackend
from opsapi.backends.base import Runner
from opsapi.compiler import cpu, linking, llvm
from opsapi.compiler.cpu import tasks
from opsapi.compiler.cpu.bundling import SAMPLES
from opsapi.compiler.cpu.products import layout
from opsapi.compiler.program import SLIDE
from opsapi.compiler.schedule import chains
from opsapi.compiler.trace import trace

SLACK = 128
"""The bytes after a scratch buffer that a kernel may read, but not use or write."""

_KERNEL = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 5)


@dataclass(frozen=True, kw_only=True)
class GuardedBackend(CpuBackend):
    """A small ``cache_bytes`` makes even small graphs run in strips."""

    name: str = "guarded"
    cache_bytes: int | None = None
    programs: list = field(default_factory=list, compare=False, repr=False)

    def prepare(self, function, specs, constants):
        compiled = partial(self._compiled, trace(function, specs, constants))
        runner = compiled(bundled=False)
        runner.bundler = partial(compiled, bundled=True)
        return runner

    def _compiled(self, graph, bundled):
        target = replace(cpu.target(self.target, self.threads), bundled=bundled)
        with ExitStack() as stack:
            if self.cache_bytes:
                target = _shrunk(target, self.cache_bytes, stack)
            link = stack.enter_context(
                mock.patch.object(compiler, "link", wraps=linking.link)
            )
            program = compiler.compile_graph(graph, target)
        program = program.stacked(SAMPLES) if bundled else program
        self.programs.append(program)
        apart = _Apart(*link.call_args.args[:2])
        return GuardedRunner(program, apart, target, self.place)


def _shrunk(target, cache_bytes, stack):
    """Make tasks small, and take long chains in any number of strips, at any cost."""
    allowed, rng = chains._chains, np.random.default_rng([target.threads, cache_bytes])

    def at_random(flow, stop, *rest):
        for choice in allowed(flow, stop, *rest):
            gain = (stop - choice.start) ** 2 * rng.uniform(1, 2)
            yield choice._replace(cycles=-gain, strips=int(rng.integers(1, 12)))

    for module, name, value in [
        (chains, "_chains", at_random),
        (tasks, "_TASK_WORK", 512),
        (layout, "_TASK_CYCLES", 50),
    ]:
        stack.enter_context(mock.patch.object(module, name, value))
    sizes = {"cache_bytes": cache_bytes, "near_bytes": cache_bytes // 32}
    return replace(target, unit=replace(target.unit, **sizes))


class _Apart(linking._Linker):
    """Gives each scratch buffer, window and constant a slot of its own."""

    def __init__(self, graph, kernels):
        super().__init__(graph, kernels)
        self.buffers = {}

    def _placed(self, runs, machine):
        return {}, 0

    def _slot(self, buffer):
        if buffer.space in ("input", "output"):
            return super()._slot(buffer)
        return self._arguments + self.buffers.setdefault(buffer, len(self.buffers)), 0


class GuardedRunner(Runner):
    def __init__(self, program, apart, target, place):
        self.program, self.place, self.rng = program, place, np.random.default_rng(0)
        self._loaded = cpu.LoadedProgram(program, target.threads)
        self._library = llvm.Library(program.code)
        self._kernels = [_KERNEL(self._library.address(s)) for s in program.symbols]
        self._schedule, self._buffers = apart.schedule(target.machine), apart.buffers

    def explain(self):
        return self.program.listing

    def run(self, inputs, out, scratch):
        expected = self._natively(inputs, at_end=False)
        for results in (
            self._natively(inputs, at_end=True),
            self._apart(inputs, at_end=False),
            self._apart(inputs, at_end=True),
            self._shuffled(inputs),
        ):
            for y, first in zip(results, expected, strict=True):
                assert_same_bits(y, first)
        return tuple(map(np.array, expected))

    def stacked(self, inputs, count, out, scratch):
        if count == SAMPLES:
            return self.bundler().run(inputs, None, None)
        at_end = count % 2
        out = tuple(
            self._poisoned((count, *spec.shape), spec.dtype, at_end)
            for spec in self.program.outputs
        )
        inputs = tuple(fenced(x, at_end) for x in inputs)
        return tuple(map(np.array, self._loaded.stacked(inputs, count, out, None)))

    def _poisoned(self, shape, dtype, at_end):
        """Return memory that holds NaNs or, at the end of its pages, random bytes."""
        memory = fenced(np.zeros(shape, dtype), at_end)
        raw = memory.reshape(-1).view("uint8")
        raw[:] = np.frombuffer(self.rng.bytes(raw.size), "uint8") if at_end else 255
        return memory

    def _arguments(self, inputs, at_end):
        out = tuple(self._poisoned(*spec, at_end) for spec in self.program.outputs)
        return tuple(fenced(np.asarray(x), at_end) for x in inputs), out

    def _natively(self, inputs, at_end):
        copies, out = self._arguments(inputs, at_end)
        scratch = self._poisoned(self._loaded.scratch_bytes, "uint8", at_end)
        assert self._loaded.attempt(copies, out, scratch) is out
        for copy, x in zip(copies, inputs, strict=True):
            assert copy.tobytes() == x.tobytes(), "an input was written to"
        return out

    def _apart(self, inputs, at_end):
        inputs, out = self._arguments(inputs, at_end)
        own = [
            fenced(np.asarray(buffer.detail), at_end)
            if buffer.space == "constant"
            else self._poisoned(buffer.nbytes + SLACK, "uint8", at_end)
            for buffer in self._buffers
        ]
        kept = [
            x if buffer.space == "constant" else x[-SLACK:]
            for buffer, x in zip(self._buffers, own, strict=True)
        ]
        before = [x.tobytes() for x in kept]
        self._interpret(self._schedule, [*inputs, *out, *own])
        assert before == [x.tobytes() for x in kept], "a write went outside its buffer"
        return out

    def _shuffled(self, inputs):
        """Use the real arena, whose buffers share memory."""
        inputs, out = self._arguments(inputs, False)
        scratch = self._poisoned(self.program.scratch_bytes + SLACK, "uint8", False)
        constants = fenced(np.frombuffer(self.program.constants, "uint8"), True)
        self._interpret(self.program.schedule, [*inputs, *out, scratch, constants])
        return out

    def _interpret(self, schedule, arrays):
        slots = np.array([x.ctypes.data for x in arrays], "int64")
        for positions, count in schedule.loops():
            for step in range(count):
                for position in positions:
                    for call in self._in_any_order(schedule.launches[position]):
                        self._call(call, slots, step)

    def _in_any_order(self, launch):
        """Return the calls of a launch in an order that threads could take."""
        bands = launch.bands
        if launch.cost is not None:
            ((call,),) = bands
            cuts = sorted({0, call.stop, *self.rng.integers(0, call.stop + 1, 3)})
            bands = [
                [call._replace(start=int(start), stop=int(stop))]
                for start, stop in itertools.pairwise(cuts)
            ]
        turns = [calls for band in bands for calls in [iter(band)] * len(band)]
        return [next(turns[k]) for k in self.rng.permutation(len(turns))]

    def _call(self, call, slots, step):
        if call.kernel == SLIDE:
            to, source = (int(slots[slot]) + at for slot, at in call.operands)
            ctypes.memmove(to, source, call.stop)
        else:
            places = np.array(call.operands, "int64")
            addresses = slots.ctypes.data, places.ctypes.data
            self._kernels[call.kernel](*addresses, step, call.start, call.stop)
