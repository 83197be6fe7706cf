"""Activation functions."""

from __future__ import annotations

from opsapi.arrays import Array, Shape, astype, checks, dtype_of, namespace
from opsapi.errors import ArgumentError
from opsapi.ops.common import along, operator, reals

__all__ = ["prelu"]


@operator
def prelu(x: Array, alpha: Array | float, /, *, axis: int | None = None) -> Array:
    """Compute ``alpha * x`` where ``x < 0``, and ``x`` elsewhere.

    ``x`` and ``alpha`` broadcast against each other as in NumPy. With ``axis``,
    ``alpha`` is a vector of slopes along that axis of ``x``. NaN and -0.0 pass
    through, and the result has the type of ``x``.
    """
    real, slope = reals(x, alpha)
    xp = namespace(real, slope)
    slope = xp.reshape(slope, slope_shape(tuple(x.shape), tuple(slope.shape), axis))
    return astype(xp.where(real < 0, slope * real, real), dtype_of(x))


def slope_shape(x: Shape, alpha: Shape, axis: int | None) -> Shape:
    """Return the shape in which the slopes of `prelu` broadcast."""
    if axis is None:
        try:
            checks.broadcast(x, alpha)
        except ArgumentError as error:
            raise ArgumentError(f"{error}; or name the axis of the slopes") from None
        return alpha
    axis = checks.axis(axis, len(x))
    if alpha not in ((x[axis],), (1,), ()):
        raise ArgumentError(
            f"alpha must have shape ({x[axis]},) or (1,) to run along axis {axis} of "
            f"shape {x}, but got {alpha}"
        )
    return along(alpha[0], axis, len(x)) if alpha else ()
