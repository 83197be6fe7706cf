"""Tiled dot products, proved rescaling and strips, against the eager reference."""

import os

import numpy as np
import pytest
from helpers import assert_same_bits, fenced
from random_networks import random_network

import opsapi
from opsapi import Model, ops, quant
from opsapi.arrays import Spec, as_dtype, clamp
from opsapi.backends import CpuBackend
from opsapi.compiler import compile_function
from opsapi.compiler.cpu.targets import CpuTarget, described

TARGETS = ("host", "avx512vnni", "avx512", "avxvnni", "avx2", "generic")
SEEDS = 8 * (50 if "OPSAPI_TEST_OUTPUTS" in os.environ else 1)


def backend_for(target, **options):
    backend = CpuBackend(target=target, **options)
    if reason := backend.unavailable():
        pytest.skip(reason)
    return backend


def assert_agrees(actual, expected):
    for y, wanted in zip(actual, expected, strict=True):
        if wanted.dtype.kind == "f":  # Sums of a few thousand terms, in another order.
            np.testing.assert_allclose(y, wanted, rtol=1e-4, atol=1e-4, strict=True)
        else:
            assert_same_bits(y, wanted)


@pytest.mark.parametrize("number", range(SEEDS))
@pytest.mark.parametrize("target", TARGETS)
def test_random_networks(target, number):
    net, x = random_network(SEEDS * TARGETS.index(target) + number)
    model = Model(net, backend=backend_for(target))
    expected = Model(net, backend="numpy").execute(x)
    out = [fenced(np.zeros_like(y), number % 2) for y in expected]
    assert_agrees(model.execute(fenced(x, number % 2), out=out), expected)


@pytest.fixture
def small_cache(monkeypatch):
    """Make even small networks run in strips."""
    usual = CpuTarget.machine.fget
    machine = property(lambda target: usual(target)._replace(cache_bytes=1 << 14))
    monkeypatch.setattr(CpuTarget, "machine", machine)
    monkeypatch.setenv("OPSAPI_CACHE_DIR", "")


@pytest.mark.parametrize("seed", range(100, 100 + SEEDS))
def test_threads_strips_and_batches_change_no_bit(seed, request):
    net, x = random_network(seed, side=60)
    whole = Model(net, backend="cpu", threads=1).execute(x)
    request.getfixturevalue("small_cache")
    model = Model(net, backend="cpu", threads=2 + seed % 4)
    stacked = model.execute(np.concatenate([np.zeros_like(x)] + [x] * 6))
    for expected, single, many in zip(whole, model.execute(x), stacked, strict=True):
        assert_same_bits(single, expected)
        assert_same_bits(many[1:], np.concatenate([expected] * 6))


def test_wide_values_are_never_whole_in_memory():
    rng = np.random.default_rng(0)
    up, down = (rng.random(s, "float32") for s in [(64, 1, 1, 4), (4, 3, 3, 64)])

    def block(x):
        wide = ops.conv2d(x, up, layout="NHWC")
        return (ops.conv2d(wide, down, padding="same", layout="NHWC"),)

    x = rng.random((1, 256, 128, 4), "float32")
    runner = CpuBackend(threads=1).prepare(block, [Spec(x.shape, x.dtype)], {})
    assert runner.scratch_bytes < 256 * 128 * 64 * 4 // 8
    assert_agrees(runner((x,)), block(x))


@pytest.mark.parametrize("low", [-128, 3])
@pytest.mark.parametrize("rule", [quant.double_rounding, quant.single_rounding])
@pytest.mark.parametrize("target", ["host", "avx2", "generic"])
def test_rescaling_is_exact_for_every_sum(target, rule, low):
    """Some multipliers have ties, and some have steps that no float's line takes."""
    rng, backend = np.random.default_rng(low % 7), backend_for(target)
    for exponents in [(0, 4), (4, 8), (8, 11), (11, 30)]:
        fractions = np.r_[rng.uniform(0.5, 1, 13), 0.5, 0.75, 1 - 2**-30]
        by = quant.Multiplier.of(fractions * 2.0 ** -rng.integers(*exponents, 16))
        bias = rng.integers(
            -(2 ** (exponents[1] - 1)), 2 ** (exponents[1] - 1), 16, "int32"
        )

        def rescale(high, rest, by=by, bias=bias):
            xp = opsapi.arrays.namespace(high, rest)
            sums = xp.astype(high, xp.int32) * 8 + xp.astype(rest & 7, xp.int32)
            codes = clamp(rule(sums + bias, by), low - 3, 124) + 3
            return (xp.astype(codes, xp.int8),)

        high = np.arange(-(2**15), 2**15, dtype="int16").reshape(-1, 1, 1)
        rest = np.arange(8, dtype="uint8").reshape(-1, 1).repeat(16, 1)
        specs = [Spec(x.shape, as_dtype(x.dtype)) for x in (high, rest)]
        (actual,) = backend.prepare(rescale, specs, {})((high, rest))
        assert_same_bits(actual, rescale(high, rest)[0])


