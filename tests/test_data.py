"""Images, arrays and label lists, as people really save them."""

import json
import os
import zipfile

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

from opsapi import OpsapiError, TensorInfo
from opsapi.data import Preprocessing, Slot, read_inputs, read_labels, write_arrays
from opsapi.files import replacing
from opsapi.text import printable

PIXELS = np.random.default_rng(0).integers(0, 256, (6, 8, 3), np.uint8)
GREY = PIXELS[..., 0]


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def slot(shape=(1, 6, 8, 3), dtype="uint8", name="x", **quantization):
    info = TensorInfo([n or 1 for n in shape], dtype, **quantization)
    return Slot(info, shape, name)


def read(file, into=None, convert=False, **steps):
    inputs = read_inputs(
        [into or slot()], [file], Preprocessing(**steps), convert=convert
    )
    return inputs.arrays[0], inputs.steps[0]


def saved(image, name="x.png", **options):
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(
        name, **options
    )
    return name


@pytest.mark.parametrize("suffix", ["png", "bmp", "tiff", "ppm", "tga"])
def test_pixels_go_into_uint8_as_they_are(suffix):
    x, steps = read(saved(PIXELS, f"x.{suffix}"), slot(scale=0.0078, zero_point=128))
    assert_array_equal(x, PIXELS[None], strict=True)
    assert "as they are" in steps


def test_grey_palette_and_alpha():
    assert_array_equal(read(saved(GREY))[0][0], np.dstack([GREY] * 3))
    palette = Image.fromarray(PIXELS).quantize(64)
    colours = np.reshape(palette.getpalette(), (-1, 3))[np.asarray(palette)]
    assert_array_equal(read(saved(palette, transparency=3))[0][0], colours)
    x, steps = read(saved(np.dstack([PIXELS, GREY])))
    assert_array_equal(x[0], PIXELS)
    assert "alpha dropped" in steps
    assert_array_equal(read("x.png", slot((1, 6, 8, 4)))[0][0, ..., 3], GREY)


@pytest.mark.parametrize("name", ["x.png", "x.tiff", "x.pgm"])
def test_sixteen_bits_are_scaled_not_clipped(name):
    x, _ = read(saved(GREY.astype(np.uint16) * 257, name), slot((1, 6, 8)))
    assert_array_equal(x[0], GREY)


@pytest.mark.parametrize("name", ["x.png", "x.tiff"])
@pytest.mark.parametrize(
    ("orientation", "stored"),
    [(2, np.fliplr(PIXELS)), (3, np.rot90(PIXELS, 2)), (6, np.rot90(PIXELS))],
)
def test_images_are_turned_as_their_exif_says(name, orientation, stored):
    exif = Image.Exif()
    exif[274] = orientation
    assert_array_equal(read(saved(stored, name, exif=exif))[0][0], PIXELS)


def test_scaling_layout_and_channel_order():
    mean, std = (10, 20, 30), (50, 60, 70)
    real = (PIXELS[..., ::-1] - np.float32(mean)) / np.float32(std)
    steps = {"mean": mean, "std": std, "bgr": True}
    x, _ = read(saved(PIXELS), slot((None, 3, 6, 8), "float32"), **steps)
    assert_array_equal(x[0], real.transpose(2, 0, 1), strict=True)
    codes = slot(dtype="int8", scale=1 / 255, zero_point=-128)
    x, words = read("x.png", codes, mean=0, std=255)
    assert_array_equal(x[0], PIXELS.astype(int) - 128)
    assert "CLIPPED" not in words
    assert "CLIPPED" in read("x.png", codes, mean=127.5, std=127.5)[1]


def test_resizing_and_cropping():
    image = Image.fromarray(PIXELS)
    x, _ = read(saved(image), slot((1, 4, 4, 3)), layout="NHWC")
    assert_array_equal(x[0], image.resize((4, 4), Image.Resampling.BILINEAR))
    x, _ = read("x.png", slot((1, 8, 8, 3)), resize=12, filter="nearest")
    assert_array_equal(x[0], PIXELS[1:5, 2:6].repeat(2, 0).repeat(2, 1))
    assert_array_equal(
        read("x.png", slot((1, 2, 4, 3)), crop=(2, 4))[0][0], PIXELS[2:4, 2:6]
    )
    assert_array_equal(read("x.png", slot((1, None, None, 3)))[0][0], PIXELS)


