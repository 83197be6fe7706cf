"""Convolutions and matrix products. Their inputs are x, weights and perhaps a bias."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from opsapi.arrays import INT16, INT32, checks, is_float, is_integer
from opsapi.quant.profiles.choosing import XNNPACK_FLOAT
from opsapi.quant.profiles.family import family
from opsapi.quant.rules import (
    ByType,
    DoubleRounding,
    FloatMultiplier,
    Rule,
    SingleRounding,
    ViaFloat,
    WideRounding,
)
from opsapi.quant.tensors import Infos, TensorInfo

__all__ = ["ByBias", "ByWeights", "Delegated", "DynamicRange", "IntegerKernel"]

# Files hold the product of two scales as a float32, which converters round variously.
_SCALE_TOLERANCE = 2.0**-20


def counts_in(bias: TensorInfo, unit: Any) -> bool:
    """Tell whether a bias is integers in steps of ``unit``, that of the exact sum."""
    if not bias.quantized:
        return is_integer(bias.dtype)
    ratio = np.ravel(bias.scale or ()) / np.ravel(unit)
    return bool(np.all(np.abs(ratio - 1) <= _SCALE_TOLERANCE))


@dataclass(frozen=True, kw_only=True)
class IntegerKernel(Rule):
    """Follows ``rule`` where runtimes have a kernel, and else ``otherwise``.

    That takes an output of 8 or 16 bits, and a bias in the steps of the sum.
    """

    rule: Rule
    otherwise: Rule = ViaFloat()  # noqa: RUF009

    def on(self, inputs: Infos, outputs: Infos) -> Rule:
        x, weights, *biases = inputs
        unit = np.multiply(x.coding().scale, weights.coding().scale, dtype=np.float64)
        if outputs[0].dtype.itemsize <= 2 and all(counts_in(b, unit) for b in biases):
            return self.rule.on(inputs, outputs)
        return self.otherwise.on(inputs, outputs)


@dataclass(frozen=True, kw_only=True)
class ByBias(Rule):
    """Chooses by the bias: one of int32, none at all, or any other."""

    otherwise: Rule
    int32: Rule | None = None
    absent: Rule | None = None

    def on(self, inputs: Infos, outputs: Infos) -> Rule:
        if len(inputs) < 3:
            rule = self.absent
        else:
            rule = self.int32 if inputs[2].dtype == INT32 else None
        return (rule or self.otherwise).on(inputs, outputs)


@dataclass(frozen=True, kw_only=True)
class ByWeights(Rule):
    """Chooses by the weights: of int16, with channels of unequal scales, or others."""

    otherwise: Rule
    int16: Rule | None = None
    unequal_scales: Rule | None = None

    def on(self, inputs: Infos, outputs: Infos) -> Rule:
        weights = inputs[1]
        rule = self.int16 if weights.dtype == INT16 else None
        if isinstance(weights.scale, tuple) and len(set(weights.scale)) > 1:
            rule = rule or self.unequal_scales
        return (rule or self.otherwise).on(inputs, outputs)


@dataclass(frozen=True, kw_only=True)
class Delegated(Rule):
    """Follows ``rule`` for the types that LiteRT hands to XNNPACK.

    Those are uint8 throughout, or int8 weights with no zero point between int8 or
    float tensors. With ``int4``, they include 4-bit weights in rows of whole bytes.
    """

    rule: Rule
    otherwise: Rule
    int4: bool = False

    def on(self, inputs: Infos, outputs: Infos) -> Rule:
        (x, weights, *_), (output,) = inputs, outputs
        if weights.dtype == np.int8:
            taken = weights.zero_point == 0 and (
                is_float(x.dtype) or x.dtype == np.int8
            )
        else:
            taken = x.dtype == weights.dtype == np.uint8
        if weights.bits == 4:
            depth = math.prod(weights.shape) // max(output.shape[-1], 1)
            taken = taken and self.int4 and depth % 2 == 0
        taken = taken and output.dtype == x.dtype and output.axis is None
        return (self.rule if taken else self.otherwise).on(inputs, outputs)

    def undelegated(self) -> Rule:
        return self.otherwise.undelegated()


@dataclass(frozen=True, kw_only=True)
class DynamicRange(Rule):
    """Quantize each sample or row of a float input to 8 bits, over its own range."""

    inputs: Literal["symmetric", "asymmetric", "asymmetric to even"] | None = None
    """None leaves the choice between the first two to the layer."""
    scaling: Literal["together", "weights first", "input first"] = "together"
    """How the two scales multiply the sum. The last fuses the bias's addition."""
    by_pixel: bool = False
    """Whether a convolution that is just a matrix product takes its pixels as rows."""

    def __post_init__(self) -> None:
        if self.inputs is not None:
            kinds = ("symmetric", "asymmetric", "asymmetric to even")
            checks.choice("inputs", self.inputs, kinds)
        orders = ("together", "weights first", "input first")
        checks.choice("scaling", self.scaling, orders)


