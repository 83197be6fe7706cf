"""Reductions."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

from opsapi.arrays import (
    BOOL,
    INT32,
    INT64,
    Array,
    DType,
    Shape,
    Spec,
    as_dtype,
    astype,
    checks,
    divide,
    dtype_of,
    extreme,
    filled,
    is_float,
    limits,
    namespace,
    pad,
    total,
    widest_float,
    working_type,
)
from opsapi.errors import ArgumentError
from opsapi.ops.common import operator, reals

__all__ = ["arg_min_max", "reduce"]

Operation: TypeAlias = Literal["sum", "mean", "max", "min", "prod"]
OPERATIONS = ("sum", "mean", "max", "min", "prod")
Extreme: TypeAlias = Literal["min", "max"]
EXTREMES = ("min", "max")

# Parts that divide an axis need no padding, and so compile sooner.
_PARTS, _PADDED_PARTS = range(8, 1, -1), 4


@operator
def reduce(
    x: Array,
    /,
    *,
    operation: Operation,
    axes: int | Sequence[int] | None = None,
    keep_dims: bool = False,
    dtype: Any = None,
    ordered: bool = False,
) -> Array:
    """Take the sum, mean, maximum, minimum or product over some axes.

    ``axes`` is as in NumPy: None is all, and ``()`` is none. Over no values the
    results are 0, NaN, the type's least value, its greatest, and 1. NaN propagates.

    Floats accumulate in float64, so long sums do not drift, and come back in their
    own type. Sums and products of integers are of type ``dtype``, by default int64
    (uint64 stays itself); their mean is refused. If ``ordered``, values combine in one
    fixed order, which is slower, and gives the same bits in every library.
    """
    xp = namespace(x)
    checks.choice("operation", operation, OPERATIONS)
    over, ordered = checks.axes(axes, x.ndim), checks.flag("ordered", ordered)
    shape = reduced_shape(tuple(x.shape), over, checks.flag("keep_dims", keep_dims))
    if operation in EXTREMES:
        result = _extreme(x, operation, over)
    elif operation == "mean" or is_float(dtype_of(x)):
        (real,) = reals(x)
        result = _accumulate(real, operation, over, widest_float(x), ordered)
        if operation == "mean":
            count = float(math.prod(x.shape[axis] for axis in over))
            result = divide(result, filled((), count, like=result))
        result = astype(astype(result, dtype_of(real)), dtype_of(x))
    else:
        usual = dtype_of(x) if dtype_of(x) == "uint64" else widest_integer(x)
        wide = usual if dtype is None else as_dtype(dtype)
        numbers = astype(x, wide) if dtype_of(x) == BOOL else x
        result = _accumulate(numbers, operation, over, wide, ordered)
    if dtype is not None:
        result = astype(result, as_dtype(dtype))
    return xp.reshape(result, shape)


@operator
def arg_min_max(
    x: Array,
    /,
    *,
    operation: Extreme,
    axis: int,
    keep_dims: bool = False,
    dtype: Any = "int32",
) -> Array:
    """Find the position of the ``"min"`` or ``"max"`` along an axis.

    Of equal values the first wins, and NaN wins over numbers. ``dtype`` is int32 or
    int64.
    """
    checks.choice("operation", operation, EXTREMES)
    index = index_type("dtype", dtype)
    searched = searched_axis(Spec(tuple(x.shape), dtype_of(x)), axis, index)
    find = getattr(namespace(x), f"arg{operation}")
    keep_dims = checks.flag("keep_dims", keep_dims)
    return astype(find(comparable(x), axis=searched, keepdims=keep_dims), index)


def widest_integer(x: Array) -> DType:
    """Return the type of the widest signed integers that the library of ``x`` has."""
    return INT64 if widest_float(x).itemsize == 8 else INT32


def index_type(name: str, given: Any) -> DType:
    if (dtype := as_dtype(given)) not in (INT32, INT64):
        raise ArgumentError(f"{name} must be int32 or int64 but got {dtype}")
    return dtype


def searched_axis(x: Spec, axis: int, index: DType) -> int:
    """Check that positions of type ``index`` can be found along an axis."""
    searched = checks.axis(axis, len(x.shape))
    if x.dtype == BOOL:
        raise ArgumentError("needs numbers but got bool; cast it to int8")
    if not x.shape[searched]:
        raise ArgumentError(f"axis {axis} of shape {x.shape} has no values to search")
    if x.shape[searched] - 1 > limits(index)[1]:
        raise ArgumentError(f"axis {axis} of shape {x.shape} needs int64 positions")
    return searched


def reduced_shape(shape: Shape, axes: tuple[int, ...], keep_dims: bool) -> Shape:
    if keep_dims:
        return tuple(1 if axis in axes else n for axis, n in enumerate(shape))
    return tuple(n for axis, n in enumerate(shape) if axis not in axes)


def _extreme(x: Array, operation: str, axes: tuple[int, ...]) -> Array:
    if 0 in x.shape:
        identity = limits(dtype_of(x))[operation == "min"]
        return filled(reduced_shape(x.shape, axes, True), identity, like=x)
    if not axes:
        return x
    return astype(extreme(comparable(x), operation=operation, axes=axes), dtype_of(x))


def comparable(x: Array) -> Array:
    """Widen the types that some libraries store but cannot order."""
    dtype = dtype_of(x)
    if dtype in (BOOL, "uint16"):
        return astype(x, INT32)
    if dtype == "uint32" and widest_integer(x) == INT64:
        return astype(x, INT64)
    return astype(x, working_type(dtype))


def _accumulate(
    x: Array, operation: str, axes: tuple[int, ...], dtype: DType, ordered: bool
) -> Array:
    if not axes or (ordered and 0 not in x.shape):
        x = astype(x, dtype)
        for axis in sorted(axes):
            x = _in_fixed_order(x, operation, axis)
        return x
    if operation == "prod":
        wide = astype(x, dtype)
        return namespace(x).prod(wide, axis=axes, dtype=wide.dtype)
    return total(x, axes=axes, dtype=dtype)


def _in_fixed_order(x: Array, operation: str, axis: int) -> Array:
    """Cut an axis into equal parts and combine them, until one value is left."""
    xp = namespace(x)
    combine, identity = (xp.multiply, 1) if operation == "prod" else (xp.add, 0)
    while x.shape[axis] > 1:
        count = next((k for k in _PARTS if not x.shape[axis] % k), _PADDED_PARTS)
        widths = [(0, 0)] * x.ndim
        widths[axis] = (0, -x.shape[axis] % count)
        x = pad(x, widths=widths, fill=identity)
        parts = xp.reshape(x, (*x.shape[:axis], count, -1, *x.shape[axis + 1 :]))
        x = functools.reduce(combine, xp.unstack(parts, axis=axis))
    return x
