"""Detection post-processing, at the size of SSD MobileNet and at a small one."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from benchmarks.layer import Layer, described
from benchmarks.tflite_model import Operator, Tensor
from opsapi import TensorInfo, workloads


def detector_outputs(rng: Any, anchors: int, columns: int, dtype: str) -> list[Tensor]:
    """Draw box encodings, scores of which few are high, and anchors."""
    boxes = np.hstack([rng.random((anchors, 2)), rng.uniform(0.1, 0.6, (anchors, 2))])
    reals = (
        rng.normal(0, 1.5, (1, anchors, 4)),
        rng.random((1, anchors, columns)) ** 8,
        boxes,
    )
    ranges = (
        (rng.uniform(0.03, 0.09), 140),
        (1 / 256, 0),
        (rng.uniform(0.004, 0.007), 0),
    )
    tensors = [Tensor(np.float32(x)) for x in reals]
    if dtype != "float32":
        for tensor, (scale, zero) in zip(tensors, ranges, strict=True):
            tensor.scale, tensor.zero_point = scale, zero + np.iinfo(dtype).min
            info = TensorInfo(tensor.array.shape, dtype, **tensor.parameters)
            tensor.array = info.quantize(tensor.array)
    tensors[2].constant = True
    return tensors


def detection(inputs: list[Tensor], **fields: Any) -> Layer:
    it = workloads.DetectionPostProcess(**{"scales": (10, 10, 5, 5)} | fields)
    outputs = [
        Tensor(np.zeros(y.shape, y.dtype)) for y in it.infer(*map(described, inputs))
    ]
    options = {
        "num_classes": it.num_classes,
        "max_detections": it.max_detections,
        "max_classes_per_detection": it.max_classes_per_detection,
        "detections_per_class": it.detections_per_class or it.max_detections,
        "use_regular_nms": it.regular_nms,
        "nms_score_threshold": float(it.score_threshold),
        "nms_iou_threshold": float(it.iou_threshold),
        **{f"{k}_scale": float(s) for k, s in zip("yxhw", it.scales, strict=True)},
    }
    operator = Operator("TFLite_Detection_PostProcess", inputs, outputs, "", options)
    return Layer(it, inputs, outputs, operator)


def layers(rng: Any, large: bool) -> Iterator[tuple[str, Layer]]:
    anchors, classes = (1917, 90) if large else (96, 3)
    for dtype in ("float32", "uint8"):  # LiteRT has no int8 kernel.
        for kind in ("fast", "regular"):
            layer = detection(
                detector_outputs(rng, anchors, classes + 1, dtype),
                num_classes=classes,
                max_detections=10,
                score_threshold=0.5,
                iou_threshold=0.6,
                regular_nms=kind == "regular",
            )
            yield f"DetectionPostProcess {kind} {dtype}", layer
