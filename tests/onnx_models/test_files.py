"""Files as they are found: old, unordered, in several parts, or damaged."""

import os
from contextlib import suppress

import numpy as np
import onnx
import pytest
from models.onnx_comparison import OnnxComparison
from models.samples import SHARED
from onnx import helper, numpy_helper

import opsapi
from onnx_models.building import DRAWS, Graph, load, parsed
from onnx_models.test_quantized import float_model
from opsapi import ModelError, onnx_backend, workloads

X, WEIGHTS = np.float32([1, 2, 3]), np.float32([4, 5, 6])


def weighted():
    g = Graph()
    g.Relu(g.Mul(g.input(X), WEIGHTS))
    return g.model()


@pytest.mark.skipif(not SHARED.exists(), reason="no ../shared/models")
@pytest.mark.parametrize(
    ("name", "backend"),
    [
        ("basic_pitch", "numpy"),
        ("mnist", "cpu"),
        ("mtcnn_rnet", "cpu"),
        ("shufflenet_v2_int8", "numpy"),
        ("ultraface_rfb320", "numpy"),
    ],
)
def test_published_models_agree_with_the_runtime(name, backend):
    options = {"noise": 0, "pictures": 1, "backends": [backend]}
    findings = list(OnnxComparison(SHARED / f"{name}.onnx", **options).findings())
    assert findings and [finding for finding in findings if not finding.passed] == []


DEFAULTS = """g (float[3] a, float[3] x, float[3] b, int64[?] shape) => (float[] y)
    <float[3] a = {4, 5, 6}, float[3] b = {1, 1, 1}, int64[1] shape = {3}> {
    product = Mul(x, a)
    sum = Add(product, b)
    y = Reshape(sum, shape)
}"""


@pytest.mark.parametrize("backend", ["numpy", "cpu"])
def test_an_initializer_that_is_listed_as_an_input_is_its_default(backend):
    model = load(parsed(DEFAULTS), backend)
    assert [x.name for x in model.inputs] == ["x"]
    assert list(model.optional_inputs) == ["a", "b", "shape"]
    assert model.execute(X, a=X)[0].tolist() == [2, 5, 10]
    assert model.execute(X, b=X)[0].tolist() == [5, 12, 21]
    assert model.execute(X)[0].tolist() == [5, 11, 19]
    feeds = {"shape": np.int64([1, 3]), "x": X, "b": -X}
    assert model.run(feeds)["y"].tolist() == [[3, 8, 15]]


def test_optional_inputs_are_checked_recorded_and_taken_by_the_backend():
    model, prepared = load(parsed(DEFAULTS)), onnx_backend.prepare(parsed(DEFAULTS))
    assert model.record(X, a=X).tensor("product").tolist() == [1, 4, 9]
    assert prepared.run({"a": X, "x": X})["y"].tolist() == [2, 5, 10]
    with pytest.raises(opsapi.ArgumentError, match=r"must have shape \(3,\)"):
        model.execute(X, a=X[:2])
    with pytest.raises(opsapi.ArgumentError, match="optional inputs"):
        model.execute(X, a=X, memory=model.working_memory())


def test_names_need_not_be_utf8():
    data = weighted().SerializeToString().replace(b"x0", b"x\xb5")
    model = opsapi.load(data.replace(b"y0_0", b"\xb2\xe3_0"), backend="numpy")
    assert model.inputs[0].name == r"x\xb5"
    assert model.record(X).tensor(r"\xb2\xe3_0").tolist() == [4, 10, 18]


def test_nodes_may_come_in_any_order():
    model = weighted()
    model.graph.node.reverse()
    assert load(model).execute(X)[0].tolist() == [4, 10, 18]
    model.graph.node[1].input[0] = model.graph.node[0].output[0]
    with pytest.raises(ModelError, match="depends on its own result"):
        load(model)


@pytest.mark.parametrize("where", [[0, 2], [[0], [2]]])
def test_sparse_initializers(where):
    model, values = weighted(), numpy_helper.from_array(WEIGHTS[::2], "c0")
    sparse = helper.make_sparse_tensor(
        values, numpy_helper.from_array(np.int64(where)), [3]
    )
    model.graph.ClearField("initializer")
    model.graph.sparse_initializer.append(sparse)
    assert load(model).execute(X)[0].tolist() == [4, 0, 18]


