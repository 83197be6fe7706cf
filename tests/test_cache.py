"""The disk cache never changes a result."""

import os
import resource
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from helpers import python

from opsapi import compiler, jit
from opsapi.backends import CpuBackend
from opsapi.compiler import cache, cpu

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
    "damage", ["empty", "truncated", "flipped", "unwritten", "foreign", "shared"]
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
        "unwritten": good[:100].ljust(len(good), b"\0"),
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


def test_another_users_entry_is_not_run(folder, compilations, monkeypatch):
    check()
    monkeypatch.setattr(os, "getuid", lambda: folder.stat().st_uid + 1)
    check()
    assert len(compilations) == 2


def test_entries_are_private_whatever_the_umask(folder):
    usual = os.umask(0)
    try:
        check()
    finally:
        os.umask(usual)
    modes = [path.stat().st_mode & 0o777 for path in (folder, *folder.iterdir())]
    assert modes == [0o700, 0o600]


@pytest.mark.parametrize(
    "change",
    [{"llvm_version": (1, 2, 3)}, {"processor": "generic"}, {"threads": 99}],
    ids=str,
)
def test_another_machines_entry_is_not_run(folder, compilations, monkeypatch, change):
    check()
    other = replace(cpu.target(), **change)
    monkeypatch.setattr(cpu, "target", lambda *_: other)
    check()
    assert len(compilations) == 2


def test_another_compilers_entry_is_not_run(folder, compilations, monkeypatch):
    check()
    monkeypatch.setattr(cache, "_SOURCE", b"another")
    check()
    assert len(compilations) == 2


def test_a_full_disk_gives_results_and_keeps_no_part(folder, compilations):
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (200, usual[1]))
    try:
        check()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)
    assert not list(folder.iterdir())
    check()
    assert len(compilations) == 2


def test_it_may_be_deleted_at_any_time(folder, compilations):
    check()
    folder.rename(folder.with_name("gone"))
    check()
    check()
    assert len(compilations) == 2


def test_it_never_lands_in_the_working_directory(monkeypatch):
    monkeypatch.setenv("HOME", "/home/user")
    monkeypatch.setenv("OPSAPI_CACHE_DIR", "~/kernels")
    assert str(cache.directory()) == "/home/user/kernels"
    monkeypatch.delenv("OPSAPI_CACHE_DIR")
    monkeypatch.setenv("XDG_CACHE_HOME", "relative")
    assert str(cache.directory()) == "/home/user/.cache/opsapi"
    monkeypatch.setattr(os.path, "expanduser", lambda path: path)  # There is no home.
    assert cache.directory() is None


def test_one_process_stays_in_bounds_and_keeps_what_it_uses(folder, monkeypatch):
    monkeypatch.setattr(cache, "_MOST_BYTES", most := 1 << 20)
    cache.write("used", b"often")
    (stranger := folder / "notes.txt").write_text("not ours")
    (folder / "vanished.opsapi").symlink_to("nowhere")
    for number in range(100):
        cache.write(name := f"entry{number}", bytes(50_000))
        os.utime(folder / f"{name}.opsapi", (number, number))
        assert cache.read("used") == b"often"
        assert sum(file.lstat().st_size for file in folder.iterdir()) <= most
    cache.write("huge", bytes(most))
    assert cache.read("huge") is cache.read("entry0") is None
    assert cache.read("entry99")
    assert stranger.exists()


def test_reading_an_entry_makes_it_recent(folder):
    cache.write("old", b"")
    os.utime(folder / "old.opsapi", (0, 0))
    cache.read("old")
    assert (folder / "old.opsapi").stat().st_mtime > 0


def test_processes_write_read_and_trim_at_once(folder):
    code = """
import numpy as np, opsapi
from opsapi.compiler import cache
cache._MOST_BYTES = 4 * cache._LEAST_BYTES
x = np.arange(12, dtype="f4")
for k in range(60):
    assert np.array_equal(opsapi.jit(lambda x: x + k % 5)(x), x + k % 5)
"""
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(python, [code] * 3))
    assert 0 < len(list(folder.iterdir())) <= 4 + 3


def test_a_pipe_in_an_entrys_place_is_not_waited_for(folder):
    cache.write("name", b"first")
    (entry,) = folder.iterdir()
    entry.unlink()
    os.mkfifo(entry, 0o600)
    assert cache.read("name") is None
    cache.write("name", b"second")
    assert cache.read("name") == b"second"
