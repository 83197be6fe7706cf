import copy
import os
import pickle
import runpy
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers import ROOT, python
from numpy.testing import assert_array_equal

import opsapi
from network.nets import (
    ADD,
    MUL,
    classifier,
    codes,
    floats,
    positives,
    running_sum,
    source,
)
from opsapi import ArgumentError, ArgumentTypeError, Model, Network, TensorInfo, quant
from opsapi import workloads as w
from opsapi.backends import EagerBackend
from opsapi.network.instances import MOST_KEPT


def singles(x):
    model = Model(classifier(), backend="numpy")
    return np.concatenate([model.execute(sample[None])[0] for sample in x])


def test_a_model_gives_what_its_workloads_give(sampled):
    net, y = classifier(), codes()
    for layer in net.layers:
        inputs = [x.info if not x.decided else as_constant(x) for x in layer.operands]
        outputs = [layer.outputs[0].info]
        work = opsapi.Workload(
            layer.descriptor, inputs, outputs, arithmetic="litert", backend="numpy"
        )
        (y,) = work.execute(*[y] * len(work.inputs))
    assert_array_equal(Model(net, backend=sampled).execute(codes())[0], y, strict=True)


def as_constant(x):
    return opsapi.Constant(x.stored, scale=x.info.scale, axis=x.info.axis)


@pytest.mark.parametrize("count", [0, 7])
def test_stacked_samples_give_the_single_results(sampled, count):
    model, x = Model(classifier(), backend=sampled), codes(7)
    assert_array_equal(model.execute(x[:count])[0], singles(x)[:count], strict=True)
    for out in np.zeros((count, 7), "int8"), np.zeros((count, 14), "int8")[:, ::2]:
        assert model.execute(x[:count], out=out)[0] is out
        assert_array_equal(out, singles(x)[:count])


def test_a_batch_of_one_baked_into_a_reshape():
    net = Network()
    net.output(net.add(w.Reshape(shape=(1, 4)), net.input(floats(1, 2, 2))))
    x = np.arange(12, dtype="float32").reshape(3, 2, 2)
    assert_array_equal(Model(net).execute(x)[0], x.reshape(3, 4), strict=True)


def test_samples_are_reduced_one_by_one_and_share_other_inputs():
    net = Network()
    product = net.add(MUL, net.input(floats(1, 2)), net.input(floats(2)))
    net.output(net.add(w.Reduce(operation="sum", axes=None), product))
    (y,) = Model(net).execute(np.float32([[1, 2], [3, 4]]), np.float32([1, 10]))
    assert y.tolist() == [21, 43]


def test_stacked_out_may_overlap_the_input():
    net = Network()
    x = net.input(floats(1, 2))
    net.output(net.add(ADD, x, x))
    rows = np.arange(8, dtype="float32").reshape(4, 2)
    Model(net).execute(rows[:3], out=rows[1:])
    assert rows[1:].ravel().tolist() == [0, 2, 4, 6, 8, 10]


@pytest.mark.parametrize(
    ("inputs", "error", "message"),
    [
        ((), ArgumentTypeError, "takes 1 input"),
        ((codes().astype("uint8"),), ArgumentTypeError, "int8 .* got uint8"),
        ((codes().astype("float32"),), ArgumentTypeError, "TensorInfo.quantize"),
        ((codes()[0],), ArgumentError, r"shape \(1, 5, 6, 3\).* got \(5, 6, 3\)"),
        ((codes(2)[:, :4],), ArgumentError, r"got \(2, 4, 6, 3\)"),
        ((codes().tolist(),), ArgumentTypeError, "got list"),
        (({"picture": codes()},), ArgumentTypeError, "'image'.*'picture'"),
    ],
)
def test_wrong_inputs_are_named_in_one_line(inputs, error, message):
    model = Model(classifier())
    model.execute(codes())
    with pytest.raises(error, match=message) as caught:
        model.execute(*inputs)
    assert "\n" not in str(caught.value)


def test_inputs_need_the_same_number_of_samples():
    net = Network()
    net.output(net.add(ADD, net.input(floats(1, 2)), net.input(floats(1, 2))))
    with pytest.raises(ArgumentError, match="same number of samples"):
        Model(net).execute(np.ones((3, 2), "float32"), np.ones((1, 2), "float32"))


def test_inputs_and_outputs_go_by_name():
    model, x = Model(classifier()), codes()
    assert_array_equal(model.execute(image=x)[0], singles(x))
    assert_array_equal(model.execute_async({"image": x}).result()[0], singles(x))
    assert_array_equal(model.run(x)["scores"], singles(x))


