"""The GPU's tiles, on a card if there is one and on the stand-in, against NumPy."""

import os
import re
from pathlib import Path

import numpy as np
import pytest
import stand_in
from helpers import assert_same_bits
from random_networks import Builder, random_network
from random_programs import Program
from stand_in import PTXAS, StandInBackend, assemble
from test_products import assert_agrees

import opsapi
from opsapi import Model, ops
from opsapi import workloads as w
from opsapi.arrays import Spec, namespace, scatter
from opsapi.backends import get_backend
from opsapi.compiler import compile_function
from opsapi.compiler.cuda import CudaTarget
from opsapi.compiler.cuda.products import shapes, windows
from opsapi.testing import backend_fixture

SEEDS = 8 * (50 if "OPSAPI_TEST_OUTPUTS" in os.environ else 1)
SHARED = Path(__file__).parents[2] / "shared/models"
SMALL = ["mlperf_ad01_int8", "mlperf_kws_int8", "ds_cnn_int16x8", "mnist_lstm_int8"]
NEWEST = {"cuda": "cuda", "cuda-stand-in": StandInBackend()}
newest = backend_fixture(NEWEST)
gpu = backend_fixture(NEWEST | {"cuda-stand-in-75": StandInBackend(architecture=75)})


@pytest.fixture
def large_tiles(monkeypatch):
    """They take millions of results, unless the card is said to be tiny."""
    monkeypatch.setattr(shapes, "_BUSY_WARPS", 1)
    monkeypatch.setattr(windows, "_BUSY_THREADS", 1)
    monkeypatch.setenv("OPSAPI_CACHE_DIR", "")


@pytest.fixture(autouse=True)
def without_ptxas(monkeypatch):
    """It takes longer than all else, and has a test of its own."""
    if "OPSAPI_TEST_OUTPUTS" not in os.environ:
        monkeypatch.setattr(stand_in, "ASSEMBLES", False)


def shuffled(x, count):
    rng = np.random.default_rng(0)
    others = (rng.permutation(x.ravel()).reshape(x.shape) for _ in range(count - 1))
    return np.concatenate([*others, x])


@pytest.mark.parametrize("seed", range(SEEDS))
def test_random_networks_alone_and_stacked(gpu, seed, request):
    if seed // 4 % 2:
        request.getfixturevalue("large_tiles")
    net, x = random_network(seed + 1000 * (getattr(gpu, "architecture", 0) == 75))
    model, samples = Model(net, backend=gpu), shuffled(x, 7)
    stacked = model.execute(samples)
    assert_agrees(stacked, Model(net, backend="numpy").execute(samples))
    for alone, many in zip(model.execute(x), stacked, strict=True):
        assert_same_bits(alone, many[-1:])


@pytest.mark.skipif(not SHARED.exists(), reason="there is no ../shared/models")
@pytest.mark.parametrize("name", SMALL)
def test_real_models_give_the_reference_integers(newest, name):
    model = opsapi.load(SHARED / f"{name}.tflite", backend=newest)
    (info,), rng = model.inputs, np.random.default_rng(0)
    limits = np.iinfo(info.dtype)
    xs = rng.integers(limits.min, limits.max, (7, *info.shape[1:]), info.dtype)
    for x in xs, xs[:1]:
        assert_agrees(model.execute(x), model.using(backend="numpy").execute(x))


def matmul(a, b):
    xp = namespace(a, b)
    wide = xp.float32 if a.dtype.kind == "f" else xp.int64
    return xp.astype(a, wide) @ xp.astype(b, wide)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "float16", "float32"])
@pytest.mark.parametrize("shape", [(1, 256, 40), (37, 19, 50), (70, 328, 9)])
def test_both_operands_may_be_inputs(gpu, shape, dtype):
    rng, (rows, depth, columns) = np.random.default_rng(0), shape
    limits = np.iinfo("int8" if "float" in dtype else dtype)
    a, b = (
        rng.integers(limits.min, limits.max, s, endpoint=True).astype(dtype)
        for s in [(2, rows, depth), (2, depth, columns)]
    )
    # These sums of floats are integers under 2**24, so any order gives the same.
    assert_same_bits(opsapi.jit(matmul, backend=gpu)(a, b), matmul(a, b))


@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize("channels", [3, 8])
def test_an_infinity_spoils_only_the_windows_that_hold_it(gpu, channels, dtype, layout):
    rng = np.random.default_rng(0)
    order = ["NHWC".index(axis) for axis in layout]
    weights = rng.integers(1, 5, (10, 3, 3, channels)).astype("f4").transpose(order)
    x = rng.integers(-9, 9, (1, 9, 20, channels)).astype(dtype)
    x[0, 4, 7, -1] = np.inf

    def convolved(x):
        wide = namespace(x).astype(x, np.float32)
        return ops.conv2d(wide, weights, padding="same", layout=layout)

    x = x.transpose(order)
    assert_same_bits(opsapi.jit(convolved, backend=gpu)(x), convolved(x))


