"""Whole models on the card through `execute`: their results, and then their times.

``--only`` picks among the sections too: agreement, peers, host, ceilings and kernels.
"""

import re
import time
from collections import defaultdict
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any

import cupy
import numpy as np

import opsapi
from benchmarks.models import files, inputs_for, kind_of
from benchmarks.resnet import resnet50
from benchmarks.timing import heading, interleaved, microseconds, row
from opsapi.analysis.costs import multiply_adds, used_layers
from opsapi.arrays import streams

BATCH = 256
MOBILENET, RESNET = "mobilenet_v2_224_int8.tflite", "resnet50_int8"
GOALS = {(MOBILENET, 1): 0.2e-3, (MOBILENET, BATCH): 2.6e-3, (RESNET, BATCH): 5e-3}
PEAKS = {"integer": 989e12, "float": 33e12}
"""Multiply-adds per second in int8 and in float32, by the H100 SXM's data sheet."""


class Subject:
    def __init__(self, name: str) -> None:
        path = next(files(f"^{re.escape(name)}$"), None)
        model = opsapi.load(path) if path else opsapi.Model(resnet50())
        self.name, self.cpu = name, model.using(backend="cpu")
        self.cuda = model.using(backend="cuda")
        self.inputs = inputs_for(path or Path(name), model)
        self.kind = kind_of(model, self.inputs)

    def batch(self, count: int) -> list[Any]:
        """Return different samples, on the host."""
        return [
            np.concatenate([np.roll(x, 7 * k) for k in range(count)])
            for x in self.inputs.values()
        ]

    def call(self, count: int) -> Any:
        return partial(self.cuda.execute, *map(cupy.asarray, self.batch(count)))


subject = cache(Subject)


def subjects(only: str) -> Iterator[Subject]:
    names = [*(path.name for path in files("")), RESNET]
    return (subject(name) for name in names if re.search(only, name))


def timed(**calls: Any) -> list[float]:
    wait = cupy.cuda.Device().synchronize
    return list(interleaved(calls, rounds=5, seconds=0.02, wait=wait).values())


def agreement(only: str) -> None:
    """The third call of each is the one that is compared, since it replays graphs."""
    heading("Model", "Kind", "Largest difference from cpu: batch 1", "7", f"{BATCH}")
    for each in subjects(only):
        cells = []
        for count in (1, 7, BATCH):
            call = each.call(count)
            actual = [call() for _ in range(3)][-1]
            pairs = zip(actual, each.cpu.execute(*each.batch(count)), strict=True)
            gaps = [np.abs(y.get().astype("f8") - z).max(initial=0) for y, z in pairs]
            wrong = each.kind == "integer" and np.max(gaps) != 0
            cells.append(f"{np.max(gaps):.2g}" + " WRONG" * bool(wrong))
        row(each.name, each.kind, *cells)


def peers(only: str) -> None:
    from benchmarks.peers import compiled_torch as peer

    nets = {MOBILENET: peer.mobilenet_v2, RESNET: peer.resnet50}
    heading("Model", "Batch", "cuda µs", "Goal", "torch.compile, float16", "Speed-up")
    for (name, count), goal in GOALS.items():
        if re.search(only, name):
            other = peer.call_of(nets[name](), count)
            ours, theirs = timed(ours=subject(name).call(count), theirs=other)
            row(
                name,
                count,
                *map(microseconds, (ours, goal, theirs)),
                f"{theirs / ours:.2f}x",
            )


def host(only: str) -> None:
    each = subject(MOBILENET)
    (some,) = each.batch(250)
    images, (expected,) = np.concatenate([some] * 200), each.cpu.execute(some)
    heading("Images on the host", "Seconds", "Goal", "As on cpu")
    for _ in range(3):
        start = time.perf_counter()
        (scores,) = each.cuda.execute(images)
        seconds = time.perf_counter() - start
        same = np.array_equal(scores, np.concatenate([expected] * 200))
        row(len(images), f"{seconds:.2f}", 1, same)


def _least_seconds(each: Subject, bandwidth: float) -> tuple[float, float]:
    """Let each layer with weights write its result once, and the next read it."""
    layers = used_layers(each.cpu.network_for(*each.inputs.values()))
    products = {layer: multiply_adds([layer]) or 0 for layer in layers}
    moved = sum(x.nbytes for x in each.inputs.values())
    moved += sum(
        2 * layer.outputs[0].info.spec.nbytes for layer in layers if products[layer]
    )
    return BATCH * moved / bandwidth, BATCH * sum(products.values()) / PEAKS[each.kind]


def ceilings(only: str) -> None:
    source = cupy.zeros(1 << 28, "i4")
    (copy,) = timed(copy=partial(cupy.copyto, cupy.empty_like(source), source))
    heading("Model", "Batch 1, µs", f"Batch {BATCH}", "Memory", "Arithmetic", "Gap")
    for each in subjects(only):
        one, many = timed(one=each.call(1), many=each.call(BATCH))
        least = _least_seconds(each, 2 * source.nbytes / copy)
        row(
            each.name,
            *map(microseconds, (one, many, *least)),
            f"{many / max(least):.1f}x",
        )


def kernels(only: str) -> None:
    """Time each kernel between two events, within a few whole runs."""
    for each in subjects(only or f"{MOBILENET}|{RESNET}"):
        (step,) = each.cuda.steps(*each.inputs.values())
        loaded = step.prepared.runner.for_samples()
        program, arrays = loaded.program, each.call(BATCH).args
        others = (*program.inputs, *program.outputs)[len(arrays) :]
        arrays += tuple(cupy.zeros((BATCH, *x.shape), x.dtype) for x in others)
        scratch = cupy.zeros((program.scratch_bytes + 16) * BATCH, "u1")
        pointers = [x.data.ptr for x in arrays]
        launch = partial(loaded.launcher.launch, pointers, scratch.data.ptr, BATCH)
        readings = defaultdict(list)
        for call in [*program.schedule.calls()] * 5:
            stop = streams.stopwatch(step.prepared.runner.place)
            launch([call])
            readings[call[0].kernel, call[1]].append(stop())
        heading(f"{each.name}, batch {BATCH}", "Kernel", "µs")
        for (number, _), reads in readings.items():
            row(number, program.titles[number], microseconds(min(r() for r in reads)))
        print()


def run(threads: int, only: str) -> None:
    print(cupy.cuda.runtime.getDeviceProperties(0)["name"].decode(), "\n")
    sections = [agreement, host, ceilings, kernels, peers]
    chosen = [each for each in sections if each.__name__ in only.split("|")]
    names = "|".join(set(only.split("|")) - {each.__name__ for each in sections})
    for section in chosen or sections:
        section(names)
        print()
