"""The traced array API namespace, function by function, against NumPy."""

import array_api_strict
import ml_dtypes
import numpy as np
import pytest
from helpers import assert_same_bits, assert_within_steps

from opsapi import jit
from opsapi.arrays import namespace
from opsapi.compiler.trace import api

RNG = np.random.default_rng(1)
SPECIAL = [0.0, -0.0, 1, -1, 0.5, -0.5, 2, -2, 3, -3, 2.5, np.inf, -np.inf, np.nan]
UNARY = """exp expm1 log log1p log2 log10 sin cos tan asin acos atan sinh cosh tanh
    asinh acosh atanh"""
EXACT_UNARY = """abs negative positive sign square sqrt reciprocal floor ceil trunc
    round isnan isinf isfinite signbit"""
EXACT_BINARY = """add subtract multiply divide floor_divide remainder copysign
    nextafter less less_equal greater greater_equal equal not_equal"""
INTEGER_BINARY = """add subtract multiply floor_divide remainder maximum minimum less
    greater_equal bitwise_and bitwise_or bitwise_xor bitwise_left_shift
    bitwise_right_shift"""


def compiled(names, backend):
    return jit(
        lambda *xs: [getattr(namespace(*xs), n)(*xs) for n in names.split()],
        backend=backend,
    )


def floats(dtype, count=4000):
    """Mix every magnitude with the ranges in which functions do something."""
    bits = RNG.integers(0, 256, count * np.dtype(dtype).itemsize, "u1").view(dtype)
    near = [RNG.uniform(-r, r, count) for r in (1e-3, 1, 8, 110, 750)]
    around_one = 1 + RNG.normal(0, 1, count) * 10 ** RNG.uniform(-8, 0, count)
    turns = np.arange(300) * np.pi / 2
    parts = [np.where(bits == bits, bits, 1), *near, around_one, turns, SPECIAL]
    return np.concatenate([np.asarray(part).astype(dtype) for part in parts])


def pairs(values):
    corners = np.meshgrid(values[-len(SPECIAL) :], values[-len(SPECIAL) :])
    return [np.concatenate([RNG.permutation(values), c.ravel()]) for c in corners]


def precisely(name, *operands):
    wide = "f8" if operands[0].dtype == "f4" else np.longdouble
    return getattr(np, name)(*(x.astype(wide) for x in operands)).astype(
        operands[0].dtype
    )


@pytest.fixture(autouse=True)
def _quiet():
    with np.errstate(all="ignore"):
        yield


def test_only_the_documented_names_are_missing():
    functions = {n for n in array_api_strict.__all__ if "strict" not in n.lower()}
    assert {name for name in functions if not hasattr(api, name)} == {
        *("sort", "argsort", "nonzero", "linalg", "fft", "from_dlpack"),
        *("unique_all", "unique_counts", "unique_inverse", "unique_values"),
        *("complex64", "complex128", "imag", "Device", "__version__"),
    }


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", [*UNARY.split(), "pow", "atan2", "hypot"])
def test_transcendental_functions_are_within_4_ulp(compiler, name, dtype):
    operands = [floats(dtype)] if name in UNARY.split() else pairs(floats(dtype))
    (actual,) = compiled(name, compiler)(*operands)
    expected = precisely(name, *operands)
    assert_within_steps(actual, expected, 4)
    zeros = (expected == 0) & (actual == 0)
    assert_same_bits(actual[zeros], expected[zeros])


def test_logaddexp(compiler):
    a, b = pairs(floats("float32"))
    assert_within_steps(
        compiled("logaddexp", compiler)(a, b)[0], precisely("logaddexp", a, b), 4
    )


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_exact_float_functions(compiler, dtype):
    x, y = pairs(floats(dtype, 500))
    for names, operands in (EXACT_UNARY, [x]), (EXACT_BINARY, [x, y]):
        results = compiled(names, compiler)(*operands)
        for name, actual in zip(names.split(), results, strict=True):
            expected = getattr(np, name)(*operands)
            if name in ("sign", "nextafter"):  # NumPy's sign of zero varies by type.
                actual, expected = actual + 0, expected + 0
            assert_same_bits(actual, expected)


