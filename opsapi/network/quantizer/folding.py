"""Rewriting a float network into the fewest layers that have integer kernels.

Each layer rounds once more when quantized, so what can join a convolution does.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from opsapi.arrays import Array, is_float
from opsapi.network.builder import Network
from opsapi.network.graph import Layer, Tensor
from opsapi.network.quantizer.affine import affine_of, bounds_of, real_values
from opsapi.network.quantizer.specification import (
    LSTMS,
    WEIGHTED,
    has_constant_weights,
    name_of,
)
from opsapi.ops.common import channel_axis
from opsapi.ops.convolution import layout_2d
from opsapi.ops.products import weight_order
from opsapi.quant import TensorInfo
from opsapi.workloads import (
    BatchMatMul,
    Convolution2d,
    DepthwiseConvolution2d,
    ElementwiseBinary,
    FullyConnected,
    Reshape,
    Transpose,
)
from opsapi.workloads.descriptor import FUSED_BOUNDS

_FUSED = {bounds: name for name, bounds in FUSED_BOUNDS.items() if bounds}
_ARITHMETIC = ("add", "sub", "mul")


def fold(net: Network, kept: set[str]) -> None:
    """Rewrite a network in place. ``kept`` names layers, and gains those they join."""
    folder = _Folder(net, kept)
    for layer in net.layers:
        folder.take(layer)
    net.layers, net.producers = [], {}
    for layer in folder.layers:
        net.place(layer.descriptor, layer.inputs, layer.outputs, layer.name)


class _Folder:
    def __init__(self, net: Network, kept: set[str]) -> None:
        self._kept = kept
        used = (x for layer in net.layers for x in layer.operands)
        self._uses = Counter([*used, *net.outputs, *net.state.values()])
        self.layers: list[Layer] = []
        self._places: dict[Tensor, int] = {}

    def take(self, layer: Layer) -> None:
        tensors, parts = (*layer.operands, *layer.outputs), [layer]
        if all(t.shaped for t in tensors) and is_float(layer.outputs[0].dtype):
            layer = _with_real_weights(_as_depthwise(_as_fully_connected(layer)))
            joined = self._join_activation(layer) or self._join_affine(layer)
            parts = [] if joined else list(_respelled(layer))
        for part in parts:
            self._places |= dict.fromkeys(part.outputs, len(self.layers))
            self.layers.append(part)

    def _path_to(self, x: Tensor) -> list[Layer]:
        """List a layer with no activation, and the rearranging that makes ``x`` of it.

        The list is empty unless nothing else needs their results.
        """
        path = []
        while x in self._places and self._uses[x] == 1:
            path.append(layer := self.layers[self._places[x]])
            if not isinstance(layer.descriptor, Reshape | Transpose):
                plain = getattr(layer.descriptor, "activation", "") == "none"
                return path[::-1] if plain else []
            x = layer.operands[0]
        return []

    def _join(
        self, path: list[Layer], layer: Layer, activation: str, inputs: Any
    ) -> None:
        """Let the first of a path do a layer's work, and the last give its output."""
        first, places = path[0], [self._places[step.outputs[0]] for step in path]
        descriptor = replace(first.descriptor, activation=activation)
        self.layers[places[0]] = replace(first, descriptor=descriptor, inputs=inputs)
        self.layers[places[-1]] = replace(
            self.layers[places[-1]], outputs=layer.outputs
        )
        self._places[layer.outputs[0]] = places[-1]
        for step in path:  # These now hold other values.
            step.outputs[0].name = step.outputs[0].index = None
        if layer.name in self._kept:
            self._kept.add(first.name)

    def _join_activation(self, layer: Layer) -> bool:
        activation = _FUSED.get(bounds_of(layer.descriptor))
        if not (activation and (path := self._path_to(layer.operands[0]))):
            return False
        first = path[0].descriptor
        if fuses := isinstance(first, WEIGHTED) or name_of(first) in _ARITHMETIC:
            self._join(path, layer, activation, path[0].inputs)
        return fuses

    def _join_affine(self, layer: Layer) -> bool:
        affine = affine_of(layer)
        path = self._path_to(affine.x) if affine else []
        if not (affine and path and has_constant_weights(path[0])):
            return False
        x, weights, *bias = path[0].operands
        product = path[0].descriptor.product(x.shape, weights.shape)
        gain, offset = (_per_channel(v, path, product.axis) for v in affine[1:])
        if gain is None or offset is None:
            return False
        scaled = np.swapaxes(real_values(weights), product.weight_axis, -1) * gain
        scaled = np.swapaxes(scaled, product.weight_axis, -1)
        offset = offset + gain * real_values(bias[0]) if bias else offset
        inputs = x, _constant(scaled, x), _constant(offset, x)
        self._join(path, layer, getattr(layer.descriptor, "activation", "none"), inputs)
        return True


