"""A dump: the first values of some tensors, from files or from memory."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from opsapi.analysis.diagnosis import numbers, printed
from opsapi.analysis.diagnosis.faults.storage import View
from opsapi.analysis.diagnosis.labels import ADVICE, Labels
from opsapi.arrays import HOST, Array, is_array, is_float, move
from opsapi.data.arrays import ARRAY_SUFFIXES, RAW_SUFFIXES, read_arrays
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
_NOT_DUMPS = (
    ".xls",
    ".xlsx",
    ".ods",
    ".zip",
    ".tflite",
    ".onnx",
    ".elf",
    ".png",
    ".jpg",
)


@dataclass(frozen=True)
class Dumped:
    """The first ``values`` of one tensor, which ``view`` says how the board stores."""

    values: Array
    complete: bool
    """Whether they are all there, and none was rounded in print."""
    tolerance: Array = None
    view: View | None = None

    def ours(self, x: Array) -> Array:
        """Return the values of ``x`` that correspond to those dumped."""
        return (self.view.stored(x) if self.view else x).ravel()[: self.values.size]

    def differs(self, x: Array) -> Array:
        ours = self.ours(x)
        if ours.size < self.values.size:
            return np.ones(self.values.size, bool)
        if self.tolerance is None:
            return ours != self.values
        ours, theirs = ours.astype(np.float64), self.values.astype(np.float64)
        return ~np.isclose(ours, theirs, rtol=0, atol=self.tolerance, equal_nan=True)

    def matches(self, x: Array) -> bool:
        return not self.differs(x).any()

    def like(self, x: Array) -> Array:
        """Return a complete tensor's values in the type and the order of ``x``."""
        if self.view is None:
            return self.values.astype(x.dtype).reshape(x.shape)
        stored = self.view.stored(x)
        return self.view.read(self.values.astype(stored.dtype).reshape(x.shape))


@dataclass
class Dump:
    tensors: dict[Tensor, Dumped] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    """What was assumed in reading it, and what was passed over."""


class _Piece(NamedTuple):
    """One tensor's worth of data, and its labels, the most particular first."""

    origin: str
    labels: tuple[str | int, ...]
    data: Array | bytes | printed.Block
    alone: bool = True
    """Whether it may stand for the output, if no label names a tensor."""
    in_hex: bool = False


def read_dump(source: Any, network: Network, model: Callable[[Tensor], Value]) -> Dump:
    """Read whatever `diagnose` takes. ``model`` gives the values that we computed."""
    reader = _Reader(network, model)
    for piece in reader.pieces(source):
        with about(piece.origin):
            reader.add(piece)
    if not reader.dump.tensors:
        raise ArgumentError("the dump holds no values")
    return reader.dump


class _Reader:
    def __init__(self, network: Network, model: Callable[[Tensor], Value]) -> None:
        self.network, self.model, self.labels = network, model, Labels(network)
        self.dump = Dump()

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
        label, equals, rest = name.rpartition("=")
        if equals and not labels and not os.path.exists(name):
            name, labels = rest, (label,)
        path = Path(name)
        if not path.is_dir():
            yield from self._file(path, labels, in_folder=False)
            return
        for file in sorted(path.iterdir()):
            if file.name.startswith("."):
                continue
            if not file.is_file() or file.suffix.lower() in (".json", *_NOT_DUMPS):
                self.dump.notes.append(f"{file} was passed over")
            else:
                yield from self._file(file, (), in_folder=True)

    def _file(
        self, path: Path, given: tuple[str | int, ...], in_folder: bool
    ) -> Iterator[_Piece]:
        suffix, labels = path.suffix.lower(), given or (path.stem,)
        alone = not (given or in_folder)
        if suffix in _NOT_DUMPS:
            raise ArgumentError(f"{path} is no dump; give .npy, .npz, .bin or text")
        if suffix in RAW_SUFFIXES:
            yield _Piece(str(path), labels, path.read_bytes(), alone)
        elif suffix in ARRAY_SUFFIXES:
            arrays = read_arrays(path)
            for name, x in arrays.items():
                origin = f"{path}, {name!r}" if suffix == ".npz" else str(path)
                if len(arrays) == 1:
                    yield _Piece(origin, given or (name, path.stem), x, alone)
                else:
                    yield _Piece(origin, (name,), x, alone=False)
        else:
            yield from self._text(path, given, alone)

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
            lines = ", ".join(map(str, skipped[:8])) + ", ..." * (len(skipped) > 8)
            self.dump.notes.append(f"{path}: passed over the text on line {lines}")
        in_hex = any(map(numbers.has_bare_hex, blocks))
        for block in blocks:
            block.hex |= path.suffix.lower() in _HEX_SUFFIXES
            labels: tuple[str | int, ...] = (block.label,)
            if len(blocks) == 1:
                labels = given or (labels if block.known else (path.stem, block.label))
            origin = f"{path}, line {block.line}"
            yield _Piece(origin, labels, block, alone and len(blocks) == 1, in_hex)

    def add(self, piece: _Piece) -> None:
        found = filter(None, map(self.labels.find, piece.labels))
        tensor = next(found, None) or self._output_for(piece)
        x, info = self.model(tensor)
        reading = self._read(piece, tensor)
        if reading.values.size > x.size:
            raise ArgumentError(
                f"it has {reading.values.size:,} values, but {title(tensor)} is "
                f"{info.dtype} {dimensions(x.shape)} and has {x.size:,}"
            )
        if reading.how:
            self.dump.notes.append(f"{piece.origin}: read as {reading.how}")
        whole = reading.values.size == x.size and reading.rounding is None
        dumped = Dumped(reading.values, whole, self._tolerance(tensor, reading))
        if reading.values.size:
            self.dump.tensors[tensor] = _merged(self.dump.tensors.get(tensor), dumped)

    def _read(self, piece: _Piece, tensor: Tensor) -> numbers.Reading:
        x, info = self.model(tensor)
        if isinstance(piece.data, bytes):
            return numbers.of_bytes(piece.data, info)
        if isinstance(piece.data, printed.Block):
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

    def _tolerance(self, tensor: Tensor, reading: numbers.Reading) -> Array:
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
        return tolerance + (0 if reading.rounding is None else reading.rounding)


def title(tensor: Tensor) -> str:
    """Name a tensor in a message."""
    if tensor.index is not None:
        return f"tensor {tensor.index}"
    return "the tensor" if tensor.name is None else f"tensor {tensor.name!r}"


def _all(items: Any, test: Callable[[Any], bool], count: int | None = None) -> bool:
    if not isinstance(items, Sequence) or count not in (None, len(items)):
        return False
    return all(map(test, items))


def _array(values: Any, origin: str) -> Array:
    try:
        return move(values, HOST) if is_array(values) else np.asarray(values)
    except ValueError:
        raise ArgumentTypeError(f"{origin} is no array of numbers") from None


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
