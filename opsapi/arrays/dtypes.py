"""Data types. NumPy's dtype objects name them, whichever library holds the array."""

from __future__ import annotations

import math
from functools import cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from opsapi.errors import ArgumentTypeError

DType: TypeAlias = np.dtype[Any]
Shape: TypeAlias = tuple[int, ...]

BOOL: DType = np.dtype("bool")
INT16: DType = np.dtype("int16")
INT32: DType = np.dtype("int32")
INT64: DType = np.dtype("int64")
FLOAT16: DType = np.dtype("float16")
FLOAT32: DType = np.dtype("float32")
FLOAT64: DType = np.dtype("float64")

_INTEGERS = [np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)]
_FLOATS = [FLOAT16, FLOAT32, FLOAT64]
NAMED: dict[str, DType] = {t.name: t for t in (BOOL, *_INTEGERS, *_FLOATS)}
"""The types that NumPy has. bfloat16, whose module is slow to import, is left out."""


class Spec(NamedTuple):
    """The shape and data type of an array."""

    shape: Shape
    dtype: DType

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def __str__(self) -> str:
        return f"{self.dtype}[{', '.join(map(str, self.shape))}]"


def as_dtype(like: Any, /) -> DType:
    """Return the dtype that a name, a scalar type or any library's dtype stands for."""
    if isinstance(like, type | np.dtype):
        return _recalled(np.dtype, np.dtype(like))
    return _named(str(like))


def dtype_of(x: Any, /) -> DType:
    """Return the dtype of an array of any library."""
    return _recalled(x.dtype.__class__, x.dtype)


@cache
def _recalled(_: Any, dtype: Any) -> DType:
    # The class is part of the key since some libraries' dtypes warn when compared
    # with another library's.
    return _named(str(dtype))


def _named(spelling: str) -> DType:
    name = spelling.rpartition(".")[2]  # Such as "torch.int8".
    if name == "bfloat16":
        import ml_dtypes

        return np.dtype(ml_dtypes.bfloat16)
    if name not in NAMED:
        raise ArgumentTypeError(
            f"data type {spelling!r} is not supported; "
            f"use one of {', '.join(NAMED)} or bfloat16, in native byte order"
        )
    return NAMED[name]


def is_bfloat16(dtype: DType, /) -> bool:
    return dtype.type.__name__ == "bfloat16"


def is_float(dtype: DType, /) -> bool:
    return dtype.kind == "f" or is_bfloat16(dtype)


def is_integer(dtype: DType, /) -> bool:
    return dtype.kind in "iu"


@cache
def limits(dtype: DType, /) -> tuple[Any, Any]:
    """Return the least and the greatest value of a type: infinities for floats."""
    if is_float(dtype):
        return -math.inf, math.inf
    if dtype == BOOL:
        return False, True
    return int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)


def working_type(dtype: DType, /) -> DType:
    """Return the type to compute in: float32 for 16-bit floats, else the same."""
    return FLOAT32 if dtype.itemsize == 2 and is_float(dtype) else dtype
