"""What the adapters share."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias, TypeVar

import numpy as np

from opsapi.arrays import FLOAT64, Array, Resident, clamp, is_float, is_integer, quietly
from opsapi.errors import ArgumentError
from opsapi.quant import tap
from opsapi.quant.profiles.elementwise import WeightedSum
from opsapi.quant.rules import FloatMultiplier, Rule, ViaFloat
from opsapi.quant.tensors import TensorInfo

__all__ = ["Function", "Operator", "check_scale", "clamped", "expect"]

Operator: TypeAlias = Callable[..., Array]
Function: TypeAlias = Callable[..., tuple[Array, ...]]

R = TypeVar("R", bound=Rule)


def expect(rule: Rule, *kinds: type[R]) -> R:
    """Refuse a rule that this operator cannot follow, as a derived profile may have."""
    if not isinstance(rule, kinds):
        names = " or ".join(kind.__name__ for kind in kinds)
        raise ArgumentError(f"cannot follow the rule {rule} here; it takes {names}")
    return rule


def check_scale(x: TensorInfo, output: TensorInfo) -> None:
    """Refuse to put real values into integers that have no scale."""
    stands_for_reals = x.quantized or is_float(x.dtype)
    if stands_for_reals and is_integer(output.dtype) and not output.quantized:
        raise ArgumentError(
            "the output's scale cannot be inferred; pass outputs=[TensorInfo("
            f"{output.shape}, {output.dtype.name!r}, scale=..., zero_point=...)]"
        )


def clamped(
    function: Function,
    output: TensorInfo,
    bounds: tuple[float, float] | None,
    rule: Rule | None = None,
) -> Function:
    """Limit a function's one result to the codes of two real values.

    Under a ``rule`` of XNNPACK's, those codes are rounded as it does: to even, after
    the zero point is added.
    """
    if bounds is None:
        return function
    real = FLOAT64 if output.dtype.itemsize == 8 else np.float32
    least, most = (_limit(np.asarray(end, real), output, rule) for end in bounds)
    low, high = Resident(least), Resident(most)
    if listener := tap.listener():
        listener.bounds = least, most

    def run(*arrays: Array) -> tuple[Array]:
        (y,) = function(*arrays)
        return (clamp(y, low.beside(y), high.beside(y)),)

    return run


@quietly
def _limit(real: Array, output: TensorInfo, rule: Rule | None) -> Array:
    coding, even = output.coding(), FloatMultiplier(precision="float32", ties="even")
    if not (output.quantized and (rule == even or isinstance(rule, WeightedSum))):
        return coding.encode(real, rule.ties if isinstance(rule, ViaFloat) else "away")
    zero_point = coding.zero_point.astype(real.dtype)
    return coding.rounded(
        np.rint(real / coding.scale + zero_point) - zero_point, "even"
    )
