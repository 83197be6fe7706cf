"""Samples that share their reads of the weights get the bits that they get alone."""

import tracemalloc

import numpy as np
import pytest
from helpers import assert_same_bits

from opsapi import arrays
from opsapi.arrays import Spec, namespace
from opsapi.backends import CpuBackend
from opsapi.compiler import compile_function

RNG = np.random.default_rng(0)


def weights(*shape):
    return RNG.normal(0, shape[-2] ** -0.5, shape).astype("f4")


def layers(*matrices):
    def function(x):
        for matrix in matrices:
            x = namespace(x).tanh(x @ matrix + matrix[..., :1, :])
        return x, namespace(x).sum(x * x)

    return function


def recurrent(matrix):
    def step(state, row):
        h = namespace(*state).tanh(state[0] @ matrix + row[0])
        return (h,), (h,)

    return lambda x: arrays.scan(step, (x[0, ...],), (x,))[1]


def of_bytes(matrix):
    codes = (matrix * 300).astype("int8").astype("int32")
    return lambda x: (namespace(x).astype(x, "int32") @ codes,)


CASES = {
    "wide": (layers(weights(300, 130), weights(130, 50)), (1, 300), "f4"),
    "narrow": (layers(weights(1001, 3), weights(3, 1)), (1, 1001), "f4"),
    "one column": (layers(weights(2002, 1)), (1, 2002), "f4"),
    "rows and stacks": (layers(weights(2, 96, 70)), (2, 3, 96), "f4"),
    "long": (layers(weights(9000, 20)), (1, 9000), "f4"),
    "recurrent": (recurrent(weights(90, 90)), (5, 90), "f4"),
    "bytes": (of_bytes(weights(333, 77)), (1, 333), "int8"),
}


@pytest.mark.parametrize(("name", "threads"), [*zip(CASES, [1, 3] * 4, strict=False)])
def test_each_sample_gets_its_own_bits(name, threads, monkeypatch):
    targets = []

    def watched(*args):
        targets.append(args[-1])
        return compile_function(*args)

    monkeypatch.setattr("opsapi.compiler.compile_function", watched)
    function, shape, dtype = CASES[name]
    spec, size = Spec(shape, np.dtype(dtype)), 1 if dtype == "f4" else 30
    runner = CpuBackend(threads=threads).prepare(function, [spec], {})
    xs = np.random.default_rng(1).normal(0, size, (140, *shape)).astype(dtype)
    alone = [np.stack(ys) for ys in zip(*(runner((x,)) for x in xs), strict=True)]
    for count in (11, 12, 32, 43, 140):
        results = runner.stacked((xs[:count],), count, None, None)
        for ours, expected in zip(results, alone, strict=True):
            assert_same_bits(ours, expected[:count])
        assert [t.bundled for t in targets] == [False] + [True] * (count > 11)


def test_many_rows_need_no_bundles():
    spec = Spec((64, 40), np.dtype("f4"))
    runner = CpuBackend().prepare(layers(weights(40, 40)), [spec], {})
    assert not runner.program.waits_on_weights


@pytest.mark.parametrize("count", [5, 1000])
def test_an_input_that_all_samples_share_is_not_copied_for_each(count):
    matrix, shared = weights(64, 64), weights(400, 64)
    xs = weights(count, 1, 64)
    specs = [Spec(x.shape, x.dtype) for x in (xs[0], shared)]
    runner = CpuBackend(threads=1).prepare(
        lambda x, y: (x @ matrix + y[-1],), specs, {}
    )
    inputs = xs, np.broadcast_to(shared, (count, *shared.shape))
    runner.stacked(inputs, count, None, None)
    tracemalloc.start()
    (result,) = runner.stacked(inputs, count, None, None)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < count * shared.nbytes / 4
    assert_same_bits(result, np.stack([runner((x, shared))[0] for x in xs]))
