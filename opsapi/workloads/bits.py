"""The descriptor that reads stored bytes as another type."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Any

from opsapi import ops
from opsapi.arrays import as_dtype
from opsapi.quant import Arithmetic, Function, Infos, TensorInfo
from opsapi.workloads.descriptor import blaming, settle
from opsapi.workloads.movement import shapes_from

__all__ = ["BitCast"]


@dataclass(frozen=True, slots=True, kw_only=True)
class BitCast:
    """`ops.bitcast` of the input ``x``. It ignores scales, as `Cast` does."""

    dtype: Any

    def __post_init__(self) -> None:
        with blaming(self):
            settle(self, dtype=as_dtype(self.dtype).name)

    def infer(self, x: TensorInfo) -> tuple[TensorInfo]:
        with blaming(self):
            (shape,) = shapes_from(partial(ops.bitcast, dtype=self.dtype), x)
        return (TensorInfo(shape, self.dtype),)

    def bind(self, inputs: Infos, outputs: Infos, arithmetic: Arithmetic) -> Function:
        return lambda x: (ops.bitcast(x, dtype=self.dtype),)
