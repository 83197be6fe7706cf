"""A network of one layer for each way to write it, in each type."""

import math
from dataclasses import dataclass, replace

import ml_dtypes
import numpy as np

from opsapi import Constant, TensorInfo
from opsapi import workloads as L
from opsapi.network import Network

KINDS = {"f": "float32", "h": "float16", "i": "int32", "l": "int64", "b": "bool"}
KINDS |= {"s": "int8", "u": "uint8", "w": "int16"}
KINDS |= {"z": "int16", "a": "int8", "p": "uint8", "q": "int16", "d": "float64"}
QUANTIZED = "suwza"
"""Of these, z has a zero point, and a has a scale for each index of the last axis."""
IMAGE, PLANES = (2, 7, 6, 4), (2, 4, 7, 6)


@dataclass
class Weights:
    """Constant weights that suit the input, and their bias."""

    shape: tuple
    axis: int
    bias: bool = True
    dynamic: bool = False
    per_channel: bool = True
    bits: int = 8


@dataclass
class Case:
    """``kinds`` are the letters of the types that a file must be able to hold.

    A shape among the ``inputs`` is an input of that type. ``output`` says whether
    codes get a "new" scale, or the one that is "inferred", or a given pair.
    """

    descriptor: object
    inputs: tuple
    kinds: str
    output: object = "new"
    positive: bool = False
    alike: bool = False

    def __str__(self):
        return f"{self.descriptor} {self.inputs[0]} {self.output}"

    def build(self, kind, rng):
        net, arrays, operands = Network(), [], []
        first = None
        for spec in self.inputs:
            if isinstance(spec, Weights):
                operands += _weights(rng, spec, first)
            elif isinstance(spec, tuple):
                info = _info(rng, spec, kind)
                if self.alike and first and first.axis is None:
                    info = replace(first, shape=spec)
                first = first or info
                operands.append(net.input(info))
                arrays.append(_values(rng, info, self.positive))
            elif isinstance(spec, list):  # An input with given values.
                operands.append(net.input(TensorInfo(spec[0].shape, spec[0].dtype)))
                arrays.append(spec[0])
            else:
                operands.append(spec)
        like = None
        if first.quantized and self.output != "inferred":
            like = _info(rng, (), kind)
            if self.output != "new":
                scale, zero = self.output.get(kind, self.output["s"])
                like = replace(like, scale=scale, zero_point=zero)
        results = net.add(self.descriptor, *operands, like=like)
        net.output(*(results if isinstance(results, tuple) else [results]))
        return net, arrays


def _info(rng, shape, kind):
    if kind not in QUANTIZED:
        return TensorInfo(shape, KINDS[kind])
    zero = 0 if kind == "w" else int(rng.integers(1, 9)) + (120 if kind == "u" else -9)
    scale = rng.uniform(0.02, 0.04) / (256 if kind in "wz" else 1)
    if kind == "a" and shape:
        scales = scale * rng.uniform(1, 2, shape[-1])
        return TensorInfo(shape, "int8", scale=scales, zero_point=zero, axis=-1)
    return TensorInfo(shape, KINDS[kind], scale=scale, zero_point=zero)


def _values(rng, info, positive):
    reals = rng.normal(0, 1.5, info.shape)
    reals = np.asarray(np.abs(reals) + 0.1 if positive else reals, "float32")
    if info.quantized:
        return np.asarray(info.quantize(reals))
    if info.dtype == bool:
        return np.asarray(reals > 0)
    whole = np.ceil(3 * reals).astype(int)
    return np.asarray(reals if info.dtype.kind == "f" else whole).astype(info.dtype)


