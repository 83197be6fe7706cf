"""Writing at positions that come from data, in one order on every device.

No library promises an order for updates that meet, except NumPy. Elsewhere a stable
sort brings the updates of each row together, as a *run*, which is then folded.
"""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable
from functools import cache
from typing import Any, Literal, TypeAlias

import numpy as np

from opsapi.arrays.dtypes import INT64, dtype_of, is_float, working_type
from opsapi.arrays.libraries import Array, astype, count_up, library, namespace
from opsapi.arrays.loops import Arrays, scan
from opsapi.arrays.places import HOST, move, place_of
from opsapi.arrays.primitives import Primitive, clamp

Combine: TypeAlias = Literal["update", "add", "sub", "mul", "max", "min"]

_NAMES = {
    "add": "add",
    "sub": "subtract",
    "mul": "multiply",
    "max": "maximum",
    "min": "minimum",
}


@Primitive
def scatter(x: Array, rows: Array, updates: Array, /, *, combine: Combine) -> Array:
    """Combine ``updates[k]`` into row ``rows[k]`` of a copy of the matrix ``x``.

    That goes in order of ``k``, so the last update wins, and float sums are the same
    everywhere. A row outside of the matrix is passed over.
    """
    place, dtype = place_of(x), dtype_of(x)
    x, updates = (astype(each, working_type(dtype)) for each in (x, updates))
    learns = any(getattr(each, "requires_grad", False) for each in (x, updates))
    if (place.on_host and not learns) or 0 in (*x.shape, *rows.shape):
        arrays = (move(each, HOST) for each in (x, rows, updates))
        return astype(move(_one_by_one(*arrays, combine=combine), place), dtype)
    return astype(by_sorting(x, rows, updates, combine), dtype)


def _one_by_one(x: Array, rows: Array, updates: Array, *, combine: Combine) -> Array:
    result, inside = np.array(x, order="C"), (rows >= 0) & (rows < len(x))
    if not inside.all():
        rows, updates = rows[inside], updates[inside]
    if combine == "update":
        result[rows] = updates
        return result
    # `at` is several times as fast on a vector.
    cells = astype(rows, INT64)[:, None] * x.shape[1] + np.arange(x.shape[1])
    getattr(np, _NAMES[combine]).at(result.ravel(), cells.ravel(), updates.ravel())
    return result


def by_sorting(x: Array, rows: Array, updates: Array, combine: Combine) -> Array:
    """Compute `scatter` on the arrays' own device, without waiting for it."""
    xp = namespace(x, rows, updates)
    order = xp.argsort(rows, stable=True)
    rows, values = xp.take(rows, order), xp.take(updates, order, axis=0)
    # The run of row r is values[edges[r] : edges[r + 1]].
    numbers = astype(count_up(x.shape[0] + 1, beside=rows), dtype_of(rows))
    edges = xp.searchsorted(rows, numbers)
    if combine == "update":
        new = _last_of_runs(values, edges)
    else:
        if combine == "sub":
            values, combine = -values, "add"
        function = getattr(xp, _NAMES[combine])
        old = xp.take(x, clamp(rows, 0, x.shape[0] - 1), axis=0)
        first = xp.concat([rows[:1] == rows[:1], rows[1:] != rows[:-1]])[:, None]
        values = xp.where(first, function(old, values), values)
        if combine in ("add", "mul") and is_float(dtype_of(x)):
            new = _in_order(values, first, edges, combine=combine)
        else:
            new = _last_of_runs(_by_doubling(function, values, rows), edges)
    return xp.where((edges[1:] > edges[:-1])[:, None], new, x)


def _last_of_runs(values: Array, edges: Array) -> Array:
    lasts = clamp(edges[1:] - 1, 0, values.shape[0] - 1)
    return namespace(values).take(values, lasts, axis=0)


def _by_doubling(function: Callable[..., Array], values: Array, rows: Array) -> Array:
    """Fold each value with all before it in its run, by an associative function."""
    xp, reach = namespace(values), 1
    while reach < values.shape[0]:
        earlier, later = values[:-reach, :], values[reach:, :]
        same = (rows[:-reach] == rows[reach:])[:, None]
        folded = xp.where(same, function(earlier, later), later)
        values, reach = xp.concat([values[:reach, :], folded]), 2 * reach
    return values


@Primitive
def _in_order(values: Array, first: Array, edges: Array, /, *, combine: str) -> Array:
    """Add or multiply each run from its first value on. An empty one gives anything."""
    xp, function = namespace(values), getattr(operator, combine)

    def step(state: Arrays, now: Arrays) -> tuple[Arrays, Arrays]:
        total = xp.where(now[1], now[0], function(state[0], now[0]))
        return (total,), (total,)

    loop = sys.modules["jax"].lax.scan if library(values) == "jax" else scan
    _, (totals,) = loop(step, (values[0, :],), (values, first))
    return _last_of_runs(totals, edges)


@_in_order.on("torch")
def _in_segments(values: Array, _: Array, edges: Array, /, *, combine: str) -> Array:
    # Of a matrix, each total is one loop over its segment, on a GPU too.
    name, identity = ("sum", -0.0) if combine == "add" else ("prod", 1.0)
    return sys.modules["torch"].segment_reduce(
        values, name, offsets=edges, unsafe=True, initial=identity
    )


@_in_order.on("cupy")
def _in_threads(values: Array, _: Array, edges: Array, /, *, combine: str) -> Array:
    width = values.shape[1]
    columns = astype(count_up(width, beside=values), INT64)
    return _kernel(combine)(values, edges[:-1, None], edges[1:, None], columns, width)


@cache
def _kernel(combine: str) -> Any:
    sign, identity = ("+", "-0.0") if combine == "add" else ("*", "1.0")
    return sys.modules["cupy"].ElementwiseKernel(
        "raw T values, int64 start, int64 stop, int64 column, int64 width",
        "T total",
        f"""
        T folded = {identity};
        for (ptrdiff_t k = start; k < stop; k++)
            folded {sign}= values[k * width + column];
        total = folded;
        """,
        f"opsapi_fold_{combine}",
    )
