"""The adapters for operators that only select among their inputs' values."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from opsapi.arrays import (
    BOOL,
    FLOAT32,
    FLOAT64,
    Array,
    Resident,
    astype,
    filled,
    is_float,
    namespace,
    quietly,
)
from opsapi.quant.adapters.common import (
    Function,
    Operator,
    check_scale,
    coded_alike,
    expect,
)
from opsapi.quant.adapters.floats import via_float
from opsapi.quant.coding import stored
from opsapi.quant.profiles.movement import ScaleAndBias
from opsapi.quant.rules import Map, Rescale, Rule, ViaFloat
from opsapi.quant.tensors import Infos, TensorInfo

__all__ = ["code_of", "joining", "moving", "requantizer"]


def requantizer(x: TensorInfo, output: TensorInfo, rule: Rule) -> Map:
    """Return the map between the codes of two tensors of one shape.

    ``rule`` is any `Rescale`. Codes that mean the same in both are left alone.
    """
    check_scale(x, output)
    if coded_alike(x, output):
        return lambda codes: codes
    source, target = x.coding(), output.coding()
    if isinstance(rule, ScaleAndBias):
        return rule.recoder(source, target)
    if isinstance(rule, ViaFloat) or is_float(x.dtype) or is_float(output.dtype):
        convert = via_float(lambda real: real, [x], [output], rule)
        return lambda codes: convert(codes)[0]
    encode = expect(rule, Rescale).encoder([source.scale], target)  # type: ignore[type-abstract]
    return lambda codes: encode(source.centered(codes))


def moving(
    operator: Operator,
    inputs: Infos,
    outputs: Infos,
    rule: Rule,
    *,
    axis: int | None = None,
    moved: Infos | None = None,
    pads: bool = False,
    fill: float = 0,
) -> Function:
    """Run the operator on the codes of its first input; any others are indices.

    It returns one array or a tuple. Each is requantized if its output's parameters
    differ. ``axis`` is where a per-axis input's quantized axis ends up; None says that
    codes of different scales get mixed. Where the scales themselves are rearranged,
    ``moved`` describes the results instead. An operator that ``pads`` takes a
    ``fill``, and the output holds the code of this real ``fill`` wherever it puts it.
    """
    x = inputs[0]
    if moved is None:
        mixed = x.axis is not None and axis is None
        moved = [
            TensorInfo(y.shape, x.dtype)
            if mixed
            else replace(x, shape=y.shape, axis=axis)
            for y in outputs
        ]
    for output in outputs:
        check_scale(x, output)
    if x.quantized and not all(y.quantized for y in moved):
        options = {"fill": fill} if pads else {}
        return _mixing(partial(operator, **options), x, outputs, rule)
    if pads:
        return _padding(operator, moved[0], outputs[0], rule, fill)
    maps = [requantizer(*pair, rule) for pair in zip(moved, outputs, strict=True)]
    return lambda *arrays: _each(maps, operator(*arrays))


def joining(operator: Operator, inputs: Infos, parts: Infos, rule: Rule) -> Function:
    """Requantize each input to its part of the one output, and then run the operator.

    ``parts`` have the inputs' shapes, and the output's quantization.
    """
    maps = [requantizer(*pair, rule) for pair in zip(inputs, parts, strict=True)]
    return lambda *arrays: (operator(*_each(maps, arrays)),)


@quietly
def code_of(value: float, info: TensorInfo) -> Array:
    """Encode a number on the host: as a scalar, or to broadcast along an axis."""
    if not info.quantized:
        return stored(value, info.dtype)
    real = FLOAT32 if info.dtype.itemsize < 4 else FLOAT64
    return np.asarray(info.coding().encode(np.asarray(value, real)))


def _each(maps: Sequence[Callable[..., Array]], arrays: Any) -> tuple[Array, ...]:
    arrays = arrays if isinstance(arrays, tuple) else (arrays,)
    return tuple(f(x) for f, x in zip(maps, arrays, strict=True))


def _mixing(operator: Operator, x: TensorInfo, outputs: Infos, rule: Rule) -> Function:
    """Move real values, since no one ratio of scales holds along an output's axis."""
    decode, ties = x.coding().decode, expect(rule, ViaFloat).ties
    maps = [partial(y.coding().encode, ties=ties) for y in outputs]
    return lambda codes, *indices: _each(maps, operator(decode(codes), *indices))


def _padding(
    operator: Operator, moved: TensorInfo, output: TensorInfo, rule: Rule, fill: float
) -> Function:
    requantize = requantizer(moved, output, rule)
    before, after = np.unique(code_of(fill, moved)), code_of(fill, output)
    if before.size == 1 and (fill == 0 or coded_alike(moved, output)):
        padded = partial(operator, fill=before.item())
        return lambda *arrays: (requantize(padded(*arrays)),)
    # No one code of the input stands for the fill, so it goes in afterwards.
    border = Resident(after)

    def run(codes: Array, *indices: Array) -> tuple[Array]:
        xp, true = namespace(codes), astype(filled((), 1, like=codes), BOOL)
        inside = operator(xp.broadcast_to(true, codes.shape), *indices, fill=False)
        y = requantize(operator(codes, *indices, fill=0))
        return (xp.where(inside, y, border.beside(y)),)

    return run
