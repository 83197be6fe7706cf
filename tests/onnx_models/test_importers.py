"""Random attributes, far more of them than ONNX's own cases have."""

import numpy as np
import pytest

from onnx_models.building import DRAWS, Graph, load, normal, some
from opsapi import ModelError

pytestmark = pytest.mark.filterwarnings("error")


def draws():
    return map(np.random.default_rng, range(DRAWS))


def window(rng, size):
    count, auto = len(size), rng.choice(["", "", "VALID", "SAME_UPPER", "SAME_LOWER"])
    if "SAME" in auto:  # The runtime takes no dilation here, nor gaps between windows.
        return {"auto_pad": auto, "strides": [min(2, n) for n in size]}
    moves = {"strides": some(rng, 1, 3, count), "dilations": some(rng, 1, 2, count)}
    pads = [int(rng.integers(n)) for n in size * 2]
    return moves | ({"auto_pad": auto} if auto else {"pads": pads})


@pytest.mark.parametrize("kind", ["Conv", "ConvTranspose"])
@pytest.mark.parametrize("count", [1, 2, 3])
def test_convolutions(kind, count):
    for rng in draws():
        g, size, (groups, m, n) = Graph(), some(rng, 1, 3, count), some(rng, 1, 2, 3)
        x = g.input(normal(rng, 2, groups * m, *some(rng, 5, 8, count)))
        attributes = window(rng, size)
        channels = (groups * n, m) if kind == "Conv" else (groups * m, n)
        if kind == "ConvTranspose" and "SAME" not in attributes.get("auto_pad", ""):
            extra = [int(rng.integers(s)) for s in attributes["strides"]]
            attributes["output_padding"] = extra
        bias = normal(rng, groups * n) if rng.random() < 0.5 else None
        weights = normal(rng, *channels, *size)
        getattr(g, kind)(x, weights, bias, group=groups, **attributes)
        g.check()


@pytest.mark.parametrize("auto_pad", ["NOTSET", "SAME_UPPER", "SAME_LOWER"])
@pytest.mark.parametrize("shape", [(8, 9), (9, 10), (10, 12)])
def test_transposed_convolution_to_a_shape(auto_pad, shape):
    rng, g = np.random.default_rng(0), Graph()
    x, weights = g.input(normal(rng, 1, 2, 4, 5)), normal(rng, 2, 3, 3, 3)
    g.ConvTranspose(x, weights, strides=[2, 2], output_shape=shape, auto_pad=auto_pad)
    g.check()


@pytest.mark.parametrize("kind", ["MaxPool", "AveragePool", "LpPool"])
@pytest.mark.parametrize("count", [1, 2, 3])
def test_pools(kind, count):
    for rng in draws():
        g, size = Graph(), some(rng, 1, 3, count)
        x = g.input(normal(rng, 2, 3, *some(rng, 5, 8, count)))
        options = window(rng, size) | {"ceil_mode": int(rng.integers(2))}
        if kind == "MaxPool":
            options |= {"outputs": 2, "storage_order": int(rng.integers(2))}
        elif kind == "LpPool":
            options["p"] = int(rng.integers(1, 4))
        elif not (options["ceil_mode"] and 2 in options.get("dilations", ())):
            options["count_include_pad"] = int(rng.integers(2))
        getattr(g, kind)(x, kernel_shape=size, **options)
        g.check()


def test_the_overhang_of_ceil_mode_is_not_counted():
    g = Graph()
    x = g.input(np.arange(1, 17, dtype=np.float32).reshape(1, 1, 4, 4))
    options = {"strides": [2, 2], "pads": [1] * 4, "ceil_mode": 1}
    g.AveragePool(x, kernel_shape=[3, 3], count_include_pad=1, **options)
    assert g.run()[0][0, 0, -1].tolist() == [4.5, 7.5, 4]


