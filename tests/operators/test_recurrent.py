"""The LSTMs."""

from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
from golden.cases import load
from helpers import ROOT, assert_same_as_numpy, assert_same_bits, execute

from benchmarks.layer import Layer, described
from benchmarks.operators.recurrent import (
    FEATURES,
    GATES,
    basic_layer,
    lstm_tensors,
    torch_lstm,
)
from benchmarks.tflite_model import Tensor
from opsapi import Arithmetic, TensorInfo, Workload, ops, quant
from opsapi.errors import ArgumentError, ArgumentTypeError, DescriptorError
from opsapi.testing import from_numpy, to_numpy
from opsapi.workloads import Lstm, QLstm, QuantizedLstm, UnidirectionalSequenceLstm

SUBSETS = [subset for n in range(5) for subset in combinations(FEATURES, n)]
PROFILES = ["armnn", "litert", "tflm", "cmsis-nn", "cmsis-nn-single", "xnnpack"]
ALL = FEATURES[1:]
# Sums of a dozen terms are reordered, and exp and tanh are within a few ulp.
CLOSE = {"rtol": 1e-5, "atol": 2e-6}


def make(kind, features=(), *, steps=3, batch=2, inputs=5, units=7, **fields):
    """Make a batch-major sequence, or with no ``steps`` a single step."""
    state = (batch, 4 if "projection" in features else units, units)
    x = (batch, inputs) if steps is None else (batch, steps, inputs)
    tensors = lstm_tensors(np.random.default_rng(1), kind, x, state, features)
    if tensors["x"].scale and "projection" in features:
        fields = {"hidden_scale": 1 / 128, "hidden_zero_point": 3} | fields
        tensors["hidden"].scale *= 3  # A projection reaches beyond 1.
        tensors["hidden"].array //= 3
    if tensors["x"].scale and "norm" in features:
        fields = {"gate_scales": (3e-4, 4e-4, 5e-4, 6e-4)} | fields
    if steps is None:
        return Layer(Lstm(**fields), tensors)
    return Layer(UnidirectionalSequenceLstm(time_major=False, **fields), tensors)


def real_values(layer):
    """Decode every input to float64."""
    t = layer.inputs
    if t["forget_bias"].array.dtype == "int64":
        t = t | {
            f"{g}_bias": replace(t[f"{g}_bias"], scale=t["x"].scale * w.scale)
            for g in GATES
            if (w := t.get(f"input_to_{g}"))
        }

    def decoded(x):
        scale = 1 if x.scale is None else x.scale
        return ((x.array.astype("f8") - x.zero_point).T * scale).T

    return {name: decoded(x) for name, x in t.items()}


def by_definition(w, cell_clip=np.inf, projection_clip=np.inf):
    """Run a batch-major sequence in float64, a gate at a time."""

    def gate(name, x, h, c):
        s = x @ w[f"input_to_{name}"].T + h @ w[f"recurrent_to_{name}"].T
        s = s + w.get(f"cell_to_{name}", 0) * c
        if f"{name}_norm" in w:
            s = (s - s.mean(1, keepdims=True)) / s.std(1, keepdims=True)
        s = s * w.get(f"{name}_norm", 1) + w[f"{name}_bias"]
        return np.tanh(s) if name == "cell" else 1 / (1 + np.exp(-s))

    h, c, ys = w["hidden"], w["cell"], []
    for x in w["x"].swapaxes(0, 1):
        f = gate("forget", x, h, c)
        i = gate("input", x, h, c) if "input_bias" in w else 1 - f
        c = np.clip(f * c + i * gate("cell", x, h, c), -cell_clip, cell_clip)
        h = gate("output", x, h, c) * np.tanh(c)
        if "projection" in w:
            h = h @ w["projection"].T + w["projection_bias"]
            h = np.clip(h, -projection_clip, projection_clip)
        ys.append(h)
    return np.stack(ys, 1), h, c


def assert_close(results, expected, **tolerance):
    for actual, wanted in zip(results, expected, strict=True):
        assert actual.shape == wanted.shape
        np.testing.assert_allclose(actual.astype("f8"), wanted, **tolerance or CLOSE)


def call(function, layer, xp=np, **options):
    arrays = {name: from_numpy(t.array, xp) for name, t in layer.inputs.items()}
    return tuple(map(to_numpy, function(arrays.pop("x"), **arrays, **options)))


@pytest.mark.parametrize("features", SUBSETS, ids="-".join)
def test_features_match_their_definition(features):
    clips = {"cell_clip": 0.75, "projection_clip": 0.25}
    layer = make("float32", features, **clips)
    assert_close(execute(layer, "numpy"), by_definition(real_values(layer), **clips))


