"""Descriptors of normalizations."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

from opsapi import ops, quant
from opsapi.arrays import Array, checks
from opsapi.ops.common import LAYOUTS, Layout
from opsapi.ops.normalization import checked_eps, statistics_shape
from opsapi.quant import Arithmetic, Function, Infos, TensorInfo
from opsapi.workloads.descriptor import blaming, check_real, computed, settle

__all__ = ["BatchNormalization"]


@dataclass(frozen=True, slots=True, kw_only=True)
class BatchNormalization:
    """`ops.batch_norm` of ``x``, ``mean``, ``variance``, ``beta`` and ``gamma``."""

    eps: float
    layout: Layout

    def __post_init__(self) -> None:
        with blaming(self):
            checks.choice("layout", self.layout, LAYOUTS)
            settle(self, eps=checked_eps(self.eps))

    def infer(
        self,
        x: TensorInfo,
        mean: TensorInfo,
        variance: TensorInfo,
        beta: TensorInfo,
        gamma: TensorInfo,
    ) -> tuple[TensorInfo]:
        with blaming(self):
            check_real(x=x, mean=mean, variance=variance, beta=beta, gamma=gamma)
            shapes = (info.shape for info in (mean, variance, beta, gamma))
            statistics_shape(x.shape, *shapes, layout=self.layout)
        return (computed(x, x.shape),)

    def bind(self, inputs: Infos, outputs: Infos, arithmetic: Arithmetic) -> Function:
        normalize = partial(ops.batch_norm, eps=self.eps, layout=self.layout)

        def operator(
            x: Array, mean: Array, var: Array, beta: Array, gamma: Array
        ) -> Array:
            return normalize(x, mean, var, beta=beta, gamma=gamma)

        return quant.via_float(
            operator, inputs, outputs, arithmetic.rule("batch_norm", inputs, outputs)
        )
