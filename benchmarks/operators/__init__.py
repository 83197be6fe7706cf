"""Every operator through ``Workload.execute``, small and large, beside its peers.

Each module here has ``layers(rng, large)``, which yields pairs of a label and a
`Layer`. Quantized layers run under the ``litert`` profile.
"""

import importlib
import pkgutil
import re
import statistics
from collections.abc import Iterator
from functools import partial

import numpy as np

from benchmarks.layer import Layer
from benchmarks.timing import Call, heading, interleaved, microseconds, row


def every_layer(only: str) -> Iterator[tuple[str, Layer]]:
    for module in pkgutil.iter_modules(__path__):
        layers = importlib.import_module(f"{__name__}.{module.name}").layers
        for size in ("small", "large"):
            for label, layer in layers(np.random.default_rng(0), size == "large"):
                if re.search(only, f"{module.name} {label} {size}"):
                    yield f"{label} {size}", layer


def _peers(layer: Layer, threads: int) -> dict[str, Call]:
    from benchmarks.peers import in_litert, in_onnx_runtime, in_torch

    calls = {}
    if layer.torch:
        calls["torch"] = in_torch.call_of(layer, threads)
    if layer.tflite:
        calls["LiteRT"] = in_litert.call_of(layer.operators, threads)
    if layer.onnx:
        calls["ONNX Runtime"] = in_onnx_runtime.call_of(layer, threads)
    return calls


def run(threads: int, only: str) -> None:
    heading("operator", "opsapi µs", "fastest peer", "its µs", "speed-up")
    ratios = []
    for label, layer in every_layer(only):
        work = layer.workload(arithmetic="litert", threads=threads)
        calls = {"": partial(work.execute, *layer.arguments), **_peers(layer, threads)}
        times = interleaved(calls, rounds=5, threaded=threads > 1)
        ours = times.pop("")
        if not times:
            row(label, microseconds(ours), "none", "", "")
            continue
        peer = min(times, key=times.__getitem__)
        ratios.append(times[peer] / ours)
        row(
            label,
            microseconds(ours),
            peer,
            microseconds(times[peer]),
            f"{ratios[-1]:.2f}",
        )
    if ratios:
        mean = statistics.geometric_mean(ratios)
        print(f"\n{len(ratios)}: geometric mean {mean:.2f}, least {min(ratios):.2f}.")
