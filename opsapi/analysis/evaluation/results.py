"""What an evaluation finds."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from opsapi.analysis.ranking import TIE_RULE
from opsapi.data.feeding import Unreadable
from opsapi.text import printable, table

_MOST_SHOWN = 20


class Disagreement(NamedTuple):
    """A sample that two models put in different classes. Numbers are the models'."""

    sample: int | str
    truth: int | None
    first: int
    second: int


@dataclass
class Score:
    """How many samples one model got right."""

    model: str
    backend: str
    arithmetic: str
    labelled: int = 0
    """The samples that were run and have a label."""
    top1_count: int = 0
    top5_count: int = 0
    tied: int = 0
    """The samples whose highest score several classes share."""
    ties_won: int = 0
    ties_lost: int = 0
    """Those of them that the rule for ties made right, and made wrong."""
    invalid: int = 0
    """The samples with a NaN among their scores. They are wrong, and of class -1."""

    @property
    def top1(self) -> float | None:
        return self._share(self.top1_count)

    @property
    def top5(self) -> float | None:
        return self._share(self.top5_count)

    @property
    def top1_range(self) -> tuple[float | None, float | None]:
        """Top-1 accuracy if every tie were lost, and if every tie were won."""
        least, most = self.top1_count - self.ties_won, self.top1_count + self.ties_lost
        return self._share(least), self._share(most)

    def _share(self, count: int) -> float | None:
        return count / self.labelled if self.labelled else None


@dataclass
class Evaluation:
    """The result of `opsapi.evaluate`. It prints as a report."""

    scores: list[Score]
    """That of the model, and that of ``against`` if there is one."""
    samples: int = 0
    """How many were run. Accuracy is a share of these."""
    unreadable: list[Unreadable] = field(default_factory=list)
    disagreements: list[Disagreement] = field(default_factory=list)
    preprocessing: list[str] = field(default_factory=list)
    truth: str = "none"
    """Where the true classes came from."""
    label_offset: int = 0
    names: list[str] = field(default_factory=list, repr=False)
    """The name of each of the model's classes, if they are known."""
    seconds: float = field(default=0, compare=False)

    @property
    def top1(self) -> float | None:
        """The share of samples whose class ranks first; None without labels."""
        return self.scores[0].top1

    @property
    def top5(self) -> float | None:
        return self.scores[0].top5

    def as_dict(self) -> dict[str, Any]:
        scores = [
            {**vars(s), "top1": s.top1, "top5": s.top5, "top1_range": s.top1_range}
            for s in self.scores
        ]
        return {
            **{
                key: scores[0][key] for key in ("backend", "arithmetic", "top1", "top5")
            },
            **{key: value for key, value in vars(self).items() if key != "names"},
            "scores": scores,
            "tie_rule": TIE_RULE,
            "unreadable": [row._asdict() for row in self.unreadable],
            "disagreements": [row._asdict() for row in self.disagreements],
        }

    def lines(self, most: int | None = _MOST_SHOWN) -> list[str]:
        """Lay out the report, with at most so many samples in each of its lists."""
        offset = f", plus {self.label_offset}" if self.label_offset else ""
        lines = [
            f"{self.samples:,} samples run in {self.seconds:.1f} s, "
            f"{len(self.unreadable):,} unreadable",
            *(f"Preprocessing: {words}" for words in self.preprocessing),
            f"True classes: {self.truth}{offset}",
            f"Ties: {TIE_RULE}",
            "",
            *table(_HEADINGS, map(_row, self.scores)),
        ]
        lines += [
            f"{s.model}: {s.invalid:,} samples have NaN scores, and count as wrong"
            for s in self.scores
            if s.invalid
        ]
        if len(self.scores) > 1:
            rows = [(d[0], *map(self._named, d[1:])) for d in self.disagreements[:most]]
            headings = ["sample", "true", "first", "second"]
            title = "Disagreements: {:,}"
            lines += _listed(title, len(self.disagreements), headings, rows)
        if self.unreadable:
            title = "Unreadable, and left out of the accuracy: {:,}"
            shown = self.unreadable[:most]
            lines += _listed(title, len(self.unreadable), ["sample", "reason"], shown)
        return list(map(printable, lines))

    def __str__(self) -> str:
        return "\n".join(self.lines())

    def _named(self, number: int | None) -> str:
        if number is None or not 0 <= number < len(self.names):
            return "-" if number is None else str(number)
        return f"{number} {self.names[number].split(',')[0]}"


_HEADINGS = [
    *("model", "backend", "arithmetic"),
    *(">top-1", ">top-5", ">tied", ">top-1 by any rule for ties"),
]


def _row(score: Score) -> list[object]:
    top1, top5, least, most = (
        "-" if share is None else f"{share:.2%}"
        for share in (score.top1, score.top5, *score.top1_range)
    )
    spread = least if least == most else f"{least} to {most}"
    return [
        score.model,
        score.backend,
        score.arithmetic,
        top1,
        top5,
        score.tied,
        spread,
    ]


def _listed(title: str, count: int, headings: list[str], rows: list[Any]) -> list[str]:
    more = [f"... and {count - len(rows):,} more"] if count > len(rows) else []
    return ["", title.format(count), *(table(headings, rows) if rows else []), *more]
