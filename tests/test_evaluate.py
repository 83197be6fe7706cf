"""Accuracy over data sets. The models here pass their input on as their scores."""

import multiprocessing
import os
import signal
import tracemalloc
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

import opsapi
from opsapi import Model, Network, OpsapiError, Preprocessing, TensorInfo, workloads
from opsapi.cli import main

RNG = np.random.default_rng(0)
X = RNG.integers(-4, 4, (300, 12), np.int8)  # So few levels make many ties.
Y = RNG.integers(0, 12, 300)


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def passing(shape=(1, 12), dtype="int8", **quantization):
    net = Network()
    x = net.input(TensorInfo(shape, dtype, **quantization), name="x")
    net.output(net.add(workloads.Reshape(shape=(1, int(np.prod(shape)))), x))
    return Model(net, backend="numpy")


def colours(dtype="uint8"):
    """Classify an image as red, green or blue."""
    net = Network()
    x = net.input(TensorInfo((1, 6, 5, 3), dtype))
    net.output(
        net.add(workloads.Reduce(operation="max", axes=(1, 2), keep_dims=False), x)
    )
    return Model(net, backend="numpy")


def folder(tmp_path, names):
    """Make three images of each colour, and a green one among the reds."""
    for channel, name in enumerate(names):
        (tmp_path / "set" / name).mkdir(parents=True)
        for k in range(3):
            colour = tuple(200 * (c == channel) for c in range(3))
            Image.new("RGB", (9 + k, 7), colour).save(f"set/{name}/{k}.png")
    Image.new("RGB", (9, 9), (0, 99, 0)).save(f"set/{names[0]}/green.bmp")
    return "set"


def test_accuracy_and_ties_match_their_definition():
    ranks = [
        sorted(range(12), key=lambda k: (-x[k], k)).index(y)
        for x, y in zip(X, Y, strict=True)
    ]
    leaders = [np.flatnonzero(x == x.max()).tolist() for x in X]
    result = opsapi.evaluate(passing(scale=1), (X, Y), batch_size=7)
    assert (result.samples, result.top1) == (300, ranks.count(0) / 300)
    assert result.top5 == sum(rank < 5 for rank in ranks) / 300
    (score,) = result.scores
    assert score.tied == sum(len(ks) > 1 for ks in leaders)
    alone = sum(ks == [y] for ks, y in zip(leaders, Y, strict=True))
    among = sum(y in ks for ks, y in zip(leaders, Y, strict=True))
    assert score.top1_range == (alone / 300, among / 300)
    assert "lowest number" in str(result)


def reusing():
    x = np.empty(12, np.int8)
    for x[:], y in zip(X, Y, strict=True):
        yield x, y


def saved(save, *arrays, **named):
    save("set.npz", *arrays, **named)
    return "set.npz"


