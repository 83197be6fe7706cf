"""Activations, unary and binary operators, comparisons and conversions."""

import math
from fractions import Fraction
from operator import add, mul, sub

import numpy as np
import pytest
from differential.pointwise import codes
from helpers import (
    BFLOAT16,
    assert_same_as_numpy,
    assert_same_bits,
    assert_within_steps,
    execute,
)

from benchmarks.layer import Layer, described, random_tensor
from benchmarks.operators.elementwise import ACTIVATIONS, BINARY, COMPARISONS, UNARY
from benchmarks.tflite_model import Tensor
from opsapi import Arithmetic, OpsapiError, TensorInfo, Workload, ops, quant
from opsapi.arrays.special import erf
from opsapi.quant.profiles.family import PROFILES
from opsapi.testing import from_numpy, to_numpy
from opsapi.workloads import (
    Activation,
    Cast,
    Comparison,
    ElementwiseBinary,
    ElementwiseUnary,
    FakeQuantization,
    LogicalBinary,
    Prelu,
    Quantize,
)

INF, NAN = math.inf, math.nan
OF_ONE = {
    **{k: Activation(function=k, **v[0]) for k, v in ACTIVATIONS.items()},
    **{name: ElementwiseUnary(operation=name) for name in UNARY},
    "gelu_tanh": Activation(function="gelu", approximate=True),
    "scaled_tanh": Activation(function="tanh", gain=1.7, input_gain=0.6),
    "scaled_elu": Activation(function="elu", alpha=0.3),
    "negative_slope": Activation(function="leaky_relu", alpha=-0.3),
}
OF_TWO = {
    **{name: ElementwiseBinary(operation=name) for name in BINARY},
    **{name: Comparison(operation=name) for name in COMPARISONS},
    "prelu": Prelu(),
}
EVERY = OF_ONE | OF_TWO


def in_torch(name, *arrays):
    """Compute in float64."""
    torch = pytest.importorskip("torch")
    functional = torch.nn.functional
    composed = {
        "linear": lambda x: 1.5 * x + 0.25,
        "gelu_tanh": lambda x: functional.gelu(x, approximate="tanh"),
        "scaled_tanh": lambda x: 1.7 * torch.tanh(0.6 * x),
        "scaled_elu": lambda x: functional.elu(x, 0.3),
        "negative_slope": lambda x: functional.leaky_relu(x, -0.3),
        "squared_difference": lambda a, b: (a - b) ** 2,
        "prelu": lambda x, alpha: torch.where(x < 0, alpha * x, x),
    }
    names = {k: v[1] for k, v in ACTIVATIONS.items()}
    spelled = (names | {k: v[0] for k, v in (BINARY | COMPARISONS).items()}).get(name)
    module = torch if hasattr(torch, spelled or name) else functional
    function = composed.get(name) or getattr(module, spelled or name)
    return function(*(torch.from_numpy(x.astype("f8")) for x in arrays)).numpy()


def operands(name, dtype, seed=0):
    rng = np.random.default_rng(seed)
    shapes = [(3, 5, 19), (5, 1)][: 2 if name in OF_TWO else 1]
    return [random_tensor(rng, shape, dtype) for shape in shapes]


def quantized(name, dtype, seed=0):
    inputs = operands(name, dtype, seed)
    y = random_tensor(np.random.default_rng(seed + 1), (3, 5, 19), dtype)
    if name in ("sigmoid", "tanh") and dtype != "uint8":
        y.scale = 2.0 ** -(15 if dtype == "int16" else 8 if name == "sigmoid" else 7)
        y.zero_point = -128 * ((name, dtype) == ("sigmoid", "int8"))
    return Layer(EVERY[name], inputs, None if name in COMPARISONS else [y])


def check(backend, descriptor, inputs, expected, profile="armnn"):
    (y,) = execute(Layer(descriptor, inputs, [expected]), backend, profile)
    assert_same_bits(y, expected.array)


@pytest.mark.parametrize("name", EVERY)
def test_floats_agree_with_torch(name, everywhere):
    inputs = operands(name, "float32")
    expected = in_torch(name, *(x.array for x in inputs))
    (y,) = execute(Layer(EVERY[name], inputs), everywhere)
    # 4 ulp for a transcendental function, and as much for the steps around it. These
    # three subtract nearly equal terms, so their error is relative to the input.
    cancels = name in ("linear", "gelu", "gelu_tanh")
    np.testing.assert_allclose(y, expected, rtol=8 * 2**-23, atol=cancels * 2**-21)