def _per_channel(values: Array, path: Sequence[Layer], axis: int) -> Array | None:
    """Take constants back along a path. Return them if only its channels differ."""
    values = np.broadcast_to(values, path[-1].outputs[0].shape)
    for move in reversed(path[1:]):
        if isinstance(move.descriptor, Transpose):
            values = values.transpose(np.argsort(move.descriptor.axes))
        else:
            values = values.reshape(move.operands[0].shape)
    last = np.moveaxis(values, axis, -1)
    row = last[(0,) * (last.ndim - 1)] if last.size else None
    return row if row is not None and np.all(last == row) else None


def _constant(values: Array, like: Tensor) -> Tensor:
    return like.network.constant(np.asarray(values, like.dtype))


def _with_real_weights(layer: Layer) -> Layer:
    """Decode the weights of a dynamic-range model."""
    if not isinstance(layer.descriptor, (*WEIGHTED, *LSTMS, BatchMatMul)):
        return layer
    coded = {x for x in layer.operands if x.decided and x.info.quantized}
    real: dict[Any, Tensor] = {
        x: _constant(real_values(x), layer.outputs[0]) for x in coded
    }
    if isinstance(layer.descriptor, FullyConnected):
        layer = replace(layer, descriptor=replace(layer.descriptor, sparse=False))
    return replace(layer, inputs=tuple(real.get(x, x) for x in layer.inputs))


# These two have integer kernels with a scale for each channel.


def _as_fully_connected(layer: Layer) -> Layer:
    it = layer.descriptor
    if not isinstance(it, BatchMatMul) or it.transpose_x:
        return layer
    if not (layer.operands[1].decided and len(layer.operands[1].shape) == 2):
        return layer
    order = "OI" if it.transpose_y else "IO"
    return replace(
        layer, descriptor=FullyConnected(keep_num_dims=True, weight_layout=order)
    )


def _as_depthwise(layer: Layer) -> Layer:
    it = layer.descriptor
    if not (isinstance(it, Convolution2d) and has_constant_weights(layer)):
        return layer
    x, weights, *bias = layer.operands
    if not it.groups == x.shape[channel_axis(x.shape, it.layout)] > 1:
        return layer
    order = weight_order(layout_2d(it.layout, it.weight_layout), "IHWO")
    filters = _constant(real_values(weights).transpose(order), x)
    names = "stride", "dilation", "padding", "layout", "activation"
    depthwise = DepthwiseConvolution2d(**{name: getattr(it, name) for name in names})
    return replace(layer, descriptor=depthwise, inputs=(x, filters, *bias))


def _respelled(layer: Layer) -> Iterator[Layer]:
    """Spell a layer that has no integer kernel as layers that have one."""
    name, bounds = name_of(layer.descriptor), bounds_of(layer.descriptor)
    affine = affine_of(layer)
    if affine and name == "BatchNormalization" and len(affine.x.shape) == 4:
        x, filters = affine.x, affine.gain.reshape(1, 1, 1, -1)
        inputs = x, _constant(filters, x), _constant(affine.offset.ravel(), x)
        depthwise = DepthwiseConvolution2d(layout=layer.descriptor.layout)
        yield replace(layer, descriptor=depthwise, inputs=inputs)
    elif affine and name not in _ARITHMETIC:
        shift = {"add": affine.offset} if affine.offset.any() else {}
        yield from _chain(layer, affine.x, {"mul": affine.gain} | shift)
    elif bounds and bounds not in ((0, math.inf), (0, 6)):
        ends = {"maximum": bounds[0], "minimum": bounds[1]}
        yield from _chain(layer, layer.operands[0], ends)
    elif name == "square":
        product = ElementwiseBinary(operation="mul")
        yield replace(layer, descriptor=product, inputs=layer.inputs * 2)
    else:
        yield layer


def _chain(layer: Layer, x: Tensor, steps: dict[Any, Any]) -> Iterator[Layer]:
    """Combine ``x`` with a constant by each operation in turn."""
    for operation, values in steps.items():
        it, y = ElementwiseBinary(operation=operation), layer.outputs[0]
        if operation == list(steps)[-1]:
            it = replace(it, activation=getattr(layer.descriptor, "activation", "none"))
        else:
            y = Tensor(x.network, TensorInfo(x.shape, x.dtype))
        inputs, x = (x, _constant(values, x)), y
        yield replace(layer, descriptor=it, inputs=inputs, outputs=(y,))
