"""The geometry of sliding windows, which convolutions and pooling share."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

from opsapi import limits
from opsapi.arrays import Array, Shape, checks, filled, pad, windows
from opsapi.errors import ArgumentError
from opsapi.ops.common import LAYOUTS, Layout
from opsapi.ops.filling import checked_pairs

PerAxis: TypeAlias = int | Sequence[int]
Padding: TypeAlias = Literal["same", "valid"] | Sequence[Sequence[int]]
Rounding: TypeAlias = Literal["floor", "ceiling"]
ROUNDINGS = ("floor", "ceiling")
_MOST_PADDED = 64
"""By how many times padding may enlarge a large tensor."""


def per_axis(name: str, value: PerAxis, count: int) -> Shape:
    """Return a positive integer for each spatial axis, given one for all or each."""
    if not isinstance(value, Sequence) and not getattr(value, "ndim", 0):
        return (checks.integer(name, value, least=1),) * count
    values = checks.integers(name, value, least=1)
    if len(values) != count:
        raise ArgumentError(
            f"{name} must be one integer, or {count}, one for each spatial axis, but "
            f"got {values}"
        )
    return values


def checked_padding(padding: Padding, count: int) -> Padding:
    """Return "same", "valid", or a ``(before, after)`` tuple for each spatial axis."""
    if isinstance(padding, str) and padding in ("same", "valid"):
        return padding
    wanted = f"'same', 'valid' or {count} (before, after) pairs"
    return checked_pairs("padding", padding, count, wanted=wanted)


def spatial_axes(shape: Shape, count: int, layout: Layout) -> range:
    """Return the spatial axes of a tensor that should have ``count`` of them."""
    checks.choice("layout", layout, LAYOUTS)
    if len(shape) != count + 2:
        raise ArgumentError(
            f"needs rank {count + 2} (batch, channels and {count} spatial axes) but "
            f"got shape {shape}"
        )
    first = 1 if layout == "NHWC" else 2
    return range(first, first + count)


def same_padding(length: int, reach: int, stride: int) -> tuple[int, int]:
    """Return the least padding that gives ``ceil(length / stride)`` windows.

    An odd cell goes after the input, as in LiteRT.
    """
    needed = max((-(-length // stride) - 1) * stride + reach - length, 0)
    return needed // 2, needed - needed // 2


class Slide(NamedTuple):
    """How a window of ``size`` cells moves along one axis of ``length`` cells."""

    axis: int
    length: int
    size: int
    stride: int
    dilation: int
    before: int
    after: int
    positions: int

    @property
    def reach(self) -> int:
        """The cells that a window spans, with the gaps that dilation leaves."""
        return (self.size - 1) * self.dilation + 1

    @property
    def overhang(self) -> int:
        """The cells by which the last window passes the padding, when rounding up."""
        end = (self.positions - 1) * self.stride + self.reach
        return max(end - self.before - self.length - self.after, 0)


@dataclass(frozen=True)
class Sliding:
    """Windows over the spatial axes of a tensor of shape ``source``."""

    source: Shape
    slides: tuple[Slide, ...]

    @classmethod
    def over(
        cls,
        shape: Shape,
        *,
        size: Shape,
        stride: PerAxis = 1,
        dilation: PerAxis = 1,
        padding: Padding = "valid",
        layout: Layout,
        rounding: Rounding = "floor",
    ) -> Sliding:
        """Check the parameters, and resolve the padding and the output's size.

        ``size`` has an entry for each spatial axis. Rounding up adds a last, partial
        window, unless that would start in the padding after the input.
        """
        shape, count = tuple(shape), len(size)
        checks.choice("rounding", rounding, ROUNDINGS)
        padding = checked_padding(padding, count)
        parameters = zip(
            spatial_axes(shape, count, layout),
            per_axis("the window's lengths", size, count),
            per_axis("stride", stride, count),
            per_axis("dilation", dilation, count),
            [padding] * count if isinstance(padding, str) else padding,
            strict=True,
        )
        slides = tuple(_slide(shape, *each, rounding) for each in parameters)
        _check_padded(shape, slides)
        return cls(shape, slides)

    @property
    def shape(self) -> Shape:
        """The source's shape, with the number of windows along each spatial axis."""
        positions = {slide.axis: slide.positions for slide in self.slides}
        return tuple(positions.get(axis, n) for axis, n in enumerate(self.source))

    @property
    def taps(self) -> tuple[int, ...]:
        """The axes of `take`'s result that run over the cells of one window."""
        rank = len(self.source)
        return tuple(range(rank, rank + len(self.slides)))

    @property
    def work(self) -> int:
        """The cells of all windows."""
        return math.prod(self.shape) * math.prod(slide.size for slide in self.slides)

    def passes(self) -> list[Sliding]:
        """Return itself or, where windows overlap widely, a sliding along each axis.

        Summing each in turn then gives the same sums, with much less work.
        """
        passes, source = [], self.source
        for slide in self.slides:
            passes.append(Sliding(source, (slide,)))
            source = passes[-1].shape
        return passes if 2 * sum(each.work for each in passes) < self.work else [self]

    def take(self, x: Array, /, *, fill: float = 0) -> Array:
        """Return the windows: ``shape``, then a new axis for each spatial axis.

        Cells outside ``x`` hold ``fill``.
        """
        if 0 in self.shape or 0 in self.source:
            sizes = (slide.size for slide in self.slides)
            return filled((*self.shape, *sizes), fill, like=x)
        widths = [(0, 0)] * x.ndim
        for slide in self.slides:
            widths[slide.axis] = (slide.before, slide.after + slide.overhang)
        x = pad(x, widths=widths, fill=fill)
        for slide in self.slides:
            x = windows(x, axis=slide.axis, size=slide.reach, step=slide.stride)
            x = x[..., :: slide.dilation]
        return x


def _check_padded(shape: Shape, slides: Sequence[Slide]) -> None:
    """Refuse vast padding, which a vast stride would hide from the output's size."""
    added = {s.axis: s.before + s.after + s.overhang for s in slides}
    padded = tuple(n + added.get(axis, 0) for axis, n in enumerate(shape))
    most = max(limits.FREE_VALUES, _MOST_PADDED * limits.extent(shape))
    if limits.extent(padded) > most:
        excess = limits.over("FREE_VALUES", most)
        raise ArgumentError(f"padding takes shape {shape} to {padded}, {excess}")


def _slide(
    shape: Shape,
    axis: int,
    size: int,
    stride: int,
    dilation: int,
    padding: str | Sequence[int],
    rounding: Rounding,
) -> Slide:
    length, reach = shape[axis], (size - 1) * dilation + 1
    if isinstance(padding, str):
        padding = same_padding(length, reach, stride) if padding == "same" else (0, 0)
    before, after = padding
    room = before + length + after - reach
    positions = room // stride + 1
    if rounding == "ceiling" and room % stride and positions * stride < before + length:
        positions += 1
    if positions < 1 and length:
        raise ArgumentError(
            f"a window that spans {reach} cells does not fit axis {axis} of shape "
            f"{shape}, which has {room + reach} with its padding; pad it by {-room} "
            "more, or use a smaller window"
        )
    return Slide(axis, length, size, stride, dilation, before, after, max(positions, 0))
