"""LSTMs against the real runtimes."""

from dataclasses import dataclass, replace
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

from benchmarks.layer import Layer
from benchmarks.operators.recurrent import (
    FEATURES,
    basic_layer,
    lstm_operator,
    lstm_tensors,
)
from benchmarks.tflite_model import Operator, Tensor
from differential import compare
from opsapi import workloads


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
    steps, batch, inputs, units = map(int, rng.integers(1, (7, 41, 40, 70)))
    if "peephole" in features:
        units = units % 15 + 1
    resized = "projection" in features and "peephole" not in features
    outputs = int(rng.integers(1, 70)) if resized else units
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
        fields["projection_clip"] = rng.uniform(0.2, 1.5)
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
        layer = basic_layer(rng, *map(int, rng.integers(1, (30, 40, 70))), scale)
        y = layer.tflite.outputs[result == "cell"]
        operators = [layer.tflite, copying(y, replace(y))]
        kind = CellState if result == "cell" else Layer
        return kind(layer.descriptor, layer.inputs, tflite=operators)

    compare(runtime, basic)