def test_arrays_of_pixels_take_the_options_for_images():
    np.save("x.npy", [PIXELS, PIXELS[::-1]])
    x, _ = read("x.npy", slot(dtype="float32"), mean=1, std=2)
    assert_array_equal(x, (np.float32([PIXELS, PIXELS[::-1]]) - 1) / 2)
    np.save("planes.npy", PIXELS.transpose(2, 0, 1))
    with pytest.raises(OpsapiError, match="one image or three"):
        read("planes.npy", mean=1, std=2)


@pytest.mark.parametrize(
    ("shape", "pixels", "steps"),
    [
        ((1, 3, 6, 8), PIXELS, {"bgr": True}),
        ((6, 8, 3), PIXELS, {"resize": [6, 8]}),
        ((1, 6, 8), GREY, {"resize": np.int64(6)}),
        ((1, 6, 8, 3), GREY, {}),
        ((1, 2, 8, 3), PIXELS, {"crop": (2, 8)}),
    ],
)
def test_an_array_of_pixels_gives_what_its_image_does(shape, pixels, steps):
    into = slot(shape, "float32")
    np.save("x.npy", pixels)
    x, _ = read("x.npy", into, mean=1, std=2, **steps)
    assert x.shape == shape
    assert_array_equal(x, read(saved(pixels), into, mean=1, std=2, **steps)[0])


def test_means_may_be_an_array():
    steps = Preprocessing(mean=np.array([1, 2, 3]), std=np.float32(2))
    assert steps == Preprocessing(mean=(1, 2, 3), std=2) != Preprocessing()


@pytest.mark.parametrize(
    ("into", "steps", "message"),
    [
        (slot(dtype="float32"), {}, "needs --mean and --std"),
        (slot(dtype="int8", scale=1, zero_point=-128), {}, "--mean 0 --std 1 would"),
        (slot(), {"mean": 1}, "go together"),
        (slot(), {"mean": 0.485, "std": 0.229}, "multiply both by 255"),
        (slot(), {"mean": 0, "std": 0}, "positive"),
        (slot(), {"mean": (1, 2), "std": 1}, "one for each of 3"),
        (slot(), {"crop": 5}, "does not fit"),
        (slot(), {"resize": 3}, "too small"),
        (slot(), {"resize": 10**5}, "passes"),
        (slot((1, 3, 8, 3)), {}, "--layout"),
        (slot((1, 640)), {}, "not shaped like an image"),
        (slot((1, 43844, 1)), {}, "not shaped like an image"),
    ],
)
def test_nothing_is_guessed_about_an_image(into, steps, message):
    with pytest.raises(OpsapiError, match=message):
        read(saved(PIXELS), into, **steps)


def test_arrays_keep_their_values():
    floats = slot((1, 2, 3), "float32")
    x = np.arange(12, dtype=np.float32).reshape(2, 2, 3)
    np.save("big.npy", np.asfortranarray(x).astype(">f4"))
    np.savez_compressed("one.npz", anything=x[0])
    x[1].tofile("raw.bin")
    (stacked,) = read_inputs([floats], ["big.npy", "one.npz", "raw.bin"]).arrays
    assert_array_equal(stacked, np.concatenate([x, x]), strict=True)


def test_several_inputs_go_by_order_or_by_name():
    slots = [slot((2,), "int32", "a"), slot((2,), "int32", "b:0")]
    a, b = np.int32([1, 2]), np.int32([3, 4])
    np.save("a.npy", a)
    np.save("b.npy", b)
    np.savez("named.npz", **{"b:0": b, "a": a})
    np.savez("numbered.npz", a, b)
    for files in ["a.npy b.npy", "b:0=b.npy a.npy", "named.npz", "numbered.npz"]:
        assert_array_equal(read_inputs(slots, files.split()).arrays, [a, b])
    np.savez("other.npz", p=b, q=a)
    for files in ["a.npy", "other.npz", "c=a.npy b.npy"]:
        with pytest.raises(OpsapiError, match=r"'a'.* and input 'b:0'"):
            read_inputs(slots, files.split())


