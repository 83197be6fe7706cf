"""The descriptor of non-maximum suppression."""

from __future__ import annotations

from dataclasses import dataclass

from opsapi import ops
from opsapi.quant import TensorInfo
from opsapi.workloads.forwarding import Described, Forwarding, Omissible

__all__ = ["NonMaxSuppression"]


@dataclass(frozen=True, slots=True, kw_only=True)
class NonMaxSuppression(Forwarding):
    """`ops.non_max_suppression` of ``boxes``, ``scores`` and the three numbers."""

    _function = ops.non_max_suppression

    max_boxes: int
    inclusive: bool

    def infer(
        self,
        boxes: TensorInfo,
        scores: TensorInfo,
        iou_threshold: TensorInfo,
        score_threshold: Omissible = None,
        sigma: Omissible = None,
    ) -> Described:
        return self._infer(boxes, scores, iou_threshold, score_threshold, sigma)