@pytest.mark.parametrize("channels", [1, 3, 8, 12, 24])
def test_an_infinity_spoils_only_the_windows_that_hold_it(channels):
    weights = np.ones((channels, 3, 3, channels), "float32")
    x = np.ones((1, 9, 20, channels), "float32")
    x[0, 4, 7, 0] = np.inf
    function = lambda x: ops.conv2d(x, weights, padding="same", layout="NHWC")  # noqa: E731
    assert_same_bits(opsapi.jit(function)(x), function(x))


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "float32"])
@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize(
    "shape", [(1, 256, 40), (37, 19, 50), (5, 512, 3), (40, 64, 1)]
)
def test_both_operands_may_be_inputs(shape, transposed, dtype):
    rng, (rows, depth, columns) = np.random.default_rng(0), shape
    limits = np.iinfo("int8" if dtype == "float32" else dtype)
    a, b = (
        rng.integers(limits.min, limits.max, s, endpoint=True).astype(dtype)
        for s in [(2, rows, depth), (2, *(depth, columns)[:: 1 - 2 * transposed])]
    )

    def product(a, b):
        xp = opsapi.arrays.namespace(a, b)
        b = xp.permute_dims(b, (0, 2, 1)) if transposed else b
        wide = xp.float32 if dtype == "float32" else xp.int64
        return xp.astype(a, wide) @ xp.astype(b, wide)

    # These sums of floats are integers under 2**24, so any order gives the same.
    assert_same_bits(
        opsapi.jit(product)(fenced(a, True), fenced(b, True)), product(a, b)
    )


@pytest.mark.parametrize("seed", range(2 * SEEDS))
def test_channels_may_come_first_and_zero_points_may_be_computed(seed):
    rng, dtype = np.random.default_rng(seed), ("int8", "float32")[seed % 2]
    (batch, size, stride), sides = rng.integers(1, 4, 3), rng.integers(3, 20, 2)
    inputs, outputs = rng.choice([3, 8, 20, 48], 2)
    x = rng.integers(-128, 128, (batch, inputs, *sides)).astype(dtype)
    zero = rng.integers(-128, 128, (batch, 1, 1, 1)).astype(dtype)
    weights = rng.integers(-9, 10, (outputs, inputs, size, size)).astype(dtype)

    def convolve(x, zero):
        xp = opsapi.arrays.namespace(x, zero)
        if dtype == "int8":
            x, zero = xp.astype(x, xp.int16), xp.astype(zero, xp.int16)
        x = x - zero if seed % 4 < 2 else x
        return ops.conv2d(x, weights, stride=stride, padding="same", layout="NCHW")

    assert_same_bits(opsapi.jit(convolve)(x, zero), convolve(x, zero))


@pytest.mark.parametrize("far", [-(2**31), 2**32 - 200, 2**40])
def test_an_operand_may_lie_far_from_zero(far):
    rng = np.random.default_rng(0)
    x, weights = rng.integers(0, 100, (9, 20)), rng.integers(-99, 99, (20, 16))

    def products(x):
        xp = opsapi.arrays.namespace(x)
        small = xp.astype(xp.astype(x, xp.int8), xp.int64)
        padded = opsapi.arrays.pad(
            small + 2**62, widths=[(1, 1), (0, 0)], fill=-(2**63)
        )
        near = xp.clip(x + far, far, far + 100)
        return xp.concat([near @ weights, small @ (weights + far), padded @ weights])

    assert_same_bits(opsapi.jit(products)(x), products(x))