def test_same_padding_with_dilation():
    g = Graph()
    x = g.input(np.float32([[[1, 2, 3, 4, 5]]]))
    g.Conv(x, np.ones((1, 1, 3), np.float32), dilations=[2], auto_pad="SAME_UPPER")
    assert g.run()[0].ravel().tolist() == [4, 6, 9, 6, 8]


def test_a_step_past_the_end_takes_one_value():
    g = Graph()
    g.Slice(g.input(np.arange(12).reshape(3, 4)), [0, -1], [3, 0], [0, 1], [2, -3])
    assert g.run()[0].tolist() == [[3], [11]]


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_the_greatest_end_is_open_backwards_too(dtype):
    g, numbers = Graph(), np.array([[3], [np.iinfo(dtype).max], [0], [-1]], dtype)
    g.Slice(g.input(np.arange(5)), *numbers)
    g.check()
    assert g.run()[0].tolist() == [3, 2, 1, 0]


def test_the_default_bounds_of_an_old_clip_need_not_fit_float16():
    g = Graph(7)
    g.Clip(g.input(np.float16([-1, 65504])), min=0.0)
    assert g.run()[0].tolist() == [0, 65504]


def test_an_empty_image_is_resized():
    g, scales = Graph(), np.float32([1, 1, 2, 2])
    g.Resize(g.input(np.ones((1, 2, 0, 3), "float32")), None, scales, mode="linear")
    g.check()


def test_with_no_threshold_every_score_is_a_candidate():
    g, boxes = Graph(), np.float32([[[k, 0, k + 1, 1] for k in range(4)]])
    g.NonMaxSuppression(boxes, g.input(np.float32([[[-np.inf, -0.0, 0, np.inf]]])), [9])
    g.check()
    assert g.run()[0][:, 2].tolist() == [3, 1, 2, 0]


def test_a_small_file_cannot_compare_a_million_boxes_with_each_other():
    g, shapes = Graph(), ([1, 10**6, 4], [1, 1, 10**6])
    g.NonMaxSuppression(*map(g.ConstantOfShape, shapes), [2**62])
    with pytest.raises(ModelError, match="WORK"):
        g.run()


def test_a_tools_private_attribute_is_passed_over():
    g = Graph()
    g.Relu(g.input(np.float32([-1, 1])), **{"__origin": "a tool"})
    g.check()


def test_the_highest_of_two_opsets_of_a_domain_holds():
    g = Graph(13)
    g.Softmax(g.input(np.zeros((1, 2, 4), "float32")))
    model = g.model()
    model.opset_import.add(domain="ai.onnx", version=11)
    assert set(load(model).execute(**g.feeds)[0].ravel()) == {0.25}


def test_slices():
    ends = [-(2**63), -9, -5, -2, -1, 0, 1, 3, 5, 9]
    for rng in draws():
        g, axes = Graph(), rng.permutation(3)[:2] - 3 * rng.integers(2)
        bounds = rng.choice([*ends, 2**62], (2, 2))
        steps = rng.choice([-3, -1, 1, 2, 2**40], 2)
        g.Slice(g.input(normal(rng, 5, 4, 6)), *bounds, axes, steps)
        g.check()


@pytest.mark.parametrize("mode", ["constant", "reflect", "edge", "wrap"])
def test_pads(mode):
    for rng in draws():
        g, fill = Graph(), normal(rng)
        pads = rng.integers(-1 if mode != "wrap" else 0, 4, 4)
        fill = g.input(fill) if rng.random() < 0.5 else fill
        g.Pad(g.input(normal(rng, 6, 2, 7)), pads, fill, [-1, 0], mode=mode)
        g.check()


def test_gemm():
    for rng in draws():
        g, (flip_a, flip_b) = Graph(), some(rng, 0, 1, 2)
        a, b = normal(rng, 3, 5), normal(rng, 5, 4)
        c = [None, *(normal(rng, *s) for s in [(), (4,), (3, 1), (1, 4), (3, 4)])]
        alpha, beta = rng.choice([1.0, 1.0, 0.0, -0.5], 2).tolist()
        a, b = g.input(a.T.copy() if flip_a else a), b.T if flip_b else b
        options = {"transA": flip_a, "transB": flip_b, "alpha": alpha, "beta": beta}
        g.Gemm(a, b, c[rng.integers(6)], **options)
        g.check()


