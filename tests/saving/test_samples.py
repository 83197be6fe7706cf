"""The forms that calibration samples take, bad ones, the command and the demo."""

import json
import tracemalloc

import numpy as np
import pytest
from PIL import Image

import opsapi
from opsapi import TensorInfo, workloads
from opsapi.cli import main
from opsapi.network import Port, Source

STACK = np.random.default_rng(0).normal(size=(6, 4, 4, 3)).astype("float32")


def model_of(*shapes):
    net = opsapi.Network()
    x, *others = (
        net.input(TensorInfo(s, "float32"), name=n)
        for s, n in zip(shapes, "ab", strict=False)
    )
    add = workloads.ElementwiseBinary(operation="add")
    net.output(net.add(add, x, *others or [x], name="sum"))
    return opsapi.Model(net, backend="numpy")


def ends(model, samples):
    q = opsapi.quantize(model, samples, input_type="int8", output_type="int8")
    return q.inputs, q.outputs


def refilled():
    buffer = np.empty_like(STACK[:1])
    for x in STACK:
        buffer[...] = x
        yield buffer


FORMS = {
    "singles": lambda: iter(STACK),
    "with their batch axis": lambda: STACK[:, None],
    "batches": lambda: [STACK[:4], STACK[4:]],
    "a tuple": lambda: tuple(STACK),
    "lists of inputs": lambda: ([x[None]] for x in STACK),
    "by name": lambda: {"a": STACK},
    "float64": lambda: np.float64(STACK),
    "one buffer": refilled,
}


@pytest.mark.parametrize("form", FORMS)
def test_forms_of_samples(form):
    model = model_of((1, 4, 4, 3))
    assert ends(model, FORMS[form]()) == ends(model, STACK)


def test_several_inputs_and_a_fixed_batch():
    model, others = model_of((2, 4, 4, 3), (3,)), 5 * STACK[:3, 0, 0]
    expected = ends(model, (STACK, others))
    assert expected[0][1].scale == pytest.approx(np.ptp(others) / 255)
    assert ends(model, zip(np.split(STACK, 3), others, strict=True)) == expected
    assert ends(model, {"b": others, "a": STACK}) == expected
    with pytest.raises(opsapi.ArgumentError, match=r"hold \[2, 3\] samples"):
        ends(model, (STACK, others[:2]))


@pytest.mark.parametrize(("axis", "shape"), [(1, (1, 8)), (0, (36, 8))])
def test_an_open_first_dimension_is_a_batch_only_if_its_rows_stay_apart(axis, shape):
    port = Port(TensorInfo((1, 8), "float32", name="x"), (None, 8))

    def build(net, x):
        return net.add(workloads.Softmax(axis=axis), x)

    source = Source(inputs=(port,), outputs=(port,), build=build, arithmetic="litert")
    model, x = opsapi.Model(source, backend="numpy"), STACK.reshape(36, 8)
    q = opsapi.quantize(model, [x, -x])
    assert q.inputs[0].shape == shape
    assert np.allclose(*q.execute(x), *model.execute(x), atol=0.02)
    if not axis:
        with pytest.raises(opsapi.ArgumentError, match="give whole sequences"):
            opsapi.quantize(model, iter(x))


@pytest.mark.parametrize(
    ("samples", "words"),
    [
        ([], "no samples"),
        (STACK[:0], "no samples"),
        (None, "an iterable"),
        ("folder", "an iterable"),
        ([STACK[0], STACK[1] * np.nan], "sample 1: the input 'a' holds NaN"),
        (np.float64(STACK) * 1e300, "infinity"),
        (STACK[..., :2], r"shape \(1, 4, 4, 3\).*got \(6, 4, 4, 2\)"),
        (np.uint8(STACK > 0), "must be float32 but got uint8"),
        ([(STACK[0], 7)], "no labels"),
        (["cat.png"], "must have shape"),
        ({"x": STACK}, r"the inputs are \['a'\]"),
    ],
)
def test_bad_samples(samples, words):
    with pytest.raises(opsapi.OpsapiError, match=words):
        opsapi.quantize(model_of((1, 4, 4, 3)), samples)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"activations": "uint8"}, "activations"),
        ({"percentile": 0.999}, "over 50"),
        ({"input_type": "int16"}, "input_type"),
        ({"keep_float": "sun"}, "did you mean 'sum'"),
        ({"keep_float": "sum"}, "no layer left"),
    ],
)
def test_bad_options(options, words):
    with pytest.raises(opsapi.ArgumentError, match=words):
        opsapi.quantize(model_of((1, 4, 4, 3)), STACK, **options)


def test_memory_does_not_grow_with_the_samples():
    model, peaks = model_of((1, 10_000)), []
    for count in 2, 2, 100:
        samples = (np.full(10_000, k, "float32") for k in range(count))
        tracemalloc.start()
        opsapi.quantize(model, samples, percentile=99)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < peaks[1] + 10 * 40_000


def test_the_command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    model_of((1, 4, 4, 3)).save("float.tflite")
    np.save("samples.npy", STACK)
    (tmp_path / "photos").mkdir()
    for name, colour in ("a", "black"), ("b", "white"):
        Image.new("RGB", (9, 9), colour).save(f"photos/{name}.png")
    start = ["quantize", "float.tflite", "-o", "out.tflite", "--input-type", "uint8"]
    assert main([*start, "samples.npy", "--limit", "4", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["samples"] == 4
    assert (
        main([*start, "photos", "--mean", "0", "--std", "255", "--layout", "NHWC"]) == 0
    )
    (x,) = opsapi.load("out.tflite").inputs
    assert (x.dtype, x.scale, x.zero_point) == ("uint8", np.float32(1 / 255), 0)
    assert main([*start, "photos"]) == 1
    assert main(["quantize", "float.tflite", "samples.npy", "-o", "float.tflite"]) == 1
    assert "would destroy" in capsys.readouterr().err


def test_one_sample_needs_no_stacking(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    model_of((2, 4, 4, 3), (3,)).save("m.tflite")
    np.savez("x.npz", a=STACK[:2], b=STACK[0, 0, 0])
    assert main(["quantize", "m.tflite", "x.npz", "-o", "q.tflite"]) == 0
    assert "calibrated on 1 samples" in capsys.readouterr().out


def test_quantizing_the_digits_network_costs_under_a_point():
    pytest.importorskip("sklearn")
    from examples import digits

    (samples, _), (images, labels) = digits.split()
    model = opsapi.load(digits.FLOAT, backend="numpy")
    models = model, opsapi.quantize(model, samples[:100]), opsapi.load(digits.INT8)
    before, *after = (digits.accuracy(*m.execute(images), labels) for m in models)
    assert before > 98
    assert min(after) > before - 1


def test_the_demo_runs_a_model_of_ones_own(tmp_path, monkeypatch, capsys):
    pytest.importorskip("sklearn")
    from examples import demo

    monkeypatch.setattr(opsapi, "available_backends", lambda: ["cpu", "numpy"])
    model_of((1, 3)).save(path := tmp_path / "model.tflite")
    assert demo.main([str(path)]) == 0
    assert capsys.readouterr().out.count("identical") == 2
    assert demo.main([str(tmp_path / "absent.tflite")]) == 1


def test_a_mask_on_samples_is_never_dropped():
    model, masked = model_of((1, 4, 4, 3)), np.ma.masked_less(STACK, 0)
    with pytest.raises(opsapi.ArgumentTypeError, match="mask"):
        opsapi.quantize(model, masked)
    with pytest.raises(opsapi.ArgumentTypeError, match="mask"):
        opsapi.compare(model, model, masked)
