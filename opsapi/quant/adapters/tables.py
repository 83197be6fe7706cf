"""The adapter for functions of one narrow input."""

from __future__ import annotations

import math

import numpy as np

from opsapi.arrays import (
    INT32,
    Array,
    Resident,
    astype,
    is_integer,
    lookup,
    quietly,
)
from opsapi.errors import ArgumentError
from opsapi.quant.adapters.common import Function
from opsapi.quant.tensors import Infos

__all__ = ["fits_table", "tabulated"]

_MOST_ENTRIES = 2**24


def fits_table(inputs: Infos, outputs: Infos) -> bool:
    """Tell whether `tabulated` takes these tensors."""
    (x,) = inputs
    rows = math.prod(_rows(inputs, outputs))
    return is_integer(x.dtype) and rows * 256**x.dtype.itemsize <= _MOST_ENTRIES


@quietly
def tabulated(function: Function, inputs: Infos, outputs: Infos) -> Function:
    """Evaluate an elementwise function of stored values on every code, and look up.

    It runs once, on NumPy arrays, so its results are the same on every backend. With
    per-axis tensors the table has a row for each scale.
    """
    (x,), rows = inputs, _rows(inputs, outputs)
    if not fits_table(inputs, outputs):
        raise ArgumentError(
            f"works by a table of at most 2**24 entries, but {x} needs "
            f"{256**x.dtype.itemsize} for each of {math.prod(rows)} scales; use a "
            "narrower type, or Dequantize first"
        )
    count, bits = 256**x.dtype.itemsize, np.dtype(f"u{x.dtype.itemsize}")
    codes = np.arange(count, dtype=bits).view(x.dtype)
    (values,) = function(codes.reshape(count, *(1,) * len(rows)))
    table = Resident(
        np.moveaxis(np.broadcast_to(values, (count, *rows)), 0, -1).ravel()
    )
    starts = Resident(np.arange(math.prod(rows), dtype=INT32).reshape(rows) * count)

    def run(codes: Array) -> tuple[Array]:
        picks = astype(codes, bits) if count == 256 else astype(codes, INT32) & 0xFFFF
        if rows:
            picks = astype(picks, INT32) + starts.beside(codes)
        return (lookup(table.beside(codes), picks),)

    return run


def _rows(inputs: Infos, outputs: Infos) -> tuple[int, ...]:
    return np.broadcast_shapes(*(t.coding().scale.shape for t in (*inputs, *outputs)))
