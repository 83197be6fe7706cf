"""Descriptors of layers that read and write a box whose corner comes from data."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

from opsapi import ops, quant
from opsapi.arrays import Array, Shape, checks
from opsapi.errors import ArgumentError
from opsapi.quant import Arithmetic, Function, Infos, TensorInfo
from opsapi.workloads.choosing import rule_for
from opsapi.workloads.descriptor import blaming, selected, settle
from opsapi.workloads.movement import shapes_from

__all__ = ["DynamicSlice", "DynamicUpdateSlice"]


@dataclass(frozen=True, slots=True, kw_only=True)
class DynamicSlice:
    """`ops.dynamic_slice` of the inputs ``x`` and ``start``."""

    size: Shape

    def __post_init__(self) -> None:
        with blaming(self):
            settle(self, size=checks.integers("size", self.size, least=0))

    def infer(self, x: TensorInfo, start: TensorInfo) -> tuple[TensorInfo]:
        with blaming(self):
            _check_scales(start, x)
            shapes_from(partial(ops.dynamic_slice, size=self.size), x, start)
        return (selected(x, self.size, None),)

    def bind(self, inputs: Infos, outputs: Infos, arithmetic: Arithmetic) -> Function:
        rule = rule_for(arithmetic, "movement", inputs, outputs)
        operator = partial(ops.dynamic_slice, size=self.size)
        return quant.moving(operator, inputs, outputs, rule)


@dataclass(frozen=True, slots=True, kw_only=True)
class DynamicUpdateSlice:
    """`ops.dynamic_update_slice` of the inputs ``x``, ``update`` and ``start``."""

    def infer(
        self, x: TensorInfo, update: TensorInfo, start: TensorInfo
    ) -> tuple[TensorInfo]:
        with blaming(self):
            _check_scales(start, x, update)
            shapes_from(_updated, start, update, x)
        return (selected(x, x.shape, None),)

    def bind(self, inputs: Infos, outputs: Infos, arithmetic: Arithmetic) -> Function:
        (x, update, start), (output,) = inputs, outputs
        with blaming(self):
            _check_scales(start, output)
        rule = rule_for(arithmetic, "movement", [x, update], outputs)
        part = replace(output, shape=update.shape)
        run = quant.overwriting(_updated, [update, x], outputs, rule, part=part)
        return lambda *arrays: run(*reversed(arrays))


def _updated(start: Array, update: Array, x: Array) -> Array:
    return ops.dynamic_update_slice(x, update=update, start=start)


def _check_scales(start: TensorInfo, *values: TensorInfo) -> None:
    if start.quantized:
        raise ArgumentError(f"start must have no scale but got {start}")
    kinds = {info.quantized for info in values}
    if len(kinds) > 1 or any(info.axis is not None for info in values):
        raise ArgumentError(
            "the values must each have one scale, or all none, but got "
            + " and ".join(map(str, values))
        )
