"""From the bytes of a file to plain records, whose indices and offsets are checked.

Weights stay where they are, as views of those bytes.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import tflite

from opsapi.arrays import Array, Shape
from opsapi.errors import ModelError
from opsapi.formats.tflite import schema
from opsapi.formats.tflite.tables import Tables, has_fields_from, options_of, scalar

_OPERATORS = {code: name for name, code in schema.CODES.items()}
_TYPES = {code: name for name, code in schema.TYPE_CODES.items()}
_DETAILS = {1: "custom", 2: "blockwise", 3: "multi-axis"}
_INDEX_VECTORS = {1: tflite.Int32Vector, 2: tflite.Uint16Vector, 3: tflite.Uint8Vector}
_NOTHING = np.zeros(0, np.uint8)

# Positions of fields in their tables, for what the bindings lack or misread.
_BUILTIN_CODE = 3
_QUANTIZED_DIMENSION = 6
_EXTERNAL_BUFFER = 10


class Quantization(NamedTuple):
    scales: Array
    zero_points: Array
    axis: int


class Level(NamedTuple):
    """One dimension of a sparse tensor: ``size`` places, or compressed rows."""

    size: int
    segments: Array | None
    indices: Array | None


class Sparsity(NamedTuple):
    order: tuple[int, ...]
    block_map: tuple[int, ...]
    levels: tuple[Level, ...]


@dataclass(frozen=True, slots=True, eq=False)
class Entry:
    """A tensor, as the file declares it."""

    index: int
    name: str
    type: str
    shape: Shape
    signature: Shape
    """The shape with -1 for each open dimension, or nothing."""
    has_rank: bool
    """Whether an empty shape is a scalar's. Old converters never say so."""
    variable: bool
    data: Array
    """The bytes of a constant. Other tensors have none."""
    quantization: Quantization | None
    sparsity: Sparsity | None
    unsupported: str | None
    """What it has that we do not read. That matters only if it is used."""

    def __str__(self) -> str:
        return f"tensor {self.index}" + (f" {self.name[:80]!r}" if self.name else "")


@dataclass(frozen=True, slots=True, eq=False)
class Operator:
    index: int
    name: str
    custom: bool
    inputs: tuple[int, ...]
    """Tensors by index, with -1 for one that is omitted."""
    outputs: tuple[int, ...]
    intermediates: tuple[int, ...]
    options: SimpleNamespace
    custom_options: Array
    unsupported: str | None


@dataclass(frozen=True, slots=True, eq=False)
class Subgraph:
    index: int
    name: str
    tensors: tuple[Entry, ...]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    operators: tuple[Operator, ...]


class Signature(NamedTuple):
    subgraph: int
    inputs: Mapping[str, int]
    outputs: Mapping[str, int]


class File(NamedTuple):
    subgraphs: tuple[Subgraph, ...]
    signatures: Mapping[str, Signature]


def is_tflite(data: bytes) -> bool:
    return data[4:8] == schema.IDENTIFIER


def parse(data: bytes) -> File:
    """Read all of a file's structure, so that no damage is met later."""
    if not is_tflite(data):
        raise ModelError("not a .tflite file: bytes 4 to 7 are not 'TFL3'")
    try:
        return _Parser(data).file()
    except ModelError:
        raise
    except (struct.error, TypeError, ValueError):  # How the bindings meet bad offsets.
        raise _truncated(data) from None


def _truncated(data: bytes) -> ModelError:
    return ModelError(
        "the .tflite file is truncated or corrupt: it refers to data outside its "
        f"{len(data):,} bytes"
    )


