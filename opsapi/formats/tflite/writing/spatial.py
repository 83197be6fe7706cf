"""Writing pooling, resizing and reductions."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from opsapi import quant
from opsapi.arrays import BOOL, INT32, checks, limits
from opsapi.formats.tflite import schema
from opsapi.formats.tflite.writing.elementwise import activated, fused
from opsapi.formats.tflite.writing.flatbuffer import Slot
from opsapi.formats.tflite.writing.movement import channels_last, padded
from opsapi.formats.tflite.writing.windows import (
    PADDING,
    named_padding,
    per_axis,
    widths,
)
from opsapi.formats.tflite.writing.writer import (
    LITERT,
    Results,
    Writer,
    coded_alike,
    exporter,
    integers,
    named,
    require,
    require_plain_codes,
)
from opsapi.ops.pooling import Windows
from opsapi.ops.windowing import Sliding
from opsapi.quant import Infos, TensorInfo
from opsapi.workloads import (
    ArgMinMax,
    Cumulative,
    Pooling2d,
    Reduce,
    Resize,
    StridedSlice,
)


@exporter(Pooling2d)
@channels_last
def _pool(w: Writer, layer: Pooling2d, outputs: Infos, x: Slot) -> Results:
    (y,), sliding = outputs, layer.sliding(x.info)
    require(layer.dilation == (1, 1), "LiteRT's pooling has no dilation")
    require(np.all(Windows(sliding, False).inside), "a window holds only padding")
    require_plain_codes(x.info, y)
    if layer.operation == "max" and not coded_alike(x.info, y):
        maxima = w.recode(w.add(replace(layer, activation="none"), x), y)
        return activated(w, maxima, layer.activation)
    if layer.operation == "average":
        _check_kept("average_pool", x.info, y)
    padding = named_padding(sliding)
    if layer.operation == "max" and padding is None:
        x = padded(w, x, widths(sliding, overhang=True), limits(x.dtype)[0])
        return w.add(replace(layer, padding="valid", rounding="floor"), x, like=y)
    if layer.operation != "max" and layer.count_padding and np.any(widths(sliding)):
        x = padded(w, x, widths(sliding), x.info.zero_point)
        beyond = [(0, slide.overhang) for slide in sliding.slides]
        rest = replace(layer, padding=beyond, rounding="floor", count_padding=False)
        return w.add(rest, x, like=y)
    if padding is None:
        return _every_window(w, layer, sliding, x, y)
    height, width = (slide.size for slide in sliding.slides)
    options = PADDING[padding] | per_axis("stride_{}", layer.stride)
    options |= {"filter_height": height, "filter_width": width}
    options |= fused(layer.activation)
    return w.emit(named(schema.POOLS, layer.operation), [x], outputs, **options)


def _every_window(
    w: Writer, layer: Pooling2d, sliding: Sliding, x: Slot, y: TensorInfo
) -> Slot:
    """Pool around every cell, and pick the windows that are wanted."""
    begin = [(s.size - 1) // 2 - s.before for s in sliding.slides]
    end = [
        first + (s.positions - 1) * s.stride + 1
        for first, s in zip(begin, sliding.slides, strict=True)
    ]
    inside = min(begin) >= 0 and np.all(np.less_equal(end, x.shape[1:3]))
    require(inside, "LiteRT's pooling cannot leave out so much padding")
    dense = replace(layer, padding="same", stride=1, rounding="floor")
    pick = StridedSlice(
        begin=(0, *begin),
        end=(x.shape[0], *end),
        strides=(1, *(s.stride for s in sliding.slides)),
    )
    return w.add(pick, w.add(replace(dense, count_padding=False), x, like=y))


def _check_kept(family: str, x: TensorInfo, y: TensorInfo) -> None:
    on_codes = LITERT.rule(family, [x], [y]) != quant.ViaFloat()
    require(on_codes or not x.quantized, "LiteRT needs the input's quantization here")


@exporter(Resize)
@channels_last
def _resize(w: Writer, layer: Resize, outputs: Infos, x: Slot) -> Results:
    (y,) = outputs
    if len(x.shape) == 3 and (layer.method == "nearest" or not y.quantized):
        image = w.reshape(x, (x.shape[0], 1, *x.shape[1:]))
        return w.reshape(
            w.add(replace(layer, size=(1, *layer.size)), image, like=y), y.shape
        )
    require(len(x.shape) == 4, "LiteRT resizes two axes")
    require_plain_codes(x.info, y)
    if layer.method == "bilinear":
        _check_kept("resize_bilinear", x.info, y)
    elif not coded_alike(x.info, y):
        return w.recode(w.add(layer, x), y)
    flags = {
        key: getattr(layer, key) for key in ("align_corners", "half_pixel_centers")
    }
    newer = layer.half_pixel_centers or (
        layer.align_corners and layer.method == "nearest"
    )
    name, operands = named(schema.RESIZES, layer.method), [x, integers(layer.size)]
    return w.emit(name, operands, outputs, version=3 if newer else 1, **flags)


@exporter(Reduce)
def _reduce(w: Writer, layer: Reduce, outputs: Infos, x: Slot) -> Results:
    (y,), axes = outputs, checks.axes(layer.axes, len(x.shape))
    require(all(x.shape[axis] for axis in axes), "it reduces an empty axis")
    name = named(schema.REDUCTIONS, layer.operation)
    if layer.operation in ("max", "min"):
        if x.info.axis is not None or not coded_alike(x.info, y):
            return w.recode(w.add(layer, w.real(x)), y)
        if x.dtype == BOOL:
            name = "REDUCE_ANY" if layer.operation == "max" else "REDUCE_ALL"
    require_plain_codes(x.info, y)
    return w.emit(name, [x, integers(axes)], outputs, keep_dims=layer.keep_dims)


@exporter(ArgMinMax)
def _arg_min_max(w: Writer, layer: ArgMinMax, outputs: Infos, x: Slot) -> Results:
    (y,), axis = outputs, layer.axis % len(x.shape)
    if x.info.axis is not None:
        x = w.real(x)
    elif x.dtype in (BOOL, np.int16, np.uint16):
        x = w.cast(x, INT32)
    found = TensorInfo(x.shape[:axis] + x.shape[axis + 1 :], y.dtype)
    name = f"ARG_{layer.operation.upper()}"
    kind = schema.TYPE_CODES[y.dtype.name.upper()]
    (positions,) = w.emit(name, [x, integers(axis)], [found], output_type=kind)
    return w.reshape(positions, y.shape)


@exporter(Cumulative)
def _cumulative(w: Writer, layer: Cumulative, outputs: Infos, x: Slot) -> Results:
    require(layer.operation == "sum", "LiteRT has no running product")
    flags: dict[str, Any] = {"exclusive": layer.exclusive, "reverse": layer.reverse}
    return w.emit("CUMSUM", [x, integers(layer.axis % len(x.shape))], outputs, **flags)
