"""Writing a detector's last layer."""

from __future__ import annotations

import numpy as np

from opsapi.formats.tflite.writing.flatbuffer import Slot
from opsapi.formats.tflite.writing.writer import Results, Writer, exporter, require
from opsapi.quant import Infos
from opsapi.workloads import DetectionPostProcess


@exporter(DetectionPostProcess)
def _detection(
    w: Writer, d: DetectionPostProcess, outputs: Infos, *inputs: Slot
) -> Results:
    require(inputs[0].shape[0] == 1, "LiteRT's detector takes one image")
    if not all(x.dtype == np.uint8 and x.info.axis is None for x in inputs):
        inputs = tuple(map(w.real, inputs))
    scales = zip("yxhw", d.scales, strict=True)
    return w.emit(
        "TFLite_Detection_PostProcess",
        inputs,
        outputs,
        num_classes=int(d.num_classes),
        max_detections=int(d.max_detections),
        max_classes_per_detection=int(d.max_classes_per_detection),
        detections_per_class=int(d.detections_per_class or d.max_detections),
        use_regular_nms=bool(d.regular_nms),
        nms_score_threshold=float(d.score_threshold),
        nms_iou_threshold=float(d.iou_threshold),
        **{f"{part}_scale": float(scale) for part, scale in scales},  # type: ignore[arg-type]
    )
