import ml_dtypes
import numpy as np
import onnx
import pytest
from models.onnx_comparison import OnnxComparison

import opsapi
from onnx_models.building import Graph, check, codes, kinds, normal

quantization = pytest.importorskip("onnxruntime.quantization")
QuantFormat, QuantType = quantization.QuantFormat, quantization.QuantType

MICROSOFT = {"domain": "com.microsoft"}
PRODUCTS = ("Convolution2d", "DepthwiseConvolution2d", "FullyConnected", "BatchMatMul")


def float_model(path):
    """Write a network with each operator that ONNX Runtime's quantizer converts."""
    rng, g = np.random.default_rng(0), Graph()

    def conv(x, *shape, **options):
        return g.Conv(x, normal(rng, *shape) / 3, normal(rng, shape[0]), **options)

    x = g.Relu(conv(g.input(normal(rng, 1, 3, 12, 12)), 8, 3, 3, 3, pads=[1] * 4))
    y = g.Clip(conv(x, 8, 1, 3, 3, pads=[1] * 4, group=8), *np.float32([0, 6]))
    x = g.Concat(g.Mul(g.Add(x, y), g.Sigmoid(y)), g.LeakyRelu(y, alpha=0.1), axis=1)
    x = g.MaxPool(g.Pad(x, [0, 0, 1, 0, 0, 0, 0, 1]), kernel_shape=[2, 2])
    x = g.AveragePool(x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    x = g.Flatten(g.GlobalAveragePool(conv(g.Reshape(x, [1, 16, -1]), 6, 16, 3)))
    x = g.Gemm(x, normal(rng, 5, 6) / 9, normal(rng, 5), transB=1)
    g.Softmax(g.MatMul(x, normal(rng, 5, 4) / 9))
    onnx.save(onnx.shape_inference.infer_shapes(g.model()), path)
    return g.feeds


def assert_agrees(path, backend="numpy"):
    findings = OnnxComparison(path, noise=1, pictures=0, backends=[backend]).findings()
    outputs, layers = findings
    assert outputs.passed and layers.passed, (outputs, layers)


@pytest.mark.parametrize(
    ("style", "activations", "weights", "per_channel"),
    [
        (QuantFormat.QOperator, QuantType.QUInt8, QuantType.QInt8, True),
        (QuantFormat.QOperator, QuantType.QUInt8, QuantType.QUInt8, False),
        (QuantFormat.QDQ, QuantType.QInt8, QuantType.QInt8, True),
        (QuantFormat.QDQ, QuantType.QUInt8, QuantType.QUInt8, False),
        (QuantFormat.QDQ, QuantType.QUInt16, QuantType.QInt8, False),
        (QuantFormat.QDQ, QuantType.QUInt8, QuantType.QInt4, True),
    ],
    ids=str,
)
def test_what_the_runtime_quantizes_runs_on_integers(
    tmp_path, style, activations, weights, per_channel
):
    feeds, path = [float_model(tmp_path / "float.onnx")], tmp_path / "model.onnx"

    class Samples(quantization.CalibrationDataReader):
        def get_next(self):
            return feeds.pop() if feeds else None

    options = {"activation_type": activations, "weight_type": weights}
    quantization.quantize_static(
        tmp_path / "float.onnx",
        path,
        Samples(),
        style,
        per_channel=per_channel,
        **options,
    )
    assert_agrees(path)
    layers = kinds(opsapi.load(path, backend="numpy"))
    assert [dtype for kind, dtype in layers if kind in PRODUCTS].count("float32") == 0
    if style == QuantFormat.QDQ:
        assert [kind for kind, _ in layers].count("Dequantize") == 1


@pytest.mark.parametrize("weights", [QuantType.QInt8, QuantType.QUInt8], ids=str)
def test_dynamic_quantization(tmp_path, weights):
    float_model(tmp_path / "float.onnx")
    paths = tmp_path / "float.onnx", tmp_path / "model.onnx"
    quantization.quantize_dynamic(*paths, weight_type=weights)
    assert_agrees(paths[1])


def dynamically_quantized(g, folder, **options):
    model = g.model()
    model.graph.output[0].type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    extra = {"DefaultTensorType": onnx.TensorProto.FLOAT}
    quantization.quantize_dynamic(
        model, folder / "q.onnx", extra_options=extra, **options
    )
    return onnx.load(folder / "q.onnx")


@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
def test_dynamically_quantized_lstms(tmp_path, direction, per_channel):
    rng, g, n = np.random.default_rng(0), Graph(), 1 + (direction == "bidirectional")
    weights = normal(rng, n, 12, 5), normal(rng, n, 12, 3), normal(rng, n, 24)
    x, hidden = g.input(normal(rng, 4, 2, 5)), g.input(normal(rng, n, 2, 3))
    g.LSTM(x, *weights, None, hidden, hidden_size=3, direction=direction, outputs=3)
    model = dynamically_quantized(g, tmp_path, per_channel=per_channel)
    assert [node.op_type for node in model.graph.node] == ["DynamicQuantizeLSTM"]
    check(model, g.feeds)


def test_dynamically_quantized_encoders(tmp_path):
    rng, g = np.random.default_rng(0), Graph()
    words, mask = g.input(np.int32([[3, 1, 4, 0]])), g.input(np.int32([[1, 1, 1, 0]]))
    tables = *normal(rng, 3, 5, 8), *normal(rng, 2, 8)
    x, _ = g.EmbedLayerNormalization(words, mask, *tables, outputs=2, **MICROSOFT)
    g.Attention(x, normal(rng, 8, 24), normal(rng, 24), mask, num_heads=2, **MICROSOFT)
    model = dynamically_quantized(g, tmp_path)
    made = {node.op_type for node in model.graph.node}
    assert made >= {"QAttention", "QEmbedLayerNormalization"}
    check(model, g.feeds)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "uint16"])