def test_functions_run_on_every_library(xp):
    layer = make("float32", ALL)
    expected = by_definition(real_values(layer))
    assert_close(call(ops.sequence_lstm, layer, xp, time_major=False), expected)
    layer.inputs["x"].array = layer.inputs["x"].array[:, 0]
    assert_close(call(ops.lstm, layer, xp)[:1], [expected[0][:, 0]])


@pytest.mark.filterwarnings("ignore:LSTM with projections")
@pytest.mark.parametrize("features", [(), ("projection",)])
def test_matches_torch(features):
    torch = pytest.importorskip("torch")
    layer = make("float32", features, steps=9)
    t = layer.inputs
    t.pop("projection_bias", None)
    t["x"].array = t["x"].array.swapaxes(0, 1)
    y, hidden, cell = torch_lstm(t)(*(torch.from_numpy(x.array) for x in t.values()))
    expected = y.numpy(), hidden[0].numpy(), cell[0].numpy()
    assert_close(call(ops.sequence_lstm, layer, time_major=True), expected)


def test_floats_on_every_backend(everywhere):
    layer = make("float32", ALL)
    assert_close(execute(layer, everywhere), by_definition(real_values(layer)))


@pytest.mark.parametrize("kind", ["float16", "bfloat16"])
def test_short_floats_round_once(kind):
    layer = make(kind, ALL)
    wide = {k: replace(t, array=t.array.astype("f4")) for k, t in layer.inputs.items()}
    expected = execute(Layer(layer.descriptor, wide), "numpy")
    for results in (
        execute(layer, "numpy"),
        call(ops.sequence_lstm, layer, time_major=False),
    ):
        for actual, wanted in zip(results, expected, strict=True):
            assert_same_bits(actual, wanted.astype(kind))


def test_saturated_gates_stay_finite():
    layer = make("float32")
    layer.inputs["x"].array *= 1e30
    assert np.abs(execute(layer, "numpy")[0]).max() <= 1


@pytest.mark.parametrize(
    ("profile", "layer"),
    [
        ("armnn", make("int8", ALL, cell_clip=1.5, projection_clip=0.5)),
        ("litert", make("int8", FEATURES, steps=None, cell_clip=1.5)),
        ("tflm", make("int16")),
        ("cmsis-nn-single", make("int8")),
        ("litert", basic_layer(np.random.default_rng(0), 2, 5, 7, 0.01)),
    ],
    ids=["armnn", "litert", "tflm", "cmsis-nn-single", "basic"],
)
def test_same_integers_on_every_backend(everywhere, profile, layer):
    assert_same_as_numpy(layer, everywhere, profile)


def test_dynamic_range_on_every_backend(everywhere):
    layer = make("dynamic", ["projection"])
    assert_close(
        execute(layer, everywhere, "litert"), execute(layer, "numpy", "litert")
    )


def test_dynamic_range_quantizes_rows_unless_under_armnn():
    layer = make("dynamic", ALL)
    expected = by_definition(real_values(layer))
    assert_close(execute(layer, "numpy", "armnn"), expected)
    error = np.abs(execute(layer, "numpy", "litert")[0] - expected[0]).max()
    assert 1e-4 < error < 0.05


def assert_near_real(layer, profile):
    """Rounding the state to 8 bits at each step costs a few hundredths at most."""
    y, hidden, cell = execute(layer, "numpy", profile)
    info = described(layer.inputs["hidden"])
    wanted = by_definition(real_values(layer))
    cell = described(layer.inputs["cell"]).dequantize(cell)
    assert_close([info.dequantize(y), info.dequantize(hidden), cell], wanted, atol=0.04)


@pytest.mark.parametrize("profile", PROFILES)
@pytest.mark.parametrize(
    ("kind", "features"),
    [
        *((kind, ()) for kind in ("int8", "uint8", "int16")),
        *(("int8", [feature]) for feature in FEATURES),
        ("int16", ["cifg", "peephole"]),
    ],
)
def test_every_profile_is_near_the_real_result(profile, kind, features):
    assert_near_real(make(kind, features), profile)


@pytest.mark.parametrize("profile", ["armnn", "litert", "tflm"])
def test_matrices_with_a_scale_a_row_and_a_zero_point(profile):
    layer = make("int8")
    t, factors = layer.inputs, np.linspace(0.5, 1.5, 7)
    for name in ("input_to_cell", "recurrent_to_forget"):
        t[name] = replace(t[name], scale=t[name].scale * factors, axis=0, zero_point=19)
    t["cell_bias"] = replace(
        t["cell_bias"], scale=t["cell_bias"].scale * factors, axis=0
    )
    assert_near_real(layer, profile)


