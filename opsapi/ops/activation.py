"""Activation functions. Each takes floats, and returns their type and shape."""

from __future__ import annotations

import math
from numbers import Real

import numpy as np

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
    pointwise,
    where,
)
from opsapi.arrays.special import erf
from opsapi.errors import ArgumentError
from opsapi.ops.common import along, operator, reals

__all__ = [
    "affine",
    "bounded_relu",
    "elu",
    "gelu",
    "hard_swish",
    "leaky_relu",
    "prelu",
    "relu",
    "sigmoid",
    "softplus",
    "square",
    "tanh",
]


@operator
@pointwise
def sigmoid(x: Array, /) -> Array:
    """Compute ``1 / (1 + exp(-x))``."""
    (real,) = reals(x)
    return astype(1 / (1 + namespace(x).exp(-real)), dtype_of(x))


@operator
def tanh(x: Array, /, *, gain: float = 1.0, input_gain: float = 1.0) -> Array:
    """Compute ``gain * tanh(input_gain * x)``."""
    real, outer, inner = _with_numbers(x, gain=gain, input_gain=input_gain)
    y = namespace(x).tanh(real if input_gain == 1 else inner * real)
    return astype(y if gain == 1 else outer * y, dtype_of(x))


@operator
def affine(x: Array, /, *, gain: float = 1.0, offset: float = 0.0) -> Array:
    """Compute ``gain * x + offset``, rounding the product and then the sum."""
    real, factor, term = _with_numbers(x, gain=gain, offset=offset)
    return astype(factor * real + term, dtype_of(x))


@operator
def relu(x: Array, /) -> Array:
    """Compute ``max(x, 0)``. NaN stays NaN."""
    (real,) = reals(x)
    return astype(clamp(real, 0.0, math.inf), dtype_of(x))


@operator
def bounded_relu(x: Array, /, *, upper: float, lower: float = 0.0) -> Array:
    """Compute ``min(max(x, lower), upper)``. NaN stays NaN."""
    check_bounds(lower, upper)
    (real,) = reals(x)
    return astype(clamp(real, float(lower), float(upper)), dtype_of(x))


def checked_number(name: str, value: float) -> float:
    """Return an activation's parameter, which only as a bound may be infinite."""
    largest = math.inf if name in ("lower", "upper") else float(np.finfo("f4").max)
    number = isinstance(value, Real) and not isinstance(value, bool)
    if not (number and abs(float(value)) <= largest):
        raise ArgumentError(f"{name} must be a finite number but got {value!r}")
    return float(value)


def _with_numbers(x: Array, **numbers: float) -> tuple[Array, ...]:
    return reals(x, *(checked_number(*item) for item in numbers.items()))


def check_bounds(lower: float, upper: float) -> None:
    if not checked_number("lower", lower) <= checked_number("upper", upper):
        raise ArgumentError(f"lower must be at most upper but got {lower} and {upper}")


@operator
@pointwise
def softplus(x: Array, /) -> Array:
    """Compute ``log(1 + exp(x))``, in a form that does not overflow."""
    xp, (real,) = namespace(x), reals(x)
    return astype(relu(real) + xp.log1p(xp.exp(-xp.abs(real))), dtype_of(x))


@operator
@pointwise
def leaky_relu(x: Array, /, *, alpha: float) -> Array:
    """Compute ``alpha * x`` where ``x < 0``, and ``x`` elsewhere."""
    real, slope = _with_numbers(x, alpha=alpha)
    return astype(_leaked(real, slope), dtype_of(x))


@operator
@pointwise
def elu(x: Array, /, *, alpha: float = 1.0) -> Array:
    """Compute ``alpha * (exp(x) - 1)`` where ``x < 0``, and ``x`` elsewhere."""
    xp, (real, factor) = namespace(x), _with_numbers(x, alpha=alpha)
    return astype(where(real < 0, factor * xp.expm1(real), real), dtype_of(x))


@operator
def square(x: Array, /) -> Array:
    """Compute ``x * x``."""
    (real,) = reals(x)
    return astype(real * real, dtype_of(x))


@operator
@pointwise
def hard_swish(x: Array, /) -> Array:
    """Compute ``x * min(max(x + 3, 0), 6) / 6``, from left to right."""
    real, six = reals(x, 6)
    real = clamp(real, -3.0, math.inf)  # So that -inf gives 0.
    return astype(divide(real * clamp(real + 3, 0.0, 6.0), six), dtype_of(x))


@operator
@pointwise
def gelu(x: Array, /, *, approximate: bool = False) -> Array:
    """Compute ``x * (1 + erf(x / sqrt(2))) / 2``.

    With ``approximate``, ``tanh(sqrt(2 / pi) * (x + 0.044715 * x**3))`` stands for
    the erf. Either way the error is a few ulp of ``x``, not of a tiny result.
    """
    (real,) = reals(x)
    real = clamp(real, -40.0, math.inf)  # So that -inf gives 0.
    if not checks.flag("approximate", approximate):
        return astype(0.5 * real * (1 + erf(real * math.sqrt(0.5))), dtype_of(x))
    # (1 + tanh(u)) / 2 is sigmoid(2 * u).
    slope = -math.sqrt(8 / math.pi)
    decay = namespace(x).exp(real * (slope + 0.044715 * slope * (real * real)))
    return astype(real / (1 + decay), dtype_of(x))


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
    return astype(in_pieces(_leaked, real, slope), dtype_of(x))


def _leaked(x: Array, slope: Array) -> Array:
    return where(x < 0, slope * x, x)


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
