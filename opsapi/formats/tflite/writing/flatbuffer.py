"""The parts of a file, and their way into bytes through the schema's bindings."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import flatbuffers
import numpy as np
import tflite
from flatbuffers import flexbuffers

from opsapi.arrays import Array, DType, Shape
from opsapi.errors import ModelError
from opsapi.formats.tflite import schema
from opsapi.quant import TensorInfo

SIGNATURE = "serving_default"
_ALIGNMENT = 16


@dataclass(eq=False)
class Slot:
    """A tensor of the file. With ``data`` it is a constant."""

    info: TensorInfo
    data: Array | None = None
    name: str | None = None
    variable: bool = False
    """Whether an operator keeps its state here, which starts as real zeros."""
    resource: bool = False
    """Whether it is the handle of a resource variable."""
    packed: bool = False
    """Whether its 4-bit values go two to a byte, which few kernels read."""
    natural: bool = False
    """Whether it is known to hold no negative value."""

    @property
    def shape(self) -> Shape:
        return self.info.shape

    @property
    def dtype(self) -> DType:
        return self.info.dtype


@dataclass(frozen=True, eq=False)
class Operation:
    """An operator of the file. A name that the schema lacks is a custom operator's."""

    name: str
    version: int
    inputs: Sequence[Slot | None]
    outputs: Sequence[Slot]
    options: Mapping[str, Any]
    intermediates: Sequence[Slot] = ()


@dataclass(eq=False)
class Subgraph:
    inputs: list[Slot] = field(default_factory=list)
    outputs: list[Slot] = field(default_factory=list)
    operations: list[Operation] = field(default_factory=list)

    def slots(self) -> list[Slot]:
        used = (
            slot
            for op in self.operations
            for slot in (*op.inputs, *op.outputs, *op.intermediates)
        )
        return list(dict.fromkeys(filter(None, [*self.inputs, *used, *self.outputs])))


def packed(subgraphs: Sequence[Subgraph]) -> memoryview:
    """Return a file whose one signature is its first subgraph."""
    constants = _Constants(subgraphs)
    try:
        return _Packer(constants).model(subgraphs)
    except flatbuffers.builder.BuilderSizeError:
        raise ModelError(
            f"the constants take {constants.size:,} bytes, and a flatbuffer holds 2 GiB"
        ) from None


class _Constants:
    """The file's buffers. Equal bytes stand once, and buffer 0 is empty."""

    def __init__(self, subgraphs: Sequence[Subgraph]) -> None:
        self.buffers = [np.zeros(0, np.uint8)]
        self.numbers: dict[Slot, int] = {}
        known: dict[bytes, int] = {}
        for slot in (x for graph in subgraphs for x in graph.slots()):
            if slot.data is not None and slot.data.size:
                data = _stored(slot.data, slot.packed)
                digest = hashlib.sha256(data).digest()
                self.numbers[slot] = known.setdefault(digest, len(self.buffers))
                if self.numbers[slot] == len(self.buffers):
                    self.buffers.append(data)
        self.size = sum(map(len, self.buffers))


