"""The dot product, exact on integers, and through BLAS wherever that is provable."""

from __future__ import annotations

import itertools
import math

from opsapi.arrays.dtypes import (
    FLOAT32,
    FLOAT64,
    INT64,
    DType,
    dtype_of,
    is_float,
    limits,
)
from opsapi.arrays.libraries import Array, astype, library, namespace, widest_float
from opsapi.arrays.primitives import Primitive, total

_MOST_SLICES = 128


@Primitive
def dot(a: Array, b: Array, /, *, axes: tuple[int, ...], dtype: DType) -> Array:
    """Sum the broadcast product of ``a`` and ``b`` over ``axes``, in ``dtype``.

    The operands have equal ranks, and equal lengths along ``axes``, which the
    result drops. They are widened first, so integer products do not wrap.
    """
    summed = sorted(axis % a.ndim for axis in axes)
    depth = math.prod(a.shape[axis] for axis in summed)
    pairs = list(zip(a.shape, b.shape, strict=True))
    is_matrix = any(m > n for m, n in pairs) and any(m < n for m, n in pairs)
    stacked = any(m == n > 1 for k, (m, n) in enumerate(pairs) if k not in summed)
    if stacked and not is_matrix and 0 < depth <= _MOST_SLICES:
        return _by_slices(a, b, summed, dtype)
    if is_float(dtype):
        return _by_matmul(a, b, summed, dtype)
    largest = depth * _largest(a) * _largest(b)
    for real, bits in (FLOAT32, 24), (FLOAT64, 53):
        # Devices may multiply float32 with fewer bits; NumPy never does.
        usable = library(a) == "numpy" if real == FLOAT32 else widest_float(a) == real
        if usable and largest <= 2**bits:
            exact = _by_matmul(a, b, summed, real)
            return astype(
                exact if largest <= limits(dtype)[1] else astype(exact, INT64), dtype
            )
    products = astype(a, dtype) * astype(b, dtype)
    return namespace(a).squeeze(total(products, axes=axes, dtype=dtype), tuple(summed))


def _largest(x: Array) -> int:
    """Bound the size of some integers: by their values on the host, else by type."""
    if library(x) == "numpy" and x.size:
        return max(-int(x.min()), int(x.max()))
    return max(map(abs, limits(dtype_of(x))))


def _by_slices(a: Array, b: Array, summed: list[int], dtype: DType) -> Array:
    """Add up the few terms of a product that is no matrix product."""
    result = None
    for picks in itertools.product(*(range(a.shape[axis]) for axis in summed)):
        chosen = dict(zip(summed, picks, strict=True))
        key = tuple(chosen.get(axis, slice(None)) for axis in range(a.ndim))
        term = astype(a[key], dtype) * astype(b[key], dtype)
        result = term if result is None else result + term
    return result


def _by_matmul(a: Array, b: Array, summed: list[int], real: DType) -> Array:
    """Sort the other axes by the operands that have them, into a stack of matrices."""
    xp = namespace(a, b)
    kept = [axis for axis in range(a.ndim) if axis not in summed]
    stack = [axis for axis in kept if a.shape[axis] == b.shape[axis]]
    rows = [axis for axis in kept if axis not in stack and b.shape[axis] == 1]
    columns = [axis for axis in kept if axis not in stack + rows]
    left = astype(_regrouped(a, stack, rows + columns, summed), real)
    right = astype(_regrouped(b, stack, summed, rows + columns), real)
    order = stack + rows + columns
    sizes = [(b if axis in columns else a).shape[axis] for axis in order]
    result = xp.reshape(_matmul(left, right), tuple(sizes))
    return xp.permute_dims(result, tuple(map(order.index, kept)))


@Primitive
def _matmul(a: Array, b: Array, /) -> Array:
    return a @ b


@_matmul.on("jax")
def _matmul_with_every_bit(a: Array, b: Array, /) -> Array:
    # On a GPU, JAX's default keeps only 11 bits of each float32.
    return namespace(a).matmul(a, b, precision="highest")


def _regrouped(x: Array, *groups: list[int]) -> Array:
    xp = namespace(x)
    sizes = tuple(math.prod(x.shape[axis] for axis in group) for group in groups)
    order = tuple(axis for group in groups for axis in group)
    return xp.reshape(xp.permute_dims(x, order), sizes)
