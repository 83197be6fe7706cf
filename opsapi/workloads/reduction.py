"""Descriptors of reductions."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import numpy as np

from opsapi import ops, quant
from opsapi.arrays import BOOL, as_dtype, checks, is_float
from opsapi.errors import ArgumentError
from opsapi.ops.fixed_point.reduction import folded_sum, running_product
from opsapi.ops.reduction import (
    EXTREMES,
    OPERATIONS,
    Extreme,
    Operation,
    index_type,
    reduced_shape,
    searched_axis,
)
from opsapi.quant import Arithmetic, Function, Infos, Rule, TensorInfo
from opsapi.workloads.descriptor import blaming, computed, selected, settle

__all__ = ["ArgMinMax", "Reduce"]


@dataclass(frozen=True, slots=True, kw_only=True)
class Reduce:
    """`ops.reduce` of the input ``x``.

    Integers with no scale stand for themselves: their mean is rounded, and their
    sum or product saturates. Those of 64 bits wrap, and have no mean. Of bool, the
    maximum is "any" and the minimum "all".
    """

    layers: ClassVar[tuple[str, ...]] = ("Reduce", "Mean")

    operation: Operation
    axes: tuple[int, ...] | None = None
    keep_dims: bool = False

    def __post_init__(self) -> None:
        with blaming(self):
            checks.choice("operation", self.operation, OPERATIONS)
            checks.flag("keep_dims", self.keep_dims)
            if self.axes is not None:
                single = isinstance(self.axes, int | np.integer)
                axes = checks.integers("axes", [self.axes] if single else self.axes)
                settle(self, axes=axes)

    def infer(self, x: TensorInfo) -> tuple[TensorInfo]:
        with blaming(self):
            if x.dtype == BOOL and self.operation not in EXTREMES:
                raise ArgumentError("bool has only a max and a min; cast it")
            if _is_long(x) and (x.quantized or self.operation == "mean"):
                raise ArgumentError(
                    f"x must be float, or integer of up to 32 bits, but got {x.dtype}"
                )
            axes = checks.axes(self.axes, len(x.shape))
        shape = reduced_shape(x.shape, axes, self.keep_dims)
        if axes and self.operation in ("sum", "prod"):
            return (computed(x, shape),)
        return (selected(x, shape, self._axis_after(x)),)

    def bind(self, inputs: Infos, outputs: Infos, arithmetic: Arithmetic) -> Function:
        (x,), selects = inputs, self.operation in EXTREMES
        rule = arithmetic.rule(
            "extreme" if selects else self.operation, inputs, outputs
        )
        axes, axis = checks.axes(self.axes, len(x.shape)), self._axis_after(x)
        reduce = partial(ops.reduce, axes=axes, keep_dims=self.keep_dims)
        operator = partial(reduce, operation=self.operation)
        if x.dtype == BOOL or _is_long(x):
            if outputs[0].quantized:
                raise ArgumentError(f"{x} has no scale, so the output must have none")
            return lambda values: (operator(values),)
        if is_float(x.dtype):
            return quant.via_float(operator, inputs, outputs, rule)
        ordered = partial(operator, ordered=True)
        if x.axis in axes or any(x.shape[k] == 0 for k in axes):
            # No runtime has a kernel for these.
            rule = rule if isinstance(rule, quant.ViaFloat) else quant.ViaFloat()
            return quant.via_float(ordered, inputs, outputs, rule)
        if selects:
            return quant.moving(operator, inputs, outputs, rule, axis=axis)
        if self.operation == "prod":
            if isinstance(rule, quant.RunningProduct):
                return running_product(inputs, outputs, axes=axes)
            return quant.via_float(ordered, inputs, outputs, rule)
        return self._summed(partial(reduce, operation="sum"), inputs, outputs, rule)

    def _summed(
        self, add: quant.Operator, inputs: Infos, outputs: Infos, rule: Rule
    ) -> Function:
        (x,), axes = inputs, checks.axes(self.axes, len(inputs[0].shape))
        terms, axis = math.prod(x.shape[k] for k in axes), self._axis_after(x)
        divisor = terms if self.operation == "mean" else 1
        if isinstance(rule, quant.FoldedZeroPoints) and not axes:
            rule = rule.over_no_axes
        if isinstance(rule, quant.FoldedZeroPoints | quant.FoldedInputZeroPoint):
            return folded_sum(
                add, inputs, outputs, rule, terms=terms, divisor=divisor, axis=axis
            )
        return quant.accumulating(
            add, inputs, outputs, rule, terms=terms, divisor=divisor, axes=[axis]
        )

    def _axis_after(self, x: TensorInfo) -> int | None:
        axes = checks.axes(self.axes, len(x.shape))
        if x.axis is None or x.axis in axes:
            return None
        return x.axis if self.keep_dims else x.axis - sum(a < x.axis for a in axes)


def _is_long(x: TensorInfo) -> bool:
    return x.dtype.itemsize == 8 and not is_float(x.dtype)


@dataclass(frozen=True, slots=True, kw_only=True)
class ArgMinMax:
    """`ops.arg_min_max` of the input ``x``, as positions of type ``output_type``."""

    operation: Extreme
    axis: int
    keep_dims: bool = False
    output_type: str = "int32"

    def __post_init__(self) -> None:
        with blaming(self):
            checks.choice("operation", self.operation, EXTREMES)
            settle(
                self,
                axis=checks.integer("axis", self.axis),
                keep_dims=checks.flag("keep_dims", self.keep_dims),
                output_type=index_type("output_type", self.output_type).name,
            )

    def infer(self, x: TensorInfo) -> tuple[TensorInfo]:
        with blaming(self):
            axis = searched_axis(x.spec, self.axis, as_dtype(self.output_type))
        shape = reduced_shape(x.shape, (axis,), self.keep_dims)
        return (TensorInfo(shape, self.output_type),)

    def bind(self, inputs: Infos, outputs: Infos, arithmetic: Arithmetic) -> Function:
        (x,), (output,) = inputs, outputs
        if output.quantized:
            raise ArgumentError(f"positions take no scale, but the output is {output}")
        find = partial(
            ops.arg_min_max,
            operation=self.operation,
            axis=self.axis,
            keep_dims=self.keep_dims,
            dtype=output.dtype,
        )
        if x.axis != checks.axis(self.axis, len(x.shape)):
            return lambda codes: (find(codes),)
        decode = x.coding().decode  # Codes of different scales do not compare.
        return lambda codes: (find(decode(codes)),)
