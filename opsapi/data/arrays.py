"""Arrays in ``.npy``, ``.npz`` and raw files. Nothing is ever unpickled."""

from __future__ import annotations

import io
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


class Stored:
    """An array in an open ``.npy`` stream, to be read whole, or in order by slices."""

    def __init__(self, file: IO[bytes], path: PathLike) -> None:
        self._file, self._path = file, path
        self._whole: Array = None
        with parsing(path):
            self.shape, self._by_columns, self._dtype = _header(file)

    @property
    def nbytes(self) -> int:
        """What its header claims, which a compressed file may make true."""
        return math.prod(self.shape) * self._dtype.itemsize

    def whole(self) -> Array:
        if self._whole is None:
            with parsing(self._path):
                self._file.seek(0)
                self._whole = _native(npy.read_array(self._file, allow_pickle=False))
        return self._whole

    def __getitem__(self, rows: slice) -> Array:
        if self._by_columns or self._dtype.hasobject:  # The second is refused there.
            return self.whole()[rows]
        shape = (rows.stop - rows.start, *self.shape[1:])
        with parsing(self._path):
            data = self._file.read(size := math.prod(shape) * self._dtype.itemsize)
            if len(data) < size:
                raise EOFError
            return _native(np.frombuffer(data, self._dtype).reshape(shape))


def _header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    if npy.read_magic(file) == (1, 0):
        return npy.read_array_header_1_0(file)
    # NumPy would read up to 4 GiB, and only then refuse the length.
    if (length := int.from_bytes(start := file.read(4), "little")) >= 2**16:
        raise ValueError(f"its header has {length:,} bytes")
    return npy.read_array_header_2_0(io.BytesIO(start + file.read(length)))


def _native(x: Array) -> Array:
    return x.astype(x.dtype.newbyteorder("="), copy=False)


@contextmanager
def opened_arrays(path: PathLike, /) -> Iterator[dict[str, Stored]]:
    """Open the arrays of an ``.npz`` by name, or that of an ``.npy`` by its stem."""
    with open(path, "rb") as file:
        if Path(path).suffix.lower() != ".npz":
            yield {Path(path).stem: Stored(file, path)}
            return
        with parsing(path):
            archive = zipfile.ZipFile(file)
            _check_members(archive, path)
            members = {name: archive.open(name) for name in archive.namelist()}
        yield {k.removesuffix(".npy"): Stored(v, path) for k, v in members.items()}


def _check_members(archive: zipfile.ZipFile, path: PathLike) -> None:
    """Refuse what can expand more than deflate's thousand times."""
    members = archive.infolist()
    if {x.compress_type for x in members} - {zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED}:
        raise ArgumentError(f"{path} is not compressed as NumPy does it, with deflate")
    if sum(x.compress_size for x in members) > Path(path).stat().st_size:
        raise ArgumentError(f"{path} is damaged: its arrays overlap or are cut short")


def read_arrays(path: PathLike, /) -> dict[str, Array]:
    """Read all of `opened_arrays`."""
    with opened_arrays(path) as arrays:
        return {name: x.whole() for name, x in arrays.items()}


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