@pytest.mark.parametrize("backend", ["numpy", "cpu"])
def test_outputs_are_fresh_even_if_nothing_computes_them(backend):
    net = Network()
    x, c = net.input(floats(2)), net.constant(np.float32([7]))
    net.output(x, x, c)
    model, given = Model(net, backend=backend), np.float32([1, 2])
    for y in model.execute(given):
        y += 1
    assert [y.tolist() for y in model.execute(given)] == [[1, 2], [1, 2], [7]]


def test_state_restarts_unless_the_memory_is_passed_again(sampled):
    model, x = Model(running_sum(), backend=sampled), np.float32([[1, 2]])
    memory, other = model.working_memory(), model.working_memory()

    def total(**options):
        return model.execute(x, **options)[0].tolist()

    assert total() == total() == total(memory=memory) == [[11, 22]]
    assert total(memory=memory) == [[12, 24]]
    assert total(memory=other) == total() == [[11, 22]]
    memory.reset()
    assert total(memory=memory) == [[11, 22]]


@pytest.mark.parametrize("backend", ["numpy", "cpu"])
def test_each_stacked_sample_has_its_own_state(backend):
    model, x = Model(running_sum(), backend=backend), np.float32([[1, 2], [3, 4]])
    assert model.execute(x)[0].tolist() == [[11, 22], [13, 24]]
    memory = model.working_memory(samples=2)
    memory.inputs[0][...] = x
    model.execute(memory=memory), model.execute(memory=memory)
    assert memory.outputs[0].tolist() == [[12, 24], [16, 28]]
    with pytest.raises(ArgumentError, match="another number of samples"):
        model.execute(x, memory=model.working_memory())
    with pytest.raises(ArgumentError, match="another number of samples"):
        model.execute(x[:1], memory=memory)


def test_two_models_may_share_state():
    first, second, x = Model(running_sum()), Model(running_sum()), np.float32([[1, 2]])
    memory = first.working_memory()
    first.execute(x, memory=memory)
    (y,) = second.execute(x, memory=second.working_memory(state=memory))
    assert y.tolist() == memory.state["sum"].tolist() == [[12, 24]]


def test_an_open_dimension_is_built_once_per_shape_and_few_are_kept():
    built = []

    def build(net, x):
        built.append(x.shape[0])
        return net.add(w.Reduce(operation="sum", axes=None), x)

    model = Model(source(build, ("float32", (None,))), backend="numpy")
    lengths = [5, 3, 5, *range(10, 10 + MOST_KEPT), 5]
    assert [model.execute(np.ones(n, "float32"))[0] for n in lengths] == lengths
    assert (built.count(3), built.count(5)) == (1, 2)


@pytest.mark.parametrize(
    ("target", "shape"),
    [((1, 6, 2), (3, 6, 2)), ((1, -1, 2), (3, 6, 2)), ((1, -1, 12), (1, 3, 12))],
    ids=["baked", "baked but for -1", "a sequence"],
)
def test_an_open_batch_of_images_that_a_reshape_takes_for_one(target, shape):
    def build(net, x):
        return net.add(w.Reshape(shape=target), x)

    model = Model(source(build, ("float32", (None, 2, 3, 2))), backend="numpy")
    assert model.execute(np.ones((3, 2, 3, 2), "float32"))[0].shape == shape


@pytest.mark.parametrize("fitting", [range(1, 9), (1, 8, 16, 192)])
def test_a_length_that_a_sequence_model_cannot_take_is_not_run_as_samples(fitting):
    def build(net, x):
        length = x.shape[0] if x.shape[0] in fitting else 8
        return net.add(ADD, x, np.arange(length, dtype="float32"))

    model = Model(source(build, ("float32", (None,))), backend="numpy")
    assert model.execute(np.zeros(8, "float32"))[0].tolist() == list(range(8))
    with pytest.raises(opsapi.DescriptorError, match="broadcast"):
        model.execute(np.zeros(9, "float32"))


def test_a_deferred_node_is_converted_once_for_each_shape():
    converted, net = [], Network()

    def doubled(net, x):
        converted.append(x.shape[0])
        return net.add(ADD, x, x)

    kept = positives(net, net.input(floats(3)))
    net.output(*net.node(doubled, kept, kind="Doubled", outputs=[None]))
    model = Model(net, backend="numpy")
    for x in np.float32([[1, -1, 2], [0, 0, 5], [-1, 3, 4]]):
        assert_array_equal(model.execute(x)[0], 2 * x[x > 0], strict=True)
    assert converted == [2, 1]


