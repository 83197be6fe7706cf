"""Branches, loops, calls and resource variables."""

from __future__ import annotations

import numpy as np

from opsapi import workloads
from opsapi.errors import ArgumentError, DescriptorError
from opsapi.formats.tflite.graphs import resource_name
from opsapi.formats.tflite.lists import appended
from opsapi.formats.tflite.node import Node, Results, builtin, relabelled
from opsapi.network import Network, Tensor, Undecided


@builtin("IF")
def _if(op: Node) -> Results:
    condition, *operands = op.inputs()
    then = op.graph.graphs[op.options.then_subgraph_index]
    otherwise = op.graph.graphs[op.options.else_subgraph_index]
    # The branches use the operands themselves, so that constants stay constants.
    return op.net.branch(
        condition,
        lambda net: then(net, *operands),
        lambda net: otherwise(net, *operands),
    )


@builtin("WHILE")
def _while(op: Node) -> Results:
    operands = op.inputs()
    condition = op.graph.graphs[op.options.cond_subgraph_index]
    body = op.graph.graphs[op.options.body_subgraph_index]
    before, after = body.subgraph.inputs, body.subgraph.outputs
    counts = len(before), len(after), len(condition.subgraph.outputs)
    if counts != (len(operands), len(operands), 1):
        raise ArgumentError(f"its subgraphs do not fit its {len(operands)} inputs")
    # What the body only passes on, such as weights, need not be carried.
    lists = {} if op.net.is_running else appended(body.subgraph, condition.subgraph)
    changing = [k for k, x in enumerate(before) if x != after[k] and k not in lists]
    wanted = [*(after[k] for k in changing), *lists.values()]

    def merged(carried: tuple[Tensor, ...]) -> list[Tensor]:
        news = dict(zip(changing, carried, strict=True))
        return [news.get(k, x) for k, x in enumerate(operands)]

    def step(net: Network, *carried: Tensor) -> list[Tensor]:
        results = body(net, *merged(carried), outputs=wanted)
        pairs = zip(changing, results, strict=False)
        rows = results[len(changing) :]
        return [*(_like(net, y, operands[k]) for k, y in pairs), *rows]

    def test(net: Network, *carried: Tensor) -> list[Tensor]:
        return condition(net, *merged(carried))

    try:
        results = op.net.loop(test, step, *(operands[k] for k in changing))
    except DescriptorError as error:  # What trips append may differ in length.
        raise Undecided(str(error)) if lists else error from None
    ends = merged(results[: len(changing)])
    for k, rows in zip(lists, results[len(changing) :], strict=True):
        trips, each, *rest = rows.shape
        added = op.reshaped(rows, (trips * each, *rest))
        ends[k] = op.step(workloads.Concat(axis=0), operands[k], added)
    return ends


def _like(net: Network, x: Tensor, model: Tensor) -> Tensor:
    if x.dtype != model.dtype:
        raise ArgumentError(f"its body turns {model} into {x}")
    return relabelled(net, x, model.info)


@builtin("STABLEHLO_COMPOSITE")
def _composite(op: Node) -> Results:
    """An operator that a runtime may know by name, with its meaning as a subgraph."""
    meaning = op.graph.graphs[op.options.decomposition_subgraph_index]
    return meaning(op.net, *op.inputs())


@builtin("CALL_ONCE")
def _call_once(op: Node) -> Results:
    with op.net.initializing():
        return op.graph.graphs[op.options.init_subgraph_index](op.net, *op.inputs(0))


@builtin("VAR_HANDLE")
def _var_handle(op: Node) -> Results:
    return op.constant(np.int32(op.graph.graphs.positions[resource_name(op.operator)]))


def _resource(op: Node, handle: Tensor) -> str:
    names, number = op.graph.graphs.resources, op.integer(handle)
    if not 0 <= number < len(names):
        raise ArgumentError(f"{handle} does not refer to a variable")
    return names[number]


@builtin("READ_VARIABLE")
def _read_variable(op: Node) -> Results:
    name = _resource(op, *op.inputs(1))
    op.net.variable(name, op.unscaled(op.net.zeros(op.declared())))
    return op.net.read(name)


@builtin("ASSIGN_VARIABLE")
def _assign_variable(op: Node) -> Results:
    """A variable holds bare codes, which each reader gives its own scale."""
    handle, value = op.inputs(2)
    op.net.assign(_resource(op, handle), op.unscaled(value))
    return ()
