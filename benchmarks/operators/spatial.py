"""Pooling, resizing and reductions. The tests build their layers here too."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from benchmarks.layer import Layer, described, random_tensor
from benchmarks.tflite_model import Operator, Tensor
from opsapi import workloads

ACTIVATIONS = ["none", "relu", "relu_n1_to_1", "relu6"]
REDUCERS = {
    "sum": ("SUM", "ReduceSum", "sum"),
    "mean": ("MEAN", "ReduceMean", "mean"),
    "max": ("REDUCE_MAX", "ReduceMax", "amax"),
    "min": ("REDUCE_MIN", "ReduceMin", "amin"),
    "prod": ("REDUCE_PROD", "ReduceProd", "prod"),
}


def _layer(descriptor: Any, x: Tensor, **quantization: Any) -> tuple[Layer, Tensor]:
    """Give a layer an output, which is quantized as the input unless told otherwise."""
    (info,) = descriptor.infer(described(x))
    y = replace(x, array=np.zeros(info.shape, info.dtype), **quantization)
    return Layer(descriptor, [x], [y]), y


def _constant(values: Any, dtype: str = "int32") -> Tensor:
    return Tensor(np.array(values, dtype), constant=True)


def pooling(x: Tensor, output: Any = (), **fields: Any) -> Layer:
    """Pool in two or three dimensions, with the LiteRT operator if there is one."""
    kind = workloads.Pooling2d if x.array.ndim == 4 else workloads.Pooling3d
    pool: Any = kind(**{"layout": "NHWC"} | fields)
    layer, y = _layer(pool, x, **dict(output))
    if x.array.ndim == 4 and pool.layout == "NHWC" and isinstance(pool.padding, str):
        options = {
            "padding": ["same", "valid"].index(pool.padding),
            "fusedActivationFunction": ACTIVATIONS.index(pool.activation),
            **dict(zip(("filterHeight", "filterWidth"), pool.size, strict=True)),
            **dict(zip(("strideH", "strideW"), pool.stride, strict=True)),
        }
        name = f"{pool.operation.upper()}_POOL_2D"
        layer.tflite = Operator(name, [x], [y], "Pool2DOptions", options)
    return layer


def resizing(x: Tensor, output: Any = (), **fields: Any) -> Layer:
    resize = workloads.Resize(**{"layout": "NHWC"} | fields)
    layer, y = _layer(resize, x, **dict(output))
    if x.array.ndim == 4 and resize.layout == "NHWC":
        name, table = {
            "bilinear": ("RESIZE_BILINEAR", "ResizeBilinearOptions"),
            "nearest": ("RESIZE_NEAREST_NEIGHBOR", "ResizeNearestNeighborOptions"),
        }[resize.method]
        options = {
            "alignCorners": resize.align_corners,
            "halfPixelCenters": resize.half_pixel_centers,
        }
        layer.tflite = Operator(name, [x, _constant(resize.size)], [y], table, options)
    return layer


def reducing(x: Tensor, output: Any = (), **fields: Any) -> Layer:
    reduce = workloads.Reduce(**fields)
    layer, y = _layer(reduce, x, **dict(output))
    name, options = REDUCERS[reduce.operation][0], {"keepDims": reduce.keep_dims}
    inputs = [x, _constant(reduce.axes)]
    layer.tflite = Operator(name, inputs, [y], "ReducerOptions", options)
    return layer


def searching(x: Tensor, **fields: Any) -> Layer:
    search = workloads.ArgMinMax(**fields)
    layer, y = _layer(search, x, scale=None, zero_point=0, axis=None)
    layer.tflite = Operator(
        f"ARG_{search.operation.upper()}",
        [x, _constant(search.axis)],
        [y],
        f"Arg{search.operation.title()}Options",
        {"outputType": {"int32": 2, "int64": 4}[search.output_type]},
    )
    return layer


def _in_torch(name: str, layout: str, **options: Any) -> Any:
    """Call a function of torch.nn.functional, on NHWC as on channels-last memory."""

    def call(x: Any) -> Any:
        return function(x.movedim(-1, 1) if layout == "NHWC" else x, **options)

    from torch.nn import functional

    function = getattr(functional, name)
    return call


def _pools(rng: Any, large: bool, dtype: str) -> Iterator[tuple[str, Layer]]:
    side, channels = (112, 64) if large else (14, 16)
    windows = {
        "max 3x3/2": ("max", 3, 2, "same", (side, side)),
        "max 2x2/2": ("max", 2, 2, "valid", (side, side)),
        "average 3x3/1": ("average", 3, 1, "same", (side // 2, side // 2)),
        "average global": ("average", side // 2, 1, "valid", (side // 2, side // 2)),
        "l2 2x2/2": ("l2", 2, 2, "valid", (side, side)),
        "max 2x2x2/2": ("max", 2, 2, "valid", (8, side // 2, side // 2)),
        "average 2x2x2/2": ("average", 2, 2, "valid", (8, side // 2, side // 2)),
    }
    for label, (operation, size, stride, padding, image) in windows.items():
        for layout in ("NHWC", "NCHW"):
            shape = (1, *image, channels) if layout == "NHWC" else (1, channels, *image)
            x = random_tensor(rng, shape, dtype)
            geometry = {"size": size, "stride": stride, "padding": padding}
            layer = pooling(x, operation=operation, layout=layout, **geometry)
            _add_pooling_peers(layer, x)
            yield f"pool {label} {layout} {dtype}", layer


def _add_pooling_peers(layer: Layer, x: Tensor) -> None:
    pool, real = layer.descriptor, x.scale is None
    if pool.operation == "l2":  # The others' is the root of a sum, not of a mean.
        layer.tflite = layer.tflite if real else None
        return
    same = pool.padding == "same"
    if pool.layout == "NCHW" and (real or pool.operation == "max"):
        attributes = {"kernel_shape": pool.size, "strides": pool.stride}
        attributes["auto_pad"] = "SAME_UPPER" if same else "VALID"
        layer.onnx = (f"{pool.operation.title()}Pool", attributes, [x])
    if real:  # torch pads both sides alike, which is the same work.
        name = f"{'max' if pool.operation == 'max' else 'avg'}_pool{len(pool.size)}d"
        options = {
            "kernel_size": pool.size,
            "stride": pool.stride,
            "padding": int(same),
        }
        layer.torch = _in_torch(name, pool.layout, **options)


def _resizes(rng: Any, large: bool, dtype: str) -> Iterator[tuple[str, Layer]]:
    side, channels = (56, 64) if large else (8, 16)
    for method, mode in (("bilinear", "linear"), ("nearest", "nearest")):
        for ratio in (2, 1.3, 0.5):
            for layout in ("NHWC", "NCHW"):
                image, size = (side, side), (int(side * ratio),) * 2
                first = layout == "NCHW"
                shape = (1, channels, *image) if first else (1, *image, channels)
                x = random_tensor(rng, shape, dtype)
                layer = resizing(
                    x, size=size, method=method, half_pixel_centers=True, layout=layout
                )
                sizes = _constant(layer.outputs[0].array.shape, "int64")
                layer.onnx = ("Resize", {"mode": mode}, [x, None, None, sizes])
                if x.scale is None:
                    kind = method.replace("nearest", "nearest-exact")
                    layer.torch = _in_torch("interpolate", layout, size=size, mode=kind)
                yield f"resize {method} x{ratio} {layout} {dtype}", layer


def _reductions(rng: Any, large: bool, dtype: str) -> Iterator[tuple[str, Layer]]:
    shape = (4, 3136, 64) if large else (1, 49, 64)
    for axis, place in ((1, "middle"), (2, "last")):
        for operation, (_, in_onnx, in_torch) in REDUCERS.items():
            x = random_tensor(rng, shape, dtype)
            layer = reducing(x, operation=operation, axes=(axis,))
            if x.scale is None:
                axes = _constant([axis], "int64")
                layer.onnx = (in_onnx, {"keepdims": 0}, [x, axes])
                layer.torch = lambda t, f=in_torch, k=axis: getattr(t, f)(k)
            yield f"reduce {operation} {place} {dtype}", layer
        for operation in ("min", "max"):
            x = random_tensor(rng, shape, dtype)
            layer = searching(x, operation=operation, axis=axis, output_type="int64")
            layer.onnx = (f"Arg{operation.title()}", {"axis": axis, "keepdims": 0}, [x])
            layer.torch = lambda t, f=operation, k=axis: getattr(t, f"arg{f}")(k)
            yield f"arg{operation} {place} {dtype}", layer


def layers(rng: Any, large: bool) -> Iterator[tuple[str, Layer]]:
    for family in (_pools, _resizes, _reductions):
        for dtype in ("float32", "int8"):
            yield from family(rng, large, dtype)
