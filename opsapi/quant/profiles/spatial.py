"""Pooling and resizing."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from opsapi.arrays import FLOAT32, limits, quietly
from opsapi.quant.profiles.family import family
from opsapi.quant.rules import ByType, Rule, ViaFloat
from opsapi.quant.tensors import Infos, TensorInfo

__all__ = [
    "AverageOfCodes",
    "EvenBounds",
    "FixedPointPositions",
    "FixedPointStep",
    "FixedPointWeights",
    "FloatCorners",
]


@dataclass(frozen=True, kw_only=True)
class EvenBounds(ViaFloat):
    """`ViaFloat`, but a fused activation's bounds round to even codes at a tie."""

    def on(self, inputs: Infos, outputs: Infos) -> Rule:
        (y,) = outputs
        bytewise = y.quantized and y.axis is None and y.dtype.itemsize == 1
        return self if bytewise else ViaFloat(ties=self.ties)

    @quietly
    def snapped(
        self, bounds: tuple[float, float], y: TensorInfo
    ) -> tuple[float, float]:
        """Move bounds to the real values of the codes that they round to."""
        coding = y.coding()
        at = np.array(bounds, FLOAT32) / coding.scale + coding.zero_point.astype(
            FLOAT32
        )
        low, high = coding.decode(np.clip(np.rint(at), *limits(y.dtype))).tolist()
        return low, high


@dataclass(frozen=True, kw_only=True)
class _OnCodes(Rule):
    """Works on stored codes, so it holds where they mean the same in the output.

    Elsewhere a runtime would misread them, and `ViaFloat` takes over.
    """

    def on(self, inputs: Infos, outputs: Infos) -> Rule:
        (x,), (y,) = inputs, outputs
        if not (x.quantized and y.quantized and x.axis == y.axis):
            return ViaFloat()
        # Converters leave scales that differ in their last bits.
        drift = np.abs(x.coding().scale / y.coding().scale - 1) * 256**x.dtype.itemsize
        alike = x.zero_point == y.zero_point and np.all(drift < 0.5)
        return self if alike and x.dtype.itemsize <= 2 else ViaFloat()


@dataclass(frozen=True, kw_only=True)
class AverageOfCodes(_OnCodes):
    """Average the codes, zero point and all, and round with ties away from zero."""


@dataclass(frozen=True, kw_only=True)
class _OnImages(_OnCodes):
    """Holds for two spatial axes, which is all that runtimes resize."""

    def on(self, inputs: Infos, outputs: Infos) -> Rule:
        return super().on(inputs, outputs) if len(inputs[0].shape) == 4 else ViaFloat()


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


family("max_pool", "Pooling2d and Pooling3d: max", {"xnnpack": EvenBounds()})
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
    {"xnnpack": ByType(uint8=FixedPointStep(), otherwise=ViaFloat())},
)
