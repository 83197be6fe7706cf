"""What follows from replacing a tensor, and when that would have no effect."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from opsapi.arrays import Array
from opsapi.errors import ArgumentError
from opsapi.network.builder import Network
from opsapi.network.control import networks_in
from opsapi.network.evaluation import measures, needed
from opsapi.network.graph import Node, Tensor


def check_in_use(net: Network, replaced: Iterable[Tensor]) -> None:
    """Refuse a tensor that the file's outputs depend on, but that the layers bypass."""
    layers, leaves = needed([*net.outputs, *net.state.values()], lambda x: False)
    computed = {*leaves, *(y for layer in layers for y in layer.outputs)}
    in_file = set(net.outputs)
    for node in reversed(net.nodes):
        if any(y in in_file and not y.decided for y in node.outputs):
            in_file.update(filter(None, node.inputs))
    for x in replaced:
        if x in in_file and x not in computed and not x.decided:
            raise ArgumentError(
                f"{x} cannot be replaced: the layers after it were fused, and do not "
                "read it; replace the quantized tensor before or after it"
            )


def views(net: Network, given: Mapping[Tensor, Array]) -> dict[Tensor, Array]:
    """Find the constants that are replaced ones, under another quantization."""
    arrays = {id(x.stored): array for x, array in given.items() if x.stored is not None}
    read = (x for layer in net.layers for x in layer.operands)
    return {x: arrays[id(x.stored)] for x in read if id(x.stored) in arrays}


def following(
    net: Network, changed: set[Tensor], kept: frozenset[Tensor]
) -> set[Tensor]:
    """Return the tensors whose values follow from those that changed."""
    for node in net.nodes:
        _check_not_built_in(node, changed)
        for layer in node.layers:
            if not (measures(layer) or changed.isdisjoint(layer.operands)):
                changed.update(y for y in layer.outputs if y not in kept)
    return changed


def _check_not_built_in(node: Node, changed: set[Tensor]) -> None:
    """Refuse a new value for a constant that became a parameter, or part of a loop."""
    read = {x for layer in node.layers for x in layer.operands}.union(node.outputs)
    storage = {id(x.stored) for x in read if x.stored is not None}
    unread = [
        x for x in node.inputs if x not in read and x and id(x.stored) not in storage
    ]
    for net in (net for layer in node.layers for net in networks_in(layer)):
        unread += [*net.outputs, *(x for layer in net.layers for x in layer.operands)]
    for x in unread:
        if x.decided and x in changed:
            raise ArgumentError(
                f"{x} cannot be replaced: layer {node.position} ({node.kind}) was "
                "built for its value"
            )
