"""The standard's reductions and products of arrays."""

from __future__ import annotations

import builtins
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from opsapi.arrays import (
    BOOL,
    FLOAT32,
    FLOAT64,
    INT32,
    INT64,
    DType,
    as_dtype,
    checks,
    is_float,
    working_type,
)
from opsapi.compiler import graph
from opsapi.compiler.index import power_of_two_up_to
from opsapi.compiler.trace import elementwise as xp
from opsapi.compiler.trace.array import Tracer, lift, promoted
from opsapi.compiler.trace.creation import asarray, positions
from opsapi.compiler.trace.elementwise import cast, where
from opsapi.compiler.trace.manipulation import (
    concat,
    expand_dims,
    moveaxis,
    reshape,
    squeeze,
)
from opsapi.errors import ArgumentError

_LONG_SUM = 128
"""Past so many terms, float32 accumulates in float64, so that it does not drift."""
_LONG_DOT = {FLOAT32: 8192, INT64: 65536}
"""A longer product goes in blocks, so that each fits float32 or, of bytes, int32."""


def _count(x: Any, axis: Any) -> int:
    return math.prod(x.shape[k] for k in checks.axes(axis, x.ndim))


def accumulator(dtype: DType, long: bool) -> DType:
    working = np.dtype("uint8") if dtype == BOOL else working_type(dtype)
    return FLOAT64 if long and working == FLOAT32 else working


def combiner(op: str, dtype: DType) -> str:
    """Sums and products of truth values are ``any`` and ``all``, which cannot wrap."""
    return {"add": "max", "mul": "min"}.get(op, op) if dtype == BOOL else op


def _finished(
    node: graph.Node, axes: Sequence[int], keepdims: bool, dtype: DType
) -> Tracer:
    result = Tracer(node)
    return cast(result if keepdims else squeeze(result, axes), dtype)


def _reduced(op: str, x: Any, axis: Any, keepdims: bool, dtype: DType) -> Tracer:
    op, axes = combiner(op, dtype), checks.axes(axis, x.ndim)
    long = op in ("add", "mul") and _count(x, axis) > _LONG_SUM
    terms = lift(cast(x, dtype), accumulator(dtype, long))
    return _finished(graph.reduce(op, terms, axes), axes, keepdims, dtype)


def total_type(x: Any, dtype: Any) -> DType:
    own = as_dtype(x.dtype)
    widened = np.dtype("uint64") if own.kind == "u" else INT64
    return as_dtype(dtype) if dtype is not None else own if is_float(own) else widened


def _real_type(x: Any) -> DType:
    return as_dtype(x.dtype) if is_float(as_dtype(x.dtype)) else FLOAT64


def sum(
    x: Any, /, *, axis: Any = None, dtype: Any = None, keepdims: bool = False
) -> Tracer:
    return _reduced("add", x, axis, keepdims, total_type(x, dtype))


def prod(
    x: Any, /, *, axis: Any = None, dtype: Any = None, keepdims: bool = False
) -> Tracer:
    return _reduced("mul", x, axis, keepdims, total_type(x, dtype))


def _extreme(op: str) -> Callable[..., Tracer]:
    def function(x: Any, /, *, axis: Any = None, keepdims: bool = False) -> Tracer:
        if not _count(x, axis):
            raise ArgumentError(
                f"{op} over axis {axis} of shape {x.shape} has no values"
            )
        return _reduced(op, x, axis, keepdims, as_dtype(x.dtype))

    return function


max, min = _extreme("max"), _extreme("min")


def any(x: Any, /, *, axis: Any = None, keepdims: bool = False) -> Tracer:
    return _reduced("max", x, axis, keepdims, BOOL)


def all(x: Any, /, *, axis: Any = None, keepdims: bool = False) -> Tracer:
    return _reduced("min", x, axis, keepdims, BOOL)


def count_nonzero(x: Any, /, *, axis: Any = None, keepdims: bool = False) -> Tracer:
    return sum(cast(x, BOOL), axis=axis, keepdims=keepdims)


def mean(x: Any, /, *, axis: Any = None, keepdims: bool = False) -> Tracer:
    total = sum(x, axis=axis, dtype=working_type(_real_type(x)), keepdims=keepdims)
    return cast(total / _count(x, axis), _real_type(x))


def var(
    x: Any, /, *, axis: Any = None, correction: float = 0, keepdims: bool = False
) -> Tracer:
    real = cast(x, working_type(_real_type(x)))
    deviations = real - mean(real, axis=axis, keepdims=True)
    squares = sum(deviations * deviations, axis=axis, keepdims=keepdims)
    return cast(squares / builtins.max(_count(x, axis) - correction, 0), _real_type(x))


def std(
    x: Any, /, *, axis: Any = None, correction: float = 0, keepdims: bool = False
) -> Tracer:
    real = cast(x, working_type(_real_type(x)))
    spread = xp.sqrt(var(real, axis=axis, correction=correction, keepdims=keepdims))
    return cast(spread, _real_type(x))


