"""A make-believe board: int8 kernels as firmware has them, in which faults are planted.

It shares no code with opsapi, and reads models through the `tflite` package. Without a
fault it follows LiteRT's reference kernels.
"""

import math
from dataclasses import dataclass, field

import numpy as np
import tflite


@dataclass
class Tensor:
    shape: tuple
    scale: np.ndarray
    zero: int = 0
    data: np.ndarray | None = None


@dataclass
class Layer:
    kind: str
    inputs: list
    output: int
    options: dict = field(default_factory=dict)


@dataclass
class Board:
    tensors: list
    layers: list
    input: int

    def run(self, x, faults=None):
        """Return every computed tensor by index. ``faults`` maps layers to names."""
        values = {self.input: x}
        for position, layer in enumerate(self.layers):
            fault = (faults or {}).get(position)
            values[layer.output] = self.compute(position, values, fault)
        return values

    def compute(self, position, values, fault=None):
        layer = self.layers[position]
        inputs = [self.tensors[k] for k in layer.inputs]
        arrays = [values.get(k, self.tensors[k].data) for k in layer.inputs]
        arrays = [array.astype(np.int64) for array in arrays]
        output = self.tensors[layer.output]
        kernel = KERNELS[layer.kind]
        y = kernel(layer, arrays, inputs, output, fault).reshape(output.shape)
        if fault == "output as NCHW" and y.ndim == 4:
            y = y.transpose(0, 3, 1, 2).reshape(output.shape)
        return y.astype(np.int8)


def read(path):
    model = tflite.Model.GetRootAs(path.read_bytes())
    graph = model.Subgraphs(0)
    tensors = [_tensor(model, graph.Tensors(k)) for k in range(graph.TensorsLength())]
    layers = [_layer(model, graph.Operators(k)) for k in range(graph.OperatorsLength())]
    return Board(tensors, layers, graph.Inputs(0))


def _tensor(model, tensor):
    shape, coding = tuple(tensor.ShapeAsNumpy().tolist()), tensor.Quantization()
    buffer, data = model.Buffers(tensor.Buffer()), None
    if buffer.DataLength():
        dtype = np.int8 if tensor.Type() == tflite.TensorType.INT8 else np.int32
        data = buffer.DataAsNumpy().view(dtype).reshape(shape)
    if coding is None or not coding.ScaleLength():
        return Tensor(shape, np.ones(1), 0, data)
    return Tensor(
        shape, np.asarray(coding.ScaleAsNumpy(), np.float64), coding.ZeroPoint(0), data
    )


_TABLES = {
    "CONV_2D": tflite.Conv2DOptions,
    "DEPTHWISE_CONV_2D": tflite.DepthwiseConv2DOptions,
    "FULLY_CONNECTED": tflite.FullyConnectedOptions,
    "AVERAGE_POOL_2D": tflite.Pool2DOptions,
    "ADD": tflite.AddOptions,
}


def _layer(model, operator):
    code = model.OperatorCodes(operator.OpcodeIndex())
    kind = tflite.opcode2name(max(code.BuiltinCode(), code.DeprecatedBuiltinCode()))
    options = {}
    if kind in _TABLES:
        table, stored = _TABLES[kind](), operator.BuiltinOptions()
        table.Init(stored.Bytes, stored.Pos)
        options["activation"] = {0: "none", 1: "relu", 3: "relu6"}[
            table.FusedActivationFunction()
        ]
        if kind.endswith("2D"):
            options["stride"] = table.StrideH(), table.StrideW()
            options["padding"] = ("same", "valid")[table.Padding()]
        if kind == "AVERAGE_POOL_2D":
            options["size"] = table.FilterHeight(), table.FilterWidth()
    inputs = operator.InputsAsNumpy().tolist()
    return Layer(kind, inputs, operator.Outputs(0), options)


def _away(x):
    return (np.sign(x) * np.floor(np.abs(x) + 0.5)).astype(np.int64)


def _high(a, b):
    return (a * b + 2**30) >> 31


def _divided(x, bits):
    return np.sign(x) * ((np.abs(x) + ((1 << bits) >> 1)) >> bits)


def _fixed(real):
    fraction, exponent = np.frexp(real)
    return _away(fraction * 2**31), exponent.astype(np.int64)


