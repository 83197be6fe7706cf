"""Turning layers into the operators of a subgraph."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeAlias, TypeVar

import numpy as np

from opsapi.arrays import (
    FLOAT32,
    FLOAT64,
    INT32,
    Array,
    Shape,
    is_float,
    limits,
    quietly,
)
from opsapi.formats.tflite.writing.flatbuffer import Operation, Slot, Subgraph
from opsapi.formats.tflite.writing.kernels import Unfit, version_of
from opsapi.quant import Arithmetic, Infos, TensorInfo
from opsapi.workloads import BitCast, Cast, Dequantize, Quantize, Reshape, Transpose

LITERT = Arithmetic.named("litert")

Results: TypeAlias = Slot | Sequence[Slot]
Exporter: TypeAlias = Callable[..., Results]
"""``export(writer, descriptor, outputs, *inputs)`` adds operators, and returns the
slots that ``outputs`` describe. An omitted input is None."""

EXPORTERS: dict[type, list[Exporter]] = {}
_E = TypeVar("_E", bound=Exporter)


def exporter(*kinds: type) -> Callable[[_E], _E]:
    """Register a way to write descriptors. If it raises `Unfit`, the next is tried."""

    def register(export: _E) -> _E:
        for kind in kinds:
            EXPORTERS.setdefault(kind, []).append(export)
        return export

    return register


class Writer:
    """Adds operators to a new subgraph of a file."""

    def __init__(self, subgraphs: list[Subgraph]) -> None:
        self.subgraphs, self.number = subgraphs, len(subgraphs)
        self.graph = Subgraph()
        self.reshaped: dict[Slot, Slot] = {}
        """For the result of reshaping, the slot that was reshaped."""
        self.shifted: dict[Slot, Slot] = {}
        """For bytes that were shifted to another sign, the slot that they were in."""
        self.handles: dict[str, Slot] = {}
        """Those of resource variables, by name."""
        self._claimed: set[Slot] = set()
        subgraphs.append(self.graph)

    def input(self, info: TensorInfo) -> Slot:
        self.graph.inputs.append(Slot(info))
        self._claimed.add(self.graph.inputs[-1])
        return self.graph.inputs[-1]

    def distinct(self, x: Slot) -> Slot:
        """Return a slot for an output: one that is computed, and has no other part."""
        if x.data is not None or x in self._claimed:
            x = self.copy(x)
        self._claimed.add(x)
        return x

    def finish(self, outputs: Sequence[Slot]) -> None:
        """Set the outputs, and drop the operators that nothing needs."""
        self.graph.outputs, kept = list(outputs), []
        needed: set[Slot | None] = set(outputs)
        for op in reversed(self.graph.operations):
            # A RESHAPE only copies a variable tensor. Other operators update theirs.
            updates = op.name != "RESHAPE" and any(x and x.variable for x in op.inputs)
            if updates or not op.outputs or needed.intersection(op.outputs):
                kept.append(op)
                needed.update(op.inputs)
        self.graph.operations = kept[::-1]

    def emit(
        self,
        name: str,
        inputs: Sequence[Slot | None],
        outputs: Sequence[TensorInfo | Slot],
        /,
        *,
        version: int = 1,
        intermediates: Infos = (),
        **options: Any,
    ) -> list[Slot]:
        """Add one operator. ``version`` is the least that its options need."""
        results = [y if isinstance(y, Slot) else Slot(y) for y in outputs]
        version = max(version, version_of(name, inputs, results))
        inner = list(map(Slot, intermediates))
        operation = Operation(name, version, inputs, results, options, inner)
        self.graph.operations.append(operation)
        return results

    def export(
        self, descriptor: Any, outputs: Infos, inputs: Sequence[Slot | None]
    ) -> list[Slot]:
        """Add a layer by the first way that fits it."""
        given = [x for x in inputs if x]
        if hasattr(descriptor, "bind"):
            if all(x.data is not None for x in given):
                return _folded(descriptor, outputs, inputs)
            types = {x.dtype for x in given if x.data is None}
            if not isinstance(descriptor, Cast | BitCast):
                require(FLOAT64 not in types, "LiteRT does not compute in float64")
                if any(is_float(dtype) and dtype != FLOAT32 for dtype in types):
                    return self._widened(descriptor, outputs, inputs)
        ways = [e for kind in type(descriptor).__mro__ for e in EXPORTERS.get(kind, ())]
        reasons, start = [], len(self.graph.operations)
        for way in ways:
            try:
                results = way(self, descriptor, outputs, *inputs)
                return [results] if isinstance(results, Slot) else list(results)
            except Unfit as reason:
                del self.graph.operations[start:]
                reasons.append(reason)
        raise reasons[0] if reasons else Unfit("LiteRT has no such operator")

    def add(
        self, descriptor: Any, *inputs: Slot | None, like: TensorInfo | None = None
    ) -> Slot:
        """Add a layer of one output, whose type and quantization may be ``like``'s."""
        (y,) = descriptor.infer(*(x and x.info for x in inputs))
        y = y if like is None else replace(like, shape=y.shape, name=None)
        return self.export(descriptor, [y], inputs)[0]

    def _widened(
        self, descriptor: Any, outputs: Infos, inputs: Sequence[Slot | None]
    ) -> list[Slot]:
        """Compute 16-bit floats in float32, and round once."""
        wide = [
            self.real(x) if x and (is_float(x.dtype) or x.info.quantized) else x
            for x in inputs
        ]
        wanted = [real(y) if is_float(y.dtype) else y for y in outputs]
        results = self.export(descriptor, wanted, wide)
        return [self.cast(x, y.dtype) for x, y in zip(results, outputs, strict=True)]

    # Steps that many layers need. Each adds nothing where nothing changes.

    def reshape(self, x: Slot, shape: Shape) -> Slot:
        return x if x.shape == shape else self.add(Reshape(shape=shape), x)

    def transpose(self, x: Slot, axes: Sequence[int]) -> Slot:
        if list(axes) == sorted(axes):
            return x
        return self.add(Transpose(axes=tuple(axes)), x)

    def move_axis(self, x: Slot, source: int, target: int) -> Slot:
        axes = list(range(len(x.shape)))
        target %= len(axes)
        axes.insert(target, axes.pop(source))
        return self.transpose(x, axes)

    def cast(self, x: Slot, dtype: Any) -> Slot:
        return x if x.dtype == dtype else self.add(Cast(dtype=dtype), x)

    def real(self, x: Slot) -> Slot:
        """Return float32 values."""
        return self.add(Dequantize(), x) if x.info.quantized else self.cast(x, FLOAT32)

    def recode(self, x: Slot, like: TensorInfo) -> Slot:
        """Bring values to another quantization through float32, as `ViaFloat` does."""
        if coded_alike(x.info, like):
            return x
        if like.quantized:
            return self.add(Quantize(), self.real(x), like=like)
        if not is_float(like.dtype):
            raise Unfit(f"LiteRT cannot round to {like.dtype} with no scale")
        return self.cast(self.real(x), like.dtype)

    def copy(self, x: Slot, into: Slot | None = None) -> Slot:
        """Give the stored values of ``x`` a slot of their own."""
        into = into or Slot(x.info)
        if x.data is not None:  # LiteRT would fold a RESHAPE into a read-only tensor.
            return self.emit("CAST", [x], [into])[0]
        return self.emit("RESHAPE", [x, integers(into.shape)], [into])[0]