class _Parser(Tables):
    def __init__(self, data: bytes) -> None:
        super().__init__(data)
        self.model = model = tflite.Model.GetRootAs(self.bytes)
        if model.Version() != schema.VERSION:
            raise ModelError(
                f"the .tflite file has schema version {model.Version()}, but only "
                f"{schema.VERSION} exists in runtimes"
            )
        self.buffers = list(map(self.buffer, self.tables(model, "Buffers")))
        self.codes = list(map(self.code, self.tables(model, "OperatorCodes")))

    def file(self) -> File:
        model = self.model
        subgraphs = self.each(model, "Subgraphs", self.subgraph)
        if not subgraphs:
            raise ModelError("the .tflite file has no subgraph")
        signatures = {
            self.text(table.SignatureKey()): self.signature(table, subgraphs)
            for table in self.tables(model, "SignatureDefs")
        }
        self.text(model.Description())  # It may be all that a truncated file has lost.
        metadata = [self.text(t.Name()) for t in self.tables(model, "Metadata")]
        if "COMPRESSION_METADATA" in metadata:
            raise ModelError(
                "its weights are compressed for TensorFlow Lite Micro, which is not "
                "supported; load the file that it was made from"
            )
        return File(subgraphs, signatures)

    def each(self, table: Any, field: str, read: Callable[..., Any]) -> tuple[Any, ...]:
        return tuple(read(*pair) for pair in enumerate(self.tables(table, field)))

    def buffer(self, table: Any) -> Array:
        if table.DataIsNone():
            return self.appended(table.Offset(), table.Size())
        return table.DataAsNumpy()

    def appended(self, offset: int, size: int) -> Array:
        """Return bytes that lie past the flatbuffer. An offset up to 1 means none."""
        if offset <= 1:
            return _NOTHING
        if offset + size > len(self.data):
            raise _truncated(self.data)
        return np.frombuffer(self.data, np.uint8, size, offset)

    def code(self, table: Any) -> tuple[str, bool]:
        """Name an operator, and tell whether it is custom."""
        code = max(table.DeprecatedBuiltinCode(), scalar(table, _BUILTIN_CODE))
        table.Version()  # It often ends the file, so reading it shows a truncation.
        own_name = self.text(table.CustomCode())
        if code == tflite.BuiltinOperator.CUSTOM:
            return own_name, True
        return _OPERATORS.get(code, f"builtin operator {code}"), False

    def subgraph(self, index: int, table: Any) -> Subgraph:
        tensors = self.each(table, "Tensors", self.tensor)
        operators = self.each(table, "Operators", self.operator)
        inputs = self.integers(table, "Inputs")
        outputs = self.integers(table, "Outputs")
        _check(f"subgraph {index}", "tensor", inputs + outputs, len(tensors))
        for op in operators:
            present = [k for k in op.inputs + op.intermediates if k != -1]
            user = f"operator {op.index} of subgraph {index}"
            _check(user, "tensor", (*present, *op.outputs), len(tensors))
        name = self.text(table.Name())
        return Subgraph(index, name, tensors, inputs, outputs, operators)

    def tensor(self, index: int, table: Any) -> Entry:
        buffer, parameters = table.Buffer(), table.Quantization()
        if buffer:
            _check(f"tensor {index}", "buffer", (buffer,), len(self.buffers))
        return Entry(
            index=index,
            name=self.text(table.Name()),
            type=_TYPES.get(code := table.Type(), f"number {code}"),
            shape=self.integers(table, "Shape"),
            signature=self.integers(table, "ShapeSignature"),
            has_rank=table.HasRank(),
            variable=table.IsVariable(),
            data=self.buffers[buffer] if buffer else _NOTHING,
            quantization=parameters and self.quantization(parameters),
            sparsity=(sparsity := table.Sparsity()) and self.sparsity(sparsity),
            unsupported=_unsupported(table, parameters),
        )

    def quantization(self, table: Any) -> Quantization | None:
        scales = self.vector(table, "Scale")
        if not scales.size:
            return None
        zero_points = self.vector(table, "ZeroPoint")
        return Quantization(scales, zero_points, table.QuantizedDimension())

    def sparsity(self, table: Any) -> Sparsity:
        levels = tuple(map(self.level, self.tables(table, "DimMetadata")))
        order = self.integers(table, "TraversalOrder")
        return Sparsity(order, self.integers(table, "BlockMap"), levels)

    def level(self, table: Any) -> Level:
        if table.Format() == tflite.DimensionType.DENSE:
            return Level(table.DenseSize(), None, None)
        segments = self.index_vector(table.ArraySegmentsType(), table.ArraySegments())
        indices = self.index_vector(table.ArrayIndicesType(), table.ArrayIndices())
        return Level(0, segments, indices)

    def index_vector(self, kind: int, member: Any) -> Array:
        if member is None or kind not in _INDEX_VECTORS:
            return _NOTHING
        table = _INDEX_VECTORS[kind]()
        table.Init(member.Bytes, member.Pos)
        return self.vector(table, "Values")

    def operator(self, index: int, table: Any) -> Operator:
        code = table.OpcodeIndex()
        _check(f"operator {index}", "operator code", (code,), len(self.codes))
        name, custom = self.codes[code]
        options, newer = options_of(self, table, None if custom else name)
        custom_options = _NOTHING
        if custom:
            offset = table.LargeCustomOptionsOffset()
            custom_options = (
                self.appended(offset, table.LargeCustomOptionsSize())
                if table.CustomOptionsIsNone()
                else table.CustomOptionsAsNumpy()
            )
            self.spend(items=custom_options.size)
        return Operator(
            index=index,
            name=name,
            custom=custom,
            inputs=self.integers(table, "Inputs"),
            outputs=self.integers(table, "Outputs"),
            intermediates=self.integers(table, "Intermediates"),
            options=options,
            custom_options=custom_options,
            unsupported="with options from a newer schema" if newer else None,
        )

    def signature(self, table: Any, subgraphs: tuple[Subgraph, ...]) -> Signature:
        index = table.SubgraphIndex()
        _check("a signature", "subgraph", (index,), len(subgraphs))
        inputs, outputs = (
            {self.text(t.Name()): t.TensorIndex() for t in self.tables(table, side)}
            for side in ("Inputs", "Outputs")
        )
        tensors = (*inputs.values(), *outputs.values())
        _check("a signature", "tensor", tensors, len(subgraphs[index].tensors))
        return Signature(index, inputs, outputs)


def _unsupported(tensor: Any, quantization: Any) -> str | None:
    if scalar(tensor, _EXTERNAL_BUFFER):
        return "weights in an external file"
    if quantization and (details := quantization.DetailsType()):
        return f"{_DETAILS.get(details, 'a newer kind of')} quantization"
    if has_fields_from(tensor._tab, _EXTERNAL_BUFFER + 1) or (
        quantization and has_fields_from(quantization._tab, _QUANTIZED_DIMENSION + 1)
    ):
        return "tensor fields from a newer schema"
    return None


def _check(user: str, kind: str, indices: tuple[int, ...], count: int) -> None:
    for index in indices:
        if not 0 <= index < count:
            raise ModelError(
                f"the .tflite file is corrupt: {user} refers to {kind} {index}, but "
                f"there are {count}"
            )
