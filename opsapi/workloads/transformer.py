"""Descriptors of attention and of rotary embedding."""

from __future__ import annotations

import math
from dataclasses import dataclass

from opsapi import ops
from opsapi.quant import TensorInfo
from opsapi.workloads.forwarding import Described, Forwarding, Omissible

__all__ = ["Attention", "RotaryEmbedding"]


@dataclass(frozen=True, slots=True, kw_only=True)
class Attention(Forwarding):
    """`ops.attention` of ``query``, ``key``, ``value`` and perhaps ``mask``."""

    _function = ops.attention

    scale: float | None = None
    causal_offset: int | None = None
    softcap: float | None = None

    def infer(
        self,
        query: TensorInfo,
        key: TensorInfo,
        value: TensorInfo,
        mask: Omissible = None,
    ) -> Described:
        return self._infer(query, key, value, mask)

    def multiply_adds(
        self,
        query: TensorInfo,
        key: TensorInfo,
        value: TensorInfo,
        mask: Omissible = None,
    ) -> int:
        return (
            math.prod(query.shape[:3]) * key.shape[2] * (key.shape[3] + value.shape[3])
        )


@dataclass(frozen=True, slots=True, kw_only=True)
class RotaryEmbedding(Forwarding):
    """`ops.rotary_embedding` of the inputs ``x``, ``cos`` and ``sin``."""

    _function = ops.rotary_embedding

    interleaved: bool

    def infer(self, x: TensorInfo, cos: TensorInfo, sin: TensorInfo) -> Described:
        return self._infer(x, cos, sin)
