"""Non-maximum suppression on the host, with as many results as there are picks.

`non_max_suppression` makes a pass over all boxes for each pick. Here the candidates of
all rows (a row is one class of one image) stand in one queue, by row and then best
first, and are compared a block at a time.
"""

from __future__ import annotations

import numpy as np

from opsapi.arrays import INT32, INT64, Array, quietly
from opsapi.ops.suppression import edges, intersection_over_union

_BLOCK = 128
_LATER = ~np.tri(_BLOCK, dtype=bool)


@quietly
def selected_boxes(
    boxes: Array, scores: Array, /, *, most: int, limit: float, least: float | None
) -> Array:
    """List the batch, class and box of each pick, for float32 NumPy arrays.

    They are those of `non_max_suppression` with ``inclusive=False``. Its arguments
    ``max_boxes``, ``iou_threshold`` and ``score_threshold`` are the three numbers here.
    """
    batches, classes, count = scores.shape
    queue, span = _queue(scores, least), count << 32
    sides = np.stack(edges(boxes)).reshape(4, batches * count)
    picks = [np.empty((0, 3), INT64)]
    earlier = sides[:, :0]  # The picks so far, of the row that a block starts in.
    while queue.size and most > 0:
        keys, queue = queue[:_BLOCK], queue[_BLOCK:]
        row, box = keys // span, keys % count
        block = sides.take(row // classes * count + box, axis=1)
        continues = row == row[0]
        struck = _meeting(block[:, continues], earlier, limit).any(axis=1)
        left = np.concatenate([~struck, ~continues[struck.size :]])
        left[left] = _survivors(block[:, left], row[left], limit)
        # Count the picks of each row, and drop those past the most.
        before = np.cumsum(left) - left
        rank = before - before[np.searchsorted(row, row)]
        left &= rank + continues * earlier.shape[1] < most
        picks.append(np.stack([*np.divmod(row[left], classes), box[left]], axis=1))
        # The last row may go on in the next block, unless it has all its picks.
        latest = block[:, left & (row == row[-1])]
        earlier = np.hstack([earlier, latest]) if continues[-1] else latest
        end = np.searchsorted(queue, (row[-1] + 1) * span)
        if not end or earlier.shape[1] == most:
            queue, earlier = queue[end:], sides[:, :0]
    return np.concatenate(picks)


def _queue(scores: Array, least: float | None) -> Array:
    """Sort the candidates as numbers with three digits: row, falling score and box."""
    passing = ~np.isnan(scores) if least is None else scores > least
    count, places = scores.shape[2], np.flatnonzero(passing)
    bits = scores.ravel()[places].view(INT32).astype(INT64)
    falling = 2**31 - np.where(bits < 0, -(bits & 0x7FFFFFFF), bits)
    row = places // max(count, 1)
    return np.sort(((row << 32) + falling - row) * count + places)


def _meeting(a: Array, b: Array, limit: float) -> Array:
    """Tell which of the boxes (4, M) overlap which of the boxes (4, N) too much."""
    if not (a.size and b.size):
        return np.zeros((a.shape[1], b.shape[1]), bool)
    a, b = np.ascontiguousarray(a), np.ascontiguousarray(b)
    return intersection_over_union(a[:, :, None], b[:, None, :]) > limit


def _survivors(block: Array, rows: Array, limit: float) -> Array:
    """Tell which boxes no earlier survivor of their own row strikes out."""
    later = _LATER[: rows.size, : rows.size]
    strikes = _meeting(block, block, limit) & later & (rows[:, None] == rows)
    left = np.ones(rows.size, bool)
    for k in np.flatnonzero(strikes.any(axis=1)).tolist():
        if left[k]:
            left &= ~strikes[k]
    return left
