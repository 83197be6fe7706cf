"""Writing recurrent layers, whose operators keep their state in variable tensors."""

from __future__ import annotations

import inspect
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from opsapi import quant
from opsapi.arrays import INT16, INT32, is_float
from opsapi.formats.tflite import schema
from opsapi.formats.tflite.writing.control import Loop
from opsapi.formats.tflite.writing.elementwise import binary, fused
from opsapi.formats.tflite.writing.flatbuffer import Slot
from opsapi.formats.tflite.writing.writer import (
    LITERT,
    Results,
    Writer,
    constant,
    exporter,
    require,
    require_plain_codes,
)
from opsapi.network import Layer, Tensor
from opsapi.ops.sequences import USUAL_ACTIVATIONS
from opsapi.quant import Infos, TensorInfo
from opsapi.workloads import (
    Activation,
    Concat,
    FullyConnected,
    Gather,
    Lstm,
    QuantizedLstm,
    Recurrence,
    ReverseV2,
    Splitter,
    Svdf,
    UnidirectionalSequenceLstm,
)


def kept_state(layer: Layer) -> Iterable[tuple[Tensor | None, Tensor]]:
    """Pair each input that the layer's operator keeps as state with its next value."""
    if isinstance(layer.descriptor, Lstm | UnidirectionalSequenceLstm):
        return zip(layer.inputs[1:3], layer.outputs[-2:], strict=True)
    if isinstance(layer.descriptor, Svdf):
        return [(layer.inputs[1], layer.outputs[1])]
    return []


def _variable(w: Writer, state: Slot) -> Slot:
    return state if state.variable else w.copy(state, Slot(state.info, variable=True))


def _by_name(layer: Any, inputs: Any) -> dict[str, Slot]:
    pairs = zip(inspect.signature(layer.infer).parameters, inputs, strict=False)
    return {name: x for name, x in pairs if x}


@exporter(Lstm, UnidirectionalSequenceLstm)
def _lstm(w: Writer, layer: Any, outputs: Infos, *inputs: Slot | None) -> Results:
    named, sequence = _by_name(layer, inputs), len(outputs) == 3
    require(layer.activation != "none", "LiteRT's LSTM needs an activation")
    if named["x"].info.quantized:
        inner, version = _check_integer_lstm(layer, named, outputs), 1
    else:
        inner, (named, version) = (), _float_lstm(w, layer, named)
    for name in ("hidden", "cell"):
        named[name] = _variable(w, named[name])
    options = fused(layer.activation)
    if sequence:
        options["time_major"] = layer.time_major
    (y,) = w.emit(
        "UNIDIRECTIONAL_SEQUENCE_LSTM" if sequence else "LSTM",
        [named.get(name) for name in schema.LSTM_INPUTS],
        outputs[:1],
        version=version + (version > 1 and not sequence),
        intermediates=inner,
        cell_clip=layer.cell_clip or 0,
        proj_clip=layer.projection_clip or 0,
        asymmetric_quantize_inputs=layer.asymmetric_quantize_inputs,
        **options,
    )
    state = ("hidden", "cell") if sequence else ("cell",)  # A step's y is its hidden.
    return [y, *(w.copy(named[name]) for name in state)]


def _float_lstm(
    w: Writer, layer: Any, named: dict[str, Slot]
) -> tuple[dict[str, Slot], int]:
    widens = named["hidden"].shape[1] > named["cell"].shape[1]
    require(not widens, "LiteRT's LSTM cannot project to more outputs than units")
    matrices = [x.info for name, x in named.items() if _is_matrix(name, x)]
    if not all(m.dtype == np.int8 and not (m.zero_point or m.axis) for m in matrices):
        return {name: w.real(x) for name, x in named.items()}, 1
    require(all(m.axis is None for m in matrices), "LiteRT needs one scale a matrix")
    peepholes = [x for name, x in named.items() if name.startswith("cell_to")]
    require(all(x.dtype == np.int8 for x in peepholes), "LiteRT needs int8 peepholes")
    return named, 2 + layer.asymmetric_quantize_inputs


def _is_matrix(name: str, x: Slot) -> bool:
    return len(x.shape) == 2 and name not in ("x", "hidden", "cell")


def _check_integer_lstm(layer: Any, named: dict[str, Slot], outputs: Infos) -> Infos:
    """Refuse what LiteRT's kernel would misread, and describe its inner tensors."""
    infos, hidden = [x.info for x in named.values()], named["hidden"].info
    rule = LITERT.rule(layer.family, infos, outputs)
    require(rule != quant.ViaFloat(), "LiteRT needs int8, and a cell scale of 2**-k")
    require_plain_codes(*infos)
    for name, x in named.items():
        plain = x.dtype == np.int8 and not x.info.zero_point
        require(
            plain or not _is_matrix(name, x), "LiteRT needs symmetric int8 matrices"
        )
        require(x.dtype == INT32 or not name.endswith("bias"), "it needs int32 biases")
    clips = layer.projection_clip and "projection" in named
    require(not (clips and hidden.zero_point), "LiteRT clips around code 0")
    if "cell_to_forget" in named:
        units = named["cell"].shape[1]
        require(hidden.shape[1] == units < 16, "LiteRT rounds such peepholes otherwise")
    scales = layer.gate_scales or (None,) * 4
    gates = [TensorInfo((0,), INT16, scale=scale or 2**-12) for scale in scales]
    if layer.hidden_scale:
        hidden = replace(
            hidden, scale=layer.hidden_scale, zero_point=layer.hidden_zero_point
        )
    return [*gates, replace(hidden, shape=(0,))]


