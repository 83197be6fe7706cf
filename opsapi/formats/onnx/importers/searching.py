"""Operators whose results have a shape that depends on data. They run on the host."""

from __future__ import annotations

from typing import Any

import numpy as np

from opsapi.arrays import FLOAT32, INT64, checks, working_type
from opsapi.errors import ArgumentError
from opsapi.formats.onnx.node import Node, Results, importer
from opsapi.limits import check_table
from opsapi.ops.selected_boxes import selected_boxes
from opsapi.workloads import Gather


@importer("NonZero", since=9)
def _non_zero(node: Node) -> Results:
    return node.constant(np.argwhere(node.known(node.inputs[0]) != 0).T, INT64)


@importer("Compress", since=9)
def _compress(node: Node) -> Results:
    (x, condition), axis = node.inputs, node.attribute("axis")
    (chosen,) = np.nonzero(node.known(condition))
    x = node.reshape(x, (-1,)) if axis is None else x
    return node.add(Gather(axis=axis or 0), x, node.constant(chosen))


@importer("Unique", since=11)
def _unique(node: Node) -> Results:
    x, axis = node.known(node.inputs[0]), node.attribute("axis")
    x, axis = (x.ravel(), 0) if axis is None else (x, checks.axis(axis, x.ndim))
    if x.ndim > 1:  # NumPy makes a record of each item, with an object for each value.
        check_table(*x.shape[:axis], *x.shape[axis + 1 :], 512)
    keys, along = x.astype(working_type(x.dtype)), axis if x.ndim > 1 else None
    _, first, inverse, counts = np.unique(keys, True, True, True, along)
    if not node.attribute("sorted"):
        order = np.argsort(first)
        first, counts, inverse = first[order], counts[order], np.argsort(order)[inverse]
    numbers = (node.constant(np.ravel(n), INT64) for n in (first, inverse, counts))
    return node.constant(np.take(x, first, axis)), *numbers


@importer("NonMaxSuppression", since=10)
def _non_max_suppression(node: Node) -> Results:
    boxes, scores = (node.known(node.cast(x, FLOAT32)) for x in node.inputs[:2])
    most, limit, least = (
        node.scalar(x) if x and 0 not in x.shape else None for x in node.padded(5)[2:]
    )
    if scores.ndim != 3 or boxes.shape != (*scores.shape[::2], 4):
        raise ArgumentError(f"boxes {boxes.shape} do not fit scores {scores.shape}")
    if node.choice("center_point_box", {0: False, 1: True}):
        centres, halves = boxes[..., :2], boxes[..., 2:] / 2
        boxes = np.concatenate([centres - halves, centres + halves], axis=-1)
    numbers: Any = {"most": int(most or 0), "limit": limit or 0.0, "least": least}
    if budget := node.net.budget:  # No layer stands for this work.
        budget.work(scores.size * min(max(numbers["most"], 0), scores.shape[2]))
    return node.constant(selected_boxes(boxes, scores, **numbers))
