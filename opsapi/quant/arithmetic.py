"""Profiles: which rounding each family of operators uses."""

from __future__ import annotations

from dataclasses import dataclass

from opsapi.arrays import Ties, checks
from opsapi.arrays.rounding import TIES


@dataclass(frozen=True, slots=True, kw_only=True)
class Rule:
    """How a real result becomes a code: ``round(real / scale) + zero_point``."""

    ties: Ties = "away"

    def __post_init__(self) -> None:
        checks.choice("ties", self.ties, TIES)


@dataclass(frozen=True, slots=True, kw_only=True)
class Arithmetic:
    """A rule for each family of operators. ``dataclasses.replace`` derives another."""

    name: str
    quantize: Rule = Rule()
    requantize: Rule = Rule()
    activation: Rule = Rule()
    normalization: Rule = Rule()
    reduction: Rule = Rule()

    @staticmethod
    def named(profile: Arithmetic | str, /) -> Arithmetic:
        """Return the profile of this name; a profile stands for itself."""
        if isinstance(profile, Arithmetic):
            return profile
        checks.choice("arithmetic", profile, _PROFILES)
        return _PROFILES[profile]

    def __str__(self) -> str:
        return self.name


_PROFILES = {"armnn": Arithmetic(name="armnn")}
