"""Pooling, resizing and reductions against the real runtimes."""

import math

import numpy as np
import pytest

from benchmarks.layer import random_tensor
from benchmarks.operators.spatial import (
    ACTIVATIONS,
    pooling,
    reducing,
    resizing,
    searching,
)
from benchmarks.tflite_model import Tensor
from differential import Refused, compare, ours, theirs

RUNTIMES = ["litert", "xnnpack", "tflm"]
TYPES = ["int8", "uint8", "int16"]

NO_KERNEL = [
    *((runtime, "l2", dtype) for runtime in RUNTIMES for dtype in TYPES),
    *((runtime, "prod", "uint8") for runtime in RUNTIMES),
    *(("tflm", name, "uint8") for name in ("average_pool", "max_pool", "sum", "mean")),
    *(("tflm", name, "uint8") for name in ("nearest", "bilinear", "max", "min")),
    *(("tflm", name, "int16") for name in ("bilinear", "max", "min", "prod")),
    *(("tflm", name, t) for name in ("argmin", "argmax") for t in ("uint8", "int16")),
    *((r, name, "int16") for r in RUNTIMES[:2] for name in ("argmin", "argmax")),
    ("tflm", "prod", "int8"),
]


def codes(rng, shape, dtype):
    """Draw codes: of every size, or near the zero point, where sums tie often."""
    x, info = random_tensor(rng, shape, dtype), np.iinfo(dtype)
    if dtype != "int16" and rng.random() < 0.3:
        x.zero_point = int(rng.integers(info.min, info.max + 1))
    if rng.random() < 0.3:
        near = x.zero_point + rng.integers(-6, 7, shape)
        x.array = np.clip(near, info.min, info.max).astype(dtype)
    if rng.random() < 0.3:
        x.scale = 2.0 ** round(math.log2(x.scale))
    return x


def image(rng, dtype):
    channels = rng.choice([1, 2, 3, 8, 19, 35], p=[0.3, 0.3, 0.2, 0.1, 0.05, 0.05])
    return codes(rng, (rng.integers(1, 3), *rng.integers(1, 20, 2), channels), dtype)


def draw_pool(rng, operation, dtype):
    x, padding = image(rng, dtype), str(rng.choice(["same", "valid"]))
    room = np.array(x.array.shape[1:3]) + 2 * (padding == "same")
    size = rng.integers(1, np.minimum(room, rng.choice([2, 4, 20])) + 1)
    activation = str(rng.choice(ACTIVATIONS))
    if activation != "none" and rng.random() < 0.5:  # The bound lands on a tie.
        bound = 6 if activation == "relu6" else 1
        x.scale = float(np.float32(bound / (rng.integers(1, 100) + 0.5)))
    return pooling(
        x,
        operation=operation,
        size=size,
        stride=rng.integers(1, 4, 2),
        padding=padding,
        activation=activation,
    )


def draw_resize(rng, method, dtype):
    x = image(rng, dtype)
    lengths = np.array(x.array.shape[1:3])
    flags = [(False, False), (False, True), (True, False), (True, True)]
    corners, half = flags[rng.integers(4 if method == "nearest" else 3)]
    size = rng.integers(1, 32, 2)
    if rng.random() < 0.4:  # Weights of halves and quarters make ties.
        size = (lengths - corners) * rng.choice([1, 2, 4], 2) + corners
    elif rng.random() < 0.3:  # With a common factor, samples land on cells' edges.
        cells, samples = rng.integers(1, 12, (2, 2)) * rng.integers(4, 9, 2)
        x, size = codes(rng, (1, *cells + corners, 1), dtype), samples + corners
    elif rng.random() < 0.7:  # Long axes show how positions are rounded.
        x = codes(rng, (1, 2, rng.integers(100, 700), 1), dtype)
        size = (3, rng.integers(1, 450))  # With many more, LiteRT reads past the row.
    return resizing(
        x, size=size, method=method, align_corners=corners, half_pixel_centers=half
    )


def reduced(rng, dtype, longest):
    """Draw a tensor that is long along some axes, and those others."""
    rank = rng.integers(2, 5)
    axes = rng.permutation(rank)[: rng.integers(1, rank)]
    shape = rng.integers(1, 2 * 500 ** (1 / (rank - len(axes))), rank)
    shape[axes] = rng.integers(1, longest ** (1 / len(axes)) + 1, len(axes))
    return codes(rng, shape, dtype), tuple(axes - rank * rng.integers(2))


