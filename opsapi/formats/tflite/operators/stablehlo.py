"""The operators of StableHLO that LiteRT runs, which come from JAX and torch."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from opsapi import workloads
from opsapi.arrays import BOOL, Shape, checks
from opsapi.errors import ArgumentError
from opsapi.formats.tflite.node import Node, Results, builtin
from opsapi.formats.tflite.operators import steps
from opsapi.limits import check_table
from opsapi.network import Tensor

_BINARY = {
    "STABLEHLO_ADD": "add",
    "STABLEHLO_MULTIPLY": "mul",
    "STABLEHLO_MAXIMUM": "maximum",
    "STABLEHLO_MINIMUM": "minimum",
    "STABLEHLO_AND": "bitwise_and",
    "STABLEHLO_SHIFT_LEFT": "left_shift",
}
_COMBINERS = {
    **dict.fromkeys(("STABLEHLO_ADD", "ADD"), "add"),
    **dict.fromkeys(("STABLEHLO_MULTIPLY", "MUL"), "mul"),
    **dict.fromkeys(("STABLEHLO_MAXIMUM", "MAXIMUM", "LOGICAL_OR"), "max"),
    **dict.fromkeys(("STABLEHLO_MINIMUM", "MINIMUM", "LOGICAL_AND"), "min"),
}
_REDUCTIONS = {"add": "sum", "mul": "prod", "max": "max", "min": "min"}
_PAIRWISE = {"add": "add", "mul": "mul", "max": "maximum", "min": "minimum"}


@builtin(*_BINARY)
def _binary(op: Node) -> Results:
    a, b = op.inputs(2)
    return _combined(op, a, _BINARY[op.name], b, like=op.declared())


def _combined(op: Node, a: Tensor, operation: Any, b: Tensor, **output: Any) -> Tensor:
    if a.dtype != BOOL or operation == "left_shift":
        return op.step(workloads.ElementwiseBinary(operation=operation), a, b, **output)
    logical: Any = "or" if operation in ("add", "maximum") else "and"
    return op.step(workloads.LogicalBinary(operation=logical), a, b)


def _combiner(op: Node, index: int) -> str:
    """Name what a subgraph of two scalars does. One that gives the second updates."""
    body = op.graph.graphs[index].subgraph
    if len(body.inputs) == 2 and body.outputs == body.inputs[1:]:
        return "update"
    if len(body.inputs) == 2 and len(body.operators) == 1:
        (only,) = body.operators
        plain = not getattr(only.options, "fused_activation_function", 0)
        wired = (
            sorted(only.inputs) == sorted(body.inputs) and only.outputs == body.outputs
        )
        if plain and wired and only.name in _COMBINERS:
            return _COMBINERS[only.name]
    raise ArgumentError(
        f"subgraph {index} must be one sum, product, maximum or minimum of its inputs"
    )


def _per_axis(op: Node, x: Tensor, name: str, default: int, each: int = 1) -> Shape:
    values, count = getattr(op.options, name), each * len(x.shape)
    if values and len(values) != count:
        raise ArgumentError(f"{name} must have {count} values for {x} but is {values}")
    return values or (default,) * count


@builtin("STABLEHLO_PAD")
def _pad(op: Node) -> Results:
    x, fill = map(op.unscaled, op.inputs(2))
    names = "edge_padding_low", "edge_padding_high", "interior_padding"
    amounts = zip(*(_per_axis(op, x, name, 0) for name in names), strict=True)
    for axis, (before, after, between) in enumerate(amounts):
        x = steps.dilated(op, x, axis, between + 1, op.scalar(fill))
        x = steps.padded(op, x, axis, (before, after), op.scalar(fill))
    return x


@builtin("STABLEHLO_REDUCE_WINDOW")
def _reduce_window(op: Node) -> Results:
    """Reduce along one axis at a time. The initial value also pads."""
    x, first = op.inputs(2)
    function = _combiner(op, op.options.body_subgraph_index)
    checks.choice("its subgraph", function, _REDUCTIONS)
    if function in ("max", "min"):
        x, first = op.unscaled(x), op.unscaled(first)
    elif x.info.quantized:
        raise ArgumentError(f"sums and products need values with no scale but got {x}")
    ends, fill = _per_axis(op, x, "padding", 0, each=2), op.scalar(first)
    for axis, spread in enumerate(_per_axis(op, x, "base_dilations", 1)):
        x = steps.dilated(op, x, axis, spread, fill)
        x = steps.padded(op, x, axis, (ends[2 * axis], ends[2 * axis + 1]), fill)
    names = "window_dimensions", "window_strides", "window_dilations"
    geometry = zip(*(_per_axis(op, x, name, 1) for name in names), strict=True)
    for axis, (size, stride, dilation) in enumerate(geometry):
        if (size, stride) != (1, 1):
            cells = _windows(x.shape[axis], size, stride, dilation)
            windows = op.step(workloads.Gather(axis=axis), x, cells)
            x = steps.reduced(op, windows, _REDUCTIONS[function], axis + 1)
    return _combined(op, x, _PAIRWISE[function], op.reshaped(first, ()))


def _windows(length: int, size: int, stride: int, dilation: int) -> Any:
    checks.integers("the window's lengths", (size, stride, dilation), least=1)
    count = max((length - (size - 1) * dilation - 1) // stride + 1, 0)
    check_table(count + 1, size)
    return np.add.outer(np.arange(count) * stride, np.arange(size) * dilation)


def _starts(op: Node, indices: Tensor, indexed: Sequence[int]) -> tuple[Tensor, Shape]:
    """Return the starts as (boxes, 1, coordinates), and the shape that boxes have."""
    indices, axis = op.unscaled(indices), op.options.index_vector_dim
    if axis == len(indices.shape):
        indices = steps.column(op, indices)
    axis = checks.axis(axis, len(indices.shape))
    if indices.dtype.kind not in "iu" or indices.shape[axis] != len(indexed):
        raise ArgumentError(f"{indices} does not hold coordinates for axes {indexed}")
    others = [k for k in range(len(indices.shape)) if k != axis]
    starts = steps.cast(op, steps.transposed(op, indices, *others, axis), np.int64)
    boxes = starts.shape[:-1]
    return op.reshaped(starts, (int(np.prod(boxes)), 1, len(indexed))), boxes


def _cells(op: Node, starts: Tensor, size: Sequence[int]) -> Tensor:
    """List the coordinates of every cell of each box: (boxes, cells, coordinates)."""
    check_table(*size, len(size))
    offsets = np.indices(size).reshape(len(size), int(np.prod(size))).T
    return steps.binary(op, starts, "add", offsets)


def _leading(x: Tensor, indexed: Sequence[int]) -> tuple[int, ...]:
    """Order the axes so that the indexed ones come first."""
    first = checks.axes(indexed, len(x.shape))
    return *first, *(k for k in range(len(x.shape)) if k not in first)


def _layout(boxes: Shape, kept: Sequence[int], places: Sequence[int]) -> list[int]:
    """Order a result's axes: those of the boxes, and then those of a box, as listed.

    The axes ``kept`` of the operand, when sorted, are at ``places`` of the result.
    """
    if len(kept) != len(places):
        raise ArgumentError(f"a slice has {len(kept)} axes, which are not {places}")
    rank = len(boxes) + len(kept)
    place = dict(zip(sorted(kept), checks.axes(places, rank), strict=True))
    return [
        *(k for k in range(rank) if k not in place.values()),
        *map(place.__getitem__, kept),
    ]


@builtin("STABLEHLO_GATHER")
def _gather(op: Node) -> Results:
    """Take boxes, each moved back inside if need be."""
    (x, indices), o = op.inputs(2), op.options
    order, count = _leading(x, o.start_index_map), len(o.start_index_map)
    sizes = _per_axis(op, x, "slice_sizes", 1)
    room = [x.shape[k] - sizes[k] for k in order]
    if min((0, *room, *sizes)) < 0:
        raise ArgumentError(f"a slice of {sizes} does not fit in {x}")
    x = steps.transposed(op, op.as_output(x), *order)
    for axis in range(count, len(order)):
        x = steps.padded(op, x, axis, (0, -room[axis]), 0)
    starts, boxes = _starts(op, indices, order[:count])
    starts = steps.clipped(op, starts, 0, room[:count])
    cells = _cells(op, starts, [sizes[k] for k in order[:count]])
    kept = [k for k in order if k not in o.collapsed_slice_dims]
    y = op.step(workloads.GatherNd(), x, cells)
    y = op.reshaped(y, (*boxes, *(sizes[k] for k in kept)))
    return steps.transposed(op, y, *_inverse(_layout(boxes, kept, o.offset_dims)))


@builtin("STABLEHLO_SCATTER")
def _scatter(op: Node) -> Results:
    """Combine boxes into a tensor. Cells that fall outside of it are passed over."""
    (x, indices, updates), o = op.inputs(3), op.options
    function: Any = _combiner(op, o.update_computation_subgraph_index)
    order = _leading(x, o.scatter_dims_to_operand_dims)
    count = len(o.scatter_dims_to_operand_dims)
    starts, boxes = _starts(op, indices, order[:count])
    kept = [k for k in order if k not in o.inserted_window_dims]
    updates = steps.transposed(op, updates, *_layout(boxes, kept, o.update_window_dims))
    if updates.shape[: len(boxes)] != boxes:
        raise ArgumentError(f"{updates} does not have a box for each of {indices}")
    lengths = dict(zip(kept, updates.shape[len(boxes) :], strict=True))
    # Axes that a box neither fills nor has an index for start at 0.
    depth = max(
        [count, *(n for n, k in enumerate(order, 1) if lengths.get(k, 1) != x.shape[k])]
    )
    starts = steps.padded(op, starts, 2, (0, depth - count), 0)
    cells = _cells(op, starts, [lengths.get(k, 1) for k in order[:depth]])
    x = steps.transposed(op, op.as_output(x), *order)
    updates = op.reshaped(updates, (*cells.shape[:2], *x.shape[depth:]))
    y = steps.scattered(op, x, cells, updates, function)
    return steps.transposed(op, y, *_inverse(order))


def _inverse(order: Sequence[int]) -> list[int]:
    return [order.index(k) for k in range(len(order))]