def test_a_chain_of_constants_is_folded_once():
    bindings = []

    class Noted(w.ElementwiseBinary):
        def bind(self, *arguments):
            bindings.append(self)
            return ADD.bind(*arguments)

    net = Network()
    x, count = net.input(floats(1)), net.constant(np.float32([0]))
    for _ in range(20):
        count = net.add(Noted(operation="add"), count, np.float32([1]))
        x = net.add(ADD, x, count)
    net.output(x)
    assert Model(net, backend="numpy").execute(np.float32([0]))[0] == 210
    assert len(bindings) == 20


def test_a_pickle_holds_constants_that_are_read_late():
    net = Network()
    late = net.constant(lambda: np.float32([1, 2]), floats(2))
    net.output(net.add(ADD, net.input(floats(2)), late))
    twin = pickle.loads(pickle.dumps(Model(net, backend="numpy")))
    assert twin.execute(np.float32([10, 10]))[0].tolist() == [11, 12]


def test_the_default_of_max_trips_follows_the_limit(monkeypatch):
    monkeypatch.setattr(opsapi.limits, "TRIPS", 7)
    assert Network().max_trips == Model(classifier()).options["max_trips"] == 7


def test_mistakes_around_a_call_are_errors_of_ours(tmp_path):
    model = Model(classifier(), backend="numpy")
    assert isinstance(model.execute_async(nope=1).exception(), ArgumentTypeError)
    with pytest.raises(opsapi.OutOfMemoryError):
        model.working_memory(samples=10**15)
    with pytest.raises(ArgumentTypeError, match="outputs must be a sequence"):
        Model(model.network, outputs=model.network.outputs[0])
    with pytest.raises(ArgumentError, match="is no path"):
        model.save("a\0b")
    with pytest.raises(opsapi.FileError, match=r"no/a\\nb: No such"):
        model.save(tmp_path / "no" / "a\nb")


def test_an_input_may_decide_a_shape():
    def reshape(net, x, shape):
        return net.add(w.Reshape(shape=tuple(net.known(shape).tolist())), x)

    def build(net, *inputs):
        return net.node(reshape, *inputs, kind="Reshape", outputs=[None])

    model = Model(source(build, ("float32", (2, 3)), ("int32", (2,))), backend="cpu")
    x, shape = np.ones((2, 3), "float32"), np.int32([3, 2])
    assert model.execute(x, shape)[0].shape == (3, 2)
    shape[:] = 1, 6
    assert model.execute(x, shape)[0].shape == (1, 6)
    with pytest.raises(opsapi.ModelError, match=r"operator 0 \(Reshape\)"):
        model.execute(x, np.int32([4, 2]))
    memory = model.working_memory()
    assert model.execute(x, shape, memory=memory)[0].shape == (1, 6)


def test_a_long_input_stays_data_after_a_short_one_decided_a_shape():
    built = []

    def build(net, x):
        built.append(x.shape[1])
        return positives(net, x)

    model = Model(source(build, ("int32", (2, None))), backend="numpy")
    for length, value in (3, 1), (99, 1), (99, 2), (99, 3):
        (y,) = model.execute(np.full((2, length), value, "int32"))
        assert y.tolist() == [value] * 2 * length
    assert built.count(99) == 1


def mixed():
    net = classifier()
    real = net.add(w.Dequantize(), net.outputs.pop(), name="real")
    square = net.add(MUL, real, real, name="square")
    again = net.add(w.Quantize(), square, quantized=(4.0, 0), name="again")
    net.output(net.add(ADD, again, again, quantized=(8.0, 0), name="last"))
    return net


def integer_backend():
    example = ROOT / "examples" / "integer_backend" / "integer_backend.py"
    return runpy.run_path(str(example))["IntegerBackend"](name="integer")


def test_each_layer_goes_to_the_first_backend_that_takes_it():
    model = Model(mixed(), backend=[integer_backend(), "cpu"])
    split = [(s.prepared.backend.name, s.layers[-1].name) for s in model.steps()]
    assert split == [("integer", "real"), ("cpu", "again"), ("integer", "last")]
    why = (
        "square (ElementwiseBinary)\n    backend 'integer' declined: input 0 is float32"
    )
    assert why in model.explain()
    x = codes(3)
    assert_array_equal(model.execute(x), Model(mixed(), backend="numpy").execute(x))


