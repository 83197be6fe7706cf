"""Buffers, expressions and stages, and the loops that a target arranges them in.

An expression gives one element, or a vector if its indices use a `Lane`.

=========  ======  ==============================================================
op         args    detail
=========  ======  ==============================================================
literal            the value
position           an `Index`
within             a `Guard`
load       [pick]  an `Access`; a pick moves it by that many of its ``stride``
lookup     pick    the `Buffer` of a table
reduce     term    the op that combines, and the variables that it loops over
fold       vector  the op that combines its lanes, and the threads that share them
scatter    pick,x  (at the top: the stage's target moves by the pick, and takes x)
POINTWISE  any     as in the graph
=========  ======  ==============================================================
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple, TypeAlias

from opsapi.arrays import BOOL, DType, Shape, as_dtype
from opsapi.compiler.dag import fold, postorder
from opsapi.compiler.index import Index, Substitution, Var, flatten, volume
from opsapi.keeping import kept_property

Space: TypeAlias = Literal["input", "output", "constant", "scratch", "local"]


@dataclass(frozen=True, eq=False)
class Buffer:
    """Memory. ``detail`` is an argument's position, or a constant's values.

    Scratch buffers share an arena; a local one lives within one task of one kernel.
    """

    space: Space
    shape: Shape
    dtype: DType
    detail: Any = None

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def offset(self, indices: Sequence[Index]) -> Index:
        """Return where an element lies. This alone knows the layout."""
        return flatten(indices, self.shape)


def raw_bytes(count: int) -> Buffer:
    return Buffer("scratch", (count,), as_dtype("uint8"))


class Lane(Var):
    """A variable whose values are the lanes of one vector."""


def lane_of(*indices: Index) -> Lane | None:
    return next((v for i in indices for v in i.variables if isinstance(v, Lane)), None)


class Guard(NamedTuple):
    """The condition ``0 <= index < extent``."""

    value: Index
    extent: int

    @property
    def always(self) -> bool:
        low, high = self.value.bounds
        return low >= 0 and high < self.extent


@dataclass(frozen=True)
class Access:
    """An element of a buffer: an index for each axis or, once flattened, its offset.

    Where a guard fails, the indices may be out of range, and any value will do.
    """

    buffer: Buffer
    indices: tuple[Index, ...]
    guards: tuple[Guard, ...] = ()
    stride: int = 0

    @property
    def offset(self) -> Index:
        return (
            self.indices[0]
            if len(self.indices) == 1
            else self.buffer.offset(self.indices)
        )

    @property
    def varies_by_lane(self) -> bool:
        """Whether a guard may hold in some lanes and fail in others."""
        return lane_of(*(guard.value for guard in self.guards)) is not None

    def flattened(self) -> Access:
        return replace(self, indices=(self.offset,))

    def mapped(self, change: Callable[[Index], Index]) -> Access:
        guards = (Guard(change(index), extent) for index, extent in self.guards)
        needed = tuple(guard for guard in guards if not guard.always)
        return replace(self, indices=tuple(map(change, self.indices)), guards=needed)


@dataclass(frozen=True, eq=False)
class Expr:
    op: str
    dtype: DType
    args: tuple[Expr, ...] = ()
    detail: Any = None

    def __repr__(self) -> str:
        return f"<{self.op} {self.dtype}>"

    def parts(self, *ops: str) -> list[Expr]:
        """List the subexpressions with one of these ops, or all of them."""
        return [e for e in (*self._below, self) if not ops or e.op in ops]

    @kept_property
    def _below(self) -> list[Expr]:
        return postorder(self.args)

    def rewritten(self, change: Callable[[Expr], Expr]) -> Expr:
        """Apply a function to every subexpression, innermost first."""

        def visit(e: Expr, args: tuple[Expr, ...]) -> Expr:
            return change(e if args == e.args else Expr(e.op, e.dtype, args, e.detail))

        return fold([self], visit)[0]

    def indices(self) -> Iterator[Index]:
        for e in self.parts("position", "within", "load"):
            if e.op == "load":
                yield e.detail.offset
                yield from (guard.value for guard in e.detail.guards)
            else:
                yield e.detail if e.op == "position" else e.detail.value

    def substitute(self, values: Substitution) -> Expr:
        return self.mapped(_substituting(values))

    def mapped(self, change: Callable[[Index], Index]) -> Expr:
        """Change every index, and drop the guards that then always hold."""

        def visit(e: Expr) -> Expr:
            match e.op:
                case "position":
                    return replace(e, detail=change(e.detail))
                case "within":
                    return within(Guard(change(e.detail.value), e.detail.extent))
                case "load":
                    return replace(e, detail=e.detail.mapped(change))
                case "and" if e.dtype == BOOL:
                    return both(*e.args)
            return select(*e.args) if e.op == "select" else e

        return self.rewritten(visit)


def usual_operations(value: Expr) -> list[Expr]:
    """List the operations that run every time."""
    usual = postorder([value], lambda e: e.args[:2] if e.op == "usually" else e.args)
    return [e for e in usual if e.op not in ("literal", "bitcast")]


def _substituting(values: Substitution) -> Callable[[Index], Index]:
    return lambda index: index.substitute(values).recombined()


def literal(value: Any, dtype: DType) -> Expr:
    return Expr("literal", dtype, detail=dtype.type(value))


def within(guard: Guard) -> Expr:
    return literal(True, BOOL) if guard.always else Expr("within", BOOL, detail=guard)


def both(a: Expr, b: Expr) -> Expr:
    for known, other in (a, b), (b, a):
        if known.op == "literal":
            return other if known.detail else known
    return Expr("and", BOOL, (a, b))


def select(test: Expr, yes: Expr, no: Expr) -> Expr:
    if test.op == "literal":
        return yes if test.detail else no
    return Expr("select", yes.dtype, (test, yes, no))


def reduction(op: str, axes: Sequence[Var], term: Expr) -> Expr:
    loops = tuple(axis for axis in axes if axis.extent > 1)
    return Expr("reduce", term.dtype, (term,), (op, loops)) if loops else term


@dataclass(frozen=True)
class Stage:
    """A pure definition: for every value of ``axes``, ``target`` is ``value``."""

    axes: tuple[Var, ...]
    target: Access
    value: Expr

    @property
    def size(self) -> int:
        return volume(self.axes)

    @property
    def depth(self) -> int:
        """The number of terms that each element takes, or 1."""
        loops = {e.detail[1] for e in self.value.parts("reduce")}
        return max(1, sum(volume(axes) for axes in loops))

    @property
    def work(self) -> int:
        return self.size * self.depth

    @property
    def scatters(self) -> bool:
        return self.value.op == "scatter"

    @property
    def loads(self) -> list[Access]:
        return [e.detail for e in self.value.parts("load")]

    def substitute(self, values: Substitution, axes: Sequence[Var]) -> Stage:
        """Define the same elements, or a box of them, in terms of other axes."""
        target = self.target.mapped(_substituting(values))
        loops = tuple(axis for axis in axes if axis.extent > 1)
        return Stage(loops, target, self.value.substitute(values))

    def with_accesses(self, change: Callable[[Access], Access]) -> Stage:
        value = self.value.rewritten(
            lambda e: replace(e, detail=change(e.detail)) if e.op == "load" else e
        )
        return Stage(self.axes, change(self.target), value)


@dataclass(frozen=True)
class Tile:
    """Stages with no axes left, computed together: their reductions share loops."""

    stores: tuple[Stage, ...]


@dataclass(frozen=True)
class Loop:
    var: Var
    body: tuple[Statement, ...]


@dataclass(frozen=True)
class When:
    guard: Guard
    body: tuple[Statement, ...]


Statement: TypeAlias = Tile | Loop | When


def nested(loops: Sequence[Var], inner: Statement) -> Statement:
    for var in reversed(loops):
        inner = Loop(var, (inner,)) if var.extent > 1 else inner
    return inner


@dataclass(frozen=True, eq=False)
class Kernel:
    """A body to run for each value of ``task``, in any order or all at once.

    Tasks may overlap, where they write the same values. ``cost`` is a rough count
    of processor cycles, for deciding how many threads it is worth.
    """

    task: Var
    body: tuple[Statement, ...]
    cost: int = 0
    step: Var | None = None
    """In the body of a scan, the number of the step, which each launch is told."""
    few_rows: bool = False
    """Whether it waits on weights that several samples could share."""

    def stores(self) -> list[Stage]:
        def below(statement: Statement) -> list[Stage]:
            if isinstance(statement, Tile):
                return list(statement.stores)
            return [store for inner in statement.body for store in below(inner)]

        return [store for statement in self.body for store in below(statement)]

    def buffers(self) -> list[Buffer]:
        """List the buffers that it reads or writes, in order of first use."""
        found: list[Buffer] = []
        for store in self.stores():
            for e in store.value.parts("load", "lookup"):
                found.append(e.detail.buffer if e.op == "load" else e.detail)
            found.append(store.target.buffer)
        return list(dict.fromkeys(found))
