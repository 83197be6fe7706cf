"""What the array API cannot say, or cannot say both exactly and efficiently.

Each primitive has one portable definition. A library may replace it with its own,
and the tracer records it as one node.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from functools import update_wrapper
from typing import Any, Generic, ParamSpec, TypeVar

import numpy as np

from opsapi.arrays.dtypes import FLOAT64, INT32, dtype_of
from opsapi.arrays.libraries import (
    Array,
    astype,
    filled,
    is_array,
    library,
    namespace,
)
from opsapi.arrays.pieces import pointwise

P = ParamSpec("P")
F = TypeVar("F", bound=Callable[..., Array])


class Primitive(Generic[P]):
    """A function that dispatches on the library of its positional arrays."""

    def __init__(self, portable: Callable[P, Array]) -> None:
        self.portable = portable
        self._own: dict[str, Callable[..., Array]] = {}
        update_wrapper(self, portable)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> Array:
        name = library(args[0], *filter(is_array, args[1:]))
        return self._own.get(name, self.portable)(*args, **kwargs)

    def on(self, *libraries: str) -> Callable[[F], F]:
        """Register the decorated function as these libraries' own definition."""

        def register(function: F) -> F:
            self._own.update(dict.fromkeys(libraries, function))
            return function

        return register


@Primitive
def clamp(x: Array, low: Array | float, high: Array | float, /) -> Array:
    """Limit ``x`` to the closed interval from ``low`` to ``high``. NaN stays NaN."""
    # NumPy would widen bfloat16.
    return astype(namespace(x).clip(x, low, high), dtype_of(x))


@clamp.on("numpy", "cupy")
def _clamp_by_method(x: Array, low: Any, high: Any, /) -> Array:
    # array-api-compat's clip assigns through masks, which waits for the device.
    return astype(x.clip(low, high), x.dtype)


@Primitive
def where(condition: Array, a: Array, b: Array, /) -> Array:
    """Take ``a`` where ``condition`` holds, and else ``b``, which has the same type."""
    return namespace(condition, a, b).where(condition, a, b)


@where.on("numpy")
def _where_without_branches(condition: Array, a: Array, b: Array, /) -> Array:
    # NumPy branches on each value, which takes ten times as long on random signs.
    if max(condition.size, a.size, b.size) < 1024:
        return np.where(condition, a, b)
    if condition.all():
        return np.broadcast_arrays(a, condition, b)[0].copy(order="K")
    bits = f"u{a.itemsize}"
    operands = np.broadcast_arrays(a.view(bits), b.view(bits), condition)
    return _blend(*operands).view(a.dtype)


@pointwise
def _blend(a: Array, b: Array, condition: Array) -> Array:
    return (a ^ b) * condition ^ b


@Primitive
def lookup(table: Array, picks: Array, /) -> Array:
    """Index a vector by integers of any shape and type, which are in range."""
    xp = namespace(table, picks)
    flat = astype(xp.reshape(picks, (-1,)), INT32)
    return xp.reshape(xp.take(table, flat, axis=0), tuple(picks.shape))


@lookup.on("torch")
def _lookup_from_zero(table: Array, picks: Array, /) -> Array:
    # array-api-compat's take makes three passes to allow for negative positions.
    return table.index_select(0, astype(picks, INT32).ravel()).reshape(picks.shape)


@lookup.on("numpy")
def _lookup_without_checks(table: Array, picks: Array, /) -> Array:
    # `take` first widens all positions to 64 bits.
    return pointwise(table.take)(picks, mode="clip")


@Primitive
def divide(x: Array, y: Array, /) -> Array:
    """Divide two float arrays of one type, correctly rounded."""
    return x / y


@divide.on("jax")
def _divide_in_float64(x: Array, y: Array, /) -> Array:
    # XLA multiplies by the reciprocal of a divisor that it broadcasts, and divides
    # float32 only approximately on a GPU. In float64 neither reaches the result.
    import jax

    with jax.enable_x64(True):
        x64, y64 = namespace(x).broadcast_arrays(astype(x, FLOAT64), astype(y, FLOAT64))
        return astype(x64 / y64, dtype_of(x))


@Primitive
def sqrt(x: Array, /) -> Array:
    """Take the square root, correctly rounded."""
    return namespace(x).sqrt(x)


@sqrt.on("torch")
def _sqrt_in_float64(x: Array, /) -> Array:
    # Math libraries are within an ulp, which from float64 rounds correctly.
    return astype(namespace(x).sqrt(astype(x, FLOAT64)), dtype_of(x))


@sqrt.on("jax")
def _sqrt_with_x64(x: Array, /) -> Array:
    import jax

    with jax.enable_x64(True):
        return _sqrt_in_float64(x)


@Primitive
def pad(x: Array, /, *, widths: Sequence[tuple[int, int]], fill: float = 0) -> Array:
    """Add ``(before, after)`` elements of value ``fill`` around each axis."""
    xp = namespace(x)
    for axis, (before, after) in enumerate(widths):
        if before or after:
            front, back = (
                filled((*x.shape[:axis], n, *x.shape[axis + 1 :]), fill, like=x)
                for n in (before, after)
            )
            x = xp.concat([front, x, back], axis=axis)
    return x


@pad.on("numpy", "cupy", "torch")
def _pad_in_one_pass(
    x: Array, /, *, widths: Sequence[tuple[int, int]], fill: float = 0
) -> Array:
    if not any(map(any, widths)):
        return x
    sides = list(zip(x.shape, widths, strict=True))
    padded = filled(tuple(n + sum(ends) for n, ends in sides), fill, like=x)
    padded[tuple(slice(before, before + n) for n, (before, _) in sides)] = x
    return padded


@Primitive
def windows(x: Array, /, *, axis: int, size: int, step: int = 1) -> Array:
    """Slide a window along ``axis``; positions in the window form a new last axis.

    With ``axis`` first, ``result[i, ..., k]`` is ``x[i * step + k, ...]``. Slicing
    the last axis dilates the window.
    """
    reach = (x.shape[axis] - size) // step * step + 1
    lead = (slice(None),) * (axis % x.ndim)
    taps = [x[(*lead, slice(k, k + reach, step), ...)] for k in range(size)]
    return namespace(x).stack(taps, axis=-1)


@windows.on("numpy", "cupy")
def _windows_as_a_view(x: Array, /, *, axis: int, size: int, step: int = 1) -> Array:
    # CuPy's sliding_window_view checks the size on the device, and waits for that.
    shape, strides = [*x.shape, size], [*x.strides, x.strides[axis]]
    axis %= x.ndim
    shape[axis] = (shape[axis] - size) // step + 1
    strides[axis] *= step if shape[axis] > 1 else 1
    return sys.modules[library(x)].lib.stride_tricks.as_strided(x, shape, strides)


@windows.on("torch")
def _windows_unfolded(x: Array, /, *, axis: int, size: int, step: int = 1) -> Array:
    return x.unfold(axis, size, min(step, x.shape[axis]))
