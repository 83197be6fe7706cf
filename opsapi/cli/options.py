"""The options that subcommands share. A group of them arrives as one argument."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, TypeAlias

import click

import opsapi
from opsapi.data import Inputs, Preprocessing, read_inputs, slots_of
from opsapi.data.images import FILTERS
from opsapi.errors import ArgumentError
from opsapi.quant.profiles.family import PROFILES

Decorator: TypeAlias = Callable[[Callable[..., Any]], Callable[..., Any]]

PATH = click.Path(path_type=Path, readable=False)
"""Whatever is wrong with a file is reported when it is opened."""

model_argument = click.argument("path", metavar="MODEL", type=PATH)
files_argument = click.argument("files", metavar="INPUT...", nargs=-1)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


@dataclass(frozen=True)
class Loader:
    """Opens models as ``--backend``, ``--arithmetic`` and the like say."""

    backend: str | None
    arithmetic: str | None
    threads: int | None
    signature: str | None

    def __call__(self, path: Path) -> Any:
        options = {name: v for name, v in vars(self).items() if v is not None}
        if self.backend is not None:
            options["backend"] = self.backend.replace(",", " ").split()
        return opsapi.load(path, **options)


@dataclass(frozen=True)
class Reader:
    """Reads a model's inputs as ``--mean``, ``--convert`` and the like say."""

    preprocessing: Preprocessing
    convert: bool

    def __call__(self, model: Any, files: Sequence[str]) -> Inputs:
        slots = slots_of(model)
        return read_inputs(slots, files, self.preprocessing, convert=self.convert)


def protect(destination: Path | None, sources: Iterable[Path | None]) -> None:
    """Refuse, before any work, to write over what is read or into no folder."""
    if destination is None:
        return
    if not destination.parent.is_dir():
        raise ArgumentError(f"there is no folder {destination.parent} to write into")
    for source in filter(None, sources):
        if destination.exists() and source.exists() and destination.samefile(source):
            raise ArgumentError(
                f"writing {os.fspath(destination)} would destroy the input {source}"
            )


class _Numbers(click.ParamType):  # type: ignore[type-arg,unused-ignore]
    """One number, or a tuple of several."""

    def __init__(self, name: str, kind: type, separators: str) -> None:
        self.name, self._kind, self._separators = name, kind, separators

    def convert(self, value: Any, param: Any, ctx: Any) -> Any:
        words = str(value).lower()
        for separator in self._separators:
            words = words.replace(separator, " ")
        try:
            first, *others = map(self._kind, words.split())
        except ValueError:
            self.fail(f"{value!r} is not of the form {self.name}.", param, ctx)
        return (first, *others) if others else first


SIZE = _Numbers("N|HxW", int, "x,")
_VALUES = _Numbers("X|R,G,B", float, ",")


def _group(
    name: str, keys: Iterable[str], build: Callable[..., Any], *options: Decorator
) -> Decorator:
    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def grouped(**given: Any) -> Any:
            group = build(**{key: given.pop(key) for key in keys})
            return function(**given, **{name: group})

        decorated: Callable[..., Any] = grouped
        for option in reversed(options):
            decorated = option(decorated)
        return decorated

    return decorate


loader_options = _group(
    "load",
    [field.name for field in fields(Loader)],
    Loader,
    click.option(
        "-b",
        "--backend",
        metavar="NAME[,NAME]",
        help="Where to run, in order of preference. [default: OPSAPI_BACKEND, or cpu]",
    ),
    click.option(
        "-a",
        "--arithmetic",
        type=click.Choice(list(PROFILES)),
        help="Whose integers to give. [default: litert, or onnx for an .onnx file]",
    ),
    click.option(
        "--threads", type=click.IntRange(1), help="The most threads that cpu uses."
    ),
    click.option("--signature", help="Which of a model's signatures to use."),
)

reader_options = _group(
    "read",
    [*(field.name for field in fields(Preprocessing)), "convert"],
    lambda convert, **steps: Reader(Preprocessing(**steps), convert),
    click.option(
        "--resize",
        type=SIZE,
        metavar=SIZE.name,
        help="Resize images: the shorter side, or both. [default: the input's size]",
    ),
    click.option(
        "--crop",
        type=SIZE,
        metavar=SIZE.name,
        help="Keep the centre of images. [default after --resize: the input's size]",
    ),
    click.option(
        "--filter",
        type=click.Choice(FILTERS),
        default="bilinear",
        show_default=True,
        help="How to resize.",
    ),
    click.option(
        "--mean",
        type=_VALUES,
        help="Subtract this from pixels of 0 to 255. Only uint8 inputs do without.",
    ),
    click.option("--std", type=_VALUES, help="Then divide by this."),
    click.option("--bgr", is_flag=True, help="Put blue first."),
    click.option(
        "--layout",
        type=click.Choice(["NHWC", "NCHW"]),
        help="Where the channels are, if the input's shape allows both.",
    ),
    click.option(
        "--convert",
        is_flag=True,
        help="Take arrays of another type as real values, to quantize or convert.",
    ),
)
