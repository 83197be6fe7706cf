"""Descriptors of layers that trade blocks of space for batch or channels."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from opsapi import ops
from opsapi.ops.blocks import Order, checked_block, checked_blocks
from opsapi.ops.common import Layout
from opsapi.ops.filling import Padding
from opsapi.workloads.movement import Movement

__all__ = ["BatchToSpaceNd", "DepthToSpace", "SpaceToBatchNd", "SpaceToDepth"]


@dataclass(frozen=True, slots=True, kw_only=True)
class SpaceToBatchNd(Movement):
    """`ops.space_to_batch_nd` of the input ``x``, padded with real zeros."""

    block_shape: tuple[int, ...]
    padding: Padding | None = None
    layout: Layout

    _function = ops.space_to_batch_nd
    _pads = True

    def _settled(self) -> dict[str, Any]:
        checked = checked_blocks(self.block_shape, "padding", self.padding, self.layout)
        return dict(zip(("block_shape", "padding"), checked, strict=True))


@dataclass(frozen=True, slots=True, kw_only=True)
class BatchToSpaceNd(Movement):
    """`ops.batch_to_space_nd` of the input ``x``."""

    block_shape: tuple[int, ...]
    crops: Padding | None = None
    layout: Layout

    _function = ops.batch_to_space_nd

    def _settled(self) -> dict[str, Any]:
        checked = checked_blocks(self.block_shape, "crops", self.crops, self.layout)
        return dict(zip(("block_shape", "crops"), checked, strict=True))


@dataclass(frozen=True, slots=True, kw_only=True)
class _Tiles(Movement):
    block: int
    layout: Layout
    order: Order = "DCR"

    def _settled(self) -> dict[str, Any]:
        return {"block": checked_block(self.block, self.layout, self.order)}


@dataclass(frozen=True, slots=True, kw_only=True)
class SpaceToDepth(_Tiles):
    """`ops.space_to_depth` of the input ``x``."""

    _function = ops.space_to_depth


@dataclass(frozen=True, slots=True, kw_only=True)
class DepthToSpace(_Tiles):
    """`ops.depth_to_space` of the input ``x``."""

    _function = ops.depth_to_space