@pytest.mark.parametrize(
    "build",
    [
        lambda g, x: g.Div(x, g.Transpose(x, perm=[0, 1, 3, 2])),
        lambda g, x: g.Mod(x, g.Transpose(x, perm=[0, 1, 3, 2]), fmod=1),
        lambda g, x: g.Max(x, g.Slice(x, [0], [1], [1])),
        lambda g, x: g.PRelu(x, x),
        lambda g, x: g.Clip(x, *np.float32([-1, 2])),
        lambda g, x: g.Clip(x, *np.float32([1, 2])),
        lambda g, x: g.HardSwish(x),
        lambda g, x: g.Gelu(x),
        lambda g, x: g.LogSoftmax(x, axis=1),
        lambda g, x: g.Softmax(x, axis=1),
        lambda g, x: g.ReduceProd(x, [1]),
        lambda g, x: g.ReduceSum(x, [0, 2], keepdims=0),
        lambda g, x: g.Resize(x, None, np.float32([1, 1, 2, 1.5]), mode="linear"),
        lambda g, x: g.Resize(x, None, np.float32([1, 1, 2, 2])),
        lambda g, x: g.Pad(x, [0, 0, 1, 1] * 2, np.float32(1.3)),
        lambda g, x: g.Split(x, axis=2, num_outputs=2, outputs=2)[1],
        lambda g, x: g.ConvTranspose(x, g.Reshape(x, [3, 2, 4, 2]), strides=[2, 2]),
        lambda g, x: g.MatMul(x, g.Transpose(x, perm=[0, 1, 3, 2])),
    ],
)
def test_pairs_around_any_operator_keep_its_meaning(dtype, build):
    rng, g, wide = np.random.default_rng(0), Graph(), 256.0 ** ("16" in dtype)
    middle = np.array(3 + 128 * wide * dtype.startswith("u"), dtype)
    x = g.input(codes(rng, dtype, 1, 3, 4, 4) | 4)
    real = g.DequantizeLinear(x, np.float32(0.03 / wide), middle)
    g.QuantizeLinear(build(g, real), np.float32(0.11 / wide), middle - 9)
    g.check(steps=1, optimized=False)