FORMS = {
    "npz": lambda: saved(np.savez, images=X, labels=Y),
    "compressed": lambda: saved(np.savez_compressed, X, Y[:, None]),
    "by columns": lambda: saved(np.savez, y=Y, x=np.asfortranarray(X)),
    "keras": lambda: saved(np.savez, x_train=X[:9], y_train=Y[:9], x_test=X, y_test=Y),
    "with more": lambda: saved(np.savez, X=X, Y=Y, names=np.array(["a", None])),
    "dict": lambda: {"x": X[:, None], "labels": np.eye(12)[Y]},
    "pairs": lambda: list(zip(X, Y.tolist(), strict=True)),
    "one array refilled": reusing,
    "batches": lambda: ([X[k : k + 23], Y[k : k + 23]] for k in range(0, 300, 23)),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_data_gives_one_result(form):
    model = passing()
    assert opsapi.evaluate(model, FORMS[form](), batch_size=64) == opsapi.evaluate(
        model, (X, Y)
    )


def test_nan_is_never_right():
    x = np.float32([[np.nan, 0, 1], [0, 0, 1], [np.nan] * 3])
    (score,) = opsapi.evaluate(passing((1, 3), "float32"), (x, [0, 2, 0])).scores
    assert (score.top1_count, score.top5_count, score.invalid) == (1, 1, 2)


@pytest.mark.parametrize(
    ("names", "labels"),
    [
        (["a", "b", "c"], None),
        (["0", "1", "02"], None),
        (
            ["Dark_red", "n01234567", "navy"],
            ["dark red", "n01234567 lime", "blue, navy"],
        ),
    ],
)
def test_subfolders_are_classes(names, labels, tmp_path):
    result = opsapi.evaluate(
        colours(), folder(tmp_path, names), labels=labels, batch_size=4
    )
    assert (result.samples, result.top1, result.top5) == (10, 0.9, 1)
    assert result.preprocessing == ["resized to 6x5 (bilinear), RGB pixels as they are"]


def test_unreadable_samples_are_counted(tmp_path):
    data = folder(tmp_path, "abc")
    (tmp_path / "set/b/1.png").write_bytes(b"")
    (tmp_path / "set/c/gone.png").symlink_to("nowhere")
    (tmp_path / "set/a/.DS_Store").touch()
    Image.new("RGB", (5, 6)).save("set/stray.png")
    result = opsapi.evaluate(colours(), data, batch_size=1)
    assert [sample for sample, _ in result.unreadable] == [
        "stray.png",
        "b/1.png",
        "c/gone.png",
    ]
    assert (result.samples, result.top1) == (9, 8 / 9)
    assert "3 unreadable" in str(result) and "b/1.png" in str(result)


def test_preprocessing_is_steps_or_a_function(tmp_path):
    def inverted(image):
        return -np.float32(image.resize((5, 6)))

    model, data = colours("float32"), folder(tmp_path, "abc")
    with pytest.raises(OpsapiError, match=r"^input .* needs --mean"):
        opsapi.evaluate(model, data)
    result = opsapi.evaluate(
        model, data, preprocess=Preprocessing(resize=7, mean=1, std=2, bgr=True)
    )
    assert result.top1 == 0.3
    assert "shorter side (bilinear), central 6x5 kept, BGR (pixel - 1) / 2" in str(
        result
    )
    result = opsapi.evaluate(model, data, preprocess=inverted)
    assert result.top1 == 0.1 and "the function inverted" in str(result)


def test_disagreements_are_listed():
    real = X * np.float32(0.3)
    floats, coarse = passing(dtype="float32"), passing(scale=1)
    codes = np.sign(real) * np.floor(abs(real) + 0.5)
    expected = [
        (k, Y[k], real[k].argmax(), codes[k].argmax())
        for k in range(300)
        if real[k].argmax() != codes[k].argmax()
    ]
    assert expected
    assert opsapi.evaluate(floats, (real, Y), against=coarse).disagreements == expected
    swapped = opsapi.evaluate(coarse, real, against=floats, convert=True)
    assert swapped.disagreements == [(k, None, b, a) for k, _, a, b in expected]
    assert swapped.top1 is None


def test_a_class_count_that_differs_needs_an_offset(tmp_path):
    model, y = passing((1, 1001)), np.int64([999, 0, 5, 7, 8, 9])
    x = np.eye(1001, dtype=np.int8)[y + 1]
    names = [f"class {k}" for k in range(1000)]
    for data, labels in [
        ((x[1:], y[1:]), names),
        ((x, y), None),
        (zip(x, y, strict=True), None),
    ]:
        with pytest.raises(OpsapiError, match=r"1000 classes.* 1001.*--label-offset 1"):
            opsapi.evaluate(model, data, labels=labels)
    with pytest.raises(OpsapiError, match="the label plus 1"):
        opsapi.evaluate(model, (x[1:], y[1:]))
    assert opsapi.evaluate(model, (x, y), labels=names, label_offset=1).top1 == 1
    assert opsapi.evaluate(model, (x, y), label_offset=0).top1 == 0
    with pytest.raises(OpsapiError, match=r"folder has 2 classes.* 3"):
        opsapi.evaluate(colours(), folder(tmp_path, "ab"))


def test_a_label_list_says_nothing_of_how_the_data_counts():
    model, y = passing(), np.int64([2, 3, 4, 5, 6, 7])
    x, names = np.eye(12, dtype=np.int8)[y], list("abcdefghijkl")
    for offset in (1, -1):
        with pytest.raises(OpsapiError, match=f"use --label-offset {offset} if"):
            opsapi.evaluate(model, (x, y - offset), labels=names)
        found = opsapi.evaluate(
            model, (x, y - offset), labels=names, label_offset=offset
        )
        assert (found.top1, found.names) == (1, names)
    with pytest.raises(OpsapiError, match="--label-offset 0 with no label list"):
        opsapi.evaluate(model, (x, y), labels=["background", *names], label_offset=-1)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ((X, Y + 1), {}, "label 12 is none of the model's 12"),
        ((X, Y[1:]), {}, "one length"),
        ((X, Y / 7), {}, "class number"),
        ((X, Y.astype(str)), {}, "class number"),
        ((X.view(np.uint8), Y), {"convert": True}, "uint8 does not fit"),
        ((X[:, 1:], Y), {}, "shape"),
        ([(X[0], 1), X[1]], {}, "others have none"),
        ([(X[0, 1:], 1)], {}, "no sample could be read; the first is 0: shape"),
        ([], {}, "no samples"),
        (7, {}, "must be a folder"),
        (X, {"labels": Y}, "names of the classes"),
        (X, {"against": "xnpack"}, "no file, arithmetic"),
        (X, {"scores": "y"}, "choose among"),
        (X, {"batch_size": 0}, "at least 1"),
    ],
)
def test_mistakes_are_named(data, options, message):
    with pytest.raises(OpsapiError, match=message):
        opsapi.evaluate(passing(scale=1), data, **options)


