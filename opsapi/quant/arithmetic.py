"""Profiles: which rounding each family of operators uses."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from opsapi.arrays import Array, checks, dtype_of, filled, namespace


def round_away(x: Array, /) -> Array:
    """Round to the nearest integer, with ties away from zero.

    Adding one half would carry the float just under 0.5 up to 1. Adding that float
    instead is right for every input: at a tie, the sum itself rounds up.
    """
    xp = namespace(x)
    under_half = float(np.nextafter(dtype_of(x).type(0.5), 0))
    return xp.trunc(x + xp.copysign(filled((), under_half, like=x), x))


def round_even(x: Array, /) -> Array:
    """Round to the nearest integer, with ties to the even one."""
    return namespace(x).round(x)


@dataclass(frozen=True, slots=True, kw_only=True)
class Rule:
    """How a real result becomes a code: ``round(real / scale) + zero_point``."""

    round: Callable[[Array], Array] = round_away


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
