"""What a network costs in arithmetic and in memory, from its descriptors and shapes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from opsapi.network import Deferred, If, Layer, Network, Tensor, While
from opsapi.network.evaluation import needed
from opsapi.network.stretches import last_uses


def used_layers(network: Network) -> set[Layer]:
    """Find the layers that the outputs or the state depend on.

    A reader that fuses operators keeps others, so that every tensor can be recorded.
    """
    return set(needed([*network.outputs, *network.state.values()], lambda _: False)[0])


def multiply_adds(layers: Iterable[Layer]) -> int | None:
    """Count the products in sums, or give None where data decides how many.

    A layer whose result constants decide costs nothing; a branch costs its dearer side.
    """
    total = 0
    for layer in layers:
        count = 0 if all(y.decided for y in layer.outputs) else _of_layer(layer)
        if count is None:
            return None
        total += count
    return total


def _of_layer(layer: Layer) -> int | None:
    descriptor = layer.descriptor
    if isinstance(descriptor, Deferred):
        return None
    if isinstance(descriptor, If):
        sides = [multiply_adds(used_layers(net)) for net in _inner(layer)]
        return None if None in sides else max(side or 0 for side in sides)
    if isinstance(descriptor, While):
        each = multiply_adds(k for net in _inner(layer) for k in used_layers(net))
        counted = descriptor.condition is None and descriptor.trips is not None
        return each and (each * (descriptor.trips or 0) if counted else None)
    if not hasattr(descriptor, "multiply_adds"):
        return 0
    return descriptor.multiply_adds(*(x and x.info for x in layer.inputs))


def _inner(layer: Layer) -> list[Network]:
    names = ("then", "otherwise", "condition", "body")
    held = (getattr(layer.descriptor, name, None) for name in names)
    return [net for net in held if isinstance(net, Network)]


def constant_bytes(network: Network) -> int:
    """Add up the constants that layers use, in the types that the file gives them."""
    return sum(map(_bytes, set(_constants(network))))


def _constants(network: Network) -> Iterator[Tensor]:
    for layer in used_layers(network):
        yield from (x for x in layer.operands if x.stored is not None)
        for net in _inner(layer):
            yield from _constants(net)


def live_bytes(network: Network) -> list[int]:
    """Add up the tensors that are held while each node runs, in the file's order.

    That leaves out constants, an operator's own scratch, and shapes that data decides.
    """
    starts = [variable.start for variable in network.variables.values()]
    kept = [*network.outputs, *network.state.values()]
    used = used_layers(network)
    made = {y for layer in used for y in layer.outputs if not y.decided}
    reads = [
        [*(x for k in node.layers if k in used for x in k.operands), *node.outputs]
        for node in network.nodes
    ]
    live, totals = {x: _bytes(x) for x in (*network.inputs, *starts)}, []
    for node, spent in zip(network.nodes, last_uses(reads, kept), strict=True):
        live |= {y: _bytes(y) for y in node.outputs if y in made}
        totals.append(sum(live.values()))
        for tensor in spent:
            live.pop(tensor, None)
    return totals


def _bytes(tensor: Tensor) -> int:
    if not tensor.shaped:
        return 0
    size = tensor.info.spec.nbytes
    return (size + 1) // 2 if tensor.info.bits else size
