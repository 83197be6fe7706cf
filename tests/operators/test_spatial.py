"""Pooling, resizing, ArgMinMax, and the runtimes' rules for Reduce."""

import itertools

import numpy as np
import pytest
from helpers import assert_same_as_numpy, assert_same_bits, execute
from numpy.testing import assert_allclose, assert_array_equal

from benchmarks.layer import described, random_tensor
from benchmarks.operators.spatial import pooling, reducing, resizing, searching
from benchmarks.tflite_model import Tensor
from opsapi import Arithmetic, TensorInfo, Workload, ops, quant
from opsapi.errors import ArgumentError, ArgumentTypeError, DescriptorError, OpsapiError
from opsapi.testing import from_numpy, to_numpy
from opsapi.workloads import ArgMinMax, Pooling2d, Pooling3d, Resize

PROFILES = ["armnn", "litert", "tflm", "cmsis-nn", "cmsis-nn-single", "xnnpack"]
OVERHANG = {
    "size": 3,
    "stride": 2,
    "padding": [(1, 1), (1, 1)],
    "rounding": "ceiling",
    "count_padding": True,
}


def result(layer, backend="numpy", profile="armnn"):
    return execute(layer, backend, profile)[0]


def as_image(values, dtype="float32"):
    return np.atleast_2d(np.array(values, dtype))[None, ..., None]


def in_both_layouts(function, x, **options):
    """Return the result for NCHW, having checked that NHWC gives it too."""
    first = function(x, layout="NCHW", **options)
    last = function(np.moveaxis(x, 1, -1).copy(), layout="NHWC", **options)
    assert_allclose(np.moveaxis(last, -1, 1), first, atol=1e-6)  # Sums may reorder.
    return first


