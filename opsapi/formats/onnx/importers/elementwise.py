"""Arithmetic, comparisons and logic."""

from __future__ import annotations

from functools import partial, reduce
from typing import Any

import numpy as np

from opsapi.arrays import BOOL, FLOAT64, INT64, DType, is_float, working_type
from opsapi.errors import ArgumentError
from opsapi.formats.onnx.node import Node, Results, importer
from opsapi.formats.onnx.tensors import data_type
from opsapi.network import Tensor
from opsapi.workloads import (
    Activation,
    BitCast,
    Comparison,
    ElementwiseUnary,
    LogicalBinary,
    Select,
)

_SAME_NAME = (
    "Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Erf Exp Expm1 Floor Log Log1p "
    "Neg Reciprocal Round Sign Sin Sinh Sqrt Tan"
)
_UNARY = {name: name.lower() for name in _SAME_NAME.split()} | {
    "BitwiseNot": "bitwise_not",
    "IsNaN": "is_nan",
    "Not": "logical_not",
}
_BINARY = {
    "Add": "add",
    "Sub": "sub",
    "Mul": "mul",
    "Div": "div",
    "Max": "maximum",
    "Min": "minimum",
    "BitwiseAnd": "bitwise_and",
    "BitwiseOr": "bitwise_or",
    "BitwiseXor": "bitwise_xor",
}
_COMPARISONS = {
    "Equal": "equal",
    "Greater": "greater",
    "GreaterOrEqual": "greater_equal",
    "Less": "less",
    "LessOrEqual": "less_equal",
}


def unary(node: Node, operation: Any, x: Tensor) -> Tensor:
    return node.add(ElementwiseUnary(operation=operation), x)


def compared(node: Node, operation: Any, a: Tensor, b: Tensor | float) -> Tensor:
    """Add a `Comparison`. A number takes the type of ``a``."""
    b = b if isinstance(b, Tensor) else node.constant(b, a.dtype)
    return node.add(Comparison(operation=operation), a, b)


def where(node: Node, condition: Tensor, a: Tensor | float, b: Tensor) -> Tensor:
    """Add a `Select`. A number takes the type of ``b``."""
    a = a if isinstance(a, Tensor) else node.constant(a, b.dtype)
    return node.add(Select(), condition, a, b)


def real(node: Node, x: Tensor) -> Tensor:
    """Bring ``x`` to a float type that several steps may round to."""
    return node.cast(x, working_type(x.dtype) if is_float(x.dtype) else FLOAT64)


def longest(x: Tensor) -> DType:
    """Return the 64-bit type of the kind of ``x``."""
    return FLOAT64 if is_float(x.dtype) else np.dtype(f"{x.dtype.kind}8")


@importer(*_UNARY)
def _unary(node: Node) -> Results:
    (x,) = node.inputs
    if node.op == "Erf" and not is_float(x.dtype):
        return node.cast(unary(node, "erf", real(node, x)), x.dtype)
    return unary(node, _UNARY[node.op], x)


@importer("IsInf", since=10)
def _is_inf(node: Node) -> Results:
    (x,) = node.inputs
    below, above = node.attribute("detect_negative"), node.attribute("detect_positive")
    if below and above:
        return unary(node, "is_inf", x)
    return compared(node, "equal", x, -np.inf if below else np.inf if above else np.nan)


@importer(*_BINARY)
def _binary(node: Node) -> Results:
    return reduce(partial(node.binary, _BINARY[node.op]), node.inputs)


@importer("Sum", "Mean")
def _sum(node: Node) -> Results:
    terms = (node.cast(x, working_type(x.dtype)) for x in node.inputs)
    y = reduce(partial(node.binary, "add"), terms)
    y = node.binary("div", y, len(node.inputs)) if node.op == "Mean" else y
    return node.cast(y, node.inputs[0].dtype)


@importer("Mod", since=10)
def _mod(node: Node) -> Results:
    return node.binary(node.choice("fmod", {0: "floor_mod", 1: "mod"}), *node.inputs)


@importer("BitShift", since=11)
def _bit_shift(node: Node) -> Results:
    sides = {"LEFT": "left_shift", "RIGHT": "right_shift"}
    return node.binary(node.choice("direction", sides), *node.inputs)


@importer("Pow")
def _pow(node: Node) -> Results:
    x, exponent = node.inputs
    single = all(n == 1 for n in exponent.shape) and len(exponent.shape) <= len(x.shape)
    power = node.value(exponent) if single and is_float(x.dtype) else None
    if power is not None and power.item() in (2, 3):
        square = node.add(Activation(function="square"), real(node, x))
        y = square if power.item() == 2 else node.binary("mul", square, real(node, x))
    elif x.dtype == exponent.dtype:
        y = node.binary("power", x, exponent)
    else:
        wide = FLOAT64 if is_float(x.dtype) or is_float(exponent.dtype) else INT64
        y = node.binary("power", node.cast(x, wide), node.cast(exponent, wide))
    return node.cast(y, x.dtype)


@importer(*_COMPARISONS)
def _comparison(node: Node) -> Results:
    return compared(node, _COMPARISONS[node.op], *node.inputs)


@importer("And", "Or", "Xor")
def _logical(node: Node) -> Results:
    operation: Any = node.op.lower()
    return node.add(LogicalBinary(operation=operation), *node.inputs)


@importer("Where", since=9)
def _where(node: Node) -> Results:
    return node.add(Select(), *node.inputs)


@importer("BitCast", since=26)
def _bit_cast(node: Node) -> Results:
    (x,), dtype = node.inputs, data_type(node.attribute("to"))
    if dtype.itemsize != x.dtype.itemsize:
        raise ArgumentError(f"{x.dtype} and {dtype} differ in width")
    if BOOL in (x.dtype, dtype):
        return node.cast(x, dtype)
    return node.add(BitCast(dtype=dtype), x)


@importer("Dropout", keeps_scales=True)
def _dropout(node: Node) -> Results:
    x, ratio, training = node.padded(3)
    node.attribute("ratio"), node.attribute("seed")  # They matter only in training.
    if training and node.scalar(training) and (not ratio or node.scalar(ratio)):
        raise ArgumentError("training draws random numbers, which is not supported")
    if not node.wants(1):
        return x
    kept = np.ones((), BOOL if node.opset >= 10 else x.dtype)
    return x, node.constant(np.broadcast_to(kept, x.shape))
