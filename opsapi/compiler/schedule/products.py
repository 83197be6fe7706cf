"""Recognizing a stage as one sum of products, with an epilogue that a tile can take."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from opsapi.arrays import FLOAT16, FLOAT32, INT32
from opsapi.compiler.index import Index, Var, volume
from opsapi.compiler.schedule.axes import by_stride
from opsapi.compiler.schedule.ir import Access, Buffer, Expr, Stage, usual_operations
from opsapi.compiler.simplify.abilities import HALVES, Multiplier, fits_halves

FLOATS = Multiplier(FLOAT32, FLOAT32)


@dataclass(frozen=True)
class Product:
    """A stage whose ``total`` sums ``left * right``. Weights are on the right."""

    stage: Stage
    total: Expr
    left: Access
    right: Access
    multiplier: Multiplier
    loops: tuple[Var, ...]
    """The sum's loops, in the order in which ``left`` lies in memory."""

    @property
    def depth(self) -> int:
        return volume(self.loops)

    @property
    def rows(self) -> int:
        """The results that each value of ``right`` serves."""
        weighted = self.right.offset.variables
        return math.prod(a.extent for a in self.stage.axes if a not in weighted)

    @property
    def run(self) -> tuple[Var, ...]:
        """The last loops, as many as read one unbroken run of ``left``."""
        count, length = 0, 1
        for loop in reversed(self.loops):
            if self.left.offset.stride(loop) != length:
                break
            count, length = count + 1, length * loop.extent
        return self.loops[len(self.loops) - count :]

    @property
    def epilogue(self) -> int:
        """The operations that each result takes after its sum, and its store."""
        whole, inside = (
            len(usual_operations(e)) for e in (self.stage.value, self.total)
        )
        return whole - inside + 2

    @property
    def constant(self) -> bool:
        return self.right.buffer.space == "constant"

    def swapped(self) -> Product:
        loops = by_stride(self.loops, self.right)
        return replace(self, left=self.right, right=self.left, loops=loops)


def _is_linear(index: Index, variables: Iterable[Var]) -> bool:
    return all(index.stride(var) is not None for var in variables)


def _is_plain(e: Expr, variables: Iterable[Var]) -> bool:
    return (
        e.op == "load"
        and not (e.args or e.detail.guards)
        and _is_linear(e.detail.offset, variables)
    )


def _factor(e: Expr, variables: Sequence[Var]) -> Access | None:
    if e.op == "literal":
        return Access(
            Buffer("constant", (1,), e.dtype, np.array([e.detail])), (Index(),)
        )
    if e.op == "cast":
        source = e.args[0].dtype
        if source == FLOAT16 or (e.dtype == INT32 and source.kind in "iu"):
            e = e.args[0]
    return e.detail if _is_plain(e, variables) else None


def _multiplier(
    left: Access, right: Access, offered: Sequence[Multiplier]
) -> Multiplier | None:
    if left.buffer.dtype == FLOAT32:
        return FLOATS if right.buffer.dtype == FLOAT32 else None
    if left.buffer.dtype == FLOAT16:
        stored = right.buffer
        fits = stored.dtype == FLOAT16 or (
            stored.space == "constant" and fits_halves(stored.detail)
        )
        return HALVES if HALVES in offered and fits else None
    if left.buffer.space != "scratch":  # Integers are read a little past their end.
        return None
    for multiplier in (each for each in offered if each.left == left.buffer.dtype):
        if right.buffer.space == "constant":  # It may be cut into two parts.
            values, most = right.buffer.detail, np.iinfo(multiplier.right).max
            fits = -2 * most - 2 <= values.min() and values.max() <= 3 * most
        else:
            fits = right.buffer.dtype == multiplier.right
        if fits:
            return multiplier
    return None


def _as_product(stage: Stage, e: Expr, offered: Sequence[Multiplier]) -> Product | None:
    (op, loops), (term,) = e.detail, e.args
    if op != "add" or e.dtype not in (FLOAT32, INT32):
        return None
    if term.op == "mul":
        factors = term.args
    elif e.dtype == INT32:
        factors = term, Expr("literal", INT32, detail=np.int32(1))
    else:
        return None
    left, right = (_factor(factor, (*stage.axes, *loops)) for factor in factors)
    if not (left and right):
        return None
    if left.buffer.space == "constant":
        left, right = right, left
    everything = {*stage.axes, *loops}
    if right.buffer.space == "constant":
        if right.offset.variables - everything or left.buffer.space == "constant":
            return None
    elif all(everything <= side.offset.variables for side in (left, right)):
        return None
    multiplier = _multiplier(left, right, offered)
    return multiplier and Product(
        stage, e, left, right, multiplier, by_stride(loops, left)
    )


def found(stage: Stage, offered: Sequence[Multiplier]) -> Product | None:
    """Return the deepest product in a normalized stage, if it has any."""
    if not _is_linear(stage.target.offset, stage.axes):
        return None
    stage = replace(stage, axes=by_stride(stage.axes, stage.target))
    products = (_as_product(stage, e, offered) for e in stage.value.parts("reduce"))
    picks = {
        e
        for load in stage.value.parts("load")
        for arg in load.args
        for e in arg.parts()
    }
    usable = [p for p in products if p and p.total not in picks]
    return max(usable, key=lambda product: product.depth, default=None)


def outlined(product: Product) -> tuple[list[Stage], Product]:
    """Give stages of their own to those parts of the epilogue that no tile can take."""
    stage, total = product.stage, product.total
    stages: list[Stage] = []
    done: dict[Expr, Expr] = {total: total}

    def is_awkward(e: Expr) -> bool:
        if e.op == "load":
            return not _is_plain(e, stage.axes)
        return e.op in ("reduce", "position", "within")

    def visit(e: Expr) -> Expr:
        if e not in done:
            parts = e.parts()
            if total in parts:
                done[e] = replace(e, args=tuple(map(visit, e.args)))
            elif any(map(is_awkward, parts)):
                buffer = Buffer("scratch", tuple(a.extent for a in stage.axes), e.dtype)
                kept = Access(buffer, tuple(a.index for a in stage.axes)).flattened()
                stages.append(Stage(stage.axes, kept, e))
                done[e] = Expr("load", e.dtype, detail=kept)
            else:
                done[e] = e
        return done[e]

    return stages, replace(product, stage=replace(stage, value=visit(stage.value)))


def with_sum(
    product: Product,
    values: Mapping[Var, Index],
    left: Access,
    right: Access,
    loops: tuple[Var, ...],
) -> Stage:
    """Return the product's stage in terms of other axes, with another sum."""
    dtype = product.total.dtype
    loads = (Expr("load", a.buffer.dtype, detail=a.flattened()) for a in (left, right))
    total = Expr("reduce", dtype, (Expr("mul", dtype, tuple(loads)),), ("add", loops))
    hole = Expr("literal", dtype)
    value = product.stage.value.rewritten(lambda e: hole if e is product.total else e)
    stage = replace(product.stage, value=value).substitute(values, ())
    return replace(
        stage, value=stage.value.rewritten(lambda e: total if e is hole else e)
    )
