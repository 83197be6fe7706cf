"""Rearranging, slicing, padding and indexing."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from benchmarks.layer import Layer, described, random_tensor
from benchmarks.tflite_model import Operator, Tensor
from opsapi import workloads as w


def layer_of(descriptor: Any, *inputs: Tensor, **peers: Any) -> Layer:
    """Make a layer, with its LiteRT form, whose outputs are coded as its values are."""
    values = inputs[isinstance(descriptor, w.ScatterNd)] if inputs else Tensor(None)
    if isinstance(descriptor, w.Shape | w.Rank):
        values = Tensor(None)
    outputs = [
        replace(values, array=np.zeros(y.shape, y.dtype), constant=False)
        for y in descriptor.infer(*map(described, inputs))
    ]
    tflite = _in_tflite(descriptor, inputs, outputs)
    return Layer(descriptor, inputs, outputs, tflite, **peers)


def _fixed(values: Any, dtype: Any = "int32") -> Tensor:
    return Tensor(np.array(values, dtype), constant=True)


def _in_tflite(d: Any, xs: Sequence[Tensor], ys: Sequence[Tensor]) -> Operator | None:
    def op(name: str, *fixed: Any, **fields: Any) -> Operator:
        options = name.title().replace("_", "") + "Options" if fields else ""
        inputs = [*xs, *map(_fixed, fixed)]
        return Operator(name, inputs, ys, options, fields)

    match d:
        case w.Reshape():
            return op("RESHAPE", d.shape)
        case w.Transpose():
            return op("TRANSPOSE", d.axes)
        case w.ReverseV2():
            return op("REVERSE_V2", d.axes)
        case w.Tile():
            return op("TILE", d.multiples)
        case w.BroadcastTo():
            return replace(op("BROADCAST_TO", d.shape), version=2)
        case w.Concat():
            return op("CONCATENATION", axis=d.axis)
        case w.Stack():
            return op("PACK", axis=d.axis, valuesCount=len(xs))
        case w.Splitter(sizes=None):
            split = op("SPLIT", numSplits=d.parts)
            return replace(split, inputs=[_fixed(d.axis), *xs])
        case w.Splitter():
            return op("SPLIT_V", d.sizes, d.axis, numSplits=len(ys))
        case w.Pad(mode="constant", value=0):
            return op("PAD", d.padding)
        case w.Pad(mode="constant"):
            code = d.value / (xs[0].scale or 1) + xs[0].zero_point
            code = np.array([round(code) if xs[0].scale else code], xs[0].array.dtype)
            value = replace(xs[0], array=code, constant=True)
            return Operator("PADV2", [*xs, _fixed(d.padding), value], ys)
        case w.Pad():
            return op("MIRROR_PAD", d.padding, mode=int(d.mode == "symmetric"))
        case w.Slice():
            return op("SLICE", d.begin, d.size)
        case w.StridedSlice():
            masks = {
                name[0] + name.title().replace("_", "")[1:]: mask
                for name, mask in asdict(d).items()
                if name.endswith("_mask")
            }
            return op("STRIDED_SLICE", d.begin, d.end, d.strides, **masks)
        case w.SpaceToBatchNd():
            return op("SPACE_TO_BATCH_ND", d.block_shape, d.padding)
        case w.BatchToSpaceNd():
            return op("BATCH_TO_SPACE_ND", d.block_shape, d.crops)
        case w.SpaceToDepth(layout="NHWC"):
            return op("SPACE_TO_DEPTH", blockSize=d.block)
        case w.DepthToSpace(layout="NHWC"):
            return op("DEPTH_TO_SPACE", blockSize=d.block)
        case w.Gather():
            return op("GATHER", axis=d.axis, batchDims=d.batch_dims)
        case w.GatherNd():
            return op("GATHER_ND")
        case w.ScatterNd(function="add", shape=tuple()):
            return op("SCATTER_ND", d.shape)
        case w.Shape():
            return op("SHAPE", outType=2)  # INT32
        case w.Rank():
            return op("RANK")
    return None


def _onnx(name: str, inputs: Sequence[Tensor], *fixed: Any, **attributes: Any) -> Any:
    return name, attributes, [*inputs, *(_fixed(values, "int64") for values in fixed)]


def _copied(y: Any) -> Any:
    return y.new_empty(y.shape).copy_(y)


def _rearrangements(x: Tensor, other: Tensor) -> Iterator[tuple[str, Layer]]:
    import torch
    from torch.nn import functional

    shape = n, height, width, channels = x.array.shape
    for label, descriptor, function, onnx in [
        (
            "reshape",
            w.Reshape(shape=(-1, channels)),
            lambda x: _copied(x.reshape(-1, channels)),
            _onnx("Reshape", [x], (-1, channels)),
        ),
        *(
            (
                f"transpose {''.join(map(str, axes))}",
                w.Transpose(axes=axes),
                lambda x, axes=axes: _copied(x.permute(axes)),
                _onnx("Transpose", [x], perm=axes),
            )
            for axes in [(0, 3, 1, 2), (0, 2, 1, 3)]
        ),
        ("reverse rows", w.ReverseV2(axes=(1,)), lambda x: x.flip(1), None),
        ("reverse channels", w.ReverseV2(axes=(3,)), lambda x: x.flip(3), None),
        (
            "tile",
            w.Tile(multiples=(1, 2, 1, 2)),
            lambda x: x.repeat(1, 2, 1, 2),
            _onnx("Tile", [x], (1, 2, 1, 2)),
        ),
        (
            "broadcast_to",
            w.BroadcastTo(shape=(4, *shape[1:])),
            lambda x: _copied(x.expand(4, -1, -1, -1)),
            _onnx("Expand", [x], (4, *shape[1:])),
        ),
        (
            "channel_shuffle",
            w.ChannelShuffle(groups=2, axis=3),
            lambda x: functional.channel_shuffle(x.permute(0, 3, 1, 2), 2),
            None,
        ),
        (
            "split",
            w.Splitter(axis=3, parts=2),
            lambda x: torch.split_copy(x, channels // 2, 3),
            _onnx("Split", [x], axis=3, num_outputs=2),
        ),
        (
            "slice",
            w.Slice(begin=(0, 1, 2, 0), size=(-1,) * 4),
            lambda x: _copied(x[:, 1:, 2:]),
            _onnx("Slice", [x], (0, 1, 2, 0), shape),
        ),
        (
            "strided_slice",
            w.StridedSlice(begin=(0, 1, 0, 0), end=shape, strides=(1, 2, 2, 1)),
            lambda x: _copied(x[:, 1::2, ::2]),
            _onnx("Slice", [x], (0, 1, 0, 0), shape, range(4), (1, 2, 2, 1)),
        ),
        (
            "space_to_batch",
            w.SpaceToBatchNd(block_shape=(2, 2), padding=[(1, 1)] * 2, layout="NHWC"),
            None,
            None,
        ),
        ("space_to_depth", w.SpaceToDepth(block=2, layout="NHWC"), None, None),
        ("depth_to_space", w.DepthToSpace(block=2, layout="NHWC"), None, None),
        (
            "pixel_shuffle",
            w.DepthToSpace(block=2, layout="NCHW", order="CRD"),
            lambda x: functional.pixel_shuffle(x, 2),
            _onnx("DepthToSpace", [x], blocksize=2, mode="CRD")
            if x.scale is None
            else None,
        ),
        ("shape", w.Shape(), None, None),
        ("rank", w.Rank(), None, None),
    ]:
        yield label, layer_of(descriptor, x, torch=function, onnx=onnx)
    batch = replace(x, array=x.array.reshape(4 * n, height // 2, width // 2, channels))
    blocks = w.BatchToSpaceNd(block_shape=(2, 2), crops=[(1, 1)] * 2, layout="NHWC")
    yield "batch_to_space", layer_of(blocks, batch)
    onnx = _onnx("Concat", [x, other], axis=3)
    peers = {"torch": lambda *xs: torch.cat(xs, 3), "onnx": onnx}
    yield "concat", layer_of(w.Concat(axis=3), x, other, **peers)
    for axis in (1, 4):
        peers = {"torch": lambda *xs, axis=axis: torch.stack(xs, axis)}
        yield f"stack axis {axis}", layer_of(w.Stack(axis=axis), x, other, **peers)


def _fillings(x: Tensor) -> Iterator[tuple[str, Layer]]:
    import torch
    from torch.nn import functional

    widths, shape = ((0, 0), (1, 1), (1, 1), (0, 0)), x.array.shape
    zero = _fixed(x.zero_point, x.array.dtype)
    operands = [x, _fixed(np.transpose(widths).ravel(), "int64"), zero]
    peers = {
        "torch": lambda t: functional.pad(t, (0, 0, 1, 1, 1, 1), value=x.zero_point),
        "onnx": ("Pad", {}, operands),
    }
    yield "pad constant", layer_of(w.Pad(padding=widths), x, **peers)
    mirror = w.Pad(padding=widths, mode="reflect")
    onnx = ("Pad", {"mode": "reflect"}, operands)
    yield "pad reflect", layer_of(mirror, x, onnx=onnx)
    yield "pad symmetric", layer_of(replace(mirror, mode="symmetric"), x)
    dtype = getattr(torch, x.array.dtype.name)
    fill = w.Fill(shape=shape, value=1)
    yield "fill", Layer(fill, [], [x], torch=lambda: torch.full(shape, 1, dtype=dtype))


def _indexings(rng: Any, x: Tensor) -> Iterator[tuple[str, Layer]]:
    table = replace(x, array=x.array.reshape(-1, x.array.shape[-1]))
    rows, columns = table.array.shape
    for axis, length in enumerate((rows, columns)):
        picks = Tensor(rng.integers(0, length, length))
        peers = {
            "torch": lambda x, i, axis=axis: x.index_select(axis, i),
            "onnx": _onnx("Gather", [table, picks], axis=axis),
        }
        yield (
            f"gather axis {axis}",
            layer_of(w.Gather(axis=axis), table, picks, **peers),
        )
    picks = Tensor(rng.integers(0, columns, (rows, columns)))
    peers = {
        "torch": lambda x, i: x.gather(1, i),
        "onnx": _onnx("GatherElements", [table, picks], axis=1),
    }
    batched = w.Gather(axis=1, batch_dims=1)
    yield "gather batched", layer_of(batched, table, picks, **peers)
    points = Tensor(rng.integers(0, x.array.shape[:3], (rows // 4, 3)))
    onnx = _onnx("GatherND", [x, points])
    yield "gather_nd", layer_of(w.GatherNd(), x, points, onnx=onnx)
    updates = replace(table, array=table.array[: rows // 4].copy())
    for function in ("update", "add", "sub", "mul", "max", "min"):
        # ONNX has no subtraction, and its sums and products are of codes.
        has = function in ("update", "max", "min") or (
            not x.scale and function != "sub"
        )
        reduction = function.replace("update", "none")
        onnx = _onnx("ScatterND", [x, points, updates], reduction=reduction)
        inputs, peers = (points, updates, x), {"onnx": onnx if has else None}
        layer = layer_of(w.ScatterNd(function=function), *inputs, **peers)
        yield f"scatter_nd {function}", layer
    onto_zeros = w.ScatterNd(function="add", shape=x.array.shape)
    inputs = Tensor(points.array.astype("int32")), replace(updates, zero_point=0)
    yield "scatter_nd onto zeros", layer_of(onto_zeros, *inputs)


def layers(rng: Any, large: bool) -> Iterator[tuple[str, Layer]]:
    shape = (1, 112, 112, 64) if large else (1, 8, 8, 16)
    for dtype in ("float32", "int8"):
        x = random_tensor(rng, shape, dtype)
        other = replace(x, array=rng.permutation(x.array, axis=1))
        for label, layer in (
            *_rearrangements(x, other),
            *_fillings(x),
            *_indexings(rng, x),
        ):
            yield f"{label} {dtype}", layer
