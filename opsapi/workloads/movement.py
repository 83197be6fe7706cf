"""What the descriptors of layers that only move values share."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar

import numpy as np

from opsapi import quant
from opsapi.arrays import INT32, Array, Shape
from opsapi.compiler.trace import trace
from opsapi.ops.common import along
from opsapi.quant import Arithmetic, Function, Infos, Operator, TensorInfo
from opsapi.workloads.choosing import rule_for
from opsapi.workloads.descriptor import blaming, computed, fields_of, settle


class Movement:
    """A layer that hands its fields, by name, to one `ops` function of the input ``x``.

    That function checks the input and decides the shape. One that ``pads`` also takes
    a ``fill``.
    """

    __slots__ = ()
    _function: ClassVar[Operator]
    _pads: ClassVar[bool] = False

    def __post_init__(self) -> None:
        with blaming(self):
            settle(self, **self._settled())

    def _settled(self) -> dict[str, Any]:
        """Check the fields, and return those that have a plainer, immutable form."""
        raise NotImplementedError

    def _operator(self) -> Operator:
        return partial(type(self)._function, **fields_of(self))

    def infer(self, x: TensorInfo) -> tuple[TensorInfo, ...]:
        with blaming(self):
            return moved(self._operator(), x, pads=self._pads)

    def bind(self, inputs: Infos, outputs: Infos, arithmetic: Arithmetic) -> Function:
        rule = rule_for(arithmetic, "movement", inputs, outputs)
        after = None if inputs[0].axis is None else self.infer(*inputs)
        return quant.moving(
            self._operator(), inputs, outputs, rule, moved=after, pads=self._pads
        )


def shapes_from(operator: Operator, *inputs: TensorInfo) -> list[Shape]:
    """Run an operator on arrays that have no values, for its checks and its shapes."""
    return [y.shape for y in infos_from(operator, *inputs)]


def infos_from(operator: Operator, *inputs: TensorInfo) -> tuple[TensorInfo, ...]:
    """Describe an operator's results by their shapes and types, with no scale."""
    graph = trace(always_a_tuple(operator), [x.spec for x in inputs], {})
    return tuple(TensorInfo(y.shape, y.dtype) for y in graph.outputs)


def moved(
    operator: Operator, x: TensorInfo, *, pads: bool = False
) -> tuple[TensorInfo, ...]:
    """Describe the results of an operator that rearranges ``x``.

    Per-axis scales go where their values go. To see where that is, the operator
    rearranges the number of each value's scale.
    """
    shapes = shapes_from(operator, x)
    if x.axis is None:
        parameters: Any = {"scale": x.scale, "zero_point": x.zero_point}
        return tuple(TensorInfo(shape, x.dtype, **parameters) for shape in shapes)
    count = x.shape[x.axis]
    numbers = np.arange(count, dtype=INT32).reshape(along(count, x.axis, len(x.shape)))
    rearrange = always_a_tuple(partial(operator, fill=-1) if pads else operator)
    return tuple(_scaled_by(y, x) for y in rearrange(np.broadcast_to(numbers, x.shape)))


def always_a_tuple(operator: Operator) -> Callable[..., tuple[Array, ...]]:
    def run(*arrays: Array) -> tuple[Array, ...]:
        results = operator(*arrays)
        return results if isinstance(results, tuple) else (results,)

    return run


def _scaled_by(numbers: Array, x: TensorInfo) -> TensorInfo:
    """Describe values that each have that one of the scales of ``x``, or any for -1."""
    # An empty tensor may have no scale to pass on, and any will do.
    scales = np.asarray(x.scale or (1,))
    points = np.broadcast_to(x.zero_point if x.scale else 0, scales.shape)
    rank = numbers.ndim
    for axis in (None, *range(rank)):
        others = tuple(k for k in range(rank) if k != axis)
        line = np.max(numbers, others, initial=0, keepdims=True)
        if np.all((numbers == line) | (numbers < 0)):
            picks = np.ravel(line)
            return TensorInfo(
                numbers.shape,
                x.dtype,
                scale=scales[picks],
                zero_point=points[picks],
                axis=axis,
            )
    return computed(x, numbers.shape)
