"""Operators that cut, repeat and reverse values, or make them from numbers."""

from __future__ import annotations

import math

import numpy as np

from opsapi import workloads
from opsapi.arrays import checks, is_float, quietly
from opsapi.errors import ArgumentError
from opsapi.formats.tflite.node import Node, Results, builtin
from opsapi.formats.tflite.operators import steps
from opsapi.limits import check_table
from opsapi.network import Tensor


@builtin("SLICE")
def _slice(op: Node) -> Results:
    x, begin, lengths = op.inputs(3)
    size = op.integers(lengths)
    if begin.decided or -1 in size or x.info.axis is not None:
        return op.move(workloads.Slice(begin=op.integers(begin), size=size), x)
    return op.move(workloads.DynamicSlice(size=size), x, op.unscaled(begin))


@builtin("DYNAMIC_UPDATE_SLICE")
def _dynamic_update_slice(op: Node) -> Results:
    x, update, start = op.inputs(3)
    layer = workloads.DynamicUpdateSlice()
    return op.move(layer, x, op.as_output(update), op.unscaled(start))


@builtin("TILE")
def _tile(op: Node) -> Results:
    x, multiples = op.inputs(2)
    return op.move(workloads.Tile(multiples=op.integers(multiples)), x)


@builtin("BROADCAST_TO")
def _broadcast_to(op: Node) -> Results:
    x, shape = op.inputs(2)
    return op.move(workloads.BroadcastTo(shape=op.integers(shape)), x)


@builtin("REVERSE_V2")
def _reverse(op: Node) -> Results:
    x, axes = op.inputs(2)
    return op.move(workloads.ReverseV2(axes=op.integers(axes)), x)


@builtin("REVERSE_SEQUENCE")
def _reverse_sequence(op: Node) -> Results:
    o = op.options
    layer = workloads.ReverseSequence(time_axis=o.seq_dim, batch_axis=o.batch_dim)
    return op.step(layer, *map(op.unscaled, op.inputs(2)))


@builtin("SPACE_TO_DEPTH", "DEPTH_TO_SPACE")
def _blocks(op: Node) -> Results:
    (x,), deepens = op.inputs(1), op.name == "SPACE_TO_DEPTH"
    op.shape(x, rank=4)
    kind = workloads.SpaceToDepth if deepens else workloads.DepthToSpace
    return op.move(kind(block=op.options.block_size, layout="NHWC"), x)


@builtin("DILATE")
def _dilate(op: Node) -> Results:
    x, dilations, fill = op.inputs(3)
    x, factors = op.unscaled(x), op.integers(dilations)
    op.shape(x, rank=len(factors))
    for axis, factor in enumerate(factors):
        x = steps.dilated(op, x, axis, factor, op.scalar(fill))
    return x


@builtin("MATRIX_DIAG")
def _matrix_diag(op: Node) -> Results:
    diagonal = op.as_output(*op.inputs(1))
    zero = op.step(workloads.Fill(shape=(), value=0), like=diagonal.info)
    return _with_diagonal(op, zero, diagonal, diagonal.shape[-1:] * 2)


@builtin("MATRIX_SET_DIAG")
def _matrix_set_diag(op: Node) -> Results:
    x, diagonal = map(op.unscaled, op.inputs(2))
    if len(x.shape) < 2 or diagonal.shape != (*x.shape[:-2], min(x.shape[-2:])):
        raise ArgumentError(f"{diagonal} is not the diagonals of the matrices {x}")
    spare = x.shape[-2] - diagonal.shape[-1]
    diagonal = steps.padded(op, diagonal, -1, (0, spare), 0)
    return _with_diagonal(op, x, diagonal, x.shape[-2:])


def _with_diagonal(
    op: Node, others: Tensor, diagonal: Tensor, shape: tuple[int, ...]
) -> Tensor:
    if not shape:
        raise ArgumentError(f"needs an axis or more but got {diagonal}")
    check_table(*shape)
    mask = op.constant(np.eye(shape[0], shape[1], dtype=bool))
    return steps.chosen(op, mask, steps.column(op, diagonal), others)


@builtin("FILL")
def _fill(op: Node) -> Results:
    shape, value = op.inputs(2)
    layer = workloads.BroadcastTo(shape=op.integers(shape))
    return op.move(layer, op.reshaped(value, ()))


@builtin("ZEROS_LIKE")
def _zeros_like(op: Node) -> Results:
    (x,) = op.inputs(1)
    return op.add(workloads.Fill(shape=x.shape, value=0))


@builtin("RANGE")
@quietly
def _range(op: Node) -> Results:
    """Floats are added up step by step, as in LiteRT."""
    operands, dtype = op.inputs(3), op.declared().dtype
    start, limit, delta = map(op.scalar, operands)
    if {x.dtype for x in operands} != {dtype} or dtype.kind not in "if":
        raise ArgumentError(f"needs three signed numbers of its output's {dtype}")
    real = is_float(dtype)
    span = (dtype.type(limit) - start) / delta if real else limit - start
    if not (delta and 0 <= (span if real else span * delta) < math.inf):
        raise ArgumentError(f"steps of {delta} do not lead from {start} to {limit}")
    check_table(count := math.ceil(span) if real else -(-span // delta))
    terms = np.full(count, delta, dtype)
    terms[:1] = start
    return op.constant(np.add.accumulate(terms, dtype=dtype))


@builtin("RANK")
def _rank(op: Node) -> Results:
    return op.add(workloads.Rank(), *op.inputs(1))


@builtin("BROADCAST_ARGS")
def _broadcast_args(op: Node) -> Results:
    shapes = map(op.integers, op.inputs(2))
    shape = checks.broadcast(*shapes)
    return op.constant(np.array(shape).astype(op.declared().dtype))
