"""SVDF, plain recurrent cells, and sequences that are read in both directions."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from opsapi import workloads
from opsapi.arrays import is_float
from opsapi.errors import ArgumentError
from opsapi.formats.tflite.node import Node, Results, builtin
from opsapi.formats.tflite.operators import steps
from opsapi.formats.tflite.operators.recurrent import lstm_inputs, lstm_settings
from opsapi.network import Network, Tensor
from opsapi.ops.recurrent import GATES
from opsapi.workloads.descriptor import FUSED_BOUNDS


@builtin("SVDF")
def _svdf(op: Node) -> Results:
    """The integer kernels leave the activation to the range of the output's codes."""
    x, features, times, bias, state = _operands(op, 5, optional=[3])
    x, features, bias = op.weighted(x, features, bias)
    layer = workloads.Svdf(
        rank=op.options.rank,
        asymmetric_quantize_inputs=bool(op.options.asymmetric_quantize_inputs),
    )
    operands = x, state, features, op.weights_for(x, times), bias
    y, state = op.steps(layer, *operands, like=[op.declared(), None])
    op.assign(4, state)
    return y if x.info.quantized else _activated(op, y)


def _operands(op: Node, count: int, optional: Sequence[int] = ()) -> list[Any]:
    """Return the inputs, with None for those that are optional and omitted or empty."""
    given = op.inputs(1, count)
    for k, x in enumerate(given):
        if x is None and k not in optional:
            raise ArgumentError(f"input {k} must not be omitted")
    absent = {k for k in optional if given[k] is None or 0 in given[k].shape}
    return [None if k in absent else x for k, x in enumerate(given)]


def _activated(op: Node, x: Tensor) -> Tensor:
    if op.any_activation == "tanh":
        return op.step(workloads.Activation(function="tanh"), x)
    if (bounds := FUSED_BOUNDS[op.activation]) is None:
        return x
    return steps.clipped(op, x, *bounds)


def _product(
    op: Node, x: Tensor, weights: Tensor, bias: Tensor | None = None
) -> Tensor:
    if not is_float(x.dtype):
        raise ArgumentError(f"needs a float input but got {x}")
    layer = workloads.FullyConnected(
        keep_num_dims=True,
        asymmetric_quantize_inputs=bool(op.options.asymmetric_quantize_inputs),
    )
    return op.step(layer, *op.weighted(x, weights, bias))


def _cell(op: Node, sums: Tensor, hidden: Tensor, weights: Tensor) -> Tensor:
    """Finish a step, whose input's products and bias are in ``sums``."""
    if not (sums.shape == hidden.shape == (*hidden.shape[:1], *weights.shape[:1])):
        raise ArgumentError(f"its state {hidden} does not fit the sums {sums}")
    return _activated(op, steps.binary(op, sums, "add", _product(op, hidden, weights)))


@builtin("RNN")
def _rnn(op: Node) -> Results:
    x, weights, recurrent, bias, hidden = op.inputs(5)
    hidden = _cell(op, _product(op, x, weights, bias), hidden, recurrent)
    op.assign(4, hidden)
    return hidden


def _sequence(op: Node, sums: Tensor, recurrent: Tensor, state: int) -> Tensor:
    """Run the cell through time, with the state of the input at position ``state``."""
    order = (0, 1, 2) if op.options.time_major else (1, 0, 2)
    op.shape(sums, rank=3)
    sums = steps.transposed(op, sums, *order)

    def step(net: Network, time: Tensor, hidden: Tensor) -> list[Tensor]:
        inner = replace(op, net=net)
        now = inner.step(workloads.Gather(), sums, time)
        hidden = _cell(inner, now, hidden, recurrent)
        return [steps.binary(inner, time, "add", 1), hidden, hidden]

    start = np.int32(0), op.operands[state]
    _, hidden, y = op.net.loop(None, step, *start, trips=sums.shape[0])
    op.assign(state, hidden)
    return steps.transposed(op, y, *order)


@builtin("UNIDIRECTIONAL_SEQUENCE_RNN")
def _sequence_rnn(op: Node) -> Results:
    x, weights, recurrent, bias, _ = op.inputs(5)
    return _sequence(op, _product(op, x, weights, bias), recurrent, state=4)


@builtin("BIDIRECTIONAL_SEQUENCE_RNN")
def _bidirectional_rnn(op: Node) -> Results:
    given = _operands(op, 12, optional=[9, 10, 11])
    results = []
    for side in (0, 1):
        weights, recurrent, bias = given[1 + 4 * side : 4 + 4 * side]
        x, extra = _sources(op, side, given[0], given[9], given[10 + side])
        sums = _product(op, x, weights, bias)
        if extra is not None:
            sums = steps.binary(op, sums, "add", _product(op, extra, given[10 + side]))
        results.append(
            _in_order(op, side, _sequence(op, sums, recurrent, 4 + 4 * side))
        )
    return _merged(op, results)


@builtin("BIDIRECTIONAL_SEQUENCE_LSTM")
def _bidirectional_lstm(op: Node) -> Results:
    given = _operands(op, 48, optional=[*range(1, 35), *range(39, 48)])
    major, results = bool(op.options.time_major), []
    for side in (0, 1):
        first, state, more = 1 + 17 * side, 35 + 2 * side, 40 + 4 * side
        x, extra = _sources(op, side, given[0], given[39], given[more + 1])
        operands = [x, *given[first : first + 17], *given[state : state + 2]]
        inputs = lstm_inputs(op, operands + [None] * len(GATES), int(major))
        if extra is not None:
            inputs |= _widened(op, inputs, extra, given[more : more + len(GATES)])
        settings = lstm_settings(op, inputs)
        layer = workloads.UnidirectionalSequenceLstm(time_major=major, **settings)
        y, hidden, cell = op.steps(layer, **inputs)
        op.assign(state, hidden)
        op.assign(state + 1, cell)
        results.append(_in_order(op, side, y))
    return _merged(op, results)


def _widened(
    op: Node, inputs: dict[str, Tensor], extra: Tensor, weights: Sequence[Tensor | None]
) -> dict[str, Tensor]:
    """Join an auxiliary input and its weights to an LSTM's own."""
    names = (f"input_to_{gate}" for gate in GATES)
    pairs = {"x": extra} | dict(zip(names, weights, strict=True))
    joined = {}
    for name, more in pairs.items():
        if name in inputs:
            if more is None or not is_float(more.dtype):
                raise ArgumentError(f"an auxiliary input needs a float {name} as well")
            joined[name] = op.step(workloads.Concat(axis=-1), inputs[name], more)
    return joined


def _sources(
    op: Node, side: int, x: Tensor, extra: Tensor | None, extra_weights: Tensor | None
) -> tuple[Tensor, Tensor | None]:
    """Return what side 0 (forward) or 1 reads, in the order in which it does.

    An auxiliary input with no weights of its own is the backward side's only input.
    """
    if extra is not None and extra_weights is None:
        x, extra = (x, extra)[side], None
    if not is_float(x.dtype):
        raise ArgumentError(f"needs a float input but got {x}")
    return _in_order(op, side, x), extra and _in_order(op, side, extra)


def _in_order(op: Node, side: int, x: Tensor) -> Tensor:
    time = 0 if op.options.time_major else 1
    return op.step(workloads.ReverseV2(axes=(time,)), x) if side else x


def _merged(op: Node, results: list[Tensor]) -> Results:
    if op.options.merge_outputs:
        return op.step(workloads.Concat(axis=-1), *results)
    return results
