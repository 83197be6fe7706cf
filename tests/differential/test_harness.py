"""The harness can tell runtimes apart, and survives them."""

import numpy as np
import pytest

from benchmarks.layer import Layer
from benchmarks.tflite_model import Operator, Tensor
from differential import Aborted, Refused, compare, theirs
from opsapi import workloads


def quantize(values, dtype="int8"):
    x = Tensor(np.float32(values))
    y = Tensor(np.zeros(x.array.shape, dtype), scale=1.0)
    return Layer(workloads.Quantize(), [x], [y], Operator("QUANTIZE", [x], [y]))


@pytest.mark.parametrize(
    ("runtime", "expected"), [("litert", 3), ("tflm", 3), ("xnnpack", 2)]
)
def test_each_runtime_answers_for_itself(runtime, expected):
    assert theirs(runtime, quantize([2.5]))[0].tolist() == [expected]


def test_a_difference_fails():
    def mislabelled(rng):
        layer = quantize(rng.normal(0, 9, 1000))
        layer.outputs = [Tensor(layer.outputs[0].array, scale=1.001)]
        return layer

    with pytest.raises(AssertionError, match="Mismatched"):
        compare("litert", mislabelled)


def test_refusals_and_aborts_are_survived():
    with pytest.raises(Refused):
        theirs("litert", quantize([1], "int64"))
    x, y = (Tensor(np.ones(1, "int8"), scale=scale) for scale in (1, 2.0**-20))
    with pytest.raises(Aborted):
        theirs(
            "litert", Layer(None, [], tflite=Operator("ADD", [x, x], [y], "AddOptions"))
        )
    assert theirs("litert", quantize([1]))[0].tolist() == [1]
