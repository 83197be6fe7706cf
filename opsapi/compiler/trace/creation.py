"""The standard's functions that make arrays, and that ask about types.

There is one device, so ``device`` is accepted and has no effect.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from opsapi.arrays import (
    FLOAT16,
    FLOAT64,
    INT64,
    DType,
    Shape,
    as_dtype,
    checks,
    is_array,
    is_bfloat16,
)
from opsapi.arrays.dtypes import NAMED
from opsapi.compiler import graph
from opsapi.compiler.trace.array import Tracer, lift
from opsapi.compiler.trace.elementwise import where


def as_shape(shape: Any) -> Shape:
    return checks.integers("shape", shape if np.ndim(shape) else [shape], least=0)


def _optional(dtype: Any) -> DType | None:
    return None if dtype is None else as_dtype(dtype)


def asarray(
    obj: Any, /, *, dtype: Any = None, device: Any = None, copy: bool | None = None
) -> Tracer:
    if (
        isinstance(obj, Tracer)
        and not copy
        and _optional(dtype or obj.dtype) == obj.dtype
    ):
        return obj
    node = lift(obj, _optional(dtype))
    return Tracer(node) if isinstance(obj, Tracer) else _created(node)


def _created(node: graph.Node) -> Tracer:
    result = Tracer(node)
    result.immutable = False
    return result


def astype(x: Any, dtype: Any, /, *, copy: bool = True, device: Any = None) -> Tracer:
    return asarray(x, dtype=dtype, copy=copy)


def full(
    shape: Any, fill_value: Any, *, dtype: Any = None, device: Any = None
) -> Tracer:
    return _created(
        graph.broadcast(lift(fill_value, _optional(dtype)), as_shape(shape))
    )


def full_like(
    x: Any, /, fill_value: Any, *, dtype: Any = None, device: Any = None
) -> Tracer:
    return full(x.shape, fill_value, dtype=dtype or x.dtype)


def _filled_with(value: int) -> tuple[Callable[..., Tracer], Callable[..., Tracer]]:
    def of_shape(shape: Any, *, dtype: Any = None, device: Any = None) -> Tracer:
        return full(shape, value, dtype=dtype or FLOAT64)

    def like(x: Any, /, *, dtype: Any = None, device: Any = None) -> Tracer:
        return full_like(x, value, dtype=dtype)

    return of_shape, like


def _computed_now(function: Callable[..., Any]) -> Callable[..., Tracer]:
    def create(
        *args: Any, dtype: Any = None, device: Any = None, **options: Any
    ) -> Tracer:
        return Tracer(lift(function(*args, dtype=_optional(dtype), **options)))

    return create


zeros, zeros_like = empty, empty_like = _filled_with(0)
ones, ones_like = _filled_with(1)
arange = _computed_now(np.arange)
eye = _computed_now(np.eye)
linspace = _computed_now(np.linspace)


def positions(shape: Shape, axis: int) -> Tracer:
    """Return each element's index along ``axis``, in a shape that broadcasts."""
    axis = checks.axis(axis, len(shape))
    own = tuple(n if k == axis else 1 for k, n in enumerate(shape))
    return Tracer(graph.position(own, graph.axes_of(own)[axis].index))


def tril(x: Any, /, *, k: int = 0) -> Tracer:
    below = positions(x.shape, -1) <= positions(x.shape, -2) + k
    return where(below, x, zeros_like(x))


def triu(x: Any, /, *, k: int = 0) -> Tracer:
    above = positions(x.shape, -1) >= positions(x.shape, -2) + k
    return where(above, x, zeros_like(x))


def _type_of(x: Any) -> DType:
    return as_dtype(x.dtype if is_array(x) else x)


def finfo(type: Any, /) -> Any:
    import ml_dtypes

    return ml_dtypes.finfo(_type_of(type))  # type: ignore[no-untyped-call]


def iinfo(type: Any, /) -> Any:
    return np.iinfo(_type_of(type))


def can_cast(from_: Any, to: Any, /) -> bool:
    return np.can_cast(_type_of(from_), as_dtype(to))


def isdtype(dtype: Any, kind: Any) -> bool:
    if isinstance(kind, tuple):
        return any(isdtype(dtype, one) for one in kind)
    if not isinstance(kind, str):
        return as_dtype(dtype) == as_dtype(kind)
    dtype = as_dtype(dtype)
    return np.isdtype(FLOAT16 if is_bfloat16(dtype) else dtype, kind)


class Info:
    """The answer of ``__array_namespace_info__()``."""

    def capabilities(self) -> dict[str, Any]:
        return {
            "boolean indexing": False,
            "data-dependent shapes": False,
            "max dimensions": 64,
        }

    def default_device(self) -> str:
        return Tracer.device

    def devices(self) -> list[str]:
        return [Tracer.device]

    def default_dtypes(self, *, device: Any = None) -> dict[str, DType]:
        return {"real floating": FLOAT64, "integral": INT64, "indexing": INT64}

    def dtypes(self, *, device: Any = None, kind: Any = None) -> dict[str, DType]:
        return {n: t for n, t in NAMED.items() if kind is None or isdtype(t, kind)}
