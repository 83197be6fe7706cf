"""LSTMs, whose state is in variable tensors."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from opsapi import workloads
from opsapi.errors import ArgumentError
from opsapi.formats.tflite import schema
from opsapi.formats.tflite.node import Node, Results, builtin
from opsapi.network import Tensor
from opsapi.ops.recurrent import GATES

_STATE = ("hidden", "cell")


@builtin("UNIDIRECTIONAL_SEQUENCE_LSTM")
def _sequence_lstm(op: Node) -> Results:
    major = bool(op.options.time_major)
    inputs = lstm_inputs(op, op.inputs(1, 24), batch_axis=int(major))
    layer = workloads.UnidirectionalSequenceLstm(
        time_major=major, **lstm_settings(op, inputs)
    )
    y, *state = op.steps(layer, **inputs)
    _keep(op, state)
    return y


@builtin("LSTM")
def _lstm(op: Node) -> Results:
    if op.choice("kernel_type", ("full", "basic")) == "basic":
        return _basic_lstm(op)
    inputs = lstm_inputs(op, op.inputs(1, 24), batch_axis=0)
    state = op.steps(workloads.Lstm(**lstm_settings(op, inputs)), **inputs)
    _keep(op, state)
    return state[0]


def _keep(op: Node, state: Sequence[Tensor]) -> None:
    for name, tensor in zip(_STATE, state, strict=True):
        op.assign(schema.LSTM_INPUTS.index(name), tensor)


def lstm_inputs(op: Node, operands: list[Any], batch_axis: int) -> dict[str, Tensor]:
    """Name operands that are in the file's order. An empty weight is left out."""
    inputs = {
        name: tensor
        for name, tensor in zip(schema.LSTM_INPUTS, operands, strict=True)
        if tensor is not None and (name == "x" or 0 not in tensor.shape)
    }
    x = inputs["x"]
    if len(x.shape) < 2 or not inputs.keys() >= set(_STATE):
        raise ArgumentError("needs an input of 2 axes or more, and two state tensors")
    for name, tensor in inputs.items():
        if name in _STATE:
            inputs[name] = op.reshaped(tensor, (x.shape[batch_axis], -1))
        elif name.endswith("_bias"):
            inputs[name] = op.unscaled(tensor)  # The kernels ignore a bias's scale.
        elif name.startswith("recurrent") and len(tensor.shape) == 1:
            info = replace(tensor.info, shape=tensor.shape * 2, name=None)
            inputs[name] = op.constant(np.diag(op.value(tensor)), info)
        elif name != "x":
            inputs[name] = op.weights_for(x, tensor)
    return inputs


def lstm_settings(op: Node, inputs: dict[str, Tensor]) -> dict[str, Any]:
    """Return the descriptor's fields. Intermediate tensors hold the inner scales."""
    o = op.options
    settings = {
        "activation": op.any_activation,
        "cell_clip": o.cell_clip or None,
        "projection_clip": o.proj_clip or None,
        "asymmetric_quantize_inputs": bool(o.asymmetric_quantize_inputs),
    }
    if not inputs["x"].info.quantized or not (inner := op.intermediates):
        return settings
    if len(inner) != 5:
        raise ArgumentError(
            f"an integer LSTM with {len(inner)} intermediate tensors is not supported, "
            "only the kernel with 5"
        )
    *gates, hidden = inner
    if "forget_norm" in inputs:
        settings["gate_scales"] = [gate and gate.scale for gate in gates]
    if hidden and hidden.quantized:
        settings |= {
            "hidden_scale": hidden.scale,
            "hidden_zero_point": hidden.zero_point,
        }
    return settings


def _basic_lstm(op: Node) -> Results:
    """The cell with one matrix. Its last two outputs are the kernel's scratch space."""
    x, hidden, matrix, bias, cell = op.inputs(5)
    op.scratch_outputs = 2
    rows = workloads.Splitter(axis=0, parts=len(GATES))
    columns = workloads.Splitter(axis=1, sizes=(op.shape(x, rank=2)[1], -1))
    inputs = {"x": x, "hidden": hidden, "cell": cell}
    parts = op.steps(rows, matrix), op.steps(rows, bias)
    for gate, weights, offsets in zip(schema.BASIC_LSTM_GATES, *parts, strict=True):
        names = f"input_to_{gate}", f"recurrent_to_{gate}", f"{gate}_bias"
        inputs |= zip(names, (*op.steps(columns, weights), offsets), strict=True)
    layer = workloads.QuantizedLstm() if x.info.quantized else workloads.Lstm()
    hidden, cell = op.steps(layer, **inputs)
    op.assign(1, hidden)
    op.assign(4, cell)
    return hidden, cell
