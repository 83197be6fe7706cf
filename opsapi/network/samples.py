"""Proving that an open leading dimension only counts samples.

Then N samples can run as N single ones: with nothing compiled for each N, and with the
very bits of single runs. Otherwise it may be a length, such as time, and stays open.
"""

from __future__ import annotations

import numpy as np

from opsapi import workloads as w
from opsapi.network.builder import Network
from opsapi.network.graph import Layer, Reinterpret, Tensor

Blocks = tuple[tuple[int, ...], ...]
"""The blocks of space that lie in a tensor's first axis, outside its samples."""

# If these keep the length of the first axis, and do not name it, they keep rows apart.
_BY_ROW = (
    *(w.Activation, w.Prelu, w.Select, w.Comparison, w.LogicalBinary),
    *(w.ElementwiseBinary, w.ElementwiseUnary, w.BatchNormalization),
    *(w.Cast, w.Quantize, w.Dequantize, w.FakeQuantization, Reinterpret),
    *(w.Convolution2d, w.Convolution3d, w.DepthwiseConvolution2d, w.BatchMatMul),
    *(w.TransposeConvolution2d, w.Pooling2d, w.Pooling3d, w.Resize),
    *(w.Softmax, w.LogSoftmax, w.Reduce, w.ArgMinMax, w.TopK, w.Gather),
    *(w.Concat, w.Stack, w.Splitter, w.Slice, w.StridedSlice, w.Pad, w.Tile),
    *(w.Transpose, w.SpaceToDepth, w.DepthToSpace),
)


def keeps_apart(one: Network, many: Network, count: int) -> bool:
    """Tell whether ``many`` does to each of ``count`` samples just what ``one`` does.

    Both are simplified. The answer is no wherever that cannot be shown.
    """

    def scales(single: Tensor, several: Tensor) -> bool:
        shape = single.shape if single.shaped and several.shaped else ()
        return bool(shape) and several.shape == (count * shape[0], *shape[1:])

    if len(one.layers) != len(many.layers):
        return False
    twins = dict(zip(one.inputs, many.inputs, strict=True))
    blocks: dict[Tensor, Blocks] = dict.fromkeys(one.inputs, ())
    for layer, twin in zip(one.layers, many.layers, strict=True):
        if not all(map(scales, layer.outputs, twin.outputs)):
            return False
        after = _blocks_after(layer, blocks)
        if after is None or not _alike(layer, twin, twins):
            return False
        twins.update(zip(layer.outputs, twin.outputs, strict=True))
        blocks.update(dict.fromkeys(layer.outputs, after))
    return (
        all(map(scales, one.inputs, many.inputs))
        and [twins.get(y) for y in one.outputs] == many.outputs
        and not any(blocks[y] for y in one.outputs)
    )


def bakes_in_one(one: Network, many: Network) -> bool:
    """Tell whether ``many`` takes images, and reshapes them as if there were just one.

    Detectors do, with ``(1, -1, 4)``. Reshaping to ``(1, N, ...)`` makes a sequence.
    """

    def merges(layer: Layer, twin: Layer) -> bool:
        if not type(layer.descriptor) is type(twin.descriptor) is w.Reshape:
            return False
        (x,), (y,), (single,) = twin.operands, twin.outputs, layer.outputs
        grown = [n for n, m in zip(single.shape, y.shape, strict=False) if n != m]
        batched = x.shape[:1] != layer.operands[0].shape[:1]
        return batched and y.shape[:1] == (1,) and grown != [1]

    inputs = zip(one.inputs, many.inputs, strict=True)
    images = all(len(x.shape) >= 4 for x, y in inputs if x.shape != y.shape)
    return images and any(map(merges, one.layers, many.layers))


def _alike(layer: Layer, twin: Layer, twins: dict[Tensor, Tensor]) -> bool:
    """Tell whether two layers are one operation, on twins and on equal constants."""
    reshapes = type(layer.descriptor) is type(twin.descriptor) is w.Reshape
    counts = [(len(k.operands), len(k.outputs)) for k in (layer, twin)]
    if not (reshapes or layer.descriptor == twin.descriptor) or counts[0] != counts[1]:
        return False
    return all(
        twins[x] is y
        if x in twins
        else y.decided and np.array_equal(x.network.known(x), y.network.known(y))
        for x, y in zip(layer.operands, twin.operands, strict=True)
    )


def _blocks_after(layer: Layer, blocks: dict[Tensor, Blocks]) -> Blocks | None:
    """Follow samples through a layer, or return None if it may mix them."""
    descriptor, data = layer.descriptor, [x for x in layer.operands if x in blocks]
    if len({(blocks[x], len(x.shape)) for x in data}) != 1:
        return None
    before = blocks[data[0]]
    same_rows = len({t.shape[:1] for t in (*data, *layer.outputs)}) == 1
    match descriptor:
        case w.SpaceToBatchNd():
            return (*before, descriptor.block_shape)
        case w.BatchToSpaceNd():
            return before[:-1] if before[-1:] == (descriptor.block_shape,) else None
        case w.Reshape() | w.FullyConnected():
            return before if same_rows or not before else None
        case w.StridedSlice() if min(descriptor.strides or (1,)) < 0:
            return None
    axis, x = getattr(descriptor, "axis", None), layer.operands[0]
    along_rows = x in blocks and axis in (0, -len(x.shape))
    fits = type(descriptor) in _BY_ROW and same_rows and not along_rows
    return before if fits else None
