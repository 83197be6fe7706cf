"""The descriptor of recurrent layers with stacked gates."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

from opsapi import ops
from opsapi.ops.sequences import Kind, Named
from opsapi.quant import TensorInfo
from opsapi.workloads.descriptor import STEPS_OF_A_TURN
from opsapi.workloads.forwarding import Described, Forwarding, Omissible

__all__ = ["Recurrence"]


@dataclass(frozen=True, slots=True, kw_only=True)
class Recurrence(Forwarding):
    """`ops.recurrence` of ``x``, its weights and its state, by their names there."""

    _function = ops.recurrence

    kind: Kind
    reset_after: bool | None = None
    coupled: bool = False
    activations: tuple[Named, ...] | None = None
    clip: float | None = None
    reverse: bool = False

    def infer(
        self,
        x: TensorInfo,
        weights: TensorInfo,
        recurrent: TensorInfo,
        bias: Omissible = None,
        recurrent_bias: Omissible = None,
        hidden: Omissible = None,
        lengths: Omissible = None,
        cell: Omissible = None,
        peepholes: Omissible = None,
    ) -> Described:
        biases, state = (bias, recurrent_bias), (hidden, lengths, cell)
        return self._infer(x, weights, recurrent, *biases, *state, peepholes)

    def multiply_adds(
        self, x: TensorInfo, weights: TensorInfo, recurrent: TensorInfo, *_: Omissible
    ) -> int:
        each = math.prod(weights.shape) + math.prod(recurrent.shape)
        return math.prod(x.shape[:2]) * each

    def steps(self, x: TensorInfo, *others: Any) -> int:
        return self.multiply_adds(x, *others) + STEPS_OF_A_TURN * x.shape[0]
