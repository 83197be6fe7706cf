"""Choosing backends, plugging them in, and the fixtures that test across them."""

import os
import shutil
import threading
import tomllib

import numpy as np
import pytest
from helpers import ROOT, python

import opsapi
from opsapi import BackendError, TensorInfo, Workload, workloads
from opsapi.arrays import library
from opsapi.backends import EagerBackend
from opsapi.testing import from_numpy

MAXIMUM = workloads.Reduce(operation="max", axes=(1,))
FLOATS, CODES = [TensorInfo((2, 3), "float32")], [TensorInfo((2, 3), "int8", scale=1)]
ABSENT = EagerBackend(name="absent", library="a_library_that_is_not_installed")


def test_importing_loads_nothing_heavy():
    code = """
import sys, numpy, opsapi
def heavy():
    names = {"torch", "jax", "cupy", "llvmlite", "ml_dtypes", "pytest"}
    return sorted(names & set(sys.modules))
arguments = opsapi.workloads.Dequantize(), [opsapi.TensorInfo((2,), "int8", scale=1)]
opsapi.Workload(*arguments, backend="numpy").execute(numpy.ones(2, "int8"))
work = opsapi.Workload(*arguments)
print(heavy())
work.execute(numpy.ones(2, "int8"))
print(heavy())
"""
    assert python(code).split("\n")[:2] == ["[]", "['llvmlite']"]


def test_the_argument_beats_the_block_which_beats_the_environment(monkeypatch):
    monkeypatch.setenv("OPSAPI_BACKEND", "numpy")
    assert Workload(MAXIMUM, FLOATS).backend == "numpy"
    with opsapi.use_backend("cpu"):
        inside = Workload(MAXIMUM, FLOATS)
        assert Workload(MAXIMUM, FLOATS, backend="numpy").backend == "numpy"
    inside.execute(np.ones((2, 3), "f4"))
    assert inside.backend == "cpu"
    assert Workload(MAXIMUM, FLOATS).backend == "numpy"


def test_a_block_belongs_to_its_thread():
    seen = []
    with opsapi.use_backend("numpy"):
        thread = threading.Thread(
            target=lambda: seen.append(Workload(MAXIMUM, FLOATS).backend)
        )
        thread.start()
        thread.join()
    assert seen == ["cpu"]


def test_with_no_choice_the_inputs_decide(xp):
    work, host = Workload(MAXIMUM, FLOATS), np.ones((2, 3), "f4")
    for x in (from_numpy(host, xp), host) * 2:
        assert library(work.execute(x)[0]) == library(x)
        assert work.backend == {"numpy": "cpu", "cupy": "cuda"}.get(
            library(x), library(x)
        )
    assert type(work.working_memory().inputs[0]) is np.ndarray


def test_a_named_backend_never_hands_over():
    with pytest.raises(BackendError, match=r"Reduce cannot run: .*'absent'.*No module"):
        Workload(MAXIMUM, FLOATS, backend=ABSENT)
    assert "No module" in opsapi.supports(MAXIMUM, FLOATS, backend=ABSENT).reason


def test_the_first_willing_backend_is_taken(monkeypatch):
    work = Workload(MAXIMUM, FLOATS, backend=[ABSENT, "numpy", "cpu"])
    assert work.backend == "numpy"
    assert "'absent' declined" in work.explain()
    monkeypatch.setenv("OPSAPI_BACKEND", "cuda, numpy")
    has_gpu = "cuda" in opsapi.available_backends()
    assert Workload(MAXIMUM, FLOATS).backend == ("cuda" if has_gpu else "numpy")


def test_bad_choices():
    for choice in ("gpu", ["numpy", "gpu"]):
        with pytest.raises(
            opsapi.ArgumentError, match=r"no backend 'gpu'.*numpy, cupy"
        ):
            Workload(MAXIMUM, FLOATS, backend=choice)
    with pytest.raises(opsapi.ArgumentError, match="empty"), opsapi.use_backend([]):
        pass


def test_available_backends_all_work():
    names = opsapi.available_backends()
    assert {"numpy", "cpu"} <= set(names)
    assert all(opsapi.supports(MAXIMUM, FLOATS, backend=name) for name in names)


@pytest.fixture
def plugged_in(tmp_path, monkeypatch):
    """Install the example backend, and a broken one, as pip would."""
    example = ROOT / "examples" / "integer_backend"
    project = tomllib.loads((example / "pyproject.toml").read_text())["project"]
    entries = project["entry-points"]["opsapi.backends"] | {"broken": "nowhere:Nothing"}
    shutil.copy(example / "integer_backend.py", tmp_path)
    (metadata := tmp_path / "integer_backend-1.0.dist-info").mkdir()
    (metadata / "METADATA").write_text("Name: integer-backend\nVersion: 1.0\n")
    lines = [f"{name} = {target}" for name, target in entries.items()]
    (metadata / "entry_points.txt").write_text("\n".join(["[opsapi.backends]", *lines]))
    monkeypatch.syspath_prepend(tmp_path)


def test_a_third_party_backend(plugged_in):
    assert "integer" in opsapi.available_backends()
    work = Workload(MAXIMUM, CODES, backend="integer")
    assert work.execute(np.int8([[1, 5, 2], [-3, -1, -2]]))[0].tolist() == [5, -1]
    support = opsapi.supports(MAXIMUM, FLOATS, backend="integer")
    assert not support
    assert "input 0 is float32, not an integer" in support.reason
    assert Workload(MAXIMUM, FLOATS, backend=["integer", "cpu"]).backend == "cpu"


def test_a_broken_plugin_hides_no_other(plugged_in):
    assert "broken" not in opsapi.available_backends()
    with pytest.raises(BackendError, match="nowhere:Nothing failed to load"):
        Workload(MAXIMUM, FLOATS, backend="broken")


@pytest.mark.parametrize(
    ("required", "outcome"), [("", "skipped"), ("absent", "errors"), ("all", "errors")]
)
def test_a_missing_device_skips_unless_it_is_required(
    pytester, monkeypatch, required, outcome
):
    monkeypatch.setenv("OPSAPI_REQUIRE", required)
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
    pytester.makeconftest('pytest_plugins = ["opsapi.testing"]')
    pytester.makepyfile("""
        import opsapi
        absent = opsapi.backends.EagerBackend(name="absent", library="not_installed")
        device = opsapi.testing.backend_fixture({"numpy": "numpy", "absent": absent})
        def test_device(device): assert device == "numpy"
    """)
    result = pytester.runpytest_subprocess("-rs")
    result.assert_outcomes(passed=1, **{outcome: 1})
    assert "No module named 'not_installed'" in result.stdout.str()