def through_floats(
    w: Writer, descriptor: Any, outputs: Infos, *inputs: Slot
) -> Results:
    """Decode, compute and encode, for a layer whose floats are the same anywhere."""
    given = [w.real(x) if x.info.quantized else x for x in inputs]
    wanted = [real(y) if y.quantized else y for y in outputs]
    results = w.export(descriptor, wanted, given)
    return [w.recode(x, y) for x, y in zip(results, outputs, strict=True)]


def constant(values: Any, like: TensorInfo | None = None) -> Slot:
    """Return a constant of stored values: float32, or coded as ``like`` is."""
    data = np.asarray(values, FLOAT32 if like is None else like.dtype)
    info = TensorInfo(data.shape, data.dtype)
    return Slot(replace(like or info, shape=data.shape, name=None), data)


def integers(values: Any) -> Slot:
    """Return a constant of sizes, axes or positions."""
    data, (low, high) = np.asarray(values, np.int64), limits(INT32)
    require(bool(np.all((low <= data) & (data <= high))), "its sizes pass 32 bits")
    return constant(data, TensorInfo((), INT32))


def real(info: TensorInfo) -> TensorInfo:
    return TensorInfo(info.shape, FLOAT32)


def coded_alike(*tensors: TensorInfo) -> bool:
    return len({(t.dtype, t.scale, t.zero_point, t.axis) for t in tensors}) == 1


def require(condition: object, reason: str) -> None:
    if not condition:
        raise Unfit(reason)


def require_plain_codes(*tensors: TensorInfo) -> None:
    """Refuse the quantizations that no computing kernel takes for its activations."""
    for info in tensors:
        require(info.axis is None, "LiteRT takes a scale per axis only for weights")
        shifted = info.dtype == np.int16 and info.zero_point
        require(not shifted, "LiteRT takes int16 only with a zero point of 0")


def named(table: Mapping[str, Any], value: str) -> str:
    """Return the operator that one of the schema's tables has for a field's value."""
    names = [name for name, meaning in table.items() if meaning == value]
    require(names, f"LiteRT has no {value}")
    return names[0]


@quietly
def _folded(
    descriptor: Any, outputs: Infos, inputs: Sequence[Slot | None]
) -> list[Slot]:
    function = descriptor.bind([x and x.info for x in inputs], outputs, LITERT)
    results: Sequence[Array] = function(*(x.data for x in inputs if x))
    return [Slot(y, np.asarray(data)) for y, data in zip(outputs, results, strict=True)]
