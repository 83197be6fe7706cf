"""The options that subcommands share. A group of them arrives as one argument."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, TypeAlias

import click

import opsapi
from opsapi.analysis.variants import kind_of
from opsapi.arrays import Shape, checks
from opsapi.data import Inputs, Preprocessing, read_inputs, slots_of
from opsapi.data.arrays import opened_arrays
from opsapi.data.images import FILTERS
from opsapi.errors import ArgumentError
from opsapi.network import Model
from opsapi.network.rows import mixes_samples
from opsapi.quant.profiles.family import PROFILES

Decorator: TypeAlias = Callable[[Callable[..., Any]], Callable[..., Any]]

PATH = click.Path(path_type=Path, readable=False)
"""Whatever is wrong with a file is reported when it is opened."""

model_argument = click.argument("path", metavar="MODEL", type=PATH)
files_argument = click.argument("files", metavar="INPUT...", nargs=-1)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
against_option = click.option(
    "--against",
    metavar="FILE|ARITHMETIC|BACKEND",
    multiple=True,
    help="What is different on the second side. Repeat it to change several things.",
)


def class_options(function: Callable[..., Any]) -> Callable[..., Any]:
    """Add ``labels``, ``label_offset`` and ``scores``."""
    function = click.option(
        "--scores",
        metavar="NAME|N",
        help="The output that has the scores, if there are several.",
    )(function)
    function = click.option(
        "--label-offset",
        type=int,
        help="What to add to a label's number to get the model's class.",
    )(function)
    return click.option(
        "--labels", type=PATH, help="A file with the name of a class on each line."
    )(function)


@dataclass(frozen=True)
class Loader:
    """Opens models as ``--backend``, ``--arithmetic`` and the like say."""

    backend: str | None
    arithmetic: str | None
    threads: int | None
    signature: str | None

    @property
    def backends(self) -> list[str] | None:
        return None if self.backend is None else self.backend.replace(",", " ").split()

    def __call__(self, path: Path) -> Model:
        return opsapi.load(path, **{**vars(self), "backend": self.backends})

    def changed(self, path: Path, changes: Sequence[str]) -> Model:
        """Open a model with another file, arithmetic or backend, or all three."""
        given = {kind_of(change): change for change in changes}
        if len(given) < len(changes):
            raise click.UsageError(
                "The second side has at most one file, one arithmetic and one backend."
            )
        backend = given.get("backend", self.backend)
        arithmetic = given.get("arithmetic", self.arithmetic)
        load = replace(self, backend=backend, arithmetic=arithmetic)
        return load(Path(given.get("model", path)))


@dataclass(frozen=True)
class Reader:
    """Reads a model's inputs as ``--mean``, ``--convert`` and the like say."""

    preprocessing: Preprocessing
    convert: bool

    @property
    def given(self) -> Preprocessing | None:
        """The steps for images, if any option names one."""
        return None if self.preprocessing == Preprocessing() else self.preprocessing

    def __call__(self, model: Model, files: Sequence[str]) -> Inputs:
        slots = slots_of(model)
        inputs = read_inputs(slots, files, self.preprocessing, convert=self.convert)
        if len(inputs.steps) > len(slots) and mixes_samples(model, inputs.arrays):
            raise ArgumentError(
                f"the rows of {model.name} affect each other, so files cannot be "
                "stacked as separate samples; give one at a time"
            )
        for path in (path for path in inputs.paths if path.suffix.lower() == ".npz"):
            with opened_arrays(path) as arrays:
                if named := sorted(arrays.keys() & model.optional_inputs):
                    raise ArgumentError(
                        f"{path} holds the optional input {named[0]!r}, which can be "
                        "given only in Python"
                    )
        return inputs


def protect(
    destination: Path | None, sources: Iterable[Path | None], *suffixes: str
) -> None:
    """Refuse, before any work, to write over what is read or into no folder.

    Nor is a file replaced that has none of the ``suffixes``: after an option whose
    value was forgotten, the next input stands in its place.
    """
    if destination is None:
        return
    if not destination.parent.is_dir():
        raise ArgumentError(f"there is no folder {destination.parent} to write into")
    for source in filter(None, sources):
        if destination.exists() and source.exists() and destination.samefile(source):
            raise ArgumentError(
                f"writing {destination} would destroy the input {source}"
            )
    if (
        suffixes
        and destination.is_file()
        and destination.suffix.lower() not in suffixes
    ):
        raise ArgumentError(
            f"writing {destination} would destroy a file of another kind; give a name "
            f"that ends in {suffixes[0]}"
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

shape_option = click.option(
    "--shape",
    "shapes",
    type=_Numbers("1xHxWxC", int, "x,"),
    metavar="1xHxWxC",
    multiple=True,
    callback=lambda _, __, shapes: [
        s if isinstance(s, tuple) else (s,) for s in shapes
    ],
    help="An input's shape, where the model leaves it open. Give one for each input.",
)


def files_or_shapes(files: Sequence[str], shapes: Sequence[Shape]) -> None:
    if files and shapes:
        raise click.UsageError("Give an INPUT or --shape, not both.")


def shapes_for(model: Model, shapes: Sequence[Shape]) -> Sequence[Shape]:
    """Return the shapes that ``--shape`` gave, or else the model's own."""
    if shapes and len(shapes) != len(model.inputs):
        raise ArgumentError(
            f"give --shape once for each of {len(model.inputs)} input(s)"
        )
    return [checks.integers("--shape", s, least=0) for s in shapes] or [
        info.shape for info in model.inputs
    ]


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
