"""Reading the bits of one type as another."""

from __future__ import annotations

from opsapi.arrays.dtypes import DType
from opsapi.arrays.libraries import Array, library, native_dtype
from opsapi.arrays.places import HOST, move, place_of
from opsapi.arrays.primitives import Primitive


@Primitive
def reinterpret(x: Array, /, *, dtype: DType) -> Array:
    """Read each value's bits as ``dtype``, of the same width. This may be a view."""
    return move(move(x, HOST).view(dtype), place_of(x))


@reinterpret.on("numpy", "cupy", "torch", "jax")
def _view(x: Array, /, *, dtype: DType) -> Array:
    return x.view(native_dtype(library(x), dtype))
