"""The eager functions follow their arrays."""

import numpy as np
import oracles
import pytest
from helpers import assert_same_bits, assert_within_steps

import opsapi
from benchmarks.tflite_model import Tensor
from opsapi import TensorInfo, arrays, ops
from opsapi.testing import from_numpy, to_numpy

RNG = np.random.default_rng(3)
X = RNG.normal(0, 2, (2, 6, 9, 500)).astype("f4")
VECTORS = RNG.uniform(0.5, 2, (4, 500)).astype("f4")


@pytest.fixture(params=["float32", "float16", "bfloat16"])
def dtype(request, xp):
    if request.param != "float32" and "strict" in xp.__name__:
        pytest.skip("the array API has no 16-bit floats")
    return request.param


def call(function, xp, *operands, **options):
    placed = [from_numpy(x, xp) for x in operands]
    with opsapi.use_backend("cuda"):  # It has no bearing on ops.
        result = function(*placed, **options)
    assert arrays.place_of(result) == arrays.place_of(placed[0])
    for before, after in zip(operands, placed, strict=True):
        assert_same_bits(to_numpy(after), before)
    return to_numpy(result)


def test_batch_norm(xp, dtype):
    def normalize(x, mean, variance, beta, gamma):
        return ops.batch_norm(
            x, mean, variance, beta=beta, gamma=gamma, eps=1e-3, layout="NHWC"
        )

    x, vectors = X.astype(dtype), VECTORS.astype(dtype)
    expected = oracles.batch_norm(x.astype("f4"), *vectors.astype("f4"), 1e-3, "NHWC")
    assert_same_bits(call(normalize, xp, x, *vectors), expected.astype(dtype))


def test_prelu(xp, dtype):
    x = X.astype(dtype)
    expected = oracles.prelu(x.astype("f4"), VECTORS[0, :6, None, None]).astype(dtype)
    assert_same_bits(call(ops.prelu, xp, x, VECTORS[0, :6], axis=1), expected)
    expected = oracles.prelu(x.astype("f4"), np.float32(0.1)).astype(dtype)
    assert_same_bits(call(lambda x: ops.prelu(x, 0.1), xp, x), expected)


@pytest.mark.parametrize("operation", ["sum", "mean", "max", "min", "prod"])
@pytest.mark.parametrize("ordered", [False, True])
def test_reduce(xp, dtype, operation, ordered):
    x = VECTORS[:, :11].astype(dtype)
    actual = call(ops.reduce, xp, x, operation=operation, axes=-1, ordered=ordered)
    expected = oracles.reduce(x, operation, (-1,), False).astype(dtype)
    # JAX, unless it is set to have float64, rounds at each of the ten steps.
    assert_within_steps(actual, expected, 5 if xp.__name__ == "jax.numpy" else 0)


def test_integer_sums_do_not_wrap(xp):
    x = np.full((3, 100), 100, "int8")
    assert call(ops.reduce, xp, x, operation="sum", axes=1).tolist() == [10_000] * 3


def test_space_to_batch_nd(xp, dtype):
    options = {"block_shape": (2, 5), "padding": ((1, 1), (0, 1)), "layout": "NHWC"}
    x = X.astype(dtype)
    actual = call(ops.space_to_batch_nd, xp, x, **options, fill=-1)
    assert_same_bits(actual, oracles.space_to_batch(x, **options, fill=-1))


@pytest.mark.parametrize("storage", ["int8", "uint8", "int16", "int32"])
def test_quantize_and_dequantize(xp, storage):
    coding = {
        "scale": VECTORS[0] / 3000,
        "zero_point": 5 * (storage != "int32"),
        "axis": 3,
    }
    expected = oracles.encode(X, storage, **coding)
    assert_same_bits(call(ops.quantize, xp, X, dtype=storage, **coding), expected)
    assert_same_bits(
        call(TensorInfo(X.shape, storage, **coding).quantize, xp, X), expected
    )
    real = oracles.decode(Tensor(expected, **coding))
    assert_same_bits(call(ops.dequantize, xp, expected, **coding), real)