def _weights(rng, spec, x):
    channels = spec.shape[spec.axis]
    size = math.sqrt(channels / math.prod(spec.shape))
    bias = rng.normal(0, 1, channels)
    if not (x.quantized or spec.dynamic):
        arrays = [rng.normal(0, size, spec.shape), bias][: 1 + spec.bias]
        return [array.astype(x.dtype) for array in arrays]
    top = 2 ** (spec.bits - 1) - 1
    codes, scale = rng.integers(-top, top + 1, spec.shape), size / top
    if spec.per_channel:
        scale = scale * rng.uniform(0.5, 1.5, channels)
    axis = spec.axis if spec.per_channel else None
    if x.dtype == "uint8" and not spec.per_channel:
        weights = Constant(np.uint8(codes + 127), scale=scale, zero_point=125)
    else:
        dtype = ml_dtypes.int4 if spec.bits == 4 else np.int8
        weights = Constant(codes.astype(dtype), scale=scale, axis=axis)
    if x.quantized:
        wide = x.dtype == "int16" and spec.per_channel
        bias = np.rint(bias / np.max(x.scale) / scale).astype(
            "int64" if wide else "int32"
        )
    return [weights, bias if x.quantized else np.float32(bias)][: 1 + spec.bias]


def _moves(descriptor, *inputs, kinds="fhilsuw"):
    yield Case(descriptor, inputs, kinds, "inferred", alike=True)
    yield Case(descriptor, inputs, "".join(set(kinds) & set(QUANTIZED)))


def _activations():
    halves = {"s": (1 / 256, -128), "u": (1 / 256, 0), "w": (2**-15, 0)}
    units = {"s": (1 / 128, 0), "u": (1 / 128, 128), "w": (2**-15, 0)}
    yield Case(L.Activation(function="sigmoid"), [IMAGE], "fsuw", halves)
    yield Case(L.Activation(function="tanh"), [IMAGE], "fsuw", units)
    plain = ["abs", "elu", "gelu", "hard_swish", "relu", "sigmoid", "softplus"]
    plain += ["sqrt", "square", "tanh"]
    options = [{"function": name} for name in plain] + [
        {"function": "bounded_relu", "lower": lower, "upper": upper}
        for lower, upper in [(0, 6), (-1, 1), (0, 1), (-0.5, 2), (0.25, math.inf)]
    ]
    options += [
        {"function": "elu", "alpha": 0.3},
        {"function": "gelu", "approximate": True},
        {"function": "leaky_relu", "alpha": 0.1},
        {"function": "linear", "gain": 0.7, "offset": -1},
        {"function": "tanh", "gain": 2, "input_gain": 0.3},
    ]
    for fields in options:
        positive = fields["function"] == "sqrt"
        yield Case(L.Activation(**fields), [IMAGE], "fhsuw", positive=positive)
    for name in ["abs", "ceil", "floor", "neg", "round", "sign"]:
        yield Case(L.ElementwiseUnary(operation=name), [IMAGE], "fisuw")
    for name in [
        "atan",
        "cos",
        "erf",
        "exp",
        "log",
        "reciprocal",
        "rsqrt",
        "sin",
        "sqrt",
        "tan",
    ]:
        yield Case(L.ElementwiseUnary(operation=name), [IMAGE], "fsuw", positive=True)
    for name, kinds in {
        "is_nan": "f",
        "is_inf": "f",
        "logical_not": "b",
        "bitwise_not": "il",
    }.items():
        yield Case(L.ElementwiseUnary(operation=name), [IMAGE], kinds)
    yield Case(L.Prelu(), [IMAGE, (4,)], "fsu")
    yield Case(L.Prelu(axis=1), [PLANES, (4,)], "fsu")
    yield Case(L.Prelu(), [(2, 3, 2, 2, 4), np.float32([0.1, 2, -1, 0])], "f")


