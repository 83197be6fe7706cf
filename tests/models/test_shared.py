"""A quick part of ``make models``: the smaller published models, of each kind."""

import pytest
from differential import runtimes

from models.comparison import Comparison
from models.samples import SHARED
from opsapi.testing import require

pytestmark = pytest.mark.skipif(not SHARED.exists(), reason="no ../shared/models")

INTEGER = (
    "mlperf_kws_int8",
    "mlperf_resnet8_int8",
    "ds_cnn_int16x8",
    "mnist_lstm_int8",
)
OTHERS = ("mobilenet_v2_224_uint8", "face_landmark_fp16", "dtln_stage2_hybrid")


def comparison(name, *backends):
    data = (SHARED / f"{name}.tflite").read_bytes()
    return Comparison(data, noise=1, pictures=1, backends=backends)


def assert_passed(findings):
    findings = list(findings)
    assert findings and [f for f in findings if not f.passed] == []


@pytest.mark.parametrize("runtime", ["litert", "xnnpack", "tflm"])
@pytest.mark.parametrize("name", INTEGER)
def test_integer_models_equal_each_runtime(name, runtime):
    require(runtime, runtimes.missing(runtime))
    assert_passed(comparison(name, "numpy").against(runtime))


@pytest.mark.parametrize("name", OTHERS)
def test_other_models_agree_with_litert(name):
    assert_passed(comparison(name, "numpy").against("litert"))


@pytest.mark.parametrize("name", ["mlperf_kws_int8", "mnist_lstm_float"])
def test_compiled_models_agree_and_stack(name):
    compiled = comparison(name, "cpu")
    assert_passed([*compiled.against("litert"), *compiled.batches()])