@pytest.mark.parametrize("dtype", ["float16", BFLOAT16])
def test_halves_compute_in_float32_and_round_once(dtype):
    for name, descriptor in OF_ONE.items() | OF_TWO.items():
        inputs = operands(name, dtype)
        wide = [Tensor(x.array.astype("f4")) for x in inputs]
        (y,), (expected,) = (
            execute(Layer(descriptor, x), "numpy") for x in (inputs, wide)
        )
        with np.errstate(over="ignore"):
            assert_same_bits(y, expected.astype(y.dtype))


@pytest.mark.parametrize("backend", ["numpy", "cpu"])
@pytest.mark.parametrize(
    ("function", "expected"),
    [
        ("sigmoid", [0, 0, 1, 1]),
        ("softplus", [0, 0, 200, INF]),
        ("relu", [0, 0, 200, INF]),
        ("hard_swish", [0, 0, 200, INF]),
        ("gelu", [0, 0, 200, INF]),
        ("gelu_tanh", [0, 0, 200, INF]),
        ("elu", [-1, -1, 200, INF]),
    ],
)
def test_limits_and_nan(function, expected, backend):
    x = Tensor(np.float32([-INF, -200, 200, INF, NAN]))
    (y,) = execute(Layer(OF_ONE[function], [x]), backend)
    np.testing.assert_array_equal(y, [*expected, NAN])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_erf_is_within_four_ulp(dtype):
    sizes = np.concatenate([np.linspace(0, 7, 20001), np.geomspace(1e-30, 1, 500)])
    x = np.concatenate([sizes, -sizes, [INF, -INF, NAN]]).astype(dtype)
    assert_within_steps(erf(x), np.array(list(map(math.erf, x)), dtype), 4)


def test_functions_follow_their_library(xp):
    x = np.float32([[-1.5, 0.25, 2], [0.5, -3, 7]])
    calls = [
        *(ops.sigmoid, ops.tanh, ops.relu, ops.softplus, ops.elu, ops.square),
        *(ops.hard_swish, ops.gelu, ops.fake_quantize),
        lambda x: ops.affine(x, gain=2, offset=1),
        lambda x: ops.bounded_relu(x, upper=1),
        lambda x: ops.leaky_relu(x, alpha=0.1),
        lambda x: ops.unary(x, operation="ceil"),
        lambda x: ops.binary(x, 2, operation="floor_div"),
        lambda x: ops.binary(ops.cast(x, dtype="int32"), 2, operation="div"),
        lambda x: ops.logical(
            ops.compare(x, 0, operation="less"), x[0, ...] > 0, operation="or"
        ),
    ]
    for call in calls:
        y, expected = call(from_numpy(x, xp)), call(x)
        assert type(y) is type(xp.empty(1)) and to_numpy(y).dtype == expected.dtype
        # Libraries differ in the last bits of exp and erf.
        np.testing.assert_allclose(to_numpy(y), expected, rtol=1e-6, atol=2**-21)


# Each operator, and each distinct rule. What runs as a table is one rule to a backend.
ON_EVERY_BACKEND = [
    *((name, "int8", "armnn") for name in (*BINARY, "less", "gelu", "neg")),
    *((name, "int16", "armnn") for name in ("sin", "hard_swish", "rsqrt", "power")),
    *((name, "uint8", "litert") for name in ("add", "mul", "div", "equal", "prelu")),
    *((name, "int16", "litert") for name in ("sub", "div", "tanh", "exp", "abs")),
    *((name, "int16", "litert") for name in ("bounded_relu", "negative_slope")),
    *((name, "int8", "xnnpack") for name in ("sub", "mul", "leaky_relu")),
    ("squared_difference", "int8", "litert"),
    ("squared_difference", "int16", "tflm"),
]


@pytest.mark.parametrize(("name", "dtype", "profile"), ON_EVERY_BACKEND)
def test_same_integers_everywhere(name, dtype, profile, everywhere):
    assert_same_as_numpy(quantized(name, dtype), everywhere, profile)


@pytest.mark.parametrize("name", ["add", "mul"])
def test_single_rounding_everywhere(name, everywhere):
    layer = quantized(name, "int8")
    layer.inputs[1] = operands(name, "int8", seed=5)[0]
    assert_same_as_numpy(layer, everywhere, "cmsis-nn-single")


@pytest.mark.parametrize("profile", ["litert", "xnnpack"])
@pytest.mark.parametrize("source", ["float32", "int8"])
def test_quantize_everywhere(source, profile, everywhere):
    inputs, outputs = operands("", source), operands("", "int8", seed=1)
    assert_same_as_numpy(Layer(Quantize(), inputs, outputs), everywhere, profile)


