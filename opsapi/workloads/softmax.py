"""Descriptors of softmax and its logarithm."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import numpy as np

from opsapi import ops, quant
from opsapi.arrays import INT16, checks
from opsapi.errors import ArgumentError
from opsapi.ops.fixed_point import float_softmax, softmax
from opsapi.ops.softmax import checked_beta
from opsapi.quant import Arithmetic, Function, Infos, Operator, Rule, TensorInfo
from opsapi.quant.profiles.normalization import log_probabilities, probabilities
from opsapi.workloads.choosing import rule_for
from opsapi.workloads.descriptor import blaming, check_real, computed, settle

__all__ = ["LogSoftmax", "Softmax"]


@dataclass(frozen=True, slots=True, kw_only=True)
class _Softmax:
    beta: float = 1.0
    axis: int = -1

    def __post_init__(self) -> None:
        with blaming(self):
            beta = checked_beta(self.beta)
            settle(self, beta=beta, axis=checks.integer("axis", self.axis))

    def _check(self, x: TensorInfo) -> None:
        with blaming(self):
            check_real(x=x)
            checks.axis(self.axis, len(x.shape))

    def _in_float32(self, x: TensorInfo) -> tuple[float, int]:
        """Return beta as the runtimes store it, and the axis counted from the front."""
        return float(np.float32(self.beta)), checks.axis(self.axis, len(x.shape))

    def _through_floats(
        self, operator: Operator, inputs: Infos, outputs: Infos, rule: Rule
    ) -> Function:
        (x,), log = inputs, operator is ops.log_softmax
        if not x.quantized or 0 in x.shape:
            operator = partial(operator, beta=self.beta, axis=self.axis)
            return quant.via_float(operator, inputs, outputs, quant.ViaFloat())
        beta, axis = self._in_float32(x)
        if isinstance(rule, quant.FloatTableSoftmax):
            return float_softmax.summed_in_order(
                inputs, outputs, beta=beta, axis=axis, log=log
            )
        return float_softmax.exactly_summed(
            inputs,
            outputs,
            quant.expect(rule, quant.ViaFloat),
            beta=beta,
            axis=axis,
            log=log,
        )


@dataclass(frozen=True, slots=True, kw_only=True)
class Softmax(_Softmax):
    """`ops.softmax` of ``x``.

    Unless it is given, a quantized output spans 0 to 1. That of an 8-bit input may be
    int16.
    """

    converts: ClassVar[bool] = True

    def infer(self, x: TensorInfo) -> tuple[TensorInfo]:
        self._check(x)
        return (probabilities(x, x.dtype) if x.quantized else computed(x, x.shape),)

    def bind(self, inputs: Infos, outputs: Infos, arithmetic: Arithmetic) -> Function:
        (x,), (y,) = inputs, outputs
        if y.dtype != x.dtype and (x.dtype.itemsize, y.dtype) != (1, INT16):
            raise ArgumentError(
                f"the output must be {x.dtype}, or int16 for an 8-bit input, but got "
                f"{y.dtype}; Quantize and Dequantize change types"
            )
        quant.check_scale(x, y)
        rule = rule_for(arithmetic, "softmax", inputs, outputs)
        beta, axis = self._in_float32(x)
        if isinstance(rule, quant.GemmlowpSoftmax) and 0 not in x.shape:
            return softmax.gemmlowp_softmax(inputs, outputs, beta=beta, axis=axis)
        if isinstance(rule, quant.InterpolatedSoftmax) and 0 not in x.shape:
            return softmax.interpolated_softmax(
                inputs, outputs, rule, beta=beta, axis=axis
            )
        return self._through_floats(ops.softmax, inputs, outputs, rule)


@dataclass(frozen=True, slots=True, kw_only=True)
class LogSoftmax(_Softmax):
    """`ops.log_softmax` of ``x``.

    Unless it is given, a quantized output spans -16 to 0.
    """

    def infer(self, x: TensorInfo) -> tuple[TensorInfo]:
        self._check(x)
        return (log_probabilities(x) if x.quantized else computed(x, x.shape),)

    def bind(self, inputs: Infos, outputs: Infos, arithmetic: Arithmetic) -> Function:
        (x,), rule = inputs, rule_for(arithmetic, "log_softmax", inputs, outputs)
        quant.check_scale(x, outputs[0])
        if isinstance(rule, quant.GemmlowpLogSoftmax) and 0 not in x.shape:
            beta, axis = self._in_float32(x)
            return softmax.gemmlowp_log_softmax(inputs, outputs, beta=beta, axis=axis)
        return self._through_floats(ops.log_softmax, inputs, outputs, rule)
