"""Telling, before anything is built, all that keeps a file from running."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from opsapi import limits
from opsapi.errors import ModelError
from opsapi.formats.tflite import tensors
from opsapi.formats.tflite.container import Operator, Subgraph
from opsapi.formats.tflite.graphs import Graphs


def reachable(graphs: Graphs, root: int) -> list[int]:
    """List a subgraph and all that it calls, directly or not."""
    sizes: dict[int, int] = {}
    _measure(graphs, root, sizes, ())
    return sorted(sizes)


def check_supported(graphs: Graphs, indices: list[int]) -> None:
    """Refuse subgraphs that need something that we lack, naming all such things."""
    subgraphs = [graphs[index].subgraph for index in indices]
    operators = [op for subgraph in subgraphs for op in subgraph.operators]
    missing = Counter(_label(graphs, op) for op in operators if not graphs.importer(op))
    features = {f"{op.name} {op.unsupported}" for op in operators if op.unsupported}
    features.update(*map(_obstacles, subgraphs))
    listed = [f"{name} ({n} times)" if n > 1 else name for name, n in missing.items()]
    parts = [
        f"unsupported {kind}: {', '.join(sorted(names))}"
        for kind, names in (("operators", listed), ("features", features))
        if names
    ]
    if any(op.custom and not graphs.importer(op) for op in operators):
        parts.append("load(..., custom={name: descriptor}) adds a custom operator")
    if parts:
        raise ModelError(f"the model cannot run; {'; '.join(parts)}")


def _label(graphs: Graphs, operator: Operator) -> str:
    if operator in graphs.on_complex and not operator.custom:
        return f"{operator.name} of complex values"
    return f"custom {operator.name[:80]!r}" if operator.custom else operator.name


def _obstacles(subgraph: Subgraph) -> set[str]:
    used = {*subgraph.inputs, *subgraph.outputs}
    used.update(*(op.inputs + op.outputs for op in subgraph.operators))
    return set(
        filter(None, (tensors.obstacle(subgraph.tensors[k]) for k in used - {-1}))
    )


def _measure(
    graphs: Graphs, index: int, sizes: dict[int, int], callers: tuple[int, ...]
) -> int:
    """Count a subgraph's operators, with those of each call, and note it in sizes."""
    if not 0 <= index < len(graphs.graphs):
        raise ModelError(f"the .tflite file is corrupt: it has no subgraph {index}")
    if index in callers or len(callers) > limits.NESTING:
        raise ModelError(
            f"subgraph {index} calls itself, or is nested {limits.over('NESTING')}"
        )
    if index not in sizes:
        subgraph = graphs[index].subgraph
        operators = subgraph.operators
        callees = (callee for op in operators for callee in _callees(op))
        inner = (_measure(graphs, k, sizes, (*callers, index)) for k in callees)
        ends = (len(x.inputs) + len(x.outputs) for x in operators)
        own = limits.as_layers(len(subgraph.inputs) + len(subgraph.outputs)) - 1
        sizes[index] = own + sum(map(limits.as_layers, ends)) + sum(inner)
    if sizes[index] > limits.LAYERS:
        raise ModelError(f"its operators, in all calls, are {limits.over('LAYERS')}")
    return sizes[index]


def _callees(operator: Operator) -> Iterator[int]:
    options = vars(operator.options).items()
    return (index for name, index in options if name.endswith("subgraph_index"))