class _Packer:
    def __init__(self, constants: _Constants) -> None:
        # With room for the tables too, a large file is not copied as it grows.
        size, most = constants.size, flatbuffers.Builder.MAX_BUFFER_SIZE
        self._builder = flatbuffers.Builder(max(size, min(size + size // 8, most)))
        self._constants = constants
        self._codes: dict[tuple[str, int], int] = {}

    def model(self, subgraphs: Sequence[Subgraph]) -> memoryview:
        graphs = [self._subgraph(g, number) for number, g in enumerate(subgraphs)]
        root = self._table(
            "Model",
            version=schema.VERSION,
            operator_codes=self._tables(self._code(*key) for key in self._codes),
            subgraphs=self._tables(graphs),
            description="opsapi",
            buffers=self._tables(map(self._buffer, self._constants.buffers)),
            signature_defs=self._tables([self._signature(subgraphs[0])]),
        )
        self._builder.Finish(root, file_identifier=schema.IDENTIFIER)
        return memoryview(self._builder.Bytes)[self._builder.Head() :]

    def _subgraph(self, graph: Subgraph, number: int) -> int:
        slots = graph.slots()
        numbers = {None: -1} | {slot: k for k, slot in enumerate(slots)}
        return self._table(
            "SubGraph",
            tensors=self._tables(self._tensor(x, k) for k, x in enumerate(slots)),
            inputs=_vector([numbers[x] for x in graph.inputs]),
            outputs=_vector([numbers[y] for y in graph.outputs]),
            operators=self._tables(
                self._operator(o, numbers) for o in graph.operations
            ),
            name=f"subgraph_{number}" if number else "main",
        )

    def _signature(self, graph: Subgraph) -> int:
        numbers = {slot: k for k, slot in enumerate(graph.slots())}
        inputs, outputs = (
            self._tables(
                self._table("TensorMap", name=x.name, tensor_index=numbers[x])
                for x in side
            )
            for side in (graph.inputs, graph.outputs)
        )
        return self._table(
            "SignatureDef", inputs=inputs, outputs=outputs, signature_key=SIGNATURE
        )

    def _tensor(self, slot: Slot, number: int) -> int:
        info = slot.info
        kind = "INT4" if slot.packed else info.dtype.name.upper()
        return self._table(
            "Tensor",
            shape=_vector(info.shape),
            type=schema.TYPE_CODES["RESOURCE" if slot.resource else kind],
            buffer=self._constants.numbers.get(slot, 0),
            name=slot.name or f"tensor_{number}",
            quantization=self._quantization(info) if info.quantized else None,
            is_variable=slot.variable,
            has_rank=True,
        )

    def _quantization(self, info: TensorInfo) -> int:
        scales = np.array(info.scale, "<f4", ndmin=1)
        return self._table(
            "QuantizationParameters",
            scale=scales,
            zero_point=np.full(scales.shape, info.zero_point, "<i8"),
            quantized_dimension=info.axis,
        )

    def _operator(self, op: Operation, numbers: Mapping[Slot | None, int]) -> int:
        fields: dict[str, Any] = {
            part: _vector([numbers[slot] for slot in getattr(op, part)])
            for part in ("inputs", "outputs", "intermediates")
        }
        if op.name not in schema.CODES:
            options = flexbuffers.Dumps(dict(op.options))
            fields["custom_options"] = np.frombuffer(options, np.uint8)
        elif table := schema.OPTIONS.get(op.name):
            fields["builtin_options_type"] = getattr(tflite.BuiltinOptions, table)
            fields["builtin_options"] = self._table(table, **op.options)
        code = self._codes.setdefault((op.name, op.version), len(self._codes))
        return self._table("Operator", opcode_index=code, **fields)

    def _code(self, name: str, version: int) -> int:
        code = schema.CODES.get(name, schema.CODES["CUSTOM"])
        old = min(code, schema.CODES["PLACEHOLDER_FOR_GREATER_OP_CODES"])
        return self._table(
            "OperatorCode",
            deprecated_builtin_code=old,
            custom_code=None if name in schema.CODES else name,
            version=version,
            builtin_code=code,
        )

    def _buffer(self, data: Array) -> int:
        if not data.size:
            return self._table("Buffer")
        self._builder.Prep(_ALIGNMENT, len(data))  # Kernels read them in place.
        return self._table("Buffer", data=data)

    def _table(self, table: str, /, **fields: Any) -> int:
        """Write a table, whose fields are spelled as in the schema."""
        builder = self._builder
        values = {k: self._field(v) for k, v in fields.items() if v is not None}
        getattr(tflite, f"{table}Start")(builder)
        for name, value in values.items():
            getattr(tflite, f"{table}Add{name.title().replace('_', '')}")(
                builder, value
            )
        return getattr(tflite, f"{table}End")(builder)

    def _field(self, value: Any) -> Any:
        if isinstance(value, str):
            return self._builder.CreateString(value, errors="backslashreplace")
        if isinstance(value, np.ndarray):
            return self._builder.CreateNumpyVector(value)
        return value

    def _tables(self, tables: Iterable[int]) -> int:
        offsets = list(tables)
        self._builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            self._builder.PrependUOffsetTRelative(offset)
        return self._builder.EndVector()


def _vector(values: Sequence[int]) -> Array:
    return np.array(values, "<i4")


def _stored(values: Array, two_a_byte: bool) -> Array:
    """Return the bytes of a constant, as a view if they are in order."""
    data = np.ravel(values).view(np.uint8)
    if not two_a_byte:
        return data
    nibbles = np.pad(data & 15, (0, data.size % 2))
    return nibbles[::2] | nibbles[1::2] << 4
