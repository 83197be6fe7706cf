"""`diagnose`: from a dump to the layers that depart, and their causes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from opsapi.analysis.diagnosis.departures import departure, positions, too_small
from opsapi.analysis.diagnosis.dumps import read_dump, read_inputs, title
from opsapi.analysis.diagnosis.faults.rounding import under
from opsapi.analysis.diagnosis.replay import Outcome, Replay, Run, Step
from opsapi.analysis.diagnosis.report import Departure, Diagnosis, Explanation, layers
from opsapi.analysis.diagnosis.search import Found, Search
from opsapi.analysis.diagnosis.views import better_view, with_view
from opsapi.analysis.variants import as_model
from opsapi.arrays import Array
from opsapi.errors import ArgumentError, ModelError, OpsapiError
from opsapi.files import file_errors
from opsapi.network import Model, Tensor
from opsapi.quant import Arithmetic
from opsapi.quant.profiles.family import PROFILES

_BUDGET = 4.5
"""The work that an effort of 1 allows, as `Step.cost` counts it."""


@file_errors()
def diagnose(model: Any, inputs: Any, dump: Any, *, effort: float = 1) -> Diagnosis:
    """Find where a board's tensors depart from the model's, and what would cause that.

    Parameters
    ----------
    model
        A `Model` or its file. Its ``arithmetic`` is what the dump is held against.
    inputs
        The one sample that the board was meant to run: an array, or a list or a dict of
        them. None takes it from the dump.
    dump
        A file, a folder, or a list of those; a mapping from labels to arrays, bytes or
        files; or just the output. A label is a tensor's index or name, ``"layer 3"``,
        ``"input"`` or ``"output"``. Any tensor may be missing, or cut short.
    effort
        Scales the limit on the search's work. ``math.inf`` lifts it.
    """
    if not (isinstance(effort, Real) and effort > 0):
        raise ArgumentError(f"effort must be a positive number but got {effort!r}")
    run = _run(as_model(model), inputs, dump)
    read = read_dump(dump, run.network, run.described)
    plain = Replay(run, read.tensors)
    view, replay = better_view(plain) or (None, plain)
    found = _Examination(replay, effort * _BUDGET).diagnosis()
    if view is not None:
        found = with_view(found, view, plain, replay)
    return replace(found, notes=(*found.notes, *read.notes))


def _run(model: Model, inputs: Any, dump: Any) -> Run:
    if model.backend != "numpy":
        model = model.using(backend="numpy")
    if inputs is None:
        inputs = _inputs_in(dump, model)
    if isinstance(inputs, Mapping):
        return Run(model.record(**inputs))
    return Run(
        model.record(*(inputs if isinstance(inputs, list | tuple) else [inputs]))
    )


def _inputs_in(dump: Any, model: Model) -> list[Array]:
    blanks = [np.zeros(info.shape, info.dtype) for info in model.inputs]
    try:
        run = Run(model.record(*blanks))
        tensors = read_inputs(dump, run.network, run.described)
    except (ArgumentError, ModelError) as error:
        if all(dims is not None and None not in dims for _, dims in model.input_ports):
            raise
        raise ArgumentError(
            f"give the input as well, if it has to set the model's open shapes: {error}"
        ) from None
    found = []
    for tensor, blank in zip(run.network.inputs, blanks, strict=True):
        if tensor not in tensors or tensors[tensor].values.size < blank.size:
            raise ArgumentError(
                f"the dump does not have all of the input, {title(tensor)}; give the "
                "input as well"
            )
        found.append(tensors[tensor].like(blank))
    return found


class _Examination:
    def __init__(self, replay: Replay, budget: float) -> None:
        self.replay, self.budget = replay, budget
        self.profiles = dict(self._profiles())
        self.found: dict[Tensor, list[Found]] = {}
        self.notes: list[str] = []

    def _profiles(self) -> Iterator[tuple[str, Outcome]]:
        for name in PROFILES:
            if outcome := self._under(Arithmetic.named(name)):
                yield name, outcome

    def _under(self, arithmetic: Arithmetic) -> Outcome | None:
        try:
            return self.replay.trial(lambda s: s.under(arithmetic), self.replay.steps)
        except OpsapiError:  # It has a rule that some layer cannot follow.
            return None

    def _is_whole(self, outcome: Outcome | None) -> bool:
        if outcome is None or outcome.failed:
            return False
        return len(outcome.mended) == len(self.replay.departing)

    def diagnosis(self) -> Diagnosis:
        replay = self.replay
        departures = tuple(self._departures())
        matching = tuple(k for k, o in self.profiles.items() if self._is_whole(o))
        checked = set(positions(_leading_to(replay, replay.dump)))
        if not matching:
            self.notes += self._nearest_profiles()
        if not departures and too_small([d.values for d in replay.dump.values()]):
            self.notes.append("so few values can agree in spite of a fault")
        return Diagnosis(
            arithmetic=replay.run.arithmetic.name,
            departures=departures,
            profiles=matching,
            profile=self._profile(matching),
            tensors=len(replay.dump),
            values=sum(dumped.values.size for dumped in replay.dump.values()),
            unchecked=tuple(k for k in positions(replay.steps) if k not in checked),
            notes=tuple(self.notes),
        )

    def _departures(self) -> Iterator[Departure]:
        """Yield those that are not just the consequence of an earlier one."""
        replay, innocent, unjudged = self.replay, [], 0
        unknown: set[Step] = set()
        for tensor in replay.departing:
            suspects = replay.suspects(tensor)
            if replay.dump[tensor].matches(replay.run.described(tensor).array):
                innocent.append(tensor)
            elif not unknown.intersection(suspects):
                yield self._explained(tensor)
            elif not self._is_mended(tensor):
                unjudged += 1
            if not replay.settles(tensor):
                unknown.add(replay.producers[tensor])
        if unjudged:
            self.notes.append(
                f"{unjudged} later tensor(s) differ too, but follow from one that "
                "departs and is not all in the dump"
            )
        if innocent:
            self.notes.append(
                f"{title(innocent[0])} is as the model has it, which the dumped "
                "tensors before it do not lead to. So the board did not compute with "
                "those: check how and when they are dumped"
            )

    def _is_mended(self, tensor: Tensor) -> bool:
        outcomes = [each.outcome for found in self.found.values() for each in found]
        outcomes += self.profiles.values()
        return any(tensor in each.mended and not each.failed for each in outcomes)

    def _explained(self, tensor: Tensor) -> Departure:
        """Search in full, unless what explains an earlier departure explains this."""
        earlier = [each for found in self.found.values() for each in found]
        search = Search(self.replay, tensor, self.budget)
        profiles = {
            name: outcome
            for name, outcome in self.profiles.items()
            if tensor in outcome.mended and not outcome.failed
        }
        found = list({id(f): f for f in earlier if tensor in f.outcome.mended}.values())
        if self.found and not (found or profiles):
            found = search.only(list(dict.fromkeys(each.fault for each in earlier)))
        if not (self.found and (found or profiles)):
            found = search.everything(thorough=not self.found)
        self.found[tensor] = found
        explanations = [
            *(
                self._as_profile(*each, search.suspects[-1])
                for each in profiles.items()
            ),
            *map(self._as_fault, found),
        ]
        best = [each for each in explanations if each.whole] or explanations
        return departure(self.replay, tensor, best, search.finished)

    def _as_profile(self, name: str, outcome: Outcome, step: Step) -> Explanation:
        text, whole = f"follows the profile {name!r}", self._is_whole(outcome)
        if step.setup and step in outcome.changed:
            rules = under(Arithmetic.named(name), step.setup).rules.values()
            text += f", which here has {' and '.join(map(str, rules))}"
        return Explanation(
            "profile", text, positions(outcome.changed), "the board", whole
        )

    def _as_fault(self, found: Found) -> Explanation:
        fault, scope, outcome = found
        changed = positions(outcome.changed)
        place = scope.name or (layers(changed) if changed else "filling the input")
        whole = self._is_whole(outcome)
        return Explanation(fault.cause, fault.text, changed, place, whole)

    def _nearest_profiles(self) -> Iterator[str]:
        """Say which profiles agree with the dump for longer than the model's does."""
        order = {y: k for k, y in enumerate(self.replay.producers)}

        def reach(outcome: Outcome) -> int:
            wrong = [y for y in self.replay.departing if y not in outcome.mended]
            return min(order[y] for y in (*wrong, outcome.failed) if y)

        reaches = {name: reach(outcome) for name, outcome in self.profiles.items()}
        furthest = max(reaches.values(), default=0)
        if self.replay.departing and furthest > order[self.replay.departing[0]]:
            names = " or ".join(name for name, k in reaches.items() if k == furthest)
            step = self.replay.producers[list(order)[furthest]]
            yield (
                f"the dump agrees with {names} until {layers(positions([step]))}; to "
                "see what happens there, diagnose with that arithmetic"
            )

    def _profile(self, matching: Sequence[str]) -> Arithmetic | None:
        arithmetic = self.replay.run.arithmetic
        if not self.replay.departing:
            return arithmetic
        if matching:
            return Arithmetic.named(matching[0])
        for found in self.found.values():
            possible = [each for each in found if each.fault.rules_only]
            if not possible:
                return None
            best = max(possible, key=lambda each: len(each.outcome.mended))
            arithmetic = _derived(arithmetic, best)
        return arithmetic if self._is_whole(self._under(arithmetic)) else None


def _derived(arithmetic: Arithmetic, found: Found) -> Arithmetic:
    for step in found.scope.steps:
        if step.setup and step.having(found.fault):
            changed: Any = found.fault.change(step.setup)
            arithmetic = arithmetic.derive(layer=step.layer.name, **changed.rules)
    return arithmetic


def _leading_to(replay: Replay, tensors: Mapping[Tensor, Any]) -> list[Step]:
    wanted, steps = set(tensors), []
    for step in reversed(replay.steps):
        if wanted.intersection(step.layer.outputs):
            steps.append(step)
            wanted.update(step.layer.operands)
    return steps
