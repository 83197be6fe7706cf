"""What a dump has of one tensor."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from opsapi.analysis.diagnosis.faults.storage import View
from opsapi.arrays import Array, Shape


@dataclass(frozen=True)
class Dumped:
    """The first ``values`` of one tensor, which ``view`` says how the board stores."""

    values: Array
    complete: bool
    """Whether they are all there, and none was rounded in print."""
    tolerance: Array = None
    view: View | None = None

    def ours(self, x: Array) -> Array:
        """Return the values of ``x`` that correspond to those dumped."""
        return (self.view.stored(x) if self.view else x).ravel()[: self.values.size]

    def places(self, shape: Shape) -> tuple[Array, ...]:
        """Return the index of each dumped value, along each axis of the tensor."""
        flat = np.arange(math.prod(shape)).reshape(shape)
        return np.unravel_index(self.ours(flat), shape) if shape else ()

    def differs(self, x: Array) -> Array:
        ours = self.ours(x)
        if ours.size < self.values.size:
            return np.ones(self.values.size, bool)
        if self.tolerance is None:
            return ours != self.values
        ours, theirs = ours.astype(np.float64), self.values.astype(np.float64)
        return ~np.isclose(ours, theirs, rtol=0, atol=self.tolerance, equal_nan=True)

    def matches(self, x: Array) -> bool:
        return not self.differs(x).any()

    def like(self, x: Array) -> Array:
        """Return a complete tensor's values in the type and the order of ``x``."""
        if self.view is None:
            return self.values.astype(x.dtype).reshape(x.shape)
        stored = self.view.stored(x)
        return self.view.read(self.values.astype(stored.dtype).reshape(x.shape))
