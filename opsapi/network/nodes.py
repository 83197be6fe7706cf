"""Adding a node's layers, or putting it off until a run tells what it needs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from opsapi import limits
from opsapi.errors import ModelError
from opsapi.network.control import Deferred
from opsapi.network.graph import Convert, Node, Tensor, Undecided, as_tensors
from opsapi.quant import TensorInfo

if TYPE_CHECKING:
    from opsapi.network.builder import Network


def check_nesting(net: Network) -> None:
    # A level is a network and a node in it, and an importer may add two more.
    if len(net._open) > 2 * (limits.NESTING + 2):
        raise ModelError(f"subgraphs are nested {limits.over('NESTING')}")


def add_node(
    net: Network,
    convert: Convert,
    inputs: Sequence[Tensor | None],
    kind: str,
    name: str | None,
    position: int | None,
    declared: Sequence[TensorInfo | None],
) -> tuple[Tensor, ...]:
    check_nesting(net)
    position = len(net.nodes) if position is None else position
    name = name or f"{kind}_{position}"
    name = f"{name}#{position}" if name in net._names else name
    start, state = len(net.layers), dict(net.state)
    net._open.append(name)
    try:
        results = as_tensors(convert(net, *(x and with_shape(net, x) for x in inputs)))
    except Undecided:
        _undo(net, start, state)
        if net.is_running and net.parent is None:
            raise
        results = _defer(net, convert, inputs, kind, declared)
    except BaseException:
        _undo(net, start, state)
        raise
    finally:
        net._open.pop()
    if not net._open:
        net._names.add(name)
        layers = tuple(net.layers[start:])
        net.nodes.append(Node(position, kind, name, tuple(inputs), results, layers))
    return results


def with_shape(net: Network, x: Tensor) -> Tensor:
    if net._own(x).shaped:
        return x
    array, info = net.described(x)
    return Tensor(net, info, decided=True, stored=array)


def _undo(net: Network, start: int, state: dict[str, Tensor]) -> None:
    del net.layers[start:]
    declared = net._lineage()[-1].variables
    net.state = {n: state.get(n) or declared[n].start for n in net.state}


def _defer(
    net: Network,
    convert: Convert,
    inputs: Sequence[Tensor | None],
    kind: str,
    declared: Sequence[TensorInfo | None],
) -> tuple[Tensor, ...]:
    descriptor = Deferred(
        convert=convert, kind=kind, variables=tuple(net.state), running=net.running
    )
    held, count = net.state.values(), len(declared)
    infos = [*[None] * count, *(x.info for x in held)]
    results = net.append(descriptor, [*inputs, *held], infos)
    net.state = dict(zip(net.state, results[count:], strict=True))
    for tensor, info in zip(results, declared, strict=False):
        tensor.declared = info
    return results[:count]
