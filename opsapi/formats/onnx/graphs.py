"""Checked graphs, and adding their nodes to a network."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from graphlib import CycleError, TopologicalSorter
from typing import Any

from opsapi.arrays import Array, quietly
from opsapi.errors import ArgumentError, ModelError, OpsapiError
from opsapi.formats.onnx.node import Node, Operator, TensorList, constant
from opsapi.network import Network, Tensor
from opsapi.network.evaluation import needed
from opsapi.network.nodes import with_shape
from opsapi.quant import TensorInfo

# What an importer runs into if an input is absent, or of a rank that ONNX forbids.
_MALFORMED = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Graph:
    """A model's graph, a subgraph or a function's body. The operators are in order."""

    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    constants: Mapping[str, Array]
    operators: Sequence[Operator]
    captures: tuple[str, ...]
    """The names that it uses and does not define."""
    declared: Mapping[str, TensorInfo]

    def build(
        self,
        net: Network,
        inputs: Sequence[Tensor | None],
        outer: Mapping[str, Tensor],
    ) -> list[Tensor]:
        """Add every node, and return the outputs."""
        if len(inputs) != len(self.inputs):
            raise ArgumentError(
                f"its graph takes {len(self.inputs)} inputs, not {len(inputs)}"
            )
        scope: dict[str, Any] = {name: outer[name] for name in self.captures}
        for name, values in self.constants.items():
            scope[name] = net.label(constant(net, values), name=name)
        scope |= {"": None, **dict(zip(self.inputs, inputs, strict=True))}
        for operator in self.operators:
            given = [scope[name] for name in operator.inputs + operator.captures]
            names = list(filter(None, operator.outputs))
            add = self._as_part if operator.sequences else self._as_node
            scope.update(zip(names, add(operator, net, given), strict=True))
        return [scope[name] for name in self.outputs]

    def _as_node(self, operator: Operator, net: Network, given: list[Any]) -> list[Any]:
        names = list(filter(None, operator.outputs))
        results = net.node(
            partial(_convert, operator),
            *given,
            kind=operator.kind,
            name=operator.name,
            position=operator.position,
            outputs=[self.declared.get(name) for name in names],
        )
        return [net.label(y, name=n) for y, n in zip(results, names, strict=True)]

    def _as_part(self, operator: Operator, net: Network, given: list[Any]) -> list[Any]:
        """Add to the node around it, since no node can take or give a sequence."""
        shaped = (with_shape(net, x) if isinstance(x, Tensor) else x for x in given)
        return _convert(operator, net, *shaped)


@quietly
def _convert(operator: Operator, net: Network, *tensors: Tensor | None) -> list[Any]:
    start, node = len(net.layers), Node(operator, net, tensors)
    try:
        made: Any = operator.importer.function(node)
    except OpsapiError:
        raise
    except _MALFORMED as error:
        given = ", ".join(
            str(x.info.spec) for x in node.inputs if isinstance(x, Tensor)
        )
        raise ArgumentError(f"it is not valid for inputs {given}: {error}") from error
    node.check_all_read()
    results = [made] if isinstance(made, Tensor | TensorList) else [*made]
    results += [None] * (node.outputs - len(results))
    wanted = [k for k in range(node.outputs) if node.wants(k)]
    for k in wanted:
        if results[k] is None:
            raise ArgumentError(f"it cannot give the output {operator.outputs[k]!r}")
    return _pruned(net, start, [results[k] for k in wanted])


def _pruned(net: Network, start: int, results: list[Any]) -> list[Any]:
    """Drop the layers from ``start`` on that the results do not need."""
    added = set(net.layers[start:])
    if len(added) > 1 and not any(isinstance(y, TensorList) for y in results):
        live, _ = needed(results, lambda x: net.producers.get(x) not in added)
        added.intersection_update(live)
        net.layers[start:] = [layer for layer in net.layers[start:] if layer in added]
    return results


def ordered(operators: list[Operator], given: set[str]) -> list[Operator]:
    """Put each operator after those whose results it takes, as most files have them."""
    makers: dict[str, int] = {}
    for k, operator in enumerate(operators):
        for name in filter(None, operator.outputs):
            if name in makers or name in given:
                raise ModelError(f"the tensor {name!r} is defined twice")
            makers[name] = k
    needs = {
        k: [makers[name] for name in op.inputs + op.captures if name in makers]
        for k, op in enumerate(operators)
    }
    if all(earlier < k for k, before in needs.items() for earlier in before):
        return operators
    try:
        return [operators[k] for k in TopologicalSorter(needs).static_order()]
    except CycleError as error:
        name = operators[error.args[1][0]].name
        raise ModelError(f"the node {name!r} depends on its own result") from None
