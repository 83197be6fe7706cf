"""Running the spatial layers of an NCHW network with their channels last.

Each tensor is *held* in some order of its axes. A transposition only changes that
order on paper. Convolutions and pools ask for channels last, most other layers take
the order that they find, and values move only for a layer that needs another.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate, zip_longest
from operator import mul
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from opsapi import workloads as w
from opsapi.arrays import Array, Shape
from opsapi.network.builder import Network
from opsapi.network.evaluation import stored
from opsapi.network.graph import Layer, Reinterpret, Tensor
from opsapi.network.passes import simplified
from opsapi.ops.convolution import layout_2d, layout_3d
from opsapi.ops.products import weight_order
from opsapi.ops.transposed_convolution import transposed_layout
from opsapi.quant import TensorInfo

__all__ = ["channels_last"]

Order: TypeAlias = tuple[int, ...]
"""For each axis as it is held, which of the tensor's own axes that is."""

WEIGHT_ORDERS: dict[type, tuple[Callable[..., str], str]] = {
    w.Convolution2d: (layout_2d, "OHWI"),
    w.Convolution3d: (layout_3d, "DHWIO"),
    w.TransposeConvolution2d: (transposed_layout, "OHWI"),
}
_WINDOWED = (*WEIGHT_ORDERS, w.DepthwiseConvolution2d, w.Pooling2d, w.Pooling3d)
_EITHER_LAYOUT = (
    w.BatchNormalization,
    w.DepthToSpace,
    w.GroupNormalization,
    w.InstanceNormalization,
    w.Normalization,
    w.Resize,
    w.SpaceToDepth,
)
_ELEMENTWISE = (
    Reinterpret,
    w.Activation,
    w.Cast,
    w.Comparison,
    w.Dequantize,
    w.ElementwiseBinary,
    w.ElementwiseUnary,
    w.FakeQuantization,
    w.LogicalBinary,
    w.Prelu,
    w.Quantize,
    w.Select,
)
_ALONG_AN_AXIS = (
    w.ArgMinMax,
    w.ChannelShuffle,
    w.Concat,
    w.Cumulative,
    w.Gather,
    w.LogSoftmax,
    w.Prelu,
    w.Resample,
    w.Softmax,
    w.Splitter,
)
_PER_AXIS: dict[type, tuple[str, ...]] = {
    w.BroadcastTo: ("shape",),
    w.Pad: ("padding",),
    w.Slice: ("begin", "size"),
    w.StridedSlice: ("begin", "end", "strides"),
    w.Tile: ("multiples",),
}


def channels_last(network: Network) -> Network:
    """Rewrite a `simplified` network. Its inputs and outputs keep their layout.

    No integer changes. A float sum may be taken in another order.
    """
    if not any(_channels_first(layer, _WINDOWED) for layer in network.layers):
        return network
    return simplified(_Rewriter(network).rewritten())


def _channels_first(layer: Layer, kinds: tuple[type, ...]) -> bool:
    return type(layer.descriptor) in kinds and layer.descriptor.layout == "NCHW"


class _Held(NamedTuple):
    tensor: Tensor
    order: Order


class _Form(NamedTuple):
    """A descriptor, and the orders of its first inputs. Its outputs have the first."""

    descriptor: Any
    orders: tuple[Order, ...] = ()


