"""Conversions between real values and codes."""

from __future__ import annotations

from typing import Any

from opsapi.arrays import Array, dtype_of, library
from opsapi.errors import ArgumentTypeError
from opsapi.ops.common import operator
from opsapi.quant import TensorInfo

__all__ = ["dequantize", "quantize"]


@operator
def quantize(
    x: Array, /, *, dtype: Any, scale: Any, zero_point: Any = 0, axis: int | None = None
) -> Array:
    """Compute ``round(x / scale) + zero_point`` in float32, saturated to ``dtype``.

    Ties round away from zero, and NaN gives the zero point. With ``axis``,
    ``scale`` and ``zero_point`` are sequences along it.
    """
    return _described(x, dtype, scale, zero_point, axis).quantize(x)


@operator
def dequantize(
    codes: Array, /, *, scale: Any, zero_point: Any = 0, axis: int | None = None
) -> Array:
    """Compute ``scale * (codes - zero_point)`` as float32.

    With ``axis``, ``scale`` and ``zero_point`` are sequences along it.
    """
    return _described(codes, None, scale, zero_point, axis).dequantize(codes)


def _described(
    x: Array, dtype: Any, scale: Any, zero_point: Any, axis: int | None
) -> TensorInfo:
    library(x)
    if scale is None:
        raise ArgumentTypeError("scale must be a number or a sequence but got None")
    dtype = dtype_of(x) if dtype is None else dtype
    return TensorInfo(x.shape, dtype, scale=scale, zero_point=zero_point, axis=axis)
