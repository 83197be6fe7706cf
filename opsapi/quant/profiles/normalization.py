"""Normalizations and softmaxes."""

from __future__ import annotations

import math
from dataclasses import dataclass

from opsapi.arrays import INT16, DType, checks, limits
from opsapi.quant.profiles.choosing import Kernel
from opsapi.quant.profiles.family import family
from opsapi.quant.rules import (
    ByType,
    DoubleRounding,
    FixedPoint,
    Precision,
    Rule,
    SingleRounding,
)
from opsapi.quant.tensors import Infos, TensorInfo

__all__ = [
    "FloatTableSoftmax",
    "GemmlowpLogSoftmax",
    "GemmlowpSoftmax",
    "InterpolatedSoftmax",
    "InverseSqrt",
]


def probabilities(x: TensorInfo, dtype: DType) -> TensorInfo:
    """Describe the values from 0 to 1 that the runtimes' softmax of ``x`` gives."""
    low, high = limits(dtype)
    zero = low if x.dtype.itemsize == 1 else 0
    return TensorInfo(x.shape, dtype, scale=1 / (high + 1 - zero), zero_point=zero)


def log_probabilities(x: TensorInfo) -> TensorInfo:
    """Describe values from -16 to 0, of the type of ``x``."""
    low, high = limits(x.dtype)
    zero = high if x.dtype.itemsize == 1 or low == 0 else 0
    steps = zero - low + (zero == high)
    return TensorInfo(x.shape, x.dtype, scale=16 / steps, zero_point=zero)


def unit_vectors(x: TensorInfo) -> TensorInfo:
    """Describe values from -1 to 1, of the type of ``x``."""
    low, high = limits(x.dtype)
    half = (high + 1 - low) // 2
    return TensorInfo(x.shape, x.dtype, scale=1 / half, zero_point=low + half)


def _is_byte(x: TensorInfo) -> bool:
    """Tell whether a tensor has 8 bits and one scale."""
    return x.dtype.itemsize == 1 and isinstance(x.scale, float)


def _is_coded_as(y: TensorInfo, wanted: TensorInfo, tolerance: float = 0) -> bool:
    if not (isinstance(y.scale, float) and isinstance(wanted.scale, float)):
        return False
    near = math.isclose(y.scale, wanted.scale, rel_tol=tolerance)
    return near and (y.dtype, y.zero_point) == (wanted.dtype, wanted.zero_point)


def _gives_probabilities(x: TensorInfo, y: TensorInfo) -> bool:
    # LiteRT takes a scale within 0.1% for the one that it needs.
    return y.quantized and _is_coded_as(y, probabilities(x, y.dtype), 1e-3)


@dataclass(frozen=True, kw_only=True)
class GemmlowpSoftmax(Kernel):
    """Softmax of 8-bit codes, by an exponential and a reciprocal in fixed point.

    It needs an output that spans 0 to 1.
    """

    families = ("softmax",)

    def takes(self, inputs: Infos, outputs: Infos) -> bool:
        return _is_byte(inputs[0]) and _gives_probabilities(inputs[0], outputs[0])


@dataclass(frozen=True, kw_only=True)
class GemmlowpLogSoftmax(Kernel):
    """Log-softmax of 8-bit codes, by an exponential and a logarithm in fixed point.

    It needs an output that spans -16 to 0.
    """

    families = ("log_softmax",)

    def takes(self, inputs: Infos, outputs: Infos) -> bool:
        (x,), (y,) = inputs, outputs
        return _is_byte(x) and _is_coded_as(y, log_probabilities(x))


@dataclass(frozen=True, kw_only=True)
class InterpolatedSoftmax(Kernel):
    """Softmax of int16 codes, through two tables of 513 points built in ``precision``.

    ``rescale`` brings the input to the first table's scale. It needs an output of scale
    2**-15.
    """

    families = ("softmax",)

    precision: Precision = "float64"
    rescale: FixedPoint = DoubleRounding()  # noqa: RUF009 (it is frozen)

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.choice("precision", self.precision, ("float32", "float64"))

    def takes(self, inputs: Infos, outputs: Infos) -> bool:
        (x,), (y,) = inputs, outputs
        return x.dtype == INT16 and x.axis is None and _gives_probabilities(x, y)


@dataclass(frozen=True, kw_only=True)
class FloatTableSoftmax(Kernel):
    """Softmax or log-softmax of 8-bit codes, by 256 floats that are added in order.

    Tensors of other types, or with a scale per axis, follow ``otherwise``.
    """

    families = ("softmax", "log_softmax")

    def takes(self, inputs: Infos, outputs: Infos) -> bool:
        return _is_byte(inputs[0]) and outputs[0].axis is None


@dataclass(frozen=True, kw_only=True)
class InverseSqrt(Kernel):
    """L2 normalization of 8-bit codes, by an inverse square root in fixed point.

    It needs an output that spans -1 to 1.
    """

    families = ("l2_norm",)

    def takes(self, inputs: Infos, outputs: Infos) -> bool:
        (x,), (y,) = inputs, outputs
        return _is_byte(x) and _is_coded_as(y, unit_vectors(x))

    def honours(self, eps: float, x: TensorInfo) -> bool:
        """It ignores ``eps``: tell whether that is LiteRT's own, or changes nothing."""
        return eps <= max(1e-12, float(x.coding().scale) ** 2)


def _softmax(of_bytes: Rule, of_int16: Rule) -> Rule:
    return ByType(otherwise=of_bytes, int16=of_int16)


family(
    "softmax",
    "Softmax",
    {
        "litert": _softmax(GemmlowpSoftmax(), InterpolatedSoftmax()),
        "tflm": _softmax(GemmlowpSoftmax(), InterpolatedSoftmax(precision="float32")),
        "cmsis-nn-single": _softmax(
            GemmlowpSoftmax(),
            InterpolatedSoftmax(precision="float32", rescale=SingleRounding()),
        ),
        "xnnpack": _softmax(FloatTableSoftmax(), InterpolatedSoftmax()),
    },
)
family(
    "log_softmax",
    "LogSoftmax",
    {"litert": GemmlowpLogSoftmax(), "xnnpack": FloatTableSoftmax()},
)
family("l2_norm", "L2Normalization", {"litert": InverseSqrt()})

# No runtime but Arm NN has these for quantized tensors.
family("batch_norm", "BatchNormalization", {})
family("instance_norm", "InstanceNormalization", {})
family("local_response_norm", "Normalization", {})
