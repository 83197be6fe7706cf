"""Rearranging, slicing and padding. Values only move, so all is compared exactly."""

import numpy as np
import pytest
from helpers import assert_same_bits, execute, parameters, random_tensor
from oracles import decode, encode, space_to_batch

from benchmarks.layer import Layer, described
from benchmarks.tflite_model import Tensor
from opsapi import (
    ArgumentError,
    ArgumentTypeError,
    Arithmetic,
    Constant,
    DescriptorError,
    TensorInfo,
    Workload,
    ops,
    quant,
)
from opsapi import workloads as w
from opsapi.quant.profiles.family import PROFILES
from opsapi.testing import from_numpy, to_numpy

WIDTHS = ((0, 0), (2, 1), (0, 3), (1, 0))
SHAPE = (2, 4, 6, 12)
STORAGE = ["bool", "uint8", "int16", "int32", "int64", "float16", "bfloat16", "float64"]


def batch_to_space(x, blocks, crops):
    (bh, bw), n = blocks, len(x) // np.prod(blocks)
    y = np.empty((n, x.shape[1] * bh, x.shape[2] * bw, x.shape[3]), x.dtype)
    for i, j in np.ndindex(blocks):
        y[:, i::bh, j::bw] = x[(i * bw + j) * n :][:n]
    (top, bottom), (left, right) = crops
    return y[:, top : y.shape[1] - bottom, left : y.shape[2] - right]


def space_to_depth(x):
    return np.concatenate([x[:, i::2, j::2] for i, j in np.ndindex(2, 2)], axis=-1)


def depth_to_space(x):
    return batch_to_space(np.concatenate(np.split(x, 4, -1)), (2, 2), [(0, 0)] * 2)


def nchw(oracle):
    return lambda x: np.moveaxis(oracle(np.moveaxis(x, 1, -1)), -1, 1)


CASES = {
    "reshape": (w.Reshape(shape=(8, -1, 12)), lambda x: x.reshape(8, 6, 12)),
    "transpose": (
        w.Transpose(axes=(2, 0, -1, 1)),
        lambda x: np.einsum("abcd->cadb", x),
    ),
    "reverse": (w.ReverseV2(axes=(-1, 1)), lambda x: x[:, ::-1, :, ::-1]),
    "tile": (w.Tile(multiples=(1, 2, 1, 3)), lambda x: np.tile(x, (1, 2, 1, 3))),
    "broadcast": (w.BroadcastTo(shape=(3, *SHAPE)), lambda x: np.stack([x] * 3)),
    "shuffle": (
        w.ChannelShuffle(groups=3, axis=-1),
        lambda x: x[..., [0, 4, 8, 1, 5, 9, 2, 6, 10, 3, 7, 11]],
    ),
    "split": (
        w.Splitter(axis=-1, sizes=(5, 0, -1, 1)),
        lambda x: np.split(x, [5, 5, 11], -1),
    ),
    "split evenly": (w.Splitter(axis=2, parts=3), lambda x: np.split(x, 3, 2)),
    "pad": (w.Pad(padding=WIDTHS), lambda x: np.pad(x, WIDTHS)),
    "reflect": (
        w.Pad(padding=WIDTHS, mode="reflect"),
        lambda x: np.pad(x, WIDTHS, "reflect"),
    ),
    "symmetric": (
        w.Pad(padding=WIDTHS, mode="symmetric"),
        lambda x: np.pad(x, WIDTHS, "symmetric"),
    ),
    "slice": (
        w.Slice(begin=(1, 0, 2, 3), size=(1, -1, 3, -1)),
        lambda x: x[1:, :, 2:5, 3:],
    ),
    "strided slice": (
        w.StridedSlice(
            begin=(-1, 0, 0, 99, 1),
            end=(0, 0, 0, 0, -1),
            strides=(1, 1, 1, -2, 3),
            shrink_axis_mask=1,
            new_axis_mask=2,
            ellipsis_mask=4,
            end_mask=8,
        ),
        lambda x: x[-1, None, ..., 99::-2, 1:-1:3],
    ),
    "space to batch": (
        w.SpaceToBatchNd(block_shape=(3, 2), padding=((1, 1), (0, 2)), layout="NHWC"),
        lambda x: space_to_batch(x, (3, 2), ((1, 1), (0, 2)), "NHWC"),
    ),
    "batch to space": (
        w.BatchToSpaceNd(block_shape=(1, 2), crops=((1, 0), (2, 1)), layout="NHWC"),
        lambda x: batch_to_space(x, (1, 2), ((1, 0), (2, 1))),
    ),
    "space to depth": (w.SpaceToDepth(block=2, layout="NHWC"), space_to_depth),
    "depth to space": (w.DepthToSpace(block=2, layout="NCHW"), nchw(depth_to_space)),
}
every_case = pytest.mark.parametrize("case", CASES)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def wanted(case, x):
    results = CASES[case][1](x)
    return results if isinstance(results, list) else [results]


