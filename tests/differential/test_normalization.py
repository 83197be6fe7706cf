"""Softmaxes and normalizations against the real runtimes."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import assert_same_bits

from benchmarks.layer import random_tensor
from benchmarks.operators.normalization import (
    l2_norm,
    local_response_norm,
    log_softmax,
    softmax,
)
from benchmarks.tflite_model import Tensor
from differential import Aborted, Refused, compare, ours, theirs

BYTES = [
    (runtime, dtype)
    for runtime in ("litert", "xnnpack", "tflm")
    for dtype in ("int8", "uint8")
    if (runtime, dtype) != ("tflm", "uint8")
]
INT16 = [(runtime, "int16") for runtime in ("litert", "xnnpack", "tflm")]


def rows(rng, dtype, longest=500):
    """Draw a tensor of any rank and scale, in which half of the rows make ties.

    Those hold the greatest code 2**k times, and otherwise codes far below it, so that
    shares are close to 2**-k, which is half a step for the greatest k.
    """
    depth = int(np.exp(rng.uniform(0, np.log(longest))))
    lead = [*rng.integers(1, 4, rng.integers(0, 3)), 1 + 600 // depth]
    x = random_tensor(rng, (*lead, depth), dtype, spread=np.exp(rng.uniform(-4, 6)))
    if rng.random() < 0.25:
        x.scale = 2.0 ** round(np.log2(x.scale))
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    for row in x.array.reshape(-1, depth)[::2]:
        row[:] = low + rng.integers(0, 3, depth)
        row[rng.permutation(depth)[: 2 ** rng.integers(0, depth.bit_length())]] = high
    return x


def on_a_tie(rng, x, steps, log=False):
    """Choose the scale that puts the last row's greatest result on a tie."""
    row = x.array.reshape(-1, x.array.shape[-1])[-1].astype(float)
    gaps = row - row.max()

    def result(scale):
        share = -np.log(np.exp(gaps * scale).sum())
        return steps * (share if log else np.exp(share))

    low, high = x.scale / 2, x.scale * 2
    tie = np.floor(result(x.scale)) + 0.5
    for _ in range(40):
        middle = (low + high) / 2
        low, high = (middle, high) if result(middle) < tie else (low, middle)
    return replace(x, scale=float(np.float32(low * (1 + 1e-7 * rng.integers(-2, 3)))))


def wide_probabilities(x):
    return Tensor(np.zeros(x.array.shape, "int16"), 2.0**-16, -32768)


@pytest.mark.parametrize(("runtime", "dtype"), BYTES + INT16)
def test_softmax(runtime, dtype):
    def draw(rng):
        x = rows(rng, dtype)
        if rng.random() < 0.5:
            return softmax(on_a_tie(rng, x, 32768 if dtype == "int16" else 256))
        return softmax(x, beta=rng.uniform(0.1, 3))

    compare(runtime, draw)


@pytest.mark.parametrize(("runtime", "dtype"), BYTES)
def test_softmax_to_int16(runtime, dtype):
    def draw(rng):
        x = on_a_tie(rng, rows(rng, dtype, longest=4000), 65536)
        return softmax(x, wide_probabilities(x))

    compare(runtime, draw)


@pytest.mark.parametrize(("runtime", "dtype"), BYTES)
def test_log_softmax(runtime, dtype):
    def draw(rng):
        x = rows(rng, dtype, longest=4000)
        return log_softmax(on_a_tie(rng, x, 16, log=True) if rng.random() < 0.7 else x)

    compare(runtime, draw)


@pytest.mark.parametrize(("runtime", "dtype"), BYTES)
def test_l2_norm(runtime, dtype):
    def draw(rng):
        x = rows(rng, dtype, longest=4000)
        flat = x.array.reshape(-1, x.array.shape[-1])
        # Short vectors, and those of length 256, whose odd values are ties.
        small = rng.integers(-8, 9, flat[::2].shape) >> rng.integers(0, 5)
        flat[::2] = x.zero_point + small * (rng.random(small.shape) < rng.random())
        if flat.shape[1] >= 32:
            flat[0] = x.zero_point + of_length_256(rng, flat.shape[1])
        return l2_norm(x)

    compare(runtime, draw)


def of_length_256(rng, depth):
    values = list(rng.integers(-60, 61, 12))
    while left := 256**2 - sum(v * v for v in values):
        values.append(min(int(left**0.5), 80))
    return np.pad(values, (0, depth - len(values)))