@pytest.mark.parametrize(
    ("dtype", "step", "architecture", "expected"),
    [
        ("int8", 1, 90, "m16n8k32"),
        ("uint8", 1, 80, "m16n8k32"),
        ("int16", 1, 90, "m16n8k32"),
        ("int8", 1, 75, "dp4a"),
        ("float16", 1, 90, "m16n8k16"),
        ("float16", 1, 75, "fma"),
        ("float16", 1.0001, 90, "fma"),
        ("float32", 1, 90, "fma"),
    ],
)
def test_tensor_cores_are_used_where_they_lose_nothing(
    dtype, step, architecture, expected
):
    wide = "int32" if "int" in dtype else "float32"
    weights = (np.arange(64 * 16).reshape(64, 16) % 100 * step).astype(wide)
    program = compile_function(
        lambda x: (namespace(x).astype(x, weights.dtype) @ weights,),
        [Spec((32, 64), np.dtype(dtype))],
        {},
        CudaTarget(architecture),
    )
    if PTXAS:
        assemble(program.code, architecture)
    assert set(re.findall(r"m16n8k\d+|dp4a|fma", program.code.decode())) == {expected}


def bottleneck(dtype, side, blocks=1):
    """Return a network that widens, filters, narrows and adds, and an input for it."""
    b, options = Builder(np.random.default_rng(0), dtype), {"layout": "NHWC"}
    widen = w.Convolution2d(activation="relu6", **options)
    depthwise = w.DepthwiseConvolution2d(padding="same", activation="relu6", **options)
    x = first = b.input((1, side, side, 64))
    for _ in range(blocks):
        y = b.weighted(widen, x, (384, 1, 1, 64), 0, 64)
        y = b.weighted(depthwise, y, (1, 3, 3, 384), 3, 9)
        y = b.weighted(w.Convolution2d(**options), y, (64, 1, 1, 384), 0, 384)
        x = b.net.add(w.ElementwiseBinary(operation="add"), x, y, quantized=b.coding())
    b.net.output(x)
    real = b.rng.normal(0, 1.5, first.shape).astype("float32")
    return b.net, first.info.quantize(real) if first.info.quantized else real


def test_a_halo_and_a_residual_sum_cost_no_launch(gpu, large_tiles):
    net, x = bottleneck("int8", 9)
    model, samples = Model(net, backend=gpu), shuffled(x, 3)
    assert_agrees(model.execute(samples), Model(net, backend="numpy").execute(samples))
    assert "4 kernel(s)" in model.explain()  # The first copies the input.


def test_a_scatter_waits_for_the_values_that_it_overwrites(newest):
    def updated(x, updates):
        xp = namespace(x)
        rows = xp.astype(updates[:, 0] > 0, xp.int32) + xp.asarray(np.int32([0, 2]))
        return scatter(x + 1, rows, updates, combine="update")

    x, updates = np.zeros((5, 3), "f4"), np.full((2, 3), 7, "f4")
    assert_same_bits(
        opsapi.jit(updated, backend=newest)(x, updates), updated(x, updates)
    )


@pytest.mark.skipif(not PTXAS, reason="ptxas is not installed")
@pytest.mark.parametrize(
    ("dtype", "architecture"), [("int8", 90), ("int8", 75), ("float32", 86)]
)
def test_large_tiles_stay_in_registers(dtype, architecture, monkeypatch):
    reports = []
    monkeypatch.setattr(stand_in, "ASSEMBLES", True)
    monkeypatch.setattr(
        stand_in, "assemble", lambda *args: reports.append(assemble(*args))
    )
    monkeypatch.setenv("OPSAPI_CACHE_DIR", "")
    net, x = bottleneck(dtype, 28)
    Model(net, backend=StandInBackend(architecture=architecture)).execute(
        shuffled(x, 2)
    )
    assert set(re.findall(r"(\d+) bytes (?:spill|stack)", "".join(reports))) == {"0"}


@pytest.mark.parametrize("seed", range(3 * SEEDS))
def test_any_program_takes_stacked_samples(newest, seed):
    program, count = Program(seed), 3
    rng, backend = np.random.default_rng(0), get_backend(newest)
    samples = [
        [rng.permutation(x.ravel()).reshape(x.shape) for x in program.inputs]
        for _ in range(count)
    ]
    with np.errstate(all="ignore"):
        expected = [program(*each) for each in samples]
    specs = [Spec(x.shape, x.dtype) for x in program.inputs]
    runner = backend.prepare(program, specs, {})
    actual = runner.stacked(
        tuple(map(np.stack, zip(*samples, strict=True))), count, None, None
    )
    for ours, theirs in zip(actual, zip(*expected, strict=True), strict=True):
        np.testing.assert_array_equal(ours, np.stack(theirs), strict=True)
