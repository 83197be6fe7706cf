"""Descriptors of layers that put in values of their own."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import numpy as np

from opsapi import ops, quant
from opsapi.arrays import FLOAT32, INT32, INT64, astype, checks
from opsapi.errors import ArgumentError
from opsapi.ops.filling import Padding, PadMode, check_mode, checked_pairs, number
from opsapi.quant import Arithmetic, Function, Infos, Operator, TensorInfo
from opsapi.workloads.choosing import rule_for
from opsapi.workloads.descriptor import blaming, settle
from opsapi.workloads.movement import moved, shapes_from

__all__ = ["Fill", "Pad", "Rank", "Shape"]


@dataclass(frozen=True, slots=True, kw_only=True)
class Pad:
    """`ops.pad` of the input ``x``.

    ``value`` is a real value, not a code: by default a quantized tensor is padded with
    its zero point.
    """

    padding: Padding
    mode: PadMode = "constant"
    value: float = 0

    def __post_init__(self) -> None:
        with blaming(self):
            value = number("value", self.value)
            check_mode(self.mode, value)
            settle(self, padding=checked_pairs("padding", self.padding), value=value)

    def infer(self, x: TensorInfo) -> tuple[TensorInfo, ...]:
        with blaming(self):
            return moved(self._operator(), x, pads=self.mode == "constant")

    def bind(self, inputs: Infos, outputs: Infos, arithmetic: Arithmetic) -> Function:
        return quant.moving(
            self._operator(),
            inputs,
            outputs,
            rule_for(arithmetic, "movement", inputs, outputs),
            moved=None if inputs[0].axis is None else self.infer(*inputs),
            pads=self.mode == "constant",
            fill=self.value,
        )

    def _operator(self) -> Operator:
        return partial(ops.pad, padding=self.padding, mode=self.mode)


@dataclass(frozen=True, slots=True, kw_only=True)
class Fill:
    """`ops.fill`, with no input: float32, unless ``outputs`` says otherwise.

    ``value`` is a real value, not a code.
    """

    shape: tuple[int, ...]
    value: float

    converts: ClassVar[bool] = True

    def __post_init__(self) -> None:
        with blaming(self):
            shape = checks.integers("shape", self.shape, least=0)
            settle(self, shape=shape, value=number("value", self.value))

    def infer(self) -> tuple[TensorInfo]:
        return (TensorInfo(self.shape, FLOAT32),)

    def bind(self, inputs: Infos, outputs: Infos, arithmetic: Arithmetic) -> Function:
        codes = np.broadcast_to(quant.code_of(self.value, *outputs), self.shape)
        return lambda: (codes,)


class _Measure:
    __slots__ = ()
    _function: ClassVar[Operator]
    converts: ClassVar[bool] = True

    measures: ClassVar[bool] = True

    def infer(self, x: TensorInfo) -> tuple[TensorInfo]:
        with blaming(self):
            return (TensorInfo(shapes_from(type(self)._function, x)[0], INT32),)

    def bind(self, inputs: Infos, outputs: Infos, arithmetic: Arithmetic) -> Function:
        (output,) = outputs
        if output.quantized or output.dtype not in (INT32, INT64):
            raise ArgumentError(
                f"the output must be int32 or int64, with no scale, but got {output}"
            )
        return lambda x: (astype(type(self)._function(x), output.dtype),)


@dataclass(frozen=True, slots=True, kw_only=True)
class Shape(_Measure):
    """`ops.shape` of the input ``x``: int32, or int64 if ``outputs`` says so."""

    _function = ops.shape


@dataclass(frozen=True, slots=True, kw_only=True)
class Rank(_Measure):
    """`ops.rank` of the input ``x``: int32, or int64 if ``outputs`` says so."""

    _function = ops.rank
