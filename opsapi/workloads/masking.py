"""Descriptors of layers that choose values by comparing positions."""

from __future__ import annotations

from dataclasses import dataclass

from opsapi import ops
from opsapi.quant import TensorInfo
from opsapi.workloads.forwarding import Described, Forwarding

__all__ = ["OneHot", "ReverseSequence", "Triangle"]


@dataclass(frozen=True, slots=True, kw_only=True)
class OneHot(Forwarding):
    """`ops.one_hot` of the inputs ``indices``, ``on`` and ``off``."""

    _function = ops.one_hot

    depth: int
    axis: int = -1

    def infer(self, indices: TensorInfo, on: TensorInfo, off: TensorInfo) -> Described:
        return self._infer(indices, on, off)


@dataclass(frozen=True, slots=True, kw_only=True)
class Triangle(Forwarding):
    """`ops.triangle` of the input ``x``."""

    _function = ops.triangle

    upper: bool
    diagonal: int = 0

    def infer(self, x: TensorInfo) -> Described:
        return self._infer(x)


@dataclass(frozen=True, slots=True, kw_only=True)
class ReverseSequence(Forwarding):
    """`ops.reverse_sequence` of the inputs ``x`` and ``lengths``."""

    _function = ops.reverse_sequence

    time_axis: int
    batch_axis: int

    def infer(self, x: TensorInfo, lengths: TensorInfo) -> Described:
        return self._infer(x, lengths)
