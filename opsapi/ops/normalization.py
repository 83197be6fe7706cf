"""Normalizations."""

from __future__ import annotations

import functools
import math
from typing import Literal, TypeAlias

from opsapi.arrays import (
    Array,
    Shape,
    astype,
    checks,
    clamp,
    divide,
    dtype_of,
    in_pieces,
    namespace,
    pad,
    sqrt,
    widest_float,
)
from opsapi.errors import ArgumentError
from opsapi.ops import reproducible
from opsapi.ops.common import Layout, along, channel_axis, operator, reals
from opsapi.ops.reduction import reduce

__all__ = ["batch_norm", "instance_norm", "l2_norm", "local_response_norm"]

Region: TypeAlias = Literal["across", "within"]
REGIONS = ("across", "within")


@operator
def batch_norm(
    x: Array,
    mean: Array,
    variance: Array,
    /,
    *,
    beta: Array,
    gamma: Array,
    eps: float,
    layout: Layout,
) -> Array:
    """Compute ``gamma * (x - mean) / sqrt(variance + eps) + beta`` per channel.

    As in Arm NN it is folded to ``k * x + (beta - k * mean)``, with
    ``k = gamma / sqrt(variance + eps)``, and every step is rounded. The statistics
    are vectors. The channels are the last axis for ``"NHWC"`` and axis 1 for
    ``"NCHW"``, at any rank from 2. The result has the type of ``x``.
    """
    real, mean, variance, beta, gamma = reals(x, mean, variance, beta, gamma)
    xp = namespace(real, mean, variance, beta, gamma)
    shapes = (tuple(vector.shape) for vector in (mean, variance, beta, gamma))
    shape = statistics_shape(tuple(x.shape), *shapes, layout=layout)
    slope = divide(gamma, sqrt(variance + checks.finite("eps", eps, least=0)))
    offset = beta - slope * mean
    result = xp.reshape(slope, shape) * real + xp.reshape(offset, shape)
    return astype(result, dtype_of(x))


@operator
def instance_norm(
    x: Array,
    /,
    *,
    eps: float,
    layout: Layout,
    gamma: Array | float = 1.0,
    beta: Array | float = 0.0,
    ordered: bool = False,
) -> Array:
    """Compute ``gamma * (x - mean) / sqrt(variance + eps) + beta`` over each image.

    Each channel of each sample has its own mean and biased variance, taken in float64
    over all other axes. ``gamma`` and ``beta`` are numbers, or have a value per
    channel. ``ordered`` is as in `reduce`. The result has the type of ``x``.
    """
    real, gamma, beta = reals(x, gamma, beta)
    axes, eps = image_axes(tuple(x.shape), layout), checks.finite("eps", eps, least=0)
    gamma = per_channel("gamma", gamma, tuple(x.shape), layout)
    beta = per_channel("beta", beta, tuple(x.shape), layout)
    mean, variance = _moments(real, axes, ordered)
    slope = divide(astype(gamma, dtype_of(mean)), sqrt(variance + eps))
    # What a large mean loses on its way to float32 goes into the offset.
    centre = astype(mean, dtype_of(real))
    lost = mean - astype(centre, dtype_of(mean))
    offset = beta - astype(lost * slope, dtype_of(real))
    return astype((real - centre) * astype(slope, dtype_of(real)) + offset, dtype_of(x))


@operator
def l2_norm(x: Array, /, *, eps: float, layout: Layout, ordered: bool = False) -> Array:
    """Compute ``x / sqrt(max(sum(x**2), eps))`` across the channels.

    ``eps`` bounds the square of the norm, so LiteRT's 1e-6 is 1e-12 here. A vector is
    all channels. The sum is taken in float64; ``ordered`` is as in `reduce`.
    """
    (real,), axis = reals(x), l2_axis(tuple(x.shape), layout)
    eps = checks.finite("eps", eps, least=0)
    add = functools.partial(reduce, operation="sum", axes=axis, keep_dims=True)

    def normalized(part: Array) -> Array:
        wide = astype(part, widest_float(part))
        norm = sqrt(clamp(add(wide * wide, ordered=ordered), eps, math.inf))
        return part * astype(_inverse(norm), dtype_of(part))

    return astype(in_pieces(normalized, real, whole=[axis]), dtype_of(x))


