"""Building branches and loops.

One whose tensors keep their shapes becomes a layer that holds networks. Any other is
followed as far as its conditions are known, which in a run is all the way.
"""

from __future__ import annotations

import inspect
import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from opsapi.arrays import checks
from opsapi.errors import ArgumentError, ArgumentTypeError, DescriptorError, ModelError
from opsapi.network.control import If, While, holds
from opsapi.network.counting import trips_of
from opsapi.network.evaluation import needed
from opsapi.network.graph import Convert, Tensor, Undecided, as_tensors
from opsapi.network.trips import TripCost, counted
from opsapi.quant import TensorInfo
from opsapi.workloads import Stack

if TYPE_CHECKING:
    from opsapi.network.builder import Network

Tensors = tuple[Tensor, ...]

MOST_UNROLLED = 64


def check_functions(count: int, **functions: Convert) -> None:
    """Refuse what cannot be called with a network and ``count`` tensors."""
    for name, function in functions.items():
        try:
            inspect.signature(function).bind(*range(1 + count))
        except (TypeError, ValueError) as error:
            raise ArgumentTypeError(
                f"{name} must be a function of a network and {count} tensor(s): {error}"
            ) from None


def branch(
    net: Network, condition: Tensor, then: Convert, otherwise: Convert, inputs: Tensors
) -> Tensors:
    _check_condition(condition)
    reason = None
    if not condition.decided:
        try:
            return _if_layer(net, condition, then, otherwise, inputs)
        except Undecided as undecided:
            reason = undecided
    try:
        chosen = then if holds(net.known(condition)) else otherwise
    except Undecided as undecided:
        raise reason or undecided from None
    return as_tensors(chosen(net, *inputs))


def _both(
    net: Network, then: Convert, otherwise: Convert, inputs: Tensors
) -> list[Network]:
    """Build both branches. One may be meant for other shapes, and never be taken."""
    names, built, errors = list(net.state), [], []
    for convert in (then, otherwise):
        try:
            built += _inner(net, [convert], inputs)
        except (ArgumentError, DescriptorError, ModelError) as error:
            errors.append(error)
    if errors:
        raise (
            Undecided(f"a branch cannot be built: {errors[0]}") if built else errors[0]
        )
    return built if names == list(net.state) else _both(net, then, otherwise, inputs)


def _if_layer(
    net: Network, condition: Tensor, then: Convert, otherwise: Convert, inputs: Tensors
) -> Tensors:
    first, second = _both(net, then, otherwise, inputs)
    infos = _infos(first.outputs)
    if infos != _infos(second.outputs):
        raise Undecided("the branches give different shapes, types or scales")
    captures = _captures(first, second)
    layer = If(then=first, otherwise=second, captures=captures)
    operands = (condition, *inputs, *net.state.values(), *captures)
    return _take_state(net, net.append(layer, operands, infos), len(infos))


def loop(
    net: Network,
    condition: Convert | None,
    body: Convert,
    inputs: Tensors,
    trips: int | None,
) -> Tensors:
    if condition is None and trips is None:
        raise ArgumentError("a loop needs a condition, or a number of trips")
    if trips is not None:
        trips = checks.integer("trips", trips, least=0)
    if not net._initializing:  # What that assigns must not be assigned in each call.
        with suppress(Undecided):
            return _while_layer(net, condition, body, inputs, trips)
    return _unrolled(net, condition, body, inputs, trips)


