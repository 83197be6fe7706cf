"""What the adapters share."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias, TypeVar

import numpy as np

from opsapi.arrays import FLOAT64, Array, Resident, clamp, is_float, is_integer, quietly
from opsapi.errors import ArgumentError
from opsapi.quant import tap
from opsapi.quant.rules import Rule, ViaFloat
from opsapi.quant.tensors import TensorInfo

__all__ = ["Function", "Operator", "check_scale", "clamped", "coded_alike", "expect"]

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


@quietly
def clamped(
    function: Function,
    output: TensorInfo,
    bounds: tuple[float, float] | None,
    rule: Rule | None = None,
) -> Function:
    """Limit a function's result to two real values, which ``rule`` rounds to codes."""
    if bounds is None:
        return function
    real = FLOAT64 if output.dtype.itemsize == 8 else np.float32
    rule = rule if rule and output.quantized else ViaFloat()
    least, most = (rule.bound(np.asarray(end, real), output.coding()) for end in bounds)
    low, high = Resident(least), Resident(most)
    if listener := tap.listener():
        listener.bounds = least, most

    def run(*arrays: Array) -> tuple[Array]:
        (y,) = function(*arrays)
        return (clamp(y, low.beside(y), high.beside(y)),)

    return run


def coded_alike(first: TensorInfo, *others: TensorInfo) -> bool:
    """Tell whether each code stands for the same value in all of these tensors."""
    if any(other.dtype != first.dtype for other in others):
        return False
    if not any(info.quantized for info in (first, *others)):
        return True
    one, codings = first.coding(), (other.coding() for other in others)
    return all(
        np.all((one.scale == each.scale) & (one.zero_point == each.zero_point))
        for each in codings
    )
