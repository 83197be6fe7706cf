"""What a comparison finds."""

from __future__ import annotations

import html
import math
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple

from opsapi.analysis.comparison.statistics import Error, Histogram, span
from opsapi.files import PathLike, replacing
from opsapi.quant import TensorInfo
from opsapi.text import printable, shortened, table

_MOST_NAMED = 5
_MOST_LISTED = 20
_ENOUGH_VALUES = 32


class Side(NamedTuple):
    """One of the two things compared."""

    model: str
    backend: str
    arithmetic: str

    def __str__(self) -> str:
        return f"{self.model} (backend {self.backend}, arithmetic {self.arithmetic})"


class Place(NamedTuple):
    """Where a tensor comes from. An input has no position."""

    position: int | None
    kind: str
    name: str

    @property
    def number(self) -> str:
        return "in" if self.position is None else str(self.position)

    def __str__(self) -> str:
        layer = "" if self.position is None else f"layer {self.position} "
        return f"{layer}{self.kind} {shortened(self.name)!r}"


class Harm(NamedTuple):
    """What a tensor's scale does to a layer whose bias was made for another."""

    victim: LayerComparison
    factor: float
    """The scale, over the one that the bias was made for."""


@dataclass(frozen=True, kw_only=True)
class LayerComparison:
    """One result of a layer of the model, beside its match in the reference."""

    position: int | None
    """The operator's position in the model's file; None for an input."""
    kind: str
    name: str
    """The tensor's name."""
    info: TensorInfo = field(repr=False)
    reference: Place
    matched_by: str
    includes: tuple[int, ...]
    """The unmatched layers before it, whose errors count as its own."""
    is_output: bool
    count: int
    """How many values were compared, in all samples."""
    own: Error
    """The error that it makes when both sides are given the same inputs."""
    accumulated: Error
    """The error that it has in a run of the whole model."""
    clipped: float | None
    """The share of true values that lie over a step outside what it can hold."""
    reference_range: tuple[float, float]
    reference_values: Histogram = field(repr=False)
    values: Histogram = field(repr=False)
    own_errors: Histogram = field(repr=False)
    """In steps, or where there are none, in real values."""
    harm: Harm | None = field(default=None, repr=False)

    @property
    def place(self) -> Place:
        return Place(self.position, self.kind, self.name)

    @property
    def weight(self) -> float:
        """How much its noise counts in the ranking.

        A few values are weak evidence: one score near 0 is all noise, at any scale.
        """
        return min(self.count / _ENOUGH_VALUES, 1)

    @property
    def merit(self) -> float:
        """What it is ranked by: the dB of the worst error that it is to blame for."""
        own = self.own.snr - 10 * math.log10(self.weight or 1)
        return min(own, self.harm.victim.merit) if self.harm else own

    @property
    def range(self) -> tuple[float, float] | None:
        """The real values that it can hold, if it is quantized."""
        ends = span(self.info)
        return ends and (float(ends[0].min()), float(ends[1].max()))

    @property
    def cause(self) -> str | None:
        """What the figures say of its own error, where they say something."""
        if self.harm:
            victim, factor = self.harm
            return (
                f"Its scale is {factor:.3g} times the one that the bias of layer "
                f"{victim.position} was made for, and leaves that layer "
                f"{decibels(victim.own)} dB."
            )
        if self.range is None or self.own.rms_steps is None or not self.own.max:
            return None
        (low, high), (least, most) = self.range, self.reference_range
        true = f"runs from {least:.3g} to" if least < most else "is"
        ranges = (
            f"it holds {low:.3g} to {high:.3g}, and the reference {true} {most:.3g}"
        )
        if self.clipped and self.own.rms_steps > 0.5:
            return f"It clips {percent(self.clipped)} of its values: {ranges}."
        if self.own.rms_steps > 0.5:
            return "The error is more than rounding its output explains."
        if most - least < (high - low) / 4:
            return f"Its steps are coarse: {ranges}."
        return None

    def as_dict(self) -> dict[str, Any]:
        info, fields = self.info, dict(vars(self))
        del fields["info"], fields["harm"]
        for key in ("reference_values", "values", "own_errors"):
            fields[key] = fields[key].as_dict()
        return fields | {
            "reference": self.reference._asdict(),
            "cause": self.cause,
            "own": asdict(self.own),
            "accumulated": asdict(self.accumulated),
            "shape": info.shape,
            "dtype": str(info.dtype),
            "scale": info.scale,
            "zero_point": info.zero_point,
        }


