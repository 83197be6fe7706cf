"""Operators that move, make and find values."""

import numpy as np
import pytest

from benchmarks.tflite_model import Tensor
from importers import blank, check, drawn, fed, fixed, like, operator, refused, run

NUMBERS = ("float32", "int8", "uint8", "int16", "int32", "int64")
ALL = (*NUMBERS, "bool")
both_ways = pytest.mark.parametrize("given", [fixed, fed])


def scalar(x, constant=True):
    return Tensor(x.array.ravel()[1], **x.parameters, constant=constant)


@both_ways
@pytest.mark.parametrize("dtype", ALL)
def test_cutting_and_repeating(dtype, given):
    x = drawn((4, 1, 6), dtype)
    check(operator("SLICE", x, given([1, 0, 2]), given([2, -1, 3])))
    check(operator("SLICE", x, given([1, 0, 2], "int64"), fixed([2, 1, 3], "int64")))
    check(operator("TILE", x, given([2, 3, 1])))
    check(operator("BROADCAST_TO", x, given([2, 4, 5, 6], "int64")))
    check(operator("REVERSE_V2", x, given([-1])))
    check(operator("FILL", given([2, 3]), scalar(x, given is fixed), gives=like(x)))
    check(operator("RANK", x, gives=blank("int32")))


@pytest.mark.parametrize(
    "dtype", ["float32", "int8", "int16", "int32", "int64", "bool"]
)
def test_dynamic_update_slice(dtype):
    x = drawn((4, 3, 6), dtype)
    update = Tensor(drawn((2, 3, 1), dtype).array, **x.parameters)
    for start in fed([1, 0, 4]), fed([-2, 1, 9], "int64"):
        written = operator("DYNAMIC_UPDATE_SLICE", x, update, start)
        check(written, compiled=dtype == "float32")


@pytest.mark.parametrize("dtype", ["float32", "int8", "uint8", "int32", "int64"])
def test_blocks(dtype):
    x = drawn((2, 4, 6, 8), dtype)
    for name in ("SPACE_TO_DEPTH", "DEPTH_TO_SPACE"):
        check(operator(name, x, blockSize=2))


@pytest.mark.parametrize("dtype", ["float32", "uint8", "int16", "int32", "int64"])
def test_reverse_sequence(dtype):
    x, lengths = drawn((5, 2, 3), dtype), fed([5, 0, 3])
    check(operator("REVERSE_SEQUENCE", x, lengths, seqDim=0, batchDim=2))


@pytest.mark.parametrize("dtype", NUMBERS)
def test_diagonals_and_dilation(dtype):
    for shape in (2, 3, 5), (2, 5, 3):
        x = drawn(shape, dtype, zero_point=0)
        diagonal = Tensor(drawn((2, 3), dtype).array, **x.parameters)
        check(operator("MATRIX_SET_DIAG", x, diagonal))
    check(operator("MATRIX_DIAG", diagonal))
    check(operator("DILATE", x, fixed([1, 3, 2]), scalar(x)))


def test_zeros_are_real_zeros():
    x = fed([7, 9], "int8", scale=0.5, zero_point=-3)
    assert run(operator("MATRIX_DIAG", x))[0].tolist() == [[7, -3], [-3, 9]]
    assert run(operator("ZEROS_LIKE", x))[0].tolist() == [-3, -3]


@both_ways
@pytest.mark.parametrize("dtype", ["float32", "int32", "int64"])
def test_values_made_from_numbers(dtype, given):
    check(operator("ZEROS_LIKE", drawn((2, 3), dtype)))
    step = 0.1 if dtype == "float32" else 3
    for numbers in (2, 19, step), (7, -4, -step):
        check(operator("RANGE", *(given(n, dtype) for n in numbers)))
    assert run(operator("RANGE", *[given(5, dtype)] * 3))[0].shape == (0,)
    if dtype != "float32":
        check(operator("BROADCAST_ARGS", given([4, 1, 2], dtype), given([3, 1], dtype)))


@pytest.mark.parametrize("dtype", ALL)
@pytest.mark.parametrize("index", ["int16", "int32", "int64"])
def test_gather(dtype, index):
    x, picks = drawn((2, 5, 4), dtype), fed([[[3, 0]], [[1, 1]]], index)
    check(operator("GATHER", x, picks, axis=1))
    check(operator("GATHER", x, picks, axis=-1, batchDims=-2))
    check(operator("GATHER", x, fixed(1, index), axis=0))
    check(operator("GATHER_ND", x, fed([[[1, 4]], [[0, 2]]], index)))


def test_gather_of_four_bit_weights():
    table = fixed([[-8, 7], [3, 0], [-1, 5]], "int8", bits=4, scale=0.5)
    check(
        operator("GATHER", table, fed([2, 0]), gives=blank("int8", scale=0.5), axis=0)
    )


@pytest.mark.parametrize(
    "dtype", ["float32", "int8", "uint8", "int32", "int64", "bool"]
)
def test_scattering(dtype):
    updates = drawn((3, 4), dtype, zero_point=0)
    updates.array = updates.array // 4 if "8" in dtype else updates.array
    places = fed([[1, 2], [0, 0], [1, 2]])
    check(
        operator("SCATTER_ND", places, updates, fixed([2, 3, 4]), gives=like(updates))
    )
    on, off = scalar(updates), scalar(drawn((2,), dtype), constant=False)
    for axis, index in (-1, "int32"), (1, "int64"):
        hot = fed([[0, 3], [-1, 4]], index), fixed(4), on, off
        check(operator("ONE_HOT", *hot, gives=like(on), axis=axis))


