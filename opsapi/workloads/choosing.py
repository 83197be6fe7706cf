"""Asking a profile for a rule, and refusing one that would not be followed."""

from __future__ import annotations

from dataclasses import dataclass, field, fields
from typing import Any

from opsapi.errors import ArgumentError
from opsapi.quant import Arithmetic, Infos, Kernel, Rule, ViaFloat
from opsapi.quant.profiles.choosing import narrow


def rule_for(
    arithmetic: Arithmetic, family: str, inputs: Infos, outputs: Infos
) -> Rule:
    """Return a family's rule for these tensors."""
    _check_family(arithmetic.rules[family], family)
    return arithmetic.rule(family, inputs, outputs)


def narrow_rule(
    arithmetic: Arithmetic, family: str, inputs: Infos, outputs: Infos
) -> Rule:
    """Return `rule_for` an operator whose integer forms need codes of 16 bits."""
    rule = rule_for(arithmetic, family, inputs, outputs)
    if not (narrow(inputs) or isinstance(rule, ViaFloat)):
        raise ArgumentError(
            f"cannot follow the rule {rule} on {' and '.join(map(str, inputs))}; it "
            "needs codes of at most 16 bits, to which NarrowCodes(rule=...) keeps it"
        )
    return rule


def _check_family(rule: Rule, family: str) -> None:
    """Refuse another operator's algorithm, before it can give way in silence."""
    if isinstance(rule, Kernel) and not rule.serves(family):
        raise ArgumentError(
            f"cannot follow the rule {rule} here, as it is not one for the family "
            f"{family!r}; ViaFloat() serves every family"
        )
    for part in fields(rule):
        if isinstance(inner := getattr(rule, part.name), Rule):
            _check_family(inner, family)


def chosen_rules(
    descriptor: Any, inputs: Infos, outputs: Infos, arithmetic: Arithmetic
) -> dict[str, Rule]:
    """Bind a descriptor once, to see which rule it gets from which family."""
    chosen: dict[str, Rule] = {}
    watched = {
        family: _Watched(rule=rule, family=family, chosen=chosen)
        for family, rule in arithmetic.rules.items()
    }
    descriptor.bind(inputs, outputs, Arithmetic(arithmetic.name, watched))
    return chosen


@dataclass(frozen=True, kw_only=True)
class _Watched(Rule):
    rule: Rule
    family: str
    chosen: dict[str, Rule] = field(compare=False)

    def on(self, inputs: Infos, outputs: Infos) -> Rule:
        self.chosen[self.family] = self.rule.on(inputs, outputs)
        return self.chosen[self.family]
