"""Importers of If, Loop and Scan."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from onnx import TensorProto

from opsapi.arrays import INT64
from opsapi.errors import ArgumentError
from opsapi.formats.onnx.importers.movement import constant_padded, sliced
from opsapi.formats.onnx.node import Node, Results, TensorList, importer
from opsapi.network import Network, Tensor, Undecided
from opsapi.network.flow import MOST_UNROLLED
from opsapi.network.trips import counted
from opsapi.workloads import Comparison, Gather, LogicalBinary, ReverseV2, Stack

if TYPE_CHECKING:
    from opsapi.formats.onnx.graphs import Graph


def _called(node: Node, graph: Graph, net: Network, *inputs: Tensor) -> list[Tensor]:
    """Add a subgraph to the network of a branch or a loop."""
    results, inner = graph.build(net, inputs, node.captured), node.within(net)
    return [
        inner.plain(y) if isinstance(y, Tensor) and y.shaped else y for y in results
    ]


@importer("If")
def _if(node: Node) -> Results:
    graphs = [node.attribute(name) for name in ("then_branch", "else_branch")]
    if len({len(graph.outputs) for graph in graphs}) > 1:
        raise ArgumentError("its branches have different numbers of outputs")
    then, otherwise = (partial(_called, node, graph) for graph in graphs)
    if node.gives_sequences:
        return (then if node.scalar(node.inputs[0]) else otherwise)(node.net)
    return node.net.branch(node.inputs[0], then, otherwise)


@importer("Loop")
def _loop(node: Node) -> Results:
    (limit, going, *carried), graph = node.padded(2), node.attribute("body")
    going, limit = going or node.constant(True), limit and node.single(limit)
    if any(isinstance(x, TensorList) for x in carried):
        return _unrolled(node, graph, limit, going, carried)
    trips = max(node.scalar(limit), 0) if limit and limit.decided else None
    fixed = trips is not None and node.value(going) and _never_breaks(node, graph)

    def condition(net: Network, count: Tensor, going: Tensor, *_: Tensor) -> Tensor:
        if limit is None or trips is not None:
            return going
        within = net.add(Comparison(operation="less"), count, limit)
        return net.add(LogicalBinary(operation="and"), going, within)

    def body(net: Network, count: Tensor, *given: Tensor) -> list[Tensor]:
        goes, *results = _called(node, graph, net, count, *given)
        inner = node.within(net)
        following = inner.binary("add", count, 1), inner.reshape(goes, going.shape)
        return [*following, *results]

    start = node.constant(0, INT64), going, *carried
    return node.net.loop(None if fixed else condition, body, *start, trips=trips)[2:]


def _never_breaks(node: Node, body: Graph) -> bool:
    """Tell whether a loop's body gives back its condition, or a constant true."""
    name = body.outputs[0]
    for operator in reversed(body.operators):
        if name not in operator.outputs:
            continue
        if operator.kind == "Constant":
            return bool(np.all(operator.attributes.get("value")))
        to_bool = (
            operator.kind == "Cast"
            and operator.attributes.get("to") == TensorProto.BOOL
        )
        if operator.kind == "Identity" or to_bool:
            (name,) = operator.inputs
    if name in node.captured:
        return bool(np.all(node.value(node.captured[name])))
    return name in body.inputs[1:2] or bool(np.all(body.constants.get(name, False)))


def _unrolled(
    node: Node, body: Graph, limit: Tensor | None, going: Tensor, carried: list[Any]
) -> Results:
    """Add a body once for each trip, since no layer can carry a sequence."""
    net, count, most = node.net, len(carried), node.scalar(limit) if limit else math.inf
    rows: list[list[Tensor]] = []
    with counted(net.layer_name, net.max_trips, rebuilt=True) as trip:
        while len(rows) < most and node.scalar(going):
            if len(rows) == MOST_UNROLLED and not net.is_running:
                raise Undecided("the loop is too long to unroll")
            trip()
            step = node.constant(len(rows), INT64)
            going, *results = _called(node, body, net, step, going, *carried)
            carried = results[:count]
            rows.append(results[count:])
    if not rows and len(body.outputs) > count + 1:
        raise ArgumentError("with no trips, it cannot tell the shape of what it stacks")
    columns = zip(*rows, strict=True)
    return [*carried, *(node.add(Stack(axis=0), *column) for column in columns)]


@importer("Scan", since=9)
def _scan(node: Node) -> Results:
    state, xs = _split(node, node.inputs)
    count = len(node.attribute("body").outputs) - len(state)

    def each(name: str, count: int) -> tuple[int, ...]:
        return node.attribute(f"scan_{name}") or (0,) * count

    axes = zip(xs, each("input_axes", len(xs)), strict=True)
    xs = [node.move_axis(x, axis, 0) for x, axis in axes]
    results = _scanned(node, state, turned(node, xs, each("input_directions", len(xs))))
    ys = turned(node, results[len(state) :], each("output_directions", count))
    axes = zip(ys, each("output_axes", count), strict=True)
    return [*results[: len(state)], *(node.move_axis(y, 0, axis) for y, axis in axes)]


@importer("Scan", since=8)
def _batched_scan(node: Node) -> Results:
    """Scan each item of a batch for its own length, and pad the results with zeros."""
    lengths, *given = node.inputs
    batch, longest = given[-1].shape[:2]
    each, items = node.integers(lengths, batch) if lengths else [longest] * batch, []
    for k, length in enumerate(each):
        state, xs = _split(node, [node.add(Gather(), x, np.int64(k)) for x in given])
        xs = [sliced(node, x, [range(length), *map(range, x.shape[1:])]) for x in xs]
        backward = node.attribute("directions") or (0,) * len(xs)
        results = list(_scanned(node, state, turned(node, xs, backward)))
        for j, y in enumerate(results[len(state) :], len(state)):
            widths = [(0, longest - length)] + [(0, 0)] * (len(y.shape) - 1)
            results[j] = constant_padded(node, y, widths)
        items.append(results)
    return [node.add(Stack(axis=0), *column) for column in zip(*items, strict=True)]


def _split(node: Node, inputs: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
    count = node.attribute("num_scan_inputs")
    if not 0 < count <= len(inputs):
        raise ArgumentError(f"it cannot scan {count} of {len(inputs)} inputs")
    return inputs[:-count], inputs[-count:]


def turned(node: Node, xs: Sequence[Tensor], backward: Sequence[int]) -> list[Tensor]:
    """Reverse the first axis of those that run backward."""
    pairs = zip(xs, backward, strict=True)
    return [node.add(ReverseV2(axes=(0,)), x) if turn else x for x, turn in pairs]


def _scanned(node: Node, state: list[Tensor], xs: list[Tensor]) -> Sequence[Tensor]:
    """Carry a state along the first axis of ``xs``, and stack the other results."""
    graph, lengths = node.attribute("body"), {x.shape[0] for x in xs}
    if len(lengths) > 1:
        raise ArgumentError(f"its inputs have different lengths, {sorted(lengths)}")

    def body(net: Network, step: Tensor, *carried: Tensor) -> list[Tensor]:
        slices = (net.add(Gather(), x, step) for x in xs)
        results = _called(node, graph, net, *carried, *slices)
        return [node.within(net).binary("add", step, 1), *results]

    start = node.constant(0, INT64)
    return node.net.loop(None, body, start, *state, trips=lengths.pop())[1:]
