"""Each backend on this machine, on its own arrays."""

from functools import partial
from typing import Any

import opsapi
from benchmarks.cases import cases
from benchmarks.overhead import WORK
from benchmarks.timing import heading, interleaved, microseconds, row
from opsapi.arrays import move, place_of, streams
from opsapi.backends import get_backend

SHAPES = [((1, 8, 8, 16), "NHWC"), ((1, 112, 112, 64), "NHWC")]


def _finished(work: opsapi.Workload, x: Any) -> None:
    (y,) = work.execute(x)
    if work.backend == "jax":
        y.block_until_ready()
    elif stream := streams.current(place_of(y)):
        stream.synchronize()


def run(threads: int, only: str) -> None:
    names = opsapi.available_backends()
    heading("case", *(f"{name} µs" for name in names))
    for case in cases(WORK, SHAPES, only):
        calls = {}
        for name in names:
            x = move(case.input(), get_backend(name).place)
            calls[name] = partial(
                _finished, case.workload(backend=name, threads=threads), x
            )
        row(case, *map(microseconds, interleaved(calls, rounds=3).values()))
