"""Normalizations."""

from __future__ import annotations

import math
from numbers import Real

from opsapi.arrays import Array, Shape, astype, divide, dtype_of, namespace, sqrt
from opsapi.errors import ArgumentError
from opsapi.ops.common import Layout, along, channel_axis, operator, reals

__all__ = ["batch_norm"]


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
    slope = divide(gamma, sqrt(variance + checked_eps(eps)))
    offset = beta - slope * mean
    result = xp.reshape(slope, shape) * real + xp.reshape(offset, shape)
    return astype(result, dtype_of(x))


def checked_eps(eps: float) -> float:
    if isinstance(eps, bool) or not isinstance(eps, Real) or not 0 <= eps < math.inf:
        raise ArgumentError(f"eps must be a finite number, at least 0, but got {eps!r}")
    return float(eps)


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
