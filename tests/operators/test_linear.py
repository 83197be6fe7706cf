"""Convolutions and matrix products."""

from dataclasses import replace

import linear_cases as cases
import ml_dtypes
import numpy as np
import pytest
from helpers import assert_same_as_numpy, assert_same_bits, execute
from linear_cases import Types, by_hand, draw

from benchmarks.layer import Layer
from benchmarks.tflite_model import Tensor
from opsapi import Arithmetic, Constant, TensorInfo, Workload, ops, quant, workloads
from opsapi.errors import DescriptorError, OpsapiError
from opsapi.quant.profiles.family import PROFILES

DENSE = workloads.FullyConnected()
PLAIN = workloads.Convolution2d(layout="NHWC")
GEOMETRIES = [
    cases.convolution,
    cases.grouped,
    cases.depthwise,
    cases.volume,
    cases.transposed,
    cases.fully_connected,
    cases.matmul,
]


def normal(seed, *shapes):
    rng = np.random.default_rng(seed)
    return [np.float32(rng.normal(0, 1, shape)) for shape in shapes]


def in_torch(name, *arrays, widths=None, **options):
    """Call a function of torch in float64, on an input padded by ``widths``."""
    torch = pytest.importorskip("torch")
    x, *others = (np.float64(a) for a in arrays)
    x = np.pad(x, [(0, 0), (0, 0), *widths]) if widths else x
    function = getattr(torch.nn.functional, name, None) or getattr(torch, name)
    return function(*map(torch.from_numpy, (x, *others)), **options).numpy()


def assert_close(actual, expected):
    # Up to 72 float32 products near 1, each sum rounded by 2**-24 of a total under 30.
    assert (actual.dtype, actual.shape) == (np.float32, expected.shape)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=2e-5)


def last(x):
    return np.moveaxis(x, 1, -1)


def floats(descriptor, arrays, backend, constant=True):
    tensors = [Tensor(a, constant=constant and k > 0) for k, a in enumerate(arrays)]
    return execute(Layer(descriptor, tensors), backend)[0]


def call(xp, function, *arrays, **options):
    result = function(*(xp.asarray(a.copy()) for a in arrays), **options)
    return np.from_dlpack(result, device="cpu")


