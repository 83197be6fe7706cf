import pickle
from dataclasses import dataclass, replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import opsapi
from network.nets import classifier, codes
from opsapi import Arithmetic, Model, ModelError, quant
from opsapi.backends import EagerBackend, EagerRunner
from opsapi.network import identity


@pytest.fixture
def path(tmp_path):
    Model(classifier()).save(tmp_path / "tiny.tflite")
    return tmp_path / "tiny.tflite"


def test_contents_tell_the_format(path):
    (expected,), data = Model(classifier()).execute(codes()), path.read_bytes()
    for file in str(path.rename(path.with_suffix(".onnx"))), data, bytearray(data):
        assert_array_equal(opsapi.load(file).execute(codes())[0], expected)


def test_a_pickle_outlives_the_file(path):
    model = opsapi.load(path, backend="numpy", arithmetic="tflm")
    path.unlink()
    twin = pickle.loads(pickle.dumps(model))
    assert (twin.backend, str(twin.arithmetic)) == ("numpy", "tflm")
    assert_array_equal(twin.execute(codes()), model.execute(codes()))


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "empty"),
        (b"\x89PNG\r\n\x1a\n", "an image"),
        (b"version https://git-lfs.github.com/spec/v1", "Git LFS"),
        (b"<!DOCTYPE html>", "web page"),
        (b"hello, world", "no .tflite or .onnx"),
        (b"\x1c\0\0\0TF", "no .tflite or .onnx"),
        (b"\x1c\0\0\0TFL3", "truncated|damaged|cut"),
    ],
)
def test_a_foreign_file_is_named_in_one_line(tmp_path, data, cause):
    (tmp_path / "m.tflite").write_bytes(data)
    with pytest.raises(ModelError, match=f"m.tflite: .*({cause})") as caught:
        opsapi.load(tmp_path / "m.tflite")
    assert "\n" not in str(caught.value)


def test_a_missing_file_is_both_kinds_of_error(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"none.tflite: No such file") as caught:
        opsapi.load(tmp_path / "none.tflite")
    assert isinstance(caught.value, ModelError)
    with pytest.raises(ModelError, match="directory"):
        opsapi.load(tmp_path)


@dataclass(frozen=True, kw_only=True)
class Noting(EagerBackend):
    seen: list

    def prepare(self, function, specs, constants):
        self.seen.append(function.identity)
        return EagerRunner(function, constants, self.place)


def identity_of(make, *arguments, **options):
    backend = Noting(name="noting", seen=[])
    make(*arguments, backend=backend, **options)
    return backend.seen[-1]


@pytest.fixture
def settled(monkeypatch):
    """Let the source count as unchanged, even if it was checked out a moment ago."""
    monkeypatch.setattr(identity, "_own_source", lambda: "source")


def test_all_that_changes_a_function_changes_its_identity(path, settled, monkeypatch):
    def of(**options):
        return identity_of(opsapi.load, path, **options)

    litert, single = Arithmetic.named("litert"), quant.SingleRounding()
    names = [of(), of(arithmetic="xnnpack")]
    assert of() == identity_of(opsapi.load, path.read_bytes()) == names[0]
    names.append(of(arithmetic=litert.derive(name="litert", convolution=single)))
    names.append(of(arithmetic=litert.derive(layer="conv", convolution=single)))
    Model(classifier(bias=(100, -2000, 0, 778))).save(path)
    names.append(of())
    monkeypatch.setattr(identity, "_own_source", lambda: "edited")
    names.append(of())
    assert None not in names
    assert len(set(names)) == len(names)


def test_what_holds_a_users_code_has_no_identity(path, settled):
    class Own(quant.SingleRounding):
        pass

    own = Arithmetic.named("litert").derive(convolution=Own())
    changed = replace(opsapi.load(path).source, arithmetic="tflm")
    assert identity_of(opsapi.load, path, arithmetic=own) is None
    assert identity_of(opsapi.load, path, custom={"Op": print}) is None
    assert identity_of(Model, classifier()) is None
    assert identity_of(Model, changed) is None


def test_source_that_changed_since_the_import_gives_no_identity(monkeypatch):
    monkeypatch.setattr(identity, "_IMPORTED", 0)
    assert identity._own_source.__wrapped__() is None


def test_weights_stay_in_the_files_bytes(path):
    model = opsapi.load(path, backend="numpy")
    data = np.frombuffer(model.source.file.data, "uint8")
    filters = model.record(codes()).layer(0).inputs[1]
    assert np.shares_memory(filters, data)
