"""The standard's elementwise functions that have exact results."""

from __future__ import annotations

import builtins
import math
from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np

from opsapi.arrays import (
    BOOL,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    DType,
    is_float,
    is_integer,
    limits,
    working_type,
)
from opsapi.compiler import graph
from opsapi.compiler.trace.array import (
    Tracer,
    bitcast,
    convert,
    is_number,
    lift,
    promoted,
)
from opsapi.errors import TraceError

Function = Callable[..., Tracer]


def elementwise(kinds: str) -> Callable[[Function], Function]:
    """Promote a function's operands to one type, of a kind among ``"bif"``.

    16-bit floats compute in float32 and round once. As in NumPy, a function of
    floats alone takes integers as floats.
    """

    def decorate(function: Function) -> Function:
        @wraps(function)
        def promoting(*operands: Any) -> Tracer:
            nodes = promoted(*operands, real=FLOAT16 if kinds == "f" else None)
            dtype = nodes[0].dtype
            if _kind(dtype) not in kinds:
                raise TraceError(f"{function.__name__} is not defined for {dtype}")
            working = working_type(dtype)
            result = function(*(Tracer(convert(n, working)) for n in nodes)).node
            return Tracer(result if result.dtype == BOOL else convert(result, dtype))

        return promoting

    return decorate


def _kind(dtype: DType) -> str:
    return "f" if is_float(dtype) else "i" if is_integer(dtype) else "b"


def apply(op: str, *operands: Any) -> Tracer:
    """Record one `graph.POINTWISE` operation."""
    return Tracer(graph.pointwise(op, *promoted(*operands)))


def cast(x: Any, dtype: Any) -> Tracer:
    return Tracer(lift(x, np.dtype(dtype)))


def _direct(name: str, kinds: str, op: str, on_bool: str | None = None) -> Function:
    count: int = graph.POINTWISE[op].nin  # type: ignore[attr-defined]

    def function(*operands: Tracer) -> Tracer:
        if len(operands) != count:
            raise TraceError(f"{name} takes {count} array(s) but got {len(operands)}")
        return apply(
            on_bool if on_bool and operands[0].dtype == BOOL else op, *operands
        )

    function.__name__ = name
    return elementwise(kinds)(function)


def _rounding(op: str) -> Function:
    return elementwise("bif")(lambda x: apply(op, x) if is_float(x.dtype) else x)


def _logical(op: str) -> Function:
    return lambda x1, x2, /: apply(op, cast(x1, BOOL), cast(x2, BOOL))


def _comparison(op: str, *, swap: bool = False) -> Function:
    @elementwise("bif")
    def compare(a: Tracer, b: Tracer) -> Tracer:
        return apply(op, b, a) if swap else apply(op, a, b)

    def function(x1: Any, x2: Any, /) -> Tracer:
        a, b = (x if is_number(x) else Tracer(lift(x)) for x in (x1, x2))
        if _may_not_fit(a, b):
            return _compared_exactly(compare, a, b)
        if _may_not_fit(b, a):
            return _compared_exactly(lambda b, a: compare(a, b), b, a)
        return compare(a, b)

    return function


def _may_not_fit(x: Any, other: Any) -> bool:
    """Tell whether no common type holds ``x`` and an array of integers."""
    if is_number(other) or not is_integer(other.dtype):
        return False
    low, high = limits(other.dtype)
    if is_number(x):
        return x < low or x > high
    return x.dtype.kind == "i" and other.dtype == np.uint64


def _compared_exactly(compare: Function, x: Any, other: Tracer) -> Tracer:
    """Compare as NumPy does: what is outside a type is so for all of its values."""
    if is_number(x):
        return Tracer(graph.broadcast(compare(-1 if x < 0 else 1, 0).node, other.shape))
    return where(x < 0, compare(-1, 0), compare(cast(x, other.dtype), other))


add = _direct("add", "bif", "add", "or")
subtract = _direct("subtract", "if", "sub")
multiply = _direct("multiply", "bif", "mul", "and")
negative = _direct("negative", "if", "neg")
maximum = _direct("maximum", "bif", "max", "or")
minimum = _direct("minimum", "bif", "min", "and")
sqrt = _direct("sqrt", "f", "sqrt")
copysign = _direct("copysign", "f", "copysign")
bitwise_and = _direct("bitwise_and", "bi", "and")
bitwise_or = _direct("bitwise_or", "bi", "or")
bitwise_xor = _direct("bitwise_xor", "bi", "xor")
floor, ceil, trunc, round = map(_rounding, ("floor", "ceil", "trunc", "rint"))
logical_and, logical_or, logical_xor = map(_logical, ("and", "or", "xor"))
less, less_equal, equal, not_equal = map(_comparison, ("lt", "le", "eq", "ne"))
greater, greater_equal = _comparison("lt", swap=True), _comparison("le", swap=True)


def where(condition: Any, x1: Any, x2: Any, /) -> Tracer:
    return Tracer(graph.pointwise("select", lift(condition, BOOL), *promoted(x1, x2)))


def usually(condition: Tracer, x1: Tracer, x2: Tracer) -> Tracer:
    """Like `where`, but ``x2`` is computed only for vectors that need it."""
    return Tracer(
        graph.pointwise(
            "usually", condition.node, x1.node, where(condition, x1, x2).node
        )
    )


