"""Operators that rearrange values, or pad them."""

from __future__ import annotations

import numpy as np

from opsapi import workloads
from opsapi.arrays import INT32, checks
from opsapi.errors import ArgumentError
from opsapi.formats.tflite import schema
from opsapi.formats.tflite.node import Node, Results, builtin


@builtin("RESHAPE")
def _reshape(op: Node) -> Results:
    x, sizes = op.inputs(1, 2)
    if sizes is not None and len(sizes.shape) == 1 and sizes.info.dtype == INT32:
        shape = op.integers(sizes)
    else:  # Old converters wrote a scalar's shape as [0].
        shape = () if op.options.new_shape == (0,) else op.options.new_shape
    return op.move(workloads.Reshape(shape=shape), x)


@builtin("SQUEEZE")
def _squeeze(op: Node) -> Results:
    (x,) = op.inputs(1)
    shape = x.shape
    ones = {axis for axis, size in enumerate(shape) if size == 1}
    axes = {checks.axis(axis, len(shape)) for axis in op.options.squeeze_dims} or ones
    if not axes <= ones:
        raise ArgumentError(f"axes {sorted(axes)} of {shape} do not all have length 1")
    kept = tuple(size for axis, size in enumerate(shape) if axis not in axes)
    return op.move(workloads.Reshape(shape=kept), x)


@builtin("EXPAND_DIMS")
def _expand_dims(op: Node) -> Results:
    x, position = op.inputs(2)
    shape = x.shape
    axis = checks.axis(op.integer(position), len(shape) + 1)
    return op.move(workloads.Reshape(shape=(*shape[:axis], 1, *shape[axis:])), x)


@builtin("TRANSPOSE")
def _transpose(op: Node) -> Results:
    x, axes = op.inputs(2)
    return op.move(workloads.Transpose(axes=op.integers(axes)), x)


@builtin("SHAPE")
def _shape(op: Node) -> Results:
    return op.add(workloads.Shape(), *op.inputs(1))


@builtin("CONCATENATION")
def _concatenation(op: Node) -> Results:
    if op.activation != "none":
        raise ArgumentError("no runtime fuses an activation with a concatenation")
    parts, axis = op.inputs(), op.options.axis
    if parts[0].dtype == np.int16:  # The kernel copies these, whatever the scales.
        parts = list(map(op.as_output, parts))
    join = workloads.Concat if parts[0].shape else workloads.Stack
    return op.add(join(axis=axis), *parts)


@builtin("PACK")
def _pack(op: Node) -> Results:
    return op.add(workloads.Stack(axis=op.options.axis), *op.inputs())


@builtin("UNPACK")
def _unpack(op: Node) -> Results:
    (x,) = op.inputs(1)
    shape = x.shape
    axis = checks.axis(op.options.axis, len(shape))
    op.expect_outputs(shape[axis])
    pieces = op.steps(workloads.Splitter(axis=axis, parts=shape[axis]), x)
    return [op.reshaped(piece, shape[:axis] + shape[axis + 1 :]) for piece in pieces]


@builtin("SPLIT")
def _split(op: Node) -> Results:
    axis, x = op.inputs(2)
    op.expect_outputs(parts := op.options.num_splits)
    return op.move(workloads.Splitter(axis=op.integer(axis), parts=parts), x)


@builtin("SPLIT_V")
def _split_v(op: Node) -> Results:
    x, sizes, axis = op.inputs(3)
    layer = workloads.Splitter(axis=op.integer(axis), sizes=op.integers(sizes))
    return op.move(layer, x)


@builtin("PAD", "PADV2")
def _pad(op: Node) -> Results:
    x, padding, fill = op.inputs(2, 3)
    value = 0
    if fill is not None:
        fill = op.as_output(fill)
        value = op.scalar(fill)
        if fill.info.quantized:
            value = fill.info.dequantize(op.value(fill)).item()
    return op.move(workloads.Pad(padding=op.pairs(padding), value=value), x)


@builtin("MIRROR_PAD")
def _mirror_pad(op: Node) -> Results:
    x, padding = op.inputs(2)
    mode = op.choice("mode", schema.MIRROR_MODES)
    return op.move(workloads.Pad(padding=op.pairs(padding), mode=mode), x)


@builtin("SPACE_TO_BATCH_ND")
def _space_to_batch_nd(op: Node) -> Results:
    x, block, padding = op.inputs(3)
    layer = workloads.SpaceToBatchNd(
        block_shape=op.integers(block), padding=op.pairs(padding), layout="NHWC"
    )
    return op.move(layer, x)


@builtin("BATCH_TO_SPACE_ND")
def _batch_to_space_nd(op: Node) -> Results:
    x, block, crops = op.inputs(3)
    layer = workloads.BatchToSpaceNd(
        block_shape=op.integers(block), crops=op.pairs(crops), layout="NHWC"
    )
    return op.move(layer, x)
