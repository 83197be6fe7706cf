"""Gathering a dump from files, folders and memory."""

from __future__ import annotations

import math
import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from opsapi import limits
from opsapi.analysis.diagnosis.dumps import numbers, printed
from opsapi.analysis.diagnosis.dumps.dumped import Dumped
from opsapi.analysis.diagnosis.dumps.labels import ADVICE, Labels, is_generic, title
from opsapi.analysis.diagnosis.dumps.rows import Block
from opsapi.arrays import Array, is_array, is_float
from opsapi.arrays.places import on_host
from opsapi.data.arrays import ARRAY_SUFFIXES, RAW_SUFFIXES, opened_arrays
from opsapi.data.inputs import about
from opsapi.data.slots import dimensions
from opsapi.errors import ArgumentError, ArgumentTypeError
from opsapi.files import read_text
from opsapi.network import Network, Tensor
from opsapi.network.graph import Value
from opsapi.workloads import Dequantize

FLOAT_TOLERANCE = 1e-4
"""How far a float may be off, as a share of its tensor's largest magnitude."""

_HEX_SUFFIXES = (".hex", ".mem", ".memh", ".vmem")
_NOT_DUMPS = {".xls", ".xlsx", ".ods", ".zip", ".tflite", ".onnx", ".json", ".png"}


class Dump(NamedTuple):
    tensors: dict[Tensor, Dumped]
    notes: list[str]
    """What was assumed in reading it, and what was passed over."""


class _Piece(NamedTuple):
    """One tensor's worth of data, and its labels, the most particular first."""

    origin: str
    labels: tuple[str | int, ...]
    data: Array | bytes | Block
    alone: bool = True
    """Whether it may stand for the output, if no label names a tensor."""
    in_hex: bool = False


def read_dump(source: Any, network: Network, model: Callable[[Tensor], Value]) -> Dump:
    """Read whatever `diagnose` takes. ``model`` gives the values that we computed."""
    reader = _Reader(network, model)
    for piece in reader.pieces(source):
        with about(piece.origin):
            reader.add(piece)
    if not reader.tensors:
        raise ArgumentError("the dump holds no values")
    notes = [
        f"{first}{f' and {len(others)} more' * bool(others)}: {text}"
        for text, (first, *others) in reader.notes.items()
    ]
    return Dump(reader.tensors, notes)


def read_inputs(
    source: Any, network: Network, model: Callable[[Tensor], Value]
) -> dict[Tensor, Dumped]:
    """Read only what a dump has of the inputs."""
    reader = _Reader(network, model)
    for piece in reader.pieces(source):
        if reader.named(piece) in network.inputs:
            with about(piece.origin):
                reader.add(piece)
    return reader.tensors


