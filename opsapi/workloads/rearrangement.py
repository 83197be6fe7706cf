"""Descriptors of layers that move values without changing them."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar

import numpy as np

from opsapi import ops, quant
from opsapi.arrays import Array, Shape, checks, namespace
from opsapi.errors import ArgumentError
from opsapi.ops.rearrangement import checked_pieces, checked_sizes
from opsapi.quant import Arithmetic, Function, Infos, Operator, TensorInfo
from opsapi.workloads.choosing import rule_for
from opsapi.workloads.descriptor import blaming, computed, selected, settle
from opsapi.workloads.movement import Movement, moved, shapes_from

__all__ = [
    "BroadcastTo",
    "ChannelShuffle",
    "Concat",
    "Reshape",
    "ReverseV2",
    "Select",
    "Splitter",
    "Stack",
    "Tile",
    "Transpose",
]


@dataclass(frozen=True, slots=True, kw_only=True)
class Reshape(Movement):
    """`ops.reshape` of the input ``x``."""

    shape: Shape

    _function = ops.reshape

    def _settled(self) -> dict[str, Any]:
        return {"shape": checked_sizes("shape", self.shape)}


@dataclass(frozen=True, slots=True, kw_only=True)
class Transpose(Movement):
    """`ops.transpose` of the input ``x``; for Permute, argsort its mappings."""

    axes: tuple[int, ...]

    layers: ClassVar[tuple[str, ...]] = ("Transpose", "Permute")
    _function = ops.transpose

    def _settled(self) -> dict[str, Any]:
        axes = checks.integers("axes", self.axes)
        return {"axes": checks.axes(axes, len(axes))}


@dataclass(frozen=True, slots=True, kw_only=True)
class ReverseV2(Movement):
    """`ops.reverse` of the input ``x``."""

    axes: tuple[int, ...]

    _function = ops.reverse

    def _settled(self) -> dict[str, Any]:
        return {"axes": checks.integers("axes", self.axes)}


@dataclass(frozen=True, slots=True, kw_only=True)
class Tile(Movement):
    """`ops.tile` of the input ``x``."""

    multiples: tuple[int, ...]

    _function = ops.tile

    def _settled(self) -> dict[str, Any]:
        return {"multiples": checks.integers("multiples", self.multiples, least=0)}


@dataclass(frozen=True, slots=True, kw_only=True)
class BroadcastTo(Movement):
    """`ops.broadcast_to` of the input ``x``."""

    shape: Shape

    _function = ops.broadcast_to

    def _settled(self) -> dict[str, Any]:
        return {"shape": checks.integers("shape", self.shape, least=0)}


@dataclass(frozen=True, slots=True, kw_only=True)
class ChannelShuffle(Movement):
    """`ops.channel_shuffle` of the input ``x``."""

    groups: int
    axis: int

    _function = ops.channel_shuffle

    def _settled(self) -> dict[str, Any]:
        groups = checks.integer("groups", self.groups, least=1)
        return {"groups": groups, "axis": checks.integer("axis", self.axis)}


@dataclass(frozen=True, slots=True, kw_only=True)
class Splitter(Movement):
    """`ops.split` of the input ``x``, with an output for each piece."""

    axis: int
    sizes: tuple[int, ...] | None = None
    parts: int | None = None

    _function = ops.split

    def _settled(self) -> dict[str, Any]:
        axis = checks.integer("axis", self.axis)
        sizes, parts = checked_pieces(self.sizes, self.parts)
        return {"axis": axis, "sizes": sizes, "parts": parts}


@dataclass(frozen=True, slots=True, kw_only=True)
class _Join:
    axis: int

    _function: ClassVar[Operator]

    def __post_init__(self) -> None:
        with blaming(self):
            settle(self, axis=checks.integer("axis", self.axis))

    def _join(self, *arrays: Array) -> Array:
        return type(self)._function(arrays, axis=self.axis)

    def _shape(self, inputs: Infos) -> Shape:
        with blaming(self):
            return shapes_from(self._join, *inputs)[0]


@dataclass(frozen=True, slots=True, kw_only=True)
class Concat(_Join):
    """`ops.concat` of any number of inputs, each with its own quantization."""

    _function = ops.concat

    def infer(self, *inputs: TensorInfo) -> tuple[TensorInfo]:
        shape = self._shape(inputs)
        axis = self.axis % len(shape)
        full = [x for x in inputs if x.shape[axis]] or inputs[:1]
        if {x.axis for x in full} - {None} != {axis} or not all(
            x.quantized for x in full
        ):
            return (_shared(full, shape, full[0].axis),)
        joined: Any = {
            name: np.concatenate(
                [np.broadcast_to(getattr(x, name), x.shape[axis]) for x in full]
            )
            for name in ("scale", "zero_point")
        }
        return (TensorInfo(shape, full[0].dtype, **joined, axis=axis),)

    def bind(self, inputs: Infos, outputs: Infos, arithmetic: Arithmetic) -> Function:
        sizes = [x.shape[self.axis] for x in inputs]
        parts = moved(partial(ops.split, axis=self.axis, sizes=sizes), *outputs)
        rule = rule_for(arithmetic, "concatenation", inputs, outputs)
        return quant.joining(self._join, inputs, parts, rule)


@dataclass(frozen=True, slots=True, kw_only=True)
class Stack(_Join):
    """`ops.stack` of any number of inputs, each with its own quantization."""

    _function = ops.stack

    def infer(self, *inputs: TensorInfo) -> tuple[TensorInfo]:
        shape, old = self._shape(inputs), inputs[0].axis
        axis = None if old is None else old + (self.axis % len(shape) <= old)
        return (_shared(inputs, shape, axis),)

    def bind(self, inputs: Infos, outputs: Infos, arithmetic: Arithmetic) -> Function:
        parts = moved(lambda y: namespace(y).unstack(y, axis=self.axis), *outputs)
        rule = rule_for(arithmetic, "movement", inputs, outputs)
        return quant.joining(self._join, inputs, parts, rule)


@dataclass(frozen=True, slots=True, kw_only=True)
class Select:
    """`ops.select` of ``condition``, ``a`` and ``b``, each with its own one scale."""

    def infer(
        self, condition: TensorInfo, a: TensorInfo, b: TensorInfo
    ) -> tuple[TensorInfo]:
        with blaming(self):
            (shape,) = shapes_from(ops.select, condition, a, b)
            if a.quantized != b.quantized or (a.axis, b.axis) != (None, None):
                raise ArgumentError(
                    f"a and b must both have one scale or none, but got {a} and {b}"
                )
        return (_shared((a, b), shape, None),)

    def bind(self, inputs: Infos, outputs: Infos, arithmetic: Arithmetic) -> Function:
        (_, *choices), (output,) = inputs, outputs
        rule = rule_for(arithmetic, "movement", choices, outputs)
        first, second = (
            quant.requantizer(replace(x, shape=output.shape), output, rule)
            for x in choices
        )
        return lambda condition, a, b: (ops.select(condition, first(a), second(b)),)


def _shared(inputs: Infos, shape: Shape, axis: int | None) -> TensorInfo:
    """Pass on the quantization that all the inputs have. If they differ, none."""
    if len({(x.scale, x.zero_point, x.axis) for x in inputs}) > 1:
        return computed(inputs[0], shape)
    return selected(inputs[0], shape, axis)
