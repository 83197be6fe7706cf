"""Each workload on every backend, type and layout, against its definition."""

import numpy as np
import oracles
import pytest
from helpers import (
    FLOATS,
    INTEGERS,
    assert_same_bits,
    assert_within_steps,
    parameters,
    random_tensor,
    run,
)
from oracles import decode, encode

from benchmarks.tflite_model import Tensor
from opsapi import TensorInfo, workloads

STORAGE = [(dtype, False) for dtype in FLOATS + INTEGERS] + [
    (t, True) for t in INTEGERS
]
every_storage = pytest.mark.parametrize(
    ("dtype", "per_axis"), STORAGE, ids=[t + "-per-axis" * p for t, p in STORAGE]
)


@pytest.fixture
def rng():
    return np.random.default_rng(7)


def statistics(rng, channels):
    mean, beta, gamma = (rng.normal(0, 1, channels).astype("f4") for _ in range(3))
    variance = rng.uniform(0.3, 3, channels).astype("f4")
    return [Tensor(vector) for vector in (mean, variance, beta, gamma)]


@every_storage
@pytest.mark.parametrize(
    ("shape", "layout"),
    [
        ((5, 19), "NHWC"),
        ((2, 13, 11, 3), "NHWC"),
        ((2, 5, 7, 11), "NCHW"),
        ((2, 3, 4, 5, 6), "NCHW"),
    ],
)
def test_batch_normalization(engine, rng, dtype, per_axis, shape, layout):
    channel = len(shape) - 1 if layout == "NHWC" else 1
    axis = channel if per_axis else None
    x, stats = random_tensor(rng, shape, dtype, axis), statistics(rng, shape[channel])
    out = parameters(rng, dtype, shape, axis)
    descriptor = workloads.BatchNormalization(eps=1e-3, layout=layout)

    actual = run(
        descriptor, [x], stats, TensorInfo(shape, dtype, **out), backend=engine
    )

    real = oracles.batch_norm(decode(x), *map(decode, stats), 1e-3, layout)
    assert_same_bits(actual, encode(real, dtype, **out))


@every_storage
@pytest.mark.parametrize(
    ("shape", "slopes", "axis", "constant"),
    [
        ((2, 9, 7, 37), (37,), None, True),
        ((3, 1, 70), (4, 1), None, False),
        ((2, 5, 9, 8), (5,), 1, True),
        ((300,), (), None, True),
    ],
)
def test_prelu(engine, rng, dtype, per_axis, shape, slopes, axis, constant):
    x = random_tensor(rng, shape, dtype, 0 if per_axis else None)
    alpha = random_tensor(rng, slopes, dtype, 0 if per_axis and slopes else None)
    aligned = (
        decode(alpha)
        if axis is None
        else oracles.along(decode(alpha), axis, len(shape))
    )
    real = oracles.prelu(decode(x), aligned)
    out = parameters(rng, dtype, real.shape, 0 if per_axis else None, spread=8)
    operands = ([x], [alpha]) if constant else ([x, alpha], [])
    output = TensorInfo(real.shape, dtype, **out)

    actual = run(workloads.Prelu(axis=axis), *operands, output, backend=engine)

    assert_same_bits(actual, encode(real, dtype, **out))


@every_storage
@pytest.mark.parametrize("operation", ["sum", "mean", "max", "min", "prod"])
@pytest.mark.parametrize(
    ("shape", "axes", "keep_dims"),
    [
        ((2, 5, 7, 3), (1, 2), False),
        ((3, 4, 19), (-1, 0), True),
        ((2, 3, 4), None, False),
    ],
)
def test_reduce(engine, rng, dtype, per_axis, operation, shape, axes, keep_dims):
    x = random_tensor(rng, shape, dtype, len(shape) - 1 if per_axis else None)
    if operation == "prod":  # Keep it in the range of every type.
        x.array = encode(
            rng.choice([-1, 1], shape) * rng.uniform(0.7, 1.4, shape),
            dtype,
            **x.parameters,
        )
    real = oracles.reduce(decode(x), operation, axes, keep_dims)
    # float32 holds no more than 24 bits of a result, so the steps are kept coarser.
    out = parameters(rng, dtype, real.shape, spread=4 * np.abs(real).max())
    descriptor = workloads.Reduce(operation=operation, axes=axes, keep_dims=keep_dims)
    output = TensorInfo(real.shape, dtype, **out)

    actual = run(descriptor, [x], [], output, backend=engine)

    if operation in ("max", "min"):
        assert_same_bits(actual, encode(real.astype("f4"), dtype, **out))
    else:  # The oracle rounds once, and the workload after each of its steps.
        assert_within_steps(actual, encode(real, dtype, **out), 1)
    if dtype in INTEGERS:
        assert_same_bits(actual, run(descriptor, [x], [], output, backend="numpy"))


@pytest.mark.parametrize("dtype", ["float32", "int8"])
@pytest.mark.parametrize("operation", ["sum", "max"])
@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        ((2, 211, 97, 3), (1, 2)),
        ((1, 67, 59, 37), (1, 2)),
        ((3, 5, 140_001), (2,)),
        ((7, 6, 33, 31), (0, 2, 3)),
        ((1013, 300), (0,)),
        ((700, 3), (1,)),
        ((300_007,), None),
    ],
)
def test_long_reductions(engine, rng, dtype, operation, shape, axes):
    """Whole numbers sum exactly in any order, so every term must count just once."""
    codes = rng.integers(-100, 100, shape).astype(dtype)
    real = oracles.reduce(codes, operation, axes, False)
    out = (
        {"scale": 2.0 ** np.ceil(np.log2(np.abs(real).max() / 120))}
        if dtype == "int8"
        else {}
    )
    x = Tensor(codes, 1.0 if out else None)
    descriptor = workloads.Reduce(operation=operation, axes=axes)

    actual = run(
        descriptor, [x], [], TensorInfo(real.shape, dtype, **out), backend=engine
    )

    assert_same_bits(actual, encode(real, dtype, **out))