@pytest.mark.parametrize("backend", ["numpy", "cpu"])
@pytest.mark.parametrize(
    ("options", "widths"),
    [
        ({}, None),
        ({"stride": (2, 3), "groups": 2}, [(2, 0), (1, 3)]),
        ({"dilation": (3, 2), "stride": 2, "groups": 3}, [(3, 3), (0, 1)]),
    ],
)
def test_conv2d_matches_torch(backend, options, widths):
    x, w, b = normal(0, (2, 6, 9, 8), (12, 6 // options.get("groups", 1), 3, 2), 12)
    expected = in_torch("conv2d", x, w, b, widths=widths, **options)
    first = workloads.Convolution2d(layout="NCHW", padding=widths or "valid", **options)
    assert_close(floats(first, [x, w, b], backend), expected)
    second = replace(first, layout="NHWC")
    assert_close(floats(second, [last(x), last(w), b], backend, False), last(expected))


@pytest.mark.parametrize("backend", ["numpy", "cpu"])
@pytest.mark.parametrize("multiplier", [1, 3])
def test_depthwise_matches_torch(backend, multiplier):
    x, w, b = normal(1, (2, 5, 8, 7), (5 * multiplier, 1, 3, 2), 5 * multiplier)
    expected = in_torch("conv2d", x, w, b, widths=[(0, 1), (0, 1)], stride=2, groups=5)
    first = workloads.DepthwiseConvolution2d(layout="NCHW", padding="same", stride=2)
    w = np.moveaxis(w, 0, -1)
    assert_close(floats(first, [x, w, b], backend), expected)
    second = replace(first, layout="NHWC")
    assert_close(floats(second, [last(x), w, b], backend), last(expected))


@pytest.mark.parametrize("backend", ["numpy", "cpu"])
@pytest.mark.parametrize(
    ("kernel", "stride", "padding", "extra"),
    [
        ((3, 2), (1, 1), (1, 0), (0, 0)),
        ((3, 3), (2, 2), (1, 1), (1, 0)),
        ((4, 2), (2, 2), (3, 0), (0, 1)),
        ((2, 5), (3, 3), (0, 4), (2, 1)),
    ],
)
def test_transposed_matches_torch(backend, kernel, stride, padding, extra):
    x, w, b = normal(2, (2, 3, 5, 4), (3, 7, *kernel), 7)
    expected = in_torch(
        "conv_transpose2d",
        x,
        w,
        b,
        stride=stride,
        padding=padding,
        output_padding=extra,
    )
    first = workloads.TransposeConvolution2d(
        layout="NCHW",
        weight_layout="IOHW",
        stride=stride,
        padding=[(p, p) for p in padding],
        output_size=expected.shape[2:],
    )
    assert_close(floats(first, [x, w, b], backend), expected)
    second = replace(first, layout="NHWC", weight_layout=None)
    operands = [last(x), np.moveaxis(w, 0, -1), b]
    assert_close(floats(second, operands, backend, False), last(expected))


def test_the_convolutions_take_any_library(xp):
    x, w, b, d = normal(3, (2, 4, 5, 6, 7), (6, 2, 2, 3, 2), 6, (1, 2, 3, 4))
    options = {"stride": (1, 2, 1), "dilation": (2, 1, 1), "groups": 2}
    dhwio = w.transpose(2, 3, 4, 1, 0)
    assert_close(
        call(xp, ops.conv3d, last(x), dhwio, b, layout="NHWC", **options),
        last(in_torch("conv3d", x, w, b, **options)),
    )
    x, w = x[:, :, 0], w[:, :, 0]
    hwio = {"layout": "NCHW", "weight_layout": "HWIO"}
    assert_close(
        call(xp, ops.conv2d, x, w.transpose(2, 3, 1, 0), groups=2, **hwio),
        in_torch("conv2d", x, w, groups=2),
    )
    assert_close(
        call(xp, ops.depthwise_conv2d, x, d, layout="NCHW"),
        in_torch("conv2d", x, np.moveaxis(d, -1, 0), groups=4),
    )
    assert_close(
        call(
            xp, ops.transpose_conv2d, x, w[:4].transpose(2, 3, 0, 1), stride=2, **hwio
        ),
        in_torch("conv_transpose2d", x, w[:4], stride=2),
    )


def test_the_matrix_products_take_any_library(xp):
    x, w, b, y = normal(4, (2, 1, 4, 6), (5, 6), 5, (3, 7, 4))
    expected = in_torch("linear", x, w, b)
    assert_close(call(xp, ops.fully_connected, x, w, b, keep_num_dims=True), expected)
    assert_close(
        call(xp, ops.fully_connected, x.reshape(3, 16), w.T, b, weight_layout="IO"),
        expected.reshape(8, 5),
    )
    assert_close(
        call(xp, ops.batch_matmul, x, y, transpose_x=True, transpose_y=True),
        in_torch("matmul", x.mT, y.mT),
    )
    codes = np.uint8([[255, 255]]), np.int8([[127], [127]])
    assert_same_bits(
        call(xp, ops.batch_matmul, *codes, dtype="int32"), np.int32([[64770]])
    )


def test_an_infinity_stays_within_its_window():
    x = np.zeros((1, 3, 3, 1), "float32")
    x[0, 1, 1] = np.inf
    y = ops.transpose_conv2d(
        x, np.ones((1, 3, 3, 1), "float32"), stride=2, layout="NHWC"
    )
    assert_same_bits(y[0, ..., 0], np.pad(np.full((3, 3), np.inf, "float32"), 2))


@pytest.mark.parametrize("backend", ["numpy", "cpu"])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_halves_round_once(backend, dtype):
    operands = [
        np.asarray(a).astype(dtype) for a in ([[2048, 1, 1]], [[1, 1, 1]], [14])
    ]
    assert_same_bits(
        floats(DENSE, operands, backend), np.asarray([[2064]]).astype(dtype)
    )


@pytest.mark.parametrize(
    ("geometry", "types", "profile"),
    [
        (cases.convolution, Types("int8", per_channel=True), "litert"),
        (cases.grouped, Types("uint8", "uint8"), "xnnpack"),
        (cases.depthwise, Types("int16", bias="int64", per_channel=True), "tflm"),
        (cases.volume, Types("int8", "int4"), "armnn"),
        (cases.transposed, Types("int8"), "cmsis-nn-single"),
        (cases.fully_connected, Types("int16"), "litert"),
        (cases.matmul, Types("int16", "int16", None), "litert"),
        (
            cases.convolution,
            Types("float32", bias="float32", per_channel=True),
            "litert",
        ),
        (cases.convolution, Types("float32", bias="float32"), "litert"),
        (cases.fully_connected, Types("float32", bias="float32"), "xnnpack"),
    ],
    ids=lambda value: getattr(value, "__name__", str(value)),
)
def test_every_backend_gives_the_same_bits(everywhere, geometry, types, profile):
    layer = draw(np.random.default_rng(5), geometry, types)
    assert_same_as_numpy(layer, everywhere, profile)


@pytest.mark.parametrize("geometry", GEOMETRIES)
@pytest.mark.parametrize(
    "types",
    [
        Types("int8", per_channel=True, shifted=True),
        Types("uint8", "int8", per_channel=True),
        Types("int8", "int4", output="int16"),
        Types("int16", "int16", "int64"),
    ],
    ids=str,
)
def test_every_profile_is_near_the_real_result(geometry, types):
    types = replace(types, bias=None) if geometry is cases.matmul else types
    layer = draw(np.random.default_rng(6), geometry, types)
    for tensor in layer.inputs:
        tensor.constant = tensor.bits == 4
    infos = layer.workload().outputs
    decoded = []
    for t in layer.inputs:
        shape = [-1 if axis == t.axis else 1 for axis in range(t.array.ndim)]
        decoded.append(
            (np.float64(t.array) - t.zero_point) * np.reshape(t.scale, shape)
        )
    expected = infos[0].quantize(floats(layer.descriptor, decoded, "numpy"))
    for profile in PROFILES:
        (actual,) = execute(layer, "numpy", profile)
        # A multiplier of 16 bits may cost an int16 result another step.
        assert np.abs(np.int32(actual) - expected).max() <= actual.itemsize, profile


@pytest.mark.parametrize("profile", PROFILES)
@pytest.mark.parametrize(
    "bias",
    [
        Constant(np.int32([40, -24])),
        Constant(np.int32([40, -24]), scale=0.125),
        Constant(np.int64([40, -24]), scale=0.125),
        Constant(np.int32([5, -3]), scale=1.0),
        Constant(np.int16([21, -23]), scale=[0.25, 0.125], zero_point=1, axis=0),
        Constant(np.float32([5, -3])),
    ],
    ids=str,
)
def test_a_bias_means_what_its_scale_says(profile, bias):
    inputs = [
        TensorInfo((1, 1), "int8", scale=0.5),
        Constant(np.int8([[4], [8]]), scale=0.25),
    ]
    output = TensorInfo((1, 2), "int8", scale=0.5)
    work = Workload(
        DENSE, [*inputs, bias], [output], arithmetic=profile, backend="numpy"
    )
    assert work.execute(np.int8([[2]]))[0].tolist() == [[12, -2]]


@pytest.mark.parametrize("profile", ["armnn", "litert", "xnnpack"])
@pytest.mark.parametrize("backend", ["numpy", "cpu"])
@pytest.mark.parametrize(
    ("scale", "expected"), [(1.0, [127, -128]), (2.0**25, [64, -64])]
)
def test_a_bias_at_the_end_of_int32_does_not_wrap(profile, backend, scale, expected):
    bias = np.int32([2**31 - 1, -(2**31)])
    layer = by_hand(DENSE, [[127]], [[127], [-127]], bias, scale=scale)
    assert execute(layer, backend, profile)[0].tolist() == [expected]


@pytest.mark.parametrize("profile", PROFILES)
def test_wide_outputs_are_exact(profile):
    x = TensorInfo((1, 1031), "uint8", scale=1, zero_point=2)
    weights = Constant(np.full((1, 1031), 127, "int8"), scale=1)
    codes, exact = np.full(x.shape, 255, "uint8"), 253 * 127 * 1031
    for output in TensorInfo((1, 1), "int32", scale=1), TensorInfo((1, 1), "float32"):
        work = Workload(
            DENSE, [x, weights], [output], arithmetic=profile, backend="numpy"
        )
        assert_same_bits(work.execute(codes)[0], np.asarray([[exact]], output.dtype))


@pytest.mark.parametrize("profile", PROFILES)
def test_an_output_may_have_a_scale_for_each_channel(profile):
    layer = by_hand(replace(DENSE, activation="relu6"), [[4], [8]], [[1], [1]], [0, 0])
    layer.outputs = [Tensor(np.zeros((2, 2), "int8"), [0.5, 2], axis=1)]
    assert execute(layer, "numpy", profile)[0].tolist() == [[8, 2], [12, 3]]


def test_dynamic_range_quantizes_each_row_and_armnn_does_not():
    x = Tensor(np.float32([[127, 0.25], [0, 0], [127 / 4, 0.25], [np.nan, 1]]))
    layer = by_hand(DENSE, x, [[0, 2]], scale=None)
    for profile, first in ("litert", 0), ("tflm", 0), ("armnn", 0.5):
        expected = np.float32([[first], [0], [0.5], [np.nan]])
        assert_same_bits(execute(layer, "numpy", profile)[0], expected)


@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
def test_xnnpack_quantizes_each_pixel_of_a_pointwise_convolution(layout):
    x = np.float32([[[[255, 0.25]], [[0, 0]]]])
    shape = (1, 1, 1, 2) if layout == "NHWC" else (1, 2, 1, 1)
    x = Tensor(last(x) if layout == "NHWC" else x)
    layer = by_hand(replace(PLAIN, layout=layout), x, np.ones(shape), scale=None)
    assert execute(layer, "numpy", "xnnpack")[0].ravel()[1] == pytest.approx(0.25)
    assert execute(layer, "numpy", "litert")[0].ravel()[1] == 0


def test_a_rule_can_be_changed_or_refused():
    layer = by_hand(DENSE, [[1], [-2]], [[1]], scale=4.0)
    derive = Arithmetic.named("litert").derive
    single = derive(fully_connected=quant.SingleRounding())
    assert execute(layer, "numpy", single)[0].tolist() == [[0], [0]]
    with pytest.raises(DescriptorError, match="cannot follow the rule DynamicRange"):
        layer.workload(arithmetic=derive(fully_connected=quant.DynamicRange()))
    with pytest.raises(OpsapiError, match="scaling must be one of"):
        quant.DynamicRange(scaling="last")
    with pytest.raises(OpsapiError, match="ties must be one of"):
        quant.FloatMultiplier(ties="nearest")
    with pytest.raises(OpsapiError, match="ByBias needs a Rule for otherwise"):
        quant.ByBias(otherwise=quant.SingleRounding)


GAPPED = workloads.TransposeConvolution2d(stride=2, padding="same", layout="NHWC")


@pytest.mark.parametrize("profile", PROFILES)
@pytest.mark.parametrize("dtype", ["int8", "int32"])
@pytest.mark.parametrize(
    ("descriptor", "family"),
    [(PLAIN, "convolution"), (GAPPED, "transpose_convolution")],
)
def test_a_derived_rule_holds_for_its_whole_family(profile, dtype, descriptor, family):
    x = np.int8([1, -2, 2, -6]).reshape(4, 1, 1, 1)
    weights = Constant(np.ones((1, 1, 1, 1), "int8"), scale=1)
    side = descriptor.stride[0]
    single = {family: quant.SingleRounding()}
    derived = Arithmetic.named(profile).derive(layer="one", **single)

    def quarters(bias, name):
        work = Workload(
            descriptor,
            [TensorInfo(x.shape, "int8", scale=1), weights, Constant(bias)],
            [TensorInfo((4, side, side, 1), dtype, scale=4)],
            arithmetic=derived,
            name=name,
            backend="numpy",
        )
        return work.execute(x)[0][:, 0, 0, 0].tolist()

    assert quarters(np.int32([0]), "one") == [0, 0, 1, -1]
    rounded = [0, 0, 0, -2] if profile == "onnx" else [0, -1, 1, -2]
    assert quarters(np.float32([0]), "other") == rounded
    with pytest.raises(DescriptorError, match=r"cannot follow .* with the bias"):
        quarters(np.float32([0]), "one")


def test_int4_constants_are_widened():
    weights = Constant(np.asarray([-8, 7], ml_dtypes.int4), scale=0.5)
    assert_same_bits(weights.array, np.int8([-8, 7]))
    assert weights.info == TensorInfo((2,), "int8", scale=0.5, bits=4)
    with pytest.raises(OpsapiError, match="bits may be 4, for int8"):
        TensorInfo((2,), "int16", bits=4)


SAME = {"layout": "NHWC", "padding": "same", "stride": 2}


@pytest.mark.parametrize("backend", ["numpy", "cpu"])
@pytest.mark.parametrize("dtype", ["int8", "float32"])
@pytest.mark.parametrize(
    ("descriptor", "x", "weights", "shape"),
    [
        (PLAIN, (0, 3, 3, 2), (4, 2, 2, 2), (0, 2, 2, 4)),
        (PLAIN, (1, 3, 3, 0), (4, 2, 2, 0), (1, 2, 2, 4)),
        (PLAIN, (1, 3, 3, 2), (0, 2, 2, 2), (1, 2, 2, 0)),
        (workloads.Convolution2d(**SAME), (1, 0, 3, 2), (4, 3, 3, 2), (1, 0, 2, 4)),
        (
            workloads.DepthwiseConvolution2d(**SAME),
            (1, 3, 3, 0),
            (1, 2, 2, 0),
            (1, 2, 2, 0),
        ),
        (
            workloads.TransposeConvolution2d(**SAME),
            (1, 0, 2, 2),
            (4, 3, 3, 2),
            (1, 0, 4, 4),
        ),
        (
            workloads.TransposeConvolution2d(**SAME),
            (1, 1, 2, 0),
            (4, 3, 3, 0),
            (1, 2, 4, 4),
        ),
        (DENSE, (3, 0), (2, 0), (3, 2)),
        (DENSE, (0, 3), (2, 3), (0, 2)),
    ],
)
def test_an_empty_sum_leaves_the_bias(backend, dtype, descriptor, x, weights, shape):
    bias, scale = np.arange(shape[-1]), 1.0 if dtype == "int8" else None
    inputs = [
        Tensor(np.ones(x, dtype), scale),
        Tensor(np.ones(weights, "int8"), 1.0, constant=True),
        Tensor(np.int32(bias), 1.0, constant=True),
    ]
    layer = Layer(descriptor, inputs, [Tensor(np.zeros(shape, dtype), scale)])
    expected = np.broadcast_to(bias, shape).astype(dtype)
    assert_same_bits(execute(layer, backend, "litert")[0], expected)


@pytest.mark.parametrize(("profile", "expected"), [("litert", -119), ("xnnpack", -120)])
def test_a_product_just_above_a_tie(profile, expected):
    x = Tensor(np.int8([[[[45]]]]), 0.05296124517917633)
    weights = Tensor(np.int8([[[[13]]]]), 0.024093778803944588, constant=True)
    layer = by_hand(PLAIN, x, weights, scale=0.11484327912330627)
    layer.outputs[0].zero_point = -126
    assert execute(layer, "cpu", profile)[0].item() == expected


@pytest.mark.parametrize(
    ("profile", "convolution", "dense"),
    [
        ("armnn", [0, 1, 1, 3, -1, -3, -2], [0, 1, 1, 3, -1, -3, -2]),
        ("litert", [1, 2, 1, 3, -1, -3, -2], [0, 1, 1, 3, -1, -3, -2]),
        ("tflm", [1, 2, 1, 3, -1, -3, -2], [1, 2, 1, 3, -1, -3, -2]),
        ("cmsis-nn", [1, 2, 1, 3, -1, -3, -2], [1, 2, 1, 3, -1, -3, -2]),
        ("cmsis-nn-single", [0, 1, 1, 3, 0, -2, -1], [0, 1, 1, 3, 0, -2, -1]),
        ("xnnpack", [0, 1, 0, 2, 0, -2, -2], [0, 1, 0, 2, 0, -2, -2]),
    ],
)
def test_rounding_differs_by_operator(profile, convolution, dense):
    x = np.reshape([1, 5, 2, 10, -2, -10, -6], (7, 1, 1, 1))
    for descriptor, one, expected in (
        (PLAIN, [[[[1]]]], convolution),
        (DENSE, [[1]], dense),
    ):
        layer = by_hand(descriptor, x, one, scale=4.0)
        assert execute(layer, "numpy", profile)[0].ravel().tolist() == expected


@pytest.mark.parametrize(
    ("layer", "expected"),
    [
        pytest.param(
            by_hand(
                DENSE, [[32767] * 1024], [[127] * 1024], dtype="int16", scale=2.0**18
            ),
            np.int16([[16256]]),
            id="accumulator width",
        ),
        pytest.param(
            Layer(
                workloads.BatchMatMul(),
                [Tensor(np.uint8([[255, 255]])), Tensor(np.int8([[127], [127]]))],
            ),
            np.int32([[64770]]),
            id="pairs of products",
        ),
        pytest.param(
            by_hand(
                replace(PLAIN, padding="same", dilation=(1, 2)),
                np.reshape([1, 2, 3, 4, 5], (1, 1, 5, 1)),
                np.ones((1, 1, 3, 1)),
            ),
            np.int8([4, 6, 9, 6, 8]).reshape(1, 1, 5, 1),
            id="same padding with dilation",
        ),
        pytest.param(
            by_hand(
                replace(DENSE, keep_num_dims=True),
                [[[100, 200], [300, 500]]],
                [[1, 1], [1, -1]],
                dtype="int16",
            ),
            np.int16([[[300, -100], [800, -200]]]),
            id="fully connected on rank 3",
        ),
    ],
)
def test_inputs_that_broke_other_runtimes(layer, expected):
    for profile in PROFILES:
        assert_same_bits(execute(layer, "numpy", profile)[0], expected)
    assert_same_bits(execute(layer, "cpu", "litert")[0], expected)


@pytest.mark.parametrize(
    ("kind", "fields", "message"),
    [
        ("Convolution2d", {"stride": 0}, "stride must be at least 1"),
        ("Convolution2d", {"dilation": (1, 2, 3)}, "one integer, or 2"),
        ("Convolution2d", {"padding": 1}, "'same', 'valid' or 2"),
        ("Convolution2d", {"padding": [(0, -1), (0, 0)]}, "at least 0"),
        ("Convolution2d", {"groups": 0}, "groups must be at least 1"),
        ("Convolution2d", {"weight_layout": "OHW"}, "letters of 'OHWI'"),
        ("DepthwiseConvolution2d", {"activation": "gelu"}, "activation must be one of"),
        ("DepthwiseConvolution2d", {"layout": "HWC"}, "layout must be one of"),
        ("Convolution3d", {"layout": "NCHW"}, "'OIDHW' for torch's"),
        ("TransposeConvolution2d", {"layout": "NCHW"}, "'IOHW' for torch's"),
    ],
)
def test_bad_fields_are_refused(kind, fields, message):
    with pytest.raises(DescriptorError, match=f"{kind}.*{message}"):
        getattr(workloads, kind)(**{"layout": "NHWC"} | fields)


def real(*shape):
    return TensorInfo(shape, "float32")


def codes(*shape, **quantization):
    return TensorInfo(shape, "int8", **{"scale": 1} | quantization)


UP = workloads.TransposeConvolution2d(layout="NHWC", stride=2)


@pytest.mark.parametrize(
    ("descriptor", "inputs", "message"),
    [
        (PLAIN, [real(4, 4, 3), real(2, 1, 1, 3)], "needs rank 4"),
        (PLAIN, [real(1, 4, 4, 3), real(2, 3)], "weights must have rank 4"),
        (PLAIN, [real(1, 4, 4, 6), real(2, 1, 1, 3)], "with groups=1 it needs 3"),
        (
            replace(PLAIN, groups=2),
            [real(1, 4, 4, 6), real(3, 1, 1, 3)],
            "groups divide",
        ),
        (PLAIN, [real(1, 2, 4, 3), real(2, 3, 3, 3)], "pad it by 1 more"),
        (
            workloads.DepthwiseConvolution2d(layout="NCHW"),
            [real(1, 3, 4, 4), real(3, 1, 3, 3)],
            "a multiple of 3",
        ),
        (UP, [real(1, 2, 2, 3), real(3, 2, 2, 4)], "take 4 channels"),
        (replace(UP, output_size=(4, 6)), [real(1, 2, 2, 1)] * 2, "4 to 5 cells"),
        (replace(UP, padding=[(2, 2)] * 2), [real(1, 2, 2, 1)] * 2, "leaves nothing"),
        (DENSE, [real(2, 5), real(3, 4)], "whole rows of 4"),
        (replace(DENSE, keep_num_dims=True), [real(4, 2), real(3, 4)], "a last axis"),
        (DENSE, [real(2, 4), real(3, 4), real(4)], r"bias must have shape \(3,\)"),
        (DENSE, [real(2, 4), TensorInfo((3, 4), "int8")], "weights must be float or"),
        (DENSE, [codes(2, 4), real(3, 4)], "both integers of 8 or 16 bits"),
        (DENSE, [codes(2, 4), TensorInfo((3, 4), "int8")], "both need a scale"),
        (DENSE, [codes(2, 4), codes(3, 4), TensorInfo((3,), "bool")], "bias must be"),
        (DENSE, [codes(2, 2), codes(3, 2, scale=[1, 2], axis=1)], "along axis 0"),
        (DENSE, [codes(2, 2, scale=[1, 2], axis=1), codes(3, 2)], "one scale"),
        (DENSE, [codes(2, 4), codes(3, 4)], "scale cannot be inferred"),
        (workloads.BatchMatMul(), [real(4), real(4, 3)], "rank 2 or more"),
        (workloads.BatchMatMul(), [real(2, 4), real(3, 4)], "inner lengths"),
        (workloads.BatchMatMul(), [real(2, 1, 1), real(3, 1, 1)], "do not broadcast"),
    ],
)
def test_bad_inputs_are_refused(descriptor, inputs, message):
    with pytest.raises(
        DescriptorError, match=f"{type(descriptor).__name__}.*{message}"
    ):
        Workload(descriptor, inputs)


def test_bad_types_are_refused():
    with pytest.raises(DescriptorError, match="the output must be float32"):
        Workload(DENSE, [real(2, 4), codes(3, 4)], [codes(2, 3)])
    with pytest.raises(DescriptorError, match="transpose_x must be True or False"):
        workloads.BatchMatMul(transpose_x="yes")
    x = np.ones((2, 2), "float32")
    with pytest.raises(OpsapiError, match="fully_connected: needs real values"):
        ops.fully_connected(x, np.int8(x))
    with pytest.raises(OpsapiError, match="batch_matmul: dtype must be a float"):
        ops.batch_matmul(x, x, dtype="int32")