def test_tensors_between_the_pairs_are_recorded():
    rng, g, scale = np.random.default_rng(0), Graph(), np.float32(0.5)
    x, weights = codes(rng, "int8", 2, 3), codes(rng, "int8", 3, 4)
    real = g.MatMul(*(g.DequantizeLinear(t, scale) for t in (g.input(x), weights)))
    y = g.QuantizeLinear(g.Relu(real), np.float32(64), np.int8(3))
    model = g.check(steps=1)
    recording = model.record(x)
    assert kinds(model)[1] == ("BatchMatMul", "int8")
    np.testing.assert_array_equal(recording.tensor(real), np.int32(x) @ weights / 4)
    assert (recording.info(y).scale, recording.info(y).zero_point) == (64, 3)


@pytest.mark.parametrize("known", [True, False])
def test_ties_go_to_even_before_the_zero_point(known):
    g = Graph()
    x = g.input(np.float32([0.5, 1.5, 2.5, -0.5, -1.5, -2.5, 2**32, -np.inf]))
    given = np.float32(1), np.int8(3)
    g.QuantizeLinear(x, *(given if known else map(g.input, given)))
    assert g.run()[0].tolist() == [3, 5, 5, 3, 1, 1, 127, -128]


def test_other_operators_see_codes_and_no_scale():
    g, x = Graph(), np.float32([[1, 2, 3]])
    a, b = (g.QuantizeLinear(g.input(x), np.float32(s), np.uint8(9)) for s in (1, 0.5))
    padded = g.Pad(a, [0, 1, 0, 0])
    g.check(g.Concat(a, b, axis=0), g.Add(a, b), padded, g.Cast(b, to=1))


@pytest.mark.parametrize("backend", ["numpy", "cpu"])
def test_pairs_of_products_do_not_saturate(backend):
    g = Graph()
    g.MatMulInteger(g.input(np.uint8([[255, 255]])), np.int8([[127], [127]]))
    assert g.check(backend=backend).execute(**g.feeds)[0].tolist() == [[64770]]


@pytest.mark.parametrize("given", ["", "a", "b", "ab"])
@pytest.mark.parametrize(
    ("a", "b", "a_point", "b_point"),
    [
        ((3, 5), (5, 4), (), ()),
        ((3, 5), (5, 4), (3,), (4,)),
        ((2, 3, 5), (2, 5, 4), (2, 3, 1), (2, 1, 4)),
        ((5,), (2, 5, 4), (1,), (4,)),
        ((3, 5), (5,), (3,), ()),
    ],
)
def test_integer_products_with_any_zero_points(given, a, b, a_point, b_point):
    rng, g = np.random.default_rng(0), Graph()
    x, za = codes(rng, "uint8", *a), codes(rng, "uint8", *a_point)
    y, zb = codes(rng, "int8", *b), codes(rng, "int8", *b_point)
    points = (g.input(z) if k in given else z for k, z in (("a", za), ("b", zb)))
    g.MatMulInteger(g.input(x), y, *points)
    rows = za[:, None] if za.shape == (3,) else za
    expected = (np.int32(x) - rows) @ (np.int32(y) - zb)
    np.testing.assert_array_equal(g.run()[0], expected, strict=True)


@pytest.mark.parametrize("known", [True, False])
def test_integer_convolutions_pad_with_the_zero_point(known):
    rng, g = np.random.default_rng(0), Graph()
    x, weights = codes(rng, "uint8", 2, 4, 5, 6), codes(rng, "uint8", 6, 2, 3, 2)
    points = [z if known else g.input(z) for z in np.uint8([77, 140])]
    g.ConvInteger(g.input(x), weights, *points, pads=[1, 2, 0, 1], group=2)
    g.check()


