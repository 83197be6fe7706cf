"""Turning a loop whose trips can be counted beforehand into one `arrays.scan`."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from opsapi.arrays import Array, Resident, clamp, namespace, quietly, scan, scatter
from opsapi.backends.base import Arrays
from opsapi.network.builder import Network
from opsapi.network.control import While, holds, hosted
from opsapi.network.evaluation import bound, needed, stored
from opsapi.network.graph import Layer, Tensor
from opsapi.network.layout import channels_last
from opsapi.network.passes import between
from opsapi.network.stretches import Stretch
from opsapi.quant import Arithmetic, Function, Infos
from opsapi.workloads import DynamicUpdateSlice

_MOST_COUNTED = 10_000
_LARGEST_COUNTER = 64


@dataclass(frozen=True, kw_only=True)
class Scan:
    """A `While` of known ``trips``, which carries its first ``count`` inputs.

    ``body`` takes all inputs. It gives what is carried, and then the rows to stack.
    """

    body: Network
    count: int
    trips: int

    def bind(self, inputs: Infos, outputs: Infos, arithmetic: Arithmetic) -> Function:
        net, writes = self.body, _list_writes(self.body, self.count)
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


def rolled(layer: Layer, arithmetic: Arithmetic) -> Layer:
    """Return a loop as a `Scan` if it can be one, and any other layer as it is."""
    loop = layer.descriptor
    if not (isinstance(loop, While) and all(y.shaped for y in layer.outputs)):
        return layer
    count, inputs = len(loop.body.inputs), [*loop.body.inputs, *loop.captures]
    body = channels_last(between(inputs, loop.body.outputs, arithmetic))
    if any(map(hosted, body.layers)) or len(_list_writes(body, count)) == count:
        return layer
    trips = _trips(loop, layer.operands, arithmetic) if loop.condition else loop.trips
    if not trips or trips > loop.body.max_trips:
        return layer
    return replace(layer, descriptor=Scan(body=body, count=count, trips=trips))


@quietly
def _trips(loop: While, starts: Sequence[Tensor], arithmetic: Arithmetic) -> int | None:
    """Count the trips, by running only the counters that the condition follows."""
    test, body = loop.condition, loop.body
    counters = _counters(loop)
    if not (test and counters and all(_is_counter(starts[k]) for k in counters)):
        return None
    goes = _function([test.inputs[k] for k in counters], test.outputs, arithmetic)
    sides = ([side[k] for k in counters] for side in (body.inputs, body.outputs))
    step = _function(next(sides), next(sides), arithmetic)
    values = tuple(stored(starts[k]) for k in counters)
    for trips in range(_MOST_COUNTED + 1):
        if trips == loop.trips or not holds(*goes(*values)):
            return trips
        values = step(*values)
    return None


def _is_counter(x: Tensor) -> bool:
    return x.decided and math.prod(x.shape) <= _LARGEST_COUNTER


def _counters(loop: While) -> list[int] | None:
    """List the carried tensors that lead to the condition, if nothing else does."""
    assert loop.condition is not None
    nets = loop.condition, loop.body
    places = {x: k for net in nets for k, x in enumerate(net.inputs)}
    found: list[int] = []
    waiting = list(loop.condition.outputs)
    while waiting:
        layers, leaves = needed(
            [waiting.pop()], lambda x: x.decided or x in loop.captures
        )
        free = [x for x in leaves if not x.decided]
        if any(map(hosted, layers)) or not places.keys() >= set(free):
            return None
        found += (new := sorted({places[x] for x in free} - set(found)))
        waiting += [loop.body.outputs[k] for k in new]
    return found


def _list_writes(body: Network, count: int) -> dict[int, Layer]:
    """Find the carried tensors that a trip never reads, but writes one row of.

    Carrying one would copy it whole in each trip, so its rows are written afterwards.
    """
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
            if plain and alone and row.shape == (1, *x.shape[1:]):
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
    functions = {layer: bound(layer, arithmetic) for layer in net.layers}
    stretch = Stretch(net.layers, net.inputs, net.outputs, functions.__getitem__)
    constants = [Resident(stored(x)) for x in stretch.constants]
    return lambda *arrays: stretch(*arrays, *(c.beside(arrays[0]) for c in constants))
