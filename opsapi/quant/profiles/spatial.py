"""Pooling and resizing."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from opsapi.quant.profiles.choosing import XNNPACK_FLOAT, DelegatedBytes, Kernel
from opsapi.quant.profiles.family import family
from opsapi.quant.rules import ByType, ViaFloat
from opsapi.quant.tensors import Infos

__all__ = [
    "AverageOfCodes",
    "FixedPointPositions",
    "FixedPointStep",
    "FixedPointWeights",
    "FloatCorners",
]


@dataclass(frozen=True, kw_only=True)
class _OnCodes(Kernel):
    """Works on stored codes, so it holds where they mean the same in the output.

    Elsewhere a runtime would misread them.
    """

    def takes(self, inputs: Infos, outputs: Infos) -> bool:
        (x,), (y,) = inputs, outputs
        if not (x.quantized and y.quantized and x.dtype.itemsize <= 2):
            return False
        if (x.axis, x.zero_point) != (y.axis, y.zero_point):
            return False
        # Between scales so near, requantizing would change no code.
        tolerance = 0.5 / 256**x.dtype.itemsize
        return np.allclose(x.coding().scale, y.coding().scale, rtol=tolerance, atol=0)


@dataclass(frozen=True, kw_only=True)
class AverageOfCodes(_OnCodes):
    """Average the codes, zero point and all, and round with ties away from zero."""


@dataclass(frozen=True, kw_only=True)
class _OnImages(_OnCodes):
    """Holds for two spatial axes, which is all that runtimes resize."""

    def takes(self, inputs: Infos, outputs: Infos) -> bool:
        return len(inputs[0].shape) == 4 and super().takes(inputs, outputs)


@dataclass(frozen=True, kw_only=True)
class FixedPointPositions(_OnImages):
    """Step through the input in 1024ths, and round once, with ties away from zero."""


@dataclass(frozen=True, kw_only=True)
class FixedPointWeights(_OnImages):
    """Round float32 positions to 2048ths, and the result once, with ties up."""


@dataclass(frozen=True, kw_only=True)
class FloatCorners(_OnImages):
    """Add up the four weighted codes in float32, add one half, and round down."""


@dataclass(frozen=True, kw_only=True)
class FixedPointStep(_OnImages):
    """Step by one 65536th more than the ratio, unless a flag moves the samples."""


family(
    "max_pool",
    "Pooling2d and Pooling3d: max",
    {"xnnpack": DelegatedBytes(rule=XNNPACK_FLOAT, otherwise=ViaFloat())},
)
family("average_pool", "Pooling2d and Pooling3d: average", {"litert": AverageOfCodes()})
family("l2_pool", "Pooling2d and Pooling3d: l2", {})
family(
    "resize_bilinear",
    "Resize: bilinear",
    {
        "litert": ByType(uint8=FloatCorners(), otherwise=FixedPointPositions()),
        "xnnpack": ByType(int16=FixedPointPositions(), otherwise=FixedPointWeights()),
    },
)
family(
    "resize_nearest",
    "Resize: nearest",
    {
        "xnnpack": ByType(
            int8=FixedPointStep(), uint8=FixedPointStep(), otherwise=ViaFloat()
        )
    },
)
