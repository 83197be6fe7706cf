"""Dumps as people print and save them give the values that they stand for."""

import json
from functools import cache

import numpy as np
import pytest

import opsapi
from diagnosis import small
from opsapi import Model, Network, TensorInfo, workloads
from opsapi.analysis.diagnosis.dumps.numbers import of_memory
from opsapi.cli import main

DEVICE = small.board()
X = small.sample(DEVICE)
VALUES = DEVICE.run(X)
POOLED, SCORES = VALUES[14].ravel(), VALUES[18].ravel()
"""The results of layers 5 and 7."""


@cache
def model():
    return small.model(DEVICE)


def joined(values, form="{}", gap=", ", width=16, lead="", end="\n"):
    words = [form.format(value) for value in values.tolist()]
    rows = ((k, gap.join(words[k : k + width])) for k in range(0, len(words), width))
    return "".join(lead.format(k) + row + end for k, row in rows)


def both(label, **options):
    return "".join(
        label.format(layer=layer, tensor=tensor) + joined(values, **options)
        for layer, tensor, values in ((5, 14, POOLED), (7, 18, SCORES))
    )


def in_hex(label, form="{:02x}", dtype=np.uint8, **options):
    return "".join(
        label.format(tensor) + joined(values.astype(dtype), form, " ", **options)
        for tensor, values in ((14, POOLED), (18, SCORES))
    )


def columns(gap, form="{}", index=False):
    scores = [*map(form.format, SCORES.tolist()), *[""] * 80]
    rows = [("", "layer 5", "output")]
    rows += zip(map(str, range(120)), map(form.format, POOLED.tolist()), scores)  # noqa: B905
    return "".join(gap.join(row[not index :]) + "\n" for row in rows)


def stamped(stamp):
    return "".join(stamp + line for line in LOG.splitlines(keepends=True))


LOG = both("tensor {tensor}:\n")
TWO_TENSORS = {
    "labelled": LOG,
    "on one line": both("layer {layer}: ", width=999),
    "by name": both("block{layer}/out;1 = [", width=999, end="]\n"),
    "with asides": both("Layer {layer} (CONV_2D) output [1,40] int8 size=40:\n"),
    "with its operator": both("=== layer {layer}: CONV_2D ===\n"),
    "under headings": both("Layer {layer}: CONV_2D\noutput: "),
    "in remarks": both("# tensor {tensor}\n", width=1),
    "csv by row": both("tensor {tensor},", gap=",", width=999, end=",,,\n"),
    "quoted": both('"block{layer}/out;1",', form='"{}"', gap=",", width=999),
    "csv by column": columns(","),
    "with row numbers": columns(",", index=True),
    "semicolons": "sep=;\nMy board\n\n" + columns(";", "{},0"),
    "tabs": columns("\t", "{:.2f}"),
    "c": both(
        "/* a\n 1 2 */\nalignas(16) const int8_t tensor_{tensor}[] = {{ // 7\n",
        end=",\n",
    ).replace("/* a", "};\n/* a"),
    "c after a remark": both("}};\n// layer {layer}\nint8_t output[N] =\n{{\n"),
    "by element": "".join(
        f"{name}[{k}] = {value}\n"
        for name, values in (("t14", POOLED), ("output", SCORES))
        for k, value in enumerate(values)
    ),
    "hex": in_hex("tensor {}\n"),
    "0x": in_hex("tensor {}\n", "0x{:02X},"),
    "%x": in_hex("tensor {}\n", "{:x}", np.uint32),
    "addresses": in_hex("tensor {}\n", lead="2000{:04x}: "),
    "one run": in_hex("tensor {}: ", width=999).replace(" ", "").replace("r", "r "),
    "words": "".join(
        f"tensor {tensor}\n" + joined(values.view("<u4"), "{:08x}", " ")
        for tensor, values in ((14, POOLED), (18, SCORES))
    ),
    "among other text": f"Booting v1.2\nInput shape: 1 12 10 3\n{LOG}Time: 12\nDone\n",
    "twice": LOG + LOG,
    "tera term": stamped("[2026-03-01 12:00:01.123] "),
    "arduino": stamped("12:00:01.123 -> "),
    "zephyr": stamped("[00:00:01.123,456] <inf> main: "),
    "esp-idf": stamped("\x1b[0;32mI (1234) app: ").replace("\n", "\x1b[0m\n"),
    "crlf": LOG.replace("\n", "\r\r\n"),
    "bom": LOG.encode("utf-8-sig"),
    "powershell": LOG.replace("\n", "\r\n").encode("utf-16"),
    "line noise": b"\0\xff\xfe\x83r\xe0\n\0" + LOG.encode(),
}
ONLY_SCORES = {
    "a column": joined(SCORES, width=1),
    "with a title": "score\n" + joined(SCORES, width=1),
    "with indices": joined(SCORES, width=1, lead="{},"),
    "with both": "class,score\n" + joined(SCORES, width=1, lead="{},"),
    "with class names": "class,score\n" + joined(SCORES, width=1, lead="word {},"),
    "from a data frame": ",0\n" + joined(SCORES, width=1, lead="{},"),
    "savetxt": joined(SCORES, "{:.18e}", " "),
    "numpy": str(SCORES.reshape(1, -1)),
    "repr": repr(SCORES.reshape(4, -1)),
    "writememh": joined(SCORES.view(np.uint8), "{:02x}", "\n", lead="// 0x{:08x}\n"),
    "c": "int8_t result[40] = {" + joined(SCORES, end=",\n") + "};",
    "real values": joined(0.04 * (SCORES + 3.0), "{:.4f}"),
    "readmemh": "// scores\n@0\n" + joined(SCORES.view(np.uint8), "{:02x}", width=1),
}


