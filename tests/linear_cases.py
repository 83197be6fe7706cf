"""Random convolutions and matrix products, whose results often land on ties."""

from dataclasses import dataclass, replace

import ml_dtypes
import numpy as np

from benchmarks.linear_layers import with_tflite
from benchmarks.tflite_model import Tensor
from opsapi import TensorInfo, workloads

ACTIVATIONS = ["none", "none", "none", "relu", "relu6", "relu_n1_to_1"]


def _ints(rng, low, high, count):
    return rng.integers(low, high, count, endpoint=True).tolist()


def _windows(rng, count=2, dilated=True):
    """Return a descriptor's fields, an input's spatial shape, and a kernel's."""
    kernel, stride = _ints(rng, 1, 4, count), _ints(rng, 1, 3, count)
    dilation = _ints(rng, 1, 2, count) if dilated else [1] * count
    spare = _ints(rng, 1, 24 // count**2 + 3, count)
    size = [(k - 1) * d + n for k, d, n in zip(kernel, dilation, spare, strict=True)]
    fields = {
        "layout": "NHWC",
        "stride": stride,
        "padding": str(rng.choice(["same", "valid"])),
        "activation": str(rng.choice(ACTIVATIONS)),
    }
    return fields | ({"dilation": dilation} if dilated else {}), size, kernel


def convolution(rng, groups=1):
    fields, size, kernel = _windows(rng)
    batch, inputs, outputs = _ints(rng, 1, [2, 9, 40 // groups], 3)
    descriptor = workloads.Convolution2d(groups=groups, **fields)
    x = (batch, *size, inputs * groups)
    return descriptor, x, ((outputs + 1) * groups, *kernel, inputs), 0


def grouped(rng):
    return convolution(rng, int(rng.integers(2, 5)))


def pointwise(rng):
    descriptor, x, _, axis = convolution(rng)
    inputs, outputs = (1, 1) if rng.random() < 0.1 else _ints(rng, 1, [9, 40], 2)
    stride = int(rng.choice([1, 1, 1, 2]))
    return (
        replace(descriptor, stride=stride),
        (*x[:3], inputs),
        (outputs, 1, 1, inputs),
        axis,
    )


def depthwise(rng):
    fields, size, kernel = _windows(rng)
    batch, channels, multiplier = _ints(rng, [1, 2, 1], [2, 24, 3], 3)
    descriptor = workloads.DepthwiseConvolution2d(**fields)
    return descriptor, (batch, *size, channels), (1, *kernel, channels * multiplier), 3


def volume(rng):
    fields, size, kernel = _windows(rng, 3)
    batch, inputs, outputs = _ints(rng, [1, 1, 2], [2, 4, 9], 3)
    descriptor = workloads.Convolution3d(**fields)
    return descriptor, (batch, *size, inputs), (*kernel, inputs, outputs), 4


def transposed(rng):
    fields, _, kernel = _windows(rng, dilated=False)
    batch, height, width, inputs, outputs = _ints(rng, 1, [2, 5, 5, 9, 20], 5)
    if rng.random() < 0.5:
        same = fields["padding"] == "same"
        fields["output_size"] = [
            (n - 1) * stride + (1 if same else k) + int(rng.integers(stride))
            for n, k, stride in zip(
                (height, width), kernel, fields["stride"], strict=True
            )
        ]
    descriptor = workloads.TransposeConvolution2d(**fields)
    return descriptor, (batch, height, width, inputs), (outputs + 1, *kernel, inputs), 0


def fully_connected(rng):
    keep, asymmetric = rng.random(2) < 0.5
    descriptor = workloads.FullyConnected(
        keep_num_dims=keep,
        asymmetric_quantize_inputs=asymmetric,
        activation=str(rng.choice(ACTIVATIONS)),
    )
    lead, (pairs, units) = _ints(rng, 1, 9, rng.integers(1, 4)), _ints(rng, 2, 50, 2)
    x = (*lead, 2 * pairs) if keep or rng.random() < 0.5 else (*lead, pairs, 2)
    return descriptor, x, (units, 2 * pairs), 0


def matmul(rng, stacks=3):
    flip_x, flip_y, asymmetric = rng.random(3) < 0.5
    descriptor = workloads.BatchMatMul(
        transpose_x=flip_x, transpose_y=flip_y, asymmetric_quantize_inputs=asymmetric
    )
    stack, (m, k, n) = _ints(rng, 1, 3, rng.integers(stacks + 1)), _ints(rng, 2, 30, 3)
    first, second = ([n if rng.random() < 0.7 else 1 for n in stack] for _ in "xy")
    x = (*first, *((k, m) if flip_x else (m, k)))
    y = (*second[rng.integers(len(stack) + 1) :], *((n, k) if flip_y else (k, n)))
    return descriptor, x, y, len(y) - 1 - int(flip_y)


@dataclass(frozen=True)
class Types:
    """The storage of a layer. ``shifted`` gives int8 weights a zero point."""

    x: str
    weights: str = "int8"
    bias: str | None = "int32"
    per_channel: bool = False
    shifted: bool = False
    output: str | None = None

    def __str__(self):
        parts = [self.x, self.weights, self.bias or "unbiased", self.output]
        parts += ["per_channel"] * self.per_channel + ["shifted"] * self.shifted
        return "-".join(filter(None, parts))


def draw(rng, geometry, types, rows=1):
    """Return a layer: a plain one, one of exact ties, or one of near ties.

    ``rows`` multiplies the batch, or a matrix's rows.
    """
    descriptor, x_shape, weight_shape, axis = geometry(rng)
    x_shape = list(x_shape)
    stacked = isinstance(descriptor, workloads.BatchMatMul)
    x_shape[int(descriptor.transpose_x) - 2 if stacked else 0] *= rows
    kind = rng.choice(["plain", "ties", "near ties"])
    x = _tensor(rng, x_shape, types.x, kind, shifted=types.x != "int16")
    shifted = types.shifted or types.weights == "uint8"
    axis_of_scales = axis if types.per_channel else None
    weights = _tensor(rng, weight_shape, types.weights, kind, shifted, axis_of_scales)
    weights.constant = True
    infos = (TensorInfo(shape, "float32") for shape in (x_shape, weight_shape))
    shape, channels = descriptor.infer(*infos)[0].shape, weight_shape[axis]
    if types.x == "float32":
        bias = Tensor(np.float32(rng.normal(0, 1, channels)), constant=True)
        output = Tensor(np.zeros(shape, "float32"))
    else:
        dtype = types.output or types.x
        output = Tensor(np.zeros(shape, dtype), zero_point=_zero_point(rng, dtype))
        bias = _fit(rng, descriptor, x, weights, output, kind, types.bias)
    return with_tflite(descriptor, [x, weights, bias][: 3 if types.bias else 2], output)


def _zero_point(rng, dtype):
    return (
        0 if dtype == "int16" else int(rng.integers(-90, 90)) + 128 * (dtype == "uint8")
    )


def _tensor(rng, shape, dtype, kind, shifted, axis=None):
    if dtype == "float32":
        # A range of 127 or 255 steps of 1/8 puts each odd sixteenth on a tie.
        low, high = [(-254, 254), (-200, 310), (0, 510)][rng.integers(3)]
        values = np.clip(rng.integers(low - 150, high + 150, shape), low, high) / 16
        if kind == "near ties":  # Just under one half, LiteRT goes by the position.
            values[abs(values) < 0.1] = 0
        if kind == "plain":
            values = rng.normal(rng.normal(), 1, shape)
        return Tensor(
            np.float32(values * (rng.uniform(0.1, 1) if kind != "ties" else 1))
        )
    storage = ml_dtypes.int4 if dtype == "int4" else dtype
    info, count = ml_dtypes.iinfo(storage), None if axis is None else shape[axis]
    zero_point = _zero_point(rng, dtype) if shifted else 0
    low, high = info.min + (not shifted), info.max
    if kind != "plain" and rng.random() < 0.7:
        low, high = zero_point - 3, zero_point + 3
    codes = rng.integers(low, high, shape, endpoint=True).astype(storage)
    scale = (
        2.0 ** rng.integers(-1, 1, count)
        if kind == "ties"
        else rng.uniform(1, 2, count)
    )
    scale = np.float32(scale * 2.0 ** (2 - min(info.bits, 8)))
    return Tensor(codes, scale, zero_point, axis, bits=4 if dtype == "int4" else None)


def _fit(rng, descriptor, x, weights, output, kind, bias_type):
    """Give the output a scale that suits the sums, and return a bias to go with it."""
    steps = [t.array.astype("int64") - t.zero_point for t in (x, weights)]
    sums = descriptor.product(x.array.shape, weights.array.shape).operator(*steps)
    channels, reach = sums.shape[-1], np.iinfo(output.array.dtype).max // 2
    unit = np.broadcast_to(np.float64(x.scale) * weights.scale, channels)
    ratio = min(reach / (sums.std() + 1), rng.choice([0.2, 0.2, 2])) * rng.uniform(
        0.5, 2
    )
    if kind == "near ties" and bias_type:
        ratio = reach * 2.0 ** -rng.uniform(20, 24 if weights.bits else 27)
    if kind == "ties":
        ratio = 2.0 ** np.floor(np.log2(ratio))
    scale, bias = unit[0] / ratio, rng.normal(0, sums.std() + 1, channels)
    if kind == "near ties" and bias_type:
        bias = (rng.integers(-reach, reach, channels) + 0.5) * np.float32(scale) / unit
    elif kind == "near ties":
        chosen = abs(rng.choice(sums[..., 0].ravel())) or 1
        scale = chosen * unit[0] / (np.floor(chosen * ratio) + 0.5)
    if kind == "plain":  # Put the bounds of an activation on a tie.
        bound = 6 if getattr(descriptor, "activation", "") == "relu6" else 1
        moved = bound / (rng.integers(reach // 4, reach) + 0.5)
        scale, x.scale = moved, np.float32(x.scale * moved / scale)
    output.scale = np.float32(scale)
    scales = np.float32(x.scale * weights.scale)
    axis = None if weights.axis is None else 0
    limit = 2.0 ** (40 if bias_type == "int64" else 30)
    bias = np.clip(np.rint(bias), -limit, limit).astype(bias_type or "int32")
    return Tensor(bias, scales, axis=axis, constant=True)


def by_hand(descriptor, x, weights, bias=None, *, dtype="int8", scale=1.0):
    """Return a layer of these codes, of scale 1 unless given as a `Tensor`."""
    x = x if isinstance(x, Tensor) else Tensor(np.asarray(x, dtype), 1.0)
    if not isinstance(weights, Tensor):
        weights = Tensor(np.int8(weights), 1.0, constant=True)
    inputs = [x, weights]
    if bias is not None:
        inputs.append(Tensor(np.asarray(bias), x.scale * weights.scale, constant=True))
    shape = descriptor.product(x.array.shape, weights.array.shape).shape
    return with_tflite(
        descriptor, inputs, Tensor(np.zeros(shape, x.array.dtype), scale)
    )
