"""The one custom operator that LiteRT itself registers for detectors."""

from __future__ import annotations

from opsapi import workloads
from opsapi.errors import ArgumentError
from opsapi.formats.tflite.node import Node, Results, custom


@custom("TFLite_Detection_PostProcess")
def _detection_post_process(op: Node) -> Results:
    options = op.custom_options
    try:
        layer = workloads.DetectionPostProcess(
            num_classes=options["num_classes"],
            max_detections=options["max_detections"],
            max_classes_per_detection=options["max_classes_per_detection"],
            detections_per_class=options.get("detections_per_class", 100),
            regular_nms=bool(options.get("use_regular_nms")),
            score_threshold=options["nms_score_threshold"],
            iou_threshold=options["nms_iou_threshold"],
            scales=tuple(options[f"{part}_scale"] for part in "yxhw"),
        )
    except KeyError as error:
        raise ArgumentError(f"its options lack {error}") from None
    return op.add(layer, *op.inputs(3))
