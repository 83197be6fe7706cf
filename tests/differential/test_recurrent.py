"""LSTMs against the real runtimes."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import assert_same_bits

from benchmarks.layer import Layer
from benchmarks.operators.recurrent import (
    FEATURES,
    basic_layer,
    lstm_operator,
    lstm_tensors,
)
from benchmarks.tflite_model import Operator, Tensor
from differential import OUTPUTS, Aborted, Refused, compare, ours, theirs
from opsapi import workloads

BATCH = max(41, OUTPUTS // 5000)


@dataclass
class CellState(Layer):
    """A layer whose one result is its last cell state."""

    def workload(self, **options):
        work = super().workload(**options)
        return SimpleNamespace(execute=lambda *arrays: work.execute(*arrays)[-1:])


def copying(source, target):
    shape = Tensor(np.int32(source.array.shape), constant=True)
    return Operator("RESHAPE", [source, shape], [target])


def in_runtime(descriptor, tensors, result="hidden"):
    """Copy the state into the runtime's variables, and the cell state out if asked."""
    state = {name: replace(tensors[name], variable=True) for name in ("hidden", "cell")}
    operators = [copying(tensors[name], state[name]) for name in state]
    operators.append(lstm_operator(descriptor, tensors | state))
    if result == "hidden":
        return Layer(descriptor, tensors, tflite=operators)
    operators.append(copying(state["cell"], replace(tensors["cell"])))
    return CellState(descriptor, tensors, tflite=operators)


def power_of_two(scale):
    """Such scales put many products on ties."""
    return 2.0 ** round(np.log2(scale))


def draw(rng, kind, features, *, sequence, result, finest=-15, coarsest=-9):
    features = [name for name in features if rng.random() < 0.5]
    grid = power_of_two if rng.random() < 0.4 else lambda s: float(np.float32(s))
    steps, batch, inputs, units = map(int, rng.integers(1, (7, BATCH, 40, 70)))
    if "peephole" in features:  # Wider ones round by position.
        units = units % 15 + 1
    resized = "projection" in features and "peephole" not in features
    outputs = int(rng.integers(1, 70)) if resized else units
    if kind == "float32":  # LiteRT overruns a buffer on a projection that widens.
        outputs = min(outputs, units)
    fields = {"cell_clip": rng.choice([None, rng.uniform(0.3, 12)])}
    if "norm" in features:
        fields["gate_scales"] = [grid(s) for s in 2 ** rng.uniform(-14, -8, 4)]
    scale = grid(2 ** rng.uniform(-9, -6))
    if "projection" in features:
        fields |= {"hidden_scale": scale, "hidden_zero_point": rng.integers(-30, 30)}
    x, descriptor = (batch, inputs), workloads.Lstm
    if sequence:
        major = bool(rng.integers(2))
        x = (steps, batch, inputs) if major else (batch, steps, inputs)
        descriptor = partial(workloads.UnidirectionalSequenceLstm, time_major=major)
    state = (batch, outputs, units)
    t = lstm_tensors(rng, kind, x, state, features, hidden_scale=scale, grid=grid)
    if t["cell"].scale:
        t["cell"].scale = 2.0 ** rng.integers(finest, coarsest, endpoint=True)
        t["cell"].array >>= rng.integers(0, 6, (batch, units), "int16")
        # A coarse state saturates its products, and a fine one shows small errors.
        t["hidden"].scale *= float(rng.choice([1 / 16, 1, 1, 16]))
    if "projection" in features and rng.random() < 0.5:
        t["hidden"].zero_point = 0
        whole = t["hidden"].scale and t["hidden"].scale * int(rng.integers(1, 140))
        fields["projection_clip"] = (
            whole if rng.random() < 0.5 else rng.uniform(0.2, 1.5)
        )
    if "projection" in features and rng.random() < 0.3:
        del t["projection_bias"]
    return in_runtime(descriptor(**fields), t, result)


