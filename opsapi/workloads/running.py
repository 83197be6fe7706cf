"""The descriptor of running sums and products."""

from __future__ import annotations

from dataclasses import dataclass

from opsapi import ops
from opsapi.ops.running import Running
from opsapi.quant import TensorInfo
from opsapi.workloads.forwarding import Described, Forwarding

__all__ = ["Cumulative"]


@dataclass(frozen=True, slots=True, kw_only=True)
class Cumulative(Forwarding):
    """`ops.cumulative` of the input ``x``."""

    _function = ops.cumulative

    operation: Running
    axis: int
    exclusive: bool = False
    reverse: bool = False

    def infer(self, x: TensorInfo) -> Described:
        return self._infer(x)
