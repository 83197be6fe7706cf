"""Detection post-processing against the real runtimes, bit for bit."""

import itertools
from dataclasses import asdict, replace

import numpy as np
import pytest
from helpers import assert_same_bits

from benchmarks.operators.detection import detection, detector_outputs
from benchmarks.tflite_model import Tensor
from differential import LEAST_TRIALS, OUTPUTS, Refused, ours, theirs


def draw(rng, dtype, regular, many_classes):
    anchors, classes = int(rng.integers(1, 300)), int(rng.integers(1, 40))
    inputs = detector_outputs(rng, anchors, classes + int(rng.integers(2)), dtype)
    scores = inputs[1].array
    if many_classes:  # LiteRT leaves the order of equal classes to std::partial_sort.
        ranks = np.argsort(rng.random(scores.shape), axis=2) * 6 + rng.integers(
            0, 6, scores.shape
        )
        scores[:] = ranks if dtype == "uint8" else ranks / 256
    elif dtype == "float32" and rng.random() < 0.5:
        scores[:] = np.round(scores * 8) / 8
    if rng.random() < 0.3:
        on_a_grid(rng, inputs)
    return detection(
        inputs,
        num_classes=classes,
        max_detections=int(rng.integers(1, 60)),
        score_threshold=rng.choice([0, 0.125, 0.5, rng.random()]),
        iou_threshold=rng.choice([0.25, 1 / 3, 0.5, 1, rng.uniform(0.05, 0.9)]),
        scales=rng.uniform(3, 12, 4),
        regular_nms=regular,
        max_classes_per_detection=int(rng.integers(2, 5)) if many_classes else 1,
        detections_per_class=int(rng.integers(1, 8)),
    )


def on_a_grid(rng, inputs):
    """Make boxes with whole corners, so that overlaps land on the threshold."""
    encodings, _, anchors = inputs
    encodings.array[:] = encodings.zero_point
    anchors.array[:] = rng.integers(1, 5, anchors.array.shape) * [1, 1, 2, 2]
    anchors.scale = anchors.scale and 0.25


def variations(layer, count=8):
    """Pair the anchors with other boxes and scores: singly, and as a batch."""
    *varied, anchors = layer.inputs
    fields = asdict(layer.descriptor)

    def rolled(shifts):
        arrays = (
            np.vstack([np.roll(t.array, k, axis=1) for k in shifts]) for t in varied
        )
        tensors = [replace(t, array=x) for t, x in zip(varied, arrays, strict=True)]
        return detection([*tensors, anchors], **fields)

    return [rolled([k]) for k in range(count)], rolled(range(count))


def written(layer, results):
    """Drop the rows that the runtimes leave as they found them."""
    it, (*tables, count) = layer.descriptor, results
    per_pick = 1 if it.regular_nms else it.max_classes_per_detection
    rows = np.arange(it.max_detections if it.regular_nms else int(count) * per_pick)
    return [table[rows[rows % per_pick < it.num_classes]] for table in tables] + [count]


CASES = [
    (runtime, dtype, regular, many_classes)
    for runtime, dtype in [
        *itertools.product(("litert", "xnnpack"), ("float32", "uint8")),
        ("tflm", "float32"),
    ]
    for regular, many_classes in ((True, False), (False, False), (False, True))
    if not (runtime == "tflm" and many_classes)
]


@pytest.mark.parametrize(("runtime", "dtype", "regular", "many_classes"), CASES)
def test_detections(runtime, dtype, regular, many_classes):
    case, compared, trial = CASES.index((runtime, dtype, regular, many_classes)), 0, 0
    while compared < OUTPUTS // 2 or trial < LEAST_TRIALS:
        layer = draw(np.random.default_rng([case, trial]), dtype, regular, many_classes)
        samples, batch = variations(layer)
        for sample, *results in zip(samples, *ours(runtime, batch), strict=True):
            expected = written(layer, [y[0] for y in theirs(runtime, sample)])
            for actual, wanted in zip(written(layer, results), expected, strict=True):
                assert_same_bits(actual, wanted)
                compared += wanted.size
        trial += 1


def small(inputs, **fields):
    defaults = {"max_detections": 8, "score_threshold": 0, "iou_threshold": 1}
    return detection(inputs, num_classes=inputs[1].array.shape[2], **defaults | fields)


@pytest.mark.parametrize(
    ("runtime", "dtype"),
    [("litert", "int8"), ("litert", "int16"), ("tflm", "int8"), ("tflm", "uint8")],
)
def test_types_with_no_kernel(runtime, dtype):
    with pytest.raises(Refused):
        theirs(runtime, small(detector_outputs(np.random.default_rng(0), 9, 3, dtype)))


def test_tflm_misplaces_several_classes_of_one_detection():
    inputs = detector_outputs(np.random.default_rng(0), 2, 3, "float32")
    layer = small(inputs, max_classes_per_detection=2)
    assert ours("tflm", layer)[3] == theirs("litert", layer)[3] == 2
    assert theirs("tflm", layer)[3] == 4


def test_litert_lists_equal_classes_in_no_fixed_order():
    inputs = detector_outputs(np.random.default_rng(0), 1, 6, "float32")
    inputs[1].array[:] = 0.5
    layer = small(inputs, max_detections=1, max_classes_per_detection=6)
    assert ours("litert", layer)[1].tolist() == [[0, 1, 2, 3, 4, 5]]
    listed = theirs("litert", layer)[1][0].tolist()
    assert listed != sorted(listed) == [0, 1, 2, 3, 4, 5]


def test_litert_decodes_equal_scores_differently_in_its_vector_tail():
    inputs = detector_outputs(np.random.default_rng(0), 9, 1, "uint8")
    inputs[1] = Tensor(np.full((1, 9, 1), 200, "uint8"), 0.0123, 77)
    layer = small(inputs, max_detections=9)
    (decoded,) = np.unique(ours("litert", layer)[2])
    scores = np.unique(theirs("litert", layer)[2])
    if scores.size == 1:
        pytest.skip("this build of LiteRT decodes every score alike")
    assert decoded in scores
