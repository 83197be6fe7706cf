"""Descriptors of Einstein summation and of determinants."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

from opsapi import ops
from opsapi.ops.algebra import einsum_products
from opsapi.quant import Function, TensorInfo
from opsapi.workloads.forwarding import Described, Forwarding

__all__ = ["Determinant", "Einsum"]


@dataclass(frozen=True, slots=True, kw_only=True)
class Einsum(Forwarding):
    """`ops.einsum` of any number of inputs."""

    equation: str

    def _operator(self, inputs: Any) -> Function:
        return lambda *arrays: (ops.einsum(self.equation, *arrays),)

    def infer(self, *operands: TensorInfo) -> Described:
        return self._infer(*operands)

    def multiply_adds(self, *operands: TensorInfo) -> int:
        return einsum_products(self.equation, [x.shape for x in operands])


@dataclass(frozen=True, slots=True, kw_only=True)
class Determinant(Forwarding):
    """`ops.determinant` of the input ``x``."""

    _function = ops.determinant

    def infer(self, x: TensorInfo) -> Described:
        return self._infer(x)

    def steps(self, x: TensorInfo) -> int:
        return math.prod(x.shape) * x.shape[-1]
