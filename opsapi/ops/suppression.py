"""Non-maximum suppression, with results of a fixed shape."""

from __future__ import annotations

import math
from collections.abc import Sequence

from opsapi.arrays import (
    INT32,
    Array,
    astype,
    checks,
    clamp,
    divide,
    dtype_of,
    filled,
    namespace,
    pad,
    scan,
)
from opsapi.arrays.loops import Arrays
from opsapi.errors import ArgumentError
from opsapi.ops.common import operator, positions, reals
from opsapi.ops.indexing import gather

__all__ = ["non_max_suppression"]


@operator
def non_max_suppression(
    boxes: Array,
    scores: Array,
    /,
    *,
    iou_threshold: Array | float,
    score_threshold: Array | float = -math.inf,
    sigma: Array | float | None = None,
    max_boxes: int,
    inclusive: bool,
) -> tuple[Array, Array, Array]:
    """Pick the best box that is left and strike out those that overlap it, in turn.

    ``boxes`` (B, N, 4) hold two opposite corners, and each class of ``scores``
    (B, C, N) competes alone. A candidate's score exceeds ``score_threshold``. It goes
    if its intersection over union with a pick exceeds ``iou_threshold`` or, if
    ``inclusive``, equals it: LiteRT is inclusive, and ONNX is not. Given a positive
    ``sigma``, a pick also multiplies each score by ``exp(-iou**2 / (2 * sigma))``.

    It returns the picks' int32 positions and their scores, (B, C, ``max_boxes``), and
    their counts (B, C). Ties go to the earlier box. Unused places hold -1 and 0.
    """
    most = checks.integer("max_boxes", max_boxes, least=0)
    checks.flag("inclusive", inclusive)
    given = reals(
        scores,
        boxes,
        iou_threshold,
        score_threshold,
        *([] if sigma is None else [sigma]),
    )
    xp = namespace(*given)
    left, corners, *numbers = map(xp.asarray, given)
    _check_shapes(corners, left, numbers)
    limit, least, *spread = (xp.reshape(number, ()) for number in numbers)
    steps = min(most, left.shape[2]) if 0 not in left.shape else 0
    places = positions(left.shape[2], 0, 1, beside=left)
    sides = edges(corners[:, None, :, :])

    def step(state: Arrays, _: Arrays) -> tuple[Arrays, Arrays]:
        live = xp.where(state[0] > least, state[0], -math.inf)
        pick = astype(xp.argmax(live, axis=2), INT32)
        picked = gather(corners, pick, axis=1, batch_dims=1)
        overlap = intersection_over_union(sides, edges(picked[:, :, None, :]))
        struck = overlap >= limit if inclusive else overlap > limit
        after = _decayed(live, overlap, *spread) if spread else live
        after = xp.where(struck | (places == pick[..., None]), -math.inf, after)
        return (after,), (pick, xp.max(live, axis=2))

    if steps:
        picks, best = (
            xp.moveaxis(y, 0, 2) for y in scan(step, [left], length=steps)[1]
        )
    else:
        best = filled((*left.shape[:2], 0), 0, like=left)
        picks = astype(best, INT32)
    found, spare = best > -math.inf, [(0, 0), (0, 0), (0, most - steps)]
    return (
        pad(xp.where(found, picks, -1), widths=spare, fill=-1),
        astype(pad(xp.where(found, best, 0.0), widths=spare), dtype_of(scores)),
        xp.sum(astype(found, INT32), axis=2, dtype=picks.dtype),
    )


def _check_shapes(boxes: Array, scores: Array, numbers: list[Array]) -> None:
    if scores.ndim != 3 or tuple(boxes.shape) != (scores.shape[0], scores.shape[2], 4):
        raise ArgumentError(
            "needs boxes of shape (batch, boxes, 4) and scores of shape (batch, "
            f"classes, boxes) but got {tuple(boxes.shape)} and {tuple(scores.shape)}"
        )
    if any(math.prod(number.shape) != 1 for number in numbers):
        raise ArgumentError("each threshold, and sigma, must be a single number")


def edges(boxes: Array) -> list[Array]:
    """Return ymin, xmin, ymax and xmax, of boxes (..., 4) with two opposite corners."""
    xp = namespace(boxes)
    return [
        end(boxes[..., k], boxes[..., k + 2])
        for end in (xp.minimum, xp.maximum)
        for k in (0, 1)
    ]


def intersection_over_union(a: Sequence[Array], b: Sequence[Array]) -> Array:
    """Compare boxes given as ymin, xmin, ymax and xmax. An empty box meets none."""
    xp = namespace(*a, *b)
    height, width = (
        clamp(xp.minimum(a[k + 2], b[k + 2]) - xp.maximum(a[k], b[k]), 0.0, math.inf)
        for k in (0, 1)
    )
    first, second = ((box[2] - box[0]) * (box[3] - box[1]) for box in (a, b))
    shared = height * width
    return xp.where(shared > 0, divide(shared, first + second - shared), 0.0)


def _decayed(scores: Array, overlap: Array, sigma: Array) -> Array:
    xp = namespace(scores)
    slope = xp.where(sigma > 0, divide(filled((), -0.5, like=sigma), sigma), 0.0)
    return scores * xp.exp(slope * overlap * overlap)
