import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import opsapi
from network.nets import (
    ADD,
    WEIGHT_SCALES,
    X,
    classifier,
    codes,
    floats,
    positives,
    running_sum,
)
from opsapi import ArgumentError, ArgumentTypeError, Model, Network, TensorInfo
from opsapi import workloads as w

BIAS = (100, -2000, 0, 777)


@pytest.fixture(scope="module")
def recording():
    return Model(classifier()).record(codes())


def sums(x, filters, bias):
    """The convolution's definition, in Python's integers."""
    steps, result = x.astype(int) - X.zero_point, np.zeros((1, 3, 4, 4), int)
    for _, row, column, channel in np.ndindex(result.shape):
        window = steps[0, row : row + 3, column : column + 3]
        result[0, row, column, channel] = (window * filters[channel]).sum() + bias[
            channel
        ]
    return result


def twice_rounded(x, multiplier, shift):
    high = (int(x) * 2 ** max(shift, 0) * multiplier + 2**30) >> 31
    bits = max(-shift, 0)
    return int(np.sign(high)) * ((abs(high) + (1 << bits >> 1)) >> bits)


def test_every_tensor_is_there_raw_or_real(recording):
    (scores,) = Model(classifier()).execute(codes())
    assert_array_equal(recording.tensor("scores"), scores, strict=True)
    assert_array_equal(recording.tensor("scores", dequantize=True), scores * 0.5)
    assert_array_equal(recording.tensor("image"), codes())
    assert recording.backend == "numpy"
    with pytest.raises(ValueError, match="read-only"):
        recording.tensor("conv")[...] = 0


def test_a_chosen_backend_makes_the_recording(recording):
    assert (
        Model(running_sum(), backend="cpu").record(np.ones((1, 2), "f4")).backend
        == "cpu"
    )
    model = Model(classifier(), backend="cpu")
    assert model.record(codes()).backend == "numpy"  # Its integers are the same.
    compiled = model.record(codes(), backend="cpu")
    assert compiled.backend == "cpu"
    for name in ("conv", "twice", "flat", "scores"):
        assert_array_equal(compiled.tensor(name), recording.tensor(name), strict=True)


def test_the_input_is_copied():
    x = codes()
    recording = Model(classifier()).record(x)
    x[...] = 0
    assert_array_equal(recording.tensor("image"), codes())


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda r: r.tensor("score"), "did you mean 'scores'"),
        (lambda r: r.layer(4), "from 0 to 3"),
        (lambda r: r.layer(1.0), "name or number"),
        (lambda r: r.tensor(classifier().outputs[0]), "not of the recorded"),
        (lambda r: Model(classifier()).record(codes(2)), "one sample"),
    ],
)
def test_what_is_not_there_is_named(recording, ask, message):
    with pytest.raises(opsapi.OpsapiError, match=message):
        ask(recording)


def test_the_internals_of_a_layer_give_its_output(recording):
    layer = recording.layer(0)
    assert_array_equal(layer.accumulators, sums(codes(), layer.inputs[1], BIAS))
    assert (layer.accumulators.dtype, layer.clamp) == (np.int32, (-100, 20))
    assert_allclose(layer.multipliers * 2.0 ** (layer.shifts - 31), WEIGHT_SCALES, 1e-6)
    rescaled = np.vectorize(twice_rounded)(
        layer.accumulators,
        layer.multipliers.astype(object),
        layer.shifts.astype(object),
    )
    assert_array_equal(np.clip(rescaled - 100, *layer.clamp), layer.output)


def test_a_sum_past_32_bits_is_shown_as_it_is():
    bias = (2**31 - 1, -(2**31), 0, 0)
    layer = Model(classifier(bias=bias)).record(codes()).layer("conv")
    assert_array_equal(layer.accumulators, sums(codes(), layer.inputs[1], bias))


def test_an_addition_rescales_three_times_and_a_reshape_never(recording):
    first, second, last = recording.layer("twice").rescalings
    assert (first.multipliers, first.shifts) == (2**30, 0)
    assert_array_equal(
        last.accumulators, (first.accumulators + second.accumulators) // 2
    )
    flat = recording.layer("flat")
    assert (flat.rescalings, flat.accumulators, flat.clamp) == ((), None, None)


