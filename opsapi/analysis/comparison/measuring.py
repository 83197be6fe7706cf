"""Measuring one pair of tensors over many samples."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from opsapi.analysis.comparison.cones import Cone, Match
from opsapi.analysis.comparison.likeness import Misfit, arranged
from opsapi.analysis.comparison.runs import Run
from opsapi.analysis.comparison.statistics import (
    ErrorSums,
    Histogram,
    difference,
    extent,
    span,
    step_of,
)
from opsapi.arrays import Array
from opsapi.network import Tensor


class Meter:
    """The sums for one of the model's tensors. The first sample sets the bins.

    ``bounds`` are those of a ReLU that follows in the reference. A quantizer may give
    the tensor just that range, and then what it loses was going to be lost.
    """

    def __init__(
        self,
        tensor: Tensor,
        matches: Mapping[Tensor, Match],
        bounds: tuple[float, float] | None,
    ) -> None:
        self._bounds = bounds
        self.tensor, self.match = tensor, matches[tensor]
        self.cone = Cone(tensor, matches)
        self._own, self._accumulated = ErrorSums(), ErrorSums()
        self._signal, self._count, self._clipped = 0.0, 0, 0
        self._range: tuple[float, ...] = ()
        self._misfit = False
        self._histograms: Sequence[Histogram] = ()

    def add(self, reference: Run, model: Run) -> None:
        try:
            self._add(reference, model)
        except Misfit:
            self._misfit = True

    def _add(self, reference: Run, model: Run) -> None:
        self.info = model.info(self.tensor)
        self._other = reference.info(self.match.tensor)
        actual = self._kept(model.real(self.tensor))
        expected = self._arranged(reference.real(self.match.tensor))
        step = self._step()
        errors = difference(actual, expected)
        self._accumulated.add(errors, step)
        alone = expected
        theirs, ours = self.cone.changes(reference, model)
        if theirs or ours:
            alone = self._arranged(reference.recomputed(self.match.tensor, theirs))
            errors = difference(self._kept(model.recomputed(self.tensor, ours)), alone)
        self._own.add(errors, step)
        self._count += errors.size
        finite = expected[np.isfinite(expected)]
        self._signal += float(np.vdot(finite, finite))
        if finite.size:
            self._range = extent(finite, np.array(self._range))
        self._count_clipping(alone, step)
        self._bin(expected, actual, errors if step is None else errors / step)

    @property
    def measured(self) -> bool:
        """Whether every sample could be. Shapes that depend on data may disagree."""
        return not self._misfit

    def results(self) -> dict[str, Any]:
        reference_values, values, own_errors = self._histograms
        clipped = self._clipped / max(self._count, 1)
        return {
            "info": self.info,
            "count": self._count,
            "own": self._own.error(self._signal),
            "accumulated": self._accumulated.error(self._signal),
            "clipped": clipped if self._sees_clipping else None,
            "reference_range": self._range or (0.0, 0.0),
            "reference_values": reference_values,
            "values": values,
            "own_errors": own_errors,
        }

    def _kept(self, x: Array) -> Array:
        return np.clip(x, *self._bounds) if self._bounds and self.info.quantized else x

    def _arranged(self, x: Array) -> Array:
        return self._kept(arranged(x, self.match.axes, self.info.shape))

    def _step(self) -> Array | None:
        step, other = step_of(self.info), step_of(self._other)
        if step is None and other is not None:
            return self._arranged(np.broadcast_to(other, self._other.shape))
        return step

    @property
    def _sees_clipping(self) -> bool:
        """Whether the reference can hold anything that the model cannot."""
        ours, theirs = span(self.info), span(self._other)
        if ours is None or theirs is None:
            return ours is not None
        return bool(theirs[0].min() < ours[0].max() or theirs[1].max() > ours[1].min())

    def _count_clipping(self, true: Array, step: Array) -> None:
        if ends := span(self.info):
            # Half a step is rounding, and a softmax's 1 is one step above its range.
            margin = 1.001 * step
            outside = (true < ends[0] - margin) | (true > ends[1] + margin)
            self._clipped += int(np.count_nonzero(outside))

    def _bin(self, expected: Array, actual: Array, errors: Array) -> None:
        if not self._histograms:
            ends = span(self.info) if self.info.dtype.itemsize <= 2 else None
            step = None if isinstance(self.info.scale, tuple) else self.info.scale
            bins = *extent(expected, actual, *ends or ()), step
            reach = max(map(abs, extent(errors)))
            self._histograms = [
                Histogram.spanning(*bins),
                Histogram.spanning(*bins),
                Histogram.spanning(-reach, reach, None),
            ]
        for histogram, x in zip(
            self._histograms, (expected, actual, errors), strict=True
        ):
            histogram.add(np.ravel(x))
