"""Operators that work element by element, and conversions."""

from __future__ import annotations

from opsapi import workloads
from opsapi.formats.tflite import schema
from opsapi.formats.tflite.node import Node, Results, builtin


@builtin(*schema.UNARY)
def _unary(op: Node) -> Results:
    layer = workloads.ElementwiseUnary(operation=schema.UNARY[op.name])
    return op.add(layer, *op.inputs(1))


@builtin(*schema.BINARY)
def _binary(op: Node) -> Results:
    layer = workloads.ElementwiseBinary(
        operation=schema.BINARY[op.name],
        activation=op.activation,
        shift_int16=bool(getattr(op.options, "pot_scale_int16", False)),
    )
    if op.name in ("MAXIMUM", "MINIMUM"):
        return op.add(layer, *map(op.as_output, op.inputs(2)))
    return op.add(layer, *op.inputs(2))


@builtin(*schema.COMPARISONS)
def _comparison(op: Node) -> Results:
    layer = workloads.Comparison(operation=schema.COMPARISONS[op.name])
    return op.add(layer, *op.inputs(2))


@builtin(*schema.LOGICAL)
def _logical(op: Node) -> Results:
    layer = workloads.LogicalBinary(operation=schema.LOGICAL[op.name])
    return op.add(layer, *op.inputs(2))


@builtin("SELECT", "SELECT_V2")
def _select(op: Node) -> Results:
    condition, a, b = op.inputs(3)
    rank = len(a.shape)
    if op.name == "SELECT" and len(condition.shape) == 1 < rank:  # It picks rows.
        condition = op.reshaped(condition, (-1, *[1] * (rank - 1)))
    return op.add(workloads.Select(), condition, op.as_output(a), op.as_output(b))


@builtin("QUANTIZE")
def _quantize(op: Node) -> Results:
    return op.add(workloads.Quantize(), *op.inputs(1))


@builtin("DEQUANTIZE")
def _dequantize(op: Node) -> Results:
    return op.add(workloads.Dequantize(), *op.inputs(1))


@builtin("DENSIFY")
def _densify(op: Node) -> Results:
    """Sparse tensors are unfolded as they are read."""
    return op.inputs(1)
