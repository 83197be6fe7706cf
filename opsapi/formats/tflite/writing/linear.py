"""Writing convolutions and matrix products."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from opsapi.arrays import FLOAT32, INT32, INT64, is_float, limits
from opsapi.formats.tflite import schema
from opsapi.formats.tflite.writing.conversion import as_bytes, signed
from opsapi.formats.tflite.writing.elementwise import fused
from opsapi.formats.tflite.writing.flatbuffer import Slot
from opsapi.formats.tflite.writing.movement import channels_last, cropped, padded
from opsapi.formats.tflite.writing.windows import (
    PADDING,
    named_padding,
    per_axis,
    widths,
)
from opsapi.formats.tflite.writing.writer import (
    Results,
    Writer,
    constant,
    exporter,
    integers,
    require,
    require_plain_codes,
)
from opsapi.network.layout import WEIGHT_ORDERS
from opsapi.ops.products import weight_order
from opsapi.ops.transposed_convolution import adjoint_windows
from opsapi.ops.windowing import Sliding
from opsapi.quant import Infos, TensorInfo
from opsapi.quant.profiles.linear import counts_in
from opsapi.workloads import (
    BatchMatMul,
    Convolution2d,
    Convolution3d,
    DepthwiseConvolution2d,
    FullyConnected,
    TransposeConvolution2d,
)


@exporter(*WEIGHT_ORDERS, DepthwiseConvolution2d, FullyConnected, BatchMatMul)
def _weighted(
    w: Writer, layer: Any, outputs: Infos, x: Slot, weights: Slot, bias: Any = None
) -> Results:
    """Bring the weights to LiteRT's order, and each operand to a type it takes."""
    (y,) = outputs
    require(0 not in weights.shape, "LiteRT does not sum an empty axis")
    layer, weights = _in_order(w, layer, weights)
    if is_float(x.dtype):
        dynamic = weights.dtype == np.int8 and weights.info.zero_point == 0
        kept = dynamic and x.dtype == FLOAT32 and not isinstance(layer, Convolution3d)
        weights, bias = weights if kept else w.real(weights), bias and w.real(bias)
        return _OPERATORS[type(layer)](w, layer, outputs, x, weights, bias)
    require(y.quantized, "LiteRT's sums of integers need a quantized output")
    require_plain_codes(x.info, y)
    if not (x.dtype == weights.dtype == np.uint8 and weights.info.axis is None):
        x, weights = (as_bytes(w, t, signed(t.info)) for t in (x, weights))
        y = signed(y)
    require(x.dtype == y.dtype, f"LiteRT does not sum {x.dtype} into {y.dtype}")
    bias = bias and _integer_bias(x, weights, bias)
    result = _OPERATORS[type(layer)](w, layer, [y], x, weights, bias)
    return as_bytes(w, result, outputs[0])


def _in_order(w: Writer, layer: Any, weights: Slot) -> tuple[Any, Slot]:
    if isinstance(layer, FullyConnected):
        order, letters = layer.weight_layout, "OI"
    elif type(layer) in WEIGHT_ORDERS:
        resolve, letters = WEIGHT_ORDERS[type(layer)]
        order = resolve(layer.layout, layer.weight_layout)
    else:
        return layer, weights
    turned = w.transpose(weights, weight_order(order, letters))
    return replace(layer, weight_layout=letters), turned


def _integer_bias(x: Slot, weights: Slot, bias: Slot) -> Slot:
    """Describe a bias in steps of the sum, as LiteRT needs it."""
    unit = float(x.info.coding().scale) * np.array(weights.info.scale, ndmin=1)
    counts = counts_in(bias.info, unit) and not np.any(bias.info.zero_point)
    require(
        counts, "LiteRT needs a bias in steps of the input's scale times the weights'"
    )
    dtype = INT64 if x.dtype == np.int16 and bias.dtype != INT32 else INT32
    axis = None if weights.info.axis is None else 0
    info = TensorInfo(bias.shape, dtype, scale=unit, axis=axis)
    if bias.data is None:
        require(bias.info.quantized and bias.dtype == dtype, f"the bias must be {info}")
        return bias
    low, high = limits(dtype)
    require(
        np.all((low <= bias.data) & (bias.data <= high)), f"the bias passes {dtype}"
    )
    return Slot(info, bias.data.astype(dtype), bias.name)


