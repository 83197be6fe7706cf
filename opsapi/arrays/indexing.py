"""Reading and writing at positions that come from data."""

from __future__ import annotations

from typing import Any, Literal, TypeAlias

import numpy as np

from opsapi.arrays.dtypes import INT32, INT64, working_type
from opsapi.arrays.libraries import Array, astype, library, namespace
from opsapi.arrays.places import HOST, move, place_of
from opsapi.arrays.primitives import Primitive

Combine: TypeAlias = Literal["update", "add", "sub", "mul", "max", "min"]

_UFUNCS: dict[str, Any] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
}


@Primitive
def lookup(table: Array, picks: Array, /) -> Array:
    """Index a vector by integers of any shape and type, which are in range."""
    xp = namespace(table, picks)
    flat = astype(
        xp.reshape(picks, (-1,)), INT64 if library(picks) == "torch" else INT32
    )
    return xp.reshape(xp.take(table, flat, axis=0), tuple(picks.shape))


@lookup.on("numpy")
def _lookup_without_checks(table: Array, picks: Array, /) -> Array:
    return np.take(table, picks, mode="clip")


@Primitive
def scatter(x: Array, rows: Array, updates: Array, /, *, combine: Combine) -> Array:
    """Combine ``updates[k]`` into row ``rows[k]`` of a copy of the matrix ``x``.

    That goes in order of ``k``, so the last update wins, and float sums are the same
    everywhere. A row outside of the matrix is passed over.
    """
    # No library but NumPy promises an order, so the others come to the host.
    result, (picks, values) = (
        np.array(move(x, HOST)),
        (move(a, HOST) for a in (rows, updates)),
    )
    inside = (picks >= 0) & (picks < len(result))
    if combine == "update":
        result[picks[inside]] = values[inside]
    else:
        wide = astype(result, working_type(result.dtype))
        _UFUNCS[combine].at(wide, picks[inside], astype(values[inside], wide.dtype))
        result = astype(wide, result.dtype)
    return move(result, place_of(x))