def test_a_list_of_stacks_and_a_bar():
    expected = opsapi.evaluate(passing(), (X, Y)).top1
    assert opsapi.evaluate(passing(), [X, Y], progress=True).top1 == expected


@pytest.mark.parametrize(
    "call",
    [
        lambda model: opsapi.evaluate(model, "gone/x.npz"),
        lambda model: opsapi.evaluate(model, (X, Y), labels="gone/x.txt"),
        lambda model: opsapi.diagnose(model, X[:1], "gone/x.log"),
        lambda model: opsapi.compare(model, "tflm", X[:1]).save_html("gone/x.html"),
        lambda model: model.record(X[:1]).export_c("gone/x.h"),
        lambda model: model.save("gone/x.tflite"),
    ],
)
def test_a_missing_file_is_one_of_our_errors(call):
    with pytest.raises(opsapi.FileError, match=r"^gone/x\.\w+: No such") as caught:
        call(passing())
    assert isinstance(caught.value, FileNotFoundError)


def test_memory_is_flat():
    model, y = passing((1, 4096)), np.zeros(4096, int)
    np.savez("set.npz", x=np.zeros((4096, 4096), np.int8), y=y)
    for data in ("set.npz", ((np.zeros(4096, np.int8), 0) for _ in range(2048))):
        tracemalloc.start()
        assert opsapi.evaluate(model, data, batch_size=16, workers=2).top1 == 1
        assert tracemalloc.get_traced_memory()[1] < 2 << 20
        tracemalloc.stop()


def test_executors_give_the_serial_result():
    model, done = passing(scale=1), []
    options = {"against": passing(scale=3), "batch_size": 50}
    serial = opsapi.evaluate(
        model, (X, Y), **options, progress=lambda *n: done.append(n)
    )
    assert done == [(n, 300) for n in range(50, 301, 50)]
    spawn = multiprocessing.get_context("spawn")
    for executor in (ThreadPoolExecutor(3), ProcessPoolExecutor(1, spawn)):
        with executor:
            assert (
                opsapi.evaluate(model, (X, Y), **options, executor=executor) == serial
            )


def test_dask_gives_the_serial_result_when_a_worker_is_killed():
    distributed = pytest.importorskip("distributed")
    model, options = passing(scale=1), {"against": passing(scale=3), "batch_size": 10}
    serial = opsapi.evaluate(model, (X, Y), **options)
    local = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **local) as cluster,
        distributed.Client(cluster) as client,
    ):
        options["executor"] = client.get_executor()
        assert opsapi.evaluate(model, (X, Y), **options) == serial
        victims = list(client.run(os.getpid).values())[:1]

        def kill(done, total):
            if done == 100:
                os.kill(victims.pop(), signal.SIGKILL)

        assert opsapi.evaluate(model, (X, Y), **options, progress=kill) == serial
        assert not victims


def test_samples_stay_apart_in_a_model_that_joins_its_rows(capsys):
    onnx = pytest.importorskip("onnx")
    running_sum = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["" : 21]>
        sums (float[T, 12] x) => (float[T, 12] y) <int64 time = {0}> {
            y = CumSum(x, time)
        }
    """)
    onnx.save(running_sum, "m.onnx")
    x, model = np.float32(X[:9]), opsapi.load("m.onnx", backend="numpy")
    assert opsapi.evaluate(model, (x, x.argmax(axis=1)), label_offset=0).top1 == 1
    np.save("x.npy", x)
    assert main(["run", "m.onnx", "x.npy", "x.npy", "-b", "numpy"]) == 1
    assert "affect each other" in capsys.readouterr().err
