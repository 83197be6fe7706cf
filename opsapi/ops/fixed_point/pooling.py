"""Means of windows of codes, from sums that are exact."""

from __future__ import annotations

import numpy as np

from opsapi.arrays import (
    FLOAT32,
    FLOAT64,
    Array,
    Resident,
    astype,
    quietly,
    sqrt,
    to_integer,
)
from opsapi.ops.pooling import Windows
from opsapi.quant import Function, Infos, ViaFloat, check_scale, tap
from opsapi.quant.adapters.sums import accumulator


def scaled_mean(
    inputs: Infos, outputs: Infos, rule: ViaFloat, *, windows: Windows, squared: bool
) -> Function:
    """Sum the steps from the zero point, or their squares, and go on in float32."""
    (x,), (output,) = inputs, outputs
    check_scale(x, output)
    source, target = x.coding(), output.coding()
    scale, term = Resident(source.scale), 256 ** (x.dtype.itemsize * (1 + squared))
    wide, seen = accumulator(windows.cells * term), tap.point()

    @quietly
    def run(codes: Array) -> tuple[Array]:
        if squared:
            steps = astype(source.steps(codes), accumulator(term))
            sums = astype(seen(windows.sum(steps * steps, wide)), FLOAT32)
            real = sqrt(windows.divided(sums)) * scale.beside(codes)
        else:
            sums = astype(seen(windows.sum(source.steps(codes), wide)), FLOAT32)
            real = windows.divided(sums * scale.beside(codes))
        return (target.encode(real, rule.ties),)

    return run


def average_of_codes(inputs: Infos, *, windows: Windows) -> Function:
    """Follow `AverageOfCodes`. Padding that counts holds the zero point."""
    (x,) = inputs
    largest = windows.cells * 256**x.dtype.itemsize
    # A quotient that is no tie is 1 / (2 * cells) from one, and this keeps them apart.
    wide, real = accumulator(largest), FLOAT32 if largest <= 2**23 else FLOAT64
    outside = windows.divisors - windows.inside
    padding = Resident((outside * x.coding().zero_point).astype(wide))
    none, seen = Resident(np.int32(0)), tap.point()

    def run(codes: Array) -> tuple[Array]:
        sums = windows.sum(codes, wide)
        if np.any(outside):
            sums = sums + padding.beside(codes)
        mean = windows.divided(astype(seen(sums), real))
        return (to_integer(mean, none.beside(codes), dtype=x.dtype, ties="away"),)

    return run
