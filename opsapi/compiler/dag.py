"""Walking graphs whose nodes list their operands in ``args``, without recursion."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

N = TypeVar("N")
V = TypeVar("V")


def _args(node: Any) -> Sequence[Any]:
    return node.args


def postorder(
    roots: Iterable[N], children: Callable[[N], Sequence[N]] = _args
) -> list[N]:
    """List each node once, after its children."""
    order: list[N] = []
    seen: set[N] = set()
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        node, expanded = stack.pop()
        if expanded:
            order.append(node)
        elif node not in seen:
            seen.add(node)
            stack.append((node, True))
            stack.extend((child, False) for child in reversed(children(node)))
    return order


def fold(
    roots: Sequence[N],
    visit: Callable[[N, tuple[V, ...]], V],
    children: Callable[[N], Sequence[N]] = _args,
) -> list[V]:
    """Compute a value for each root, from the values of each node's children."""
    values: dict[N, V] = {}
    for node in postorder(roots, children):
        values[node] = visit(node, tuple(values[child] for child in children(node)))
    return [values[root] for root in roots]
