"""Quantize, Dequantize, Cast and FakeQuantization against the real runtimes."""

import numpy as np
import pytest

from benchmarks.layer import described
from benchmarks.tflite_model import Tensor
from differential import compare, ours, theirs
from differential.pointwise import (
    TYPES,
    assert_not_copied,
    assert_refused,
    codes,
    layer_of,
    near_tie,
    shape,
    tensor,
)
from opsapi.workloads import Cast, Dequantize, FakeQuantization, Quantize

RUNTIMES = ("litert", "xnnpack", "tflm")
_LITERT = {
    "float32": TYPES,
    "int8": TYPES,
    "uint8": TYPES,
    "int16": ("int8", "int16", "int32"),
    "int32": ("int8", "int16"),
}
_TFLM = _LITERT | {
    "float32": ("int8", "int16"),
    "int8": (*TYPES, "int32"),
    "uint8": ("int8",),
}
# LiteRT's optimized kernels round these one way in a vector and another after it.
POSITIONAL = [("float32", "int16"), ("int8", "uint8"), ("uint8", "int8")]


def cases(present):
    return [
        (runtime, source, target)
        for runtime in RUNTIMES
        for source, targets in (_TFLM if runtime == "tflm" else _LITERT).items()
        for target in (*TYPES, "int32")
        if (target in targets) == present
        and not (runtime == "xnnpack" and (source, target) in POSITIONAL)
    ]


def per_axis(rng, x):
    x.axis = int(rng.choice(np.flatnonzero(np.array(x.array.shape) > 1)))
    x.scale = np.float32(x.scale * rng.uniform(0.5, 2, x.array.shape[x.axis]))
    return x


def from_floats(rng, y):
    """Draw values at ties, beside them, and between."""
    info, size = np.iinfo(y.array.dtype), y.array.shape
    steps = rng.integers(-(2 ** min(info.bits, 16)), 2 ** min(info.bits, 16), size)
    scale = described(y).coding().scale
    x = np.float32((steps * 0.6 // 1 + rng.choice([0.5, 0.5, 0.5, 0.3], size)) * scale)
    x = np.nextafter(x, x + np.float32(rng.choice([-1, 0, 1], size)))
    return layer_of(Quantize(), [Tensor(x)], y)


def draw(rng, source, target):
    y = tensor(rng, shape(rng), target)
    if source == "float32":
        return from_floats(rng, y)
    x = tensor(rng, y.array.shape, source)
    if source == "int32":  # Larger codes would overflow when the scales are close.
        x.array, x.scale = x.array >> 10, x.scale * 2**10
    elif source == target and rng.random() < 0.2:
        y.scale = float(np.float32(x.scale * rng.choice([2**-7, 2**8, 0.008, 250])))
    value = abs(int(rng.choice(x.array.ravel())) - x.zero_point) * x.scale
    if np.log2(y.scale) % 1 and value > y.scale:
        y.scale = near_tie(rng, value, y.scale)
    if target == "int32":
        y.scale *= 2**8  # From 2**30 up, the runtimes overflow.
    return layer_of(Quantize(), [x], y)


@pytest.mark.parametrize(("runtime", "source", "target"), cases(present=True))
def test_quantize(runtime, source, target):
    compare(runtime, lambda rng: draw(rng, source, target))


@pytest.mark.parametrize(("runtime", "source", "target"), cases(present=False))
def test_missing_kernels_fall_back(runtime, source, target):
    assert_refused(runtime, draw(np.random.default_rng(0), source, target), "litert")


@pytest.mark.parametrize(
    ("source", "target", "value", "scale"),
    [
        ("float32", "int16", 2.5, None),
        ("int8", "uint8", 2, 0.25),
        ("uint8", "int8", 2, 0.25),
        ("int8", "int8", 171, 0.75 / 256),  # A ratio that XNNPACK does not take.
    ],
)
def test_where_position_matters_xnnpack_follows_litert(source, target, value, scale):
    answers = set()
    for sign in (1, -1):
        zero_point = 128 * (source == "uint8") - 100 * sign * (scale is not None)
        x = Tensor(np.full(67, sign * value + zero_point, source), scale, zero_point)
        y = codes(np.zeros(67), target, 1.0, 128 * (target == "uint8"))
        layer = layer_of(Quantize(), [x], y)
        np.testing.assert_array_equal(ours("xnnpack", layer), theirs("litert", layer))
        answers.add(len(np.unique(theirs("xnnpack", layer))))
    if answers == {1}:
        pytest.skip("this build of LiteRT rounds alike in its vectors and after them")
    assert max(answers) == 2


@pytest.mark.parametrize("runtime", ["litert", "xnnpack"])
@pytest.mark.parametrize("dtype", TYPES)
def test_quantize_per_axis(runtime, dtype):
    def along_an_axis(rng):
        return from_floats(rng, per_axis(rng, tensor(rng, shape(rng), dtype)))

    compare(runtime, along_an_axis)


@pytest.mark.parametrize("runtime", RUNTIMES)
@pytest.mark.parametrize("dtype", TYPES)
def test_dequantize(runtime, dtype):
    def decoded(rng):
        x = tensor(rng, shape(rng), dtype)
        if runtime != "tflm" and dtype != "int16" and rng.random() < 0.3:
            x = per_axis(rng, x)
        return layer_of(Dequantize(), [x], Tensor(np.zeros(x.array.shape, "float32")))

    compare(runtime, decoded)


def test_fake_quantization():
    def nudged(rng):
        lower, upper = np.float32(
            [-rng.choice([0, 1, rng.uniform(0, 9)]), rng.uniform(1, 9)]
        )
        descriptor = FakeQuantization(
            lower=float(lower), upper=float(upper), bits=int(rng.integers(2, 17))
        )
        half_step = (upper - lower) / (2**descriptor.bits - 1) / 2
        x = Tensor(np.float32(rng.normal(0, 4, shape(rng)) // half_step * half_step))
        return layer_of(descriptor, [x], Tensor(x.array))

    compare("litert", nudged)


CASTS = ("bool", "uint8", "int8", "int16", "int32", "int64", "float16", "float32")


@pytest.mark.parametrize("source", CASTS)
def test_cast(source):
    def in_range(rng):
        target = rng.choice(CASTS)
        values = rng.uniform(
            0 if "uint8" in (source, target) else -127, 127, shape(rng)
        )
        if "int" in source and "int" in target:
            values = rng.integers(-(2**40), 2**40, values.shape)
        x = Tensor((values * (rng.random(values.shape) < 0.9) + 0).astype(source))
        return layer_of(
            Cast(dtype=target), [x], Tensor(np.zeros(x.array.shape, target))
        )

    compare("litert", in_range)


def test_quantizing_beyond_int32_is_not_copied():
    x = Tensor(np.float32([2**32, -(2**32), np.inf, -np.inf]))
    y = codes([255, 0, 255, 0], "uint8", 0.5, 1)
    assert_not_copied(["litert"], layer_of(Quantize(), [x], y))


def test_overflow_from_two_to_the_thirty_is_not_copied():
    y = codes([2**30], "int32", 2**-15)
    layer = layer_of(Quantize(), [codes([2**14], "int16", 2)], y)
    assert_not_copied(RUNTIMES, layer)
