"""Trying explanations for a tensor that departs, the likeliest first."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from opsapi.analysis.diagnosis.faults import FAULTS, Fault, parameters, rounding
from opsapi.analysis.diagnosis.faults.accumulators import ODD_WIDTHS
from opsapi.analysis.diagnosis.replay import Changes, Outcome, Replay, Step
from opsapi.analysis.diagnosis.setups import Setup
from opsapi.arrays import Array
from opsapi.errors import OpsapiError
from opsapi.network import Tensor
from opsapi.quant import Arithmetic, Function
from opsapi.quant.profiles.family import PROFILES

_FITTED = 3
"""In how many layers, back from the departure, any zero point at all is looked for."""
_BINDING = 3e-4
"""The work of putting a fault into a layer."""


class Scope(NamedTuple):
    """Steps that have a fault together. Only several have a ``name``."""

    steps: tuple[Step, ...]
    name: str | None = None


class Found(NamedTuple):
    fault: Fault
    scope: Scope
    outcome: Outcome


class Search:
    """The trials for one tensor. They stop once ``replay`` has spent the ``budget``."""

    def __init__(self, replay: Replay, tensor: Tensor, budget: float) -> None:
        self.replay, self.tensor, self.budget = replay, tensor, budget
        self.suspects = replay.suspects(tensor)
        others = set(replay.steps) - set(self.suspects)
        # The suspects go first, since most trials end there.
        self._order = self.suspects + [s for s in replay.steps if s in others]
        self._nearest = Scope((self.suspects[-1],))
        self._refuted: set[Fault] = set()
        self.finished = False
        """Whether everything was tried."""

    def everything(self, *, thorough: bool) -> list[Found]:
        """Try all. A ``thorough`` search does the nearest step whatever that costs."""
        found: list[Found] = []
        for fault, scope in self._candidates(found):
            exempt = thorough and scope is self._nearest
            if self.replay.spent > self.budget and not exempt:
                return _distinct(found)
            found += self._tried(fault, scope)
        self.finished = True
        return _distinct(found)

    def only(self, faults: Sequence[Fault]) -> list[Found]:
        """Try these in the nearest step."""
        return [each for fault in faults for each in self._tried(fault, self._nearest)]

    def _candidates(self, found: Sequence[Found]) -> Iterator[tuple[Fault, Scope]]:
        earlier = [Scope((step,)) for step in reversed(self.suspects[:-1])]
        for fault in chain(FAULTS, ODD_WIDTHS, self._zero_points(self._nearest)):
            yield fault, self._nearest
        for rare in (False, True):
            faults = [fault for fault in FAULTS if fault.rare == rare]
            for scope in (*self._groups(), *earlier):
                yield from ((fault, scope) for fault in faults)
        for scope in earlier[: _FITTED - 1]:
            yield from ((fault, scope) for fault in self._zero_points(scope))
        if not found and not earlier:
            yield from ((fault, self._nearest) for fault in self._under_profiles())

    def _tried(self, fault: Fault, scope: Scope) -> list[Found]:
        if fault in self._refuted:
            return []
        outcome = self.replay.trial(
            self._having(fault, scope), self._order, self.tensor
        )
        if outcome.failed is self.tensor and len(self.suspects) == 1:
            self._refuted.add(fault)  # Having it in other steps too would not help.
        return [] if outcome.failed else [Found(fault, scope, outcome)]

    def _having(self, fault: Fault, scope: Scope) -> Changes:
        def changed(step: Step) -> Function | None:
            if step not in scope.steps:
                return None
            function = step.having(fault)
            self.replay.spent += _BINDING
            if function and fault.by_term:
                self.replay.spent += step.cost_by_term()
            return function

        return changed

    def _groups(self) -> list[Scope]:
        """List the sets of layers that are likely to share a kernel."""
        layers = [step for step in self.replay.steps if step.node]
        weighted = tuple(s for s in layers if s.setup and s.setup.product)
        groups = {weighted: "every layer with weights"}
        for kind in dict.fromkeys(s.node.kind for s in self.suspects[::-1] if s.node):
            alike = tuple(s for s in layers if s.node and s.node.kind == kind)
            groups[alike] = f"every {kind}"
        return [
            Scope(steps, name)
            for steps, name in groups.items()
            if len({s.node for s in steps}) > 1 and set(steps) & set(self.suspects)
        ]

    def _zero_points(self, scope: Scope) -> Iterator[Fault]:
        (step,) = scope.steps
        for point in parameters.ZERO_POINTS:
            info: Any = step.setup and point.tensor(step.setup)
            if info and self.tensor.shaped:
                usual = info.zero_point
                value = self._fitted(point, scope, usual, 256**info.dtype.itemsize - 1)
                if value not in (None, 0, -usual, usual - 1, usual, usual + 1):
                    yield point.taken_for(value, usual)

    def _fitted(
        self, point: parameters.ZeroPoint, scope: Scope, usual: int, most: int
    ) -> int | None:
        """Find a zero point by bisection: each result only rises with it, or falls."""

        def result(value: int) -> Array:
            changes = self._having(point.taken_for(value, usual), scope)
            return np.asarray(
                self.replay.result(changes, self.suspects, self.tensor), np.float64
            )

        dumped = self.replay.dump[self.tensor].values
        low, value, high = -most, usual, most
        rising = np.sign(result(high) - result(low))
        while low <= high:
            votes = rising * np.sign(dumped - result(value))
            up, down = np.any(votes > 0), np.any(votes < 0)
            if up == down:
                return None if up else value
            low, high = (value + 1, high) if up else (low, value - 1)
            value = (low + high) // 2
        return None

    def _under_profiles(self) -> Iterator[Fault]:
        """Yield each fault as a board would have it that also rounds otherwise."""
        setup = self.suspects[-1].setup
        seen = [setup.rules] if setup else []
        for name in PROFILES if setup else ():
            arithmetic = Arithmetic.named(name)
            try:
                rules = rounding.under(arithmetic, setup).rules  # type: ignore[arg-type]
            except OpsapiError:
                continue
            if rules not in seen:
                seen.append(rules)
                others = (f for f in FAULTS if f not in rounding.FAULTS)
                yield from (_rounded_as(arithmetic, fault) for fault in others)


def _rounded_as(arithmetic: Arithmetic, fault: Fault) -> Fault:
    def change(setup: Setup) -> Setup | Function | None:
        return fault.change(rounding.under(arithmetic, setup))

    text = f"{fault.text}, and rounds as under {arithmetic.name!r}"
    return replace(fault, text=text, change=change)


def _distinct(found: Sequence[Found]) -> list[Found]:
    """Keep one of those that are the same fault, changing the same steps."""
    kept: dict[tuple[Fault, tuple[Step, ...]], Found] = {}
    for each in sorted(found, key=lambda each: len(each.scope.steps)):
        kept.setdefault((each.fault, each.outcome.changed), each)
    return list(kept.values())
