"""The ways in which a .tflite file can hold operators and tensors."""

import itertools

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from numpy.testing import assert_array_equal

from benchmarks.tflite_model import Operator, pack
from models.small import (
    assert_like_litert,
    binary,
    constant,
    dense,
    load,
    model_of,
    tensor,
)
from opsapi import ModelError
from opsapi.formats.tflite import container, tensors

RNG = np.random.default_rng(0)
X = RNG.normal(size=(2, 8)).astype("float32")
CODES = RNG.integers(-8, 8, (6, 8), "int8")


@pytest.mark.parametrize("old, new", [(18, 0), (0, 18), (18, 18)])
def test_either_field_names_an_operator(old, new):
    model = model_of(binary("MUL", tensor((2,)), constant([3, 4], "f4"), tensor((2,))))
    code = model.operatorCodes[0]
    code.deprecatedBuiltinCode, code.builtinCode = old, new
    assert load(model).execute(np.float32([2, 5]))[0].tolist() == [6, 20]


@pytest.mark.parametrize("misalignment", [0, 1])
def test_weights_past_the_flatbuffer(misalignment):
    weights = np.float32(CODES)
    model = dense(constant(weights))
    start = 4096 + misalignment
    model.buffers[1] = schema.BufferT(offset=start, size=weights.nbytes)
    data = pack(model).ljust(start, b"\0") + weights.tobytes()

    assert_array_equal(load(data).execute(np.sign(X))[0], np.sign(X) @ weights.T)
    with pytest.raises(ModelError, match="truncated"):
        load(data[:-1])


def test_weights_are_not_copied():
    data = pack(dense(constant(CODES, "float32")))
    entry = container.parse(data).subgraphs[0].tensors[1]
    array = tensors.values(entry, tensors.described(entry))
    assert np.shares_memory(array, np.frombuffer(data, "uint8"))


def test_float16_weights():
    half, weights = constant(RNG.normal(size=(2, 8)), "float16"), tensor((2, 8))
    decode = Operator("DEQUANTIZE", [half], [weights])
    add = binary("ADD", tensor((2, 8)), weights, tensor((2, 8)))
    assert_like_litert(model_of(decode, add), [X])


@pytest.mark.parametrize("shape", [(6, 8), (3, 5)])
def test_int4_weights(shape):
    weights = constant(CODES[: shape[0], : shape[1]], None, 0.1, bits=4)
    x, y = tensor((2, shape[1]), "int8", 0.5, 3), tensor((2, shape[0]), "int8", 0.9, -1)
    codes = RNG.integers(-128, 128, x.array.shape, "int8")
    assert_like_litert(dense(weights, x, y), [codes])


@pytest.mark.parametrize(
    "kind, expected",
    [("INT2", [-1, -2, 1, 0, 1]), ("INT4", [-5, 1, 1]), ("UINT4", [11, 1, 1])],
)
def test_packed_values_start_at_the_lowest_bits(kind, expected):
    packed = constant(expected, "int8", 0.5, kind=kind)
    model = model_of(Operator("DEQUANTIZE", [packed], [tensor(len(expected))]))
    model.buffers[1].data = np.uint8([0b00011011, 0b01])
    assert (2 * load(model).execute()[0]).tolist() == expected


def test_old_dynamic_range_weights_are_int8_labelled_as_uint8():
    assert_like_litert(dense(constant(CODES.view("uint8"), None, 0.1)), [X])


def _level(size=0, segments=None, indices=None):
    if segments is None:
        return schema.DimensionMetadataT(denseSize=size)
    level = schema.DimensionMetadataT(format=schema.DimensionType.SPARSE_CSR)
    level.arraySegmentsType = schema.SparseIndexVector.Int32Vector
    level.arrayIndicesType = schema.SparseIndexVector.Uint8Vector
    level.arraySegments = schema.Int32VectorT(segments)
    level.arrayIndices = schema.Uint8VectorT(indices)
    return level


