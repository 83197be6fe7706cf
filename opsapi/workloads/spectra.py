"""Descriptors of Fourier transforms."""

from __future__ import annotations

from dataclasses import dataclass

from opsapi import ops
from opsapi.quant import TensorInfo
from opsapi.workloads.forwarding import Described, Forwarding

__all__ = ["Dft", "Stft"]


@dataclass(frozen=True, slots=True, kw_only=True)
class Dft(Forwarding):
    """`ops.dft` of the input ``x``."""

    _function = ops.dft

    axis: int = -2
    length: int | None = None
    inverse: bool = False
    onesided: bool = False

    def infer(self, x: TensorInfo) -> Described:
        return self._infer(x)


@dataclass(frozen=True, slots=True, kw_only=True)
class Stft(Forwarding):
    """`ops.stft` of the inputs ``x`` and ``window``."""

    _function = ops.stft

    step: int
    onesided: bool = False

    def infer(self, x: TensorInfo, window: TensorInfo) -> Described:
        return self._infer(x, window)
