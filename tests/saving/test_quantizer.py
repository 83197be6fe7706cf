"""`opsapi.quantize`: the specification, accuracy, and the real runtimes."""

import pickle

import numpy as np
import pytest
from models.samples import SHARED

import opsapi
from benchmarks.quantizing import crops, errors
from opsapi import Constant, DescriptorError, TensorInfo
from opsapi import workloads as L
from saving import assert_agree, operators_in, theirs
from saving.cases import FAMILIES

SHAPE = (1, 6, 5, 3)
ADD, RELU = L.ElementwiseBinary(operation="add"), L.Activation(function="relu")
CONVOLUTION = L.Convolution2d(layout="NHWC", padding="same")


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype("float32")


SAMPLES = normal(20, *SHAPE[1:])


def model_of(build, shape=SHAPE):
    net = opsapi.Network()
    results = build(net, net.input(TensorInfo(shape, "float32"), name="x"))
    net.output(*(results if isinstance(results, tuple) else [results]))
    return opsapi.Model(net, backend="numpy")


def classifier(net, x):
    x = net.add(CONVOLUTION, x, normal(4, 3, 3, 3), name="first")
    statistics = normal(4), 1 + normal(4) ** 2, normal(4, seed=1), normal(4, seed=2)
    x = net.add(L.BatchNormalization(eps=1e-3, layout="NHWC"), x, *statistics)
    x = net.add(RELU, x, name="rectified")
    x = net.add(L.Pooling2d(operation="max", size=2, stride=2, layout="NHWC"), x)
    x = net.add(
        L.BatchMatMul(), net.add(L.Reshape(shape=(1, -1)), x), normal(24, 5) / 20
    )
    return net.add(L.Softmax(), net.add(ADD, x, normal(5)), name="scores")


def kinds(model):
    return [node.kind for node in model.network.nodes]


def layer(model, kind):
    return next(it for it in model.network.layers if isinstance(it.descriptor, kind))


def assert_near(quantized, model, inputs, share):
    """The root mean square error is at most this share of the results' own."""
    for a, b in zip(quantized.execute(*inputs), model.execute(*inputs), strict=True):
        assert np.linalg.norm(np.float64(a) - b) <= share * np.linalg.norm(b)


def assert_runs_in(runtimes, quantized, inputs, tmp_path):
    quantized.save(path := tmp_path / "model.tflite")
    for runtime in runtimes:
        expected = quantized.using(arithmetic=runtime).execute(*inputs)
        results = theirs(runtime, path.read_bytes(), inputs, len(expected))
        assert_agree(results, expected, tolerance=0)
    return path


@pytest.mark.parametrize("per_channel", [True, False])
@pytest.mark.parametrize("dtype", ["int8", "int16"])
def test_the_specification(dtype, per_channel, tmp_path):
    model = model_of(classifier)
    q = opsapi.quantize(model, SAMPLES, activations=dtype, per_channel=per_channel)
    assert kinds(q) == [
        *("Quantize", "Convolution2d", "Pooling2d", "Reshape"),
        *("FullyConnected", "Softmax", "Dequantize"),
    ]
    assert (q.inputs, q.outputs) == (model.inputs, model.outputs)
    convolution, pool = layer(q, L.Convolution2d), layer(q, L.Pooling2d)
    x, weights, bias = (t.info for t in convolution.inputs)
    codes = np.abs(q.network.value(convolution.inputs[1])).reshape(4, -1).max(axis=1)
    assert (codes == 127).sum() == (4 if per_channel else 1)
    assert (weights.dtype, weights.zero_point) == ("int8", 0)
    assert bias.dtype == ("int32" if dtype == "int8" else "int64")
    assert np.array_equal(bias.scale, np.float32(np.multiply(weights.scale, x.scale)))
    assert convolution.descriptor.activation == "relu"
    assert convolution.outputs[0].name == "rectified"
    assert pool.outputs[0].info.scale == pool.inputs[0].info.scale
    scores = layer(q, L.Softmax).outputs[0].info
    if dtype == "int8":
        assert x.scale == pytest.approx(np.ptp(SAMPLES) / 255)
        assert (scores.scale, scores.zero_point) == (1 / 256, -128)
    else:
        assert (x.zero_point, scores.scale, scores.zero_point) == (0, 2**-15, 0)
    assert_near(q, model, [SAMPLES], 0.03)
    assert_runs_in(["litert", "tflm"], q, [SAMPLES[:1]], tmp_path)


