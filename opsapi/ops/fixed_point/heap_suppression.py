"""LiteRT's non-maximum suppression, whose binary heap decides among equal scores.

Dequantized scores are often equal. Python's `heapq` moves its items just as the heap of
libstdc++ does, so the same steps give the same order. This runs on the host.
"""

from __future__ import annotations

import heapq
from dataclasses import dataclass
from typing import Any

import numpy as np

from opsapi.arrays import FLOAT32, INT32, Array
from opsapi.ops.fixed_point.glibc import expf
from opsapi.ops.suppression import edges, intersection_over_union


@dataclass(slots=True)
class _Candidate:
    position: int
    score: Any
    compared: int = 0
    """With how many of the picks."""
    picked: bool = False

    def __lt__(self, other: _Candidate) -> bool:
        return self.score > other.score


@dataclass(frozen=True)
class _Suppression:
    inclusive: bool
    limit: Any
    least: Any
    sigma: Any

    def picks(self, boxes: Array, scores: Array, most: int) -> list[_Candidate]:
        heap: list[_Candidate] = []
        for position in np.flatnonzero(scores > self.least).tolist():
            heapq.heappush(heap, _Candidate(position, scores[position]))
        picks: list[_Candidate] = []
        sides = edges(boxes)
        rows: list[Array] = []  # Each pick's overlap with every box.
        while heap and len(picks) < most:
            best = heapq.heappop(heap)
            score = best.score
            if best.picked or not self._survives(best, rows):
                continue
            if best.score == score:
                best.picked = True
                picks.append(best)
                picked = [side[best.position, None] for side in sides]
                rows.append(intersection_over_union(sides, picked))
            heapq.heappush(heap, best)  # Even a pick, which rearranges its equals.
        return picks

    def _survives(self, candidate: _Candidate, rows: list[Array]) -> bool:
        """Compare a candidate with the picks that are new to it, the latest first."""
        news, candidate.compared = rows[candidate.compared :], len(rows)
        for row in reversed(news):
            overlap = row[candidate.position]
            if overlap > self.limit or (self.inclusive and overlap == self.limit):
                return False
            if self.sigma > 0 and overlap:
                slope = FLOAT32.type(-0.5 / float(self.sigma))
                candidate.score *= expf(np.asarray(slope * overlap * overlap))
            if candidate.score <= self.least:
                return False
        return True


def heap_suppression(
    boxes: Array,
    scores: Array,
    /,
    *,
    iou_threshold: Any,
    score_threshold: Any = -np.inf,
    sigma: Any = 0,
    max_boxes: int,
    inclusive: bool,
) -> tuple[Array, Array, Array]:
    """Compute `ops.non_max_suppression` of checked NumPy arrays, in float32."""
    numbers = (np.float32(n).flat[0] for n in (iou_threshold, score_threshold, sigma))
    suppression, shape = _Suppression(inclusive, *numbers), scores.shape[:2]
    positions = np.full((*shape, max_boxes), -1, INT32)
    kept, counts = np.zeros(positions.shape, scores.dtype), np.zeros(shape, INT32)
    for item, kind in np.ndindex(shape):
        given = boxes[item].astype(FLOAT32), scores[item, kind].astype(FLOAT32)
        picks = suppression.picks(*given, max_boxes)
        counts[item, kind] = count = len(picks)
        positions[item, kind, :count] = [pick.position for pick in picks]
        kept[item, kind, :count] = [pick.score for pick in picks]
    return positions, kept, counts
