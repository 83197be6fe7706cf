"""Loading a program, and calling it with NumPy arrays."""

from __future__ import annotations

import ctypes
import os
import re
from functools import cache
from pathlib import Path
from string import Template
from typing import Any

import numpy as np

from opsapi.arrays import Array, Spec
from opsapi.compiler import cache as disk
from opsapi.compiler import llvm
from opsapi.compiler.program import Program
from opsapi.errors import BackendError

_MOST_THREADS = 256
_CYCLES_PER_THREAD = 8000
"""Less work than this does not repay handing it to another thread."""

_BYTE = np.dtype("uint8")
_READABLE, _WRITABLE = 0x101, 0x501  # NumPy's flags: contiguous, aligned, writable.
_STEP_BYTES = 48
_METH_FASTCALL = 0x80

_new_builtin = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
)(("PyCFunction_NewEx", ctypes.pythonapi))


class _Tables:
    """Arrays that native code reads, kept alive, aligned and in place."""

    def __init__(self) -> None:
        self.kept: list[Any] = []

    def of_bytes(self, contents: bytes) -> Any:
        room = np.empty(len(contents) + 64, _BYTE)
        table = room[-room.ctypes.data % 64 :][: len(contents)]
        table[:] = np.frombuffer(contents, _BYTE)
        self.kept.append(table)
        return table

    def address(self, words: Any) -> int:
        return self.of_bytes(np.array(words, np.uint64).tobytes()).ctypes.data


@cache
def _native() -> int:
    """Load runtime.ll, for good, and return the definition of its Python function."""
    ir = Template(
        Path(__file__).with_suffix(".ll").read_text(encoding="utf-8")
    ).substitute(
        OBJECT_BYTES=object.__basicsize__,
        MOST_THREADS=_MOST_THREADS,
        CHUNKS=4,
        POLLS=400,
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
    return tables.address([label, library.address("call"), _METH_FASTCALL, 0])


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
        self.program = program
        self._library, self._tables = llvm.Library(program.code), _Tables()
        self._no_scratch = None if program.scratch_bytes else np.empty(0, _BYTE)
        self._only = program.outputs[0] if len(program.outputs) == 1 else None
        with llvm.lock:
            self._call = _new_builtin(_native(), self._plan(threads), None)

    def _plan(self, threads: int) -> Any:
        """Lay out the ``%Plan`` of runtime.ll."""
        program, tables = self.program, self._tables
        written = [*program.outputs, Spec((program.scratch_bytes,), _BYTE)]
        wanted = [
            [
                id(np.ndarray),
                id(s.dtype),
                len(s.shape),
                tables.address(s.shape),
                s.nbytes,
                flags,
            ]
            for specs, flags in ((program.inputs, _READABLE), (written, _WRITABLE))
            for s in specs
        ]
        steps = tables.of_bytes(bytes(_STEP_BYTES * len(program.launches)))
        first, rows = (
            steps.ctypes.data,
            steps.view(np.uint64).reshape(-1, _STEP_BYTES // 8),
        )
        for row, launch in zip(rows, program.launches, strict=True):
            kernel, places = (
                self._library.address(launch.symbol),
                tables.address(launch.operands),
            )
            worth = min(launch.tasks, launch.cost // _CYCLES_PER_THREAD, _MOST_THREADS)
            row[:4] = kernel, places, launch.tasks, min(threads, worth)
        for positions, count in program.loops():
            rows[positions[-1], 4:] = first + _STEP_BYTES * positions[0], count
        constants = tables.of_bytes(program.constants).ctypes.data
        counts = len(program.inputs), len(program.outputs)
        plan = [*counts, tables.address(wanted), constants, first, first + steps.size]
        return np.array(plan, np.uint64)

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
        if scratch is None and (scratch := self._no_scratch) is None:
            scratch = np.empty(self.program.scratch_bytes, _BYTE)
        return out if self._call(inputs, out, scratch) else None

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


def load(program: Program, threads: int | None) -> LoadedProgram:
    return LoadedProgram(program, threads or default_threads())
