"""What a file's tensors hold: their types, their quantization and their values."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from opsapi import limits
from opsapi.arrays import FLOAT32, Array, DType, Shape, as_dtype, is_integer, quietly
from opsapi.errors import ArgumentError
from opsapi.formats.tflite import schema
from opsapi.formats.tflite.container import Entry, Level, Sparsity
from opsapi.quant import TensorInfo


def obstacle(entry: Entry) -> str | None:
    """Name the feature, if any, that keeps a tensor from being read."""
    if entry.unsupported or entry.type in (*schema.PLAIN, *schema.COMPLEX, "RESOURCE"):
        return entry.unsupported
    if entry.type in schema.PACKED:
        return None if is_constant(entry) else f"{entry.type} other than in weights"
    return f"tensors of type {entry.type}"


def dtype_of(entry: Entry) -> DType:
    if entry.type in schema.COMPLEX:
        return schema.COMPLEX[entry.type]
    if entry.type in schema.PACKED:
        return schema.PACKED[entry.type][0]
    if entry.type not in schema.PLAIN:
        raise ArgumentError(f"{entry} must hold numbers, but has type {entry.type}")
    return as_dtype(entry.type.lower())


def described(entry: Entry) -> TensorInfo:
    """Describe a tensor. One that refers to a resource holds that one's number."""
    if entry.type == "RESOURCE":
        return TensorInfo((), "int32", name=entry.name or None)
    shape, dtype = entry.shape, dtype_of(entry)
    if 0 in shape and limits.extent(shape) > limits.VALUES:
        raise ArgumentError("it is empty, and its other axes are too long")
    return TensorInfo(
        (*shape, 2) if entry.type in schema.COMPLEX else shape,
        dtype,
        name=entry.name or None,
        bits=4 if entry.type in ("INT4", "INT2") else None,
        **_parameters(entry, len(shape)) if is_integer(dtype) else {},
    )


@quietly
def _parameters(entry: Entry, rank: int) -> dict[str, Any]:
    if entry.quantization is None:
        return {}
    scales, zero_points, axis = entry.quantization
    dead = entry.type == "INT16" or (entry.data.size and scales.size > 1)
    if not (scales.any() or dead):
        return {}  # Converters write a scale of 0 for "none".
    # The scale of a dead channel, or of a tensor that was always zero, can underflow.
    # The least one has the same effect.
    least = np.finfo(FLOAT32).tiny
    scales = np.where((scales >= 0) & (scales < least), least, scales)
    return {
        "scale": scales,
        "zero_point": zero_points if zero_points.any() else 0,
        # Old converters gave a depthwise bias the axis of its weights.
        "axis": None if scales.size == 1 else 0 if rank == 1 else axis,
    }


def is_constant(entry: Entry) -> bool:
    return bool(entry.data.size or entry.sparsity)


def values(entry: Entry, info: TensorInfo) -> Array:
    """Return a constant's values: if they are stored plainly, as a view of the file."""
    if entry.sparsity is None:
        array = _stored(entry, math.prod(info.shape)).reshape(info.shape)
    else:
        array = _densified(entry, entry.sparsity, info)
    array.flags.writeable = False
    return array


def _stored(entry: Entry, count: int) -> Array:
    dtype = dtype_of(entry)
    bits = schema.PACKED[entry.type][1] if entry.type in schema.PACKED else None
    size = -(-count * (bits or 8 * dtype.itemsize) // 8)
    if entry.data.size < size:
        raise ArgumentError(
            f"{count:,} values of {entry.type} need {size:,} bytes, but its buffer has "
            f"{entry.data.size:,}"
        )
    data = entry.data[:size]
    if bits:
        # Move each value to the top of a byte, and shift it down with its sign.
        shifts = range(8 - bits, -1, -bits)
        planes = [(data << shift).view(dtype) >> (8 - bits) for shift in shifts]
        return np.stack(planes, axis=1).ravel()[:count]
    if entry.type == "BOOL":
        return data != 0
    return np.require(data.view(dtype), requirements="A")


def _densified(entry: Entry, sparsity: Sparsity, info: TensorInfo) -> Array:
    """Unfold a sparse tensor. As in LiteRT, what is left out is code 0."""
    limits.check_sparse(info.shape, entry.data.size)
    sizes, steps = _walk(sparsity, info.shape)
    places = np.zeros(1, np.int64)
    for level, size, step in zip(sparsity.levels, sizes, steps, strict=True):
        places = _descended(places, level, size, step)
    dense = np.zeros(math.prod(info.shape), info.dtype)
    dense[places] = _stored(entry, places.size)
    return dense.reshape(info.shape)


def _walk(sparsity: Sparsity, shape: Shape) -> tuple[list[int], list[int]]:
    """Return the length of each level, and its step in the dense tensor.

    Axis k of the tensor counts its blocks, and axis ``rank + j`` runs within the blocks
    of axis ``block_map[j]``. The levels go through these axes in ``order``.
    """
    (order, block_map, levels), rank = sparsity, len(shape)
    if not (
        sorted(order) == list(range(rank + len(block_map)))
        and len(levels) == len(order)
        and len(set(block_map) & set(range(rank))) == len(block_map)
    ):
        raise ArgumentError(f"its sparse dimensions do not fit the shape {shape}")
    sizes, steps = list(shape), [math.prod(shape[k + 1 :]) for k in range(rank)]
    for inner, axis in enumerate(block_map, rank):
        block = levels[order.index(inner)].size
        if block < 1 or shape[axis] % block:
            raise ArgumentError(f"sparse blocks of {block} do not tile {shape}")
        sizes.append(block)
        steps.append(steps[axis])
        sizes[axis] //= block
        steps[axis] *= block
    return [sizes[k] for k in order], [steps[k] for k in order]


def _descended(places: Array, level: Level, size: int, step: int) -> Array:
    """From where the stored rows of one level start, go to those of the next."""
    if level.segments is None or level.indices is None:
        if level.size != size:
            raise ArgumentError(f"a dense dimension has size {level.size}, not {size}")
        return (places[:, None] + step * np.arange(size)).ravel()
    segments, indices = level.segments.astype(np.int64), level.indices.astype(np.int64)
    counts = np.diff(segments)
    if not (
        segments.size == places.size + 1
        and (segments[0], segments[-1]) == (0, indices.size)
        and np.all((counts >= 0) & (counts <= size))
        and np.all((indices >= 0) & (indices < size))
    ):
        raise ArgumentError("its sparse indices are out of range or out of order")
    return np.repeat(places, counts) + step * indices
