"""From pixels, or real values, to an input's own values; and how to say so."""

from __future__ import annotations

from typing import Any

import numpy as np

from opsapi.arrays import Array, checks, is_float, limits
from opsapi.data.slots import Slot
from opsapi.errors import ArgumentError
from opsapi.quant import TensorInfo


def checked_scaling(mean: Any, std: Any) -> tuple[Any, Any]:
    """Return each as a number or a tuple of them; or both as None."""
    if mean is None and std is None:
        return None, None
    if mean is None or std is None:
        raise ArgumentError("mean and std go together: give both")
    means = tuple(checks.finite("mean", value) for value in np.ravel(mean).tolist())
    stds = tuple(checks.finite("std", value) for value in np.ravel(std).tolist())
    if not all(value > 1e-30 for value in stds):
        raise ArgumentError(f"std must be positive but got {std}")
    if all(0 < value < 1 for value in means + stds):
        raise ArgumentError(
            "mean and std apply to pixels from 0 to 255, but these are for pixels from "
            "0 to 1; multiply both by 255"
        )
    return means if np.ndim(mean) else means[0], stds if np.ndim(std) else stds[0]


def pixel_table(mean: Any, std: Any, slot: Slot, channels: int) -> tuple[Array, str]:
    """Tabulate what each pixel of each channel becomes, and say it in words."""
    info, pixels = slot.info, np.broadcast_to(np.arange(256), (channels, 256))
    if mean is None:
        if info.dtype != np.uint8:
            raise ArgumentError(
                f"{slot} needs --mean and --std to take pixels: {_suggestion(info)}"
            )
        return pixels.astype(np.uint8), "pixels as they are"
    mean, std = (np.array(v, np.float32).reshape(-1, 1) for v in (mean, std))
    if not {len(mean), len(std)} <= {1, channels}:
        raise ArgumentError(
            f"mean and std need one value, or one for each of {channels} channel(s)"
        )
    if info.dtype == bool or info.axis is not None:
        raise ArgumentError(f"{slot} cannot take pixels; give it an array")
    real = (pixels.astype(np.float32) - mean) / std
    words = (
        f"(pixel - {_listed(mean)}) / {_listed(std)}, which is from "
        f"{real.min():.4g} to {real.max():.4g}"
    )
    if is_float(info.dtype):
        return real.astype(info.dtype), words
    return info.quantize(real), f"{words}, {quantizing(info, real)}"


def quantizing(info: TensorInfo, real: Array) -> str:
    """Say that values are quantized, and whether some lie well outside the range."""
    words = f"quantized to {info.dtype}"
    if info.axis is not None:
        return words
    (low, high), margin = _range(info), 1.5 * np.max(info.scale or 1)
    if np.any(real < low - margin) or np.any(real > high + margin):
        words += f" and CLIPPED to its range of {low:.4g} to {high:.4g}"
    return words


def _range(info: TensorInfo) -> tuple[float, float]:
    low, high = info.dequantize(np.array(limits(info.dtype), info.dtype))
    return float(low), float(high)


def _suggestion(info: TensorInfo) -> str:
    if info.quantized and info.axis is None:
        low, high = _range(info)
        std = 255 / (high - low)
        return (
            f"its real values run from {low:.4g} to {high:.4g}, which "
            f"--mean {0 - low * std:.4g} --std {std:.4g} would fill"
        )
    return "--mean 0 --std 255 gives 0 to 1, and --mean 127.5 --std 127.5 gives -1 to 1"


def _listed(values: Array) -> str:
    listed = ", ".join(f"{value:g}" for value in values.ravel())
    return listed if len(values) == 1 else f"[{listed}]"
