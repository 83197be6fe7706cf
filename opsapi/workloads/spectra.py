"""Descriptors of Fourier transforms.

In a model they run on the host, whose FFT is faster than the compiled products.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

from opsapi import ops
from opsapi.quant import TensorInfo
from opsapi.workloads.forwarding import Described, Forwarding

__all__ = ["Dft", "Stft"]


@dataclass(frozen=True, slots=True, kw_only=True)
class Dft(Forwarding):
    """`ops.dft` of the input ``x``."""

    _function = ops.dft
    on_host: ClassVar[bool] = True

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
    on_host: ClassVar[bool] = True

    step: int
    onesided: bool = False

    def infer(self, x: TensorInfo, window: TensorInfo) -> Described:
        return self._infer(x, window)
