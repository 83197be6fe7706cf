"""Unary, binary, comparison and logical operators."""

from __future__ import annotations

import sys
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
    pointwise,
    sqrt,
    where,
    widest_float,
)
from opsapi.arrays.primitives import Primitive
from opsapi.arrays.special import erf
from opsapi.errors import ArgumentError, ArgumentTypeError
from opsapi.ops.common import is_number, operator, reals

__all__ = ["binary", "compare", "logical", "unary"]

UnaryOperation: TypeAlias = Literal[
    "abs", "acos", "acosh", "asin", "asinh", "atan", "atanh", "bitwise_not", "ceil",
    "cos", "cosh", "erf", "exp", "expm1", "floor", "is_inf", "is_nan", "log", "log1p",
    "logical_not", "neg", "reciprocal", "round", "rsqrt", "sign", "sin", "sinh", "sqrt",
    "tan",
]  # fmt: skip
BinaryOperation: TypeAlias = Literal[
    "add", "sub", "mul", "div", "floor_div", "floor_mod", "mod", "maximum", "minimum",
    "power", "squared_difference", "atan2",
    "bitwise_and", "bitwise_or", "bitwise_xor", "left_shift", "right_shift",
]  # fmt: skip
ComparisonOperation: TypeAlias = Literal[
    "equal", "not_equal", "greater", "greater_equal", "less", "less_equal"
]
LogicalOperation: TypeAlias = Literal["and", "or", "xor"]

ON_INTEGERS = ("abs", "neg", "sign", "ceil", "floor", "round", "bitwise_not")
"""The unary operations that take plain integers."""
PREDICATES = ("is_inf", "is_nan")
"""The unary operations that take floats and give bool."""


@operator
def unary(x: Array, /, *, operation: UnaryOperation) -> Array:
    """Apply a function to each element. ``"rsqrt"`` is ``1 / sqrt(x)``.

    ``"logical_not"`` takes bool, and ``"bitwise_not"`` integers. ``"abs"``, ``"neg"``,
    ``"sign"``, ``"ceil"``, ``"floor"`` and ``"round"``, whose ties go to even, also
    take integers, which wrap. ``"is_inf"`` and ``"is_nan"`` give bool. Outside of a
    function's domain the result is NaN.
    """
    checks.choice("operation", operation, get_args(UnaryOperation))
    xp = namespace(x)
    if operation == "logical_not":
        _check_bool(x)
        return xp.logical_not(x)
    if is_integer(dtype_of(x)) and operation in ON_INTEGERS:
        return _OF_ONE_INTEGER.get(operation, lambda whole: whole + 0)(x)
    if operation == "bitwise_not":
        raise ArgumentTypeError(f"bitwise_not needs integers but got {dtype_of(x)}")
    (real,) = reals(x)
    if operation in PREDICATES:
        return xp.isinf(real) if operation == "is_inf" else xp.isnan(real)
    function = _OF_ONE_REAL.get(operation) or getattr(xp, operation)
    return astype(function(real), dtype_of(x))


@operator
def binary(a: Array, b: Array | float, /, *, operation: BinaryOperation) -> Array:
    """Combine two arrays of one type, which broadcast as in NumPy, or one and a number.

    NaN wins a maximum or a minimum. ``"floor_div"`` takes the floor of the quotient in
    float64. Integers are exact, and wrap where they overflow. Of them, ``"div"`` and a
    negative ``"power"`` round toward zero, and a division by zero gives 0.
    ``"floor_mod"`` has the sign of ``b``, as Python's ``%``, and ``"mod"`` that of
    ``a``, as C's. A shift by a negative count, or by the width or more, leaves only
    copies of the sign.
    """
    checks.choice("operation", operation, get_args(BinaryOperation))
    left, right = _operands(a, b)
    if dtype_of(a) == BOOL:
        raise ArgumentTypeError("needs numbers but got bool; use logical, or cast")
    function = binary_function(operation, real=is_float(dtype_of(a)))
    return astype(function(left, right), dtype_of(a))


def binary_function(operation: str, *, real: bool) -> Callable[[Array, Array], Array]:
    """Return an operation on real values or on integers, if it has a meaning there."""
    functions = _OF_REALS if real else _OF_INTEGERS
    if operation not in functions:
        kind = "integers with no scale" if real else "real values"
        raise ArgumentTypeError(f"{operation} needs {kind}; cast first")
    return functions[operation]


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
    """Take the ``"and"``, ``"or"`` or ``"xor"`` of two bool arrays, which broadcast."""
    checks.choice("operation", operation, get_args(LogicalOperation))
    left, right = _operands(a, b)
    _check_bool(left)
    return _OF_INTEGERS[f"bitwise_{operation}"](left, right)


