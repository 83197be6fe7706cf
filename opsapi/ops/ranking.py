"""Finding the greatest or the least few values."""

from __future__ import annotations

from typing import Any

import numpy as np

from opsapi.arrays import (
    BOOL,
    FLOAT32,
    FLOAT64,
    INT32,
    INT64,
    TRACED,
    Array,
    astype,
    checks,
    dtype_of,
    filled,
    is_float,
    limits,
    namespace,
    pad,
)
from opsapi.arrays.bits import reinterpret
from opsapi.arrays.loops import Arrays
from opsapi.arrays.primitives import Primitive
from opsapi.errors import ArgumentError
from opsapi.ops.common import operator, positions
from opsapi.ops.indexing import gather_elements
from opsapi.ops.reduction import comparable, index_type

__all__ = ["top_k"]

_LAST = -(2**63)
_FEW = 64
"""So many values are best put in order by comparing all with all."""


@operator
def top_k(
    x: Array, /, *, k: int, axis: int = -1, largest: bool = True, dtype: Any = "int32"
) -> tuple[Array, Array]:
    """Return the ``k`` greatest or least values along an axis, and their positions.

    The most extreme comes first, and of equal values the earlier. NaN is greater than
    any number. ``dtype``, that of the positions, is int32 or int64.
    """
    xp, axis = namespace(x), checks.axis(axis, x.ndim)
    index = index_type("dtype", dtype)
    count, largest = checks.integer("k", k, least=0), checks.flag("largest", largest)
    if dtype_of(x) == BOOL:
        raise ArgumentError("needs numbers but got bool; cast it to int8")
    if not count <= x.shape[axis] < 2**30:
        raise ArgumentError(
            f"needs from k = {count} to 2**30 values along axis {axis} but got shape "
            f"{tuple(x.shape)}"
        )
    rows = xp.moveaxis(comparable(x), axis, -1)
    if count and 0 not in x.shape:
        order = _leaders(rows, count=count, largest=largest)
    else:
        order = filled((*rows.shape[:-1], count), 0, like=rows)
    order = xp.moveaxis(astype(order, index), -1, axis)
    values = gather_elements(comparable(x), order, axis=axis)
    return astype(values, dtype_of(x)), order


@Primitive
def _leaders(x: Array, /, *, count: int, largest: bool) -> Array:
    """List the positions of the first few along the last axis, by sorting."""
    xp = namespace(x)
    if not largest:
        return xp.argsort(x, axis=-1, stable=True)[..., :count]
    rising = xp.argsort(xp.flip(x, axis=-1), axis=-1, stable=True)
    return x.shape[-1] - 1 - xp.flip(rising, axis=-1)[..., :count]


@_leaders.on("numpy")
def _leaders_of_a_part(x: Array, /, *, count: int, largest: bool) -> Array:
    """Sort only the values of each row that are not behind its last leader."""
    if x.shape[-1] <= 2 * count:
        return _leaders.portable(x, count=count, largest=largest)
    place = x.shape[-1] - count if largest else count - 1
    last = np.partition(x, place, axis=-1)[..., place, None]
    behind = x < last if largest else x > last
    columns = np.flatnonzero(~behind) % x.shape[-1]
    if columns.size == last.size * count:
        columns = columns.reshape(*x.shape[:-1], count)
    else:  # Some rows have ties, and the others make up the number.
        most = x.shape[-1] - np.count_nonzero(behind, axis=-1).min()
        columns = np.argsort(behind, axis=-1, stable=True)[..., :most]
    rivals = np.take_along_axis(x, columns, axis=-1)
    order = _leaders.portable(rivals, count=count, largest=largest)
    return np.take_along_axis(columns, order, axis=-1)


@_leaders.on("torch")
def _leaders_by_keys(x: Array, /, *, count: int, largest: bool) -> Array:
    """torch's topk takes equal values in any order, so it gets distinct keys."""
    first, *rest = _keys(x, largest)
    if rest:
        return _leaders.portable(x, count=count, largest=largest)
    return first.topk(count).indices


@_leaders.on(TRACED)
def _leaders_by_heats(x: Array, /, *, count: int, largest: bool) -> Array:
    """The compiler has no sort."""
    xp = namespace(x)
    keys = _keys(xp.reshape(x, (-1, x.shape[-1])), largest)
    return xp.reshape(_winners(keys, count), (*x.shape[:-1], count))


def _keys(x: Array, largest: bool) -> Arrays:
    """Rank by value and then by position: in one int64 if both fit, else in two."""
    values = _as_integers(x)
    values = astype(values if largest else ~values, INT64)
    length = x.shape[-1]
    earlier = length - 1 - astype(positions(length, 0, 1, beside=x), INT64)
    if dtype_of(x).itemsize <= 4:
        return (values * 2**30 + earlier,)
    return values, namespace(x).broadcast_to(earlier, values.shape)


def _as_integers(x: Array) -> Array:
    """Return integers that are in the order of the values, with NaN the greatest."""
    if dtype_of(x) == "uint64":
        return reinterpret(x, dtype=INT64) ^ _LAST
    if not is_float(dtype_of(x)):
        return x
    xp, wide = namespace(x), dtype_of(x).itemsize == 8
    real, whole = (FLOAT64, INT64) if wide else (FLOAT32, INT32)
    size = reinterpret(xp.abs(astype(x, real)), dtype=whole)
    negative = reinterpret(astype(x, real), dtype=whole) < 0
    return xp.where(xp.isnan(x), limits(whole)[1], xp.where(negative, -size, size))


def _winners(keys: Arrays, count: int) -> Array:
    """The first few of a row are in the groups whose own leaders are the first few."""
    xp, (rows, length) = namespace(*keys), keys[0].shape
    size = max(_FEW // count, 2)
    if length <= size * count:
        return _by_counting(keys, count)
    groups = -(-length // size)
    widths = [(0, 0), (0, size * groups - length)]
    keys = tuple(pad(x, widths=widths, fill=_LAST) for x in keys)
    heads = _greatest(*(xp.reshape(x, (rows, size, groups)) for x in keys))
    offsets = groups * positions(size, 1, 3, beside=keys[0])
    members = xp.reshape(_winners(heads, count)[:, None] + offsets, (rows, -1))
    finalists = tuple(xp.take_along_axis(x, members, axis=1) for x in keys)
    return xp.take_along_axis(members, _by_counting(finalists, count), axis=1)


def _greatest(first: Array, second: Array = None) -> Arrays:
    """Find the greatest key along the middle axis."""
    xp = namespace(first)
    best = xp.max(first, axis=1)
    if second is None:
        return (best,)
    return best, xp.max(xp.where(first == best[:, None], second, _LAST), axis=1)


def _by_counting(keys: Arrays, count: int) -> Array:
    """A key's place is the number of those that are greater."""
    xp, (first, *rest) = namespace(*keys), keys
    ahead = first[:, :, None] > first[:, None, :]
    for second in rest:
        tied = first[:, :, None] == first[:, None, :]
        ahead = ahead | (tied & (second[:, :, None] > second[:, None, :]))
    places = xp.sum(astype(ahead, INT32), axis=1, dtype=INT32)
    found = places[:, :, None] == positions(count, 2, 3, beside=first)
    return xp.max(
        xp.where(found, positions(first.shape[1], 1, 3, beside=first), 0), axis=1
    )
