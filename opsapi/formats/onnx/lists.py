"""Keeping ONNX's sequences out of the network, which has only tensors.

A sequence is a `TensorList` that lives while one node's layers are added. So in the
model's own graph, each operator that reads one is joined with those that made it.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import compress

from opsapi import limits
from opsapi.errors import ModelError
from opsapi.formats.onnx.graphs import Graph
from opsapi.formats.onnx.node import Importer, Operator

_STARTS = ("SequenceConstruct", "SequenceEmpty", "SplitToSequence")
_EDITS = ("SequenceErase", "SequenceInsert")
_READS = ("ConcatFromSequence", "SequenceAt", "SequenceLength")


def without_sequences(graph: Graph) -> Graph:
    """Return a graph of operators that take and give only tensors."""
    for name in compress(graph.outputs, _marked(graph, (), set())):
        raise ModelError(f"the output {name!r}: the type sequence is no tensor")
    makers: dict[str, int] = {}
    kept, repeated = [], 0
    for k, operator in enumerate(graph.operators):
        if not operator.sequences:
            kept.append(operator)
            continue
        makers |= {name: k for name in operator.outputs if name in operator.sequences}
        if set(operator.outputs) - operator.sequences - {""}:
            chain = _leading_to(k, graph.operators, makers)
            kept.append(_joined(chain))
            repeated += len(chain) + len(kept[-1].captures)
            if repeated > limits.LAYERS:
                raise ModelError(
                    "the nodes that make a sequence, for each that reads it, are "
                    + limits.over("LAYERS")
                )
    return replace(graph, operators=kept)


def _marked(graph: Graph, given: Sequence[bool], outer: set[str]) -> list[bool]:
    """Fill in `Operator.sequences`, and tell which outputs are sequences.

    ``given`` tells that of the inputs, and ``outer`` names those of the graph around.
    """
    held = outer.intersection(graph.captures).union(compress(graph.inputs, given))
    for operator in graph.operators:
        held.update(filter(None, compress(operator.outputs, _gives(operator, held))))
        names = operator.inputs + operator.captures + operator.outputs
        operator.sequences.update(held.intersection(names))
    return [name in held for name in graph.outputs]


def _gives(operator: Operator, held: set[str]) -> list[bool]:
    """Tell which of an operator's outputs are sequences."""
    kind, takes = operator.kind, [name in held for name in operator.inputs]
    if isinstance(operator.definition, Graph):
        return _marked(operator.definition, takes, set())
    graphs = [x for x in operator.attributes.values() if isinstance(x, Graph)]
    inner = [_marked(graph, takes, held) for graph in graphs]
    if kind == "Identity":
        return takes
    if kind == "Loop" and inner:
        return inner[0][1:]  # The body gives its condition first.
    if kind == "If" and inner:
        return inner[0]
    first = kind in _EDITS + _READS
    if takes != [first and k == 0 for k in range(len(takes))]:
        needs = "a sequence, and then tensors" if first else "tensors"
        raise ModelError(f"operator {operator.position} ({kind}) takes only {needs}")
    return [kind in _STARTS + _EDITS]


def _leading_to(
    last: int, operators: Sequence[Operator], makers: Mapping[str, int]
) -> list[Operator]:
    """List those that make the sequences of the operator at ``last``, and then it."""
    found, waiting = {last}, [last]
    while waiting:
        news = {makers[name] for name in operators[waiting.pop()].sequences} - found
        found |= news
        waiting += news
    return [operators[k] for k in sorted(found)]


def _joined(chain: list[Operator]) -> Operator:
    """Make one operator that gives the last one's tensors."""
    last, made = chain[-1], {"", *(name for link in chain for name in link.outputs)}
    used = (name for link in chain for name in link.inputs + link.captures)
    graph = Graph(
        inputs=(),
        outputs=tuple(n for n in last.outputs if n and n not in last.sequences),
        constants={},
        operators=chain,
        captures=tuple(dict.fromkeys(name for name in used if name not in made)),
        declared={},
    )
    return replace(
        last,
        inputs=(),
        outputs=graph.outputs,
        captures=graph.captures,
        attributes={},
        importer=Importer(lambda node: graph.build(node.net, (), node.captured)),
        sequences=set(),
    )