def test_local_response_norm_is_that_of_the_default_interpreter():
    x = random_tensor(np.random.default_rng(0), (2, 3, 4, 9), "float32")
    layer = local_response_norm(x, radius=2, alpha=0.3, beta=0.6, k=1.5)
    (result,) = ours("litert", layer)
    # It slides a float32 sum along the channels, which leaves some ulp behind.
    np.testing.assert_allclose(result, theirs("xnnpack", layer)[0], rtol=2e-6)


def test_litert_s_reference_drops_the_last_channel_of_a_window():
    layer = local_response_norm(Tensor(np.ones((1, 1, 1, 3), "f4")), 1, 1, 1, 0)
    assert theirs("litert", layer)[0].ravel().tolist() == [1, 0.5, 0.5]
    assert_same_bits(ours("litert", layer)[0].ravel(), 1 / np.float32([2, 3, 2]))


def equal_codes(count, dtype="int8"):
    return Tensor(np.full((1, count), 7, dtype), 0.1)


@pytest.mark.parametrize("runtime", ["litert", "tflm"])
def test_many_equal_logits_abort_softmax(runtime):
    layer = softmax(equal_codes(1001))
    with pytest.raises(Aborted):
        theirs(runtime, layer)
    assert_same_bits(ours(runtime, layer)[0], theirs("xnnpack", layer)[0])


@pytest.mark.parametrize(
    ("layer", "right"),
    [
        (log_softmax(equal_codes(10_000)), 127 - 147),
        (l2_norm(Tensor(np.full((1, 66_052), 127, "int8"), 0.1, -128)), 0.498),
        (softmax(Tensor(np.int16([[0, -32768]]), 16.0)), 2),
        (softmax(equal_codes(4, "uint8"), Tensor(np.zeros((1, 4), "u1"), 1 / 128)), 32),
    ],
    ids=["sum of exponentials", "sum of squares", "int16 exponent", "output scale"],
)
def test_litert_overflows_or_misreads(layer, right):
    assert abs(int(ours("litert", layer)[0][0, -1]) - right) < 1
    assert abs(int(theirs("litert", layer)[0][0, -1]) - right) > 10


def test_tflm_ignores_the_output_scale_of_l2_norm():
    layer = l2_norm(equal_codes(4), Tensor(np.zeros((1, 4), "int8"), 1 / 64))
    assert (ours("tflm", layer)[0][0, 0], theirs("tflm", layer)[0][0, 0]) == (32, 64)


@pytest.mark.parametrize(
    ("runtime", "build", "dtype"),
    [
        *(("tflm", build, "uint8") for build in (softmax, log_softmax, l2_norm)),
        *(
            (runtime, build, "int16")
            for runtime in ("litert", "xnnpack", "tflm")
            for build in (log_softmax, l2_norm)
        ),
    ],
)
def test_types_with_no_kernel(runtime, build, dtype):
    layer = build(random_tensor(np.random.default_rng(0), (9, 40), dtype))
    with pytest.raises(Refused):
        theirs(runtime, layer)
    fallback = "litert" if dtype == "uint8" else "armnn"
    assert_same_bits(ours(runtime, layer)[0], ours(fallback, layer)[0])


@pytest.mark.parametrize("runtime", ["litert", "xnnpack", "tflm"])
def test_local_response_norm_has_no_quantized_kernel(runtime):
    x = random_tensor(np.random.default_rng(0), (1, 2, 3, 8), "int8")
    with pytest.raises(Refused):
        theirs(runtime, local_response_norm(x, 2, 0.1, 0.75, 1))


@pytest.mark.parametrize("build", [softmax, log_softmax, l2_norm])
def test_other_output_scales_have_no_kernel(build):
    x = random_tensor(np.random.default_rng(0), (9, 40), "int8")
    layer = build(x, replace(x, scale=0.01))
    with pytest.raises(Refused):
        theirs("litert", layer)
    assert_same_bits(ours("litert", layer)[0], ours("armnn", layer)[0])


def test_the_file_format_has_no_batch_or_instance_norm():
    schema = pytest.importorskip("ai_edge_litert.schema_py_generated")
    norms = {
        name
        for name in vars(schema.BuiltinOperator)
        if "_NORMALIZATION" in name or "_NORM_" in name + "_"
    }
    assert norms == {"L2_NORMALIZATION", "LOCAL_RESPONSE_NORMALIZATION"}
