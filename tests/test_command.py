"""The ``opsapi`` command, on small models that are saved here."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT
from models.samples import SHARED
from numpy.testing import assert_array_equal
from PIL import Image

from opsapi import BackendError, Constant, Model, Network, TensorInfo, load, workloads
from opsapi.analysis.costs import live_bytes, multiply_adds
from opsapi.backends import EagerBackend, registry
from opsapi.cli import SUBCOMMANDS, main

NAME = "../<b>[red]\x1b[2J"
PIXELS = np.full((1, 6, 5, 3), (10, 200, 90), np.uint8)


def colours(dtype="uint8", both=False):
    """Score an image as red, green or blue: each score is 30 times that mean."""
    real = dtype == "float32"
    net, weights = Network(), np.tile(np.eye(3), 30)
    x = net.input(TensorInfo((1, 6, 5, 3), dtype, scale=None if real else 1), name="x")
    rows = net.add(workloads.Reshape(shape=(1, 90)), x, name="rows")
    weights = np.float32(weights) if real else Constant(np.uint8(weights), scale=1)
    quantized = None if real else (30, 0)
    y = net.add(
        workloads.FullyConnected(), rows, weights, quantized=quantized, name=NAME
    )
    net.output(y, *[rows] * both)
    return Model(net, backend="numpy")


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OPSAPI_BACKEND", "numpy")
    colours().save("m.tflite")
    colours("float32", both=True).save("float.tflite")
    Image.fromarray(PIXELS[0]).save("x.png")
    np.save("x.npy", PIXELS)
    Path("labels.txt").write_text(f"red\n{NAME}\nblue\n")


@pytest.fixture
def command(capsys):
    """Run a command line, and return what it printed: as an object, with --json."""

    def run(line, code=0):
        assert main(line.split()) == code
        out, err = capsys.readouterr()
        assert "\x1b" not in out + err
        if code in (1, 2):
            assert out == "" and err.startswith("opsapi: error: ")
            assert err.count("\n") == 1
            return err
        return json.loads(out, parse_constant=pytest.fail) if "--json" in line else out

    return run


@pytest.mark.parametrize("name", SUBCOMMANDS)
def test_every_subcommand_has_help_and_json(name, command):
    assert "--json" in command(f"{name} --help")


def test_run_prints_the_best_classes(command):
    lines = command("run m.tflite x.png --labels labels.txt -k 2 -a tflm").splitlines()
    assert lines[0] == "m.tflite: backend numpy, arithmetic tflm"
    assert lines[2] == "labels.txt: 3 names, 'red' to 'blue'"
    assert [line.split() for line in lines[-2:]] == [
        ["1", "6000", "200", r"../<b>[red]\x1b[2J"],
        ["2", "2700", "90", "blue"],
    ]
    report = command("run m.tflite x.png x.npy --labels labels.txt -b cpu --json")
    assert (report["backend"], report["outputs"][0]["values"]) == (
        "cpu",
        [[10, 200, 90]] * 2,
    )
    assert report["top"][1][0] == {
        "class": 1,
        "label": NAME,
        "score": 6000,
        "code": 200,
    }


def test_run_writes_outputs(command):
    command("run m.tflite x.npy -o y.bin")
    assert Path("y.bin").read_bytes() == bytes([10, 200, 90])
    command("run m.tflite x.npy -o y.npy --dequantize")
    assert_array_equal(np.load("y.npy"), np.float32([[300, 6000, 2700]]), strict=True)
    assert "(pixel - 10) / 2" in command(
        "run float.tflite x.png --mean 10 --std 2 -o y.npz"
    )
    saved = np.load("y.npz")
    assert saved.files == ["_/<b>[red]_[2J", "rows"]
    assert saved[saved.files[0]].tolist() == [[0, 2850, 1200]]


def test_json_has_no_nan(command):
    np.save("nan.npy", np.full((1, 6, 5, 3), np.nan, np.float32))
    assert command("run float.tflite nan.npy --json")["outputs"][0]["values"] == [
        [None] * 3
    ]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("run empty.tflite x.png", "empty.tflite: the file is empty"),
        ("inspect cut.tflite", "truncated"),
        ("bench x.png", "an image"),
        ("run gone.tflite x.png", "gone.tflite: No such file"),
        ("run m.tflite gone.png", "gone.png: No such file"),
        ("run m.tflite x.png --labels gone.txt", "gone.txt: No such file"),
        ("run m.tflite x.png --labels two.txt", "2 classes but the model has 3"),
        ("run m.tflite labels.txt", "no image"),
        ("run m.tflite .", "Is a directory"),
        ("run m.tflite", "0 file(s)"),
        ("run m.tflite int8.npy", "type int8 does not fit input 'x' (uint8 1x6x5x3)"),
        ("run m.tflite small.npy", "shape 1x6x4x3 does not fit"),
        ("run float.tflite x.png", "needs --mean and --std"),
        ("run float.tflite x.npy --convert -k 1", "--scores"),
        ("run float.tflite x.npy --convert -o y.npy", "use .npz"),
        ("run m.tflite x.npy -o y.txt", "must end in"),
        ("run m.tflite x.npy -o gone/y.npy", "no folder"),
        ("run m.tflite x.npy -o ./x.npy", "would destroy"),
        ("run m.tflite x.npy -o link.npy", "would destroy"),
        ("run m.tflite x.npy -b abacus", "no backend 'abacus'"),
        ("compare m.tflite x.npy --against tflm --html m.tflite", "would destroy"),
        ("compare m.tflite --against tflm --html x.png x.npy", "of another kind"),
        ("record m.tflite --c-header x.png x.npy", "of another kind"),
        ("record m.tflite -l 1 --tflite x.png x.npy", "of another kind"),
        ("quantize float.tflite x.npy -o labels.txt", "of another kind"),
        ("run float.tflite labels.txt", "no image"),
        ("compare m.tflite x.npy --against tlfm", "no file, arithmetic"),
        ("inspect m.tflite --shape 1x2x3", "shape"),
        ("eval m.tflite gone", "gone: No such file"),
    ],
)
def test_an_error_is_one_line_that_names_the_cause(line, cause, command):
    Path("empty.tflite").touch()
    Path("cut.tflite").write_bytes(Path("m.tflite").read_bytes()[:200])
    Path("two.txt").write_text("a\nb")
    Path("link.npy").symlink_to("x.npy")
    np.save("int8.npy", PIXELS.view(np.int8))
    np.save("small.npy", PIXELS[:, :, 1:])
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert cause in command(line, code=1)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.parametrize(
    "line",
    [
        "rnu",
        "run",
        "run m.tflite x.png --mean a",
        "compare m.tflite x.png",
        "compare m.tflite x.png --against tflm --against xnnpack",
        "bench m.tflite x.png --shape 1x6x5x3",
    ],
)
def test_wrong_usage(line, command):
    assert "--help" in command(line, code=2)


def test_an_optional_input_is_not_passed_over(command):
    onnx = pytest.importorskip("onnx")
    graph = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["" : 21]>
        add (float[1] x, float[1] b) => (float[1] y) <float[1] b = {1}> {
            y = Add(x, b)
        }
    """)
    onnx.save(graph, "m.onnx")
    np.savez("both.npz", x=np.float32([1]), b=np.float32([5]))
    assert "optional input 'b'" in command("run m.onnx both.npz", code=1)


