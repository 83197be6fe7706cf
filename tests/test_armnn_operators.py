"""Operators that Arm NN itself ran; golden/armnn_operators/README.md describes them."""

from pathlib import Path

import numpy as np
import pytest
from golden.cases import load
from golden.layers import layer_of
from helpers import assert_same_bits, assert_within_steps, execute

CASES = load(Path(__file__).parent / "golden" / "armnn_operators")
SUMS = {
    "Convolution2d",
    "DepthwiseConvolution2d",
    "TransposeConvolution2d",
    "FullyConnected",
    "average",
    "l2",
    "Softmax",
    "LogSoftmax",
    "Normalization",
    "L2Normalization",
    "InstanceNormalization",
    "Lstm",
}
TRANSCENDENTAL = {"sigmoid", "tanh", "soft_relu", "elu", "exp"}

# Float sums run in another order, and each library has its own exp. Terms cancel, so
# the error is measured against the largest result: 4 ulp of it for each side.
ROUND_OFF = 8 * np.finfo(np.float32).eps

# Arm NN's QLstm rounds after each product that it adds, by up to half a step. The
# projection adds eight, and the gates' sums reach the cell state.
Q_LSTM_STEPS = 4


def test_all_cases_are_here():
    assert len(CASES) == 573


@pytest.mark.parametrize("case", CASES, ids=str)
def test_numpy_matches_arm_nn(case):
    check(case, "numpy")


@pytest.mark.parametrize("case", CASES[::5], ids=str)
def test_cpu_matches_arm_nn(case):
    check(case, "cpu")


def check(case, backend):
    layer, names = layer_of(case), {case.layer, *case.tags}
    for actual, stored in zip(execute(layer, backend), layer.outputs, strict=True):
        expected = stored.array
        if case.layer == "QLstm":
            is_a_sum = expected.dtype == np.int16 or "projection" in names
            assert_within_steps(actual, expected, Q_LSTM_STEPS if is_a_sum else 1)
        elif case.dtype == "float32" and names & (SUMS | TRANSCENDENTAL):
            bound = ROUND_OFF * np.abs(expected).max()
            np.testing.assert_allclose(actual, expected, 0, bound, strict=True)
        elif names & SUMS and not summed_exactly(case):
            assert_within_steps(actual, expected, 1)
        else:
            assert_same_bits(actual, expected)


def summed_exactly(case):
    """Say whether float32 holds every partial sum, so that ties must round alike."""
    return "ties" in case.tags and ("weights" in case.inputs or "average" in case.tags)
