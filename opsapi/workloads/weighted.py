"""What the descriptors of convolutions and matrix products share."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from opsapi import quant
from opsapi.arrays import FLOAT32, INT32, Shape, is_float, is_integer
from opsapi.errors import ArgumentError
from opsapi.ops.convolution import Convolution
from opsapi.ops.products import check_bias
from opsapi.quant import (
    Arithmetic,
    Function,
    Infos,
    Operator,
    Rule,
    Samples,
    TensorInfo,
)
from opsapi.workloads.descriptor import FUSED_BOUNDS, blaming, check_real, computed


class Weighted(ABC):
    """The base of descriptors whose inputs are ``x``, weights and perhaps a bias."""

    __slots__ = ()
    converts: ClassVar[bool] = True

    @abstractmethod
    def product(self, x: Shape, weights: Shape) -> Product:
        """Check the shapes, and say what is computed."""

    def infer(
        self, x: TensorInfo, weights: TensorInfo, bias: TensorInfo | None = None
    ) -> tuple[TensorInfo]:
        with blaming(self):
            return self.product(x.shape, weights.shape).infer(x, weights, bias)

    def bind(self, inputs: Infos, outputs: Infos, arithmetic: Arithmetic) -> Function:
        product = self.product(inputs[0].shape, inputs[1].shape)
        return product.bind(inputs, outputs, arithmetic)

    def multiply_adds(self, x: TensorInfo, weights: TensorInfo, *_: object) -> int:
        product = self.product(x.shape, weights.shape)
        return math.prod(product.shape) * product.terms


@dataclass(frozen=True, kw_only=True)
class Product:
    """A layer that sums ``terms`` products of ``x`` and weights, and adds a bias."""

    family: str
    operator: Operator
    shape: Shape
    terms: int
    axis: int
    """The result's channel axis."""
    weight_axis: int
    """The axis of the weights that has the same channels."""
    samples: Samples
    activation: str = "none"
    delegable: bool = True
    """Whether XNNPACK takes this geometry."""
    plan: Convolution | None = None
    """The geometry of a convolution that is not transposed."""

    def infer(
        self, x: TensorInfo, weights: TensorInfo, bias: TensorInfo | None = None
    ) -> tuple[TensorInfo]:
        if is_float(x.dtype):
            check_real(weights=weights, **{"bias": bias} if bias else {})
        else:
            _check_integers(x, weights, bias)
        if x.axis is not None:
            raise ArgumentError(f"the input must have one scale but got {x}")
        if weights.axis not in (None, self.weight_axis):
            raise ArgumentError(
                f"the weights' scales must run along axis {self.weight_axis}, their "
                f"output channels, but got {weights}"
            )
        if bias:
            check_bias(bias.shape, self.shape[self.axis])
        if is_float(x.dtype) or x.quantized:
            return (computed(x, self.shape),)
        return (TensorInfo(self.shape, INT32),)

    def bind(self, inputs: Infos, outputs: Infos, arithmetic: Arithmetic) -> Function:
        (x, weights, *bias), (output,) = inputs, outputs
        _check_output(x, output)
        rule = self._rule(inputs, outputs, arithmetic)
        if not is_float(x.dtype):
            function = quant.accumulating(
                self.operator,
                inputs,
                outputs,
                rule,
                terms=self.terms,
                axes=[None, None if weights.axis is None else self.axis],
                bias_axis=self.axis if bias else None,
            )
        elif isinstance(rule, quant.DynamicRange):
            function = quant.dynamic_range(
                self.operator,
                inputs,
                outputs,
                rule,
                terms=self.terms,
                axis=self.axis,
                samples=self.samples,
            )
        else:
            function = quant.via_float(self.operator, inputs, outputs, rule)
        return quant.clamped(function, output, FUSED_BOUNDS[self.activation], rule)

    def _rule(self, inputs: Infos, outputs: Infos, arithmetic: Arithmetic) -> Rule:
        """Ask the profile where something is rounded to codes: the output, or ``x``."""
        (x, weights, *_), (output,) = inputs, outputs

        def ask(family: str) -> Rule:
            rule = arithmetic.rules[family]
            return (rule if self.delegable else rule.undelegated()).on(inputs, outputs)

        if output.quantized:
            return ask(self.family)
        hybrid = x.dtype == FLOAT32 and weights.dtype == np.int8
        if hybrid and weights.zero_point == 0 and 0 not in x.shape:
            rule = ask(f"dynamic_{self.family}")
            return quant.expect(rule, quant.ViaFloat, quant.DynamicRange)
        return quant.ViaFloat()


def _check_integers(
    x: TensorInfo, weights: TensorInfo, bias: TensorInfo | None
) -> None:
    if not all(is_integer(t.dtype) and t.dtype.itemsize <= 2 for t in (x, weights)):
        raise ArgumentError(
            "needs a float input, or an input and weights that are both integers of 8 "
            f"or 16 bits, but got {x.dtype} and {weights.dtype}"
        )
    if x.quantized != weights.quantized:
        raise ArgumentError(
            f"the input and the weights both need a scale, or neither, but got {x} and "
            f"{weights}"
        )
    if bias and not (is_float(bias.dtype) or bias.dtype.kind == "i"):
        raise ArgumentError(
            f"bias must be signed integer or float but got {bias.dtype}"
        )


def _check_output(x: TensorInfo, output: TensorInfo) -> None:
    if is_float(x.dtype):
        if output.dtype != x.dtype:
            raise ArgumentError(
                f"the output must be {x.dtype} but got {output.dtype}; Quantize and "
                "Cast change types"
            )
    elif not (
        is_float(output.dtype)
        or (is_integer(output.dtype) and output.dtype.itemsize <= 4)
    ):
        raise ArgumentError(
            "the output must be float, or integer of up to 32 bits, but got "
            f"{output.dtype}"
        )
