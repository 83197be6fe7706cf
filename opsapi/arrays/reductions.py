"""Sums and extremes over several axes."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from opsapi.arrays.dtypes import DType, dtype_of, is_float
from opsapi.arrays.libraries import Array, library, namespace, native_dtype
from opsapi.arrays.pieces import PIECE, in_pieces
from opsapi.arrays.primitives import Primitive

_FEW_TERMS, _FEW_TAPS, _FEW_CHANNELS = 16, 64, 32


@Primitive
def total(x: Array, /, *, axes: tuple[int, ...], dtype: DType) -> Array:
    """Sum over ``axes``, which are kept with length 1, accumulating in ``dtype``."""
    wide = native_dtype(library(x), dtype)
    return namespace(x).sum(x, axis=axes, dtype=wide, keepdims=True)


@total.on("numpy")
def _total_in_numpy(x: Array, /, *, axes: tuple[int, ...], dtype: DType) -> Array:
    return _reduced(np.add, x, axes, dtype)


@Primitive
def extreme(x: Array, /, *, operation: str, axes: tuple[int, ...]) -> Array:
    """Take the ``"max"`` or ``"min"`` over ``axes``, kept with length 1. NaN wins."""
    return getattr(namespace(x), operation)(x, axis=axes, keepdims=True)


@extreme.on("numpy")
def _extreme_in_numpy(x: Array, /, *, operation: str, axes: tuple[int, ...]) -> Array:
    return _reduced(np.maximum if operation == "max" else np.minimum, x, axes, x.dtype)


@extreme.on("jax")
def _extreme_minding_nan(
    x: Array, /, *, operation: str, axes: tuple[int, ...]
) -> Array:
    # XLA's larger reductions on a CPU pass over NaN.
    result = extreme.portable(x, operation=operation, axes=axes)
    if not is_float(dtype_of(x)):
        return result
    xp = namespace(x)
    return xp.where(xp.any(xp.isnan(x), axis=axes, keepdims=True), math.nan, result)


def terms_of(x: Array, axes: Sequence[int]) -> Iterator[Array]:
    """Yield the slice at each position along ``axes``, which keep a length of 1."""
    lines = [[slice(None)]] * x.ndim
    for axis in axes:
        lines[axis] = [slice(k, k + 1) for k in range(x.shape[axis])]
    return (x[key] for key in itertools.product(*lines))


def _reduced(ufunc: Any, x: Array, axes: tuple[int, ...], dtype: DType) -> Array:
    """NumPy is slow to start a loop, so let each be long.

    Few terms go slice by slice. Before a few channels, axes go one at a time. The
    choice ignores the batch, as it sets the order of a float sum.
    """
    count = math.prod(x.shape[axis] for axis in axes)
    windows = not x.flags.forc and count**2 <= math.prod(x.shape[1:])
    few = count <= _FEW_TERMS or (windows and (len(axes) > 1 or count <= _FEW_TAPS))
    if few and count > 1:
        fold = partial(_folded, ufunc, axes, dtype)
        return in_pieces(fold, x, whole=axes, size=PIECE * count)
    if len(axes) > 1 and 1 < math.prod(x.shape[axes[-1] :][1:]) <= _FEW_CHANNELS:
        x, axes = ufunc.reduce(x, axes[0], dtype, keepdims=True), axes[1:]
    return ufunc.reduce(x, axes, dtype, keepdims=True)


def _folded(ufunc: Any, axes: tuple[int, ...], dtype: DType, x: Array) -> Array:
    first, *others = terms_of(x, axes)
    result = first.astype(dtype)
    for term in others:
        ufunc(result, term, out=result, dtype=dtype, casting="unsafe")
    return result
