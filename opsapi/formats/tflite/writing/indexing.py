"""Writing the layers that work at positions that come from data.

LiteRT stops with an error at an index that is negative or out of range, so negative
indices are counted from the front here.
"""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np

from opsapi.arrays import BOOL, INT32, Shape, is_float
from opsapi.formats.tflite.writing.elementwise import binary, compare, unary
from opsapi.formats.tflite.writing.flatbuffer import Slot
from opsapi.formats.tflite.writing.movement import moving
from opsapi.formats.tflite.writing.writer import (
    Results,
    Writer,
    constant,
    exporter,
    integers,
    require,
)
from opsapi.ops.common import along
from opsapi.quant import Infos, TensorInfo
from opsapi.workloads import (
    Concat,
    DynamicSlice,
    DynamicUpdateSlice,
    Gather,
    GatherElements,
    GatherNd,
    OneHot,
    ReverseSequence,
    ScatterNd,
    Select,
    TopK,
    Triangle,
)


def _from_front(w: Writer, indices: Slot, lengths: Any) -> Slot:
    if indices.data is not None:
        return integers(indices.data.astype(np.int64) % np.maximum(lengths, 1))
    natural = indices.natural or indices.dtype.kind == "u"
    if indices.dtype != np.int64:
        indices = w.cast(indices, INT32)
    if natural:
        return indices
    # TensorFlow Lite Micro cannot select among integers.
    negative = w.cast(compare(w, "less", indices, 0), indices.dtype)
    return binary(w, "add", indices, binary(w, "mul", negative, lengths))


@moving(Gather)
def _gather(
    w: Writer, layer: Gather, outputs: Infos, x: Slot, indices: Slot
) -> Results:
    axis, batch = layer.axis % len(x.shape), layer.batch_dims
    operands, version = [x, _from_front(w, indices, x.shape[axis])], 5 if batch else 1
    return w.emit(
        "GATHER", operands, outputs, version=version, axis=axis, batch_dims=batch
    )


@moving(GatherNd)
def _gather_nd(
    w: Writer, d: GatherNd, outputs: Infos, x: Slot, indices: Slot
) -> Results:
    require(not d.batch_dims, "LiteRT's GATHER_ND has no batch_dims")
    positions = _from_front(w, indices, x.shape[: indices.shape[-1]])
    return w.emit("GATHER_ND", [x, positions], outputs)


@moving(GatherElements)
def _gather_elements(
    w: Writer, d: Any, outputs: Infos, x: Slot, indices: Slot
) -> Results:
    """Gather from the flat tensor, at each index's own place but along the axis."""
    axis, rank = d.axis % len(x.shape), len(x.shape)
    strides = [math.prod(x.shape[k + 1 :]) for k in range(rank)]
    places = sum(
        np.arange(n).reshape(along(n, k, rank)) * strides[k] * (k != axis)
        for k, n in enumerate(indices.shape)
    )
    steps = w.cast(_from_front(w, indices, x.shape[axis]), INT32)
    flat = binary(w, "add", binary(w, "mul", steps, strides[axis]), integers(places))
    flat.natural = True
    return w.add(Gather(), w.reshape(x, (math.prod(x.shape),)), flat)


@exporter(ScatterNd)
def _scatter(
    w: Writer, layer: ScatterNd, outputs: Infos, indices: Slot, *values: Slot
) -> Results:
    adds = layer.function == "add" and len(values) == 1
    require(adds, "LiteRT's SCATTER_ND only adds to zeros")
    shape = outputs[0].shape
    positions = w.cast(_from_front(w, indices, shape[: indices.shape[-1]]), INT32)
    return w.emit("SCATTER_ND", [positions, *values, integers(shape)], outputs)


@exporter(ScatterNd)
def _scatter_at_constants(
    w: Writer, layer: ScatterNd, outputs: Infos, indices: Slot, *values: Slot
) -> Results:
    """Gather each value from the updates or from ``x``, wherever it would come from."""
    fixed = indices.data is not None and len(values) == 2
    require(fixed and layer.function == "update", "its positions are not known")
    sizes = [math.prod(x.shape) for x in values]
    numbers = np.split(np.arange(sum(sizes)), sizes[:1])
    sources = (
        integers(k.reshape(x.shape)) for k, x in zip(numbers, values, strict=True)
    )
    rows = [w.reshape(w.recode(x, *outputs), (math.prod(x.shape),)) for x in values]
    return w.add(
        Gather(), w.add(Concat(axis=0), *rows), w.add(layer, indices, *sources)
    )


@moving(DynamicSlice)
def _dynamic_slice(
    w: Writer, d: DynamicSlice, outputs: Infos, x: Slot, start: Slot
) -> Results:
    room = integers(np.subtract(x.shape, d.size))
    begin = binary(w, "minimum", binary(w, "maximum", w.cast(start, INT32), 0), room)
    return w.emit("SLICE", [x, begin, integers(d.size)], outputs)


@exporter(DynamicUpdateSlice)
def _update_slice(w: Writer, _: Any, outputs: Infos, *inputs: Slot) -> Results:
    values = [w.recode(x, *outputs) for x in inputs[:2]]
    return w.emit("DYNAMIC_UPDATE_SLICE", [*values, w.cast(inputs[2], INT32)], outputs)


@exporter(OneHot)
def _one_hot(
    w: Writer, d: OneHot, outputs: Infos, indices: Slot, *pair: Slot
) -> Results:
    on, off = (w.reshape(x, ()) for x in pair)
    types = ("float32", "int32", "int64", "int8", "uint8", "bool")
    require(on.dtype in types, f"LiteRT's ONE_HOT does not give {on.dtype}")
    operands = [indices, integers(d.depth), on, off]
    return w.emit("ONE_HOT", operands, outputs, axis=d.axis % len(outputs[0].shape))


@exporter(Triangle)
def _triangle(w: Writer, layer: Triangle, outputs: Infos, x: Slot) -> Results:
    kept = w.add(layer, constant(np.ones(x.shape[-2:]), TensorInfo((), BOOL)))
    return w.add(Select(), kept, x, constant(0, x.info))


@exporter(ReverseSequence)
def _reverse_sequence(
    w: Writer, layer: ReverseSequence, outputs: Infos, x: Slot, lengths: Slot
) -> Results:
    rank = len(x.shape)
    axes: dict[str, Any] = {
        "seq_dim": layer.time_axis % rank,
        "batch_dim": layer.batch_axis % rank,
    }
    return w.emit("REVERSE_SEQUENCE", [x, w.cast(lengths, INT32)], outputs, **axes)


@exporter(TopK)
def _top_k(w: Writer, layer: TopK, outputs: Infos, x: Slot) -> tuple[Slot, Slot]:
    if not layer.largest:
        require(is_float(x.dtype), "LiteRT's TOPK_V2 finds only the largest")
        found = _top_k(w, replace(layer, largest=True), outputs, unary(w, "neg", x))
        return unary(w, "neg", found[0]), found[1]
    last = w.move_axis(x, layer.axis, -1)
    shape: Shape = (*last.shape[:-1], layer.k)
    wanted = [replace(last.info, shape=shape), TensorInfo(shape, INT32)]
    results = w.emit("TOPK_V2", [last, integers(layer.k)], wanted)
    values, positions = (w.move_axis(y, -1, layer.axis) for y in results)
    return w.recode(values, outputs[0]), w.cast(positions, outputs[1].dtype)
