"""LSTMs. The rules' algorithms are in `opsapi.ops.fixed_point.lstm`."""

from __future__ import annotations

import math
from dataclasses import dataclass

from opsapi.arrays import Array
from opsapi.quant.profiles.family import family
from opsapi.quant.profiles.linear import DynamicRange
from opsapi.quant.rescaling import Multiplier, twice_up_rounding
from opsapi.quant.rules import (
    DoubleRounding,
    FixedPoint,
    Rule,
    SingleRounding,
    ViaFloat,
    WideRounding,
)
from opsapi.quant.tensors import Infos

__all__ = ["BasicLstm", "GemmlowpLstm", "TableLstm", "TwiceUpRounding"]

_DOUBLE, _DOUBLE_IN_FLOAT32 = DoubleRounding(), DoubleRounding(precision="float32")
_WIDE, _VIA_FLOAT = WideRounding(), ViaFloat()


@dataclass(frozen=True, kw_only=True)
class GemmlowpLstm(Rule):
    """LiteRT's LSTM for int8, with gemmlowp's logistic and tanh.

    The cell state's scale is a power of two, from 2**-15 to 2**-9.
    """

    rescale: FixedPoint = _DOUBLE_IN_FLOAT32
    otherwise: Rule = _VIA_FLOAT

    def on(self, inputs: Infos, outputs: Infos) -> Rule:
        fits = inputs[0].dtype == "int8" and _cell_scale_fits(inputs, -15, -9)
        return self if fits else self.otherwise.on(inputs, outputs)


@dataclass(frozen=True, kw_only=True)
class TableLstm(Rule):
    """TensorFlow Lite Micro's LSTM for int8 and int16, with a table of the logistic.

    It has four gates and no other weights, and the cell state's scale is a power of
    two, from 2**-24 to 1. ``wide`` rescales the matrix products of int16 values, and
    ``rescale`` all others. With ``saturates_terms``, each product is limited to int16
    before it is added.
    """

    rescale: FixedPoint = _DOUBLE
    wide: FixedPoint = _WIDE
    saturates_terms: bool = True
    otherwise: Rule = GemmlowpLstm()

    def on(self, inputs: Infos, outputs: Infos) -> Rule:
        given = [info is not None for info in inputs[3:]]
        plain = given == [True] * 8 + [False] * 3 + [True] * 4  # The gap: peepholes.
        signed = inputs[0].dtype in ("int8", "int16")
        fits = plain and signed and _cell_scale_fits(inputs, -24, 0)
        return self if fits else self.otherwise.on(inputs, outputs)


@dataclass(frozen=True, kw_only=True)
class TwiceUpRounding(FixedPoint):
    """As ruy does on x86-64: `DoubleRounding`, but the shift's ties go up too."""

    def multiply(self, x: Array, by: Multiplier) -> Array:
        return twice_up_rounding(x, by)


@dataclass(frozen=True, kw_only=True)
class BasicLstm(Rule):
    """LiteRT's basic cell for uint8, which rounds each gate's whole sum once."""

    rescale: FixedPoint = TwiceUpRounding(precision="float32")


def _cell_scale_fits(inputs: Infos, finest: int, coarsest: int) -> bool:
    exponent = math.log2(inputs[2].coding().scale)
    return any(abs(exponent - k) < 1e-3 for k in range(finest, coarsest + 1))


family("lstm", "Lstm, QLstm", {"litert": GemmlowpLstm()})
family(
    "sequence_lstm",
    "UnidirectionalSequenceLstm",
    {
        "litert": GemmlowpLstm(),
        "tflm": TableLstm(),
        "cmsis-nn": TableLstm(saturates_terms=False),
        "cmsis-nn-single": TableLstm(rescale=SingleRounding(), saturates_terms=False),
    },
)
family(
    "dynamic_lstm",
    "Lstm and UnidirectionalSequenceLstm, of float32 with int8 weights",
    {"litert": DynamicRange()},
)
family("quantized_lstm", "QuantizedLstm", {"litert": BasicLstm()})
