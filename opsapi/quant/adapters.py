"""Adapters turn an operator into a function of stored values.

They alone know storage types. Each takes the operator, the descriptions of its
inputs and outputs, and the profile's rule, and returns a plain function from the
input arrays to a tuple of output arrays.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import TypeAlias

from opsapi.arrays import (
    FLOAT32,
    FLOAT64,
    INT32,
    INT64,
    Array,
    DType,
    divide,
    filled,
    is_float,
    is_integer,
    limits,
)
from opsapi.errors import ArgumentError
from opsapi.quant.arithmetic import Rule
from opsapi.quant.tensors import Infos, TensorInfo

Operator: TypeAlias = Callable[..., Array]
Function: TypeAlias = Callable[..., tuple[Array, ...]]


def via_float(
    operator: Operator, inputs: Infos, outputs: Infos, rule: Rule
) -> Function:
    """Decode every input, run the operator on real values, and encode its result."""
    (output,) = outputs
    _check_scale(inputs[0], output)
    real = _real_type(inputs[0])
    sources, target = [info.coding() for info in inputs], output.coding()

    def run(*arrays: Array) -> tuple[Array]:
        pairs = zip(sources, arrays, strict=True)
        result = operator(*(source.decode(x, real) for source, x in pairs))
        return (target.encode(result, rule),)

    return run


def moving(
    operator: Operator,
    inputs: Infos,
    outputs: Infos,
    rule: Rule,
    *,
    axis: int | None = None,
    pads: bool = False,
) -> Function:
    """Run an operator that only selects among its input's values, on the codes.

    ``axis`` is where it leaves a per-axis input's quantized axis; None says that it
    mixes codes of different scales. One that ``pads`` gets the code of zero as
    ``fill``. The result is requantized if the output's parameters differ.
    """
    (x,), (output,) = inputs, outputs
    _check_scale(x, output)
    if _mixes_scales(x, axis) or (pads and isinstance(x.zero_point, tuple)):
        return via_float(operator, inputs, outputs, rule)
    options = {"fill": x.zero_point} if pads else {}
    moved = replace(x, shape=output.shape, axis=axis, name=output.name)
    if moved == output:
        return lambda codes: (operator(codes, **options),)
    requantize = via_float(lambda real: real, [moved], outputs, rule)
    return lambda codes: requantize(operator(codes, **options))


def accumulating(
    operator: Operator,
    inputs: Infos,
    outputs: Infos,
    rule: Rule,
    *,
    terms: int,
    divisor: int = 1,
    axis: int | None = None,
) -> Function:
    """Run a linear operator exactly, on integers, and then scale its result.

    The operator adds up to ``terms`` values for each result, in the ``dtype`` that
    it is given. The real result is divided by ``divisor``. ``axis`` is where the
    operator leaves a per-axis input's quantized axis.
    """
    (x,), (output,) = inputs, outputs
    _check_scale(x, output)
    low, high = limits(x.dtype)
    wide = INT32 if terms * (high - low) <= limits(INT32)[1] else INT64
    real = FLOAT64 if output.dtype.itemsize >= 4 else FLOAT32
    source, target = x.coding(), output.coding()
    summed = replace(x, shape=output.shape, axis=axis).coding()

    def run(codes: Array) -> tuple[Array]:
        result = summed.scaled(operator(source.centered(codes), dtype=wide), real)
        if divisor != 1:
            result = divide(result, filled((), float(divisor), like=result))
        return (target.encode(result, rule),)

    return run


def _mixes_scales(x: TensorInfo, axis: int | None) -> bool:
    return x.axis is not None and axis is None


def _real_type(x: TensorInfo) -> DType:
    # Integers with no scale are counts, and float32 would round the large ones.
    plain = is_integer(x.dtype) and not x.quantized
    return FLOAT64 if plain or x.dtype == FLOAT64 else FLOAT32


def _check_scale(x: TensorInfo, output: TensorInfo) -> None:
    stands_for_reals = x.quantized or is_float(x.dtype)
    if stands_for_reals and is_integer(output.dtype) and not output.quantized:
        raise ArgumentError(
            "the output's scale cannot be inferred; pass outputs=[TensorInfo("
            f"{output.shape}, {output.dtype.name!r}, scale=..., zero_point=...)]"
        )
