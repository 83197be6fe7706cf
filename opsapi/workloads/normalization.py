"""Descriptors of normalizations."""

from __future__ import annotations

import math
from dataclasses import asdict, dataclass
from functools import partial

from opsapi import ops, quant
from opsapi.arrays import Array, checks
from opsapi.ops.common import LAYOUTS, Layout
from opsapi.ops.fixed_point.normalization import by_inverse_sqrt, scale_free
from opsapi.ops.normalization import (
    REGIONS,
    Region,
    image_axes,
    l2_axis,
    statistics_shape,
    window_axes,
    window_radius,
)
from opsapi.quant import Arithmetic, Function, Infos, TensorInfo
from opsapi.quant.profiles.normalization import unit_vectors
from opsapi.workloads.choosing import rule_for
from opsapi.workloads.descriptor import blaming, check_real, computed, settle

__all__ = [
    "BatchNormalization",
    "InstanceNormalization",
    "L2Normalization",
    "Normalization",
]


@dataclass(frozen=True, slots=True, kw_only=True)
class BatchNormalization:
    """`ops.batch_norm` of ``x``, ``mean``, ``variance``, ``beta`` and ``gamma``."""

    eps: float
    layout: Layout

    def __post_init__(self) -> None:
        with blaming(self):
            checks.choice("layout", self.layout, LAYOUTS)
            settle(self, eps=checks.finite("eps", self.eps, least=0))

    def infer(
        self,
        x: TensorInfo,
        mean: TensorInfo,
        variance: TensorInfo,
        beta: TensorInfo,
        gamma: TensorInfo,
    ) -> tuple[TensorInfo]:
        with blaming(self):
            check_real(x=x, mean=mean, variance=variance, beta=beta, gamma=gamma)
            shapes = (info.shape for info in (mean, variance, beta, gamma))
            statistics_shape(x.shape, *shapes, layout=self.layout)
        return (computed(x, x.shape),)

    def bind(self, inputs: Infos, outputs: Infos, arithmetic: Arithmetic) -> Function:
        normalize = partial(ops.batch_norm, eps=self.eps, layout=self.layout)

        def operator(
            x: Array, mean: Array, var: Array, beta: Array, gamma: Array
        ) -> Array:
            return normalize(x, mean, var, beta=beta, gamma=gamma)

        rule = rule_for(arithmetic, "batch_norm", inputs, outputs)
        function = quant.via_float(operator, inputs, outputs, rule)
        shape = statistics_shape(*(x.shape for x in inputs), layout=self.layout)
        return quant.by_channel(function, inputs, outputs, channels=shape)


@dataclass(frozen=True, slots=True, kw_only=True)
class InstanceNormalization:
    """`ops.instance_norm` of ``x``, with numbers for ``gamma`` and ``beta``."""

    eps: float
    layout: Layout
    gamma: float = 1.0
    beta: float = 0.0

    def __post_init__(self) -> None:
        with blaming(self):
            checks.choice("layout", self.layout, LAYOUTS)
            settle(
                self,
                eps=checks.finite("eps", self.eps, least=0),
                gamma=checks.finite("gamma", self.gamma),
                beta=checks.finite("beta", self.beta),
            )

    def infer(self, x: TensorInfo) -> tuple[TensorInfo]:
        with blaming(self):
            check_real(x=x)
            image_axes(x.shape, self.layout)
        return (computed(x, x.shape),)

    def bind(self, inputs: Infos, outputs: Infos, arithmetic: Arithmetic) -> Function:
        (x,), rule = inputs, rule_for(arithmetic, "instance_norm", inputs, outputs)
        terms = math.prod(x.shape[axis] for axis in image_axes(x.shape, self.layout))
        operator = partial(
            ops.instance_norm, layout=self.layout, gamma=self.gamma, beta=self.beta
        )
        return scale_free(operator, inputs, outputs, rule, eps=self.eps, terms=terms)


@dataclass(frozen=True, slots=True, kw_only=True)
class L2Normalization:
    """`ops.l2_norm` of ``x``.

    Unless it is given, a quantized output spans -1 to 1.
    """

    eps: float
    layout: Layout

    def __post_init__(self) -> None:
        with blaming(self):
            checks.choice("layout", self.layout, LAYOUTS)
            settle(self, eps=checks.finite("eps", self.eps, least=0))

    def infer(self, x: TensorInfo) -> tuple[TensorInfo]:
        with blaming(self):
            check_real(x=x)
            l2_axis(x.shape, self.layout)
        return (unit_vectors(x) if x.quantized else computed(x, x.shape),)

    def bind(self, inputs: Infos, outputs: Infos, arithmetic: Arithmetic) -> Function:
        (x,), rule = inputs, rule_for(arithmetic, "l2_norm", inputs, outputs)
        axis = l2_axis(x.shape, self.layout)
        if isinstance(rule, quant.InverseSqrt):
            if rule.honours(self.eps, x):
                return by_inverse_sqrt(inputs, outputs, axis=axis)
            rule = rule.otherwise.on(inputs, outputs)
        operator, terms = partial(ops.l2_norm, layout=self.layout), x.shape[axis]
        return scale_free(operator, inputs, outputs, rule, eps=self.eps, terms=terms)


@dataclass(frozen=True, slots=True, kw_only=True)
class Normalization:
    """`ops.local_response_norm` of ``x``."""

    size: int
    alpha: float
    beta: float
    k: float
    layout: Layout
    region: Region = "across"

    def __post_init__(self) -> None:
        with blaming(self):
            checks.choice("layout", self.layout, LAYOUTS)
            checks.choice("region", self.region, REGIONS)
            settle(
                self,
                size=2 * window_radius(self.size) + 1,
                alpha=checks.finite("alpha", self.alpha, least=0),
                beta=checks.finite("beta", self.beta),
                k=checks.finite("k", self.k, least=0),
            )

    def infer(self, x: TensorInfo) -> tuple[TensorInfo]:
        with blaming(self):
            check_real(x=x)
            window_axes(x.shape, self.layout, self.region)
        return (computed(x, x.shape),)

    def steps(self, x: TensorInfo) -> int:
        return math.prod(x.shape) * min(self.size, 2 * max(x.shape))

    def bind(self, inputs: Infos, outputs: Infos, arithmetic: Arithmetic) -> Function:
        rule = rule_for(arithmetic, "local_response_norm", inputs, outputs)
        operator = partial(
            ops.local_response_norm, **asdict(self), same_bits=inputs[0].quantized
        )
        return quant.via_float(operator, inputs, outputs, rule)
