"""XNNPACK's sums and means, and LiteRT's product."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from opsapi.arrays import (
    FLOAT32,
    FLOAT64,
    INT32,
    INT64,
    Array,
    Resident,
    Ties,
    astype,
    clamp,
    filled,
    limits,
    namespace,
    quietly,
    scan,
    to_integer,
)
from opsapi.arrays.loops import Arrays
from opsapi.quant import (
    FoldedInputZeroPoint,
    FoldedZeroPoints,
    Function,
    Infos,
    Multiplier,
    Operator,
    check_scale,
    tap,
    wide_rounding,
)
from opsapi.quant.adapters.sums import accumulator


@quietly
def folded_sum(
    add: Operator,
    inputs: Infos,
    outputs: Infos,
    rule: FoldedZeroPoints | FoldedInputZeroPoint,
    *,
    terms: int,
    divisor: int,
    axis: int | None,
) -> Function:
    """Sum the codes themselves. The arguments are those of `accumulating`."""
    (x,), (output,) = inputs, outputs
    check_scale(x, output)
    source = replace(x, shape=output.shape, axis=axis).coding()
    target = output.coding()
    ratio = source.scale / target.scale * (1 / np.float32(divisor))
    # The offset must stay finite, and one step saturates long before this.
    ratio = np.minimum(ratio, np.float32(2**64))
    count, zero = np.float32(terms), source.zero_point.astype(FLOAT32)
    ties: Ties = "even" if isinstance(rule, FoldedZeroPoints) else "away"
    after: Array
    if isinstance(rule, FoldedZeroPoints):
        before = target.zero_point.astype(FLOAT32) - count * zero * ratio
        after = np.int32(0)
    else:
        before, after = -zero * ratio * count, target.zero_point
    slope, offset, last = map(Resident, (ratio, before, np.asarray(after, INT32)))
    wide, seen = accumulator(terms * 256**x.dtype.itemsize), tap.point(ratio)

    @quietly
    def run(codes: Array) -> tuple[Array]:
        sums = astype(seen(add(codes, dtype=wide)), FLOAT32)
        y = sums * slope.beside(codes) + offset.beside(codes)
        return (to_integer(y, last.beside(codes), dtype=output.dtype, ties=ties),)

    return run


def running_product(
    inputs: Infos, outputs: Infos, *, axes: tuple[int, ...]
) -> Function:
    """Follow `RunningProduct`. Past int32, a partial product goes on in float64."""
    (x,), (output,) = inputs, outputs
    check_scale(x, output)
    source, target = x.coding(), output.coding()
    terms = math.prod(x.shape[k] for k in axes)
    order = (*sorted(axes), *(k for k in range(len(x.shape)) if k not in axes))
    ratio = float(source.scale) / float(target.scale) ** (1 / terms)
    by, most = Multiplier.of(ratio), limits(INT32)[1]

    def times(product: Array, factor: Array) -> Array:
        xp = namespace(product)
        whole = astype(xp.round(clamp(product, -most, most)), INT32)
        fixed = wide_rounding(astype(whole, INT64) * astype(factor, INT64), by)
        fixed = astype(fixed, FLOAT64)
        # Kept finite, so that a factor of zero still gives zero.
        real = clamp(product * astype(factor, FLOAT64) * ratio, -1e300, 1e300)
        return xp.where((xp.abs(product) < most) & (xp.abs(fixed) < most), fixed, real)

    def step(state: Arrays, slices: Arrays) -> tuple[Arrays, Arrays]:
        return (times(state[0], source.centered(slices[0])),), ()

    @quietly
    def run(codes: Array) -> tuple[Array]:
        xp = namespace(codes)
        factors = xp.reshape(xp.permute_dims(codes, order), (terms, *output.shape))
        first = source.centered(factors[0, ...])
        product = astype(first, FLOAT64)
        if terms > 1:
            (product,), _ = scan(step, [product], [factors[1:, ...]])
        return (target.rounded(times(product, filled((), 1, like=first)), "away"),)

    return run
