"""The code of runtime.ll and pool.ll, and the tables that it reads."""

from __future__ import annotations

import ctypes
import os
import re
from collections.abc import Callable, Sequence
from functools import cache
from itertools import accumulate, chain
from pathlib import Path
from string import Template
from typing import Any, NamedTuple

import numpy as np

from opsapi.arrays import Array, Spec
from opsapi.compiler import cache as disk
from opsapi.compiler import llvm
from opsapi.compiler.program import Call, Launch, Schedule
from opsapi.compiler.schedule.chains import sharers

MOST_THREADS = 256

_READABLE, _WRITABLE = 0x101, 0x501  # NumPy's flags: contiguous, aligned, writable.
_METH_FASTCALL = 0x80
_WORD = 8
_STEP_WORDS = 7
_MOST_CHUNKS, _CHUNK_CYCLES = 4, 32000

_new_builtin = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
)(("PyCFunction_NewEx", ctypes.pythonapi))


class Native(NamedTuple):
    method: int
    """The definition of the Python function that runs a plan."""
    bands: int
    slide: int
    samples: int
    run_step: Callable[[int, int, int], None]


@cache
def native() -> Native:
    """Load the code, for good. The caller holds LLVM's lock."""
    files = (Path(__file__).with_name(name) for name in ("runtime.ll", "pool.ll"))
    text = "".join(file.read_text(encoding="utf-8") for file in files)
    sizes = {"OBJECT_BYTES": object.__basicsize__, "MOST_THREADS": MOST_THREADS}
    ir, triple = Template(text).substitute(sizes, SPINS=8000, POLLS=100), llvm.host()[0]
    name = disk.name_for(ir, triple, llvm.VERSION)
    if (code := disk.read(name)) is None:
        disk.write(name, code := llvm.generate(ir, triple, "", ""))
    python = {
        name: ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p).value or 0
        for name in re.findall(r"declare .*@(Py\w+)", ir)
    }
    library, tables = llvm.Library(code, python), Tables()
    # The pool's threads outlive Python.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object((library, tables)))
    os.register_at_fork(after_in_child=function(library.address("forget_pool"), 0))
    label = tables.of_bytes(b"opsapi_call\0").ctypes.data
    method = tables.address([label, library.address("call"), _METH_FASTCALL, 0])
    bands, slide, samples = map(library.address, ("bands", "slide", "samples"))
    return Native(
        method, bands, slide, samples, function(library.address("run_step"), 3)
    )


def function(address: int, words: int) -> Callable[..., None]:
    """Return native code that takes so many words, to be called without the GIL."""
    return ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * words)(address)


class Tables:
    """Arrays that native code reads, kept alive, aligned and in place."""

    def __init__(self) -> None:
        self._kept: list[Array] = []

    def of_size(self, nbytes: int) -> Array:
        self._kept.append(room := np.empty(nbytes + 64, np.uint8))
        return room[-room.ctypes.data % 64 :][:nbytes]

    def of_bytes(self, contents: bytes | memoryview) -> Array:
        table = self.of_size(len(contents))
        table[:] = np.frombuffer(contents, np.uint8)
        return table

    def of_words(self, words: Any) -> Array:
        return self.of_bytes(np.array(words, np.int64).tobytes()).view(np.int64)

    def address(self, words: Any) -> int:
        return self.of_words(words).ctypes.data

    def caller(
        self,
        read: Sequence[Spec],
        written: Sequence[Spec],
        constants: int,
        steps: range,
    ) -> Callable[[Any, Any, Array], bool]:
        """Return ``call``, bound to a ``%Plan``. The scratch is written last."""
        wanted = [
            *(self._wanted(spec, _READABLE) for spec in read),
            *(self._wanted(spec, _WRITABLE) for spec in written),
        ]
        plan = [len(read), len(written) - 1, self.address(wanted), constants]
        words = np.array([*plan, steps.start, steps.stop], np.int64)
        return _new_builtin(native().method, words, None)

    def _wanted(self, spec: Spec, flags: int) -> list[int]:
        shape = len(spec.shape), self.address(spec.shape)
        return [id(np.ndarray), id(spec.dtype), *shape, spec.nbytes, flags]

    def steps(self, schedule: Schedule, kernels: Sequence[int], threads: int) -> range:
        """Lay out a ``%Step`` for each launch, and return their addresses."""
        rows = [
            [*self._step(each, kernels, threads), 0, 0] for each in schedule.launches
        ]
        table = self.of_words(rows).reshape(-1, _STEP_WORDS)
        first = table.ctypes.data
        addresses = range(first, first + table.nbytes, _WORD * _STEP_WORDS)
        for positions, count in schedule.loops():
            table[positions[-1], -2:] = addresses[positions[0]], count
        return addresses

    def _step(self, launch: Launch, kernels: Sequence[int], threads: int) -> list[int]:
        calls = self._calls(list(chain(*launch.bands)), kernels)
        if launch.cost is None:
            lengths = (4 * _WORD * len(band) for band in launch.bands)
            starts = list(accumulate(lengths, initial=self.address(calls)))
            return [native().bands, self.address(starts), *[len(launch.bands)] * 2, 1]
        ((kernel, places, _, tasks),) = calls
        threads = sharers(launch.cost, tasks, threads)
        chunks = min(min(tasks, launch.cost // _CHUNK_CYCLES) // threads, _MOST_CHUNKS)
        return [kernel, places, tasks, threads, max(chunks, 1)]

    def _calls(self, calls: Sequence[Call], kernels: Sequence[int]) -> list[list[int]]:
        places = self.address([place for call in calls for place in call.operands])
        starts = accumulate(
            (2 * _WORD * len(c.operands) for c in calls), initial=places
        )
        pairs = zip(calls, starts, strict=False)
        return [[kernels[call.kernel], at, call.start, call.stop] for call, at in pairs]


class Batch:
    """A ``%Batch``: arrays that hold one sample after another, for threads to take."""

    _NEXT, _END = 0, 8

    def __init__(
        self,
        arrays: Sequence[Array],
        steps: range,
        constants: int,
        rooms: Array,
    ) -> None:
        self._tables = tables = Tables()
        scratch, (threads, room) = rooms.ctypes.data, rooms.shape
        fields = [steps.start, steps.stop, scratch, room, constants, len(arrays)]
        slots = chain(*((x.ctypes.data, x.strides[0]) for x in arrays))
        self._words = tables.of_words([*[0] * (self._END + 1), *fields, *slots])
        step = [native().samples, self._words.ctypes.data, threads, threads, 1, 0, 0]
        self._step = tables.address(step)

    def run(self, start: int, stop: int) -> None:
        self._words[self._NEXT], self._words[self._END] = start, stop
        native().run_step(self._step, 0, 0)
