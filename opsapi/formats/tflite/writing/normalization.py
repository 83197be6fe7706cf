"""Writing softmax and the normalizations. Most are spelled out, in floats."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np

from opsapi import quant
from opsapi.arrays import checks, is_float
from opsapi.formats.tflite.writing.elementwise import binary, unary
from opsapi.formats.tflite.writing.flatbuffer import Slot
from opsapi.formats.tflite.writing.movement import channels_last
from opsapi.formats.tflite.writing.writer import (
    LITERT,
    Results,
    Writer,
    exporter,
    require,
    require_plain_codes,
    through_floats,
)
from opsapi.ops.common import along, channel_axis
from opsapi.ops.normalization import image_axes, l2_axis
from opsapi.quant import Infos, TensorInfo
from opsapi.workloads import (
    Activation,
    BatchNormalization,
    GroupNormalization,
    InstanceNormalization,
    L2Normalization,
    LayerNormalization,
    LogSoftmax,
    Normalization,
    Pad,
    Reduce,
    RmsNormalization,
    Slice,
    Softmax,
)

_SPECIFIED = "LiteRT needs one scale for the input, and its own for the output"


def reduced(w: Writer, operation: Any, x: Slot, axes: Any) -> Slot:
    return w.add(Reduce(operation=operation, axes=axes, keep_dims=True), x)


def _along_last(
    w: Writer, name: str, x: Slot, y: TensorInfo, axis: int, **options: Any
) -> Slot:
    """Apply an operator that works along the last axis to any."""
    last = w.move_axis(x, axis, -1)
    (result,) = w.emit(name, [last], [replace(y, shape=last.shape)], **options)
    return w.move_axis(result, -1, axis)


def _check_codes(family: str, x: TensorInfo, y: TensorInfo) -> None:
    require_plain_codes(x)
    integer = LITERT.rule(family, [x], [y]) != quant.ViaFloat()
    require(integer or not x.quantized, _SPECIFIED)


@exporter(Softmax)
def _softmax(w: Writer, layer: Softmax, outputs: Infos, x: Slot) -> Results:
    (y,) = outputs
    _check_codes("softmax", x.info, y)
    if x.dtype.itemsize == 1:
        step = layer.beta * float(x.info.coding().scale)
        require(step > 2**-26, "the input's scale is too fine for LiteRT's SOFTMAX")
    return _along_last(w, "SOFTMAX", x, y, layer.axis, beta=layer.beta)


@exporter(LogSoftmax)
def _log_softmax(w: Writer, layer: LogSoftmax, outputs: Infos, x: Slot) -> Results:
    _check_codes("log_softmax", x.info, *outputs)
    if layer.beta != 1:
        require(is_float(x.dtype), "LiteRT's LOG_SOFTMAX has no beta")
        x = binary(w, "mul", x, layer.beta)
    return _along_last(w, "LOG_SOFTMAX", x, outputs[0], layer.axis)


@exporter(L2Normalization)
def _l2_norm(w: Writer, layer: L2Normalization, outputs: Infos, x: Slot) -> Results:
    axis = l2_axis(x.shape, layer.layout)
    if x.info.quantized:
        rule = LITERT.rule("l2_norm", [x.info], outputs)
        follows = isinstance(rule, quant.InverseSqrt) and rule.honours(
            layer.eps, x.info
        )
        require(follows, f"{_SPECIFIED}, and has no eps")
    elif not math.isclose(layer.eps, 1e-12, rel_tol=1e-3):
        squares = reduced(w, "sum", binary(w, "mul", x, x), (axis,))
        inverse = unary(w, "rsqrt", binary(w, "maximum", squares, layer.eps))
        return binary(w, "mul", x, inverse)
    return _along_last(w, "L2_NORMALIZATION", x, outputs[0], axis)


@exporter(BatchNormalization)
def _batch_norm(w: Writer, layer: Any, outputs: Infos, *inputs: Slot) -> Results:
    if any(x.info.quantized for x in inputs):
        return through_floats(w, layer, outputs, *inputs)
    x, mean, variance, beta, gamma = map(w.real, inputs)
    slope = binary(
        w, "div", gamma, unary(w, "sqrt", binary(w, "add", variance, layer.eps))
    )
    offset = binary(w, "sub", beta, binary(w, "mul", slope, mean))
    return _affine(
        w, x, *(_per_channel(w, v, x, layer.layout) for v in (slope, offset))
    )


def _per_channel(w: Writer, vector: Slot | None, x: Slot, layout: Any) -> Slot | None:
    if vector is None or not vector.shape or layout == "NHWC":
        return vector
    return w.reshape(vector, along(vector.shape[0], 1, len(x.shape)))


def _affine(w: Writer, x: Slot, gamma: Slot | None, beta: Slot | None) -> Slot:
    x = binary(w, "mul", x, w.real(gamma)) if gamma else x
    return binary(w, "add", x, w.real(beta)) if beta else x


def _unit_power(w: Writer, x: Slot, axes: Any, eps: float) -> Slot:
    power = reduced(w, "mean", binary(w, "mul", x, x), axes)
    return binary(w, "mul", x, unary(w, "rsqrt", binary(w, "add", power, eps)))


def _standardized(w: Writer, x: Slot, axes: Any, eps: float) -> Slot:
    require(is_float(x.dtype), "LiteRT has it only for floats")
    return _unit_power(w, binary(w, "sub", x, reduced(w, "mean", x, axes)), axes, eps)


@exporter(InstanceNormalization)
def _instance_norm(w: Writer, layer: Any, outputs: Infos, x: Slot) -> Results:
    y = _standardized(w, x, image_axes(x.shape, layer.layout), layer.eps)
    return w.add(Activation(function="linear", gain=layer.gamma, offset=layer.beta), y)


@exporter(LayerNormalization)
def _layer_norm(
    w: Writer, layer: Any, outputs: Infos, x: Slot, gamma: Any = None, beta: Any = None
) -> Results:
    axes = checks.axes(layer.axes, len(x.shape))
    return _affine(w, _standardized(w, x, axes, layer.eps), gamma, beta)


@exporter(RmsNormalization)
def _rms_norm(
    w: Writer, layer: Any, outputs: Infos, x: Slot, gamma: Any = None
) -> Results:
    axes = checks.axes(layer.axes, len(x.shape))
    return _affine(w, _unit_power(w, x, axes, layer.eps), gamma, None)


@exporter(GroupNormalization)
def _group_norm(
    w: Writer, layer: Any, outputs: Infos, x: Slot, gamma: Any = None, beta: Any = None
) -> Results:
    shape, axis = x.shape, channel_axis(x.shape, layer.layout)
    each = shape[axis] // layer.groups * math.prod(shape[axis + 1 :])
    grouped = w.reshape(x, (shape[0], math.prod(shape[1:axis]), layer.groups, each))
    y = w.reshape(_standardized(w, grouped, (1, 3), layer.eps), shape)
    return _affine(w, y, *(_per_channel(w, v, x, layer.layout) for v in (gamma, beta)))


@exporter(Normalization)
@channels_last
def _local_response(w: Writer, layer: Any, outputs: Infos, x: Slot) -> Results:
    """Spell it out: the reference kernel leaves a channel out of each window."""
    require(is_float(x.dtype), "LiteRT has it only for floats")
    rank, sums = len(x.shape), binary(w, "mul", x, x)
    for axis in [rank - 1] if layer.region == "across" else range(1, rank - 1):
        unit = np.eye(rank, dtype=int)[axis]
        wide = w.add(Pad(padding=np.outer(unit, [layer.size // 2] * 2).tolist()), sums)
        shifts = (Slice(begin=tuple(k * unit), size=x.shape) for k in range(layer.size))
        sums, *others = (w.add(shift, wide) for shift in shifts)
        for other in others:
            sums = binary(w, "add", sums, other)
    base = binary(w, "add", binary(w, "mul", sums, layer.alpha), layer.k)
    return binary(w, "div", x, binary(w, "power", base, layer.beta))
