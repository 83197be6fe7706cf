"""Pooling, resizing and reductions."""

from __future__ import annotations

from opsapi import workloads
from opsapi.arrays import checks
from opsapi.formats.tflite import schema
from opsapi.formats.tflite.node import Node, Results, builtin


@builtin(*schema.POOLS)
def _pool(op: Node) -> Results:
    o = op.options
    layer = workloads.Pooling2d(
        operation=schema.POOLS[op.name],
        size=(o.filter_height, o.filter_width),
        stride=(o.stride_h, o.stride_w),
        padding=op.padding,
        activation=op.activation,
        layout="NHWC",
    )
    add = op.add if op.name == "L2_POOL_2D" else op.move
    return add(layer, *op.inputs(1))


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


@builtin(*schema.REDUCTIONS)
def _reduce(op: Node) -> Results:
    x, listed = op.inputs(2)
    rank = len(op.shape(x))
    # An axis may be listed twice, and a scalar ignores the list.
    axes = sorted({checks.axis(k, rank) for k in op.integers(listed) if rank})
    layer = workloads.Reduce(
        operation=schema.REDUCTIONS[op.name],
        axes=tuple(axes),
        keep_dims=bool(op.options.keep_dims),
    )
    return op.add(layer, x)


@builtin("ARG_MAX", "ARG_MIN")
def _arg_min_max(op: Node) -> Results:
    x, axis = op.inputs(2)
    layer = workloads.ArgMinMax(
        operation="max" if op.name == "ARG_MAX" else "min",
        axis=op.integer(axis),
        output_type=op.declared().dtype.name,
    )
    return op.add(layer, x)
