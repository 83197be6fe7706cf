"""From a graph to stages: deciding which nodes are stored, and inlining the rest."""

from __future__ import annotations

import math
from collections import defaultdict
from functools import reduce
from typing import NamedTuple

from opsapi.arrays import BOOL
from opsapi.compiler import graph
from opsapi.compiler.dag import postorder
from opsapi.compiler.graph import Graph, Node
from opsapi.compiler.index import Index, Var, variables
from opsapi.compiler.schedule.ir import (
    Access,
    Buffer,
    Expr,
    Guard,
    Stage,
    both,
    literal,
    reduction,
    select,
    within,
)

_FREE = ("input", "constant", "position", "view", "pad", "cast", "bitcast")
_UNSAFE_ON_PADDING = ("lookup", "quot", "rem")
"""These rely on their operands' ranges, and padding is read as arbitrary values."""
_MOST_COPIES = 64


class Use(NamedTuple):
    """A stage's need for one element of a node, so many ``times`` in all."""

    stage: int
    indices: tuple[Index, ...]
    times: int
    guards: tuple[Guard, ...] = ()
    reducing: bool = False


class _Definition(NamedTuple):
    axes: tuple[Var, ...]
    target: Access
    node: Node
    use: Use


def lower(source: Graph, recompute: int) -> list[Stage]:
    """Return stages, each after those it reads.

    A value that is needed more than once is stored if computing it again would take
    more than ``recompute`` operations per element.
    """
    return _Lowering(source, recompute).stages()


class _Lowering:
    def __init__(self, source: Graph, recompute: int) -> None:
        self._source, self._recompute = source, recompute
        self._order = postorder(source.outputs)
        self._costs = _costs(self._order)
        self._gathered = {n.args[0] for n in self._order if n.op == "gather"}
        self._buffers: dict[Node, Buffer] = {}
        self._definitions: list[_Definition] = []
        self._own: dict[Node, Use] = {}
        self._uses: dict[Node, dict[Use, None]] = defaultdict(dict)

    def stages(self) -> list[Stage]:
        # Going backwards, every use of a node is known by the time it is reached.
        for node in reversed(self._order):
            self._place(node)
            for use in self._computed_uses(node):
                for arg, needed in self._operands(node, use):
                    self._uses[arg][needed] = None
        values: dict[tuple[Node, Use], Expr] = {}
        for node in self._order:
            for use in self._computed_uses(node):
                args = [values[operand] for operand in self._operands(node, use)]
                values[node, use] = self._computed(node, use, args)
            if node in self._buffers:
                for use in self._uses[node]:
                    values[node, use] = Expr(
                        "load", node.dtype, (), self._access(node, use)
                    )
        definitions = reversed(self._definitions)
        return [
            Stage(axes, to, values[node, use]) for axes, to, node, use in definitions
        ]

    def _place(self, node: Node) -> None:
        """Give a node its buffers, if it needs any, and the stages that fill them."""
        outputs = [
            Buffer("output", node.shape, node.dtype, position)
            for position, output in enumerate(self._source.outputs)
            if output is node and node.size
        ]
        is_leaf = node.op in ("input", "constant")
        for copy in outputs if is_leaf else outputs[1:]:
            self._uses[node][self._define(node, copy)] = None
        if node.op == "input":
            self._buffers[node] = Buffer("input", node.shape, node.dtype, node.detail)
        elif node.op == "constant":
            if graph.scalar(node) is None or node in self._gathered:
                values = node.detail if node in self._gathered else graph.compact(node)
                self._buffers[node] = Buffer(
                    "constant", values.shape, node.dtype, values
                )
        elif outputs or self._is_worth_storing(node):
            buffer = (
                outputs[0] if outputs else Buffer("scratch", node.shape, node.dtype)
            )
            self._buffers[node] = buffer
            if node.op != "concat":
                self._own[node] = self._define(node, buffer)
                return
            corner = [0] * len(node.shape)
            for part in node.args:
                self._uses[part][self._define(part, buffer, corner)] = None
                corner[node.detail] += part.shape[node.detail]

    def _define(
        self, node: Node, buffer: Buffer, corner: list[int] | None = None
    ) -> Use:
        """Add a stage that writes a node into a box of a buffer."""
        number = len(self._definitions)
        axes = variables(f"s{number}i", node.shape)
        use = Use(number, tuple(axis.index for axis in axes), node.size)
        box = zip(use.indices, corner or [0] * len(axes), strict=True)
        target = Access(buffer, tuple(index + start for index, start in box))
        loops = tuple(axis for axis in axes if axis.extent > 1)
        self._definitions.append(_Definition(loops, target, node, use))
        return use

    def _is_worth_storing(self, node: Node) -> bool:
        uses, cost = self._uses[node], self._costs[node]
        if node.op == "concat" or node in self._gathered or len(uses) > _MOST_COPIES:
            return True
        if node.op in _UNSAFE_ON_PADDING and any(use.guards for use in uses):
            return True
        if node.op in ("view", "pad") or cost <= 1:
            return False
        repeats = max(len(uses), sum(use.times for use in uses) / node.size) - 1
        if cost == math.inf:  # Reductions do not nest, and take no guards.
            return repeats > 0 or any(use.reducing or use.guards for use in uses)
        return repeats * cost > self._recompute

    def _computed_uses(self, node: Node) -> list[Use]:
        if node in self._buffers:
            return [self._own[node]] if node in self._own else []
        return list(self._uses[node])

    def _operands(self, node: Node, use: Use) -> list[tuple[Node, Use]]:
        """Return the elements of its args that one element of a node is made of."""
        if node.op in ("view", "pad"):
            inner = use._replace(indices=tuple(_at(node, use, i) for i in node.detail))
            if node.op == "view":
                return [(node.args[0], inner)]
            inner = inner._replace(guards=use.guards + _guards(node, use))
            return [(node.args[0], inner), (node.args[1], use._replace(indices=()))]
        if node.op in ("reduce", "dot"):
            loops = _loops(node)
            indices = (
                loops[k].index if k in loops else i for k, i in enumerate(use.indices)
            )
            times = use.times * math.prod(var.extent for var in loops.values())
            use = Use(use.stage, tuple(indices), times, reducing=True)
        args = node.args[1:] if node.op in ("gather", "lookup") else node.args
        return [
            (arg, use._replace(indices=graph.broadcast_indices(use.indices, arg.shape)))
            for arg in args
        ]

    def _computed(self, node: Node, use: Use, args: list[Expr]) -> Expr:
        match node.op:
            case "constant":
                return literal(graph.scalar(node), node.dtype)
            case "position":
                return Expr("position", node.dtype, detail=_at(node, use, node.detail))
            case "view":
                return args[0]
            case "pad":
                return _guarded(_guards(node, use), *args)
            case "gather":
                return Expr("load", node.dtype, tuple(args), self._picking(node, use))
            case "lookup" if node.args[0] in self._buffers:
                return Expr(
                    "lookup", node.dtype, tuple(args), self._buffers[node.args[0]]
                )
            case "lookup":
                return literal(graph.scalar(node.args[0]), node.dtype)
            case "reduce":
                return reduction(node.detail[0], [*_loops(node).values()], args[0])
            case "dot":
                product = Expr("mul", node.dtype, tuple(args))
                return reduction("add", [*_loops(node).values()], product)
        return Expr(node.op, node.dtype, tuple(args))

    def _access(self, node: Node, use: Use) -> Access:
        buffer = self._buffers[node]
        return Access(
            buffer, graph.broadcast_indices(use.indices, buffer.shape), use.guards
        )

    def _picking(self, node: Node, use: Use) -> Access:
        """Return the access of a gather whose pick is 0."""
        indices, axis = list(use.indices), node.detail
        indices[axis] = Index()
        first = self._access(node.args[0], use._replace(indices=tuple(indices)))
        step = [Index(offset=int(k == axis)) for k in range(len(indices))]
        return Access(
            first.buffer, first.indices, first.guards, first.buffer.offset(step).offset
        )


