"""Stages that write at positions which come from data."""

from __future__ import annotations

import math

from opsapi.compiler.index import Var
from opsapi.compiler.schedule.ir import Lane, Stage, Tile


def in_order(stage: Stage, vector_bytes: int) -> tuple[Var, Var, Tile]:
    """Return a scatter's loop over updates, its loop over vectors, and one vector.

    Updates may meet, so they run in order. Vectors must not overlap, since each is
    read and written back.
    """
    named = {axis.name[-1]: axis for axis in stage.axes}
    update, column = (named.get(k, Var(k, 1)) for k in "01")
    lanes = math.gcd(column.extent, vector_bytes // stage.value.dtype.itemsize)
    vector = Var("vector", column.extent // lanes)
    values = {column: vector.index * lanes + Lane("lane", lanes).index}
    return update, vector, Tile((stage.substitute(values, ()),))
