"""The descriptor of a detector's last layer."""

from __future__ import annotations

from dataclasses import asdict, dataclass

from opsapi import ops
from opsapi.arrays import FLOAT32, Array, checks
from opsapi.ops.detection import Options
from opsapi.quant import Arithmetic, Function, Infos, TensorInfo
from opsapi.workloads.descriptor import blaming, check_real, settle

__all__ = ["DetectionPostProcess"]


@dataclass(frozen=True, slots=True, kw_only=True)
class DetectionPostProcess(Options):
    """`ops.detection_post_process` of ``box_encodings``, ``scores`` and ``anchors``.

    The outputs are the boxes, classes, scores and counts, in float32. No integer is
    rounded, so every profile gives the same.
    """

    def __post_init__(self) -> None:
        with blaming(self):
            settle(self, scales=checks.sequence("scales", self.scales, "four numbers"))
            Options.__post_init__(self)

    def infer(
        self, box_encodings: TensorInfo, scores: TensorInfo, anchors: TensorInfo
    ) -> tuple[TensorInfo, ...]:
        with blaming(self):
            check_real(box_encodings=box_encodings, scores=scores, anchors=anchors)
            shapes = self.shapes(box_encodings.shape, scores.shape, anchors.shape)
        return tuple(TensorInfo(shape, FLOAT32) for shape in shapes)

    def bind(self, inputs: Infos, outputs: Infos, arithmetic: Arithmetic) -> Function:
        sources, options = [info.coding() for info in inputs], asdict(self)

        def run(*arrays: Array) -> tuple[Array, ...]:
            pairs = zip(sources, arrays, strict=True)
            encodings, scores, anchors = (source.decode(x) for source, x in pairs)
            return ops.detection_post_process(
                box_encodings=encodings, scores=scores, anchors=anchors, **options
            )

        return run