def _binaries():
    kinds = dict.fromkeys(["add", "sub", "mul", "maximum", "minimum"], "fhilsuw")
    kinds |= dict.fromkeys(
        ["div", "floor_div", "floor_mod", "squared_difference"], "fisuw"
    )
    kinds |= {
        "power": "f",
        "atan2": "",
        "bitwise_xor": "i",
        "right_shift": "i",
        "mod": "",
    }
    for name, letters in kinds.items():
        positive = name not in ("add", "sub", "mul", "maximum", "minimum")
        for shapes, activation in [
            ([IMAGE, (6, 1)], "none"),
            ([IMAGE, IMAGE], "relu6"),
        ]:
            layer = L.ElementwiseBinary(operation=name, activation=activation)
            yield Case(layer, shapes, letters, positive=positive)
        for rank in 5, 6, 7:
            shapes = [
                (2, 1) * (rank // 2) + (3,) * (rank % 2),
                (2,) * (rank - 1) + (1,),
            ]
            yield Case(
                L.ElementwiseBinary(operation=name), shapes, "", positive=positive
            )
    yield Case(
        L.ElementwiseBinary(operation="maximum"),
        [IMAGE, ()],
        "suw",
        "inferred",
        alike=True,
    )
    for name in [
        "equal",
        "not_equal",
        "greater",
        "greater_equal",
        "less",
        "less_equal",
    ]:
        yield Case(L.Comparison(operation=name), [IMAGE, (4,)], "filbsuw", "inferred")
    for name in "and", "or", "xor":
        yield Case(L.LogicalBinary(operation=name), [IMAGE, (4,)], "b")
    mask = np.arange(6).reshape(6, 1) % 2 == 0
    yield from _moves(L.Select(), [mask], IMAGE, (4,), kinds="filbsuw")


def _conversions():
    for dtype in "float32", "float16", "int64", "int32", "int8", "bool":
        yield Case(L.Cast(dtype=dtype), [IMAGE], "fhilbsuw", "inferred")
    yield Case(L.Quantize(), [IMAGE], "suw")
    yield Case(L.Dequantize(), [IMAGE], "fhsuw", "inferred")
    yield Case(L.FakeQuantization(lower=-1, upper=3, bits=5), [IMAGE], "f")
    yield Case(L.BitCast(dtype="uint8"), [IMAGE], "fi", "inferred")


def _movements():
    layers = [
        L.Reshape(shape=(-1, 8)),
        L.Transpose(axes=(2, 0, 3, 1)),
        L.ReverseV2(axes=(0, -2)),
        L.Tile(multiples=(1, 2, 1, 3)),
        L.BroadcastTo(shape=(3, *IMAGE)),
        L.ChannelShuffle(groups=2, axis=2),
        L.Splitter(axis=-1, parts=2),
        L.Splitter(axis=1, sizes=(2, -1, 1)),
        L.Slice(begin=(1, 0, 2, 1), size=(1, -1, 3, 2)),
        L.StridedSlice(
            begin=(0, 5, -1), end=(2, 0, 0), strides=(1, -2, -1), end_mask=4
        ),
        L.StridedSlice(
            begin=(0, 0, 1),
            end=(0, 0, 2),
            ellipsis_mask=1,
            new_axis_mask=2,
            shrink_axis_mask=4,
        ),
        L.StridedSlice(begin=(1,), end=(1,)),
        L.Pad(padding=[(0, 1), (2, 0), (1, 1), (0, 0)]),
        L.Pad(padding=[(0, 0), (2, 0), (1, 1), (0, 3)], value=2),
        L.Pad(padding=[(0, 0), (2, 0), (1, 1), (0, 3)], mode="reflect"),
        L.Pad(padding=[(0, 0), (2, 0), (1, 1), (0, 3)], mode="symmetric"),
        L.SpaceToBatchNd(block_shape=(2, 3), padding=[(1, 0), (2, 1)], layout="NHWC"),
        L.SpaceToBatchNd(block_shape=(2, 2), layout="NCHW"),
        L.BatchToSpaceNd(block_shape=(2, 1), crops=[(1, 2), (0, 1)], layout="NHWC"),
    ]
    for layer in layers:
        yield from _moves(layer, IMAGE)
    yield from _moves(L.Transpose(axes=(0, 2, 1)), (3, 1, 4))
    yield from _moves(L.Transpose(axes=(6, 5, 4, 3, 2, 1, 0)), (2,) * 7)
    yield from _moves(L.Reshape(shape=()), (1, 1))
    yield from _moves(L.SpaceToBatchNd(block_shape=(2,), layout="NHWC"), (1, 6, 3))
    yield from _moves(
        L.SpaceToBatchNd(block_shape=(2, 1, 2), padding=[(1, 1)] * 3, layout="NHWC"),
        (1, 2, 3, 4, 2),
    )
    for order in "DCR", "CRD":
        for layout in "NHWC", "NCHW":
            fields = {"block": 2, "layout": layout, "order": order}
            yield from _moves(L.SpaceToDepth(**fields), (1, 4, 6, 2))
            yield from _moves(L.DepthToSpace(**fields), (1, 12, 3, 8))
    yield from _moves(L.Concat(axis=-2), IMAGE, (2, 7, 1, 4), (2, 7, 0, 4))
    yield from _moves(L.Concat(axis=0), IMAGE)
    yield from _moves(L.Stack(axis=-1), IMAGE, IMAGE)


def _indexing():
    positions = np.int64([[1, -1], [0, 3]])
    yield from _moves(L.Gather(axis=2), IMAGE, positions)
    yield from _moves(L.Gather(axis=1, batch_dims=1), IMAGE, [np.int16(positions)])
    yield from _moves(L.GatherNd(), IMAGE, positions)
    yield from _moves(L.GatherElements(axis=1), (3, 5), [positions], kinds="fil")
    yield Case(L.ScatterNd(function="add", shape=(2, 5, 3)), [positions, (2, 3)], "fil")
    yield from _moves(L.ScatterNd(function="update"), positions, (2, 3), (2, 5, 3))
    yield from _moves(L.DynamicSlice(size=(2, 3)), (4, 5), [np.int32([1, 9])])
    yield from _moves(
        L.DynamicUpdateSlice(), (4, 5), (2, 3), [np.int32([1, 9])], kinds="filsw"
    )
    yield Case(L.OneHot(depth=4, axis=1), [[abs(positions)], (), ()], "filb")
    yield Case(L.Triangle(upper=True, diagonal=1), [IMAGE], "fil")
    yield Case(
        L.ReverseSequence(time_axis=1, batch_axis=0), [IMAGE, np.int64([3, 7])], "fil"
    )
    yield Case(L.TopK(k=3, axis=1, output_type="int64"), [IMAGE], "filsuw", "inferred")
    yield Case(L.TopK(k=3, largest=False), [IMAGE], "f", "inferred")
    yield Case(
        L.Cumulative(operation="sum", axis=-2, exclusive=True, reverse=True),
        [IMAGE],
        "fil",
    )


def _weighted():
    pairs = [(2, 0), (1, 3)]
    geometries = [
        {},
        {"padding": "same", "stride": 2, "activation": "relu6"},
        {"padding": pairs, "stride": (1, 2), "activation": "relu"},
    ]
    variants = [{}, {"per_channel": False}, {"bias": False}, {"bits": 4}]
    variants += [{"dynamic": True}, {"dynamic": True, "per_channel": False}]
    for k, variant in enumerate(variants):
        kinds = "f" if "dynamic" in variant else "fhsuw"
        fields = {"layout": "NHWC", **geometries[k % 3]}
        dilation = 1 + k % 2
        for layer, weights in [
            (L.Convolution2d(dilation=dilation, **fields), Weights((5, 3, 2, 4), 0)),
            (
                L.DepthwiseConvolution2d(dilation=dilation, **fields),
                Weights((1, 3, 2, 8), 3),
            ),
            (L.TransposeConvolution2d(**fields), Weights((5, 3, 4, 4), 0)),
            (
                L.FullyConnected(keep_num_dims=k % 2 == 0, activation="relu"),
                Weights((5, 4), 0),
            ),
        ]:
            yield Case(layer, [IMAGE, replace(weights, **variant)], kinds)
    for layer, weights in [
        (
            L.Convolution2d(layout="NCHW", groups=2, padding=[(1, 1)] * 2),
            Weights((6, 2, 3, 3), 0),
        ),
        (
            L.DepthwiseConvolution2d(layout="NCHW", padding=pairs),
            Weights((1, 3, 3, 4), 3),
        ),
        (
            L.TransposeConvolution2d(
                layout="NCHW",
                weight_layout="IOHW",
                stride=2,
                padding=[(1, 1)] * 2,
                output_size=(14, 12),
            ),
            Weights((4, 3, 3, 3), 1),
        ),
        (L.FullyConnected(weight_layout="IO"), Weights((6, 3), 1)),
    ]:
        yield Case(layer, [PLANES, weights], "fsuw")
    yield Case(L.FullyConnected(sparse=True), [(300, 16), Weights((40, 16), 0)], "f")
    volume = L.Convolution3d(layout="NHWC", stride=(1, 2, 1), padding=[(1, 0), *pairs])
    yield Case(volume, [(1, 3, 5, 4, 2), Weights((2, 3, 2, 2, 3), 4)], "f")
    yield Case(L.BatchMatMul(), [IMAGE, (7, 4, 3)], "fsuw")
    yield Case(
        L.BatchMatMul(transpose_x=True, transpose_y=True), [(3, 4, 2), (5, 4)], "fsuw"
    )
    for per_channel in False, True:
        matrix = Weights((4, 3), 1, bias=False, dynamic=True, per_channel=per_channel)
        yield Case(L.BatchMatMul(), [(2, 5, 4), matrix], "f")


def _spatial():
    geometries = [
        {"size": 2, "stride": 2},
        {"size": 3, "stride": 2, "padding": "same", "activation": "relu"},
        {"size": 3, "stride": 2, "padding": [(1, 1)] * 2, "count_padding": False},
        {
            "size": 3,
            "stride": 2,
            "padding": [(1, 1)] * 2,
            "count_padding": True,
            "rounding": "ceiling",
        },
        {"size": (2, 3), "stride": 2, "rounding": "ceiling"},
    ]
    for fields in geometries:
        for name, kinds in {"max": "fsuw", "average": "fsuw", "l2": "f"}.items():
            layer = L.Pooling2d(operation=name, layout="NHWC", **fields)
            yield Case(layer, [IMAGE], kinds, "inferred")
    yield Case(
        L.Pooling2d(operation="max", layout="NCHW", **geometries[1]), [PLANES], "fsuw"
    )
    yield Case(
        L.Pooling2d(operation="average", layout="NCHW", **geometries[1]), [PLANES], "f"
    )
    for method in "bilinear", "nearest":
        for flags in (
            {"half_pixel_centers": True},
            {"half_pixel_centers": False},
            {"align_corners": True},
        ):
            layer = L.Resize(size=(9, 4), method=method, layout="NCHW", **flags)
            yield Case(layer, [PLANES], "fsuw", "inferred")
        line = L.Resize(
            size=(9,), method=method, layout="NHWC", half_pixel_centers=True
        )
        yield Case(line, [(2, 5, 3)], "f")
    for name in "sum", "mean", "max", "min", "prod":
        for fields in (
            {"axes": (1, -2)},
            {"axes": (0,), "keep_dims": True},
            {"axes": ()},
            {},
        ):
            kinds = "f" if name == "prod" else "fsuw"
            yield Case(L.Reduce(operation=name, **fields), [(2, 3, 2, 2)], kinds)
    yield Case(L.Reduce(operation="max", axes=(1,)), [IMAGE], "ilbsuw", "inferred")
    yield Case(L.ArgMinMax(operation="max", axis=1), [IMAGE], "fisuw", "inferred")
    yield Case(
        L.ArgMinMax(operation="min", axis=-1, keep_dims=True, output_type="int64"),
        [IMAGE],
        "fisuw",
        "inferred",
    )


def _normalizations():
    vector, scales = np.float32([0.5, -1, 2, 0]), np.float32([1, 0.5, 2, 3])
    for axis, shape in (-1, IMAGE), (1, IMAGE), (2, (2, 1, 3, 2, 2)):
        yield Case(L.Softmax(axis=axis, beta=0.7), [shape], "fsuw", "inferred")
        yield Case(L.LogSoftmax(axis=axis), [shape], "fsu", "inferred")
    yield Case(L.Softmax(), [IMAGE], "f")
    yield Case(L.LogSoftmax(beta=2), [IMAGE], "f")
    for layout, shape in ("NHWC", IMAGE), ("NCHW", PLANES):
        yield Case(
            L.L2Normalization(eps=1e-12, layout=layout), [shape], "fsu", "inferred"
        )
        yield Case(L.L2Normalization(eps=3, layout=layout), [shape], "f", "inferred")
        layer = L.BatchNormalization(eps=0.01, layout=layout)
        yield Case(layer, [shape, vector, scales, -vector, scales], "fsuw")
        yield Case(
            L.InstanceNormalization(eps=0.01, layout=layout, gamma=2, beta=1),
            [shape],
            "f",
        )
        yield Case(
            L.GroupNormalization(groups=2, eps=0.01, layout=layout),
            [shape, scales, vector],
            "f",
        )
        for region in "across", "within":
            layer = L.Normalization(
                size=3, alpha=0.3, beta=0.75, k=2, layout=layout, region=region
            )
            yield Case(layer, [shape], "f")
    yield Case(
        L.LayerNormalization(eps=0.01, axes=(-2, -1)), [IMAGE, None, vector], "fh"
    )
    yield Case(L.RmsNormalization(eps=0.01), [IMAGE, scales], "f")


def _algebra():
    heads = [(2, 4, 3, 5), (2, 2, 6, 5), (2, 2, 6, 7)]
    mask = np.arange(18).reshape(3, 6) > 7
    yield Case(L.Attention(), heads, "f")
    yield Case(
        L.Attention(causal_offset=1, softcap=2, scale=0.3), [*heads, [mask]], "f"
    )
    yield Case(L.Attention(), [*heads, (3, 6)], "f")
    for interleaved in False, True:
        yield Case(
            L.RotaryEmbedding(interleaved=interleaved), [(2, 3, 7), (3, 2), (3, 2)], "f"
        )
    yield Case(
        L.Einsum(equation="b...ij,bjk,lk->l...bi"),
        [(2, 3, 4, 5), (2, 5, 6), (7, 6)],
        "f",
    )
    yield Case(L.Einsum(equation="ijk->ki"), [(2, 3, 4)], "f")
    yield Case(L.Dft(axis=1, onesided=True, length=8), [(2, 6, 3, 1)], "f")
    yield Case(L.Stft(step=3), [(2, 20, 1), (8,)], "f")
    yield Case(L.Resample(axis=1, at=(0.2, 1.5, 3.9), kernel="cubic"), [IMAGE], "f")
    for kind, gates, fields in [
        ("rnn", 1, {"activations": ("relu",)}),
        ("gru", 3, {"reset_after": True}),
        ("gru", 3, {"reset_after": False, "reverse": True}),
        ("lstm", 4, {}),
    ]:
        rows = 3 * gates
        inputs = [(5, 2, 4), (rows, 4), (rows, 3), (rows,), (rows,), (2, 3)]
        yield Case(L.Recurrence(kind=kind, **fields), inputs, "f")


FAMILIES = {
    family.__name__[1:]: list(family())
    for family in (
        *(_activations, _binaries, _conversions, _movements, _indexing),
        *(_weighted, _spatial, _normalizations, _algebra),
    )
}
