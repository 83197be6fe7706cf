"""Inputs that have broken other runtimes. Scales are 1 unless they are given."""

import numpy as np
import pytest
from helpers import assert_same_bits, run

from benchmarks.tflite_model import Tensor
from opsapi import TensorInfo, workloads
from opsapi.workloads import Reduce

INF, NAN = np.inf, np.nan


def floats(values):
    return Tensor(np.array(values, np.float32))


def codes(values, dtype="int8", scale=1.0, zero_point=0, axis=None):
    return Tensor(np.array(values, dtype), scale, zero_point, axis)


def check(engine, descriptor, inputs, expected):
    output = TensorInfo(
        expected.array.shape, expected.array.dtype, **expected.parameters
    )
    assert_same_bits(
        run(descriptor, inputs[:1], inputs[1:], output, backend=engine), expected.array
    )


@pytest.mark.parametrize("zero_point", [0, 3])
def test_ties_round_away_before_the_zero_point_is_added(engine, zero_point):
    expected = codes(
        np.array([1, 2, 3, -1, -2, -3, 0]) + zero_point, zero_point=zero_point
    )
    x = floats([0.5, 1.5, 2.5, -0.5, -1.5, -2.5, 0.49999997])
    check(engine, workloads.Quantize(), [x], expected)


@pytest.mark.parametrize("length", [1, 19, 64, 131])
def test_vector_body_and_tail_agree(engine, length):
    check(engine, workloads.Quantize(), [floats([2.5] * length)], codes([3] * length))


def test_quantizing_beyond_int32_saturates_and_nan_is_the_zero_point(engine):
    x = floats([2**32, -(2**32), INF, -INF, NAN])
    check(
        engine, workloads.Quantize(), [x], codes([255, 0, 255, 0, 1], "uint8", 0.5, 1)
    )


@pytest.mark.parametrize("zero", [0, -7, 7])
def test_int32_saturates_at_its_true_ends(engine, zero):
    top = 2**31
    x = floats([top, -top, top - 128, 3e38, -INF, NAN])
    expected = np.clip(
        np.array([top, -top, top - 128, 2 * top, -2 * top, 0]) + zero, -top, top - 1
    )
    check(engine, workloads.Quantize(), [x], codes(expected, "int32", zero_point=zero))


def test_per_channel_slopes(engine):
    slopes = codes([64, 64], scale=[1 / 128, 1 / 256], axis=0)
    check(engine, workloads.Prelu(), [codes([-40, -40]), slopes], codes([-20, -10]))


@pytest.mark.parametrize(
    ("slope", "expected"), [(2, [-20, -6, 0, 10]), (-0.5, [5, 2, 0, 10])]
)
def test_slopes_above_one_or_below_zero(engine, slope, expected):
    inputs = [codes([-10, -3, 0, 10]), codes([2 * slope], scale=0.5)]
    check(engine, workloads.Prelu(), inputs, codes(expected))


@pytest.mark.parametrize("operation", ["sum", "mean", "max", "min", "prod"])
@pytest.mark.parametrize("make", [floats, codes])
def test_an_empty_axis_list_reduces_nothing(engine, operation, make):
    x = make([[1, -2], [3, 4]])
    check(engine, Reduce(operation=operation, axes=()), [x], x)


@pytest.mark.parametrize(
    ("operation", "real", "code"),
    [
        ("sum", 0, 5),
        ("mean", NAN, 5),
        ("max", -INF, -128),
        ("min", INF, 127),
        ("prod", 1, 6),
    ],
)
def test_a_zero_length_axis(engine, operation, real, code):
    descriptor = Reduce(operation=operation, axes=(1,))
    check(engine, descriptor, [floats([[]])], floats([real]))
    check(engine, descriptor, [codes([[]], scale=0.1)], codes([code], zero_point=5))


@pytest.mark.parametrize(
    "shape", [(2**25,), (2**25, 2)], ids=["innermost", "outermost"]
)
def test_long_float_sums_do_not_drift(engine, shape):
    x = Tensor(np.ones(shape, np.float32))
    check(engine, Reduce(operation="mean", axes=(0,)), [x], floats(np.ones(shape[1:])))


def test_a_mean_does_not_overflow_on_the_way(engine):
    check(engine, Reduce(operation="mean"), [floats([3e38] * 4)], floats(3e38))


def test_quantized_mean(engine):
    x = codes([[2, 0, 0, 0, 0], [7, 0, 0, 0, 0]])
    check(engine, Reduce(operation="mean", axes=(1,)), [x], codes([0, 1]))


def test_an_integer_sum_past_int32_is_exact(engine):
    x = codes([32767] * 70_000, "int16")
    check(engine, Reduce(operation="mean"), [x], codes(32767, "int16"))


@pytest.mark.parametrize(
    ("operation", "values", "expected"),
    [
        ("sum", [2**30, 1, 2], 2**30 + 3),
        ("sum", [2**31 - 1, 1, 0], 2**31 - 1),
        ("mean", [2**31 - 1, 2**31 - 2], 2**31 - 1),
        ("max", [2**30 + 1, 2**30], 2**30 + 1),
        ("prod", [46337, -46339], -46337 * 46339),
    ],
)
def test_plain_int32_keeps_every_bit(engine, operation, values, expected):
    x, y = (codes(v, "int32", scale=None) for v in (values, expected))
    check(engine, Reduce(operation=operation), [x], y)


def test_quantized_data_is_padded_with_its_zero_point(engine):
    descriptor = workloads.SpaceToBatchNd(
        block_shape=(2,), padding=((1, 1),), layout="NHWC"
    )
    x = codes([[[1], [2], [3], [4]]], zero_point=-5)
    expected = codes(np.reshape([-5, 2, 4, 1, 3, -5], (2, 3, 1)), zero_point=-5)
    check(engine, descriptor, [x], expected)


def test_space_to_batch_of_one_block(engine):
    descriptor = workloads.SpaceToBatchNd(block_shape=(2, 2), layout="NHWC")
    x, y = (floats(np.reshape([1, 2, 3, 4], s)) for s in ((1, 2, 2, 1), (4, 1, 1, 1)))
    check(engine, descriptor, [x], y)


@pytest.mark.parametrize("operation", ["max", "min"])
@pytest.mark.parametrize("length", [2, 101])
def test_nan_wins_a_maximum(engine, operation, length):
    x = np.where(np.eye(length), NAN, 1)
    for axis in (0, 1):
        check(
            engine,
            Reduce(operation=operation, axes=(axis,)),
            [floats(x)],
            floats([NAN] * length),
        )
