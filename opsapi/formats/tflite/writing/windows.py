"""How the geometry of sliding windows is spelled in an operator's options."""

from __future__ import annotations

from typing import Any

from opsapi.formats.tflite import schema
from opsapi.ops.windowing import Sliding, same_padding

PADDING: dict[str, dict[str, Any]] = {
    name: {"padding": code} for code, name in enumerate(schema.PADDINGS)
}


def named_padding(sliding: Sliding) -> str | None:
    """Return "valid" or "same" if that gives these very windows."""
    slides = sliding.slides
    if all(
        not s.before and s.positions == (s.length - s.reach) // s.stride + 1
        for s in slides
    ):
        return "valid"
    if all(
        s.before == same_padding(s.length, s.reach, s.stride)[0]
        and s.positions == -(-s.length // s.stride)
        for s in slides
    ):
        return "same"
    return None


def widths(sliding: Sliding, *, overhang: bool = False) -> list[tuple[int, int]]:
    """Return the padding of every axis of a tensor with its channels last."""
    spatial = [(s.before, s.after + overhang * s.overhang) for s in sliding.slides]
    return [(0, 0), *spatial, (0, 0)]


def per_axis(pattern: str, values: Any) -> dict[str, Any]:
    """Name a value for each of the depth, if there is one, the height and the width."""
    letters = "dhw"[-len(values) :]
    return {pattern.format(k): n for k, n in zip(letters, values, strict=True)}
