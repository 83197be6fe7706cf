"""Refusing a graph that is too large once each call has its own copy of a function."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple, TypeAlias

from onnx import FunctionProto, GraphProto, NodeProto

from opsapi import limits
from opsapi.errors import ModelError

Functions: TypeAlias = Mapping[tuple[str, str, str], FunctionProto]
"""By domain, name and overload."""

_COPIES = 16
"""How many times over the bytes of a model may be copied, past `FREE_VALUES`."""


class _Size(NamedTuple):
    layers: int
    copied: int
    """Bytes of functions, and of the attributes that are put into them."""
    references: Counter[str]
    """How many copies are made of each attribute of the function around."""


def check_unfolded(graph: GraphProto, functions: Functions) -> None:
    """Measure each function only once, so that this takes no longer than reading."""
    size = _Measurer(functions).nodes(graph.node, 0)
    if size.layers > limits.LAYERS:
        raise ModelError(
            f"its nodes, with those of functions, are {limits.over('LAYERS')}"
        )
    if size.copied > limits.FREE_VALUES:
        stored = graph.ByteSize() + sum(f.ByteSize() for f in functions.values())
        if size.copied > _COPIES * stored:
            raise ModelError(
                f"the calls of its functions copy {size.copied:,} bytes, "
                + limits.over("FREE_VALUES")
            )


class _Measurer:
    def __init__(self, functions: Functions) -> None:
        self._functions = functions
        self._sizes: dict[tuple[str, str, str], _Size] = {}

    def nodes(self, nodes: Iterable[NodeProto], depth: int) -> _Size:
        if depth > limits.NESTING:
            raise ModelError(
                f"functions and subgraphs are nested {limits.over('NESTING')}"
            )
        total = _Size(0, 0, Counter())
        for node in nodes:
            layers = limits.as_layers(len(node.input) + len(node.output))
            copied = 0
            for times, part in self._parts(node, depth):
                layers += times * part.layers
                copied += times * part.copied
                total.references.update(
                    {name: times * n for name, n in part.references.items()}
                )
            total = _Size(total.layers + layers, total.copied + copied, total[2])
        return total

    def _parts(self, node: NodeProto, depth: int) -> Iterator[tuple[int, _Size]]:
        """Yield what a node brings with it, and how many times."""
        key, copies = (node.domain, node.op_type, node.overload), None
        if key in self._functions:
            layers, copied, copies = self._function(key, depth)
            yield 1, _Size(layers, copied, Counter())
        for attribute in node.attribute:
            times = 1 if copies is None else copies[attribute.name]
            if attribute.ref_attr_name:
                yield max(times, 1), _Size(0, 0, Counter([attribute.ref_attr_name]))
            elif copies is not None:
                yield times, _Size(0, attribute.ByteSize(), Counter())
            if attribute.HasField("g"):
                yield max(times, 1), self.nodes(attribute.g.node, depth + 1)

    def _function(self, key: tuple[str, str, str], depth: int) -> _Size:
        if key not in self._sizes:
            function = self._functions[key]
            layers, copied, references = self.nodes(function.node, depth + 1)
            layers += limits.as_layers(len(function.input) + len(function.output)) - 1
            copied += function.ByteSize()
            for default in function.attribute_proto:
                copied += references[default.name] * default.ByteSize()
            self._sizes[key] = _Size(layers, copied, references)
        return self._sizes[key]
