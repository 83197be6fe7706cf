"""The adapter that serves any operator."""

from __future__ import annotations

from opsapi.arrays import BOOL, FLOAT32, FLOAT64, Array, DType, is_integer
from opsapi.quant.adapters.common import Function, Operator, check_scale, expect
from opsapi.quant.rules import Rule, ViaFloat
from opsapi.quant.tensors import Infos, TensorInfo

__all__ = ["real_type", "via_float"]


def via_float(
    operator: Operator, inputs: Infos, outputs: Infos, rule: Rule
) -> Function:
    """Decode every input, run the operator on real values, and encode its result.

    A bool result is left as it is.
    """
    (output,), ties = outputs, expect(rule, ViaFloat).ties
    check_scale(inputs[0], output)
    real = real_type(inputs[0])
    sources, target = [info.coding() for info in inputs], output.coding()

    def run(*arrays: Array) -> tuple[Array]:
        pairs = zip(sources, arrays, strict=True)
        result = operator(*(source.decode(x, real) for source, x in pairs))
        return (result if output.dtype == BOOL else target.encode(result, ties),)

    return run


def real_type(x: TensorInfo) -> DType:
    """Return the type to decode to. float32 would round large unscaled integers."""
    plain = is_integer(x.dtype) and not x.quantized
    return FLOAT64 if plain or x.dtype == FLOAT64 else FLOAT32
