"""Descriptors of layer, group and RMS normalization."""

from __future__ import annotations

from dataclasses import dataclass

from opsapi import ops
from opsapi.ops.common import Layout
from opsapi.quant import TensorInfo
from opsapi.workloads.forwarding import Described, Forwarding, Omissible

__all__ = ["GroupNormalization", "LayerNormalization", "RmsNormalization"]


@dataclass(frozen=True, slots=True, kw_only=True)
class LayerNormalization(Forwarding):
    """`ops.layer_norm` of the inputs ``x`` and perhaps ``gamma`` and ``beta``."""

    _function = ops.layer_norm

    eps: float
    axes: tuple[int, ...] = (-1,)

    def infer(
        self, x: TensorInfo, gamma: Omissible = None, beta: Omissible = None
    ) -> Described:
        return self._infer(x, gamma, beta)


@dataclass(frozen=True, slots=True, kw_only=True)
class RmsNormalization(Forwarding):
    """`ops.rms_norm` of the inputs ``x`` and perhaps ``gamma``."""

    _function = ops.rms_norm

    eps: float
    axes: tuple[int, ...] = (-1,)

    def infer(self, x: TensorInfo, gamma: Omissible = None) -> Described:
        return self._infer(x, gamma)


@dataclass(frozen=True, slots=True, kw_only=True)
class GroupNormalization(Forwarding):
    """`ops.group_norm` of the inputs ``x`` and perhaps ``gamma`` and ``beta``."""

    _function = ops.group_norm

    groups: int
    eps: float
    layout: Layout

    def infer(
        self, x: TensorInfo, gamma: Omissible = None, beta: Omissible = None
    ) -> Described:
        return self._infer(x, gamma, beta)
