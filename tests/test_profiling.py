import json

import numpy as np

import opsapi
from opsapi import TensorInfo, Workload, workloads

X = np.ones((4, 5), "int8")


def dequantize(**options):
    return Workload(
        workloads.Dequantize(), [TensorInfo(X.shape, "int8", scale=2)], **options
    )


def test_each_execution_inside_the_block_is_an_event(backend):
    first, second = dequantize(name="first"), dequantize()
    first.execute(X)
    with opsapi.profile() as outer:
        assert np.all(first.execute(X)[0] == 2)
        with opsapi.profile() as inner:
            second.execute_async(X).result(60)
        first.execute(memory=first.working_memory())
    first.execute(X)

    described = [(event.name, event.id, event.backend) for event in outer.events]
    assert described == [(w.name, w.id, backend) for w in (first, second, first)]
    assert inner.events == outer.events[1:2]
    assert all(event.duration > 0 for event in outer.events)


def test_table_and_chrome_trace(tmp_path):
    work = dequantize(name='a "quoted" {name}', backend="numpy")
    with opsapi.profile() as profile:
        work.execute(X)
        work.execute(X)
    profile.save(tmp_path / "trace.json")

    heading, row = str(profile).splitlines()
    assert heading.split()[:4] == ["workload", "id", "backend", "calls"]
    assert row.removeprefix(work.name).split()[:3] == [str(work.id), "numpy", "2"]
    first, second = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert (first["name"], first["ph"], first["args"]["id"]) == (
        work.name,
        "X",
        work.id,
    )
    assert 0 <= first["ts"] < first["ts"] + first["dur"] <= second["ts"]
