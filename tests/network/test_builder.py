import numpy as np
import pytest

from network.nets import ADD, LESS, MUL, ONE, X, classifier, codes, floats, positives
from opsapi import (
    ArgumentError,
    ArgumentTypeError,
    Constant,
    DescriptorError,
    Model,
    ModelError,
    Network,
    TensorInfo,
)
from opsapi import workloads as w
from opsapi.network import simplified


def kinds(net):
    return [type(layer.descriptor).__name__ for layer in net.layers]


def test_shapes_and_types_are_inferred_as_layers_are_added():
    shapes = [layer.outputs[0].info.spec for layer in classifier().layers]
    assert [str(spec) for spec in shapes] == [
        "int8[1, 3, 4, 4]",
        "int8[1, 3, 4, 4]",
        "int8[1, 48]",
        "int8[1, 7]",
    ]


def test_a_refused_layer_leaves_nothing_behind():
    net = Network()
    x = net.input(floats(2, 3))
    with pytest.raises(DescriptorError, match="Reshape"):
        net.add(w.Reshape(shape=(5,)), x)
    assert net.layers == net.nodes == []


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda net, x: net.add(w.Reshape, x), ArgumentTypeError, "needs a descriptor"),
        (lambda net, x: net.add(ADD, x), DescriptorError, "missing"),
        (lambda net, x: net.add(ADD, x, 1.5), ArgumentTypeError, "got float"),
        (lambda net, x: net.add(ADD, x, x, a=x), DescriptorError, "by position and"),
        (lambda net, x: Network().add(ADD, x, x), ArgumentError, "another network"),
        (
            lambda net, x: net.add(ADD, x, x, outputs=floats(3)),
            DescriptorError,
            "shape",
        ),
        (
            lambda net, x: net.add(ADD, x, x, quantized=0.5),
            DescriptorError,
            "a scale and",
        ),
        (lambda net, x: net.add(ADD, x, x, like=0.5), DescriptorError, "TensorInfo"),
        (lambda net, x: net.read("h"), ArgumentError, "before it has a value"),
        (lambda net, x: net.variable("h", x), ArgumentError, "from a constant"),
        (
            lambda net, x: net.loop(None, lambda n, v: v, x),
            ArgumentError,
            "a condition",
        ),
        (
            lambda net, x: net.loop(None, lambda n, v: v, x, trips=-1),
            ArgumentError,
            "trips",
        ),
        (
            lambda net, x: net.branch(x, lambda _: x, lambda _: x),
            ArgumentError,
            "one value",
        ),
        (lambda net, x: Model(net), ArgumentError, "no outputs"),
    ],
)
def test_mistakes_are_named(mistake, error, message):
    net = Network()
    with pytest.raises(error, match=message):
        mistake(net, net.input(floats(2)))


def test_a_missing_scale_is_refused_when_the_model_is_made():
    net = Network()
    x = net.input(X)
    net.output(net.add(ADD, x, x, name="sum"))
    with pytest.raises(DescriptorError, match=r"layer 'sum'.*scale"):
        Model(net)


def test_constants_are_copied():
    net, values = Network(), np.float32([1, 2])
    net.output(net.add(ADD, net.input(floats(2)), values))
    values[:] = 0
    assert Model(net, backend="numpy").execute(values)[0].tolist() == [1, 2]


def test_constants_and_shapes_decide_values():
    net = Network()
    x = net.input(floats(2, 3))
    doubled = net.add(MUL, net.add(w.Shape(), x), np.int32(2))
    assert net.value(doubled).tolist() == [4, 6]
    assert net.value(x) is None


def test_passes_fold_constants_and_drop_dead_and_idle_layers():
    net = Network()
    x = net.input(floats(2))
    weights = net.add(w.Dequantize(), Constant(np.int8([3, 5]), scale=0.5))
    net.add(MUL, x, x)
    net.output(net.add(ADD, net.add(w.Reshape(shape=(2,)), x), weights))
    simple = simplified(net)
    assert kinds(simple) == ["ElementwiseBinary"]
    assert simple.value(simple.layers[0].inputs[1]).tolist() == [1.5, 2.5]


def test_a_reshape_that_requantizes_is_kept():
    net = Network()
    net.output(net.add(w.Reshape(shape=X.shape), net.input(X), quantized=(0.1, 3)))
    assert kinds(simplified(net)) == ["Reshape"]


def test_folding_follows_the_models_arithmetic():
    net = Network()
    half = net.add(w.Quantize(), np.float32([0.5, 2.5]), quantized=(1.0, 0))
    net.output(half)
    assert net.value(half).tolist() == [1, 3]
    (even,) = Model(net, arithmetic="onnx", backend="numpy").execute()
    assert even.tolist() == [0, 2]


