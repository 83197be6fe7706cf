"""Descriptors of unary, binary, comparison and logical operators."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar, get_args

from opsapi import ops, quant
from opsapi.arrays import (
    BOOL,
    Array,
    DType,
    Shape,
    astype,
    checks,
    is_float,
    is_integer,
)
from opsapi.errors import ArgumentError
from opsapi.ops.elementwise import (
    ON_INTEGERS,
    PREDICATES,
    BinaryOperation,
    ComparisonOperation,
    LogicalOperation,
    UnaryOperation,
    binary_function,
)
from opsapi.ops.fixed_point import binary
from opsapi.ops.fixed_point.unary import Unary
from opsapi.quant import Arithmetic, Function, Infos, Rule, TensorInfo
from opsapi.workloads.choosing import narrow_rule
from opsapi.workloads.descriptor import (
    FUSED_BOUNDS,
    FusedActivation,
    blaming,
    check_real,
    computed,
    selected,
)

__all__ = ["Comparison", "ElementwiseBinary", "ElementwiseUnary", "LogicalBinary"]


@dataclass(frozen=True, slots=True, kw_only=True)
class ElementwiseUnary:
    """`ops.unary` of the input ``x``."""

    layers: ClassVar[tuple[str, ...]] = ("ElementwiseUnary", "Floor")

    operation: UnaryOperation

    def __post_init__(self) -> None:
        with blaming(self):
            checks.choice("operation", self.operation, get_args(UnaryOperation))

    def infer(self, x: TensorInfo) -> tuple[TensorInfo]:
        with blaming(self):
            if self.operation == "logical_not":
                _check_bool(x=x)
            elif self.operation in PREDICATES:
                if not is_float(x.dtype):
                    raise ArgumentError(f"x must be float but got {x}")
                return (TensorInfo(x.shape, BOOL),)
            elif self.operation == "bitwise_not":
                if x.quantized or not is_integer(x.dtype):
                    raise ArgumentError(f"x must be integers with no scale, not {x}")
            elif not (is_integer(x.dtype) and self.operation in ON_INTEGERS):
                check_real(x=x)
        return (computed(x, x.shape),)

    def bind(self, inputs: Infos, outputs: Infos, arithmetic: Arithmetic) -> Function:
        name, operator = self.operation, partial(ops.unary, operation=self.operation)
        if not inputs[0].quantized:
            return _on_stored_values(operator, outputs)
        family = name if name in ("abs", "exp", "log", "rsqrt", "sqrt") else "unary"
        rule = narrow_rule(arithmetic, family, inputs, outputs)
        function = Unary(name, operator, {}, *inputs, *outputs).bind(rule)
        if name in _FROM_THE_LIBRARY:
            return quant.tabulated(function, inputs, outputs)
        return function


# Libraries round these differently, so codes are looked up in the host's table.
_FROM_THE_LIBRARY = (
    "acos", "acosh", "asin", "asinh", "atan", "atanh", "cos", "cosh", "erf", "expm1",
    "log1p", "sinh", "tan",
)  # fmt: skip


@dataclass(frozen=True, slots=True, kw_only=True)
class ElementwiseBinary:
    """`ops.binary` of the inputs ``a`` and ``b``, and then ``activation``.

    ``shift_int16`` is LiteRT's ``pot_scale_int16``: see `quant.CommonScale`.
    """

    layers: ClassVar[tuple[str, ...]] = (
        "ElementwiseBinary",
        "Addition",
        "Subtraction",
        "Multiplication",
        "Division",
        "Maximum",
        "Minimum",
    )

    operation: BinaryOperation
    activation: FusedActivation = "none"
    shift_int16: bool = False

    def __post_init__(self) -> None:
        with blaming(self):
            checks.choice("operation", self.operation, get_args(BinaryOperation))
            checks.choice("activation", self.activation, FUSED_BOUNDS)
            shifts = checks.flag("shift_int16", self.shift_int16)
            if shifts and self.operation not in ("add", "sub"):
                raise ArgumentError("shift_int16 is only for add or sub")

    def infer(self, a: TensorInfo, b: TensorInfo) -> tuple[TensorInfo]:
        with blaming(self):
            shape = _paired_shape(a, b)
            if a.dtype == BOOL:
                raise ArgumentError("needs numbers but got bool; use LogicalBinary")
            binary_function(self.operation, real=a.quantized or is_float(a.dtype))
            if a.quantized and self.operation == "atan2":
                raise ArgumentError("atan2 needs floats; Dequantize first")
        if self.operation in ("maximum", "minimum") and _share_one_scale(a, b):
            return (selected(a, shape, None),)
        return (computed(a, shape),)

    def bind(self, inputs: Infos, outputs: Infos, arithmetic: Arithmetic) -> Function:
        operator = partial(ops.binary, operation=self.operation)
        selects = self.operation in ("maximum", "minimum")
        family = self.operation if self.operation in _RULES else "binary"
        rule = narrow_rule(arithmetic, family, inputs, outputs)
        (output,), bounds = outputs, FUSED_BOUNDS[self.activation]
        if not inputs[0].quantized:
            function = _on_stored_values(operator, outputs)
            return quant.clamped(function, output, bounds, rule)
        if selects and _share_one_scale(*inputs, output):
            return quant.clamped(_on_stored_values(operator), output, bounds, rule)
        quant.check_scale(inputs[0], output)
        function = self._on_codes(operator, inputs, outputs, rule)
        function = quant.clamped(function, output, bounds, rule)
        return quant.by_pairs(function, inputs, outputs)

    def _on_codes(
        self, operator: quant.Operator, inputs: Infos, outputs: Infos, rule: Rule
    ) -> Function:
        quant.expect(rule, quant.ViaFloat, *_RULES.get(self.operation, ()))
        if self.operation == "power":
            operator = binary.power
        if isinstance(rule, quant.ViaFloat):
            return quant.via_float(operator, inputs, outputs, rule)
        if isinstance(rule, quant.WeightedSum):
            return binary.weighted_sum(operator, inputs, outputs)
        if isinstance(rule, quant.FixedPointQuotient):
            return binary.quotient(inputs, outputs)
        if not isinstance(rule, quant.CommonScale):
            return product(inputs, outputs, rule)
        shifts = self.shift_int16 and rule.shifts
        degree = 2 if self.operation == "squared_difference" else 1
        return (
            shifts and binary.by_shifts(operator, inputs, outputs)
        ) or binary.on_common_scale(operator, inputs, outputs, rule, degree=degree)


_RULES: dict[str, tuple[type[Rule], ...]] = {
    "add": (quant.CommonScale, quant.WeightedSum),
    "sub": (quant.CommonScale, quant.WeightedSum),
    "squared_difference": (quant.CommonScale,),
    "mul": (quant.Rescale,),
    "div": (quant.FixedPointQuotient,),
}


@dataclass(frozen=True, slots=True, kw_only=True)
class Comparison:
    """`ops.compare` of the inputs ``a`` and ``b``: of real values, if quantized."""

    operation: ComparisonOperation

    def __post_init__(self) -> None:
        with blaming(self):
            checks.choice("operation", self.operation, get_args(ComparisonOperation))

    def infer(self, a: TensorInfo, b: TensorInfo) -> tuple[TensorInfo]:
        with blaming(self):
            return (TensorInfo(_paired_shape(a, b), BOOL),)

    def bind(self, inputs: Infos, outputs: Infos, arithmetic: Arithmetic) -> Function:
        operator = partial(ops.compare, operation=self.operation)
        if not inputs[0].quantized:
            return _on_stored_values(operator, outputs)
        family = "equality" if self.operation in ("equal", "not_equal") else "ordering"
        rule = narrow_rule(arithmetic, family, inputs, outputs)
        if isinstance(rule, quant.FixedPointComparison):
            return quant.by_pairs(binary.comparison(operator, inputs), inputs, outputs)
        if _share_one_scale(*inputs) and isinstance(rule, quant.ViaFloat):
            return _on_stored_values(operator, outputs)
        return quant.via_float(operator, inputs, outputs, rule)


@dataclass(frozen=True, slots=True, kw_only=True)
class LogicalBinary:
    """`ops.logical` of the inputs ``a`` and ``b``."""

    operation: LogicalOperation

    def __post_init__(self) -> None:
        with blaming(self):
            checks.choice("operation", self.operation, get_args(LogicalOperation))

    def infer(self, a: TensorInfo, b: TensorInfo) -> tuple[TensorInfo]:
        with blaming(self):
            _check_bool(a=a, b=b)
            return (TensorInfo(checks.broadcast(a.shape, b.shape), BOOL),)

    def bind(self, inputs: Infos, outputs: Infos, arithmetic: Arithmetic) -> Function:
        return _on_stored_values(
            partial(ops.logical, operation=self.operation), outputs
        )


def product(inputs: Infos, outputs: Infos, rule: Rule) -> Function:
    """Multiply codes exactly, as they broadcast, and rescale."""

    def multiply(a: Array, b: Array, dtype: DType) -> Array:
        return astype(a, dtype) * astype(b, dtype)

    shape = outputs[0].shape
    inputs = [_broadcast(x, shape) for x in inputs]
    axes = [x.axis for x in inputs]
    return quant.accumulating(multiply, inputs, outputs, rule, terms=1, axes=axes)


def _broadcast(x: TensorInfo, shape: Shape) -> TensorInfo:
    if x.axis is None:
        return replace(x, shape=shape)
    axis = None if x.shape[x.axis] == 1 else x.axis + len(shape) - len(x.shape)
    return replace(x, shape=shape, axis=axis)


def _on_stored_values(operator: quant.Operator, unscaled: Infos = ()) -> Function:
    if any(y.quantized for y in unscaled):
        raise ArgumentError(
            f"the inputs have no scale, so the output must have none, but got "
            f"{unscaled[0]}; Quantize gives it one"
        )
    return lambda *arrays: (operator(*arrays),)


def _share_one_scale(*tensors: TensorInfo) -> bool:
    codings = {(t.scale, t.zero_point) for t in tensors}
    return len(codings) == 1 and all(t.axis is None for t in tensors)


def _paired_shape(a: TensorInfo, b: TensorInfo) -> Shape:
    if a.dtype != b.dtype or a.quantized != b.quantized:
        raise ArgumentError(
            f"a and b must have one type, and both a scale or neither, but got {a} and "
            f"{b}; Cast, Quantize and Dequantize convert"
        )
    return checks.broadcast(a.shape, b.shape)


def _check_bool(**tensors: TensorInfo) -> None:
    for name, info in tensors.items():
        if info.dtype != BOOL:
            raise ArgumentError(
                f"{name} must be bool but got {info.dtype}; compare or cast it"
            )
