"""The dot product, exact on integers, and through BLAS wherever that is provable."""

from __future__ import annotations

import math
from functools import lru_cache, partial
from typing import NamedTuple

from opsapi.arrays.dtypes import (
    FLOAT32,
    FLOAT64,
    INT64,
    DType,
    Shape,
    dtype_of,
    is_float,
    limits,
)
from opsapi.arrays.libraries import Array, astype, library, namespace, widest_float
from opsapi.arrays.pieces import PIECE, in_pieces
from opsapi.arrays.primitives import Primitive
from opsapi.arrays.reductions import terms_of, total

_MOST_SLICES = 256
_LEAST_ROWS = 1024
"""BLAS packs the second matrix anew for each piece of the first."""


@Primitive
def dot(a: Array, b: Array, /, *, axes: tuple[int, ...], dtype: DType) -> Array:
    """Sum the broadcast product of ``a`` and ``b`` over ``axes``, in ``dtype``.

    The operands have equal ranks, and equal lengths along ``axes``, which the
    result drops. They are widened first, so integer products do not wrap.
    """
    plan = _planned(tuple(a.shape), tuple(b.shape), axes)
    return namespace(a).squeeze(_kept(a, b, plan, dtype), plan.summed)


class _Plan(NamedTuple):
    """The axes of a product, sorted by which operands have them."""

    summed: tuple[int, ...]
    stack: tuple[int, ...]
    rows: tuple[int, ...]
    columns: tuple[int, ...]
    depth: int
    by_slices: bool


@lru_cache(maxsize=1024)
def _planned(a: Shape, b: Shape, axes: tuple[int, ...]) -> _Plan:
    summed = tuple(sorted(axis % len(a) for axis in axes))
    kept = [axis for axis in range(len(a)) if axis not in summed]
    stack = tuple(axis for axis in kept if a[axis] == b[axis])
    rows = tuple(axis for axis in kept if axis not in stack and b[axis] == 1)
    columns = tuple(axis for axis in kept if axis not in stack + rows)
    depth = math.prod(a[axis] for axis in summed)
    # A stack of vectors, as in a depthwise convolution, is not worth copying for BLAS.
    vectors = any(a[axis] > 1 for axis in stack) and not (rows and columns)
    in_line = summed == (len(a) - 1,) and depth >= 8
    by_slices = vectors and not in_line and 0 < depth <= _MOST_SLICES
    return _Plan(summed, stack, rows, columns, depth, by_slices)


def _kept(a: Array, b: Array, plan: _Plan, dtype: DType) -> Array:
    """Compute `dot`, and keep the summed axes with length 1."""
    if plan.by_slices:
        add = partial(_by_slices, plan.summed, dtype)
        return in_pieces(add, a, b, whole=plan.summed, size=PIECE * plan.depth)
    if is_float(dtype):
        return _by_matmul(a, b, plan, dtype, dtype)
    largest = plan.depth * _largest(a) * _largest(b)
    for real, bits in (FLOAT32, 24), (FLOAT64, 53):
        # Devices may multiply float32 with fewer bits; NumPy never does.
        usable = library(a) == "numpy" if real == FLOAT32 else widest_float(a) == real
        if usable and largest <= 2**bits:
            exact = dtype if largest <= limits(dtype)[1] else INT64
            return astype(_by_matmul(a, b, plan, real, exact), dtype)
    return total(astype(a, dtype) * astype(b, dtype), axes=plan.summed, dtype=dtype)


def _largest(x: Array) -> int:
    """Bound the size of some integers: by their values on the host, else by type."""
    if library(x) == "numpy" and x.size:
        return max(-int(x.min()), int(x.max()))
    return max(map(abs, limits(dtype_of(x))))


def _by_slices(summed: tuple[int, ...], dtype: DType, a: Array, b: Array) -> Array:
    pairs = zip(terms_of(a, summed), terms_of(astype(b, dtype), summed), strict=True)
    products = (astype(x, dtype) * y for x, y in pairs)
    return sum(products, next(products))


def _by_matmul(a: Array, b: Array, plan: _Plan, real: DType, dtype: DType) -> Array:
    """Multiply in ``real``, as stacks of matrices, and convert to ``dtype``."""
    xp, (summed, stack, rows, columns, depth, _) = namespace(a, b), plan
    right = astype(_regrouped(b, stack, summed, rows + columns), real)
    order = stack + rows + columns + summed

    def multiply(part: Array) -> Array:
        left = astype(_regrouped(part, stack, rows + columns, summed), real)
        sizes = [(b if k in columns else part).shape[k] for k in stack + rows + columns]
        y = xp.reshape(
            astype(_matmul(left, right), dtype), (*sizes, *[1] * len(summed))
        )
        return xp.permute_dims(y, tuple(map(order.index, range(a.ndim))))

    if len(summed) == 1 and dtype_of(a) == real:  # Nothing is copied.
        return multiply(a)
    size = max(4 * PIECE, _LEAST_ROWS * depth)
    return in_pieces(multiply, a, whole=stack + summed, size=size)


@Primitive
def _matmul(a: Array, b: Array, /) -> Array:
    return a @ b


@_matmul.on("jax")
def _matmul_with_every_bit(a: Array, b: Array, /) -> Array:
    # On a GPU, JAX's default keeps only 11 bits of each float32.
    return namespace(a).matmul(a, b, precision="highest")


def _regrouped(x: Array, *groups: tuple[int, ...]) -> Array:
    xp = namespace(x)
    sizes = tuple(math.prod(x.shape[axis] for axis in group) for group in groups)
    order = tuple(axis for group in groups for axis in group)
    return xp.reshape(xp.permute_dims(x, order), sizes)
