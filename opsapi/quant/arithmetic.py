"""Profiles: a rule for each family of operators."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from types import MappingProxyType

from opsapi.arrays import checks
from opsapi.errors import ArgumentError, ArgumentTypeError
from opsapi.quant.profiles.family import FAMILIES, PROFILES
from opsapi.quant.rules import Rule, ViaFloat
from opsapi.quant.tensors import Infos

__all__ = ["Arithmetic"]


@dataclass(frozen=True, repr=False)
class Arithmetic:
    """Frozen data: a rule for each family, and other rules for some named layers.

    A family's rule is also an attribute, as in ``arithmetic.convolution``.
    """

    name: str
    rules: Mapping[str, Rule] = field(hash=False)
    layers: Mapping[str, Mapping[str, Rule]] = field(default_factory=dict, hash=False)

    def __post_init__(self) -> None:
        layers = {
            checks.text("layer", name): _checked(rules)
            for name, rules in self.layers.items()
        }
        object.__setattr__(self, "rules", _checked(self.rules))
        object.__setattr__(self, "layers", MappingProxyType(layers))

    @staticmethod
    def named(profile: Arithmetic | str, /) -> Arithmetic:
        """Return the profile of this name; a profile stands for itself."""
        if isinstance(profile, Arithmetic):
            return profile
        checks.choice("arithmetic", profile, PROFILES)
        return _built_in(profile)

    def derive(
        self, *, name: str | None = None, layer: str | None = None, **rules: Rule
    ) -> Arithmetic:
        """Change the rules of some families: everywhere, or in one named layer."""
        name = f"{self.name.removesuffix('*')}*" if name is None else name
        if layer is None:
            return Arithmetic(name, {**self.rules, **rules}, self.layers)
        changed = {**self.layers.get(layer, {}), **rules}
        return Arithmetic(name, self.rules, {**self.layers, layer: changed})

    def in_layer(self, layer: str, /) -> Arithmetic:
        """Return the rules that hold in the layer of this name."""
        if layer not in self.layers:
            return self
        return Arithmetic(self.name, {**self.rules, **self.layers[layer]})

    def rule(self, family: str, inputs: Infos, outputs: Infos, /) -> Rule:
        """Return a family's rule for these tensors. If none is quantized: float."""
        if not any(info and info.quantized for info in (*inputs, *outputs)):
            return ViaFloat()
        return self.rules[family].on(inputs, outputs)

    def __getattr__(self, family: str) -> Rule:
        if family not in FAMILIES:
            raise AttributeError(f"there is no family {family!r}")
        return self.rules[family]

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        layers = {name: dict(rules) for name, rules in self.layers.items()}
        return Arithmetic, (self.name, dict(self.rules), layers)

    def __str__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        return f"<Arithmetic {self.name!r}>"


def _checked(rules: Mapping[str, Rule]) -> Mapping[str, Rule]:
    for family, rule in rules.items():
        if family not in FAMILIES:
            known = ", ".join(sorted(FAMILIES))
            raise ArgumentError(f"there is no family {family!r}; there are {known}")
        if not isinstance(rule, Rule):
            raise ArgumentTypeError(
                f"{family} needs a rule, such as quant.SingleRounding(), not {rule!r}"
            )
    return MappingProxyType(dict(rules))


@cache
def _built_in(name: str) -> Arithmetic:
    return Arithmetic(name, {key: row.rule_of(name) for key, row in FAMILIES.items()})