@pytest.mark.parametrize("profile", ["armnn", "litert"])
def test_basic_cell_is_near_the_real_result(profile):
    layer = basic_layer(np.random.default_rng(0), 9, 5, 7, 0.005)
    w = real_values(layer)
    _, hidden, cell = by_definition(w | {"x": w["x"][:, None]})
    codes = execute(layer, "numpy", profile)
    assert_close(
        [(codes[0] - 128.0) / 128, codes[1] / 2048], [hidden, cell], atol=0.008
    )


@pytest.mark.parametrize("profile", ["armnn", "litert", "tflm"])
def test_a_huge_bias_saturates(profile):
    def results(code):
        layer = make("int8")
        for gate in GATES:
            layer.inputs[f"{gate}_bias"].array[:] = code
        return execute(layer, "numpy", profile)[2]

    for huge in (2**31 - 1, -(2**31)):
        assert_same_bits(results(huge), results(huge >> 8))


@pytest.mark.parametrize("profile", ["armnn", "litert"])
def test_a_sequence_is_its_steps(profile):
    whole, step = make("int8", ALL), make("int8", ALL, steps=None)
    t, ys = dict(whole.inputs), []
    for x in whole.inputs["x"].array.swapaxes(0, 1):
        t["x"] = replace(t["x"], array=x)
        state = execute(Layer(step.descriptor, t), "numpy", profile)
        for name, codes in zip(("hidden", "cell"), state, strict=True):
            t[name] = replace(t[name], array=codes)
        ys.append(state[0])
    results = execute(whole, "numpy", profile)
    for actual, wanted in zip(results, (np.stack(ys, 1), *state), strict=True):
        assert_same_bits(actual, wanted)


def test_weights_need_not_be_constant():
    layer = make("int8", ["cifg", "peephole", "projection"])
    expected = execute(layer, "numpy", "litert")
    for tensor in layer.inputs.values():
        tensor.constant = False
    for actual, wanted in zip(execute(layer, "cpu", "litert"), expected, strict=True):
        assert_same_bits(actual, wanted)


@pytest.mark.parametrize("profile", ["armnn", "litert"])
def test_layer_norm_of_equal_sums_leaves_the_bias(profile):
    layer = make("int8", ["norm"], steps=1)
    for name in ("x", "hidden"):
        layer.inputs[name].array[:] = layer.inputs[name].zero_point
    plain = {k: w for k, w in real_values(layer).items() if not k.endswith("_norm")}
    cell = execute(layer, "numpy", profile)[2] / 4096
    assert_close([cell], by_definition(plain)[2:], atol=0.002)  # 8 codes.


@pytest.mark.parametrize("backend", ["numpy", "cpu"])
@pytest.mark.parametrize("kind", ["float32", "int8", "dynamic"])
@pytest.mark.parametrize("empty", ["steps", "batch", "inputs", "units"])
def test_empty_tensors(backend, kind, empty):
    layer = make(kind, **{empty: 0})
    y, hidden, cell = execute(layer, backend, "litert")
    t = layer.inputs
    assert y.shape == (*t["x"].array.shape[:2], t["hidden"].array.shape[1])
    if empty != "inputs":
        assert_same_bits(hidden, t["hidden"].array)
        assert_same_bits(cell, t["cell"].array)


@pytest.mark.parametrize("profile", ["cmsis-nn", "cmsis-nn-single"])
def test_matches_cmsis_nn(profile):
    cases = load(ROOT / "tests/golden/cmsis_nn_lstm")
    assert {case.dtype for case in cases} == {"int8", "int16"}
    for case in cases:
        layer = Layer(UnidirectionalSequenceLstm(**case.fields), case.inputs)
        results = execute(layer, "numpy", profile)
        for name, actual in zip(("y", "hidden", "cell"), results, strict=True):
            assert_same_bits(actual, case.outputs[f"{profile} {name}"].array)


def test_a_step_can_follow_the_rule_of_a_sequence():
    whole = make("int16", steps=1)
    x = whole.inputs["x"]
    step = Layer(Lstm(), whole.inputs | {"x": replace(x, array=x.array[:, 0])})
    derived = Arithmetic.named("tflm").derive(lstm=quant.TableLstm())
    assert_same_bits(
        execute(step, "numpy", derived)[1], execute(whole, "numpy", "tflm")[2]
    )
    with pytest.raises(DescriptorError, match="cannot follow the rule"):
        step.workload(arithmetic=derived.derive(lstm=quant.DoubleRounding()))
    with pytest.raises(DescriptorError, match="cannot follow the rule BasicLstm"):
        step.workload(arithmetic=derived.derive(lstm=quant.BasicLstm()))