@pytest.mark.parametrize("dtype", ["float32", "int32", "int64"])
@pytest.mark.parametrize("a", [(4,), (3, 4), (2, 1, 3, 4)])
@pytest.mark.parametrize("b", [(4,), (4, 2), (5, 4, 2)])
def test_mat_mul(dtype, a, b):
    rng, g = np.random.default_rng(0), Graph()
    g.MatMul(*(g.input(rng.integers(-9999, 9999, s).astype(dtype)) for s in (a, b)))
    g.check()


@pytest.mark.parametrize("opset", [7, 9, 11, 13, 18])
def test_each_opset_means_what_it_did(opset):
    rng, g = np.random.default_rng(0), Graph(opset)

    def call(kind, x, since, outputs=1, **given):
        if opset < since:
            return getattr(g, kind)(x, outputs=outputs, **given)
        return getattr(g, kind)(x, *given.values(), outputs=outputs)

    x = g.Softmax(g.input(normal(rng, 2, 3, 4)), axis=1)
    x = call("Squeeze", call("Unsqueeze", x, 13, axes=[0, 4]), 13, axes=[4])
    x = call("Pad", x, 11, pads=[0, 1, 0, 0, 2, 0, 0, 1])
    x = call("Slice", x, 10, starts=[1], ends=[99], axes=[3])
    g.check(*call("Split", x, 13, 2, split=[1, 2]))


def test_batch_normalization_of_each_position():
    rng, g = np.random.default_rng(0), Graph(7)
    statistics = np.abs(normal(rng, 4, 3, 5))
    g.BatchNormalization(g.input(normal(rng, 2, 3, 5)), *statistics, spatial=0)
    g.check()


@pytest.mark.parametrize(
    "ends", [(10, 4, -3), (0, 0, 1), (5, 1, 2), (2**60, 2**60 + 7, 2), (0.5, 2.1, 0.4)]
)
def test_ranges(ends):
    g = Graph()
    g.Range(*map(g.input, np.array(ends, type(ends[0]))))
    np.testing.assert_allclose(g.run()[0] - ends[0], np.arange(*ends) - ends[0])


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda g, x: g.Relu(x, slope=1), "no attribute 'slope'"),
        (lambda g, x: g.Flatten(x, axis=1.0), "'axis' must be of type int"),
        (lambda g, x: g.Concat(x, x), "'axis' is missing"),
        (lambda g, x: g.Reshape(x), "'shape' is missing"),
        (lambda g, x: g.Reshape(x, [5, -1]), "do not determine or fill"),
        (lambda g, x: g.Squeeze(x, [1]), "not all 1 long"),
        (lambda g, x: g.Gather(x, 4, axis=2), "no index 4"),
        (lambda g, x: g.Pad(x, [1, 1]), "needs 6 pads"),
        (lambda g, x: g.Cast(x, to=8), "string is not supported"),
        (lambda g, x: g.MaxPool(x, kernel_shape=[2, 2]), "kernel_shape"),
        (lambda g, x: g.Range(0, 2**40, 1), "over the limit"),
        (lambda g, x: g.QLinearAdd(x, domain="com.microsoft"), "QLinearAdd"),
    ],
)
def test_a_bad_node_is_refused(build, message):
    g = Graph()
    build(g, g.input(np.ones((2, 3, 4), np.float32)))
    with pytest.raises(ModelError, match=f"operator 0 .*{message}"):
        g.run()


@pytest.mark.parametrize("dtype", ["uint8", "int8", "float32"])
def test_shrink_compares_real_values(dtype):
    g = Graph()
    x = g.input(np.array([-100, -3, -2, -1, 0, 1, 2, 3, 100]).astype(dtype))
    g.Shrink(x, lambd=1.5, bias=1.5)
    g.check()
