"""Reading and assigning parts of a traced array."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from opsapi.arrays import BOOL, INT32, INT64, Shape, checks, is_array, is_integer
from opsapi.compiler import graph
from opsapi.compiler.graph import Node, own_indices
from opsapi.compiler.index import Index
from opsapi.compiler.trace.array import Alias, Tracer, lift
from opsapi.compiler.trace.creation import asarray, positions
from opsapi.compiler.trace.elementwise import cast, clip, where
from opsapi.compiler.trace.manipulation import broadcast_to, moveaxis, reshape, squeeze
from opsapi.errors import ArgumentError, TraceError, TraceIndexError


def getitem(x: Tracer, key: Any) -> Tracer:
    items = _spelled_out(key, x.shape)
    if any(map(_is_picks, items)):
        return _picked(x, items, key)
    ranges, shape = _selection(items, x.shape)
    box = tuple(map(len, ranges))
    pairs = zip(own_indices(box), ranges, strict=True)
    indices = [index * span.step + span.start for index, span in pairs]

    def read(node: Node) -> Node:
        return graph.reshape(graph.view(node, box, indices), shape)

    def write(node: Node, contents: Node) -> Node:
        return _overwritten(node, ranges, graph.reshape(contents, box))

    # NumPy gives a scalar, which is a copy, for a key of integers alone.
    is_scalar = not shape and not any(item is ... for item in _as_tuple(key))
    return Tracer(read(x.node) if is_scalar else Alias(x, read, write))


def setitem(x: Tracer, key: Any, value: Any) -> None:
    contents = Tracer(lift(value, x.dtype))
    if is_array(key) and lift(key).dtype == BOOL and contents.size == 1:
        _check_mask(key, x.shape)
        mask = reshape(key, tuple(key.shape) + (1,) * (x.ndim - key.ndim))
        x.node = where(broadcast_to(mask, x.shape), reshape(contents, ()), x).node
        return
    items = _spelled_out(key, x.shape)
    if any(map(_is_picks, items)):
        raise TraceError("assignment through an array of indices cannot be compiled")
    part = getitem(x, (*items, ...))
    extra = range(contents.ndim - part.ndim)  # NumPy drops leading axes of length 1.
    part.node = broadcast_to(squeeze(contents, extra), part.shape).node


def _as_tuple(key: Any) -> tuple[Any, ...]:
    return key if isinstance(key, tuple) else (key,)


def _is_picks(item: Any) -> bool:
    return isinstance(item, Tracer)


def _spelled_out(key: Any, shape: Shape) -> list[Any]:
    """Turn a key into None, integers, slices and traced indices, for every axis."""
    items: list[Any] = []
    masks: list[tuple[int, Tracer]] = []
    for item in _as_tuple(key):
        if isinstance(item, list | bool) or is_array(item):
            picks = asarray(item)
            if picks.dtype == BOOL:
                masks.append((len(items), picks))
                items += _true_positions(picks)
            else:
                known = picks.node.op == "constant" and not picks.shape
                items.append(operator.index(picks) if known else picks)
        else:
            items.append(item)
    used = sum(item is not None and item is not ... for item in items)
    gaps = [k for k, item in enumerate(items) if item is ...] or [len(items)]
    if used > len(shape) or len(gaps) > 1:
        raise TraceIndexError(f"too many indices for shape {shape}: {key}")
    for k, mask in masks:
        before = sum(item is not None and item is not ... for item in items[:k])
        _check_mask(mask, shape[before + (len(shape) - used) * (gaps[0] < k) :])
    items[gaps[0] : gaps[0] + 1] = [slice(None)] * (len(shape) - used)
    return items


def _check_mask(mask: Any, axes: Shape) -> None:
    if tuple(mask.shape) != axes[: mask.ndim]:
        raise TraceIndexError(
            f"a mask of shape {tuple(mask.shape)} cannot index axes of lengths {axes}"
        )


def _true_positions(mask: Tracer) -> list[Tracer]:
    if mask.node.op != "constant" or not mask.shape:
        raise TraceError(
            "indexing by a mask gives a shape that depends on the data, which cannot "
            "be compiled; use where()"
        )
    return [asarray(picks) for picks in np.nonzero(mask.known())]


def _selection(items: list[Any], shape: Shape) -> tuple[list[range], Shape]:
    """Return the range that a key takes of each axis, and the shape of the result."""
    ranges: list[range] = []
    result = []
    for item in items:
        if item is None:
            result.append(1)
            continue
        every = range(shape[len(ranges)])
        try:
            chosen = every[item]
        except (IndexError, TypeError, ValueError) as error:
            raise TraceIndexError(
                f"cannot index axis {len(ranges)} of shape {shape} by {item!r}: {error}"
            ) from None
        ranges.append(
            chosen if isinstance(chosen, range) else range(chosen, chosen + 1)
        )
        result += [len(chosen)] if isinstance(chosen, range) else []
    return ranges, tuple(result)


def _overwritten(node: Node, ranges: list[range], contents: Node) -> Node:
    if not contents.size:
        return node
    chosen: Any = True
    indices: list[Index] = []
    for axis, (index, span) in enumerate(
        zip(own_indices(node.shape), ranges, strict=True)
    ):
        sign, stride = (1, span.step) if span.step > 0 else (-1, -span.step)
        indices.append((index - span.start) * sign // stride)
        if len(span) < node.shape[axis]:
            distance = (positions(node.shape, axis) - span.start) * sign
            within = (distance >= 0) & (distance < len(span) * stride)
            chosen = chosen & within & (distance % stride == 0)
    spread = graph.pad(contents, node.shape, indices, graph.constant(0, node.dtype))
    return where(chosen, Tracer(spread), Tracer(node)).node


def _in_range(picks: Any, length: int) -> Tracer:
    """Count negative indices from the end. Refuse wild ones if known, else clamp."""
    picks = asarray(picks)
    if not is_integer(picks.dtype):
        raise TraceIndexError(f"indices must be integers but got {picks.dtype}")
    known = picks.known() if picks.node.op == "constant" else None
    if picks.size and (
        not length
        or (known is not None and not -length <= known.min() <= known.max() < length)
    ):
        raise TraceIndexError(
            f"an index is out of range for an axis of length {length}"
        )
    picks = cast(clip(picks, -length, length - 1), INT32 if length < 2**31 else INT64)
    return where(picks < 0, picks + length, picks)


def take(x: Any, indices: Any, /, *, axis: int | None = None) -> Tracer:
    source = reshape(x, -1) if axis is None else asarray(x)
    k = checks.axis(axis or 0, source.ndim)
    picks = _in_range(indices, source.shape[k])
    before, after = source.shape[:k], source.shape[k + 1 :]
    shape = (*before, *picks.shape, *after)
    if source.node.op == "constant" and source.ndim == 1 and picks.size:
        return Tracer(graph.lookup(source.node, picks.node))
    line = reshape(picks, (1,) * len(before) + (picks.size,) + (1,) * len(after))
    return Tracer(graph.reshape(graph.gather(source.node, line.node, k), shape))


def take_along_axis(x: Any, indices: Any, /, *, axis: int = -1) -> Tracer:
    if x.ndim != indices.ndim:
        raise ArgumentError(f"shapes {x.shape} and {indices.shape} differ in rank")
    k = checks.axis(axis, x.ndim)
    return Tracer(graph.gather(lift(x), _in_range(indices, x.shape[k]).node, k))


def _picked(x: Tracer, items: list[Any], key: Any) -> Tracer:
    """Index by arrays of integers, as NumPy does."""
    fancy = [k for k, i in enumerate(items) if not isinstance(i, slice | None)]
    source = getitem(
        x, tuple(slice(None) if k in fancy else i for k, i in enumerate(items))
    )
    # The picked axes stay in place if they are neighbours in the key, else go first.
    given = [i is ... or isinstance(i, slice | None) for i in _as_tuple(key)]
    apart = any(given[given.index(False) : len(given) - given[::-1].index(False)])
    first = 0 if apart else fancy[0]
    source = moveaxis(source, fancy, range(first, first + len(fancy)))
    lengths = source.shape[first : first + len(fancy)]
    flat: Any = np.int64(0) if math.prod(lengths) >= 2**31 else 0
    for k, length in zip(fancy, lengths, strict=True):
        flat = flat * length + _in_range(items[k], length)
    joined = (
        *source.shape[:first],
        math.prod(lengths),
        *source.shape[first + len(fancy) :],
    )
    return take(reshape(source, joined), flat, axis=first)
