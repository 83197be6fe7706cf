"""Faults are planted in an independent implementation, and must be found."""

import os
from functools import cache

import numpy as np
import pytest
from differential import runtimes
from helpers import ROOT

import opsapi
from diagnosis import board, small
from opsapi import workloads
from opsapi.analysis.diagnosis.rules import Truncation

SHARED = ROOT.parent / "shared" / "models"
REAL = ["mlperf_kws_int8", "mlperf_resnet8_int8", "mlperf_vww_int8"]
SEEDS = range(int(os.environ.get("OPSAPI_TEST_SEEDS", 1)))
# These seldom change a value of the real models, whose ReLUs clamp where int8 does.
SELDOM = {"no activation", "double rounding", "ties up in the shift"}


def path_of(name):
    if not (path := SHARED / f"{name}.tflite").exists():
        pytest.skip(f"{path.name} is not at hand")
    return path


@cache
def subject(name):
    if name == "built":
        return small.board(), small.model(small.board())
    return board.read(path_of(name)), opsapi.load(path_of(name), backend="numpy")


def planted(name, fault, seed):
    """Choose a layer in which the fault changes a value, on one of a few inputs."""
    device, _ = subject(name)
    rng = np.random.default_rng([seed, *fault.encode()])
    for _ in range(200 if name == "built" else 1 if fault in SELDOM else 5):
        x = small.sample(device, rng)
        clean = device.run(x)
        for k in rng.permutation(len(device.layers)).tolist():
            right = clean[device.layers[k].output]
            if np.any(device.compute(k, clean, fault) != right):
                return x, k
    return None


def causes(explanations, layer=None):
    return {e.cause for e in explanations if layer is None or e.layers == (layer,)}


@pytest.mark.parametrize("name", ["built", *REAL])
def test_a_clean_dump_reports_nothing(name):
    device, model = subject(name)
    x = small.sample(device)
    found = opsapi.diagnose(model, x, device.run(x))
    assert found.departures == found.explanations == found.notes == ()
    assert found.profile == model.arithmetic and "litert" in found.profiles
    assert str(found).startswith("No difference from 'litert'")


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("fault", board.FAULTS)
@pytest.mark.parametrize("name", ["built", *REAL])
def test_a_planted_fault_is_found(name, fault, seed):
    device, model = subject(name)
    if not (case := planted(name, fault, seed)):
        assert name != "built" and fault in SELDOM | {"weights transposed"}
        pytest.skip("it changes no value of this model")
    x, layer = case
    found = opsapi.diagnose(model, x, device.run(x, {layer: fault}))
    assert [(d.layer, d.suspects) for d in found.departures] == [(layer, (layer,))]
    assert board.FAULTS[fault] in causes(found.explanations, layer)
    assert all(explanation.whole for explanation in found.explanations)


@pytest.mark.parametrize(
    ("fault", "layer"),
    [("padding with 0", 2), ("no saturation", 3)],
)
@pytest.mark.parametrize("kept", ["scores", "some layers", "first values"])
def test_a_partial_dump_leads_to_an_earlier_layer(kept, fault, layer):
    device, model = subject("built")
    x = small.sample(device)
    values = device.run(x, {layer: fault})
    outputs = [each.output for each in device.layers]
    dump = {
        "scores": values[outputs[-1]],
        "some layers": {k: values[k] for k in (outputs[0], outputs[5])},
        "first values": {k: values[k].ravel()[:8] for k in outputs},
    }[kept]
    found = opsapi.diagnose(model, x, dump)
    (first,) = found.departures
    assert layer in first.suspects and first.searched and not first.too_small
    assert causes(found.explanations, layer) == {board.FAULTS[fault]}
    assert "may lie here or earlier" in str(found)


def test_a_fault_of_a_kernel_is_found_in_all_its_layers():
    device, model = subject("built")
    x = small.sample(device)
    values = device.run(x, dict.fromkeys((0, 2, 4), "one scale"))
    for dump in values, values[device.layers[-1].output]:
        (explanation,) = opsapi.diagnose(model, x, dump).explanations
        assert explanation.scope == "every Convolution2d"
        assert explanation.layers == (0, 2, 4)


def test_one_fault_hides_no_later_one():
    device, model = subject("built")
    x = small.sample(device)
    found = opsapi.diagnose(model, x, device.run(x, {1: "no bias", 4: "one scale"}))
    assert [(d.layer, causes(d.explanations)) for d in found.departures] == [
        (1, {"missing bias"}),
        (4, {"per-tensor scale"}),
    ]
    assert not found.explanations[0].whole and found.profile is None
    assert "reproduces this tensor exactly" in str(found)


