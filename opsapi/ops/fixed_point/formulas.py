"""Transcendental functions of float32 host arrays, in the steps that runtimes take.

Tables are built from these, so no backend's own ``exp`` reaches a quantized result.
"""

from __future__ import annotations

import ctypes
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from opsapi.arrays import FLOAT32, FLOAT64, Array

TRANSCENDENTAL = ("elu", "exp", "gelu", "log", "sigmoid", "sin", "softplus", "tanh")


@dataclass(frozen=True)
class Formulas:
    """A method for each function, with the parameters of its operator.

    The fields are those of `quant.Table`.
    """

    library: str = "exact"
    careful: bool = False

    def exp(self, x: Array) -> Array:
        return self._call("exp", x)

    def log(self, x: Array) -> Array:
        return self._call("log", x)

    def sin(self, x: Array) -> Array:
        return self._call("sin", x)

    def rsqrt(self, x: Array) -> Array:
        return 1 / np.sqrt(x)

    def sigmoid(self, x: Array) -> Array:
        if self.careful:
            return (1 / (1 + np.exp(-x.astype(FLOAT64)))).astype(FLOAT32)
        return 1 / (1 + self.exp(-x))

    def tanh(self, x: Array, gain: float = 1, input_gain: float = 1) -> Array:
        return gain * self._call("tanh", input_gain * x)

    def softplus(self, x: Array) -> Array:
        return np.where(x > 80, x, self.log(1 + self.exp(x)))

    def elu(self, x: Array, alpha: float = 1) -> Array:
        below = self._call("expm1", x) if self.careful else self.exp(x) - 1
        return np.where(x < 0, alpha * below, x)

    def gelu(self, x: Array, approximate: bool = False) -> Array:
        if not approximate:
            return 0.5 * x * self._call("erfc", x * -math.sqrt(0.5))
        angle = math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)
        return 0.5 * x * (1 + self.tanh(angle))

    def _call(self, name: str, x: Array) -> Array:
        if self.library == "c":
            return np.vectorize(_in_c(name), otypes=[FLOAT32])(x)
        wide = getattr(np, name, None) or np.vectorize(math.erfc, otypes=[FLOAT64])
        return wide(x.astype(FLOAT64)).astype(FLOAT32)


@cache
def _in_c(name: str) -> Callable[[Any], float]:
    """Return a float32 function of the C library, which Python has loaded already."""
    signature = ctypes.CFUNCTYPE(ctypes.c_float, ctypes.c_float)
    function = signature((f"{name}f", ctypes.CDLL(None)))
    return lambda x: function(x)
