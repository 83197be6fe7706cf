"""Unary, binary, comparison and logical operators."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal, TypeAlias, get_args

from opsapi.arrays import (
    BOOL,
    Array,
    as_dtype,
    astype,
    checks,
    divide,
    dtype_of,
    filled,
    is_float,
    is_integer,
    library,
    limits,
    namespace,
    sqrt,
    widest_float,
)
from opsapi.errors import ArgumentError, ArgumentTypeError
from opsapi.ops.common import is_number, operator, reals

__all__ = ["binary", "compare", "logical", "unary"]

UnaryOperation: TypeAlias = Literal[
    "abs", "ceil", "exp", "floor", "log", "logical_not", "neg", "rsqrt", "sin", "sqrt"
]
BinaryOperation: TypeAlias = Literal[
    "add",
    "sub",
    "mul",
    "div",
    "floor_div",
    "maximum",
    "minimum",
    "power",
    "squared_difference",
]
ComparisonOperation: TypeAlias = Literal[
    "equal", "not_equal", "greater", "greater_equal", "less", "less_equal"
]
LogicalOperation: TypeAlias = Literal["and", "or"]

ON_INTEGERS = ("abs", "neg", "ceil", "floor")
"""The unary operations that take plain integers."""


@operator
def unary(x: Array, /, *, operation: UnaryOperation) -> Array:
    """Apply a function to each element. ``"rsqrt"`` is ``1 / sqrt(x)``.

    ``"logical_not"`` takes bool. ``"abs"``, ``"neg"``, ``"ceil"`` and ``"floor"`` also
    take integers, which wrap. Outside of a function's domain the result is NaN.
    """
    checks.choice("operation", operation, get_args(UnaryOperation))
    xp = namespace(x)
    if operation == "logical_not":
        _check_bool(x)
        return xp.logical_not(x)
    if is_integer(dtype_of(x)) and operation in ON_INTEGERS:
        return xp.abs(x) if operation == "abs" else -x if operation == "neg" else x + 0
    (real,) = reals(x)
    function = _OF_ONE_REAL.get(operation) or getattr(xp, operation)
    return astype(function(real), dtype_of(x))


@operator
def binary(a: Array, b: Array | float, /, *, operation: BinaryOperation) -> Array:
    """Combine two arrays of one type, which broadcast as in NumPy, or one and a number.

    NaN wins a maximum or a minimum. ``"floor_div"`` takes the floor of the quotient in
    float64. Integers are exact, and wrap where they overflow. Of them, ``"div"`` and a
    negative ``"power"`` round toward zero, and a division by zero gives 0.
    """
    checks.choice("operation", operation, get_args(BinaryOperation))
    left, right = _operands(a, b)
    if dtype_of(a) == BOOL:
        raise ArgumentTypeError("needs numbers but got bool; use logical, or cast")
    functions = _OF_REALS if is_float(dtype_of(a)) else _OF_INTEGERS
    return astype(functions[operation](left, right), dtype_of(a))


@operator
def compare(a: Array, b: Array | float, /, *, operation: ComparisonOperation) -> Array:
    """Compare two arrays of one type, which broadcast, or one and a number.

    The result is bool. NaN is unequal to everything, and False is less than True.
    """
    checks.choice("operation", operation, get_args(ComparisonOperation))
    left, right = _operands(a, b)
    xp = namespace(left, right)
    if dtype_of(a) == BOOL:
        left, right = (astype(x, as_dtype("uint8")) for x in (left, right))
    return getattr(xp, operation)(left, right)


@operator
def logical(a: Array, b: Array, /, *, operation: LogicalOperation) -> Array:
    """Take the ``"and"`` or the ``"or"`` of two bool arrays, which broadcast."""
    checks.choice("operation", operation, get_args(LogicalOperation))
    left, right = _operands(a, b)
    _check_bool(left)
    return left & right if operation == "and" else left | right


def _check_bool(x: Array) -> None:
    if dtype_of(x) != BOOL:
        raise ArgumentTypeError(f"needs bool but got {dtype_of(x)}; compare or cast it")


def _operands(a: Array, b: Any) -> tuple[Array, ...]:
    """Check a pair, and bring it to the type that it computes in."""
    library(a)
    dtype = dtype_of(a)
    if not is_number(b):
        library(a, b)
        checks.broadcast(tuple(a.shape), tuple(b.shape))
        if dtype_of(b) != dtype:
            raise ArgumentTypeError(
                f"needs one type for both but got {dtype} and {dtype_of(b)}; cast one"
            )
    elif not is_float(dtype):
        low, high = limits(dtype)
        if not (low <= b <= high and b == int(b)):
            raise ArgumentError(f"{dtype} cannot hold {b}; cast the array first")
        b = filled((), type(low)(b), like=a)
    return reals(a, b) if is_float(dtype) else (a, b)


def _rsqrt(x: Array) -> Array:
    return divide(filled((), 1.0, like=x), sqrt(x))


def _squared_difference(a: Array, b: Array) -> Array:
    difference = a - b
    return difference * difference


def _floor_of_quotient(a: Array, b: Array) -> Array:
    # A float32 quotient may round up to a whole number, as 1 / 0.1 does.
    wide = widest_float(a)
    return namespace(a, b).floor(divide(astype(a, wide), astype(b, wide)))


def _integer_quotient(a: Array, b: Array, *, floor: bool) -> Array:
    # Libraries differ, or trap, on a zero divisor and on the least integer over -1.
    xp, signed = namespace(a, b), dtype_of(a).kind == "i"
    awkward = (b == 0) | (b == -1) if signed else b == 0
    divisor = xp.where(awkward, filled((), 1, like=b), b)
    quotient = a // divisor
    if signed and not floor:
        inexact = quotient * divisor != a
        quotient = quotient + astype(inexact & (quotient < 0), dtype_of(a))
    return xp.where(awkward, a * b, quotient)


def _integer_power(a: Array, b: Array) -> Array:
    xp, dtype, one = namespace(a, b), dtype_of(a), filled((), 1, like=a)
    result, square = xp.where(b & 1 != 0, a, one), a
    for bit in range(1, limits(dtype)[1].bit_length()):
        square = square * square
        result = xp.where((b >> bit) & 1 != 0, result * square, result)
    return xp.where((b < 0) & (xp.abs(a) != 1), filled((), 0, like=a), result)


_OF_ONE_REAL: dict[str, Callable[[Array], Array]] = {
    "neg": lambda x: -x,
    "rsqrt": _rsqrt,
    "sqrt": sqrt,
}
_Functions: TypeAlias = dict[str, Callable[[Array, Array], Array]]
_OF_NUMBERS: _Functions = {
    "add": lambda a, b: a + b,
    "sub": lambda a, b: a - b,
    "mul": lambda a, b: a * b,
    "maximum": lambda a, b: namespace(a, b).maximum(a, b),
    "minimum": lambda a, b: namespace(a, b).minimum(a, b),
    "squared_difference": _squared_difference,
}
_OF_REALS: _Functions = _OF_NUMBERS | {
    "div": divide,
    "floor_div": _floor_of_quotient,
    "power": lambda a, b: a**b,
}
_OF_INTEGERS: _Functions = _OF_NUMBERS | {
    "div": lambda a, b: _integer_quotient(a, b, floor=False),
    "floor_div": lambda a, b: _integer_quotient(a, b, floor=True),
    "power": _integer_power,
}
