"""From a detector's raw outputs to a short list of boxes.

Nothing here sorts, and no shape depends on data: each step of a scan picks the best
candidate that is left, and strikes out those that overlap it.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from opsapi.arrays import (
    BOOL,
    INT32,
    Array,
    Shape,
    astype,
    checks,
    divide,
    dtype_of,
    filled,
    namespace,
    pad,
    scan,
    widest_float,
)
from opsapi.arrays.loops import Arrays
from opsapi.errors import ArgumentError
from opsapi.ops import reproducible
from opsapi.ops.common import operator, positions, reals
from opsapi.ops.suppression import intersection_over_union

__all__ = ["detection_post_process"]


@operator
def detection_post_process(
    *,
    box_encodings: Array,
    scores: Array,
    anchors: Array,
    num_classes: int,
    max_detections: int,
    score_threshold: float,
    iou_threshold: float,
    scales: Sequence[float],
    regular_nms: bool = False,
    max_classes_per_detection: int = 1,
    detections_per_class: int | None = None,
) -> tuple[Array, Array, Array, Array]:
    """Decode boxes, and keep the best by greedy non-maximum suppression.

    ``anchors`` (N, 4) hold y, x, height and width. ``box_encodings`` (B, N, 4 or more),
    divided by the four ``scales``, move an anchor's centre by multiples of its size,
    and multiply its size by an exponential. ``scores`` are (B, N, ``num_classes``), or
    have one more column in front, for the background.

    A candidate needs a score of at least ``score_threshold``, and goes if its
    intersection over union with a better one exceeds ``iou_threshold``. With
    ``regular_nms`` each class competes alone, for up to ``detections_per_class``
    places. Without, anchors compete by their best score, and each fills
    ``max_classes_per_detection`` rows with its best classes. Ties go to the lower
    class, and then to the lower anchor.

    It returns boxes (B, R, 4) as ymin, xmin, ymax and xmax, classes (B, R), scores
    (B, R), and the counts of detections (B,), all float32 unless ``box_encodings`` is
    float64. R is ``max_detections * max_classes_per_detection``; unused rows are zero.
    """
    options = Options(
        num_classes=num_classes,
        max_detections=max_detections,
        score_threshold=score_threshold,
        iou_threshold=iou_threshold,
        scales=tuple(checks.sequence("scales", scales, "four numbers")),
        regular_nms=regular_nms,
        max_classes_per_detection=max_classes_per_detection,
        detections_per_class=detections_per_class,
    )
    arrays = reals(box_encodings, scores, anchors)
    # Under `jit` some may be NumPy constants, which the scan's body cannot mix in.
    encodings, scores, anchors = map(namespace(*arrays).asarray, arrays)
    shapes = options.shapes(*(tuple(x.shape) for x in (encodings, scores, anchors)))
    if 0 in scores.shape:
        a, b, c, d = (filled(shape, 0, like=scores) for shape in shapes)
        return a, b, c, d
    corners = _decoded(encodings, anchors, options.scales)
    scores = scores[:, :, scores.shape[2] - num_classes :]
    select = _by_class if regular_nms else _by_anchor
    return _results(corners, select(corners, scores, options), options)


@dataclass(frozen=True, slots=True, kw_only=True)
class Options:
    """The parameters of `detection_post_process`, checked."""

    num_classes: int
    max_detections: int
    score_threshold: float
    iou_threshold: float
    scales: tuple[float, ...]
    regular_nms: bool = False
    max_classes_per_detection: int = 1
    detections_per_class: int | None = None

    def __post_init__(self) -> None:
        for name in ("num_classes", "max_detections", "max_classes_per_detection"):
            checks.integer(name, getattr(self, name), least=1)
        if self.detections_per_class is not None:
            checks.integer("detections_per_class", self.detections_per_class, least=1)
        checks.flag("regular_nms", self.regular_nms)
        checks.finite("score_threshold", self.score_threshold)
        if checks.finite("iou_threshold", self.iou_threshold, least=0) > 1:
            raise ArgumentError(
                f"iou_threshold must be at most 1 but got {self.iou_threshold}"
            )
        scales = [checks.finite("each of scales", s) for s in self.scales]
        if len(scales) != 4 or min(scales) <= 0:
            raise ArgumentError(
                "scales must be four positive numbers, for y, x, height and width, "
                f"such as (10, 10, 5, 5), but got {self.scales}"
            )

    def shapes(self, encodings: Shape, scores: Shape, anchors: Shape) -> list[Shape]:
        """Check the shapes of the inputs, and return those of the results."""
        if len(encodings) != 3 or encodings[2] < 4:
            raise ArgumentError(
                "box_encodings must have shape (batch, anchors, 4 or more) but got "
                f"{encodings}"
            )
        batch, count, _ = encodings
        if anchors != (count, 4):
            raise ArgumentError(
                f"anchors must have shape {(count, 4)} but got {anchors}"
            )
        bare, full = ((batch, count, self.num_classes + extra) for extra in (0, 1))
        if scores not in (bare, full):
            raise ArgumentError(
                f"scores must have shape {bare}, or {full} with the background, "
                f"but got {scores}"
            )
        rows = self.max_detections * self.max_classes_per_detection
        return [(batch, rows, 4), (batch, rows), (batch, rows), (batch,)]


def _decoded(encodings: Array, anchors: Array, scales: Sequence[float]) -> Arrays:
    """Return ymin, xmin, ymax and xmax, each (B, N), through float64 as in LiteRT."""
    real, wide = dtype_of(encodings), widest_float(encodings)
    encodings, anchors = astype(encodings, wide), astype(anchors, wide)
    y, x, height, width = (
        divide(
            encodings[:, :, k],
            astype(filled((), float(scale), like=astype(anchors, real)), wide),
        )
        for k, scale in enumerate(scales)
    )
    exp = reproducible.exp if wide.itemsize == 8 else namespace(anchors).exp
    lows, highs = [], []
    for k, (move, growth) in enumerate([(y, height), (x, width)]):
        centre = astype(move * anchors[:, k + 2] + anchors[:, k], real)
        half = astype(exp(growth) * 0.5 * anchors[:, k + 2], real)
        lows.append(centre - half)
        highs.append(centre + half)
    return (*lows, *highs)


def _by_class(corners: Arrays, scores: Array, options: Options) -> Arrays:
    """Return whether each pick is one, its anchor, and its one class and score."""
    best, anchors, classes = _greedy(
        corners, scores, options, options.detections_per_class
    )
    return best > -math.inf, anchors, classes[:, :, None], best[:, :, None]


def _by_anchor(corners: Arrays, scores: Array, options: Options) -> Arrays:
    """Return whether each pick is one, its anchor, and its best classes and scores."""
    xp = namespace(scores)
    leading = xp.max(_eligible(scores, options), axis=2, keepdims=True)
    best, anchors, _ = _greedy(corners, leading, options, None)
    rows = xp.take_along_axis(scores, anchors[:, :, None], axis=1)
    count = min(options.max_classes_per_detection, options.num_classes)
    classes = _ranking(rows, count)
    return best > -math.inf, anchors, classes, xp.take_along_axis(rows, classes, axis=2)


def _eligible(scores: Array, options: Options) -> Array:
    passes = scores >= float(options.score_threshold)
    return namespace(scores).where(passes, scores, -math.inf)


def _greedy(
    corners: Arrays, scores: Array, options: Options, limit: int | None
) -> Arrays:
    """Pick from scores (B, N, C), and return the scores, anchors and classes (B, D).

    A pick strikes out boxes of its own class alone, so each step reads one class's
    scores. Once none is left, the score is minus infinity.
    """
    xp, (batch, count, classes) = namespace(scores), scores.shape
    is_anchor, is_class = _marker(count, scores), _marker(classes, scores)

    def step(state: Arrays, _: Arrays) -> tuple[Arrays, Arrays]:
        struck, best, taken = state
        label = xp.argmax(best, axis=1, keepdims=True)
        column = xp.take_along_axis(scores, label[:, :, None], axis=2)[:, :, 0]
        gone = xp.take_along_axis(struck, label[:, :, None], axis=1)[:, 0, :]
        left = xp.where(gone, -math.inf, _eligible(column, options))
        anchor, own = xp.argmax(left, axis=1, keepdims=True), is_class(label)
        picked = [xp.take_along_axis(corner, anchor, axis=1) for corner in corners]
        overlap = intersection_over_union(picked, corners)
        hit = is_anchor(anchor) | (overlap > float(options.iou_threshold))
        runner_up = xp.max(xp.where(hit, -math.inf, left), axis=1, keepdims=True)
        taken = taken + astype(own, INT32)
        after = xp.where(own, runner_up, best)
        if limit is not None and limit < options.max_detections:
            after = xp.where(taken < int(limit), after, -math.inf)
        struck = struck | (own[:, :, None] & hit[:, None, :])
        return (struck, after, taken), (xp.max(best, axis=1), anchor[:, 0], label[:, 0])

    best = xp.max(_eligible(scores, options), axis=1)
    taken = astype(xp.zeros_like(best), INT32)
    struck = filled((batch, classes, count), False, like=astype(taken, BOOL))
    _, picks = scan(step, (struck, best, taken), length=int(options.max_detections))
    return tuple(xp.permute_dims(part, (1, 0)) for part in picks)


def _marker(length: int, like: Array) -> Callable[[Array], Array]:
    """Return the function that turns a last axis of one position into a mask."""
    places = positions(length, 0, 1, beside=like)
    return lambda position: astype(position, INT32) == places


def _ranking(scores: Array, count: int) -> Array:
    """List the positions of the best few along the last of three axes. NaN is last."""
    xp, marks = namespace(scores), _marker(scores.shape[2], scores)
    lowest = float(np.finfo(dtype_of(scores)).min)

    def step(state: Arrays, _: Arrays) -> tuple[Arrays, Arrays]:
        best = xp.argmax(state[0], axis=2)
        return (xp.where(marks(best[:, :, None]), -math.inf, state[0]),), (best,)

    _, (order,) = scan(step, [xp.where(scores > lowest, scores, lowest)], length=count)
    return xp.permute_dims(order, (1, 2, 0))


def _results(
    corners: Arrays, chosen: Arrays, options: Options
) -> tuple[Array, Array, Array, Array]:
    """Lay out picks (B, D) and their classes and scores (B, D, K) as rows."""
    found, anchors, classes, scores = chosen
    xp, (batch, picks, count) = namespace(scores), scores.shape
    spare = options.max_classes_per_detection - count
    after = (picks * spare, 0) if options.regular_nms else (0, spare)

    def rows(x: Array) -> Array:
        x = xp.where(found[:, :, None], xp.broadcast_to(x, tuple(scores.shape)), 0.0)
        return xp.reshape(
            pad(x, widths=[(0, 0), (0, after[0]), (0, after[1])]), (batch, -1)
        )

    sides = [rows(xp.take_along_axis(c, anchors, axis=1)[:, :, None]) for c in corners]
    counts = xp.sum(astype(found, dtype_of(scores)), axis=1)
    labels = astype(classes, dtype_of(scores))
    return xp.stack(sides, axis=2), rows(labels), rows(scores), counts
