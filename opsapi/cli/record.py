"""``opsapi record``: save or export every tensor of a run."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click
import numpy as np

from opsapi.cli import options, terminal
from opsapi.cli.options import PATH
from opsapi.network import Archive
from opsapi.text import table


@click.command()
@options.model_argument
@options.files_argument
@click.option("-o", "--output", type=PATH, help="Save a folder of .npy files.")
@click.option("--c-header", type=PATH, help="Export one C header.")
@click.option("--hex", "words", type=PATH, help="Export a folder of $readmemh files.")
@click.option("--tflite", type=PATH, help="Cut out the one --layer as a file.")
@click.option(
    "-l",
    "--layer",
    "layers",
    multiple=True,
    metavar="NUMBER|NAME",
    help="Keep only this layer; may be repeated.",
)
@options.reader_options
@options.loader_options
@options.json_option
def record(
    path: Path,
    files: tuple[str, ...],
    output: Path | None,
    c_header: Path | None,
    words: Path | None,
    tflite: Path | None,
    layers: tuple[str, ...],
    read: options.Reader,
    load: options.Loader,
    as_json: bool,
) -> None:
    """Keep every tensor of a run, with accumulators and multipliers.

    It lists the layers, and writes what the options ask for. It runs on numpy,
    unless a backend is chosen that could give other values.
    """
    if tflite and len(layers) != 1:
        raise click.UsageError("--tflite needs exactly one --layer.")
    destinations = [x for x in (output, c_header, words, tflite) if x]
    if len({x.resolve() for x in destinations}) < len(destinations):
        raise click.UsageError("Each thing to write needs a path of its own.")
    model = load(path)
    inputs = read(model, files)
    sources = [path, *inputs.paths]
    options.protect(output, sources)
    options.protect(words, sources)
    options.protect(c_header, sources, ".h", ".hh", ".hpp", ".inc", ".c", ".cc", ".cpp")
    options.protect(tflite, sources, ".tflite")
    recording = model.record(*inputs.arrays)
    keys = [int(key) if key.isdecimal() else key for key in layers]
    archive = recording.archive(keys or None)
    for destination, write in (
        (output, archive.save),
        (c_header, archive.export_c),
        (words, archive.export_hex),
        (tflite, lambda file: recording.layer(keys[0]).save(file, arithmetic="litert")),
    ):
        if destination:
            write(destination)
    lines = [
        terminal.heading(path, recording),
        *inputs.steps,
        *_listing(archive),
        *(f"wrote {destination}" for destination in destinations),
    ]
    report = {**archive.manifest, "steps": inputs.steps, "wrote": destinations}
    terminal.show(as_json, report, lines)


def _listing(archive: Archive) -> list[str]:
    rows = []
    for described in archive.manifest["layers"]:
        layer = archive.layer(described["position"])
        for name in described["outputs"]:
            rows.append(
                (
                    layer.position,
                    layer.kind,
                    archive.infos[name].spec,
                    *map(_span, (archive.arrays[name], layer.clamp)),
                    *map(_span, (layer.accumulators, layer.shifts)),
                    name,
                )
            )
    headings = ">layer", "kind", "output", "values", "clamp", "accumulators", "shifts"
    return table([*headings, "id"], rows)


def _span(values: Any) -> str:
    if values is None or not np.size(values):
        return ""
    ends = np.min(values).item(), np.max(values).item()
    low, high = (f"{end:.4g}" if isinstance(end, float) else str(end) for end in ends)
    return low if low == high else f"{low}..{high}"
