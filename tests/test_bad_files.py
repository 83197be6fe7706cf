"""Faults that fuzzing has found, and what no file may do to generated code."""

import json
import os
import zipfile
from functools import partial

import numpy as np
import pytest
from fuzzing import caps, readers, seeds, trials
from models import test_control
from onnx_models.building import Graph, load, parsed
from stand_in import StandInBackend

import opsapi
from benchmarks.tflite_model import pack
from opsapi import ArgumentError, BackendError, ModelError, workloads
from opsapi.compiler import llvm

MARK = "zq_from_the_file"


def marked_tflite():
    model = test_control.looping()
    model.description = MARK
    for graph in model.subgraphs:
        graph.name = MARK
        for k, tensor in enumerate(graph.tensors):
            tensor.name = f'{MARK}{k}"\n}}'
    return pack(model)


def marked_onnx():
    g = Graph()
    g.Softmax(g.Conv(g.input(np.ones((1, 2, 5, 5), "f")), np.ones((3, 2, 3, 3), "f")))
    model = g.model()
    model.graph.name = model.producer_name = model.doc_string = MARK
    for named in (*model.graph.input, *model.graph.output, *model.graph.initializer):
        named.name += MARK
    for node in model.graph.node:
        node.name = MARK
        for names in node.input, node.output:
            names[:] = [name + MARK for name in names]
    return model.SerializeToString()


