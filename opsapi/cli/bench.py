"""``opsapi bench``."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import click
import numpy as np

from opsapi.analysis.timing import Part, call_times, noise, part_times
from opsapi.arrays import Array, Shape
from opsapi.cli import options
from opsapi.cli.options import Loader, Reader
from opsapi.cli.terminal import heading, ran_with, show
from opsapi.data import Inputs, slots_of
from opsapi.data.slots import dimensions, sample_count
from opsapi.errors import ArgumentError
from opsapi.network import Model
from opsapi.network.rows import runs_as_samples
from opsapi.text import shortened, table

_PERCENTILES = {"min": 0, "p50": 50, "p90": 90, "p99": 99, "max": 100}
_MOST_SHOWN = 20


@click.command()
@options.model_argument
@click.argument("files", metavar="[INPUT]...", nargs=-1)
@options.shape_option
@click.option(
    "--seconds",
    type=click.FloatRange(0, 3600),
    default=1,
    show_default=True,
    help="How long to go on calling the model.",
)
@click.option("--runs", type=click.IntRange(1), help="Or how many calls to make.")
@click.option(
    "--batch-size",
    "--batch",
    type=click.IntRange(1),
    default=1,
    show_default=True,
    help="How many samples to stack in each call.",
)
@click.option(
    "--all",
    "everything",
    is_flag=True,
    help=f"List every kernel in order, not just the {_MOST_SHOWN} slowest.",
)
@click.option(
    "--by-layer",
    is_flag=True,
    help="Compile and time each layer on its own, in place of the fused kernels.",
)
@options.loader_options
@options.reader_options
@options.json_option
def bench(
    path: Path,
    files: Sequence[str],
    shapes: Sequence[Shape],
    seconds: float,
    runs: int | None,
    batch_size: int,
    everything: bool,
    by_layer: bool,
    load: Loader,
    read: Reader,
    as_json: bool,
) -> None:
    """Time loading, calls and kernels.

    Each INPUT is as for "opsapi run", and one sample. Without any, it runs on noise.
    """
    options.files_or_shapes(files, shapes)
    start = time.perf_counter()
    model = load(path)
    loading = time.perf_counter() - start
    inputs = read(model, files) if files else _noise(model, shapes)
    batch = _batch(model, inputs.arrays, batch_size)
    (first,) = call_times(lambda: model.execute(*batch), 0, 1)
    times = np.array(call_times(lambda: model.execute(*batch), seconds, runs))
    latency = {key: np.percentile(times, q) for key, q in _PERCENTILES.items()}
    parts = part_times(model, inputs.arrays, by_layer=by_layer)
    report = {
        "model": path,
        **ran_with(model),
        "threads": load.threads,
        "inputs": inputs.steps,
        "load_seconds": loading,
        "first_call_seconds": first,
        "calls": len(times),
        "batch_size": batch_size,
        "latency_seconds": {**latency, "mean": times.mean()},
        "throughput": batch_size / times.mean(),
        "kernels": [part._asdict() for part in parts],
    }
    lines = [heading(path, model), *inputs.steps, "", *_totals(report)]
    show(as_json, report, [*lines, "", *_parts(parts, everything)])


def _noise(model: Model, shapes: Sequence[Shape]) -> Inputs:
    rng, arrays, steps = np.random.default_rng(0), [], []
    for slot, shape in zip(
        slots_of(model), options.shapes_for(model, shapes), strict=True
    ):
        x, words = noise(rng, slot.info, shape)
        arrays.append(x)
        steps.append(f"input {slot.name!r}: {dimensions(shape)} {x.dtype} {words}")
    return Inputs(tuple(arrays), tuple(steps), ())


def _batch(model: Model, sample: Sequence[Array], size: int) -> list[Array]:
    slots = slots_of(model)
    if runs_as_samples(model, *sample):
        raise ArgumentError("give one sample; --batch-size stacks copies of it")
    if size == 1:
        return list(sample)
    if not all(slot.stacks for slot in slots) or sample_count(slots, sample) != 1:
        raise ArgumentError("--batch-size needs inputs with a leading 1")
    return [np.repeat(x, size, axis=0) for x in sample]


def _totals(report: dict[str, Any]) -> Iterator[str]:
    latencies = (f"{key} {_time(t)}" for key, t in report["latency_seconds"].items())
    yield f"Load        {_time(report['load_seconds'])}"
    yield f"First call  {_time(report['first_call_seconds'])}, with any compiling"
    yield f"Latency     {', '.join(latencies)}"
    yield (
        f"Throughput  {report['throughput']:,.1f} samples/s, over {report['calls']:,} "
        f"calls of {report['batch_size']}"
    )


def _parts(parts: Sequence[Part], everything: bool) -> Iterator[str]:
    total = sum(part.seconds for part in parts) or 1
    numbered = list(enumerate(parts))
    if not everything:
        numbered = sorted(numbered, key=lambda item: -item[1].seconds)[:_MOST_SHOWN]
    rows = [
        (
            k,
            _time(p.seconds),
            f"{p.seconds / total:.1%}",
            p.backend,
            shortened(p.description, 72),
        )
        for k, p in numbered
    ]
    yield from table([">#", ">time", ">share", "backend", "kernel or layer"], rows)
    if len(rows) < len(parts):
        yield f"... and {len(parts) - len(rows)} more, which --all lists"


def _time(seconds: float) -> str:
    for unit, size in (("s", 1), ("ms", 1e-3)):
        if seconds >= 0.9995 * size:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds * 1e6:.3g} us"
