"""Operators whose results have a shape that depends on data. They run on the host."""

from __future__ import annotations

import math

import numpy as np

from opsapi import ops
from opsapi.arrays import FLOAT32, INT64, Array, checks, working_type
from opsapi.errors import ArgumentError
from opsapi.formats.onnx.node import Node, Results, importer
from opsapi.workloads import Gather

_FIRST_PICKS = 16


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
    keys, along = x.astype(working_type(x.dtype)), axis if x.ndim > 1 else None
    _, first, inverse, counts = np.unique(keys, True, True, True, along)
    if not node.attribute("sorted"):
        order = np.argsort(first)
        first, counts, inverse = first[order], counts[order], np.argsort(order)[inverse]
    numbers = (node.constant(np.ravel(n), INT64) for n in (first, inverse, counts))
    return node.constant(np.take(x, first, axis)), *numbers


@importer("NonMaxSuppression", since=10)
def _non_max_suppression(node: Node) -> Results:
    boxes, scores = map(node.known, node.inputs[:2])
    most, limit, least = (
        default if x is None or 0 in x.shape else node.scalar(x)
        for x, default in zip(node.padded(5)[2:], (0, 0.0, -math.inf), strict=True)
    )
    if scores.ndim != 3 or boxes.shape != (*scores.shape[::2], 4):
        raise ArgumentError(f"boxes {boxes.shape} do not fit scores {scores.shape}")
    if node.choice("center_point_box", {0: False, 1: True}):
        centres, halves = boxes[..., :2], boxes[..., 2:] / 2
        boxes = np.concatenate([centres - halves, centres + halves], axis=-1)
    return node.constant(
        _selected(boxes, scores, int(most), limit, FLOAT32.type(least)), INT64
    )


def _selected(
    boxes: Array, scores: Array, most: int, limit: float, least: Array
) -> Array:
    """List the batch, class and box of each pick, working on the candidates alone."""
    passing = scores > least
    batch, label = np.nonzero(np.any(passing, axis=2))
    width = int(np.max(np.sum(passing, axis=2), initial=0))
    order = np.argsort(~passing[batch, label], axis=1, kind="stable")[:, :width]
    candidates = boxes[batch[:, None], order]
    values = scores[batch[:, None], label[:, None], order][:, None, :]
    most, steps = min(max(most, 0), width), _FIRST_PICKS
    while True:  # Files ask for far more picks than there are.
        picks, _, counts = ops.non_max_suppression(
            candidates,
            values,
            iou_threshold=limit,
            score_threshold=least,
            max_boxes=min(steps, most),
            inclusive=False,
        )
        if steps >= most or np.all(counts < steps):
            break
        steps *= 4
    row, _, place = np.nonzero(picks >= 0)
    return np.stack([batch[row], label[row], order[row, picks[row, 0, place]]], axis=1)
