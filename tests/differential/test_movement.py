"""Rearranging, slicing, padding and indexing, against the real runtimes."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np
import pytest
from helpers import assert_same_bits

from benchmarks.layer import random_tensor
from benchmarks.operators.movement import layer_of
from benchmarks.tflite_model import Tensor
from differential import Refused, compare, ours, theirs
from opsapi import workloads as w


def sizes(rng, rank=None, least=1):
    rank = rank or rng.integers(1, 5)
    return rng.integers(least, least + int(2 * 2000 ** (1 / rank)), rank).tolist()


def any_axis(rng, rank):
    return int(rng.integers(-rank, rank))


def margins(rng, limits):
    return [rng.integers(0, min(n, 3), 2, endpoint=True) for n in limits]


def reshape(rng, make):
    shape = sizes(rng)
    return w.Reshape(shape=(-1, *rng.permutation(shape)[1:])), make(shape)


def transpose(rng, make):
    shape = sizes(rng, rng.integers(1, 6))
    return w.Transpose(axes=rng.permutation(len(shape))), make(shape)


def reverse(rng, make):
    shape = sizes(rng)
    first = rng.integers(len(shape))  # LiteRT takes only neighbouring axes.
    return w.ReverseV2(axes=range(first, rng.integers(first, len(shape)) + 1)), make(
        shape
    )


def tile(rng, make):
    shape = sizes(rng)
    return w.Tile(multiples=rng.integers(1, 3, len(shape))), make(shape)


def broadcast_to(rng, make):
    shape = sizes(rng, 4)
    source = np.where(rng.random(4) < 0.5, 1, shape)[rng.integers(3) :]
    return w.BroadcastTo(shape=shape), make(source)


def concat(rng, make):
    shape, inputs = sizes(rng), []
    axis = any_axis(rng, len(shape))
    for shape[axis] in rng.integers(1, 9, rng.integers(2, 5)):
        inputs.append(make(shape))
    return w.Concat(axis=axis), *inputs


def stack(rng, make):
    shape = sizes(rng)
    inputs = [make(shape) for _ in range(rng.integers(1, 4))]
    return w.Stack(axis=any_axis(rng, len(shape) + 1)), *inputs


def split(rng, make):
    shape, parts = sizes(rng), rng.integers(2, 5)
    axis = any_axis(rng, len(shape))
    shape[axis] *= parts
    return w.Splitter(axis=axis, parts=parts), make(shape)


def split_by_sizes(rng, make):
    shape, pieces = sizes(rng), rng.integers(1, 9, 3)
    axis = any_axis(rng, len(shape))
    shape[axis] = pieces.sum()
    pieces[rng.integers(3)] = -1
    return w.Splitter(axis=axis, sizes=pieces), make(shape)


def pad(rng, make, mode="constant"):
    shape = sizes(rng)
    widths = margins(rng, np.subtract(shape, mode == "reflect"))
    return w.Pad(padding=widths, mode=mode), make(shape)


def pad_with_value(rng, make):
    descriptor, x = pad(rng, make)
    return replace(descriptor, value=x.scale * (int(x.array.flat[0]) - x.zero_point)), x


def slice_(rng, make):
    shape = np.array(sizes(rng))
    begin = rng.integers(shape // 3 + 1)
    size = np.where(rng.random(len(shape)) < 0.4, -1, rng.integers(shape - begin) + 1)
    return w.Slice(begin=begin, size=size), make(shape)


def strided_slice(rng, make, masks=("begin", "end", "shrink_axis")):
    shape = np.array(sizes(rng, least=6))
    rank = len(shape)
    strides = rng.choice([1, 1, 2, 3, -1, -2], rank)
    bits = {name: rng.random(rank) < 0.25 for name in masks}
    if "ellipsis" in bits:
        bits["ellipsis"] &= np.cumsum(bits["ellipsis"]) == 1
        bits["new_axis"] &= np.cumsum(bits["new_axis"]) == 1
    strides[bits["shrink_axis"]] = 1
    low, high = rng.choice([-99, 0, 1, 2], rank), rng.choice([99, -1, -2, 5], rank)
    low[bits["shrink_axis"]] = rng.integers(-6, 6)
    begin, end = np.where(strides > 0, (low, high), (high, low))
    given = {f"{k}_mask": int(v @ (1 << np.arange(rank))) for k, v in bits.items()}
    return w.StridedSlice(begin=begin, end=end, strides=strides, **given), make(shape)


def space_to_batch(rng, make, padded=True):
    blocks = rng.integers(1, 4, rng.integers(1, 3))
    batch, *space, channels = sizes(rng, len(blocks) + 2)
    widths = [
        (before, -(n + before) % block)
        for n, before, block in zip(
            space, rng.integers(3, size=2), blocks, strict=False
        )
    ]
    if not padded:
        space, widths = space * blocks, None
    descriptor = w.SpaceToBatchNd(block_shape=blocks, padding=widths, layout="NHWC")
    return descriptor, make((batch, *space, channels))


def batch_to_space(rng, make):
    blocks = rng.integers(1, 4, rng.integers(1, 3))
    batch, *space, channels = sizes(rng, len(blocks) + 2)
    crops = margins(rng, (space * blocks - 1) // 2)
    descriptor = w.BatchToSpaceNd(block_shape=blocks, crops=crops, layout="NHWC")
    return descriptor, make((batch * blocks.prod(), *space, channels))


def space_to_depth(rng, make):
    block = rng.integers(2, 4)
    shape = np.multiply(sizes(rng, 4), (1, block, block, 1))
    return w.SpaceToDepth(block=block, layout="NHWC"), make(shape)


def depth_to_space(rng, make):
    block = rng.integers(2, 4)
    shape = np.multiply(sizes(rng, 4), (1, 1, 1, block**2))
    return w.DepthToSpace(block=block, layout="NHWC"), make(shape)


def gather(rng, make):
    shape = sizes(rng)
    axis = rng.integers(len(shape))
    batch = rng.integers(axis + 1)
    own = rng.integers(1, 6, rng.integers(1, 3))
    indices = rng.integers(0, shape[axis], (*shape[:batch], *own), "int32")
    return w.Gather(axis=axis, batch_dims=batch), make(shape), Tensor(indices)


def points(rng, shape):
    depth = rng.integers(len(shape)) + 1
    return Tensor(rng.integers(0, shape[:depth], (*rng.integers(1, 9, 2), depth), "i4"))


def gather_nd(rng, make):
    shape = sizes(rng)
    return w.GatherNd(), make(shape), points(rng, shape)


def scatter_nd(rng, make):
    """LiteRT adds codes and wraps, so these have zero point 0 and stay in range."""
    shape = sizes(rng, least=4)
    indices = points(rng, shape)
    *count, depth = indices.array.shape
    updates = make((*count, *shape[depth:]))
    _, repeats = np.unique(indices.array.reshape(-1, depth), axis=0, return_counts=True)
    updates.array = np.trunc(updates.array / repeats.max()).astype(updates.array.dtype)
    updates.zero_point = 0
    return w.ScatterNd(function="add", shape=shape), indices, updates


ALL_MASKS = ("begin", "end", "shrink_axis", "ellipsis", "new_axis")
DRAWS = {
    "RESHAPE": reshape,
    "TRANSPOSE": transpose,
    "REVERSE_V2": reverse,
    "TILE": tile,
    "BROADCAST_TO": broadcast_to,
    "CONCATENATION": concat,
    "PACK": stack,
    "SPLIT": split,
    "SPLIT_V": split_by_sizes,
    "PAD": pad,
    "PADV2": pad_with_value,
    "MIRROR_PAD-reflect": partial(pad, mode="reflect"),
    "MIRROR_PAD-symmetric": partial(pad, mode="symmetric"),
    "SLICE": slice_,
    "STRIDED_SLICE": strided_slice,
    "STRIDED_SLICE-all": partial(strided_slice, masks=ALL_MASKS),
    "SPACE_TO_BATCH_ND": space_to_batch,
    "BATCH_TO_SPACE_ND": batch_to_space,
    "SPACE_TO_DEPTH": space_to_depth,
    "DEPTH_TO_SPACE": depth_to_space,
    "GATHER": gather,
    "GATHER_ND": gather_nd,
    "SCATTER_ND": scatter_nd,
}
RUNTIMES = ("litert", "xnnpack", "tflm")
TYPES = ("int8", "uint8", "int16")


def drawn(runtime, name, dtype, rng, **fixed):
    coding = random_tensor(rng, (), dtype, **fixed).parameters
    make = partial(random_tensor, rng, dtype=dtype, **coding)
    if (runtime, name) == ("tflm", "SPACE_TO_BATCH_ND"):  # Its padding is faulty.
        return layer_of(*space_to_batch(rng, make, padded=False))
    return layer_of(*DRAWS[name](rng, make))


def has_kernel(runtime, name, dtype):
    if runtime != "tflm":
        return dtype != "int16" or name not in NO_INT16
    if name in ("TILE", "SCATTER_ND", "STRIDED_SLICE-all"):
        return False
    if dtype == "uint8":
        return name in ("RESHAPE", "REVERSE_V2", "BROADCAST_TO")
    return dtype == "int8" or not name.startswith(NO_INT16 + NO_INT16_IN_TFLM)


NO_INT16 = ("SPACE_TO_DEPTH", "DEPTH_TO_SPACE", "SCATTER_ND")
NO_INT16_IN_TFLM = ("MIRROR_PAD", "SPACE_TO_BATCH", "BATCH_TO_SPACE", "GATHER")
CASES = list(product(RUNTIMES, DRAWS, TYPES))
KERNELS = [case for case in CASES if has_kernel(*case)]


@pytest.mark.parametrize(("runtime", "name", "dtype"), KERNELS)
def test_same_integers(runtime, name, dtype):
    compare(runtime, partial(drawn, runtime, name, dtype))


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_missing_kernels_are_missing(runtime):
    for _, name, dtype in (c for c in CASES if c[0] == runtime and c not in KERNELS):
        layer = drawn(runtime, name, dtype, np.random.default_rng(0))
        if name == "STRIDED_SLICE-all":
            fields = {"begin": [0], "end": [1], "new_axis_mask": 1}
            layer = layer_of(w.StridedSlice(**fields), *layer.inputs)
        with pytest.raises(Refused):
            theirs(runtime, layer)


@pytest.mark.parametrize("runtime", ["litert", "xnnpack"])
@pytest.mark.parametrize("ties", [False, True])
def test_uint8_concatenation_rescales(runtime, ties):
    def draw(rng):
        layer = layer_of(*concat(rng, partial(random_tensor, rng, dtype="uint8")))
        (y,) = layer.outputs
        y.scale, y.zero_point = np.float32(rng.uniform(0.01, 0.1)), rng.integers(256)
        for x in layer.inputs if ties else ():
            x.scale = y.scale * np.float32(
                rng.choice([0.1, 1 / 6, 0.25, 0.5, 0.7, 1.5])
            )
        return layer

    compare(runtime, draw)
    if ties:  # These tell its formula from Arm NN's.
        layer = draw(np.random.default_rng(0))
        assert np.any(ours("armnn", layer)[0] != theirs(runtime, layer)[0])


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_no_other_kernel_rescales(runtime):
    """Given an output of another scale, each refuses or just copies the codes."""
    copied = 0
    for _, name, dtype in (case for case in KERNELS if case[0] == runtime):
        if (name, dtype) == ("CONCATENATION", "uint8"):
            continue
        layer = drawn(runtime, name, dtype, np.random.default_rng(0), zero_point=0)
        codes = ours(runtime, layer)[0]
        for y in layer.outputs:
            y.scale *= 4
        assert np.abs(ours(runtime, layer)[0] - codes / 4).max() <= 0.5
        with suppress(Refused):
            assert_same_bits(theirs(runtime, layer)[0], codes)
            copied += 1
    assert copied


def test_tflm_pads_blocks_with_an_arbitrary_code():
    blocks = w.SpaceToBatchNd(block_shape=(2,), padding=((1, 1),), layout="NHWC")
    wrong = 0
    for zero in (-5, 6, 7):  # It reads memory that was never set, so one may be right.
        x = Tensor(np.int8([1, 2, 3, 4]).reshape(1, 4, 1), scale=1, zero_point=zero)
        layer = layer_of(blocks, x)
        assert ours("tflm", layer)[0].ravel().tolist() == [zero, 2, 4, 1, 3, zero]
        first, *data, _ = theirs("tflm", layer)[0].ravel().tolist()
        assert data == [2, 4, 1, 3]
        wrong += first != zero
    assert wrong


@pytest.mark.parametrize("runtime", ["litert", "xnnpack"])
@pytest.mark.parametrize(("zero_point", "right"), [(0, [0, 127]), (90, [90, 110])])
def test_litert_scatters_add_codes(runtime, zero_point, right):
    updates = Tensor(np.int8([100, 100]), scale=1, zero_point=zero_point)
    descriptor = w.ScatterNd(function="add", shape=(2,))
    layer = layer_of(descriptor, Tensor(np.int32([[1], [1]])), updates)
    assert theirs(runtime, layer)[0].tolist() == [0, -56]
    assert ours(runtime, layer)[0].tolist() == right


@pytest.mark.parametrize("index", [-1, 3])
def test_litert_refuses_indices_that_are_negative_or_too_large(index):
    x = Tensor(np.int8([1, 2, 3]), scale=1, zero_point=-5)
    layer = layer_of(w.Gather(), x, Tensor(np.int32([index])))
    with pytest.raises(Refused):
        theirs("litert", layer)
    assert ours("litert", layer)[0].tolist() == [3 if index < 0 else -5]
