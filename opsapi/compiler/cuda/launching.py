"""Launching a program's kernels on given addresses, by CUDA graphs where that pays.

A graph fixes its addresses. So the kernels that touch a caller's arrays are launched
one by one, and each run of kernels between them is a graph for one scratch arena. No
array is ever copied for the sake of a graph.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache, partial
from itertools import groupby, islice
from typing import Any, NamedTuple

import numpy as np

from opsapi.compiler.cuda.tiling import BLOCK
from opsapi.compiler.program import Call, Program

_LEAST_IN_GRAPH = 4
_MOST_IN_GRAPHS = 4096
_ARENAS_REMEMBERED = 16

Calls = Iterable[tuple[Call, int]]


class _Run(NamedTuple):
    calls: Calls
    is_graph: bool


class Launcher:
    """A program's code and constants, on the current device."""

    def __init__(self, program: Program, cupy: Any) -> None:
        self._program, self._cupy = program, cupy
        self._module = cupy.cuda.function.Module()
        self._module.load(program.code)
        self._kernels = list(map(self._module.get_function, program.symbols))
        self._scratch_slot = len(program.inputs) + len(program.outputs)
        self._runs = self._in_runs()
        self._graphs: Callable[[int, int], dict[int, Any]]
        self._graphs = lru_cache(_ARENAS_REMEMBERED)(lambda scratch, count: {})
        # Set last, so freed last: unloading the module waits for its kernels.
        self._constants = cupy.asarray(np.frombuffer(program.constants, np.uint8))
        cupy.cuda.get_current_stream().synchronize()  # Any stream may read them.

    def _in_runs(self) -> list[_Run]:
        """Cut the calls into runs, if any of those is worth a graph."""
        calls = list(islice(self._program.schedule.calls(), _MOST_IN_GRAPHS + 1))

        def is_inner(item: tuple[Call, int]) -> bool:
            return all(slot >= self._scratch_slot for slot, _ in item[0].operands)

        groups = ((list(run), inner) for inner, run in groupby(calls, is_inner))
        runs = [
            _Run(run, inner and len(run) >= _LEAST_IN_GRAPH) for run, inner in groups
        ]
        pays = len(calls) <= _MOST_IN_GRAPHS and any(run.is_graph for run in runs)
        return runs if pays else []

    def __call__(self, arrays: Sequence[int], scratch: int, count: int = 1) -> None:
        """Queue all the work on the current stream, for ``count`` stacked samples."""
        launch = partial(self.launch, arrays, scratch, count)
        # A graph cannot be launched into one that the caller is capturing.
        if not self._runs or self._cupy.cuda.get_current_stream().is_capturing():
            launch(self._program.schedule.calls())
            return
        graphs = self._graphs(scratch, count)
        for number, (calls, is_graph) in enumerate(self._runs):
            if is_graph and number in graphs:  # An arena met once may not come again.
                graphs[number] = graphs[number] or self._captured(launch, calls)
                graphs[number].launch()
            else:
                graphs[number] = None
                launch(calls)

    def launch(
        self, arrays: Sequence[int], scratch: int, count: int, calls: Calls
    ) -> None:
        """Each scratch buffer holds all samples, so the whole arena stretches."""
        slots = [*arrays, scratch, self._constants.data.ptr]
        for (kernel, operands, _, threads), step in calls:
            pointers = [
                slots[k] + (n * count if k == self._scratch_slot else n)
                for k, n in operands
            ]
            self._kernels[kernel](
                (threads // BLOCK, count), (BLOCK,), (*pointers, step)
            )

    def _captured(self, launch: Callable[[Calls], None], calls: Calls) -> Any:
        with self._cupy.cuda.Stream(non_blocking=True) as stream:
            stream.begin_capture()
            try:
                launch(calls)
            finally:
                graph = stream.end_capture()
        return graph