def _or_zeros(bias: Slot | None, x: Slot, weights: Slot, channels: int) -> Slot:
    if bias or is_float(x.dtype):
        return bias or constant(np.zeros(channels))
    zeros = constant(np.zeros(channels), TensorInfo((), INT64))
    return _integer_bias(x, weights, zeros)


def _check_weights(name: str, x: Slot, weights: Slot) -> None:
    if x.info.quantized and x.dtype != np.uint8:
        plain = weights.dtype == np.int8 and weights.info.zero_point == 0
        require(plain, f"LiteRT's {name} needs int8 weights with a zero point of 0")


def _packed(weights: Slot) -> Slot:
    four_bits = weights.info.bits and weights.data is not None
    return replace(weights, packed=True) if four_bits else weights


def _is_dynamic(x: Slot, weights: Slot) -> bool:
    return is_float(x.dtype) and weights.info.quantized


def _bias_type(x: Slot, bias: Slot | None) -> dict[str, Any]:
    """Return the option by which int16 kernels learn of a 32-bit bias."""
    narrow = x.dtype == np.int16 and bias and bias.dtype == INT32
    return {"quantized_bias_type": schema.TYPE_CODES["INT32"]} if narrow else {}


@channels_last
def _convolution(
    w: Writer, layer: Any, outputs: Infos, x: Slot, weights: Slot, bias: Any = None
) -> Slot:
    spatial = len(x.shape) - 2
    sliding = Sliding.over(
        x.shape,
        size=weights.shape[:3] if spatial == 3 else weights.shape[1:3],
        stride=layer.stride,
        dilation=layer.dilation,
        padding=layer.padding,
        layout="NHWC",
    )
    if (padding := named_padding(sliding)) is None:
        x, padding = padded(w, x, widths(sliding), x.info.zero_point), "valid"
    options = PADDING[padding] | fused(layer.activation)
    options |= per_axis("stride_{}", layer.stride)
    options |= per_axis("dilation_{}_factor", layer.dilation)
    if spatial == 3:
        require(layer.groups == 1, "LiteRT's CONV_3D has no groups")
        return w.emit("CONV_3D", [x, weights, bias], outputs, **options)[0]
    bias = _or_zeros(bias, x, weights, outputs[0].shape[3])
    write = _dense if isinstance(layer, Convolution2d) else _depthwise
    return write(w, layer, outputs, [x, weights, bias], options)


def _dense(
    w: Writer, layer: Convolution2d, outputs: Infos, inputs: list[Slot], options: Any
) -> Slot:
    (x, weights, bias), dynamic = inputs, _is_dynamic(*inputs[:2])
    _check_weights("CONV_2D", x, weights)
    require(not dynamic or layer.groups == 1, "LiteRT has no grouped dynamic range")
    narrow, weights = _bias_type(x, bias), _packed(weights)
    version = _version(
        (2, dynamic),
        (5, dynamic and weights.info.axis is not None),
        (6, layer.groups > 1),
        (7, weights.packed),
        (8, narrow),
    )
    return w.emit(
        "CONV_2D", [x, weights, bias], outputs, version=version, **options | narrow
    )[0]


def _depthwise(
    w: Writer, layer: Any, outputs: Infos, inputs: list[Slot], options: Any
) -> Slot:
    (x, weights, bias), dynamic = inputs, _is_dynamic(*inputs[:2])
    _check_weights("DEPTHWISE_CONV_2D", x, weights)
    if dynamic and weights.info.axis is None:  # The reference misreads one scale.
        require(weights.data is not None, "LiteRT needs a scale for each channel")
        scales: Any = np.full(weights.shape[3], weights.info.scale)
        weights = replace(weights, info=replace(weights.info, scale=scales, axis=3))
    if x.dtype == np.int16 and bias.data is not None:
        bias = constant(bias.data, replace(bias.info, dtype=INT64))
    return w.emit(
        "DEPTHWISE_CONV_2D",
        [x, weights, bias],
        outputs,
        version=_version((2, layer.dilation != (1, 1)), (6, dynamic)),
        depth_multiplier=weights.shape[3] // max(x.shape[3], 1),
        **options,
    )[0]