def test_inspect(command):
    report = command("inspect m.tflite -b numpy,cpu --json")
    assert [layer["operator"] for layer in report["layers"]] == [
        "RESHAPE",
        "FULLY_CONNECTED",
    ]
    assert (report["multiply_adds"], report["peak_bytes"]) == (270, 180)
    assert [(b["name"], b["supported"]) for b in report["backends"]] == [
        ("numpy", True),
        ("cpu", True),
    ]
    assert "3x90 uint8 per-tensor" in command("inspect m.tflite -b numpy")


class Weightless(EagerBackend):
    def prepare(self, function, specs, constants):
        if constants:
            raise BackendError("it has no room for weights")
        return super().prepare(function, specs, constants)


def test_inspect_lists_what_a_backend_declines(command, monkeypatch):
    monkeypatch.setitem(registry._BUILT_IN, "tiny", Weightless(name="tiny"))
    for choice in ("tiny,numpy", "tiny"):
        tiny = command(f"inspect m.tflite -b {choice} --json")["backends"][0]
        (declined,) = tiny["declined"]
        assert not tiny["supported"] and declined["layer"] == NAME
        assert "no room for weights" in declined["reason"]


def zeros(*shape):
    return np.zeros(shape, np.float32)


@pytest.mark.parametrize(
    ("descriptor", "shapes", "count"),
    [
        (
            workloads.Convolution2d(layout="NHWC", stride=2, groups=2),
            [(1, 7, 9, 4), (6, 3, 3, 2)],
            3 * 4 * 6 * 18,
        ),
        (
            workloads.DepthwiseConvolution2d(layout="NHWC"),
            [(1, 5, 5, 4), (1, 3, 3, 8)],
            3 * 3 * 8 * 9,
        ),
        (
            workloads.TransposeConvolution2d(layout="NHWC", stride=2),
            [(1, 5, 7, 4), (6, 3, 3, 4)],
            5 * 7 * 4 * 6 * 9,
        ),
        (workloads.BatchMatMul(), [(2, 3, 5), (5, 7)], 2 * 3 * 5 * 7),
        (workloads.Einsum(equation="ij,jk,kl"), [(2, 3), (3, 5), (5, 7)], 30 + 70),
    ],
)
def test_multiply_adds(descriptor, shapes, count):
    net = Network()
    x = net.input(TensorInfo(shapes[0], "float32"))
    net.add(descriptor, x, *(zeros(*shape) for shape in shapes[1:]))
    assert multiply_adds(net.layers) == count