def assert_near_real_result(name, layer, profile, steps=1):
    reals = [described(x).dequantize(x.array) for x in layer.inputs]
    (y,), real = execute(layer, "numpy", profile), in_torch(name, *reals)
    assert_within_steps(y, described(layer.outputs[0]).quantize(real), steps)


@pytest.mark.parametrize("profile", PROFILES)
@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16"])
def test_every_profile_is_near_the_real_result(profile, dtype):
    for name in sorted(EVERY.keys() - COMPARISONS.keys()):
        layer = quantized(name, dtype)
        if name in ("log", "rsqrt"):  # Interpolation is coarse near their poles.
            x, least = layer.inputs[0], 4000 if dtype == "int16" else 1
            x.array = np.maximum(x.array, x.zero_point + least)
        if name == "exp":  # It also cuts the corner where the output saturates.
            layer.inputs[0].array = np.minimum(
                layer.inputs[0].array, np.int16(4000)
            ).astype(dtype)
        # The runtimes' int16 tables and squares lose up to 3 of the 16 bits.
        coarse = ("sigmoid", "tanh", "exp", "rsqrt", "log", "squared_difference")
        steps = 8 if dtype == "int16" and name in coarse and profile != "armnn" else 1
        assert_near_real_result(name, layer, profile, steps)


@pytest.mark.parametrize("profile", ["armnn", "litert", "xnnpack"])
@pytest.mark.parametrize("dtype", ["int8", "int16"])
def test_scales_per_axis(profile, dtype):
    for name in sorted(EVERY.keys() - COMPARISONS.keys()):
        layer = quantized(name, dtype)
        for t, axis in zip([*layer.outputs, *layer.inputs], (0, 1, 0), strict=False):
            t.scale, t.axis = t.scale * np.linspace(1, 2, t.array.shape[axis]), axis
        assert_near_real_result(name, layer, profile)


def test_a_table_per_axis_everywhere(everywhere):
    layer = quantized("gelu", "int8")
    layer.inputs[0].scale, layer.inputs[0].axis = [0.01, 0.02, 0.04], 0
    assert_same_as_numpy(layer, everywhere)


def test_empty_tensors_and_scalars():
    for descriptor in EVERY.values():
        for shape in [(2, 0), ()]:
            for x in (Tensor(np.ones(shape, "f4")), codes(np.ones(shape), scale=0.5)):
                inputs = [x] * (2 if descriptor in OF_TWO.values() else 1)
                outputs = None if isinstance(descriptor, Comparison) else [x]
                (y,) = execute(Layer(descriptor, inputs, outputs), "numpy", "litert")
                assert y.shape == shape


EXACTLY = {
    "add": add,
    "sub": sub,
    "mul": mul,
    "maximum": max,
    "minimum": min,
    "squared_difference": lambda a, b: (a - b) ** 2,
    "div": lambda a, b: b and math.trunc(Fraction(a, b)),
    "floor_div": lambda a, b: b and a // b,
    "power": lambda a, b: pow(a, abs(b), 2**64) if b >= 0 or abs(a) == 1 else 0,
}