def test_another_type_is_converted_only_when_asked():
    codes = slot((1, 2), "int8", scale=0.5, zero_point=1)
    np.save("real.npy", [[1.0, -2.0]])
    with pytest.raises(OpsapiError, match=r"float64.*int8.*--convert"):
        read("real.npy", codes)
    assert read("real.npy", codes, convert=True)[0].tolist() == [[3, -3]]
    np.save("wide.npy", [[1.0, 64.0]])
    clipped = ["CLIPPED" in read(f, codes, True)[1] for f in ("real.npy", "wide.npy")]
    assert clipped == [False, True]
    np.save("bytes.npy", np.uint8([[1, 200]]))
    for into in (codes, slot((1, 2), "int8")):
        with pytest.raises(OpsapiError, match="uint8"):
            read("bytes.npy", into, convert=True)


class Trap:
    def __reduce__(self):
        return os.mkdir, ("sprung",)


def test_nothing_is_unpickled():
    np.save("x.npy", np.array([Trap()]))
    np.savez("x.npz", np.array([Trap()]))
    for name in ("x.npy", "x.npz"):
        with pytest.raises(OpsapiError, match="pickled"):
            read(name)
    assert not os.path.exists("sprung")


@pytest.mark.parametrize("name", ["x.npy", "x.npz", "x.bin", "x.png", "x.jpg"])
def test_damaged_files_are_named(name, tmp_path):
    np.save("x.npy", PIXELS)
    np.savez_compressed("x.npz", PIXELS)
    PIXELS.tofile("x.bin")
    saved(PIXELS), saved(PIXELS, "x.jpg")
    whole = (tmp_path / name).read_bytes()
    for data in (b"", whole[:20], whole[: len(whole) * 2 // 3], b"plain text" * 99):
        (tmp_path / name).write_bytes(data)
        with pytest.raises(OpsapiError, match=name):
            read(name)


def test_names_in_an_archive_stay_inside_it():
    names = ["a/b:0", "../x", "/etc/x", "file", "file"]
    keys = write_arrays("y.npz", [(name, np.int8([k])) for k, name in enumerate(names)])
    assert keys == ["a/b:0", "_/x", "_etc/x", "file", "file_"]
    assert zipfile.ZipFile("y.npz").namelist() == [f"{key}.npy" for key in keys]
    assert [np.load("y.npz")[key][0] for key in keys] == [0, 1, 2, 3, 4]


def test_an_interrupted_write_keeps_the_earlier_file(tmp_path):
    (tmp_path / "y").write_text("earlier")
    with pytest.raises(KeyboardInterrupt), replacing("y") as file:
        file.write(b"half")
        raise KeyboardInterrupt
    assert [(p.name, p.read_text()) for p in tmp_path.iterdir()] == [("y", "earlier")]


def test_text_cannot_steer_a_terminal():
    assert printable("é[b]\x1b[2J\n\u202e\x9b") == r"é[b]\x1b[2J\n\u202e\x9b"


NAMES = ["tench, Tinca tinca", 'café "au lait"', "7 up"]


@pytest.mark.parametrize(
    "data",
    [
        "\n".join(NAMES).encode(),
        "\r\n".join([*NAMES, "", ""]).encode("utf-8-sig"),
        "\r\n".join(NAMES).encode("utf-16"),
        " \r".join(NAMES).encode(),
        '"tench, Tinca tinca",,\n"café ""au lait""",,\n7 up,,\n,,\n'.encode(),
        "0  {}\n1  {}\n\n2  {}\n".format(*NAMES).encode(),
        "1:{}\n2:{}\n3:{}\n".format(*NAMES).encode(),
        "sep=;\n{2};2.0\n{0};0.0\n{1};1.0\n".format(*NAMES).encode(),
        "\n".join(["# Exported today", *NAMES]).replace("7 ", "7\xa0").encode(),
        "Title\n\nid;name\n2;{2}\n0;{0}\n1;{1}\n".format(*NAMES).encode(),
        "id, name\n0 , {}\n1 , {}\n2 , {}".format(*NAMES).encode(),
        "\n".join(["Label", *NAMES]).encode(),
        "\n".join(["My classes:", "", *NAMES]).encode(),
        "\n".join(["ImageNet labels, 2012", *NAMES]).encode(),
        "\n".join(["A report", '""', '"label"', *NAMES]).encode(),
        "A report\n\n1 {}\n2 {}\n3 {}".format(*NAMES).encode(),
        "A report\n{}\t120\n{}\t7\n{}\t7\n".format(*NAMES).encode(),
        "nr;species\n0;{}\n1;{}\n2;{}\n".format(*NAMES).encode(),
        str(dict(enumerate(NAMES))).replace("', ", "',\n").encode(),
        "{}\t120\t0.5\n{}\t7\t0.25\n{}\t7\t0.25\n".format(*NAMES).encode(),
        "2;{2};0\n0;{0};12\n1;{1};9\n".format(*NAMES).encode(),
        'index,mid,display_name\n0,/m/1,"{}"\n1,/m/2,{}\n2,/m/3,{}'.format(
            *NAMES
        ).encode(),
        "Title\nname;note\n{};\n{};rare\n{};\n".format(*NAMES).encode(),
    ],
)
def test_label_lists_as_they_are_saved(data, tmp_path):
    (tmp_path / "labels.txt").write_bytes(data)
    assert read_labels("labels.txt") == NAMES


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("a.txt", "0 person\n2 car\n", ["person", "", "car"]),
        ("a.txt", "4 car\n1 person\n2 cat\n", ["person", "cat", "", "car"]),
        ("a.txt", "1 cent\n50 euros\n", ["1 cent", "50 euros"]),
        ("a.txt", '[PAD]\n7" disc\n', ["[PAD]", '7" disc']),
        ("a.json", '{"dog": 1, "cat": 0}', ["cat", "dog"]),
        ("a.txt", "0\n1\n2\n", ["0", "1", "2"]),
        ("a.txt", "0 legs\n2 legs\n4 legs\n", ["0 legs", "2 legs", "4 legs"]),
        ("a.txt", "cat\n", ["cat"]),
        ("a.txt", "cat\nlabel\n", ["cat", "label"]),
        ("a.txt", "n00000001\ta\nn00000002\tb", ["n00000001 a", "n00000002 b"]),
        ("a.json", json.dumps(NAMES), NAMES),
        ("a.json", '{"id2label": {"1": "b", "0": ["n01", "a"]}}', ["n01 a", "b"]),
    ],
)
def test_numbers_in_label_lists(name, text, expected, tmp_path):
    (tmp_path / name).write_text(text)
    assert read_labels(name) == expected


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "no labels"),
        (b"0,a\n1,b\n2,c\n1,d\n", "line 4 needs"),
        (b"0,a\nb\n2,c\n3,d\n", "line 2 needs"),
        (b"a\n\nb\n", "line 2 is empty"),
        (b'A report\n""\na\nb\n', "line 2 is empty.*title"),
        (b'a\n"b\nc"\n', "line 2 opens a quotation"),
        (b"{0: 'a', 1: None}", "must hold a list of names"),
        (b"{'a': 0, 'b': 0}", "a number of its own"),
        (b"['a', 'b'", "not a list or a dict"),
        (b"\na\nb\n", "line 1 is empty"),
        (b"0,cat,pet\n1,cow,farm\n", "2 columns of text"),
        ("café".encode("cp1252"), "UTF-8"),
        ("cat".encode("utf-16-le"), "UTF-8"),
    ],
)
def test_unclear_label_lists_are_refused(data, message, tmp_path):
    (tmp_path / "labels.txt").write_bytes(data)
    with pytest.raises(OpsapiError, match=message):
        read_labels("labels.txt")
