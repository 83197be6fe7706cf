"""Results that CMSIS-NN itself computed; golden/cmsis_nn/README.md describes them."""

from pathlib import Path

import numpy as np
import pytest
from golden.cases import load
from golden.layers import layer_of
from helpers import assert_same_bits, execute

CASES = load(Path(__file__).parent / "golden" / "cmsis_nn")
PROFILES = ("cmsis-nn", "cmsis-nn-single")


def kernel(case):
    variants = [tag for tag in case.tags if tag in ("int4", "int32_bias", "no_bias")]
    return "-".join([case.layer, case.dtype, *variants])


def differ(case, first, second):
    return np.any(case.outputs[first].array != case.outputs[second].array)


def test_all_cases_are_here():
    assert len(CASES) == 148


@pytest.mark.parametrize("backend", ["numpy", "cpu"])
@pytest.mark.parametrize("case", CASES, ids=str)
def test_profiles_equal_cmsis_nn(case, backend):
    for profile in PROFILES:
        (actual,) = execute(layer_of(case, profile), backend, profile)
        assert_same_bits(actual, case.outputs[profile].array)


def test_vectors_tell_the_builds_apart_wherever_the_flag_acts():
    assert {kernel(case) for case in CASES if differ(case, *PROFILES)} == {
        "Addition-int8",
        "Addition-int16",
        "Convolution2d-int8",
        "Convolution2d-int8-int4",
        "Convolution2d-int16-int32_bias",
        "Convolution2d-int16-no_bias",
        "DepthwiseConvolution2d-int8",
        "DepthwiseConvolution2d-int8-int4",
        "FullyConnected-int8",
        "FullyConnected-int8-int4",
        "Multiplication-int8",
        "Multiplication-int16",
        "Softmax-int16",
    }


def test_its_int4_depthwise_kernel_contradicts_its_int8_one_for_odd_channels():
    odd = [case for case in CASES if "odd_channels" in case.tags]
    assert any(differ(case, "arm_depthwise_conv_s4", "cmsis-nn") for case in odd)
