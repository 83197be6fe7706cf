"""Every operator of the ``operators`` suite on the card, beside a copy of its bytes."""

from functools import partial

import cupy

from benchmarks.operators import every_layer
from benchmarks.timing import heading, interleaved, microseconds, row


def run(threads: int, only: str) -> None:
    wait = cupy.cuda.Device().synchronize
    heading("operator", "cuda µs", "copy µs", "gap")
    for label, layer in every_layer(only):
        if label.endswith("small"):
            continue
        work = layer.workload(arithmetic="litert", backend="cuda")
        inputs = list(map(cupy.asarray, layer.arguments))
        out = work.execute(*inputs)
        source = cupy.zeros(sum(x.nbytes for x in (*inputs, *out)) // 8 + 1, "i4")
        calls = {
            "cuda": partial(work.execute, *inputs, out=out),
            "copy": partial(cupy.copyto, cupy.empty_like(source), source),
        }
        ours, copy = interleaved(calls, rounds=3, wait=wait).values()
        row(label, microseconds(ours), microseconds(copy), f"{ours / copy:.1f}x")
