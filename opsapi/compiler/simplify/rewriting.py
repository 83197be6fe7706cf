"""Applying rules to every node, from the inputs on."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import TypeAlias

from opsapi.compiler import graph
from opsapi.compiler.dag import postorder
from opsapi.compiler.graph import Graph, Node
from opsapi.compiler.simplify.ranges import Ranges

Rule: TypeAlias = Callable[[Node, Ranges], Node | None]
"""Gives a node of the same type that broadcasts to the same values, or None."""


def rewrite(source: Graph, rules: Sequence[Rule], ranges: Ranges) -> Graph:
    """Apply rules until none applies. Equal nodes become one."""
    final: dict[Node, Node] = {}
    shared: dict[Hashable, Node] = {}

    def settled(root: Node) -> Node:
        for node in postorder([root], lambda n: () if n in final else n.args):
            if node not in final:
                args = tuple(final[arg] for arg in node.args)
                final[node] = improved(graph.rebuilt(node, args))
                final[final[node]] = final[node]
        return final[root]

    def improved(node: Node) -> Node:
        key = _key(node)
        if key not in shared:
            shared[key] = node  # A replacement may contain the node itself.
            better = next(filter(None, (rule(node, ranges) for rule in rules)), None)
            shared[key] = (
                settled(graph.broadcast(better, node.shape)) if better else node
            )
        return shared[key]

    return Graph(source.inputs, tuple(map(settled, source.outputs)))


def _key(node: Node) -> Hashable:
    if node.op != "constant":
        return node.op, node.spec, node.args, node.detail
    values = graph.compact(node)
    return node if values.nbytes > 4096 else (node.spec, values.shape, values.tobytes())
