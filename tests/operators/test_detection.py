"""Detection post-processing."""

from dataclasses import asdict, replace

import numpy as np
import pytest
from helpers import assert_same_as_numpy, assert_same_bits, execute

from benchmarks.layer import Layer
from benchmarks.operators.detection import detection, detector_outputs
from benchmarks.tflite_model import Tensor
from opsapi import TensorInfo, Workload, jit, ops
from opsapi.errors import DescriptorError
from opsapi.testing import from_numpy, to_numpy
from opsapi.workloads import DetectionPostProcess

PLAIN = DetectionPostProcess(
    num_classes=2,
    max_detections=4,
    score_threshold=0.25,
    iou_threshold=0.5,
    scales=(10, 10, 5, 5),
)
# The first two overlap by 0.6, and the first and last by exactly 0.5.
ANCHORS = np.float32([[2, 2, 4, 4], [2, 3, 4, 4], [9, 9, 2, 2], [2, 1, 4, 2]])
CORNERS = np.float32(
    [[0, 0, 4, 4], [0, 1, 4, 5], [8, 8, 10, 10], [0, 0, 4, 2], [0] * 4]
)
SCORES = np.float32([[[1, 0.75, 0.5], [1, 0.5, 0.75], [1, 0.125, 0], [1, 0.25, 0.25]]])


def known(descriptor=PLAIN, scores=SCORES, anchors=ANCHORS):
    encodings = np.zeros((*scores.shape[:2], 4), "float32")
    return Layer(descriptor, [Tensor(encodings), Tensor(scores), Tensor(anchors)])


@pytest.mark.parametrize(
    ("fields", "anchors", "classes", "scores", "count"),
    [
        ({}, [0, 3, -1, -1], [0, 0, 0, 0], [0.75, 0.25, 0, 0], 2),
        (
            {"regular_nms": True},
            [0, 1, 3, 3],
            [0, 1, 0, 1],
            [0.75, 0.75, 0.25, 0.25],
            4,
        ),
        (
            {"regular_nms": True, "detections_per_class": 1},
            [0, 1, -1, -1],
            [0, 1, 0, 0],
            [0.75, 0.75, 0, 0],
            2,
        ),
        (
            {"max_detections": 2, "max_classes_per_detection": 3},
            [0, 0, -1, 3, 3, -1],
            [0, 1, 0, 0, 1, 0],
            [0.75, 0.5, 0, 0.25, 0.25, 0],
            2,
        ),
        ({"score_threshold": 0.9}, [-1] * 4, [0] * 4, [0] * 4, 0),
    ],
)
def test_a_case_worked_out_by_hand(xp, fields, anchors, classes, scores, count):
    layer = known(replace(PLAIN, **fields))
    arrays = (from_numpy(x, xp) for x in layer.arguments)
    named = dict(zip(("box_encodings", "scores", "anchors"), arrays, strict=True))
    results = ops.detection_post_process(**named, **asdict(layer.descriptor))
    for actual, expected in zip(
        results, (CORNERS[anchors], classes, scores, count), strict=True
    ):
        assert_same_bits(to_numpy(actual), np.float32([expected]))


@pytest.mark.parametrize(
    ("dtype", "fields"),
    [
        ("float32", {}),
        ("uint8", {"max_classes_per_detection": 3}),
        ("int8", {"regular_nms": True, "detections_per_class": 2}),
    ],
)
def test_results_are_the_same_everywhere(dtype, fields, everywhere):
    inputs = detector_outputs(np.random.default_rng(0), 70, 6, dtype)
    layer = detection(
        inputs, **asdict(PLAIN) | {"num_classes": 5, "max_detections": 9} | fields
    )
    assert_same_as_numpy(layer, everywhere)


@pytest.mark.parametrize("backend", ["numpy", "cpu"])
@pytest.mark.parametrize("regular", [False, True])
def test_samples_are_independent(regular, backend):
    descriptor = replace(PLAIN, regular_nms=regular, max_classes_per_detection=2)
    scores = np.random.default_rng(0).random((3, 4, 3), "float32") ** 2
    together = execute(known(descriptor, scores), backend)
    apart = [execute(known(descriptor, one[None]), "numpy") for one in scores]
    for actual, parts in zip(together, zip(*apart, strict=True), strict=True):
        assert_same_bits(actual, np.concatenate(parts))


@pytest.mark.parametrize("backend", ["numpy", "cpu"])
@pytest.mark.parametrize("regular", [False, True])
def test_nan_scores_and_empty_boxes_hide_nothing(regular, backend):
    scores = np.float32([[[np.nan, np.nan], [np.nan, 1], [0, 0.5], [0, 0.25]]])
    anchors = np.float32([[2, 2, 4, 4], [2, 2, 0, 0], [2, 2, 0, 0], [2, 2, -4, -4]])
    layer = known(replace(PLAIN, regular_nms=regular), scores, anchors)
    _, classes, found, count = (y[0].tolist() for y in execute(layer, backend))
    assert (classes, found, count) == ([1, 1, 1, 0], [1, 0.5, 0.25, 0], 3)


@pytest.mark.parametrize("backend", ["numpy", "cpu"])
def test_no_anchors_give_no_detections(backend):
    results = execute(known(PLAIN, SCORES[:, :0], ANCHORS[:0]), backend)
    assert [y.shape for y in results] == [(1, 4, 4), (1, 4), (1, 4), (1,)]
    assert not any(map(np.any, results))


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"max_detections": 0}, "max_detections must be at least 1"),
        ({"detections_per_class": 0}, "detections_per_class must be at least 1"),
        ({"iou_threshold": 50}, "iou_threshold must be at most 1"),
        ({"score_threshold": np.nan}, "score_threshold must be a finite number"),
        ({"scales": (10, 5)}, "scales must be four positive numbers"),
        ({"scales": 10}, "scales must be a sequence"),
        ({"regular_nms": "no"}, "regular_nms must be True or False"),
    ],
)
def test_bad_fields_are_refused(fields, message):
    with pytest.raises(DescriptorError, match=f"^DetectionPostProcess.*{message}"):
        replace(PLAIN, **fields)


@pytest.mark.parametrize(
    ("shapes", "dtype", "message"),
    [
        ([(9, 4), (1, 9, 3), (9, 4)], "float32", "box_encodings must have shape"),
        ([(1, 9, 4), (1, 9, 4), (9, 4)], "float32", r"\(1, 9, 3\) with the background"),
        (
            [(1, 9, 4), (1, 9, 3), (8, 4)],
            "float32",
            r"anchors must have shape \(9, 4\)",
        ),
        ([(1, 9, 4), (1, 9, 3), (9, 4)], "uint8", "no scale"),
    ],
)
def test_bad_tensors_are_refused(shapes, dtype, message):
    with pytest.raises(DescriptorError, match=f"^DetectionPostProcess.*{message}"):
        Workload(PLAIN, [TensorInfo(shape, dtype) for shape in shapes])


@pytest.mark.parametrize("traced", ["box_encodings", "scores", "anchors"])
def test_jit_takes_the_other_inputs_as_constants(traced):
    named = dict(
        zip(("box_encodings", "scores", "anchors"), known().arguments, strict=True)
    )

    def detect(x):
        return ops.detection_post_process(**named | {traced: x}, **asdict(PLAIN))

    for pair in zip(jit(detect)(named[traced]), detect(named[traced]), strict=True):
        assert_same_bits(*pair)
