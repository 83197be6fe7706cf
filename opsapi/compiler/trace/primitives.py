"""The primitives of `opsapi.arrays`, each recorded as one node."""

from __future__ import annotations

from collections.abc import Sequence

from opsapi import arrays
from opsapi.arrays import (
    INT32,
    INT64,
    TRACED,
    DType,
    Ties,
    limits,
    special,
    working_type,
)
from opsapi.arrays.bits import reinterpret
from opsapi.arrays.scaling import Scaling, scaled
from opsapi.compiler import graph
from opsapi.compiler.graph import own_indices
from opsapi.compiler.trace.array import Tracer, bitcast, lift
from opsapi.compiler.trace.creation import asarray
from opsapi.compiler.trace.elementwise import cast, clip
from opsapi.compiler.trace.exponential import polynomial
from opsapi.compiler.trace.indexing import take
from opsapi.compiler.trace.manipulation import broadcast_to, reshape
from opsapi.compiler.trace.reductions import contract


@arrays.pad.on(TRACED)
def _pad(x: Tracer, /, *, widths: Sequence[tuple[int, int]], fill: float = 0) -> Tracer:
    shape = tuple(n + sum(ends) for n, ends in zip(x.shape, widths, strict=True))
    indices = [i - ends[0] for i, ends in zip(own_indices(shape), widths, strict=True)]
    return Tracer(graph.pad(x.node, shape, indices, lift(fill, x.dtype)))


@arrays.windows.on(TRACED)
def _windows(x: Tracer, /, *, axis: int, size: int, step: int = 1) -> Tracer:
    shape = [*x.shape, size]
    axis %= x.ndim
    shape[axis] = (shape[axis] - size) // step + 1
    *indices, tap = own_indices(tuple(shape))
    indices[axis] = indices[axis] * step + tap
    return Tracer(graph.view(x.node, tuple(shape), indices))


@arrays.to_integer.on(TRACED)
def _to_integer(x: Tracer, offset: Tracer, /, *, dtype: DType, ties: Ties) -> Tracer:
    if dtype.itemsize > 1:
        return arrays.to_integer.portable(x, offset, dtype=dtype, ties=ties)
    return Tracer(
        graph.pointwise(f"to_integer_{ties}", lift(x), lift(offset), dtype=dtype)
    )


@arrays.dot.on(TRACED)
def _dot(a: Tracer, b: Tracer, /, *, axes: tuple[int, ...], dtype: DType) -> Tracer:
    return contract(cast(a, dtype), cast(b, dtype), axes)


@scaled.on(TRACED)
def _scaled(x: Tracer, /, *, by: Scaling) -> Tracer:
    line = (graph.constant(part, INT64) for part in (*by.parts, 0, *limits(INT32)))
    return Tracer(graph.pointwise("scale", lift(x), *line, dtype=INT32))


@arrays.lookup.on(TRACED)
def _lookup(table: Tracer, picks: Tracer, /) -> Tracer:
    values, positions = lift(table), Tracer(lift(picks))
    positions = clip(positions, 0, values.size - 1)  # Ranges mostly remove this.
    if values.op == "constant" and positions.size:
        return Tracer(graph.lookup(values, positions.node))
    return take(Tracer(values), positions, axis=0)


@arrays.scatter.on(TRACED)
def _scatter(x: Tracer, rows: Tracer, updates: Tracer, /, *, combine: str) -> Tracer:
    x, rows = asarray(x), reshape(asarray(rows), (-1, 1))
    if not (x.size and rows.size):
        return asarray(x, copy=True)
    op = None if combine == "update" else combine
    dtype = x.dtype if op is None else working_type(x.dtype)
    wanted = (rows >= 0) & (rows < len(x))
    picks = cast(clip(rows, 0, len(x) - 1), INT64)
    values = broadcast_to(cast(updates, dtype), (len(rows), x.shape[1]))
    args = lift(x, dtype), picks.node, wanted.node, values.node
    return cast(Tracer(graph.Node("scatter", x.shape, dtype, args, op)), x.dtype)


@special.horner.on(TRACED)
def _horner(x: Tracer, /, *, coefficients: Sequence[float]) -> Tracer:
    return polynomial(x, coefficients[::-1])


@reinterpret.on(TRACED)
def _reinterpret(x: Tracer, /, *, dtype: DType) -> Tracer:
    return x if x.dtype == dtype else bitcast(x, dtype)
