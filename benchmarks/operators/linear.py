"""Convolutions and matrix products. Their peers in torch are channels last too."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from benchmarks.layer import Layer, described, random_tensor
from benchmarks.linear_layers import with_tflite
from benchmarks.tflite_model import Tensor
from opsapi import workloads

Shape = tuple[int, ...]


def _convolution(name: str, order: Shape, **options: Any) -> Callable[..., Any]:
    def call(x: Any, weights: Any, bias: Any) -> Any:
        import torch

        function = getattr(torch.nn.functional, name)
        y = function(x.movedim(-1, 1), weights.permute(order), bias, **options)
        return y.movedim(1, -1).contiguous()

    return call


def _cases(large: bool) -> Iterator[tuple[str, Any, Shape, Shape, int, Any]]:
    """Yield a label, a descriptor, two shapes, the weights' channel axis, and torch."""
    side, n = (56, 64) if large else (8, 8)
    image, same = (1, side, side, n), {"layout": "NHWC", "padding": "same"}
    conv: Any = workloads.Convolution2d
    for label, size, fields in [
        ("conv 3x3", 3, {}),
        ("conv 1x1", 1, {}),
        ("conv dilated", 3, {"dilation": 2}),
        ("conv grouped", 3, {"groups": 4}),
    ]:
        peer = _convolution("conv2d", (0, 3, 1, 2), padding="same", **fields)
        weights = (n, size, size, n // fields.get("groups", 1))
        yield label, conv(**same, **fields), image, weights, 0, peer
    conv = workloads.DepthwiseConvolution2d
    peer = _convolution("conv2d", (3, 0, 1, 2), padding=1, groups=n)
    yield "depthwise", conv(**same), image, (1, 3, 3, n), 3, peer
    conv, volume = workloads.Convolution3d, (1, *[side // 4 + 2] * 3, n // 2)
    peer = _convolution("conv3d", (4, 3, 0, 1, 2), padding=1)
    yield "conv3d", conv(**same), volume, (3, 3, 3, n // 2, n // 2), 4, peer
    conv, half = workloads.TransposeConvolution2d, (1, side // 2, side // 2, n)
    peer = _convolution("conv_transpose2d", (3, 0, 1, 2), stride=2)
    yield "transposed", conv(layout="NHWC", stride=2), half, (n, 3, 3, n), 0, peer
    dense = workloads.FullyConnected(), (n // 4, 16 * n), (8 * n, 16 * n), 0
    yield "fully connected", *dense, lambda x, w, b: b.addmm(x, w.T)
    stacks = (4, 2 * n, n), (4, n, 2 * n), 2
    yield "batch matmul", workloads.BatchMatMul(), *stacks, lambda x, y: x @ y


def _layer(
    rng: Any, descriptor: Any, shapes: tuple[Shape, Shape], axis: int, kind: str
) -> Layer:
    dtype = "int8" if kind == "int8" else "float32"
    matmul, channels = isinstance(descriptor, workloads.BatchMatMul), shapes[1][axis]
    x, bias = random_tensor(rng, shapes[0], dtype), rng.normal(0, 100, channels)
    coding: dict[str, Any] = {"zero_point": 0}
    if kind != "float32" and not matmul:
        coding |= {
            "scale": np.float32(rng.uniform(1, 2, channels) / 4096),
            "axis": axis,
        }
    storage, fixed = "float32" if kind == "float32" else "int8", kind == "dynamic"
    inputs = [
        x,
        random_tensor(rng, shapes[1], storage, constant=fixed or not matmul, **coding),
    ]
    if not matmul and kind == "int8":
        inputs.append(Tensor(np.int32(bias), x.scale * inputs[1].scale, 0, 0, True))
    elif not matmul:
        inputs.append(Tensor(np.float32(bias), constant=True))
    shape = descriptor.infer(*map(described, inputs))[0].shape
    return with_tflite(descriptor, inputs, random_tensor(rng, shape, dtype, spread=16))


def layers(rng: Any, large: bool) -> Iterator[tuple[str, Layer]]:
    for label, descriptor, x, weights, axis, in_torch in _cases(large):
        for kind in ("float32", "int8", "dynamic"):
            layer = _layer(rng, descriptor, (x, weights), axis, kind)
            if kind == "float32":
                layer.torch = in_torch
            elif label == "conv3d":
                layer.tflite = None
            if label == "batch matmul" and kind == "float32":
                layer.onnx = "MatMul", {}, layer.operands
            elif label == "fully connected" and kind == "float32":
                layer.onnx = "Gemm", {"transB": 1}, layer.operands
            if kind != "dynamic" or label in ("conv 3x3", "fully connected"):
                yield f"{label} {kind}", layer
    yield (
        "conv 3x3 NCHW float32",
        _channels_first(rng, *((56, 64) if large else (8, 8))),
    )


def _channels_first(rng: Any, side: int, n: int) -> Layer:
    def in_torch(*operands: Any) -> Any:
        import torch

        return torch.conv2d(*operands, padding=1)

    inputs = [
        random_tensor(rng, shape, "float32", constant=position > 0)
        for position, shape in enumerate([(1, n, side, side), (n, n, 3, 3), (n,)])
    ]
    descriptor = workloads.Convolution2d(layout="NCHW", padding="same")
    return Layer(
        descriptor, inputs, torch=in_torch, onnx=("Conv", {"pads": [1] * 4}, inputs)
    )