def plain(rng, shape, dtype):
    if dtype == "bool":
        return rng.random(shape) < 0.5
    if np.dtype(dtype).kind in "iu":
        return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype)
    return rng.normal(0, 9, shape).astype(dtype)


def requantized(rng, real, dtype, axis=None):
    """Return a tensor of new parameters, which holds these real values."""
    drawn = parameters(rng, dtype, real.shape, axis)
    return Tensor(encode(real, dtype, **drawn), **drawn)


def check(layer, expected, backend="numpy", profile="armnn"):
    results = execute(layer, backend, profile)
    for actual, y in zip(results, expected, strict=True):
        assert_same_bits(to_numpy(actual), y)


def check_outputs(descriptor, inputs, outputs, backend="numpy", profile="armnn"):
    layer = Layer(descriptor, inputs, outputs)
    check(layer, [y.array for y in outputs], backend, profile)


@every_case
def test_codes_move_on_every_backend(everywhere, rng, case):
    x = random_tensor(rng, SHAPE, "int8")
    expected = [encode(y, "int8", **x.parameters) for y in wanted(case, decode(x))]
    check(Layer(CASES[case][0], [x]), expected, everywhere)


@pytest.mark.parametrize("case", ["split evenly", "pad"])
def test_requantized_on_every_backend(everywhere, rng, case):
    x = random_tensor(rng, SHAPE, "int8")
    outputs = [requantized(rng, y, "int8") for y in wanted(case, decode(x))]
    check_outputs(CASES[case][0], [x], outputs, everywhere)


@every_case
def test_every_storage_type_moves(rng, case):
    for dtype in STORAGE:
        x = plain(rng, SHAPE, dtype)
        check(Layer(CASES[case][0], [Tensor(x)]), wanted(case, x))


@pytest.mark.parametrize(
    ("case", "dtype"),
    [("pad", "bool"), ("reflect", "int64"), ("strided slice", "bfloat16")],
)
def test_unusual_types_on_every_backend(everywhere, rng, case, dtype):
    x = plain(rng, SHAPE, dtype)
    check(Layer(CASES[case][0], [Tensor(x)]), wanted(case, x), everywhere)