class _Reader:
    def __init__(self, network: Network, model: Callable[[Tensor], Value]) -> None:
        self.network, self.model, self.labels = network, model, Labels(network)
        self.tensors: dict[Tensor, Dumped] = {}
        self.notes: dict[str, list[str]] = defaultdict(list)
        """What each remark is about."""

    def pieces(self, source: Any, label: str | int | None = None) -> Iterator[_Piece]:
        labels = () if label is None else (label,)
        origin = "the dump" + f"'s {label!r}" * len(labels)
        if isinstance(source, str | os.PathLike):
            yield from self._path(os.fspath(source), labels)
        elif isinstance(source, Mapping):
            for key, value in source.items():
                number = isinstance(key, int | np.integer)
                yield from self.pieces(value, int(key) if number else str(key))
        elif isinstance(source, bytes | bytearray | memoryview):
            yield _Piece(origin, labels, bytes(source), not labels)
        elif not labels and _all(source, lambda x: isinstance(x, str | os.PathLike)):
            for path in source:
                yield from self.pieces(path)
        elif not labels and _all(source, is_array, len(self.network.outputs)):
            for position, x in enumerate(source):
                yield from self.pieces(x, f"output {position}")
        else:
            yield _Piece(origin, labels, _array(source, origin), not labels)

    def _path(self, name: str, labels: tuple[str | int, ...]) -> Iterator[_Piece]:
        if not labels and "=" in name and not os.path.exists(name):
            cuts = [k for k, character in enumerate(name) if character == "="]
            cut = next((k for k in cuts if os.path.exists(name[k + 1 :])), cuts[0])
            name, labels = name[cut + 1 :], (name[:cut],)
        path = Path(name)
        found = self._folder(path) if path.is_dir() else self._file(path, labels)
        for piece in found:
            if labels and piece.labels != labels:
                raise ArgumentError(
                    f"{path} holds several tensors, so {labels[0]!r} cannot label it"
                )
            yield piece

    def _folder(self, path: Path) -> Iterator[_Piece]:
        files = [file for file in sorted(path.iterdir()) if file.name[0] != "."]
        if path / "manifest.json" in files:  # A recording has accumulators too.
            files = [file for file in files if self.labels.find(file.stem)]
        for file in files:
            if file.is_file() and file.suffix.lower() not in _NOT_DUMPS:
                yield from self._file(file, (), in_folder=True)
            else:
                self.notes["passed over"].append(str(file))

    def _file(
        self, path: Path, given: tuple[str | int, ...], in_folder: bool = False
    ) -> Iterator[_Piece]:
        suffix, labels = path.suffix.lower(), given or (path.stem,)
        alone = not (given or in_folder)
        if suffix in _NOT_DUMPS:
            raise ArgumentError(f"{path} is no dump; give .npy, .npz, .bin or text")
        if suffix in RAW_SUFFIXES:
            yield _Piece(str(path), labels, path.read_bytes(), alone)
        elif suffix in ARRAY_SUFFIXES:
            yield from self._arrays(path, given, alone)
        elif suffix in _HEX_SUFFIXES and (x := self._memory(path, labels)) is not None:
            yield _Piece(str(path), labels, x, alone)
        else:
            yield from self._text(path, given, alone)

    def _arrays(
        self, path: Path, given: tuple[str | int, ...], alone: bool
    ) -> Iterator[_Piece]:
        zipped = path.suffix.lower() == ".npz"
        with opened_arrays(path) as arrays:
            for name, stored in arrays.items():
                origin = f"{path}, {name!r}" if zipped else str(path)
                if (
                    stored.nbytes > limits.FREE_VALUES
                    and stored.nbytes > self._largest()
                ):
                    raise ArgumentError(
                        f"{origin}: its {stored.nbytes:,} bytes are too many for any "
                        f"tensor of the model, and {limits.over('FREE_VALUES')}"
                    )
                if len(arrays) == 1:
                    labels = given or (name, path.stem)
                    yield _Piece(origin, labels, stored.whole(), alone)
                else:
                    yield _Piece(origin, (name,), stored.whole(), alone=False)

    def _largest(self) -> int:
        """The bytes of the model's largest tensor, in the widest type."""
        net = self.network
        tensors = (*net.inputs, *net.labels.values(), *net.producers)
        return 8 * max((math.prod(x.shape) for x in tensors if x.shaped), default=0)

    def _memory(self, path: Path, labels: tuple[str | int, ...]) -> Array | None:
        with about(path):
            if (tensor := self.labels.find(labels[0])) is None or self._exempt(tensor):
                return None
            text = read_text(path, noisy=True)
        return numbers.of_memory(text, self.model(tensor).info.dtype)

    def _text(
        self, path: Path, given: tuple[str | int, ...], alone: bool
    ) -> Iterator[_Piece]:
        with about(path):
            text = read_text(path, noisy=True)
            blocks, skipped = printed.blocks(text, self.labels.in_text)
        if not blocks:
            raise ArgumentError(
                f"{path} has no numbers as text; a file of raw values must end in .bin"
            )
        if skipped:
            self.notes["passed over"] += [f"{path}, line {line}" for line in skipped]
        in_hex = any(map(numbers.has_bare_hex, blocks))
        for block in blocks:
            block.hex |= path.suffix.lower() in _HEX_SUFFIXES
            labels: tuple[str | int, ...] = (block.label,)
            if len(blocks) == 1:
                # In layer_3.h, an array named "output" is that layer's.
                both = sorted((block.label, path.stem), key=is_generic)
                labels = given or tuple(both)
            origin = f"{path}, line {block.line}"
            yield _Piece(origin, labels, block, alone and len(blocks) == 1, in_hex)

    def named(self, piece: _Piece) -> Tensor | None:
        return next(filter(None, map(self.labels.find, piece.labels)), None)

    def add(self, piece: _Piece) -> None:
        tensor = self.named(piece) or self._output_for(piece)
        if reason := self._exempt(tensor):
            self.notes[f"not compared, as {reason}"].append(title(tensor))
            return
        (x, info), reading = self.model(tensor), self._read(piece, tensor)
        if reading.values.size > x.size:
            raise ArgumentError(
                f"it has {reading.values.size:,} values, but {title(tensor)} is "
                f"{info.dtype} {dimensions(x.shape)} and has {x.size:,}"
            )
        if reading.how:
            self.notes[f"read as {reading.how}"].append(piece.origin)
        tolerance = self._tolerance(tensor)
        if reading.rounding is not None:
            if np.any(reading.rounding > tolerance):
                self.notes["so few digits may hide a difference"].append(piece.origin)
            tolerance = tolerance + reading.rounding
        whole = reading.values.size == x.size and reading.rounding is None
        if reading.values.size:
            dumped = Dumped(reading.values, whole, tolerance)
            self.tensors[tensor] = _merged(self.tensors.get(tensor), dumped)

    def _exempt(self, tensor: Tensor) -> str | None:
        if any(tensor is v.start for v in self.network.variables.values()):
            return "it is state"
        if tensor.decided and tensor in self.network.producers:
            return "constants decide it, so that a runtime need never write it"
        return None

    def _read(self, piece: _Piece, tensor: Tensor) -> numbers.Reading:
        x, info = self.model(tensor)
        if isinstance(piece.data, bytes):
            return numbers.of_bytes(piece.data, info)
        if isinstance(piece.data, Block):
            return numbers.of_text(piece.data, info, x, piece.in_hex)
        return numbers.of_array(piece.data, info)

    def _output_for(self, piece: _Piece) -> Tensor:
        """Take data that names no tensor for the one output that is as long."""
        outputs = self.network.outputs if piece.alone else []
        fitting = []
        for y in outputs:
            try:
                count = self._read(piece, y).values.size
            except ArgumentError:
                if len(outputs) == 1:
                    raise
            else:
                fitting += [y] * (count == self.model(y).array.size)
        if len(fitting) == 1:
            return fitting[0]
        label = next((f"{x!r}"[:80] for x in piece.labels if x != ""), "it")
        length = ", and its length is not that of just one output" * piece.alone
        raise ArgumentError(f"{label} names no tensor of the model{length}; {ADVICE}")

    def _tolerance(self, tensor: Tensor) -> Array:
        x = self.model(tensor).array
        if not is_float(x.dtype):
            return None
        sizes = np.abs(x.astype(np.float64))
        share = max(FLOAT_TOLERANCE, 2.0**-7 * (x.dtype.itemsize == 2))
        tolerance = share * np.max(sizes[np.isfinite(sizes)], initial=0)
        layer = self.network.producers.get(tensor)
        if layer and isinstance(layer.descriptor, Dequantize):
            scale = layer.operands[0].info.scale
            tolerance = min(tolerance, np.min(scale) / 4) if scale else tolerance
        return tolerance


def _all(items: Any, test: Callable[[Any], bool], count: int | None = None) -> bool:
    if not isinstance(items, Sequence) or count not in (None, len(items)):
        return False
    return all(map(test, items))


def _array(values: Any, origin: str) -> Array:
    with about(origin):
        x = on_host(values)
    if x.dtype == object:
        raise ArgumentTypeError(
            f"{origin} must be a path, bytes, an array or a dict of those, but got "
            f"{type(values).__name__}"
        )
    return x


def _merged(old: Dumped | None, new: Dumped) -> Dumped:
    if old is None:
        return new
    short, long = sorted((old, new), key=lambda dumped: dumped.values.size)
    if not short.matches(long.values):
        raise ArgumentError(
            "its tensor was given before, with other values; keep one run, and put "
            "each label once"
        )
    return long
