"""Reading and writing a box whose corner comes from data.

As in StableHLO, a box that would stick out is moved back inside.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from opsapi.arrays import (
    INT32,
    INT64,
    Array,
    Shape,
    astype,
    checks,
    clamp,
    dtype_of,
    library,
    namespace,
)
from opsapi.arrays.primitives import Primitive
from opsapi.errors import ArgumentError, ArgumentTypeError
from opsapi.ops.common import operator, positions
from opsapi.ops.indexing import gather

__all__ = ["dynamic_slice", "dynamic_update_slice"]


@operator
def dynamic_slice(x: Array, start: Array, /, *, size: Sequence[int]) -> Array:
    """Take the box of shape ``size`` whose first corner is the vector ``start``.

    A box that would stick out of ``x`` is moved back inside.
    """
    return _read(x, start, size=checks.integers("size", size, least=0))


@Primitive
def _read(x: Array, start: Array, /, *, size: Shape) -> Array:
    y = x
    for axis, first in _corner(x, start, size).items():
        y = gather(y, first + positions(size[axis], 0, 1, beside=first), axis=axis)
    return namespace(x).asarray(y, copy=True) if y is x else y


@_read.on("numpy")
def _read_by_slicing(x: Array, start: Array, /, *, size: Shape) -> Array:
    return x[_box(x, start, size)].copy()


@operator
def dynamic_update_slice(x: Array, /, *, update: Array, start: Array) -> Array:
    """Return ``x`` with ``update`` in the box whose first corner is ``start``.

    A box that would stick out of ``x`` is moved back inside.
    """
    if dtype_of(update) != dtype_of(x):
        raise ArgumentTypeError(
            f"update must be {dtype_of(x)}, as x is, but got {dtype_of(update)}"
        )
    return _written(x, update, start)


@Primitive
def _written(x: Array, update: Array, start: Array, /) -> Array:
    xp, size, inside = namespace(x, update), tuple(update.shape), None
    for axis, first in _corner(x, start, size).items():
        offsets = positions(x.shape[axis], axis, x.ndim, beside=first) - first
        if size[axis] != 1:
            update = gather(update, xp.reshape(offsets, (-1,)), axis=axis)
        hits = (offsets >= 0) & (offsets < size[axis])
        inside = hits if inside is None else inside & hits
    if inside is None:
        return xp.asarray(update, copy=True)
    return xp.where(inside, update, x)


@_written.on("numpy")
def _written_by_slicing(x: Array, update: Array, start: Array, /) -> Array:
    box, y = _box(x, start, update.shape), x[...].copy()
    y[box] = update
    return y


def _box(x: Array, start: Array, size: Shape) -> tuple[Any, ...]:
    """Return the index of a box, where its corner can be read without a wait."""
    corner = _corner(x, start, size)
    firsts = (int(corner.get(axis, 0)) for axis in range(x.ndim))
    return *(slice(k, k + n) for k, n in zip(firsts, size, strict=True)), ...


def _corner(x: Array, start: Array, size: Shape) -> dict[int, Array]:
    """Return where the box starts, along each axis that it does not fill."""
    shape = tuple(x.shape)
    library(x, start)
    if dtype_of(start) not in (INT32, INT64) or tuple(start.shape) != (len(shape),):
        raise ArgumentError(
            f"start must be an int32 or int64 for each axis of shape {shape}, but got "
            f"{dtype_of(start)} of shape {tuple(start.shape)}"
        )
    if len(size) != len(shape) or any(map(int.__gt__, size, shape)):
        raise ArgumentError(f"a box of shape {size} does not fit in shape {shape}")
    room = {axis: n - size[axis] for axis, n in enumerate(shape) if n > size[axis]}
    return {k: astype(clamp(start[k], 0, last), INT32) for k, last in room.items()}