def test_functions_on_every_library(xp, rng):
    x = plain(rng, SHAPE, "float32")
    there = from_numpy(x, xp)
    calls = [
        (ops.reshape(there, shape=[-1]), x.ravel()),
        (ops.transpose(there, axes=[3, 2, 1, 0]), x.T),
        (ops.reverse(there, axes=[]), x),
        (ops.tile(there, multiples=[2, 1, 1, 1]), np.concatenate([x, x])),
        (ops.broadcast_to(there, shape=[1, *SHAPE]), x[None]),
        (ops.channel_shuffle(there, groups=2, axis=1), x[:, [0, 2, 1, 3]]),
        (ops.concat([there, there], axis=-1), np.concatenate([x, x], -1)),
        (ops.stack([there, there], axis=-1), np.stack([x, x], -1)),
        (ops.split(there, axis=0, parts=2)[1], x[1:]),
        (ops.pad(there, padding=WIDTHS, fill=2), np.pad(x, WIDTHS, constant_values=2)),
        (ops.slice(there, begin=[0, 4, 0, 0], size=[-1] * 4), x[:, 4:]),
        (ops.strided_slice(there, begin=[9], end=[-9], strides=[-1]), x[::-1]),
        (ops.space_to_depth(there, block=2, layout="NHWC"), space_to_depth(x)),
        (ops.depth_to_space(there, block=2, layout="NHWC"), depth_to_space(x)),
        (
            ops.batch_to_space_nd(there, block_shape=[2, 1], layout="NCHW"),
            nchw(lambda x: batch_to_space(x, (2, 1), [(0, 0)] * 2))(x),
        ),
        (ops.fill([2], 0.1, like=there), np.float32([0.1, 0.1])),
        (ops.shape(there), np.int32(SHAPE)),
        (ops.rank(there), np.array(4, "int32")),
    ]
    for actual, expected in calls:
        assert type(actual) is type(there)
        assert_same_bits(to_numpy(actual), expected)


def test_floats_equal_torch(rng):
    torch = pytest.importorskip("torch")
    f, x = torch.nn.functional, plain(rng, SHAPE, "float32")
    t, tiles = torch.from_numpy(x), {"block": 2, "layout": "NCHW", "order": "CRD"}
    mirror = w.Pad(padding=((0, 0), (0, 0), (5, 0), (2, 3)), mode="reflect")
    for descriptor, expected in [
        (w.SpaceToDepth(**tiles), f.pixel_unshuffle(t, 2)),
        (w.DepthToSpace(**tiles), f.pixel_shuffle(t, 2)),
        (w.ChannelShuffle(groups=2, axis=1), f.channel_shuffle(t, 2)),
        (mirror, f.pad(t, (2, 3, 5, 0), "reflect")),
        (w.Pad(padding=WIDTHS, value=0.1), f.pad(t, (1, 0, 0, 3, 2, 1), value=0.1)),
        (w.Tile(multiples=(2, 1, 3, 1)), t.repeat(2, 1, 3, 1)),
        (w.Transpose(axes=(1, 3, 0, 2)), t.permute(1, 3, 0, 2)),
    ]:
        check(Layer(descriptor, [Tensor(x)]), [expected.numpy()])


def test_strided_slice_indexes_as_python_does(rng):
    x = plain(rng, (3, 4, 5, 2), "int32")
    for _ in range(500):
        count = rng.integers(5)
        begin, end = rng.integers(-7, 8, (2, count))
        strides = rng.choice([-3, -1, 1, 2, 2**31], count)
        marks = rng.random((5, count)) < 0.25
        marks[2] &= np.cumsum(marks[2]) == 1
        key = []
        for b, e, s, (no_b, no_e, gap, new, one) in zip(
            begin, end, strides, marks.T, strict=True
        ):
            item = slice(None if no_b else b, None if no_e else e, s)
            item = ((0 if s > 0 else -1) if no_b else b) if one else item
            key.append(... if gap else None if new else item)
        names = ("begin", "end", "ellipsis", "new_axis", "shrink_axis")
        bits = marks @ (1 << np.arange(count))
        given = {f"{name}_mask": mask for name, mask in zip(names, bits, strict=True)}
        given |= {"begin": begin, "end": end, "strides": strides}
        try:
            expected = np.asarray(x[tuple(key)])
        except IndexError:
            with pytest.raises(ArgumentError, match="cannot shrink"):
                ops.strided_slice(x, **given)
        else:
            assert_same_bits(ops.strided_slice(x, **given), expected)


@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
@pytest.mark.parametrize("blocks", [(3,), (2, 3), (2, 1, 3)])
def test_batch_to_space_undoes_space_to_batch(rng, blocks, layout):
    x = plain(rng, (2,) + (5,) * (len(blocks) + 1), "int16")
    margins = [(n, 1) for n in blocks]
    given = {"block_shape": blocks, "layout": layout}
    batched = ops.space_to_batch_nd(x, padding=margins, **given)
    assert_same_bits(ops.batch_to_space_nd(batched, crops=margins, **given), x)