@pytest.mark.parametrize("axes", [1, 2, 3])
@pytest.mark.parametrize("operation", ["max", "average", "l2"])
def test_pool_matches_torch(operation, axes):
    torch, rng = pytest.importorskip("torch"), np.random.default_rng(axes)
    for ceiling, counted in 6 * list(itertools.product([False, True], repeat=2)):
        x = rng.normal(0, 1, (2, 3, *rng.integers(7, 12, axes))).astype("f4")
        size, stride = (rng.integers(1, 5, axes).tolist() for _ in range(2))
        pads = [int(rng.integers(n // 2 + 1)) for n in size]
        dilation = int(rng.integers(1, 3)) if operation == "max" else 1
        geometry = (size, stride, pads)
        if operation == "max":
            pool = getattr(torch.nn.functional, f"max_pool{axes}d")
            expected = pool(torch.tensor(x), *geometry, dilation, ceiling)
        else:
            pool = getattr(torch.nn.functional, f"avg_pool{axes}d")
            power = 1 + (operation == "l2")
            means = pool(torch.tensor(x).double() ** power, *geometry, ceiling, counted)
            expected = means ** (1 / power)
        actual = in_both_layouts(
            ops.pool,
            x,
            operation=operation,
            size=size,
            stride=stride,
            padding=[(n, n) for n in pads],
            dilation=dilation,
            rounding="ceiling" if ceiling else "floor",
            count_padding=counted,
        )
        # A few roundings, of 2**-24 each, of values up to 4.
        assert_allclose(actual, expected.numpy(), atol=1e-6)


@pytest.mark.parametrize(
    ("method", "flags", "mode", "options"),
    [
        ("bilinear", (False, True), "linear", {"align_corners": False}),
        ("bilinear", (True, False), "linear", {"align_corners": True}),
        ("nearest", (False, False), "nearest", {}),
        ("nearest", (False, True), "nearest-exact", {}),
    ],
)
@pytest.mark.parametrize("axes", [1, 2, 3])
def test_resize_matches_torch(axes, method, flags, mode, options):
    torch, rng = pytest.importorskip("torch"), np.random.default_rng(axes)
    mode = mode.replace("linear", ["linear", "bilinear", "trilinear"][axes - 1])
    for _ in range(20):
        x = rng.normal(0, 1, (2, 3, *rng.integers(1, 9, axes))).astype("f4")
        size = rng.integers(1, 17, axes).tolist()
        expected = torch.nn.functional.interpolate(
            torch.tensor(x), size, mode=mode, **options
        )
        sampling = dict(
            zip(("align_corners", "half_pixel_centers"), flags, strict=True)
        )
        actual = in_both_layouts(ops.resize, x, size=size, method=method, **sampling)
        # Positions up to 8 may be an ulp, 1e-6, apart, and neighbours differ by 5.
        assert_allclose(actual, expected.numpy(), atol=5e-6 * (method == "bilinear"))


def test_functions_follow_their_arrays(xp):
    x = np.random.default_rng(0).integers(-9, 9, (2, 5, 6, 3)).astype("f4")
    window = {"size": (2, 3), "stride": 2, "padding": "same", "layout": "NHWC"}
    sampling = {"size": (10, 4), "half_pixel_centers": True, "layout": "NHWC"}
    calls = [
        *((ops.pool, {"operation": o, **window}) for o in ("max", "average", "l2")),
        *((ops.resize, {"method": m, **sampling}) for m in ("bilinear", "nearest")),
        (ops.arg_min_max, {"operation": "min", "axis": 1}),
    ]
    for function, options in calls:  # Sums of small whole numbers are exact.
        actual = function(from_numpy(x, xp), **options)
        assert type(actual) is type(from_numpy(x, xp))
        assert_same_bits(to_numpy(actual), function(x, **options))


def _cases():
    rng = np.random.default_rng(0)

    def x(dtype, shape=(2, 6, 5, 19), **options):
        return random_tensor(rng, shape, dtype, **options)

    scales = {"scale": np.float32([0.02, 0.03, 0.05]), "zero_point": [3, -4, 0]}
    channels = x("int8", (2, 3, 6, 5), axis=1, **scales)
    same = {"size": (3, 2), "stride": (1, 2), "padding": "same"}
    half = {"size": (9, 10), "half_pixel_centers": True}
    legacy = {"size": (4, 7), "half_pixel_centers": False}
    other, first = {"scale": 0.021, "zero_point": 5}, {"layout": "NCHW"}
    maximum, average, l2 = ({"operation": o} for o in ("max", "average", "l2"))
    bilinear, nearest = ({"method": m} for m in ("bilinear", "nearest"))
    volume = x("uint8", (1, 4, 5, 6, 3))
    return {
        "armnn": {
            "max": pooling(x("bfloat16"), **maximum, **OVERHANG),
            "max-3d": pooling(volume, other, **maximum, size=2, stride=(1, 2, 3)),
            "average": pooling(channels, **average, **same, **first),
            "l2": pooling(x("int16"), **l2, **OVERHANG),
            "bilinear": resizing(x("int8"), other, **bilinear, **half),
            "bilinear-float": resizing(x("float16"), **bilinear, **legacy),
            "nearest": resizing(channels, **nearest, **half, **first),
            "argmin": searching(x("int8"), operation="min", axis=-1),
            "argmax": searching(channels, **maximum, axis=1, output_type="int64"),
        },
        "litert": {
            "average": pooling(x("int8"), **average, **OVERHANG, activation="relu"),
            "positions": resizing(x("int16"), **bilinear, **half),
            "corners": resizing(x("uint8"), **bilinear, **half),
            "sum": reducing(x("int16"), {"scale": 0.001}, operation="sum", axes=(3,)),
            "mean": reducing(channels, operation="mean", axes=(2, 3), keep_dims=True),
            "prod": reducing(x("int8"), other, operation="prod", axes=(2, 0)),
        },
        "xnnpack": {
            "max": pooling(x("int8"), **maximum, **same, activation="relu_n1_to_1"),
            "weights": resizing(x("uint8"), **bilinear, **half),
            "sum": reducing(x("int16"), {"scale": 0.001}, operation="sum", axes=(1,)),
            "step": resizing(x("uint8"), **nearest, **legacy),
            "mean": reducing(x("int8"), other, operation="mean", axes=(1, 2)),
        },
    }


CASES = [
    pytest.param(layer, profile, id=f"{profile}-{name}")
    for profile, layers in _cases().items()
    for name, layer in layers.items()
]


@pytest.mark.parametrize(("layer", "profile"), CASES)
def test_same_bits_everywhere(everywhere, layer, profile):
    assert_same_as_numpy(layer, everywhere, profile)


@pytest.mark.parametrize("operation", ["average", "l2"])
def test_float_means_everywhere(everywhere, operation):
    x = random_tensor(np.random.default_rng(0), (1, 14, 13, 5), "float32")
    for window in (OVERHANG, {"size": (13, 12), "stride": 1}):
        layer = pooling(x, operation=operation, **window)
        assert_allclose(result(layer, everywhere), result(layer), atol=1e-6)  # Order.


@pytest.mark.parametrize("profile", PROFILES)
@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16"])
@pytest.mark.parametrize("kind", ["alike", "rescaled", "per-channel"])
def test_every_profile_is_within_a_step_of_the_real_result(kind, dtype, profile):
    x = random_tensor(np.random.default_rng(0), (2, 6, 4, 3), dtype)
    if kind == "per-channel":
        x.scale, x.zero_point, x.axis = x.scale * np.float32([1, 2, 3]), [1, 9, 5], 3
    output = {"scale": np.max(x.scale) * 1.3, "zero_point": 7, "axis": None}
    half, kept = {"size": (12, 8), "half_pixel_centers": True}, {"keep_dims": True}
    recipes = [
        *((pooling, {"operation": o, **OVERHANG}) for o in ("max", "average", "l2")),
        *((resizing, {"method": m, **half}) for m in ("bilinear", "nearest")),
        *(
            (reducing, {"operation": o, "axes": axes, **kept})
            for o in ("sum", "mean", "max", "min")
            for axes in [(1, 2), (3,)][: 1 + (x.axis is None)]
        ),
    ]
    real = Tensor(described(x).dequantize(x.array))
    for build, fields in recipes:
        layer = build(x, output if kind == "rescaled" else {}, **fields)
        expected = described(layer.outputs[0]).quantize(result(build(real, **fields)))
        actual = result(layer, profile=profile)
        assert np.abs(actual.astype(int) - expected).max() <= 1, layer.descriptor


@pytest.mark.parametrize("profile", PROFILES)
def test_reductions_that_no_runtime_has(profile):
    x = Tensor(np.int8([[4, 6], [-2, 10]]), [0.5, 2], axis=1)
    output = {"scale": 1.0, "axis": None}
    wanted = {"sum": [14, 19], "mean": [7, 10], "max": [12, 20], "prod": [24, -20]}
    for operation, expected in wanted.items():
        layer = reducing(x, output, operation=operation, axes=(1,))
        assert result(layer, profile=profile).tolist() == expected
    layer = reducing(Tensor(np.uint8([7, 9]), 1.0, 4), operation="prod", axes=(0,))
    assert result(layer, profile=profile) == 3 * 5 + 4


@pytest.mark.parametrize("profile", PROFILES)
def test_quantized_mean(profile):
    x = Tensor(np.int8([[2, 0, 0, 0, 0], [7, 0, 0, 0, 0]]), 1.0)
    actual = result(reducing(x, operation="mean", axes=(1,)), "cpu", profile)
    assert actual.tolist() == ([0, 1] if profile in ("armnn", "xnnpack") else [1, 2])


def test_ceiling_overhang_is_not_counted():
    x = np.arange(1, 17).reshape(4, 4)
    layer = pooling(Tensor(as_image(x)), operation="average", **OVERHANG)
    assert result(layer, "cpu")[0, -1, :, 0].tolist() == [4.5, 7.5, 4]
    codes = Tensor(as_image(2 * x - 9, "int8"), 0.5, -9)
    for profile in PROFILES:
        actual = result(
            pooling(codes, operation="average", **OVERHANG), "numpy", profile
        )
        assert actual[0, -1, :, 0].tolist() == [0, 6, -1]


@pytest.mark.parametrize(
    ("method", "values", "half", "expected"),
    [
        ("nearest", [10, 20, 30, 40], True, [20, 40]),
        ("nearest", [10, 20, 30, 40], False, [10, 30]),
        ("bilinear", [0, 4], True, [0, 1, 3, 4]),
        ("bilinear", [0, 4], False, [0, 2, 4, 4]),
    ],
)
def test_half_pixel_centres(method, values, half, expected):
    fields = {"method": method, "size": (1, len(expected)), "half_pixel_centers": half}
    codes = [Tensor(as_image(values, t), 1.0) for t in ("int8", "uint8", "int16")]
    for x, profile in itertools.product([Tensor(as_image(values)), *codes], PROFILES):
        actual = result(resizing(x, **fields), profile=profile)
        assert actual.ravel().tolist() == expected


def test_nan_in_a_maximum(everywhere):
    x = Tensor(as_image([[np.nan, 1], [2, np.nan], [3, 4]]))
    for layer in (
        pooling(x, operation="max", size=(1, 2), stride=1, activation="relu6"),
        reducing(x, operation="max", axes=(2,)),
    ):
        assert_array_equal(result(layer, everywhere).ravel(), [np.nan, np.nan, 4])
    for operation, expected in (("max", [0, 1, 1]), ("min", [0, 1, 0])):
        layer = searching(x, operation=operation, axis=2)
        assert result(layer, everywhere).ravel().tolist() == expected


def test_the_first_of_equal_values_is_found():
    x = np.int8([[1, 7, 7, 1]])
    found = ops.arg_min_max(x, operation="max", axis=-1, keep_dims=True, dtype="int64")
    assert_array_equal(found, np.int64([[1]]), strict=True)
    assert_array_equal(ops.arg_min_max(x, operation="min", axis=1), np.int32([0]))
    scaled = Tensor(np.int8([9, 5]), [1, 2], axis=0)
    assert result(searching(scaled, operation="max", axis=0)) == 1


@pytest.mark.parametrize("operation", ["max", "average", "l2"])
def test_a_window_of_only_padding_gives_zero(operation):
    window = {
        "size": 1,
        "stride": 1,
        "padding": [(0, 0), (1, 1)],
        "count_padding": False,
    }
    value = 3 if operation == "l2" else -3
    x, codes = Tensor(as_image([-3])), Tensor(as_image([2], "int8"), 1.0, 5)
    for backend, profile in (("numpy", "armnn"), ("cpu", "litert")):
        for tensor in (x, codes):
            y = result(pooling(tensor, operation=operation, **window), backend, profile)
            assert (y.ravel() - tensor.zero_point).tolist() == [0, value, 0]


def test_a_large_window_does_not_drift():
    x = np.full((1, 1500, 1500, 2), 0.1, "f4")
    y = ops.pool(x, operation="average", size=(1500, 1500), stride=1, layout="NHWC")
    assert_array_equal(y.ravel(), np.float32([0.1, 0.1]))


def test_a_large_window_of_codes_tells_a_tie_from_its_neighbour():
    codes = np.full((1, 40, 40, 2), 30000, "int16")
    codes[0, :20] += 1
    codes[0, 0, 0, 0] -= 1
    layer = pooling(Tensor(codes, 1.0), operation="average", size=40, stride=1)
    assert result(layer, profile="litert").ravel().tolist() == [30000, 30001]


@pytest.mark.parametrize("backend", ["numpy", "cpu"])
@pytest.mark.parametrize("shape", [(0, 4, 4, 3), (1, 4, 4, 0), (1, 0, 4, 3)])
def test_empty_tensors(shape, backend):
    window, size = {"size": 2, "stride": 1, "padding": "same"}, (shape[1] * 2, 3)
    for dtype, profile in (
        ("float32", "armnn"),
        ("int8", "litert"),
        ("uint8", "xnnpack"),
    ):
        x = random_tensor(np.random.default_rng(0), shape, dtype)
        for layer in (
            *(pooling(x, operation=o, **window) for o in ("max", "average", "l2")),
            resizing(x, method="bilinear", size=size, half_pixel_centers=True),
            resizing(x, method="nearest", size=size, half_pixel_centers=False),
            searching(x, operation="max", axis=2),
            reducing(x, operation="mean", axes=(2,)),
            reducing(x, operation="prod", axes=(2,)),
        ):
            assert_same_bits(result(layer, backend, profile), layer.outputs[0].array)


IMAGE = TensorInfo((1, 4, 4, 2), "float32")
BY_ROW = TensorInfo(IMAGE.shape, "int8", scale=[1, 2, 3, 4], axis=1)
FIELDS = {
    Pooling2d: {"operation": "average", "size": 2, "stride": 1, "layout": "NHWC"},
    Pooling3d: {"operation": "max", "size": 2, "stride": 1, "layout": "NHWC"},
    Resize: {
        "method": "bilinear",
        "size": (2, 2),
        "align_corners": True,
        "layout": "NHWC",
    },
    ArgMinMax: {"operation": "max", "axis": 1},
}


@pytest.mark.parametrize(
    ("kind", "fields", "x", "message"),
    [
        (Pooling2d, {"operation": "mean"}, IMAGE, "'max', 'average', 'l2'"),
        (Pooling2d, {"stride": 0}, IMAGE, "stride must be at least 1"),
        (Pooling2d, {"size": (2, 2, 2)}, IMAGE, "one for each spatial axis"),
        (Pooling2d, {"size": 5}, IMAGE, "does not fit"),
        (Pooling2d, {"padding": [(1, 1)] * 2}, IMAGE, "count_padding=True"),
        (Pooling2d, {"count_padding": "exclude"}, IMAGE, "True or False"),
        (Pooling2d, {"activation": "tanh"}, IMAGE, "activation must be one of"),
        (Pooling2d, {}, TensorInfo(IMAGE.shape, "int8"), "no scale"),
        (Pooling2d, {}, TensorInfo(IMAGE.shape, "int32", scale=1), "8 or 16 bits"),
        (Pooling2d, {}, BY_ROW, "per tensor or per channel"),
        (Pooling3d, {}, IMAGE, "needs rank 5"),
        (Resize, {"align_corners": False}, IMAGE, "where the samples lie"),
        (Resize, {"half_pixel_centers": True}, IMAGE, "not both"),
        (Resize, {"size": (2, -1)}, IMAGE, "at least 0"),
        (Resize, {"size": (2,)}, IMAGE, "needs rank 3"),
        (Resize, {}, TensorInfo((1, 0, 4, 2), "float32"), "no values"),
        (Resize, {}, TensorInfo(IMAGE.shape, "int8"), "no scale"),
        (Resize, {}, BY_ROW, "per tensor or per channel"),
        (ArgMinMax, {"axis": 4}, IMAGE, "axes -4 to 3"),
        (ArgMinMax, {"output_type": "int8"}, IMAGE, "int32 or int64"),
        (ArgMinMax, {}, TensorInfo((2, 0), "int8"), "no values"),
        (ArgMinMax, {}, TensorInfo((1, 2**31 + 1), "int8"), "needs int64"),
    ],
)
def test_refusals(kind, fields, x, message):
    with pytest.raises(DescriptorError, match=f"{kind.__name__}.*{message}"):
        Workload(kind(**FIELDS[kind] | fields), [x])


def test_functions_refuse_codes_and_unmade_choices():
    x = np.zeros((1, 4, 4, 2), "int8")
    with pytest.raises(ArgumentTypeError, match="pool: needs real values"):
        ops.pool(x, **FIELDS[Pooling2d] | {"size": (2, 2)})
    with pytest.raises(ArgumentTypeError, match="resize: needs real values"):
        ops.resize(x, **FIELDS[Resize])
    with pytest.raises(ArgumentError, match="where the samples lie"):
        ops.resize(x, size=(2, 2), method="nearest", layout="NHWC")


def test_derived_rules():
    x = Tensor(as_image([2, 3], "int8"), 1.0)
    layer = pooling(x, operation="average", size=(1, 2), stride=1)
    derive = Arithmetic.named("litert").derive
    assert result(layer, profile="litert") == 3
    assert result(layer, profile=derive(average_pool=quant.ViaFloat(ties="even"))) == 2
    with pytest.raises(DescriptorError, match="cannot follow"):
        result(layer, profile=derive(average_pool=quant.FloatCorners()))


@pytest.mark.parametrize("backend", ["numpy", "cpu"])
def test_a_running_product_comes_back_from_past_int32(backend):
    x = Tensor(np.int16([[2**14] * 4 + [1] * 5, [-(2**14)] * 8 + [0]]), 2.0**-5)
    layer = reducing(x, {"scale": 1.0}, operation="prod", axes=(1,))
    assert result(layer, backend, "litert").tolist() == [2**11, 0]


@pytest.mark.parametrize("dtype", ["uint16", "uint32"])
def test_wide_unsigned_integers_are_ordered(xp, dtype):
    most = np.iinfo(dtype).max
    x = xp.asarray(np.array([1, most, 0], dtype))
    assert int(ops.reduce(x, operation="max")) == most
    assert int(ops.arg_min_max(x, operation="max", axis=0)) == 1


def test_reductions_of_bool_and_uint64(xp):
    x = xp.asarray(np.array([True, False, True]))
    found = [int(ops.reduce(x, operation=name)) for name in ("sum", "max", "min")]
    assert found == [2, 1, 0]
    assert ops.reduce(np.uint64([2**63, 1]), operation="sum") == 2**63 + 1


@pytest.mark.parametrize(
    "call",
    [
        lambda x: ops.reduce(x, operation="sum", keep_dims="no"),
        lambda x: ops.arg_min_max(x, operation="max", axis=0, keep_dims="no"),
        lambda x: ops.fully_connected(x, x, keep_num_dims="no"),
        lambda x: ops.batch_matmul(x, x, transpose_y="no"),
    ],
)
def test_a_flag_that_is_no_bool_is_refused(call):
    with pytest.raises(OpsapiError, match="'no'"):
        call(np.ones((2, 2), "float32"))


@pytest.mark.parametrize("operation", ["max", "average"])
def test_wide_windows_that_overlap(operation, backend):
    """They go an axis at a time. Whole numbers leave the order of a sum unseen."""
    x = np.random.default_rng(0).integers(-99, 9, (2, 15, 22, 3)).astype("f4")
    expected = np.empty((2, 15, 11, 3), "f4")
    for i, j in np.ndindex(15, 11):
        window = x[:, max(i - 4, 0) : i + 5, max(2 * j - 5, 0) : 2 * j + 8]
        expected[:, i, j] = getattr(window, "max" if operation == "max" else "mean")(
            axis=(1, 2)
        )
    pool = Pooling2d(
        operation=operation, size=(9, 13), stride=(1, 2), padding="same", layout="NHWC"
    )
    work = Workload(pool, [TensorInfo(x.shape, x.dtype)], backend=backend)
    assert_array_equal(work.execute(x)[0], expected, strict=True)