@dataclass(frozen=True, kw_only=True, repr=False)
class Comparison:
    """The result of `opsapi.compare`. It prints as a table."""

    reference: Side
    model: Side
    samples: int
    layers: list[LayerComparison]
    """In the model's order."""
    only_in_reference: list[Place]
    only_in_model: list[Place]

    @property
    def ranked(self) -> list[LayerComparison]:
        """The layers that add any error, from the lowest own signal-to-noise ratio."""
        erring = (layer for layer in self.layers if layer.merit < math.inf)
        return sorted(erring, key=lambda layer: layer.merit)

    @property
    def worst(self) -> LayerComparison | None:
        return next(iter(self.ranked), None)

    @property
    def first(self) -> LayerComparison | None:
        """The first layer that differs at all."""
        return next((layer for layer in self.layers if layer.accumulated.max), None)

    @property
    def outputs(self) -> list[LayerComparison]:
        return [layer for layer in self.layers if layer.is_output]

    def as_dict(self) -> dict[str, Any]:
        ranks = {id(layer): rank for rank, layer in enumerate(self.ranked, 1)}
        return {
            "reference": self.reference._asdict(),
            "model": self.model._asdict(),
            "samples": self.samples,
            "first": self.first and self.first.place._asdict(),
            "worst": self.worst and self.worst.place._asdict(),
            "layers": [{"rank": ranks.get(id(k)), **k.as_dict()} for k in self.layers],
            "only_in_reference": [place._asdict() for place in self.only_in_reference],
            "only_in_model": [place._asdict() for place in self.only_in_model],
        }

    def html(self) -> str:
        """Return a page that needs no other file, no network and no scripts."""
        from opsapi.analysis.comparison.page import render

        return render(self)

    def save_html(self, path: PathLike, /) -> None:
        with replacing(path) as file:
            file.write(self.html().encode())

    def _repr_html_(self) -> str:
        page = html.escape(self.html())
        return f'<iframe srcdoc="{page}" width="100%" height="800"></iframe>'

    def lines(self) -> list[str]:
        named = self.ranked[:_MOST_NAMED]
        ranks = {id(layer): rank for rank, layer in enumerate(named, 1)}
        lines = [
            f"Reference: {self.reference}",
            f"Model:     {self.model}",
            f"Samples:   {self.samples}",
            "",
            *table(_HEADINGS, (_row(k, ranks.get(id(k), "")) for k in self.layers)),
        ]
        for side, places in self.unmatched:
            lines += ["", f"Only in the {side}:", *_unmatched(places)]
        lines.append("")
        lines += [
            f"Output {layer.name!r}: {summary(layer.accumulated)}"
            for layer in self.outputs
        ]
        if self.first:
            lines.append(f"First to differ is {self.first.place}")
        if worst := self.worst:
            lines.append(f"Worst is {worst.place}: on its own, {summary(worst.own)}")
            lines += filter(None, [worst.cause])
        else:
            lines.append("No matched layer adds any error.")
        return list(map(printable, lines))

    @property
    def unmatched(self) -> list[tuple[str, list[Place]]]:
        sides = {"reference": self.only_in_reference, "model": self.only_in_model}
        return [(side, places) for side, places in sides.items() if places]

    def __str__(self) -> str:
        return "\n".join(self.lines())

    def __repr__(self) -> str:
        return f"<Comparison of {len(self.layers)} tensors>"


_HEADINGS = [
    *(">layer", "operator", ">worst", ">own dB", ">steps", ">clipped"),
    *(">accumulated dB", ">steps", "tensor"),
]


def _row(layer: LayerComparison, rank: object) -> list[object]:
    own, total = ([decibels(e), steps(e)] for e in (layer.own, layer.accumulated))
    clipped = percent(layer.clipped)
    name = shortened(layer.name)
    return [layer.place.number, layer.kind, rank, *own, clipped, *total, name]


def _unmatched(places: list[Place]) -> list[str]:
    """Name each of a few layers; list many by their operator."""
    if len(places) <= _MOST_LISTED:
        return [f"  {place}" for place in places]
    kinds = dict.fromkeys(place.kind for place in places)
    return [
        f"  {kind}: {', '.join(p.number for p in places if p.kind == kind)}"
        for kind in kinds
    ]


def decibels(error: Error) -> str:
    return "exact" if error.snr == math.inf else f"{error.snr:.1f}"


def steps(error: Error) -> str:
    return "-" if error.max_steps is None else f"{round(error.max_steps, 1):g}"


def percent(share: float | None) -> str:
    if not share:
        return "-" if share is None else "0"
    return f"{100 * share:.3g}%" if share < 1 else f"{share:.0%}"


def summary(error: Error) -> str:
    if not error.max:
        return "exact"
    most = f"{error.max:.3g}" if error.max_steps is None else f"{steps(error)} step(s)"
    return f"{decibels(error)} dB, off by up to {most}"
