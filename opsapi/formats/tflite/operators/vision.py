"""Custom operators for images and volumes, of MediaPipe and of TensorFlow."""

from __future__ import annotations

import struct
from typing import Any

import numpy as np

from opsapi import workloads
from opsapi.arrays import FLOAT32, INT32, checks
from opsapi.errors import ArgumentError
from opsapi.formats.tflite.node import Node, Results, custom
from opsapi.formats.tflite.operators import steps
from opsapi.limits import check_table

_SAME, _VALID = 1, 2
_FRACTION = 0.1  # MediaPipe adds it to a position, which it holds as a float.


def _fields(op: Node, count: int) -> tuple[int, ...]:
    """Read MediaPipe's options: a C struct of int32, whose first is the padding."""
    data = op.operator.custom_options.tobytes()
    fields = struct.unpack_from(f"<{min(count, len(data) // 4)}i", data)
    if len(fields) < count or fields[0] not in (_SAME, _VALID):
        raise ArgumentError(f"its options must be a padding and {count - 1} more int32")
    return fields


@custom("Convolution2DTransposeBias")
def _transpose_bias(op: Node) -> Results:
    x, weights, bias = op.weighted()
    padding, *backward = _fields(op, 3)
    stride = checks.integers("the strides", backward[::-1], least=1)
    axes = zip(
        op.shape(x, rank=4)[1:3], op.shape(weights, rank=4)[1:3], stride, strict=True
    )
    lengths = tuple(
        (n - 1) * step + (min(size, (n - 1) % step + 1) if padding == _SAME else size)
        for n, size, step in axes
    )
    layer = workloads.TransposeConvolution2d(
        stride=stride,
        padding="same" if padding == _SAME else "valid",
        output_size=lengths,
        layout="NHWC",
    )
    return op.add(layer, x, weights, bias)


def _tile(op: Node) -> tuple[int, ...]:
    """Return the height and width of the windows of a pooling with positions."""
    _, *sizes, activation = _fields(op, 6)
    if sizes[:2] != sizes[2:] or min(sizes) < 1 or activation:
        raise ArgumentError(
            "only strides equal to the window, with no activation, are supported"
        )
    return sizes[3], sizes[2]


@custom("MaxPoolingWithArgmax2D")
def _max_pooling_with_argmax(op: Node) -> Results:
    """Give each window's maximum, and its first position there, in row-major order."""
    (x,), (height, width) = op.inputs(1), _tile(op)
    batch, rows, columns, channels = op.shape(x, rank=4)
    if rows % height or columns % width:
        raise ArgumentError(f"only windows that tile {x} are supported")
    rows, columns = rows // height, columns // width
    tiles = op.reshaped(x, (batch, rows, height, columns, width, channels))
    tiles = steps.transposed(op, tiles, 0, 1, 3, 2, 4, 5)
    tiles = op.reshaped(tiles, (batch, rows, columns, height * width, channels))
    first = workloads.ArgMinMax(operation="max", axis=3, output_type="int32")
    positions = steps.cast(op, op.step(first, tiles), FLOAT32)
    maxima = steps.reduced(op, tiles, "max", 3)
    return maxima, steps.binary(op, positions, "add", _FRACTION)


@custom("MaxUnpooling2D")
def _max_unpooling(op: Node) -> Results:
    """Put each value at its position in a window of zeros."""
    (x, positions), (height, width) = op.inputs(2), _tile(op)
    batch, rows, columns, channels = op.shape(x, rank=4)
    spread = (batch, rows, 1, columns, 1, channels)
    check_table(height, width)
    cells = np.arange(height * width).reshape(height, 1, width, 1)
    positions = op.reshaped(steps.cast(op, positions, INT32), spread)
    hits = steps.compared(op, positions, "equal", cells)
    tiles = steps.chosen(op, hits, op.reshaped(x, spread), 0)
    return op.reshaped(tiles, (batch, rows * height, columns * width, channels))


@custom("AveragePool3D", "MaxPool3D")
def _pool_3d(op: Node) -> Results:
    options = op.custom_options
    checks.choice("data_format", options.get("data_format"), ["NDHWC"])
    checks.choice("padding", options.get("padding"), ["SAME", "VALID"])
    lengths: dict[str, Any] = {}
    for field, name in ("size", "ksize"), ("stride", "strides"):
        given = checks.integers(name, options.get(name))
        if len(given) != 5 or given[::4] != (1, 1):
            raise ArgumentError(f"{name} must be (1, depth, height, width, 1): {given}")
        lengths[field] = given[1:4]
    layer = workloads.Pooling3d(
        operation="max" if op.name == "MaxPool3D" else "average",
        padding=options["padding"].lower(),
        layout="NHWC",
        **lengths,
    )
    return op.move(layer, *op.inputs(1))
