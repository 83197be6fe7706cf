"""Functions of two quantized tensors, by the runtimes' own algorithms."""

from __future__ import annotations

import math

import numpy as np

from opsapi import quant
from opsapi.arrays import (
    FLOAT32,
    FLOAT64,
    INT16,
    INT32,
    INT64,
    Array,
    Resident,
    astype,
    clamp,
    lookup,
    namespace,
    quietly,
)
from opsapi.ops import reproducible
from opsapi.ops.fixed_point import gemmlowp
from opsapi.quant import Function, Infos, Operator, TensorInfo, rounding_shift, tap
from opsapi.quant.profiles.activation import exponent_near
from opsapi.quant.rules import Map


@quietly
def on_common_scale(
    operator: Operator,
    inputs: Infos,
    outputs: Infos,
    rule: quant.CommonScale,
    *,
    degree: int = 1,
) -> Function:
    """Add or subtract; or with ``degree`` 2, square the difference."""
    narrow = inputs[0].dtype.itemsize == 1
    bits = (20 if narrow else 15) if degree == 1 else (7 if narrow else 0)
    target, rounding = outputs[0].coding(), rule.rounding
    scales = [x.coding().scale.astype(rounding.precision) for x in inputs]
    twice = 2 * max(scales)
    left, right = (
        _raised(x, bits, rounding.scaler(scale / twice))
        for x, scale in zip(inputs, scales, strict=True)
    )
    encode = rounding.encoder([twice] * degree, target, 2 ** (bits * degree))
    # Only a zero point lets the result of 16-bit inputs outgrow 32 bits.
    wide = INT32 if narrow or not any(x.zero_point for x in inputs) else INT64

    def run(a: Array, b: Array) -> tuple[Array]:
        return (encode(operator(astype(left(a), wide), astype(right(b), wide))),)

    return run


def _raised(x: TensorInfo, bits: int, scale: Map) -> Map:
    centered = x.coding().centered
    return lambda codes: scale(centered(codes) * 2**bits)


def by_shifts(operator: Operator, inputs: Infos, outputs: Infos) -> Function | None:
    """Add or subtract int16 codes, if shifting one of them right is all it takes."""
    tensors = (*inputs, *outputs)
    exponents = [exponent_near(t.coding().scale.item()) for t in tensors]
    if None in exponents or any(t.dtype != INT16 or t.zero_point for t in tensors):
        return None
    first, second = (exponents[2] - k for k in exponents[:2])  # type: ignore[operator]
    if min(first, second) != 0:
        return None
    target = outputs[0].coding()

    def run(a: Array, b: Array) -> tuple[Array]:
        left = rounding_shift(astype(a, INT32), min(first, 17))
        right = rounding_shift(astype(b, INT32), min(second, 17))
        return (target.shifted(operator(left, right)),)

    return run


def weighted_sum(operator: Operator, inputs: Infos, outputs: Infos) -> Function:
    """Add or subtract bytes as XNNPACK does."""
    sources, target = [x.coding() for x in inputs], outputs[0].coding()
    ratios = [float(source.scale / target.scale) for source in sources]
    shift = 21 - math.frexp(max(ratios))[1]
    weights = [round(ratio * 2**shift) for ratio in ratios]
    seen = tap.point(2.0**-shift)

    def run(*arrays: Array) -> tuple[Array]:
        terms = zip(sources, arrays, weights, strict=True)
        total = operator(*(source.centered(x) * weight for source, x, weight in terms))
        return (target.shifted((seen(total) + 2 ** (shift - 1)) >> shift),)

    return run


def quotient(inputs: Infos, outputs: Infos) -> Function:
    """Divide as LiteRT does. A zero divisor saturates, but 0 / 0 counts as 0."""
    codings = dividend, divisor, target = [t.coding() for t in (*inputs, *outputs)]
    top, bottom, unit = (coding.scale.item() for coding in codings)
    value, shift = quant.multiplier_and_shift(top / (bottom * unit))
    # Each size that a code can have, less its zero point: its reciprocal and its bits.
    sizes = np.arange(256 ** inputs[1].dtype.itemsize, dtype=INT32)
    fractions = Resident(gemmlowp.reciprocal(np.maximum(sizes, 1))[0])
    lengths = Resident(gemmlowp.bit_length(sizes))

    def run(a: Array, b: Array) -> tuple[Array]:
        xp, x, y = namespace(a, b), dividend.centered(a), divisor.centered(b)
        x, y = xp.where(y < 0, -x, x), xp.abs(y)
        headroom = 31 - lookup(lengths.beside(x), x ^ (x >> 31))
        rough = gemmlowp.multiply(x << headroom, lookup(fractions.beside(y), y))
        bits = headroom + lookup(lengths.beside(y), y) - (1 + shift)
        # The product has 29 bits or more, so one that needs no shift saturates anyway.
        steps = rounding_shift(gemmlowp.multiply(rough, value), clamp(bits, 0, 31))
        steps = xp.where(
            y == 0, clamp(x, -1, 1) * 2**30, steps * astype(bits < 32, INT32)
        )
        return (target.shifted(steps),)

    return run


def comparison(operator: Operator, inputs: Infos) -> Function:
    """Compare real values in whole 256ths."""
    left, right = (
        _raised(x, 8, quant.DoubleRounding().scaler(x.scale)) for x in inputs
    )
    return lambda a, b: (operator(left(a), right(b)),)


def power(x: Array, y: Array) -> Array:
    """Raise float32 values to a power, with the same bits in every library."""
    xp = namespace(x, y)
    logarithm = xp.where(x == 0, -math.inf, reproducible.log(xp.abs(x)))
    product = xp.where(y == 0, 0.0, astype(y, FLOAT64) * logarithm)
    size = astype(reproducible.exp(product), FLOAT32)
    whole, even = xp.floor(y) == y, xp.floor(y * 0.5) == y * 0.5
    return xp.where(x < 0, xp.where(whole, xp.where(even, size, -size), math.nan), size)
