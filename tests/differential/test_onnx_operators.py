"""The forms that ONNX's node cases leave out, against ONNX Runtime.

Those are older opsets, and combinations of attributes, which are drawn at random.
"""

import os

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose

from opsapi import OpsapiError, onnx_backend

DRAWS = 400 if "OPSAPI_TEST_OUTPUTS" in os.environ else 25
MICROSOFT = "com.microsoft"
_rng = np.random.default_rng(0)


def floats(*shape, rng=_rng):
    return np.asarray(rng.normal(size=shape), "float32")


def whole(*shape, low=-9, high=9, dtype="int32", rng=_rng):
    return rng.integers(low, high, shape, dtype)


def model_of(op, opset, inputs, outputs=1, **attributes):
    """Make a model of one node, whose first input alone is not constant."""
    helper = onnx.helper
    names = ["" if x is None else f"x{k}" for k, x in enumerate(inputs)]
    results = [f"y{k}" for k in range(outputs)]
    kind = helper.np_dtype_to_tensor_dtype(inputs[0].dtype)
    constants = zip(inputs[1:], names[1:], strict=True)
    graph = helper.make_graph(
        [helper.make_node(op, names, results, **attributes)],
        op,
        [helper.make_tensor_value_info("x0", kind, inputs[0].shape)],
        [onnx.ValueInfoProto(name=name) for name in results],
        [onnx.numpy_helper.from_array(np.asarray(x), n) for x, n in constants if n],
    )
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid(MICROSOFT, 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def check(op, opset, inputs, outputs=1, backend="numpy", **attributes):
    model = model_of(op, opset, inputs, outputs, **attributes)
    onnxruntime = pytest.importorskip("onnxruntime")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    expected = session.run(None, {"x0": inputs[0]})
    actual = onnx_backend.run_model(model, inputs[:1], backend=backend)
    for ours, theirs in zip(actual, expected, strict=True):
        # Values are of about unit size, and ONNX Runtime's sums and positions float32.
        case = f"{op} {attributes} of {[np.shape(x) for x in inputs]}: {inputs[1:]}"
        assert_allclose(ours, theirs, 1e-4, 2e-5, err_msg=case, strict=True)


X, IMAGE, WHOLE = floats(2, 3, 4), floats(2, 4, 5, 6), whole(2, 3, 4)
REDUCTIONS = "L1 L2 LogSum LogSumExp Max Mean Min Prod Sum SumSquare"
FORMS = [
    *[
        (f"Reduce{name}", opset, [abs(X)], options)
        for name in REDUCTIONS.split()
        for opset, options in [(7, {}), (11, {"axes": [-1, 0], "keepdims": 0})]
    ],
    *[
        (f"Reduce{name}", 11, [WHOLE], {"axes": [1]})
        for name in ("L1", "L2", "Max", "Mean", "Prod", "Sum", "SumSquare")
    ],
    ("ReduceSum", 13, [X, np.int64([])], {"noop_with_empty_axes": 1}),
    ("ReduceL1", 18, [X], {"noop_with_empty_axes": 1}),
    ("ReduceLogSumExp", 18, [X * 200, np.int64([1])], {}),
    ("ArgMax", 7, [X], {"axis": 1}),
    ("ArgMin", 12, [WHOLE // 9], {"axis": -1, "select_last_index": 1, "keepdims": 0}),
    ("TopK", 7, [X], {"k": 2, "axis": 1, "outputs": 2}),
    ("TopK", 10, [np.round(X), np.int64([3])], {"outputs": 2}),
    ("Clip", 7, [X], {"min": -0.5}),
    ("Clip", 11, [X, None, np.float32(0.3)], {}),
    ("Clip", 12, [X, np.float32(1), np.float32(0)], {}),
    *[(name, 7, [X], {}) for name in ("Selu", "Elu", "Softplus", "Softsign")],
    *[(name, 7, [X], {}) for name in ("LeakyRelu", "LogSoftmax", "Hardmax", "Dropout")],
    ("LogSoftmax", 11, [IMAGE], {"axis": -2}),
    ("Hardmax", 11, [IMAGE], {"axis": 0}),
    ("HardSigmoid", 7, [X], {"alpha": 0.7, "beta": 0.1}),
    ("Shrink", 9, [X], {"bias": 0.2}),
    ("ThresholdedRelu", 10, [X], {"alpha": 0.2}),
    ("Celu", 12, [X], {"alpha": 0.5}),
    ("PRelu", 7, [X, floats(3, 1)], {}),
    ("Relu", 14, [WHOLE], {}),
    ("Mean", 8, [X, floats(4), floats(3, 1)], {}),
    ("Max", 7, [X, -X, X / 2], {}),
    ("Div", 7, [WHOLE, np.int32([-4, 3, 2, 5])], {}),
    ("Mod", 10, [WHOLE, np.int32([-4, 3, 2, 5])], {"fmod": 1}),
    ("Pow", 7, [X, np.float32(3)], {}),
    ("Pow", 7, [X[0, 0], np.float32([[2]])], {}),
    ("Pow", 12, [X, np.int64([-2, 0, 1, 5])], {}),
    ("IsInf", 10, [np.float32([np.inf, -np.inf, 1])], {"detect_positive": 0}),
    ("InstanceNormalization", 7, [IMAGE, floats(4), floats(4)], {"epsilon": 0.1}),
    ("GroupNormalization", 21, [IMAGE, floats(4), floats(4)], {"num_groups": 2}),
    ("LayerNormalization", 17, [X + 9, floats(3, 4)], {"axis": 1, "outputs": 3}),
    ("LpNormalization", 7, [X], {"p": 1, "axis": 1}),
    ("MeanVarianceNormalization", 9, [IMAGE], {}),
    ("LRN", 7, [IMAGE], {"size": 3, "alpha": 0.5, "bias": 2.0}),
    ("DepthToSpace", 7, [IMAGE], {"blocksize": 2}),
    ("Tile", 7, [X, np.int64([2, 0, 1])], {}),
    ("OneHot", 11, [np.int64([[-1, 2, 7]]), np.int64(4), floats(2)], {"axis": 1}),
    ("Scatter", 9, [X, np.int64([[[2], [0]]]), floats(1, 2, 1)], {"axis": 2}),
    ("ScatterND", 11, [X, np.int64([[-1, 0]]), floats(1, 4)], {}),
    ("GatherND", 11, [X, np.int64([[1, -1], [0, 0]])], {}),
    ("Compress", 9, [X, np.array([False, True])], {"axis": 2}),
    ("NonZero", 9, [WHOLE // 5], {}),
    ("Unique", 11, [np.float32(WHOLE[..., :1] // 9)], {"axis": 1, "outputs": 4}),
    ("Unique", 11, [np.float32(WHOLE)], {"sorted": 0, "outputs": 4}),
    ("DFT", 17, [floats(2, 6, 3, 2), np.int64(9)], {"inverse": 1}),
    ("Upsample", 7, [IMAGE], {"scales": [1.0, 1.0, 2.0, 1.5]}),
    ("Upsample", 9, [IMAGE, np.float32([1, 1, 1.7, 2])], {"mode": "linear"}),
    ("Resize", 10, [IMAGE, np.float32([1, 1, 0.7, 1.4])], {}),
    ("Resize", 10, [IMAGE, np.float32([1, 1, 0.7, 1.4])], {"mode": "linear"}),
    (
        "Resize",
        11,
        [IMAGE, np.float32([]), np.float32([]), np.int64([2, 4, 3, 11])],
        {"coordinate_transformation_mode": "tf_half_pixel_for_nn"},
    ),
    (
        "Col2Im",
        18,
        [floats(2, 12, 12), np.int64([5, 6]), np.int64([2, 3])],
        {"strides": [2, 1], "dilations": [1, 2], "pads": [1, 2, 0, 0]},
    ),
]


@pytest.mark.parametrize(
    ("op", "opset", "inputs", "options"), FORMS, ids=[f"{f[0]}-{f[1]}" for f in FORMS]
)
def test_form(op, opset, inputs, options):
    check(op, opset, inputs, **options)


TOKENS, VECTOR = whole(2, 3, low=0, high=2), floats(4)
TABLES = [floats(2, 4), floats(5, 4), floats(2, 4), VECTOR, -VECTOR]
PROJECTION, PADDED = [X, floats(4, 18), floats(18)], np.int32([[1, 1, 1], [1, 1, 0]])


@pytest.mark.parametrize(
    ("op", "inputs", "options"),
    [
        *[(name, [X], {}) for name in ("Gelu", "QuickGelu")],
        *[(name, [X, VECTOR], {}) for name in ("BiasGelu", "FastGelu")],
        ("LayerNormalization", [X, X[0], X[1]], {"domain": "", "axis": 1}),
        ("SimplifiedLayerNormalization", [X, VECTOR], {"domain": ""}),
        ("SkipLayerNormalization", [X, X * X, VECTOR, None, -VECTOR], {}),
        ("SkipSimplifiedLayerNormalization", [X, X * X, VECTOR], {"epsilon": 0.5}),
        ("EmbedLayerNormalization", [TOKENS, PADDED, *TABLES, PADDED], {"outputs": 3}),
        ("Attention", [*PROJECTION, PADDED], {"num_heads": 2, "unidirectional": 1}),
        (
            "Attention",
            [*PROJECTION, np.int32([2, 3]), None, floats(1, 2, 3, 3)],
            {"num_heads": 2, "qkv_hidden_sizes": [4, 4, 10], "scale": 0.3},
        ),
    ],
)
def test_fused_operator(op, inputs, options):
    check(op, 14, inputs, **{"domain": MICROSOFT, **options})


def pick(rng, *choices):
    return choices[rng.integers(len(choices))]


def resize(rng):
    """Every length changes: ONNX Runtime copies such an axis even if it is cropped."""
    x, mode = floats(1, 2, *rng.choice([4, 6, 7, 10], 2), rng=rng), pick(rng, *MODES)
    sizes = np.int64([1, 2, *rng.choice([1, 2, 3, 5, 8, 12, 14, 19], 2)])
    scales = np.float32([1, 1, *rng.choice([0.5, 0.7, 1.25, 1.6, 2, 3], 2)])
    options = {
        "mode": mode,
        "coordinate_transformation_mode": pick(rng, *COORDINATES),
        "nearest_mode": pick(
            rng, "floor", "ceil", "round_prefer_floor", "round_prefer_ceil"
        ),
        "exclude_outside": pick(rng, 0, int(mode == "cubic")),
        "antialias": pick(rng, 0, 0, int(mode != "nearest")),
        "cubic_coeff_a": pick(rng, -0.5, -0.75),
        "extrapolation_value": 7.0,
    }
    roi = np.float32(
        [0, 0, *rng.uniform(-0.2, 0.4, 2), 1, 1, *rng.uniform(0.6, 1.2, 2)]
    )
    if mode == "nearest":  # Its float32 centre of symmetry may fall beside a tie.
        key = "coordinate_transformation_mode"
        options[key] = options[key].removesuffix("_symmetric")
    return "Resize", 19, [x, roi, *pick(rng, [scales], [None, sizes])], options


MODES = "nearest", "linear", "cubic"
COORDINATES = (
    *("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel"),
    *("align_corners", "asymmetric", "tf_crop_and_resize"),
)


def recurrent(rng):
    op, gates, functions = pick(rng, ("RNN", 1, 1), ("GRU", 3, 2), ("LSTM", 4, 3))
    direction = pick(rng, "forward", "reverse", "bidirectional")
    d, rows = 1 + (direction == "bidirectional"), gates * 3
    shapes = [(4, 2, 5), (d, rows, 5), (d, rows, 3), (d, 2 * rows), (), (d, 2, 3)]
    shapes += [(d, 2, 3), (d, 9)] * (op == "LSTM")
    inputs = [floats(*shape, rng=rng) / 2 for shape in shapes]
    inputs[4] = whole(2, low=1, high=5, rng=rng)
    inputs[3:] = [pick(rng, x, None) for x in inputs[3:]]
    options = {"direction": direction, "hidden_size": 3, "outputs": 2 + (op == "LSTM")}
    options |= pick(rng, {}, {"clip": 0.4})
    flag = {"GRU": "linear_before_reset", "LSTM": "input_forget"}.get(op)
    options |= {flag: pick(rng, 0, 1)} if flag else {}
    if rng.integers(2):
        names = "Relu Tanh Softsign Affine HardSigmoid ScaledTanh LeakyRelu Elu"
        options["activations"] = rng.choice(names.split(), d * functions).tolist()
        for name in ("activation_alpha", "activation_beta"):
            options[name] = rng.uniform(0.1, 0.9, d * functions).tolist()
    return op, pick(rng, 7, 14), inputs, options


def regions(rng):
    low = rng.uniform(-4, 12, (3, 2))
    boxes = np.float32(np.hstack([low, low + rng.uniform(0, 14, (3, 2))]))
    options = {"output_height": 2, "output_width": 3, "mode": pick(rng, "avg", "max")}
    options |= {
        "sampling_ratio": pick(rng, 0, 1, 2),
        "spatial_scale": pick(rng, 0.5, 1.0),
    }
    inputs = [floats(2, 3, 8, 9, rng=rng), boxes, np.int64([1, 0, 1])]
    return "RoiAlign", pick(rng, 10, 16), inputs, options


def grid(rng):
    options = {
        "mode": pick(rng, "nearest", "bilinear", "bicubic"),
        "padding_mode": pick(rng, "zeros", "border", "reflection"),
        "align_corners": pick(rng, 0, 1),
    }
    inputs = [floats(2, 2, 4, 5, rng=rng), floats(2, 3, 6, 2, rng=rng)]
    return "GridSample", 16, inputs, options


def suppression(rng):
    """A class may span several blocks of candidates, or share one. Scores may tie."""
    count, levels = pick(rng, 9, 70, 128, 400), pick(rng, 7, 10**6)
    boxes = np.float32(rng.integers(1, pick(rng, 9, 60), (2, count, 4)))
    scores = np.float32(rng.integers(-levels, levels, (2, 3, count)) / levels)
    numbers = [
        np.int64([pick(rng, 0, 5, 150, 2**62)]),
        np.float32([pick(rng, 0, 0.25, 0.5)]),
    ]
    numbers.append(pick(rng, None, np.float32([0.5]), np.float32([0.99])))
    options = {"center_point_box": pick(rng, 0, 1)}
    return "NonMaxSuppression", pick(rng, 10, 11), [boxes, scores, *numbers], options


def deformed(rng):
    groups, moving = pick(rng, 1, 2), pick(rng, 1, 2, 4)
    shapes = [(2, 4, 6, 5), (6, 4 // groups, 3, 2), (2, moving * 12, 3, 4), (6,)]
    inputs = [floats(*s, rng=rng) for s in (*shapes, (2, moving * 6, 3, 4))]
    options = {"strides": [2, 1], "dilations": [1, 2], "pads": [1, 1, 0, 0]}
    options |= {"group": groups, "offset_group": moving}
    return "DeformConv", 19, inputs[: pick(rng, 3, 4, 5)], options


def attention(rng):
    shapes = [
        (2, 4, 3, 8),
        (2, 2, 3, 8),
        (2, 2, 3, 5),
        (3, 5),
        (2, 2, 2, 8),
        (2, 2, 2, 5),
    ]
    inputs = [floats(*shape, rng=rng) for shape in shapes]
    inputs[3] = pick(rng, None, inputs[3], np.tri(3, 5, dtype=bool))
    options = {
        "is_causal": pick(rng, 0, 1),
        "softcap": pick(rng, 0.0, 2.0),
        "outputs": 3,
    }
    return "Attention", 23, inputs, options | pick(rng, {}, {"scale": 0.2})


FAMILIES = [resize, recurrent, regions, grid, suppression, deformed, attention]


@pytest.mark.parametrize("family", FAMILIES)
def test_random_attributes(family):
    for seed in range(DRAWS):
        op, opset, inputs, options = family(np.random.default_rng(seed))
        check(op, opset, inputs, backend="numpy" if seed % 25 else "cpu", **options)


@pytest.mark.parametrize(
    ("op", "inputs", "options", "message"),
    [
        ("Mod", [WHOLE, WHOLE], {"fmod": 2}, "fmod must be one of 0, 1"),
        ("Dropout", [X, np.float32(0.5), np.True_], {}, "training"),
        ("OneHot", [WHOLE, np.int64(2**30), floats(2)], {}, "limit"),
        ("DFT", [X[..., :1], np.int64(2**30)], {}, "limit"),
        ("Resize", [X], {}, "either scales or sizes"),
        ("Resize", [X, None, np.float32([1, 1, 1e12])], {}, "limit"),
        ("GatherElements", [X, np.int64([[[2]]])], {}, "outside of an axis"),
        (
            "RNN",
            [X, floats(1, 2, 4), floats(1, 2, 2)],
            {"hidden_size": 3},
            "hidden_size",
        ),
    ],
)
def test_refusals(op, inputs, options, message):
    with pytest.raises(OpsapiError, match=message):
        onnx_backend.run_model(model_of(op, 19, inputs, **options), inputs[:1])
