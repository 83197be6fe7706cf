"""Stacked samples through dense layers, beside LiteRT resized to the batch."""

import re
import tempfile
from functools import partial
from itertools import pairwise, product
from pathlib import Path

import numpy as np

import opsapi
from benchmarks.peers.for_models import in_litert
from benchmarks.timing import heading, interleaved, microseconds, row

WIDTHS = [(640, 128, 128, 8, 128, 640), (784, 1024, 1024, 10), (4096, 4096, 1000)]
SAMPLES = 256


def dense(widths: tuple[int, ...], dtype: str) -> opsapi.Network:
    """Return a network for one sample, with random weights."""
    net, rng = opsapi.Network(), np.random.default_rng(0)

    def activations(width: int) -> opsapi.TensorInfo:
        scale = None if dtype == "float32" else 0.05
        return opsapi.TensorInfo((1, width), dtype, scale=scale)

    x = net.input(activations(widths[0]))
    for before, after in pairwise(widths):
        codes, scale = rng.integers(-127, 128, (after, before)), 0.02 / before**0.5
        if dtype == "float32":
            weights = net.constant((codes * scale).astype(dtype))
        else:
            weights = net.constant(codes.astype(dtype), scale=scale)
        layer = opsapi.workloads.FullyConnected()
        x = net.add(layer, x, weights, outputs=[activations(after)])
    net.output(x)
    return net


def run(threads: int, only: str) -> None:
    heading("Widths", "Type", "Alone, us", "In a batch", "LiteRT's batch", "Speed-up")
    for widths, dtype in product(WIDTHS, ("int8", "float32")):
        if not re.search(only, f"{widths} {dtype}"):
            continue
        model = opsapi.Model(dense(widths, dtype), backend="cpu", threads=threads)
        x = (
            np.random.default_rng(0)
            .integers(0, 100, (SAMPLES, widths[0]))
            .astype(dtype)
        )
        with tempfile.TemporaryDirectory() as folder:
            model.save(path := Path(folder, "dense.tflite"))
            calls = {
                "alone": partial(model.execute, x[:1]),
                "batch": partial(model.execute, x),
                "peer": in_litert(path, {"x": x}, threads),
            }
            alone, ours, peer = interleaved(calls, threaded=threads > 1).values()
        each = map(microseconds, (alone, ours / SAMPLES, peer / SAMPLES))
        row(", ".join(map(str, widths)), dtype, *each, f"{peer / ours:.2f}x")
