"""Random tensors, in each type and style.

Cases tagged "ties" have scales that are small multiples of powers of two, so that many
exact results lie halfway between two codes. In those tagged "near_ties" the same
scales share an inexact factor, so that float32 round-off picks the side.
"""

from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from benchmarks.tflite_model import Tensor

from ..cases import Case

TYPES = ("uint8", "int8", "int16")


def single(value):
    return np.float32(value).tolist()


@dataclass
class Source:
    """Draws the tensors of one case."""

    rng: np.random.Generator
    dtype: str
    style: str

    def __post_init__(self):
        self.factor = self.rng.uniform(0.7, 1.4) if self.style == "near_ties" else 1

    def pick(self, *options):
        return options[self.rng.integers(len(options))]

    def sizes(self, low, high, count=2):
        return self.rng.integers(low, high, count, endpoint=True).tolist()

    def tensor(self, shape, reach=4.0, *, dtype=None, positive=False, **options):
        """Draw values of up to about ``reach``."""
        dtype = dtype or self.dtype
        if dtype == "float32":
            values = self.rng.normal(0, reach / 3, shape).astype(dtype)
            return Tensor(np.abs(values) if positive else values, **options)
        info = np.iinfo(dtype)
        scale = reach / 2 ** (info.bits - 1)
        if self.style == "random":
            scale *= self.rng.uniform(0.7, 1.4)
        else:
            scale = 2 ** np.round(np.log2(scale)) * self.factor
        zero = (info.min + info.max + 1) // 2
        zero += int(self.rng.integers(-30, 30)) * (info.bits == 8)
        low = zero + 1 if positive else info.min
        codes = self.rng.integers(low, info.max, shape, dtype, endpoint=True)
        return Tensor(codes, **{"scale": single(scale), "zero_point": zero} | options)

    def coarser(self, x, shape):
        """Draw an output for values like ``x``: to land on ties, twice as coarse."""
        y = self.tensor(shape)
        return y if self.style == "random" else replace(y, scale=2 * x.scale)

    def case(self, layer, fields, inputs, y, *tags):
        return Case(layer, fields, inputs, {"y": y}, [self.style, *tags])


def sources(rng, styles=("random", "ties", "near_ties")):
    yield Source(rng, "float32", "random")
    for dtype, style in product(TYPES, styles):
        yield Source(rng, dtype, style)