@pytest.mark.parametrize("result", ["hidden", "cell"])
@pytest.mark.parametrize("sequence", [False, True])
@pytest.mark.parametrize("runtime", ["litert", "xnnpack"])
def test_int8(runtime, sequence, result):
    options = {"sequence": sequence, "result": result}
    compare(runtime, partial(draw, kind="int8", features=FEATURES, **options))


@pytest.mark.parametrize("result", ["hidden", "cell"])
@pytest.mark.parametrize("kind", ["int8", "int16"])
def test_micro(kind, result):
    options = {"sequence": True, "result": result, "coarsest": -6}
    compare("tflm", partial(draw, kind=kind, features=(), **options))


@pytest.mark.parametrize("result", ["hidden", "cell"])
@pytest.mark.parametrize("runtime", ["litert", "xnnpack"])
def test_basic(runtime, result):
    def basic(rng):
        scale = 2 ** rng.uniform(-11, -4)
        scale = power_of_two(scale) if rng.random() < 0.4 else scale
        sizes = map(int, rng.integers(1, (BATCH, 40, 70)))
        skew = rng.choice([1, 1, 1.001])
        layer = basic_layer(rng, *sizes, scale, skew=skew)
        y = layer.tflite.outputs[result == "cell"]
        operators = [layer.tflite, copying(y, replace(y))]
        kind = CellState if result == "cell" else Layer
        return kind(layer.descriptor, layer.inputs, tflite=operators)

    compare(runtime, basic)


def errors(runtime, draws):
    pairs = ((ours(runtime, layer)[0], theirs(runtime, layer)[0]) for layer in draws)
    return np.concat([np.abs(np.subtract(*pair, dtype="f8")).ravel() for pair in pairs])


