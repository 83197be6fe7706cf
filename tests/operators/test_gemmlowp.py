"""The fixed-point and reproducible functions, against the real ones."""

import ctypes
import platform

import numpy as np
import pytest
from helpers import assert_same_bits, assert_within_steps

from opsapi.ops import reproducible
from opsapi.ops.fixed_point import gemmlowp, glibc, interpolation


def codes(dtype):
    info, rng = np.iinfo(dtype), np.random.default_rng(0)
    drawn = rng.integers(info.min, info.max, 20_000) >> rng.integers(
        0, info.bits, 20_000
    )
    return np.append(drawn, [info.min, info.max, -1, 0, 1]).astype(dtype)


@pytest.mark.parametrize("integer_bits", [0, 3, 4, 6])
@pytest.mark.parametrize(("dtype", "tolerance"), [("int16", 6e-4), ("int32", 3e-7)])
def test_functions_are_near_the_real_ones(dtype, tolerance, integer_bits):
    # In 32 bits the error is exp's fifth-order term, (1/8)**5 / 120. In 16 bits it is
    # a few steps of the 13 bits that Newton's method keeps.
    x, one = codes(dtype), -float(np.iinfo(dtype).min)
    real = x / one * 2**integer_bits
    for function, expected, where in [
        (gemmlowp.exp_of_negative, np.exp(real), x <= 0),
        (gemmlowp.logistic, 1 / (1 + np.exp(-real)), ...),
        (gemmlowp.tanh, np.tanh(real), ...),
    ]:
        actual = function(x[where], integer_bits=integer_bits)
        assert actual.dtype == dtype
        np.testing.assert_allclose(
            actual / one, expected[where], rtol=0, atol=tolerance
        )


def test_reciprocals_roots_and_logarithms_are_near_the_real_ones():
    x = codes("int32")
    x = x[x > 0]
    # The cube in the square root keeps 22 bits after the point, and is scaled up.
    for function, power in ((gemmlowp.reciprocal, -1), (gemmlowp.inverse_sqrt, -0.5)):
        fraction, bits = function(x)
        np.testing.assert_allclose(
            fraction / 2.0 ** (31 + bits), x ** float(power), rtol=8 * 2.0**-22
        )
    x = x[x >= 2**19]
    log = gemmlowp.log(x, integer_bits=12) / 2**26
    np.testing.assert_allclose(log, np.log(x / 2**19), rtol=0, atol=1e-6)


@pytest.mark.parametrize("dtype", ["int16", "int32"])
def test_bit_length_and_saturating_shifts_match_their_definitions(dtype):
    x, info = codes(dtype), np.iinfo(dtype)
    lengths = [value.bit_length() for value in x[x >= 0].tolist()]
    assert gemmlowp.bit_length(x[x >= 0]).tolist() == lengths
    for bits in (-3, 0, 1, 9):
        exact = np.sign(x) * np.floor(np.abs(x * 2.0**bits) + 0.5)
        expected = np.clip(exact, info.min, info.max).astype(dtype)
        assert_same_bits(gemmlowp.saturating_shift(x, bits), expected)


def test_a_sampled_table_follows_its_function():
    x = np.arange(-(2**15), 2**15).astype("int16")
    table = interpolation.sample(
        np.sin, scale=2**-15, zero_point=0, output_scale=2**-15, precision="float64"
    )
    # The points are a 65,536th closer than a look-up takes them to be: up to one step.
    expected = np.round(np.sin(x / 2**15) * 2**15).astype("int32")
    assert_within_steps(interpolation.interpolate(table, x), expected, 2)


def test_reproducible_functions_are_within_a_few_ulp():
    x = np.append(np.random.default_rng(0).uniform(-1, 1, 9999) ** 5 * 170, [0, np.nan])
    assert_within_steps(reproducible.exp(x), np.exp(x), 4)
    assert_within_steps(reproducible.log(np.exp(x)), np.log(np.exp(x)), 4)


@pytest.mark.skipif(platform.libc_ver() != ("glibc", "2.36"), reason="needs glibc 2.36")
@pytest.mark.parametrize(("name", "sign"), [("expf", -1), ("logf", 1)])
def test_glibc_s_functions_have_its_bits(name, sign):
    function = ctypes.CDLL("libm.so.6")[name]
    function.argtypes, function.restype = [ctypes.c_float], ctypes.c_float
    x = np.float32(sign * np.exp(np.random.default_rng(0).uniform(-8, 8, 50_000)))
    assert_same_bits(
        getattr(glibc, name)(x), np.float32(list(map(function, x.tolist())))
    )
