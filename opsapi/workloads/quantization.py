"""Descriptors of conversions between types, and between reals and codes."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from functools import partial
from typing import Any, ClassVar

from opsapi import ops, quant
from opsapi.arrays import FLOAT32, INT32, as_dtype, checks, is_float, is_integer
from opsapi.errors import DescriptorError
from opsapi.ops.quantization import level_step
from opsapi.quant import Arithmetic, Function, Infos, TensorInfo
from opsapi.workloads.choosing import rule_for
from opsapi.workloads.descriptor import blaming, check_real, computed, settle

__all__ = ["Cast", "Dequantize", "FakeQuantization", "Quantize"]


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
        if not is_integer(output.dtype) or output.dtype.itemsize > INT32.itemsize:
            raise DescriptorError(
                f"{self} needs a quantized output but got {output}; Dequantize gives "
                "floats, and Cast other types"
            )
        if x.quantized:
            rule = rule_for(arithmetic, "requantize", inputs, outputs)
            function = quant.moving(lambda x: x, inputs, outputs, rule, axis=x.axis)
            if all(t.dtype.itemsize == 1 and t.axis is None for t in (x, output)):
                return quant.tabulated(function, inputs, outputs)
            return function
        rule = rule_for(arithmetic, "quantize", inputs, outputs)
        quant.expect(rule, quant.ViaFloat, quant.FloatMultiplier)
        if not isinstance(rule, quant.FloatMultiplier):
            return quant.via_float(lambda x: x, inputs, outputs, rule)
        quant.check_scale(x, output)
        encode = rule.encoder([1], output.coding())
        return lambda real: (encode(real),)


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


@dataclass(frozen=True, slots=True, kw_only=True)
class Cast:
    """`ops.cast` of the input ``x``. As in Arm NN and LiteRT, it casts stored values.

    So it ignores scales: `Quantize` and `Dequantize` keep real values.
    """

    layers: ClassVar[tuple[str, ...]] = (
        "Cast",
        "ConvertFp16ToFp32",
        "ConvertFp32ToFp16",
    )

    dtype: Any

    def __post_init__(self) -> None:
        with blaming(self):
            settle(self, dtype=as_dtype(self.dtype).name)

    def infer(self, x: TensorInfo) -> tuple[TensorInfo]:
        return (TensorInfo(x.shape, self.dtype),)

    def bind(self, inputs: Infos, outputs: Infos, arithmetic: Arithmetic) -> Function:
        return lambda x: (ops.cast(x, dtype=self.dtype),)


@dataclass(frozen=True, slots=True, kw_only=True)
class FakeQuantization:
    """`ops.fake_quantize` of the float input ``x``."""

    lower: float = -6.0
    upper: float = 6.0
    bits: int = 8
    codes: bool = False

    def __post_init__(self) -> None:
        with blaming(self):
            level_step(self.lower, self.upper, self.bits)
            checks.flag("codes", self.codes)

    def infer(self, x: TensorInfo) -> tuple[TensorInfo]:
        if not is_float(x.dtype):
            raise DescriptorError(f"{self} needs a float x but got {x}; Dequantize it")
        return (computed(x, x.shape),)

    def bind(self, inputs: Infos, outputs: Infos, arithmetic: Arithmetic) -> Function:
        operator = partial(ops.fake_quantize, **asdict(self))
        return lambda x: (operator(x),)
