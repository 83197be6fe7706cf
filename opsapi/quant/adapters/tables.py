"""The adapters that evaluate a function on every code, and look its results up."""

from __future__ import annotations

import math
from functools import cache, partial

import numpy as np

from opsapi.arrays import (
    INT32,
    TRACED,
    Array,
    DType,
    Resident,
    Shape,
    astype,
    dtype_of,
    in_pieces,
    is_integer,
    library,
    lookup,
    namespace,
    quietly,
)
from opsapi.errors import ArgumentError
from opsapi.quant import tap
from opsapi.quant.adapters.common import Function
from opsapi.quant.tensors import Infos, TensorInfo

__all__ = ["by_channel", "by_pairs", "fits_table", "tabulated"]

_MOST_ENTRIES = 2**24
_MANY = 2**14
"""From so many values on, an eager backend is quicker by a table."""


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
    codes = _every_code(x.dtype)
    (values,) = function(codes.reshape(-1, *(1,) * len(rows)))
    values = np.broadcast_to(values, (codes.size, *rows))
    table = Resident(np.moveaxis(values, 0, -1).ravel())
    starts = _starts(rows, codes.size)
    return lambda codes: (_look_up(table.beside(codes), codes, starts),)


def by_channel(
    function: Function, inputs: Infos, outputs: Infos, *, channels: Shape
) -> Function:
    """Speed up an elementwise function of many bytes, on the eager backends.

    Its other inputs broadcast against the first in the shape ``channels``. Each call
    evaluates it on 256 codes for each channel, along axis 0, and then looks up.
    """
    (x, *_), (output,) = inputs, outputs
    rows = np.broadcast_shapes(channels, _rows([x], outputs), (1,) * len(x.shape))
    enough = math.prod(x.shape) >= max(_MANY, 4 * 256 * math.prod(rows))
    if not (_is_byte(x) and enough and rows[0] == 1 and x.shape == output.shape):
        return function
    every = _every_code(x.dtype).reshape(256, *(1,) * (len(rows) - 1))
    probe, starts = Resident(np.tile(every, rows)), _starts(rows, 256)

    def run(codes: Array, *others: Array) -> tuple[Array]:
        xp, (values,) = namespace(codes), function(probe.beside(codes), *others)
        table = xp.reshape(xp.moveaxis(values, 0, -1), (-1,))
        return (_look_up(table, codes, starts),)

    return _eagerly(run, function)


def by_pairs(function: Function, inputs: Infos, outputs: Infos) -> Function:
    """Speed up an elementwise function of two tensors of bytes, on the eager backends.

    The first call evaluates it on all 65,536 pairs, on the host.
    """
    one_scale = all(t.axis is None for t in (*inputs, *outputs))
    enough = math.prod(outputs[0].shape) >= _MANY
    if not (all(map(_is_byte, inputs)) and one_scale and enough):
        return function

    @cache
    @quietly
    def table() -> Resident:
        a, b = (_every_code(x.dtype) for x in inputs)
        return Resident(function(a[:, None], b)[0].ravel())

    def pick(a: Array, b: Array) -> Array:
        first, second = (astype(_place(x), INT32) for x in (a, b))
        return lookup(table().beside(a), first * 256 + second)

    return _eagerly(lambda a, b: (in_pieces(pick, a, b),), function)


def _eagerly(shortcut: Function, function: Function) -> Function:
    """The compiler makes tables of its own, and a recording shows each inner value."""
    if tap.listener():
        return function
    return lambda *xs: (function if library(*xs) == TRACED else shortcut)(*xs)


def _is_byte(x: TensorInfo) -> bool:
    return x.quantized and x.dtype.itemsize == 1


def _rows(inputs: Infos, outputs: Infos) -> Shape:
    return np.broadcast_shapes(*(t.coding().scale.shape for t in (*inputs, *outputs)))


def _every_code(dtype: DType) -> Array:
    """List the codes of a type, each at its `_place`."""
    return np.arange(256**dtype.itemsize, dtype=f"u{dtype.itemsize}").view(dtype)


def _place(codes: Array) -> Array:
    """Read the bits of codes as a number from 0."""
    if dtype_of(codes).itemsize == 1:
        return astype(codes, np.dtype("uint8"))
    return astype(codes, INT32) & 0xFFFF


def _starts(rows: Shape, length: int) -> Resident | None:
    """Return where each row of a table starts, if it has rows."""
    numbers = np.arange(math.prod(rows), dtype=INT32).reshape(rows)
    return Resident(numbers * length) if rows else None


def _look_up(table: Array, codes: Array, starts: Resident | None) -> Array:
    if starts is None:
        return lookup(table, _place(codes))
    return in_pieces(partial(_in_rows, table), codes, starts.beside(codes))


def _in_rows(table: Array, codes: Array, starts: Array) -> Array:
    return lookup(table, astype(_place(codes), INT32) + starts)
