"""Resizing."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from opsapi.arrays import (
    FLOAT32,
    INT32,
    Array,
    DType,
    Resident,
    Shape,
    astype,
    checks,
    dtype_of,
    namespace,
    nearest,
    working_type,
)
from opsapi.errors import ArgumentError
from opsapi.ops.common import Layout, along, operator, reals
from opsapi.ops.windowing import spatial_axes
from opsapi.quant.rules import Map

__all__ = ["resize"]

Method: TypeAlias = Literal["bilinear", "nearest"]
METHODS = ("bilinear", "nearest")


@operator
def resize(
    x: Array,
    /,
    *,
    size: Sequence[int],
    method: Method,
    align_corners: bool = False,
    half_pixel_centers: bool | None = None,
    layout: Layout,
) -> Array:
    """Resample the spatial axes, of which there may be any number, to ``size``.

    From ``n`` cells to ``m``, output ``i`` lies at ``p = i * n / m`` in the input, or
    at ``(i + 1/2) * n / m - 1/2`` with ``half_pixel_centers``, or at
    ``i * (n - 1) / (m - 1)`` with ``align_corners``. Libraries disagree, so unless the
    corners are aligned, ``half_pixel_centers`` needs a choice. Positions are worked
    out in float32, as runtimes do, or for float64 values in float64.

    "bilinear" weighs the two neighbours of ``p``, from the last axis to the first.
    The edges repeat, and nothing is smoothed before shrinking. "nearest" takes the
    cell ``floor(p)``, or ``floor(p + 1/2)`` with either flag, and works on any type.
    """
    half = centered(method, align_corners, half_pixel_centers)
    lines = lines_of(tuple(x.shape), size, align_corners, half, layout)
    if method == "nearest":
        return picking(lines, Line.nearest)(x)
    return interpolating(lines, working_type(dtype_of(x)))(x)


def centered(method: Method, align_corners: bool, half_pixel: bool | None) -> bool:
    """Check the way of sampling, and settle ``half_pixel_centers``."""
    checks.choice("method", method, METHODS)
    if half_pixel is None and not align_corners:
        raise ArgumentError(
            "say where the samples lie: half_pixel_centers=True as in torch, ONNX and "
            "TensorFlow 2, half_pixel_centers=False as in TensorFlow 1, or "
            "align_corners=True"
        )
    half = half_pixel is not None and checks.flag("half_pixel_centers", half_pixel)
    if checks.flag("align_corners", align_corners) and half and method == "bilinear":
        raise ArgumentError("give align_corners or half_pixel_centers, but not both")
    return half


@dataclass(frozen=True)
class Line:
    """One axis of a tensor of some ``rank``, from ``length`` cells to ``size``."""

    axis: int
    rank: int
    length: int
    size: int
    align_corners: bool
    half_pixel_centers: bool

    @property
    def ratio(self) -> tuple[int, int]:
        """The distance between samples, as a numerator and a denominator."""
        less = self.align_corners and self.size > 1
        return self.length - less, max(self.size - less, 1)

    def step(self, real: DType = FLOAT32) -> Array:
        return np.divide(*np.array(self.ratio, real))

    def positions(self, real: DType = FLOAT32) -> Array:
        """Return where the samples lie. Those near the ends may be outside."""
        return self._from_edge(real) - 0.5 * self.half_pixel_centers

    def nearest(self) -> Array:
        """Return the cell that each sample takes, which may be past the last."""
        at = self._from_edge(FLOAT32)
        return nearest(at, ties="away") if self.align_corners else np.floor(at)

    def picker(self, cells: Array) -> Map:
        """Return the function that takes these cells, each kept inside the axis."""
        picks = np.clip(cells, 0, self.length - 1).astype(INT32)
        times = self.size // max(self.length, 1)
        if times > 1 and np.array_equal(picks, np.arange(self.length).repeat(times)):
            return lambda x: namespace(x).repeat(x, times, axis=self.axis)
        steps = np.unique(np.diff(picks))
        if steps.size == 1 and steps[0] > 0:
            span = slice(int(picks[0]), int(picks[-1]) + 1, int(steps[0]))
            return lambda x: x[(*(slice(None),) * self.axis, span, ...)]
        resident = Resident(picks)
        return lambda x: namespace(x).take(x, resident.beside(x), axis=self.axis)

    def spread(self, values: Array) -> Resident:
        """Make a value for each sample broadcast against the result."""
        values = values[:1] if np.all(values == values[:1]) else values
        return Resident(np.reshape(values, along(values.size, self.axis, self.rank)))

    def _from_edge(self, real: DType) -> Array:
        samples = np.arange(self.size, dtype=real) + 0.5 * self.half_pixel_centers
        return samples * self.step(real)


def lines_of(
    shape: Shape, size: Sequence[int], corners: bool, half: bool, layout: Layout
) -> tuple[Line, ...]:
    sizes = checks.integers("size", size, least=0)
    if not sizes:
        raise ArgumentError("size is empty; give a length for each spatial axis")
    pairs = list(zip(spatial_axes(shape, len(sizes), layout), sizes, strict=True))
    if any(n and not shape[axis] for axis, n in pairs):
        raise ArgumentError(f"shape {shape} has no values to resize to {sizes}")
    return tuple(Line(k, len(shape), shape[k], n, corners, half) for k, n in pairs)


def in_turn(maps: Sequence[Map]) -> Map:
    """Apply a map for each axis, from the last axis to the first."""

    def run(x: Array) -> Array:
        for each in reversed(maps):
            x = each(x)
        return x

    return run


def picking(lines: Sequence[Line], cells: Callable[[Line], Array]) -> Map:
    return in_turn([line.picker(cells(line)) for line in lines])


def interpolating(lines: Sequence[Line], real: DType) -> Map:
    """Return the linear interpolation of floats that compute in ``real``."""
    blend = in_turn([_blending(line, line.positions(real)) for line in lines])
    return lambda x: astype(blend(*reals(x)), dtype_of(x))


def _blending(line: Line, at: Array) -> Map:
    cells = np.floor(at)
    low, high, share = line.picker(cells), line.picker(np.ceil(at)), at - cells
    if not np.any(share):
        return low
    near, far = line.spread(1 - share), line.spread(share)
    return lambda x: far.beside(x) * high(x) + near.beside(x) * low(x)
