"""LSTMs. The tests draw their layers from here too."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from benchmarks.layer import Layer, random_tensor
from benchmarks.tflite_model import Operator, Tensor
from opsapi import workloads

GATES = ("input", "forget", "cell", "output")
FEATURES = ("cifg", "peephole", "projection", "norm")
LITERT_ORDER = [
    "x",
    *(f"input_to_{gate}" for gate in GATES),
    *(f"recurrent_to_{gate}" for gate in GATES),
    *(f"cell_to_{gate}" for gate in GATES if gate != "cell"),
    *(f"{gate}_bias" for gate in GATES),
    *("projection", "projection_bias", "hidden", "cell"),
    *(f"{gate}_norm" for gate in GATES),
]
_ACTIVATIONS = {"none": 0, "relu": 1, "relu6": 3, "tanh": 4}

Tensors = dict[str, Tensor]


def lstm_tensors(
    rng: Any,
    kind: str,
    x: tuple[int, ...],
    state: tuple[int, int, int],
    features: Collection[str] = (),
    *,
    hidden_scale: float = 1 / 128,
    grid: Any = float,
) -> Tensors:
    """Draw an LSTM's inputs, in order. ``state`` is (batch, outputs, units).

    ``kind`` is a type, or "dynamic" for float32 with int8 weights. Every scale goes
    through ``grid``.
    """
    batch, outputs, units = state
    real = "float32" if kind == "dynamic" else kind
    integer = np.dtype(real).kind in "iu"
    matrix = "int8" if integer or kind == "dynamic" else kind
    short = "int16" if integer else real

    def draw(shape: Any, dtype: str, spread: float, **options: Any) -> Tensor:
        t = random_tensor(rng, shape, dtype, spread=spread, **options)
        return replace(t, scale=t.scale and grid(t.scale))

    def weight(shape: Any, dtype: str, spread: float) -> Tensor:
        t = draw(shape, dtype, spread, constant=True)
        codes = np.maximum(t.array, -127) if dtype == "int8" else t.array
        return replace(t, array=codes, zero_point=0)

    def bias(length: int, unit: Any) -> Tensor:
        if not integer:
            return weight((length,), real, 1)
        codes = np.round(rng.normal(0, 0.3, length) / unit())
        if kind == "int16":
            return Tensor(codes.astype("int64"), constant=True)
        return Tensor(codes.astype("int32"), unit(), constant=True)

    t = {"x": draw(x, real, 2), "hidden": draw((batch, outputs), real, 1)}
    t["cell"] = draw((batch, units), short, 2)
    if integer:
        t["cell"].scale = 2.0**-12
    for gate in GATES["cifg" in features :]:
        for name, depth in (("input", x[-1]), ("recurrent", outputs)):
            spread = 2 / max(depth, 1) ** 0.5
            t[f"{name}_to_{gate}"] = weight((units, depth), matrix, spread)
        if "peephole" in features and gate != "cell":
            t[f"cell_to_{gate}"] = weight((units,), short if integer else matrix, 0.5)
        factor, source = t["x"].scale, t[f"input_to_{gate}"]
        if "norm" in features:
            factor, source = 2.0**-10, weight((units,), short, 2)
            t[f"{gate}_norm"] = source
        t[f"{gate}_bias"] = bias(units, lambda: factor * source.scale)  # noqa: B023
    if "projection" in features:
        t["projection"] = weight((outputs, units), matrix, 3 / max(units, 1) ** 0.5)
        unit = t["projection"].scale
        t["projection_bias"] = bias(outputs, lambda: hidden_scale * unit)
    order = dict.fromkeys(["x", "hidden", "cell", *LITERT_ORDER])
    return {name: t[name] for name in order if name in t}


def at_rest(tensors: Tensors) -> Tensors:
    """Make the state zero, and the runtime's own."""
    for t in (tensors["hidden"], tensors["cell"]):
        t.array, t.variable = np.full_like(t.array, t.zero_point), True
    return tensors


def lstm_operator(descriptor: Any, tensors: Tensors) -> Operator:
    """Spell a descriptor as LiteRT's LSTM or UNIDIRECTIONAL_SEQUENCE_LSTM."""
    x, hidden = tensors["x"], tensors["hidden"]
    shape = (*x.array.shape[:-1], hidden.array.shape[1])
    y = Tensor(np.zeros(shape, x.array.dtype), hidden.scale, hidden.zero_point)
    fields = {
        "fusedActivationFunction": _ACTIVATIONS[descriptor.activation],
        "cellClip": descriptor.cell_clip or 0,
        "projClip": descriptor.projection_clip or 0,
        "asymmetricQuantizeInputs": descriptor.asymmetric_quantize_inputs,
    }
    name, options = "LSTM", "LSTMOptions"
    if len(shape) == 3:
        name = "UNIDIRECTIONAL_SEQUENCE_LSTM"
        options = "UnidirectionalSequenceLSTMOptions"
        fields["timeMajor"] = descriptor.time_major
    inner = []
    if x.scale:
        scales = descriptor.gate_scales or (None,) * 4
        inner = [Tensor(np.zeros(0, "int16"), scale or 1.0) for scale in scales]
        coding = descriptor.hidden_scale, descriptor.hidden_zero_point
        coding = coding if coding[0] else (y.scale, y.zero_point)
        inner.append(Tensor(np.zeros(0, "int8"), *coding))
    inputs = list(map(tensors.get, LITERT_ORDER))
    return Operator(name, inputs, [y], options, fields, inner)