def _while_layer(
    net: Network,
    condition: Convert | None,
    body: Convert,
    inputs: Tensors,
    trips: int | None,
) -> Tensors:
    budget = net.budget
    before = budget.steps if budget else 0
    step, *test = _inner(net, [body, condition] if condition else [body], inputs)
    count, last = len(inputs), len(step.outputs) - len(net.state)
    if last < count:
        raise ArgumentError(f"the loop carries {count} tensors; its body gives {last}")
    rows = step.outputs[count:last]
    step.outputs[count:] = [*step.outputs[last:], *rows]
    carried = _infos(step.inputs)
    if carried != _infos(step.outputs[: len(carried)]):
        raise Undecided("the loop changes shapes")
    for inner in test:
        if len(inner.outputs) != 1 + len(net.state):
            raise ArgumentError("a loop's condition must give one tensor")
        if inner.outputs[1:] != inner.inputs[count:]:
            raise Undecided("the condition changes state")
        del inner.outputs[1:]
        _check_condition(inner.outputs[0])
    captures = _captures(step, *test)
    layer = While(
        condition=test[0] if test else None,
        body=step,
        trips=trips,
        captures=captures,
        cost=TripCost(budget, budget.steps - before, rows) if budget else None,
    )
    operands = (*inputs, *net.state.values(), *captures)
    if rows and (trips := trips_of(layer, operands, net.arithmetic)) is not None:
        layer = replace(layer, condition=None, trips=trips)
    stacks = [
        None if trips is None else replace(row, shape=(trips, *row.shape))
        for row in _infos(rows)
    ]
    results = net.append(layer, operands, [*carried, *stacks])
    return _take_state(net, results, len(carried))


def _unrolled(
    net: Network,
    condition: Convert | None,
    body: Convert,
    inputs: Tensors,
    trips: int | None,
) -> Tensors:
    count, carried = len(inputs), inputs
    rows: list[Tensors] = []
    with counted(net.layer_name, net.max_trips, rebuilt=True) as trip:
        while len(rows) != trips and (
            condition is None or holds(net.known(*as_tensors(condition(net, *carried))))
        ):
            if len(rows) == MOST_UNROLLED and not net.is_running:
                raise Undecided("the loop is too long to unroll")
            trip()
            results = as_tensors(body(net, *carried))
            carried = results[:count]
            rows.append(results[count:])
    if not rows:  # Only the body can tell what it would have stacked.
        (step,) = _inner(net, [body], inputs)
        extra = step.outputs[count : len(step.outputs) - len(net.state)]
        return *carried, *(
            net.zeros(replace(y, shape=(0, *y.shape))) for y in _infos(extra)
        )
    columns = zip(*rows, strict=True)
    return *carried, *(net.add(Stack(axis=0), *column) for column in columns)


def _inner(net: Network, converts: Sequence[Convert], inputs: Tensors) -> list[Network]:
    """Build networks that take ``inputs`` and the variables, and give those last."""
    names, built = list(net.state), []
    for convert in converts:
        with net.inner() as inner:
            given = [inner.input(replace(x.info, name=None)) for x in inputs]
            inner.state = {n: inner.input(x.info) for n, x in net.state.items()}
            results = as_tensors(convert(inner, *given))
        if inner.outputs or len(inner.inputs) > len(given) + len(names):
            raise ArgumentError(
                "the function of a branch or a loop must take tensors and return "
                "them, and not call input or output"
            )
        inner.output(*results, *(inner.state[name] for name in names))
        built.append(inner)
    # A variable that one of them declared must be passed to all.
    return built if names == list(net.state) else _inner(net, converts, inputs)


def _infos(tensors: Sequence[Tensor]) -> list[TensorInfo]:
    return [replace(tensor.info, name=None) for tensor in tensors]


def _captures(*networks: Network) -> Tensors:
    """List the outer tensors that networks use, but for constants."""
    outputs = [y for net in networks for y in net.outputs]
    _, leaves = needed(outputs, lambda x: x.network not in networks)
    return tuple(x for x in leaves if x.network not in networks and not x.decided)


def _take_state(net: Network, results: Tensors, end: int) -> Tensors:
    """Assign the variables the results before ``end``, and return the others."""
    start = end - len(net.state)
    net.state = dict(zip(net.state, results[start:end], strict=True))
    return results[:start] + results[end:]


def _check_condition(condition: Tensor) -> None:
    if math.prod(condition.shape) != 1 or condition.info.quantized:
        raise ArgumentError(
            f"a condition must be one value, unscaled, but got {condition}"
        )
