"""Normalizations of quantized tensors, whose sums are exact."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from opsapi.arrays import Array, clamp
from opsapi.ops.fixed_point import gemmlowp
from opsapi.quant import Function, Infos, Operator, Rule, rounding_shift, via_float


def scale_free(
    operator: Operator,
    inputs: Infos,
    outputs: Infos,
    rule: Rule,
    *,
    eps: float,
    terms: int,
) -> Function:
    """Adapt an operator in which the input's scale cancels, but against ``eps``.

    It runs on whole numbers of steps if float64 can add up ``terms`` of their squares
    exactly. If not, it runs on real values, and is told to add them in order.
    """
    (x,) = inputs
    if isinstance(x.scale, float) and terms << 16 * x.dtype.itemsize <= 2**53:
        in_steps = partial(operator, eps=min(eps / x.scale**2, 1e300))
        return via_float(in_steps, [replace(x, scale=1.0)], outputs, rule)
    in_reals = partial(operator, eps=eps, ordered=x.quantized)
    return via_float(in_reals, inputs, outputs, rule)


def by_inverse_sqrt(inputs: Infos, outputs: Infos, *, axis: int) -> Function:
    """Normalize 8-bit codes to a length of 128 steps, as LiteRT does."""
    source, target = inputs[0].coding(), outputs[0].coding()

    def run(codes: Array) -> tuple[Array]:
        steps = source.centered(codes)
        squares, dropped = gemmlowp.narrowed_sum(steps * steps, axis=axis, most=255**2)
        fraction, bits = gemmlowp.inverse_sqrt(squares)
        bits = bits + dropped // 2
        # For int8 the factor of 128 cancels against the shift, as far as it goes.
        cancelled = clamp(bits, 0, 7 * (source.dtype.kind == "i"))
        product = gemmlowp.multiply(steps << (7 - cancelled), fraction)
        return (target.shifted(rounding_shift(product, bits - cancelled)),)

    return run