def basic_layer(
    rng: Any, batch: int, inputs: int, units: int, scale: float, *, skew: float = 1
) -> Layer:
    """Draw a `QuantizedLstm` of this weight scale. ``skew`` multiplies the biases'."""

    def codes(shape: Any, dtype: str = "uint8", **options: Any) -> Tensor:
        fixed = (2.0**-7, 128) if dtype == "uint8" else (2.0**-11, 0)
        return Tensor(random_tensor(rng, shape, dtype).array, *fixed, **options)

    scale = float(np.float32(scale))
    x, hidden = codes((batch, inputs)), codes((batch, units))
    cell = codes((batch, units), "int16")
    cell.array = cell.array >> rng.integers(0, 5, cell.array.shape, "int16")
    matrix = codes((4 * units, inputs + units), constant=True)
    matrix.scale, matrix.zero_point = scale, int(rng.integers(110, 146))
    offsets = rng.normal(0, 40 / scale, 4 * units).astype("int32")
    bias = Tensor(offsets, skew * scale / 128, constant=True)
    t = {"x": x, "hidden": hidden, "cell": cell}
    for k, gate in enumerate(("input", "cell", "forget", "output")):
        rows = slice(k * units, (k + 1) * units)
        t[f"input_to_{gate}"] = replace(matrix, array=matrix.array[rows, :inputs])
        t[f"recurrent_to_{gate}"] = replace(matrix, array=matrix.array[rows, inputs:])
        t[f"{gate}_bias"] = replace(bias, array=offsets[rows])
    scratch = codes((batch, inputs + units)), codes((batch, 4 * units), "int16")
    operator = Operator(
        "LSTM",
        [x, hidden, matrix, bias, cell],
        [replace(hidden), replace(cell), *scratch],
        "LSTMOptions",
        {"fusedActivationFunction": 4, "kernelType": 1},
        version=2,
    )
    return Layer(workloads.QuantizedLstm(), t, tflite=operator)


def torch_lstm(tensors: Tensors) -> Any:
    """Return torch's LSTM as a function of the layer's inputs, time-major."""
    import torch

    def stacked(name: str) -> Any:
        return torch.from_numpy(np.concat([tensors[name % g].array for g in GATES]))

    bias = stacked("%s_bias")
    weights = [stacked("input_to_%s"), stacked("recurrent_to_%s"), bias, 0 * bias]
    if "projection" in tensors:
        weights.append(torch.from_numpy(tensors["projection"].array))

    def run(x: Any, hidden: Any, cell: Any, *_: Any) -> Any:
        if x.ndim == 2:
            return torch.lstm_cell(x, (hidden, cell), *weights)
        state = (hidden[None], cell[None])
        return torch.lstm(x, state, weights, True, 1, 0.0, False, False, False)

    return run


def _onnx_lstm(tensors: Tensors) -> Any:
    def stacked(name: str) -> Any:
        gates = ("input", "output", "forget", "cell")
        return np.concat([tensors[name % gate].array for gate in gates])[None]

    bias = stacked("%s_bias")
    arrays = stacked("input_to_%s"), stacked("recurrent_to_%s"), np.c_[bias, 0 * bias]
    operands = [tensors["x"], *(Tensor(a, constant=True) for a in arrays)]
    return "LSTM", {"hidden_size": bias.size // 4}, operands


def layers(rng: Any, large: bool) -> Iterator[tuple[str, Layer]]:
    steps, batch, inputs, units = (64, 8, 128, 256) if large else (28, 1, 28, 20)
    sequence = workloads.UnidirectionalSequenceLstm(time_major=True)
    for kind in ("float32", "int8", "dynamic"):
        step = workloads.QLstm() if kind == "int8" else workloads.Lstm()
        for descriptor, lead in ((step, ()), (sequence, (steps,))):
            x, state = (*lead, batch, inputs), (batch, units, units)
            t = at_rest(lstm_tensors(rng, kind, x, state))
            layer = Layer(descriptor, t, tflite=lstm_operator(descriptor, t))
            if kind == "float32":
                layer.torch = torch_lstm(t)
                layer.onnx = _onnx_lstm(t) if lead else None
            yield f"{type(descriptor).__name__} {kind}", layer
    yield "QuantizedLstm uint8", basic_layer(rng, batch, inputs, units, 0.002)