def test_an_absent_backend_is_passed_over_but_never_replaced():
    absent = EagerBackend(name="absent", library="no_such_library")
    model = Model(classifier(), backend=[absent, "numpy"])
    assert model.backend == "numpy"
    assert "backend 'absent' declined" in model.explain()
    with pytest.raises(opsapi.BackendError, match="no_such_library"):
        Model(classifier(), backend=absent)


def test_a_model_too_large_to_compile_goes_to_the_next_backend(monkeypatch):
    monkeypatch.setattr(opsapi.limits, "OPERATIONS", 20)
    monkeypatch.delattr("opsapi.network.planning.Plan._placed")  # It would be slow.
    net = Network()
    x = net.input(floats(1))
    for _ in range(40):
        x = net.add(ADD, x, np.float32([1]))
    net.output(x)
    model = Model(net, backend=["cpu", "numpy"])
    assert (model.backend, model.execute(np.float32([2]))[0]) == ("numpy", 42)
    assert "backend 'cpu' declined: the operations" in model.explain()
    with pytest.raises(opsapi.BackendError, match="OPERATIONS"):
        Model(net, backend="cpu")


def test_a_backend_that_takes_each_layer_but_not_all_together_is_passed_over():
    class Small(EagerBackend):
        def prepare(self, function, specs, constants):
            if len(function.layers) > 1:
                raise opsapi.BackendError("it has no room")
            return super().prepare(function, specs, constants)

    model = Model(classifier(), backend=[Small(name="small"), "numpy"])
    assert (model.backend, "no room" in model.explain()) == ("numpy", True)


def test_a_lone_backend_names_the_layer_that_it_declines():
    net = Network()
    x = net.input(floats(2))
    net.output(net.add(ADD, x, x, name="sum"))
    with pytest.raises(opsapi.BackendError, match=r"layer 'sum'.*not an integer"):
        Model(net, backend=integer_backend())


def test_results_come_back_in_the_library_of_the_input():
    torch = pytest.importorskip("torch")
    model = Model(classifier())
    (y,) = model.execute(torch.asarray(codes(2)))
    assert (type(y), model.backend) == (torch.Tensor, "torch")
    assert_array_equal(y, singles(codes(2)))


def test_a_layer_may_have_its_own_rule():
    profile = opsapi.Arithmetic.named("litert")
    for layer, differs in ("conv", True), ("twice", False):
        derived = profile.derive(layer=layer, convolution=quant.ShortMultiplier())
        (y,) = Model(classifier(), arithmetic=derived, backend="numpy").execute(codes())
        assert np.any(y != singles(codes())) == differs


def test_copies_and_profiles():
    model, x = Model(classifier(), backend="cpu", name="tiny"), codes(2)
    for twin in pickle.loads(pickle.dumps(model)), copy.deepcopy(model):
        with opsapi.profile() as profile:
            (y,) = twin.execute(x)
        assert_array_equal(y, singles(x))
        assert [(e.name, e.backend) for e in profile.events] == [("tiny", "cpu")]


def test_a_deep_network_pickles():
    net = Network()
    y = x = net.input(TensorInfo((), "int32"))
    for _ in range(600):
        y = net.add(ADD, y, x)
    net.output(y)
    twin = pickle.loads(pickle.dumps(Model(net, backend="numpy")))
    assert twin.execute(np.array(1, "int32")) == (601,)


@pytest.mark.parametrize("backend", ["numpy", "cpu"])
def test_threads_share_a_model(backend):
    model, x = Model(classifier(), backend=backend), codes(64)
    batches = [x[k : k + 1 + k % 2] for k in range(63)]
    with ThreadPoolExecutor(4) as pool:
        results = [y for (y,) in pool.map(model.execute, batches)]
    assert_array_equal(np.concatenate(results), singles(np.concatenate(batches)))