@pytest.mark.parametrize("dtype", ["int8", "int16"])
@pytest.mark.parametrize("family", FAMILIES)
def test_every_layer_stays_near_and_runs_in_litert(family, dtype, tmp_path):
    for case in (case for case in FAMILIES[family] if "f" in case.kinds):
        net, inputs = case.build("f", np.random.default_rng(1))
        model = opsapi.Model(net, backend="numpy")
        try:
            q = opsapi.quantize(model, [inputs], activations=dtype)
        except opsapi.ArgumentError as error:
            assert "no layer left" in str(error)
            continue
        try:
            if not isinstance(case.descriptor, L.ArgMinMax):
                assert_near(q, model, inputs, 0.05)
            assert_runs_in(["litert"], q, inputs, tmp_path)
        except (AssertionError, DescriptorError) as error:
            error.add_note(str(case))
            raise


@pytest.mark.parametrize("dtype", ["int8", "int16"])
@pytest.mark.parametrize("size", [0, 1e-12, 1e-6, 1e6])
def test_dead_channels_and_biases_that_would_overflow(size, dtype, tmp_path):
    weights = normal(4, 3, 3, 3) * np.float32([size, size, 1, 0]).reshape(4, 1, 1, 1)
    model = model_of(
        lambda net, x: net.add(CONVOLUTION, x, weights, np.float32([9, 0, 1, -3]))
    )
    q = opsapi.quantize(model, SAMPLES, activations=dtype)
    assert_near(q, model, [SAMPLES], 0.03)
    assert_runs_in(
        ["litert", "tflm", "xnnpack"][: 2 + (dtype == "int8")],
        q,
        [SAMPLES[:1]],
        tmp_path,
    )


@pytest.mark.parametrize("size", [0, 1e-15])
def test_tensors_that_are_all_but_zero(size, tmp_path):
    def build(net, x):
        y = net.add(CONVOLUTION, x, normal(3, 1, 1, 3) * np.float32(size))
        nothing = net.add(L.ElementwiseBinary(operation="sub"), x, x)
        return net.add(L.Softmax(), y), net.add(ADD, net.add(ADD, nothing, y), x)

    q = opsapi.quantize(model := model_of(build), SAMPLES)
    assert_near(q, model, [SAMPLES], 0.03)
    assert_runs_in(["litert", "tflm", "xnnpack"], q, [SAMPLES[:1]], tmp_path)


def test_a_concatenation_has_one_scale_and_rounds_nothing_twice():
    def build(net, x):
        a, b = (net.add(CONVOLUTION, x, k * normal(3, 1, 1, 3)) for k in (1, 5))
        gate = net.add(L.Activation(function="sigmoid"), x)
        return net.add(L.Concat(axis=3), a, net.add(L.ReverseV2(axes=(1,)), b), gate)

    q = opsapi.quantize(model_of(build), SAMPLES)
    join = layer(q, L.Concat)
    assert (
        len({(t.info.scale, t.info.zero_point) for t in join.inputs + join.outputs})
        == 1
    )
    assert kinds(q).count("Quantize") == 2  # The input, and the sigmoid's fixed scale.


def test_constants_fold_through_rearranging_only_along_the_channels():
    def build(net, x, offsets):
        y = net.add(CONVOLUTION, x, normal(5, 1, 1, 3))
        y = net.add(L.Transpose(axes=(0, 2, 1)), net.add(L.Reshape(shape=(6, 5, 5)), y))
        return net.add(RELU, net.add(ADD, y, offsets))

    for offsets, left in (normal(5, 1), 0), (normal(1, 5), 1):
        model = model_of(lambda net, x, offsets=offsets: build(net, x, offsets))
        q = opsapi.quantize(model, SAMPLES)
        assert kinds(q).count("ElementwiseBinary") == left
        assert "Activation" not in kinds(q)
        assert_near(q, model, [SAMPLES], 0.03)


def test_a_result_that_is_needed_bare_is_not_folded_away():
    def build(net, x):
        y = net.add(CONVOLUTION, x, normal(3, 1, 1, 3))
        return y, net.add(RELU, y), net.add(ADD, y, normal(3))

    assert_near(
        opsapi.quantize(model := model_of(build), SAMPLES), model, [SAMPLES], 0.03
    )


@pytest.mark.parametrize("floor", [-np.inf, -3e38, -1e4])
def test_masked_logits_stay_float(floor):
    def build(net, x):
        y = net.add(L.ElementwiseBinary(operation="mul"), x, x)
        return net.add(L.Softmax(), net.add(ADD, y, np.float32([0, floor, 0])))

    assert_near(
        opsapi.quantize(model := model_of(build), SAMPLES), model, [SAMPLES], 0.05
    )