@pytest.mark.parametrize("name", EXACTLY)
@pytest.mark.parametrize("bits", [32, 64])
def test_plain_integers_are_exact_and_wrap(name, bits, everywhere):
    half, dtype = 2 ** (bits - 1), f"int{bits}"
    values = [-half, -half // 3, -7, -2, -1, 0, 1, 2, 3, 19, half // 5, half - 1]
    expected = [
        [(EXACTLY[name](a, b) + half) % (2 * half) - half for b in values]
        for a in values
    ]
    x = np.array(values, dtype)
    inputs = [Tensor(x[:, None]), Tensor(x)]
    check(everywhere, OF_TWO[name], inputs, Tensor(np.array(expected, dtype)))


def test_large_integers_compare_and_clamp_exactly(everywhere):
    a, b = Tensor(np.int64([2**60 + 1, -5])), Tensor(np.int64([2**60]))
    check(everywhere, OF_TWO["greater"], [a, b], Tensor(np.array([True, False])))
    rectified = ElementwiseBinary(operation="minimum", activation="relu")
    check(everywhere, rectified, [a, b], Tensor(np.int64([2**60, 0])))
    check(everywhere, OF_ONE["neg"], [a], Tensor(-a.array))


def test_logic(everywhere):
    p, q = Tensor(np.array([[False], [True]])), Tensor(np.array([False, True]))
    for descriptor, inputs, expected in [
        (LogicalBinary(operation="and"), [p, q], [[0, 0], [0, 1]]),
        (LogicalBinary(operation="or"), [p, q], [[0, 1], [1, 1]]),
        (Comparison(operation="less"), [p, q], [[0, 1], [0, 0]]),
        (ElementwiseUnary(operation="logical_not"), [q], [1, 0]),
    ]:
        check(everywhere, descriptor, inputs, Tensor(np.array(expected, bool)))


def test_powers_of_codes_are_exact_where_they_can_be():
    a = codes([-3, -2, -4, 0, 0, 0, 9, 5])
    b = codes([6, 4, 1, 0, 2, -2, 1, -2], scale=0.5)
    expected = codes([-54, 8, 0, 2, 0, 127, 6, 0], scale=0.5)
    check("numpy", OF_TWO["power"], [a, b], expected)


@pytest.mark.parametrize("dtype", ["uint8", "int8", "int16", "int32", "int64"])
def test_floats_cast_toward_zero_and_saturate(dtype, everywhere):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    x = np.float32([2.9, -2.9, NAN, INF, -INF, 1e30, high + 1, low - 1, -0.0])
    expected = [2, max(-2, low), 0, high, low, high, high, low, 0]
    check(everywhere, Cast(dtype=dtype), [Tensor(x)], Tensor(np.array(expected, dtype)))


@pytest.mark.parametrize(
    ("x", "expected"),
    [
        (np.int32([300, -129]), np.int8([44, 127])),
        (np.float32([0, -0.0, 0.1, NAN]), np.array([False, False, True, True])),
        (np.array([True, False]), np.float32([1, 0])),
        (np.float32([2049, 2051, 65520]), np.float16([2048, 2052, INF])),
        (np.float16([0.1, 65504]), np.float32([0.0999755859375, 65504])),
        (
            np.float64([2049 + 1e-9, 2049, 2051 - 1e-9, 65520 - 1e-9, 1e300, NAN]),
            np.float16([2050, 2048, 2050, 65504, INF, NAN]),
        ),
        (np.int32([2**30 + 2**22 + 1]), np.array([2**30 + 2**23], BFLOAT16)),
    ],
)
def test_other_casts(x, expected, everywhere):
    check(everywhere, Cast(dtype=expected.dtype), [Tensor(x)], Tensor(expected))


def test_fake_quantization(everywhere):
    x = Tensor(np.float32([-9, -0.5, 0.49, 0.5, 9]))
    fields = {"lower": -1.25, "upper": 1.75, "bits": 2}
    levels, numbers = (
        Tensor(np.float32(v)) for v in ([-1, 0, 0, 1, 2], [0, 0, 1, 2, 3])
    )
    check(everywhere, FakeQuantization(**fields), [x], levels)
    check(everywhere, FakeQuantization(**fields, codes=True), [x], numbers)


@pytest.mark.parametrize("profile", PROFILES)
def test_edge_cases(profile):
    def expect(descriptor, inputs, expected):
        check("numpy", descriptor, inputs, expected, profile)
        check("cpu", descriptor, inputs, expected, profile)

    even = profile in ("xnnpack", "onnx")
    ties = np.array([0, 2, 2, 0, -2, -2] if even else [1, 2, 3, -1, -2, -3])
    halves = Tensor(np.float32([0.5, 1.5, 2.5, -0.5, -1.5, -2.5]))
    expect(Quantize(), [halves], codes(ties + 3, zero_point=3))
    expect(Quantize(), [Tensor(np.float32([2.5] * 19))], codes([ties[2]] * 19))
    huge = Tensor(np.float32([2**32, -(2**32), INF, -INF]))
    expect(Quantize(), [huge], codes([255, 0, 255, 0], "uint8", 0.5, 1))
    slopes = codes([64, 64], scale=[1 / 128, 1 / 256], axis=0)
    expect(Prelu(), [codes([-40, -40]), slopes], codes([-20, -10]))
    expect(Prelu(axis=0), [codes([[-40], [-40]]), slopes], codes([[-20], [-10]]))
    x = codes([-10, -3, 0, 10])
    expect(Prelu(), [x, codes([2])], codes([-20, -6, 0, 10]))
    expect(Prelu(), [x, codes([-1], scale=0.5)], codes([5, 2, 0, 10]))
    halved = codes([5, 2 if even or profile == "armnn" else 1, 0, 10])
    expect(Activation(function="leaky_relu", alpha=-0.5), [x], halved)
    terms = [codes([5, 1, 0]), codes([-5, 0, -1])]
    expect(OF_TWO["add"], terms, codes([0, 127, -128], scale=2**-20))


@pytest.mark.parametrize("profile", ["armnn", "litert"])
def test_dividing_codes_by_zero_saturates(profile):
    inputs = [codes([4, -4, 0]), codes([0])]
    check("numpy", OF_TWO["div"], inputs, codes([127, -128, 3], zero_point=3), profile)


def test_quantization_passes_through_rectifiers_and_maxima():
    x = TensorInfo((4,), "int8", scale=0.1, zero_point=3)
    for name in ("relu", "bounded_relu", "maximum"):
        assert Workload(EVERY[name], [x] * (1 + (name in OF_TWO))).outputs == (x,)


def test_a_derived_rule_is_followed_or_refused():
    litert = Arithmetic.named("litert")
    inputs = [codes([1, 5]), codes([1], scale=0.25)]
    check("numpy", OF_TWO["mul"], inputs, codes([1, 2]), litert)
    single = litert.derive(mul=quant.SingleRounding())
    check("numpy", OF_TWO["mul"], inputs, codes([0, 1]), single)
    with pytest.raises(OpsapiError, match="cannot follow the rule Truncated"):
        execute(
            quantized("gelu", "int8"), "numpy", litert.derive(gelu=quant.Truncated())
        )


F32, I32, BOOL = (TensorInfo((2,), t) for t in ("float32", "int32", "bool"))
Q8, Q32 = (TensorInfo((2,), t, scale=0.1) for t in ("int8", "int32"))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Activation(function="swish"), "must be one of"),
        (lambda: Activation(function="leaky_relu"), "needs alpha"),
        (lambda: Activation(function="relu", upper=6), "takes no parameters"),
        (lambda: Activation(function="elu", alpha=NAN), "finite number"),
        (lambda: Activation(function="elu", alpha="1"), "finite number"),
        (lambda: Activation(function="gelu", approximate="none"), "True or False"),
        (lambda: Activation(function="bounded_relu", upper=-1), "at most upper"),
        (lambda: ElementwiseBinary(operation="add", activation="tanh"), "one of"),
        (lambda: ElementwiseBinary(operation="mul", shift_int16=True), "add or sub"),
        (lambda: FakeQuantization(lower=1), "holds 0"),
        (lambda: FakeQuantization(bits=1), "from 2 to 16"),
        (lambda: Cast(dtype="complex64"), "not supported"),
        (lambda: Workload(OF_ONE["exp"], [I32]), "float or quantized"),
        (lambda: Workload(OF_ONE["exp"], [Q8]), "scale cannot be inferred"),
        (lambda: Workload(OF_ONE["exp"], [Q32], [Q32]), "Dequantize first"),
        (lambda: Workload(OF_TWO["add"], [Q8, Q8]), "scale cannot be inferred"),
        (lambda: Workload(OF_TWO["add"], [F32, I32]), "one type"),
        (lambda: Workload(OF_TWO["less"], [Q32, I32]), "a scale or neither"),
        (lambda: Workload(OF_TWO["add"], [I32, I32], [Q32]), "must have none"),
        (lambda: Workload(OF_TWO["add"], [BOOL, BOOL]), "LogicalBinary"),
        (lambda: Workload(OF_TWO["add"], [F32, TensorInfo((3,), "float32")]), "broad"),
        (lambda: Workload(LogicalBinary(operation="or"), [F32, F32]), "must be bool"),
        (lambda: Workload(FakeQuantization(), [Q8]), "needs a float"),
        (lambda: ops.relu(np.int8([1])), "relu: needs real values"),
        (lambda: ops.binary(np.int8([1]), 300, operation="add"), "cannot hold 300"),
        (lambda: ops.compare(np.int8([1]), 0.5, operation="less"), "cannot hold"),
        (lambda: ops.unary(np.ones(1), operation="logical_not"), "needs bool"),
    ],
)
def test_mistakes_are_refused(make, message):
    with pytest.raises(OpsapiError, match=message):
        make()


@pytest.mark.parametrize("x", [F32, Q8])
def test_quantize_refuses_a_bool_output(x):
    with pytest.raises(OpsapiError, match="needs a quantized output"):
        Workload(Quantize(), [x], [BOOL])


@pytest.mark.parametrize("value", [None, "1", NAN, np.ones(2)])
@pytest.mark.parametrize(
    ("function", "name"),
    [(ops.bounded_relu, "upper"), (ops.tanh, "gain"), (ops.elu, "alpha")],
)
def test_an_operator_checks_its_parameters(function, name, value):
    with pytest.raises(OpsapiError, match=f"{name} must be a finite number"):
        function(np.ones(2), **{name: value})