@exporter(QuantizedLstm)
def _basic_lstm(w: Writer, layer: Any, outputs: Infos, *inputs: Slot | None) -> Results:
    named, gates = _by_name(layer, inputs), schema.BASIC_LSTM_GATES
    x, hidden, cell = (named[name] for name in ("x", "hidden", "cell"))
    rows = (
        w.add(Concat(axis=1), named[f"input_to_{g}"], named[f"recurrent_to_{g}"])
        for g in gates
    )
    matrix = w.add(Concat(axis=0), *rows)
    bias = w.add(Concat(axis=0), *(named[f"{gate}_bias"] for gate in gates))
    require(matrix.dtype == np.uint8, "LiteRT's basic cell needs uint8 matrices")
    require(bias.dtype == INT32 and bias.info.quantized, "its biases need their scale")
    scratch = [
        replace(x.info, shape=(x.shape[0], matrix.shape[1])),
        replace(cell.info, shape=(x.shape[0], matrix.shape[0])),
    ]
    operands = [x, w.copy(hidden), matrix, bias, w.copy(cell)]  # It overwrites these.
    results = [*outputs, *scratch]
    return w.emit("LSTM", operands, results, kernel_type=1, **fused("tanh"))[:2]


@exporter(Svdf)
def _svdf(
    w: Writer, layer: Svdf, outputs: Infos, x: Slot, state: Slot, *weights: Any
) -> Results:
    features, times, bias, *_ = *weights, None
    dynamic = is_float(x.dtype) and features.info.quantized
    require_plain_codes(x.info, state.info, features.info, times.info)
    require(
        features.info.quantized == times.info.quantized, "its matrices differ in type"
    )
    if x.info.quantized:
        require(
            state.dtype == times.dtype == INT16, "LiteRT needs int16 state and times"
        )
        require(layer.activation == "relu", "LiteRT's integer SVDF needs a ReLU")
        require(outputs[0].zero_point == -128, "LiteRT's integer SVDF does not rectify")
    variable, asymmetric = _variable(w, state), layer.asymmetric_quantize_inputs
    (y,) = w.emit(
        "SVDF",
        [x, features, times, bias, variable],
        outputs[:1],
        version=(4 if asymmetric else 2) if dynamic else 1,
        rank=layer.rank,
        asymmetric_quantize_inputs=asymmetric,
        **fused(layer.activation),
    )
    return y, w.copy(variable)


@exporter(Recurrence)
def _recurrence(
    w: Writer, layer: Recurrence, outputs: Infos, *inputs: Slot | None
) -> Results:
    """Take the products of every input at once, and then loop over the steps."""
    named, usual = _by_name(layer, inputs), USUAL_ACTIVATIONS[layer.kind]
    names = layer.activations or usual
    plain = set(names) <= {"sigmoid", "tanh", "relu"}
    extras = layer.clip or layer.coupled or named.keys() & {"lengths", "peepholes"}
    require(plain and not extras, "only plain cells over whole sequences are written")
    flip = ReverseV2(axes=(0,) * layer.reverse)
    product = FullyConnected(keep_num_dims=True)
    fed = w.add(product, w.add(flip, named["x"]), named["weights"], named.get("bias"))
    zeros = constant(np.zeros(outputs[1].shape))
    state = [named.get(name, zeros) for name in ("hidden", "cell")[: len(outputs) - 1]]
    bias = named.get("recurrent_bias") or constant(np.zeros(fed.shape[2]))
    loop = Loop(w, state, [fed, named["recurrent"], bias], trips=fed.shape[0])
    inner, (rows, *matrix) = loop.body, loop.captured
    functions = [partial(inner.add, Activation(function=name)) for name in names]  # type: ignore[arg-type]
    row = inner.add(Gather(), rows, loop.trip)
    after = _STEPS[layer.kind](inner, layer, functions, row, matrix, *loop.carried)
    *last, hidden = loop.close(after, after[:1])
    return [w.add(flip, hidden), *last]


def _rnn(w: Writer, _: Any, f: Any, fed: Slot, matrix: Any, hidden: Slot) -> list[Slot]:
    return [f[0](binary(w, "add", fed, w.add(FullyConnected(), hidden, *matrix)))]


def _gru(
    w: Writer, layer: Any, f: Any, fed: Slot, matrix: Any, hidden: Slot
) -> list[Slot]:
    given = _gates(w, fed, 3)
    sums = _gates(w, w.add(FullyConnected(), hidden, *matrix), 3)
    update, reset = (f[0](binary(w, "add", given[k], sums[k])) for k in (0, 1))
    if layer.reset_after:
        recalled = binary(w, "mul", reset, sums[2])
    else:
        product = w.add(FullyConnected(), binary(w, "mul", reset, hidden), *matrix)
        recalled = _gates(w, product, 3)[2]
    candidate = f[1](binary(w, "add", given[2], recalled))
    new = binary(w, "mul", binary(w, "sub", 1, update), candidate)
    return [binary(w, "add", new, binary(w, "mul", update, hidden))]


def _stacked_lstm(
    w: Writer, _: Any, f: Any, fed: Slot, matrix: Any, hidden: Slot, cell: Slot
) -> list[Slot]:
    sums = binary(w, "add", fed, w.add(FullyConnected(), hidden, *matrix))
    admit, show, keep, new = _gates(w, sums, 4)
    kept = binary(w, "mul", f[0](keep), cell)
    cell = binary(w, "add", kept, binary(w, "mul", f[0](admit), f[1](new)))
    return [binary(w, "mul", f[0](show), f[2](cell)), cell]


def _gates(w: Writer, sums: Slot, count: int) -> list[Slot]:
    split = Splitter(axis=1, parts=count)
    return w.export(split, split.infer(sums.info), [sums])


_STEPS: dict[str, Any] = {"rnn": _rnn, "gru": _gru, "lstm": _stacked_lstm}