@pytest.mark.parametrize("dtype", ["float32", "int8", "uint8", "int32", "int64"])
def test_sparse_to_dense(dtype):
    values = drawn((3,), dtype)
    for indices, shape, given in [
        ([[1, 2], [0, 0], [1, 2]], [2, 4], values),
        ([4, 0, 2], [6], scalar(values)),
        (3, [5], scalar(values)),
    ]:
        inputs = fed(indices), fixed(shape), given, fed(7, dtype, **values.parameters)
        dense = operator(
            "SPARSE_TO_DENSE", *inputs, gives=like(values), validateIndices=1
        )
        check(dense)


def test_embedding_lookup():
    ids, codes = fed([3, 0, 3]), drawn((4, 2, 3), "int8").array
    for table in [
        drawn((4, 2, 3), constant=True),
        fixed(codes, "int8", scale=0.3),
        fixed(codes.view("uint8"), "uint8", scale=0.3),
        fixed(codes, "int8", scale=[0.1, 0.2, 0.3, 0.7], axis=0),
        fixed(codes >> 4, "int8", scale=[0.1, 0.2, 0.3, 0.7], axis=0, bits=4),
    ]:
        check(operator("EMBEDDING_LOOKUP", ids, table, gives=blank()))
    table = fixed(codes, "int8", scale=0.3)
    check(operator("EMBEDDING_LOOKUP", ids, table, gives=like(table)))


@pytest.mark.parametrize("combiner", [0, 1, 2])
def test_embedding_lookup_sparse(combiner):
    places = fed([[0, 0, 0], [0, 0, 2], [1, 1, 0], [2, 0, 1]])
    weights, table = fed([1, 2.5, 3, 0.5], "float32"), drawn((5, 2, 3), constant=True)
    inputs = fed([4, 1, 0, 1]), places, fixed([3, 2, 4]), weights, table
    name = "EMBEDDING_LOOKUP_SPARSE"
    check(operator(name, *inputs, gives=blank(), combiner=combiner), close=True)


def test_hashtable_lookup():
    inputs = fed([12, -7, 5, 900]), fixed([-7, 0, 12, 900]), drawn((4, 3))
    check(operator("HASHTABLE_LOOKUP", *inputs, gives=[blank(), blank("uint8")]))


@both_ways
@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_segments(dtype, given):
    x, ids = drawn((2, 3, 4), dtype), given([[2, -1, 0], [2, 2, 4]])
    for kind in ("SUM", "PROD", "MAX", "MIN"):
        check(operator(f"UNSORTED_SEGMENT_{kind}", x, ids, given(6)))
    summed = operator("SEGMENT_SUM", drawn((5, 2), dtype), given([0, 0, 1, 2, 2]))
    check(
        summed,
    )


@pytest.mark.parametrize("dtype", NUMBERS)
def test_top_k_and_unique(dtype):
    x = drawn((3, 40), dtype)
    x.array[:, 20:] = x.array[:, :20]
    for k, index in (fixed(5), "int32"), (fed(40, "int16"), "int16"):
        check(operator("TOPK_V2", x, k, gives=[like(x), blank(index)]))
    x.array = np.tile(x.array.ravel(), 2)
    for index, code in ("int32", 2), ("int64", 4):
        check(operator("UNIQUE", x, gives=[like(x), blank(index)], idxOutType=code))


@pytest.mark.parametrize("dtype", ["bool", "float32", "int8", "int32", "int64"])
def test_a_shape_that_depends_on_data_passes_through_later_operators(dtype):
    x = Tensor(drawn((9, 11), "bool").array.astype(dtype))
    found = operator("WHERE", x, gives=blank("int64", (1, 2)))
    taken = operator("GATHER_ND", drawn((9, 11), constant=True), *found.outputs)
    check(found, calls=2)
    check(found, taken, calls=2, compiled=dtype == "bool")


@both_ways
@pytest.mark.parametrize("sigma", [None, 0, 0.4])
def test_non_max_suppression(sigma, given):
    rng = np.random.default_rng(0)
    boxes, scores = fed(rng.random((60, 4)), "float32"), fed(rng.random(60), "float32")
    scores.array = np.round(scores.array * 8) / 8  # As if dequantized, with many ties.
    numbers = [given(n, "float32") for n in (0.3, 0.25, sigma) if n is not None]
    outputs = [blank("int32"), *[blank()] * (sigma is not None), blank("int32")]
    name = f"NON_MAX_SUPPRESSION_V{4 + (sigma is not None)}"
    for most in (5, 70):
        check(operator(name, boxes, scores, given(most), *numbers, gives=outputs))


def test_a_box_with_no_area_is_picked_once():
    boxes, scores = fed([[0, 0, 0, 1], [0, 0, 1, 1]], "f4"), fed([0.9, 0.8], "f4")
    inputs = boxes, scores, fixed(3), fixed(0.5, "f4"), fixed(0, "f4")
    outputs = [blank("int32"), blank("int32")]
    suppression = operator("NON_MAX_SUPPRESSION_V4", *inputs, gives=outputs)
    assert [y.tolist() for y in run(suppression)] == [[0, 1, 0], 2]
    with pytest.raises(AssertionError):
        check(suppression)


def test_bad_parameters_are_refused():
    x = drawn((4, 6))
    refused("do not lead", operator("RANGE", fixed(0), fixed(5), fixed(0)))
    refused("do not lead", operator("RANGE", fixed(0), fixed(5), fixed(-1)))
    refused("over the limit", operator("RANGE", fixed(0), fixed(2**31 - 1), fixed(1)))
    refused("not fit", operator("SLICE", x, fed([0, 0]), fixed([5, 1])))
    refused("in order", operator("SEGMENT_SUM", x, fixed([0, 2, 1, 2])))
    refused("diagonals", operator("MATRIX_SET_DIAG", x, drawn((6,))))
    refused("at least 1", operator("DILATE", x, fixed([0, 1]), fixed(0, "float32")))
