"""The descriptor of the SVDF layer."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import partial

from opsapi import quant
from opsapi.arrays import Array, checks, is_float
from opsapi.errors import ArgumentError
from opsapi.ops.svdf import check_svdf, filtered, remembered
from opsapi.quant import Arithmetic, Function, Infos, Samples, TensorInfo
from opsapi.workloads.descriptor import (
    FUSED_BOUNDS,
    FusedActivation,
    blaming,
    check_real,
)
from opsapi.workloads.linear import FullyConnected
from opsapi.workloads.weighted import Product

__all__ = ["Svdf"]


@dataclass(frozen=True, slots=True, kw_only=True)
class Svdf:
    """`ops.svdf` of ``x``, ``state``, its two matrices and perhaps ``bias``.

    The outputs are the result, after ``activation``, and the next ``state``, which
    keeps its quantization. ``asymmetric_quantize_inputs`` is as in `FullyConnected`.
    """

    rank: int
    activation: FusedActivation = "none"
    asymmetric_quantize_inputs: bool = False

    def __post_init__(self) -> None:
        with blaming(self):
            checks.integer("rank", self.rank, least=1)
            checks.choice("activation", self.activation, FUSED_BOUNDS)
            checks.flag("asymmetric_quantize_inputs", self.asymmetric_quantize_inputs)

    def infer(
        self,
        x: TensorInfo,
        state: TensorInfo,
        feature_weights: TensorInfo,
        time_weights: TensorInfo,
        bias: TensorInfo | None = None,
    ) -> tuple[TensorInfo, TensorInfo]:
        with blaming(self):
            check_real(x=x, state=state)
            shapes = [t.shape for t in (x, state, feature_weights, time_weights)]
            check_svdf(shapes, self.rank)
            if (is_float(x.dtype) or is_float(state.dtype)) and x.dtype != state.dtype:
                raise ArgumentError(
                    "x and state must be of one float type, or both quantized, but got "
                    f"{x.dtype} and {state.dtype}"
                )
            if time_weights.axis is not None:
                raise ArgumentError(f"time_weights need one scale, not {time_weights}")
            self._features(x, feature_weights).infer(x, feature_weights)
            (y,) = self._filter(state, time_weights).infer(state, time_weights, bias)
        return TensorInfo(y.shape, x.dtype), replace(state, name=None)

    def multiply_adds(
        self, x: TensorInfo, state: TensorInfo, *weights: TensorInfo
    ) -> int:
        return x.shape[0] * sum(math.prod(w.shape) for w in weights[:2])

    def bind(self, inputs: Infos, outputs: Infos, arithmetic: Arithmetic) -> Function:
        (x, state, features, *times), (y, after) = inputs, outputs
        if replace(after, name=None) != replace(state, name=None):
            raise ArgumentError(f"the next state must be {state} but got {after}")
        first, second = self._features(x, features), self._filter(state, times[0])
        newest = first.bind(
            [x, features], [replace(state, shape=first.shape)], arithmetic
        )
        if x.quantized:
            result = second.bind([state, *times], [y], arithmetic)
        else:  # Quantized time weights are decoded, and the state stays real.
            real = quant.via_float(
                second.operator, [state, *times], [y], quant.ViaFloat()
            )
            result = quant.clamped(real, y, FUSED_BOUNDS[self.activation])

        def run(
            x: Array, state: Array, features: Array, *times: Array
        ) -> tuple[Array, ...]:
            state = remembered(state, *newest(x, features))
            return *result(state, *times), state

        return run

    def _features(self, x: TensorInfo, weights: TensorInfo) -> Product:
        dense = FullyConnected(
            asymmetric_quantize_inputs=self.asymmetric_quantize_inputs
        )
        return replace(dense.product(x.shape, weights.shape), family="svdf")

    def _filter(self, state: TensorInfo, weights: TensorInfo) -> Product:
        (batch, length), (filters, memory) = state.shape, weights.shape
        return Product(
            family="svdf",
            operator=partial(filtered, rank=self.rank),
            shape=(batch, filters // self.rank),
            terms=self.rank * memory,
            axis=1,
            weight_axis=0,
            samples=Samples((batch, length, 1), (batch, 1)),
            activation=self.activation,
        )