@pytest.mark.parametrize(
    "dtype", ["int8", "uint8", "int16", "uint32", "int32", "int64", "uint64"]
)
def test_integer_functions(compiler, dtype):
    info = np.iinfo(dtype)
    corners = [
        info.min,
        info.max,
        info.bits,
        info.bits - 1,
        *range(max(info.min, -2), 4),
    ]
    values = np.append(
        RNG.integers(info.min, info.max, 20, dtype), np.array(corners, dtype)
    )
    x, y = values[:, None], values
    for name, actual in zip(
        INTEGER_BINARY.split(), compiled(INTEGER_BINARY, compiler)(x, y), strict=True
    ):
        assert_same_bits(actual, getattr(np, name)(x, y))
    assert_same_bits(
        jit(lambda x, y: x ** (y & 15), backend=compiler)(x, y), x ** (y & 15)
    )


@pytest.mark.parametrize("half", [np.float16, ml_dtypes.bfloat16])
def test_every_16_bit_float_converts_as_ieee_754_says(compiler, half):
    convert = jit(lambda x, to: namespace(x).astype(x, to), backend=compiler)
    every = np.arange(2**16, dtype="u2").view(half)
    wide = every.astype("f4")
    assert_same_bits(convert(every, np.float32), wide)
    ties = (wide[1:].astype("f8") + wide[:-1]) / 2
    for source in ("f4", "f8") if half is np.float16 else ("f4",):
        middle = ties.astype(source)
        x = np.concatenate(
            [
                middle,
                np.nextafter(middle, 0),
                np.nextafter(middle, middle * 2),
                floats(source),
            ]
        )
        assert_same_bits(convert(x, half), x.astype(half))


@pytest.mark.parametrize("half", [np.float16, ml_dtypes.bfloat16])
def test_fusion_keeps_each_rounding_of_16_bit_floats(compiler, half):
    x, y = RNG.normal(size=(2, 1000)).astype(half)
    assert_same_bits(
        jit(lambda x, y: (x * y + x) / y, backend=compiler)(x, y), (x * y + x) / y
    )


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "uint32", "int64"])
def test_floats_saturate_into_integers(compiler, dtype):
    x = np.float32([np.nan, np.inf, -np.inf, 1e30, -1e30, 7.9, -0.9])
    info = np.iinfo(dtype)
    actual = jit(lambda x: namespace(x).astype(x, dtype), backend=compiler)(x)
    assert actual.tolist() == [0, info.max, info.min, info.max, info.min, 7, 0]


@pytest.mark.parametrize("length", [9, 65, 128, 1001])
def test_long_axes_are_searched_and_summed(compiler, length):
    def function(x, order):
        xp, probes = namespace(x), x[1:] + 1
        found = [
            xp.searchsorted(x[0], probes, side=side, sorter=order)
            for side in ("left", "right")
        ]
        whole = xp.where(xp.isnan(x), 0, x)
        totals = [xp.cumulative_sum(whole, axis=1), xp.cumulative_sum(whole.T, axis=0)]
        return *found, *totals, xp.isin(probes, values[0], invert=True)

    values = np.random.default_rng(length).integers(-50, 50, (3, length)).astype("f4")
    values[:, 4:6] = np.nan
    arguments = values, np.argsort(values[0])
    results = jit(function, backend=compiler)(*arguments)
    for actual, expected in zip(results, function(*arguments), strict=True):
        np.testing.assert_array_equal(actual, expected, strict=True)


