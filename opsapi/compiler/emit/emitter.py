"""Statements, expressions and indices. Targets add their ways of reading memory."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from opsapi.arrays import BOOL, is_float
from opsapi.compiler import graph
from opsapi.compiler.dag import postorder
from opsapi.compiler.emit import arithmetic
from opsapi.compiler.emit.arithmetic import element, stored_element
from opsapi.compiler.emit.builder import Builder, Value, constant, constants
from opsapi.compiler.index import Index, Op, Var, ceil_div
from opsapi.compiler.schedule.ir import (
    Access,
    Buffer,
    Expr,
    Guard,
    Kernel,
    Lane,
    Loop,
    Statement,
    Tile,
    When,
    lane_of,
)

_INDEX_INSTRUCTIONS = {"//": "udiv", "%": "urem"}


def lane_pattern(index: Index) -> tuple[Index, Any]:
    """Write an index as a scalar plus a constant for each lane, which may be None."""
    lane = lane_of(index)
    if lane is None:
        return index, np.zeros(1, int)
    scalar, varying = index.split(lane)
    if varying.variables != {lane}:
        return scalar, None
    return scalar, varying.evaluate({lane: np.arange(lane.extent)})


def is_contiguous(pattern: Any) -> bool:
    return pattern is not None and bool(np.all(np.diff(pattern) == 1))


class Emitter:
    """Writes the body of one kernel."""

    def __init__(self, builder: Builder) -> None:
        self.b = builder
        self.pointers: dict[Buffer, Value] = {}
        self.variables: dict[Var, Value] = {}
        self._task_depth = 0
        self._updated: set[Buffer] = set()

    def enter(self, kernel: Kernel) -> None:
        """Make room for the local buffers, and take note of the argument ``%step``."""
        if kernel.step:
            step = Value("%step", "i64")
            self.variables[kernel.step] = self.b.resize(
                step, self.b.index_type, signed=False
            )
        self._updated = {s.target.buffer for s in kernel.stores() if s.scatters}
        for buffer in kernel.buffers():
            if buffer.space == "local":
                self.pointers[buffer] = self.b.stack(
                    stored_element(buffer.dtype), buffer.size
                )

    def task(self, var: Var, number: Value, body: Sequence[Statement]) -> None:
        self.variables[var], self._task_depth = number, self.b.depth
        self._statements(body)

    def _statements(self, body: Sequence[Statement]) -> None:
        for statement in body:
            self._statement(statement)

    def _statement(self, statement: Statement) -> None:
        if isinstance(statement, Loop):
            self.loop(statement.var, lambda _: self._statements(statement.body))
        elif isinstance(statement, When):
            skip = self.b.binary("xor", self.holds([statement.guard]), 1)
            self.b.unless(skip, lambda: self._statements(statement.body))
        else:
            self.tile(statement)

    def tile(self, tile: Tile) -> None:
        known: dict[Expr, Value] = {}
        self.values([store.value for store in tile.stores], known)
        for store in tile.stores:
            pick = known[store.value.args[0]] if store.scatters else None
            self.store(self._moved(store.target, pick), known[store.value])

    def loop(
        self,
        var: Var,
        body: Callable[[list[Value]], Sequence[Value] | None],
        carried: Sequence[Value] = (),
    ) -> list[Value]:
        def step(counter: Value, current: list[Value]) -> Sequence[Value] | None:
            self.variables[var] = counter
            return body(current)

        start, stop = (constant(n, self.b.index_type) for n in (0, var.extent))
        return self.b.loop(start, stop, step, carried)

    def values(self, roots: Sequence[Expr], known: dict[Expr, Value]) -> list[Value]:
        """Compute expressions, adding to ``known`` each that it computes on the way."""

        def operands(e: Expr) -> Sequence[Expr]:
            if e.op == "reduce" or e in known:
                return ()
            return e.args[:2] if e.op == "usually" else e.args

        order = [e for e in postorder(roots, operands) if e not in known]
        sharing = defaultdict(list)
        for e in order:
            if e.op == "reduce":
                sharing[e.detail[1]].append(e)
        for loops, sums in sharing.items():
            starts = [self._identity(e) for e in sums]
            known |= zip(sums, self._accumulate(sums, loops, starts), strict=True)
        loads = [e for e in order if e.op == "load" and not e.args]
        early = self.load_together([e.detail for e in loads])
        known |= {
            e: self.loaded(e, early[e.detail]) for e in loads if e.detail in early
        }
        for e in order:
            if e.op == "usually":
                known[e] = self._usually(e, known)
            elif e not in known:
                known[e] = self._value(e, [known[arg] for arg in e.args])
        return [known[root] for root in roots]

    def _usually(self, e: Expr, known: dict[Expr, Value]) -> Value:
        """The last arg is right in every lane, so it replaces the whole vector."""
        test, guess, exact = e.args
        holds = self.b.all(known[test])
        return self.b.unless(
            holds, lambda: self.values([exact], dict(known))[0], known[guess]
        )

    def load_together(self, accesses: Sequence[Access]) -> dict[Access, Value]:
        """Make those of a tile's loads that gain from being made at once."""
        return {}

    def _identity(self, e: Expr) -> Value:
        start = arithmetic.literal(graph.identity(e.detail[0], e.dtype), e.dtype)
        lane = lane_of(*e.indices())
        return self.b.splat(start, lane.extent if lane else 1)

    def _accumulate(
        self, sums: list[Expr], loops: Sequence[Var], totals: list[Value]
    ) -> list[Value]:
        if loops:
            return self.loop(
                loops[0], lambda t: self._accumulate(sums, loops[1:], t), totals
            )
        known: dict[Expr, Value] = {}
        self.values([e.args[0] for e in sums], known)
        return [
            self._step(e, total, known) for e, total in zip(sums, totals, strict=True)
        ]

    def _step(self, e: Expr, total: Value, known: dict[Expr, Value]) -> Value:
        """Take in one more term. A float sum of products may fuse."""
        (term,) = e.args
        if e.detail[0] == "add" and term.op == "mul" and is_float(e.dtype):
            return self.b.intrinsic("fmuladd", *(known[x] for x in term.args), total)
        return self.combine(e, total, known[term])

    def combine(self, e: Expr, a: Value, b: Value) -> Value:
        """Apply the operation of a reduction or a fold."""
        return arithmetic.pointwise(self.b, e.detail[0], [a, b], e.dtype, e.dtype)

    def _value(self, e: Expr, args: Sequence[Value]) -> Value:
        match e.op:
            case "literal":
                return arithmetic.literal(e.detail, e.dtype)
            case "position":
                return self.b.resize(
                    self.index(e.detail), element(e.dtype), signed=True
                )
            case "within":
                return self.holds([e.detail])
            case "load" if args and args[0].lanes > 1:
                return self.loaded(e, self.gather(e.detail, self._picks(args[0])))
            case "load":
                return self.loaded(e, self.load(self._moved(e.detail, *args)))
            case "scatter":
                return args[1]
            case "lookup":
                return self.loaded(e, self.lookup(e, args[0]))
            case "fold":
                return self.fold(e, self.b.splat(args[0], e.detail[1]))
        return self.pointwise(e, args)

    def pointwise(self, e: Expr, args: Sequence[Value]) -> Value:
        return arithmetic.pointwise(self.b, e.op, args, e.args[-1].dtype, e.dtype)

    def fold(self, e: Expr, x: Value) -> Value:
        """Combine the lanes of a vector, half with half."""
        while (half := x.lanes // 2) > 0:
            low, high = (self.b.shuffle(x, range(k, k + half)) for k in (0, half))
            x = self.combine(e, low, high)
        return x

    def index(self, index: Index, integer: str | None = None) -> Value:
        """Compute an index, the terms of outer loops first."""
        b, integer = self.b, integer or self.b.index_type
        scalar, pattern = lane_pattern(index)
        if pattern is not None and len(pattern) > 1:
            start = b.resize(self.index(scalar), integer, signed=True)
            return b.binary("add", start, constants(pattern.tolist(), integer))
        terms = [
            self._atom(atom) if n == 1 else b.binary("mul", self._atom(atom), n)
            for atom, n in index.terms.items()
        ]
        terms += [constant(index.offset, b.index_type)] * bool(
            index.offset or not terms
        )
        terms.sort(key=lambda term: (term.lanes, term.depth))
        total = reduce(lambda x, y: b.binary("add", x, y), terms)
        return b.resize(total, integer, signed=True)

    def _atom(self, atom: Var | Op) -> Value:
        if isinstance(atom, Lane):
            return self.index(atom.index)
        if isinstance(atom, Var):
            return self.variables[atom]
        x = self.index(atom.index)
        if atom.op == "min":
            return self.b.intrinsic("umin", x, constant(atom.by, x.element))
        return self.b.binary(_INDEX_INSTRUCTIONS[atom.op], x, atom.by)

    def holds(self, guards: Sequence[Guard]) -> Value:
        tests = []
        for index, extent in guards:
            integer = self.comparison_type(max(*map(abs, index.bounds), extent))
            wide = None if lane_of(index) is None else integer
            tests.append(self.b.binary("icmp ult", self.index(index, wide), extent))
        tests.sort(key=lambda test: (test.lanes, test.depth))
        return reduce(lambda x, y: self.b.binary("and", x, y), tests)

    def comparison_type(self, largest: int) -> str:
        """Return the type in which to compare a vector of indices."""
        return self.b.index_type

    def alignment(self, buffer: Buffer, offset: Index) -> int:
        """Return a power of two that is known to divide an element's address."""
        return buffer.dtype.itemsize

    def address(
        self, buffer: Buffer, offset: Index, guards: Sequence[Guard] = ()
    ) -> Value:
        """Return an element's address, or the first one's where a guard fails."""
        b, base, stored = self.b, self.pointers[buffer], stored_element(buffer.dtype)
        if guards:
            zero = constant(0, b.index_type)
            return b.pointer(
                base, stored, b.select(self.holds(guards), self.index(offset), zero)
            )
        if offset.terms:  # A constant on its own becomes part of the instruction.
            base = b.pointer(base, stored, self.index(Index(offset.terms)))
        return b.pointer(base, stored, offset.offset)

    def read(
        self, buffer: Buffer, pointer: Value, lanes: int = 1, align: int = 0
    ) -> Value:
        align, depth = align or buffer.dtype.itemsize, self.unchanged_since(buffer)
        return self.b.load(pointer, stored_element(buffer.dtype), lanes, align, depth)

    def unchanged_since(self, buffer: Buffer) -> int:
        """Return the outermost scope in which a buffer may be read for this one."""
        if buffer in self._updated:
            return self.b.depth
        return self._task_depth if buffer.space == "local" else 0

    def load(self, access: Access) -> Value:
        """Load a scalar or a contiguous vector at once, and anything else by lanes."""
        scalar, pattern = lane_pattern(access.offset)
        at_once = is_contiguous(pattern) and not access.varies_by_lane
        if not at_once or len(pattern) > access.buffer.size:
            return self.gather(access)
        start = scalar + int(pattern[0])
        pointer = self.address(access.buffer, start, access.guards)
        align = self.alignment(access.buffer, start)
        return self.read(access.buffer, pointer, len(pattern), align)

    def gather(self, access: Access, picks: Value | None = None) -> Value:
        """Load each lane on its own."""
        b, buffer = self.b, access.buffer
        scalar, pattern = lane_pattern(access.offset)
        if picks is None and pattern is not None and not access.guards:
            addresses = [self.address(buffer, scalar + k) for k in pattern.tolist()]
        else:
            offsets = self.index(access.offset)
            if picks is not None:
                offsets = b.binary(
                    "add", offsets, b.binary("mul", picks, access.stride)
                )
            if access.guards:
                offsets = b.select(
                    self.holds(access.guards), offsets, constant(0, b.index_type)
                )
            base, stored = self.pointers[buffer], stored_element(buffer.dtype)
            addresses = [
                b.pointer(base, stored, b.extract(offsets, k))
                for k in range(offsets.lanes)
            ]
        return b.assemble([self.read(buffer, address) for address in addresses])

    def lookup(self, e: Expr, picks: Value) -> Value:
        return self.gather(Access(e.detail, (Index(),), stride=1), self._picks(picks))

    def _moved(self, access: Access, pick: Value | None = None) -> Access:
        """Make a pick that all lanes share one more variable of the access."""
        if pick is None:
            return access
        var = Var(f"pick{pick.text}", ceil_div(access.buffer.size, access.stride))
        self.variables[var] = self._picks(pick)
        return Access(access.buffer, (access.offset + var.index * access.stride,))

    def _picks(self, picks: Value) -> Value:
        return self.b.resize(picks, self.b.index_type, signed=False)

    def loaded(self, e: Expr, stored: Value) -> Value:
        return self.b.binary("icmp ne", stored, 0) if e.dtype == BOOL else stored

    def store(self, target: Access, value: Value) -> None:
        buffer = target.buffer
        scalar, pattern = lane_pattern(target.offset)
        assert is_contiguous(pattern), "a tile writes one run of memory"
        start = scalar + int(pattern[0])
        value = self.b.convert("zext", value, stored_element(buffer.dtype))
        value, pointer = self.b.splat(value, len(pattern)), self.address(buffer, start)
        self.b.effect(
            f"store {value}, {pointer}, align {self.alignment(buffer, start)}"
        )
