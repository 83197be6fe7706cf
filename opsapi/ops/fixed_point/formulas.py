"""Transcendental functions of float32 host arrays, in the steps that runtimes take.

Tables are built from these, so no backend's or system's ``exp`` reaches a quantized
result. The runtimes call the C library, for which glibc 2.36 stands here.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from opsapi.arrays import FLOAT32, FLOAT64, Array
from opsapi.ops import reproducible
from opsapi.ops.fixed_point.fdlibm import erfcf, expm1f, tanhf
from opsapi.ops.fixed_point.glibc import expf, logf

TRANSCENDENTAL = ("elu", "exp", "gelu", "log", "sigmoid", "sin", "softplus", "tanh")


@dataclass(frozen=True)
class Formulas:
    """A method for each function, with the parameters of its operator.

    `quant.Table` says what ``careful`` changes.
    """

    careful: bool = False

    def exp(self, x: Array) -> Array:
        return expf(np.minimum(x, 100))

    def log(self, x: Array) -> Array:
        return np.where((x > 0) & (x < np.inf), logf(x), np.log(x))

    def sin(self, x: Array) -> Array:
        return np.sin(x, dtype=FLOAT64).astype(FLOAT32)

    def rsqrt(self, x: Array) -> Array:
        return 1 / np.sqrt(x)

    def sigmoid(self, x: Array) -> Array:
        if self.careful:
            return (1 / (1 + reproducible.exp(-x))).astype(FLOAT32)
        return 1 / (1 + self.exp(-x))

    def tanh(self, x: Array, gain: float = 1, input_gain: float = 1) -> Array:
        return gain * tanhf(input_gain * x)

    def softplus(self, x: Array) -> Array:
        return np.where(x > 80, x, self.log(1 + self.exp(x)))

    def elu(self, x: Array, alpha: float = 1) -> Array:
        below = expm1f(x) if self.careful else self.exp(x) - 1
        return np.where(x < 0, alpha * below, x)

    def gelu(self, x: Array, approximate: bool = False) -> Array:
        if not approximate:
            return 0.5 * x * erfcf(x * -math.sqrt(0.5))
        angle = math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)
        return 0.5 * x * (1 + tanhf(angle))
