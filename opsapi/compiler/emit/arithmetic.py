"""The pointwise operations, as instructions that round exactly as NumPy does."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from opsapi.arrays import BOOL, FLOAT16, FLOAT32, FLOAT64, DType, is_float, limits
from opsapi.compiler.emit.builder import Builder, Value, constant

# For each op, its instruction on floats, signed integers and unsigned ones.
_INSTRUCTIONS = {
    "add": ("fadd", "add", "add"),
    "sub": ("fsub", "sub", "sub"),
    "mul": ("fmul", "mul", "mul"),
    "div": ("fdiv", "", ""),
    "quot": ("", "sdiv", "udiv"),
    "rem": ("frem", "srem", "urem"),
    "and": ("", "and", "and"),
    "or": ("", "or", "or"),
    "xor": ("", "xor", "xor"),
    "shl": ("", "shl", "shl"),
    "shr": ("", "ashr", "lshr"),
    "lt": ("fcmp olt", "icmp slt", "icmp ult"),
    "le": ("fcmp ole", "icmp sle", "icmp ule"),
    "eq": ("fcmp oeq", "icmp eq", "icmp eq"),
    "ne": ("fcmp une", "icmp ne", "icmp ne"),
}
_INTRINSICS = {
    "muladd": ("fmuladd", "", ""),
    "fma": ("fma", "", ""),
    "abs": ("fabs", "abs", ""),
    "min": ("", "smin", "umin"),
    "max": ("", "smax", "umax"),
    "rint": ("roundeven", "", ""),
    **{op: (op, "", "") for op in ("sqrt", "floor", "ceil", "trunc", "copysign")},
}


def element(dtype: DType) -> str:
    """Return the type of a value in a register. 16-bit floats travel as their bits."""
    special = {BOOL: "i1", FLOAT32: "float", FLOAT64: "double"}
    return special.get(dtype) or f"i{8 * dtype.itemsize}"


def stored_element(dtype: DType) -> str:
    return "i8" if dtype == BOOL else element(dtype)


def literal(value: Any, dtype: DType) -> Value:
    is_half = is_float(dtype) and dtype.itemsize == 2
    return constant(value.view("uint16") if is_half else value, element(dtype))


def pointwise(
    b: Builder, op: str, args: Sequence[Value], source: DType, result: DType
) -> Value:
    """Apply an operation whose last operand has the type ``source``."""
    kind = 0 if is_float(source) else 1 if source.kind == "i" else 2
    x = args[0]
    match op:
        case "select":
            return b.select(*args)
        case "cast":
            return _cast(b, x, source, result)
        case "saturate":
            low, high = (constant(end, x.element) for end in limits(result))
            x = b.intrinsic("smin", b.intrinsic("smax", x, low), high)
            return b.convert("trunc", x, element(result))
        case "high":
            first, second = (b.convert("sext", y, "i64") for y in args[:2])
            total = b.binary("add", b.binary("mul", first, second), args[2])
            return b.convert("trunc", b.binary("ashr", total, 32), "i32")
        case "ldexp":
            return _ldexp(b, x, args[1], source)
        case "bitcast":
            return b.convert("bitcast", x, element(result))
        case "neg" if is_float(source):
            return b.compute(f"fneg {x}", x.element, x.lanes, x)
        case "neg":
            return b.binary("sub", constant(0, x.element), x)
        case "min" | "max" if is_float(source):
            return _extreme(b, op, *args)
    if op in _INSTRUCTIONS:
        return b.binary(_INSTRUCTIONS[op][kind], *args)
    name = _INTRINSICS[op][kind]
    return b.intrinsic(name, *args, flag=name == "abs")


def _extreme(b: Builder, op: str, x: Value, y: Value) -> Value:
    """Take a minimum or maximum that propagates NaN, as one instruction does for x."""
    beats = b.binary("fcmp olt" if op == "min" else "fcmp ogt", y, x)
    result = b.select(beats, y, x)
    # LLVM folds this away when y is a constant.
    return b.select(b.binary("fcmp uno", y, y), y, result)


def _ldexp(b: Builder, x: Value, k: Value, dtype: DType) -> Value:
    """Multiply by two halves of ``2**k``, each of which must be a normal number."""
    info, integer = np.finfo(dtype), f"i{8 * dtype.itemsize}"
    # With this added, the lowest bits count k and both halves' biases.
    origin = constant(1.5 * 2.0**info.nmant + 2 * (info.maxexp - 1), k.element)
    both = b.convert("bitcast", b.binary("fadd", k, origin), integer)
    half = b.binary("lshr", both, 1)
    for exponent in half, b.binary("sub", both, half):
        power = b.convert("bitcast", b.binary("shl", exponent, info.nmant), x.element)
        x = b.binary("fmul", x, power)
    return x


def _cast(b: Builder, x: Value, source: DType, result: DType) -> Value:
    if source == FLOAT16:
        return b.convert("fpext", b.convert("bitcast", x, "half"), "float")
    if result == FLOAT16:
        return b.convert("bitcast", b.convert("fptrunc", x, "half"), "i16")
    if is_float(source) and is_float(result):
        op = "fpext" if result == FLOAT64 else "fptrunc"
    elif is_float(source):
        op = "fptosi" if result.kind == "i" else "fptoui"
    elif is_float(result):
        op = "sitofp" if source.kind == "i" else "uitofp"
    else:
        return b.resize(x, element(result), signed=source.kind == "i")
    return b.convert(op, x, element(result))
