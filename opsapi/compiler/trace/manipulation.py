"""The standard's functions that rearrange arrays. Nearly all are index maps."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from opsapi.arrays import Shape, checks
from opsapi.compiler import graph
from opsapi.compiler.graph import Node, own_indices
from opsapi.compiler.index import Index
from opsapi.compiler.trace.array import Alias, Tracer, lift, promoted
from opsapi.compiler.trace.creation import as_shape, asarray
from opsapi.errors import ArgumentError, TraceError


def _viewed(
    x: Any, shape: Shape, indices: Sequence[Index], undo: Callable[[Tracer], Tracer]
) -> Tracer:
    def read(node: Node) -> Node:
        return graph.view(node, shape, indices)

    return Tracer(Alias(asarray(x), read, lambda _, new: undo(Tracer(new)).node))


def _reshaped(x: Tracer, shape: Shape) -> Alias:
    first = x.node
    moves_axes = [n for n in x.shape if n != 1] != [n for n in shape if n != 1]
    maybe_copied = moves_axes and not x.contiguous

    def read(node: Node) -> Node:
        if maybe_copied and node is not first:
            raise TraceError(
                "an array changed after a slice or transpose of it was reshaped, which "
                "may or may not copy; pass copy=True to reshape"
            )
        return graph.reshape(node, shape)

    def write(old: Node, new: Node) -> Node:
        return graph.reshape(new, old.shape)

    return Alias(x, read, None if maybe_copied else write, in_order=True)


def reshape(x: Any, /, shape: Any, *, copy: bool | None = None) -> Tracer:
    sizes = checks.integers("shape", shape if np.ndim(shape) else [shape], least=-1)
    size, known = math.prod(x.shape), math.prod(n for n in sizes if n != -1)
    if sizes.count(-1) == 1 and known:
        sizes = tuple(size // known if n == -1 else n for n in sizes)
    if -1 in sizes or math.prod(sizes) != size:
        raise ArgumentError(f"cannot reshape an array of shape {x.shape} to {shape}")
    return asarray(Tracer(_reshaped(asarray(x), sizes)), copy=copy)


def permute_dims(x: Any, /, axes: Sequence[int]) -> Tracer:
    order = checks.axes(axes, x.ndim)
    if len(order) != x.ndim:
        raise ArgumentError(f"axes {axes} must list every axis of shape {x.shape}")
    shape = tuple(x.shape[axis] for axis in order)
    own, back = own_indices(shape), [order.index(axis) for axis in range(x.ndim)]
    return _viewed(x, shape, [own[k] for k in back], partial(permute_dims, axes=back))


def moveaxis(x: Any, source: Any, destination: Any, /) -> Tracer:
    sources, goals = checks.axes(source, x.ndim), checks.axes(destination, x.ndim)
    if len(sources) != len(goals):
        raise ArgumentError(f"cannot move axes {source} to {destination}")
    order = [axis for axis in range(x.ndim) if axis not in sources]
    for goal, axis in sorted(zip(goals, sources, strict=True)):
        order.insert(goal, axis)
    return permute_dims(x, order)


def matrix_transpose(x: Any, /) -> Tracer:
    return moveaxis(x, -1, -2)


def expand_dims(x: Any, /, axis: Any = 0) -> Tracer:
    rank = x.ndim + np.size(axis)
    new, old = checks.axes(axis, rank), iter(x.shape)
    return reshape(x, tuple(1 if k in new else next(old) for k in range(rank)))


def squeeze(x: Any, /, axis: Any) -> Tracer:
    dropped = checks.axes(axis, x.ndim)
    if any(x.shape[k] != 1 for k in dropped):
        raise ArgumentError(f"cannot squeeze axis {axis} of shape {x.shape}")
    return reshape(x, tuple(n for k, n in enumerate(x.shape) if k not in dropped))


def broadcast_to(x: Any, /, shape: Any) -> Tracer:
    sizes = as_shape(shape)
    if checks.broadcast(x.shape, sizes) != sizes:
        raise ArgumentError(f"cannot broadcast shape {x.shape} to {sizes}")
    return Tracer(Alias(asarray(x), lambda node: graph.broadcast(node, sizes)))


def broadcast_arrays(*arrays: Any) -> tuple[Tracer, ...]:
    shape = checks.broadcast(*(x.shape for x in arrays))
    return tuple(broadcast_to(x, shape) for x in arrays)


def meshgrid(*arrays: Any, indexing: str = "xy") -> tuple[Tracer, ...]:
    checks.choice("indexing", indexing, ("xy", "ij"))
    rank = len(arrays)
    axes = [1, 0, *range(2, rank)] if indexing == "xy" and rank > 1 else range(rank)
    lines = (
        reshape(x, (-1, *(1,) * (rank - 1 - axis)))
        for x, axis in zip(arrays, axes, strict=True)
    )
    return tuple(asarray(grid, copy=True) for grid in broadcast_arrays(*lines))


def flip(x: Any, /, *, axis: Any = None) -> Tracer:
    indices = own_indices(x.shape)
    for k in checks.axes(axis, x.ndim):
        indices[k] = indices[k] * -1 + (x.shape[k] - 1)
    return _viewed(x, tuple(x.shape), indices, partial(flip, axis=axis))


def roll(x: Any, /, shift: Any, *, axis: Any = None) -> Tracer:
    if axis is None:
        return reshape(roll(reshape(x, -1), shift, axis=0), x.shape, copy=True)
    result = asarray(x, copy=True)
    for steps, given in np.broadcast(shift, axis):
        k = checks.axis(given, x.ndim)
        cut, lead = int(-steps % max(x.shape[k], 1)), (slice(None),) * k
        parts = result[(*lead, slice(cut, None))], result[(*lead, slice(cut))]
        result = concat(parts, axis=k)
    return result


def tile(x: Any, repetitions: Sequence[int], /) -> Tracer:
    counts = (1,) * (x.ndim - len(repetitions)) + tuple(repetitions)
    source = reshape(x, (1,) * (len(counts) - x.ndim) + tuple(x.shape))
    shape = as_shape([n * k for n, k in zip(source.shape, counts, strict=True)])
    pairs = zip(own_indices(shape), source.shape, strict=True)
    return Tracer(graph.view(source.node, shape, [i % max(n, 1) for i, n in pairs]))


def repeat(x: Any, repeats: Any, /, *, axis: int | None = None) -> Tracer:
    source = reshape(x, -1) if axis is None else asarray(x)
    k = checks.axis(axis or 0, source.ndim)
    counts = np.asarray(repeats)
    if counts.size != 1:
        if len(checks.integers("repeats", counts, least=0)) != source.shape[k]:
            raise ArgumentError(f"repeats needs 1 or {source.shape[k]} counts")
        return source[(*(slice(None),) * k, np.arange(source.shape[k]).repeat(counts))]
    count = checks.integer("repeats", counts.item(), least=0)
    shape = (*source.shape[:k], source.shape[k] * count, *source.shape[k + 1 :])
    indices = own_indices(shape)
    indices[k] //= max(count, 1)
    return Tracer(graph.view(source.node, shape, indices))


def concat(arrays: Sequence[Any], /, *, axis: int | None = 0) -> Tracer:
    if axis is None:
        return concat([reshape(x, -1) for x in arrays])
    if not len(arrays):
        raise ArgumentError("concat needs at least one array")
    parts = promoted(*arrays)
    k = checks.axis(axis, len(parts[0].shape))
    if len({(len(p.shape), p.shape[:k], p.shape[k + 1 :]) for p in parts}) > 1:
        shapes = ", ".join(str(part.shape) for part in parts)
        raise ArgumentError(f"cannot concatenate shapes {shapes} along axis {axis}")
    return Tracer(graph.concat(parts, k))


def stack(arrays: Sequence[Any], /, *, axis: int = 0) -> Tracer:
    return concat([expand_dims(Tracer(lift(x)), axis) for x in arrays], axis=axis)


def unstack(x: Any, /, *, axis: int = 0) -> tuple[Tracer, ...]:
    k = checks.axis(axis, x.ndim)
    return tuple(asarray(x)[(*(slice(None),) * k, i)] for i in range(x.shape[k]))