class _Rewriter:
    def __init__(self, network: Network) -> None:
        self._old, self._net = network, Network(arithmetic=network.arithmetic)
        self._held: dict[Tensor, _Held] = {}
        self._copies: dict[tuple[Tensor, Order], Tensor] = {}
        self._name, self._outputs = "", set(network.outputs)

    def rewritten(self) -> Network:
        old, net = self._old, self._net
        for layer in old.layers:
            self._name = layer.name
            shaped = all(t.shaped for t in layer.operands + layer.outputs)
            movable = shaped and not any(0 in x.shape for x in layer.operands)
            if movable and type(layer.descriptor) is w.Transpose and _only_moves(layer):
                self._transpose(layer)
            elif movable and type(layer.descriptor) is w.Reshape and _only_moves(layer):
                self._regroup(layer)
            else:
                form = self._form(layer) if movable and layer.operands else None
                self._place(layer, form or _Form(layer.descriptor))
        net.inputs, net.variables = old.inputs, old.variables
        net.outputs = list(map(self._as_it_was, old.outputs))
        net.state = {name: self._as_it_was(y) for name, y in old.state.items()}
        return net

    # Layers

    def _form(self, layer: Layer) -> _Form | None:
        """Return a layer for the order that its inputs are in, if it has one."""
        descriptor, kind = layer.descriptor, type(layer.descriptor)
        if _channels_first(layer, _WINDOWED + _EITHER_LAYOUT):
            return self._spatial(layer)
        if kind in _ELEMENTWISE and getattr(descriptor, "axis", None) is None:
            order = self._commonest(layer.operands, len(layer.outputs[0].shape))
            return _Form(descriptor, (order,) * len(layer.inputs))
        data = layer.operands if kind is w.Concat else layer.operands[:1]
        order = self._commonest(data, len(data[0].shape))
        fields = _reordered(layer, order)
        return (
            _Form(replace(descriptor, **fields), (order,) * len(data))
            if fields
            else None
        )

    def _spatial(self, layer: Layer) -> _Form | None:
        descriptor, x = layer.descriptor, layer.operands[0]
        order, kind = (0, *range(2, len(x.shape)), 1), type(descriptor)
        if kind in _EITHER_LAYOUT and (len(order) < 4 or not self._is_free(x, order)):
            return None
        if kind not in WEIGHT_ORDERS:
            return _Form(replace(descriptor, layout="NHWC"), (order,))
        resolve, letters = WEIGHT_ORDERS[kind]
        weights = weight_order(resolve("NCHW", descriptor.weight_layout), letters)
        descriptor = replace(descriptor, layout="NHWC", weight_layout=None)
        return _Form(descriptor, (order, weights))

    def _place(self, layer: Layer, form: _Form) -> None:
        inputs = tuple(
            x and self._in(x, order or _own(x))
            for x, order in zip_longest(layer.inputs, form.orders)
        )
        for y in layer.outputs:
            order = _surviving(layer, form.orders[0]) if form.orders else _own(y)
            self._held[y] = _Held(self._tensor(y, order), order)
        outputs = tuple(self._held[y].tensor for y in layer.outputs)
        self._net.place(form.descriptor, inputs, outputs, layer.name)

    def _transpose(self, layer: Layer) -> None:
        (y,), (tensor, order) = layer.outputs, self._holding(*layer.operands)
        self._held[y] = _Held(tensor, tuple(map(layer.descriptor.axes.index, order)))

    def _regroup(self, layer: Layer) -> None:
        """Split and merge axes where they are, moving only those that must merge."""
        (x,), (y,) = layer.operands, layer.outputs
        held = self._holding(x).order
        runs = sorted(
            _runs(x.shape, y.shape), key=lambda run: max(map(held.index, run[0]))
        )
        before = _completed([axis for run, _ in runs for axis in run], x.shape)
        after = _completed([axis for _, run in runs for axis in run], y.shape)
        result = self._reshape(self._in(x, before), self._tensor(y, after))
        self._held[y] = _Held(result, after)

    # Tensors

    def _holding(self, x: Tensor) -> _Held:
        return self._held.get(x) or _Held(x, _own(x))

    def _commonest(self, tensors: Iterable[Tensor], rank: int) -> Order:
        """Return the order in which the most values are, and rather a changed one."""
        own = tuple(range(rank))
        sizes: Counter[Order] = Counter()
        for x in tensors:
            if len(x.shape) == rank and not x.decided:
                sizes[self._holding(x).order] += math.prod(x.shape)
        return max(sizes, key=lambda order: (sizes[order], order != own), default=own)

    def _is_free(self, x: Tensor, order: Order) -> bool:
        """Tell whether a tensor differs from this order only in axes of length 1."""
        held, wanted = (
            [k for k in o if x.shape[k] > 1] for o in (self._holding(x).order, order)
        )
        return held == wanted

    def _as_it_was(self, x: Tensor) -> Tensor:
        return self._in(x, _own(x))

    def _in(self, x: Tensor, order: Order) -> Tensor:
        """Return a tensor in an order, which may have more axes, as in broadcasting."""
        tensor, held = self._holding(x)
        if order == held or (len(order) > len(held) and math.prod(x.shape) == 1):
            return tensor
        if len(order) > len(held) and order == tuple(sorted(order)):
            return self._as_it_was(x)
        if (x, order) not in self._copies:
            self._copies[x, order] = self._copy(x, order)
        return self._copies[x, order]

    def _copy(self, x: Tensor, order: Order) -> Tensor:
        (tensor, held), added = self._holding(x), len(order) - len(x.shape)
        result = self._tensor(x, order)
        if order != _own(x):
            result.name = result.index = None
        axes = tuple(held.index(k - added) for k in order if k >= added)
        if x.decided:
            result.stored = partial(_rearranged, x, axes, result.shape)
            return result
        if not self._is_free(x, tuple(held[k] for k in axes)):
            moved = Tensor(self._net, _permuted(tensor.info, axes)) if added else result
            self._net.place(w.Transpose(axes=axes), (tensor,), (moved,), self._name)
            tensor = moved
        return result if tensor is result else self._reshape(tensor, result)

    def _reshape(self, x: Tensor, result: Tensor) -> Tensor:
        """Add a Reshape, of the original if ``x`` is itself the result of one."""
        layer = self._net.producers.get(x)
        if layer and type(layer.descriptor) is w.Reshape:
            (source,) = layer.operands
            x = source if _coding(source.info) == _coding(x.info) else x
        self._net.place(w.Reshape(shape=result.shape), (x,), (result,), self._name)
        return result

    def _tensor(self, x: Tensor, order: Order) -> Tensor:
        """Make the tensor that stands for ``x`` in an order."""
        if order == _own(x):
            return replace(x, network=self._net)
        name = None if x in self._outputs else x.name
        return replace(
            x, network=self._net, declared=_permuted(x.info, order), name=name
        )


