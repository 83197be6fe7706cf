"""Dynamic slices, bit casts and SVDF, against their definitions."""

import numpy as np
import pytest
from helpers import assert_same_bits, execute

from benchmarks.layer import Layer
from benchmarks.tflite_model import Tensor
from opsapi import DescriptorError, TensorInfo, Workload, ops, workloads
from opsapi.testing import from_numpy, to_numpy

X = np.arange(5 * 4 * 7, dtype="int8").reshape(5, 4, 7)


@pytest.mark.parametrize("size", [(2, 4, 1), (5, 4, 7), (3, 0, 2)])
def test_a_box_is_moved_back_inside(xp, size):
    update = -np.arange(np.prod(size), dtype="int8").reshape(size)
    for start in np.int32([[1, 0, 4], [-3, 2, 2**31 - 1]]):
        first = np.clip(start, 0, np.subtract(X.shape, size))
        box, expected = tuple(map(slice, first, first + size)), X.copy()
        expected[box] = update
        x, new, corner = (from_numpy(a, xp) for a in (X, update, start))
        assert_same_bits(to_numpy(ops.dynamic_slice(x, corner, size=size)), X[box])
        actual = ops.dynamic_update_slice(x, update=new, start=corner)
        assert_same_bits(to_numpy(actual), expected)


def test_an_update_is_requantized(everywhere):
    x, update = Tensor(np.int8([1, 2, 3, 4]), 2.0), Tensor(np.int8([9, 21]), 1.0, 1)
    layer = Layer(workloads.DynamicUpdateSlice(), [x, update, Tensor(np.int32([1]))])
    assert execute(layer, everywhere)[0].tolist() == [1, 4, 10, 4]


@pytest.mark.parametrize(
    ("source", "dtype", "shape"),
    [("f4", "int32", (6, 2)), ("f4", "uint8", (6, 2, 4)), ("i2", "float32", (6,))],
)
def test_bitcast_keeps_the_bytes(everywhere, source, dtype, shape):
    x = np.random.default_rng(0).normal(0, 3000, (6, 2)).astype(source)
    x[:, 1] = np.abs(x[:, 1]) + 128  # As a float's upper half, neither NaN nor tiny.
    (y,) = execute(Layer(workloads.BitCast(dtype=dtype), [Tensor(x)]), everywhere)
    assert (y.dtype, y.shape, y.tobytes()) == (dtype, shape, x.tobytes())


def test_svdf_is_a_filter_over_the_last_inputs(xp):
    rng = np.random.default_rng(0)
    xs, features, times, bias = (
        rng.integers(-9, 9, shape).astype("f4")
        for shape in [(5, 2, 7), (6, 7), (6, 4), (3,)]
    )
    state = from_numpy(np.zeros((2, 24), "f4"), xp)
    weights = {"feature_weights": features, "time_weights": times, "bias": bias}
    weights = {name: from_numpy(w, xp) for name, w in weights.items()}
    for x in xs:
        y, state = ops.svdf(from_numpy(x, xp), state=state, rank=2, **weights)
    sums = np.einsum("tbi,fi,ft->bf", xs[-4:], features, times)
    assert_same_bits(to_numpy(y), sums.reshape(2, 3, 2).sum(-1) + bias)


def floats(*shapes):
    return [TensorInfo(shape, "float32") for shape in shapes]


START = TensorInfo((2,), "int32")


@pytest.mark.parametrize(
    ("descriptor", "inputs", "message"),
    [
        (workloads.DynamicSlice(size=(3, 1)), [*floats((2, 2)), START], "not fit"),
        (workloads.DynamicSlice(size=(1,)), [*floats((2,)), START], "for each axis"),
        (workloads.DynamicUpdateSlice(), [*floats((2, 2), (2,)), START], "not fit"),
        (workloads.BitCast(dtype="int64"), floats((3,)), "last axis of the 2 parts"),
        (workloads.BitCast(dtype="bool"), floats((3,)), "no defined bits"),
        (workloads.Svdf(rank=2), floats((1, 2), (1, 12), (3, 2), (3, 4)), "divide"),
        (workloads.Svdf(rank=1), floats((1, 2), (1, 11), (3, 2), (3, 4)), "state"),
        (workloads.Svdf(rank=1), floats((2,), (1, 12), (3, 2), (3, 4)), "batch, in"),
    ],
)
def test_mistakes_are_named(descriptor, inputs, message):
    with pytest.raises(DescriptorError, match=message):
        Workload(descriptor, inputs)