def clip(x: Any, /, min: Any = None, max: Any = None) -> Tracer:
    """The result has the type of ``x``, unless floats bound integers."""
    result = Tracer(lift(x))
    dtype, (low, high) = result.dtype, limits(result.dtype)
    for bound, limit in ((min, maximum), (max, minimum)):
        if isinstance(bound, int) and is_integer(dtype):
            bound = builtins.min(builtins.max(bound, low), high)
        if bound is not None:
            result = limit(result, bound)
    return result if _kind(result.dtype) != _kind(dtype) else cast(result, dtype)


def logical_not(x: Any, /) -> Tracer:
    return logical_xor(x, True)


def divide(x1: Any, x2: Any, /) -> Tracer:
    return _divide(*map(Tracer, promoted(x1, x2, real=FLOAT64)))


_divide = _direct("divide", "f", "div")


@elementwise("bif")
def positive(x: Tracer) -> Tracer:
    return x


@elementwise("bif")
def abs(x: Tracer) -> Tracer:
    return x if x.dtype.kind in "bu" else apply("abs", x)


@elementwise("if")
def square(x: Tracer) -> Tracer:
    return x * x


@elementwise("if")
def reciprocal(x: Tracer) -> Tracer:
    if is_integer(x.dtype):  # NumPy would truncate it, and others would not.
        raise TraceError(f"reciprocal is not defined for {x.dtype}; write 1 / x")
    return 1 / x


@elementwise("if")
def sign(x: Tracer) -> Tracer:
    return where(x != x, x, cast(x > 0, x.dtype) - cast(x < 0, x.dtype))


@elementwise("bif")
def isnan(x: Tracer) -> Tracer:
    return x != x


@elementwise("f")
def isinf(x: Tracer) -> Tracer:
    return abs(x) == math.inf


@elementwise("f")
def isfinite(x: Tracer) -> Tracer:
    return abs(x) < math.inf


def bits_of(x: Tracer) -> Tracer:
    return bitcast(x, f"int{8 * x.dtype.itemsize}")


@elementwise("f")
def signbit(x: Tracer) -> Tracer:
    return bits_of(x) < 0


def nextafter(x1: Any, x2: Any, /) -> Tracer:
    x, goal = (Tracer(node) for node in promoted(x1, x2, real=FLOAT16))
    bits = bits_of(x)
    stepped = bitcast(where((x < goal) == (x > 0), bits + 1, bits - 1), x.dtype)
    tiniest = bitcast(cast(1, bits.dtype), x.dtype)
    result = where(x == goal, goal, where(x == 0, copysign(tiniest, goal), stepped))
    return where(isnan(x) | isnan(goal), x + goal, result)


@elementwise("bi")
def bitwise_invert(x: Tracer) -> Tracer:
    return x ^ ~x.dtype.type(0)


@elementwise("i")
def bitwise_left_shift(x: Tracer, n: Tracer) -> Tracer:
    last = 8 * x.dtype.itemsize - 1
    return where((n < 0) | (n > last), 0, apply("shl", x, clip(n, 0, last)))


@elementwise("i")
def bitwise_right_shift(x: Tracer, n: Tracer) -> Tracer:
    last = 8 * x.dtype.itemsize - 1
    beyond = (n < 0) | (n > last)
    shifted = apply("shr", x, where(beyond, last, n))
    return shifted if x.dtype.kind == "i" else where(beyond, 0, shifted)


@elementwise("if")
def floor_divide(a: Tracer, b: Tracer) -> Tracer:
    return _divmod(a, b)[0]


@elementwise("if")
def remainder(a: Tracer, b: Tracer) -> Tracer:
    return _divmod(a, b)[1]


def _truncated_remainder(a: Tracer, b: Tracer) -> Tracer:
    exact = apply("rem", a, b)
    if a.dtype != FLOAT32:
        return exact
    # While the quotient has at most 24 bits, float64 makes no error that matters.
    x, y = cast(a, FLOAT64), cast(b, FLOAT64)
    quick = copysign(cast(x - trunc(x / y) * y, FLOAT32), a)
    ordinary = (abs(x) < 2**24 * abs(y)) & isfinite(b)
    return Tracer(graph.pointwise("usually", ordinary.node, quick.node, exact.node))


def _divmod(a: Tracer, b: Tracer) -> tuple[Tracer, Tracer]:
    real = is_float(a.dtype)
    # Processors trap on these integer divisors. NumPy gives 0, and a wrapped -a.
    divisor = b if real else where((b == 0) | (b == -1), 1, b)
    rest = _truncated_remainder(a, divisor)
    overshot = (rest != 0) & ((rest < 0) != (b < 0))
    modulus = where(overshot, rest + b, rest)
    if not real:
        quotient = apply("quot", a, divisor) - cast(overshot, a.dtype)
        return where(b == 0, 0, where(b == -1, -a, quotient)), modulus
    nearly = (a - rest) / b - cast(overshot, a.dtype)
    quotient = floor(nearly) + cast(nearly - floor(nearly) > 0.5, a.dtype)
    quotient = where(b == 0, a / b, where(nearly == 0, copysign(0, a / b), quotient))
    return quotient, where(rest == 0, copysign(0, b), modulus)


real = conj = positive
