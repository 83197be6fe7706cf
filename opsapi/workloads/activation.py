"""Descriptors of activation functions."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

from opsapi import ops, quant
from opsapi.arrays import checks
from opsapi.ops.activation import slope_shape
from opsapi.quant import Arithmetic, Function, Infos, TensorInfo
from opsapi.workloads.descriptor import blaming, check_real, computed, settle

__all__ = ["Prelu"]


@dataclass(frozen=True, slots=True, kw_only=True)
class Prelu:
    """`ops.prelu` of the inputs ``x`` and ``alpha``."""

    axis: int | None = None

    def __post_init__(self) -> None:
        if self.axis is not None:
            with blaming(self):
                settle(self, axis=checks.integer("axis", self.axis))

    def infer(self, x: TensorInfo, alpha: TensorInfo) -> tuple[TensorInfo]:
        with blaming(self):
            check_real(x=x, alpha=alpha)
            slopes = slope_shape(x.shape, alpha.shape, self.axis)
            return (computed(x, checks.broadcast(x.shape, slopes)),)

    def bind(self, inputs: Infos, outputs: Infos, arithmetic: Arithmetic) -> Function:
        operator = partial(ops.prelu, axis=self.axis)
        return quant.via_float(
            operator, inputs, outputs, arithmetic.rule("prelu", inputs, outputs)
        )
