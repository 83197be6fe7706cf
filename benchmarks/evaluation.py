"""`evaluate` on arrays, beside ``execute`` on the same stack, on one thread.

Run ``python -m benchmarks.evaluation MODEL...``, with classifiers of one input.
"""

import sys
import time
from collections.abc import Callable

import numpy as np

import opsapi
from benchmarks.timing import heading, row

SECONDS, ROUNDS = 0.3, 5


def processor_seconds(call: Callable[[], object]) -> float:
    start = time.process_time()
    call()
    return time.process_time() - start


def measure(path: str) -> None:
    model, rng = opsapi.load(path, backend="cpu", threads=1), np.random.default_rng(0)
    (info,), (scores,) = model.inputs, model.outputs
    few = rng.integers(0, 128, (16, *info.shape[1:])).astype(info.dtype)
    model.execute(few)
    count = 16 * int(SECONDS / processor_seconds(lambda: model.execute(few)) + 1)
    x = np.resize(few, (count, *few.shape[1:]))
    y = rng.integers(0, scores.shape[-1], count)
    calls = [
        lambda: model.execute(x),
        lambda: opsapi.evaluate(model, (x, y), label_offset=0),
    ]
    times = [list(map(processor_seconds, calls)) for _ in range(ROUNDS)]
    plain, scored = count / np.median(times, axis=0)
    row(model.name, f"{plain:,.0f}", f"{scored:,.0f}", f"{scored / plain:.0%}")


if __name__ == "__main__":
    heading("Model", "`execute`, samples/s", "`evaluate`, samples/s", "Share")
    for argument in sys.argv[1:]:
        measure(argument)
