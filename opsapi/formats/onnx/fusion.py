"""Integer kernels for the float layers between DequantizeLinear and QuantizeLinear.

The float layers stay in the network, where a recording finds the file's tensors. Only
the integer ones lead to the outputs.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from opsapi import workloads as w
from opsapi.arrays import FLOAT32, limits
from opsapi.errors import DescriptorError
from opsapi.formats.onnx.node import Node
from opsapi.network import Layer, Tensor
from opsapi.quant import TensorInfo
from opsapi.workloads.movement import Movement
from opsapi.workloads.weighted import Weighted

_MOST_MOVES = 6
_KERNELS = (
    w.Activation,
    w.ElementwiseBinary,
    w.LogSoftmax,
    w.Pooling2d,
    w.Pooling3d,
    w.Prelu,
    w.Reduce,
    w.Resize,
    w.Softmax,
)


def encoded(node: Node, y: Tensor, info: TensorInfo, depth: int = 0) -> Tensor | None:
    """Compute the codes of ``y`` from other codes, if that is how it came about."""
    layer = y.network.producers.get(y)
    if layer is None or depth > _MOST_MOVES or y.dtype != FLOAT32:
        return None
    descriptor = layer.descriptor
    if isinstance(descriptor, w.Dequantize):
        return _recoded(node, layer.operands[0], info)
    if isinstance(descriptor, w.Concat | w.Select) and depth < 2:
        return _joined(node, layer, info)
    if _selects(descriptor) or _bounds(descriptor):
        # Encoding never reverses an order, so it may as well come first.
        x = encoded(node, layer.operands[0], info, depth + 1)
        if x is None or _saturates_first(info, _bounds(descriptor)):
            return x
        return _repeated(node, layer, y, x)
    if isinstance(descriptor, (Weighted, *_KERNELS)):
        return _kernel(node, layer, info)
    return None


def _joined(node: Node, layer: Layer, info: TensorInfo) -> Tensor | None:
    parts = [
        encoded(node, x, info, 2) if x.dtype == FLOAT32 else x for x in layer.operands
    ]
    return node.add(layer.descriptor, *parts) if all(parts) else None


def _recoded(node: Node, x: Tensor, info: TensorInfo) -> Tensor | None:
    if not x.info.quantized or x.dtype.itemsize > 2:
        return None
    codings = {(t.dtype, t.scale, t.zero_point) for t in (x.info, info)}
    return x if len(codings) == 1 else node.add(w.Quantize(), x, like=info)


def _kernel(node: Node, layer: Layer, info: TensorInfo) -> Tensor | None:
    operands: list[Any] = [x and _codes(node, x) for x in layer.inputs]
    if isinstance(layer.descriptor, Weighted):
        if len(operands) > 2 and not operands[2]:
            operands[2] = layer.inputs[2]  # A bias may stay real.
        fits = all(operands[:2])
    else:
        fits = all(
            x and x.dtype == info.dtype and x.info.axis is None for x in operands
        )
    try:
        return node.add(layer.descriptor, *operands, like=info) if fits else None
    except DescriptorError:  # Such as weights whose scales run along another axis.
        return None


def _codes(node: Node, y: Tensor, depth: int = 0) -> Tensor | None:
    """Return the quantized tensor that ``y`` is the real value of."""
    layer = y.network.producers.get(y)
    if layer is None or depth > _MOST_MOVES or y.dtype != FLOAT32:
        return None
    if isinstance(layer.descriptor, w.Dequantize):
        codes = layer.operands[0]
    elif isinstance(layer.descriptor, Movement) and (
        x := _codes(node, layer.operands[0], depth + 1)
    ):
        codes = _repeated(node, layer, y, x)
    else:
        return None
    return codes if codes.info.quantized else None


def _repeated(node: Node, layer: Layer, y: Tensor, x: Tensor) -> Tensor:
    """Add a layer again with another first input, and return what stands for ``y``."""
    results = node.add(layer.descriptor, x, *layer.inputs[1:])
    return results[layer.outputs.index(y)] if len(layer.outputs) > 1 else results


def _selects(descriptor: Any) -> bool:
    """Tell whether each result is a value of the first input, or zero."""
    if isinstance(descriptor, w.Pooling2d | w.Pooling3d):
        return descriptor.operation == "max"
    if isinstance(descriptor, w.Resize):
        return descriptor.method == "nearest"
    if isinstance(descriptor, w.Pad):
        return descriptor.value == 0
    return isinstance(descriptor, Movement | w.Gather)


def _bounds(descriptor: Any) -> tuple[Any, Any] | None:
    """Return the ends of a clamp that lets zero through."""
    function = descriptor.function if isinstance(descriptor, w.Activation) else None
    if function == "bounded_relu" and descriptor.lower <= 0 <= descriptor.upper:
        return descriptor.lower, descriptor.upper
    return (0, np.inf) if function == "relu" else None


def _saturates_first(info: TensorInfo, bounds: tuple[Any, Any] | None) -> bool:
    if bounds is None:
        return False
    ends = info.coding().encode(np.array(bounds, FLOAT32), "even")
    return tuple(ends.tolist()) == limits(info.dtype)
