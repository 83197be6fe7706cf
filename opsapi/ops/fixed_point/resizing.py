"""How LiteRT and XNNPACK resize images of codes."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence

import numpy as np

from opsapi.arrays import (
    FLOAT32,
    INT32,
    INT64,
    Array,
    DType,
    Resident,
    astype,
    namespace,
)
from opsapi.ops.resizing import Line, in_turn
from opsapi.quant import rounding_shift
from opsapi.quant.rules import Map


def by_positions(lines: Sequence[Line], dtype: DType) -> Map:
    """Follow `FixedPointPositions`."""

    def positions(line: Line) -> Array:
        cells, samples = line.ratio
        step = (1024 * cells + samples // 2) // samples
        return np.arange(line.size) * step + (step // 2 - 512) * line.half_pixel_centers

    blend = _weighing(lines, positions, 10, dtype)
    return lambda codes: astype(rounding_shift(blend(codes), 20), dtype)


def by_weights(lines: Sequence[Line], dtype: DType) -> Map:
    """Follow `FixedPointWeights`."""

    def positions(line: Line) -> Array:
        start = (0.5 * line.step() - 0.5) * line.half_pixel_centers
        at = np.arange(line.size, dtype=FLOAT32) * line.step() + start
        return np.rint(at * 2048).astype(INT64)

    blend = _weighing(lines, positions, 11, dtype)
    return lambda codes: astype((blend(codes) + 2**21) >> 22, dtype)


def by_corners(lines: Sequence[Line], dtype: DType) -> Map:
    """Follow `FloatCorners`."""
    rows, columns = map(_neighbours, lines)

    def run(codes: Array) -> Array:
        terms = (
            astype(row(column(codes)), FLOAT32)
            * tall.beside(codes)
            * wide.beside(codes)
            for column, wide in columns
            for row, tall in rows
        )
        total = functools.reduce(operator.add, terms) + 0.5
        return astype(astype(namespace(codes).floor(total), INT32), dtype)

    return run


def stepped_cells(line: Line) -> Array:
    """Return the cells that `FixedPointStep` takes."""
    if line.align_corners or line.half_pixel_centers or not line.size:
        return line.nearest()
    return np.arange(line.size) * ((line.length << 16) // line.size + 1) >> 16


def _weighing(
    lines: Sequence[Line], positions: Callable[[Line], Array], bits: int, dtype: DType
) -> Map:
    """Interpolate exactly, at positions that have so many fractional ``bits``."""

    def blending(line: Line, wide: DType) -> Map:
        at = np.clip(positions(line), 0, (line.length - 1) << bits)
        low, high = line.picker(at >> bits), line.picker(-(-at >> bits))
        share = line.spread((at % 2**bits).astype(wide))

        def blend(x: Array) -> Array:
            first, second = astype(low(x), wide), astype(high(x), wide)
            return first * 2**bits + (second - first) * share.beside(x)

        return blend

    rows, columns = lines
    widest = INT32 if dtype.itemsize == 1 else INT64
    return in_turn([blending(rows, widest), blending(columns, INT32)])


def _neighbours(line: Line) -> list[tuple[Map, Resident]]:
    """Return the picker and the weights of the cell before, and of the one after."""
    at = line.positions()
    cells = np.maximum(np.floor(at), 0)
    return [
        (line.picker(cells), line.spread(1 - (at - cells))),
        (line.picker(np.ceil(at)), line.spread(at - cells)),
    ]
