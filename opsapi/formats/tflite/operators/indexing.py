"""Operators that gather and scatter at positions that come from data."""

from __future__ import annotations

import numpy as np

from opsapi import workloads
from opsapi.arrays import BOOL, FLOAT32, is_float, is_integer
from opsapi.errors import ArgumentError
from opsapi.formats.tflite.node import Node, Results, builtin
from opsapi.formats.tflite.operators import steps
from opsapi.ops.common import along


@builtin("GATHER")
def _gather(op: Node) -> Results:
    (x, indices), batch = op.inputs(2), op.options.batch_dims
    batch += len(indices.shape) * (batch < 0)
    layer = workloads.Gather(axis=op.options.axis, batch_dims=batch)
    return op.move(layer, x, op.unscaled(indices))


@builtin("GATHER_ND")
def _gather_nd(op: Node) -> Results:
    x, indices = op.inputs(2)
    return op.move(workloads.GatherNd(), x, op.unscaled(indices))


@builtin("SCATTER_ND")
def _scatter_nd(op: Node) -> Results:
    indices, updates, shape = op.inputs(3)
    layer = workloads.ScatterNd(
        function="max" if updates.dtype == BOOL else "add", shape=op.integers(shape)
    )
    return op.add(layer, op.unscaled(indices), op.as_output(updates))


@builtin("SPARSE_TO_DENSE")
def _sparse_to_dense(op: Node) -> Results:
    """Indices may come in any order, as in LiteRT, whatever validate_indices says."""
    indices, shape, values, default = map(op.unscaled, op.inputs(4))
    if len(indices.shape) < 2:
        indices = op.reshaped(indices, (-1, 1))
    layer = workloads.BroadcastTo(shape=op.integers(shape))
    dense = op.step(layer, op.reshaped(default, ()))
    values = op.step(workloads.BroadcastTo(shape=indices.shape[:1]), values)
    return op.step(workloads.ScatterNd(function="update"), indices, values, dense)


@builtin("ONE_HOT")
def _one_hot(op: Node) -> Results:
    indices, depth, on, off = map(op.unscaled, op.inputs(4))
    layer = workloads.OneHot(depth=op.integer(depth), axis=op.options.axis)
    return op.step(layer, indices, on, off)


@builtin("EMBEDDING_LOOKUP")
def _embedding_lookup(op: Node) -> Results:
    """A quantized table may give floats: only the rows that are taken are decoded."""
    ids, table = op.inputs(2)
    ids, dtype = op.unscaled(ids), op.declared().dtype
    if not (is_float(dtype) and is_integer(table.dtype)):
        return op.move(workloads.Gather(), table, ids)
    info = table.info
    if not info.quantized or info.axis not in (None, 0):
        raise ArgumentError(f"needs one scale, or one for each row, but got {info}")
    # As in LiteRT, the bytes are signed whatever their label, with no zero point.
    rows = op.step(workloads.Gather(), op.unscaled(table), ids)
    codes = steps.cast(op, rows, np.int8) if info.dtype == np.uint8 else rows
    scales = op.constant(np.asarray(info.scale, np.float32))
    if info.axis is not None:
        scales = op.reshaped(scales, along(info.shape[0], 0, len(info.shape)))
        scales = op.step(workloads.Gather(), scales, ids)
    real = steps.binary(op, steps.cast(op, codes, FLOAT32), "mul", scales)
    return steps.cast(op, real, dtype)


@builtin("HASHTABLE_LOOKUP")
def _hashtable_lookup(op: Node) -> Results:
    """Give the row of each key, or zeros, and whether there is one."""
    wanted, keys, table = op.inputs(3)
    if op.shape(keys, rank=1) != table.shape[:1]:
        raise ArgumentError(f"needs a key for each row of {table} but got {keys}")
    equal = steps.compared(op, steps.column(op, wanted), "equal", keys)
    found = steps.reduced(op, equal, "max", -1)
    first = workloads.ArgMinMax(operation="max", axis=-1, output_type="int32")
    rows = op.step(first, steps.cast(op, equal, np.uint8))
    rows = steps.chosen(op, found, rows, keys.shape[0])
    table = steps.padded(op, op.as_output(table), 0, (0, 1), 0)
    return op.step(workloads.Gather(), table, rows), steps.cast(op, found, np.uint8)
