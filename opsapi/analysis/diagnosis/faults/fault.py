"""What a fault is."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

from opsapi.analysis.diagnosis.setups import Setup
from opsapi.quant import Function

Change: TypeAlias = Callable[[Setup], "Setup | Function | None"]


@dataclass(frozen=True, eq=False)
class Fault:
    """One way in which a kernel may differ from the model's.

    ``change`` gives the layer as that kernel has it. Where the fault cannot occur it
    gives None, or something that the layer's descriptor refuses.
    """

    cause: str
    text: str
    change: Change
    rare: bool = False
    """Whether to try it only after the others have been tried in every layer."""
    by_term: bool = False
    """Whether it takes the products one at a time, which is slow."""
    of_inputs: bool = False
    """Whether it can also happen as the model's input is filled."""
    rules_only: bool = False
    """Whether it changes nothing but rules, so that a profile can express it."""
