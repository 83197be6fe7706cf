"""Turning loops and branches into layers that trace, so that the host has no part."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from opsapi.arrays import (
    BOOL,
    Array,
    Resident,
    astype,
    clamp,
    namespace,
    scan,
    scatter,
)
from opsapi.backends.base import Arrays
from opsapi.network.builder import Network
from opsapi.network.control import If, While, hosted
from opsapi.network.counting import trips_of
from opsapi.network.evaluation import binder, stored
from opsapi.network.graph import Layer, Tensor
from opsapi.network.layout import channels_last
from opsapi.network.passes import between
from opsapi.network.stretches import Stretch
from opsapi.quant import Arithmetic, Function, Infos
from opsapi.workloads import DynamicUpdateSlice

_LARGEST_BRANCH = 4096
"""Operations that cost less than going back to the host to choose."""


@dataclass(frozen=True, kw_only=True)
class Scan:
    """A `While` of known ``trips``, which carries its first ``count`` inputs.

    ``body`` takes all inputs. It gives what is carried, and then the rows to stack.
    """

    body: Network
    count: int
    trips: int

    def bind(self, inputs: Infos, outputs: Infos, arithmetic: Arithmetic) -> Function:
        net, writes = self.body, _list_writes(self)
        kept = [k for k in range(self.count) if k not in writes]
        results = [*(net.outputs[k] for k in kept), *net.outputs[self.count :]]
        results += [x for write in writes.values() for x in write.operands[1:]]
        body = _function(net.inputs, results, arithmetic)

        def run(*arrays: Array) -> Arrays:
            def step(state: Arrays, _: Arrays) -> tuple[Arrays, Arrays]:
                now = dict(enumerate(arrays)) | dict(zip(kept, state, strict=True))
                after = body(*now.values())
                return after[: len(kept)], after[len(kept) :]

            last, stacks = scan(step, [arrays[k] for k in kept], length=self.trips)
            ends, split = dict(zip(kept, last, strict=True)), len(outputs) - self.count
            pairs = stacks[split::2], stacks[split + 1 :: 2]
            for k, rows, starts in zip(writes, *pairs, strict=True):
                ends[k] = _written(arrays[k], rows, starts)
            return *(ends[k] for k in range(self.count)), *stacks[:split]

        return run


@dataclass(frozen=True, kw_only=True)
class Both:
    """An `If` so small that both branches are computed, and one's results kept."""

    then: Network
    otherwise: Network

    def bind(self, inputs: Infos, outputs: Infos, arithmetic: Arithmetic) -> Function:
        sides = [
            _function(n.inputs, n.outputs, arithmetic)
            for n in (self.then, self.otherwise)
        ]

        def run(test: Array, *arrays: Array) -> Arrays:
            xp = namespace(test)
            holds = xp.reshape(astype(test, BOOL), ())
            pairs = zip(*(side(test, *arrays) for side in sides), strict=True)
            return tuple(xp.where(holds, *pair) for pair in pairs)

        return run


def traced(layer: Layer, arithmetic: Arithmetic) -> Layer:
    """Return a loop as a `Scan` and a branch as `Both`, if they can be so."""
    descriptor: Scan | Both | None = None
    if isinstance(layer.descriptor, While) and all(y.shaped for y in layer.outputs):
        descriptor = _scan(layer.name, layer.descriptor, layer.operands, arithmetic)
    elif isinstance(layer.descriptor, If):
        descriptor = _both(layer.descriptor, layer.operands[0], arithmetic)
    return replace(layer, descriptor=descriptor) if descriptor else layer


def spelled_out(descriptor: Any) -> Any:
    """Return a descriptor, with those of any networks in it in their place."""
    if not isinstance(descriptor, Scan | Both):
        return descriptor
    return [
        [spelled_out(x.descriptor) for x in part.layers]
        if isinstance(part, Network)
        else part
        for part in vars(descriptor).values()
    ]


