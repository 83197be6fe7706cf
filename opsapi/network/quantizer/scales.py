"""Choosing scales and zero points, and encoding weights."""

from __future__ import annotations

import numpy as np

from opsapi.arrays import FLOAT32, INT16, INT32, INT64, Array, DType, limits
from opsapi.network.quantizer.calibration import Range
from opsapi.quant import Constant, TensorInfo

# The product of two such scales, as a bias has, is still a normal float32.
_LEAST_SCALE = 2.0**-60
_WEIGHT_STEPS = 127
# Runtimes hold a multiplier as a fraction and a shift, which has limits.
LEAST_MULTIPLIER, GREATEST_MULTIPLIER = 2.0**-30, 2.0**6


def spanning(values: Range, dtype: DType, *, least: float = 0) -> TensorInfo:
    """Return the finest quantization that holds a range, and zero exactly.

    int16 is symmetric. ``least`` bounds the scale, which for nothing but zeros is free.
    """
    low, high = limits(dtype)
    if dtype == INT16:
        return TensorInfo(
            (), dtype, scale=max(values.size / high or 2.0**-15, least, _LEAST_SCALE)
        )
    scale = (values.high - values.low) / (high - low) or 2.0**-8
    scale = float(np.float32(max(scale, least, _LEAST_SCALE)))
    return TensorInfo(
        (), dtype, scale=scale, zero_point=low + round(-values.low / scale)
    )


def scale_of(info: TensorInfo) -> float:
    return float(info.coding().scale)


def encoded(values: Array, like: TensorInfo) -> Constant:
    """Encode a constant as activations of this description are."""
    codes = like.quantize(np.asarray(values, FLOAT32))
    return Constant(codes, scale=like.scale, zero_point=like.zero_point)


def symmetric(weights: Array, axis: int | None = None, least: Array = 0) -> Constant:
    """Encode weights from -127 to 127, by a scale for each index of ``axis``."""
    others = tuple(k for k in range(weights.ndim) if k != axis)
    sizes = np.max(np.abs(weights), others, keepdims=True)
    floor = np.reshape(np.broadcast_to(least, sizes.size), sizes.shape)
    scales = np.maximum(np.maximum(sizes / _WEIGHT_STEPS, floor), _LEAST_SCALE)
    scales = scales.astype(FLOAT32)
    codes = np.clip(np.rint(weights / scales), -_WEIGHT_STEPS, _WEIGHT_STEPS)
    return Constant(codes.astype(np.int8), scale=scales.ravel(), axis=axis)


def bias_type(x: TensorInfo) -> DType:
    return INT64 if x.dtype == INT16 else INT32


def scale_for_bias(bias: Array, x: TensorInfo) -> Array:
    """Return the least weight scales at which a bias leaves room for the sum.

    The int16 kernels sum in 48 bits. A channel whose weights are tiny beside its bias
    loses precision that it has no use for.
    """
    return np.abs(bias) / scale_of(x) / (2.0**45 if x.dtype == INT16 else 2.0**29)


def encoded_bias(bias: Array, x: TensorInfo, weights: TensorInfo) -> Constant:
    """Encode a bias in steps of the input's scale times the weights'."""
    unit = scale_of(x) * np.array(weights.scale, ndmin=1)
    codes = np.rint(bias / unit).astype(bias_type(x))
    return Constant(codes, scale=unit, axis=None if weights.axis is None else 0)