def test_a_percentile_clips_outliers_but_not_results():
    samples = normal(200, *SHAPE[1:])
    samples[0, 0, 0] = 1000, -500, 0
    model = model_of(lambda net, x: net.add(ADD, x, x))
    q = opsapi.quantize(model, samples, percentile=99.9, input_type="int8")
    ends = q.inputs[0].dequantize(np.int8([-128, 127]))
    assert ends == pytest.approx(np.percentile(samples, [0.1, 99.9]), rel=0.02)
    assert layer(q, type(ADD)).outputs[0].info.scale == pytest.approx(3000 / 255)


@pytest.mark.parametrize(
    "choice", ["first", ["rectified"], 0, L.Convolution2d, "Convolution2d"]
)
def test_layers_left_in_float(choice):
    q = opsapi.quantize(model_of(classifier), SAMPLES, keep_float=choice)
    assert layer(q, L.Convolution2d).outputs[0].dtype == "float32"
    assert layer(q, L.FullyConnected).outputs[0].dtype == "int8"


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_integer_inputs_and_outputs(dtype, tmp_path):
    model = model_of(classifier)
    q = opsapi.quantize(model, SAMPLES, input_type=dtype, output_type=dtype)
    (x,), (y,) = q.inputs, q.outputs
    assert (x.name, x.dtype, y.name, y.dtype) == ("x", dtype, "scores", dtype)
    (expected,) = opsapi.quantize(model, SAMPLES).execute(SAMPLES)
    assert np.array_equal(y.dequantize(*q.execute(x.quantize(SAMPLES))), expected)
    path = assert_runs_in(
        ["litert", "tflm", "xnnpack"], q, [x.quantize(SAMPLES[:1])], tmp_path
    )
    assert "DEQUANTIZE" not in operators_in(path)


def test_state_and_control_flow_stay_float(tmp_path):
    def build(net, x):
        net.variable("total", np.ones(SHAPE, "float32"))
        y = net.add(ADD, net.read("total"), net.add(CONVOLUTION, x, normal(3, 1, 1, 3)))
        net.assign("total", y)
        return net.loop(None, lambda inner, a: inner.add(ADD, a, y), x, trips=2)

    q = opsapi.quantize(model := model_of(build), SAMPLES)
    assert_near(q, model, [SAMPLES], 0.03)
    assert_runs_in(["litert"], q, [SAMPLES[:1]], tmp_path)


def test_dynamic_range_weights_are_taken_and_integer_models_refused():
    weights = Constant(np.int8(normal(4, 3) * 30), scale=0.01)
    model = model_of(lambda net, x: net.add(L.FullyConnected(), x, weights))
    q = pickle.loads(pickle.dumps(opsapi.quantize(model, SAMPLES)))
    assert_near(q, model, [SAMPLES], 0.03)
    with pytest.raises(opsapi.ArgumentError, match="quantized already"):
        opsapi.quantize(q, SAMPLES)


@pytest.mark.skipif(not SHARED.exists(), reason="needs ../shared/models")
class TestRealModels:
    def test_face_landmarks_are_nearer_than_the_published_ones(self, tmp_path):
        model, published = (
            opsapi.load(SHARED / f"face_landmark_{kind}.tflite", backend="numpy")
            for kind in ("fp16", "int8")
        )
        samples, others = (crops(SHARED / "astronaut.png", n, n) for n in (12, 4))
        q, expected = opsapi.quantize(model, samples), model.execute(others)
        assert_runs_in(["litert", "xnnpack", "tflm"], q, [others[:1]], tmp_path)
        by_size = sorted(published.execute(others), key=np.size, reverse=True)
        assert np.all(
            np.less(errors(q.execute(others), expected), errors(by_size, expected))
        )

    def test_an_lstm_becomes_integer_with_its_state(self, tmp_path):
        model = opsapi.load(SHARED / "mnist_lstm_float.tflite", backend="numpy")
        samples = np.float32(normal(16, 28, 28) > 1)
        q = opsapi.quantize(model, samples)
        assert_near(q, model, [samples], 0.1)
        path = assert_runs_in(["litert", "xnnpack", "tflm"], q, [samples[:1]], tmp_path)
        assert operators_in(path)[:3] == [
            "QUANTIZE",
            "UNIDIRECTIONAL_SEQUENCE_LSTM",
            "RESHAPE",
        ]

    def test_an_nchw_network_is_saved_with_one_transposition(self, tmp_path):
        model = opsapi.load(SHARED / "mnist.onnx", backend="numpy")
        samples = np.float32(normal(8, 1, 28, 28) > 1)
        q = opsapi.quantize(model, samples)
        path = assert_runs_in(["litert", "xnnpack", "tflm"], q, [samples[:1]], tmp_path)
        assert operators_in(path).count("TRANSPOSE") == 1
