"""The primitives of `opsapi.arrays`, each recorded as one node."""

from __future__ import annotations

from collections.abc import Sequence

from opsapi import arrays
from opsapi.arrays import TRACED, DType, Ties
from opsapi.compiler import graph
from opsapi.compiler.trace.array import Tracer, lift
from opsapi.compiler.trace.elementwise import cast
from opsapi.compiler.trace.manipulation import own_indices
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
