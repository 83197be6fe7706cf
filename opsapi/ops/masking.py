"""Operators that choose values by comparing positions."""

from __future__ import annotations

from opsapi.arrays import (
    INT32,
    Array,
    astype,
    checks,
    clamp,
    dtype_of,
    filled,
    is_integer,
    limits,
    namespace,
)
from opsapi.errors import ArgumentError, ArgumentTypeError
from opsapi.ops.common import operator, positions
from opsapi.ops.filling import held
from opsapi.ops.indexing import gather

__all__ = ["one_hot", "reverse_sequence", "triangle"]


@operator
def one_hot(
    indices: Array, /, *, on: Array, off: Array, depth: int, axis: int = -1
) -> Array:
    """Insert an axis of length ``depth``: ``on`` at each index, and ``off`` elsewhere.

    Those two are arrays of one value and one type. An index that is negative, or is
    ``depth`` or more, has ``off`` throughout.
    """
    xp, axis = namespace(indices, on, off), checks.axis(axis, indices.ndim + 1)
    depth = checks.integer("depth", depth, least=0)
    if dtype_of(on) != dtype_of(off) or any(n != 1 for n in (*on.shape, *off.shape)):
        raise ArgumentError(
            f"on and off must be single values of one type but got {dtype_of(on)} of "
            f"shape {tuple(on.shape)} and {dtype_of(off)} of shape {tuple(off.shape)}"
        )
    wanted = xp.expand_dims(_bounded("indices", indices, depth), axis=axis)
    hot = wanted == positions(depth, axis, wanted.ndim, beside=wanted)
    return xp.where(hot, xp.reshape(on, ()), xp.reshape(off, ()))


@operator
def triangle(x: Array, /, *, upper: bool, diagonal: int = 0, fill: float = 0) -> Array:
    """Keep the upper or the lower triangle of each matrix, and ``fill`` the rest.

    The triangle ends at ``column - row == diagonal``, which it includes.
    """
    xp = namespace(x)
    if x.ndim < 2:
        raise ArgumentError(f"needs rank 2 or more but got shape {tuple(x.shape)}")
    rows, columns = x.shape[-2:]
    edge = min(max(checks.integer("diagonal", diagonal), -rows), columns)
    row, column = positions(rows, 0, 2, beside=x), positions(columns, 1, 2, beside=x)
    kept = column >= row + edge if checks.flag("upper", upper) else column <= row + edge
    return xp.where(kept, x, filled((), held(fill, x), like=x))


@operator
def reverse_sequence(
    x: Array, lengths: Array, /, *, time_axis: int, batch_axis: int
) -> Array:
    """Reverse the first ``lengths[b]`` steps of each item ``b``, and keep the rest.

    A length is limited to between 0 and the number of steps.
    """
    xp = namespace(x, lengths)
    time, batch = checks.axes((time_axis, batch_axis), x.ndim)
    if tuple(lengths.shape) != (x.shape[batch],):
        raise ArgumentError(
            f"lengths must have shape ({x.shape[batch]},), one for each item of shape "
            f"{tuple(x.shape)}, but got {tuple(lengths.shape)}"
        )
    counts = _bounded("lengths", lengths, x.shape[time])[:, None]
    steps = positions(x.shape[time], 1, 2, beside=counts)
    sources = xp.where(steps < counts, counts - 1 - steps, steps)
    y = gather(xp.moveaxis(x, (batch, time), (0, 1)), sources, axis=1, batch_dims=1)
    return xp.moveaxis(y, (0, 1), (batch, time))


def _bounded(name: str, values: Array, most: int) -> Array:
    """Limit integers of any type to between -1 and ``most``, in int32."""
    if not is_integer(dtype_of(values)):
        raise ArgumentTypeError(f"{name} must be integers but got {dtype_of(values)}")
    low, high = limits(dtype_of(values))
    return astype(clamp(values, max(low, -1), min(high, most)), INT32)
