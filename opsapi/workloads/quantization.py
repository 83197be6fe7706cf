"""Descriptors of conversions between real values and codes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

from opsapi import quant
from opsapi.arrays import FLOAT32, INT32, is_float
from opsapi.errors import DescriptorError
from opsapi.quant import Arithmetic, Function, Infos, TensorInfo
from opsapi.workloads.descriptor import blaming, check_real

__all__ = ["Dequantize", "Quantize"]


@dataclass(frozen=True, slots=True, kw_only=True)
class Quantize:
    """Encode a float ``x``, or requantize a quantized one. Needs ``outputs``."""

    converts: ClassVar[bool] = True

    def infer(self, x: TensorInfo) -> tuple[TensorInfo]:
        with blaming(self):
            check_real(x=x)
        return (TensorInfo(x.shape, "int8"),)

    def bind(self, inputs: Infos, outputs: Infos, arithmetic: Arithmetic) -> Function:
        (x,), (output,) = inputs, outputs
        if is_float(output.dtype) or output.dtype.itemsize > INT32.itemsize:
            raise DescriptorError(
                f"{self} needs a quantized output but got {output}; Dequantize gives "
                "floats"
            )
        if x.quantized:
            rule = arithmetic.rule("requantize", inputs, outputs)
            return quant.moving(lambda x: x, inputs, outputs, rule, axis=x.axis)
        return quant.via_float(
            lambda x: x, inputs, outputs, arithmetic.rule("quantize", inputs, outputs)
        )


@dataclass(frozen=True, slots=True, kw_only=True)
class Dequantize:
    """Decode a quantized ``x``, or convert a float one: to float32 by default."""

    converts: ClassVar[bool] = True

    def infer(self, x: TensorInfo) -> tuple[TensorInfo]:
        with blaming(self):
            check_real(x=x)
        return (TensorInfo(x.shape, FLOAT32),)

    def bind(self, inputs: Infos, outputs: Infos, arithmetic: Arithmetic) -> Function:
        if not is_float(outputs[0].dtype):
            raise DescriptorError(
                f"{self} needs a float output but got {outputs[0]}; Quantize gives "
                "integers"
            )
        return quant.via_float(lambda x: x, inputs, outputs, quant.ViaFloat())
