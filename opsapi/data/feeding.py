"""Decoding batches of a data set into the inputs of one model or two."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, groupby
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from opsapi.arrays import Array
from opsapi.arrays.places import on_host
from opsapi.data.arrays import read_arrays
from opsapi.data.datasets import Batch, Dataset
from opsapi.data.folders import NO_CLASS
from opsapi.data.images import Preprocessing
from opsapi.data.inputs import Feed, is_image
from opsapi.data.slots import Slot, input_order, slots_of
from opsapi.errors import ArgumentError, ArgumentTypeError, OpsapiError

Preprocess: TypeAlias = Preprocessing | Callable[..., Any] | None
Arrays: TypeAlias = tuple[Array, ...]


class Unreadable(NamedTuple):
    sample: int | str
    reason: str


class Fed(NamedTuple):
    groups: list[tuple[list[Arrays], int]]
    """Runs of samples that stack, in order: the inputs of each model, and how many."""
    kept: Sequence[int]
    """Their positions in the batch."""
    unreadable: list[Unreadable]
    words: str
    """What was done to them."""


class _Unsuited(Exception):
    """Carries a fault of the options, which no other sample would escape."""


class Feeder:
    """Makes the inputs of some models. The first one's inputs describe the data."""

    def __init__(
        self,
        models: Sequence[Sequence[Slot]],
        preprocess: Preprocess,
        convert: bool,
        *,
        sequences: bool = False,
    ) -> None:
        """With ``sequences``, one sample may fill several rows of an open dimension."""
        self._sequences = sequences
        steps = preprocess if isinstance(preprocess, Preprocessing) else None
        self._function: Any = None if steps else preprocess
        if not (self._function is None or callable(self._function)):
            raise ArgumentTypeError(
                f"preprocess must be a Preprocessing or a function, not {preprocess!r}"
            )
        if len({len(slots) for slots in models}) > 1 or not models[0]:
            counts = " and ".join(str(len(slots)) for slots in models)
            raise ArgumentError(f"the same samples cannot feed {counts} inputs")
        self._pixels = steps not in (None, Preprocessing())
        self._stack = all(slot.stacks for slot in chain(*models))
        self._feeds = [
            [Feed(slot, steps, convert=convert, pixels=self._pixels) for slot in slots]
            for slots in models
        ]
        self._orders = [input_order(models[0], slots) for slots in models]

    def __call__(self, batch: Batch) -> Fed:
        if batch.stacks is not None and self._function is None and self._stack:
            inputs, words = self._sample(batch.stacks, len(batch.names))
            return Fed([(inputs, len(batch.names))], range(len(batch.names)), [], words)
        singles = batch.singles or list(zip(*batch.stacks or (), strict=True))
        samples, kept, unreadable, words = [], [], [], ""
        for k, (name, single) in enumerate(zip(batch.names, singles, strict=True)):
            try:
                if batch.truth is not None and batch.truth[k] == NO_CLASS:
                    raise ArgumentError("it is in no class's subfolder")
                inputs, words = self._sample(single, 1)
            except _Unsuited as unsuited:
                raise unsuited.args[0] from None
            except Exception as error:  # The user's function may raise anything.
                unreadable.append(Unreadable(name, _reason(error)))
            else:
                samples.append(inputs)
                kept.append(k)
        return Fed(self._grouped(samples), kept, unreadable, words)

    def _grouped(self, samples: list[list[Arrays]]) -> list[tuple[list[Arrays], int]]:
        if not self._stack:
            return [(sample, 1) for sample in samples]
        alike = groupby(samples, lambda sample: [x.shape for x in chain(*sample)])
        runs = [list(run) for _, run in alike]
        return [(_joined(run), len(run)) for run in runs]

    def _sample(self, parts: Sequence[Any], count: int) -> tuple[list[Arrays], str]:
        prefix = ""
        if self._function is not None:
            made = self._function(*map(_opened, parts))
            parts = made if isinstance(made, tuple) else (made,)
            name = getattr(self._function, "__name__", type(self._function).__name__)
            prefix = f"the function {name}, then "
        if len(parts) != len(self._feeds[0]):
            raise ArgumentError(f"got {len(parts)} of {len(self._feeds[0])} inputs")
        models = list(zip(self._feeds, self._orders, strict=True))
        by_input = [
            self._part(part, [feeds[order.index(k)] for feeds, order in models])
            for k, part in enumerate(parts)
        ]
        inputs = [
            tuple(by_input[k][0][side] for k in order)
            for side, order in enumerate(self._orders)
        ]
        for x, feed in zip(inputs[0], self._feeds[0], strict=True):
            free = self._sequences and feed.slot.shape[:1] == (None,)
            if not free and (len(x) if feed.slot.stacks else 1) != count:
                raise ArgumentError(f"expected {count} sample(s) for {feed.slot}")
        return inputs, prefix + "; ".join(words for _, words in by_input)

    def _part(self, part: Any, feeds: Sequence[Feed]) -> tuple[list[Array], str]:
        """Make one input of each model."""
        first, *others = feeds
        if isinstance(part, str | os.PathLike) and not is_image(part):
            part = first.read(Path(part))
        if isinstance(part, str | os.PathLike) or hasattr(part, "getbands"):
            return self._image(part, feeds)
        x = on_host(part)
        arrays = [y := first.array(x)]
        for feed in others:
            if self._pixels:
                arrays.append(feed.array(x))
            elif x.dtype == y.dtype:
                arrays.append(feed.slot.translated(y, first.slot))
            else:  # Real values, which the first model's input has rounded.
                arrays.append(feed.slot.translated(first.slot.shaped(x), None))
        return arrays, first.words(x)

    def _image(self, image: Any, feeds: Sequence[Feed]) -> tuple[list[Array], str]:
        try:
            pipelines = {feed.slot: feed.pipeline for feed in feeds}
        except ArgumentError as error:
            raise _Unsuited(error) from None
        arrays = {slot: pipeline(image) for slot, pipeline in pipelines.items()}
        return [arrays[feed.slot] for feed in feeds], str(feeds[0].pipeline)


def samples(
    model: Any, data: Any, /, preprocess: Preprocess = None, *, convert: bool = False
) -> Iterator[Arrays]:
    """Yield a model's inputs for each sample. An unreadable one is an error."""
    slots = slots_of(model)
    feeder = Feeder([slots], preprocess, convert, sequences=True)
    with Dataset(data, slots) as dataset:
        for batch in dataset.batches(1):
            fed = feeder(replace(batch, truth=None))
            for sample, reason in fed.unreadable:
                raise ArgumentError(f"sample {sample} cannot be read: {reason}")
            (((inputs,), _),) = fed.groups
            yield inputs


def _opened(part: Any) -> Any:
    """Give a user's function an upright RGB image or an array, for a file of either."""
    from opsapi.data.decoding import decode, has_image_suffix

    if not isinstance(part, str | os.PathLike):
        return part
    if Path(part).suffix.lower() == ".npy":
        return next(iter(read_arrays(part).values()))
    return decode(part, "RGB")[0] if has_image_suffix(part) else part


def _joined(run: Sequence[list[Arrays]]) -> list[Arrays]:
    return [
        tuple(map(np.concatenate, zip(*model, strict=True)))
        for model in zip(*run, strict=True)
    ]


def _reason(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    return str(error) if isinstance(error, OpsapiError) else repr(error)
