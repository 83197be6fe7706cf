"""float32 workloads with ``out=``, beside ``np.copyto`` of their input."""

from functools import partial

import numpy as np

from benchmarks.cases import cases
from benchmarks.timing import heading, interleaved, microseconds, row

SHAPES = [
    ((1, 300, 300, 3), "NHWC"),
    ((1, 85, 85, 37), "NHWC"),
    ((1, 112, 112, 64), "NHWC"),
    ((32, 112, 112, 64), "NHWC"),
    ((1, 64, 64, 64), "NCHW"),
    ((8, 3, 512, 512), "NCHW"),
]
LAYERS = ["batch_norm", "prelu", "space_to_batch", "mean", "max", "prod"]


def run(threads: int, only: str) -> None:
    heading("case", "MB", "opsapi µs", "np.copyto µs", "speed")
    for case in cases([(layer, "float32") for layer in LAYERS], SHAPES, only):
        work, x = case.workload(threads=threads), case.input()
        size = int(np.prod(work.outputs[0].shape))
        # Both write the same memory, since its place in the caches matters.
        memory = np.zeros(max(x.size, size), "f4")
        out = memory[:size].reshape(work.outputs[0].shape)
        copy = memory[: x.size].reshape(x.shape)
        calls = {
            "ours": partial(work.execute, x, out=out),
            "copy": partial(np.copyto, copy, x),
        }
        ours, limit = interleaved(calls, rounds=15).values()
        row(
            case,
            f"{x.nbytes / 1e6:.1f}",
            microseconds(ours),
            microseconds(limit),
            f"{limit / ours:.0%}",
        )
