"""``opsapi compare``."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import click

import opsapi.analysis.comparison
from opsapi.cli import options
from opsapi.cli.options import PATH, Loader, Reader, protect
from opsapi.cli.terminal import show
from opsapi.errors import ArgumentTypeError


@click.command()
@click.argument("path", metavar="REFERENCE", type=PATH)
@click.argument("files", metavar="[MODEL] INPUT...", nargs=-1)
@options.against_option
@click.option("--html", "-o", "page", type=PATH, help="Write a page of plots here.")
@options.loader_options
@options.reader_options
@options.json_option
def compare(
    path: Path,
    files: Sequence[str],
    against: Sequence[str],
    page: Path | None,
    load: Loader,
    read: Reader,
    as_json: bool,
) -> None:
    """Find the layer that adds the most error.

    REFERENCE is compared with a second .tflite or .onnx file, or with itself under the
    arithmetic or backend that --against names. Each INPUT is as for "opsapi run".
    """
    if files and Path(files[0]).suffix.lower() in (".tflite", ".onnx"):
        against, files = [files[0], *against], files[1:]
    if not against:
        raise click.UsageError("Name a second model, or use --against.")
    reference, model = load(path), load.changed(path, against)
    try:
        inputs = read(reference, files)
    except ArgumentTypeError as error:  # They may be the second model's codes.
        try:
            inputs = read(model, files)
        except ArgumentTypeError:
            raise error from None
    protect(page, [path, *map(Path, against), *inputs.paths], ".html", ".htm")
    result = opsapi.analysis.comparison.compare(reference, model, *inputs.arrays)
    lines = [*inputs.steps, *result.lines()]
    if page:
        result.save_html(page)
        lines.append(f"Wrote {page}")
    show(as_json, {**result.as_dict(), "inputs": inputs.steps}, lines)
