"""Operators that find the positions of some values."""

from __future__ import annotations

import numpy as np

from opsapi import workloads
from opsapi.formats.tflite.node import Node, Results, builtin
from opsapi.formats.tflite.operators import steps


@builtin("TOPK_V2")
def _top_k(op: Node) -> Results:
    x, k = op.inputs(2)
    values, positions = op.steps(workloads.TopK(k=op.integer(k)), op.as_output(x))
    return values, steps.cast(op, positions, op.declared(1).dtype)


@builtin("WHERE")
def _where(op: Node) -> Results:
    positions = np.argwhere(op.value(*op.inputs(1)))
    return op.constant(positions.astype(op.declared().dtype))


@builtin("UNIQUE")
def _unique(op: Node) -> Results:
    """List the distinct values as they first occur, and where each is in that list."""
    (x,) = op.inputs(1)
    op.shape(x, rank=1)
    values = op.value(x)
    _, firsts, ranks = np.unique(
        values, return_index=True, return_inverse=True, equal_nan=False
    )
    positions = np.argsort(np.argsort(firsts))[ranks].astype(op.declared(1).dtype)
    return op.constant(values[np.sort(firsts)]), op.constant(positions)


@builtin("NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5")
def _non_max_suppression(op: Node) -> Results:
    """Unused places hold zeros. Only the soft kind, V5, gives the scores."""
    soft = op.name.endswith("5")
    boxes, scores, most, *numbers = op.inputs(6 if soft else 5)
    size = op.integer(most)
    picks, kept, count = op.steps(
        workloads.HeapSuppression(max_boxes=size, inclusive=True),
        op.reshaped(boxes, (1, *op.shape(boxes, rank=2))),
        op.reshaped(scores, (1, 1, *op.shape(scores, rank=1))),
        *numbers,
    )
    picks = steps.binary(op, picks, "maximum", 0)
    lists = (picks, kept) if soft else (picks,)
    return *(op.reshaped(y, (size,)) for y in lists), op.reshaped(count, ())
