"""Watching tensors over a stream of samples, in memory that does not grow."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from opsapi.arrays import FLOAT32, Array, is_float, quietly
from opsapi.network.builder import Network
from opsapi.network.evaluation import interpreted, stored
from opsapi.network.graph import Tensor
from opsapi.network.quantizer.samples import Sample
from opsapi.network.quantizer.specification import has_constant_weights

# A float32's first 16 bits name its bin, which is at most 1/128 of its value wide.
_BINS, _SHIFT = 2**16, 16


class Range(NamedTuple):
    """The least and greatest value, with zero between them. NaN if any was NaN."""

    low: float
    high: float

    @classmethod
    def of(cls, values: Array) -> Range:
        return cls(float(np.min(values, initial=0)), float(np.max(values, initial=0)))

    @property
    def size(self) -> float:
        return float(np.maximum(-self.low, self.high))


class _Histogram:
    """Holds only the bins that are in use, since a network may have many tensors."""

    def __init__(self) -> None:
        self._bins = self._counts = np.zeros(0, np.int64)

    def add(self, values: Array) -> None:
        counts = np.bincount(np.ravel(values).view(np.uint32) >> _SHIFT, None, _BINS)
        counts[self._bins] += self._counts
        self._bins = np.flatnonzero(counts > 0)
        self._counts = counts[self._bins]

    def counts(self) -> Array:
        counts = np.zeros(_BINS, np.int64)
        counts[self._bins] = self._counts
        return counts


class Observer:
    """The range of a tensor and, if asked for, its histogram and its mean."""

    def __init__(self, *, histogram: bool, mean: bool) -> None:
        self.range = Range(0, 0)
        self._histogram = _Histogram() if histogram else None
        self._sum: Array | None = np.zeros(()) if mean else None
        self._samples = 0

    @quietly
    def see(self, values: Array) -> None:
        values = np.asarray(values, FLOAT32)
        self.range = Range.of(np.array([*self.range, *Range.of(values)]))
        self._samples += 1
        if self._sum is not None:
            self._sum = self._sum + values
        if self._histogram:
            self._histogram.add(values)

    @property
    def mean(self) -> Array:
        assert self._sum is not None
        return self._sum / self._samples

    def within(self, percentile: float) -> Range:
        """Return the range that leaves out ``100 - percentile`` percent at each end.

        Zeros are not counted, or a sparse tensor would lose all its other values.
        """
        if self._histogram is None:
            return self.range
        sides = self._histogram.counts().reshape(2, -1)[:, 1:]
        spare = sides.sum() * (1 - percentile / 100)
        high, low = (_edge(counts, spare) for counts in sides)
        return Range(max(-low, self.range.low), min(high, self.range.high))


def _edge(counts: Array, spare: float) -> float:
    """Return the least edge of a bin that has at most ``spare`` values beyond it."""
    inside = np.count_nonzero(np.cumsum(counts[::-1]) > spare)
    return float(np.uint32((inside + 1) << _SHIFT).view(FLOAT32))


def observe(
    net: Network, samples: Iterable[Sample], *, histograms: bool
) -> Mapping[Tensor, Observer]:
    """Watch every float tensor. Each sample runs on NumPy, from the initial state."""
    fixed = {v.start: stored(v.initial) for v in net.variables.values()}
    watched = [*net.inputs, *fixed, *(y for layer in net.layers for y in layer.outputs)]
    fixed |= {x: stored(x) for it in net.layers for x in it.operands if x.decided}
    averaged = {it.operands[0] for it in net.layers if has_constant_weights(it)}
    observers = {
        x: Observer(histogram=histograms, mean=x in averaged)
        for x in watched
        if x.shaped and is_float(x.dtype)
    }
    run = interpreted([*net.inputs, *fixed], list(observers), net.arithmetic)
    for sample in samples:
        results = run(*sample, *fixed.values())
        for observer, values in zip(observers.values(), results, strict=True):
            observer.see(values)
    return observers