def test_a_scale_of_zero_is_no_error():
    rng, g = np.random.default_rng(0), Graph()
    x = g.input(codes(rng, "uint8", 1, 2, 3, 3))
    weights = codes(rng, "int8", 2, 2, 1, 1)
    steps, filters = (np.float32(0.1), np.uint8(100)), np.float32([0.01, 0])
    g.QLinearConv(x, *steps, weights, filters, np.int8([0, 0]), *steps)
    g.check(steps=1)


def test_dynamic_quantization_of_zeros():
    g = Graph()
    g.DynamicQuantizeLinear(g.input(np.zeros(3, np.float32)), outputs=3)
    g.check()


def test_the_runtimes_own_operators():
    rng, g = np.random.default_rng(0), Graph()
    x, weights = g.input(codes(rng, "uint8", 2, 4, 5, 3)), codes(rng, "int8", 3, 6)
    real, scales, bias = g.input(normal(rng, 2, 3)), normal(rng, 6) ** 2, normal(rng, 6)
    one, other = (np.float32(0.1), np.uint8(100)), (np.float32(0.07), np.uint8(120))
    last, test = {"channels_last": 1, **MICROSOFT}, rng.random((4, 1, 1)) < 0.5
    outputs = [
        g.QLinearWhere(test, x, *one, x, *other, *one, **MICROSOFT),
        g.QLinearGlobalAveragePool(x, *one, *other, **last),
        g.QLinearAveragePool(x, *one, *other, kernel_shape=[2, 2], **last),
        g.DynamicQuantizeMatMul(real, weights, scales, None, bias, **MICROSOFT),
        g.MatMulIntegerToFloat(x, weights, one[0], scales, one[1], **MICROSOFT),
    ]
    g.check(*outputs, steps=1)


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint4])
@pytest.mark.parametrize("axis", [0, 1])
def test_blocks_of_four_bits(dtype, axis):
    rng, g, shape = np.random.default_rng(0), Graph(), [(3, 7), (10, 2)][axis]
    scales, points = normal(rng, *shape) ** 2, rng.integers(0, 7, shape).astype(dtype)
    blocks = {"axis": axis, "block_size": 4}
    weights = rng.integers(0, 16, (10, 7)).astype(dtype)
    q = g.QuantizeLinear(g.input(9 * normal(rng, 10, 7)), scales, points, **blocks)
    g.check(*(g.DequantizeLinear(t, scales, points, **blocks) for t in (weights, q)))
    with pytest.raises(opsapi.ModelError, match=r"cannot be of type u?int4"):
        g.run(q)


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize("points", [None, "packed"])
def test_mat_mul_n_bits(bits, points):
    rng, g = np.random.default_rng(0), Graph()
    weights, scales = codes(rng, "uint8", 5, 3, 2 * bits), normal(rng, 15)
    points = points and codes(rng, "uint8", 5, -(-3 * bits // 8))
    options = {"K": 40, "N": 5, "bits": bits, "block_size": 16, **MICROSOFT}
    g.MatMulNBits(g.input(normal(rng, 2, 3, 40)), weights, scales, points, **options)
    g.check()


@pytest.mark.parametrize("packed", [True, False])
@pytest.mark.parametrize("shifted", [True, False])
def test_gather_block_quantized(packed, shifted):
    rng, g = np.random.default_rng(0), Graph()
    table, points = (
        codes(rng, "uint8", 6, n // 2)
        if packed
        else rng.integers(-8, 8, (6, n)).astype(ml_dtypes.int4)
        for n in (32, 2)
    )
    given = g.input([[5, -1, 0]]), normal(rng, 6, 2), points if shifted else None
    g.GatherBlockQuantized(table, *given, block_size=16, **MICROSOFT)
    g.check()