MIXED = {
    "space to batch": (1, 2),
    "space to depth": (1, 2),
    "depth to space": (1,),
}
"""The axes whose scales end up spread over several axes."""


@every_case
@pytest.mark.parametrize("axis", range(4))
def test_per_axis_scales_follow_their_values(rng, case, axis):
    descriptor, x = CASES[case][0], random_tensor(rng, SHAPE, "int8", axis)
    reals = wanted(case, decode(x))
    if axis in MIXED.get(case, ()):
        with pytest.raises(DescriptorError, match="scale cannot be inferred"):
            Workload(descriptor, [described(x)])
    else:
        work = Workload(descriptor, [described(x)], backend="numpy")
        for info, y, real in zip(
            work.outputs, work.execute(x.array), reals, strict=True
        ):
            assert_same_bits(info.dequantize(y), real)
    for goal in (None, 2):
        outputs = [requantized(rng, y, "int8", goal) for y in reals]
        check_outputs(descriptor, [x], outputs)


@pytest.mark.parametrize("axis", [None, 0, 1])
@pytest.mark.parametrize("goal", [None, 0, 1, 2])
@pytest.mark.parametrize(
    ("kind", "oracle"), [(w.Concat, np.concatenate), (w.Stack, np.stack)]
)
def test_joins_requantize_each_input(rng, kind, oracle, axis, goal):
    inputs = [random_tensor(rng, (3, 4, 5), "int16", a) for a in (axis, None, axis)]
    output = requantized(rng, oracle([*map(decode, inputs)], 1), "int16", goal)
    check_outputs(kind(axis=1), inputs, [output])


def test_joins_on_every_backend(everywhere, rng):
    inputs = [random_tensor(rng, (3, n), "uint8") for n in (37, 0, 5)]
    output = requantized(rng, np.hstack([*map(decode, inputs)]), "uint8")
    check_outputs(w.Concat(axis=-1), inputs, [output], everywhere)
    layer = Layer(w.Concat(axis=-1), inputs, [output])
    check(layer, execute(layer, "numpy", "litert"), everywhere, "litert")
    a, b = plain(rng, (2, 3, 7), "bool")
    layer = Layer(w.Stack(axis=-1), [Tensor(a), Tensor(b, constant=True)])
    check(layer, [np.stack([a, b], -1)], everywhere)


def test_joins_pass_on_what_their_inputs_share():
    def rows(*scales):
        return TensorInfo((len(scales), 3), "int8", scale=scales, zero_point=1, axis=0)

    a, b = rows(1, 2), rows(3, 4)
    assert w.Concat(axis=0).infer(a, rows(), b) == (rows(1, 2, 3, 4),)
    pieces = w.Splitter(axis=0, sizes=(1, 2)).infer(rows(1, 2, 3))
    assert w.Concat(axis=0).infer(*pieces) == (rows(1, 2, 3),)
    assert w.Concat(axis=1).infer(a, a)[0].scale == (1, 2)
    assert [w.Stack(axis=k).infer(a, a)[0].axis for k in (0, 1, -1)] == [1, 0, 0]
    for descriptor in (w.Concat(axis=1), w.Stack(axis=0)):
        with pytest.raises(DescriptorError, match="scale cannot be inferred"):
            Workload(descriptor, [a, b])