@every_storage
@pytest.mark.parametrize(
    ("shape", "block_shape", "padding", "layout"),
    [
        ((2, 45, 3), (4,), ((1, 2),), "NHWC"),
        ((2, 7, 10, 24), (2, 3), ((1, 0), (0, 2)), "NHWC"),
        ((2, 3, 6, 75), (3, 2), ((0, 0), (3, 2)), "NCHW"),
        ((1, 4, 5, 6, 2), (2, 1, 3), ((0, 0), (0, 0), (0, 0)), "NHWC"),
    ],
)
@pytest.mark.parametrize("requantize", [False, True], ids=["same", "requantized"])
def test_space_to_batch(
    engine, rng, dtype, per_axis, shape, block_shape, padding, layout, requantize
):
    channel = len(shape) - 1 if layout == "NHWC" else 1
    x = random_tensor(rng, shape, dtype, channel if per_axis else None)
    real = oracles.space_to_batch(decode(x), block_shape, padding, layout)
    out = parameters(rng, dtype, real.shape) if requantize else x.parameters
    descriptor = workloads.SpaceToBatchNd(
        block_shape=block_shape, padding=padding, layout=layout
    )
    output = TensorInfo(real.shape, dtype, **out) if requantize else None

    actual = run(descriptor, [x], [], output, backend=engine)

    assert_same_bits(actual, encode(real, dtype, **out))


@pytest.mark.parametrize("axis", [None, 1, 2])
@pytest.mark.parametrize("source", FLOATS + INTEGERS)
@pytest.mark.parametrize("dtype", INTEGERS)
def test_quantize(engine, rng, dtype, source, axis):
    x = random_tensor(rng, (3, 5, 47), source, axis)
    out = parameters(rng, dtype, x.array.shape, axis, spread=3)
    output = TensorInfo(x.array.shape, dtype, **out)

    actual = run(workloads.Quantize(), [x], [], output, backend=engine)

    assert_same_bits(actual, encode(decode(x), dtype, **out))


@every_storage
@pytest.mark.parametrize("result", FLOATS)
def test_dequantize(engine, rng, dtype, per_axis, result):
    x = random_tensor(rng, (3, 5, 47), dtype, 1 if per_axis else None)
    output = None if result == "float32" else TensorInfo(x.array.shape, result)

    actual = run(workloads.Dequantize(), [x], [], output, backend=engine)

    assert_same_bits(actual, encode(decode(x), result))


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
@pytest.mark.parametrize("seed", range(12))
def test_every_code_of_every_channel(compiler, dtype, seed):
    """The compiler replaces these by lines or tables. Round numbers provoke ties."""
    rng = np.random.default_rng(seed)
    channels = int(rng.choice([1, 3, 40]))
    codes = np.arange(256).astype(dtype).repeat(channels).reshape(256, channels)

    def number(size=None):
        rounded = rng.choice([0.05, 0.1, 0.25, 0.3, 0.5, 1, 2, 300], size)
        return np.float32(rounded if seed % 2 else np.exp(rng.normal(-1, 2, size)))

    x = Tensor(codes, number(), int(codes[rng.integers(256), 0]))
    out = {"scale": number(), "zero_point": int(codes[rng.integers(256), 0])}
    output = TensorInfo(codes.shape, dtype, **out)
    vectors = [
        Tensor(number(channels) * sign)
        for sign in (-1, 1, 1, rng.choice([-1, 0, 1], channels).astype("f4"))
    ]
    normalization = workloads.BatchNormalization(eps=0, layout="NHWC")

    normalized = run(normalization, [x], vectors, output, backend=compiler)
    activated = run(workloads.Prelu(), [x], vectors[3:], output, backend=compiler)

    real = oracles.batch_norm(decode(x), *map(decode, vectors), 0, "NHWC")
    assert_same_bits(normalized, encode(real, dtype, **out))
    assert_same_bits(
        activated, encode(oracles.prelu(decode(x), decode(vectors[3])), dtype, **out)
    )


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
@pytest.mark.parametrize("axis", [None, 0])
def test_quantize_on_both_sides_of_every_tie(engine, rng, dtype, axis):
    """Each value has a vector to itself, so no neighbour forces the full division."""
    scale = np.exp(rng.uniform(-60, 60, 3 if axis == 0 else None)).astype("f4")
    zero_point = rng.choice(
        [np.iinfo(dtype).min, np.iinfo(dtype).max, 77], np.shape(scale)
    )
    out = {"scale": scale, "zero_point": zero_point, "axis": axis}
    nudges = 1 + np.array([0, *2 ** np.arange(14), *-(2 ** np.arange(14))]) * 2.0**-24
    ties = np.outer(np.arange(-257, 257) + 0.5, nudges).ravel()
    steps = np.concatenate(
        [ties, [np.inf, -np.inf, np.nan, 1e9, -1e9, 400, -400, -700]]
    )
    x = np.zeros((3, len(steps), 64), "f4")
    x[..., 0] = steps * np.reshape(scale, (-1, 1))
    x[0, 0, 0] = np.uint32(0x7FC12345).view("f4")  # A NaN with a payload.
    output = TensorInfo(x.shape, dtype, **out)

    actual = run(workloads.Quantize(), [Tensor(x)], [], output, backend=engine)

    assert_same_bits(actual, encode(x, dtype, **out))
