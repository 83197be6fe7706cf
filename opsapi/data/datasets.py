"""Data sets of any form, as a stream of batches that are not yet decoded."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from opsapi.arrays import Array, Shape, checks, is_array
from opsapi.arrays.places import on_host
from opsapi.data.arrays import Stored, opened_arrays
from opsapi.data.folders import listing
from opsapi.data.inputs import keys_for
from opsapi.data.slots import Slot, dimensions
from opsapi.errors import ArgumentError, ArgumentTypeError

_TRUTH_KEYS = ("labels", "label", "y", "targets", "target", "y_test")


@dataclass(frozen=True)
class Batch:
    """Some samples: a stack for each input, or else a list of single ones."""

    names: Sequence[int | str]
    """Each one's position in the data set, or its path within the folder."""
    truth: Array | None
    stacks: tuple[Array, ...] | None = None
    singles: Sequence[Any] = ()


class Dataset(ExitStack):
    """Samples, and perhaps their classes, in a form that `opsapi.evaluate` takes.

    It is a context manager, since a file stays open while it is read.
    """

    def __init__(
        self, data: Any, slots: Sequence[Slot], labels: Sequence[str] | None = None
    ) -> None:
        super().__init__()
        self.length: int | None = None
        self.classes: int | None = None
        """How many there are. Bare numbers do not tell."""
        self.truth_words = "the numbers given"
        self._slots = slots
        self._stacks: Sequence[Array] | None = None
        self.truth: Array | None = None
        """The class of every sample, if it can be known ahead."""
        self._folder: Path | None = None
        self._items: Any = ()
        with ExitStack() as opened:
            self._take(data, labels, opened)
            self.push(opened.pop_all())

    @property
    def stacked(self) -> bool:
        return self._stacks is not None

    def _take(self, data: Any, labels: Sequence[str] | None, opened: ExitStack) -> None:
        if isinstance(data, str | os.PathLike) and Path(data).is_dir():
            self._folder = Path(data)
            found = listing(self._folder, labels)
            self._items, truth, self.classes, self.truth_words = found
            self.truth = None if truth is None else np.array(truth, np.int64)
            self.length = len(found.files)
        elif isinstance(data, str | os.PathLike):
            self._take_named(opened.enter_context(opened_arrays(data)), data)
        elif isinstance(data, Mapping):
            self._take_named(data, "the data")
        elif is_array(data):
            self._take_stacks([data], None)
        elif _are_stacks(data):
            self._take_stacks(*self._split(data))
        elif isinstance(data, Iterable) or hasattr(data, "__getitem__"):
            self._items = data
            self.length = len(data) if isinstance(data, Sequence) else None
        else:
            raise ArgumentTypeError(
                "the data must be a folder, an .npz, arrays or an iterable, but got "
                f"{type(data).__name__}"
            )

    def _take_named(self, arrays: Mapping[str, Any], source: Any) -> None:
        names = [slot.name for slot in self._slots]
        spelled = {str(key).lower(): key for key in arrays}
        keys = [*arrays]
        if "x_test" in spelled and "y_test" in spelled:
            keys = [spelled["x_test"], spelled["y_test"]]
        candidates = map(spelled.get, [*_TRUTH_KEYS, f"arr_{len(names)}"])
        truth = next((k for k in candidates if k in keys and k not in names), None)
        chosen = keys_for(source, [key for key in keys if key != truth], self._slots)
        self._take_stacks([arrays[key] for key in chosen], truth and arrays[truth])

    def _take_stacks(self, stacks: Sequence[Any], truth: Any) -> None:
        *self._stacks, truth = arrays = [
            x if x is None or isinstance(x, Stored) else on_host(x)
            for x in (*stacks, truth)
        ]
        shapes = [x.shape for x in arrays if x is not None]
        if truth is None and self._are_one_sample(shapes):
            self._items = [tuple(map(_whole, self._stacks))]
            self._stacks, self.length = None, 1
            return
        if len({shape[:1] for shape in shapes}) > 1 or not shapes[0]:
            raise ArgumentError(
                "the samples and their labels must be stacked along a first axis of "
                f"one length, but the shapes are {', '.join(map(dimensions, shapes))}"
            )
        self.length = shapes[0][0]
        if truth is not None and self.length:
            self.truth = _numbers(truth[0 : self.length])

    def _are_one_sample(self, shapes: Sequence[Shape]) -> bool:
        """Tell whether arrays are a single run's inputs, and cannot be stacks."""
        slots = self._slots
        stack = all(s.stacks for s in slots) and len({s[:1] for s in shapes}) == 1
        return not stack and all(map(checks.fits, (s.shape for s in slots), shapes))

    def _split(self, item: Any) -> tuple[Any, Any]:
        """Tell the inputs from a label that may follow them."""
        count = len(self._slots)
        if not isinstance(item, tuple | list):
            return [item], None
        if len(item) == 2 and isinstance(item[0], tuple | list):
            return item[0], item[1]
        if len(item) not in (count, count + 1):
            raise ArgumentError(
                f"expected {count} input(s) and perhaps a label, but got {len(item)} "
                "things together"
            )
        return item[:count], item[count] if len(item) > count else None

    def batches(self, size: int) -> Iterator[Batch]:
        """Yield batches of at most ``size`` samples, reading no further ahead."""
        if self._stacks is None and self._folder is None:
            yield from self._iterated(size)
            return
        for start in range(0, self.length or 0, size):
            rows = slice(start, min(start + size, self.length or 0))
            truth = None if self.truth is None else self.truth[rows]
            if self._stacks is not None:
                stacks = tuple(x[rows] for x in self._stacks)
                yield Batch(range(rows.start, rows.stop), truth, stacks)
            elif self._folder is not None:
                names = self._items[rows]
                yield Batch(names, truth, None, [[self._folder / n] for n in names])

    def _iterated(self, size: int) -> Iterator[Batch]:
        samples, start, labelled = self._singles(), 0, set()
        while part := list(islice(samples, size)):
            singles, truth = zip(*part, strict=True)
            labelled |= {label is not None for label in truth}
            if len(labelled) > 1:
                raise ArgumentError("some samples have a label, and others have none")
            names = range(start, start := start + len(part))
            yield Batch(
                names, _numbers(truth) if True in labelled else None, None, singles
            )

    def _singles(self) -> Iterator[tuple[Any, Any]]:
        """Copy each sample, since an iterator may fill the same array again."""
        for item in self._items:
            inputs, label = self._split(item)
            inputs = [np.array(on_host(x)) if is_array(x) else x for x in inputs]
            label = None if label is None else np.array(on_host(label))
            if count := self._rows(inputs, label):  # A data loader's own batch.
                for k in range(count):
                    one = None if label is None else label[k].ravel()
                    yield [x[k] for x in inputs], one
            else:
                yield inputs, None if label is None else label.ravel()

    def _rows(self, inputs: Sequence[Any], label: Array | None) -> int:
        """Count the samples of a batch; give 0 for a single sample."""
        x, *others = inputs
        if not is_array(x) or x.ndim != len(self._slots[0].shape) or len(x) < 2:
            return 0
        beside = others if label is None else [*others, label]
        paired = all(np.shape(y)[:1] == x.shape[:1] for y in beside)
        return len(x) if paired and self._slots[0].stacks else 0


def _are_stacks(data: Any) -> bool:
    """Tell ``(x, y)``, and ``[x, y]`` with its flatter ``y``, from single samples."""
    if isinstance(data, list) and len(data) == 2 and all(map(is_array, data)):
        x, y = data
        return x.ndim > y.ndim > 0 and x.shape[0] == y.shape[0] > 1
    return isinstance(data, tuple) and bool(data) and is_array(data[0])


def _whole(x: Array | Stored) -> Array:
    return x.whole() if isinstance(x, Stored) else x


def _numbers(truth: Any) -> Array:
    """Give class numbers, from numbers or from one-hot rows."""
    given = on_host(truth)
    rows = given.reshape(len(given), -1)
    if rows.dtype.kind in "biuf":
        if rows.shape[1] == 1 and np.all(np.isfinite(rows) & (rows == np.floor(rows))):
            return rows[:, 0].astype(np.int64)
        if np.all((rows == 0) | (rows == 1)) and np.all(rows.sum(axis=1) == 1):
            return rows.argmax(axis=1)
    raise ArgumentError(
        "each sample's label must be a class number or a one-hot row, but they start "
        f"with {rows.ravel()[:4].tolist()}"
    )
