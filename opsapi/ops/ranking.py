"""Finding the greatest or the least few values."""

from __future__ import annotations

from typing import Any

from opsapi.arrays import (
    BOOL,
    INT32,
    TRACED,
    Array,
    astype,
    checks,
    dtype_of,
    filled,
    is_float,
    limits,
    namespace,
    scan,
)
from opsapi.arrays.loops import Arrays
from opsapi.arrays.primitives import Primitive
from opsapi.errors import ArgumentError
from opsapi.ops.common import operator, positions
from opsapi.ops.indexing import gather_elements
from opsapi.ops.reduction import comparable, index_type

__all__ = ["top_k"]


@operator
def top_k(
    x: Array, /, *, k: int, axis: int = -1, largest: bool = True, dtype: Any = "int32"
) -> tuple[Array, Array]:
    """Return the ``k`` greatest or least values along an axis, and their positions.

    The most extreme comes first, and of equal values the earlier. NaN is greater than
    any number. ``dtype``, that of the positions, is int32 or int64.
    """
    xp, index, axis = (
        namespace(x),
        index_type("dtype", dtype),
        checks.axis(axis, x.ndim),
    )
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


@_leaders.on(TRACED)
def _leaders_in_turn(x: Array, /, *, count: int, largest: bool) -> Array:
    """The compiler has no sort, so each step finds the value that follows the last."""
    xp, length, (low, high) = namespace(x), x.shape[-1], limits(dtype_of(x))
    ranks = xp.asarray(positions(length, 0, 1, beside=x))
    if is_float(dtype_of(x)):
        # NaN counts as infinity, and its rank among equals puts it past that.
        ranks = ranks + astype(xp.isnan(x), INT32) * (-length if largest else length)
        x = xp.where(xp.isnan(x), high, x)
        keys = x if largest else -x
    else:
        keys = x if largest else ~x

    def step(state: Arrays, _: Arrays) -> tuple[Arrays, Arrays]:
        left = (keys < state[0]) | ((keys == state[0]) & (ranks > state[1]))
        key = xp.max(xp.where(left, keys, low), axis=-1, keepdims=True)
        equals = xp.where(left & (keys == key), ranks, limits(INT32)[1])
        rank = xp.min(equals, axis=-1, keepdims=True)
        return (key, rank), (rank[..., 0] % length,)

    shape = (*x.shape[:-1], 1)
    start = filled(shape, high, like=keys), filled(shape, -length - 1, like=ranks)
    _, (order,) = scan(step, start, length=count)
    return xp.moveaxis(order, 0, -1)