def diagnosed(tmp_path, content, name="board.txt"):
    path = tmp_path / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return opsapi.diagnose(model(), X, path, effort=0.001)


def assert_clean(found, tensors, values):
    assert (found.departures, found.tensors, found.values) == ((), tensors, values)


@pytest.mark.parametrize("form", TWO_TENSORS)
def test_labelled_text(tmp_path, form):
    assert_clean(diagnosed(tmp_path, TWO_TENSORS[form]), 2, 160)


@pytest.mark.parametrize("form", ONLY_SCORES)
def test_scores_need_no_label(tmp_path, form):
    assert_clean(diagnosed(tmp_path, ONLY_SCORES[form]), 1, 40)


def test_values_count_up_to_an_ellipsis(tmp_path):
    text = f"layer 5: {joined(POOLED[:3], end='')} ... {joined(POOLED[-3:])}"
    assert_clean(diagnosed(tmp_path, text), 1, 3)


def test_a_first_value_of_zero_is_no_position(tmp_path):
    found = diagnosed(tmp_path, "output 0 7 9")
    assert (found.values, found.first.board) == (3, 0)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "has no numbers"),
        ("1 2 3", "names no tensor of the model, and its length"),
        (LOG + "conv9:\n1 2 3\n", "line 14: 'conv9' names no tensor"),
        (LOG + "layer 3 input: 1 2 3 4 5\n", "'layer 3 input' names no tensor"),
        ("# layer 0\n1 2\n# conv2\n3 4\n", "line 3: 'conv2' names no tensor"),
        (LOG + "1\n", "41 values, but tensor 18 is int8 1x40"),
        (LOG + "output: 99\n", "given before, with other values"),
        ("output: 1 2 x3", "line 1: 'x3' is not a number"),
        ("output:\n1 2\n3 ?4\n5 6\n", "line 3: '3 \\?4' names no tensor"),
        ("output\n(43)\n2\n", r"line 2: write \(43\) with a minus sign"),
        ("output\n#DIV/0!\n2\n", "line 2: '#DIV/0' is not a number"),
        ("class,output\n0,n/a\n1,5\n", "line 2: 'n/a' is not a number"),
        (LOG + "conv9,1,2,3,4,5\n", "line 14: 'conv9' is not a number"),
        ("output,,2,3", "line 1: a value is missing"),
        ("output: 1,,3", "line 1: a value is missing"),
        ("layer 5,output\n1,\n2,3\n", "line 2: the column 'output' needs one value"),
        ("output:\n0000: 01 02\n0004: 05 06\n", "line 3: the position 0004"),
        ("output[0] = 1\noutput[2] = 1\n", "line 2: the position 2"),
        ('output,"1,234",5', "decimals or thousands"),
        ("output: 0.1 0.5", "too few digits"),
        ("output: nan", "NaN or a huge number"),
        ("output: -1\n7f", "line 2: '7f' is no decimal number"),
    ],
)
def test_what_could_be_misread_is_refused(tmp_path, text, message):
    with pytest.raises(opsapi.ArgumentError, match=message) as error:
        diagnosed(tmp_path, text)
    assert "board.txt" in str(error.value) and "\n" not in str(error.value)


def test_a_recording_is_a_dump(tmp_path):
    recording = model().record(X)
    recording.save(tmp_path / "npy")
    recording.export_hex(tmp_path / "hex")
    recording.export_c(tmp_path / "golden.h")
    size = sum(np.prod(tensor.shape) for tensor in DEVICE.tensors)
    for name in "npy", "hex", "golden.h":
        assert_clean(opsapi.diagnose(model(), X, tmp_path / name), 19, size)


def test_files_and_folders(tmp_path):
    folder = tmp_path / "dump"
    folder.mkdir()
    X.tofile(folder / "input.bin")
    VALUES[3].ravel()[:10].tofile(folder / "Layer_00.BIN")
    np.save(folder / "tensor_6.npy", VALUES[6].astype(">i4"))
    np.savez(folder / "more.npz", **{"9": VALUES[9][0], "block3/out;1": VALUES[10]})
    (folder / "block5_out_1.hex").write_text(POOLED.tobytes().hex("\n"))
    (folder / "layer_4.h").write_text(f"char output[] = {{{VALUES[13].flat[0]}}};")
    (folder / ".DS_Store").write_bytes(b"\0\1")
    assert_clean(opsapi.diagnose(model(), X, folder), 7, 360 + 10 + 3 * 570 + 120 + 1)
    SCORES[:7].tofile(tmp_path / "run=1.bin")
    sources = [folder / "input.bin", f"layer 7={tmp_path / 'run=1.bin'}"]
    assert_clean(opsapi.diagnose(model(), X, sources), 2, 367)
    for several in (folder, folder / "more.npz"):
        with pytest.raises(opsapi.ArgumentError, match="'layer 7' cannot label it"):
            opsapi.diagnose(model(), X, f"layer 7={several}")


