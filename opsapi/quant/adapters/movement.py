"""The adapter for operators that only select among their inputs' values."""

from __future__ import annotations

from dataclasses import replace

from opsapi.quant.adapters.common import Function, Operator, check_scale
from opsapi.quant.adapters.floats import via_float
from opsapi.quant.rules import Rule
from opsapi.quant.tensors import Infos

__all__ = ["moving"]


def moving(
    operator: Operator,
    inputs: Infos,
    outputs: Infos,
    rule: Rule,
    *,
    axis: int | None = None,
    pads: bool = False,
) -> Function:
    """Run the operator on the codes.

    ``axis`` is where it leaves a per-axis input's quantized axis; None says that it
    mixes codes of different scales. One that ``pads`` gets the code of zero as
    ``fill``. The result is requantized if the output's parameters differ.
    """
    (x,), (output,) = inputs, outputs
    check_scale(x, output)
    mixes_scales = x.axis is not None and axis is None
    if mixes_scales or (pads and isinstance(x.zero_point, tuple)):
        return via_float(operator, inputs, outputs, rule)
    options = {"fill": x.zero_point} if pads else {}
    moved = replace(x, shape=output.shape, axis=axis, name=output.name)
    if moved == output:
        return lambda codes: (operator(codes, **options),)
    requantize = via_float(lambda real: real, [moved], outputs, rule)
    return lambda codes: requantize(operator(codes, **options))
