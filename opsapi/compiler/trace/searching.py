"""The standard's functions that look for values among others."""

from __future__ import annotations

from typing import Any

import numpy as np

from opsapi.arrays import INT32, INT64, checks
from opsapi.compiler.trace import reductions
from opsapi.compiler.trace.array import Tracer
from opsapi.compiler.trace.creation import asarray, zeros_like
from opsapi.compiler.trace.elementwise import cast, isnan, minimum, where
from opsapi.compiler.trace.indexing import take
from opsapi.compiler.trace.manipulation import expand_dims, reshape
from opsapi.errors import ArgumentError

_FEW = 64
"""Up to so many values, comparing with each is faster than bisecting."""


def searchsorted(
    x1: Any, x2: Any, /, *, side: str = "left", sorter: Any = None
) -> Tracer:
    checks.choice("side", side, ("left", "right"))
    values, probes = asarray(x1), asarray(x2)
    if values.ndim != 1:
        raise ArgumentError(f"cannot search an array of shape {values.shape}")

    def precedes(value: Tracer, probe: Tracer) -> Tracer:
        if side == "left":  # NaN sorts last.
            return (value < probe) | (isnan(probe) & ~isnan(value))
        return (value <= probe) | isnan(probe)

    if (length := values.size) <= _FEW:
        earlier = precedes(values, expand_dims(probes, -1))
        return reductions.count_nonzero(earlier, axis=-1)
    values = values if sorter is None else take(values, sorter)
    count = zeros_like(probes, dtype=INT32 if length < 2**30 else INT64)
    for bit in reversed(range(length.bit_length())):
        more = minimum(count + 2**bit, length)
        count = where(precedes(take(values, more - 1), probes), more, count)
    return cast(count, INT64)


def isin(x1: Any, x2: Any, /, *, invert: bool = False) -> Tracer:
    probes, values = asarray(x1), reshape(asarray(x2), -1)
    if values.size > _FEW and values.node.op == "constant":
        values = asarray(np.unique(values.known()))
        nearest = minimum(searchsorted(values, probes), values.size - 1)
        return (take(values, nearest) == probes) != invert
    return reductions.any(expand_dims(probes, -1) == values, axis=-1) != invert
