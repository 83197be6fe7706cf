"""Large workloads through ``execute``, beside a copy that moves as many bytes."""

from functools import partial

import cupy

from benchmarks.cases import Case, cases
from benchmarks.timing import heading, interleaved, microseconds, row

SHAPES = [
    ((256, 112, 112, 64), "NHWC"),
    ((256, 64, 112, 112), "NCHW"),
    ((1024, 224, 224, 3), "NHWC"),
    ((1024, 67, 67, 37), "NHWC"),
    ((2048, 2048, 7, 7), "NCHW"),
]
LAYERS = ["batch_norm", "prelu", "space_to_batch", "mean", "max"]
WORK = [(layer, dtype) for dtype in ("float32", "int8") for layer in LAYERS]
WORK += [("quantize", "int8"), ("dequantize", "uint8")]


def run(threads: int, only: str) -> None:
    print(cupy.cuda.runtime.getDeviceProperties(0)["name"].decode(), "\n")
    wait = cupy.cuda.Device().synchronize
    heading("case", "cuda µs", "copy µs", "bandwidth", "eager cupy µs")
    for case in cases(WORK, SHAPES, only):
        compiled, eager = (case.workload(backend=name) for name in ("cuda", "cupy"))
        x = case.tensors[0].quantize(2 * cupy.random.standard_normal(case.shape, "f4"))
        (out,), (expected,) = compiled.execute(x), eager.execute(x)
        assert cupy.allclose(out, expected, rtol=2**-23, atol=0), case
        source = cupy.random.randint(
            2**31, size=(x.nbytes + out.nbytes) // 8, dtype="i4"
        )
        calls = {
            "cuda": partial(compiled.execute, x, out=out),
            "copy": partial(cupy.copyto, cupy.empty_like(source), source),
        }
        ours, copy = interleaved(calls, rounds=5, wait=wait).values()
        (slow,) = interleaved(
            {"": partial(eager.execute, x)}, rounds=1, wait=wait
        ).values()
        row(
            case,
            *map(microseconds, (ours, copy)),
            f"{copy / ours:.0%}",
            microseconds(slow),
        )
        cupy.get_default_memory_pool().free_all_blocks()

    case = Case(("batch_norm",), "int8", (1, 2, 2, 4), "NHWC")
    work, x = case.workload(), cupy.asarray(case.input())
    (seconds,) = interleaved({"": partial(work.execute, x)}, wait=wait).values()
    print(f"\nA call of {case} takes {microseconds(seconds)} µs.")
