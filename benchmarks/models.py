"""Whole models through `execute`, beside the fastest runtime that reads the file.

The files are those in the folders of ``MODELS``. One with open dimensions takes its
inputs from ``NAME.LABEL.npz`` beside it, the middle one by size; the others get noise.
"""

import os
import re
import statistics
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np

import opsapi
from benchmarks.peers.for_models import PEERS, Inputs
from benchmarks.timing import heading, interleaved, microseconds, row


def files(only: str) -> Iterator[Path]:
    for folder in os.environ.get("MODELS", "../shared/models").split():
        paths = sorted(Path(folder).glob("*"), key=lambda p: (p.suffix != ".tflite", p))
        yield from (p for p in paths if p.suffix in PEERS and re.search(only, p.name))


def inputs_for(path: Path, model: opsapi.Model) -> Inputs:
    stored = sorted(path.parent.glob(f"{path.stem}.*.npz"), key=os.path.getsize)
    if stored:
        with np.load(stored[len(stored) // 2]) as arrays:
            return {info.name: arrays[info.name] for info in model.inputs}
    rng = np.random.default_rng(0)

    def noise(info: opsapi.TensorInfo) -> np.ndarray:
        if info.dtype.kind in "iu" and info.dtype.itemsize < 4:
            limits = np.iinfo(info.dtype)
            return rng.integers(limits.min, limits.max, info.shape, info.dtype)
        return np.asarray(rng.random(info.shape), info.dtype)

    return {info.name: noise(info) for info in model.inputs}


def kind_of(model: opsapi.Model, inputs: Inputs) -> str:
    """A model counts as integer if some layer takes integers with a scale to others."""
    integer = any(
        all(t.shaped and t.info.quantized for t in (layer.inputs[0], *layer.outputs))
        for layer in model.network_for(*inputs.values()).layers
        if layer.inputs and layer.inputs[0]
    )
    return "integer" if integer else "float"


def run(threads: int, only: str) -> None:
    heading("Model", "Kind", "opsapi, us", "Its own runtime", "OpenVINO", "Speed-up")
    ratios = defaultdict(list)
    for path in files(only):
        model = opsapi.load(path, backend="cpu", threads=threads)
        inputs = inputs_for(path, model)
        arrays = tuple(inputs.values())
        calls = {"opsapi": lambda model=model, arrays=arrays: model.execute(*arrays)}
        for name, make in PEERS[path.suffix].items():
            with suppress(Exception):  # A peer that cannot run the file is left blank.
                (call := make(path, inputs, threads))()
                calls[name] = call
        times = interleaved(calls, rounds=9, seconds=0.03, threaded=threads > 1)
        ours, kind = times.pop("opsapi"), kind_of(model, inputs)
        cells = [microseconds(times.get(name)) for name in PEERS[path.suffix]]
        if times:
            ratios[f"{kind} {path.suffix}"].append(ratio := min(times.values()) / ours)
        row(
            path.name,
            kind,
            microseconds(ours),
            *cells,
            f"{ratio:.2f}x" if times else "",
        )
    print()
    for group, values in ratios.items():
        mean, least = statistics.geometric_mean(values), min(values)
        print(f"{len(values)} {group}: geometric mean {mean:.2f}x, least {least:.2f}x")
