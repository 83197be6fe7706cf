"""Softmaxes and normalizations."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from benchmarks.layer import Layer, described, random_tensor
from benchmarks.tflite_model import Operator, Tensor
from opsapi import workloads


def _inferred(descriptor: Any, x: Tensor) -> Tensor:
    (info,) = descriptor.infer(described(x))
    return Tensor(np.zeros(info.shape, info.dtype), info.scale, info.zero_point)


def _layer(
    descriptor: Any, x: Tensor, y: Tensor | None, name: str, *options: Any
) -> Layer:
    y = y or _inferred(descriptor, x)
    return Layer(descriptor, [x], [y], Operator(name, [x], [y], *options))


def softmax(x: Tensor, y: Tensor | None = None, beta: float = 1) -> Layer:
    options = "SoftmaxOptions", {"beta": beta}
    return _layer(workloads.Softmax(beta=beta), x, y, "SOFTMAX", *options)


def log_softmax(x: Tensor, y: Tensor | None = None) -> Layer:
    return _layer(workloads.LogSoftmax(), x, y, "LOG_SOFTMAX", "LogSoftmaxOptions")


def l2_norm(x: Tensor, y: Tensor | None = None) -> Layer:
    descriptor = workloads.L2Normalization(eps=1e-12, layout="NHWC")
    return _layer(descriptor, x, y, "L2_NORMALIZATION", "L2NormOptions")


def local_response_norm(
    x: Tensor, radius: int, alpha: float, beta: float, k: float
) -> Layer:
    descriptor = workloads.Normalization(
        size=2 * radius + 1, alpha=alpha, beta=beta, k=k, layout="NHWC"
    )
    fields = {"radius": radius, "alpha": alpha, "beta": beta, "bias": k}
    options = "LocalResponseNormalizationOptions", fields
    return _layer(descriptor, x, replace(x), "LOCAL_RESPONSE_NORMALIZATION", *options)


def _functional(name: str, **options: Any) -> Any:
    def call(x: Any) -> Any:
        from torch.nn import functional

        return getattr(functional, name)(x, **options)

    return call


def _of_rows(x: Tensor) -> Iterator[tuple[str, Layer]]:
    for label, build, in_torch, in_onnx in [
        ("Softmax", softmax, "softmax", "Softmax"),
        ("LogSoftmax", log_softmax, "log_softmax", "LogSoftmax"),
        ("L2Normalization", l2_norm, "normalize", "LpNormalization"),
    ]:
        layer = build(x)  # type: ignore[operator]
        if x.scale is None:
            layer.torch, layer.onnx = _functional(in_torch, dim=-1), (in_onnx, {}, [x])
        yield label, layer


def _of_images(x: Tensor) -> Iterator[tuple[str, Layer]]:
    """``x`` has as many channels as rows and columns, so it serves either layout."""
    fields: dict[str, Any] = {"size": 5, "alpha": 1e-3, "beta": 0.75, "k": 2.0}
    instance, across, within = (
        Layer(descriptor, [x], [x])
        for descriptor in (
            workloads.InstanceNormalization(eps=1e-5, layout="NCHW"),
            workloads.Normalization(**fields, layout="NCHW"),
            workloads.Normalization(**fields, layout="NCHW", region="within"),
        )
    )
    last = local_response_norm(x, 2, 1e-3, 0.75, 2.0)
    if x.scale is None:
        ones = Tensor(np.ones(x.array.shape[1], "f4"), constant=True)
        instance.torch = _functional("instance_norm")
        instance.onnx = "InstanceNormalization", {}, [x, ones, replace(ones)]
        across.torch = _functional("local_response_norm", **fields | {"alpha": 5e-3})
        across.onnx = "LRN", {"size": 5, "alpha": 5e-3, "bias": 2.0}, [x]
    else:
        last.tflite = None
    yield "InstanceNormalization", instance
    yield "Normalization across NCHW", across
    yield "Normalization across NHWC", last
    yield "Normalization within", within


def layers(rng: Any, large: bool) -> Iterator[tuple[str, Layer]]:
    rows, image = ((512, 1000), (2, 64, 64, 64)) if large else ((1, 1001), (1, 8, 8, 8))
    for dtype in ("float32", "int8"):
        for label, layer in (
            *_of_rows(random_tensor(rng, rows, dtype)),
            *_of_images(random_tensor(rng, image, dtype)),
        ):
            yield f"{label} {dtype}", layer
    yield "Softmax int16", softmax(random_tensor(rng, rows, "int16"))
    pixels = (257, 257, 21) if large else (8, 8, 21)
    for dtype in ("float32", "int8"):
        label, layer = next(_of_rows(random_tensor(rng, pixels, dtype)))
        yield f"{label} of 21 classes {dtype}", layer