@pytest.mark.parametrize("depthwise", [False, True])
@pytest.mark.parametrize("operands", ["int8", "int32", "float32"])
def test_primitives_make_a_convolution(xp, depthwise, operands):
    x = RNG.integers(-128, 128, (2, 7, 6, 5)).astype(operands)
    w = RNG.integers(-128, 128, (3, 2, 5) if depthwise else (4, 3, 2, 5)).astype(
        operands
    )
    result = arrays.FLOAT32 if operands == "float32" else arrays.INT32

    def convolve(x, w):
        x = arrays.pad(x, widths=[(0, 0), (1, 1), (1, 1), (0, 0)])
        x = arrays.windows(
            arrays.windows(x, axis=1, size=3, step=2), axis=2, size=2, step=2
        )
        w = xp.moveaxis(w, -1, -3)[None, None, None, ...]
        if depthwise:
            return arrays.dot(x, w, axes=(4, 5), dtype=result)
        return arrays.dot(x[:, :, :, None, ...], w, axes=(4, 5, 6), dtype=result)

    expected = oracles.convolution(x, w.astype(int), 0, 2, 1, depthwise=depthwise)
    assert_same_bits(call(convolve, xp, x, w), expected.astype(result))


def test_what_needs_real_values_refuses_integers(xp):
    codes = from_numpy(np.ones((2, 3), "int8"), xp)
    reals = from_numpy(np.ones(3, "f4"), xp)
    for attempt in (
        lambda: ops.prelu(codes, reals),
        lambda: ops.prelu(reals, codes),
        lambda: ops.batch_norm(
            codes, reals, reals, beta=reals, gamma=reals, eps=0, layout="NHWC"
        ),
        lambda: ops.reduce(codes, operation="mean"),
        lambda: ops.quantize(codes, dtype="int8", scale=1),
    ):
        with pytest.raises(opsapi.ArgumentTypeError, match="real values but got int8"):
            attempt()


def test_other_mistakes():
    import array_api_strict

    with pytest.raises(opsapi.ArgumentTypeError, match=r"^prelu: .*one library"):
        ops.prelu(X, array_api_strict.asarray(VECTORS[0]))
    with pytest.raises(
        opsapi.ArgumentTypeError, match="expected an array but got list"
    ):
        ops.prelu([1.0], 0.5)
    with pytest.raises(
        opsapi.ArgumentError, match=r"^batch_norm: mean must have shape .6,."
    ):
        ops.batch_norm(
            X, *VECTORS[:2], beta=VECTORS[2], gamma=VECTORS[3], eps=0, layout="NCHW"
        )
    with pytest.raises(TypeError, match="positional"):
        ops.batch_norm(X, *VECTORS, eps=0, layout="NHWC")
    with pytest.raises(opsapi.OpsapiError, match="scale"):
        ops.quantize(X, dtype="int8", scale=None)
    with pytest.raises(
        opsapi.ArgumentTypeError, match="dequantizes int8 but got uint8"
    ):
        TensorInfo((1,), "int8", scale=1).dequantize(np.ones(1, "uint8"))


def test_int64_saturates_at_its_true_ends():
    actual = TensorInfo((3,), "int64").quantize(np.array([np.inf, -1e30, 2.0**40]))
    assert actual.tolist() == [2**63 - 1, -(2**63), 2**40]


def test_values_beyond_float32_saturate_without_a_warning():
    actual = TensorInfo((2,), "int8", scale=1).quantize(np.array([1e300, -1e300]))
    assert actual.tolist() == [127, -128]


def test_clamping_keeps_the_type(xp, dtype):
    x = np.float32([-3, 0.5, 9]).astype(dtype)
    actual = call(arrays.clamp, xp, x, np.zeros((), dtype), np.ones((), dtype))
    assert_same_bits(actual, np.float32([0, 0.5, 1]).astype(dtype))