def test_a_model_is_not_changed_by_later_layers():
    net = classifier()
    model = Model(net, backend="numpy")
    net.output(net.add(w.Dequantize(), net.outputs[0]))
    assert len(model.execute(codes())) == 1
    assert len(model.record(codes()).positions) == 4


def halved_until_small(net, x, limit):
    def large(net, x, count):
        return net.add(LESS, limit, net.add(w.Reduce(operation="max", axes=None), x))

    def halve(net, x, count):
        return net.add(MUL, x, np.float32(0.5)), net.add(ADD, count, ONE), x

    return net.loop(large, halve, x, np.int32(0))


def test_a_loop_carries_captures_and_stacks(sampled):
    net = Network()
    net.output(*halved_until_small(net, net.input(floats(2)), net.input(floats())))
    model, x = Model(net, backend=sampled), np.float32([8, 2])
    last, count, rows = model.execute(x, np.array(2, "float32"))
    assert (last.tolist(), count, rows.tolist()) == ([2, 0.5], 2, [[8, 2], [4, 1]])
    last, count, rows = model.execute(x, np.array(9, "float32"))
    assert (last.tolist(), count, rows.shape) == ([8, 2], 0, (0, 2))
    assert not np.shares_memory(last, x)


def test_a_counted_loop_has_a_known_shape():
    net = Network()
    x = net.input(floats(2))
    _, rows = net.loop(None, lambda net, v: (net.add(ADD, v, x), v), x, trips=3)
    assert rows.shape == (3, 2)
    net.output(rows)
    (y,) = Model(net, backend="numpy").execute(np.float32([1, 2]))
    assert y.tolist() == [[1, 2], [2, 4], [3, 6]]


def test_an_endless_loop_is_stopped():
    net = Network(max_trips=50)
    net.output(*halved_until_small(net, net.input(floats(2)), np.float32(-1)))
    with pytest.raises(ModelError, match="not ended after 50 trips"):
        Model(net, backend="numpy").execute(np.float32([1, 2]))


def test_only_the_chosen_branch_changes_state():
    def count(net):
        net.assign("calls", net.add(ADD, net.read("calls"), ONE))
        return ()

    net = Network()
    net.variable("calls", np.int32(0))
    net.branch(net.input(TensorInfo((), "bool")), count, lambda net: ())
    net.output(net.read("calls"))
    model = Model(net, backend="numpy")
    memory = model.working_memory()
    seen = [model.execute(np.array(b), memory=memory)[0] for b in (True, False, True)]
    assert seen == [1, 1, 2]


def test_a_layer_that_cannot_run_in_a_branch_is_refused_at_once():
    net = Network()
    test, x = net.input(TensorInfo((), "bool")), net.input(X)
    unscaled = lambda net: net.add(ADD, x, x)  # noqa: E731
    net.output(*net.branch(test, unscaled, unscaled))
    with pytest.raises(DescriptorError, match="scale"):
        Model(net)


@pytest.mark.parametrize("backend", ["numpy", "cpu"])
def test_layers_follow_a_shape_that_data_decides(backend):
    net = Network()
    x = net.input(floats(1, 4))
    kept = positives(net, net.add(ADD, x, x))
    net.output(net.add(MUL, kept, kept))
    model = Model(net, backend=backend)
    assert model.execute(np.float32([[1, -1, 2, 0]]))[0].tolist() == [4, 16]
    assert model.execute(np.float32([[0, 0, 0, 0]]))[0].shape == (0,)
    assert model.execute(np.float32([[1, 0, 0, 0], [0, 2, 3, 0]]))[0].tolist() == [
        4,
        16,
        36,
    ]
    assert "On the host, since its shapes depend on data" in model.explain()


def test_a_deferred_layer_says_how_many_outputs_it_has():
    net = Network()
    kept = positives(net, net.input(floats(2, 2)))
    net.output(*net.add(w.TopK(k=1, axis=0), kept, like=[None, None]))
    top, where = Model(net, backend="numpy").execute(np.float32([[1, -1], [5, 2]]))
    assert (top.tolist(), where.tolist()) == ([5], [1])
    net.output(net.add(w.TopK(k=1, axis=0), kept))
    with pytest.raises(ModelError, match="2 outputs"):
        Model(net, backend="numpy").execute(np.ones((2, 2), "float32"))


