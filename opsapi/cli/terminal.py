"""All that the command prints. Text from files cannot steer the terminal."""

from __future__ import annotations

import json
import math
import sys
from collections.abc import Iterable, Mapping, Sequence
from enum import IntEnum
from typing import Any

import click
import numpy as np

from opsapi.network import Model, Recording
from opsapi.quant import TensorInfo
from opsapi.text import printable


class Exit(IntEnum):
    OK = 0
    ERROR = 1
    USAGE = 2
    FINDING = 3
    """The work was done, and found what a script should not pass over."""
    INTERRUPTED = 130


def show(as_json: bool, report: Mapping[str, Any], lines: Iterable[str]) -> None:
    """Print a result: the report as one JSON object, or else the lines."""
    if as_json:
        click.echo(json.dumps(_plain(report), indent=2, allow_nan=False))
        return
    encoding = sys.stdout.encoding or "utf-8"
    text = "\n".join(map(printable, lines))
    click.echo(text.encode(encoding, "backslashreplace").decode(encoding))


def complain(message: object) -> None:
    words = " ".join(str(message).split("\n"))
    click.echo(f"opsapi: error: {printable(words.strip())}", err=True)


def ran_with(model: Model | Recording) -> dict[str, str]:
    """The fields that every report about a model has."""
    return {"backend": str(model.backend), "arithmetic": str(model.arithmetic)}


def heading(path: object, model: Model | Recording) -> str:
    """The line that every text about a model starts with."""
    return "{}: backend {backend}, arithmetic {arithmetic}".format(
        path, **ran_with(model)
    )


def tensor_fields(info: TensorInfo) -> dict[str, Any]:
    fields = ("name", "shape", "dtype", "scale", "zero_point", "axis")
    return {field: getattr(info, field) for field in fields}


def quantization(info: TensorInfo) -> str:
    """Describe a tensor's scales in a few words; with none, in no words."""
    if isinstance(info.scale, tuple):
        return f"{len(info.scale)} scales on axis {info.axis}"
    return f"scale {info.scale:.6g}, zero point {info.zero_point}" if info.scale else ""


def _plain(value: Any) -> Any:
    """Turn arrays and paths into JSON's types. JSON has no NaN or infinity: null."""
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if value is None or isinstance(value, int | str):
        return value
    if isinstance(value, np.ndarray | np.generic):
        return _plain(value.tolist())
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    return list(map(_plain, value)) if isinstance(value, Sequence) else str(value)