def zeros(shape, dtype="float32", scale=None, zero_point=0):
    return Tensor(np.zeros(shape, dtype), scale, zero_point)


@pytest.mark.parametrize(
    ("kind", "features", "changes", "message"),
    [
        ("float32", (), {"x": zeros((2, 5))}, r"\(batch, time, inputs\)"),
        ("float32", (), {"x": zeros((3, 2, 5))}, r"must have shapes \(3, outputs\)"),
        ("float32", (), {"hidden": zeros((2, 4))}, "there is no projection"),
        (
            "float32",
            (),
            {"input_to_cell": zeros((5, 7))},
            r"\(units, inputs\) = \(7, 5",
        ),
        ("float32", (), {"cell_bias": None}, "also needs cell_bias"),
        ("float32", (), {"input_to_input": None}, "no use for recurrent_to_input"),
        ("float32", ALL, {"cell_to_output": None}, "also needs cell_to_output"),
        ("float32", ALL, {"forget_norm": None}, "also needs forget_norm"),
        ("float32", (), {"projection_bias": zeros(7)}, "also needs projection"),
        ("float32", (), {"cell": zeros((2, 7), "float16")}, "must be float32, as x is"),
        ("float32", (), {"cell_bias": zeros(7, "int32")}, "must be float or quantized"),
        ("int8", (), {"cell": zeros((2, 7), "int8", 1)}, "cell must be int16"),
        ("int8", (), {"cell": zeros((2, 7), "int16", 1, 5)}, "a zero point of 0"),
        ("int8", (), {"hidden": zeros((2, 7), "uint8", 1)}, "as x is"),
        ("int8", (), {"input_to_cell": zeros((7, 5))}, "as all matrices are"),
        ("int8", (), {"cell_bias": zeros(7)}, "must be int32 or int64 of scale"),
        ("int8", (), {"cell_bias": zeros(7, "int32", 1)}, "int32 or int64 of scale"),
    ],
)
def test_refuses_tensors(kind, features, changes, message):
    layer = make(kind, features)
    layer.inputs = {k: t for k, t in (layer.inputs | changes).items() if t}
    with pytest.raises(DescriptorError, match=f"SequenceLstm.*{message}"):
        layer.workload()


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"activation": "gelu"}, "activation must be one of"),
        ({"activation": "relu"}, "must be 'tanh'"),
        ({"cell_clip": 0}, "positive, finite number, or None"),
        ({"projection_clip": np.nan}, "positive, finite number, or None"),
        ({"gate_scales": (1, 1, 1)}, "those of input, forget, cell, output"),
        ({"gate_scales": (None, 1, 1, 1)}, "the scale of each gate's sum"),
        ({"hidden_scale": None}, "needs a hidden_scale"),
        ({"hidden_scale": None, "hidden_zero_point": 0}, "with a projection"),
        ({"hidden_zero_point": 200}, "from -128 to 127"),
        ({"asymmetric_quantize_inputs": "yes"}, "True or False"),
    ],
)
def test_refuses_fields(fields, message):
    with pytest.raises(DescriptorError, match=message):
        make("int8", ALL, **fields).workload()


def test_other_refusals():
    step = make("int8", steps=None)
    basic = basic_layer(np.random.default_rng(0), 2, 5, 7, 1)
    infos = {name: described(t) for name, t in step.inputs.items()}
    with pytest.raises(DescriptorError, match="the state keeps its quantization"):
        Workload(QLstm(), infos, [TensorInfo((2, 7), "int8", scale=1), infos["cell"]])
    with pytest.raises(DescriptorError, match="use Lstm"):
        Layer(QLstm(), make("float32", steps=None).inputs).workload()
    with pytest.raises(DescriptorError, match="QLstm takes others"):
        Workload(QuantizedLstm(), infos)
    with pytest.raises(DescriptorError, match="QLstm has the other features"):
        Layer(QuantizedLstm(), make("int8", ["cifg"], steps=None).inputs).workload()
    basic.inputs["recurrent_to_cell"].scale = 2
    with pytest.raises(DescriptorError, match="must share one scale"):
        basic.workload()
    with pytest.raises(DescriptorError, match="time_major must be True or False"):
        UnidirectionalSequenceLstm(time_major=None)
    with pytest.raises(ArgumentTypeError, match="lstm: needs real values"):
        call(ops.lstm, step)
    with pytest.raises(ArgumentError, match="no use for forget_nrom"):
        call(ops.lstm, make("float32", steps=None), forget_nrom=np.ones(7))