@pytest.mark.parametrize("features", [frozenset(), frozenset({"dotprod"})])
def test_code_for_arm_assembles(features):
    target = described("aarch64-unknown-linux-gnu", "", features)
    weights = np.arange(-72, 72, dtype="int8").reshape(16, 3, 3, 1)

    def layers(x):
        wide = ops.conv2d(x, weights, padding="same", layout="NHWC", dtype="int32")
        narrow = opsapi.arrays.astype(wide, as_dtype("int8"))
        return (ops.depthwise_conv2d(narrow, weights.T.copy(), layout="NHWC"),)

    program = compile_function(
        layers, [Spec((1, 9, 9, 1), as_dtype("int8"))], {}, target
    )
    words = np.frombuffer(program.code[: len(program.code) // 4 * 4], "<u4")
    assert np.any(words & 0xFFE0FC00 == 0x4E809400) == bool(features)  # That is sdot.


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "float32"])
@pytest.mark.parametrize("steps", [2, 3])
def test_a_product_reads_the_state_of_its_own_step(compiler, steps, dtype):
    rng = np.random.default_rng(0)
    start, xs = (rng.integers(0, 99, s).astype(dtype) for s in [(3, 24), (steps, 24)])
    weights = rng.integers(-9, 10, (24, 24)).astype(np.promote_types(dtype, "int16"))
    weights = weights if dtype == "float32" else weights.astype("int32")

    def recur(start, xs):
        xp = opsapi.arrays.namespace(start, xs)

        def step(state, slices):
            sums = xp.astype(state[0], weights.dtype) @ weights + slices[0]
            return (xp.astype(sums % 99, start.dtype),), ()

        return opsapi.arrays.scan(step, (start,), (xs,))[0][0]

    assert_same_bits(opsapi.jit(recur, backend=compiler)(start, xs), recur(start, xs))


@pytest.mark.parametrize("target", ["host", "avx2"])
def test_bytes_may_be_padded_with_a_wider_value(target):
    rng = np.random.default_rng(0)
    x, weights = rng.integers(-128, 128, (9, 18), "int8"), np.full((20, 16), 30_000)

    def product(x):
        wide = opsapi.arrays.astype(x, as_dtype("int64"))
        return opsapi.arrays.pad(wide, widths=[(0, 0), (1, 1)], fill=30_000) @ weights

    assert_same_bits(opsapi.jit(product, backend=backend_for(target))(x), product(x))


@pytest.mark.parametrize(("version", "terms"), [(20, "<8 x i32>"), (22, "<32 x i8>")])
def test_vnni_is_declared_as_each_llvm_wants_it(monkeypatch, version, terms):
    monkeypatch.setenv("OPSAPI_CACHE_DIR", "")
    monkeypatch.setattr(opsapi.compiler.llvm, "VERSION", (version, 1, 0))
    monkeypatch.setattr(CpuTarget, "machine_code", lambda _, ir: ir.encode())
    target = described("x86_64-unknown-linux-gnu", "", frozenset({"avx2", "avxvnni"}))
    weights = np.arange(-64, 64, dtype="int32").reshape(8, 16)
    program = compile_function(
        lambda x: (x @ weights,), [Spec((9, 8), as_dtype("uint8"))], {}, target
    )
    assert f"vpdpbusd.256(<8 x i32>, {terms}, {terms})" in program.code.decode()


@pytest.mark.parametrize("target", TARGETS)
def test_two_terms_of_a_sum_may_read_one_element(target):
    rng = np.random.default_rng(0)
    x, weights = rng.integers(0, 256, (300, 7), "uint8"), np.arange(1, 13, dtype="int8")

    def windows_of_windows(x):
        for axis, size, step in [(1, 3, 2), (2, 2, 1)]:
            x = opsapi.arrays.windows(x, axis=axis, size=size, step=step)
        b = weights.reshape(1, 3, 2, 2)
        return opsapi.arrays.dot(x, b, axes=(1, 2, 3), dtype=as_dtype("int32"))

    compiled = opsapi.jit(windows_of_windows, backend=backend_for(target))
    assert_same_bits(compiled(x), windows_of_windows(x))


@pytest.mark.parametrize("target", TARGETS)
def test_picks_that_are_known_to_be_bits(target):
    """LLVM 22 lost the mask between two picks that left a register together."""
    x, flags = np.arange(24, dtype="int16").reshape(8, 3), np.array([False, True, True])

    def pick(x, flags):
        xp = opsapi.arrays.namespace(x, flags)
        taken = xp.take(x, xp.astype(flags, xp.int64) % 3, axis=1)
        return xp.astype(
            opsapi.arrays.windows(taken, axis=1, size=2, step=1), xp.float16
        )

    compiled = opsapi.jit(pick, backend=backend_for(target))
    assert_same_bits(compiled(x, flags), pick(x, flags))


def test_a_folded_product_keeps_every_term():
    def product(x):
        xp = opsapi.arrays.namespace(x)
        return x + xp.full((1, 2), np.inf, dtype=x.dtype) @ xp.asarray(
            [[2], [-1]], dtype=x.dtype
        )

    assert np.isnan(opsapi.jit(product)(np.ones((1, 1), "float32"))).all()