def _first_position_of(extreme: Callable[..., Tracer]) -> Callable[..., Tracer]:
    def function(
        x: Any, /, *, axis: int | None = None, keepdims: bool = False
    ) -> Tracer:
        if axis is None:
            flat = function(reshape(x, -1), axis=0)
            return reshape(flat, (1,) * x.ndim * keepdims, copy=True)
        axis = checks.axis(axis, x.ndim)
        found = (extreme(x, axis=axis, keepdims=True) == x) | xp.isnan(x)
        length = x.shape[axis]
        places = cast(positions(x.shape, axis), INT32 if length < 2**31 else INT64)
        return cast(
            min(where(found, places, length), axis=axis, keepdims=keepdims), INT64
        )

    return function


argmax, argmin = _first_position_of(max), _first_position_of(min)


def diff(
    x: Any, /, *, axis: int = -1, n: int = 1, prepend: Any = None, append: Any = None
) -> Tracer:
    k = checks.axis(axis, x.ndim)
    result = concat([part for part in (prepend, x, append) if part is not None], axis=k)
    lead = (slice(None),) * k
    for _ in range(checks.integer("n", n, least=0)):
        later, earlier = result[(*lead, slice(1, None))], result[(*lead, slice(-1))]
        result = later != earlier if result.dtype == BOOL else later - earlier
    return result


def contract(a: Any, b: Any, axes: Sequence[int]) -> Tracer:
    """Sum the broadcast product over ``axes``, along which the lengths are equal."""
    left, right = (Tracer(node) for node in promoted(a, b))
    shape = checks.broadcast(left.shape, right.shape)
    left, right = (
        reshape(x, (1,) * (len(shape) - x.ndim) + x.shape) for x in (left, right)
    )
    over = checks.axes(axes, len(shape))
    if builtins.any(left.shape[k] != right.shape[k] for k in over):
        raise ArgumentError("the axes that a product sums over must have equal lengths")
    working = INT64 if left.dtype == BOOL else working_type(left.dtype)
    node = _dot(cast(left, working), cast(right, working), over).node
    return _finished(node, over, False, left.dtype)


def _dot(a: Tracer, b: Tracer, axes: Sequence[int]) -> Tracer:
    """Keep the axes as 1. The result of a long sum of float32 is float64."""
    depth, most = math.prod(a.shape[k] for k in axes), _LONG_DOT.get(a.dtype)
    if most is None or depth <= most:
        return Tracer(graph.dot(a.node, b.node, axes))
    wide = accumulator(a.dtype, long=True)
    if a.shape == b.shape:  # No value serves twice, so no tile would gain.
        return Tracer(graph.dot(lift(a, wide), lift(b, wide), axes))
    axis = builtins.max(axes, key=a.shape.__getitem__)
    length = power_of_two_up_to(builtins.max(most // (depth // a.shape[axis]), 1))
    whole, lead = a.shape[axis] // length * length, (slice(None),) * axis

    def in_blocks(x: Tracer) -> Tracer:
        shape = (*x.shape[:axis], whole // length, length, *x.shape[axis + 1 :])
        return moveaxis(reshape(x[(*lead, slice(whole))], shape), axis, 0)

    blocks = _dot(in_blocks(a), in_blocks(b), [k + 1 for k in axes])
    total = sum(blocks, axis=0, dtype=wide)
    if whole < a.shape[axis]:
        rest = (*lead, slice(whole, None))
        total = total + _dot(a[rest], b[rest], axes)
    return total


def vecdot(x1: Any, x2: Any, /, *, axis: int = -1) -> Tracer:
    return contract(moveaxis(x1, axis, -1), moveaxis(x2, axis, -1), [-1])


def matmul(x1: Any, x2: Any, /) -> Tracer:
    a, b = asarray(x1), asarray(x2)
    if not a.ndim or not b.ndim or a.shape[-1] != b.shape[-builtins.min(b.ndim, 2)]:
        raise ArgumentError(
            f"cannot multiply matrices of shapes {a.shape} and {b.shape}"
        )
    if b.ndim == 1:
        return contract(a, b, [-1])
    return contract(expand_dims(a, -1), b if a.ndim == 1 else expand_dims(b, -3), [-2])


def tensordot(x1: Any, x2: Any, /, *, axes: Any = 2) -> Tracer:
    if isinstance(axes, int):
        axes = range(x1.ndim - axes, x1.ndim), range(axes)
    left, right = checks.axes(axes[0], x1.ndim), checks.axes(axes[1], x2.ndim)
    free = x1.ndim - len(left)
    summed = range(free, x1.ndim)
    a = moveaxis(x1, left, summed)
    b = moveaxis(x2, right, range(len(right)))
    return contract(reshape(a, a.shape + (1,) * (b.ndim - len(right))), b, summed)
