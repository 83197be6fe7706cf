"""Operators that combine the rows that have one number."""

from __future__ import annotations

from typing import Any

import numpy as np

from opsapi import workloads
from opsapi.arrays import Shape, is_float
from opsapi.errors import ArgumentError
from opsapi.formats.tflite.node import Node, Results, builtin
from opsapi.formats.tflite.operators import steps
from opsapi.network import Tensor
from opsapi.ops.common import along
from opsapi.workloads.forwarding import check_unscaled

_FUNCTIONS = {
    "UNSORTED_SEGMENT_SUM": "add",
    "UNSORTED_SEGMENT_PROD": "mul",
    "UNSORTED_SEGMENT_MAX": "max",
    "UNSORTED_SEGMENT_MIN": "min",
}


@builtin(*_FUNCTIONS)
def _unsorted_segments(op: Node) -> Results:
    x, ids, count = op.inputs(3)
    return _segments(op, x, ids, op.integer(count), _FUNCTIONS[op.name])


@builtin("SEGMENT_SUM")
def _segment_sum(op: Node) -> Results:
    x, ids = op.inputs(2)
    op.shape(ids, rank=1)
    if ids.dtype.kind != "i":
        raise ArgumentError(f"its segment numbers must be signed integers, not {ids}")
    numbers = op.value(ids)
    if np.any(np.diff(numbers, prepend=0) < 0):
        raise ArgumentError("its segment numbers must be in order, from 0 up")
    return _segments(op, x, ids, int(numbers.max(initial=-1)) + 1, "add")


def _segments(op: Node, x: Tensor, ids: Tensor, count: int, function: Any) -> Tensor:
    """A negative number drops its row. An empty segment is the finite identity."""
    check_unscaled(x.info, ids.info)
    if ids.dtype.kind != "i" or not (is_float(x.dtype) or x.dtype.kind in "iu"):
        raise ArgumentError(f"needs numbers and signed integers but got {x} and {ids}")
    bounds: Any = (np.finfo if is_float(x.dtype) else np.iinfo)(x.dtype)
    first = {"add": 0, "mul": 1, "max": bounds.min, "min": bounds.max}[function]
    layer = workloads.BroadcastTo(shape=(count, *x.shape[len(ids.shape) :]))
    start = op.step(layer, steps.operand(op, first, x))
    return steps.scattered(op, start, steps.column(op, ids), x, function)


@builtin("EMBEDDING_LOOKUP_SPARSE")
def _embedding_lookup_sparse(op: Node) -> Results:
    """Sum weighted rows of a table, along the last axis of a sparse tensor of ids."""
    ids, indices, dense_shape, weights, table = op.inputs(5)
    *outer, _ = op.integers(dense_shape) or (0,)
    count, rank = op.shape(ids, rank=1)[0], len(table.shape)
    if (indices.shape, weights.shape) != ((count, len(outer) + 1), (count,)):
        raise ArgumentError(f"{indices} and {weights} do not describe {count} ids")
    places = steps.padded(op, indices, 1, (0, -1), 0)

    def summed(x: Tensor) -> Tensor:
        shape: Shape = (*outer, *x.shape[1:])
        return op.step(workloads.ScatterNd(function="add", shape=shape), places, x)

    rows = op.step(workloads.Gather(), table, ids)
    weights = op.reshaped(weights, along(count, 0, rank))
    sums = summed(steps.binary(op, rows, "mul", weights))
    combiner = op.choice("combiner", ("sum", "mean", "sqrtn"))
    if combiner == "sum":
        return sums
    if combiner == "mean":
        divisor = summed(weights)
    else:
        squares = summed(steps.binary(op, weights, "mul", weights))
        divisor = steps.unary(op, "sqrt", squares)
    members = summed(op.constant(np.ones(weights.shape, np.int32)))
    divisor = steps.chosen(op, steps.compared(op, members, "greater", 0), divisor, 1)
    return steps.binary(op, sums, "div", divisor)
