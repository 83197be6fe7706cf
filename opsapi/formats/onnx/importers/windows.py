"""The attributes that convolutions and pools share."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from opsapi.arrays import Shape, checks
from opsapi.errors import ArgumentError
from opsapi.formats.onnx.node import Node
from opsapi.network import Tensor
from opsapi.ops.windowing import per_axis, same_padding


class Window(NamedTuple):
    """How a window moves over the spatial axes. A single axis gets one before it."""

    size: Shape
    stride: Shape
    dilation: Shape
    pads: tuple[tuple[int, int], ...]
    auto_pad: str

    @classmethod
    def of(cls, node: Node, x: Tensor, size: Shape) -> Window:
        count, auto_pad = len(x.shape) - 2, node.attribute("auto_pad") or "NOTSET"
        if count not in (1, 2, 3):
            raise ArgumentError(f"it takes 1 to 3 spatial axes but got shape {x.shape}")
        choices = ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
        checks.choice("auto_pad", auto_pad, choices)
        pads = pads_of(node, count)
        if np.any(pads) and auto_pad != "NOTSET":
            raise ArgumentError(f"it cannot have both pads and auto_pad {auto_pad}")
        if (node.attribute("kernel_shape") or size) != size:
            raise ArgumentError(f"kernel_shape is not that of the weights, {size}")
        lead = (1,) * (count == 1)
        return cls(
            lead + per_axis("kernel_shape", size, count),
            lead + per_axis("strides", node.attribute("strides") or 1, count),
            lead + per_axis("dilations", node.attribute("dilations") or 1, count),
            ((0, 0),) * len(lead) + pads,
            auto_pad,
        )

    @property
    def reach(self) -> Shape:
        pairs = zip(self.size, self.dilation, strict=True)
        return tuple((size - 1) * dilation + 1 for size, dilation in pairs)

    def geometry(self, shape: Shape) -> dict[str, Any]:
        """Return the fields of a descriptor, for a `lifted` input of this shape."""
        padding: Any = self.pads if np.any(self.pads) else "valid"
        if self.auto_pad == "SAME_UPPER":
            padding = "same"
        elif self.auto_pad == "SAME_LOWER":
            upper = map(same_padding, shape[2:], self.reach, self.stride)
            padding = tuple(pair[::-1] for pair in upper)
        moves = {"stride": self.stride, "dilation": self.dilation}
        return {**moves, "padding": padding, "layout": "NCHW"}


def pads_of(node: Node, count: int) -> tuple[tuple[int, int], ...]:
    """Return what goes before and after each of ``count`` spatial axes."""
    pads = node.attribute("pads") or (0,) * 2 * count
    if len(pads) != 2 * count:
        raise ArgumentError(f"it needs {2 * count} pads but got {pads}")
    return tuple(zip(pads[:count], pads[count:], strict=True))


def lifted(node: Node, x: Tensor) -> Tensor:
    """Make a sequence into an image of one row."""
    return node.reshape(x, (*x.shape[:2], 1, x.shape[2])) if len(x.shape) == 3 else x


def lowered(node: Node, y: Tensor, like: Tensor) -> Tensor:
    """Undo `lifted`, for a result of the input ``like``."""
    return node.reshape(y, (*y.shape[:2], y.shape[3])) if len(like.shape) == 3 else y
