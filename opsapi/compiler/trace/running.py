"""The standard's running sums and products, with no loop that waits on itself."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from opsapi.arrays import checks
from opsapi.compiler import graph
from opsapi.compiler.graph import Node, own_indices
from opsapi.compiler.index import Index, ceil_div
from opsapi.compiler.trace.array import Tracer, lift
from opsapi.compiler.trace.elementwise import cast
from opsapi.compiler.trace.reductions import accumulator, combiner, total_type
from opsapi.errors import ArgumentError

_BLOCK = 4


def _cumulative(name: str) -> Callable[..., Tracer]:
    def function(
        x: Any,
        /,
        *,
        axis: int | None = None,
        dtype: Any = None,
        include_initial: bool = False,
    ) -> Tracer:
        if axis is None and x.ndim != 1:
            raise ArgumentError(f"an array of shape {x.shape} needs an axis")
        k, dtype = checks.axis(axis or 0, x.ndim), total_type(x, dtype)
        op = combiner(name, dtype)
        node = lift(cast(x, dtype), accumulator(dtype, long=False))
        if include_initial:
            node = _delayed(node, op, k, 1, node.shape[k] + 1)
        return cast(Tracer(_running(node, op, k)), dtype)

    return function


cumulative_sum, cumulative_prod = _cumulative("add"), _cumulative("mul")


def _running(node: Node, op: str, axis: int) -> Node:
    """Run through each block, and then take in the totals of the blocks before it."""
    before, length, after = node.shape[:axis], node.shape[axis], node.shape[axis + 1 :]
    if length <= 2 * _BLOCK or not node.size:
        return _by_doubling(node, op, axis)
    count = ceil_div(length, _BLOCK)
    whole = _delayed(node, op, axis, 0, count * _BLOCK)
    blocks = graph.reshape(whole, (*before, count, _BLOCK, *after))
    blocks = _by_doubling(blocks, op, axis + 1)
    shape = (*before, count, 1, *after)
    last = own_indices(shape)
    last[axis + 1] = Index(offset=_BLOCK - 1)
    totals = _running(graph.view(blocks, shape, last), op, axis)
    result = graph.pointwise(op, _delayed(totals, op, axis, 1, count), blocks)
    return _delayed(graph.reshape(result, whole.shape), op, axis, 0, length)


def _by_doubling(node: Node, op: str, axis: int) -> Node:
    """After the step with delay d, each element holds the 2d that end with it."""
    length = node.shape[axis]
    for step in range(max(length - 1, 0).bit_length()):
        node = graph.pointwise(op, _delayed(node, op, axis, 2**step, length), node)
    return node


def _delayed(node: Node, op: str, axis: int, by: int, length: int) -> Node:
    """Move elements along an axis of a new length. Gaps hold the op's identity."""
    shape = (*node.shape[:axis], length, *node.shape[axis + 1 :])
    indices = own_indices(shape)
    indices[axis] -= by
    nothing = graph.constant(graph.identity(op, node.dtype))
    return graph.pad(node, shape, indices, nothing)
