"""Finding the array library of an array, and speaking to it."""

from __future__ import annotations

import importlib
import sys
from functools import cache
from typing import Any, TypeAlias

import array_api_compat as compat
import numpy as np

from opsapi.arrays.dtypes import FLOAT32, FLOAT64, INT32, DType, Shape, dtype_of
from opsapi.errors import ArgumentTypeError
from opsapi.forking import importing

Array: TypeAlias = Any
Namespace: TypeAlias = Any

TRACED = "opsapi.compiler.trace.api"
"""The library of the arrays that a function sees while it is being compiled."""

quietly = np.errstate(all="ignore")
"""A decorator: infinities and NaN are results like any other, not NumPy warnings."""

_MODULES = {
    "cupy": "array_api_compat.cupy",
    "torch": "array_api_compat.torch",
    "jax": "jax.numpy",
}
_RECOGNIZERS = {
    "numpy": compat.is_numpy_array,
    "cupy": compat.is_cupy_array,
    "torch": compat.is_torch_array,
    "jax": compat.is_jax_array,
}
_library_of_class: dict[type, str] = {}


def is_array(x: object, /) -> bool:
    if type(x) in _library_of_class:
        return True
    plain = type(x) in (bool, int, float) or isinstance(x, type)
    return not plain and compat.is_array_api_obj(x)


def is_masked(x: object, /) -> bool:
    """Tell a masked array, without the time that importing their module takes."""
    return "numpy.ma" in sys.modules and isinstance(x, np.ma.MaskedArray)


def is_sparse(x: Array, /) -> bool:
    """Tell a torch tensor whose values do not lie at strides: sparse, or nested."""
    return library(x) == "torch" and (
        x.is_nested or x.layout is not sys.modules["torch"].strided
    )


def library(*arrays: Array) -> str:
    """Name the one library that the arrays belong to.

    Among traced arrays, those of any other library count as constants.
    """
    if len(arrays) == 1:
        return _library_of_class.get(type(arrays[0])) or _recognize(arrays[0])
    names = {_library_of_class.get(type(x)) or _recognize(x) for x in arrays}
    if TRACED in names:
        return TRACED
    if len(names) != 1:
        raise ArgumentTypeError(
            f"got arrays of {' and '.join(sorted(names))}; convert them to one library"
        )
    return names.pop()


def _recognize(x: Array) -> str:
    if not is_array(x):
        raise ArgumentTypeError(
            f"expected an array but got {type(x).__name__}; numpy.asarray makes one"
        )
    if is_masked(x):
        raise ArgumentTypeError("the mask of a MaskedArray would be lost; fill it")
    known = [name for name, recognizes in _RECOGNIZERS.items() if recognizes(x)]
    name = known[0] if known else compat.array_namespace(x).__name__
    _library_of_class[type(x)] = name
    return name


@cache
def module(name: str, /) -> Namespace:
    """Return the array API namespace of a library, importing it if need be."""
    with importing:
        return importlib.import_module(_MODULES.get(name, name))


def namespace(*arrays: Array) -> Namespace:
    """Return the array API namespace of the arrays.

    Unlike ``array_api_compat.array_namespace``, this takes traced arrays together
    with constants.
    """
    return module(library(*arrays))


def native_dtype(name: str, dtype: DType, /) -> Any:
    """Return a library's own object for a dtype."""
    if name in ("numpy", "cupy", TRACED):
        return dtype
    if name == "jax" and dtype.itemsize == 8 and not _jax_has_64_bits():
        raise ArgumentTypeError(f"this needs {dtype}: turn on JAX's jax_enable_x64")
    try:
        return getattr(module(name), dtype.name)
    except AttributeError:
        raise ArgumentTypeError(f"{name} has no {dtype}") from None


def _jax_has_64_bits() -> bool:
    import jax

    return jax.config.jax_enable_x64


def widest_float(x: Array, /) -> DType:
    """Return float64, or float32 where the library of ``x`` is set to lack it."""
    return FLOAT32 if library(x) == "jax" and not _jax_has_64_bits() else FLOAT64


def astype(x: Array, dtype: DType, /) -> Array:
    """Convert to ``dtype``; an array that has it already is returned as it is."""
    if type(x) is np.ndarray:
        return x.astype(dtype, copy=False)
    if dtype_of(x) == dtype:
        return x
    name = library(x)
    return module(name).astype(x, native_dtype(name, dtype))


def filled(shape: Shape, value: float, /, *, like: Array) -> Array:
    """Make an array of one value, with the library, device and type of ``like``."""
    xp = namespace(like)
    device = None if xp is np else compat.device(like)
    return xp.full(shape, value, dtype=like.dtype, device=device)


def count_up(length: int, /, *, beside: Array) -> Array:
    """Count from 0 in int32, in the library and on the device of another array."""
    name = library(beside)
    dtype, device = native_dtype(name, INT32), compat.device(beside)
    return module(name).arange(length, dtype=dtype, device=device)