def test_remainders_next_to_a_multiple(compiler):
    rng = np.random.default_rng(3)
    y = rng.uniform(-2, 2, 6000).astype("f4")
    x = (y * np.floor(2 ** np.sort(rng.uniform(0, 26, y.size)))).astype("f4")
    x = np.stack([x, np.nextafter(x, 0), np.nextafter(x, 2 * x)])
    quotient, rest = compiled("floor_divide remainder", compiler)(x, y)
    assert_same_bits(quotient, x // y)
    assert_same_bits(rest, x % y)


CALLS = [
    lambda xp, x: xp.moveaxis(x, (0, 1), (2, 0)),
    lambda xp, x: xp.squeeze(xp.expand_dims(x.mT, axis=-2), axis=2),
    lambda xp, x: xp.stack(xp.unstack(x, axis=1)[::-1], axis=-1),
    lambda xp, x: xp.concat([x, x[:0], x], axis=None),
    lambda xp, x: xp.roll(x, 7) + xp.roll(x, (1, -2), axis=(0, 2)),
    lambda xp, x: xp.repeat(x, np.array([2, 0, 1]), axis=0),
    lambda xp, x: xp.tile(x[0], (2, 1, 3)),
    lambda xp, x: xp.stack(xp.meshgrid(x[0, 0], x[0, :, 0])),
    lambda xp, x: xp.tril(x, k=1) - xp.triu(x) + xp.eye(4, 5) + xp.arange(5),
    lambda xp, x: xp.full_like(x, 3) + xp.ones(5, dtype=xp.int8) + xp.linspace(0, 1, 5),
    lambda xp, x: x[None, ..., 1, None][:, -1:-9:-1],
    lambda xp, x: x[:, [[0], [3]], [1, -1]],
    lambda xp, x: x[[0, 2], :, [1, 4]],
    lambda xp, x: x[1, :, np.array([True, False, True, True, False])],
    lambda xp, x: x[:, xp.argmin(x[0], axis=0)],
    lambda xp, x: xp.take_along_axis(x, xp.argmax(x, axis=1, keepdims=True), axis=1),
    lambda xp, x: xp.take(xp.arange(10.0), xp.astype(x, xp.int32)),
    lambda xp, x: xp.argmax(x, keepdims=True) + xp.argmin(x),
    lambda xp, x: xp.mean(x, axis=1) + xp.prod(x, axis=1) + xp.var(x, axis=1),
    lambda xp, x: xp.std(x[:, :2], axis=1) + xp.var(x[:, :2], axis=1, correction=1),
    lambda xp, x: xp.cumulative_prod(x, axis=1, include_initial=True),
    lambda xp, x: xp.diff(x, n=2, prepend=x[..., :1]),
    lambda xp, x: x @ x.mT + x[0, 0] @ x.mT[0] + (x @ x[0, 0])[:, None],
    lambda xp, x: xp.tensordot(x, x, axes=((0, 2), (0, 2))) + xp.vecdot(x, x[0])[0],
    lambda xp, x: xp.searchsorted(xp.asarray([-2.0, 0, 0, 3]), x, side="right"),
    lambda xp, x: xp.isin(x, x[0, 0]) ^ xp.logical_not(xp.logical_or(x, x > 1)),
    lambda xp, x: xp.clip(x, -1, x[0]) ** 2 + 2**x,
    lambda xp, x: (xp.astype(x, xp.int8) < 300) & (xp.astype(x, xp.int8) >= -300),
    lambda xp, x: xp.astype(x, xp.int8) / 2 + xp.astype(x, xp.int16) * 0.5,
    lambda xp, x: xp.sum(x[:, :0], axis=1) + xp.all(x[:0]) + xp.any(x[:0]),
]


@pytest.mark.parametrize("call", CALLS, ids=range(len(CALLS)))
def test_other_functions(compiler, call):
    """The values are small whole numbers, so no order of operations shows."""
    x = np.random.default_rng(2).integers(-4, 5, (3, 4, 5)).astype("f4")
    actual = jit(lambda x: call(namespace(x), x), backend=compiler)(x)
    np.testing.assert_array_equal(actual, call(np, x), strict=True)
