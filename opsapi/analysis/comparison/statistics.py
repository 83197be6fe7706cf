"""Errors, clipping and histograms, summed over samples."""

from __future__ import annotations

import math
import sys
from dataclasses import dataclass
from typing import Any

import numpy as np

from opsapi.arrays import Array, is_float, limits
from opsapi.quant import TensorInfo

_BINS = 64


@dataclass(frozen=True)
class Error:
    """How far a tensor is from the reference."""

    snr: float
    """The reference's power over the error's, in dB. It is infinite with no error."""
    max: float
    rms: float
    """The largest error and its root mean square, in real values."""
    max_steps: float | None
    rms_steps: float | None
    """The same in steps of quantization; None where both sides are float."""
    differing: float
    """The share of values that are half a step or more off; for floats, off at all."""


@dataclass(frozen=True)
class Histogram:
    """Counts in equal bins from ``low`` to ``high``; the outer two have all beyond."""

    low: float
    high: float
    counts: Array

    @staticmethod
    def spanning(low: float, high: float, step: float | None) -> Histogram:
        """Start one. Where bins hold several steps, each holds as many."""
        width = (high - low) / (_BINS - 1) or step or 1
        width = max(width, 4 * math.ulp(max(abs(low), abs(high))), sys.float_info.min)
        if step and width > step:
            width = math.ceil(width / step) * step
            low = (math.floor(low / step) - 0.5) * step
        else:
            low -= width / 2
        count = min(math.floor((high - low) / width) + 1, _BINS + 1)
        return Histogram(low, low + count * width, np.zeros(count, np.int64))

    def add(self, values: Array) -> None:
        count = len(self.counts)
        places = (values - self.low) / (self.high - self.low) * count
        bins = places[~np.isnan(places)].clip(0, count - 1).astype(np.intp)
        self.counts[:] += np.bincount(bins, minlength=count)

    def as_dict(self) -> dict[str, Any]:
        return {**vars(self), "counts": self.counts.tolist()}


def step_of(info: TensorInfo) -> Array | None:
    """Return a tensor's step, shaped to broadcast against it. Floats have none."""
    return None if is_float(info.dtype) else info.coding().scale


def span(info: TensorInfo) -> tuple[Array, Array] | None:
    """Return the least and the greatest real value that a quantized tensor holds."""
    if not info.quantized:
        return None
    coding = info.coding()
    low, high = (-8, 7) if info.bits else limits(info.dtype)
    scale, zero_point = coding.scale.astype(float), coding.zero_point.astype(float)
    return (low - zero_point) * scale, (high - zero_point) * scale


def extent(*arrays: Array) -> tuple[float, float]:
    """Return the least and the greatest finite value."""
    finite = np.concatenate([np.ravel(x)[np.isfinite(np.ravel(x))] for x in arrays])
    return (float(finite.min()), float(finite.max())) if finite.size else (0, 0)


def difference(actual: Array, expected: Array) -> Array:
    """Subtract. NaN equals NaN, and is infinitely far from anything else."""
    errors = np.asarray(actual - expected)
    if not np.isfinite(errors).all():
        same = (actual == expected) | (np.isnan(actual) & np.isnan(expected))
        errors = np.where(same, 0, np.where(np.isnan(errors), np.inf, errors))
    return errors


class ErrorSums:
    def __init__(self) -> None:
        self._count = self._differing = 0
        self._noise = self._max = self._step_noise = self._max_steps = 0.0
        self._stepped = False

    def add(self, errors: Array, step: Array | None) -> None:
        sizes = np.abs(errors)
        self._count += sizes.size
        self._noise += float(np.vdot(sizes, sizes))
        self._max = max(self._max, float(sizes.max(initial=0)))
        if step is None:
            self._differing += int(np.count_nonzero(sizes))
            return
        steps, self._stepped = sizes / step, True
        self._differing += int(np.count_nonzero(steps >= 0.5))
        self._step_noise += float(np.vdot(steps, steps))
        self._max_steps = max(self._max_steps, float(steps.max(initial=0)))

    def error(self, signal: float) -> Error:
        """Sum up, given the reference's sum of squares."""
        count, noise = max(self._count, 1), self._noise
        if noise in (0, math.inf):
            snr = -math.inf if noise else math.inf
        else:  # Where the reference is all zeros, the error is all that there is.
            snr = 10 * math.log10(signal / noise) if signal else 0
        rms_steps = math.sqrt(self._step_noise / count)
        return Error(
            snr=snr,
            max=self._max,
            rms=math.sqrt(noise / count),
            max_steps=round(self._max_steps, 6) if self._stepped else None,
            rms_steps=rms_steps if self._stepped else None,
            differing=self._differing / count,
        )
