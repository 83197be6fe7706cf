"""Descriptors of layers that take evenly spaced parts of a tensor."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from opsapi import ops
from opsapi.arrays import checks
from opsapi.ops.slicing import checked_bounds, checked_masks
from opsapi.workloads.descriptor import fields_of
from opsapi.workloads.movement import Movement

__all__ = ["Slice", "StridedSlice"]


@dataclass(frozen=True, slots=True, kw_only=True)
class Slice(Movement):
    """`ops.slice` of the input ``x``."""

    begin: tuple[int, ...]
    size: tuple[int, ...]

    _function = ops.slice

    def _settled(self) -> dict[str, Any]:
        begin = checks.integers("begin", self.begin, least=0)
        return {"begin": begin, "size": checks.integers("size", self.size, least=-1)}


@dataclass(frozen=True, slots=True, kw_only=True)
class StridedSlice(Movement):
    """`ops.strided_slice` of the input ``x``."""

    begin: tuple[int, ...]
    end: tuple[int, ...]
    strides: tuple[int, ...] | None = None
    begin_mask: int = 0
    end_mask: int = 0
    ellipsis_mask: int = 0
    new_axis_mask: int = 0
    shrink_axis_mask: int = 0

    _function = ops.strided_slice

    def _settled(self) -> dict[str, Any]:
        begin, end, strides = checked_bounds(self.begin, self.end, self.strides)
        masks = {k: v for k, v in fields_of(self).items() if k.endswith("_mask")}
        checked_masks(len(begin), **masks)
        return {"begin": begin, "end": end, "strides": strides}