def draw_reduce(rng, operation, dtype):
    x, axes = reduced(rng, dtype, 4 if operation == "prod" else rng.choice([8, 200]))
    if operation == "prod" and all(x.array.shape[k] == 1 for k in axes):
        return draw_reduce(rng, operation, dtype)  # The default interpreter's fault.
    terms, output = math.prod(x.array.shape[k] for k in axes), {}
    if operation not in ("max", "min"):
        steps = x.array.astype(float) - x.zero_point
        real = getattr(np, operation)(steps * x.scale, axes)
        scale = max(np.abs(real).max(), x.scale) / 2 ** (8 * x.array.itemsize - 1)
        if operation != "prod" and rng.random() < 0.6:  # Every few sums are a tie.
            unit = x.scale / (terms if operation == "mean" else 1)
            scale = unit * 2 * math.ceil(scale / unit / 2)
        if operation == "mean" and rng.random() < 0.2:
            scale = x.scale
        zero_point = random_tensor(rng, (), dtype).zero_point
        output = {"scale": float(np.float32(scale)), "zero_point": zero_point}
    keep_dims = bool(rng.integers(2))
    return reducing(x, output, operation=operation, axes=axes, keep_dims=keep_dims)


def draw_search(rng, operation, dtype):
    x, axes = reduced(rng, dtype, 100)
    return searching(x, operation=operation, axis=axes[0])


DRAWS = {
    "max_pool": (draw_pool, "max"),
    "average_pool": (draw_pool, "average"),
    "l2": (draw_pool, "l2"),
    **{method: (draw_resize, method) for method in ("bilinear", "nearest")},
    **{name: (draw_reduce, name) for name in ("sum", "mean", "max", "min", "prod")},
    **{f"arg{name}": (draw_search, name) for name in ("min", "max")},
}
CASES = [(r, name, t) for r in RUNTIMES for name in DRAWS for t in TYPES]


@pytest.mark.parametrize(
    ("runtime", "name", "dtype"), [case for case in CASES if case not in NO_KERNEL]
)
def test_same_integers(runtime, name, dtype):
    draw, operation = DRAWS[name]
    compare(runtime, lambda rng: draw(rng, operation, dtype))


@pytest.mark.parametrize(("runtime", "name", "dtype"), NO_KERNEL)
def test_has_no_kernel(runtime, name, dtype):
    draw, operation = DRAWS[name]
    with pytest.raises(Refused):
        theirs(runtime, draw(np.random.default_rng(0), operation, dtype))


def test_default_interpreter_copies_a_product_of_one_factor():
    x = Tensor(np.int8([[10], [-20]]), 1.0)
    layer = reducing(x, {"scale": 2.0}, operation="prod", axes=(1,))
    assert theirs("xnnpack", layer)[0].tolist() == [10, -20]
    assert theirs("litert", layer)[0].tolist() == [5, -10]
    assert ours("xnnpack", layer)[0].tolist() == [5, -10]


@pytest.mark.parametrize("runtime", ["litert", "tflm"])
def test_bilinear_reads_past_the_row_when_its_step_is_rounded_up(runtime):
    x = Tensor(np.int8([[10, 10], [-90, -90]]).reshape(1, 2, 2, 1), 1.0)
    layer = resizing(x, size=(1, 700), method="bilinear", half_pixel_centers=False)
    assert theirs(runtime, layer)[0].min() < 0
    assert np.all(ours(runtime, layer)[0] == 10)


@pytest.mark.parametrize("name", ["max", "average", "bilinear", "nearest"])
def test_litert_ignores_the_scale_of_the_output(name):
    x, coarser = Tensor(np.full((1, 2, 2, 1), 40, "int8"), 1.0), {"scale": 2.0}
    if name in ("max", "average"):
        layer = pooling(x, coarser, operation=name, size=2, stride=2)
    else:
        layer = resizing(x, coarser, method=name, size=(1, 1), align_corners=True)
    assert theirs("litert", layer)[0].item() == 40
    assert ours("litert", layer)[0].item() == 20


def test_a_running_product_overflows():
    x = Tensor(np.int16([[2**14, 2**14, 2**4]]), 1.0)
    layer = reducing(x, {"scale": 1.0}, operation="prod", axes=(1,))
    assert theirs("litert", layer)[0].item() == 0
    assert ours("litert", layer)[0].item() == 32767


def test_a_long_sum_overflows():
    x = Tensor(np.full((1, 70000), 32000, "int16"), 1.0)
    layer = reducing(x, operation="mean", axes=(1,))
    assert theirs("litert", layer)[0].item() < 0
    assert ours("litert", layer)[0].item() == 32000


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("operation", ["sum", "mean"])
def test_over_no_axes(operation, dtype):
    def draw(rng):
        x = codes(rng, (1000,), dtype)
        scale = float(np.float32(x.scale * rng.choice([4, 6, 10])))
        return reducing(x, {"scale": scale}, operation=operation, axes=())

    compare("litert", draw)
    compare("xnnpack", draw)
