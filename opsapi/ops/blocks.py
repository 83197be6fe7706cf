"""Operators that trade blocks of space for batch or channels."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Literal, TypeAlias

from opsapi.arrays import Array, Shape, checks, namespace, pad
from opsapi.errors import ArgumentError
from opsapi.ops.common import LAYOUTS, Layout, operator
from opsapi.ops.filling import Padding, checked_pairs, held
from opsapi.ops.slicing import span
from opsapi.ops.windowing import spatial_axes

__all__ = ["batch_to_space_nd", "depth_to_space", "space_to_batch_nd", "space_to_depth"]

Order: TypeAlias = Literal["DCR", "CRD"]


@operator
def space_to_batch_nd(
    x: Array,
    /,
    *,
    block_shape: Sequence[int],
    padding: Sequence[Sequence[int]] | None = None,
    layout: Layout,
    fill: float = 0,
) -> Array:
    """Pad the spatial axes with ``fill``, and move block positions into the batch.

    ``block_shape`` has a size, and ``padding`` a ``(before, after)`` pair, for each
    spatial axis. With blocks of ``(bh, bw)`` and a batch of ``N``, output
    ``(i * bw + j) * N + n`` holds at ``(h, w)`` what padded input ``n`` holds at
    ``(h * bh + i, w * bw + j)``.
    """
    xp = namespace(x)
    blocks, padding = checked_blocks(block_shape, "padding", padding, layout)
    first = spatial_axes(tuple(x.shape), len(blocks), layout).start
    last = first + len(blocks)
    shape = _batched_shape(tuple(x.shape), blocks, padding, first)
    widths = [*[(0, 0)] * first, *padding, *[(0, 0)] * (x.ndim - last)]
    split = [n for pair in zip(shape[first:last], blocks, strict=True) for n in pair]
    tiles = pad(x, widths=widths, fill=held(fill, x))
    tiles = xp.reshape(tiles, (*x.shape[:first], *split, *x.shape[last:]))
    in_block = tuple(range(first + 1, first + len(split), 2))
    return xp.reshape(xp.moveaxis(tiles, in_block, tuple(range(len(blocks)))), shape)


@operator
def batch_to_space_nd(
    x: Array,
    /,
    *,
    block_shape: Sequence[int],
    crops: Sequence[Sequence[int]] | None = None,
    layout: Layout,
) -> Array:
    """Undo `space_to_batch_nd`: spread the batch over blocks, and cut off ``crops``.

    ``crops`` has a ``(before, after)`` pair for each spatial axis.
    """
    xp, shape = namespace(x), tuple(x.shape)
    blocks, crops = checked_blocks(block_shape, "crops", crops, layout)
    first = spatial_axes(shape, len(blocks), layout).start
    last = first + len(blocks)
    batch, left_over = divmod(shape[0], math.prod(blocks))
    if left_over:
        raise ArgumentError(
            f"the batch must be a multiple of {math.prod(blocks)}, the size of a "
            f"block, but got shape {shape}"
        )
    tiles = xp.reshape(x, (*blocks, batch, *shape[1:]))
    in_block = tuple(range(first + 1, first + 2 * len(blocks), 2))
    tiles = xp.moveaxis(tiles, tuple(range(len(blocks))), in_block)
    grown = [n * block for n, block in zip(shape[first:last], blocks, strict=True)]
    y = xp.reshape(tiles, (batch, *shape[1:first], *grown, *shape[last:]))
    for axis, (n, (before, after)) in enumerate(zip(grown, crops, strict=True), first):
        if before + after > n:
            raise ArgumentError(
                f"axis {axis} of shape {shape} grows to {n}, so its crops may add up "
                f"to at most that, but got {(before, after)}"
            )
        y = span(y, axis, range(before, n - after))
    return y


@operator
def space_to_depth(
    x: Array, /, *, block: int, layout: Layout, order: Order = "DCR"
) -> Array:
    """Move each ``block`` x ``block`` tile of an image into the channels.

    With ``"DCR"``, as in Arm NN, LiteRT and ONNX, output channels are ordered by tile
    row, tile column, then input channel. With ``"CRD"``, as in torch's
    ``pixel_unshuffle``, the input channel comes first.
    """
    block = checked_block(block, layout, order)
    batch, height, width, channels = _image(x, layout)
    if height % block or width % block:
        raise ArgumentError(
            f"block {block} cannot tile a {height}x{width} image; pad it to "
            f"{height + -height % block}x{width + -width % block}"
        )
    sizes = {"N": batch, "H": height // block, "W": width // block, "C": channels}
    fine, coarse = _groupings(layout, order)
    return _regrouped(x, sizes | {"h": block, "w": block}, fine, coarse)


@operator
def depth_to_space(
    x: Array, /, *, block: int, layout: Layout, order: Order = "DCR"
) -> Array:
    """Undo `space_to_depth`. With ``"CRD"`` this is torch's ``pixel_shuffle``."""
    block = checked_block(block, layout, order)
    batch, height, width, depth = _image(x, layout)
    if depth % block**2:
        raise ArgumentError(
            f"block {block} needs a multiple of {block**2} channels but got {depth}"
        )
    sizes = {"N": batch, "H": height, "W": width, "C": depth // block**2}
    fine, coarse = _groupings(layout, order)
    return _regrouped(x, sizes | {"h": block, "w": block}, coarse, fine)


def checked_blocks(
    block_shape: Sequence[int],
    name: str,
    margins: Sequence[Sequence[int]] | None,
    layout: Layout,
) -> tuple[Shape, Padding]:
    checks.choice("layout", layout, LAYOUTS)
    blocks = checks.integers("block_shape", block_shape, least=1)
    if not blocks:
        raise ArgumentError("block_shape is empty; give a size for each spatial axis")
    if margins is None:
        return blocks, ((0, 0),) * len(blocks)
    wanted = f"{len(blocks)} (before, after) pairs, one for each block size,"
    return blocks, checked_pairs(name, margins, len(blocks), wanted=wanted)


def checked_block(block: int, layout: Layout, order: Order) -> int:
    checks.choice("layout", layout, LAYOUTS)
    checks.choice("order", order, ("DCR", "CRD"))
    return checks.integer("block", block, least=1)


def _batched_shape(x: Shape, blocks: Shape, padding: Padding, first: int) -> Shape:
    shape = [x[0] * math.prod(blocks), *x[1:]]
    steps = zip(blocks, padding, strict=True)
    for axis, (block, (before, after)) in enumerate(steps, first):
        shape[axis], left_over = divmod(before + x[axis] + after, block)
        if left_over:
            raise ArgumentError(
                f"axis {axis} of shape {x} has padded size {before + x[axis] + after}, "
                f"which block {block} does not divide; padding "
                f"{(before, after + block - left_over)} would work"
            )
    return tuple(shape)


def _image(x: Array, layout: Layout) -> Shape:
    """Return the batch, height, width and channels."""
    if x.ndim != 4:
        raise ArgumentError(
            f"needs an {layout} image, of rank 4, but got shape {tuple(x.shape)}"
        )
    return tuple(x.shape[layout.index(axis)] for axis in "NHWC")


def _groupings(layout: Layout, order: Order) -> tuple[list[str], list[str]]:
    """Spell an image's axes with its tiles, ``h`` by ``w``, in space and in depth."""
    in_space = {"H": "Hh", "W": "Ww"}
    in_depth = {"C": "hwC" if order == "DCR" else "Chw"}
    return [in_space.get(a, a) for a in layout], [in_depth.get(a, a) for a in layout]


def _regrouped(
    x: Array, sizes: dict[str, int], source: list[str], target: list[str]
) -> Array:
    """Rearrange axes that are each spelled as a product of named factors."""
    xp, factors = namespace(x), "".join(source)
    tiles = xp.reshape(x, tuple(sizes[name] for name in factors))
    tiles = xp.permute_dims(tiles, tuple(map(factors.index, "".join(target))))
    return xp.reshape(tiles, tuple(math.prod(sizes[n] for n in a) for a in target))