def test_a_branch_that_is_not_taken_need_not_fit():
    def convert(net, test, x):
        fits, fails = (
            lambda net, n=n: net.add(w.Reshape(shape=(n,)), x) for n in (4, 5)
        )
        return net.branch(test, fits, fails)

    net = Network()
    inputs = net.input(TensorInfo((), "bool")), net.input(floats(2, 2))
    with pytest.raises(ArgumentError, match="cannot be built: Reshape"):
        convert(net, *inputs)
    net.output(*net.node(convert, *inputs, kind="If", outputs=[floats(4)]))
    model, x = Model(net, backend="numpy"), np.ones((2, 2), "float32")
    assert model.execute(np.array(True), x)[0].shape == (4,)
    with pytest.raises(ModelError, match="Reshape"):
        model.execute(np.array(False), x)


def test_a_variable_keeps_its_scale():
    net = Network()
    net.variable("v", Constant(np.zeros(2, "int8"), scale=0.1))
    with pytest.raises(ArgumentError, match="cannot hold"):
        net.assign("v", net.input(TensorInfo((2,), "int8", scale=0.5)))


def test_a_branch_reaches_variables_through_its_own_network():
    net = Network()
    test, x = net.input(TensorInfo((), "bool")), net.input(floats(2))
    net.variable("v", np.zeros(2, "float32"))
    for mistake in (lambda _: net.assign("v", x), lambda _: net.read("v")):
        with pytest.raises(ArgumentError, match="the function is given"):
            net.branch(test, mistake, mistake)
    net.branch(test, lambda net: net.assign("v", x), lambda net: None)
    net.output(net.read("v"))
    model, ones = Model(net, backend="numpy"), np.ones(2, "float32")
    assert [model.execute(np.array(c), ones)[0][0] for c in (True, False)] == [1, 0]


def test_a_loop_that_initializes_runs_once():
    net = Network()
    net.variable("n", ONE)
    with net.initializing():
        net.loop(
            None, lambda net: net.assign("n", net.add(ADD, net.read("n"), ONE)), trips=2
        )
    net.output(net.read("n"))
    model = Model(net, backend="numpy")
    memory = model.working_memory()
    assert [model.execute(memory=memory)[0].item() for _ in range(2)] == [3, 3]


def test_a_value_cannot_be_changed():
    net = Network()
    assert not net.value(net.add(ADD, ONE, ONE)).flags.writeable


def test_a_loop_that_cannot_be_built_says_why():
    net, coded = Network(), TensorInfo((), "int8", scale=1.0, zero_point=3)
    for condition, start, message in (
        (lambda net, x: (), ONE, "one tensor"),
        (lambda net, x: x, net.input(coded), "unscaled"),
        (None, positives(net, net.input(floats(3))), "depends on data"),
    ):
        with pytest.raises(ArgumentError, match=message):
            net.loop(condition, lambda net, x: x, start, trips=2)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda net, x: net.loop(None, 3, x, trips=2), "body must be a function"),
        (lambda net, x: net.loop(None, lambda x: x, x, trips=2), "a network and 1"),
        (lambda net, x: net.loop(x, lambda net, x: x, x), "condition must be"),
        (lambda net, x: net.branch(x, lambda net: x, None), "otherwise must be"),
        (lambda net, x: net.loop(None, lambda n: n.input(X), trips=1), "not call"),
        (lambda net, x: net.loop(None, lambda n: n.output(x), trips=1), "not call"),
        (lambda net, x: net.value(ONE), "needs a tensor"),
        (lambda net, x: net.add(ADD, x, x, name=3), "must be a string"),
        (lambda net, x: net.input(X, name=["x"]), "must be a string"),
        (lambda net, x: net.variable(["sum"], ONE), "must be a string"),
        (lambda net, x: net.constant(ONE, 0.5), "must be a TensorInfo"),
        (lambda net, x: net.constant(Constant(codes()), scale=2), "own quantization"),
        (lambda net, x: net.constant(codes(), X, scale=2), "own quantization"),
    ],
)
def test_a_mistake_in_building_is_named(mistake, message):
    net = Network()
    x = net.input(floats(1))
    with pytest.raises((ArgumentError, ArgumentTypeError), match=message):
        mistake(net, x)
    assert (net.inputs, net.layers) == ([x], [])


def test_naming_an_output_leaves_an_earlier_model_alone():
    net = Network()
    x = net.input(floats(1))
    y = net.add(ADD, x, x, name="first")
    model = Model(net, outputs=[y])
    net.output(second=y)
    assert model.using(backend="numpy").outputs[0].name == "first"
    assert Model(net).outputs[0].name == "second"
