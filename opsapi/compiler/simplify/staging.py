"""Deciding where values around dot products are kept, and keeping each only once."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from opsapi.arrays import INT32, is_integer
from opsapi.compiler import graph
from opsapi.compiler.dag import fold, postorder
from opsapi.compiler.graph import Graph, Node, Storage, constant, pointwise
from opsapi.compiler.simplify.ranges import Ranges

_MOST_FLOAT_OPERATIONS = 10
_MOST_OPERATIONS = 40


def staged(source: Graph) -> Graph:
    """End each dot product's epilogue in a store, and let all readers share stores."""
    order = postorder(source.outputs)
    users: dict[Node, list[Node]] = defaultdict(list)
    for node in order:
        for arg in dict.fromkeys(node.args):
            users[arg].append(node)
    stores = {
        node: [user for user in users[node] if _is_shared_store(user, node)]
        for node in order
    }
    position = {node: k for k, node in enumerate(order)}
    outputs, taken = set(source.outputs), set[Node]()
    for dot in (node for node in reversed(order) if node.op == "dot"):
        last = _epilogue(dot, users, position, outputs, taken)
        in_place = last in outputs or [u.op for u in users[last]] == ["concat"]
        if not (stores[last] or in_place):
            storage = Storage(((0, 0),) * len(last.shape), 0)
            stores[last] = [graph.store(last, storage, constant(0, last.dtype))]

    made: dict[Node, Node] = {}

    def visit(node: Node, args: tuple[Node, ...]) -> Node:
        if node.op == "store" and node in stores[node.args[0]]:
            main = made[node.args[0]]
            if _serves(main, node):
                return _box(main, node.detail, node.shape)
        value = graph.rebuilt(node, args)
        if stores[node]:
            made[node] = _widest(value, stores[node])
            if value.op != "input" and not (
                _is_plain(made[node]) and _in_memory(value)
            ):
                return _restored(made[node], value)
        return value

    return Graph(source.inputs, tuple(fold(source.outputs, visit)))


def _epilogue(
    dot: Node,
    users: Mapping[Node, Sequence[Node]],
    position: Mapping[Node, int],
    outputs: set[Node],
    taken: set[Node],
) -> Node:
    """Return the last of the pointwise steps that are best taken in the registers."""
    last, region, waiting = dot, [dot], set(users[dot])
    while waiting and region[-1] not in outputs:
        node = min(waiting, key=position.__getitem__)
        reshapes = node.op == "view" and graph.unreshaped(node) is not node
        if (
            node in taken
            or node.size != dot.size
            or not (reshapes or node.op in graph.POINTWISE)
        ):
            break
        region.append(node)
        steps = [n for n in region if n.op != "view"]
        floats = not is_integer(dot.dtype)
        if len(steps) > (_MOST_FLOAT_OPERATIONS if floats else _MOST_OPERATIONS):
            break
        if _is_narrow(last) and node.op not in ("min", "max", "view"):
            break
        if not (waiting := waiting - {node}):
            last = node
        waiting |= set(users[node])
    taken.update(region[: region.index(last) + 1])
    while last.op == "view" and not any(user.op == "store" for user in users[last]):
        last = last.args[0]
    return last


def _is_shared_store(user: Node, node: Node) -> bool:
    """A store whose halo is computed waits for that, so it serves no one else."""
    return user.op == "store" and user.args[0] is node and user.args[1].op == "constant"


def _is_narrow(node: Node) -> bool:
    return is_integer(node.dtype) and node.dtype.itemsize < 4


def _is_plain(store: Node) -> bool:
    return store.spec == store.args[0].spec and not store.detail.shift


def _in_memory(node: Node) -> bool:
    return node.op in ("input", "concat", "carried", "scanned", "scatter")


def _alike(main: Node, other: Node) -> bool:
    fills = [n.args[1] for n in (main, other) if n.detail.padded]
    same = main.dtype == other.dtype and main.detail.shift == other.detail.shift
    return same and len(set(fills)) <= 1


def _serves(main: Node, other: Node) -> bool:
    wide = np.greater_equal(main.detail.widths, other.detail.widths).all()
    return _alike(main, other) and bool(wide)


def _widest(value: Node, stores: Sequence[Node]) -> Node:
    """Return one store that serves as many of these as can share it."""
    main = max(stores, key=lambda store: store.size)
    widths = np.max([s.detail.widths for s in stores if _alike(main, s)], axis=0)
    storage = main.detail._replace(widths=tuple(map(tuple, widths.tolist())))
    return graph.store(value, storage, main.args[1])


def _box(store: Node, storage: Storage, shape: tuple[int, ...]) -> Node:
    sides = zip(graph.axes_of(shape), store.detail.widths, storage.widths, strict=True)
    return graph.view(store, shape, [a.index + (m[0] - n[0]) for a, m, n in sides])


def _restored(store: Node, value: Node) -> Node:
    inside = _box(store, Storage(((0, 0),) * len(value.shape), 0), value.shape)
    return _shifted(inside, -store.detail.shift, value)


def _shifted(x: Node, shift: int, like: Node) -> Node:
    if shift:
        x = pointwise("add", pointwise("cast", x, dtype=INT32), constant(shift, INT32))
    return x if x.dtype == like.dtype else pointwise("cast", x, dtype=like.dtype)


def converted(node: Node, ranges: Ranges) -> Node | None:
    """Spell out the change of type and offset that a store makes, where it is free."""
    if node.op != "store":
        return None
    (x, fill), shift = node.args, node.detail.shift
    if x.dtype == node.dtype and not shift:
        # The integer instructions read a little past the end, which an input forbids.
        needless = x.op != "input" or not is_integer(x.dtype)
        return x if _is_plain(node) and _in_memory(x) and needless else None

    def convert(x: Node) -> Node:
        match x.op:
            case "concat":
                return graph.concat(list(map(convert, x.args)), x.detail)
            case "usually":
                return pointwise("usually", x.args[0], *map(convert, x.args[1:]))
            case "lookup" if node.dtype.itemsize == x.dtype.itemsize:
                return graph.lookup(convert(x.args[0]), x.args[1])
        return _shifted(x, shift, node)

    return graph.store(convert(x), node.detail._replace(shift=0), fill)
