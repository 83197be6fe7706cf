"""``opsapi quantize``."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import click
from tqdm import tqdm

import opsapi
from opsapi.arrays import is_float
from opsapi.cli import options
from opsapi.cli.options import PATH, Loader, Reader
from opsapi.cli.terminal import heading, ran_with, show
from opsapi.data import samples
from opsapi.network import Model

_END_TYPES = click.Choice(["float32", "int8", "uint8", "int16"])


@click.command()
@options.model_argument
@click.argument("data", type=PATH)
@click.option("-o", "--output", type=PATH, required=True, help="The .tflite to write.")
@click.option(
    "--activations",
    type=click.Choice(["int8", "int16"]),
    default="int8",
    show_default=True,
    help="Weights are int8 either way.",
)
@click.option(
    "--percentile",
    type=click.FloatRange(50, 100, min_open=True),
    default=100,
    show_default=True,
    help="Clip each tensor's range at this, such as 99.99.",
)
@click.option(
    "--per-channel/--per-tensor",
    default=True,
    help="How many scales the weights have. [default: per-channel]",
)
@click.option(
    "--keep-float",
    metavar="NAME|N|KIND",
    multiple=True,
    help="A layer to leave in float, as `opsapi inspect` lists it. Repeat it for more.",
)
@click.option("--input-type", type=_END_TYPES, default="float32", show_default=True)
@click.option("--output-type", type=_END_TYPES, default="float32", show_default=True)
@click.option("--limit", type=click.IntRange(1), help="Use only the first N samples.")
@options.loader_options
@options.reader_options
@options.json_option
def quantize(
    path: Path,
    data: Path,
    output: Path,
    keep_float: Sequence[str],
    limit: int | None,
    load: Loader,
    read: Reader,
    as_json: bool,
    **settings: Any,
) -> None:
    """Quantize a float model, and save it as .tflite.

    DATA is what it is calibrated on: a folder of images or arrays, or an .npy or .npz
    of stacked inputs.
    """
    options.protect(output, [path, data], ".tflite")
    model, count = load(path), 0

    def counted() -> Iterator[Any]:
        nonlocal count
        stream = islice(samples(model, data, read.given, convert=read.convert), limit)
        for sample in tqdm(stream, unit=" samples", disable=None, leave=False):
            count += 1
            yield sample

    names = {node.name for node in model.network.nodes} if keep_float else set()
    kept = [int(k) if k.isdecimal() and k not in names else k for k in keep_float]
    profile = load.arithmetic or "litert"
    result = opsapi.quantize(
        model, counted(), keep_float=kept, arithmetic=profile, **settings
    )
    result.save(output)
    floats, size = _float_layers(result), output.stat().st_size
    facts = {"samples": count, "output": output, "bytes": size, "float_layers": floats}
    lines = [
        heading(path, result),
        f"calibrated on {count:,} samples, with NumPy",
        f"left in float: {', '.join(floats) or 'no layer'}",
        f"wrote {output}: {size:,} bytes, {settings['activations']} activations",
    ]
    show(as_json, {**ran_with(result), **facts, **settings}, lines)


def _float_layers(model: Model) -> list[str]:
    return [
        node.name
        for node in model.network.nodes
        if node.kind != "Dequantize"
        and any(y.declared and is_float(y.declared.dtype) for y in node.outputs)
    ]
