"""The work on one batch, which may be sent to another process."""

from __future__ import annotations

import hashlib
import pickle
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from opsapi.analysis.ranking import rows_of_scores
from opsapi.arrays import Array
from opsapi.data.datasets import Batch
from opsapi.data.feeding import Arrays, Fed, Feeder, Unreadable
from opsapi.errors import ArgumentError
from opsapi.network.rows import mixes_samples

_FEW_CLASSES = 64
_BLOCK = 1 << 19
"""How many scores are ranked at once, so that their flags stay in the cache."""


class Answers(NamedTuple):
    """One model's answers, an entry for each sample."""

    classes: Array
    """-1 where a score is NaN."""
    tied: Array
    top5: Array
    """Whether the true class is among the first five. It is None without labels."""
    level: Array
    """Whether the true class has the highest score, alone or not."""


class Outcome(NamedTuple):
    names: Sequence[int | str]
    truth: Array | None
    """In the model's numbers."""
    answers: list[Answers]
    unreadable: list[Unreadable]
    words: str
    classes: int
    """How many scores there are for a sample; 0 if none was run."""


class Models:
    """Models and their outputs of scores. A process unpickles them only once."""

    def __init__(self, models: Sequence[Any], outputs: Sequence[int]) -> None:
        self._pairs = list(zip(models, outputs, strict=True))
        self._pickled: tuple[bytes, bytes] | None = None
        self._mixing: bool | None = None
        """Whether a model's results for one sample depend on the others in a batch."""

    def scores(self, inputs: Sequence[Arrays], samples: int) -> list[Array]:
        if samples > 1 and self._mixing is None:
            sides = zip(self._pairs, inputs, strict=True)
            self._mixing = any(mixes_samples(model, x) for (model, _), x in sides)
        if samples == 1 or not self._mixing:
            return self._together(inputs, samples)
        singles = (
            self._together([tuple(x[k : k + 1] for x in side) for side in inputs], 1)
            for k in range(samples)
        )
        return list(map(np.concatenate, zip(*singles, strict=True)))

    def _together(self, inputs: Sequence[Arrays], samples: int) -> list[Array]:
        rows = [
            rows_of_scores(model.execute(*x)[k], model.outputs[k], samples)
            for (model, k), x in zip(self._pairs, inputs, strict=True)
        ]
        if len(counts := {y.shape[1] for y in rows}) > 1:
            raise ArgumentError(
                "the two models have {} and {} classes".format(*sorted(counts))
            )
        return rows

    def __reduce__(self) -> tuple[Any, ...]:
        if self._pickled is None:
            data = pickle.dumps(tuple(zip(*self._pairs, strict=True)))
            self._pickled = hashlib.sha256(data).digest(), data
        return _revived, self._pickled


_latest: dict[bytes, Models] = {}


def _revived(key: bytes, data: bytes) -> Models:
    if (models := _latest.get(key)) is None:
        models = Models(*pickle.loads(data))
        _latest.clear()
        _latest[key] = models
    return models


class Task:
    """Decodes, runs and scores a batch. It is no tuple, which Dask would look into."""

    def __init__(
        self, models: Models, feeder: Feeder, batch: Batch, offset: int
    ) -> None:
        self._models, self._feeder, self._batch = models, feeder, batch
        self._offset = offset

    def __call__(self) -> Outcome:
        return self.scored(self.decoded())

    def decoded(self) -> Fed:
        return self._feeder(self._batch)

    def scored(self, fed: Fed) -> Outcome:
        names, truth = self._batch.names, self._batch.truth
        if fed.unreadable:
            names = [names[k] for k in fed.kept]
            truth = None if truth is None else truth[list(fed.kept)]
        truth = None if truth is None else truth + self._offset
        parts = [self._models.scores(*group) for group in fed.groups]
        answers = [
            _answers(rows[0] if len(rows) == 1 else np.concatenate(rows), truth)
            for rows in zip(*parts, strict=True)
        ]
        classes = parts[0][0].shape[1] if parts else 0
        return Outcome(names, truth, answers, fed.unreadable, fed.words, classes)


def _answers(scores: Array, truth: Array | None) -> Answers:
    step = max(_BLOCK // scores.shape[1], 1)
    rows = (slice(k, k + step) for k in range(0, len(scores), step))
    parts = [_ranked(scores[k], None if truth is None else truth[k]) for k in rows]
    fields = zip(*parts, strict=True)
    return Answers(*(None if x[0] is None else np.concatenate(x) for x in fields))


def _ranked(scores: Array, truth: Array | None) -> Answers:
    width = scores.shape[1]
    flat, starts = scores.reshape(-1), np.arange(0, scores.size, width)
    # NumPy is quickest along a long axis, so a few classes are put across memory.
    columns = np.ascontiguousarray(scores.T) if width < _FEW_CLASSES else scores.T
    highest = columns.max(axis=0)
    rivals = columns == highest
    classes = rivals.argmax(axis=0)
    rivals[classes, np.arange(len(classes))] = False
    tied = rivals.any(axis=0)
    classes[highest != highest] = -1
    if truth is None:
        return Answers(classes, tied, None, None)
    # A class that the model lacks, or a row with NaN, ranks nowhere.
    ranked = (truth >= 0) & (truth < width) & (classes >= 0)
    own = flat[starts + truth * ranked]
    ahead = _count(np.greater(columns, own, out=rivals))
    (near,) = np.nonzero((ahead < 5) & (classes != truth))
    earlier = np.arange(width)[:, None] < truth[near]
    ahead[near] += _count((columns[:, near] == own[near]) & earlier)
    return Answers(classes, tied, ranked & (ahead < 5), ranked & (own == highest))


def _count(flags: Array) -> Array:
    return flags.view(np.uint8).sum(axis=0, dtype=np.min_scalar_type(len(flags)))
