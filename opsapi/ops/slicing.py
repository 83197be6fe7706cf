"""Taking evenly spaced parts of an array. A result may be a view of its input."""

from __future__ import annotations

import builtins
from collections.abc import Sequence

from opsapi.arrays import Array, Shape, checks, namespace
from opsapi.errors import ArgumentError
from opsapi.ops.common import operator

__all__ = ["slice", "strided_slice"]


@operator
def slice(x: Array, /, *, begin: Sequence[int], size: Sequence[int]) -> Array:
    """Take ``size[k]`` values from ``begin[k]`` on, along each axis ``k``.

    A size of -1 takes all the rest. The box must lie inside of ``x``.
    """
    starts = one_per_axis("begin", begin, x, least=0)
    counts = one_per_axis("size", size, x, least=-1)
    shape = tuple(x.shape)
    for axis, (start, count, n) in enumerate(zip(starts, counts, shape, strict=True)):
        if start + max(count, 0) > n:
            raise ArgumentError(
                f"begin {start} and size {count} reach past axis {axis} of shape "
                f"{shape}; their sum may be at most {n}"
            )
        x = span(x, axis, range(start, n if count == -1 else start + count))
    return x


@operator
def strided_slice(
    x: Array,
    /,
    *,
    begin: Sequence[int],
    end: Sequence[int],
    strides: Sequence[int] | None = None,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
) -> Array:
    """Index as Python does, with ``begin[k]:end[k]:strides[k]`` as item ``k``.

    Bit ``k`` of a mask changes item ``k``. ``begin_mask`` and ``end_mask`` leave out
    that bound. The others, of which the earlier wins, make the item ``...``, ``None``,
    or the single index ``begin[k]``. Axes past the last item are kept whole.
    """
    xp, shape = namespace(x), tuple(x.shape)
    items = list(zip(*checked_bounds(begin, end, strides), strict=True))
    no_begin, no_end, gaps, new, single = checked_masks(
        len(items),
        begin_mask=begin_mask,
        end_mask=end_mask,
        ellipsis_mask=ellipsis_mask,
        new_axis_mask=new_axis_mask,
        shrink_axis_mask=shrink_axis_mask,
    )
    skipped = x.ndim - (len(items) - len(gaps | new))
    if skipped < 0:
        raise ArgumentError(
            f"indexes {x.ndim - skipped} axes, but shape {shape} has only {x.ndim}"
        )
    axis, result = 0, list[int]()
    for k, (start, stop, step) in enumerate(items):
        if k in gaps:
            result += shape[axis : axis + skipped]
            axis += skipped
        elif k in new:
            result.append(1)
        else:
            first = None if k in no_begin else start
            if k in single:
                chosen = _single(-(step < 0) if first is None else first, shape, axis)
            else:
                chosen = range(shape[axis])[
                    first : None if k in no_end else stop : step
                ]
                result.append(len(chosen))
            x, axis = span(x, axis, chosen), axis + 1
    return xp.reshape(x, (*result, *shape[axis:]))


def checked_bounds(
    begin: Sequence[int], end: Sequence[int], strides: Sequence[int] | None
) -> tuple[Shape, Shape, Shape]:
    begin, end = checks.integers("begin", begin), checks.integers("end", end)
    steps = (
        (1,) * len(begin) if strides is None else checks.integers("strides", strides)
    )
    if not len(begin) == len(end) == len(steps):
        raise ArgumentError(
            "begin, end and strides must be equally long but got lengths "
            f"{len(begin)}, {len(end)} and {len(steps)}"
        )
    if 0 in steps:
        raise ArgumentError(f"strides must be positive or negative but got {steps}")
    return begin, end, steps


def checked_masks(count: int, **masks: int) -> list[set[int]]:
    """Return the items that each mask marks. Bits past the last item mean nothing."""
    marked = {}
    for name, mask in masks.items():
        bits = checks.integer(name, mask, least=0)
        marked[name] = {k for k in range(count) if bits >> k & 1}
    if len(marked["ellipsis_mask"]) > 1:
        raise ArgumentError(
            f"ellipsis_mask may set one bit but got {masks['ellipsis_mask']:#b}"
        )
    return list(marked.values())


def _single(index: int, shape: Shape, axis: int) -> range:
    n = shape[axis]
    if not -n <= index < n:
        raise ArgumentError(
            f"cannot shrink axis {axis} of shape {shape} to index {index}; it must be "
            f"at least {-n} and under {n}"
        )
    return range(index % n, index % n + 1)


def span(x: Array, axis: int, chosen: range) -> Array:
    """Take positions along one axis, spelled as every library accepts."""
    if chosen == range(x.shape[axis]):
        return x
    forward = chosen if chosen.step > 0 else chosen[::-1]
    step = forward.step if len(chosen) > 1 else 1
    bounds = (forward[0], forward[-1] + 1, step) if chosen else (0, 0, 1)
    part = x[(*(builtins.slice(None),) * axis, builtins.slice(*bounds), ...)]
    return part if chosen == forward else namespace(x).flip(part, axis=axis)


def one_per_axis(
    name: str, values: Sequence[int], x: Array, least: int | None = None
) -> Shape:
    checked = checks.integers(name, values, least=least)
    if len(checked) != x.ndim:
        raise ArgumentError(
            f"{name} needs {x.ndim} entries, one for each axis of shape "
            f"{tuple(x.shape)}, but got {checked}"
        )
    return checked
