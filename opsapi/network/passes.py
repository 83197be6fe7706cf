"""Simplifying a network. No pass changes a quantized result."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from opsapi import workloads
from opsapi.network.builder import Network
from opsapi.network.evaluation import bound, evaluate, needed
from opsapi.network.graph import Layer, Reinterpret, Tensor, Variable
from opsapi.quant import Arithmetic

__all__ = ["simplified"]

_MOST_REMEMBERED = 4096
"""The bytes of a folded constant that is kept, in case others follow from it."""
_LONGEST_REPEATED = 16
"""A constant that follows from more large ones than this leaves them all kept."""

# These do nothing where their output is described as their input is.
_MAY_IDLE = (
    Reinterpret,
    workloads.BroadcastTo,
    workloads.Cast,
    workloads.Concat,
    workloads.Dequantize,
    workloads.Reshape,
    workloads.Slice,
    workloads.Tile,
)


def simplified(network: Network, arithmetic: Arithmetic | None = None) -> Network:
    """Return a copy with constants folded, and without dead and idle layers.

    It has no nodes or labels. A large folded constant is computed whenever it is read.
    """
    variables = network.variables.values()
    count, ends = len(network.inputs), len(network.outputs)
    copy = between(
        [*network.inputs, *(variable.start for variable in variables)],
        [*network.outputs, *network.state.values()],
        arithmetic or network.arithmetic,
    )
    for (name, variable), start in zip(
        network.variables.items(), copy.inputs[count:], strict=True
    ):
        initial = _folded(variable.initial, copy, {})
        copy.variables[name] = Variable(name, start, initial)
    copy.state = dict(zip(network.state, copy.outputs[ends:], strict=True))
    del copy.inputs[count:], copy.outputs[ends:]
    return copy


def between(
    inputs: Sequence[Tensor], outputs: Sequence[Tensor], arithmetic: Arithmetic
) -> Network:
    """Return the simplified network that computes some tensors from others."""
    net = Network(arithmetic=arithmetic)
    net.inputs = [replace(x, network=net, decided=False, stored=None) for x in inputs]
    copies = dict(zip(inputs, net.inputs, strict=True))
    layers, leaves = needed(outputs, lambda x: x.decided or x in copies)
    kept: dict[Tensor, Any] = {}
    copies |= {x: _folded(x, net, kept) for x in leaves if x not in copies}
    for layer in sorted(layers, key=lambda layer: layer.serial):
        if _idles(layer):
            copies[layer.outputs[0]] = copies[layer.operands[0]]
            continue
        results = tuple(replace(y, network=net) for y in layer.outputs)
        operands = tuple(x and copies[x] for x in layer.inputs)
        net.place(layer.descriptor, operands, results, layer.name)
        for old, new in zip(layer.outputs, results, strict=True):
            copies.setdefault(old, new)
    net.outputs = [copies[y] for y in outputs]
    return net


def _folded(tensor: Tensor, net: Network, kept: dict[Tensor, Any]) -> Tensor:
    if tensor.stored is not None:
        return replace(tensor, network=net)
    compute = partial(_computed, tensor, net.arithmetic, kept)
    if tensor.shaped:
        return replace(tensor, network=net, stored=compute)
    array, info = compute()
    return replace(tensor, network=net, declared=info, shaped=True, stored=array)


def _computed(tensor: Tensor, arithmetic: Arithmetic, kept: dict[Tensor, Any]) -> Any:
    """Compute a constant from the ones ``kept`` so far, and add some on its way."""
    new: dict[Tensor, Any] = {}
    function_of = partial(bound, arithmetic=arithmetic)
    (result,) = evaluate([tensor], ChainMap(new, kept), function_of)
    large = {}
    for x, array in new.items():
        if x.shaped and array.nbytes <= _MOST_REMEMBERED:
            kept[x] = array.copy()  # A view would keep a large array alive.
        elif x.stored is None:
            large[x] = array
    if len(large) > _LONGEST_REPEATED:
        kept |= large
    return result


def _idles(layer: Layer) -> bool:
    if type(layer.descriptor) not in _MAY_IDLE or len(layer.inputs) != 1:
        return False
    x, y = layer.operands[0].info, layer.outputs[0].info
    return x.spec == y.spec and replace(x, name=None) == replace(y, name=None)
