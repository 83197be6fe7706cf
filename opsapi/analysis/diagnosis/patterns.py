"""Saying where in a tensor the differences lie."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import numpy as np

from opsapi.analysis.diagnosis.dumps import Dumped
from opsapi.arrays import Array, Shape, is_integer
from opsapi.ops.windowing import Slide

_CHANCE = 1e-3
"""A pattern is named only if scattered differences would show it less often."""
_FEW = 4
_LANES = (64, 32, 16, 8, 4, 2)


def where(
    dumped: Dumped, x: Array, channels_first: bool, slides: Sequence[Slide]
) -> tuple[str, ...]:
    """Describe the differences between a dumped tensor and ``x``, in phrases.

    ``slides`` are the windows of the layer that computes it, if that pads.
    """
    wrong, ours = dumped.differs(x), dumped.ours(x)
    if ours.size < wrong.size:
        return (f"the model's tensor has only {ours.size} values",)
    of_values = _of_values(ours, dumped.values, wrong)
    if not x.ndim:
        return tuple(of_values)
    axis = 1 if channels_first and x.ndim > 2 else x.ndim - 1
    places = _Places(wrong, dumped.places(x.shape), x.shape, axis)
    return (*places.borders(slides), *places.channels(), *places.tail(), *of_values)


class _Places:
    """Which of a tensor's first values are ``wrong``. Channels run along ``axis``."""

    def __init__(
        self, wrong: Array, index: Sequence[Array], shape: Shape, axis: int
    ) -> None:
        self.wrong, self.index, self.shape, self.axis = wrong, index, shape, axis
        self.count = int(wrong.sum())

    def _confined(self, inside: Array, ways: float = 1) -> bool:
        """Tell whether all are inside, which is one of so many ``ways`` to be."""
        chance = ways * float(np.mean(inside)) ** self.count
        return chance < _CHANCE and not np.any(self.wrong & ~inside)

    def borders(self, slides: Sequence[Slide]) -> Iterator[str]:
        padded = np.zeros(self.wrong.size, bool)
        for slide in slides:
            start = self.index[slide.axis] * slide.stride - slide.before
            padded |= (start < 0) | (start + slide.reach > slide.length)
        depths = [
            np.minimum(at, length - 1 - at)
            for axis, (at, length) in enumerate(
                zip(self.index, self.shape, strict=True)
            )
            if axis not in (0, self.axis) and length > 2
        ]
        if self._confined(padded):
            yield "only at the borders, where the window covers padding"
        elif depths:
            depth = np.min(depths, axis=0)
            width = int(depth[self.wrong].max()) + 1
            if self._confined(depth < width, width):
                yield "only at the borders" + f", up to {width} cells in" * (width > 1)

    def channels(self) -> Iterator[str]:
        channels, length = self.index[self.axis], self.shape[self.axis]
        hit = np.unique(channels[self.wrong]).tolist()
        left = {n: length % n for n in _LANES if 0 < length - length % n <= hit[0]}
        lanes = min(left, key=left.__getitem__, default=0)
        if lanes and self._confined(channels >= length - left[lanes]):
            yield (
                f"only in the tail of each vector: the last {left[lanes]} of {length} "
                f"channels, which groups of {lanes} leave over"
            )
        few = len(hit) <= _FEW and math.prod(self.shape) > length
        if few and self._confined(np.isin(channels, hit), math.comb(length, len(hit))):
            yield f"only in channel{'s' * (len(hit) > 1)} {', '.join(map(str, hit))}"

    def tail(self) -> Iterator[str]:
        size, first = self.wrong.size, int(np.argmax(self.wrong))
        if first == size - 1 and 1 < size < math.prod(self.shape):
            yield "only in the last value dumped, which may have been cut short"
        elif 2 * first >= size and self._confined(np.arange(size) >= first):
            yield f"only in the tail: the last {size - first:,} of {size:,} values"


def _of_values(ours: Array, theirs: Array, wrong: Array) -> Iterator[str]:
    count = int(wrong.sum())
    if not is_integer(ours.dtype) or count < 12:
        return
    gaps = theirs[wrong].astype(np.int64) - ours[wrong]
    if np.all(theirs == theirs[0]):
        yield f"every value of the board's is {theirs[0]}"
    elif np.all(gaps > 0) or np.all(gaps < 0):
        by = f" by {abs(gaps[0])}" * bool(np.all(gaps == gaps[0]))
        yield f"each time, the board's is {'higher' if gaps[0] > 0 else 'lower'}{by}"
    for name, limit in (("highest", ours.max()), ("lowest", ours.min())):
        at_limit = ours == limit
        if np.all(at_limit[wrong]) and np.mean(at_limit) ** count < _CHANCE:
            yield f"only where the model has its {name} value, {limit}"
