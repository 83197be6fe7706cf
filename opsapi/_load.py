"""Joining file formats to models. A format is imported when it is first needed."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from opsapi import limits
from opsapi.arrays import Shape
from opsapi.backends import Choice
from opsapi.errors import ArgumentError, ArgumentTypeError, ModelError
from opsapi.files import PathLike
from opsapi.forking import importing
from opsapi.network import Custom, Model, Source
from opsapi.network.source import File
from opsapi.quant import Arithmetic
from opsapi.text import printable

_OTHER_KINDS = {
    b"\x89HDF": "an HDF5 (Keras) file; convert it",
    b"PK\x03\x04": "a zip archive; unpack it, or convert it",
    b"\x1f\x8b": "compressed with gzip; unpack it",
    b"version https://git-lfs": "a Git LFS pointer; run `git lfs pull`",
    b"\x89PNG": "an image",
    b"\xff\xd8\xff": "an image",
    b"\x93NUMPY": "an array",
    b"<": "a web page or other markup; download the file itself",
}


def load(
    file: PathLike | bytes,
    /,
    *,
    backend: Choice | None = None,
    arithmetic: Arithmetic | str | None = None,
    threads: int | None = None,
    signature: str | None = None,
    custom: Custom | None = None,
    max_trips: int | None = None,
) -> Model:
    """Open a ``.tflite`` or ``.onnx`` model: a path, or the file's bytes.

    The contents tell the format. ``signature`` chooses among several entry points.
    ``custom`` maps the name of a custom operator to a function that takes its options
    as keywords and returns a descriptor. The other options are those of `Model`.
    """
    custom = {} if custom is None else custom
    if not (isinstance(custom, Mapping) and all(map(callable, custom.values()))):
        raise ArgumentTypeError(
            "custom must be a dict by name, of functions that make descriptors, but "
            f"got {custom!r}"
        )
    if isinstance(file, bytes | bytearray | memoryview):
        name, data, path = "model", bytes(file), None
    elif isinstance(file, str | os.PathLike):
        path = Path(os.fsdecode(file))
        name, data, path = printable(path.name), _contents(path), path.absolute()
    else:
        raise ArgumentTypeError(
            f"load needs a path or bytes but got {type(file).__name__}"
        )
    read = partial(_read, name=name, path=path, custom=dict(custom))
    with limits.memory_of(name):
        source = File(data, read, plain=not custom).open(signature)
    return Model(
        source,
        backend=backend,
        arithmetic=arithmetic,
        threads=threads,
        name=name,
        max_trips=max_trips,
    )


class _Missing(ModelError, FileNotFoundError):
    """There is no such file."""


def _contents(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        kind = _Missing if isinstance(error, FileNotFoundError) else ModelError
        raise kind(f"{printable(path)}: {error.strerror}") from None
    except ValueError:
        raise ArgumentError(
            "that is no path; pass a file's contents as bytes"
        ) from None


def _read(
    data: bytes,
    *,
    signature: str | None,
    name: str,
    path: Path | None,
    custom: Custom,
) -> Source:
    try:
        if data[4:8] == b"TFL3":
            with importing:
                from opsapi.formats import tflite
            return tflite.read(data, signature=signature, custom=custom)
        _check_onnx(data, signature)
        if not find_spec("onnx"):
            raise ModelError("this may be ONNX, which needs `pip install onnx`")
        with importing:
            from opsapi.formats import onnx
        return onnx.read(data, path=path, custom=custom)
    except ModelError as error:
        raise ModelError(f"{name}: {error}") from None


def _check_onnx(data: bytes, signature: str | None) -> None:
    """Refuse what does not start with a field of ONNX's ``ModelProto``."""
    if not data:
        raise ModelError("the file is empty")
    for start, kind in _OTHER_KINDS.items():
        if data.startswith(start):
            raise ModelError(f"this is no .tflite or .onnx model but {kind}")
    if data[0] not in b"\x08\x12\x1a\x22\x28\x32\x3a\x42":
        raise ModelError("this is no .tflite or .onnx model")
    if signature is not None:
        raise ArgumentError("an .onnx model has no signatures")


def _save(model: Model, path: PathLike, shapes: Sequence[Shape] | None) -> None:
    with importing:
        from opsapi.formats.tflite.writing import save_model
    save_model(model, path, shapes)


Model.writer = staticmethod(_save)
