"""Other ways to round."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from opsapi import quant
from opsapi.analysis.diagnosis.faults.fault import Fault
from opsapi.analysis.diagnosis.rules import PlainShift, StoredFloat, Truncation
from opsapi.analysis.diagnosis.setups import Setup
from opsapi.arrays import INT64, Array
from opsapi.ops.pooling import Windows
from opsapi.quant import Arithmetic, Function, Rule
from opsapi.workloads import Pooling2d

_FIXED_POINT = {
    quant.DoubleRounding(): "rounds twice, as gemmlowp does",
    quant.SingleRounding(): "rounds once, with ties up",
    quant.WideRounding(): "rounds once, by a multiplier of 16 bits",
    PlainShift(): "rounds twice, and ties of the shift go up, not away from zero",
    Truncation(): "shifts the product down with no rounding",
}
_RARE_FIXED_POINT = {
    Truncation(to_zero=True): "truncates the product toward zero",
    PlainShift(rounds=False): "rounds the multiplication but not the shift",
    quant.DoubleRounding(precision="float32"): (
        "rounds twice, by a multiplier worked out in float32"
    ),
    quant.SingleRounding(precision="float32"): (
        "rounds once, by a multiplier worked out in float32"
    ),
}
_FLOATS = {
    quant.FloatMultiplier(precision="float32", ties="even", shifted_bounds=True): (
        "multiplies in float32, with ties to even"
    ),
    quant.FloatMultiplier(): "multiplies in float64, with ties away from zero",
    quant.ViaFloat(): "computes real values in float32, with ties away from zero",
}
_RARE_FLOATS = {
    quant.FloatMultiplier(precision="float32"): (
        "multiplies in float32, with ties away from zero"
    ),
    quant.FloatMultiplier(ties="even"): "multiplies in float64, with ties to even",
    StoredFloat(): "multiplies in float32 by a float64 ratio, with ties away from zero",
    StoredFloat(
        ties="even"
    ): "multiplies in float32 by a float64 ratio, with ties to even",
    quant.ViaFloat(ties="even"): "computes real values in float32, with ties to even",
}
_GENERAL = _FIXED_POINT | _RARE_FIXED_POINT | _FLOATS | _RARE_FLOATS


def under(arithmetic: Arithmetic, setup: Setup) -> Setup:
    """Return the layer as it is under another profile."""
    return Setup.of(setup.descriptor, setup.inputs, setup.outputs, arithmetic)


def _following(rule: Rule, setup: Setup) -> Setup | None:
    def instead_of(usual: Rule) -> Rule:
        sums = isinstance(usual, quant.CommonScale | quant.WeightedSum)
        if sums and isinstance(rule, quant.FixedPoint):
            return quant.CommonScale(rounding=rule)
        return rule

    if not any(y.quantized for y in setup.outputs):
        return None
    return replace(setup, rules={k: instead_of(r) for k, r in setup.rules.items()})


def _borrowing(profile: str, setup: Setup) -> Setup | None:
    """Take a runtime's own algorithm, where the general rules do not cover it."""
    changed = under(Arithmetic.named(profile), setup)
    return None if all(rule in _GENERAL for rule in changed.rules.values()) else changed


def _averaging(divide: Callable[..., Array], setup: Setup) -> Function | None:
    if not isinstance(setup.rules.get("average_pool"), quant.AverageOfCodes):
        return None
    pool: Pooling2d = setup.descriptor
    windows = Windows(pool.sliding(setup.inputs[0]), count_padding=False)
    cells = np.maximum(windows.inside, 1)
    return setup.clamped(lambda x: (divide(windows.sum(x, INT64), cells),))


def _rules(cause: str, rules: Mapping[Any, str], rare: bool = False) -> list[Fault]:
    return [
        Fault(
            cause, f"{text}: {rule}", partial(_following, rule), rare, rules_only=True
        )
        for rule, text in rules.items()
    ]


FAULTS = [
    *_rules("rounding", _FIXED_POINT),
    *_rules("float multiplier", _FLOATS),
    *_rules("rounding", _RARE_FIXED_POINT, rare=True),
    *_rules("float multiplier", _RARE_FLOATS, rare=True),
    *(
        Fault(
            "rounding",
            f"follows the algorithm that the profile {name!r} has for it",
            partial(_borrowing, name),
            rules_only=True,
        )
        for name in ("litert", "tflm", "xnnpack")
    ),
    *(
        Fault("rounding", f"rounds the average {way}", partial(_averaging, divide))
        for way, divide in {
            "down": lambda sums, cells: sums // cells,
            "toward zero": lambda sums, cells: np.sign(sums) * (abs(sums) // cells),
            "with ties up": lambda sums, cells: (sums + cells // 2) // cells,
        }.items()
    ),
]