def _scan(
    name: str, loop: While, starts: Sequence[Tensor], arithmetic: Arithmetic
) -> Scan | None:
    count = len(loop.body.inputs)
    body = _whole([*loop.body.inputs, *loop.captures], loop.body.outputs, arithmetic)
    trips = body and trips_of(loop, starts, arithmetic)
    if not (body and trips) or trips > loop.body.max_trips:
        return None
    if loop.cost:
        loop.cost.check(name, trips, trips * loop.cost.steps)
    whole = Scan(body=body, count=count, trips=trips)
    return whole if len(_list_writes(whole)) < count else None


def _both(branch: If, test: Tensor, arithmetic: Arithmetic) -> Both | None:
    sides = []
    for net in branch.then, branch.otherwise:
        side = _whole([test, *net.inputs, *branch.captures], net.outputs, arithmetic)
        if side is None or sum(map(_operations, side.layers)) > _LARGEST_BRANCH:
            return None
        sides.append(side)
    return Both(then=sides[0], otherwise=sides[1])


def _operations(layer: Layer) -> float:
    if isinstance(both := layer.descriptor, Both):
        return sum(map(_operations, both.then.layers + both.otherwise.layers))
    count = getattr(layer.descriptor, "multiply_adds", lambda *_: 0)
    sizes = (math.prod(x.shape) for x in (*layer.operands, *layer.outputs))
    return max(*sizes, count(*(x and x.info for x in layer.inputs)) / 16)


def _whole(
    inputs: Sequence[Tensor], outputs: Sequence[Tensor], arithmetic: Arithmetic
) -> Network | None:
    """Return the network between tensors, unless it loops or needs the host."""
    net = channels_last(between(inputs, outputs, arithmetic))
    layers = [
        traced(x, arithmetic) if isinstance(x.descriptor, If) else x for x in net.layers
    ]
    if any(map(hosted, layers)):
        return None
    net.layers, net.producers = layers, {y: x for x in layers for y in x.outputs}
    return net


def _list_writes(loop: Scan) -> dict[int, Layer]:
    """Find the carried tensors that a trip never reads, but writes one row of.

    Carrying one would copy it whole in each trip, so its rows are written afterwards.
    """
    body, count = loop.body, loop.count
    uses = Counter(
        [*(x for layer in body.layers for x in layer.operands), *body.outputs]
    )
    writes = {}
    for k, (x, y) in enumerate(zip(body.inputs[:count], body.outputs, strict=False)):
        layer = body.producers.get(y)
        if layer and type(layer.descriptor) is DynamicUpdateSlice:
            rows, row, _ = layer.operands
            plain = not any(t.info.quantized for t in (x, y, row)) and 0 not in x.shape
            alone = rows is x and uses[x] == uses[y] == 1
            fits = row.shape == (1, *x.shape[1:]) and loop.trips <= 2 * x.shape[0]
            if plain and alone and fits:
                writes[k] = layer
    return writes


def _written(x: Array, rows: Array, starts: Array) -> Array:
    """Do in one step each trip's `ops.dynamic_update_slice` of a row."""
    xp, length = namespace(x, rows), x.shape[0]
    matrix, updates = xp.reshape(x, (length, -1)), xp.reshape(rows, (rows.shape[0], -1))
    y = scatter(matrix, clamp(starts[:, 0], 0, length - 1), updates, combine="update")
    return xp.reshape(y, x.shape)


def _function(
    inputs: Sequence[Tensor], outputs: Sequence[Tensor], arithmetic: Arithmetic
) -> Function:
    """Return the function between tensors, which puts constants beside its inputs."""
    net = between(inputs, outputs, arithmetic)
    stretch = Stretch(net.layers, net.inputs, net.outputs, binder(arithmetic)).bound()
    constants = [Resident(stored(x)) for x in stretch.constants]
    return lambda *arrays: stretch(*arrays, *(c.beside(arrays[0]) for c in constants))
