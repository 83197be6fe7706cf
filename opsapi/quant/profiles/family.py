"""The table of profiles, a row for each family of operators."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from opsapi.quant.rules import Rule, ViaFloat

PROFILES: dict[str, str | None] = {
    "armnn": None,
    "litert": "armnn",
    "tflm": "litert",
    "cmsis-nn": "tflm",
    "cmsis-nn-single": "cmsis-nn",
    "xnnpack": "litert",
    "onnx": None,
}
"""Each profile, and the one that it follows where it has no rule of its own."""


@dataclass(frozen=True)
class Family:
    """Operators that a runtime rounds alike, and the rule of each that has its own."""

    covers: str
    rules: Mapping[str, Rule]

    def rule_of(self, profile: str) -> Rule:
        if profile in self.rules:
            return self.rules[profile]
        parent = PROFILES[profile]
        if parent is None:
            return ViaFloat(ties="even" if profile == "onnx" else "away")
        return self.rule_of(parent)


FAMILIES: dict[str, Family] = {}


def family(name: str, covers: str, rules: Mapping[str, Rule]) -> None:
    """Add a row. ``covers`` names its operators, for the docs."""
    FAMILIES[name] = Family(covers, rules)
