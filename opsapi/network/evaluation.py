"""Running layers one by one on the host: for constants, and as the reference."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, MutableMapping, Sequence
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

import numpy as np

from opsapi.arrays import Array, quietly
from opsapi.errors import DescriptorError, ModelError
from opsapi.network.graph import Layer, Tensor
from opsapi.quant import Arithmetic, Function
from opsapi.workloads.descriptor import blaming
from opsapi.workloads.operands import function_of


def measures(layer: Layer) -> bool:
    return getattr(layer.descriptor, "measures", False)


def needed(
    outputs: Iterable[Tensor], given: Callable[[Tensor], bool]
) -> tuple[list[Layer], list[Tensor]]:
    """List the layers between tensors and ``outputs``, in order, and those tensors.

    The search stops at each tensor that is ``given``, and at those with no producer.
    """
    layers: dict[Layer, None] = {}
    leaves: dict[Tensor, None] = {}
    stack = [(tensor, False) for tensor in reversed(list(outputs))]
    while stack:
        tensor, expanded = stack.pop()
        layer = tensor.network.producers.get(tensor)
        if layer is None or given(tensor):
            leaves[tensor] = None
        elif expanded or measures(layer):
            layers[layer] = None
        elif layer not in layers:
            stack.append((tensor, True))
            stack += [(x, False) for x in reversed(layer.operands)]
    return list(layers), list(leaves)


@contextmanager
def naming(layer: Layer) -> Iterator[None]:
    """Say which layer a descriptor's complaint is about."""
    try:
        with blaming(layer.descriptor):
            yield
    except DescriptorError as error:
        raise DescriptorError(f"layer {layer.name!r}: {error}") from None


def bound(layer: Layer, arithmetic: Arithmetic) -> Function:
    """Return a layer's function of its operands. Networks in it run layer by layer."""
    descriptor = layer.descriptor
    if hasattr(descriptor, "controlling"):
        return descriptor.controlling(
            layer, arithmetic, partial(interpreted, arithmetic=arithmetic)
        )
    inputs = [x and x.info for x in layer.inputs]
    outputs = [y.info for y in layer.outputs]
    with naming(layer):
        return function_of(descriptor, inputs, outputs, arithmetic.in_layer(layer.name))


def binder(arithmetic: Arithmetic) -> Callable[[Layer], Function]:
    """Return `bound` under a profile, which binds each layer only once."""
    return cache(partial(bound, arithmetic=arithmetic))


def stored(tensor: Tensor) -> Array:
    """Return a constant's values."""
    if not callable(tensor.stored):
        return tensor.stored
    values = np.asarray(tensor.stored())
    if (values.shape, values.dtype) != tensor.info.spec:
        raise ModelError(f"{tensor} holds {values.dtype} of shape {values.shape}")
    return values


def read_only(array: Array) -> Array:
    view = np.asarray(array).view()
    view.flags.writeable = False
    return view


def placeholder(tensor: Tensor) -> Array:
    """Return an array of a tensor's shape that takes no memory."""
    return np.broadcast_to(np.zeros((), tensor.dtype), tensor.shape)


@quietly
def evaluate(
    outputs: Sequence[Tensor],
    values: MutableMapping[Tensor, Any],
    function_of: Callable[[Layer], Function],
) -> tuple[Any, ...]:
    """Compute tensors from constants and ``values``, to which each result is added."""
    layers, leaves = needed(outputs, values.__contains__)
    values.update({x: stored(x) for x in leaves if x not in values})
    for layer in layers:
        read = placeholder if measures(layer) else values.__getitem__
        results = function_of(layer)(*map(read, layer.operands))
        for tensor, result in zip(layer.outputs, results, strict=True):
            values.setdefault(tensor, np.asarray(result) if tensor.shaped else result)
    return tuple(values[tensor] for tensor in outputs)


def interpreted(
    inputs: Sequence[Tensor], outputs: Sequence[Tensor], arithmetic: Arithmetic
) -> Function:
    """Return the function from some tensors to others, on NumPy arrays."""
    function_of = binder(arithmetic)
    return lambda *arrays: evaluate(
        outputs, dict(zip(inputs, arrays, strict=True)), function_of
    )
