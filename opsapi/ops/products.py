"""What convolutions and matrix products share: a sum of products, plus a bias."""

from __future__ import annotations

from typing import Any

from opsapi.arrays import (
    Array,
    DType,
    Shape,
    as_dtype,
    astype,
    checks,
    dot,
    dtype_of,
    filled,
    is_integer,
    library,
    namespace,
    working_type,
)
from opsapi.errors import ArgumentError, ArgumentTypeError
from opsapi.ops.common import along, reals
from opsapi.ops.reduction import widest_integer


def result_type(x: Array, weights: Array, bias: Array | None, dtype: Any) -> DType:
    """Check that all are floats or all are integers, and return the result's type."""
    operands = [x, weights] if bias is None else [x, weights, bias]
    library(*operands)
    exact = all(is_integer(dtype_of(operand)) for operand in operands)
    if not exact:
        reals(*operands)
    if dtype is None:
        return widest_integer(x) if exact else dtype_of(x)
    dtype = as_dtype(dtype)
    if dtype.kind not in ("i" if exact else "fV"):
        kind = "a signed integer" if exact else "a float"
        raise ArgumentTypeError(f"dtype must be {kind} type here but got {dtype}")
    return dtype


def sum_of_products(a: Array, b: Array, axes: tuple[int, ...], dtype: DType) -> Array:
    """Take `dot` in the type that ``dtype`` computes in. Any length may be zero."""
    wide = working_type(dtype)
    if 0 in a.shape or 0 in b.shape:
        shape = checks.broadcast(tuple(a.shape), tuple(b.shape))
        kept = tuple(n for axis, n in enumerate(shape) if axis not in axes)
        return astype(filled(kept, 0, like=a), wide)
    if not is_integer(dtype):
        a, b = astype(a, wide), astype(b, wide)
    return dot(a, b, axes=axes, dtype=wide)


def biased(sums: Array, bias: Array | None, axis: int, dtype: DType) -> Array:
    """Add a value for each index of ``axis``, and round to ``dtype``."""
    if bias is not None:
        check_bias(tuple(bias.shape), sums.shape[axis])
        shape = along(sums.shape[axis], axis % sums.ndim, sums.ndim)
        sums = sums + namespace(sums).reshape(astype(bias, dtype_of(sums)), shape)
    return astype(sums, dtype)


def check_bias(shape: Shape, channels: int) -> None:
    if shape != (channels,):
        raise ArgumentError(
            f"bias must have shape {(channels,)}, a value for each output channel, "
            f"but got {shape}"
        )


def weight_order(weight_layout: str, letters: str) -> tuple[int, ...]:
    """Return the axis that each of ``letters`` has in a layout such as "HWIO"."""
    if not isinstance(weight_layout, str) or sorted(weight_layout) != sorted(letters):
        raise ArgumentError(
            f"weight_layout must be the letters of {letters!r} in some order but got "
            f"{weight_layout!r}"
        )
    return tuple(map(weight_layout.index, letters))


def weight_sizes(shape: Shape, weight_layout: str, letters: str) -> Shape:
    """Return the lengths of the weights' axes, in the order of ``letters``."""
    order = weight_order(weight_layout, letters)
    if len(shape) != len(order):
        raise ArgumentError(
            f"weights must have rank {len(order)} ({weight_layout}) but got shape "
            f"{shape}"
        )
    return tuple(shape[axis] for axis in order)
