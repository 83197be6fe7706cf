"""Casts, shifts, and sums and counts of values that have no scale."""

from __future__ import annotations

from functools import reduce

import numpy as np

from opsapi import workloads
from opsapi.arrays import FLOAT32, FLOAT64, INT32
from opsapi.errors import ArgumentError
from opsapi.formats.tflite.node import Node, Results, builtin
from opsapi.formats.tflite.operators import steps
from opsapi.workloads.forwarding import check_unscaled


@builtin("CAST")
def _cast(op: Node) -> Results:
    """As in LiteRT, the tensors tell the types; the options only repeat them."""
    return op.add(workloads.Cast(dtype=op.declared().dtype), *op.inputs(1))


@builtin("BITCAST")
def _bitcast(op: Node) -> Results:
    (x,) = op.inputs(1)
    if x.info.bits:
        raise ArgumentError("types of fewer than 8 bits are not supported")
    return op.add(workloads.BitCast(dtype=op.declared().dtype), x)


@builtin("RIGHT_SHIFT")
def _right_shift(op: Node) -> Results:
    x, count = map(op.unscaled, op.inputs(2))
    count = steps.clipped(op, count, 0, 8 * count.dtype.itemsize - 1)
    return steps.binary(op, x, "right_shift", count)


@builtin("ADD_N")
def _add_n(op: Node) -> Results:
    terms = op.inputs()
    check_unscaled(*(x.info for x in terms))
    if len(shapes := {x.shape for x in terms}) > 1:
        raise ArgumentError(f"needs inputs of one shape but got {sorted(shapes)}")
    return reduce(lambda a, b: steps.binary(op, a, "add", b), terms)


@builtin("CUMSUM")
def _cumsum(op: Node) -> Results:
    x, axis = op.inputs(2)
    layer = workloads.Cumulative(
        operation="sum",
        axis=op.integer(axis),
        exclusive=bool(op.options.exclusive),
        reverse=bool(op.options.reverse),
    )
    return op.add(layer, x)


@builtin("BUCKETIZE")
def _bucketize(op: Node) -> Results:
    """Count the boundaries that a value is not under, so NaN is past them all."""
    (x,), boundaries = op.inputs(1), np.array(op.options.boundaries)
    check_unscaled(x.info)
    if not np.all(boundaries[:-1] <= boundaries[1:]):
        raise ArgumentError("its boundaries must be in order")
    x = steps.cast(op, x, FLOAT64 if x.dtype == FLOAT64 else FLOAT32)
    under = steps.compared(op, steps.column(op, x), "less", boundaries)
    passed = steps.cast(op, steps.unary(op, "logical_not", under), INT32)
    return steps.reduced(op, passed, "sum", -1)
