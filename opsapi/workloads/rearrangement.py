"""Descriptors of layers that move values without changing them."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

from opsapi import ops, quant
from opsapi.ops.common import Layout, channel_axis
from opsapi.ops.rearrangement import Padding, checked_blocks, space_to_batch_shape
from opsapi.quant import Arithmetic, Function, Infos, TensorInfo
from opsapi.workloads.descriptor import blaming, selected, settle

__all__ = ["SpaceToBatchNd"]


@dataclass(frozen=True, slots=True, kw_only=True)
class SpaceToBatchNd:
    """`ops.space_to_batch_nd` of the input ``x``, padded with real zeros."""

    block_shape: tuple[int, ...]
    padding: Padding | None = None
    layout: Layout

    def __post_init__(self) -> None:
        with blaming(self):
            blocks, padding = checked_blocks(
                self.block_shape, self.padding, self.layout
            )
        settle(self, block_shape=blocks, padding=padding)

    def infer(self, x: TensorInfo) -> tuple[TensorInfo]:
        with blaming(self):
            blocks, padding = checked_blocks(
                self.block_shape, self.padding, self.layout
            )
            shape = space_to_batch_shape(x.shape, blocks, padding, self.layout)
        return (selected(x, shape, self._axis_after(x)),)

    def bind(self, inputs: Infos, outputs: Infos, arithmetic: Arithmetic) -> Function:
        operator = partial(
            ops.space_to_batch_nd,
            block_shape=self.block_shape,
            padding=self.padding,
            layout=self.layout,
        )
        rule, axis = (
            arithmetic.rule("movement", inputs, outputs),
            self._axis_after(inputs[0]),
        )
        return quant.moving(operator, inputs, outputs, rule, axis=axis, pads=True)

    def _axis_after(self, x: TensorInfo) -> int | None:
        return x.axis if x.axis == channel_axis(x.shape, self.layout) else None
