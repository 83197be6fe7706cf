"""Pooling."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Literal, TypeAlias

import numpy as np

from opsapi.arrays import (
    FLOAT32,
    Array,
    DType,
    Resident,
    astype,
    checks,
    divide,
    dtype_of,
    limits,
    namespace,
    sqrt,
    total,
    widest_float,
)
from opsapi.errors import ArgumentError
from opsapi.ops.common import Layout, along, operator, reals
from opsapi.ops.reduction import reduce
from opsapi.ops.windowing import Padding, PerAxis, Rounding, Slide, Sliding

__all__ = ["pool"]

Operation: TypeAlias = Literal["max", "average", "l2"]
OPERATIONS = ("max", "average", "l2")

# Past so many cells, float32 accumulates in float64, so that it does not drift.
_LARGE_WINDOW = 128


@operator
def pool(
    x: Array,
    /,
    *,
    operation: Operation,
    size: Sequence[int],
    stride: PerAxis,
    padding: Padding = "valid",
    dilation: PerAxis = 1,
    rounding: Rounding = "floor",
    count_padding: bool | None = None,
    layout: Layout,
) -> Array:
    """Take the maximum, ``sum(x) / n`` or ``sqrt(sum(x**2) / n)`` of each window.

    ``size`` has an entry for each spatial axis, of which there may be any number.
    ``padding`` is "valid", "same", or a ``(before, after)`` pair for each. Rounding
    the number of windows to the "ceiling" adds a last, partial one, unless that would
    start past the input.

    ``n`` counts a window's cells in the input and, with ``count_padding``, those in
    the padding, but never those past the padding. Libraries disagree on that, so
    padding that is given in pairs needs a choice. Padding never competes in a
    maximum, NaN propagates, and a window that holds no input gives zero.
    """
    checks.choice("operation", operation, OPERATIONS)
    sliding = Sliding.over(
        x.shape,
        size=checks.integers("size", size, least=1),
        stride=stride,
        dilation=dilation,
        padding=padding,
        layout=layout,
        rounding=rounding,
    )
    windows = Windows(sliding, padding_counts(operation, padding, count_padding))
    if operation == "max":
        return windows.or_zero(windows.maximum(x), Resident(np.zeros((), dtype_of(x))))
    return windows.mean(x, squared=operation == "l2")


def padding_counts(operation: Operation, padding: Padding, given: bool | None) -> bool:
    """Settle ``count_padding``, which may be left out where all libraries agree."""
    if given is not None:
        return checks.flag("count_padding", given)
    if operation != "max" and not isinstance(padding, str) and np.any(padding):
        raise ArgumentError(
            "say whether the padding counts in the divisor: count_padding=True as in "
            "torch, or False as in ONNX and LiteRT"
        )
    return False


class Windows:
    """The windows of one pooling, and how many cells each has.

    ``inside`` counts those in the input, and ``divisors`` those that a mean divides
    by. Both are host arrays that broadcast against the result.
    """

    def __init__(self, sliding: Sliding, count_padding: bool) -> None:
        self._sliding = sliding
        self.cells = math.prod(slide.size for slide in sliding.slides)
        self.inside = self._counts(padded=False)
        self.divisors = np.maximum(self._counts(padded=count_padding), 1)
        exact = FLOAT32 if self.cells <= 2**24 else self.divisors.dtype
        self._divisors = Resident(self.divisors.astype(exact))
        self._occupied = Resident(self.inside > 0)

    def maximum(self, x: Array) -> Array:
        """Return the maxima: the type's least value where a window holds no input."""
        for sliding in self._sliding.passes():
            cells = sliding.take(x, fill=limits(dtype_of(x))[0])
            x = reduce(cells, operation="max", axes=sliding.taps)
        return x

    def or_zero(self, maxima: Array, zero: Resident) -> Array:
        """Put ``zero`` in place of windows that hold no input."""
        if np.all(self.inside):
            return maxima
        occupied, fill = self._occupied.beside(maxima), zero.beside(maxima)
        return namespace(maxima).where(occupied, maxima, fill)

    def sum(self, x: Array, dtype: DType) -> Array:
        for sliding in self._sliding.passes():
            sums = total(sliding.take(x), axes=sliding.taps, dtype=dtype)
            x = namespace(x).squeeze(sums, axis=sliding.taps)
        return x

    def divided(self, sums: Array) -> Array:
        """Divide each window's float sum by its count."""
        return divide(sums, astype(self._divisors.beside(sums), dtype_of(sums)))

    def mean(self, x: Array, *, squared: bool) -> Array:
        """Return the mean of floats or, if ``squared``, their root mean square."""
        (real,) = reals(x)
        wide = widest_float(x) if self.cells > _LARGE_WINDOW else dtype_of(real)
        mean = self.divided(self.sum(real * real if squared else real, wide))
        result = sqrt(mean) if squared else mean
        return astype(astype(result, dtype_of(real)), dtype_of(x))

    def _counts(self, *, padded: bool) -> Array:
        rank = len(self._sliding.source)
        lines = ((s.axis, _cells_within(s, padded)) for s in self._sliding.slides)
        aligned = (np.reshape(n, along(n.size, axis, rank)) for axis, n in lines)
        return functools.reduce(np.multiply, aligned, np.ones((), np.int64))


def _cells_within(slide: Slide, padded: bool) -> Array:
    """Count each window's cells along an axis: as one number, if they are all alike."""
    first, end = 0, slide.length
    if padded:
        first, end = -slide.before, end + slide.after
    starts = np.arange(slide.positions) * slide.stride - slide.before
    before_first, before_end = (
        np.clip(-((starts - edge) // slide.dilation), 0, slide.size)
        for edge in (first, end)
    )
    counts = before_end - before_first
    return counts[:1] if np.all(counts == counts[:1]) else counts
