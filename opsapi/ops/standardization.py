"""Layer, group and RMS normalization."""

from __future__ import annotations

import math
from collections.abc import Sequence

from opsapi.arrays import Array, astype, checks, dtype_of, namespace
from opsapi.errors import ArgumentError
from opsapi.ops.common import Layout, channel_axis, operator, reals
from opsapi.ops.elementwise import unary
from opsapi.ops.normalization import per_channel
from opsapi.ops.reduction import reduce

__all__ = ["group_norm", "layer_norm", "rms_norm"]


@operator
def layer_norm(
    x: Array,
    /,
    *,
    gamma: Array | float = 1.0,
    beta: Array | float = 0.0,
    eps: float,
    axes: int | Sequence[int] = -1,
) -> Array:
    """Compute ``gamma * (x - mean) / sqrt(variance + eps) + beta`` over some axes.

    The variance is biased, and taken about the mean, so little cancels. ``gamma`` and
    ``beta`` broadcast to the shape of ``x``, whose type the result has.
    """
    real, gamma, beta = reals(x, gamma, beta)
    _check_fits(x, gamma=gamma, beta=beta)
    y = _standardized(real, checks.axes(axes, x.ndim), eps)
    return astype(y * gamma + beta, dtype_of(x))


@operator
def rms_norm(
    x: Array,
    /,
    *,
    gamma: Array | float = 1.0,
    eps: float,
    axes: int | Sequence[int] = -1,
) -> Array:
    """Compute ``gamma * x / sqrt(mean(x**2) + eps)`` over some axes."""
    real, gamma = reals(x, gamma)
    _check_fits(x, gamma=gamma)
    return astype(_scaled(real, checks.axes(axes, x.ndim), eps) * gamma, dtype_of(x))


@operator
def group_norm(
    x: Array,
    /,
    *,
    gamma: Array | float = 1.0,
    beta: Array | float = 0.0,
    groups: int,
    eps: float,
    layout: Layout,
) -> Array:
    """Take `layer_norm` over each group of neighbouring channels of each sample.

    ``gamma`` and ``beta`` are numbers, or have a value per channel. With a group for
    each channel, this is `instance_norm`.
    """
    (real, gamma, beta), shape = reals(x, gamma, beta), tuple(x.shape)
    axis = channel_axis(shape, layout)
    if shape[axis] % checks.integer("groups", groups, least=1):
        raise ArgumentError(
            f"{groups} groups do not divide the {shape[axis]} channels of the {layout} "
            f"shape {shape}"
        )
    xp, parts = namespace(real), (groups, shape[axis] // groups)
    before, after = math.prod(shape[1:axis]), math.prod(shape[axis + 1 :])
    grouped = xp.reshape(real, (shape[0], before, *parts, after))
    y = xp.reshape(_standardized(grouped, (1, 3, 4), eps), shape)
    y = y * per_channel("gamma", gamma, shape, layout)
    return astype(y + per_channel("beta", beta, shape, layout), dtype_of(x))


def _standardized(x: Array, axes: tuple[int, ...], eps: float) -> Array:
    return _scaled(
        x - reduce(x, operation="mean", axes=axes, keep_dims=True), axes, eps
    )


def _scaled(x: Array, axes: tuple[int, ...], eps: float) -> Array:
    power = reduce(x * x, operation="mean", axes=axes, keep_dims=True)
    return x * unary(power + checks.finite("eps", eps, least=0), operation="rsqrt")


def _check_fits(x: Array, **operands: Array) -> None:
    for name, operand in operands.items():
        checks.broadcasts_to(name, tuple(operand.shape), tuple(x.shape))
