"""Descriptors of non-maximum suppression."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import ClassVar

from opsapi import ops
from opsapi.arrays import Array
from opsapi.ops.fixed_point.heap_suppression import heap_suppression
from opsapi.quant import Arithmetic, Function, Infos, TensorInfo
from opsapi.workloads.descriptor import fields_of
from opsapi.workloads.forwarding import Described, Forwarding, Omissible, check_unscaled

__all__ = ["HeapSuppression", "NonMaxSuppression"]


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

    def steps(self, boxes: TensorInfo, scores: TensorInfo, *_: Omissible) -> int:
        return math.prod(scores.shape) * min(self.max_boxes, scores.shape[-1])


@dataclass(frozen=True, slots=True, kw_only=True)
class HeapSuppression(NonMaxSuppression):
    """`NonMaxSuppression`, with equal scores in the order that LiteRT takes them."""

    on_host: ClassVar[bool] = True

    def bind(self, inputs: Infos, outputs: Infos, arithmetic: Arithmetic) -> Function:
        check_unscaled(*outputs)
        names = "iou_threshold", "score_threshold", "sigma"
        given = [name for name, x in zip(names, inputs[2:], strict=False) if x]

        def run(boxes: Array, scores: Array, *numbers: Array) -> tuple[Array, ...]:
            named = dict(zip(given, numbers, strict=True))
            return heap_suppression(boxes, scores, **named, **fields_of(self))

        return run
