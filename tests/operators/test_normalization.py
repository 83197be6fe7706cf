"""Softmaxes and normalizations."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import (
    BFLOAT16,
    assert_same_as_numpy,
    assert_same_bits,
    assert_within_steps,
    execute,
    random_tensor,
)

from benchmarks.layer import Layer
from benchmarks.tflite_model import Tensor
from opsapi import Arithmetic, TensorInfo, Workload, ops, quant
from opsapi.errors import ArgumentError, ArgumentTypeError, DescriptorError
from opsapi.quant.profiles.family import PROFILES
from opsapi.testing import from_numpy, to_numpy
from opsapi.workloads import (
    BatchNormalization,
    InstanceNormalization,
    L2Normalization,
    LogSoftmax,
    Normalization,
    Softmax,
)

SHAPE = (2, 5, 3, 37)
LOCAL = {"size": 3, "alpha": 0.2, "k": 1.5}


def local_response(x, size, alpha, beta, k, region):
    """torch's, of NCHW. It divides alpha by the size, and has no window within."""
    from torch.nn import functional

    if region == "across":
        return functional.local_response_norm(x, size, alpha * size, beta, k)
    sums = functional.avg_pool2d(x * x, size, 1, size // 2, divisor_override=1)
    return x / (k + alpha * sums) ** beta


def in_torch(descriptor, x):
    """Compute in float64."""
    torch = pytest.importorskip("torch")
    functional, it, x = torch.nn.functional, descriptor, torch.from_numpy(np.float64(x))
    if isinstance(it, Softmax | LogSoftmax):
        function = torch.softmax if isinstance(it, Softmax) else torch.log_softmax
        return function(x * it.beta, it.axis).numpy()
    channels = 1 if it.layout == "NCHW" else -1
    x = x.movedim(channels, 1)
    if isinstance(it, InstanceNormalization):
        y = functional.instance_norm(x, eps=it.eps) * it.gamma + it.beta
    elif isinstance(it, L2Normalization):
        y = functional.normalize(x, eps=it.eps**0.5)
    else:
        y = local_response(x, it.size, it.alpha, it.beta, it.k, it.region)
    return y.movedim(1, channels).numpy()


EACH = [
    Softmax(beta=0.7, axis=1),
    LogSoftmax(),
    InstanceNormalization(eps=0.1, layout="NHWC", gamma=1.5, beta=-0.25),
    L2Normalization(eps=1e-12, layout="NHWC"),
    Normalization(**LOCAL, beta=0.6, layout="NHWC"),
    Normalization(**LOCAL, beta=0.75, layout="NCHW", region="within"),
]
MORE = [
    Softmax(),
    Softmax(beta=0, axis=0),
    LogSoftmax(beta=1.7, axis=-2),
    InstanceNormalization(eps=1e-5, layout="NCHW"),
    L2Normalization(eps=20, layout="NCHW"),
    Normalization(**LOCAL | {"size": 11}, beta=1, layout="NCHW"),
    Normalization(**LOCAL, beta=0.5, layout="NHWC", region="within"),
]


def name(value):
    return type(value).__name__ if value in EACH + MORE else None


def layer_of(descriptor, dtype, axis=None, shape=SHAPE):
    """Make a layer with the runtimes' own output quantization, where they have one."""
    rng = np.random.default_rng(1)
    x = random_tensor(rng, shape, dtype, axis)
    has_own = isinstance(descriptor, Softmax | LogSoftmax | L2Normalization)
    return Layer(
        descriptor, [x], None if has_own else [random_tensor(rng, shape, dtype, axis)]
    )


@pytest.mark.parametrize("backend", ["numpy", "cpu"])
@pytest.mark.parametrize("descriptor", EACH + MORE, ids=name)
def test_floats_agree_with_torch(descriptor, backend):
    layer = layer_of(descriptor, "float32")
    (actual,) = execute(layer, backend)
    # An exponent of up to 16 is rounded by 1e-6, and exp makes that a relative error.
    expected = in_torch(descriptor, *layer.arguments)
    np.testing.assert_allclose(actual, expected, rtol=2e-6, atol=2e-7)


@pytest.mark.parametrize("descriptor", EACH, ids=name)
def test_floats_agree_everywhere(descriptor, everywhere):
    layer = layer_of(descriptor, "float32")
    (actual,), (expected,) = execute(layer, everywhere), execute(layer, "numpy")
    # exp, log and pow are within 4 ulp in each of two libraries.
    np.testing.assert_allclose(actual, expected, rtol=1e-6, atol=2e-7, strict=True)


@pytest.mark.parametrize("dtype", ["float16", BFLOAT16])
@pytest.mark.parametrize("descriptor", EACH, ids=name)
def test_short_floats_round_once(descriptor, dtype):
    (x,) = layer_of(descriptor, "float32").arguments
    short, wide = (
        execute(Layer(descriptor, [Tensor(x.astype(dtype).astype(t))]), "numpy")[0]
        for t in (dtype, "float32")
    )
    assert_same_bits(short, wide.astype(dtype))


@pytest.mark.parametrize("axis", [None, 1, 3])
@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16"])
@pytest.mark.parametrize("descriptor", EACH + MORE, ids=name)
def test_every_profile_is_near_the_real_result(descriptor, dtype, axis):
    layer = layer_of(descriptor, dtype, axis)
    work = layer.workload(backend="numpy")
    real = in_torch(descriptor, work.inputs[0].dequantize(*layer.arguments))
    expected = work.outputs[0].quantize(real)
    for profile in PROFILES:
        # LiteRT's int16 softmax keeps whole steps of 2**-15 of each exponential.
        coarse = (type(descriptor), dtype, axis) == (Softmax, "int16", None)
        steps = 8 if coarse and profile not in ("armnn", "onnx") else 1
        assert_within_steps(execute(layer, "numpy", profile)[0], expected, steps)


@pytest.mark.parametrize(
    ("descriptor", "profile", "dtype", "axis"),
    [
        *((descriptor, "armnn", "int8", None) for descriptor in EACH),
        *((descriptor, "armnn", "int16", 3) for descriptor in EACH[1:4]),
        (EACH[0], "litert", "uint8", None),
        (EACH[0], "litert", "int16", None),
        (EACH[0], "cmsis-nn-single", "int16", None),
        (EACH[0], "xnnpack", "uint8", None),
        (EACH[1], "litert", "int8", None),
        (EACH[1], "xnnpack", "int8", None),
        (EACH[3], "litert", "int8", None),
    ],
    ids=name,
)
def test_integers_are_the_same_everywhere(descriptor, profile, dtype, axis, everywhere):
    assert_same_as_numpy(layer_of(descriptor, dtype, axis), everywhere, profile)


@pytest.mark.parametrize(
    ("descriptor", "function", "options"),
    [
        (EACH[0], ops.softmax, {"beta": 0.7, "axis": 1}),
        (EACH[1], ops.log_softmax, {}),
        (MORE[3], ops.instance_norm, {"eps": 1e-5, "layout": "NCHW"}),
        (EACH[3], ops.l2_norm, {"eps": 1e-12, "layout": "NHWC"}),
        (EACH[4], ops.local_response_norm, LOCAL | {"beta": 0.6, "layout": "NHWC"}),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_functions_follow_their_arrays(xp, descriptor, function, options):
    (x,) = layer_of(descriptor, "float32").arguments
    given = from_numpy(x, xp)
    result = function(given, **options)
    assert (type(result), result.dtype) == (type(given), given.dtype)
    # JAX sums in float32 unless it is told otherwise, which costs a few more ulp.
    np.testing.assert_allclose(
        to_numpy(result), in_torch(descriptor, x), rtol=2e-6, atol=1e-6
    )
    with pytest.raises(ArgumentTypeError, match=f"{function.__name__}: needs real"):
        function(from_numpy(x.astype("int8"), xp), **options)


def test_instance_norm_takes_a_gamma_and_a_beta_per_channel():
    x = np.float32([[[1, 3], [5, 1]]])
    options = {"eps": 0, "beta": np.float32([0, 10]), "layout": "NCHW"}
    result = ops.instance_norm(x, gamma=np.float32([2, 3]), **options)
    assert result.tolist() == [[[-2, 2], [13, 7]]]
    with pytest.raises(
        ArgumentError, match=r"gamma must be a number or have shape \(2,\)"
    ):
        ops.instance_norm(x, gamma=np.ones(3, "f4"), **options)


@pytest.mark.parametrize("profile", PROFILES)
def test_batch_norm_is_arm_nn_s_under_every_profile(profile):
    rng = np.random.default_rng(0)
    x, y = (random_tensor(rng, SHAPE, "int8") for _ in range(2))
    vectors = [Tensor(rng.random(37, "f4"), constant=True) for _ in range(4)]
    layer = Layer(BatchNormalization(eps=1e-3, layout="NHWC"), [x, *vectors], [y])
    assert_same_bits(execute(layer, "numpy", profile)[0], execute(layer, "numpy")[0])


@pytest.mark.parametrize("backend", ["numpy", "cpu"])
@pytest.mark.parametrize("profile", PROFILES)
def test_softmax_of_many_equal_logits(profile, backend):
    layer = Layer(Softmax(), [Tensor(np.full((1, 1001), 3, "int8"), 1.0)])
    assert np.all(execute(layer, backend, profile)[0] == -128)


@pytest.mark.parametrize("backend", ["numpy", "cpu"])
@pytest.mark.parametrize(
    ("descriptor", "dtype", "count", "output", "expected"),
    [
        (Softmax(), "int8", 20_000, ("int16", 2.0**-16, -32768), -32768 + 3),
        (Softmax(), "int16", 70_000, ("int16", 2.0**-15, 0), 0),
        (LogSoftmax(), "uint8", 20_000, ("uint8", 1 / 16, 255), 255 - 158),
        (EACH[3], "int8", 40_000, ("int8", 1 / 128, 0), 1),
    ],
    ids=name,
)
def test_sums_past_32_bits(descriptor, dtype, count, output, expected, backend):
    x = Tensor(np.full(count, 127, dtype), 0.1, -128 * (dtype == "int8"))
    layer = Layer(descriptor, [x], [Tensor(np.zeros(count, output[0]), *output[1:])])
    assert np.all(execute(layer, backend, "litert")[0] == expected)


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([40000, 40001, 40002, 40003], [-1.34164, -0.44721, 0.44721, 1.34164]),
        ([1e7, 1e7, 1e7, 1e7 + 1], [-0.57733, -0.57733, -0.57733, 1.73200]),
    ],
)
def test_variance_under_a_large_mean(values, expected, everywhere):
    layer = Layer(MORE[3], [Tensor(np.float32([[values]]))])
    np.testing.assert_allclose(execute(layer, everywhere)[0], [[expected]], atol=1e-5)


@pytest.mark.parametrize("backend", ["numpy", "cpu"])
def test_extreme_floats(backend):
    def result(descriptor, values):
        return execute(Layer(descriptor, [Tensor(np.float32(values))]), backend)[0]

    rows = [[1e30, 1e30, -1e30], [-np.inf, 0, -np.inf], [np.nan, 0, 1]]
    expected = np.float32([[0.5, 0.5, 0], [0, 1, 0], [np.nan] * 3])
    assert_same_bits(result(Softmax(), rows), expected)
    assert result(LogSoftmax(), [0, -1000]).tolist() == [0, -1000]
    np.testing.assert_allclose(
        result(EACH[3], [[3e30, 4e30], [0, 0]]), [[0.6, 0.8], [0, 0]], rtol=2e-7
    )


@pytest.mark.parametrize("scale", [1e-30, 1e-9, 1e4, 1e37])
@pytest.mark.parametrize("dtype", ["int8", "int16"])
@pytest.mark.parametrize("descriptor", [Softmax(), LogSoftmax()], ids=name)
def test_extreme_scales(descriptor, dtype, scale):
    x = Tensor(np.asarray([[-128, 0, 126, 127]], dtype), scale)
    layer = Layer(descriptor, [x])
    (output,) = layer.workload().outputs
    expected = output.quantize(in_torch(descriptor, x.array * scale).clip(-99))
    for profile in PROFILES:
        steps = 1 if dtype == "int8" or profile == "armnn" else 8
        assert_within_steps(execute(layer, "numpy", profile)[0], expected, steps)


@pytest.mark.parametrize("backend", ["numpy", "cpu"])
@pytest.mark.parametrize("shape", [(0, 2, 3), (2, 0, 3), (2, 3, 0)])
@pytest.mark.parametrize("dtype", ["float32", "int8"])
@pytest.mark.parametrize("descriptor", EACH, ids=name)
def test_empty_tensors(descriptor, dtype, shape, backend):
    (result,) = execute(layer_of(descriptor, dtype, shape=shape), backend, "litert")
    assert (result.shape, result.dtype) == (shape, dtype)


@pytest.mark.parametrize(
    ("descriptor", "dtype", "scale", "zero_point"),
    [
        (Softmax(), "int8", 1 / 256, -128),
        (Softmax(), "int16", 1 / 32768, 0),
        (LogSoftmax(), "uint8", 1 / 16, 255),
        (LogSoftmax(), "int16", 1 / 2048, 0),
        (EACH[3], "uint8", 1 / 128, 128),
    ],
    ids=name,
)
def test_known_ranges_are_inferred(descriptor, dtype, scale, zero_point):
    (y,) = Workload(descriptor, [TensorInfo((2, 3), dtype, scale=0.3)]).outputs
    assert y == TensorInfo((2, 3), dtype, scale=scale, zero_point=zero_point)


def test_a_derived_rule_is_followed_or_refused():
    layer = layer_of(Softmax(), "int16", shape=(200, 9))
    single = quant.InterpolatedSoftmax(
        precision="float32", rescale=quant.SingleRounding()
    )
    (derived,) = execute(
        layer, "numpy", Arithmetic.named("armnn").derive(softmax=single)
    )
    assert_same_bits(derived, execute(layer, "numpy", "cmsis-nn-single")[0])
    layer.inputs[0].scale /= 8
    assert np.any(
        execute(layer, "numpy", "cmsis-nn-single")[0]
        != execute(layer, "numpy", "cmsis-nn")[0]
    )
    with pytest.raises(DescriptorError, match="cannot follow the rule SingleRounding"):
        execute(
            layer,
            "numpy",
            Arithmetic.named("armnn").derive(softmax=quant.SingleRounding()),
        )


@pytest.mark.parametrize(
    ("descriptor", "fields", "message"),
    [
        (EACH[0], {"beta": -1}, "beta must be a finite number, at least 0"),
        (EACH[0], {"beta": 1e39}, "range of float32"),
        (EACH[1], {"axis": 1.0}, "axis must be an integer"),
        (EACH[2], {"gamma": np.nan}, "gamma must be a finite number"),
        (EACH[3], {"eps": -1}, "eps must be a finite number, at least 0"),
        (EACH[3], {"layout": "HWC"}, "layout must be one of"),
        (EACH[4], {"size": 4}, "size must be odd"),
        (EACH[4], {"region": "around"}, "region must be one of 'across', 'within'"),
    ],
    ids=name,
)
def test_bad_fields_are_refused(descriptor, fields, message):
    with pytest.raises(DescriptorError, match=f"^{name(descriptor)}.*{message}"):
        replace(descriptor, **fields)


BYTES = TensorInfo((2, 3, 4), "int8", scale=0.1)


@pytest.mark.parametrize(
    ("descriptor", "x", "y", "message"),
    [
        *((it, TensorInfo((2, 3, 4), "int8"), None, "no scale") for it in EACH),
        *(
            (it, BYTES, TensorInfo((2, 3, 4), "int8"), "cannot be inferred")
            for it in EACH
        ),
        (EACH[0], TensorInfo((4,), "float32"), None, "got axis 1, but rank 1"),
        (EACH[0], BYTES, TensorInfo((2, 3, 4), "float32"), "must be int8, or int16"),
        (EACH[2], TensorInfo((2, 3), "float32"), None, "rank 3 or more"),
        (EACH[3], TensorInfo((), "float32"), None, "rank 1 or more"),
        (EACH[5], TensorInfo((2, 3), "float32"), None, "rank 3 or more"),
    ],
    ids=name,
)
def test_bad_tensors_are_refused(descriptor, x, y, message):
    with pytest.raises(DescriptorError, match=f"^{name(descriptor)}.*{message}"):
        Workload(descriptor, [x], y and [y])