@pytest.mark.parametrize("profile", PROFILES)
def test_only_uint8_concat_has_a_formula_of_its_own(profile):
    # A tie, which the two orders of float32 steps put on different sides.
    x = Tensor(np.uint8([33]), scale=0.1, zero_point=0)
    for descriptor, code in [
        (w.Concat(axis=0), 5 if profile in ("armnn", "onnx") else 6),
        (w.Reshape(shape=(1,)), 5),
    ]:
        y = Tensor(np.uint8([code]), scale=0.6)
        check_outputs(descriptor, [x], [y], profile=profile)


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        (quant.ViaFloat(), [0, 1, 1, 3, -1, -3, -2]),
        (quant.DoubleRounding(), [1, 2, 1, 3, -1, -3, -2]),
        (quant.FloatMultiplier(ties="even"), [0, 1, 0, 2, 0, -2, -2]),
    ],
)
def test_any_rescaling_rule_is_followed(everywhere, rule, expected):
    x = Tensor(np.int8([1, 5, 2, 10, -2, -10, -6]) + 3, scale=1, zero_point=3)
    y = Tensor(np.int8(expected)[::-1], scale=4)
    profile = Arithmetic.named("armnn").derive(movement=rule)
    check_outputs(w.ReverseV2(axes=(0,)), [x], [y], everywhere, profile)


@pytest.mark.parametrize("profile", PROFILES)
def test_quantized_data_is_padded_with_real_zero(profile):
    x = Tensor(np.int8([1, 2, 3, 4]).reshape(1, 4, 1), scale=1, zero_point=-5)
    blocks = w.SpaceToBatchNd(block_shape=(2,), padding=((1, 1),), layout="NHWC")
    expected = np.int8([-5, 2, 4, 1, 3, -5]).reshape(2, 3, 1)
    check(Layer(blocks, [x]), [expected], profile=profile)
    pad = w.Pad(padding=((0, 0), (1, 1), (0, 0)))
    expected = np.int8([-5, 1, 2, 3, 4, -5]).reshape(1, 6, 1)
    check(Layer(pad, [x]), [expected], profile=profile)


def test_a_stale_shape_is_not_believed():
    blocks = w.SpaceToBatchNd(block_shape=(2, 2), layout="NHWC")
    x = Tensor(np.float32([1, 2, 3, 4]).reshape(1, 2, 2, 1))
    check(Layer(blocks, [x]), [x.array.reshape(4, 1, 1, 1)])
    with pytest.raises(DescriptorError, match=r"must have shape \(4, 1, 1, 1\)"):
        Workload(blocks, [described(x)], [TensorInfo((1, 1, 1, 1), "float32")])


def test_a_pad_value_is_encoded_for_the_output(everywhere):
    x = Tensor(np.int8([[10, 20]]), scale=0.1)  # It cannot hold 30.
    y = Tensor(np.int8([[31, 17], [2, 3]]), scale=[1, 2], zero_point=[1, 2], axis=1)
    check_outputs(w.Pad(padding=((1, 0), (0, 0)), value=30), [x], [y], everywhere)


def test_a_pad_value_keeps_every_bit(everywhere):
    layer = Layer(w.Pad(padding=((0, 1),), value=2**62 + 1), [Tensor(np.int64([7]))])
    check(layer, [np.int64([7, 2**62 + 1])], everywhere)


def test_fill_shape_and_rank(everywhere):
    check(
        Layer(w.Fill(shape=(2, 3), value=0.1), []),
        [np.full((2, 3), 0.1, "f4")],
        everywhere,
    )
    y = Tensor(np.int8([[4, 2]] * 3), scale=[0.5, 1.5], zero_point=1, axis=1)
    check_outputs(w.Fill(shape=(3, 2), value=1.25), [], [y], everywhere)
    x = Tensor(np.zeros((2, 0, 3), "int8"), scale=1)
    check(Layer(w.Shape(), [x]), [np.int32([2, 0, 3])], everywhere)
    check_outputs(w.Rank(), [x], [Tensor(np.array(3, "int64"))], everywhere)


def test_results_are_fresh_arrays(everywhere):
    x = np.ones((1, 3), "float32")
    for layer in [
        Layer(w.Fill(shape=(2, 3), value=1), []),
        Layer(w.BroadcastTo(shape=(2, 3)), [Tensor(x)]),
        Layer(w.BroadcastTo(shape=(2, 3)), [Tensor(x, constant=True)]),
    ]:
        work = layer.workload(backend=everywhere)
        (y,) = work.execute(*layer.arguments)
        if isinstance(y, np.ndarray):
            y[0] = 5
            assert y[1].tolist() == [1, 1, 1]
        assert to_numpy(work.execute(*layer.arguments)[0]).tolist() == [[1, 1, 1]] * 2