@channels_last
def _transposed(
    w: Writer, layer: Any, outputs: Infos, x: Slot, weights: Slot, bias: Any = None
) -> Slot:
    """Where the padding has no name, compute the whole result and crop it."""
    _check_weights("TRANSPOSE_CONV", x, weights)
    (y,), geometry = outputs, (layer.stride, layer.padding, layer.output_size)
    sliding = adjoint_windows(x.shape, weights.shape, *geometry, "NHWC", "OHWI")
    padding, shape, begin = named_padding(sliding), y.shape, (0,) * len(y.shape)
    if padding is None:
        lengths = (
            max((s.positions - 1) * s.stride + s.size, s.before + s.length)
            for s in sliding.slides
        )
        shape = (y.shape[0], *lengths, y.shape[3])
        padding, begin = "valid", tuple(before for before, _ in widths(sliding))
    narrow = _bias_type(x, bias)
    (whole,) = w.emit(
        "TRANSPOSE_CONV",
        [integers(shape), weights, x, *filter(None, [bias])],
        [replace(y, shape=shape)],
        version=_version((3, bias), (4, layer.activation != "none"), (5, narrow)),
        **PADDING[padding] | fused(layer.activation) | narrow,
        **per_axis("stride_{}", layer.stride),
    )
    return cropped(w, whole, begin, y.shape)


def _fully_connected(
    w: Writer, layer: FullyConnected, outputs: Infos, x: Slot, weights: Slot, bias: Any
) -> Slot:
    dynamic, narrow = _is_dynamic(x, weights), _bias_type(x, bias)
    if x.dtype == np.int8 or weights.info.axis is not None:
        require(
            weights.dtype.itemsize == 1, f"LiteRT has no {weights.dtype} weights here"
        )
    if x.dtype == np.int16 or weights.info.axis is not None:
        require(weights.info.zero_point == 0, "the weights need a zero point of 0")
    keeps, weights = layer.keep_num_dims and len(x.shape) != 2, _packed(weights)
    asymmetric = dynamic and layer.asymmetric_quantize_inputs
    version = _version(
        (3, dynamic),
        (5, keeps),
        (6, not bias),
        (9, asymmetric),
        (10, weights.packed),
        (11, narrow),
        (12, dynamic and weights.info.axis is not None),
        (13, weights.packed and x.dtype == np.int16),
    )
    options = fused(layer.activation) | narrow
    sparse = layer.sparse and weights.info.quantized
    require(not sparse, "its rounding needs sparse weights, which are not written")
    options |= {"keep_num_dims": keeps, "asymmetric_quantize_inputs": asymmetric}
    return w.emit(
        "FULLY_CONNECTED", [x, weights, bias], outputs, version=version, **options
    )[0]


def _batch_matmul(
    w: Writer, layer: BatchMatMul, outputs: Infos, x: Slot, y: Slot, _: None
) -> Slot:
    dynamic = _is_dynamic(x, y)
    if dynamic:
        require(len(outputs[0].shape) <= 3, "LiteRT mixes up rows of two batch axes")
    else:
        require_plain_codes(y.info)
        if x.dtype == np.uint8:
            x, y = (as_bytes(w, t, signed(t.info)) for t in (x, y))
        require(x.dtype == y.dtype, f"LiteRT does not multiply {x.dtype} by {y.dtype}")
    asymmetric = dynamic and layer.asymmetric_quantize_inputs
    return w.emit(
        "BATCH_MATMUL",
        [x, y],
        list(map(signed, outputs)),
        version=_version((4, asymmetric)),
        adj_x=layer.transpose_x,
        adj_y=layer.transpose_y,
        asymmetric_quantize_inputs=asymmetric,
    )[0]


def _version(*features: tuple[int, object]) -> int:
    """Return the version that an operator needs, from each feature's and its use."""
    return max((version for version, used in features if used), default=1)


_OPERATORS: dict[type, Any] = {
    Convolution2d: _convolution,
    Convolution3d: _convolution,
    DepthwiseConvolution2d: _convolution,
    TransposeConvolution2d: _transposed,
    FullyConnected: _fully_connected,
    BatchMatMul: _batch_matmul,
}