def _check_bool(x: Array) -> None:
    if dtype_of(x) != BOOL:
        raise ArgumentTypeError(f"needs bool but got {dtype_of(x)}; compare or cast it")


def _operands(a: Array, b: Any) -> tuple[Array, ...]:
    """Check a pair, and bring it to the type that it computes in."""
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


def _reciprocal(x: Array) -> Array:
    return divide(filled((), 1.0, like=x), x)


def _squared_difference(a: Array, b: Array) -> Array:
    difference = a - b
    return difference * difference


@pointwise
def _floor_of_quotient(a: Array, b: Array) -> Array:
    # A float32 quotient may round up to a whole number, as 1 / 0.1 does.
    wide = widest_float(a)
    return namespace(a, b).floor(divide(astype(a, wide), astype(b, wide)))


@pointwise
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


@pointwise
def _integer_power(a: Array, b: Array) -> Array:
    xp, dtype, one = namespace(a, b), dtype_of(a), filled((), 1, like=a)
    result, square = where(b & 1 != 0, a, one), a
    for bit in range(1, limits(dtype)[1].bit_length()):
        square = square * square
        result = where((b >> bit) & 1 != 0, result * square, result)
    return xp.where((b < 0) & (xp.abs(a) != 1), filled((), 0, like=a), result)


@pointwise
def _integer_remainder(a: Array, b: Array, *, floor: bool) -> Array:
    rest = a - _integer_quotient(a, b, floor=floor) * b
    return namespace(a, b).where(b == 0, filled((), 0, like=a), rest)


@pointwise
def _real_remainder(a: Array, b: Array, *, floor: bool) -> Array:
    # Libraries agree on positive operands, and on nothing else.
    xp = namespace(a, b)
    size, bound = xp.abs(a), xp.abs(b)
    exact = getattr(xp, "fmod", xp.remainder)  # CuPy's remainder rounds a product.
    rest = xp.copysign(where(size < bound, size, exact(size, bound)), a)
    if not floor:
        return rest
    return xp.copysign(where((rest != 0) & ((a < 0) != (b < 0)), rest + b, rest), b)


@pointwise
def _shifted(a: Array, b: Array, *, left: bool) -> Array:
    last = 8 * dtype_of(a).itemsize - 1
    inside = (b >= 0) & (b <= last)
    count = where(inside, b, filled((), last, like=b))
    if not left and dtype_of(a).kind == "i":
        return a >> count
    return where(inside, a << count if left else a >> count, filled((), 0, like=a))


def _sign(x: Array) -> Array:
    return namespace(x).where(x == x, _signum(x), x)  # torch would turn NaN into 0.


@Primitive
def _signum(x: Array, /) -> Array:
    return namespace(x).sign(x)


@_signum.on("cupy")
def _signum_without_waiting(x: Array, /) -> Array:
    # array-api-compat's sign assigns through a mask, which waits for the device.
    return sys.modules["cupy"].sign(x)


_OF_ONE_INTEGER: dict[str, Callable[[Array], Array]] = {
    "abs": abs,
    "bitwise_not": lambda x: ~x,
    "neg": lambda x: -x,
    "sign": _sign,
}
_OF_ONE_REAL: dict[str, Callable[[Array], Array]] = {
    "erf": erf,
    "neg": lambda x: -x,
    "reciprocal": _reciprocal,
    "sign": _sign,
    "rsqrt": lambda x: _reciprocal(sqrt(x)),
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
    "floor_mod": lambda a, b: _real_remainder(a, b, floor=True),
    "mod": lambda a, b: _real_remainder(a, b, floor=False),
    "power": lambda a, b: a**b,
    "atan2": lambda a, b: namespace(a, b).atan2(a, b),
}
_OF_INTEGERS: _Functions = _OF_NUMBERS | {
    "div": lambda a, b: _integer_quotient(a, b, floor=False),
    "floor_div": lambda a, b: _integer_quotient(a, b, floor=True),
    "floor_mod": lambda a, b: _integer_remainder(a, b, floor=True),
    "mod": lambda a, b: _integer_remainder(a, b, floor=False),
    "power": _integer_power,
    "bitwise_and": lambda a, b: a & b,
    "bitwise_or": lambda a, b: a | b,
    "bitwise_xor": lambda a, b: a ^ b,
    "left_shift": lambda a, b: _shifted(a, b, left=True),
    "right_shift": lambda a, b: _shifted(a, b, left=False),
}
