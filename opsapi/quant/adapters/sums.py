"""The adapter for sums, and for sums of products."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from opsapi.arrays import (
    FLOAT32,
    FLOAT64,
    INT32,
    INT64,
    Array,
    DType,
    Resident,
    Ties,
    astype,
    clamp,
    is_float,
    limits,
    namespace,
)
from opsapi.errors import ArgumentError
from opsapi.quant import tap
from opsapi.quant.adapters.common import Function, Operator, check_scale, expect
from opsapi.quant.profiles.linear import counts_in
from opsapi.quant.rules import Map, Rescale, Rule, ViaFloat
from opsapi.quant.tensors import Infos, TensorInfo

__all__ = ["accumulating"]


def accumulating(
    operator: Operator,
    inputs: Infos,
    outputs: Infos,
    rule: Rule,
    *,
    terms: int,
    divisor: int = 1,
    axes: Sequence[int | None] = (),
    bias_axis: int | None = None,
) -> Function:
    """Run an operator that is linear in each input exactly, on integers, and rescale.

    It adds up to ``terms`` products of one value of each input, in the ``dtype`` that
    it is given. The real result is divided by ``divisor``. ``axes`` says where it
    leaves each per-axis input's quantized axis.

    With a ``bias_axis``, the last input is a vector to add along that axis. Integers
    with no scale, or with the product of the other scales, join the exact sum. Only
    `ViaFloat` takes another bias: it is added to the real result, in float64.
    """
    (output,), factors = outputs, inputs if bias_axis is None else inputs[:-1]
    check_scale(inputs[0], output)
    largest = terms * math.prod(map(_largest_step, factors))
    wide = accumulator(largest)
    sources = [info.coding() for info in factors]
    scales = [
        aligned_scale(info, output, axis)
        for info, axis in zip(factors, axes or [None] * len(factors), strict=True)
    ]
    rescale = expect(rule, Rescale)  # type: ignore[type-abstract]
    finish: Operator = rescale.encoder(scales, output.coding(), divisor)
    if bias_axis is not None:
        unit = math.prod(np.asarray(scale, FLOAT64) for scale in scales) / divisor
        if counts_in(inputs[-1], unit):
            finish = _exact_bias(finish, inputs[-1], bias_axis, unit, largest, output)
        elif isinstance(rule, ViaFloat):
            finish = _real_bias(inputs[-1], bias_axis, unit, rule.ties, output)
        else:
            raise ArgumentError(
                f"cannot follow the rule {rule} with the bias {inputs[-1]}; give one "
                "of integers, in steps of the input's scale times the weights'"
            )

    def run(*arrays: Array) -> tuple[Array]:
        steps = (source.steps(x) for source, x in zip(sources, arrays, strict=False))
        return (finish(operator(*steps, dtype=wide), *arrays[len(sources) :]),)

    return run


def accumulator(largest: int) -> DType:
    """Return the type that holds sums up to this size."""
    return INT32 if largest <= limits(INT32)[1] else INT64


def aligned_scale(x: TensorInfo, output: TensorInfo, axis: int | None) -> Array:
    """Return the scales of ``x``, running along ``axis`` of the output."""
    scale = np.asarray(1 if x.scale is None else x.scale, FLOAT32)
    return scale.reshape(()) if axis is None else along_axis(scale, output, axis)


def along_axis(vector: Array, output: TensorInfo, axis: int) -> Array:
    behind = len(output.shape) - 1 - axis
    return namespace(vector).reshape(vector, (output.shape[axis], *[1] * behind))


def _real_bias(
    bias: TensorInfo, axis: int, unit: Any, ties: Ties, output: TensorInfo
) -> Operator:
    source, target, units = bias.coding(), output.coding(), Resident(unit)

    def add(sums: Array, codes: Array) -> Array:
        real = along_axis(source.decode(codes, FLOAT64), output, axis)
        return target.encode(astype(sums, FLOAT64) * units.beside(sums) + real, ties)

    return add


def _exact_bias(
    encode: Map,
    bias: TensorInfo,
    axis: int,
    unit: Any,
    largest: int,
    output: TensorInfo,
) -> Operator:
    """Return the map from the sums, up to ``largest``, and the bias to the codes."""
    source, target = bias.coding(), output.coding()
    # A bias that would overflow int32 mostly saturates the output anyway, and may then
    # be clamped, which keeps the slower int64 out of the rescaling.
    wide, room = INT32, limits(INT32)[1] - largest
    exact = is_float(output.dtype) or tap.listener()  # A recording shows the true sum.
    if exact or np.any(
        (room - largest) * unit
        <= 2.0 * _largest_step(output) * np.asarray(target.scale, FLOAT64)
    ):
        wide, room = INT64, 2**62

    def add(sums: Array, codes: Array) -> Array:
        steps = astype(clamp(astype(source.steps(codes), INT64), -room, room), wide)
        return encode(astype(sums, wide) + along_axis(steps, output, axis))

    return add


def _largest_step(x: TensorInfo) -> int:
    low, high = limits(x.dtype)
    return max(high - int(np.min(x.zero_point)), int(np.max(x.zero_point)) - low)
