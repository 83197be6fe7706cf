"""Adding up the outcomes of batches, and checking that the classes line up."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from opsapi.analysis.evaluation.results import Disagreement, Evaluation, Score
from opsapi.analysis.evaluation.tasks import Answers, Outcome
from opsapi.arrays import Array
from opsapi.data.datasets import Dataset
from opsapi.data.folders import NO_CLASS
from opsapi.data.labels import checked_offset, class_names
from opsapi.errors import ArgumentError


class Tally:
    """Builds an `Evaluation`. It keeps nothing of a sample that went as it should."""

    def __init__(
        self,
        scores: list[Score],
        dataset: Dataset,
        labels: Sequence[str] | None,
        offset: int | None,
    ) -> None:
        self._result = Evaluation(scores, label_offset=offset or 0)
        self._dataset, self._labels, self._offset = dataset, labels, offset
        self._seen: Array = None
        """Which of the model's classes have been a sample's true one."""
        self._beside = {1: 0, -1: 0}
        """How many answers were the class after the true one, and the one before."""

    def add(self, outcome: Outcome) -> None:
        result, truth = self._result, outcome.truth
        result.unreadable += outcome.unreadable
        if not outcome.answers:
            return
        if self._seen is None:
            self._begin(outcome.classes)
        result.samples += len(outcome.names)
        if outcome.words not in result.preprocessing:
            result.preprocessing.append(outcome.words)
        if truth is not None:
            result.truth = self._dataset.truth_words
            self._see(truth)
            answered = outcome.answers[0].classes
            for step in self._beside:
                self._beside[step] += _count(
                    (answered == truth + step) & (answered >= 0)
                )
        for score, answers in zip(result.scores, outcome.answers, strict=True):
            _add(score, answers, truth)
        if len(outcome.answers) > 1:
            result.disagreements += _disagreements(outcome)

    def finished(self) -> Evaluation:
        result = self._result
        if not result.samples:
            raise ArgumentError(
                "no sample could be read; the first is {}: {}".format(
                    *result.unreadable[0]
                )
                if result.unreadable
                else "the data set has no samples"
            )
        self._check_numbers()
        self._check_answers()
        return result

    def _begin(self, classes: int) -> None:
        dataset, offset = self._dataset, self._offset
        self._seen = np.zeros(classes, bool)
        if self._labels is not None:
            # A list may fit the model as it is, beside numbers that do not.
            fits = dataset.classes is None and len(self._labels) == classes
            self._result.names = class_names(
                self._labels, classes, 0 if fits else offset, "the label list"
            )
        elif dataset.classes is not None:
            checked_offset(dataset.classes, classes, offset, "the folder")
        if dataset.truth is not None:
            self._see(dataset.truth[dataset.truth != NO_CLASS] + (offset or 0))
            self._check_numbers()

    def _see(self, truth: Array) -> None:
        classes = len(self._seen)
        outside = truth[(truth < 0) | (truth >= classes)]
        if outside.size:
            offset = self._offset or 0
            raise ArgumentError(
                f"the label {outside[0] - offset}{f' plus {offset}' * bool(offset)} is "
                f"none of the model's {classes} classes, 0 to {classes - 1}; "
                "--label-offset shifts labels"
            )
        self._seen[truth] = True

    def _check_numbers(self) -> None:
        """Refuse numbers that stop one short, unless a few samples could by chance."""
        seen, classes = self._seen[:-1], len(self._seen)
        bare = self._offset is None and self._dataset.classes is None
        one_short = classes > 2 and seen[-1] and not self._seen[-1]
        if bare and one_short and (classes > 100 or seen.all()):
            checked_offset(classes - 1, classes, None, "the data set")

    def _check_answers(self) -> None:
        """Refuse bare numbers that most answers lie beside, unless that is known."""
        result, labels = self._result, self._labels
        for_the_list = labels is not None and len(labels) != len(self._seen)
        if self._dataset.classes or not (self._offset is None or for_the_list):
            return
        enough = max(4 * result.scores[0].top1_count, result.samples / 2, 4)
        for step, end in ((1, -1), (-1, 0)):
            if self._beside[step] > enough and not self._seen[end]:
                better = result.label_offset + step
                raise ArgumentError(
                    f"for {self._beside[step]} of {result.samples} samples the model's "
                    f"class is the label plus {better}; use --label-offset {better}"
                    f"{' with no label list' * for_the_list} if it counts so, or else "
                    f"{result.label_offset}"
                )


def _add(score: Score, answers: Answers, truth: Array | None) -> None:
    score.tied += _count(answers.tied)
    score.invalid += _count(answers.classes < 0)
    if truth is not None:
        right = answers.classes == truth
        score.labelled += len(right)
        score.top1_count += _count(right)
        score.top5_count += _count(answers.top5)
        score.ties_won += _count(right & answers.tied)
        score.ties_lost += _count(answers.level & ~right)


def _count(flags: Array) -> int:
    return int(np.count_nonzero(flags))


def _disagreements(outcome: Outcome) -> list[Disagreement]:
    first, second = (answers.classes for answers in outcome.answers)
    truth = outcome.truth
    return [
        Disagreement(
            outcome.names[k],
            None if truth is None else int(truth[k]),
            int(first[k]),
            int(second[k]),
        )
        for k in np.flatnonzero(first != second).tolist()
    ]
