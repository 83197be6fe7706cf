"""The disk cache never changes a result."""

import numpy as np
import pytest

from opsapi import compiler, jit
from opsapi.backends import CpuBackend

X = np.arange(12, dtype="f4")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    jit(abs)(X)  # The runtime is cached too, once per process.
    monkeypatch.setenv("OPSAPI_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def compilations(monkeypatch):
    seen, compile_graph = [], compiler.compile_graph
    monkeypatch.setattr(
        compiler, "compile_graph", lambda *a: seen.append(a) or compile_graph(*a)
    )
    return seen


def check(offset=X, **options):
    assert np.array_equal(jit(lambda x: x + offset, **options)(X), X + offset)


def test_the_same_computation_compiles_once(folder, compilations):
    check()
    check(X.copy())
    assert len(compilations) == 1
    assert folder.stat().st_mode & 0o777 == 0o700
    check(X[::-1])
    check(X.view("i4"))
    check(X[:, None])
    check(backend=CpuBackend(target="generic"))
    assert len(compilations) == 5


@pytest.mark.parametrize(
    "damage", ["empty", "truncated", "flipped", "foreign", "shared"]
)
def test_a_bad_entry_is_rebuilt(folder, compilations, damage):
    check(-X)
    (other,) = folder.iterdir()
    check()
    (entry,) = set(folder.iterdir()) - {other}
    good = entry.read_bytes()
    contents = {
        "empty": b"",
        "truncated": good[:-1],
        "flipped": good[:-99] + bytes([good[-99] ^ 1]) + good[-98:],
        "foreign": other.read_bytes(),
    }
    entry.write_bytes(contents.get(damage, good))
    entry.chmod(0o666 if damage == "shared" else 0o600)
    check()
    check()
    assert len(compilations) == 3


@pytest.mark.parametrize("setting", ["", "/dev/null/not-a-folder"])
def test_it_is_optional(monkeypatch, compilations, setting):
    monkeypatch.setenv("OPSAPI_CACHE_DIR", setting)
    check()
    check()
    assert len(compilations) == 2


def test_the_oldest_entries_go_when_it_is_full(folder, monkeypatch):
    check()
    (old,) = folder.iterdir()
    (stranger := folder / "notes.txt").write_text("not ours")
    monkeypatch.setattr(compiler.cache, "_MOST_BYTES", 100)
    compiler.cache._trim.cache_clear()
    check(-X)
    assert not old.exists()
    assert stranger.exists()
