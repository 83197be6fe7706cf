"""Rules that hold only for the tensors that a runtime's kernel takes."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from opsapi.arrays import FLOAT32, quietly
from opsapi.quant.rules import FloatMultiplier, Rule, ViaFloat
from opsapi.quant.tensors import Infos

__all__ = ["DelegatedBytes", "Kernel", "NarrowCodes"]

XNNPACK_FLOAT = FloatMultiplier(precision="float32", ties="even", shifted_bounds=True)


@dataclass(frozen=True, kw_only=True)
class Kernel(Rule):
    """The base of algorithms that give way to ``otherwise`` on other tensors.

    ``families`` names those whose operator it computes.
    """

    otherwise: Rule = ViaFloat()  # noqa: RUF009

    families: ClassVar[tuple[str, ...]] = ()

    def serves(self, family: str) -> bool:
        return family in self.families

    def takes(self, inputs: Infos, outputs: Infos) -> bool:
        """Tell whether it applies: by default, if each tensor has just one scale."""
        return all(info.axis is None for info in (*inputs, *outputs))

    def on(self, inputs: Infos, outputs: Infos) -> Rule:
        if self.takes(inputs, outputs):
            return self
        return self.otherwise.on(inputs, outputs)


@dataclass(frozen=True, kw_only=True)
class NarrowKernel(Kernel):
    """The base of algorithms for codes of at most 16 bits."""

    def takes(self, inputs: Infos, outputs: Infos) -> bool:
        return narrow(inputs) and super().takes(inputs, outputs)


@dataclass(frozen=True, kw_only=True)
class NarrowCodes(Rule):
    """``rule`` where all inputs are codes of at most 16 bits, else ``otherwise``."""

    rule: Rule
    otherwise: Rule = ViaFloat()  # noqa: RUF009

    def on(self, inputs: Infos, outputs: Infos) -> Rule:
        return (self.rule if narrow(inputs) else self.otherwise).on(inputs, outputs)


def narrow(inputs: Infos) -> bool:
    return all(x.quantized and x.dtype.itemsize <= 2 for x in inputs)


@dataclass(frozen=True, kw_only=True)
class DelegatedBytes(Rule):
    """``rule`` where LiteRT hands the operator to XNNPACK, else ``otherwise``.

    That takes float32, and bytes of one type with one scale each. The product of the
    input scales over the output's must be within ``ratios``.
    """

    rule: Rule
    otherwise: Rule
    ratios: tuple[float, float] = (0, math.inf)

    def on(self, inputs: Infos, outputs: Infos) -> Rule:
        taken = delegates(inputs, outputs, self.ratios)
        return (self.rule if taken else self.otherwise).on(inputs, outputs)


@quietly
def delegates(inputs: Infos, outputs: Infos, ratios: tuple[float, float]) -> bool:
    """Tell whether `DelegatedBytes` chooses XNNPACK's rule."""
    coded = [info for info in (*inputs, *outputs) if info.dtype != FLOAT32]
    if not all(
        t.dtype == coded[0].dtype and t.dtype.itemsize == 1 and t.axis is None
        for t in coded
    ):
        return False
    ratio = np.prod([x.coding().scale for x in inputs]) / outputs[0].coding().scale
    return bool(ratios[0] <= ratio <= ratios[1])