def _own(x: Tensor) -> Order:
    return tuple(range(len(x.shape))) if x.shaped else ()


def _coding(info: TensorInfo) -> tuple[Any, ...]:
    return info.scale, info.zero_point, info.axis


def _only_moves(layer: Layer) -> bool:
    """Tell whether a layer's input and output have the same one scale, or none."""
    (x,), (y,) = layer.operands, layer.outputs
    return x.info.axis is None and _coding(x.info) == _coding(y.info)


def _permuted(info: TensorInfo, order: Order) -> TensorInfo:
    added = len(order) - len(info.shape)
    shape = (1,) * added + info.shape
    axis = None if info.axis is None else order.index(info.axis + added)
    return replace(info, shape=tuple(shape[k] for k in order), axis=axis, name=None)


def _rearranged(x: Tensor, axes: Order, shape: Shape) -> Array:
    return np.ascontiguousarray(np.transpose(stored(x), axes)).reshape(shape)


def _reordered(layer: Layer, order: Order) -> dict[str, Any] | None:
    """Return the fields of a descriptor for its input in an order, if it has such."""
    descriptor, kind, rank = layer.descriptor, type(layer.descriptor), len(order)
    if kind is w.Gather and (
        descriptor.batch_dims or len(layer.operands[1].shape) != 1
    ):
        return None
    if kind in _ALONG_AN_AXIS:
        return {"axis": order.index(descriptor.axis % rank)}
    if kind in (w.Reduce, w.ReverseV2):
        axes = tuple(order.index(axis) for axis in _axes_of(descriptor, rank))
        # A quantized product depends on the order of its factors.
        return {"axes": axes} if axes == tuple(sorted(axes)) else None
    if kind is w.StridedSlice and descriptor != w.StridedSlice(
        begin=descriptor.begin, end=descriptor.end, strides=descriptor.strides
    ):
        return None
    given = {name: getattr(descriptor, name) for name in _PER_AXIS.get(kind, ())}
    if {len(values) for values in given.values()} != {rank}:
        return None
    return {name: tuple(values[k] for k in order) for name, values in given.items()}


def _axes_of(descriptor: Any, rank: int) -> list[int]:
    axes = (descriptor.axis,) if type(descriptor) is w.ArgMinMax else descriptor.axes
    return sorted(axis % rank for axis in (range(rank) if axes is None else axes))


def _surviving(layer: Layer, order: Order) -> Order:
    """Return the order of a layer's outputs, which lack the axes that it reduces."""
    if len(layer.outputs[0].shape) == len(order):
        return order
    gone = _axes_of(layer.descriptor, len(order))
    kept = [axis for axis in order if axis not in gone]
    return tuple(map(sorted(kept).index, kept))


def _runs(before: Shape, after: Shape) -> list[tuple[list[int], list[int]]]:
    """Pair the shortest runs of axes that hold the same values in two shapes."""
    sizes = [list(accumulate(shape, mul)) for shape in (before, after)]
    ends = sorted((set(sizes[0]) & set(sizes[1])) - {1})
    runs: list[tuple[list[int], list[int]]] = [([], []) for _ in ends]
    for side, shape in enumerate((before, after)):
        for axis, length in enumerate(shape):
            if length > 1:
                runs[sum(end < sizes[side][axis] for end in ends)][side].append(axis)
    return runs


def _completed(order: Sequence[int], shape: Shape) -> Order:
    """Put the axes of length 1 into an order of the others, beside their neighbours."""
    if list(order) == sorted(order):
        return tuple(range(len(shape)))
    whole = list(order)
    for axis in (k for k, length in enumerate(shape) if length == 1):
        later = [k for k in order if k > axis]
        if axis < min(order):
            whole.insert(axis, axis)
        else:
            whole.insert(
                whole.index(min(later)) if later else whole.index(axis - 1) + 1, axis
            )
    return tuple(whole)