def test_a_float_multiplier_has_a_ratio_and_no_shift():
    layer = Model(classifier(), arithmetic="xnnpack").record(codes()).layer(0)
    assert (layer.multipliers, layer.shifts, layer.ratios.dtype) == (
        None,
        None,
        "float32",
    )
    rescaled = np.rint(layer.accumulators.astype("float32") * layer.ratios) - 100
    assert_array_equal(np.clip(rescaled, *layer.clamp), layer.output)


def test_a_table_has_a_multiplier_but_no_accumulators():
    net = Network()
    net.output(net.add(w.Quantize(), net.input(X), quantized=(0.2, 0)))
    layer = Model(net).record(codes()).layer(0)
    assert (layer.accumulators, layer.multipliers, layer.shifts) == (None, 2**30, -1)


def test_resuming_changes_what_follows_and_no_more(recording):
    silent = np.full((1, 3, 4, 4), -128, "int8")
    resumed = recording.resume({"twice": silent})
    assert_array_equal(resumed.outputs[0], np.zeros((1, 7)))
    assert_array_equal(resumed.tensor("conv"), recording.tensor("conv"))
    assert recording.outputs[0].any()
    again = resumed.resume({"image": codes(seed=5)})
    assert_array_equal(again.tensor("twice"), silent)
    assert_array_equal(
        again.layer(0).accumulators, sums(codes(seed=5), again.tensor("filters"), BIAS)
    )


def test_weights_can_be_replaced(recording):
    resumed = recording.resume({"filters": np.zeros((4, 3, 3, 3), "int8")})
    assert_array_equal(resumed.layer(0).accumulators[0, 0, 0], BIAS)
    assert resumed.tensor("conv")[0, 0, 0].tolist() == [-99, -100, -100, -96]


def test_a_replacement_that_would_do_nothing_is_refused():
    def reshape(net, x, shape):
        return net.add(w.Reshape(shape=tuple(net.known(shape).tolist())), x)

    net = Network()
    x, step = net.input(floats(2, 3)), net.constant(np.float32(1), name="step")
    shape = net.constant(np.int32([3, 2]), name="shape")
    (y,) = net.node(reshape, x, shape, kind="Reshape", outputs=[None])
    net.output(*net.loop(None, lambda net, v: net.add(ADD, v, step), y, trips=2))
    recording = Model(net).record(np.ones((2, 3), "float32"))
    for change in {"shape": np.int32([2, 3])}, {"step": np.float32(2)}:
        with pytest.raises(ArgumentError, match="built for its value"):
            recording.resume(change)


def test_a_replacement_must_fit(recording):
    with pytest.raises(ArgumentTypeError, match="int8 but got float32"):
        recording.resume({"conv": recording.tensor("conv", dequantize=True)})
    with pytest.raises(ArgumentError, match="has shape"):
        recording.resume({"conv": recording.tensor("flat")})


def test_shapes_that_depend_on_data_are_recorded_and_resumed():
    net = Network()
    kept = net.label(positives(net, net.input(floats(2, 2))), name="kept")
    net.output(net.add(ADD, kept, kept))
    recording = Model(net).record(np.float32([[1, -1], [0, 3]]))
    assert recording.info("kept") == TensorInfo((2,), "float32")
    assert recording.resume({"kept": np.float32([5])}).outputs[0].tolist() == [10]


def test_a_recording_starts_from_a_memorys_state_and_leaves_it():
    model, x = Model(running_sum()), np.float32([[1, 2]])
    memory = model.working_memory()
    model.execute(x, memory=memory)
    assert model.record(x, memory=memory).outputs[0].tolist() == [[12, 24]]
    assert memory.state["sum"].tolist() == model.record(x).outputs[0].tolist()


@pytest.mark.parametrize("position", range(4))
def test_a_layer_runs_alone(recording, position, tmp_path):
    layer = recording.layer(position)
    layer.save(tmp_path / "one.tflite")
    for alone in layer.workload(), layer.model(), opsapi.load(tmp_path / "one.tflite"):
        assert str(alone.arithmetic) == "litert"
        assert_array_equal(alone.execute(*layer.arguments)[0], layer.output)
