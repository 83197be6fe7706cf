"""What a tensor is computed from, in terms that survive conversion and quantization.

A converter fuses activations, folds batch norms, pads and transposes apart from the
convolution, and adds changes of type. None of that changes a tensor's form.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import Any

from opsapi import workloads
from opsapi.analysis.comparison.statistics import span
from opsapi.analysis.costs import used_layers
from opsapi.network import Layer, Network, Node, Reinterpret, Tensor
from opsapi.workloads.weighted import Weighted

_RESTATING = (
    Reinterpret,
    workloads.BatchToSpaceNd,
    workloads.Cast,
    workloads.Dequantize,
    workloads.Pad,
    workloads.Quantize,
    workloads.Reshape,
    workloads.SpaceToBatchNd,
    workloads.Transpose,
)
_CLAMPS = ("relu", "relu6", "relu_n1_to_1", "bounded_relu")


class Forms:
    """Numbers the tensors of two networks: alike if they are computed alike."""

    def __init__(self, *networks: Network) -> None:
        self._numbers: dict[Hashable, int] = {}
        self._of: dict[Tensor, int] = {}
        self._linear: set[int] = set()
        self._clamped: set[int] = set()
        self._users = _users(*networks)
        for network in networks:
            for position, x in enumerate(network.inputs):
                self._of[x] = self._number(("input", position))

    def add(self, node: Node) -> None:
        """Give a node's results their forms, from those of its inputs."""
        for layer in node.layers:
            sources = [self._of.get(x, -1) for x in _variables(layer)]
            for position, y in enumerate(layer.outputs):
                self._of[y] = self._result(layer, sources, position)

    def equate(self, tensor: Tensor, other: Tensor) -> None:
        """Let what follows ``tensor`` count as following ``other``.

        A range that starts at 0 does the work of a ReLU, which a quantizer may drop.
        """
        form, ends = self._of.get(other, -1), tensor.shaped and span(tensor.info)
        rectifies = ends and ends[0].min() >= 0 and _only_clamped(self._users[other])
        self._of[tensor] = self._clamp(form) if rectifies else form

    def key(self, tensor: Tensor) -> Hashable:
        """Return a tensor's form, and the layers after it that a converter may fold."""
        form, ahead = self._of.get(tensor, -1), []
        while form in self._linear and len(users := self._users[tensor]) == 1:
            if _scales(users[0]):
                ahead.append(_operation(users[0].descriptor))
            elif not _restates(users[0]):
                break
            tensor = users[0].outputs[0]
        return form, *ahead

    def _result(self, layer: Layer, sources: Sequence[int], position: int) -> int:
        descriptor = layer.descriptor
        clamps = _operation(descriptor) == "clamp"
        folds = _scales(layer) and sources[0] in self._linear
        if (clamps and sources) or folds or _restates(layer):
            form = sources[0]
        else:
            form = self._number((_operation(descriptor), position, *sorted(sources)))
        if isinstance(descriptor, Weighted):
            self._linear.add(form)
        fused = getattr(descriptor, "activation", None) in _CLAMPS
        return self._clamp(form) if clamps or fused else form

    def _clamp(self, form: int) -> int:
        if form not in self._clamped:
            self._clamped.add(form := self._number(("clamp", form)))
        return form

    def _number(self, form: Hashable) -> int:
        return self._numbers.setdefault(form, len(self._numbers))


def only_restates(node: Node) -> bool:
    """Tell whether a node gives its input's values, in another type or arrangement."""
    return all(y.decided or _restates(k) for k in node.layers for y in k.outputs)


def clamped_next(network: Network) -> dict[Tensor, tuple[float, float]]:
    """Find the tensors that only a ReLU reads, and the bounds of each one's."""
    found = {}
    for x, users in _users(network).items():
        if _only_clamped(users) and x not in network.outputs:
            bounds = users[0].descriptor.parameters
            found[x] = bounds.get("lower", 0), bounds.get("upper", math.inf)
    return found


def _only_clamped(users: Sequence[Layer]) -> bool:
    return [_operation(layer.descriptor) for layer in users] == ["clamp"]


def _users(*networks: Network) -> dict[Tensor, list[Layer]]:
    users = defaultdict(list)
    for network in networks:
        for layer in used_layers(network):
            for x in layer.operands:
                users[x].append(layer)
    return users


def _variables(layer: Layer) -> list[Tensor]:
    return [x for x in layer.operands if not x.decided]


def _restates(layer: Layer) -> bool:
    return isinstance(layer.descriptor, _RESTATING) and len(_variables(layer)) == 1


def _scales(layer: Layer) -> bool:
    """Tell whether a layer only scales or shifts by constants."""
    kinds = ("BatchNormalization", "add", "sub", "mul", "div")
    return _operation(layer.descriptor) in kinds and len(_variables(layer)) == 1


def _operation(descriptor: Any) -> str:
    if isinstance(descriptor, Weighted):
        return "product"
    name = getattr(descriptor, "function", getattr(descriptor, "operation", None))
    if isinstance(descriptor, workloads.Activation) and name in _CLAMPS:
        return "clamp"
    return name if isinstance(name, str) else type(descriptor).__name__
