"""``opsapi diagnose``."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

import click

from opsapi.analysis import diagnosis
from opsapi.cli import options
from opsapi.cli.options import Loader, Reader
from opsapi.cli.terminal import Exit, heading, ran_with, show


@click.command()
@options.model_argument
@options.files_argument
@click.option(
    "-d",
    "--dump",
    "dumps",
    metavar="[LABEL=]PATH",
    multiple=True,
    required=True,
    help="The board's tensors: a folder, .npy, .npz, .bin or text. May be repeated.",
)
@click.option(
    "--effort",
    type=click.FloatRange(0, min_open=True),
    default=1,
    show_default=True,
    help="Scale the limit on the search's work; inf lifts it.",
)
@options.loader_options
@options.reader_options
@options.json_option
def diagnose(
    path: Path,
    files: tuple[str, ...],
    dumps: tuple[str, ...],
    effort: float,
    load: Loader,
    read: Reader,
    as_json: bool,
) -> Exit:
    """Find where a board's tensors depart from the model's, and why.

    INPUT is what the board was meant to run; without it, the dump's own input is
    used. A label in the dump is a tensor's name, "tensor N", "layer N", "input" or
    "output". The exit code is 3 if anything departs.
    """
    if load.backend not in (None, "numpy"):
        raise click.UsageError("diagnose runs on the backend numpy.")
    model = replace(load, backend="numpy")(path)
    inputs = read(model, files) if files else None
    steps = inputs.steps if inputs else ()
    found = diagnosis.diagnose(model, inputs and inputs.arrays, dumps, effort=effort)
    report = {**ran_with(model), "inputs": steps, **found.as_dict()}
    show(as_json, report, [heading(path, model), *steps, *found.lines()])
    return Exit.FINDING if found.departures else Exit.OK
