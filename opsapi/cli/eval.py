"""``opsapi eval``."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import click

from opsapi.analysis.evaluation import evaluate
from opsapi.cli import options
from opsapi.cli.options import PATH, Loader, Reader
from opsapi.cli.terminal import Exit, show

_MOST_SHOWN = 20


@click.command()
@options.model_argument
@click.argument("data", type=PATH)
@options.class_options
@options.against_option
@click.option(
    "--batch-size", type=click.IntRange(1), help="[default: what fills 4 MiB]"
)
@click.option(
    "--workers",
    type=click.IntRange(1),
    help="How many batches to decode at once. [default: one for each core]",
)
@click.option(
    "--all",
    "everything",
    is_flag=True,
    help=f"List every disagreement and unreadable sample, not just {_MOST_SHOWN}.",
)
@options.loader_options
@options.reader_options
@options.json_option
def eval(
    path: Path,
    data: Path,
    labels: Path | None,
    label_offset: int | None,
    scores: str | None,
    against: Sequence[str],
    batch_size: int | None,
    workers: int | None,
    everything: bool,
    load: Loader,
    read: Reader,
    as_json: bool,
) -> Exit:
    """Measure a classifier's accuracy.

    DATA is a folder with a subfolder of files for each class, or an .npz of stacked
    inputs and their "labels". The exit code is 3 if some sample was unreadable.
    """
    model = load(path)
    result = evaluate(
        model,
        data,
        labels=labels,
        label_offset=label_offset,
        preprocess=read.given,
        convert=read.convert,
        against=load.changed(path, against) if against else None,
        scores=scores,
        batch_size=batch_size,
        workers=workers,
        progress=True,
    )
    show(as_json, result.as_dict(), result.lines(None if everything else _MOST_SHOWN))
    return Exit.FINDING if result.unreadable else Exit.OK
