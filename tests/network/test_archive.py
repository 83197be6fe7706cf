import json
import shutil
import subprocess
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import opsapi
from network.nets import classifier, codes
from opsapi import ArgumentError, Model, Network, TensorInfo
from opsapi.cli import main

HOSTILE = ["../x", "<script>", "*/ #error", "a\nb??/", "\\", "é" * 300, "CON", "x", "X"]
EXTREMES = [
    *(np.array([np.iinfo(t).min, 0, np.iinfo(t).max], t) for t in "bBhiqQ"),
    *(
        np.array([-np.inf, np.inf, -0.0, 0.1, 6e-8, 1e4], t)
        for t in ("float16", ml_dtypes.bfloat16, "float32", "float64")
    ),
    np.float32([1e-45, 3.4028235e38, np.nan, 1e20]),
    np.array([True, False]),
    np.array(5, "int8"),
    np.zeros((0, 2), "int8"),
    np.arange(40, dtype="int16").reshape(5, 8).T,
]


@pytest.fixture(scope="module")
def recording():
    return Model(classifier()).record(codes())


@pytest.fixture(scope="module")
def awkward():
    """An archive of every type at its limits, under names that mean harm."""
    net = Network()
    for x, name in zip(EXTREMES, HOSTILE * 2, strict=False):
        net.output(net.input(TensorInfo(x.shape, x.dtype), name=name))
    return Model(net, name="*/ #error").record(*EXTREMES).archive()


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


def test_a_saved_recording_reads_as_the_live_one(recording, tmp_path):
    recording.save(tmp_path / "run")
    saved = opsapi.load_recording(tmp_path / "run")
    assert (saved.positions, saved.arithmetic) == ([0, 1, 2, 3], "litert")
    assert_array_equal(saved.outputs, recording.outputs)
    for name in ("image", "filters", "conv", "scores"):
        real = recording.tensor(name, dequantize=True)
        assert_array_equal(saved.tensor(name, dequantize=True), real, strict=True)
    for position in saved.positions:
        ours, theirs = recording.layer(position), saved.layer(position)
        assert (ours.kind, ours.name, ours.clamp) == (
            theirs.kind,
            theirs.name,
            theirs.clamp,
        )
        np.testing.assert_equal(ours.rescalings, theirs.rescalings)
        np.testing.assert_equal(ours.inputs, theirs.inputs)


def test_names_stay_text(awkward, tmp_path):
    awkward.save(tmp_path / "run")
    assert [path.name for path in tmp_path.iterdir()] == ["run"]
    assert (
        len({name.lower() for name in contents(tmp_path / "run")}) == len(EXTREMES) + 1
    )
    saved = opsapi.load_recording(tmp_path / "run")
    assert_array_equal(saved.tensor("../x"), EXTREMES[0])
    for y, x in zip(saved.outputs, EXTREMES, strict=True):
        assert (y.dtype, y.shape, y.tobytes()) == (x.dtype, x.shape, x.tobytes())


def test_saving_again_replaces_the_recording_and_nothing_else(recording, tmp_path):
    recording.save(tmp_path)
    (tmp_path / "notes.txt").write_text("mine")
    recording.save(tmp_path, layers=["flat"])
    assert opsapi.load_recording(tmp_path).positions == [2]
    assert sorted(contents(tmp_path)) == [
        "manifest.json",
        "n0_twice.npy",
        "n1_flat.npy",
        "notes.txt",
    ]


@pytest.mark.parametrize(("owner", "step"), [(np, "save"), (Path, "rename")])
def test_an_interrupted_save_leaves_the_earlier_one(
    recording, tmp_path, monkeypatch, owner, step
):
    recording.save(tmp_path / "run")
    before, real, calls = contents(tmp_path / "run"), getattr(owner, step), []

    def fails_once(*arguments):
        calls.append(arguments)
        if len(calls) == 2:
            raise KeyboardInterrupt
        return real(*arguments)

    monkeypatch.setattr(owner, step, fails_once)
    with pytest.raises(KeyboardInterrupt):
        recording.save(tmp_path / "run", layers=[1])
    assert [path.name for path in tmp_path.iterdir()] == ["run"]
    assert contents(tmp_path / "run") == before


def test_another_folder_is_not_taken_over(recording, tmp_path):
    (tmp_path / "manifest.json").write_text("{}")
    with pytest.raises(ArgumentError, match="choose a new or an empty folder"):
        recording.save(tmp_path)
    recording.save(tmp_path / "run")
    with pytest.raises(ArgumentError, match="holds 'npy' files"):
        recording.export_hex(tmp_path / "run")
    assert (tmp_path / "manifest.json").read_text() == "{}"