def make_sparse(model, index, matrix, block, order=(0, 1)):
    """Store a matrix as compressed rows, or columns, of blocks."""
    (rows, columns), (height, width) = matrix.shape, block
    blocks = matrix.reshape(rows // height, height, columns // width, width)
    blocks = blocks.transpose(2 * order[0], 2 * order[1], 1, 3)
    full = blocks.any(axis=(2, 3))
    segments = [0, *itertools.accumulate(full.sum(axis=1).tolist())]
    mapped = [axis for axis in (0, 1) if block[axis] > 1]
    entry = model.subgraphs[0].tensors[index]
    entry.sparsity = schema.SparsityParametersT(
        traversalOrder=[*order, *range(2, 2 + len(mapped))],
        blockMap=mapped,
        dimMetadata=[
            _level(len(full)),
            _level(0, segments, np.nonzero(full)[1].tolist()),
            *(_level(block[axis]) for axis in mapped),
        ],
    )
    model.buffers[entry.buffer].data = blocks[full].ravel().view("uint8")
    return model


def thinned(dtype):
    keep = np.kron([[1, 0], [0, 0], [1, 1]], np.ones((2, 4))) * (CODES % 3 > 0)
    return (CODES * keep).astype(dtype)


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
@pytest.mark.parametrize("block", [(1, 1), (1, 4), (2, 1), (2, 4)])
@pytest.mark.parametrize("dtype", ["float32", "float16", "int8"])
def test_sparse_tensors_unfold(dtype, block, order):
    matrix = thinned(dtype)
    model = model_of(Operator("DENSIFY", [constant(matrix)], [tensor((6, 8), dtype)]))
    (actual,) = assert_like_litert(make_sparse(model, 0, matrix, block, order), [])
    assert_array_equal(actual, matrix)


@pytest.mark.parametrize("block", [(1, 1), (1, 4)])
def test_sparse_weights_need_no_densify(block):
    matrix = thinned("float32")
    assert_like_litert(make_sparse(dense(constant(matrix)), 1, matrix, block), [X])


@pytest.mark.parametrize("runtime", ["litert", "xnnpack"])
@pytest.mark.parametrize("dtype", ["int8", "float32"])
@pytest.mark.parametrize("scale", [2.0**-6, np.linspace(0.01, 0.02, 32)])
def test_sparse_int8_weights_have_kernels_of_their_own(scale, dtype, runtime):
    rng = np.random.default_rng(0)
    keep = np.kron(rng.random((32, 4)) < 0.5, np.ones((1, 16), bool))
    matrix = rng.integers(-127, 128, (32, 64), "int8") * keep
    codings = [(0.5, 3), (4, -1)] if dtype == "int8" else [(), ()]
    x, y = tensor((500, 64), dtype, *codings[0]), tensor((500, 32), dtype, *codings[1])
    model = dense(constant(matrix, None, scale, axis=0), x, y)
    inputs = [rng.normal(0, 5, x.array.shape).astype(dtype)]
    assert_like_litert(make_sparse(model, 1, matrix, (1, 16)), inputs, runtime=runtime)


def test_sparse_indices_are_checked():
    matrix = thinned("float32")
    model = make_sparse(dense(constant(matrix)), 1, matrix, (1, 4))
    model.subgraphs[0].tensors[1].sparsity.dimMetadata[1].arrayIndices.values[0] = 2
    with pytest.raises(
        ModelError, match=r"tensor 1 .* sparse indices are out of range"
    ):
        load(model)


def _blockwise(model, weights):
    weights.quantization.detailsType = schema.QuantizationDetails.BlockwiseQuantization
    weights.quantization.details = schema.BlockwiseQuantizationT(0, -1, 4)


def _multi_axis(model, weights):
    weights.quantization.detailsType = schema.QuantizationDetails.MultiAxisQuantization
    weights.quantization.details = schema.MultiAxisQuantizationT(0, -1, 0, [0, 1])


def _external(model, weights):
    weights.externalBuffer = 1


def _newer_option(model, weights):
    model.subgraphs[0].operators[0].builtinOptions.quantSpec = [1]


def _float8(model, weights):
    weights.type = schema.TensorType.FLOAT8_E5M2


def _int4_input(model, weights):
    model.subgraphs[0].tensors[0].type = schema.TensorType.INT4


@pytest.mark.parametrize(
    "change, message",
    [
        (_blockwise, "blockwise quantization"),
        (_multi_axis, "multi-axis quantization"),
        (_external, "weights in an external file"),
        (_newer_option, "FULLY_CONNECTED with options from a newer schema"),
        (_float8, "FLOAT8_E5M2"),
        (_int4_input, "INT4 other than in weights"),
    ],
)
def test_what_is_not_read_is_refused_by_name(change, message):
    model = dense(constant(CODES, None, 0.1))
    change(model, model.subgraphs[0].tensors[1])
    with pytest.raises(ModelError, match=message):
        load(model)


def integer_layer(weight_scales, bias_scales):
    weights = constant(CODES, None, weight_scales, axis=0)
    bias = constant(RNG.integers(-900, 900, 6), "int32", bias_scales, axis=0)
    x, y = tensor((2, 8), "int8", 0.5, 3), tensor((2, 6), "int8", 2, -1)
    return dense(weights, x, y, bias), [RNG.integers(-128, 128, (2, 8), "int8")]


def test_a_bias_counts_in_steps_of_the_sum_whatever_its_scale():
    assert_like_litert(*integer_layer(0.1, 0.051))


def test_a_dead_channel_may_have_a_scale_of_zero():
    scales = np.float32([0.1, 0, 1e-42, 0.2, 0.1, 0.3])
    assert_like_litert(*integer_layer(scales, scales / 2))


def test_int16_that_was_always_zero_has_a_scale_of_zero():
    """The converter writes this for the first state of an unrolled recurrence."""
    state, x = constant([0] * 4, "int16", 0.0), tensor((4,), "int16", 0.01)
    product = binary("MUL", state, x, tensor((4,), "int16", 3e-43))
    total = binary("ADD", x, *product.outputs, tensor((4,), "int16", 0.02))
    assert_like_litert(model_of(product, total), [np.int16([-900, 7, 0, 31000])])


def test_a_bias_may_name_the_axis_of_its_weights():
    model, inputs = integer_layer(np.arange(1, 7) / 50, np.arange(1, 7) / 100)
    (expected,) = assert_like_litert(model, inputs)
    model.subgraphs[0].tensors[2].quantization.quantizedDimension = 3
    assert_array_equal(load(model).execute(*inputs)[0], expected)


def test_scales_that_mean_nothing_are_ignored():
    floats = tensor((2, 8), "float32", 0.5, 7)
    sizes = constant([4, 4], "int32", 0.0)
    assert_like_litert(model_of(binary("RESHAPE", floats, sizes, tensor((4, 4)))), [X])
