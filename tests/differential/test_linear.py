"""Convolutions and matrix products against LiteRT, XNNPACK and TFLM."""

import platform
from dataclasses import replace
from functools import cache, partial

import linear_cases as cases
import ml_dtypes
import numpy as np
import pytest
from linear_cases import Types, by_hand, draw

from benchmarks.linear_layers import with_tflite
from benchmarks.tflite_model import Tensor
from differential import OUTPUTS, Refused, compare, ours, runtimes, theirs
from opsapi import workloads

INT8, CHANNELS = Types("int8"), Types("int8", per_channel=True)
UNBIASED, SHIFTED = Types("int8", bias=None), Types("int8", shifted=True)
INT4, INT4_CHANNELS = (replace(t, weights="int4") for t in (INT8, CHANNELS))
UINT8 = Types("uint8", "uint8")
WIDE, WIDE_CHANNELS = (replace(t, x="int16", bias="int64") for t in (INT8, CHANNELS))
NARROW, NARROW_CHANNELS = (replace(t, x="int16") for t in (INT8, CHANNELS))
WIDE_UNBIASED = Types("int16", bias=None)
WIDE_INT4 = Types("int16", "int4", "int64", True)
DYNAMIC, DYNAMIC_CHANNELS, DYNAMIC_INT4, DYNAMIC_INT4_CHANNELS = (
    replace(t, x="float32", bias="float32")
    for t in (INT8, CHANNELS, INT4, INT4_CHANNELS)
)
DYNAMIC_UNBIASED = [replace(t, bias=None) for t in (DYNAMIC, DYNAMIC_CHANNELS)]

ALL, LITERT = ("litert", "xnnpack", "tflm"), ("litert", "xnnpack")
REFERENCES = ("litert", "tflm")


def delegated_transposed(rng):
    while True:
        descriptor, x, weights, axis = cases.transposed(rng)
        if descriptor.product(x, weights).delegable:
            return descriptor, x, weights, axis


def odd_rows(rng):
    descriptor, x, (units, depth), axis = cases.fully_connected(rng)
    return descriptor, (4 * x[0], depth - 1), (units, depth - 1), axis


def one_stack(rng):
    return cases.matmul(rng, stacks=1)


def gapped(rng):
    descriptor = workloads.TransposeConvolution2d(
        stride=3, padding="same", layout="NHWC"
    )
    return descriptor, (1, 4, 4, 3), (23, 2, 2, 3), 0


MATCHED = {
    cases.convolution: {
        ALL: [INT8, CHANNELS, WIDE, WIDE_CHANNELS],
        LITERT: [
            UINT8,
            WIDE_INT4,
            DYNAMIC,
            DYNAMIC_CHANNELS,
            DYNAMIC_INT4,
            DYNAMIC_INT4_CHANNELS,
        ],
        REFERENCES: [INT4, INT4_CHANNELS, NARROW, NARROW_CHANNELS],
        ("tflm",): [UNBIASED, WIDE_UNBIASED],
    },
    cases.pointwise: {ALL: [CHANNELS], LITERT: [UINT8, DYNAMIC, DYNAMIC_CHANNELS]},
    cases.grouped: {
        ALL: [CHANNELS, INT4_CHANNELS, WIDE_CHANNELS, NARROW_CHANNELS],
        LITERT: [UINT8, DYNAMIC_CHANNELS],
    },
    cases.depthwise: {
        ALL: [INT8, CHANNELS, WIDE, WIDE_CHANNELS, WIDE_UNBIASED],
        LITERT: [UINT8],
        ("litert",): [DYNAMIC_CHANNELS],
        REFERENCES: [UNBIASED, INT4, INT4_CHANNELS],
    },
    cases.transposed: {
        ALL: [WIDE, WIDE_CHANNELS, WIDE_UNBIASED],
        REFERENCES: [INT8, CHANNELS, UNBIASED],
        ("litert",): [UINT8, NARROW, NARROW_CHANNELS],
    },
    delegated_transposed: {
        ("xnnpack",): [INT8, CHANNELS, UNBIASED, UINT8, DYNAMIC, DYNAMIC_CHANNELS],
    },
    cases.fully_connected: {
        ALL: [INT8, CHANNELS, UNBIASED, INT4, WIDE, WIDE_CHANNELS],
        LITERT: [
            INT4_CHANNELS,
            UINT8,
            WIDE_INT4,
            Types("int16", "int16", "int64", True),
            Types("int16", "int16", "int32"),
            Types("int16", "int16", None),
            DYNAMIC,
            DYNAMIC_CHANNELS,
            DYNAMIC_INT4,
            DYNAMIC_INT4_CHANNELS,
        ],
        REFERENCES: [SHIFTED, NARROW, NARROW_CHANNELS, WIDE_UNBIASED],
        ("litert",): [replace(UINT8, output="int16")],
    },
    odd_rows: {ALL: [INT8], REFERENCES: [INT4], LITERT: [DYNAMIC_INT4]},
    cases.matmul: {
        ALL: [UNBIASED, replace(SHIFTED, bias=None), Types("int16", "int16", None)],
        LITERT: [WIDE_UNBIASED],
        ("xnnpack",): DYNAMIC_UNBIASED,
    },
    one_stack: {("litert",): DYNAMIC_UNBIASED},
}


