"""From the files that a user names to the arrays that a model takes."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np

from opsapi.arrays import Array
from opsapi.data.arrays import ARRAY_SUFFIXES, RAW_SUFFIXES, opened_arrays, read_raw
from opsapi.data.images import Pipeline, Preprocessing
from opsapi.data.scaling import quantizing
from opsapi.data.slots import Slot, dimensions
from opsapi.errors import ArgumentError, ArgumentTypeError
from opsapi.files import PathLike


class Inputs(NamedTuple):
    arrays: tuple[Array, ...]
    """One for each of the model's inputs."""
    steps: tuple[str, ...]
    """What was done to each file, in words."""
    paths: tuple[Path, ...]
    """The files that were read."""


class _Given(NamedTuple):
    """A file for one input, and the array if it is one of an archive's."""

    path: Path
    array: Array = None


def read_inputs(
    slots: Sequence[Slot],
    files: Sequence[PathLike],
    /,
    preprocessing: Preprocessing | None = None,
    *,
    convert: bool = False,
) -> Inputs:
    """Read a model's inputs from images, and ``.npy``, ``.npz`` or ``.bin`` files.

    The files come in the order of the inputs, or as ``name=path``; or one ``.npz``
    holds them all, by name. Several files for one input are samples, and are stacked.
    An array must have its input's type, unless ``convert`` says that it holds real
    values to be encoded.
    """
    assigned = _assigned(slots, [os.fspath(file) for file in files])
    paths = tuple(dict.fromkeys(x.path for given in assigned for x in given))
    # With no image file, options for images can only be meant for arrays of pixels.
    pixels = preprocessing not in (None, Preprocessing()) and not any(
        map(is_image, paths)
    )
    arrays, steps = [], []
    for slot, given in zip(slots, assigned, strict=True):
        feed = Feed(slot, preprocessing, convert=convert, pixels=pixels)
        read = [feed.file(*x) for x in given]
        arrays.append(_stacked(slot, [x for x, _ in read]))
        steps += [f"{x.path}: {done}" for x, (_, done) in zip(given, read, strict=True)]
    return Inputs(tuple(arrays), tuple(steps), paths)


def is_image(path: PathLike, /) -> bool:
    return Path(path).suffix.lower() not in ARRAY_SUFFIXES


class Feed:
    """Turns files and arrays into one input. ``pixels`` says that arrays are images."""

    def __init__(
        self,
        slot: Slot,
        preprocessing: Preprocessing | None,
        *,
        convert: bool,
        pixels: bool,
    ) -> None:
        self.slot, self._convert, self._pixels = slot, convert, pixels
        self._preprocessing = preprocessing or Preprocessing()
        self._pipeline: Pipeline | None = None

    @property
    def pipeline(self) -> Pipeline:
        self._pipeline = self._pipeline or self._preprocessing.to(self.slot)
        return self._pipeline

    def file(self, path: Path, x: Array = None) -> tuple[Array, str]:
        """Read a file, unless ``x`` is its array, and say what was done to it."""
        if is_image(path):
            with about(path):
                return self._image(path)
        x = self.read(path) if x is None else x
        with about(path):
            if self._pixels and x.ndim == 3 and len(x) == 3 and x.shape[-1] > 4:
                raise ArgumentError(
                    f"{dimensions(x.shape)} pixels may be one image or three grey "
                    "ones; put the channels last"
                )
            return self.array(x), f"{dimensions(x.shape)} {self.words(x)}"

    def _image(self, path: Path) -> tuple[Array, str]:
        from opsapi.data.decoding import decode

        try:
            pipeline = self.pipeline
        except ArgumentError:
            decode(path, "RGB")  # That it is no image matters more than its scaling.
            raise
        return pipeline.explained(path)

    def read(self, path: Path) -> Array:
        if path.suffix.lower() in RAW_SUFFIXES:
            return read_raw(path, self.slot)
        return _members(path, [self.slot])[0]

    def array(self, x: Array) -> Array:
        if self._pixels:
            return self.pipeline.of_pixels(x)
        return self.slot.typed(self.slot.shaped(x), convert=self._convert)

    def words(self, x: Array) -> str:
        """Say what `array` does to this."""
        info = self.slot.info
        if self._pixels:
            return f"{x.dtype} pixels, {self.pipeline}"
        if x.dtype == info.dtype:
            return f"{x.dtype} values as they are"
        if not info.quantized:
            return f"{x.dtype} values converted to {info.dtype}"
        return f"{x.dtype} values {quantizing(info, x)}"


@contextmanager
def about(subject: object) -> Iterator[None]:
    """Say which file or sample an error is about."""
    try:
        yield
    except (ArgumentError, ArgumentTypeError) as error:
        raise type(error)(f"{subject}: {error}") from None


def _assigned(slots: Sequence[Slot], files: Sequence[str]) -> list[list[_Given]]:
    assigned: list[list[_Given]] = [[] for _ in slots]
    names, unnamed = [slot.name for slot in slots], []
    for file in files:
        name, equals, path = file.partition("=")
        if not equals or os.path.exists(file):
            unnamed.append(Path(file))
        elif name in names:
            assigned[names.index(name)].append(_Given(Path(path)))
        else:
            raise ArgumentError(f"{file} is no file, and names none of {_all(slots)}")
    free = [k for k, given in enumerate(assigned) if not given]
    if len(slots) == 1 and (unnamed or not free):
        assigned[0] += map(_Given, unnamed)
    elif len(unnamed) == len(free):
        for k, file_path in zip(free, unnamed, strict=True):
            assigned[k].append(_Given(file_path))
    elif free and [path.suffix.lower() for path in unnamed] == [".npz"]:
        arrays = _members(unnamed[0], [slots[k] for k in free])
        for k, x in zip(free, arrays, strict=True):
            assigned[k].append(_Given(unnamed[0], x))
    else:
        raise ArgumentError(f"got {len(files)} file(s) for {_all(slots)}")
    return assigned


def _members(path: Path, slots: Sequence[Slot]) -> list[Array]:
    with opened_arrays(path) as arrays:
        return [arrays[key].whole() for key in keys_for(path, list(arrays), slots)]


def keys_for(path: PathLike, keys: Sequence[str], slots: Sequence[Slot]) -> list[str]:
    """Choose an archive's array for each input: by name, or as `savez` numbers them."""
    names = [slot.name for slot in slots]
    if set(names) <= set(keys):
        return names
    if len(keys) == len(slots) == 1 or keys == [f"arr_{k}" for k in range(len(slots))]:
        return list(keys)
    usual = [key for key in keys if str(key).lower() in ("x", "images", "inputs")]
    if len(usual) == len(slots) == 1:
        return usual
    raise ArgumentError(
        f"{path} holds {', '.join(map(repr, keys)) or 'nothing'}; name its arrays "
        f"after {_all(slots)}"
    )


def _stacked(slot: Slot, samples: Sequence[Array]) -> Array:
    if len(samples) == 1:
        return samples[0]
    if not slot.stacks or len({x.shape[1:] for x in samples}) > 1:
        raise ArgumentError(f"{len(samples)} files do not stack for {slot}; give one")
    return np.concatenate(samples)


def _all(slots: Sequence[Slot]) -> str:
    return " and ".join(map(str, slots)) or "a model with no inputs"