@pytest.mark.parametrize("backend", ["cpu", StandInBackend()], ids=["cpu", "ptx"])
@pytest.mark.parametrize("marked", [marked_tflite, marked_onnx])
def test_no_name_reaches_generated_code(marked, backend, monkeypatch, tmp_path):
    generate, seen = llvm.generate, []

    def watched(ir, *target):
        seen.extend([ir.encode(), code := generate(ir, *target)])
        return code

    monkeypatch.setenv("OPSAPI_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(llvm, "generate", watched)
    (path := tmp_path / MARK).write_bytes(marked())
    model = opsapi.load(path, backend=backend)
    model.execute(*(np.ones(x.shape, x.dtype) for x in model.inputs))
    assert MARK in model.inputs[0].name and any(b"@kernel0" in text for text in seen)
    assert not any(MARK.encode() in text for text in seen)


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_wild_indices_gather_zero_and_scatter_nothing(everywhere, dtype):
    ends, g = np.iinfo(dtype), Graph()
    x = g.input(np.float32([1, 2, 3]))
    where = g.input(np.array([ends.min, -4, -3, 3, ends.max // 2 + 2, ends.max], dtype))
    rows = g.Unsqueeze(g.Cast(where, to=7), np.int64([1]))
    values = np.arange(6, dtype="f")
    gathers = g.Gather(x, where), g.GatherElements(x, where), g.GatherND(x, rows)
    scatters = g.ScatterElements(x, where, values), g.ScatterND(x, rows, values)
    results = load(g.model(*gathers, *scatters), everywhere).execute(**g.feeds)
    assert [y.tolist() for y in results] == [[0, 0, 1, 0, 0, 0]] * 3 + [[2, 2, 3]] * 2


@pytest.mark.parametrize("dtype", ["uint16", "uint32", "uint64"])
def test_a_kernel_that_torch_lacks_is_our_error(dtype):
    pytest.importorskip("torch")
    g = Graph()
    g.Add(x := g.input(np.ones(2, dtype)), x)
    with pytest.raises(BackendError, match="lacks a kernel"):
        load(g.model(), "torch").execute(**g.feeds)


def test_a_message_is_one_short_line_whatever_it_quotes():
    g = Graph()
    getattr(g, "\x1b[2J\n" + "x" * 9000)(g.input(np.ones(2, "f")))
    with pytest.raises(ModelError, match=r"not supported: \\x1b\[2J\\nxx") as caught:
        load(g.model())
    assert len(str(caught.value)) <= 2000


def test_a_name_in_a_function_that_is_no_utf8():
    model = parsed("""
        g (float[2] x) => (float[2] y) { y = my.F<slope = 0.5>(x) }
        <domain: "my", opset_import: ["": 21]>
        F <slope> (x) => (y) { y = LeakyRelu<alpha: float = @slope>(x) }
    """)
    with pytest.raises(ModelError, match="no attribute"):
        opsapi.load(model.SerializeToString().replace(b"alpha", b"a\x80pha"))


def test_padding_to_a_shape_that_no_array_has():
    layer = workloads.Pad(padding=[(2**31 - 1, 0)] * 3)
    with pytest.raises(opsapi.DescriptorError, match="no array has shape"):
        layer.infer(opsapi.TensorInfo((0, 2, 2), "float32"))


@pytest.fixture
def recording(tmp_path):
    trials.sound_recording(tmp_path / "recording")
    return tmp_path / "recording"


@pytest.mark.parametrize("header", [b"{'descr': (", b"{[]: 1}", b" a\n  b\n c"])
@pytest.mark.parametrize("read", [opsapi.load_recording, readers.read_dump])
def test_an_array_whose_header_is_no_python(recording, header, read):
    path = next(recording.glob("*.npy"))
    path.write_bytes(b"\x93NUMPY\1\0" + len(header).to_bytes(2, "little") + header)
    with pytest.raises(ArgumentError, match=path.name):
        read(path if read is readers.read_dump else recording)


@pytest.mark.parametrize(
    "field, value", [("position", "0\n#include <x>"), ("inputs", [[]]), ("kind", 3)]
)
def test_a_manifest_of_other_types(recording, field, value):
    manifest = json.loads((path := recording / "manifest.json").read_text())
    manifest["layers"][0][field] = value
    path.write_text(json.dumps(manifest))
    with pytest.raises(ArgumentError, match="damaged"):
        opsapi.load_recording(recording)


def test_a_dump_with_a_vast_exponent(tmp_path):
    (path := tmp_path / "board.txt").write_text(f"output: 0.5 1e{'9' * 20}")
    with pytest.raises(ArgumentError, match=r"board\.txt"):
        readers.read_dump(path)


@pytest.mark.parametrize("reader", trials.SHARES)
def test_some_trials_of_the_fuzzer(reader, tmp_path):
    sound = {("real", "tflite"): [], ("real", "onnx"): []}
    sound["small", "tflite"] = [seeds.Seed(marked_tflite(), [])]
    sound["small", "onnx"] = [seeds.Seed(marked_onnx(), [])]
    made = (trials.trial(number, sound, tmp_path, [reader]) for number in range(40))
    assert {trial.outcome() for trial in made} == {"result", "refused"}


def _forever():
    while True:
        pass


@pytest.mark.filterwarnings("ignore:.*fork")
def test_the_fuzzer_sees_each_kind_of_fault(tmp_path):
    runs = [int, partial(int, "x"), os.abort, _forever, partial(opsapi.load, b"")]
    made = [trials.Trial("onnx", "numpy", run) for run in runs]
    found = caps.reports(range(5), made.__getitem__, 0.5, tmp_path / "stack")
    outcomes = [report.outcome for report in found]
    assert outcomes == ["result", "exception", "crash", "hang", "refused"]


def test_a_manifest_that_repeats_a_layer(recording):
    manifest = json.loads((path := recording / "manifest.json").read_text())
    manifest["layers"] *= 2
    path.write_text(json.dumps(manifest))
    with pytest.raises(ArgumentError, match="one position"):
        opsapi.load_recording(recording)


@pytest.mark.parametrize("unit", ["/* ", "[1]="])
def test_a_vast_line_is_read_once(unit, tmp_path):
    (path := tmp_path / "board.txt").write_text(unit * 100_000 + " z")
    with pytest.raises(ArgumentError, match=r"board\.txt"):
        readers.read_dump(path)


@pytest.mark.parametrize(
    "method, cause",
    [(zipfile.ZIP_BZIP2, "with deflate"), (zipfile.ZIP_DEFLATED, "FREE_VALUES")],
)
def test_an_archive_is_not_expanded_without_end(method, cause, tmp_path):
    header = {"descr": "|i1", "shape": (2**32,), "fortran_order": False}
    with (
        zipfile.ZipFile(path := tmp_path / "board.npz", "w", method) as archive,
        archive.open("output.npy", "w") as member,
    ):
        np.lib.format.write_array_header_1_0(member, header)
    with pytest.raises(ArgumentError, match=cause):
        readers.read_dump(path)


def test_a_vast_header_is_not_read(tmp_path):
    (path := tmp_path / "output.npy").write_bytes(b"\x93NUMPY\2\0\0\0\0\x80")
    with pytest.raises(ArgumentError, match="header has 2,147,483,648 bytes"):
        readers.read_dump(path)
    with path.open("wb") as file:
        np.lib.format.write_array(file, np.zeros((1, 40), np.int8), version=(2, 0))
    readers.read_dump(path)