def each(table):
    return pytest.mark.parametrize(
        ("runtime", "geometry", "types"),
        [
            pytest.param(
                name, geometry, types, id=f"{name}-{geometry.__name__}-{types}"
            )
            for geometry, rows in table.items()
            for runtimes, listed in rows.items()
            for name in runtimes
            for types in listed
        ],
    )


@each(MATCHED)
def test_no_result_differs(runtime, geometry, types):
    rows = 1 + min(OUTPUTS // 100_000, 9)
    compare(runtime, partial(draw, geometry=geometry, types=types, rows=rows))


def samples(geometry, types, count=12):
    return [draw(np.random.default_rng(seed), geometry, types) for seed in range(count)]


@each(
    {
        cases.convolution: {
            LITERT: [UNBIASED, SHIFTED],
            ("tflm",): [UINT8, WIDE_INT4, DYNAMIC],
        },
        cases.depthwise: {LITERT: [NARROW, DYNAMIC_INT4], ("tflm",): [UINT8, DYNAMIC]},
        cases.transposed: {ALL: [INT4], ("tflm",): [UINT8, DYNAMIC]},
        cases.volume: {ALL: [INT8, UINT8, WIDE]},
        cases.fully_connected: {
            ("tflm",): [
                UINT8,
                INT4_CHANNELS,
                WIDE_INT4,
                DYNAMIC,
                Types("int16", "int16"),
            ]
        },
        cases.matmul: {
            ALL: [replace(t, bias=None) for t in (UINT8, INT4)],
            ("tflm",): [WIDE_UNBIASED, DYNAMIC_UNBIASED[0]],
        },
    }
)
def test_the_runtime_has_no_kernel(runtime, geometry, types):
    (layer,) = samples(geometry, types, 1)
    with pytest.raises(Refused):
        theirs(runtime, layer)


def assert_follows_litert(layers):
    for layer in layers:
        np.testing.assert_array_equal(ours("xnnpack", layer), ours("litert", layer))


@each(
    {
        cases.convolution: {("xnnpack",): [INT4, NARROW]},
        cases.fully_connected: {
            ("xnnpack",): [
                SHIFTED,
                NARROW,
                WIDE_UNBIASED,
                replace(UINT8, output="int16"),
            ]
        },
        odd_rows: {("xnnpack",): [INT4]},
    }
)
def test_exempt_as_it_depends_on_the_instruction_set(
    runtime, geometry, types, monkeypatch
):
    layers = samples(geometry, types)
    assert_follows_litert(layers)
    if platform.machine() != "x86_64":
        pytest.skip("the kernels that differ are those for x86-64")
    native = [theirs(runtime, layer)[0] for layer in layers]
    monkeypatch.setenv("RUY_PATHS", "1")  # The matrix library's portable kernels.
    monkeypatch.setattr(runtimes, "_child", portable_child)
    portable = [theirs(runtime, layer)[0] for layer in layers]
    assert not all(map(np.array_equal, native, portable))


portable_child = cache(runtimes._child.__wrapped__)


@each(
    {
        cases.depthwise: {("xnnpack",): [INT4_CHANNELS, DYNAMIC_CHANNELS]},
        cases.transposed: {("xnnpack",): [NARROW_CHANNELS]},
        gapped: {("xnnpack",): [CHANNELS]},
    }
)
def test_exempt_as_it_depends_on_the_position(runtime, geometry, types):
    """Reversing the output channels should only reverse the result."""

    def reversed_channels(layer):
        x, weights, bias = layer.inputs
        flipped = [
            replace(t, array=np.flip(t.array, t.axis or 0), scale=t.scale[::-1])
            if t.scale is not None
            else replace(t, array=t.array[::-1])
            for t in (weights, bias)
        ]
        if geometry is cases.depthwise:
            x = replace(x, array=x.array[..., ::-1].copy())
        return with_tflite(layer.descriptor, [x, *flipped], layer.outputs[0])

    layers = samples(geometry, types, 30)
    assert_follows_litert(layers)
    results = [
        (
            theirs(runtime, layer)[0],
            theirs(runtime, reversed_channels(layer))[0][..., ::-1],
        )
        for layer in layers
    ]
    assert all(np.allclose(a, b, rtol=0, atol=1) for a, b in results)
    assert not all(np.array_equal(a, b) for a, b in results)


def test_exempt_litert_quantizes_just_under_a_half_by_position():
    x = Tensor(np.float32([[127, *[np.nextafter(np.float32(0.5), 0)] * 8]]))
    layer = by_hand(workloads.FullyConnected(), x, np.eye(9)[[7, 8]], scale=None)
    assert ours("litert", layer)[0].tolist() == [[0, 0]]
    if platform.machine() != "x86_64":
        pytest.skip("Arm's vector instruction rounds correctly")
    assert theirs("litert", layer)[0].tolist() == [[1, 0]]


@each(
    {
        cases.transposed: {("litert",): [DYNAMIC, DYNAMIC_CHANNELS]},
        gapped: {("xnnpack",): [DYNAMIC_CHANNELS]},
    }
)
def test_exempt_as_it_adds_floats(runtime, geometry, types):
    # It scales each of up to 144 products and adds them as floats; we scale one sum.
    equal = []
    for layer in samples(geometry, types):
        (actual,), (expected,) = ours(runtime, layer), theirs(runtime, layer)
        equal.append(np.array_equal(actual, expected))
        largest = np.abs(layer.inputs[0].array).max() * 4
        np.testing.assert_allclose(actual, expected, atol=144 * 2.0**-24 * largest)
    assert not all(equal)


@each(
    {
        cases.convolution: {("tflm",): [SHIFTED]},
        cases.depthwise: {
            REFERENCES: [SHIFTED],
            ("litert",): [WIDE_INT4, DYNAMIC],
            ("tflm",): [NARROW],
        },
        cases.transposed: {REFERENCES: [SHIFTED], ("tflm",): [NARROW]},
        cases.matmul: {
            ALL: [replace(CHANNELS, bias=None)],
            ("litert",): [DYNAMIC_UNBIASED[0]],
        },
    }
)
def test_fault_the_runtime_misreads_a_tensor(runtime, geometry, types):
    """Ours is near the result of decoding to floats, and theirs is not."""
    errors = []
    for layer in samples(geometry, types):
        real = ours("armnn", layer)[0].astype(float)
        results = ours(runtime, layer)[0], theirs(runtime, layer)[0]
        # Quantizing an input to 8 bits costs a few hundredths of the largest result.
        slack = 1 if types.x != "float32" else 0.05 * max(np.abs(real).max(), 6)
        errors.append([not np.abs(y - real).max() <= slack for y in results])
    assert np.any(errors, axis=0).tolist() == [False, True]


def test_fault_sums_of_int16_wrap_in_the_default_interpreter():
    x, weights = [[32767] * 1024], [[127] * 1024]
    layer = by_hand(
        workloads.FullyConnected(), x, weights, dtype="int16", scale=2.0**18
    )
    assert ours("xnnpack", layer)[0].tolist() == [[16256]]
    assert theirs("xnnpack", layer)[0].tolist() == [[-128]]


def test_fault_xnnpack_wraps_a_large_bias_beside_int4_weights():
    weights = Tensor(np.zeros((2, 2), ml_dtypes.int4), 1.0, constant=True, bits=4)
    bias = np.int32([2**26, 2**27])
    layer = by_hand(workloads.FullyConnected(), [[0, 0]], weights, bias, scale=2.0**21)
    assert ours("xnnpack", layer)[0].tolist() == [[32, 64]]
    assert theirs("xnnpack", layer)[0].tolist() == [[32, -64]]
