"""The adapter for float inputs that are quantized on the fly, to meet int8 weights."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from opsapi.arrays import (
    FLOAT32,
    FLOAT64,
    INT16,
    Array,
    Resident,
    Shape,
    astype,
    clamp,
    divide,
    extreme,
    filled,
    namespace,
    nearest,
    quietly,
)
from opsapi.quant import tap
from opsapi.quant.adapters.common import Function, Operator
from opsapi.quant.adapters.sums import accumulator, aligned_scale, along_axis
from opsapi.quant.profiles.linear import DynamicRange
from opsapi.quant.tensors import Infos

__all__ = ["Samples", "dynamic_range"]


class Samples(NamedTuple):
    """The parts of an input that each get a scale of their own."""

    view: tuple[int, int, int]
    """A shape for the input, in which the middle axis runs over one part."""
    scales: Shape
    """The shape in which their scales broadcast against the result."""
    asymmetric: bool = False
    """Whether the layer asks for a zero point."""
    pixels: Samples | None = None
    """The finer parts of a convolution that is just a matrix product."""


def dynamic_range(
    operator: Operator,
    inputs: Infos,
    outputs: Infos,
    rule: DynamicRange,
    *,
    terms: int,
    axis: int,
    samples: Samples,
) -> Function:
    """Quantize ``x`` to 8 bits, run the operator on integers, and scale the sums.

    The inputs are float32 ``x``, int8 weights with no zero point, and perhaps a bias.
    The weights' scales and the bias run along ``axis`` of the result.
    """
    (x, weights, *biases), (output,) = inputs, outputs
    if rule.by_pixel and samples.pixels:
        samples = samples.pixels
    by_layer = "asymmetric" if samples.asymmetric else "symmetric"
    quantize = _QUANTIZERS[rule.inputs or by_layer]
    wide, codings = accumulator(terms * 255 * 128), [info.coding() for info in biases]
    per_axis = None if weights.axis is None else axis
    weight_scale = Resident(aligned_scale(weights, output, per_axis))
    seen = tap.point()

    @quietly
    def run(values: Array, codes: Array, *bias: Array) -> tuple[Array]:
        xp = namespace(values)
        *parts, scale = _quantized(xp.reshape(values, samples.view), quantize)
        levels, zero = (
            xp.reshape(xp.broadcast_to(part, samples.view), x.shape) for part in parts
        )
        exact = seen(operator(levels - zero, codes, dtype=wide))
        sums = astype(exact, FLOAT32)
        scale, other = xp.reshape(scale, samples.scales), weight_scale.beside(sums)
        if rule.scaling == "input first":
            # Two float32 multiply exactly in float64, as in a fused multiply-add.
            y = astype(sums * scale, FLOAT64) * astype(other, FLOAT64)
        elif rule.scaling == "weights first":
            y = sums * other * scale
        else:
            y = sums * (scale * other)
        for coding, vector in zip(codings, bias, strict=True):
            y = y + xp.astype(along_axis(coding.decode(vector), output, axis), y.dtype)
        return (astype(y, FLOAT32),)

    return run


def _quantized(x: Array, quantize: Quantizer) -> tuple[Array, ...]:
    """Quantize along axis 1. Return the codes, their zero points and their scales."""
    xp = namespace(x)
    low = clamp(extreme(x, operation="min", axes=(1,)), -np.inf, 0.0)
    high = clamp(extreme(x, operation="max", axes=(1,)), 0.0, np.inf)
    # Any range will do for zeros. NaN or infinity spoils a part through its scale.
    high = xp.where(low == high, filled((), 1.0, like=x), high)
    *parts, scale = quantize(x, low, high)
    numbers = (xp.where(xp.isnan(v), filled((), 0, like=x), v) for v in parts)
    return (*(astype(clamp(v, -128.0, 127.0), INT16) for v in numbers), scale)


def _over(numerator: float, x: Array) -> Array:
    return divide(filled((), numerator, like=x), x)


def _symmetric(x: Array, low: Array, high: Array) -> tuple[Array, ...]:
    reach = namespace(x).maximum(-low, high)
    codes = clamp(nearest(x * _over(127, reach), ties="away"), -127.0, 127.0)
    return codes, filled((), 0, like=x), divide(reach, filled((), 127, like=x))


def _asymmetric(x: Array, low: Array, high: Array) -> tuple[Array, ...]:
    span, low, high = (astype(value, FLOAT64) for value in (high - low, low, high))
    step = divide(span, filled((), 255, like=span))
    below, above = divide(low, step), divide(high, step)
    zero = namespace(x).where(128 - below < 127 + above, -128 - below, 127 - above)
    zero, scale = astype(nearest(zero, ties="away"), FLOAT32), astype(step, FLOAT32)
    codes = nearest(x * _over(1, scale), ties="away") + zero
    return codes, zero, scale


def _asymmetric_to_even(x: Array, low: Array, high: Array) -> tuple[Array, ...]:
    inverse = _over(255, high - low)
    below, above = low * inverse, high * inverse
    from_below = (below - 128) + (above + 127) > 0
    zero = namespace(x).where(from_below, -128 - below, 127 - above)
    zero = nearest(clamp(zero, -128.0, 127.0), ties="even")
    codes = nearest(x * inverse, ties="even") + zero
    return codes, zero, _over(1, inverse)


Quantizer = Callable[[Array, Array, Array], tuple[Array, ...]]
_QUANTIZERS: dict[str, Quantizer] = {
    "symmetric": _symmetric,
    "asymmetric": _asymmetric,
    "asymmetric to even": _asymmetric_to_even,
}