def _rescaled(x, real, fault=None):
    multiplier, exponent = _fixed(real)
    if fault == "single rounding":
        return (x * multiplier + (1 << (30 - exponent))) >> (31 - exponent)
    if fault == "truncation":
        return (x * multiplier) >> (31 - exponent)
    if fault == "float32 multiplier":
        return np.rint(x.astype(np.float32) * np.float32(real)).astype(np.int64)
    if fault == "float64 multiplier":
        return _away(x * real)
    high = _high(x << np.maximum(exponent, 0), multiplier)
    right = np.maximum(-exponent, 0)
    if fault == "ties up in the shift":
        return (high + ((1 << right) >> 1)) >> right
    return _divided(high, right)


def _finished(steps, layer, output, fault):
    changes = {"no output zero point": 0, "output zero point + 5": output.zero + 5}
    y = steps + changes.get(fault, output.zero)
    if fault == "no saturation":
        return y
    activation, low, high = layer.options["activation"], -128, 127
    if activation != "none" and fault != "no activation":
        low = max(low, output.zero)
        if activation == "relu6":
            high = min(high, output.zero + int(_away(6 / np.float32(output.scale[0]))))
    return np.clip(y, low, high)


def _centred(x, tensor, fault):
    """Return the input less its zero point, and what the padding then holds."""
    zero = {
        "no input zero point": 0,
        "input zero point negated": -tensor.zero,
        "input zero point + 11": tensor.zero + 11,
    }.get(fault, tensor.zero)
    if fault == "input read as unsigned":
        x = x & 255
    if fault == "input as NCHW" and x.ndim == 4:
        n, h, w, c = x.shape
        x = x.reshape(n, c, h, w).transpose(0, 2, 3, 1)
    return x - zero, -zero if fault == "padding with 0" else 0


def _taps(x, size, layer, shape, fill, fault=None):
    """Yield each cell of the window, and the input's values under it."""
    (down, across), (rows, columns) = layer.options["stride"], shape[1:3]
    widths = []
    for count, step, cells, length in zip(
        (rows, columns), (down, across), size, x.shape[1:3], strict=True
    ):
        total = max((count - 1) * step + cells - length, 0)
        first = total - total // 2 if fault == "odd padding first" else total // 2
        widths.append((first, total - first))
    x = np.pad(x, [(0, 0), *widths, (0, 0)], constant_values=fill)
    for i, j in np.ndindex(*size):
        yield (i, j), x[:, i::down, j::across][:, :rows, :columns]


def _products(layer, x, w, shape, fill, fault):
    """Yield groups of products that add up to the sums, in the weights' order."""
    if layer.kind == "FULLY_CONNECTED":
        groups = [(x.reshape(-1, w.shape[1]), w)]
    else:
        taps = _taps(x, w.shape[1:3], layer, shape, fill, fault)
        groups = [(under, w[:, i, j]) for (i, j), under in taps]
    for under, filters in groups:
        if layer.kind == "DEPTHWISE_CONV_2D":
            yield under * filters[0]
        elif fault == "16 bits, saturated at each step":
            yield from (under[..., [k]] * filters[:, k] for k in range(under.shape[-1]))
        else:
            yield (np.float64(under) @ np.float64(filters.T)).astype(np.int64)


def _weighted(layer, arrays, inputs, output, fault):
    (x, w, bias), (source, weights, _) = arrays, inputs
    x, fill = _centred(x, source, fault)
    if fault == "weights read as unsigned":
        w = w & 255
    if fault == "weights transposed" and w.ndim == 2:
        w = w.reshape(w.shape[::-1]).T
    total = 0
    for products in _products(layer, x, w, output.shape, fill, fault):
        total = total + products
        if fault == "16 bits, saturated at each step":
            total = np.clip(total, -32768, 32767)
    if fault != "no bias":
        total = total + bias
    if fault == "16 bits, wrapped":
        total = total.astype(np.int16).astype(np.int64)
    if fault == "15 bits, wrapped":
        total = (total + 2**14) % 2**15 - 2**14
    if fault == "16 bits, saturated":
        total = np.clip(total, -32768, 32767)
    scale = weights.scale[:1] if fault == "one scale" else weights.scale
    rounding = fault
    if layer.kind == "FULLY_CONNECTED" and fault not in ROUNDINGS:
        rounding = "float64 multiplier"
    steps = _rescaled(total, source.scale * scale / output.scale, rounding)
    return _finished(steps, layer, output, fault)