@pytest.mark.parametrize(
    ("descriptor", "shape", "expected"),
    [
        (w.Reshape(shape=(-1, 6)), (0, 2, 3), np.zeros((0, 6))),
        (w.Reshape(shape=()), (1, 1), np.zeros(())),
        (w.Tile(multiples=(0, 2)), (2, 3), np.zeros((0, 6))),
        (w.Tile(multiples=()), (), np.zeros(())),
        (w.Pad(padding=((1, 1), (0, 0)), value=3), (0, 2), np.full((2, 2), 3)),
        (w.Pad(padding=((0, 0), (1, 0)), mode="reflect"), (0, 2), np.zeros((0, 3))),
        (w.StridedSlice(begin=(1,), end=(2,), strides=(-1,)), (3,), np.zeros(0)),
        (w.DepthToSpace(block=2, layout="NHWC"), (0, 1, 1, 4), np.zeros((0, 2, 2, 1))),
        (w.Stack(axis=0), (), np.zeros(1)),
    ],
    ids=lambda value: type(value).__name__,
)
def test_empty_tensors_and_scalars(everywhere, descriptor, shape, expected):
    layer = Layer(descriptor, [Tensor(np.zeros(shape, "int8"), scale=1)])
    check(layer, [expected.astype("int8")], everywhere)


@pytest.mark.parametrize(
    ("kind", "fields", "message"),
    [
        (w.Reshape, {"shape": (-1, -1)}, "only one of shape may be -1"),
        (w.Reshape, {"shape": (5, -1)}, "must multiply to 576"),
        (w.Reshape, {"shape": (0, -1)}, "must multiply to 576"),
        (w.Transpose, {"axes": (0, 0, 1, 2)}, "name each once"),
        (w.Transpose, {"axes": (1, 0)}, "needs 4 entries"),
        (w.ReverseV2, {"axes": (4,)}, "axes -4 to 3"),
        (w.Tile, {"multiples": (2,)}, "needs 4 entries"),
        (w.Tile, {"multiples": (1, 1, 1, -1)}, "at least 0"),
        (w.BroadcastTo, {"shape": (12,)}, r"\(2, 4, 6, 12\) would work"),
        (w.BroadcastTo, {"shape": (4, 4, 6, 12)}, "do not broadcast"),
        (w.ChannelShuffle, {"groups": 5, "axis": 3}, "must divide 12"),
        (w.Splitter, {"axis": 0}, "either sizes"),
        (w.Splitter, {"axis": 0, "sizes": (1, 1), "parts": 2}, "either sizes"),
        (w.Splitter, {"axis": 0, "sizes": (3, -1)}, "add up to 2"),
        (w.Splitter, {"axis": 1, "parts": 3}, "must divide 4"),
        (w.Concat, {"axis": 4}, "axes -4 to 3"),
        (w.Stack, {"axis": 1.0}, "must be an integer"),
        (w.Pad, {"padding": WIDTHS[1:]}, "must be 4 .before, after. pairs"),
        (w.Pad, {"padding": WIDTHS, "mode": "edge"}, "'reflect', 'symmetric'"),
        (w.Pad, {"padding": WIDTHS, "mode": "reflect", "value": 1}, "needs 'constant'"),
        (w.Pad, {"padding": [(2, 0)] * 4, "mode": "reflect"}, "at most 1"),
        (w.Pad, {"padding": [(0, 3)] * 4, "mode": "symmetric"}, "at most 2"),
        (w.Pad, {"padding": WIDTHS, "value": 0.5}, "whole number"),
        (w.Pad, {"padding": WIDTHS, "value": np.nan}, "whole number"),
        (w.Pad, {"padding": WIDTHS, "value": 128}, "from -128 to 127"),
        (w.Pad, {"padding": WIDTHS, "value": "0"}, "must be a number"),
        (w.Slice, {"begin": (1,) * 4, "size": (2,) * 4}, "at most 2"),
        (w.Slice, {"begin": (3,) * 4, "size": (-1,) * 4}, "at most 2"),
        (w.StridedSlice, {"begin": (0,), "end": (1, 1)}, "equally long"),
        (w.StridedSlice, {"begin": (0,), "end": (1,), "strides": (0,)}, "positive or"),
        (w.StridedSlice, {"begin": (0,) * 5, "end": (1,) * 5}, "has only 4"),
        (
            w.StridedSlice,
            {"begin": (0, 0), "end": (1, 1), "ellipsis_mask": 3},
            "one bit",
        ),
        (w.BatchToSpaceNd, {"block_shape": (2, 2), "layout": "NHWC"}, "multiple of 4"),
        (
            w.BatchToSpaceNd,
            {"block_shape": (2, 1), "crops": [(5, 4)] * 2, "layout": "NHWC"},
            "grows to 8",
        ),
        (w.SpaceToDepth, {"block": 4, "layout": "NHWC"}, "pad it to 4x8"),
        (w.SpaceToDepth, {"block": 0, "layout": "NHWC"}, "at least 1"),
        (w.DepthToSpace, {"block": 3, "layout": "NHWC"}, "multiple of 9 channels"),
        (w.Fill, {"shape": (2,), "value": 1}, "inputs must be"),
    ],
)
def test_mistakes_are_refused(kind, fields, message):
    with pytest.raises(DescriptorError, match=f"^{kind.__name__}.*{message}"):
        Workload(kind(**fields), [TensorInfo(SHAPE, "int8")])


