"""Operators that move values without changing them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TypeAlias

from opsapi.arrays import Array, Shape, checks, namespace, pad
from opsapi.errors import ArgumentError
from opsapi.ops.common import LAYOUTS, Layout, operator

__all__ = ["space_to_batch_nd"]

Padding: TypeAlias = tuple[tuple[int, int], ...]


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
    blocks, padding = checked_blocks(block_shape, padding, layout)
    shape = space_to_batch_shape(tuple(x.shape), blocks, padding, layout)
    first = 1 if layout == "NHWC" else 2
    last = first + len(blocks)
    widths = [*[(0, 0)] * first, *padding, *[(0, 0)] * (x.ndim - last)]
    split = [n for pair in zip(shape[first:last], blocks, strict=True) for n in pair]
    tiles = pad(x, widths=widths, fill=fill)
    tiles = xp.reshape(tiles, (*x.shape[:first], *split, *x.shape[last:]))
    in_block = range(first + 1, first + len(split), 2)
    others = (axis for axis in range(tiles.ndim) if axis not in in_block)
    return xp.reshape(xp.permute_dims(tiles, (*in_block, *others)), shape)


def checked_blocks(
    block_shape: Sequence[int], padding: Sequence[Sequence[int]] | None, layout: Layout
) -> tuple[Shape, Padding]:
    checks.choice("layout", layout, LAYOUTS)
    blocks = checks.integers("block_shape", block_shape, least=1)
    if not blocks:
        raise ArgumentError("block_shape is empty; give a size for each spatial axis")
    if padding is None:
        return blocks, ((0, 0),) * len(blocks)
    given = checks.sequence("padding", padding, "(before, after) pairs")
    pairs = [checks.integers("a (before, after) pair", p, least=0) for p in given]
    if [len(pair) for pair in pairs] != [2] * len(blocks):
        raise ArgumentError(
            f"padding must be {len(blocks)} (before, after) pairs, one for each block "
            f"size, but got {tuple(pairs)}"
        )
    return blocks, tuple((before, after) for before, after in pairs)


def space_to_batch_shape(
    x: Shape, blocks: Shape, padding: Padding, layout: Layout
) -> Shape:
    if len(x) != len(blocks) + 2:
        raise ArgumentError(
            f"needs rank {len(blocks) + 2} (batch, channels, and an axis for each "
            f"block size) but got shape {x}"
        )
    shape = [x[0] * math.prod(blocks), *x[1:]]
    steps = zip(blocks, padding, strict=True)
    for axis, (block, (before, after)) in enumerate(steps, 1 + (layout == "NCHW")):
        shape[axis], left_over = divmod(before + x[axis] + after, block)
        if left_over:
            raise ArgumentError(
                f"axis {axis} of shape {x} has padded size {before + x[axis] + after}, "
                f"which block {block} does not divide; padding "
                f"{(before, after + block - left_over)} would work"
            )
    return tuple(shape)
