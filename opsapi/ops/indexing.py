"""Gathering and scattering at positions that come from data.

A negative index counts from the end. One that is still out of range is no error,
since no device could report it without a wait: a gather gives ``fill`` for it, and a
scatter passes over it.
"""

from __future__ import annotations

import math
from typing import get_args

import numpy as np

from opsapi.arrays import (
    BOOL,
    INT32,
    INT64,
    Array,
    DType,
    Shape,
    as_dtype,
    astype,
    checks,
    clamp,
    dtype_of,
    filled,
    is_integer,
    library,
    limits,
    namespace,
    scatter,
    where,
    working_type,
)
from opsapi.arrays.primitives import Primitive
from opsapi.arrays.scattering import Combine
from opsapi.errors import ArgumentError, ArgumentTypeError
from opsapi.ops.common import operator, positions
from opsapi.ops.filling import held

__all__ = ["gather", "gather_elements", "gather_nd", "scatter_elements", "scatter_nd"]

FUNCTIONS: tuple[Combine, ...] = get_args(Combine)
SELECTIONS = ("update", "max", "min")


@operator
def gather(
    x: Array, indices: Array, /, *, axis: int = 0, batch_dims: int = 0, fill: float = 0
) -> Array:
    """Replace ``axis`` by the slices of it that ``indices`` name, as ``numpy.take``.

    The first ``batch_dims`` axes of ``indices`` are those of ``x``, so that each item
    has its own indices. Negative ones count from the end; those out of range give
    ``fill``.
    """
    _check_indices(x, indices)
    axis = checks.axis(axis, x.ndim)
    batch_dims = _checked_batch(batch_dims, x, indices, min(axis, indices.ndim))
    return _taken(x, _located(indices, x.shape[axis]), axis, batch_dims, fill)


@operator
def gather_nd(
    x: Array, indices: Array, /, *, batch_dims: int = 0, fill: float = 0
) -> Array:
    """Take ``x[i, j, ...]`` for each ``(i, j)`` along the last axis of ``indices``.

    The first ``batch_dims`` axes of ``indices`` are those of ``x``, and the
    coordinates start after them. Negative ones count from the end; those out of range
    give ``fill``.
    """
    _check_indices(x, indices)
    most = max(min(x.ndim, indices.ndim - 1), 0)
    first = _checked_batch(batch_dims, x, indices, most)
    shape = tuple(x.shape)
    last = first + _depth(shape[first:], indices)
    merged = (*shape[:first], math.prod(shape[first:last]), *shape[last:])
    rows = _flattened(indices, shape[first:last])
    return _taken(namespace(x, indices).reshape(x, merged), rows, first, first, fill)


@operator
def scatter_nd(
    x: Array, /, *, indices: Array, updates: Array, function: Combine
) -> Array:
    """Combine ``updates[k]`` into ``x[i, j, ...]``, where ``indices[k]`` is ``(i, j)``.

    ``function`` is "update", "add", "sub", "mul", "max" or "min", and ``x`` itself is
    left unchanged. Duplicates apply in row-major order of ``k``, so the last update
    wins. Negative coordinates count from the end; those out of range are passed over.
    Integers wrap, as in their own arithmetic.
    """
    _check_indices(x, indices)
    xp, shape, dtype = namespace(x, indices, updates), tuple(x.shape), dtype_of(x)
    depth = _depth(shape, indices)
    _check_updates(x, updates, (*indices.shape[:-1], *shape[depth:]), function)
    if 0 in shape or 0 in updates.shape:
        return x
    rows = xp.reshape(_flattened(indices, shape[:depth]), (-1,))
    work = as_dtype("uint8") if dtype == BOOL else working_type(dtype)
    matrix, values = (
        xp.reshape(astype(a, work), (-1, math.prod(shape[depth:])))
        for a in (x, updates)
    )
    result = scatter(matrix, rows, values, combine=function)
    return astype(xp.reshape(result, shape), dtype)


@operator
def gather_elements(
    x: Array, indices: Array, /, *, axis: int, fill: float = 0
) -> Array:
    """Take ``x[i, indices[i, j, k], k]``, here for ``axis`` 1, as ``torch.gather``.

    The result has the shape of ``indices``, whose other axes may be shorter than those
    of ``x``. Negative indices count from the end; those out of range give ``fill``.
    """
    axis = _element_axis(x, indices, axis)
    length, value = x.shape[axis], held(fill, x)
    if not length or 0 in indices.shape:
        return filled(tuple(indices.shape), value, like=x)
    box = (slice(None if k == axis else n) for k, n in enumerate(indices.shape))
    picks = _located(indices, length)
    safe = clamp(picks, 0, length - 1)
    y = _along_axis(x[tuple(box)], safe, axis)
    return where(safe == picks, y, filled((), value, like=y))


@operator
def scatter_elements(
    x: Array, /, *, indices: Array, updates: Array, axis: int, function: Combine
) -> Array:
    """Combine ``updates[i, j, k]`` into ``x[i, indices[i, j, k], k]``, for ``axis`` 1.

    It writes where `gather_elements` reads. The rest is as in `scatter_nd`.
    """
    axis = _element_axis(x, indices, axis)
    xp, shape = namespace(x, indices, updates), tuple(indices.shape)
    coordinates = [
        _located(indices, x.shape[k])
        if k == axis
        else positions(n, k, x.ndim, beside=indices)
        for k, n in enumerate(shape)
    ]
    # `_located` leaves -1 for a wild index, which must not count from the end again.
    own, wide = coordinates[axis], dtype_of(coordinates[axis])
    coordinates[axis] = xp.where(own < 0, filled((), x.shape[axis], like=own), own)
    full = [xp.broadcast_to(astype(c, wide), shape) for c in coordinates]
    return scatter_nd(
        x, indices=xp.stack(full, axis=-1), updates=updates, function=function
    )


