"""Complex values, audio features, and the custom operators for images."""

import struct

import numpy as np
import pytest

from benchmarks.tflite_model import Operator
from importers import blank, check, drawn, fed, fixed, like, operator, refused, run

SAME, VALID = 1, 2


@pytest.mark.parametrize("lengths", [(1, 64), (4, 16), (2, 8), (8, 32)])
def test_rfft2d_cuts_or_pads(lengths):
    x = drawn((2, 1 if lengths[0] == 1 else 3, 13))
    check(operator("RFFT2D", x, fixed(lengths), gives=blank("complex64")), close=True)


def test_a_vast_transform_is_refused_before_its_tables_are_made():
    x, lengths = drawn((2, 3, 13)), fixed([4, 2**26])
    refused("FREE_VALUES", operator("RFFT2D", x, lengths, gives=blank("complex64")))


def test_a_spectrum_is_reshaped_and_measured():
    spectrum = operator(
        "RFFT2D", drawn((3, 1, 64)), fixed([1, 64]), gives=blank("complex64")
    )
    flat = operator("RESHAPE", *spectrum.outputs, fixed([3, -1]))
    size = operator("COMPLEX_ABS", *flat.outputs, gives=blank())
    check(spectrum, flat, size, close=True, compiled=True)


@pytest.mark.parametrize(("dtype", "part"), [("complex64", "f4"), ("complex128", "f8")])
@pytest.mark.parametrize("name", ["REAL", "IMAG", "COMPLEX_ABS"])
def test_parts(name, dtype, part):
    x = drawn((2, 5), dtype)
    x.array[0, :2] = [3e30 + 4e30j, 3e-30 - 4e-30j]
    check(operator(name, x, gives=blank(part)), close=dtype == "complex128")


def test_other_operators_on_complex_values():
    z, w = drawn((2, 1, 5), "complex64"), drawn((5,), "complex64", constant=True)
    check(operator("MUL", z, w, fusedActivationFunction=0), close=True)
    check(operator("EXPAND_DIMS", z, fixed(-1)))
    check(operator("SQUEEZE", z, squeezeDims=[-2]))
    check(operator("SHAPE", z, gives=blank("int32"), outType=2))
    check(operator("CAST", z, gives=blank("int32")))
    check(operator("CAST", z))
    check(operator("CAST", drawn((3,), "int32"), gives=like(z)))
    (joined,) = run(operator("CONCATENATION", z, z, axis=-1))
    assert np.array_equal(joined.view("complex64")[..., 0], np.tile(z.array, 2))
    refused("EXP of complex values", operator("EXP", z))
    refused("complex input", operator("REAL", drawn((3, 2))))


@pytest.mark.parametrize(("size", "squared"), [(100, True), (64, False), (700, True)])
def test_audio_features(size, squared):
    options = {"window_size": size, "stride": 37, "magnitude_squared": squared}
    spectrogram = operator("AudioSpectrogram", drawn((600, 2)), **options)
    check(spectrogram, close=True)
    cepstrum = operator(
        "Mfcc",
        *spectrogram.outputs,
        fed(16000),
        lower_frequency_limit=20.0,
        upper_frequency_limit=4000.0,
        filterbank_channel_count=20,
        dct_coefficient_count=7,
    )
    check(spectrogram, cepstrum, close=True)


def mediapipe(name, inputs, outputs, *fields):
    return Operator(
        name, inputs, outputs, struct=struct.pack(f"{len(fields)}i", *fields)
    )


@pytest.mark.parametrize(("padding", "size"), [(SAME, (8, 18)), (VALID, (10, 18))])
def test_transposed_convolution_with_a_bias(padding, size):
    weights = drawn((5, 4, 3, 2), constant=True), drawn((5,), constant=True)
    inputs, y = [drawn((1, 4, 6, 2)), *weights], blank(shape=(1, *size, 5))
    layer = mediapipe("Convolution2DTransposeBias", inputs, [y], padding, 3, 2)
    check(layer, runtime="xnnpack", close=True)


def test_pooling_with_positions_and_its_inverse():
    x, fields = drawn((1, 4, 6, 5)), (VALID, 3, 2, 3, 2, *[0] * 5)
    pooled = [blank(shape=(1, 2, 2, 5)), blank(shape=(1, 2, 2, 5))]
    pool = mediapipe("MaxPoolingWithArgmax2D", [x], pooled, *fields)
    unpool = mediapipe("MaxUnpooling2D", pooled, [like(x, x.array.shape)], *fields)
    check(pool, unpool, runtime="xnnpack")
    assert run(pool)[1][0, 0, 1, 4] == np.float32(x.array[0, :2, 3:, 4].argmax() + 0.1)
    overlapping = mediapipe("MaxPoolingWithArgmax2D", [x], pooled, SAME, 1, 1, 2, 2, 0)
    refused("strides equal to the window", overlapping)
    refused("must be a padding", mediapipe("MaxUnpooling2D", pooled, [blank()], SAME))


@pytest.mark.parametrize("name", ["AveragePool3D", "MaxPool3D"])
@pytest.mark.parametrize("dtype", ["float32", "int8", "int16"])
def test_pooling_of_volumes(name, dtype):
    """LiteRT's wheel lacks these two, so the oracle is their definition."""
    x = drawn((1, 3, 4, 2, 5), dtype)
    options = {"data_format": "NDHWC", "padding": "SAME"}
    lengths = {"ksize": [1, 2, 2, 1, 1], "strides": [1, 2, 2, 1, 1]}
    (actual,) = run(operator(name, x, **options, **lengths))
    assert actual.shape == (1, 2, 2, 2, 5)
    for d, h in np.ndindex(2, 2):
        window = np.float64(x.array[0, 2 * d : 2 * d + 2, 2 * h : 2 * h + 2])
        expected = (np.max if name == "MaxPool3D" else np.mean)(window, axis=(0, 1))
        if x.scale:
            expected = np.trunc(expected + np.copysign(0.5, expected))
        np.testing.assert_allclose(actual[0, d, h], expected, rtol=1e-6, atol=1e-7)