@operator
def local_response_norm(
    x: Array,
    /,
    *,
    size: int,
    alpha: float,
    beta: float,
    k: float,
    layout: Layout,
    region: Region = "across",
    same_bits: bool = False,
) -> Array:
    """Compute ``x / (k + alpha * sum(x**2))**beta``, summing over a centred window.

    The window has an odd ``size``, ``"across"`` the channels or along every image axis
    ``"within"`` one, and stops at the edges. As in Arm NN and LiteRT, ``alpha`` is not
    divided by the size; torch and ONNX divide theirs. A ``beta`` of 0.5, 0.75 or 1
    gives the same bits in every library; with ``same_bits`` so does any, more slowly.
    """
    (real,), radius = reals(x), window_radius(size)
    alpha, k = checks.finite("alpha", alpha, least=0), checks.finite("k", k, least=0)
    squares = real * real
    for axis in window_axes(tuple(x.shape), layout, region):
        squares = _window_sums(squares, axis, radius)
    divisor = _power(squares * alpha + k, checks.finite("beta", beta), same_bits)
    return astype(divide(real, divisor), dtype_of(x))


def statistics_shape(x: Shape, *vectors: Shape, layout: Layout) -> Shape:
    """Return the shape in which the vectors of `batch_norm` broadcast."""
    axis = channel_axis(x, layout)
    for name, shape in zip(("mean", "variance", "beta", "gamma"), vectors, strict=True):
        if shape != (x[axis],):
            raise ArgumentError(
                f"{name} must have shape ({x[axis]},), one value per channel of the "
                f"{layout} shape {x}, but got {shape}"
            )
    return along(x[axis], axis, len(x))


def image_axes(x: Shape, layout: Layout) -> tuple[int, ...]:
    """Return the axes that are neither the batch nor the channels."""
    if len(x) < 3:
        raise ArgumentError(
            f"needs rank 3 or more, for batch, channels and image, but got shape {x}"
        )
    return tuple(axis for axis in range(1, len(x)) if axis != channel_axis(x, layout))


def l2_axis(x: Shape, layout: Layout) -> int:
    if not x:
        raise ArgumentError("needs rank 1 or more but got a scalar")
    return channel_axis(x, layout) if len(x) > 1 else channel_axis((1, *x), layout) - 1


def window_axes(x: Shape, layout: Layout, region: Region) -> tuple[int, ...]:
    checks.choice("region", region, REGIONS)
    return (channel_axis(x, layout),) if region == "across" else image_axes(x, layout)


def window_radius(size: int) -> int:
    if checks.integer("size", size, least=1) % 2 == 0:
        raise ArgumentError(
            f"size must be odd, so that the window has a centre, but got {size}; "
            "LiteRT's radius r is a size of 2 * r + 1"
        )
    return int(size) // 2


def per_channel(name: str, values: Array, x: Shape, layout: Layout) -> Array:
    axis = channel_axis(x, layout)
    if tuple(values.shape) not in ((), (x[axis],)):
        raise ArgumentError(
            f"{name} must be a number or have shape ({x[axis]},), one value per "
            f"channel of the {layout} shape {x}, but got {tuple(values.shape)}"
        )
    shape = along(x[axis], axis, len(x)) if values.ndim else ()
    return namespace(values).reshape(values, shape)


def _moments(x: Array, axes: tuple[int, ...], ordered: bool) -> tuple[Array, Array]:
    """Take the mean and variance about the first value, so that little cancels."""
    mean = functools.partial(
        reduce, operation="mean", axes=axes, keep_dims=True, ordered=ordered
    )
    wide = astype(x, widest_float(x))
    ends = (min(n, 1) if axis in axes else n for axis, n in enumerate(x.shape))
    first = wide[tuple(slice(None) if n == 0 else slice(n) for n in ends)]
    offsets = wide - first
    shift = mean(offsets)
    return first + shift, clamp(mean(offsets * offsets) - shift * shift, 0.0, math.inf)


def _inverse(x: Array) -> Array:
    return divide(namespace(x).ones_like(x), x)


def _window_sums(x: Array, axis: int, radius: int) -> Array:
    """Add up each value's neighbours along an axis, in order."""
    length, lead = x.shape[axis], (slice(None),) * axis
    radius = min(radius, length - 1)
    if radius < 1:
        return x
    padded = pad(x, widths=[(radius * (a == axis),) * 2 for a in range(x.ndim)])
    taps = (padded[(*lead, slice(k, k + length), ...)] for k in range(2 * radius + 1))
    return functools.reduce(namespace(x).add, taps)


def _power(x: Array, exponent: float, same_bits: bool) -> Array:
    if exponent == 1:
        return x
    if exponent in (0.5, 0.75):
        root = sqrt(x)
        return root if exponent == 0.5 else root * sqrt(root)
    if same_bits:
        return astype(reproducible.exp(reproducible.log(x) * exponent), dtype_of(x))
    return x**exponent
