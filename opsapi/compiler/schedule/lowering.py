"""From a graph to stages: one for each node that is stored, with the rest inlined."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from itertools import accumulate, groupby, repeat
from typing import NamedTuple

from opsapi.arrays import BOOL, Shape
from opsapi.compiler import graph
from opsapi.compiler.dag import postorder
from opsapi.compiler.graph import Graph, Node
from opsapi.compiler.index import Index, Var, flatten, variables, volume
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
from opsapi.compiler.schedule.storage import Policy, Use


class Block(NamedTuple):
    """Stages to run in order: once, or for each value of ``step``."""

    step: Var | None
    stages: list[Stage]


class _Definition(NamedTuple):
    """A stage to be: its value is ``operands``, put together by ``combine``."""

    owner: Node
    step: Var | None
    axes: tuple[Var, ...]
    target: Access
    operands: list[tuple[Node, Use]]
    combine: Callable[..., Expr]


def lower(source: Graph, recompute: int) -> list[Block]:
    """Return stages, each after those it reads. ``recompute`` is the `Policy`'s."""
    return _Lowering(source, recompute).blocks()


class _Lowering:
    def __init__(self, source: Graph, recompute: int) -> None:
        # A buffer is flat, so a reshape on the way out costs nothing.
        self._outputs: dict[Node, list[int]] = defaultdict(list)
        for position, output in enumerate(source.outputs):
            self._outputs[graph.unreshaped(output)].append(position)
        self._order = postorder(self._outputs)
        self._readers = Counter(arg for node in self._order for arg in node.args)
        self._policy = Policy(self._order, recompute)
        self._steps = graph.steps(self._order)
        self._scans = {
            node.detail[0]: node for node in self._order if node.op == "scan"
        }
        self._buffers: dict[Node, Buffer] = {}
        self._scanned: dict[tuple[Var, int], Buffer] = {}
        self._definitions: list[_Definition] = []
        self._own: dict[Node, Use] = {}
        self._uses: dict[Node, dict[Use, None]] = defaultdict(dict)

    def blocks(self) -> list[Block]:
        # Going backwards, every use of a node is known by the time it is reached.
        for node in reversed(self._order):
            self._place(node)
            for use in self._computed_uses(node):
                for arg, needed in self._operands(node, use):
                    self._uses[arg][needed] = None
        values = self._values()

        def stage(d: _Definition) -> Stage:
            return Stage(d.axes, d.target, d.combine(*map(values.get, d.operands)))

        runs = groupby(self._in_order(), lambda definition: definition.step)
        return [Block(step, list(map(stage, run))) for step, run in runs]

    def _values(self) -> dict[tuple[Node, Use], Expr]:
        """Give each use of each node its expression: computed, or else loaded."""
        values: dict[tuple[Node, Use], Expr] = {}
        for node in self._order:
            for use in self._computed_uses(node):
                args = [values[operand] for operand in self._operands(node, use)]
                values[node, use] = self._computed(node, use, args)
            for use in self._uses[node] if node in self._buffers else ():
                access = self._access(node, use)
                values[node, use] = Expr("load", node.dtype, detail=access)
        return values

    def _in_order(self) -> list[_Definition]:
        """A loop's stages all stand where its scan does, after those that start it."""
        position = {node: number for number, node in enumerate(self._order)}

        def place(d: _Definition) -> tuple[int, bool]:
            return position[self._scans[d.step] if d.step else d.owner], bool(d.step)

        definitions = self._definitions[::-1]  # They were made from the outputs back.
        return sorted(definitions, key=place)

    def _place(self, node: Node) -> None:
        """Give a node its buffers, if it needs any, and the stages that fill them."""
        outputs = [
            Buffer("output", node.shape, node.dtype, position)
            for position in self._outputs.get(node, ())
            if node.size
        ]
        given = node.op in ("input", "constant")
        in_place = outputs.pop(0) if outputs and not given else None
        for copy in outputs:
            self._copy(node, node, copy)
        if node.op == "input":
            self._buffers[node] = Buffer("input", node.shape, node.dtype, node.detail)
        elif node.op == "constant":
            whole = node in self._policy.gathered
            if whole or graph.scalar(node) is None:
                kept = node.detail if whole else graph.compact(node)
                self._buffers[node] = Buffer("constant", kept.shape, node.dtype, kept)
        elif node.op == "scan":
            self._fill_scan(node)
        elif in_place or self._policy.stores(node, self._steps[node], self._uses[node]):
            self._fill(node, in_place or Buffer("scratch", node.shape, node.dtype))

    def _fill(self, node: Node, buffer: Buffer) -> None:
        match node.op:
            case "carried":
                buffer = self._scanned[node.detail]
            case "scanned":
                self._scanned[node.args[0].detail[0], node.detail] = buffer
            case "concat":
                for part, corner in self._boxes(node, (0,) * len(node.shape)):
                    self._copy(node, part, buffer, corner=corner)
            case "store":
                self._fill_halo(node, buffer)
            case "scatter":
                self._fill_scatter(node, buffer)
            case _:
                self._own[node] = self._copy(node, node, buffer)
                del self._uses[node][self._own[node]]
        self._buffers[node] = buffer

    def _boxes(self, whole: Node, corner: Shape) -> Iterator[tuple[Node, Shape]]:
        """Yield a concatenation's parts and their corners, and theirs in turn.

        An inner one that has other readers stays whole, since it is stored for them.
        """
        waiting = [(whole, corner)]
        while waiting:
            node, corner = waiting.pop()
            if node.op != "concat" or (node is not whole and self._readers[node] > 1):
                yield node, corner
                continue
            k, lengths = node.detail, (part.shape[node.detail] for part in node.args)
            starts = accumulate(lengths, initial=corner[k])
            corners = ((*corner[:k], start, *corner[k + 1 :]) for start in starts)
            waiting += reversed(list(zip(node.args, corners, strict=False)))

    def _fill_halo(self, store: Node, buffer: Buffer) -> None:
        (source, fill), widths = store.args, store.detail.widths
        inside = tuple(before for before, _ in widths)
        for part, corner in self._boxes(source, inside):
            self._copy(store, part, buffer, corner=corner)
        for axis, (before, after) in enumerate(widths):
            for start, width in (0, before), (store.shape[axis] - after, after):
                shape = (*source.shape[:axis], width, *store.shape[axis + 1 :])
                corner = (*inside[:axis], start, *[0] * (len(shape) - axis - 1))
                self._copy(store, fill, buffer, corner=corner, shape=shape)

    def _fill_scan(self, scan: Node) -> None:
        step, count = scan.detail
        starts, made = scan.args[:count], scan.args[count:]
        for k, start in enumerate(starts):
            both = Buffer("scratch", (2, *start.shape), start.dtype)
            self._copy(
                scan, start, self._scanned.setdefault((step, k), both), first=Index()
            )
        for k, node in enumerate(made):
            if buffer := self._scanned.get((step, k)):
                first = (step.index + 1) % 2 if k < count else step.index
                self._copy(scan, node, buffer, first=first, step=step)

    def _fill_scatter(self, node: Node, buffer: Buffer) -> None:
        source, *others = node.args
        axes, use = self._begin(others[-1].shape, self._steps[node])
        target = Access(buffer, (Index(), use.indices[1]), stride=node.shape[1])

        def combine(row: Expr, wanted: Expr, update: Expr) -> Expr:
            old = Expr("load", node.dtype, (row,), target)
            new = (
                Expr(node.detail, node.dtype, (old, update)) if node.detail else update
            )
            return Expr("scatter", node.dtype, (row, select(wanted, new, old)))

        self._define(
            _Definition(node, use.step, axes, target, _broadcast(others, use), combine)
        )
        self._copy(node, source, buffer)

    def _copy(
        self,
        owner: Node,
        node: Node,
        buffer: Buffer,
        *,
        corner: Sequence[int] = (),
        first: Index | None = None,
        step: Var | None = None,
        shape: Shape | None = None,
    ) -> Use:
        """Add a stage that writes a node to a box, or at one index of a first axis.

        The box may be of a ``shape`` that the node broadcasts to.
        """
        shape = node.shape if shape is None else shape
        axes, use = self._begin(shape, step or self._steps[owner])
        box = [
            i + start
            for i, start in zip(use.indices, corner or repeat(0), strict=False)
        ]
        target = Access(buffer, tuple(box) if first is None else (first, *box))
        if 0 not in shape:
            operands = _broadcast([node], use)
            self._define(
                _Definition(owner, use.step, axes, target, operands, lambda x: x)
            )
        return use

    def _begin(self, shape: Shape, step: Var | None) -> tuple[tuple[Var, ...], Use]:
        number = len(self._definitions)
        axes = variables(f"s{number}i", shape)
        use = Use(number, step, tuple(axis.index for axis in axes), math.prod(shape))
        return tuple(axis for axis in axes if axis.extent > 1), use

    def _define(self, definition: _Definition) -> None:
        self._definitions.append(definition)
        for node, use in definition.operands:
            self._uses[node][use] = None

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
            return [(node.args[0], inner), *_broadcast(node.args[1:], use)]
        if node.op in ("reduce", "dot"):
            loops = _loops(node)
            indices = (
                loops[k].index if k in loops else i for k, i in enumerate(use.indices)
            )
            times = use.times * volume(loops.values())
            use = Use(use.stage, use.step, tuple(indices), times, reducing=True)
        picking = node.op in ("gather", "lookup")
        return _broadcast(node.args[1:] if picking else node.args, use)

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
        source, axis = node.args[0], node.detail
        indices = list(graph.broadcast_indices(use.indices, source.shape))
        indices[axis] = Index()
        buffer = self._buffers[graph.unreshaped(source)]
        stride = math.prod(source.shape[axis + 1 :])
        return Access(buffer, (flatten(indices, source.shape),), stride=stride)


def _broadcast(args: Sequence[Node], use: Use) -> list[tuple[Node, Use]]:
    return [
        (arg, use._replace(indices=graph.broadcast_indices(use.indices, arg.shape)))
        for arg in args
    ]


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
