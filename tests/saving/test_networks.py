"""Saving what lies around the layers: names, state, control flow and refusals."""

import numpy as np
import pytest
from differential import runtimes

from opsapi import Arithmetic, Constant, ModelError, TensorInfo, quant
from opsapi import workloads as L
from opsapi.formats.tflite.writing import serialize
from opsapi.network import Network
from saving import assert_runs_alike

ADD, MUL = (L.ElementwiseBinary(operation=name) for name in ("add", "mul"))
LESS = L.Comparison(operation="less")
VECTOR = TensorInfo((3,), "float32")
X = np.float32([1, 2, 3])


def total(net, x):
    return net.add(L.Reduce(operation="sum"), x)


def test_outputs_that_are_inputs_constants_or_repeated_keep_their_names():
    net = Network()
    x = net.input(VECTOR, name="x")
    y = net.add(ADD, x, x, name="y")
    net.output(y, y, x, net.constant(X, name="table"))
    data = assert_runs_alike(net, [X])
    names = ["y", "y_1", "x_1", "table"]
    ((results, _),) = runtimes.trace(
        "litert", data, [{"x": X}], names, (), "serving_default"
    )
    assert [r.tolist() for r in results] == [[2, 4, 6], [2, 4, 6], [1, 2, 3], [1, 2, 3]]


def test_a_variable_starts_from_its_value_and_lasts_between_calls():
    net = Network()
    net.variable("sum", np.float32([10, 20, 30]))
    before = net.read("sum")
    net.assign("sum", net.add(ADD, before, net.input(VECTOR)))
    net.output(before, net.read("sum"))
    data = assert_runs_alike(net, [X])
    for runtime in "litert", "xnnpack":
        (before, after), _ = runtimes.trace(runtime, data, [[X]] * 3, [0, 1])[-1]
        assert (before.tolist(), after.tolist()) == ([12, 24, 36], [13, 26, 39])


@pytest.mark.parametrize("sign", [1, -1])
def test_branches(sign):
    net = Network()
    x = net.input(VECTOR)
    outer = net.add(MUL, x, x)
    test = net.add(LESS, total(net, x), np.float32(0))
    net.output(
        *net.branch(
            test,
            lambda inner, a: (inner.add(ADD, a, outer), a),
            lambda inner, a: (inner.add(MUL, a, X), inner.constant(X)),
            x,
        )
    )
    assert_runs_alike(net, [sign * X])


@pytest.mark.parametrize("trips", [None, 0, 2, 50])
def test_a_loop_with_a_condition(trips):
    net = Network()
    x = net.input(VECTOR)
    results = net.loop(
        lambda inner, a, b: inner.add(LESS, total(inner, a), np.float32(100)),
        lambda inner, a, b: (inner.add(ADD, inner.add(ADD, a, b), x), a),
        x,
        np.float32([0, 1, 0]),
        trips=trips,
    )
    net.output(*results)
    assert_runs_alike(net, [X])


def test_a_loop_that_stacks_rows_and_updates_a_variable():
    net = Network()
    net.variable("count", np.float32(0))

    def body(inner, a):
        inner.assign("count", inner.add(ADD, inner.read("count"), np.float32(1)))
        return inner.add(ADD, a, a), inner.add(MUL, a, inner.read("count"))

    net.output(*net.loop(None, body, net.input(VECTOR), trips=4), net.read("count"))
    assert_runs_alike(net, [X])


def test_every_layer_that_cannot_be_held_is_named():
    net = Network()
    x = net.input(TensorInfo((1, 2, 2, 2, 2), "float32"))
    pool = L.Pooling3d(operation="max", size=1, stride=1, layout="NHWC")
    x = net.add(pool, net.add(pool, x, name="first"), name="second")
    net.output(net.add(L.Determinant(), net.add(ADD, x, x, name="fine"), name="third"))
    with pytest.raises(ModelError) as caught:
        serialize(net, net.arithmetic)
    message = str(caught.value)
    assert "'first' (Pooling3d), 'second' (Pooling3d)" in message
    assert "'third' (Determinant)" in message
    assert "fine" not in message
    assert "\n" not in message


def test_layers_that_another_arithmetic_rounds_otherwise_are_refused():
    net = Network()
    x = net.input(TensorInfo((1, 1), "int8", scale=1))
    weights = Constant(np.int8([[1]]), scale=1)
    y = net.add(L.FullyConnected(), x, weights, quantized=(4, 0), name="dense")
    net.output(net.add(ADD, y, y, quantized=(4, 0), name="sum"))
    mine = net.arithmetic.derive(layer="sum", add=quant.ViaFloat())
    with pytest.raises(
        ModelError, match=r"layers. 'dense' \(FullyConnected\): .*'tflm'"
    ):
        serialize(
            net, Arithmetic.named("tflm").derive(name="tflm", add=net.arithmetic.add)
        )
    with pytest.raises(ModelError, match=r"layers. 'sum' .*arithmetic='litert'"):
        serialize(net, mine)


def test_floats_are_saved_under_any_arithmetic():
    net = Network(arithmetic="armnn")
    net.output(net.add(ADD, net.input(VECTOR), X))
    assert_runs_alike(net, [X])