def test_all_missing_operators_are_named_at_once():
    model = parsed("""g (float[2] x, bool c) => (float[2] y) {
        a = my.Swirl<turns = 2>(x)
        b = RandomNormalLike(a)
        y = If(c) <then_branch = p () => (float[2] u) { u = Sparkle(b) },
                   else_branch = q () => (float[2] v) { v = my.Swirl(b) }>
    }""")
    with pytest.raises(ModelError, match=r"RandomNormalLike, Sparkle, my\.Swirl$"):
        load(model)


@pytest.mark.parametrize("opset", [6, 999])
def test_an_opset_that_may_mean_something_else_is_refused(opset):
    model = weighted()
    model.opset_import[0].version = opset
    with pytest.raises(ModelError, match=f"Mul of opset {opset}"):
        load(model)


def test_custom_operators():
    model = parsed("g (float[3] x) => (float[3] y) { y = my.Times<gain = 2.0>(x) }")
    times = {
        "my.Times": lambda gain: workloads.Activation(
            function="linear", gain=gain, offset=0
        )
    }
    assert load(model, custom=times).execute(X)[0].tolist() == [2, 4, 6]


def with_external(folder, location="weights", **fields):
    model = weighted()
    (tensor,) = model.graph.initializer
    tensor.ClearField("raw_data")
    tensor.data_location = onnx.TensorProto.EXTERNAL
    for key, value in {"location": location, **fields}.items():
        tensor.external_data.add(key=key, value=str(value))
    folder.mkdir(exist_ok=True)
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return folder / "model.onnx"


def test_external_data(tmp_path):
    path = with_external(tmp_path, offset=4, length=12)
    for weights in (WEIGHTS, 2 * WEIGHTS):  # The second is not the first's cache entry.
        (tmp_path / "weights").write_bytes(b"...." + weights.tobytes() + b"....")
        np.testing.assert_array_equal(opsapi.load(path).execute(X)[0], X * weights)
    with pytest.raises(ModelError, match="load the model by its path"):
        opsapi.load(path.read_bytes())


def test_a_model_and_its_data_may_both_be_links_into_a_cache(tmp_path):
    blob, snapshot = with_external(tmp_path / "blobs"), tmp_path / "snapshot"
    (blob.parent / "1234").write_bytes(WEIGHTS.tobytes())
    snapshot.mkdir()
    (snapshot / "model.onnx").symlink_to(blob)
    (snapshot / "weights").symlink_to(blob.parent / "1234")
    model = opsapi.load(snapshot / "model.onnx", backend="numpy")
    assert model.execute(X)[0].tolist() == [4, 10, 18]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"location": "../other"}, "outside"),
        ({"location": "link"}, "outside"),
        ({"location": "up/other"}, "outside"),
        ({"location": "{}/other"}, "outside"),
        ({"location": "absent"}, "is missing"),
        ({"location": "pipe"}, "is missing"),
        ({"offset": 4}, "no 12 bytes at offset 4"),
        ({"offset": -1}, "no 12 bytes"),
        ({"length": 8}, "needs 12 bytes"),
        ({"length": "many"}, "invalid literal"),
    ],
)
def test_bad_external_data_is_refused(tmp_path, fields, message):
    fields = {key: str(value).format(tmp_path) for key, value in fields.items()}
    path = with_external(tmp_path / "model", **fields)
    for file in (tmp_path / "other", path.parent / "weights"):
        file.write_bytes(WEIGHTS.tobytes())
    (path.parent / "link").symlink_to(tmp_path / "other")
    (path.parent / "up").symlink_to(tmp_path)
    os.mkfifo(path.parent / "pipe")
    with pytest.raises(ModelError, match=f"the tensor 'c0': .*{message}"):
        opsapi.load(path)


def test_a_truncated_file_is_refused():
    data = weighted().SerializeToString()
    for length in range(data.rindex(b"B\x04\n\x00") + 6):
        with pytest.raises(ModelError):
            opsapi.load(data[:length])


def test_a_damaged_file_gives_a_result_or_our_error(tmp_path):
    feeds, rng = float_model(tmp_path / "model.onnx"), np.random.default_rng(0)
    data, ran = (tmp_path / "model.onnx").read_bytes(), 0
    for _ in range(8 * DRAWS):
        damaged = bytearray(data)
        damaged[rng.integers(len(data))] = rng.choice([0, 1, 2, 7, 9, 127, 255])
        with suppress(opsapi.OpsapiError):
            ran += len(opsapi.load(damaged, backend="numpy").execute(*feeds.values()))
    assert 0 < ran < 8 * DRAWS


def test_the_standard_backend_refuses_a_path():
    with pytest.raises(opsapi.ArgumentTypeError, match="needs a ModelProto"):
        onnx_backend.prepare("model.onnx")
