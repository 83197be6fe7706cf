"""Tracing: calling a function on lazy arrays, to record what it computes."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from opsapi.arrays import Array, Spec, quietly
from opsapi.compiler import graph
from opsapi.compiler.dag import postorder
from opsapi.compiler.graph import Graph, Node
from opsapi.compiler.trace import (
    effort,
    primitives,  # noqa: F401 (It registers them.)
)
from opsapi.compiler.trace.array import Tracer, lift
from opsapi.compiler.trace.loops import numbering
from opsapi.errors import TraceError


def trace(
    function: Callable[..., Sequence[Array]],
    specs: Sequence[Spec],
    constants: Mapping[int, Array],
) -> Graph:
    """Record a function. Its inputs are the arguments that are not ``constants``."""
    inputs: list[Node] = []
    arguments = []
    for position, (shape, dtype) in enumerate(specs):
        if position in constants:
            node = graph.constant(constants[position])
        else:
            inputs.append(Node("input", shape, dtype, detail=len(inputs)))
            node = graph.full(shape, 0, dtype) if 0 in shape else inputs[-1]
        arguments.append(Tracer(node))
    with numbering(), effort.counting():
        outputs = tuple(map(lift, quietly(function)(*arguments)))
    order = postorder(outputs)
    foreign = {node for node in order if node.op == "input"}.difference(inputs)
    if foreign or any(map(graph.steps(order).get, outputs)):
        raise TraceError(
            "the function used a traced array of another function, or of a scan's "
            "step; pass it as an argument or a result"
        )
    return Graph(tuple(inputs), outputs)
