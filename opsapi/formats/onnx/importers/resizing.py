"""Resize and Upsample."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from opsapi.arrays import FLOAT32, FLOAT64, INT64, Array, DType, checks, is_float
from opsapi.errors import ArgumentError
from opsapi.formats.onnx.importers.elementwise import real, unary, where
from opsapi.formats.onnx.node import Node, Results, importer
from opsapi.limits import check_table
from opsapi.network import Tensor
from opsapi.ops.common import along
from opsapi.ops.resizing import lines_of
from opsapi.workloads import Gather, Resample, Resize

_COORDINATES = (
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
)
_TIE = 1e-6  # A float32 position this near to a tie is one, as in ONNX Runtime.
_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda at: np.ceil(at.astype(FLOAT64) - 0.5 - _TIE),
    "round_prefer_ceil": lambda at: np.floor(at.astype(FLOAT64) + 0.5 + _TIE),
    "floor": np.floor,
    "ceil": np.ceil,
}


@dataclass(frozen=True)
class _Axis:
    """One axis, from ``length`` cells to ``size``, and the share of it that is read."""

    axis: int
    length: int
    size: int
    scale: float
    start: float = 0.0
    end: float = 1.0

    def positions(self, coordinates: str, real: DType) -> Array:
        """Return where the samples lie, worked out in ``real``."""
        steps, last = np.arange(self.size, dtype=real), self.length - 1
        match coordinates:
            case "align_corners" | "pytorch_half_pixel" if self.size == 1:
                return steps
            case "tf_crop_and_resize" if self.size == 1:
                return steps + (self.start + self.end) * last / 2
            case "align_corners" | "tf_crop_and_resize":
                spread = steps * (self.end - self.start) * last / (self.size - 1)
                return self.start * last + spread
            case "asymmetric":
                return steps / self.scale
            case "tf_half_pixel_for_nn":
                return (steps + 0.5) / self.scale
            case "half_pixel_symmetric":
                spare = self.length - self.size / self.scale
                return spare / 2 + (steps + 0.5) / self.scale - 0.5
        return (steps + 0.5) / self.scale - 0.5


@importer("Upsample", "Resize")
def _upsample(node: Node) -> Results:
    x, given = node.padded(2)
    scales = node.attribute("scales") if given is None else node.known(given).tolist()
    axes = _scaled(x, tuple(range(len(x.shape))), scales)
    if node.choice("mode", {"nearest": False, "linear": True, "bilinear": True}):
        return _interpolated(node, x, axes, "asymmetric", "linear")
    # As ONNX Runtime reads these opsets, which do not say.
    at = [axis.positions("asymmetric", FLOAT32) for axis in axes]
    cells = [
        np.ceil(p) if a.scale < 1 else np.floor(p)
        for a, p in zip(axes, at, strict=True)
    ]
    return _picked(node, x, axes, cells)


@importer("Resize", since=11)
def _resize(node: Node) -> Results:
    x, mode = node.inputs[0], node.attribute("mode")
    coordinates = node.attribute("coordinate_transformation_mode")
    checks.choice("mode", mode, ("nearest", "linear", "cubic"))
    checks.choice("coordinate_transformation_mode", coordinates, _COORDINATES)
    rounded = node.choice("nearest_mode", _ROUNDINGS)
    outside = node.attribute("extrapolation_value")
    filters = {
        "antialias": bool(node.attribute("antialias")),
        "exclude_outside": bool(node.attribute("exclude_outside")),
        "cubic_a": node.attribute("cubic_coeff_a"),
    }
    crops = coordinates == "tf_crop_and_resize"
    axes = _axes(node, x, crops)
    if mode == "nearest" or 0 in x.shape:
        cells = [rounded(axis.positions(coordinates, FLOAT32)) for axis in axes]
        y = _picked(node, x, axes, cells)
    else:
        y = _interpolated(node, x, axes, coordinates, mode, **filters)
    for axis in axes if crops else ():
        at = axis.positions(coordinates, FLOAT32)
        beyond = (at < 0) | (at > axis.length - 1)
        mask = node.constant(beyond.reshape(along(axis.size, axis.axis, len(x.shape))))
        y = where(node, mask, node.cast(node.constant(outside), y.dtype), y)
    return y


def _axes(node: Node, x: Tensor, crops: bool) -> list[_Axis]:
    """Describe the axes that change."""
    roi, scales, sizes = (
        t if t and 0 not in t.shape else None for t in node.padded(4)[1:]
    )
    listed = checks.axes(node.attribute("axes"), len(x.shape))
    policies = {None: None, "stretch": None, "not_larger": min, "not_smaller": max}
    policy = node.choice("keep_aspect_ratio_policy", policies)
    if sizes and not scales:
        axes = _sized(x, listed, node.integers(sizes), policy)
    elif scales and not sizes:
        axes = _scaled(x, listed, node.known(scales).tolist())
    else:
        raise ArgumentError("it needs either scales or sizes")
    if crops and roi:
        bounds = zip(axes, *node.known(roi).reshape(2, -1).tolist(), strict=True)
        axes = [replace(axis, start=start, end=end) for axis, start, end in bounds]
    return [a for a in axes if a != _Axis(a.axis, a.length, a.length, 1.0)]


def _scaled(x: Tensor, listed: tuple[int, ...], scales: Any) -> list[_Axis]:
    return [
        _axis(x, k, math.floor(np.float32(x.shape[k]) * np.float32(scale)), scale)
        for k, scale in zip(listed, scales, strict=True)
    ]


def _sized(x: Tensor, listed: tuple[int, ...], sizes: Any, policy: Any) -> list[_Axis]:
    pairs = list(zip(listed, sizes, strict=True))
    scales = [n / x.shape[k] if n and x.shape[k] else 1.0 for k, n in pairs]
    if policy is None:
        return [_axis(x, k, n, s) for (k, n), s in zip(pairs, scales, strict=True)]
    scale = policy(scales)
    return [_axis(x, k, math.floor(scale * x.shape[k] + 0.5), scale) for k in listed]


def _axis(x: Tensor, axis: int, size: int, scale: float) -> _Axis:
    if size < 0 or scale <= 0 or (size and not x.shape[axis]):
        raise ArgumentError(f"axis {axis} of shape {x.shape} cannot get length {size}")
    check_table(size, 16)  # A position and some weights for each.
    return _Axis(axis, x.shape[axis], size, scale)


def _picked(node: Node, x: Tensor, axes: list[_Axis], cells: list[Array]) -> Tensor:
    if layer := _plain_resize(x, axes, cells, "nearest"):
        return node.add(layer, x)
    for axis, picks in zip(axes, cells, strict=True):
        inside = node.constant(np.clip(picks, 0, axis.length - 1), INT64)
        x = node.add(Gather(axis=axis.axis), x, inside)
    return x


def _interpolated(
    node: Node,
    x: Tensor,
    axes: list[_Axis],
    coordinates: str,
    kernel: Any,
    antialias: bool = False,
    **options: Any,
) -> Tensor:
    places = [axis.positions(coordinates, FLOAT64) for axis in axes]
    stretches = [
        max(1 / axis.scale, 1) if antialias and axis.size else 1 for axis in axes
    ]
    y, simple = real(node, x), kernel == "linear" and set(stretches) == {1}
    if simple and (layer := _plain_resize(x, axes, places, "bilinear")):
        y = node.add(layer, y)
    else:
        for axis, at, stretch in zip(axes, places, stretches, strict=True):
            step = Resample(
                axis=axis.axis, at=at, kernel=kernel, stretch=stretch, **options
            )
            y = node.add(step, y)
    return node.cast(y if is_float(x.dtype) else unary(node, "round", y), x.dtype)


def _plain_resize(
    x: Tensor, axes: list[_Axis], wanted: list[Array], method: Any
) -> Resize | None:
    """Find the `Resize` that samples at these places, as quantized models need one."""
    shape, places = list(x.shape), [np.arange(n) for n in x.shape]
    for axis, at in zip(axes, wanted, strict=True):
        shape[axis.axis], places[axis.axis] = axis.size, np.clip(at, 0, axis.length - 1)
    kept = [
        np.array_equal(p, np.arange(n)) for p, n in zip(places, x.shape, strict=True)
    ]
    if len(shape) < 3 or 0 in shape or not kept[0] or not (kept[1] or kept[-1]):
        return None
    layout: Any = "NCHW" if kept[1] else "NHWC"
    size = tuple(shape[2:] if kept[1] else shape[1:-1])
    for corners, half in (False, True), (False, False), (True, False):
        lines = lines_of(x.shape, size, corners, half, layout)
        found = [
            k.nearest() if method == "nearest" else k.positions(FLOAT64) for k in lines
        ]
        if all(
            np.allclose(np.clip(at, 0, k.length - 1), places[k.axis], rtol=0, atol=1e-6)
            for k, at in zip(lines, found, strict=True)
        ):
            flags = {"align_corners": corners, "half_pixel_centers": half}
            return Resize(size=size, method=method, layout=layout, **flags)
    return None
