"""Operators that move values without changing them.

As in NumPy, a result may be a view of its input.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import accumulate

from opsapi.arrays import Array, Shape, checks, dtype_of, namespace
from opsapi.errors import ArgumentError, ArgumentTypeError
from opsapi.ops.common import operator
from opsapi.ops.slicing import one_per_axis, span

__all__ = [
    "broadcast_to",
    "channel_shuffle",
    "concat",
    "reshape",
    "reverse",
    "split",
    "stack",
    "tile",
    "transpose",
]


@operator
def reshape(x: Array, /, *, shape: Sequence[int]) -> Array:
    """Give the values, in row-major order, another shape. One size may be -1."""
    xp, sizes = namespace(x), checked_sizes("shape", shape)
    count, known = math.prod(x.shape), math.prod(n for n in sizes if n != -1)
    found = tuple(count // known if n == -1 and known else n for n in sizes)
    if -1 in found or math.prod(found) != count:
        raise ArgumentError(
            f"shape {tuple(x.shape)} has {count} values, which do not determine or "
            f"fill shape {sizes}; the sizes must multiply to {count}"
        )
    return xp.reshape(x, found)


def checked_sizes(name: str, sizes: Sequence[int]) -> Shape:
    checked = checks.integers(name, sizes, least=-1)
    if checked.count(-1) > 1:
        raise ArgumentError(f"only one of {name} may be -1 but got {checked}")
    return checked


@operator
def transpose(x: Array, /, *, axes: Sequence[int]) -> Array:
    """Make axis ``axes[k]`` of ``x`` the result's axis ``k``, as NumPy does.

    Arm NN's Permute lists the inverse; pass ``numpy.argsort`` of its mappings.
    """
    xp, order = namespace(x), one_per_axis("axes", axes, x)
    return xp.permute_dims(x, checks.axes(order, x.ndim))


@operator
def reverse(x: Array, /, *, axes: Sequence[int]) -> Array:
    """Reverse the order of the values along each of ``axes``."""
    xp = namespace(x)
    flipped = checks.axes(checks.integers("axes", axes), x.ndim)
    return xp.flip(x, axis=flipped) if flipped else x


@operator
def tile(x: Array, /, *, multiples: Sequence[int]) -> Array:
    """Lay ``multiples[k]`` copies of the whole of ``x`` end to end along axis ``k``."""
    xp, counts = namespace(x), one_per_axis("multiples", multiples, x, least=0)
    return xp.tile(x, counts) if counts else x


@operator
def broadcast_to(x: Array, /, *, shape: Sequence[int]) -> Array:
    """Repeat ``x`` along its axes of length 1 and along new leading axes."""
    xp, sizes = namespace(x), checks.integers("shape", shape, least=0)
    if (both := checks.broadcast(tuple(x.shape), sizes)) != sizes:
        raise ArgumentError(
            f"cannot shrink shape {tuple(x.shape)} to {sizes}; {both} would work"
        )
    return xp.broadcast_to(x, sizes)


@operator
def channel_shuffle(x: Array, /, *, groups: int, axis: int) -> Array:
    """Interleave equal groups of channels, which lie along ``axis``.

    Channel ``k`` of group ``g`` becomes channel ``k * groups + g``.
    """
    xp, shape = namespace(x), tuple(x.shape)
    axis, groups = checks.axis(axis, x.ndim), checks.integer("groups", groups, least=1)
    size = _equal_parts(shape, axis, groups, "groups")
    grid = xp.reshape(x, (*shape[:axis], groups, size, *shape[axis + 1 :]))
    return xp.reshape(xp.moveaxis(grid, axis, axis + 1), shape)


@operator
def concat(arrays: Sequence[Array], /, *, axis: int) -> Array:
    """Join arrays of one type end to end along ``axis``."""
    shapes = _shapes_of(arrays)
    axis = checks.axis(axis, len(shapes[0]))
    if len({(len(s), s[:axis], s[axis + 1 :]) for s in shapes}) > 1:
        raise ArgumentError(f"shapes may differ only in axis {axis} but got {shapes}")
    return namespace(*arrays).concat(list(arrays), axis=axis)


@operator
def stack(arrays: Sequence[Array], /, *, axis: int) -> Array:
    """Join arrays of one type and shape along a new axis, the result's ``axis``."""
    shapes = _shapes_of(arrays)
    if len(set(shapes)) > 1:
        raise ArgumentError(f"shapes must be equal but got {shapes}")
    axis = checks.axis(axis, len(shapes[0]) + 1)
    return namespace(*arrays).stack(list(arrays), axis=axis)


@operator
def split(
    x: Array,
    /,
    *,
    axis: int,
    sizes: Sequence[int] | None = None,
    parts: int | None = None,
) -> tuple[Array, ...]:
    """Cut ``x`` along ``axis``: into pieces of ``sizes``, or into equal ``parts``.

    One size may be -1, for the rest.
    """
    axis, shape = checks.axis(axis, x.ndim), tuple(x.shape)
    sizes, parts = checked_pieces(sizes, parts)
    if parts:
        sizes = (_equal_parts(shape, axis, parts, "parts"),) * parts
    assert sizes is not None
    rest = max(shape[axis] - sum(n for n in sizes if n != -1), 0)
    ends = [0, *accumulate(rest if n == -1 else n for n in sizes)]
    if ends[-1] != shape[axis]:
        raise ArgumentError(
            f"sizes must add up to {shape[axis]}, the length of axis {axis} of shape "
            f"{shape}, but got {sizes}"
        )
    return tuple(span(x, axis, range(*ends[k : k + 2])) for k in range(len(sizes)))


def checked_pieces(
    sizes: Sequence[int] | None, parts: int | None
) -> tuple[Shape | None, int | None]:
    if sizes is None and parts is not None:
        return None, checks.integer("parts", parts, least=1)
    if sizes is None or parts is not None or not checked_sizes("sizes", sizes):
        raise ArgumentError("give either sizes, one for each piece, or parts")
    return checked_sizes("sizes", sizes), None


def _equal_parts(shape: Shape, axis: int, count: int, name: str) -> int:
    size, left_over = divmod(shape[axis], count)
    if left_over:
        raise ArgumentError(
            f"{name} must divide {shape[axis]}, the length of axis {axis} of shape "
            f"{shape}, but got {count}"
        )
    return size


def _shapes_of(arrays: Sequence[Array]) -> list[Shape]:
    if not isinstance(arrays, list | tuple) or not arrays:
        raise ArgumentError("needs a list of one or more tensors")
    namespace(*arrays)
    if len(types := {dtype_of(x).name for x in arrays}) > 1:
        raise ArgumentTypeError(
            f"needs one type but got {' and '.join(sorted(types))}; convert them first"
        )
    return [tuple(x.shape) for x in arrays]
