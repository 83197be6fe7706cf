"""Descriptors of activation functions."""

from __future__ import annotations

import inspect
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, TypeAlias

from opsapi import ops, quant
from opsapi.arrays import Array, checks, namespace, where
from opsapi.errors import ArgumentError
from opsapi.ops.activation import check_bounds, checked_number, slope_shape
from opsapi.ops.fixed_point.unary import Unary
from opsapi.quant import Arithmetic, Function, Infos, TensorInfo
from opsapi.workloads.choosing import narrow_rule
from opsapi.workloads.descriptor import (
    blaming,
    check_real,
    computed,
    fields_of,
    selected,
    settle,
)
from opsapi.workloads.elementwise import product

__all__ = ["Activation", "Prelu"]

ActivationFunction: TypeAlias = Literal[
    "abs",
    "bounded_relu",
    "elu",
    "gelu",
    "hard_swish",
    "leaky_relu",
    "linear",
    "relu",
    "sigmoid",
    "softplus",
    "sqrt",
    "square",
    "tanh",
]

# Each function's operator, and its family of rules.
_FUNCTIONS: dict[str, tuple[quant.Operator, str]] = {
    "abs": (lambda x: ops.unary(x, operation="abs"), "abs"),
    "bounded_relu": (ops.bounded_relu, "relu"),
    "elu": (ops.elu, "elu"),
    "gelu": (ops.gelu, "gelu"),
    "hard_swish": (ops.hard_swish, "hard_swish"),
    "leaky_relu": (ops.leaky_relu, "leaky_relu"),
    "linear": (ops.affine, "unary"),
    "relu": (ops.relu, "relu"),
    "sigmoid": (ops.sigmoid, "sigmoid"),
    "softplus": (ops.softplus, "unary"),
    "sqrt": (lambda x: ops.unary(x, operation="sqrt"), "sqrt"),
    "square": (ops.square, "unary"),
    "tanh": (ops.tanh, "tanh"),
}


@dataclass(frozen=True, slots=True, kw_only=True, repr=False)
class Activation:
    """The `ops` function that ``function`` names, of the input ``x``.

    ``"linear"`` is `ops.affine`; ``"abs"`` and ``"sqrt"`` are `ops.unary`. The other
    fields are that function's parameters, with its defaults, and otherwise None.
    """

    function: ActivationFunction
    alpha: float | None = None
    lower: float | None = None
    upper: float | None = None
    gain: float | None = None
    input_gain: float | None = None
    offset: float | None = None
    approximate: bool | None = None

    def __post_init__(self) -> None:
        with blaming(self):
            checks.choice("function", self.function, _FUNCTIONS)
            signature = inspect.signature(_FUNCTIONS[self.function][0])
            _, *taken = signature.parameters.values()
            values = {p.name: p.default for p in taken} | self.parameters
            if len(values) > len(taken):
                names = " and ".join(p.name for p in taken) or "no parameters"
                raise ArgumentError(f"{self.function} takes {names}")
            settle(self, **{name: _checked(name, v) for name, v in values.items()})
            if self.lower is not None and self.upper is not None:
                check_bounds(self.lower, self.upper)

    @property
    def parameters(self) -> dict[str, Any]:
        """The function's keyword arguments."""
        _, *values = fields_of(self).items()
        return {name: value for name, value in values if value is not None}

    def __repr__(self) -> str:
        shown = {"function": self.function, **self.parameters}
        return f"Activation({', '.join(f'{k}={v!r}' for k, v in shown.items())})"

    def infer(self, x: TensorInfo) -> tuple[TensorInfo]:
        with blaming(self):
            check_real(x=x)
        if self.function == "relu" or self._clamps_toward_zero():
            return (selected(x, x.shape, x.axis),)
        return (computed(x, x.shape),)

    def _clamps_toward_zero(self) -> bool:
        lower, upper = self.lower, self.upper
        return lower is not None and upper is not None and lower <= 0 <= upper

    def bind(self, inputs: Infos, outputs: Infos, arithmetic: Arithmetic) -> Function:
        operator, family = _FUNCTIONS[self.function]
        if family == "tanh" and (self.gain, self.input_gain) != (1, 1):
            family = "unary"
        layer = Unary(self.function, operator, self.parameters, *inputs, *outputs)
        return layer.bind(narrow_rule(arithmetic, family, inputs, outputs))


def _checked(name: str, value: Any) -> Any:
    if value is inspect.Parameter.empty:
        raise ArgumentError(f"needs {name}, which has no default")
    if name == "approximate":
        return checks.flag(name, value)
    return checked_number(name, value)


@dataclass(frozen=True, slots=True, kw_only=True)
class Prelu:
    """`ops.prelu` of the inputs ``x`` and ``alpha``."""

    axis: int | None = None

    def __post_init__(self) -> None:
        if self.axis is not None:
            with blaming(self):
                settle(self, axis=checks.integer("axis", self.axis))

    def infer(self, x: TensorInfo, alpha: TensorInfo) -> tuple[TensorInfo]:
        with blaming(self):
            check_real(x=x, alpha=alpha)
            slopes = slope_shape(x.shape, alpha.shape, self.axis)
            return (computed(x, checks.broadcast(x.shape, slopes)),)

    def bind(self, inputs: Infos, outputs: Infos, arithmetic: Arithmetic) -> Function:
        (x, alpha), rule = inputs, narrow_rule(arithmetic, "prelu", inputs, outputs)
        shape = slope_shape(x.shape, alpha.shape, self.axis)
        if isinstance(rule, quant.ViaFloat):
            operator = partial(ops.prelu, axis=self.axis)
            function = quant.via_float(operator, inputs, outputs, rule)
        else:
            function = _prelu_of_codes(x, replace(alpha, shape=shape), outputs, rule)
        return quant.by_channel(function, inputs, outputs, channels=shape)


def _prelu_of_codes(
    x: TensorInfo, slopes: TensorInfo, outputs: Infos, rule: quant.Rule
) -> Function:
    below, source = product([x, slopes], outputs, rule), x.coding()
    above = quant.requantizer(x, outputs[0], rule)

    def run(codes: Array, factors: Array) -> tuple[Array]:
        xp = namespace(codes, factors)
        (scaled,) = below(codes, xp.reshape(factors, slopes.shape))
        return (where(source.centered(codes) < 0, scaled, above(codes)),)

    return run