def test_no_cause_is_named_that_misses_by_one_value():
    device, model = subject("built")
    x = small.sample(device)
    values = device.run(x, {2: "no bias"})
    tensor = device.layers[2].output
    values[tensor][0, 3, 3, 7] ^= 1
    found = opsapi.diagnose(model, x, {k: v for k, v in values.items() if k <= tensor})
    assert (found.first.layer, found.explanations, found.profiles) == (2, (), ())
    assert "No explanation that was tried" in str(found)


def test_a_cause_must_also_fit_the_later_values():
    device, model = subject("built")
    x = small.sample(device)
    values = device.run(x, {0: "no bias", 4: "one scale"})
    found = opsapi.diagnose(model, x, {k: v.ravel()[:30] for k, v in values.items()})
    assert [(d.layer, d.explanations) for d in found.departures] == [(0, ())]


def test_a_few_values_are_too_few():
    device, model = subject("built")
    x = small.sample(device)
    scores = device.run(x, {7: "no output zero point"})[device.layers[7].output]
    found = opsapi.diagnose(model, x, {"output": scores[0, :2]}, effort=0.01)
    assert found.first.too_small and not found.first.searched
    assert "too small to tell" in str(found) and "limit of work" in str(found)


def test_the_derived_profile_gives_the_boards_values():
    device, model = subject("built")
    x = small.sample(device)
    values = device.run(x, {0: "truncation", 2: "16 bits, saturated"})
    found = opsapi.diagnose(model, x, values)
    assert found.profiles == ()
    for backend in "numpy", "cpu":
        like = small.model(device, arithmetic=found.profile, backend=backend)
        np.testing.assert_array_equal(like.execute(x)[0], values[max(values)])


def test_a_fault_is_found_on_a_board_that_also_rounds_otherwise():
    device, _ = subject("built")
    other = opsapi.Arithmetic.named("litert").derive(convolution=Truncation())
    model, x = small.model(device, arithmetic=other), small.sample(device)
    values = device.run(x, {0: "no bias"})
    found = opsapi.diagnose(model, x, {k: values[k] for k in (0, 3)})
    assert causes(found.explanations) == {"missing bias"}
    assert "rounds as under 'litert'" in str(list(map(str, found.explanations)))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda x: (x.astype(np.int16) + 128).astype(np.int8), "signedness"),
        (lambda x: x[..., ::-1], "layout"),
        (lambda x: x.transpose(0, 3, 1, 2).reshape(x.shape), "layout"),
        (lambda x: np.minimum(x.astype(np.int16) + 21, 127), "zero point"),
    ],
)
def test_the_input_is_checked_first(change, cause):
    device, model = subject("built")
    x = small.sample(device)
    values = device.run(change(x))
    found = opsapi.diagnose(model, x, values)
    assert [(d.kind, causes(d.explanations)) for d in found.departures] == [
        ("input", {cause})
    ]
    assert opsapi.diagnose(model, None, values).departures == ()
    found = opsapi.diagnose(model, x, {3: values[3]})
    assert found.first.input_unchecked
    assert {e.cause for e in found.explanations if not e.layers} == {cause}


def test_other_weights_are_reported():
    device, model = subject("built")
    x = small.sample(device)
    found = opsapi.diagnose(model, x, {1: -device.tensors[1].data})
    assert [(d.kind, d.tensor) for d in found.departures] == [("constant", 1)]


@pytest.mark.parametrize(
    ("stored", "cause"),
    [
        (lambda y: y.view(np.uint8), "signedness"),
        (lambda y: y.transpose(0, 3, 1, 2) if y.ndim == 4 else y, "layout"),
    ],
)
def test_a_board_that_stores_all_otherwise_is_still_diagnosed(stored, cause):
    device, model = subject("built")
    x = small.sample(device)
    dump = {k: stored(y) for k, y in device.run(x, {2: "no bias"}).items()}
    found = opsapi.diagnose(model, x, dump)
    assert [(d.layer, causes(d.explanations)) for d in found.departures] == [
        (None, {cause}),
        (2, {"missing bias"}),
    ]


def test_a_fault_in_every_layer_is_not_taken_for_another_storage():
    device, model = subject("mlperf_kws_int8")
    x = small.sample(device)
    values = device.run(x, dict.fromkeys(range(9), "no output zero point"))
    found = opsapi.diagnose(model, x, values)
    assert found.notes == () and "zero point" in causes(found.explanations)


