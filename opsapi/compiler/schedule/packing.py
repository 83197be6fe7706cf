"""A product's right operand, in the order in which its tiles read it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from opsapi.arrays import DType, is_float, limits
from opsapi.compiler.index import Var
from opsapi.compiler.schedule.ir import (
    Access,
    Buffer,
    Expr,
    Guard,
    Stage,
    literal,
    select,
    within,
)


class Table(NamedTuple):
    """The axes of a packed operand, outermost first."""

    blocks: Sequence[Var]
    loops: Sequence[Var]
    columns: Sequence[Var]
    term: Var

    @property
    def axes(self) -> list[Var]:
        return [*self.blocks, *self.loops, *self.columns, self.term]

    def filling(self, source: Access, real: Guard, across: int, dtype: DType) -> Stage:
        """Return the stage that packs, with room for whole vectors ``across`` columns.

        Terms that are not ``real`` are zero.
        """
        shape = [axis.extent for axis in self.axes]
        shape[-2] += -shape[-2] % across
        table = Buffer("scratch", tuple(shape), dtype)
        load = Expr("load", source.buffer.dtype, detail=source)
        return Stage(
            tuple(axis for axis in self.axes if axis.extent > 1),
            Access(table, tuple(axis.index for axis in self.axes)),
            select(within(real), load, literal(0, load.dtype)),
        )

    def filled(self, copy: Stage) -> tuple[Access, Var]:
        """Pack a constant now. Return it, and a loop over parts that add up to it."""
        extents, (source,) = [axis.extent for axis in self.axes], copy.loads
        grid = dict(zip(self.axes, np.indices(extents, sparse=True), strict=True))
        values = source.buffer.detail.ravel()[source.offset.evaluate(grid)]
        for test in copy.value.parts("within"):
            values = values * (test.detail.value.evaluate(grid) < test.detail.extent)
        table, indices, at = copy.target.buffer, copy.target.indices, len(self.blocks)
        parts = _parts(np.broadcast_to(values, extents), table.dtype)
        packed = np.zeros(
            (*table.shape[:at], len(parts), *table.shape[at:]), table.dtype
        )
        packed[..., : extents[-2], :] = np.stack(parts, at)
        buffer = Buffer("constant", packed.shape, packed.dtype, packed)
        part = Var("part", len(parts))
        return Access(buffer, (*indices[:at], part.index, *indices[at:])), part


def _parts(values: Any, dtype: DType) -> list[Any]:
    """Cut integers into as many as it takes for each to fit a type."""
    if is_float(dtype):
        return [values]
    first = np.clip(values, *limits(dtype))
    rest = values - first
    return [first.astype(dtype), *(_parts(rest, dtype) if rest.any() else ())]
