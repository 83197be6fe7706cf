"""`Model.save`: real models, open dimensions, and files that must not be harmed."""

import numpy as np
import pytest
from models.samples import SHARED, photos, sample

import opsapi
from opsapi import ArgumentError, ModelError, TensorInfo, workloads
from opsapi.network import Port, Source
from saving import assert_agree, operators_in, theirs

NAMES = [
    path.name
    for path in sorted(SHARED.glob("*.*"))
    if path.suffix in (".tflite", ".onnx")
]
shared = pytest.mark.skipif(not NAMES, reason="needs ../shared/models")


def pooling(rank=2):
    net, kind = opsapi.Network(), getattr(workloads, f"Pooling{rank}d")
    x = net.input(TensorInfo((1, *[2] * rank, 3), "float32"), name="x")
    net.output(net.add(kind(operation="max", size=2, stride=1, layout="NHWC"), x))
    return opsapi.Model(net, backend="numpy")


@pytest.mark.parametrize("name", NAMES)
def test_a_real_model_written_anew_runs_alike(name, tmp_path):
    model = opsapi.load(SHARED / name, backend="numpy", arithmetic="litert")
    model.save(
        path := tmp_path / "model.tflite", shapes=[x.shape for x in model.inputs]
    )
    again = opsapi.load(path, backend="numpy")
    assert (again.inputs, again.outputs) == (model.inputs, model.outputs)
    assert operators_in(path).count("TRANSPOSE") < 20
    rng = np.random.default_rng(0)
    inputs = [sample(x, x.shape, rng, photos()[0]) for x in model.inputs]
    expected = model.execute(*inputs)
    results = theirs("litert", path.read_bytes(), inputs, len(expected))
    assert_agree(results, expected, tolerance=1e-4)
    assert_agree(again.execute(*inputs), expected, tolerance=1e-4)


@shared
def test_a_tflite_is_saved_as_it_was_read_if_its_integers_stay(tmp_path):
    source, path = SHARED / "mlperf_kws_int8.tflite", tmp_path / "model.tflite"
    with pytest.raises(ModelError, match=r"\(Convolution2d\).*'xnnpack' rounds"):
        opsapi.load(source, arithmetic="xnnpack").save(path)
    assert not path.exists()
    opsapi.load(source).save(path)
    assert path.read_bytes() == source.read_bytes()


def test_open_dimensions_need_shapes(tmp_path):
    port = Port(TensorInfo((1, 1), "float32", name="x"), (None, None))

    def build(net, x):
        return net.add(workloads.Reshape(shape=(x.shape[1], -1)), x)

    source = Source(inputs=(port,), outputs=(port,), build=build, arithmetic="litert")
    model, path = opsapi.Model(source), tmp_path / "model.tflite"
    with pytest.raises(ArgumentError, match=r"'x' has the open shape \(\?, \?\)"):
        model.save(path)
    model.save(path, shapes=[(2, 5)])
    assert opsapi.load(path).outputs[0].shape == (5, 2)


def test_an_open_first_dimension_is_not_saved_as_a_batch_if_it_is_time(tmp_path):
    port, path = Port(TensorInfo((1, 2), "float32"), (None, 2)), tmp_path / "m.tflite"

    def summing(axis):
        def build(net, x):
            return net.add(workloads.Cumulative(operation="sum", axis=axis), x)

        ends = {"inputs": (port,), "outputs": (port,)}
        return opsapi.Model(Source(**ends, build=build, arithmetic="litert"))

    summing(axis=1).save(path)
    assert opsapi.load(path).inputs[0].shape == (1, 2)
    with pytest.raises(ArgumentError, match=r"open shape \(\?, 2\); pass shapes="):
        summing(axis=0).save(path)


def test_a_failure_leaves_the_old_file(tmp_path):
    (path := tmp_path / "model.tflite").write_bytes(b"precious")
    with pytest.raises(ModelError, match="Pooling3d"):
        pooling(3).save(path)
    with pytest.raises(ArgumentError, match="fixed shapes"):
        pooling().save(path, shapes=[(4, 2, 2, 3)])
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"precious"]


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("absent/model.tflite", "No such file"),
        ("", "directory"),
        ("a.onnx", "not .onnx"),
    ],
)
def test_bad_paths(name, words, tmp_path):
    with pytest.raises(opsapi.OpsapiError, match=words):
        pooling().save(tmp_path / name)
    assert not list(tmp_path.iterdir())
