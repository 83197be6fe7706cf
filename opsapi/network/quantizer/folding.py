"""Rewriting a float network into the fewest layers that have integer kernels.

Each layer rounds once more when quantized, so what can join a convolution does.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from opsapi.arrays import FLOAT64, Array, is_float, quietly
from opsapi.network.builder import Network
from opsapi.network.evaluation import stored
from opsapi.network.graph import Layer, Tensor
from opsapi.network.quantizer.specification import WEIGHTED, has_constant_weights
from opsapi.ops.common import channel_axis
from opsapi.ops.convolution import layout_2d
from opsapi.ops.normalization import statistics_shape
from opsapi.ops.products import weight_order
from opsapi.quant import TensorInfo
from opsapi.workloads import (
    Activation,
    BatchMatMul,
    BatchNormalization,
    Convolution2d,
    DepthwiseConvolution2d,
    ElementwiseBinary,
    ElementwiseUnary,
    FullyConnected,
)
from opsapi.workloads.descriptor import FUSED_BOUNDS

_FUSED = {bounds: name for name, bounds in FUSED_BOUNDS.items()}


class _Affine(NamedTuple):
    """``gain * x + offset``, whose constants broadcast to ``x``."""

    x: Tensor
    gain: Array
    offset: Array


def fold(net: Network, kept: set[str]) -> None:
    """Rewrite a network in place. ``kept`` names layers, and gains those they join."""
    folder = _Folder(net, kept)
    for layer in net.layers:
        folder.take(layer)
    net.layers, net.producers = [], {}
    for layer in folder.layers:
        net.place(layer.descriptor, layer.inputs, layer.outputs, layer.name)


def real_values(x: Tensor) -> Array:
    """Return a constant's real values, in float64."""
    return x.info.coding().decode(stored(x), FLOAT64)


class _Folder:
    def __init__(self, net: Network, kept: set[str]) -> None:
        self._net, self._kept = net, kept
        used = (x for layer in net.layers for x in set(layer.operands))
        self._uses = Counter([*used, *net.outputs, *net.state.values()])
        self.layers: list[Layer] = []
        self._places: dict[Tensor, int] = {}

    def take(self, layer: Layer) -> None:
        tensors = (*layer.operands, *layer.outputs)
        if not (all(t.shaped for t in tensors) and is_float(layer.outputs[0].dtype)):
            return self._append(layer)
        layer = self._with_real_weights(self._as_weighted(layer))
        if not (self._join_activation(layer) or self._join_affine(layer)):
            for part in self._respelled(layer):
                self._append(part)

    def _append(self, layer: Layer) -> None:
        self._places |= dict.fromkeys(layer.outputs, len(self.layers))
        self.layers.append(layer)

    def _constant(self, values: Array, like: Tensor) -> Tensor:
        return self._net.constant(np.asarray(values, like.dtype))

    def _with_real_weights(self, layer: Layer) -> Layer:
        """Decode the weights of a dynamic-range model."""
        y = layer.outputs[0]
        if not (
            isinstance(layer.descriptor, WEIGHTED)
            or hasattr(layer.descriptor, "cell_clip")
        ):
            return layer
        inputs = (
            self._constant(real_values(x), y)
            if x and x.decided and x.info.quantized
            else x
            for x in layer.inputs
        )
        return replace(layer, inputs=tuple(inputs))

    def _as_weighted(self, layer: Layer) -> Layer:
        """Take the layers whose integer kernels have a scale for each channel."""
        descriptor, (y, *_) = layer.descriptor, layer.outputs
        if isinstance(descriptor, BatchMatMul):
            x, matrix = layer.operands
            if matrix.decided and len(matrix.shape) == 2 and not descriptor.transpose_x:
                order = "OI" if descriptor.transpose_y else "IO"
                dense = FullyConnected(keep_num_dims=True, weight_layout=order)
                return replace(layer, descriptor=dense)
        if isinstance(descriptor, Convolution2d) and has_constant_weights(layer):
            x, weights, *bias = layer.operands
            if (
                descriptor.groups
                == x.shape[channel_axis(x.shape, descriptor.layout)]
                > 1
            ):
                order = layout_2d(descriptor.layout, descriptor.weight_layout)
                filters = real_values(weights).transpose(weight_order(order, "IHWO"))
                names = "stride", "dilation", "padding", "layout", "activation"
                options = {name: getattr(descriptor, name) for name in names}
                inputs = x, self._constant(filters, y), *bias
                return replace(
                    layer, descriptor=DepthwiseConvolution2d(**options), inputs=inputs
                )
        return layer

    # Joining the layer before

    def _before(self, x: Tensor) -> Layer | None:
        """Return the layer that makes ``x``, if nothing else needs its bare result."""
        if x not in self._places or self._uses[x] != 1:
            return None
        before = self.layers[self._places[x]]
        return (
            before if getattr(before.descriptor, "activation", "") == "none" else None
        )

    def _join(
        self, before: Layer, layer: Layer, activation: str, **changes: Any
    ) -> bool:
        place = self._places[layer.outputs[0]] = self._places[before.outputs[0]]
        descriptor = replace(before.descriptor, activation=activation)
        self.layers[place] = replace(
            before, descriptor=descriptor, outputs=layer.outputs, **changes
        )
        if layer.name in self._kept:
            self._kept.add(before.name)
        return True

    def _join_activation(self, layer: Layer) -> bool:
        bounds = _bounds(layer.descriptor)
        if bounds is None or bounds not in _FUSED:
            return False
        before = self._before(layer.operands[0])
        fuses = before is not None and (
            isinstance(before.descriptor, WEIGHTED)
            or getattr(before.descriptor, "operation", "") in ("add", "sub", "mul")
        )
        return (
            fuses and before is not None and self._join(before, layer, _FUSED[bounds])
        )

    def _join_affine(self, layer: Layer) -> bool:
        affine = _affine(layer)
        before = affine and self._before(affine.x)
        if not (affine and before and has_constant_weights(before)):
            return False
        x, weights, *bias = before.operands
        product = before.descriptor.product(x.shape, weights.shape)
        gain, offset = (
            _per_channel(v, product.shape, product.axis) for v in affine[1:]
        )
        if gain is None or offset is None:
            return False
        scaled = np.swapaxes(real_values(weights), product.weight_axis, -1) * gain
        scaled = np.swapaxes(scaled, product.weight_axis, -1)
        offset = offset + gain * real_values(bias[0]) if bias else offset
        inputs = x, self._constant(scaled, x), self._constant(offset, x)
        activation = getattr(layer.descriptor, "activation", "none")
        return self._join(before, layer, activation, inputs=inputs)

    # Spelling a layer otherwise

    def _respelled(self, layer: Layer) -> Iterator[Layer]:
        descriptor, bounds = layer.descriptor, _bounds(layer.descriptor)
        affine = _affine(layer)
        if (
            affine
            and isinstance(descriptor, BatchNormalization)
            and len(affine.x.shape) == 4
        ):
            filters, bias = affine.gain.reshape(1, 1, 1, -1), affine.offset.ravel()
            inputs = affine.x, *(self._constant(v, affine.x) for v in (filters, bias))
            depthwise = DepthwiseConvolution2d(layout=descriptor.layout)
            yield replace(layer, descriptor=depthwise, inputs=inputs)
        elif affine and getattr(descriptor, "operation", "") not in (
            "add",
            "sub",
            "mul",
        ):
            steps = [
                ("mul", affine.gain),
                *[("add", affine.offset)] * bool(affine.offset.any()),
            ]
            yield from self._chain(layer, affine.x, steps)
        elif bounds and bounds not in ((0, math.inf), (0, 6)):
            ends = zip(("maximum", "minimum"), bounds, strict=True)
            yield from self._chain(layer, layer.operands[0], list(ends))
        elif isinstance(descriptor, Activation) and descriptor.function == "square":
            product = ElementwiseBinary(operation="mul")
            yield replace(layer, descriptor=product, inputs=layer.inputs * 2)
        else:
            yield layer

    def _chain(self, layer: Layer, x: Tensor, steps: list[Any]) -> Iterator[Layer]:
        """Combine ``x`` with one constant after another."""
        activation: Any = getattr(layer.descriptor, "activation", "none")
        for number, (operation, values) in enumerate(steps, 1):
            last = number == len(steps)
            y = (
                layer.outputs[0]
                if last
                else Tensor(self._net, TensorInfo(x.shape, x.dtype))
            )
            descriptor = ElementwiseBinary(
                operation=operation, activation=activation if last else "none"
            )
            inputs = x, self._constant(values, x)
            yield replace(layer, descriptor=descriptor, inputs=inputs, outputs=(y,))
            x = y


