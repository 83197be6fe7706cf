"""Operators that only move values."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from opsapi.arrays import FLOAT32, Array, Resident, astype, quietly
from opsapi.quant.coding import Coding
from opsapi.quant.profiles.family import family
from opsapi.quant.rules import ByType, Map, Rule, ViaFloat

__all__ = ["ScaleAndBias"]


@dataclass(frozen=True, kw_only=True)
class ScaleAndBias(Rule):
    """Round ``code * r - zero_point * r``, with ``r = scale * (1 / output scale)``.

    Each step is in float32, and ties go away from zero.
    """

    @quietly
    def recoder(self, source: Coding, target: Coding) -> Map:
        """Return the map from the codes of one tensor to those of another."""
        # From 2**17 up, every step saturates; larger products could be infinite.
        ratio = np.minimum(source.scale * (1 / target.scale), np.float32(2**17))
        factor = Resident(ratio)
        bias = Resident(-source.zero_point.astype(FLOAT32) * ratio)

        def recode(codes: Array) -> Array:
            steps = astype(codes, FLOAT32) * factor.beside(codes) + bias.beside(codes)
            return target.rounded(steps, "away")

        return recode


family("movement", "Rearranging and indexing layers other than Concat", {})
family(
    "concatenation",
    "Concat",
    {"litert": ByType(uint8=ScaleAndBias(), otherwise=ViaFloat())},
)
family("scatter", "ScatterNd that adds, subtracts or multiplies", {})