def edited(**changes):
    def edit(folder):
        manifest = json.loads((folder / "manifest.json").read_text())
        (folder / "manifest.json").write_text(json.dumps(manifest | changes))

    return edit


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (edited(version=2), "version 2"),
        (edited(arrays={"../x": {}}), "no plain name"),
        (edited(layers=[{}]), "damaged"),
        (lambda f: (f / "manifest.json").write_text("{"), "damaged"),
        (lambda f: (f / "manifest.json").unlink(), "no recording"),
        (lambda f: (f / "n0_image.npy").unlink(), "n0_image.npy"),
        (lambda f: (f / "n0_image.npy").write_bytes(b""), "n0_image.npy"),
        (lambda f: np.save(f / "n0_image.npy", [1]), "n0_image.npy does not hold"),
    ],
)
def test_damage_is_named(recording, tmp_path, damage, message):
    recording.save(tmp_path)
    damage(tmp_path)
    with pytest.raises(ArgumentError, match=message):
        opsapi.load_recording(tmp_path)


def run(folder, tool, *arguments):
    if not shutil.which(tool) and not (folder / tool).exists():
        pytest.skip(f"needs {tool}")
    command = [tool, *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, check=True).stdout


def through_c(folder, *statements):
    lines = ['#include "golden.h"'] * 2 + ["#include <stdio.h>", "int main(void) {"]
    (folder / "main.c").write_text("\n".join([*lines, *statements, "}\n"]))
    run(folder, "gcc", "-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror", "main.c")
    return run(folder, "./a.out")


def test_a_header_compiles_and_gives_back_the_values(awkward, tmp_path):
    awkward.export_c(tmp_path / "golden.h")
    names = [f"golden_{name}" for name in awkward.arrays]
    dumped = through_c(
        tmp_path, *(f"fwrite({n}, sizeof *{n}, {n}_SIZE, stdout);" for n in names)
    )
    halves = (np.float16, ml_dtypes.bfloat16)
    widened = [x.astype("float32") if x.dtype in halves else x for x in EXTREMES]
    assert dumped == b"".join(x.tobytes() for x in widened)


def test_a_header_has_a_layer_by_its_roles(recording, tmp_path):
    recording.export_c(tmp_path / "golden.h", layers=[0], prefix="g")
    wanted = "g_layer0_OUTPUT0[5], g_layer0_INPUT2[1], g_layer0_multipliers[3], "
    wanted += (
        "g_layer0_CLAMP_MIN, g_layer0_OUTPUT0_ZERO_POINTS[0], g_layer0_INPUT1_SIZE"
    )
    printed = through_c(tmp_path, f'printf("%d %d %d %d %d %d", {wanted});')
    layer = recording.layer(0)
    expected = [layer.output.flat[5], -2000, layer.multipliers[3], -100, -100, 108]
    assert list(map(int, printed.split())) == expected


def test_hex_files_load_in_verilog_and_give_back_the_values(recording, tmp_path):
    archive = recording.archive()
    archive.export_hex(tmp_path / "words")
    arrays = {name: x for name, x in archive.arrays.items() if x.dtype.kind == "i"}
    bench = [
        f"reg signed [{8 * x.itemsize - 1}:0] {name} [0:{x.size - 1}];"
        for name, x in arrays.items()
    ]
    bench += ["integer k; initial begin"]
    for name, x in arrays.items():
        bench += [f'$readmemh("words/{name}.hex", {name});']
        bench += [f'for (k = 0; k < {x.size}; k = k + 1) $display("%0d", {name}[k]);']
    (tmp_path / "bench.v").write_text("\n".join(["module b;", *bench, "end endmodule"]))
    run(tmp_path, "iverilog", "-o", "bench", "bench.v")
    expected = np.concatenate([x.ravel() for x in arrays.values()])
    assert list(map(int, run(tmp_path, "vvp", "bench").split())) == expected.tolist()


def test_hex_words_are_the_bits_of_each_value(awkward, tmp_path):
    awkward.export_hex(tmp_path)
    for name, x in awkward.arrays.items():
        words = (tmp_path / f"{name}.hex").read_text().split("\n", 1)[1].split()
        assert all(len(word) == 2 * x.itemsize for word in words)
        assert [int(w, 16) for w in words] == x.ravel().view(f"u{x.itemsize}").tolist()


def test_the_command(recording, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Model(classifier()).save("m.tflite")
    np.save("x.npy", codes())
    start = ["record", "m.tflite", "x.npy"]
    assert main([*start, "-o", "run"]) == 0
    assert "backend numpy, arithmetic litert" in capsys.readouterr().out
    assert_array_equal(opsapi.load_recording("run").outputs, recording.outputs)
    exports = ["--c-header", "l.h", "--hex", "words", "--tflite", "l.tflite"]
    assert main([*start, "-l", "0", *exports, "--json"]) == 0
    assert len(json.loads(capsys.readouterr().out)["layers"]) == 1
    assert_array_equal(
        opsapi.load("l.tflite").execute(codes())[0], recording.tensor("conv")
    )
    assert main([*start, "-l", "0", "--tflite", "m.tflite"]) == 1
    assert main([*start, "-l", "99"]) == 1
    assert main([*start, "--tflite", "l.tflite"]) == 2
    assert main([*start, "-l", "0", "--tflite", "same", "--c-header", "same"]) == 2