def _bounds(descriptor: Any) -> Any:
    """Return the limits of a layer that only clamps, or else None."""
    if not isinstance(descriptor, Activation):
        return None
    known = {
        "relu": (0, math.inf),
        "bounded_relu": (descriptor.lower, descriptor.upper),
    }
    return known.get(descriptor.function)


@quietly
def _affine(layer: Layer) -> _Affine | None:
    """Recognize a layer that scales and shifts its one input by constants."""
    variables = [x for x in layer.operands if not x.decided]
    if len(variables) != 1 or variables[0].shape != layer.outputs[0].shape:
        return None
    terms = _terms(layer.descriptor, layer.operands, *variables)
    if terms is None or not all(np.all(np.isfinite(term)) for term in terms):
        return None
    return _Affine(variables[0], *map(np.asarray, terms))


def _terms(descriptor: Any, inputs: tuple[Tensor, ...], x: Tensor) -> Any:
    first, others = inputs[0] is x, (real_values(t) for t in inputs if t is not x)
    if isinstance(descriptor, BatchNormalization) and first:
        shape = statistics_shape(
            x.shape, *(t.shape for t in inputs[1:]), layout=descriptor.layout
        )
        mean, variance, beta, gamma = (vector.reshape(shape) for vector in others)
        gain = gamma / np.sqrt(variance + descriptor.eps)
        return gain, beta - gain * mean
    if isinstance(descriptor, ElementwiseBinary):
        (c,) = others
        terms = {"add": (1, c), "mul": (c, 0), "sub": (1, -c) if first else (-1, c)}
        return (terms | ({"div": (1 / c, 0)} if first else {})).get(
            descriptor.operation
        )
    if isinstance(descriptor, Activation) and descriptor.function == "linear":
        return descriptor.gain, descriptor.offset
    return (-1, 0) if descriptor == ElementwiseUnary(operation="neg") else None


def _per_channel(values: Array, shape: tuple[int, ...], axis: int) -> Array | None:
    """Return a value for each channel, if ``values`` vary along no other axis."""
    aligned = values.reshape((1,) * (len(shape) - values.ndim) + values.shape)
    if aligned.size != aligned.shape[axis]:
        return None
    return np.broadcast_to(aligned.ravel(), shape[axis])
