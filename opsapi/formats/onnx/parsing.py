"""From a file's graphs and functions to checked ones, each node with its importer."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Iterable, MutableMapping, Sequence
from copy import deepcopy
from functools import partial
from typing import Any, NamedTuple

import onnx
from onnx import AttributeProto, FunctionProto, NodeProto

from opsapi import limits
from opsapi.errors import ArgumentError, ModelError
from opsapi.formats.onnx import (
    importers,  # noqa: F401
    schemas,
)
from opsapi.formats.onnx.graphs import Graph, ordered
from opsapi.formats.onnx.lists import without_sequences
from opsapi.formats.onnx.narrow import follow_narrow_types
from opsapi.formats.onnx.node import IMPORTERS, Importer, Node, Operator, Results
from opsapi.formats.onnx.tensors import Tensors, ports, text
from opsapi.formats.onnx.unfolding import check_unfolded
from opsapi.network import Custom, Tensor
from opsapi.workloads import Descriptor

_EXPANDED = Importer(Node.expand)


class Scope(NamedTuple):
    """The version of each domain, and how many graphs and functions lie around."""

    opsets: MutableMapping[str, int]
    depth: int = 0

    def inner(self, imports: Iterable[onnx.OperatorSetIdProto] = ()) -> Scope:
        if self.depth > limits.NESTING:
            raise ModelError(
                f"functions and subgraphs are nested {limits.over('NESTING')}"
            )
        rising = sorted(imports, key=lambda entry: entry.version)  # The highest holds.
        versions = {_domain(entry.domain): entry.version for entry in rising}
        return Scope(ChainMap(versions, self.opsets), self.depth + 1)


class Parser:
    """Checks the graphs of one model."""

    def __init__(
        self, functions: Iterable[FunctionProto], tensors: Tensors, custom: Custom
    ) -> None:
        self._functions = {(f.domain, f.name, f.overload): f for f in functions}
        self._tensors, self._custom = tensors, custom
        self._missing: set[str] = set()
        self._count = 0

    def whole(self, graph: onnx.GraphProto, scope: Scope) -> Graph:
        """Check a graph that takes nothing from outside, and can run."""
        check_unfolded(graph, self._functions)
        checked = self._graph(graph, scope)
        if self._missing:
            names = ", ".join(sorted(self._missing))
            raise ModelError(f"these operators are not supported: {names}")
        if checked.captures:
            raise ModelError(f"nothing defines the tensor {checked.captures[0]!r}")
        return without_sequences(checked)

    def _graph(self, graph: onnx.GraphProto, scope: Scope) -> Graph:
        self._count += len(graph.node)  # A default attribute may hold a graph too.
        if self._count > limits.LAYERS:
            raise ModelError(f"its nodes are {limits.over('LAYERS')}")
        constants = {text(x.name): self._tensors.dense(x) for x in graph.initializer}
        for sparse in graph.sparse_initializer:
            constants[text(sparse.values.name)] = self._tensors.sparse(sparse)
        if len(constants) < len(graph.initializer) + len(graph.sparse_initializer):
            raise ModelError("a graph's initializers need names of their own")
        inputs = tuple(n for n in _names(graph.input) if n not in constants)
        outputs, given = _names(graph.output), {*inputs, *constants}
        operators = [self._operator(n, k, scope) for k, n in enumerate(graph.node)]
        defined = given.union([""], *(op.outputs for op in operators))
        used = [*(n for op in operators for n in op.inputs + op.captures), *outputs]
        if "" in inputs + outputs or len(set(inputs)) < len(inputs):
            raise ModelError("a graph's inputs and outputs need names of their own")
        checked = Graph(
            inputs=inputs,
            outputs=outputs,
            constants=constants,
            operators=ordered(operators, given),
            captures=tuple(dict.fromkeys(n for n in used if n not in defined)),
            declared={name: y.info for name, y in ports(graph.output).items()},
        )
        if not self._missing:
            follow_narrow_types(checked)
        return checked

    def _operator(self, node: NodeProto, position: int, scope: Scope) -> Operator:
        domain, kind = _domain(node.domain), text(node.op_type)
        opset = scope.opsets.get(domain, 1)
        inputs, outputs = _trimmed(node.input), _trimmed(node.output)
        if kind == "Split":  # An output that is omitted still takes its piece.
            outputs = tuple(map(text, node.output))
        schema = schemas.schema_of(domain, kind, opset)
        definition = self._definition(node, schema, opset, scope)
        importer = self._importer(node, opset, definition is not None)
        attributes = {}
        try:
            if importer and schema:
                schemas.check_node(node, inputs, outputs, schema)
            if importer or kind in ("If", "Loop", "Scan"):
                given = schemas.attributes_of(node).items()
                attributes = {name: self._attribute(a, scope) for name, a in given}
        except ArgumentError as error:
            raise ModelError(f"operator {position} ({kind}): {error}") from None
        graphs = [graph for graph in attributes.values() if isinstance(graph, Graph)]
        return Operator(
            kind=kind,
            name=text(node.name) or next(filter(None, outputs), kind),
            position=position,
            opset=opset,
            inputs=inputs,
            outputs=outputs,
            captures=tuple(dict.fromkeys(n for g in graphs for n in g.captures)),
            attributes=attributes,
            defaults=schemas.defaults_of(schema),
            importer=importer or _EXPANDED,
            definition=definition,
        )

    def _importer(self, node: NodeProto, opset: int, defined: bool) -> Importer | None:
        """Find an operator's importer, or note that it is missing."""
        domain, kind = _domain(node.domain), text(node.op_type)
        name = f"{domain}.{kind}" if domain else kind
        if (node.domain, kind, node.overload) in self._functions:
            return _EXPANDED
        versions = IMPORTERS.get((domain, kind), [])
        found = next((version for version in versions if version.since <= opset), None)
        if factory := self._custom.get(name) or self._custom.get(kind):
            return Importer(
                partial(_custom, factory, tuple(schemas.attributes_of(node)))
            )
        if (found or defined) and (domain or schemas.covered(kind, opset)):
            return found or _EXPANDED
        self._missing.add(f"{name} of opset {opset}" if versions or defined else name)
        return None

    def _definition(
        self, node: NodeProto, schema: Any, opset: int, scope: Scope
    ) -> Graph | Callable[[Sequence[Tensor | None]], Graph] | None:
        """Return `Operator.definition`, for an operator that has a function."""
        if function := self._functions.get((node.domain, node.op_type, node.overload)):
            inner = scope.inner(function.opset_import)
            body = self._graph(schemas.body_of(function, node), inner)
            if body.captures:
                raise ModelError(f"nothing defines the tensor {body.captures[0]!r}")
            return body
        if not schemas.has_function(schema):
            return None
        # A copy, since a part of the file would keep all of it in memory.
        return partial(_expanded, schema, deepcopy(node), opset, scope)

    def _attribute(self, attribute: AttributeProto, scope: Scope) -> Any:
        if attribute.ref_attr_name or not attribute.type:
            raise ArgumentError(f"the attribute {attribute.name!r} has no value")
        if attribute.type == AttributeProto.GRAPH:
            return self._graph(attribute.g, scope.inner())
        if attribute.type == AttributeProto.TENSOR:
            return self._tensors.dense(attribute.t)
        if attribute.type == AttributeProto.SPARSE_TENSOR:
            return self._tensors.sparse(attribute.sparse_tensor)
        return schemas.plain_value(attribute)


def _expanded(
    schema: Any,
    node: NodeProto,
    opset: int,
    scope: Scope,
    inputs: Sequence[Tensor | None],
) -> Graph:
    function = schemas.function_of(schema, node, opset, inputs)
    body, inner = schemas.body_of(function, node), scope.inner(function.opset_import)
    del body.output[len(_trimmed(node.output)) :]
    for output, wanted in zip(body.output, node.output, strict=False):
        if not wanted:  # The body need not define it, and any tensor will do.
            output.name = body.input[0].name
    return Parser([], Tensors([]), {}).whole(body, inner)


def _custom(
    factory: Callable[..., Descriptor], names: Sequence[str], node: Node
) -> Results:
    options = {name: node.attribute(name) for name in names}
    return node.add(factory(**options), *node.inputs)


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else text(name)


def _names(entries: Iterable[Any]) -> tuple[str, ...]:
    return tuple(text(entry.name) for entry in entries)


def _trimmed(names: Sequence[str]) -> tuple[str, ...]:
    """Drop the omitted names at the end."""
    count = max((k + 1 for k, name in enumerate(names) if name), default=0)
    return tuple(map(text, names[:count]))
