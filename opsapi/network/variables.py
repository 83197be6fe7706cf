"""Following what a network's variables hold, as layers are added."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from opsapi.errors import ArgumentError
from opsapi.network.graph import Tensor, Variable

if TYPE_CHECKING:
    from opsapi.network.builder import Network


def declare(net: Network, name: str, initial: Any) -> None:
    lineage = net._lineage()
    root = lineage[-1]
    if name in net.state:
        return
    initial = net._own(initial)
    if not initial.decided or root.is_running:
        raise ArgumentError(f"the variable {name!r} must start from a constant")
    start = Tensor(root, initial.info, name=name)
    root.variables[name] = Variable(name, start, initial)
    for net in lineage:
        net.state[name] = start


def read(net: Network, name: str) -> Tensor:
    _check_turn(net, name)
    if name not in net.state:
        raise ArgumentError(f"the variable {name!r} is read before it has a value")
    if net._initializing:
        return net._lineage()[-1].variables[name].initial
    return net.state[name]


def assign(net: Network, name: str, value: Tensor) -> None:
    _check_turn(net, name)
    given = replace(value.info, name=None)
    declare(net, name, net.zeros(given))
    if given != (held := replace(net.state[name].info, name=None)):
        raise ArgumentError(f"the variable {name!r} is {held} and cannot hold {given}")
    if not net._initializing:
        net.state[name] = value
    elif value.decided:
        variables = net._lineage()[-1].variables
        variables[name] = replace(variables[name], initial=value)
    else:
        raise ArgumentError(f"the variable {name!r} must start from a constant")


def _check_turn(net: Network, name: str) -> None:
    if net._waiting:
        raise ArgumentError(
            f"inside a branch or a loop, the variable {name!r} must be reached through "
            "the network that the function is given"
        )
