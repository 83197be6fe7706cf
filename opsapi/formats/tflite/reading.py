"""A ``.tflite`` file as the source of a model."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import starmap

from opsapi.errors import ArgumentError, ModelError
from opsapi.formats.tflite import container
from opsapi.formats.tflite.container import File, Signature
from opsapi.formats.tflite.graphs import Graph, Graphs
from opsapi.formats.tflite.node import Node, Results
from opsapi.formats.tflite.support import check_supported, reachable
from opsapi.network import Custom, Network, Port, Source, Tensor
from opsapi.workloads import Descriptor

__all__ = ["read"]


def read(
    data: bytes, *, signature: str | None = None, custom: Custom | None = None
) -> Source:
    """Understand a file, or refuse it with all that it needs and we lack."""
    file = container.parse(data)
    key, names = _chosen(file, signature)
    own = {name: partial(_users, make) for name, make in (custom or {}).items()}
    graphs = Graphs(file, own)
    graph = graphs[names.subgraph]
    used = reachable(graphs, names.subgraph)
    check_supported(graphs, used)
    inputs = _named(graph.subgraph.inputs, names.inputs)
    if len(inputs) != len(set(graph.subgraph.inputs)):
        raise ModelError("the .tflite file is corrupt: its lists of inputs disagree")
    outputs = _named(graph.subgraph.outputs, names.outputs)

    def build(net: Network, *given: Tensor) -> list[Tensor]:
        for index in used:
            graphs[index].declare_variables(net)
        return graph(net, *given, outputs=[index for index, _ in outputs])

    port = partial(_port, graph, _tells_ranks(file))
    return Source(
        inputs=tuple(starmap(port, inputs)),
        outputs=tuple(starmap(port, outputs)),
        build=build,
        arithmetic="litert",
        signature=key,
        signatures=tuple(file.signatures),
    )


def _chosen(file: File, key: str | None) -> tuple[str | None, Signature]:
    """Find a signature: by default that of the first subgraph, as LiteRT runs."""
    if key is None:
        first = (pair for pair in file.signatures.items() if pair[1].subgraph == 0)
        return next(first, (None, Signature(0, {}, {})))
    if key not in list(file.signatures):
        known = ", ".join(map(repr, file.signatures)) or "none"
        raise ArgumentError(f"there is no signature {key!r}; the file has {known}")
    return key, file.signatures[key]


def _named(
    indices: Sequence[int], names: Mapping[str, int]
) -> list[tuple[int, str | None]]:
    """Pair a subgraph's tensors with a signature's names. Any others come last."""
    left: dict[int, list[str]] = {}
    for name, index in names.items():
        left.setdefault(index, []).append(name)
    listed = [(k, left[k].pop(0) if left.get(k) else None) for k in indices]
    return listed + [(k, name) for k, rest in left.items() for name in rest]


def _tells_ranks(file: File) -> bool:
    """Tell whether a tensor with no shape and no ``has_rank`` is of unknown rank.

    In a file from before that field, which is known by its shapes, it is a scalar.
    """
    entries = [entry for subgraph in file.subgraphs for entry in subgraph.tensors]
    return any(t.has_rank for t in entries) or not any(t.shape for t in entries)


def _port(graph: Graph, tells_ranks: bool, index: int, name: str | None) -> Port:
    entry, info = graph.subgraph.tensors[index], graph.info(index)
    info = replace(info, name=name or info.name)
    if tells_ranks and not (entry.shape or entry.has_rank):
        return Port(info, None)
    opened = {axis for axis, size in enumerate(entry.signature) if size < 0}
    if len(entry.signature) != len(entry.shape):
        opened.clear()
    dims = (None if axis in opened else n for axis, n in enumerate(info.shape))
    return Port(info, tuple(dims))


def _users(make: Callable[..., Descriptor], op: Node) -> Results:
    """Import an operator as the descriptor that ``make`` makes of its options."""
    signature = inspect.signature(make)
    if "custom_options" in signature.parameters:
        options = {"custom_options": op.operator.custom_options.tobytes()}
    else:
        options = op.custom_options | vars(op.options)
    try:
        signature.bind(**options)
    except TypeError as error:
        raise ArgumentError(
            f"what is registered for it must take the options {list(options)}: {error}"
        ) from None
    return op.add(make(**options), *op.operands)
