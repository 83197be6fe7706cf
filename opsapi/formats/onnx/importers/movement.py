"""Importers of operators that rearrange values, or change their type."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from opsapi.arrays import INT32, checks
from opsapi.errors import ArgumentError
from opsapi.formats.onnx.node import Node, Results, importer
from opsapi.formats.onnx.tensors import data_type
from opsapi.limits import check_table
from opsapi.network import Tensor
from opsapi.workloads import (
    BroadcastTo,
    Concat,
    Gather,
    Pad,
    Select,
    Slice,
    Splitter,
    StridedSlice,
)

_OPEN_ENDS = 2**31 - 1, 2**63 - 1
"""As in ONNX Runtime, a slice to one of these runs to the end, backwards too."""


@importer("Identity", keeps_scales=True)
def _identity(node: Node) -> Results:
    return node.inputs


@importer("Cast", "CastLike")
def _cast(node: Node) -> Results:
    x, like = node.padded(2)
    for name in ("saturate", "round_mode"):
        node.attribute(name)  # Each is about a float8 result, which is refused.
    return node.cast(x, like.dtype if like else data_type(node.attribute("to")))


@importer("Reshape", since=5, keeps_scales=True)
def _reshape(node: Node) -> Results:
    x, shape = node.inputs[0], node.integers(node.inputs[1])
    if not node.attribute("allowzero"):
        if 0 in shape[len(x.shape) :]:
            raise ArgumentError(f"{shape} copies an axis that shape {x.shape} lacks")
        shape = tuple(n or x.shape[axis] for axis, n in enumerate(shape))
    return node.reshape(x, shape)


@importer("Flatten", keeps_scales=True)
def _flatten(node: Node) -> Results:
    return flattened(node, node.inputs[0], node.attribute("axis"))


def flattened(node: Node, x: Tensor, axis: int) -> Tensor:
    """Return a matrix whose rows run over the axes before ``axis``."""
    axis = axis if axis == len(x.shape) else checks.axis(axis, len(x.shape))
    return node.reshape(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


@importer("Squeeze", keeps_scales=True)
def _squeeze(node: Node) -> Results:
    x, given = node.inputs[0], node.setting("axes", 1)
    ones = [axis for axis, n in enumerate(x.shape) if n == 1]
    axes = checks.axes(given, len(x.shape)) if given else ones
    if set(axes) - set(ones):
        raise ArgumentError(f"the axes {given} of shape {x.shape} are not all 1 long")
    return node.reshape(x, [n for axis, n in enumerate(x.shape) if axis not in axes])


@importer("Unsqueeze", keeps_scales=True)
def _unsqueeze(node: Node) -> Results:
    x, given = node.inputs[0], node.setting("axes", 1) or ()
    shape = list(x.shape)
    for axis in sorted(checks.axes(given, len(shape) + len(given))):
        shape.insert(axis, 1)
    return node.reshape(x, shape)


@importer("Transpose", keeps_scales=True)
def _transpose(node: Node) -> Results:
    x = node.inputs[0]
    return node.transpose(x, node.attribute("perm", range(len(x.shape))[::-1]))


@importer("Expand", since=8, keeps_scales=True)
def _expand(node: Node) -> Results:
    x = node.inputs[0]
    shape = checks.broadcast(x.shape, node.integers(node.inputs[1]))
    return x if shape == x.shape else node.add(BroadcastTo(shape=shape), x)


@importer("Concat", since=4, keeps_scales=True)
def _concat(node: Node) -> Results:
    parts, axis = node.inputs, node.attribute("axis")
    codings = {(x.info.scale, x.info.zero_point) for x in parts}
    if len(codings) > 1:
        parts = list(map(node.plain, parts))
    # Exporters join empty tensors of any shape, as torch lets them.
    parts = [x for x in parts if 0 not in x.shape] or parts
    checks.axis(axis, len(parts[0].shape))
    return parts if len(parts) == 1 else node.add(Concat(axis=axis), *parts)


@importer("Split", since=2, keeps_scales=True)
def _split(node: Node) -> Results:
    x, sizes = node.inputs[0], node.setting("split", 1, node.outputs)
    axis, count = checks.axis(node.attribute("axis"), len(x.shape)), node.outputs
    pieces = len(sizes) if sizes else count
    if not count == pieces == node.attribute("num_outputs", count):
        raise ArgumentError(f"its {count} outputs are not as many as its pieces")
    if not sizes:
        length, most = x.shape[axis], -(-x.shape[axis] // count)
        if node.opset < 18 and length % count:
            raise ArgumentError(f"{length} values do not make {count} equal pieces")
        sizes = tuple(min(most, max(length - k * most, 0)) for k in range(count))
    return node.add(Splitter(axis=axis, sizes=sizes), x)


@importer("Slice", keeps_scales=True)
def _slice(node: Node) -> Results:
    x, names = node.inputs[0], ("starts", "ends", "axes", "steps")
    starts, ends, axes, steps = (node.setting(n, k) for k, n in enumerate(names, 1))
    starts, ends = starts or (), ends or ()
    axes = checks.axes(axes or tuple(range(len(starts))), len(x.shape))
    steps = steps or (1,) * len(axes)
    if not len(starts) == len(ends) == len(axes) == len(steps) or 0 in steps:
        raise ArgumentError("each axis needs a start, an end and a step that is not 0")
    spans = list(map(range, x.shape))
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        # Unlike Python, ONNX starts backwards from the first value if it is before it.
        first, stop = max(start, -x.shape[axis]), None if end in _OPEN_ENDS else end
        spans[axis] = spans[axis][first:stop:step]
    return sliced(node, x, spans)


def sliced(node: Node, x: Tensor, spans: list[range]) -> Tensor:
    """Take the values at some positions of each axis."""
    if spans == list(map(range, x.shape)):
        return x
    spans = [
        s if len(s) > 1 else range(s[0], s[0] + 1) if s else range(0) for s in spans
    ]
    begin, strides = tuple(s.start for s in spans), tuple(s.step for s in spans)
    if set(strides) == {1}:
        return node.add(Slice(begin=begin, size=tuple(map(len, spans))), x)
    pairs = zip(spans, x.shape, strict=True)
    end = tuple(-n - 1 if span.stop < 0 else span.stop for span, n in pairs)
    return node.add(StridedSlice(begin=begin, end=end, strides=strides), x)


@importer("Gather", keeps_scales=True)
def _gather(node: Node) -> Results:
    x, indices = node.inputs[0], node.plain(node.inputs[1])
    axis = checks.axis(node.attribute("axis"), len(x.shape))
    if indices.shape or not indices.decided:
        return node.add(Gather(axis=axis), x, indices)
    (index,), spans = node.integers(indices), list(map(range, x.shape))
    if not -x.shape[axis] <= index < x.shape[axis]:
        raise ArgumentError(f"axis {axis} of shape {x.shape} has no index {index}")
    spans[axis] = spans[axis][index:][:1]
    return node.reshape(sliced(node, x, spans), x.shape[:axis] + x.shape[axis + 1 :])


@importer("Pad", since=2)
def _pad(node: Node) -> Results:
    x, _, fill, chosen = node.padded(4)
    pads, mode = node.setting("pads", 1) or (), node.attribute("mode")
    rank = len(x.shape)
    checks.choice("mode", mode, ("constant", "reflect", "edge", "wrap"))
    axes = checks.axes(chosen and node.integers(chosen), rank)
    if len(pads) != 2 * len(axes):
        raise ArgumentError(f"it needs {2 * len(axes)} pads but got {len(pads)}")
    pairs = dict(zip(axes, zip(pads, pads[len(axes) :], strict=False), strict=True))
    widths = [pairs.get(axis, (0, 0)) for axis in range(rank)]
    value = node.attribute("value", 0)
    if mode != "constant":
        return _continued(node, x, widths, mode)
    if fill is not None and 0 not in fill.shape:
        if not fill.decided:
            inside = node.add(BroadcastTo(shape=x.shape), node.constant(True))
            padded = (constant_padded(node, t, widths) for t in (inside, x))
            return node.add(Select(), *padded, node.single(fill))
        value = node.scalar(fill)
    return constant_padded(node, x, widths, value + 0)  # A bool becomes a number.


def constant_padded(node: Node, x: Tensor, widths: Any, value: float = 0) -> Tensor:
    """Add values at the ends of each axis, or cut where a width is negative."""
    added = _added(widths)
    if np.any(added):
        x = node.add(Pad(padding=added, value=value), x)
    return _cropped(node, x, widths)


def _added(widths: Any) -> tuple[tuple[int, int], ...]:
    return tuple((max(before, 0), max(after, 0)) for before, after in widths)


def _cropped(node: Node, x: Tensor, widths: Any) -> Tensor:
    pairs = zip(x.shape, widths, strict=True)
    spans = [range(max(-before, 0), n + min(after, 0)) for n, (before, after) in pairs]
    if any(span.start > span.stop for span in spans):
        raise ArgumentError(f"the pads {widths} cut more than shape {x.shape} has")
    return sliced(node, x, spans)


def _continued(node: Node, x: Tensor, widths: Any, mode: Any) -> Tensor:
    """Pad with values of ``x`` itself, after negative widths have cut it."""
    x = _cropped(node, x, widths)
    added = _added(widths)
    pairs = list(zip(x.shape, added, strict=True))
    if mode == "reflect" and all(max(pair) < n for n, pair in pairs):
        return node.add(Pad(padding=added, mode="reflect"), x)
    for axis, (n, pair) in enumerate(pairs):
        if any(pair):
            check_table(n + sum(pair))
            picks = np.pad(np.arange(n, dtype=INT32), pair, mode)
            x = node.add(Gather(axis=axis), x, node.constant(picks))
    return x
