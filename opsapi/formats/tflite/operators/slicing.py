"""STRIDED_SLICE, which is how the converter spells all of Python's indexing."""

from __future__ import annotations

import math

from opsapi import workloads
from opsapi.formats.tflite.node import Node, Results, builtin
from opsapi.formats.tflite.operators import steps
from opsapi.network import Tensor

_JOINS = workloads.Concat, workloads.Stack


@builtin("STRIDED_SLICE")
def _strided_slice(op: Node) -> Results:
    x, *bounds = op.inputs(4)
    strides, options = op.integers(bounds[2]), dict(vars(op.options))
    offset = options.pop("offset")
    # Bits past the last index mean nothing.
    masks = {name: mask % 2 ** len(strides) for name, mask in options.items()}
    if not bounds[0].decided:
        compiled = _box if offset else _picked
        if y := compiled(op, op.as_output(x), bounds, strides, masks):
            return y
    begin, end = map(op.integers, bounds[:2])
    if offset:  # Each end counts from its beginning.
        starts = zip(begin, x.shape, end, strict=False)
        end = tuple(start + n * (start < 0) + length for start, n, length in starts)
    layer = workloads.StridedSlice(begin=begin, end=end, strides=strides, **masks)
    return op.move(layer, x)


def _box(
    op: Node,
    x: Tensor,
    bounds: list[Tensor],
    strides: tuple[int, ...],
    masks: dict[str, int],
) -> Tensor | None:
    """Compile ``x[i : i + 3, j : j + 2]``, whose ``end`` holds the lengths."""
    begin, size = bounds[0], op.integers(bounds[1])
    whole = begin.shape == (len(size),) == (len(x.shape),) and x.info.axis is None
    if not whole or any(masks.values()) or strides != (1,) * len(size):
        return None
    if not all(0 <= n <= most for n, most in zip(size, x.shape, strict=True)):
        return None
    negative = steps.compared(op, begin, "less", 0)
    start = steps.chosen(op, negative, steps.binary(op, begin, "add", x.shape), begin)
    return op.step(workloads.DynamicSlice(size=size), x, start)


def _picked(
    op: Node,
    x: Tensor,
    bounds: list[Tensor],
    strides: tuple[int, ...],
    masks: dict[str, int],
) -> Tensor | None:
    """Compile ``x[i, 2:]``, in which only single indices come from data.

    Those axes are kept whole by a slice of the others, and then gathered from.
    """
    if any(bound.shape != (len(strides),) for bound in bounds):
        return None
    (begin, end), items = (_entries(op, b) for b in bounds[:2]), range(len(strides))
    no_begin, no_end, gaps, new, single = (
        {k for k in items if masks[f"{name}_mask"] >> k & 1}
        for name in ("begin", "end", "ellipsis", "new_axis", "shrink_axis")
    )
    single -= gaps | new
    taken = {k for k in single - no_begin if begin[k] is None and strides[k] == 1}
    needed = [begin[k] for k in set(items) - gaps - new - no_begin - taken]
    if None in needed + [end[k] for k in set(items) - gaps - new - no_end - single]:
        return None
    bits = sum(1 << k for k in taken)
    whole = {name: masks[name] | bits for name in ("begin_mask", "end_mask")}
    whole["shrink_axis_mask"] = masks["shrink_axis_mask"] - bits
    first, last = (tuple(n or 0 for n in side) for side in (begin, end))
    layer = workloads.StridedSlice(
        begin=first, end=last, strides=strides, **masks | whole
    )
    y, kept = op.step(layer, x), [k for k in items if k not in single - taken]
    rank = len(y.shape)
    for k in sorted(taken, reverse=True):
        axis = kept.index(k) + (rank - len(kept)) * any(gap < k for gap in gaps)
        index = op.step(workloads.Slice(begin=(k,), size=(1,)), bounds[0])
        y = op.step(workloads.Gather(axis=axis), y, op.reshaped(index, ()))
    return y


def _entries(op: Node, vector: Tensor) -> list[int | None]:
    """List the values that constants put into a vector, with None for the others."""
    if vector.decided:
        return list(op.integers(vector))
    layer = vector.network.producers.get(vector)
    if layer and isinstance(layer.descriptor, _JOINS) and len(vector.shape) == 1:
        return [
            n
            for x in layer.operands
            for n in (op.integers(x) if x.decided else [None] * math.prod(x.shape))
        ]
    return [None] * math.prod(vector.shape)
