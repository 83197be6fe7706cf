"""Softmax and log-softmax in integers alone, as LiteRT's reference kernels have them.

An exponential depends only on the gap between a code and the greatest of its row, so
all of them are worked out once, on the host.
"""

from __future__ import annotations

import numpy as np

from opsapi.arrays import (
    INT16,
    INT32,
    INT64,
    Array,
    Resident,
    astype,
    clamp,
    extreme,
    limits,
    lookup,
)
from opsapi.ops.fixed_point import gemmlowp
from opsapi.ops.fixed_point.interpolation import interpolate, sample
from opsapi.quant import (
    Function,
    Infos,
    InterpolatedSoftmax,
    Multiplier,
    TensorInfo,
    double_rounding,
    rounding_shift,
    tap,
)

# Exponents have 5 integer bits, and sums of exponentials 12.
_EXPONENT_POINT, _SUM_POINT = 26, 19


def gaps(codes: Array, axis: int) -> Array:
    """Return how far each code is below the greatest along an axis."""
    greatest = extreme(codes, operation="max", axes=(axis,))
    return astype(greatest, INT32) - astype(codes, INT32)


def every_gap(x: TensorInfo) -> Array:
    return np.arange(2 ** (8 * x.dtype.itemsize), dtype=INT32)


def gemmlowp_softmax(
    inputs: Infos, outputs: Infos, *, beta: float, axis: int
) -> Function:
    """Follow `GemmlowpSoftmax`."""
    table, target = Resident(_exponentials(inputs[0], beta)[1]), outputs[0].coding()
    output_bits = 8 * target.dtype.itemsize

    def run(codes: Array) -> tuple[Array]:
        weights = lookup(table.beside(codes), gaps(codes, axis))
        whole, dropped = _sum(weights, axis)
        fraction, bits = gemmlowp.reciprocal(whole)
        shift = astype(
            clamp(bits + dropped + 31 - _SUM_POINT - output_bits, 1, 32), INT64
        )
        # Nothing is negative, so one sum holds the halves of both roundings.
        halves = (1 << (shift + 30)) + 2**30
        product = astype(weights, INT64) * astype(fraction, INT64) + halves
        return (target.shifted(astype(product >> (shift + 31), INT32)),)

    return run


def gemmlowp_log_softmax(
    inputs: Infos, outputs: Infos, *, beta: float, axis: int
) -> Function:
    """Follow `GemmlowpLogSoftmax`."""
    exponents, table = map(Resident, _exponentials(inputs[0], beta))
    target = outputs[0].coding()

    def run(codes: Array) -> tuple[Array]:
        gap = gaps(codes, axis)
        whole, dropped = _sum(lookup(table.beside(codes), gap), axis)
        log = gemmlowp.log(whole, integer_bits=dropped + 31 - _SUM_POINT)
        result = lookup(exponents.beside(codes), gap) - clamp(
            log, -1, 16 << _EXPONENT_POINT
        )
        return (target.shifted(rounding_shift(result, _EXPONENT_POINT - 4)),)

    return run


def interpolated_softmax(
    inputs: Infos, outputs: Infos, rule: InterpolatedSoftmax, *, beta: float, axis: int
) -> Function:
    """Follow `InterpolatedSoftmax`."""
    (x,), (low, high) = inputs, limits(INT16)
    exp, inverse = _int16_tables(rule)
    rescale = rule.rescale.scaler(float(x.coding().scale) * beta / (10 / 65535))
    places = np.maximum(rescale(-every_gap(x)), low - high) + high
    table, inverses = Resident(interpolate(exp, places)), Resident(inverse)

    def run(codes: Array) -> tuple[Array]:
        weights = lookup(table.beside(codes), gaps(codes, axis))
        whole, dropped = gemmlowp.narrowed_sum(weights, axis=axis, most=high)
        length = gemmlowp.bit_length(whole)
        place = rounding_shift(whole << (31 - length), 14) - 3 * 2**15
        product = weights * interpolate(inverses.beside(codes), clamp(place, low, high))
        result = ((product >> clamp(length + dropped - 2, 0, 31)) + 1) >> 1
        return (astype(clamp(result, 0, high), INT16),)

    return run


def _exponentials(x: TensorInfo, beta: float) -> tuple[Array, Array]:
    """Tabulate each gap's exponent, cut off at -16, and its exponential."""
    real = beta * float(x.coding().scale) * 2**_EXPONENT_POINT
    by, gap = Multiplier.of(min(real, limits(INT32)[1])), every_gap(x)
    tap.point(real, by.value, by.shift)
    exponents, least = double_rounding(-gap, by), -16 << _EXPONENT_POINT
    counts = gap <= 31 * 2.0 ** (_EXPONENT_POINT - by.shift)
    weights = gemmlowp.exp_of_negative(exponents, integer_bits=5)
    return np.where(counts, exponents.clip(least), least), np.where(counts, weights, 0)


def _sum(weights: Array, axis: int) -> tuple[Array, Array | int]:
    terms = ((weights >> (30 - _SUM_POINT)) + 1) >> 1
    return gemmlowp.narrowed_sum(terms, axis=axis, most=2**_SUM_POINT)


def _int16_tables(rule: InterpolatedSoftmax) -> tuple[Array, Array]:
    """Sample ``exp`` from -10 to 0, and ``1 / (1 + x)`` from 0 to 1."""
    (low, high), step = limits(INT16), 1 / 65535
    exp, inverse = (
        sample(
            f,
            scale=width / 65535,
            zero_point=zero,
            output_scale=2 * step,
            precision=rule.precision,
        )
        for f, width, zero in ((np.exp, 10, high), (lambda x: 1 / (1 + x), 1, low))
    )
    return exp, inverse
