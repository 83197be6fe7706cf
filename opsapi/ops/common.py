"""What the operator families share."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any, Literal, ParamSpec, TypeAlias

import numpy as np

from opsapi.arrays import (
    Array,
    Shape,
    astype,
    checks,
    dtype_of,
    filled,
    is_array,
    is_float,
    library,
    namespace,
    quietly,
    working_type,
)
from opsapi.arrays.libraries import count_up
from opsapi.errors import ArgumentError, ArgumentTypeError, BackendError

P = ParamSpec("P")
Layout: TypeAlias = Literal["NHWC", "NCHW"]
LAYOUTS = ("NHWC", "NCHW")


def operator(function: Callable[P, Array]) -> Callable[P, Array]:
    """Mark an operator: its errors name it, and it raises no float warnings."""
    quiet = quietly(function)

    @wraps(function)
    def named(*args: P.args, **kwargs: P.kwargs) -> Array:
        try:
            return quiet(*args, **kwargs)
        except (ArgumentError, ArgumentTypeError) as error:
            raise type(error)(f"{function.__name__}: {error}") from None
        except NotImplementedError as error:  # As torch is, for sums of uint32.
            raise BackendError(
                f"{function.__name__}: the arrays' library lacks a kernel: {error}"
            ) from None
        except (AttributeError, TypeError):
            _check_arrays(function, args, kwargs)
            raise

    return named


def _check_arrays(function: Callable[..., Array], args: Any, kwargs: Any) -> None:
    """After a failure, see if the cause is a list or the like in place of an array."""
    parameters = inspect.signature(function).parameters
    for name, value in (dict(zip(parameters, args, strict=False)) | kwargs).items():
        wanted = parameters[name].annotation if name in parameters else None
        needed = wanted == "Array" or (wanted == "Array | None" and value is not None)
        if needed and not is_array(value):
            raise ArgumentTypeError(
                f"{function.__name__}: expected an array for {name} but got "
                f"{type(value).__name__}; numpy.asarray makes one"
            ) from None


def reals(x: Array, /, *operands: Array | float) -> tuple[Array, ...]:
    """Bring float arrays and Python numbers to the type that ``x`` computes in."""
    arrays = [x, *(value for value in operands if not is_number(value))]
    library(*arrays)
    for dtype in map(dtype_of, arrays):
        if not is_float(dtype):
            raise ArgumentTypeError(
                f"needs real values but got {dtype}; dequantize first, or run "
                "quantized tensors through a Workload"
            )
    x = astype(x, working_type(dtype_of(x)))
    return x, *(
        filled((), float(value), like=x)
        if is_number(value)
        else astype(value, dtype_of(x))
        for value in operands
    )


def is_number(value: object) -> bool:
    return isinstance(value, float | int | np.generic)


def channel_axis(shape: Shape, layout: Layout) -> int:
    """Return the last axis for "NHWC" and axis 1 for "NCHW", at any rank from 2."""
    checks.choice("layout", layout, LAYOUTS)
    if len(shape) < 2:
        raise ArgumentError(
            f"needs rank 2 or more, for batch and channels, but got shape {shape}"
        )
    return len(shape) - 1 if layout == "NHWC" else 1


def along(length: int, axis: int, rank: int) -> Shape:
    """Return the shape in which a vector broadcasts along one axis."""
    return (length, *(1,) * (rank - 1 - axis))


def positions(length: int, axis: int, rank: int, *, beside: Array) -> Array:
    """Count along one axis in int32, in a shape that broadcasts at this rank."""
    numbers = count_up(length, beside=beside)
    return namespace(numbers).reshape(numbers, along(length, axis, rank))
