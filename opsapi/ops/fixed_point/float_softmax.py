"""Softmax and log-softmax of quantized tensors through floats, alike on any backend."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np

from opsapi.arrays import (
    FLOAT32,
    FLOAT64,
    INT64,
    Array,
    Resident,
    astype,
    divide,
    extreme,
    lookup,
    namespace,
    pad,
    quietly,
    scan,
    total,
)
from opsapi.arrays.loops import Arrays
from opsapi.ops import reproducible
from opsapi.ops.fixed_point import glibc
from opsapi.ops.fixed_point.softmax import every_gap, gaps
from opsapi.quant import Function, Infos, TensorInfo, ViaFloat

_ONE = 2.0**32
"""The integer that stands for 1 in an exact sum of exponentials."""
_TERMS_PER_STEP = 32


def exactly_summed(
    inputs: Infos, outputs: Infos, rule: ViaFloat, *, beta: float, axis: int, log: bool
) -> Function:
    """Follow `ViaFloat`, with the exponentials added up as integers."""
    exponentials, target = _exponentials(inputs[0], beta, axis), outputs[0].coding()

    @quietly
    def run(codes: Array) -> tuple[Array]:
        exponents, weights = exponentials(codes)
        units = total(astype(weights * _ONE, INT64), axes=(axis,), dtype=INT64)
        whole = astype(units, FLOAT32) * (1 / _ONE)
        result = exponents - _log(whole) if log else divide(weights, whole)
        return (target.encode(result, rule.ties),)

    return run


@quietly
def summed_in_order(
    inputs: Infos, outputs: Infos, *, beta: float, axis: int, log: bool
) -> Function:
    """Follow `FloatTableSoftmax`. Every step is rounded to float32."""
    (x,), target = inputs, outputs[0].coding()
    step = _step(x, beta)
    table = Resident(glibc.expf(every_gap(x).astype(FLOAT32) * -step))
    unit, ratio = Resident(target.scale), float(step / target.scale)

    @quietly
    def run(codes: Array) -> tuple[Array]:
        xp, weights = namespace(codes), lookup(table.beside(codes), gaps(codes, axis))
        whole = _running_sum(weights, axis)
        if log:
            greatest = astype(extreme(codes, operation="max", axes=(axis,)), FLOAT32)
            offset = divide(
                greatest * float(step) + glibc.logf(whole), unit.beside(codes)
            )
            return (target.rounded(astype(codes, FLOAT32) * ratio - offset, "even"),)
        steps = weights * divide(xp.ones_like(whole), whole * unit.beside(codes))
        if target.dtype.kind == "u":
            steps = xp.floor(steps + 0.5)
        return (target.rounded(steps, "away"),)

    return run


def _step(x: TensorInfo, beta: float) -> np.float32:
    """Return the exponent of one step, limited so that its multiples are finite."""
    return np.float32(min(float(x.coding().scale) * beta, 2.0**64))


def _exponentials(x: TensorInfo, beta: float, axis: int) -> Callable[[Array], Arrays]:
    """Return the map from codes to their exponents and exponentials, in float32."""
    if x.axis is None and x.dtype.itemsize <= 2:
        step = -float(_step(x, beta))
        table = Resident(_exp(every_gap(x).astype(FLOAT32) * step))

        def looked_up(codes: Array) -> Arrays:
            gap = gaps(codes, axis)
            return astype(gap, FLOAT32) * step, lookup(table.beside(codes), gap)

        return looked_up
    source = x.coding()

    def computed(codes: Array) -> Arrays:
        real = source.decode(codes, FLOAT64)
        exponents = (real - extreme(real, operation="max", axes=(axis,))) * beta
        return astype(exponents, FLOAT32), _exp(exponents)

    return computed


def _exp(x: Array) -> Array:
    return astype(reproducible.exp(x), FLOAT32)


def _log(x: Array) -> Array:
    return astype(reproducible.log(x), FLOAT32)


def _running_sum(x: Array, axis: int) -> Array:
    """Add the values along an axis one at a time, from the first."""
    xp, count = namespace(x), min(x.shape[axis], _TERMS_PER_STEP)
    terms = xp.moveaxis(x, axis, 0)
    rest = tuple(terms.shape[1:])
    terms = pad(terms, widths=[(0, -x.shape[axis] % count), *[(0, 0)] * len(rest)])

    def step(state: Arrays, block: Arrays) -> tuple[Arrays, Arrays]:
        return (functools.reduce(xp.add, xp.unstack(block[0]), state[0]),), ()

    blocks = xp.reshape(terms, (-1, count, *rest))
    (whole,), _ = scan(step, [xp.zeros_like(terms[0, ...])], [blocks])
    return xp.expand_dims(whole, axis=axis)
