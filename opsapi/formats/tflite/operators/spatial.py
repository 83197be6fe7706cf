"""Pooling, resizing and reductions."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from opsapi import workloads
from opsapi.arrays import checks
from opsapi.formats.tflite import schema
from opsapi.formats.tflite.node import Node, Results, builtin
from opsapi.network import Tensor


@builtin(*schema.POOLS)
def _pool(op: Node) -> Results:
    o, (x,) = op.options, op.inputs(1)
    size, (_, height, width, _) = (o.filter_height, o.filter_width), op.shape(x, rank=4)
    if op.padding == "same":  # Twice the image covers all of it, from anywhere.
        size = min(size[0], 2 * height or 1), min(size[1], 2 * width or 1)
    layer = workloads.Pooling2d(
        operation=schema.POOLS[op.name],
        size=size,
        stride=(o.stride_h, o.stride_w),
        padding=op.padding,
        activation=op.activation,
        layout="NHWC",
    )
    add = op.add if op.name == "L2_POOL_2D" else op.move
    return add(layer, x)


@builtin(*schema.RESIZES)
def _resize(op: Node) -> Results:
    x, size = op.inputs(2)
    layer = workloads.Resize(
        size=op.integers(size),
        method=schema.RESIZES[op.name],
        align_corners=bool(op.options.align_corners),
        half_pixel_centers=bool(op.options.half_pixel_centers),
        layout="NHWC",
    )
    return op.move(layer, x)


@builtin(*schema.REDUCTIONS, *schema.BOOL_REDUCTIONS)
def _reduce(op: Node) -> Results:
    x, listed = op.inputs(2)
    rank = len(x.shape)
    # An axis may be listed twice, and a scalar ignores the list.
    axes = sorted({checks.axis(k, rank) for k in op.integers(listed) if rank})
    layer = workloads.Reduce(
        operation=(schema.REDUCTIONS | schema.BOOL_REDUCTIONS)[op.name],
        axes=tuple(axes),
        keep_dims=bool(op.options.keep_dims),
    )
    if op.name == "MEAN" and x.dtype.kind == "i" and not x.info.quantized:
        return _truncated_mean(op, replace(layer, operation="sum"), x)
    return op.add(layer, x)


def _truncated_mean(op: Node, add: workloads.Reduce, x: Tensor) -> Results:
    total = op.step(add, op.step(workloads.Cast(dtype="int64"), x))
    count = op.constant(np.int64(math.prod(x.shape[k] for k in add.axes or ())))
    mean = op.step(workloads.ElementwiseBinary(operation="div"), total, count)
    return op.add(workloads.Cast(dtype=x.dtype), mean)


@builtin("ARG_MAX", "ARG_MIN")
def _arg_min_max(op: Node) -> Results:
    x, axis = op.inputs(2)
    layer = workloads.ArgMinMax(
        operation="max" if op.name == "ARG_MAX" else "min",
        axis=op.integer(axis),
        output_type=op.declared().dtype.name,
    )
    return op.add(layer, x)
