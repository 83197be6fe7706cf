"""What a call costs when there is nothing to compute, and what compiling costs."""

import statistics
import subprocess
import sys
import time

import opsapi
from benchmarks.cases import SHAPES, Case, cases
from benchmarks.timing import heading, interleaved, microseconds, row

LAYERS = ["batch_norm", "prelu", "space_to_batch", "mean", "max", "prod"]
WORK = [(layer, dtype) for layer in LAYERS for dtype in ("float32", "int8")]
WORK += [("quantize", "int8"), ("dequantize", "int8")]

FIRST = """
import time
from benchmarks.cases import Case
case = Case(("batch_norm",), "int8", (1, 112, 112, 64), "NHWC")
start = time.perf_counter()
import opsapi.compiler.cpu
imported = time.perf_counter()
case.workload(backend="cpu")
print(imported - start, time.perf_counter() - imported)
"""


def run(threads: int, only: str) -> None:
    _calls(threads)
    print()
    _compilations(threads, only)


def _calls(threads: int) -> None:
    case = Case(("batch_norm",), "int8", (1, 2, 2, 4), "NHWC")
    work, jitted, x = case.workload(threads=threads), case.jitted(), case.input()
    memory = work.working_memory()
    out = work.execute(x)
    strided = x.repeat(2, 3)[..., ::2]
    calls = {
        "execute(x)": lambda: work.execute(x),
        "execute(x, out=out)": lambda: work.execute(x, out=out),
        "execute(memory=m)": lambda: work.execute(memory=memory),
        "execute(x), strided": lambda: work.execute(strided),
        "execute_async(x).result()": lambda: work.execute_async(x).result(),
        "jit": lambda: jitted(x),
        "jit, with a keyword": lambda: jitted(x=x),
    }
    heading(f"call of {case}", "µs")
    for name, seconds in interleaved(calls).items():
        row(name, microseconds(seconds))
    with opsapi.profile():
        (seconds,) = interleaved({"": lambda: work.execute(x)}).values()
    row("execute(x), inside profile()", microseconds(seconds))


def _compilations(threads: int, only: str) -> None:
    times = {}
    for case in cases(WORK, SHAPES, only):
        start = time.perf_counter()
        case.workload(backend="cpu", threads=threads)
        times[str(case)] = time.perf_counter() - start
    command = [sys.executable, "-c", FIRST]
    runs = [subprocess.check_output(command).split() for _ in range(5)]
    importing, first = (
        statistics.median(map(float, run)) for run in zip(*runs, strict=True)
    )
    slowest = max(times, key=times.__getitem__)
    heading("construction, with no cache", "ms")
    for name, seconds in {
        f"median of {len(times)} workloads": statistics.median(times.values()),
        f"slowest: {slowest}": times[slowest],
        "the first in a process, with the thread pool's code": first,
        "importing the compiler and llvmlite, before that": importing,
    }.items():
        row(name, f"{seconds * 1e3:.0f}")