def test_mismatched_tensors_are_refused():
    x, wider = TensorInfo((2, 3), "float32"), TensorInfo((2, 4), "float32")
    for descriptor, inputs, outputs, message in [
        (w.Concat(axis=0), [], None, "one or more"),
        (w.Concat(axis=0), [x, wider], None, "only in axis 0"),
        (w.Concat(axis=0), [x, Constant(np.zeros((2, 3)))], None, "one type"),
        (w.Stack(axis=0), [x, wider], None, "must be equal"),
        (w.SpaceToDepth(block=1, layout="NHWC"), [x], None, "rank 4"),
        (w.Rank(), [x], [TensorInfo((), "float32")], "int32 or int64"),
        (w.Fill(shape=(), value=2), [], [TensorInfo((), "bool")], "from 0 to 1"),
    ]:
        with pytest.raises(DescriptorError, match=message):
            Workload(descriptor, inputs, outputs)
    with pytest.raises(ArgumentTypeError, match=r"^reshape: expected an array"):
        ops.reshape([1, 2], shape=(2,))


@pytest.mark.parametrize("function", ["add", "sub", "mul"])
def test_a_few_quantized_updates_to_a_large_tensor(everywhere, function):
    """Duplicates, negative and wild indices. Halves and whole numbers sum exactly."""
    rng = np.random.default_rng(4)
    x = Tensor(rng.integers(-50, 50, (9, 7, 5), "int8"), 0.5, 3)
    updates = Tensor(rng.integers(-3, 4, (6, 5), "int8"), 1.0)
    indices = np.int32([[1, 2], [8, 6], [1, 2], [9, 0], [-1, -1], [0, -8]])
    real = (x.array - 3) * 0.5
    ufunc = {"add": np.add, "sub": np.subtract, "mul": np.multiply}[function]
    ufunc.at(real, tuple(indices[[0, 1, 2, 4]].T), updates.array[[0, 1, 2, 4]])
    expected = Tensor(np.clip(real * 4 - 9, -128, 127).astype("int8"), 0.25, -9)
    descriptor = w.ScatterNd(function=function)

    (actual,) = execute(
        Layer(descriptor, [Tensor(indices), updates, x], [expected]), everywhere
    )

    assert_same_bits(actual, expected.array)
