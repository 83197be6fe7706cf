"""The adapter for sums, and for sums of products."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from opsapi.arrays import INT32, INT64, Array, limits
from opsapi.quant.adapters.common import Function, Operator, check_scale, expect
from opsapi.quant.rules import Rescale, Rule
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
) -> Function:
    """Run an operator that is linear in each input exactly, on integers, and rescale.

    It adds up to ``terms`` products of one value of each input, in the ``dtype`` that
    it is given. The real result is divided by ``divisor``. ``axes`` says where it
    leaves each per-axis input's quantized axis.
    """
    (output,) = outputs
    check_scale(inputs[0], output)
    largest = terms * math.prod(map(_largest_step, inputs))
    wide = INT32 if largest <= limits(INT32)[1] else INT64
    sources = [info.coding() for info in inputs]
    scales = [
        replace(info, shape=output.shape, axis=axis).coding().scale
        for info, axis in zip(inputs, axes or [None] * len(inputs), strict=True)
    ]
    encode = expect(rule, Rescale).encoder(scales, output.coding(), divisor)  # type: ignore[type-abstract]

    def run(*arrays: Array) -> tuple[Array]:
        steps = (source.steps(x) for source, x in zip(sources, arrays, strict=True))
        return (encode(operator(*steps, dtype=wide)),)

    return run


def _largest_step(x: TensorInfo) -> int:
    low, high = limits(x.dtype)
    return max(high - int(np.min(x.zero_point)), int(np.max(x.zero_point)) - low)