def drawn(kind, features, sequence=None):
    for k in range(max(OUTPUTS // (25 * BATCH), 12)):
        options = {"sequence": k % 2 if sequence is None else sequence}
        yield draw(np.random.default_rng(k), kind, features, result="hidden", **options)


def test_floats():
    # The sums are reordered and exp is approximated; layer norm magnifies both.
    assert errors("litert", drawn("float32", FEATURES)).max() < 1e-4
    assert errors("tflm", drawn("float32", (), sequence=True)).max() < 1e-5


@pytest.mark.parametrize("asymmetric", [False, True])
@pytest.mark.parametrize("runtime", ["litert", "xnnpack"])
def test_dynamic_range(runtime, asymmetric):
    def draws():
        for layer in drawn("dynamic", FEATURES):
            descriptor = replace(
                layer.descriptor, asymmetric_quantize_inputs=asymmetric
            )
            yield in_runtime(descriptor, layer.inputs)

    # An ulp in tanh may move a code in the next product, and with it a whole row.
    distance = errors(runtime, draws())
    assert np.mean(distance > 1e-5) < 0.01
    assert np.median(distance) < 2e-7


def small(kind, features=(), sizes=(8, 8), *, steps=(3,), changes=(), **fields):
    """Make a layer of (outputs, units) = ``sizes``, with some tensors changed."""
    rng = np.random.default_rng(0)
    t = lstm_tensors(rng, kind, (*steps, 30, 9), (30, *sizes), features)
    t |= {name: replace(t[name], **change) for name, change in dict(changes).items()}
    if kind == "int8":
        fields["hidden_scale"] = 1 / 128 if "projection" in features else None
        fields["gate_scales"] = [1e-3] * 4 if "norm" in features else None
    if not steps:
        return in_runtime(workloads.Lstm(**fields), t)
    return in_runtime(
        workloads.UnidirectionalSequenceLstm(time_major=True, **fields), t
    )


@pytest.mark.parametrize(
    ("runtime", "layer"),
    [
        ("litert", partial(small, "int16")),
        ("litert", partial(small, "int16", steps=())),
        ("litert", partial(small, "uint8")),
        ("tflm", partial(small, "int8", steps=())),
        *(("tflm", partial(small, "int8", [feature])) for feature in FEATURES),
    ],
)
def test_no_kernel(runtime, layer):
    with pytest.raises(Refused):
        theirs(runtime, layer())
    fallback = {"tflm": "litert", "litert": "armnn"}[runtime]
    assert_same_bits(ours(runtime, layer())[0], ours(fallback, layer())[0])


def cell_scale(scale):
    return partial(small, "int8", changes={"cell": {"scale": scale}})


@pytest.mark.parametrize("exponent", [-16, -19, -24])
def test_micro_takes_a_fine_cell_state(exponent):
    layer = cell_scale(2.0**exponent)()
    assert_same_bits(ours("tflm", layer)[0], theirs("tflm", layer)[0])


FAULTS = {
    "peepholes of the output's length": (
        "litert",
        partial(small, "int8", ["peephole", "projection"], (5, 12)),
    ),
    "a clip that ignores the zero point": (
        "litert",
        partial(
            small,
            "int8",
            ["projection"],
            changes={"hidden": {"zero_point": 30}},
            projection_clip=0.3,
        ),
    ),
    "a coarse cell state": ("litert", cell_scale(2.0**-8)),
    "a fine cell state": ("litert", cell_scale(2.0**-16)),
    "no power of two": ("litert", cell_scale(3e-4)),
    "no power of two in micro": ("tflm", cell_scale(3e-4)),
    "a projection that widens": (
        "litert",
        partial(small, "float32", ["projection"], (600, 5)),
    ),
    "no activation": ("litert", partial(small, "float32", activation="none")),
    "tanh for any activation": ("tflm", partial(small, "float32", activation="relu")),
    "codes read as floats": ("tflm", partial(small, "dynamic")),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_faults_are_not_copied(fault):
    runtime, make = FAULTS[fault]
    layer = make()
    near = 4 if layer.inputs["x"].scale else 0.02  # Codes; or what 8-bit rows cost.
    right = ours("armnn", layer)[0].astype("f8")
    assert np.abs(ours(runtime, layer)[0] - right).max() <= near
    if fault == "a projection that widens":
        return  # What an overrun does depends on what lies behind the buffer.
    with suppress(Aborted):
        assert not np.abs(theirs(runtime, layer)[0] - right).max() <= near


@pytest.mark.parametrize("runtime", ["litert", "tflm"])
def test_hidden_scale_without_a_projection(runtime):
    """LiteRT rounds to it and keeps those codes. TensorFlow Lite Micro ignores it."""
    layer = small("int8")
    descriptor = replace(layer.descriptor, hidden_scale=0.005, hidden_zero_point=4)
    layer = in_runtime(descriptor, layer.inputs)
    assert_same_bits(ours(runtime, layer)[0], theirs(runtime, layer)[0])


@pytest.mark.parametrize("zero_point", [-128, 127])
def test_a_projection_from_the_ends_of_int8(zero_point):
    """LiteRT negates the zero point, and int8 cannot hold 128."""
    layer = small("int8", ["projection"])
    descriptor = replace(layer.descriptor, hidden_zero_point=zero_point)
    layer = in_runtime(descriptor, layer.inputs)
    assert_same_bits(ours("litert", layer)[0], theirs("litert", layer)[0])


def test_peepholes_round_by_position():
    """LiteRT sends ties up in each whole block of 16 units, and away in the rest."""
    t = lstm_tensors(
        np.random.default_rng(0), "int8", (99, 9), (99, 24, 24), ["peephole"]
    )
    for gate in ("input", "forget"):
        weights = t[f"cell_to_{gate}"]
        weights.array, weights.scale = weights.array >> 12, 2.0**-4
    layer = in_runtime(workloads.Lstm(), t, "cell")
    differs = ours("litert", layer)[0] != theirs("litert", layer)[0]
    assert not differs[:, 16:].any()
    if not differs.any():
        pytest.skip("this build of LiteRT has no vector code for peepholes")
