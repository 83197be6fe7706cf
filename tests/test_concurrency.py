"""Threads and processes give the serial results."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers import assert_same_bits, python

from opsapi import TensorInfo, Workload, workloads
from opsapi.compiler.cpu import cores

SHAPE = (2, 150, 101, 19)
MEAN = workloads.Reduce(operation="mean", axes=(1, 2))


def inputs(count, shape=SHAPE):
    return np.random.default_rng(0).normal(size=(count, *shape)).astype("f4")


@pytest.mark.parametrize("own_memory", [False, True])
def test_eight_threads_share_a_workload(backend, own_memory):
    work, xs = Workload(MEAN, [TensorInfo(SHAPE, "float32")], threads=3), inputs(8)
    serial = [work.execute(x)[0] for x in xs]

    def repeat(x):
        memory = work.working_memory() if own_memory else None
        return [work.execute(x, memory=memory)[0] for _ in range(25)]

    with ThreadPoolExecutor(8) as pool:
        for results, expected in zip(pool.map(repeat, xs), serial, strict=True):
            for result in results:
                assert_same_bits(result, expected)


def test_threads_race_to_compile():
    work, xs = Workload(MEAN, [TensorInfo(SHAPE, "float32")]), inputs(8)
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(work.execute, xs))
    for x, (result,) in zip(xs, results, strict=True):
        assert_same_bits(result, x.mean((1, 2), dtype="f8").astype("f4"))


@pytest.mark.parametrize("axes", [(1,), (2,), (3,), (1, 2), (1, 2, 3)])
@pytest.mark.parametrize("shape", [(9, 5, 7, 3), (4, 1200, 70, 3), (3, 2, 3, 20_000)])
def test_the_order_of_a_sum_depends_on_neither_batch_nor_threads(compiler, axes, shape):
    """float64 shows any change of order in its last bits."""
    x = np.random.default_rng(0).normal(size=shape)

    def total(x, threads):
        descriptor = workloads.Reduce(operation="sum", axes=axes)
        return Workload(
            descriptor, [TensorInfo(x.shape, x.dtype)], threads=threads
        ).execute(x)[0]

    whole = total(x, 1)
    assert_same_bits(total(x, 5), whole)
    assert_same_bits(total(x[1:2], 2), whole[1:2])


def test_a_forked_child_runs_and_compiles():
    """The parent forks while other threads are inside the same workload."""
    code = """
import os, signal, sys, threading, numpy as np
from opsapi import TensorInfo, Workload, workloads
x = np.random.default_rng(0).normal(size=(900, 1000)).astype("f4")
def maximum(axis):
    descriptor = workloads.Reduce(operation="max", axes=(axis,))
    return Workload(descriptor, [TensorInfo(x.shape, x.dtype)], threads=4)
work = maximum(1)
(serial,) = work.execute_async(x).result()
def keep_busy():
    while not stop.is_set():
        work.execute(x)
        maximum(1).execute(x)
stop = threading.Event()
sys.setswitchinterval(1e-5)  # So that a fork may come at any line.
(busy := threading.Thread(target=keep_busy, daemon=True)).start()
for _ in range(100):
    if not (child := os.fork()):
        signal.alarm(60)
        results = [work.execute(x)[0] for _ in range(3)]
        results += [*work.execute_async(x).result()]
        right = all(np.array_equal(y, serial) for y in results)
        right &= np.array_equal(maximum(0).execute(x)[0], x.max(0))
        os._exit(0 if right else 1)
    assert os.waitpid(child, 0)[1] == 0
stop.set()
busy.join()
print(np.array_equal(serial, x.max(1)))
"""
    assert python(code).strip() == "True"


@pytest.mark.parametrize(("quota", "most"), [("50000 100000", 1), ("max 100000", 8)])
def test_threads_default_to_a_containers_quota(quota, most, monkeypatch, tmp_path):
    monkeypatch.delenv("OPSAPI_THREADS", raising=False)
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(8))
    monkeypatch.setattr(cores, "QUOTA", tmp_path / "cpu.max")
    cores.QUOTA.write_text(f"{quota}\n")
    assert cores.default_threads() == most
