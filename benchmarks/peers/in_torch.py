"""The cases in eager torch, with its quantized kernels where it has them."""

import warnings
from collections.abc import Callable, Iterator
from functools import partial, reduce
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from benchmarks.cases import EPS, Case
from benchmarks.layer import Layer
from opsapi import TensorInfo

warnings.filterwarnings("ignore", message=".*quantized tensor creation.*")
QUANTIZED = {"int8": torch.qint8, "uint8": torch.quint8}


def call_of(layer: Layer, threads: int) -> Callable[[], Any]:
    torch.set_num_threads(threads)
    tensors = [torch.from_numpy(np.array(t.array)) for t in layer.operands]
    return partial(layer.torch, *tensors)


def ways(case: Case, x: Any, threads: int) -> Iterator[tuple[Callable[[], Any], Any]]:
    """Yield calls, each with the function that makes its result a NumPy array."""
    torch.set_num_threads(threads)
    first, last = case.tensors[0], case.tensors[-1]
    tensor = torch.from_numpy(x)
    if case.layers == ("space_to_batch",):
        yield _space_to_batch(case, tensor), torch.Tensor.numpy
        return
    if case.layers == ("max",):
        yield lambda: torch.amax(tensor, case.spatial_axes), torch.Tensor.numpy
        return
    if case.layout == "NHWC":  # The same memory, as channels last.
        tensor = tensor.permute(0, 3, 1, 2)
    if first.quantized:
        tensor = torch._make_per_tensor_quantized_tensor(
            tensor, first.scale, first.zero_point
        )
    steps = [
        _step(case, *pair) for pair in zip(case.layers, case.tensors[1:], strict=True)
    ]

    def as_numpy(y: Any) -> Any:
        if last.quantized and (y.q_scale(), y.q_zero_point()) != (
            last.scale,
            last.zero_point,
        ):
            y = _step(case, "quantize", last)(y.dequantize())
        y = y.int_repr() if y.is_quantized else y
        return (
            y.permute(0, 2, 3, 1) if y.ndim == 4 and case.layout == "NHWC" else y
        ).numpy()

    if len(steps) == 1:
        yield lambda: steps[0](tensor), as_numpy
    else:
        yield lambda: reduce(lambda y, step: step(y), steps, tensor), as_numpy


def _step(case: Case, layer: str, result: TensorInfo) -> Callable[[Any], Any]:
    mean, variance, beta, gamma, alpha = map(torch.from_numpy, case.vectors.values())
    if layer == "dequantize":
        return torch.dequantize
    if not result.quantized:
        return {
            "batch_norm": lambda x: torch.batch_norm(
                x, gamma, beta, mean, variance, False, 0, EPS, False
            ),
            "prelu": lambda x: torch.prelu(x, alpha),
            "mean": lambda x: torch.mean(x, (2, 3)),
        }[layer]
    coding, dtype = (result.scale, result.zero_point), QUANTIZED[result.dtype.name]
    slopes = torch.quantize_per_tensor(alpha, 0.4 / 127, 0, dtype)
    quantized = torch.ops.quantized
    return {
        "quantize": lambda x: torch.quantize_per_tensor(x, *coding, dtype),
        "batch_norm": lambda x: quantized.batch_norm2d(
            x, gamma, beta, mean, variance, EPS, *coding
        ),
        "prelu": lambda x: quantized.prelu(x, slopes, *coding),
        "mean": lambda x: functional.adaptive_avg_pool2d(x, 1),
        "sum": lambda x: torch.quantize_per_tensor(
            x.dequantize().sum((2, 3)), *coding, dtype
        ),
    }[layer]


def _space_to_batch(case: Case, x: Any) -> Callable[[], Any]:
    rows, columns = case.padding
    last = case.layout == "NHWC"
    widths = (*(0, 0) * last, *columns, *rows)
    shape, fill = case.tensors[1].shape, case.tensors[0].zero_point
    height, width = (shape[axis] for axis in case.spatial_axes)
    split = (-1, height, 2, width, 2, shape[3] if last else 1)

    def call() -> Any:
        tiles = functional.pad(x, widths, value=fill).view(split)
        return tiles.permute(2, 4, 0, 1, 3, 5).reshape(shape)

    return call