def _costs(order: list[Node]) -> dict[Node, float]:
    """Estimate the operations that an element takes, if it is computed on demand."""
    costs: dict[Node, float] = {}
    for node in order:
        if node.op in ("reduce", "dot", "concat"):
            costs[node] = 0 if node.op == "concat" else math.inf
            continue
        # An arg that is read twice over gets stored, unless it is cheap.
        inlined = (a for a in set(node.args) if 2 * a.size > node.size or costs[a] <= 1)
        inner = [costs[arg] for arg in inlined]
        total = (node.op not in _FREE) + sum(inner)
        costs[node] = math.inf if math.inf in inner else min(total, 1e6)
    return costs


def _at(node: Node, use: Use, index: Index) -> Index:
    """Evaluate an index that is written in a node's own axes."""
    own = dict(zip(graph.axes_of(node.shape), use.indices, strict=True))
    return index.substitute(own).recombined()


def _guards(pad: Node, use: Use) -> tuple[Guard, ...]:
    written = (Guard(*pair) for pair in zip(pad.detail, pad.args[0].shape, strict=True))
    guards = (Guard(_at(pad, use, g.value), g.extent) for g in written if not g.always)
    return tuple(guard for guard in guards if not guard.always)


def _guarded(guards: tuple[Guard, ...], value: Expr, otherwise: Expr) -> Expr:
    tests = list(map(within, guards)) or [literal(True, BOOL)]
    return select(reduce(both, tests), value, otherwise)


def _loops(node: Node) -> dict[int, Var]:
    axes = node.detail[1] if node.op == "reduce" else node.detail
    extents = [max(arg.shape[axis] for arg in node.args) for axis in axes]
    return dict(zip(axes, variables("r", extents), strict=True))
