"""XNNPACK's sums and means, and LiteRT's product."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from opsapi.arrays import (
    BOOL,
    FLOAT32,
    FLOAT64,
    INT32,
    INT64,
    Array,
    Resident,
    astype,
    limits,
    namespace,
    quietly,
    scan,
    to_integer,
)
from opsapi.arrays.loops import Arrays
from opsapi.quant import (
    Function,
    Infos,
    Multiplier,
    Operator,
    check_scale,
    wide_rounding,
)


@quietly
def folded_sum(
    add: Operator,
    inputs: Infos,
    outputs: Infos,
    *,
    terms: int,
    divisor: int,
    axis: int | None,
) -> Function:
    """Follow `FoldedZeroPoints`. The arguments are those of `accumulating`."""
    (x,), (output,) = inputs, outputs
    check_scale(x, output)
    source = replace(x, shape=output.shape, axis=axis).coding()
    target = output.coding()
    ratio = source.scale / target.scale * (1 / np.float32(divisor))
    # The offset must stay finite, and one step saturates long before this.
    ratio = np.minimum(ratio, np.float32(2**64))
    zeros = np.float32(terms) * source.zero_point.astype(FLOAT32)
    slope = Resident(ratio)
    offset = Resident(target.zero_point.astype(FLOAT32) - zeros * ratio)
    wide, none = INT32 if terms < 2**23 else INT64, Resident(np.int32(0))

    @quietly
    def run(codes: Array) -> tuple[Array]:
        sums = astype(add(codes, dtype=wide), FLOAT32)
        y = sums * slope.beside(codes) + offset.beside(codes)
        return (to_integer(y, none.beside(codes), dtype=output.dtype, ties="even"),)

    return run


def running_product(
    inputs: Infos, outputs: Infos, *, axes: tuple[int, ...]
) -> Function:
    """Follow `RunningProduct`. One that leaves int32 on its way is taken in float64."""
    (x,), (output,) = inputs, outputs
    check_scale(x, output)
    source, target = x.coding(), output.coding()
    terms = math.prod(x.shape[k] for k in axes)
    order = (*sorted(axes), *(k for k in range(len(x.shape)) if k not in axes))
    ratio = float(source.scale) / float(target.scale) ** (1 / terms)
    by, (least, most) = Multiplier.of(ratio), limits(INT32)

    def step(state: Arrays, slices: Arrays) -> tuple[Arrays, Arrays]:
        (product, real, overflowed), factor = state, source.centered(slices[0])
        product = wide_rounding(astype(product, INT64) * astype(factor, INT64), by)
        real = real * astype(factor, FLOAT64) * ratio
        return (product, real, overflowed | (product == least) | (product == most)), ()

    @quietly
    def run(codes: Array) -> tuple[Array]:
        xp = namespace(codes)
        factors = xp.reshape(xp.permute_dims(codes, order), (terms, *output.shape))
        first = source.centered(factors[0, ...])
        state: Arrays = (first, astype(first, FLOAT64), astype(first * 0, BOOL))
        if terms > 1:
            state, _ = scan(step, state, [factors[1:, ...]])
        product, real, overflowed = state
        fixed = target.shifted(wide_rounding(product, by))
        return (xp.where(overflowed, target.rounded(real * ratio, "away"), fixed),)

    return run
