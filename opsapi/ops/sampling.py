"""Operators that sample images at positions that come from data."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Sequence
from typing import Literal, TypeAlias, get_args

import numpy as np

from opsapi.arrays import (
    INT32,
    Array,
    Resident,
    astype,
    checks,
    clamp,
    divide,
    dtype_of,
    is_integer,
    namespace,
)
from opsapi.arrays.primitives import Primitive
from opsapi.errors import ArgumentError
from opsapi.ops.common import Layout, channel_axis, operator, positions, reals
from opsapi.ops.indexing import gather
from opsapi.ops.interpolation import Edge, Method, neighbours
from opsapi.ops.linear import batch_matmul
from opsapi.ops.products import biased
from opsapi.ops.reduction import reduce, widest_integer
from opsapi.ops.windowing import Padding, PerAxis, Sliding, per_axis

__all__ = ["deformable_conv", "grid_sample", "roi_align"]

GridPadding: TypeAlias = Literal["zeros", "border", "reflection"]
Pooling: TypeAlias = Literal["average", "max"]

MOST_SAMPLES = 256


@operator
def grid_sample(
    x: Array,
    grid: Array,
    /,
    *,
    method: Method = "linear",
    padding: GridPadding = "zeros",
    align_corners: bool,
    layout: Layout,
) -> Array:
    """Read images, of any number of axes, at the points of a grid, as torch does.

    ``grid`` is (batch, the result's spatial axes, coordinates), with the last image
    axis first: x and then y. -1 and 1 are the outer edges of the image, or with
    ``align_corners`` the centres of its outer cells. ``"nearest"`` rounds ties to even.
    """
    checks.choice("method", method, get_args(Method))
    checks.choice("padding", padding, get_args(GridPadding))
    (real, points), axis = reals(x, grid), channel_axis(tuple(x.shape), layout)
    xp, corners = namespace(real, points), checks.flag("align_corners", align_corners)
    images, count = xp.moveaxis(real, axis, 1), x.ndim - 2
    ends = tuple(grid.shape[:1]), tuple(grid.shape[-1:])
    if not count or grid.ndim != x.ndim or ends != ((x.shape[0],), (count,)):
        raise ArgumentError(
            f"the grid must be (batch, {count} spatial axes, {count}) for shape "
            f"{tuple(x.shape)} but got {tuple(grid.shape)}"
        )
    pairs = zip(xp.unstack(points + 1, axis=-1)[::-1], images.shape[2:], strict=True)
    at = [p / 2 * (n - 1) if corners else (p * n - 1) / 2 for p, n in pairs]
    mirror: Edge = "reflect" if corners else "symmetric"
    y = _read(images, at, method, mirror if padding == "reflection" else padding)
    return astype(xp.moveaxis(y, 1, axis), dtype_of(x))


def _read(images: Array, at: Sequence[Array], method: Method, edge: Edge) -> Array:
    """Interpolate images (B, C, ...) at points (B, ...), giving (B, C, ...)."""
    xp, lengths = namespace(images), tuple(images.shape[2:])
    cells = xp.reshape(images, (*images.shape[:2], math.prod(lengths)))
    terms = (
        gather(cells, flat, axis=2, batch_dims=1) * weight[:, None, ...]
        for flat, weight in neighbours(at, lengths, method, edge)
    )
    return functools.reduce(xp.add, terms)


@operator
def deformable_conv(
    x: Array,
    weights: Array,
    /,
    *,
    offsets: Array,
    bias: Array | None = None,
    mask: Array | None = None,
    stride: PerAxis = 1,
    dilation: PerAxis = 1,
    padding: Padding = "valid",
) -> Array:
    """Convolve, with each tap moved by ``offsets`` and multiplied by ``mask``.

    The layouts are torchvision's, with any number ``n`` of spatial axes: ``x`` is
    (B, C, ...), ``weights`` (O, C / groups, kernel...), ``offsets`` (B, G * taps * n,
    output...) and ``mask`` (B, G * taps, output...), for G groups of channels that
    move together. Between cells it interpolates linearly, and outside it reads zero.
    """
    real, kernel, moves, factors = reals(
        x, weights, offsets, 1.0 if mask is None else mask
    )
    xp, size = namespace(real, kernel, moves, factors), tuple(weights.shape[2:])
    sliding = Sliding.over(
        tuple(x.shape),
        size=size,
        stride=stride,
        dilation=dilation,
        padding=padding,
        layout="NCHW",
    )
    (batch, channels, *out), taps = sliding.shape, math.prod(size)
    groups, moving = _deformed_groups(sliding, weights, offsets, mask)
    moves = xp.reshape(moves, (batch * moving, taps, len(size), *out))
    at = [
        moves[:, :, k, ...] + Resident(start.astype(dtype_of(real))).beside(moves)
        for k, start in enumerate(_undeformed(sliding))
    ]
    images = xp.reshape(real, (batch * moving, channels // moving, *x.shape[2:]))
    columns = _read(images, at, "linear", "zeros")
    if mask is not None:
        columns = columns * xp.reshape(factors, (batch * moving, 1, taps, *out))
    depth, units = channels // groups * taps, weights.shape[0]
    y = batch_matmul(
        xp.reshape(kernel, (groups, units // groups, depth)),
        xp.reshape(columns, (batch, groups, depth, math.prod(out))),
    )
    return biased(xp.reshape(y, (batch, units, *out)), bias, 1, dtype_of(x))


def _deformed_groups(
    sliding: Sliding, weights: Array, offsets: Array, mask: Array | None
) -> tuple[int, int]:
    """Check the shapes, and count the groups of the weights and of the offsets."""
    (batch, channels, *out), (units, depth, *size) = sliding.shape, weights.shape
    taps, groups = math.prod(size), channels // max(depth, 1)
    if not groups or groups * depth != channels or units % groups:
        raise ArgumentError(
            f"weights of shape {tuple(weights.shape)} do not fit {channels} channels"
        )
    moving = max(math.prod(offsets.shape[1:2]) // (taps * len(size)), 1)
    for name, given, each in ("offsets", offsets, len(size)), ("mask", mask, 1):
        wanted = (batch, moving * taps * each, *out)
        if given is not None and (tuple(given.shape) != wanted or channels % moving):
            raise ArgumentError(
                f"{name} must have a shape like {wanted}, with {taps * each} values "
                f"for each group of the {channels} channels, but got "
                f"{tuple(given.shape)}"
            )
    return groups, moving


def _undeformed(sliding: Sliding) -> list[Array]:
    """Return each coordinate of each tap of each window, as (taps, output...)."""
    slides = sliding.slides
    taps = np.indices([s.size for s in slides]).reshape(len(slides), -1)
    places = np.indices([s.positions for s in slides])
    return [
        np.add.outer(tap * s.dilation, place * s.stride - s.before)
        for s, tap, place in zip(slides, taps, places, strict=True)
    ]


@operator
def roi_align(
    x: Array,
    /,
    *,
    boxes: Array,
    batch_indices: Array,
    size: PerAxis,
    samples: PerAxis,
    adaptive: bool = False,
    spatial_scale: float = 1.0,
    half_pixel: bool,
    pooling: Pooling = "average",
    layout: Layout,
) -> Array:
    """Cut boxes out of images, and pool each into ``size`` bins, as Mask R-CNN does.

    ``boxes`` (R, 4) hold x1, y1, x2 and y2, which ``spatial_scale`` turns into cells,
    and ``batch_indices`` (R,) name their images. With ``half_pixel``, torchvision's
    ``aligned``, they move back by half a cell; without, they span at least one.

    A bin is the average of ``samples`` bilinear samples along each side. If
    ``adaptive``, it takes as many as it is cells long, rounded up, and ``samples`` is
    the most: a box that needs more gives NaN. ``"max"`` is ONNX's: the greatest of the
    samples' weighted cells. An index of no image gives zeros.
    """
    checks.choice("pooling", pooling, get_args(Pooling))
    (real, corners), axis = reals(x, boxes), channel_axis(tuple(x.shape), layout)
    _check_regions(x, boxes, batch_indices)
    xp = namespace(real, corners, batch_indices)
    images = xp.moveaxis(real, axis, 3)
    corners = corners * checks.finite("spatial_scale", spatial_scale)
    sides = zip(
        (1, 0), per_axis("size", size, 2), per_axis("samples", samples, 2), strict=True
    )
    (rows, tall), (columns, wide) = (
        _sample_points(
            corners[:, k], corners[:, k + 2], bins, most, adaptive, half_pixel
        )
        for k, bins, most in sides
    )
    at = [rows[:, :, None, :, None], columns[:, None, :, None, :]]
    count = (tall * wide)[:, None, None, None]
    if pooling == "max":
        terms = _region_terms(images, batch_indices, at)
        used = (xp.isfinite(at[0]) & xp.isfinite(at[1]))[..., None]
        best = xp.where(used, functools.reduce(xp.maximum, terms), -math.inf)
        y = xp.where(count == 0, 0.0, reduce(best, operation="max", axes=(3, 4)))
    else:
        sums = _bin_sums(images, batch_indices, *at)
        y = divide(sums, clamp(count, 1.0, math.inf))
    return astype(xp.moveaxis(y + count * 0, 3, axis), dtype_of(x))


def _check_regions(x: Array, boxes: Array, indices: Array) -> None:
    fits = indices.ndim == 1 and tuple(boxes.shape) == (indices.shape[0], 4)
    if x.ndim != 4 or not fits or not is_integer(dtype_of(indices)):
        raise ArgumentError(
            "needs images of rank 4, boxes (R, 4) and integer batch_indices (R,) but "
            f"got shapes {tuple(x.shape)}, {tuple(boxes.shape)} and "
            f"{tuple(indices.shape)}, the last of {dtype_of(indices)}"
        )


def _sample_points(
    low: Array, high: Array, bins: int, most: int, adaptive: bool, half_pixel: bool
) -> tuple[Array, Array]:
    """Place samples (R, bins, most) along one side, and count them (R,).

    Those that are not used lie at infinity, and a count past ``most`` is NaN.
    """
    if most > MOST_SAMPLES:
        raise ArgumentError(f"samples may be at most {MOST_SAMPLES} but got {most}")
    xp, half = namespace(low), checks.flag("half_pixel", half_pixel)
    low, high = (low - 0.5, high - 0.5) if half else (low, high)
    span = high - low if half else clamp(high - low, 1.0, math.inf)
    step, count = divide(span, xp.full_like(span, bins)), xp.full_like(span, most)
    if checks.flag("adaptive", adaptive):
        count = xp.where(step > most, math.nan, clamp(xp.ceil(step), 0.0, math.inf))
    first, each, used = (v[:, None, None] for v in (low, step, count))
    place, sample = (
        astype(positions(n, k, 3, beside=low), dtype_of(low))
        for k, n in ((1, bins), (2, most))
    )
    at = first + place * each + divide((sample + 0.5) * each, used)
    return xp.where(sample < used, at, math.inf), count


@Primitive
def _bin_sums(images: Array, which: Array, rows: Array, columns: Array, /) -> Array:
    """Add up the samples of each bin, giving (R, bins, bins, channels)."""
    terms = _region_terms(images, which, [rows, columns])
    samples = functools.reduce(namespace(images).add, terms)
    return reduce(samples, operation="sum", axes=(3, 4))


@_bin_sums.on("numpy")
def _box_by_box(images: Array, which: Array, rows: Array, columns: Array, /) -> Array:
    """A box's sums are its cells between two matrices, however many samples it has."""
    if not np.isfinite(images).all() or np.isnan(rows).any() or np.isnan(columns).any():
        return _bin_sums.portable(images, which, rows, columns)  # Weights of 0 matter.
    batch, height, width, channels = images.shape
    shape = len(which), rows.shape[1], columns.shape[2], channels
    sums, images = np.zeros(shape, images.dtype), np.ascontiguousarray(images)
    for k in np.flatnonzero((which >= 0) & (which < batch)):
        tall, down = _shares(rows[k, :, 0, :, 0], height)
        wide, across = _shares(columns[k, 0, :, 0, :], width)
        sums[k] = wide @ np.tensordot(tall, images[which[k], down, across], 1)
    return sums


def _shares(at: Array, length: int) -> tuple[Array, slice]:
    """Weigh the cells of one axis for samples (bins, most), and say which cells."""
    inside, near = (at >= -1) & (at <= length), np.clip(at, 0, length - 1)
    low = int(near.min(where=inside, initial=length))
    high = min(int(near.max(where=inside, initial=-2)) + 2, length)
    distances = np.abs(near[..., None] - np.arange(low, high, dtype=near.dtype))
    weights = np.maximum(1 - distances, 0).sum(axis=1, where=inside[..., None])
    return weights, slice(low, high)


def _region_terms(images: Array, which: Array, at: list[Array]) -> Iterator[Array]:
    """Yield the four weighted cells of each sample of NHWC images, channels last."""
    xp, (batch, height, width, channels) = namespace(images), images.shape
    cells = xp.reshape(images, (batch * height * width, channels))
    image = xp.reshape(
        astype(clamp(astype(which, widest_integer(which)), -1, batch), INT32),
        (-1, 1, 1, 1, 1),
    )
    inside = (image >= 0) & (image < batch)
    for p, n in zip(at, (height, width), strict=True):
        inside = inside & (p >= -1) & (p <= n)
    near = [clamp(p, 0.0, n - 1.0) for p, n in zip(at, (height, width), strict=True)]
    for flat, weight in neighbours(near, (height, width), "linear", "border"):
        rows = xp.where(inside, image * (height * width) + flat, cells.shape[0])
        yield gather(cells, rows) * weight[..., None]