_DOUBLE, _SINGLE, _WIDE = DoubleRounding(), SingleRounding(), WideRounding()

# Sums of int16 have 64 bits, except where a kernel takes its width from the bias.
_AS_THE_BIAS = ByBias(int32=_DOUBLE, otherwise=_WIDE)
_PLAIN = ByType(int16=_WIDE, otherwise=_DOUBLE)
_BIASED = ByType(int16=_AS_THE_BIAS, otherwise=_DOUBLE)
_DENSE = ByWeights(int16=_WIDE, otherwise=FloatMultiplier())
_MICRO_INT16 = ByWeights(int16=_WIDE, otherwise=_AS_THE_BIAS)


def _cmsis_convolution(rule: Rule) -> Rule:
    int16 = ByBias(int32=rule, absent=rule, otherwise=_WIDE)
    return ByType(int8=rule, int16=int16, otherwise=_DOUBLE)


def _cmsis_single(int16: Rule = _WIDE, otherwise: Rule = _DOUBLE) -> dict[str, Rule]:
    return {"cmsis-nn-single": ByType(int8=_SINGLE, int16=int16, otherwise=otherwise)}


def _litert(rule: Rule, delegated: Rule, *, int4: bool = False) -> dict[str, Rule]:
    xnnpack = Delegated(rule=delegated, otherwise=rule, int4=int4)
    return {"litert": rule, "xnnpack": xnnpack}


def _static(name: str, covers: str, rules: dict[str, Rule]) -> None:
    kernels = {key: IntegerKernel(rule=rule) for key, rule in rules.items()}
    in_float32 = FloatMultiplier(precision="float32", ties="even")
    onnx = IntegerKernel(rule=in_float32, otherwise=ViaFloat(ties="even"))
    family(name, covers, kernels | {"onnx": onnx})


_static(
    "convolution",
    "Convolution2d",
    {
        **_litert(_BIASED, XNNPACK_FLOAT),
        "cmsis-nn": _cmsis_convolution(_DOUBLE),
        "cmsis-nn-single": _cmsis_convolution(_SINGLE),
    },
)
_static(
    "depthwise_convolution",
    "DepthwiseConvolution2d",
    _litert(_PLAIN, XNNPACK_FLOAT) | _cmsis_single(),
)
_static(
    "transpose_convolution",
    "TransposeConvolution2d",
    _litert(_BIASED, XNNPACK_FLOAT) | _cmsis_single(_AS_THE_BIAS),
)
_static("convolution_3d", "Convolution3d", {})
_static(
    "fully_connected",
    "FullyConnected",
    {
        **_litert(_DENSE, XNNPACK_FLOAT, int4=True),
        "tflm": ByType(int8=_DOUBLE, int16=_MICRO_INT16, otherwise=_DENSE),
        **_cmsis_single(_MICRO_INT16, _DENSE),
    },
)
_static("sparse_fully_connected", "Sparse FullyConnected", {"litert": _PLAIN})
_static("batch_matmul", "BatchMatMul", _litert(_PLAIN, XNNPACK_FLOAT) | _cmsis_single())
_static(
    "svdf",
    "Svdf, in both of its products",
    {
        "litert": DoubleRounding(precision="float32"),
        "cmsis-nn-single": SingleRounding(precision="float32"),
    },
)


def _dynamic(name: str, covers: str, rules: dict[str, Rule]) -> None:
    family(f"dynamic_{name}", f"{covers}, of float32 with int8 weights", rules)


def _hybrid_convolution(unequal_scales: Rule) -> Rule:
    symmetric = DynamicRange(inputs="symmetric")
    return ByWeights(unequal_scales=unequal_scales, otherwise=symmetric)


_FUSED = DynamicRange(inputs="asymmetric to even", scaling="input first")
_ASYMMETRIC = DynamicRange(inputs="asymmetric")
_WEIGHTS_FIRST = DynamicRange(inputs="asymmetric", scaling="weights first")

_dynamic(
    "convolution",
    "Convolution2d",
    {
        "litert": _hybrid_convolution(_WEIGHTS_FIRST),
        "xnnpack": Delegated(
            rule=replace(_FUSED, by_pixel=True),
            otherwise=_hybrid_convolution(_ASYMMETRIC),
        ),
    },
)
_dynamic("depthwise_convolution", "DepthwiseConvolution2d", {"litert": _ASYMMETRIC})
_dynamic(
    "transpose_convolution", "TransposeConvolution2d", _litert(_ASYMMETRIC, _FUSED)
)
_dynamic("convolution_3d", "Convolution3d", {})
_dynamic(
    "fully_connected", "FullyConnected", _litert(DynamicRange(), _FUSED, int4=True)
)
_dynamic("sparse_fully_connected", "Sparse FullyConnected", {"litert": DynamicRange()})
_dynamic("batch_matmul", "BatchMatMul", _litert(DynamicRange(), _FUSED))
_dynamic("svdf", "Svdf", {"litert": DynamicRange()})
