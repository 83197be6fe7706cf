"""What `diagnose` returns, and how it reads."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

from opsapi.quant import Arithmetic
from opsapi.text import printable, shortened, table

_MOST_LISTED = 12
_WIDTH = 88


@dataclass(frozen=True)
class Explanation:
    """A change to the model that was computed, and gave the board's values.

    It reproduces the tensor that departs, and every other dumped tensor that it alters.
    """

    cause: str
    """One of those in docs/diagnosing.md, such as ``"zero point"``."""
    text: str
    layers: tuple[int, ...]
    """The layers whose results it changes. There are none if it is the input's."""
    scope: str
    """Where it was put, such as ``"layer 3"`` or ``"every CONV_2D"``."""
    whole: bool
    """Whether it leaves nothing in the dump unexplained."""

    def __str__(self) -> str:
        return f"{self.cause}: {self.scope} {self.text}"


@dataclass(frozen=True)
class Departure:
    """A dumped tensor that does not follow from the board's earlier ones."""

    layer: int | None
    """The operator's position in the file; None for an input or a constant."""
    kind: str
    """Its type, or ``"input"`` or ``"constant"``."""
    tensor: int | None
    name: str | None
    suspects: tuple[int, ...]
    """The layers at which it may have gone wrong, as the dump lacks their results."""
    input_unchecked: bool
    """Whether it may also be that the board had another input."""
    size: int
    compared: int
    differing: int
    largest: float
    """The greatest difference: in steps, unless the tensor holds floats."""
    position: tuple[int, ...]
    """That of the first value that differs."""
    board: float
    model: float
    where: tuple[str, ...]
    explanations: tuple[Explanation, ...]
    searched: bool
    """Whether every explanation was tried in every suspect."""
    too_small: bool
    """Whether so few values bear on it that a wrong explanation could fit."""

    @property
    def title(self) -> str:
        if self.layer is None:
            return f"the {self.kind}" if self.kind == "input" else "a constant"
        return f"layer {self.layer} ({self.kind})"


@dataclass(frozen=True)
class Diagnosis:
    """How a dump differs from the model, and why. Print it."""

    arithmetic: str
    """The profile that the dump was held against."""
    departures: tuple[Departure, ...]
    """In the order of the model. A clean dump has none."""
    profiles: tuple[str, ...]
    """The built-in profiles that reproduce the whole dump."""
    profile: Arithmetic | None = field(compare=False)
    """One that does: a built-in one, or else one derived with other rules."""
    tensors: int
    values: int
    unchecked: tuple[int, ...]
    """The layers on which nothing in the dump depends."""
    notes: tuple[str, ...]

    @property
    def first(self) -> Departure | None:
        return self.departures[0] if self.departures else None

    @property
    def explanations(self) -> tuple[Explanation, ...]:
        """Those of the first departure."""
        return self.first.explanations if self.first else ()

    def as_dict(self) -> dict[str, Any]:
        """Return it all as JSON's types."""
        departures = [
            vars(each) | {"explanations": [dict(vars(e)) for e in each.explanations]}
            for each in self.departures
        ]
        profile = self.profile and self.profile.name
        return vars(self) | {"departures": departures, "profile": profile}

    def lines(self) -> list[str]:
        return list(map(printable, self._lines()))

    def __str__(self) -> str:
        return "\n".join(self.lines())

    def _lines(self) -> Iterator[str]:
        compared = f"{_count(self.values, 'value')} of {_count(self.tensors, 'tensor')}"
        if self.first is None:
            yield f"No difference from {self.arithmetic!r} in {compared}."
        else:
            yield f"Compared {compared} with {self.arithmetic!r}."
            yield from _in_full(self.first)
            yield from _later(self.departures[1:])
            yield ""
        if self.profiles:
            names = ", ".join(self.profiles)
            yield f"Profiles that reproduce the whole dump: {names}."
        else:
            yield "No built-in profile reproduces the whole dump."
        if self.unchecked:
            yield f"Nothing in the dump depends on {layers(self.unchecked)}."
        for note in self.notes:
            yield from _wrapped(f"Note: {note}.", "", "  ")


