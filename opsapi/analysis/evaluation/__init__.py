"""A classifier's accuracy over a data set."""

from __future__ import annotations

import os
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from typing import Any, TypeVar

from tqdm import tqdm

from opsapi.analysis.evaluation.results import Disagreement, Evaluation, Score
from opsapi.analysis.evaluation.tally import Tally
from opsapi.analysis.evaluation.tasks import Models, Outcome, Task
from opsapi.analysis.ranking import scoring_output
from opsapi.analysis.variants import as_model, variant
from opsapi.arrays import checks
from opsapi.data.datasets import Dataset
from opsapi.data.feeding import Feeder, Preprocess
from opsapi.data.labels import read_labels
from opsapi.data.slots import slots_of
from opsapi.errors import ArgumentTypeError
from opsapi.files import PathLike, file_errors

__all__ = ["Disagreement", "Evaluation", "Score", "evaluate"]

T = TypeVar("T")
Progress = Callable[[int, int | None], object]

_BATCH_BYTES = 4 << 20
_MOST_ARRAYS, _MOST_OTHERS = 2**15, 32


@file_errors()
def evaluate(
    model: Any,
    data: Any,
    /,
    *,
    labels: PathLike | Sequence[str] | None = None,
    label_offset: int | None = None,
    preprocess: Preprocess = None,
    convert: bool = False,
    against: Any = None,
    scores: int | str | None = None,
    batch_size: int | None = None,
    executor: Executor | None = None,
    workers: int | None = None,
    progress: Progress | bool | None = None,
) -> Evaluation:
    """Measure top-1 and top-5 accuracy, a batch at a time.

    Parameters
    ----------
    model
        A `Model`, or the path of one.
    data
        A folder with a subfolder for each class; an ``.npz`` or a dict of stacked
        inputs and ``labels``; a tuple ``(x, y)`` of such stacks; or any iterable of
        ``(sample, label)``, where a sample is an array, a path or a Pillow image.
        Without labels, only the disagreements with ``against`` are found.
    labels
        The names of the classes, or a file of them.
    label_offset
        What to add to a label to get the model's class. It is needed where the two
        count their classes differently.
    preprocess
        A `Preprocessing` for images, or a function from a sample to the model's input.
        The function gets an image file as an upright RGB Pillow image.
    convert
        Whether arrays of another type than the input's are real values to encode.
    against
        A second model, or another arithmetic or backend for this one.
    scores
        The name or position of the output that has the scores, if there are several.
    batch_size
        By default, what fills 4 MiB: at most 32,768 arrays, or 32 files.
    executor
        Where batches are decoded and run. By default they are decoded in threads, and
        run in the calling one.
    workers
        How many batches are worked on at once; by default, one for each core. Twice
        as many are in memory.
    progress
        True shows a bar on a terminal. A function is called with the number of samples
        done, and their total if that is known.
    """
    start, model = time.perf_counter(), as_model(model)
    models = [model] if against is None else [model, variant(model, against)]
    names = _names(labels)
    offset = 0 if label_offset is None else checks.integer("label_offset", label_offset)
    workers = checks.integer("workers", _or(workers, os.cpu_count() or 1), least=1)
    feeder = Feeder([slots_of(m) for m in models], preprocess, convert)
    shared = Models(models, [scoring_output(m.outputs, scores) for m in models])
    with Dataset(data, slots_of(model), names) as dataset:
        report = dataset.enter_context(_reporting(progress))
        size = _or(batch_size, _batch_size(model, dataset))
        batches = dataset.batches(checks.integer("batch_size", size, least=1))
        tasks = (Task(shared, feeder, batch, offset) for batch in batches)
        blank = [Score(m.name, m.backend, str(m.arithmetic)) for m in models]
        tally, done = Tally(blank, dataset, names, label_offset), 0
        ready = dataset.stacked and preprocess is None
        with closing(_outcomes(tasks, executor, workers, ready)) as outcomes:
            for outcome in outcomes:
                tally.add(outcome)
                done += len(outcome.names) + len(outcome.unreadable)
                report(done, dataset.length)
    result = tally.finished()
    result.seconds = time.perf_counter() - start
    return result


@contextmanager
def _reporting(progress: Progress | bool | None) -> Iterator[Progress]:
    if callable(progress):
        yield progress
    elif progress is None or not checks.flag("progress", progress):
        yield lambda *_: None
    else:
        with tqdm(unit=" samples", disable=None, leave=False) as bar:

            def show(done: int, total: int | None) -> None:
                bar.total = total
                bar.update(done - bar.n)

            yield show


def _or(value: int | None, default: int) -> int:
    return default if value is None else value


def _names(labels: PathLike | Sequence[str] | None) -> Sequence[str] | None:
    if isinstance(labels, str | os.PathLike):
        return read_labels(labels)
    if labels is None:
        return None
    names = checks.sequence("labels", labels, "names")
    if not all(isinstance(name, str) for name in names):
        raise ArgumentTypeError(
            "labels must be the names of the classes; give each sample's class in the "
            "data, as in (x, y)"
        )
    return names


def _batch_size(model: Any, dataset: Dataset) -> int:
    size = sum(info.spec.nbytes for info in (*model.inputs, *model.outputs))
    most = _MOST_ARRAYS if dataset.stacked else _MOST_OTHERS
    return max(min(_BATCH_BYTES // max(size, 1), most), 1)


def _outcomes(
    tasks: Iterable[Task], executor: Executor | None, workers: int, ready: bool
) -> Generator[Outcome, None, None]:
    """Yield each task's outcome, in order. ``ready`` batches need no decoding."""
    if executor is not None:
        if not hasattr(executor, "submit"):
            raise ArgumentTypeError(f"executor must be an Executor, not {executor!r}")
        yield from _ahead(executor, tasks, 2 * workers)
    elif ready:
        yield from (task() for task in tasks)
    else:
        decoders = (lambda task=task: (task, task.decoded()) for task in tasks)
        with (
            ThreadPoolExecutor(workers, "opsapi-decode") as pool,
            closing(_ahead(pool, decoders, 2 * workers)) as decoded,
        ):
            yield from (task.scored(fed) for task, fed in decoded)


def _ahead(
    executor: Executor, calls: Iterable[Callable[[], T]], most: int
) -> Generator[T, None, None]:
    """Do what `Executor.map` does, without reading all of ``calls`` at once."""
    pending: deque[Future[T]] = deque()
    try:
        for call in calls:
            pending.append(executor.submit(call))
            if len(pending) >= most:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        for future in pending:
            future.cancel()
