"""Writing the layers that move values without computing on them."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from opsapi import ops, quant
from opsapi.arrays import INT32, Shape
from opsapi.formats.tflite import schema
from opsapi.formats.tflite.writing.flatbuffer import Slot
from opsapi.formats.tflite.writing.writer import (
    Exporter,
    Results,
    Writer,
    coded_alike,
    constant,
    exporter,
    integers,
    require,
)
from opsapi.quant import Infos, TensorInfo
from opsapi.workloads import (
    BatchToSpaceNd,
    BroadcastTo,
    ChannelShuffle,
    Concat,
    DepthToSpace,
    Gather,
    Pad,
    Reshape,
    ReverseV2,
    Slice,
    SpaceToBatchNd,
    SpaceToDepth,
    Splitter,
    Stack,
    StridedSlice,
    Tile,
    Transpose,
)
from opsapi.workloads.movement import Movement


def moving(*kinds: type) -> Callable[[Exporter], Exporter]:
    """Register a way that keeps the codes of its first input. Others are recoded."""

    def register(export: Exporter) -> Exporter:
        @exporter(*kinds)
        def run(w: Writer, layer: Any, outputs: Infos, x: Slot, *more: Slot) -> Results:
            x = w.real(x) if x.info.axis is not None else x
            kept = [replace(x.info, shape=y.shape, name=None) for y in outputs]
            moved = export(w, layer, kept, x, *more)
            results = [moved] if isinstance(moved, Slot) else moved
            return [w.recode(*pair) for pair in zip(results, outputs, strict=True)]

        return export

    return register


def channels_last(export: Exporter) -> Exporter:
    """Let a way that needs "NHWC" take the other layout, between two transpositions."""

    def run(w: Writer, layer: Any, outputs: Infos, x: Slot, *more: Slot) -> Results:
        if layer.layout == "NHWC":
            return export(w, layer, outputs, x, *more)
        (y,), turned = outputs, replace(layer, layout="NHWC")
        require(y.axis is None, "LiteRT takes a scale per axis only for weights")
        result = w.add(turned, w.move_axis(x, 1, -1), *more, like=y)
        return w.move_axis(result, -1, 1)

    return run


def cropped(w: Writer, x: Slot, begin: Shape, size: Shape) -> Slot:
    return x if size == x.shape else w.add(Slice(begin=begin, size=size), x)


def padded(w: Writer, x: Slot, widths: Any, code: Any) -> Slot:
    """Pad with a stored value."""
    if not np.any(widths):
        return x
    shape = tuple(int(n + sum(pair)) for n, pair in zip(x.shape, widths, strict=True))
    outputs, operands = [replace(x.info, shape=shape)], [x, integers(widths)]
    if code == x.info.zero_point:
        return w.emit("PAD", operands, outputs)[0]
    return w.emit("PADV2", [*operands, constant(code, x.info)], outputs)[0]


@moving(Reshape)
def _reshape(w: Writer, _: Reshape, outputs: Infos, x: Slot) -> Results:
    source = w.reshaped.get(x, x)
    if source.shape == outputs[0].shape:
        return source
    y = w.copy(source, Slot(outputs[0]))
    w.reshaped[y] = source
    return y


@moving(Transpose)
def _transpose(w: Writer, layer: Transpose, outputs: Infos, x: Slot) -> Results:
    order = [axis for axis in layer.axes if x.shape[axis] != 1]
    if order == sorted(order):
        return w.reshape(x, outputs[0].shape)
    version = 6 if len(x.shape) > 5 else 1
    return w.emit("TRANSPOSE", [x, integers(layer.axes)], outputs, version=version)


@moving(ReverseV2)
def _reverse(w: Writer, layer: ReverseV2, outputs: Infos, x: Slot) -> Results:
    for axis in layer.axes:  # LiteRT takes several only if they are neighbours.
        (x,) = w.emit("REVERSE_V2", [x, integers([axis % len(x.shape)])], outputs)
    return x


@moving(Tile)
def _tile(w: Writer, layer: Tile, outputs: Infos, x: Slot) -> Results:
    return w.emit("TILE", [x, integers(layer.multiples)], outputs) if x.shape else x


@moving(BroadcastTo)
def _broadcast(w: Writer, layer: BroadcastTo, outputs: Infos, x: Slot) -> Results:
    return w.emit("BROADCAST_TO", [x, integers(layer.shape)], outputs)


@moving(ChannelShuffle)
def _shuffle(w: Writer, layer: ChannelShuffle, outputs: Infos, x: Slot) -> Results:
    axis = layer.axis % len(x.shape)
    before, after = math.prod(x.shape[:axis]), math.prod(x.shape[axis + 1 :])
    split = (before, layer.groups, x.shape[axis] // layer.groups, after)
    return w.reshape(w.transpose(w.reshape(x, split), (0, 2, 1, 3)), x.shape)


@moving(Splitter)
def _split(w: Writer, layer: Splitter, outputs: Infos, x: Slot) -> Results:
    axis = layer.axis % len(x.shape)
    sizes = [y.shape[axis] for y in outputs]
    if len(set(sizes)) == 1:
        return w.emit("SPLIT", [integers(axis), x], outputs, num_splits=len(sizes))
    operands = [x, integers(sizes), integers(axis)]
    return w.emit("SPLIT_V", operands, outputs, num_splits=len(sizes))


@moving(Slice)
def _slice(w: Writer, layer: Slice, outputs: Infos, x: Slot) -> Results:
    operands = [x, integers(layer.begin), integers(outputs[0].shape)]
    return w.emit("SLICE", operands, outputs)


@moving(StridedSlice)
def _strided_slice(w: Writer, layer: StridedSlice, outputs: Infos, x: Slot) -> Results:
    """Write plain bounds for each axis, since runtimes differ on the masks."""
    require(0 not in outputs[0].shape, "LiteRT's STRIDED_SLICE gives no empty tensor")
    spans = [_span(layer, x.shape, axis) for axis in range(len(x.shape))]
    begin, size = tuple(s.start for s in spans), tuple(map(len, spans))
    if all(span.step == 1 for span in spans):
        return w.reshape(cropped(w, x, begin, size), outputs[0].shape)
    ends, steps = [max(s.stop, 0) for s in spans], [s.step for s in spans]
    to_start = sum(1 << axis for axis, span in enumerate(spans) if span.stop < 0)
    operands = [x, *map(integers, (begin, ends, steps))]
    sliced = [replace(x.info, shape=size)]
    (y,) = w.emit("STRIDED_SLICE", operands, sliced, end_mask=to_start)
    return w.reshape(y, outputs[0].shape)


def _span(layer: StridedSlice, shape: Shape, axis: int) -> range:
    """Find the positions that a slice takes along an axis, by slicing them."""
    line = np.arange(shape[axis]).reshape(-1, *[1] * (len(shape) - 1 - axis))
    taken = ops.strided_slice(np.broadcast_to(line, shape), **asdict(layer))
    corner = taken[(slice(2),) * taken.ndim]  # It holds the first two positions.
    first, last = int(taken.flat[0]), int(taken.flat[-1])
    step = int(corner.flat[-1]) - first or 1
    return range(first, last + (1 if step > 0 else -1), step)


@exporter(Pad)
def _pad(w: Writer, layer: Pad, outputs: Infos, x: Slot) -> Results:
    (y,) = outputs
    if y.axis is not None:
        return w.recode(w.add(layer, w.real(x)), y)
    x = w.recode(x, y)
    if layer.mode == "constant":
        return padded(w, x, layer.padding, quant.code_of(layer.value, y))
    require(layer.mode in schema.MIRROR_MODES, f"LiteRT has no {layer.mode} padding")
    mode = schema.MIRROR_MODES.index(layer.mode)
    return w.emit("MIRROR_PAD", [x, integers(layer.padding)], outputs, mode=mode)


@moving(SpaceToBatchNd, BatchToSpaceNd)
@channels_last
def _blocks(w: Writer, layer: Any, outputs: Infos, x: Slot) -> Results:
    count, splits = len(layer.block_shape), isinstance(layer, SpaceToBatchNd)
    require(len(x.shape) == count + 2 > 2, "LiteRT needs a batch and channels")
    widths = (layer.padding if splits else layer.crops) or [(0, 0)] * count
    if splits and x.info.zero_point:  # TensorFlow Lite Micro would pad with code 0.
        x = padded(w, x, [(0, 0), *widths, (0, 0)], x.info.zero_point)
        widths = [(0, 0)] * count
    name = "SPACE_TO_BATCH_ND" if splits else "BATCH_TO_SPACE_ND"
    operands = [x, integers(layer.block_shape), integers(widths)]
    return w.emit(name, operands, outputs, version=1 if count == 2 else 3)


@moving(SpaceToDepth, DepthToSpace)
@channels_last
def _tiles(w: Writer, layer: Any, outputs: Infos, x: Slot) -> Results:
    require(len(x.shape) == 4, "LiteRT takes two spatial axes")
    gathers, cells = isinstance(layer, SpaceToDepth), layer.block**2
    name = "SPACE_TO_DEPTH" if gathers else "DEPTH_TO_SPACE"
    if layer.order == "CRD" and not gathers:
        x = w.add(ChannelShuffle(groups=x.shape[3] // cells, axis=3), x)
    (y,) = w.emit(name, [x], outputs, block_size=layer.block)
    if layer.order == "CRD" and gathers:
        return w.add(ChannelShuffle(groups=cells, axis=3), y)
    return y


@moving(Movement, Pad)
def _by_positions(w: Writer, layer: Any, outputs: Infos, x: Slot) -> Results:
    """Gather each value from where the layer would take it, or from a last zero."""
    require(not getattr(layer, "value", 0), "it pads with another value than zero")
    count = math.prod(x.shape)
    numbers = integers(np.arange(1, count + 1).reshape(x.shape))
    wanted = [TensorInfo(y.shape, INT32) for y in outputs]
    row = padded(w, w.reshape(x, (count,)), [(1, 0)], x.info.zero_point)
    return [w.add(Gather(), row, k) for k in w.export(layer, wanted, [numbers])]


@exporter(Concat)
def _concat(w: Writer, layer: Concat, outputs: Infos, *inputs: Slot) -> Results:
    (y,), parts = outputs, [x for x in inputs if x.shape[layer.axis]] or inputs[:1]
    if y.axis is not None:
        return w.recode(w.add(layer, *map(w.real, parts)), y)
    rescales = y.dtype == np.uint8 and all(x.info.axis is None for x in parts)
    parts = parts if rescales else [w.recode(x, y) for x in parts]
    if len(parts) == 1 and coded_alike(parts[0].info, y):
        return parts
    return w.emit("CONCATENATION", parts, outputs, axis=layer.axis % len(y.shape))


@exporter(Stack)
def _stack(w: Writer, layer: Stack, outputs: Infos, *inputs: Slot) -> Results:
    (y,) = outputs
    if y.axis is not None:
        return w.recode(w.add(layer, *map(w.real, inputs)), y)
    parts, axis = [w.recode(x, y) for x in inputs], layer.axis % len(y.shape)
    return w.emit("PACK", parts, outputs, values_count=len(parts), axis=axis)