def _add(layer, arrays, inputs, output, fault):
    rounding = fault if fault == "single rounding" else None
    twice = 2 * max(tensor.scale[0] for tensor in inputs)
    left = _centred(arrays[0], inputs[0], fault)[0]
    total = sum(
        _rescaled(x << 20, tensor.scale / twice, rounding)
        for x, tensor in zip((left, arrays[1] - inputs[1].zero), inputs, strict=True)
    )
    steps = _rescaled(total, twice / (2**20 * output.scale), rounding)
    return _finished(steps, layer, output, fault)


def _average(layer, arrays, inputs, output, fault):
    def summed(x):
        taps = _taps(x, layer.options["size"], layer, output.shape, 0)
        return sum(under for _, under in taps)

    total, count = summed(arrays[0]), summed(np.ones_like(arrays[0]))
    if fault == "padding with 0":
        count = math.prod(layer.options["size"])
    if fault == "truncation":
        return total // count
    return np.sign(total) * ((np.abs(total) + count // 2) // count)


def _exponentials(a):
    """Return exp(a) with 31 fractional bits, of a <= 0 with 26."""
    quarter = (a & (2**24 - 1)) - 2**24
    t = 32 * quarter + 2**28
    square = _high(t, t)
    cube, fourth = _high(square, t), _high(square, square)
    series = _divided(_high(_divided(fourth, 2) + cube, 715827883) + square, 1)
    eighth = round(math.exp(-1 / 8) * 2**31)
    result = eighth + _high(eighth, t + series)
    for bit in range(7):
        factor = round(math.exp(-(2.0 ** (bit - 2))) * 2**31)
        result = np.where(
            (quarter - a) >> (24 + bit) & 1, _high(result, factor), result
        )
    return np.where(a == 0, 2**31 - 1, result)


def _softmax(layer, arrays, inputs, output, fault):
    multiplier, exponent = map(int, _fixed(inputs[0].scale[0] * 2**26))
    below = arrays[0] - arrays[0].max()
    kept = below >= -(31 * 2**26 >> exponent)
    powers = _exponentials(_high((below * kept) << exponent, multiplier)) * kept
    total = int(_divided(powers, 12).sum())
    half = total << (31 - total.bit_length())
    inverse = 1515870810 + _high(half, -1010580540)
    for _ in range(3):
        inverse += 4 * _high(inverse, 2**29 - _high(half, inverse))
    shares = _high(min(2 * inverse, 2**31 - 1), powers)
    return np.minimum(_divided(shares, total.bit_length() + 3) - 128, 127)


KERNELS = {
    "CONV_2D": _weighted,
    "DEPTHWISE_CONV_2D": _weighted,
    "FULLY_CONNECTED": _weighted,
    "ADD": _add,
    "AVERAGE_POOL_2D": _average,
    "SOFTMAX": _softmax,
    "RESHAPE": lambda layer, arrays, *_: arrays[0],
}

ROUNDINGS = {
    "single rounding": "rounding",
    "double rounding": "rounding",
    "truncation": "rounding",
    "ties up in the shift": "rounding",
    "float32 multiplier": "float multiplier",
    "float64 multiplier": "float multiplier",
}
FAULTS = ROUNDINGS | {
    "no input zero point": "zero point",
    "input zero point negated": "zero point",
    "input zero point + 11": "zero point",
    "no output zero point": "zero point",
    "output zero point + 5": "zero point",
    "padding with 0": "padding",
    "odd padding first": "padding",
    "16 bits, wrapped": "wrapped accumulator",
    "15 bits, wrapped": "wrapped accumulator",
    "16 bits, saturated": "saturated accumulator",
    "16 bits, saturated at each step": "saturated accumulator",
    "one scale": "per-tensor scale",
    "no bias": "missing bias",
    "no activation": "missing clamp",
    "no saturation": "missing clamp",
    "input as NCHW": "layout",
    "output as NCHW": "layout",
    "weights transposed": "layout",
    "input read as unsigned": "signedness",
    "weights read as unsigned": "signedness",
}
"""Each fault that can be planted, and the cause that it should be given."""