def _element_axis(x: Array, indices: Array, axis: int) -> int:
    _check_indices(x, indices)
    axis = checks.axis(axis, x.ndim)
    pairs = enumerate(zip(indices.shape, x.shape, strict=False))
    if indices.ndim != x.ndim or any(m > n for k, (m, n) in pairs if k != axis):
        raise ArgumentError(
            f"indices must have the rank of shape {tuple(x.shape)}, and be no longer "
            f"except along axis {axis}, but got shape {tuple(indices.shape)}"
        )
    return axis


def _along_axis(x: Array, picks: Array, axis: int) -> Array:
    """Call ``take_along_axis`` with the type of positions that the library wants."""
    wide = astype(picks, INT64) if library(picks) == "torch" else picks
    return namespace(x, picks).take_along_axis(x, wide, axis=axis)


def _check_indices(x: Array, indices: Array) -> None:
    library(x, indices)
    dtype = dtype_of(indices)
    if not is_integer(dtype) or limits(dtype)[1] > limits(INT64)[1]:
        raise ArgumentTypeError(
            f"indices must be integers that int64 can hold but got {dtype}"
        )


def _check_updates(x: Array, updates: Array, shape: Shape, function: Combine) -> None:
    dtype = dtype_of(x)
    choices = SELECTIONS if dtype == BOOL else FUNCTIONS
    checks.choice(f"for {dtype}, function", function, choices)
    if dtype_of(updates) != dtype:
        raise ArgumentTypeError(
            f"updates must be {dtype}, as x is, but got {dtype_of(updates)}"
        )
    if tuple(updates.shape) != shape:
        raise ArgumentError(
            f"updates must have shape {shape}, a slice of shape {tuple(x.shape)} for "
            f"each index, but got {tuple(updates.shape)}"
        )


def _checked_batch(batch_dims: int, x: Array, indices: Array, most: int) -> int:
    count = checks.integer("batch_dims", batch_dims, least=0)
    shapes = f"x of shape {tuple(x.shape)} and indices of shape {tuple(indices.shape)}"
    if count > most:
        raise ArgumentError(
            f"batch_dims may be at most {most} here, for {shapes}, but got {count}"
        )
    if tuple(x.shape[:count]) != tuple(indices.shape[:count]):
        raise ArgumentError(f"the first {count} axes must be equal, but got {shapes}")
    return count


def _depth(shape: Shape, indices: Array) -> int:
    if not indices.ndim or indices.shape[-1] > len(shape):
        raise ArgumentError(
            f"the last axis of indices must hold at most {len(shape)} coordinates, "
            f"into shape {shape}, but got indices of shape {tuple(indices.shape)}"
        )
    return indices.shape[-1]


def _located(indices: Array, length: int) -> Array:
    """Count indices from the front. Those out of range become -1 or ``length``."""
    dtype = _index_type(length)
    wide = INT64 if limits(dtype_of(indices))[1] >= 2**31 else dtype
    index = astype(clamp(astype(indices, wide), -length - 1, length), dtype)
    return namespace(index).where(index < 0, index + length, index)


def _index_type(length: int) -> DType:
    return INT32 if length < 2**30 else INT64


def _flattened(indices: Array, shape: Shape) -> Array:
    """Turn coordinates into row-major positions. Those out of range become -1."""
    xp, dtype = namespace(indices), _index_type(math.prod(shape))
    flat = astype(filled(tuple(indices.shape[:-1]), 0, like=indices), dtype)
    for k, length in enumerate(shape):
        index = astype(_located(indices[..., k], length), dtype)
        inside = (flat >= 0) & (index >= 0) & (index < length)
        flat = xp.where(inside, flat * length + index, filled((), -1, like=flat))
    return flat


def _taken(x: Array, picks: Array, axis: int, batch_dims: int, fill: float) -> Array:
    """Gather by positions counted from the front; any out of range gives ``fill``."""
    xp, shape, value = namespace(x, picks), tuple(x.shape), held(fill, x)
    own = tuple(picks.shape[batch_dims:])
    result = (*shape[:axis], *own, *shape[axis + 1 :])
    if not shape[axis] or 0 in result:
        return filled(result, value, like=x)
    count, ones = math.prod(own), (1,) * x.ndim
    lined = (*shape[:batch_dims], *ones[batch_dims:axis], count, *ones[axis + 1 :])
    picks = xp.reshape(picks, lined)
    safe = clamp(picks, 0, shape[axis] - 1)
    y = _slices(x, safe, axis=axis, batch_dims=batch_dims)
    return xp.reshape(where(safe == picks, y, filled((), value, like=y)), result)


@Primitive
def _slices(x: Array, picks: Array, /, *, axis: int, batch_dims: int) -> Array:
    """Take along an axis, by positions that vary only there and along the batch."""
    if batch_dims:
        return _along_axis(x, picks, axis)
    xp = namespace(x, picks)
    return xp.take(x, xp.reshape(picks, (picks.shape[axis],)), axis=axis)


@_slices.on("numpy")
def _slices_by_index(x: Array, picks: Array, /, *, axis: int, batch_dims: int) -> Array:
    # `take` would copy all of a view first, and `take_along_axis` goes value by value.
    if x.flags.c_contiguous and not batch_dims:
        return x.take(picks.ravel(), axis)
    batch = x.shape[:batch_dims]
    items = np.indices((*batch, 1), sparse=True)[:-1]
    slices = np.moveaxis(x, axis, batch_dims)[(*items, picks.reshape(*batch, -1))]
    return np.moveaxis(slices, batch_dims, axis)