def _in_full(departure: Departure) -> Iterator[str]:
    index = "" if departure.tensor is None else f" {departure.tensor}"
    name = "" if departure.name is None else f" {shortened(departure.name, 40)!r}"
    yield ""
    yield f"First to depart: {departure.title}, tensor{index}{name}"
    part = f" (the first of {departure.size:,})" * (departure.compared < departure.size)
    yield (
        f"  {departure.differing:,} of {_count(departure.compared, 'value')}{part} "
        f"differ, by up to {departure.largest:g}."
    )
    yield (
        f"  The first is at {list(departure.position)}: the board has "
        f"{departure.board:g}, and the model {departure.model:g}."
    )
    if departure.where:
        yield from _wrapped(f"Where: {'; '.join(departure.where)}.")
    yield from _wrapped(_blame(departure))
    yield ""
    yield from _explained(departure)


def _blame(departure: Departure) -> str:
    earlier = [layer for layer in departure.suspects if layer != departure.layer]
    others = ["the input"] * departure.input_unchecked
    others += [layers(earlier)] * bool(earlier)
    if others:
        return (
            f"The fault may lie here or earlier, in {' or '.join(others)}, of which "
            "the dump has a part or nothing."
        )
    if departure.layer is None:
        return f"So the board does not have the {departure.kind} that the model has."
    return "Its inputs are in the dump, so the fault lies in this layer."


def _explained(departure: Departure) -> Iterator[str]:
    found = departure.explanations
    if not found:
        yield "No explanation that was tried reproduces it."
    else:
        what = "the whole dump" if found[0].whole else "this tensor"
        several = "These reproduce {} exactly, and it cannot tell them apart:"
        yield (several if found[1:] else "This reproduces {} exactly:").format(what)
    groups: dict[tuple[str, str], list[Explanation]] = {}
    for explanation in found:
        groups.setdefault((explanation.cause, explanation.text), []).append(explanation)
    for (cause, text), alike in groups.items():
        yield from _wrapped(f"{cause}: {_scopes(alike)} {text}", "  - ", "    ")
    if departure.too_small and found:
        yield "The dump is too small to tell: so few values can fit by chance."
    if not departure.searched:
        yield from _wrapped(
            "The search stopped at its limit of work. Dump more layers, or raise the "
            "effort.",
            "",
            "",
        )


def _scopes(alike: Sequence[Explanation]) -> str:
    single = [e.layers[0] for e in alike if e.scope.startswith("layer ")]
    others = [e.scope for e in alike if not e.scope.startswith("layer ")]
    one_of = [f"{'one of ' * (len(single) > 1)}{layers(single)}"] * bool(single)
    return ", or ".join(one_of + others) + "," * (len(one_of + others) > 1)


def _later(departures: Sequence[Departure]) -> Iterator[str]:
    if not departures:
        return
    yield ""
    yield "These depart too, from what the board's own earlier tensors lead to:"
    rows = [
        (
            each.title,
            shortened(each.name or "", 40) if each.tensor is None else each.tensor,
            f"{each.differing:,}",
            f"{each.largest:g}",
            layers(each.suspects) if each.suspects[1:] else "",
            _causes(each),
        )
        for each in departures[:_MOST_LISTED]
    ]
    headings = ["", ">tensor", ">differ", ">up to", "suspects", "reproduced by"]
    yield from (f"  {line}" for line in table(headings, rows))
    if rest := departures[_MOST_LISTED:]:
        unexplained = sum(not each.explanations for each in rest)
        yield f"  and {len(rest)} more, {unexplained} of them unexplained."


def _causes(departure: Departure) -> str:
    causes = dict.fromkeys(each.cause for each in departure.explanations)
    return " or ".join(causes) or (
        "nothing" if departure.searched else "search cut short"
    )


def layers(positions: Iterable[int]) -> str:
    """Spell out a set of layers, as in "layers 0 to 4, 7"."""
    ordered = sorted(set(positions))
    runs = [
        [position for _, position in run]
        for _, run in groupby(enumerate(ordered), lambda pair: pair[1] - pair[0])
    ]
    parts = [
        f"{run[0]} to {run[-1]}" if run[2:] else ", ".join(map(str, run))
        for run in runs
    ]
    return f"layer{'s' * (len(ordered) > 1)} {', '.join(parts)}"


def _count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _wrapped(text: str, first: str = "  ", others: str = "  ") -> list[str]:
    return textwrap.wrap(
        printable(text),
        _WIDTH,
        initial_indent=first,
        subsequent_indent=others,
        break_long_words=False,
        break_on_hyphens=False,
    )
