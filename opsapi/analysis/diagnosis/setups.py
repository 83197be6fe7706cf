"""A layer as a kernel is told of it, and ways to tell it something else."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from opsapi.arrays import Array
from opsapi.ops.windowing import Slide
from opsapi.quant import (
    Arithmetic,
    Function,
    Infos,
    Operator,
    Rule,
    TensorInfo,
    clamped,
)
from opsapi.workloads import Pooling2d, Pooling3d
from opsapi.workloads.choosing import chosen_rules
from opsapi.workloads.descriptor import FUSED_BOUNDS
from opsapi.workloads.weighted import Product, Weighted


@dataclass(frozen=True)
class Setup:
    """A descriptor and its tensors. An input that the layer lacks is None.

    ``rules`` are those that the layer follows, already chosen, so that describing a
    tensor otherwise does not also change the rounding.
    """

    descriptor: Any
    inputs: tuple[TensorInfo, ...]
    outputs: tuple[TensorInfo, ...]
    arithmetic: Arithmetic
    rules: Mapping[str, Rule]

    @classmethod
    def of(
        cls, descriptor: Any, inputs: Infos, outputs: Infos, arithmetic: Arithmetic
    ) -> Setup:
        chosen = chosen_rules(descriptor, inputs, outputs, arithmetic)
        return cls(descriptor, tuple(inputs), tuple(outputs), arithmetic, chosen)

    @property
    def product(self) -> Product | None:
        """What a convolution or a matrix product computes; None for other layers."""
        if not isinstance(self.descriptor, Weighted):
            return None
        return self.descriptor.product(self.inputs[0].shape, self.inputs[1].shape)

    @property
    def slides(self) -> tuple[Slide, ...]:
        """How the windows of a convolution or a pooling move, if it pads."""
        if isinstance(self.descriptor, Pooling2d | Pooling3d):
            slides = self.descriptor.sliding(self.inputs[0]).slides
        elif (product := self.product) and product.plan:
            slides = product.plan.sliding.slides
        else:
            return ()
        return slides if any(slide.before or slide.after for slide in slides) else ()

    def bind(self, operator: Operator | None = None) -> Function:
        """Return the layer's function, perhaps with another operator for its sums."""
        arithmetic = self.arithmetic.derive(**self.rules)  # type: ignore[arg-type]
        if operator is not None and (product := self.product):
            changed = replace(product, operator=operator)
            return changed.bind(self.inputs, self.outputs, arithmetic)
        return self.descriptor.bind(self.inputs, self.outputs, arithmetic)

    def clamped(self, function: Function) -> Function:
        """Follow a function with this layer's fused activation."""
        bounds = FUSED_BOUNDS[self.descriptor.activation]
        return clamped(function, self.outputs[0], bounds, *self.rules.values())

    def with_options(self, **fields: Any) -> Setup:
        return replace(self, descriptor=replace(self.descriptor, **fields))

    def with_input(self, position: int, **changes: Any) -> Setup:
        inputs = list(self.inputs)
        inputs[position] = _changed(inputs[position], changes)
        return replace(self, inputs=tuple(inputs))

    def with_outputs(self, **changes: Any) -> Setup:
        return replace(self, outputs=tuple(_changed(y, changes) for y in self.outputs))


def feeding(
    function: Function, position: int, change: Callable[..., Array]
) -> Function:
    """Change one of a function's inputs first."""

    def run(*arrays: Array) -> tuple[Array, ...]:
        changed = change(arrays[position])
        return function(*arrays[:position], changed, *arrays[position + 1 :])

    return run


def followed(function: Function, change: Callable[..., Array]) -> Function:
    """Change each of a function's results."""
    return lambda *arrays: tuple(map(change, function(*arrays)))


class _Believed(TensorInfo):
    """What a kernel believes of a tensor, whose type need not hold the zero point."""

    def _set_quantization(self, scale: Any, zero_point: Any, axis: int | None) -> None:
        outside = isinstance(zero_point, int)
        super()._set_quantization(scale, 0 if outside else zero_point, axis)
        if outside:
            self._set(zero_point=zero_point)


def _changed(info: TensorInfo, changes: Mapping[str, Any]) -> TensorInfo:
    names = ("shape", "dtype", "scale", "zero_point", "axis", "bits")
    return _Believed(**{name: getattr(info, name) for name in names} | dict(changes))
