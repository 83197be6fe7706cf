"""Counting a loop's trips before it runs, where constants decide them."""

from __future__ import annotations

import math
from collections.abc import Sequence

from opsapi.network.control import While, holds, hosted
from opsapi.network.evaluation import interpreted, needed
from opsapi.network.graph import Tensor
from opsapi.quant import Arithmetic

_MOST_COUNTED = 10_000
_LARGEST_COUNTER = 64


def trips_of(
    loop: While, starts: Sequence[Tensor], arithmetic: Arithmetic
) -> int | None:
    """Count the trips, by running only the counters that the condition follows."""
    test, body = loop.condition, loop.body
    if test is None:
        return loop.trips
    counters = _counters(loop)
    if not (counters and all(_is_counter(starts[k]) for k in counters)):
        return None
    goes = interpreted([test.inputs[k] for k in counters], test.outputs, arithmetic)
    sides = ([side[k] for k in counters] for side in (body.inputs, body.outputs))
    step = interpreted(next(sides), next(sides), arithmetic)
    values = tuple(starts[k].network.known(starts[k]) for k in counters)
    for trips in range(_MOST_COUNTED + 1):
        if trips == loop.trips or not holds(*goes(*values)):
            return trips
        values = step(*values)
    return None


def _is_counter(x: Tensor) -> bool:
    return x.decided and _is_small(x)


def _is_small(x: Tensor) -> bool:
    return x.shaped and math.prod(x.shape) <= _LARGEST_COUNTER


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
        small = all(not hosted(k) and all(map(_is_small, k.outputs)) for k in layers)
        if not small or not places.keys() >= set(free):
            return None
        found += (new := sorted({places[x] for x in free} - set(found)))
        waiting += [loop.body.outputs[k] for k in new]
    return found