def test_a_tensor_is_live_until_its_last_use():
    net, negate = Network(), workloads.ElementwiseUnary(operation="neg")
    x = net.input(TensorInfo((10,), "float32"))
    y = net.add(negate, net.add(negate, x))
    net.output(
        net.add(negate, net.add(workloads.ElementwiseBinary(operation="add"), x, y))
    )
    assert live_bytes(net) == [80, 120, 120, 80]


@pytest.mark.parametrize("backend", ["numpy", "cpu"])
def test_bench(backend, command):
    report = command(f"bench m.tflite --runs 9 --batch-size 4 -b {backend} --json")
    latency = report["latency_seconds"]
    assert 0 < latency["min"] <= latency["p50"] <= latency["p99"] <= latency["max"]
    assert report["throughput"] == pytest.approx(4 / latency["mean"])
    assert report["calls"] == 9 and {k["backend"] for k in report["kernels"]} == {
        backend
    }
    by_layer = command(f"bench m.tflite x.png --runs 1 -b {backend} --by-layer")
    assert "FullyConnected ../<b>" in by_layer


def test_compare(command):
    colours("float32").save("one.tflite")
    report = command("compare one.tflite m.tflite x.npy --html page.html --json")
    assert (report["worst"], report["layers"][-1]["name"]) == (None, NAME)
    assert "&lt;b&gt;" in Path("page.html").read_text()
    text = command("compare m.tflite x.png --against xnnpack --against cpu")
    assert "m.tflite (backend cpu, arithmetic xnnpack)" in text


def test_eval(command):
    for name in ("red", "blue", NAME[3:]):
        Path("set", name).mkdir(parents=True)
        os.link("x.png", f"set/{name}/x.png")
    Path("labels.txt").write_text(f"red\n{NAME[3:]}\nblue\n")
    report = command("eval m.tflite set --labels labels.txt --against tflm --json")
    assert (report["samples"], report["top1"], report["disagreements"]) == (
        3,
        1 / 3,
        [],
    )
    Path("set/red/\x1b.png").touch()
    assert r"red/\x1b.png" in command("eval m.tflite set --labels labels.txt", code=3)


def test_python_runs_the_package_and_importing_it_is_light():
    def python(*arguments):
        environment = {
            **os.environ,
            "PYTHONPATH": str(ROOT),
            "PYTHONIOENCODING": "ascii",
        }
        return subprocess.run(
            [sys.executable, *arguments],
            capture_output=True,
            text=True,
            env=environment,
        )

    Path("labels.txt").write_text("a\ncafé\nc", encoding="utf-8")
    done = python("-m", "opsapi", "run", "m.tflite", "x.png", "--labels", "labels.txt")
    assert (done.returncode, done.stderr) == (0, "") and r"caf\xe9" in done.stdout
    modules = python("-c", "import opsapi, sys; print(*sys.modules)").stdout.split()
    assert "opsapi" in modules and not {"PIL", "click", "jinja2", "tqdm"} & set(modules)


@pytest.mark.skipif(not SHARED.exists(), reason="needs the real models")
def test_the_cat(command, monkeypatch):
    monkeypatch.chdir(SHARED)
    line = "run mobilenet_v2_224_int8.tflite cat.png --labels imagenet_labels.txt -k 1"
    assert command(line).endswith("Egyptian cat\n")
    lstm = load("mnist_lstm_float.tflite").network
    assert multiply_adds(lstm.layers) == 28 * 4 * 20 * (28 + 20) + 560 * 10
