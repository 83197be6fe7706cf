"""What a model costs besides its kernels: loading, Python, memory, and batches."""

import json
import os
import subprocess
import sys
import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np

import opsapi
from benchmarks.models import files, inputs_for
from benchmarks.timing import heading, interleaved, microseconds, row

_BATCHES = (100, 1000)


def _first_result(path: Path, threads: int) -> float:
    """Time loading and one call, in this process, with every import already made."""
    import opsapi.compiler.cpu
    import opsapi.formats.tflite

    start = time.perf_counter()
    model = opsapi.load(path, backend="cpu", threads=threads)
    model.execute(*(np.zeros(info.shape, info.dtype) for info in model.inputs))
    return time.perf_counter() - start


def _in_new_process(path: Path, threads: int, cache: str) -> float:
    command = [sys.executable, "-m", "benchmarks.loading", str(path), str(threads)]
    environment = os.environ | {"OPSAPI_CACHE_DIR": cache}
    return json.loads(subprocess.check_output(command, env=environment))


def _reference_arena(path: Path) -> int:
    """Return the span of memory in which LiteRT's reference kernels keep tensors."""
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    resolver = OpResolverType.BUILTIN_REF
    interpreter = Interpreter(str(path), experimental_op_resolver_type=resolver)
    interpreter.allocate_tensors()
    made = {i for op in interpreter._get_ops_details() for i in op["outputs"]}
    made |= {detail["index"] for detail in interpreter.get_input_details()}
    spans = []
    for index in made:
        view = interpreter.tensor(int(index))()
        spans.append((view.ctypes.data, view.ctypes.data + view.nbytes))
    return max(end for _, end in spans) - min(start for start, _ in spans)


def _batch(model: opsapi.Model, arrays: tuple, count: int) -> tuple[float, int]:
    """Return the time for each sample, and the memory beyond inputs and outputs."""
    stacked = [np.concatenate([x] * count) for x in arrays]
    out = model.execute(*stacked)
    tracemalloc.start()
    model.execute(*stacked, out=out)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    times = interleaved({"": lambda: model.execute(*stacked, out=out)}, rounds=3)
    return times[""] / count, peak


def run(threads: int, only: str) -> None:
    heading(
        *("Model", "Cold load, s", "Warm load, s", "Python, us"),
        *("Scratch, KiB", "LiteRT's arena, KiB"),
        *(f"Batch {n}: {what}" for n in _BATCHES for what in ("us each", "KiB")),
    )
    for path in files(only or r"(mobilenet|mlperf).*int8\.tflite"):
        with tempfile.TemporaryDirectory() as cache:
            loads = [_in_new_process(path, threads, cache) for _ in range(2)]
        model = opsapi.load(path, backend="cpu", threads=threads)
        arrays = tuple(inputs_for(path, model).values())
        memory = model.working_memory()
        loaded = model.steps()[0].prepared.runner._loaded
        out = model.execute(*arrays)
        times = interleaved(
            {
                "execute": lambda m=model, x=arrays: m.execute(*x),
                "native": lambda f=loaded._call, a=(arrays, out, memory.scratch): f(*a),
            }
        )
        short = times["execute"] < 1e-4  # Otherwise the difference is lost in noise.
        batches = [_batch(model, arrays, count) for count in _BATCHES]
        row(
            *(path.name, *(f"{seconds:.2f}" for seconds in loads)),
            microseconds(times["execute"] - times["native"] if short else None),
            *(memory.scratch.nbytes >> 10, _reference_arena(path) >> 10),
            *(
                cell
                for each, peak in batches
                for cell in (microseconds(each), peak >> 10)
            ),
        )


if __name__ == "__main__":
    print(_first_result(Path(sys.argv[1]), int(sys.argv[2])))
