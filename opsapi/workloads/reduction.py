"""Descriptors of reductions."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from opsapi import ops, quant
from opsapi.arrays import BOOL, checks, is_float
from opsapi.errors import ArgumentError
from opsapi.ops.reduction import OPERATIONS, Operation, reduced_shape
from opsapi.quant import Arithmetic, Function, Infos, TensorInfo
from opsapi.workloads.descriptor import blaming, computed, selected, settle

__all__ = ["Reduce"]


@dataclass(frozen=True, slots=True, kw_only=True)
class Reduce:
    """`ops.reduce` of the input ``x``.

    Integers with no scale stand for themselves: their mean is rounded, and their
    sum or product saturates.
    """

    operation: Operation
    axes: tuple[int, ...] | None = None
    keep_dims: bool = False

    def __post_init__(self) -> None:
        with blaming(self):
            checks.choice("operation", self.operation, OPERATIONS)
            if not isinstance(self.keep_dims, bool | np.bool):
                raise ArgumentError("keep_dims must be True or False")
            if self.axes is not None:
                single = isinstance(self.axes, int | np.integer)
                axes = checks.integers("axes", [self.axes] if single else self.axes)
                settle(self, axes=axes)

    def infer(self, x: TensorInfo) -> tuple[TensorInfo]:
        with blaming(self):
            if x.dtype == BOOL or (x.dtype.itemsize == 8 and not is_float(x.dtype)):
                raise ArgumentError(
                    f"x must be float, or integer of up to 32 bits, but got {x.dtype}"
                )
            axes = checks.axes(self.axes, len(x.shape))
        shape = reduced_shape(x.shape, axes, self.keep_dims)
        if axes and self.operation in ("sum", "prod"):
            return (computed(x, shape),)
        return (selected(x, shape, self._axis_after(x)),)

    def bind(self, inputs: Infos, outputs: Infos, arithmetic: Arithmetic) -> Function:
        (x,), rule = inputs, arithmetic.rule("reduction", inputs, outputs)
        axes = checks.axes(self.axes, len(x.shape))
        terms = math.prod(x.shape[axis] for axis in axes)
        reduce = partial(ops.reduce, axes=axes, keep_dims=self.keep_dims)
        operator = partial(reduce, operation=self.operation)
        if is_float(x.dtype):
            return quant.via_float(operator, inputs, outputs, rule)
        if self.operation == "prod" or x.axis in axes or not terms:
            return quant.via_float(
                partial(operator, ordered=True), inputs, outputs, rule
            )
        axis = self._axis_after(x)
        if self.operation in ("max", "min"):
            return quant.moving(operator, inputs, outputs, rule, axis=axis)
        add = partial(reduce, operation="sum")
        divisor = terms if self.operation == "mean" else 1
        return quant.accumulating(
            add, inputs, outputs, rule, terms=terms, divisor=divisor, axes=[axis]
        )

    def _axis_after(self, x: TensorInfo) -> int | None:
        axes = checks.axes(self.axes, len(x.shape))
        if x.axis is None or x.axis in axes:
            return None
        return x.axis if self.keep_dims else x.axis - sum(a < x.axis for a in axes)