@pytest.mark.parametrize(
    "dump",
    [SCORES, (VALUES[18],), SCORES.tolist(), SCORES.tobytes(), {np.int32(18): SCORES}],
)
def test_values_in_memory(dump):
    found = opsapi.diagnose(model(), [X], dump)
    assert_clean(found, 1, 40)
    assert found.unchecked == ()


@pytest.mark.parametrize(
    ("dump", "message"),
    [
        ({}, "holds no values"),
        ({99: SCORES}, "99 names no tensor"),
        ({3: VALUES[3][:, :2, :2]}, "nor its first values"),
        ({3: [[1], [2, 3]]}, "an array of numbers"),
        (None, "a dict of those, but got NoneType"),
    ],
)
def test_bad_dumps_in_memory(dump, message):
    with pytest.raises(opsapi.OpsapiError, match=message):
        opsapi.diagnose(model(), X, dump)


def converter(dtype, name="y"):
    net = Network()
    x = net.input(TensorInfo((1, 6), "float32"))
    codes = TensorInfo((1, 6), dtype, scale=0.01)
    codes = net.add(workloads.Quantize(), x, outputs=codes, name="codes")
    net.output(net.add(workloads.Dequantize(), codes, name=name))
    return Model(net, backend="numpy")


@pytest.mark.parametrize(
    "text",
    [
        "codes: 0010 0020 0030 0040 0050 0100",
        "codes: 10 00 20 00 30 00 40 00 50 00 00 01",
        "codes: 1000 2000 3000 4000 5000 0001",
        "codes: 16 32 48 64 80 256",
        "output: 0.16 0.32 0.48 0.64 0.8 2.56",
        "output;0,16;0,32;0,48;0,64;0,8;2,56",
        "output: 0.2f, 0.3f, 0.5f, 0.6f, 0.8f, 2.6f",
    ],
)
def test_wider_types(tmp_path, text):
    (tmp_path / "log").write_text(text)
    x = np.float32([[0.16, 0.32, 0.48, 0.64, 0.8, 2.56]])
    assert_clean(opsapi.diagnose(converter("int16"), x, tmp_path / "log"), 1, 6)


def test_one_step_shows_in_a_float_output_of_many():
    x = np.float32([[300, 0.5, 0, 0, 0, 0]])
    found = opsapi.diagnose(
        converter("int16"), x, x + np.float32([0, 0.01, 0, 0, 0, 0])
    )
    assert (found.first.differing, found.first.suspects) == (1, (0, 1))


def test_an_open_shape_needs_the_input():
    onnx = pytest.importorskip("onnx")
    graph = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["" : 21]>
        negate (float[1, T] x) => (float[1, T] y) { y = Neg(x) }
    """)
    x, open_model = np.ones((1, 5), np.float32), opsapi.load(graph.SerializeToString())
    assert_clean(opsapi.diagnose(open_model, x, {"x": x, "y": -x}), 2, 10)
    with pytest.raises(opsapi.ArgumentError, match="give the input as well"):
        opsapi.diagnose(open_model, None, {"x": x, "y": -x})


def test_a_name_stays_text():
    x = np.zeros((1, 6), np.float32)
    found = opsapi.diagnose(converter("int8", "\x1b[2J\n"), x, x + 1)
    assert "\\x1b[2J\\n" in str(found) and "\x1b" not in str(found)


def test_the_command(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(opsapi, "load", lambda path, **options: model())
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", X)
    np.savez("good.npz", **{str(k): y for k, y in VALUES.items()})
    np.savez("bad.npz", **{str(k): y for k, y in DEVICE.run(X, {2: "no bias"}).items()})
    assert main(["diagnose", "m", "x.npy", "--dump", "good.npz"]) == 0
    assert "No difference" in capsys.readouterr().out
    assert main(["diagnose", "m", "--dump", "bad.npz", "--json"]) == 3
    (first,) = json.loads(capsys.readouterr().out)["departures"]
    assert (first["layer"], first["explanations"][0]["cause"]) == (2, "missing bias")
    assert main(["diagnose", "m", "x.npy", "--dump", "absent.log"]) == 1
    assert "absent.log" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("// 0x00000000\n0102\n// 0x00000001\nFFFE\n\n", [258, -2]),
        ("01\n02\n", None),
        ("01 2\n", None),
        ("@001\n0102\n", None),
        ("// tensor 3\n0102\n", None),
    ],
)
def test_only_plain_memories_are_read_at_once(text, expected):
    values = of_memory(text, np.dtype("int16"))
    assert (values if values is None else values.tolist()) == expected
