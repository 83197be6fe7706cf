"""Arrays in ``.npy``, ``.npz`` and raw files. Nothing is ever unpickled."""

from __future__ import annotations

import math
import re
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy

from opsapi.arrays import Array, is_float
from opsapi.data.slots import Slot
from opsapi.errors import ArgumentError, OpsapiError
from opsapi.files import NPY_DAMAGE, PathLike, replacing

RAW_SUFFIXES = (".bin", ".raw")
ARRAY_SUFFIXES = (".npy", ".npz", *RAW_SUFFIXES)


@contextmanager
def parsing(path: PathLike) -> Iterator[None]:
    """Report what NumPy and zipfile raise for a damaged file as that file's fault."""
    try:
        yield
    except OpsapiError:
        raise
    except (*NPY_DAMAGE, zipfile.BadZipFile, zlib.error, OSError) as error:
        cause = str(error) or "it is truncated"
        if "allow_pickle" in cause:
            cause = "it holds pickled objects, which could run code"
        elif "magic" in cause or "not a zip" in cause:
            cause = "it is empty, truncated or of another format"
        raise ArgumentError(f"{path} is no NumPy file of numbers: {cause}") from None


def read_arrays(path: PathLike, /) -> dict[str, Array]:
    """Read the arrays of an ``.npz`` by name, or that of an ``.npy`` by its stem."""
    with open(path, "rb") as file, parsing(path):
        if Path(path).suffix.lower() != ".npz":
            return {Path(path).stem: _read(file)}
        with zipfile.ZipFile(file) as archive:
            return {
                name.removesuffix(".npy"): _read(archive.open(name))
                for name in archive.namelist()
            }


def _read(file: IO[bytes]) -> Array:
    return native(npy.read_array(file, allow_pickle=False))


def native(x: Array) -> Array:
    return x.astype(x.dtype.newbyteorder("="), copy=False)


class Rows:
    """An array in an open ``.npy`` stream, to be read in order and a part at a time."""

    def __init__(self, file: IO[bytes], path: PathLike) -> None:
        self._file, self._path = file, path
        with parsing(path):
            first = npy.read_magic(file) == (1, 0)
            header = npy.read_array_header_1_0 if first else npy.read_array_header_2_0
            self.shape, by_columns, self.dtype = header(file)
            self._whole = None
            if by_columns or self.dtype.hasobject:  # The second is refused there.
                self._whole = self.whole()

    def whole(self) -> Array:
        with parsing(self._path):
            self._file.seek(0)
            return _read(self._file)

    def __getitem__(self, rows: slice) -> Array:
        if self._whole is not None:
            return self._whole[rows]
        shape = (rows.stop - rows.start, *self.shape[1:])
        with parsing(self._path):
            data = self._file.read(size := math.prod(shape) * self.dtype.itemsize)
            if len(data) < size:
                raise EOFError
            return native(np.frombuffer(data, self.dtype).reshape(shape))


@contextmanager
def opened_arrays(path: PathLike, /) -> Iterator[dict[str, Rows]]:
    """Open the arrays that `read_arrays` would read."""
    with open(path, "rb") as file:
        if Path(path).suffix.lower() != ".npz":
            yield {Path(path).stem: Rows(file, path)}
            return
        with parsing(path):
            archive = zipfile.ZipFile(file)
            members = {name: archive.open(name) for name in archive.namelist()}
        yield {k.removesuffix(".npy"): Rows(v, path) for k, v in members.items()}


def read_raw(path: PathLike, slot: Slot, /) -> Array:
    """Read one sample, as little-endian values of the input's own type.

    A longer file is refused: values of a wider type would pass for several samples.
    """
    data, dtype = Path(path).read_bytes(), slot.info.dtype
    shape = (1, *slot.shape[1:]) if slot.stacks else slot.shape
    sizes = [size for size in shape if size is not None]
    if len(sizes) < len(shape):
        raise ArgumentError(f"{path} has no shape, which {slot} needs; use an .npy")
    if len(data) != (size := dtype.itemsize * math.prod(sizes)):
        raise ArgumentError(f"{path} has {len(data)} bytes, but {slot} takes {size}")
    return np.frombuffer(data, dtype).reshape(sizes)


def check_destination(path: PathLike, count: int, /) -> None:
    """Refuse a file name whose format cannot hold ``count`` arrays."""
    suffix = Path(path).suffix.lower()
    if suffix not in ARRAY_SUFFIXES:
        raise ArgumentError(f"{path} must end in .npy, .npz or .bin")
    if count != 1 and suffix != ".npz":
        raise ArgumentError(f"{path} holds one array but there are {count}; use .npz")


def write_arrays(path: PathLike, arrays: Sequence[tuple[str, Array]], /) -> list[str]:
    """Write named arrays in the format of the suffix, and return the names used."""
    check_destination(path, len(arrays))
    suffix, names = Path(path).suffix.lower(), _member_names([n for n, _ in arrays])
    with replacing(path) as file:
        if suffix in RAW_SUFFIXES:
            file.write(arrays[0][1].tobytes())
        elif suffix == ".npy":
            _write(file, arrays[0][1])
        else:
            with zipfile.ZipFile(file, "w") as archive:
                for name, (_, x) in zip(names, arrays, strict=True):
                    with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                        _write(member, x)
    return names


def _write(file: IO[bytes], x: Array) -> None:
    foreign = is_float(x.dtype) and x.dtype.kind != "f"  # The format has no bfloat16.
    npy.write_array(file, x.astype(np.float32) if foreign else x, allow_pickle=False)


def _member_names(names: Sequence[str]) -> list[str]:
    """Keep names as they are, unless they repeat or would unpack outside a folder."""
    used: list[str] = []
    for name in names:
        name = re.sub(r"^/|^\w:|\.\.|[\\\x00-\x1f\x7f]", "_", name[:200]) or "_"
        while name in used:
            name += "_"
        used.append(name)
    return used
