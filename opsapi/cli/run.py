"""``opsapi run``."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import click
import numpy as np

from opsapi.analysis.ranking import best_first, rows_of_scores, scoring_output
from opsapi.arrays import Array, is_float
from opsapi.cli import options
from opsapi.cli.options import PATH, Loader, Reader, protect
from opsapi.cli.terminal import heading, quantization, ran_with, show, tensor_fields
from opsapi.data import Inputs, read_labels, slots_of, write_arrays
from opsapi.data.arrays import check_destination
from opsapi.data.labels import class_names, described
from opsapi.data.slots import dimensions, sample_count
from opsapi.quant import TensorInfo
from opsapi.text import table

_TOP = 5
_MOST_PRINTED = 12
_MOST_IN_JSON = 2**16

Results = Sequence[tuple[TensorInfo, Array]]


@click.command()
@options.model_argument
@options.files_argument
@click.option(
    "-o",
    "--output",
    "destination",
    type=PATH,
    help="Write the outputs to an .npy, .npz or raw .bin file.",
)
@click.option("--dequantize", is_flag=True, help="Give real values in place of codes.")
@options.class_options
@click.option(
    "-k",
    "--top",
    "--top-k",
    type=click.IntRange(1),
    help=f"How many of the best classes to print. [default with --labels: {_TOP}]",
)
@options.loader_options
@options.reader_options
@options.json_option
def run(
    path: Path,
    files: Sequence[str],
    destination: Path | None,
    dequantize: bool,
    labels: Path | None,
    label_offset: int | None,
    scores: str | None,
    top: int | None,
    load: Loader,
    read: Reader,
    as_json: bool,
) -> None:
    """Run a model on images or arrays.

    Each INPUT is an image, or an .npy, .npz or raw .bin file. They come in the order
    of the model's inputs, or as NAME=FILE. Several for one input are separate samples.
    """
    names = read_labels(labels) if labels else None
    model = load(path)
    inputs = read(model, files)
    protect(destination, [path, labels, *inputs.paths])
    if destination:
        check_destination(destination, len(model.outputs))
    codes = list(zip(model.outputs, model.execute(*inputs.arrays), strict=True))
    results = [_dequantized(*result) for result in codes] if dequantize else codes
    report = {"model": path, **ran_with(model), "inputs": inputs.steps}
    report["outputs"] = [_fields(*result) for result in results]
    lines = [heading(path, model), *inputs.steps]
    if names:
        lines.append(f"{labels}: {len(names):,} names, {described(names)}")
    if names or top or scores:
        info, y = codes[scoring_output(model.outputs, scores)]
        count = sample_count(slots_of(model), inputs.arrays)
        classes = rows_of_scores(y, info, count).shape[1]
        names = names and class_names(names, classes, label_offset, str(labels))
        report["top"] = best = _best(info, y, count, names, top or _TOP)
        lines += [] if as_json else _ranking(best, inputs)
    else:
        lines += _summary(results)
    if destination:
        named = [(t.name or f"output_{k}", y) for k, (t, y) in enumerate(results)]
        keys = write_arrays(destination, named)
        report["written"] = {"path": destination, "names": keys}
        lines += ["", f"Wrote {destination}"]
    show(as_json, report, lines)


def _dequantized(info: TensorInfo, y: Array) -> tuple[TensorInfo, Array]:
    if not info.quantized:
        return info, y
    return TensorInfo(y.shape, "float32", name=info.name), info.dequantize(y)


def _fields(info: TensorInfo, y: Array) -> dict[str, Any]:
    values = y if y.size <= _MOST_IN_JSON else None
    return {**tensor_fields(info), "shape": y.shape, "values": values}


def _summary(results: Results) -> Iterator[str]:
    for info, y in results:
        about = ", ".join(filter(None, [dimensions(y.shape), quantization(info)]))
        yield from ("", f"output {info.name!r}: {y.dtype} {about}")
        flat = y.astype(float).ravel() if is_float(y.dtype) else y.ravel()
        shown = " ".join(map(_number, flat[:_MOST_PRINTED]))
        if flat.size > _MOST_PRINTED:
            shown += f" ... (from {_number(flat.min())} to {_number(flat.max())})"
        yield f"  {shown}"


def _number(value: Any) -> str:
    return f"{value:.6g}" if isinstance(value, float) else str(value)


def _best(
    info: TensorInfo, y: Array, count: int, names: Sequence[str] | None, most: int
) -> list[list[dict[str, Any]]]:
    """List the best classes of each sample."""
    reals = _dequantized(info, y)[1].astype(np.float64).reshape(count, -1)
    best = best_first(reals)[:, :most]
    scores = np.take_along_axis(reals, best, axis=1)
    codes = np.take_along_axis(y.reshape(count, -1), best, axis=1)
    return [
        [
            {
                "class": k,
                "label": names[k] if names else None,
                "score": score,
                "code": code if info.quantized else None,
            }
            for k, score, code in zip(*sample, strict=True)
        ]
        for sample in zip(best.tolist(), scores.tolist(), codes.tolist(), strict=True)
    ]


def _ranking(best: Sequence[Sequence[dict[str, Any]]], inputs: Inputs) -> Iterator[str]:
    headings = [">class", ">score", ">code", "label"]
    headings = [h for h in headings if best[0][0][h.lstrip(">")] is not None]
    keys = [h.lstrip(">") for h in headings]
    named = len(inputs.paths) == len(best) and len(inputs.arrays) == 1
    for sample, classes in enumerate(best):
        yield ""
        if len(best) > 1:
            yield f"{inputs.paths[sample]}:" if named else f"sample {sample}:"
        yield from table(headings, ([_number(c[k]) for k in keys] for c in classes))
