"""The transposed convolution, computed without inserting zeros.

Along an axis, input ``i`` and tap ``k`` meet at position ``i * stride + k``. So
position ``q * stride + phase`` sums ``x[q - t] * weights[t * stride + phase]`` over
``t``: each phase is a plain convolution with every ``stride``-th tap, and the phases
interleave.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from opsapi.arrays import Array, DType, Shape, namespace, pad
from opsapi.errors import ArgumentError
from opsapi.ops.common import Layout, channel_axis, operator
from opsapi.ops.convolution import resolved_layout
from opsapi.ops.products import (
    biased,
    result_type,
    sum_of_products,
    weight_order,
    weight_sizes,
)
from opsapi.ops.windowing import (
    Padding,
    PerAxis,
    Slide,
    Sliding,
    checked_padding,
    per_axis,
    spatial_axes,
)

__all__ = ["transpose_conv2d"]


@operator
def transpose_conv2d(
    x: Array,
    weights: Array,
    /,
    bias: Array | None = None,
    *,
    stride: PerAxis = 1,
    padding: Padding = "valid",
    output_size: Sequence[int] | None = None,
    layout: Layout,
    weight_layout: str | None = None,
    dtype: Any = None,
) -> Array:
    """Spread each pixel over a window of the output: the adjoint of `conv2d`.

    ``x[n, h, w, c] * weights[o, i, j, c]`` is added at ``(n, h * sh + i, w * sw + j,
    o)``, and ``padding`` is cut off the result. An axis of ``n`` cells becomes
    ``(n - 1) * stride + size`` less its padding, or ``n * stride`` for "same".
    ``output_size`` picks another height and width that `conv2d` maps to those of ``x``.

    "NHWC" has "OHWI" weights, as in LiteRT. "NCHW" needs a ``weight_layout``: torch has
    "IOHW", Arm NN "OIHW". Types are as in `conv2d`.
    """
    xp, dtype = namespace(x, weights), result_type(x, weights, bias, dtype)
    order = transposed_layout(layout, weight_layout)
    forward = adjoint_windows(
        tuple(x.shape),
        tuple(weights.shape),
        stride,
        padding,
        output_size,
        layout,
        order,
    )
    axis, slides = channel_axis(tuple(x.shape), layout), forward.slides
    filters = xp.permute_dims(weights, weight_order(order, "OHWI"))
    patches = _patches(xp.moveaxis(x, axis, -1), slides)
    phases = _phases(patches, _phased(filters, slides), slides, dtype)
    batch, rows, row_phases, columns, column_phases, channels = phases.shape
    y = xp.reshape(
        phases, (batch, rows * row_phases, columns * column_phases, channels)
    )
    cut = (slice(s.before % s.stride, s.before % s.stride + s.length) for s in slides)
    return xp.moveaxis(biased(y[(slice(None), *cut, ...)], bias, -1, dtype), -1, axis)


def transposed_layout(layout: Layout, weight_layout: str | None) -> str:
    return resolved_layout(layout, weight_layout, "OHWI", "IOHW", "OIHW")


def adjoint_windows(
    x: Shape,
    weights: Shape,
    stride: PerAxis,
    padding: Padding,
    output_size: Sequence[int] | None,
    layout: Layout,
    weight_layout: str,
) -> Sliding:
    """Return the windows of the convolution from the result back to ``x``."""
    outputs, *size, inputs = weight_sizes(weights, weight_layout, "OHWI")
    given = tuple(x[axis] for axis in spatial_axes(x, 2, layout))
    channels = x[channel_axis(x, layout)]
    if channels != inputs:
        raise ArgumentError(
            f"weights of shape {weights} ({weight_layout}) take {inputs} channels, but "
            f"the {layout} shape {x} has {channels}"
        )
    strides, padding = per_axis("stride", stride, 2), checked_padding(padding, 2)
    sides = [padding] * 2 if isinstance(padding, str) else padding
    wanted = (
        (None, None) if output_size is None else per_axis("output_size", output_size, 2)
    )
    lengths = tuple(map(_length, given, size, strides, sides, wanted))
    shape = (x[0], *lengths, outputs) if layout == "NHWC" else (x[0], outputs, *lengths)
    return Sliding.over(
        shape, size=tuple(size), stride=strides, padding=padding, layout=layout
    )


def _length(
    cells: int, size: int, stride: int, padding: str | Sequence[int], wanted: int | None
) -> int:
    if padding == "same":
        usual, least = cells * stride, (cells - 1) * stride + 1
    else:
        cut = 0 if isinstance(padding, str) else sum(padding)
        usual = least = (cells - 1) * stride + size - cut
    if not cells and wanted is None:
        return 0
    length = usual if wanted is None else wanted
    if length < 1:
        raise ArgumentError(
            f"padding {padding} leaves nothing of an axis of {usual + cut} cells"
        )
    if not least <= length < least + stride:
        raise ArgumentError(
            f"an axis of {cells} cells can become {least} to {least + stride - 1} "
            f"cells, but output_size asks for {length}"
        )
    return length


def _taps(slide: Slide) -> int:
    """Return the most taps that one phase has."""
    return -(-slide.size // slide.stride)


def _patches(x: Array, slides: Sequence[Slide]) -> Array:
    """Return, from NHWC, axes (batch, row, 1, column, 1, 1, tap, tap, channel)."""
    spans = [
        slice(s.before // s.stride, -(-(s.before + s.length) // s.stride))
        for s in slides
    ]
    padding = [
        (_taps(slide) - 1, max(span.stop - slide.positions, 0))
        for slide, span in zip(slides, spans, strict=True)
    ]
    size = tuple(map(_taps, slides))
    patches = Sliding.over(x.shape, size=size, padding=padding, layout="NHWC").take(x)
    patches = namespace(x).moveaxis(patches, 3, -1)
    return patches[:, spans[0], None, spans[1], None, None, ...]


def _phased(filters: Array, slides: Sequence[Slide]) -> Array:
    """Return, from OHWI, axes (1, 1, phase, 1, phase, output, tap, tap, channel)."""
    xp, (outputs, *_, inputs) = namespace(filters), filters.shape
    widths = [(0, 0), *((0, -s.size % s.stride) for s in slides), (0, 0)]
    split = [n for slide in slides for n in (_taps(slide), slide.stride)]
    filters = xp.reshape(pad(filters, widths=widths), (outputs, *split, inputs))
    filters = xp.permute_dims(xp.flip(filters, axis=(1, 3)), (2, 4, 0, 1, 3, 5))
    return filters[None, None, :, None, ...]


def _phases(
    patches: Array, filters: Array, slides: Sequence[Slide], dtype: DType
) -> Array:
    """Take the dot product. Phases that have a tap less get one of their own."""
    if not slides:
        return sum_of_products(patches, filters, (6, 7, 8), dtype)
    *outer, slide = slides
    full = slide.size % slide.stride
    if not full:
        return _phases(patches, filters, outer, dtype)
    phase_axis, tap_axis = 2 * len(slides), 5 + len(slides)
    long, short = (
        filters[(*[slice(None)] * phase_axis, part, ...)]
        for part in (slice(full), slice(full, None))
    )
    fewer = (
        *[slice(None)] * tap_axis,
        slice(1, None) if _taps(slide) > 1 else slice(0),
        ...,
    )
    parts = [
        _phases(patches, long, outer, dtype),
        _phases(patches[fewer], short[fewer], outer, dtype),
    ]
    return namespace(patches).concat(parts, axis=phase_axis)