def test_a_tensor_that_was_overwritten_blames_no_later_layer():
    device, model = subject("built")
    x = small.sample(device)
    values = device.run(x)
    found = opsapi.diagnose(model, x, values | {6: values[10]})
    assert [d.layer for d in found.departures] == [1]
    assert "values of tensor 10" in found.first.where[-1]
    assert "how and when they are dumped" in found.notes[0]


@pytest.mark.parametrize(
    ("cells", "where"),
    [
        (np.s_[:, 0], "at the borders"),
        (np.s_[..., 5], "only in channel 5"),
        (np.s_[..., 16:], "the last 3 of 19 channels"),
        (np.s_[:, 5, 4, 8:], "the last 11 of 570 values"),
        (np.s_[:, 2, 2, 2], None),
    ],
)
def test_it_says_where_the_differences_lie(cells, where):
    device, model = subject("built")
    x = small.sample(device)
    y = device.run(x)[9]
    y[cells] ^= 1
    said = opsapi.diagnose(model, x, {9: y}, effort=0.01).first.where
    assert where in " ".join(said) if where else said == ()


@pytest.mark.parametrize("whole", [True, False], ids=["layers", "scores"])
@pytest.mark.parametrize(
    ("name", "runtime"), [("mlperf_kws_int8", "xnnpack"), ("mlperf_ad01_int8", "tflm")]
)
def test_a_real_runtime_is_recognized(name, runtime, whole):
    if reason := runtimes.missing(runtime):
        pytest.skip(reason)
    device, model = subject(name)
    data, inner = path_of(name).read_bytes(), [each.output for each in device.layers]
    for seed in range(50):  # On some inputs, the runtimes agree.
        x = small.sample(device, seed)
        ((scores, tensors),) = runtimes.trace(runtime, data, [[x]], [0], inner * whole)
        if np.any(scores[0] != device.run(x)[inner[-1]]):
            break
    found = opsapi.diagnose(model, x, tensors or scores, effort=0.01)
    assert runtime in found.profiles and "litert" not in found.profiles
    assert any(f"follows the profile {runtime!r}" in e.text for e in found.explanations)
    like = opsapi.load(data, backend="numpy", arithmetic=found.profile)
    np.testing.assert_array_equal(like.execute(x)[0], scores[0])


def coded(shape, dtype, scale, zero_point=0):
    return opsapi.TensorInfo(shape, dtype, scale=scale, zero_point=zero_point)


def weights(*values):
    return opsapi.Constant(np.int8([values]), scale=1)


BLOCKS = workloads.SpaceToBatchNd(block_shape=(2,), padding=((1, 1),), layout="NHWC")
MAXIMA = workloads.Pooling2d(operation="max", size=(1, 2), stride=2, layout="NHWC")
KNOWN = {
    "pairs of products": (
        (workloads.FullyConnected(), weights(127, 127, 100)),
        (coded((1, 3), "uint8", 1, 5), coded((1, 1), "uint8", 512)),
        ([255, 255, 10], [round((32767 + 1000 - 5 * 354) / 512)]),
    ),
    "to 32 bits": (
        (workloads.FullyConnected(), weights(*[127] * 1024)),
        (coded((1, 1024), "int16", 1), coded((1, 1), "int16", 2**18)),
        ([32767] * 1024, [-128]),
    ),
    "pads SPACE_TO_BATCH_ND": (
        (BLOCKS,),
        (coded((1, 4, 1), "int8", 1, -5), coded((2, 3, 1), "int8", 1, -5)),
        ([1, 2, 3, 4], [0, 2, 4, 1, 3, 0]),
    ),
    "keeps the input's codes": (
        (MAXIMA,),
        (coded((1, 1, 4, 1), "int8", 1), coded((1, 1, 2, 1), "int8", 3, 7)),
        ([10, 20, 90, 40], [20, 90]),
    ),
}


@pytest.mark.parametrize("words", KNOWN)
def test_a_runtimes_known_fault(words):
    (descriptor, *constants), (source, target), (x, theirs) = KNOWN[words]
    net = opsapi.Network()
    net.output(net.add(descriptor, net.input(source), *constants, outputs=target))
    x = np.array(x, source.dtype).reshape(source.shape)
    found = opsapi.diagnose(net, x, theirs)
    assert any(words in explanation.text for explanation in found.explanations)
