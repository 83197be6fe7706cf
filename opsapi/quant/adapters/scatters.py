"""The adapters for operators that bring updates into a tensor.

The operator takes indices, updates and the tensor. ``inputs`` describes the last two.
"""

from __future__ import annotations

import math

from opsapi.arrays import (
    FLOAT32,
    FLOAT64,
    INT32,
    INT64,
    Array,
    DType,
    astype,
    filled,
    is_integer,
)
from opsapi.quant.adapters.common import Function, Operator, check_scale, expect
from opsapi.quant.adapters.movement import requantizer
from opsapi.quant.rules import Rule, ViaFloat
from opsapi.quant.tensors import Infos, TensorInfo

__all__ = ["combining", "overwriting"]


def overwriting(
    operator: Operator,
    inputs: Infos,
    outputs: Infos,
    rule: Rule,
    *,
    part: TensorInfo | None,
) -> Function:
    """Run an operator that only selects, on the output's codes.

    ``part`` has the updates' shape and the output's quantization. None says that an
    update's scale depends on where it goes, so that real values are selected.
    """
    (updates, x), (output,) = inputs, outputs
    if part is None:
        return combining(operator, inputs, outputs, rule, adds=False)
    new, old = requantizer(updates, part, rule), requantizer(x, output, rule)
    return lambda indices, u, base: (operator(indices, new(u), old(base)),)


def combining(
    operator: Operator, inputs: Infos, outputs: Infos, rule: Rule, *, adds: bool
) -> Function:
    """Run an operator on real values, and encode its result once.

    If it ``adds`` or subtracts updates of one scale, their total is taken in integers.
    """
    (updates, x), (output,), ties = inputs, outputs, expect(rule, ViaFloat).ties
    if not is_integer(output.dtype) or output.dtype.itemsize == 8:
        return lambda *arrays: (operator(*arrays),)
    for info in inputs:
        check_scale(info, output)
    real = FLOAT32 if output.quantized and output.dtype.itemsize < 4 else FLOAT64
    new, old, target = updates.coding(), x.coding(), output.coding()

    def in_order(indices: Array, u: Array, base: Array) -> tuple[Array]:
        y = operator(indices, new.decode(u, real), old.decode(base, real))
        return (target.encode(y, ties),)

    def summed(indices: Array, u: Array, base: Array) -> tuple[Array]:
        steps = astype(new.centered(u), _accumulator(updates))
        total = astype(operator(indices, steps, filled(x.shape, 0, like=steps)), real)
        y = old.decode(base, real) + total * float(new.scale)
        return (target.encode(y, ties),)

    return summed if adds and updates.axis is None else in_order


def _accumulator(updates: TensorInfo) -> DType:
    largest = math.prod(updates.shape) * 256**updates.dtype.itemsize
    return INT32 if largest < 2**31 else INT64
