"""Activations, conversions, sums and products."""

import numpy as np
import pytest

from importers import blank, check, drawn, fed, fixed, like, operator, refused, run

CODES = ("int8", "uint8", "int16")
PLAIN = ("bool", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64")
SAME, VALID, RELU6 = 0, 1, 3


def each(table):
    return [(name, dtype) for name, dtypes in table.items() for dtype in dtypes]


ACTIVATIONS = {
    "RELU": ("float32", *CODES),
    "RELU6": ("float32", *CODES),
    "RELU_N1_TO_1": ("float32", "int8", "uint8"),
    "RELU_0_TO_1": ("float32", "int8", "uint8"),
    "HARD_SWISH": ("float32", "int8", "uint8"),
    "ELU": ("float32", "int8"),
    "COS": ("float32",),
    "ROUND": ("float32",),
    "SIGN": ("float32", "float64", "int32"),
}


@pytest.mark.parametrize(("name", "dtype"), each(ACTIVATIONS))
def test_functions_of_one_value(name, dtype):
    x, y = drawn((3, 100), dtype, spread=8), drawn((), dtype, seed=1)
    if dtype == "float32":
        x.array[0, :6] = [0, 0.5, 1.5, -2.5, 6, -1]
    check(operator(name, x, gives=y), close=True)


@pytest.mark.parametrize("dtype", ["float32", *CODES])
def test_activations_with_options(dtype):
    x, y = drawn((3, 100), dtype), drawn((), dtype, seed=1)
    for alpha in (0.2, -1.5):
        check(operator("LEAKY_RELU", x, gives=y, alpha=alpha))
    for approximate in (False, True):
        check(operator("GELU", x, gives=y, approximate=approximate), close=True)


@pytest.mark.parametrize("dtype", ["float32", "int8", "uint8"])
@pytest.mark.parametrize("shape", [(11,), (2, 3, 4, 11)])
def test_normalizations(dtype, shape):
    x, middle = drawn(shape, dtype), 128 * (dtype == "uint8")
    logs, units = (
        like(x, scale=x.scale and scale, zero_point=middle + zero_point)
        for scale, zero_point in [(1 / 16, 127), (1 / 128, 0)]
    )
    check(operator("LOG_SOFTMAX", x, gives=logs), close=True)
    check(operator("L2_NORMALIZATION", x, gives=units), close=True)


def test_local_response_normalization_and_fake_quant():
    x, options = drawn((2, 3, 4, 11)), {"bias": 1.5, "alpha": 0.3, "beta": 0.6}
    normalized = operator("LOCAL_RESPONSE_NORMALIZATION", x, radius=2, **options)
    check(normalized, runtime="optimized", close=True)
    with pytest.raises(AssertionError):  # The reference's window is one short.
        check(normalized, close=True)
    check(operator("FAKE_QUANT", x, min=-1.1, max=2.0, numBits=5))


@pytest.mark.parametrize("source", [*PLAIN, "float16", "float32", "float64"])
def test_cast(source):
    x = drawn((2, 9), source)
    if source.startswith("float"):
        x.array = np.abs(x.array) * 9
    for dtype in (*PLAIN, "float32", "float64"):
        check(operator("CAST", x, gives=blank(dtype)))


def test_cast_of_four_bit_weights():
    x = fixed([[-8, 7, 3], [0, -1, 5]], "int8", bits=4)
    check(operator("CAST", x, gives=blank()))


@pytest.mark.parametrize("dtype", ["int32", "uint32", "uint8", "int16", "int64"])
def test_bitcast(dtype):
    check(operator("BITCAST", drawn((3, 2)), gives=blank(dtype)), compiled=True)


BINARY = {
    "FLOOR_MOD": ("float32", "int8", "int16", "int32", "int64"),
    "BITWISE_XOR": PLAIN[1:-1],
    "RIGHT_SHIFT": PLAIN[1:-1],
    "ATAN2": ("float32", "float64"),
}


@pytest.mark.parametrize(("name", "dtype"), each(BINARY))
def test_functions_of_two_values(name, dtype):
    a = drawn((3, 8), dtype, scale=None)
    b = fed(np.array([1, -3, 7, 40, 2, -1, 15, 5]).astype(dtype), dtype)
    if name == "ATAN2":
        b = drawn((3, 8), dtype, seed=1)
    check(operator(name, a, b), close=name == "ATAN2")


@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_add_n(dtype):
    check(operator("ADD_N", *(drawn((2, 5), dtype, k) for k in range(4))), close=True)


@pytest.mark.parametrize("dtype", ["float32", "int32", "int64"])
@pytest.mark.parametrize(("exclusive", "reverse"), [(0, 0), (0, 1), (1, 0), (1, 1)])
def test_cumsum(dtype, exclusive, reverse):
    x, options = drawn((2, 5, 3), dtype), {"exclusive": exclusive, "reverse": reverse}
    check(operator("CUMSUM", x, fixed(-2), **options), close=True)


@pytest.mark.parametrize("name", ["REDUCE_ANY", "REDUCE_ALL"])
def test_any_and_all(name):
    x = drawn((7, 2, 5, 2), "bool")
    check(operator(name, x, fixed([1, -1, 1]), keepDims=True))
    check(operator(name, x, fed([1]), keepDims=False))


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32", "int64"])
def test_bucketize(dtype):
    x = fed([[-9, -1, 0], [2, 3, np.nan if "f" in dtype else 9]], dtype)
    bounds = [-1.0, 0.5, 2.0, 2.0]
    check(operator("BUCKETIZE", x, gives=blank("int32"), boundaries=bounds))


def weights_for(dtype, shape):
    """Draw constant weights that suit an input's type. "hybrid" is float32's."""
    kind = dtype if dtype in ("float32", "uint8") else "int8"
    symmetric = {"zero_point": 0} if kind == "int8" else {}
    weights = drawn(shape, kind, seed=2, spread=0.5, constant=True, **symmetric)
    if kind == "int8":
        weights.array = np.maximum(weights.array, -127)
    return weights


@pytest.mark.parametrize("dtype", ["float32", "int8", "int16", "hybrid"])
@pytest.mark.parametrize(("adj_x", "adj_y"), [(0, 0), (1, 0), (0, 1)])
def test_batch_matmul(dtype, adj_x, adj_y):
    kind = "float32" if dtype == "hybrid" else dtype
    x = drawn((2, 1, 7, 3) if adj_x else (2, 1, 3, 7), kind)
    shape = (4, 5, 7) if adj_y else (4, 7, 5)
    y = weights_for(dtype, shape) if dtype == "hybrid" else drawn(shape, kind)
    options = {"adjX": adj_x, "adjY": adj_y, "asymmetricQuantizeInputs": adj_y}
    output = drawn((), kind, spread=30)
    check(operator("BATCH_MATMUL", x, y, gives=output, **options), close=True)


def test_batch_matmul_into_int32():
    x, y = drawn((2, 3, 7), "int8"), drawn((2, 7, 5), "int8")
    for scale in (None, 0.001):
        output = blank("int32", scale=scale)
        check(operator("BATCH_MATMUL", x, y, gives=output, adjX=False))


@pytest.mark.parametrize("dtype", ["float32", *CODES, "hybrid"])
@pytest.mark.parametrize(("padding", "size"), [(SAME, (7, 15)), (VALID, (10, 14))])
def test_transpose_conv(dtype, padding, size):
    kind = "float32" if dtype == "hybrid" else dtype
    x, weights = drawn((2, 4, 5, 3), kind), weights_for(dtype, (6, 3, 2, 3))
    wide = {"int16": "int64", "float32": "float32"}.get(kind, "int32")
    bias = drawn((6,), wide, constant=True)
    bias.scale = x.scale and x.scale * weights.scale
    options = {"padding": padding, "strideH": 2, "strideW": 3}
    for extra, activation in ([bias], RELU6), ([], 0):
        inputs = fixed([2, *size, 6]), weights, x, *extra
        options["fusedActivationFunction"] = activation
        y = drawn((), kind, spread=9)
        check(operator("TRANSPOSE_CONV", *inputs, gives=y, **options), close=True)


def test_a_computed_output_shape_keeps_a_transposed_convolution_from_xnnpack():
    x, weights = drawn((1, 20, 20, 3), "int8"), weights_for("int8", (8, 2, 2, 3))
    shape = operator("ADD", fixed([1, 40, 40, 0]), fixed([0, 0, 0, 8]))
    y, results = drawn((1, 40, 40, 8), "int8", spread=2), []
    for before, sizes in ([shape], *shape.outputs), ([], fixed(y.array.shape)):
        layer = operator(
            "TRANSPOSE_CONV", sizes, weights, x, gives=y, strideH=2, strideW=2
        )
        results += run(*before, layer, arithmetic="xnnpack")
    assert np.array_equal(results[0], run(layer)[0])
    assert not np.array_equal(*results)


GEOMETRY = {"strideD": 2, "strideH": 1, "strideW": 3, "dilationHFactor": 2}


@pytest.mark.parametrize(("padding", "small"), [(SAME, (4, 6, 3)), (VALID, (3, 4, 3))])
def test_three_dimensions(padding, small):
    x, weights = drawn((2, 7, 6, 9, 4)), drawn((3, 2, 2, 4, 5), constant=True)
    options = GEOMETRY | {"padding": padding, "fusedActivationFunction": RELU6}
    for bias in drawn((5,), constant=True), None:
        check(operator("CONV_3D", x, weights, bias, **options), close=True)
    inputs = fixed(x.array.shape), weights, drawn((2, *small, 5)), drawn((4,))
    transposed = operator("CONV_3D_TRANSPOSE", *inputs, gives=blank(), **options)
    check(transposed, close=True, compiled=True)


def test_what_cannot_be_honoured_is_refused():
    x, codes = drawn((1, 2, 2, 3)), drawn((2, 3), "int8")
    levels = {"min": -1, "max": 1, "numBits": 8}
    refused("narrow_range", operator("FAKE_QUANT", x, narrowRange=True, **levels))
    refused("activation", operator("L2_NORMALIZATION", x, fusedActivationFunction=1))
    refused("no quantized form", operator("ADD_N", codes, codes))
    refused("no quantized form", operator("CUMSUM", codes, fixed(0)))
    refused("one shape", operator("ADD_N", x, drawn((3,))))
    unsorted = operator("BUCKETIZE", x, gives=blank("int32"), boundaries=[2.0, 1.0])
    refused("in order", unsorted)
    inputs = fixed([1, 4, 4, 9]), drawn((5, 2, 2, 3)), x
    wrong = operator("TRANSPOSE_CONV", *inputs, gives=blank(), strideH=2, strideW=2)
    refused("5 channels", wrong)


def test_a_negative_float_saturates_into_an_unsigned_type():
    (y,) = run(operator("CAST", fed([-3.5, 300], "float32"), gives=blank("uint8")))
    assert y.tolist() == [0, 255]
