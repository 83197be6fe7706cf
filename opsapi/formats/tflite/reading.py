"""A ``.tflite`` file as the source of a model."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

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

    return Source(
        inputs=tuple(_port(graph, *pair) for pair in inputs),
        outputs=tuple(_port(graph, *pair) for pair in outputs),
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


def _port(graph: Graph, index: int, name: str | None) -> Port:
    info, sizes = graph.info(index), graph.subgraph.tensors[index].signature
    if len(sizes) != len(info.shape):
        sizes = info.shape
    dims = (None if k < 0 else n for k, n in zip(sizes, info.shape, strict=True))
    return Port(replace(info, name=name or info.name), tuple(dims))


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