FORKING = """
import os, sys
sys.path.append("tests")
from network.nets import classifier, codes
from opsapi import Model
model = Model(classifier(), backend="cpu", threads=2)
(before,) = model.execute_async(codes(300)).result()
if os.fork() == 0:
    (after,) = model.execute_async(codes(300)).result()
    os._exit(int((before != after).any()))
print(os.wait()[1])
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_child_process_runs_a_model_after_its_parent():
    assert python(FORKING) == "0\n"


def test_what_fails_at_any_batch_is_refused_at_once():
    def never(net, x):
        return net.add(w.ElementwiseUnary(operation="sideways"), x)

    def from_four_rows(net, x):
        return net.add(w.Reshape(shape=(-1, 12)), x)

    with pytest.raises(opsapi.ModelError, match="sideways"):
        Model(source(never, ("float32", (None, 3))))
    model = Model(source(from_four_rows, ("float32", (None, 3))), backend="numpy")
    memory = model.working_memory()
    assert model.execute(np.ones((8, 3), "float32"), memory=memory)[0].shape == (2, 12)


def test_an_open_length_may_be_zero():
    total = w.Reduce(operation="sum", axes=(0,))
    model = Model(
        source(lambda net, x: net.add(total, x), ("float32", (None, 3))),
        backend="numpy",
    )
    assert model.execute(np.zeros((0, 3), "float32"))[0].tolist() == [0, 0, 0]


def reshaping(net, x, shape):
    def convert(net, x, shape):
        return net.add(w.Reshape(shape=tuple(net.known(shape).tolist())), x)

    return net.node(convert, x, shape, kind="Reshape", outputs=[None])


def test_values_may_decide_whether_a_dimension_counts_samples():
    model = Model(
        source(reshaping, ("float32", (None, 3)), ("int32", (2,))), backend="numpy"
    )
    x = np.zeros((2, 3), "float32")
    assert model.execute(x, np.int32([1, 3]))[0].shape == (2, 3)
    assert model.execute(x, np.int32([3, -1]))[0].shape == (3, 2)


def test_state_is_shared_before_a_call_has_made_it():
    def build(net, x, shape):
        net.variable("sum", np.zeros(2, "float32"))
        net.assign("sum", net.add(ADD, net.read("sum"), x))
        return reshaping(net, net.read("sum"), shape)

    first = Model(source(build, ("float32", (2,)), ("int32", (2,))), backend="numpy")
    second, inputs = first.using(), (np.ones(2, "float32"), np.int32([2, 1]))
    memory = first.working_memory()
    other = second.working_memory(state=memory)
    first.execute(*inputs, memory=memory)
    assert second.execute(*inputs, memory=other)[0].tolist() == [[2], [2]]
    with pytest.raises(ArgumentTypeError, match="copy the arrays"):
        pickle.dumps(memory)


def test_wide_results_come_back_to_jax():
    jnp, net = pytest.importorskip("jax.numpy"), Network()
    net.output(net.add(w.TopK(k=1, output_type="int64"), net.input(floats(3)))[1])
    (y,) = Model(net, backend="numpy").execute(jnp.asarray([1.0, 5.0, 2.0]))
    assert (y.dtype, y.tolist()) == ("int64", [1])


def test_an_activation_joins_its_layer_across_any_number_of_moves():
    net = Network()
    x = net.add(w.FullyConnected(), net.input(floats(1, 2)), np.eye(2, dtype="float32"))
    for _ in range(550):
        x = net.add(w.Reshape(shape=(1, 2)), net.add(w.Reshape(shape=(2,)), x))
    net.output(net.add(w.Activation(function="relu"), x))
    small = opsapi.quantize(Model(net, backend="numpy"), np.float32([[-1, 1]]))
    assert small.network.layers[1].descriptor.activation == "relu"


def test_a_rule_that_no_layer_would_follow_is_refused():
    def profile(layer):
        rule = quant.ShortMultiplier()
        return opsapi.Arithmetic.named("litert").derive(layer=layer, convolution=rule)

    with pytest.raises(opsapi.ArgumentError, match="did you mean 'conv'"):
        Model(classifier(), arithmetic=profile("convv"))
    with pytest.raises(opsapi.ArgumentError, match="no quantized layer"):
        Model(running_sum(), arithmetic=profile("ElementwiseBinary_0"))
    with pytest.raises(opsapi.ArgumentTypeError, match="layer must be a string"):
        profile(0)
    recording = Model(classifier(), arithmetic=profile("conv")).record(codes())
    for layer in map(recording.layer, ("conv", "twice")):
        for alone in layer.model, layer.workload:
            (y,) = alone(backend="numpy", name="alone").execute(*layer.arguments)
            assert_array_equal(y, layer.output)


def test_calls_in_the_background_take_turns_on_a_memory():
    model = Model(running_sum(), backend="numpy")
    memory, ones = model.working_memory(), np.ones((1, 2), "f4")
    futures = [model.execute_async(ones, memory=memory) for _ in range(500)]
    assert [future.result()[0][0, 0] for future in futures] == list(range(11, 511))


def test_samples_that_cannot_be_stacked_are_refused():
    with pytest.raises(opsapi.ArgumentError, match="leading 1"):
        Model(running_sum(), backend="numpy").working_memory((2, 2), samples=3)
