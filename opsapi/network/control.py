"""Layers that decide at run time what runs: branches, loops, and nodes put off.

In place of ``bind``, each has ``controlling(layer, arithmetic, prepare)``, where
``prepare(inputs, outputs)`` gives the function between tensors of an inner network.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from opsapi.arrays import HOST, Array, move
from opsapi.network.deferring import Deferred
from opsapi.network.graph import Layer, Tensor, Value
from opsapi.network.trips import TripCost, counted
from opsapi.quant import Arithmetic, Function

if TYPE_CHECKING:
    from opsapi.network.builder import Network

__all__ = ["Deferred", "If", "While"]

Prepare: TypeAlias = Callable[[Sequence[Tensor], Sequence[Tensor]], Function]


def hosted(layer: Layer) -> bool:
    descriptor = layer.descriptor
    return hasattr(descriptor, "controlling") or getattr(descriptor, "on_host", False)


def holds(condition: Array) -> bool:
    near = condition if type(condition) is np.ndarray else move(condition, HOST)
    return bool(near.item())


@dataclass(frozen=True, kw_only=True)
class If:
    """Run ``then`` or ``otherwise``.

    The inputs are the condition, the inputs of both networks, and ``captures``: the
    outer tensors that their layers use.
    """

    then: Network
    otherwise: Network
    captures: tuple[Tensor, ...]

    def controlling(
        self, layer: Layer, arithmetic: Arithmetic, prepare: Prepare
    ) -> Function:
        then, otherwise = (
            prepare([*net.inputs, *self.captures], net.outputs)
            for net in (self.then, self.otherwise)
        )
        return lambda test, *arrays: (then if holds(test) else otherwise)(*arrays)


@dataclass(frozen=True, kw_only=True)
class While:
    """Run ``body`` while ``condition`` holds, and at most ``trips`` times.

    The inputs are the first values of the inputs of both networks, and ``captures``:
    the outer tensors that their layers use. The body gives the next values. Any
    further outputs of it are stacked, a row for each trip.
    """

    condition: Network | None
    body: Network
    trips: int | None
    captures: tuple[Tensor, ...]
    cost: TripCost | None = None

    def controlling(
        self, layer: Layer, arithmetic: Arithmetic, prepare: Prepare
    ) -> Function:
        test, body = (
            prepare([*net.inputs, *self.captures], net.outputs) if net else None
            for net in (self.condition, self.body)
        )
        count = len(self.body.inputs)
        inner = (x.descriptor for net in networks_in(layer) for x in net.layers)
        rebuilt = any(isinstance(descriptor, Deferred) for descriptor in inner)

        def run(*arrays: Array) -> tuple[Any, ...]:
            assert body is not None
            carried, captured, trips = arrays[:count], arrays[count:], 0
            rows: list[list[Array]] = [[] for _ in self.body.outputs[count:]]
            most = self.body.max_trips
            if self.cost and test is None and (sure := self.trips or 0) <= most:
                self.cost.check(layer.name, sure, sure * self.cost.steps)
            with counted(layer.name, most, rebuilt=rebuilt, cost=self.cost) as trip:
                while trips != self.trips and (
                    test is None or holds(*test(*carried, *captured))
                ):
                    trip()
                    results = body(*carried, *captured)
                    carried, trips = results[:count], trips + 1
                    for column, row in zip(rows, results[count:], strict=True):
                        column.append(move(row, HOST))
            ends = self.body.outputs[count:], layer.outputs[count:]
            return *carried, *map(_stacked, rows, *ends)

        return run


def _stacked(rows: list[Array], row: Tensor, whole: Tensor) -> Any:
    array = np.stack(rows) if rows else np.zeros((0, *row.shape), row.dtype)
    if whole.shaped:
        return array
    return Value(array, replace(row.info, shape=array.shape))


def networks_in(layer: Layer) -> list[Network]:
    """List the networks that a layer holds, and those that their layers hold."""
    held: list[Network | None] = []
    if isinstance(layer.descriptor, If):
        held = [layer.descriptor.then, layer.descriptor.otherwise]
    elif isinstance(layer.descriptor, While):
        held = [layer.descriptor.condition, layer.descriptor.body]
    nets = [net for net in held if net]
    return nets + [deep for net in nets for x in net.layers for deep in networks_in(x)]
