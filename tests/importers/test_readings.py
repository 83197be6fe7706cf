"""Fields and scales that are easily overlooked, read as LiteRT reads them."""

import numpy as np
import pytest
from flatbuffers import flexbuffers
from models.small import assert_like_litert, load, model_of

import opsapi
from benchmarks.tflite_model import Operator
from importers import blank, check, drawn, fed, file_of, fixed, like, operator, run

schema = pytest.importorskip("ai_edge_litert.schema_py_generated")
STRIDES = {"strideW": 1, "strideH": 1}


@pytest.mark.parametrize("name", ["CONV_2D", "TRANSPOSE_CONV"])
def test_sums_of_int16_have_32_bits_by_their_option_even_with_no_bias(name):
    x = drawn((1, 20, 20, 3), "int16", scale=0.01, zero_point=0)
    codes = np.random.default_rng(0).integers(-9, 9, (8, 1, 1, 3))
    weights, y = fixed(codes, "int8", scale=0.1), like(x, scale=0.0173)
    inputs = (
        [x, weights, None] if name == "CONV_2D" else [fixed([1, 20, 20, 8]), weights, x]
    )
    narrow = {"quantizedBiasType": schema.TensorType.INT32}
    layer = operator(name, *inputs, gives=y, **STRIDES, **narrow)
    assert not np.array_equal(
        *run(layer), *run(operator(name, *inputs, gives=y, **STRIDES))
    )
    if name == "CONV_2D":  # LiteRT's needs a bias.
        zeros = fixed(np.zeros(8), scale=0.001)
        check(biased := operator(name, x, weights, zeros, gives=y, **STRIDES, **narrow))
        assert np.array_equal(*run(layer), *run(biased))
    else:
        check(layer)


@pytest.mark.parametrize("name", ["MUL", "DIV", "FLOOR_DIV", "SQUARED_DIFFERENCE"])
def test_int32_are_whole_numbers_whatever_their_scale(name):
    a, b = fed([40, -7, 23], scale=0.37), fed([3, 2, -5])
    check(operator(name, a, b, gives=blank("int32", scale=0.2)))


def test_an_int32_output_keeps_its_scale():
    x = fed([[40, -7], [23, 1]], scale=0.37)
    layer = operator("SUM", x, fixed([0]), gives=blank("int32", scale=0.5))
    check(layer)
    assert load(file_of(layer)).outputs[0].scale == 0.5


def test_int16_are_joined_as_codes_whatever_their_scales():
    parts = (fed([100 * k, -7], "int16", scale=0.1 * k) for k in (1, 2))
    check(operator("CONCATENATION", *parts, gives=blank("int16", scale=0.3), axis=0))


def test_scalars_are_joined_into_a_vector():
    check(operator("CONCATENATION", fixed(3), fixed(4), axis=0))


def test_a_slice_by_lengths_is_built_once_wherever_it_begins():
    x, ones = drawn((9, 5)), fixed([1, 1])
    layer = operator("STRIDED_SLICE", x, fed([0, 0]), fixed([3, 2]), ones, offset=True)
    model = model_of(layer)
    assert load(model).outputs[0].shape == (3, 2)
    assert_like_litert(model, *([x.array, np.int32(k)] for k in ([6, 1], [-4, -2])))


def _difference(shape, has_rank):
    """A model of two inputs, of which the first has an empty shape."""
    model = model_of(Operator("SUB", [blank(), blank(shape=shape)], [blank()]))
    model.subgraphs[0].tensors[1].hasRank = has_rank
    return model


@pytest.mark.parametrize("shape, has_rank", [((3,), True), ((), True), ((), False)])
def test_an_input_of_unknown_rank_takes_any(shape, has_rank):
    model, other = _difference(shape, has_rank), np.ones(shape, "float32")
    for size in (), (3,), (2, 4, 3):
        assert_like_litert(model, [drawn(size).array, other])


def test_a_scalar_is_one_by_has_rank_or_in_an_old_file():
    new, old = _difference((3,), True), _difference((3,), False)
    new.subgraphs[0].tensors[0].hasRank = True
    for model in new, old:
        with pytest.raises(opsapi.ArgumentError, match=r"must have shape \(\)"):
            load(model).execute(*np.ones((2, 3), "float32"))


def test_a_complex_input_may_have_open_dimensions():
    model = model_of(operator("REAL", blank("complex64", (2, 1)), gives=blank()))
    model.subgraphs[0].tensors[0].shapeSignature = [2, -1]
    parts = drawn((2, 5, 2)).array
    assert np.array_equal(load(model).execute(parts)[0], parts[..., 0])


def test_options_of_a_newer_schema_are_refused_where_there_were_none():
    model = model_of(operator("NEG", blank()))
    (stored,) = model.subgraphs[0].operators
    stored.builtinOptionsType = schema.BuiltinOptions.NegOptions
    stored.builtinOptions = schema.NegOptionsT()
    assert load(model).execute(np.float32(2))[0] == -2
    stored.builtinOptions = schema.SoftmaxOptionsT(beta=1)  # A table with a field.
    with pytest.raises(opsapi.ModelError, match="NEG with options from a newer schema"):
        load(model)


def test_compressed_weights_are_refused():
    model = model_of(operator("NEG", fixed([1.0], "float32")))
    model.metadata = [schema.MetadataT(name="COMPRESSION_METADATA")]
    with pytest.raises(opsapi.ModelError, match="compressed for TensorFlow Lite Micro"):
        load(model)


def _with_options(data):
    """Load a custom operator, and return the options that its maker is given."""
    found = {}

    def make(**options):
        found.update(options)
        return opsapi.workloads.ElementwiseUnary(operation="neg")

    layer = Operator("Mine", [blank(shape=(2,))], [blank()], struct=bytes(data))
    load(model_of(layer), custom={"Mine": make})
    return found


def test_custom_options_may_nest():
    options = {"a": [1, [2.5, "x"], {"b": None, "c": True}], "d": b"raw", "e": []}
    assert _with_options(flexbuffers.Dumps(options)) == options


def test_custom_options_that_unfold_without_end_are_refused():
    builder = flexbuffers.Builder()
    with builder.Map(), builder.Vector("bomb"):
        builder.String("leaf")
        for _ in range(40):
            last = builder.LastValue
            with builder.Vector():
                builder.ReuseValue(last)
                builder.ReuseValue(last)
    with pytest.raises(opsapi.ModelError, match="not a FlexBuffers map"):
        _with_options(builder.Finish())
