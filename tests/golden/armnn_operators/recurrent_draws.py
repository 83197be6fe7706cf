"""Seeded LSTM cells, with every combination of their optional parts."""

from dataclasses import replace
from itertools import product

from benchmarks.tflite_model import Tensor

from ..cases import Case
from .sources import Source, single

GATES = ("input", "forget", "cell", "output")


def _lstm_shapes(cifg, peephole, projection, layer_norm):
    features, units, results = 5, 8, 6 if projection else 8
    shapes = {}
    for gate in GATES[cifg:]:
        shapes[f"input_to_{gate}_weights"] = (units, features)
        shapes[f"recurrent_to_{gate}_weights"] = (units, results)
        shapes[f"{gate}_bias"] = (units,)
        if peephole and gate != "cell":
            shapes[f"cell_to_{gate}_weights"] = (units,)
        if layer_norm:
            shapes[f"{gate}_layer_norm_weights"] = (units,)
    if projection:
        shapes |= {
            "projection_weights": (results, units),
            "projection_bias": (results,),
        }
    return features, units, results, shapes


def _lstm_variants():
    names = ("cifg", "peephole", "projection", "layer_norm")
    for flags in product((False, True), repeat=4):
        yield flags, [name for name, on in zip(names, flags, strict=True) if on]


def lstm(rng, layer, size):
    draw, batch = Source(rng, "float32", "random"), 3 * size
    for flags, tags in _lstm_variants():
        features, units, results, shapes = _lstm_shapes(*flags)
        widths = {"x": features, "output_state": results, "cell_state": units}
        inputs = {name: draw.tensor((batch, n), 2) for name, n in widths.items()}
        inputs |= {k: draw.tensor(s, 1, constant=True) for k, s in shapes.items()}
        widths = {"scratch": units * (4 - flags[0]), "output_state": results}
        widths |= {"cell_state": units, "y": results}
        outputs = {name: draw.tensor((batch, n)) for name, n in widths.items()}
        fields = {"activation": draw.pick("tanh", "tanh", "relu", "relu6", "sigmoid")}
        fields |= {
            "cell_clip": draw.pick(0, 0.75),
            "projection_clip": draw.pick(0, 0.5),
        }
        yield Case(layer, fields, inputs, outputs, tags)


def q_lstm(rng, layer, size):
    draw, batch = Source(rng, "int8", "random"), 3 * size
    for flags, tags in _lstm_variants():
        features, units, results, shapes = _lstm_shapes(*flags)
        state = draw.tensor((batch, results), 1)
        cell = draw.tensor((batch, units), dtype="int16", scale=2.0**-11)
        cell.array //= 8
        inputs = {"x": draw.tensor((batch, features), 2)}
        inputs |= {"output_state": state, "cell_state": cell}
        inputs |= {k: _q_lstm_constant(draw, k, s) for k, s in shapes.items()}
        hidden = draw.tensor((), 1) if "projection" in tags else state
        if "projection" in tags:
            unit = single(hidden.scale * inputs["projection_weights"].scale)
            inputs["projection_bias"].scale = unit
        if "layer_norm" not in tags:  # Arm NN then ignores the gates' biases.
            for gate in GATES[flags[0] :]:
                inputs[f"{gate}_bias"].array[:] = 0
        fields = {
            f"{g}_intermediate_scale": single(rng.uniform(2, 4) / 1e4) for g in GATES
        }
        fields |= {
            "cell_clip": draw.pick(0, 0.75),
            "projection_clip": draw.pick(0, 0.5),
        }
        fields["hidden_state_scale"] = hidden.scale
        fields["hidden_state_zero_point"] = hidden.zero_point
        outputs = {"output_state": state, "cell_state": cell, "y": state}
        yield Case(
            layer, fields, inputs, {k: replace(t) for k, t in outputs.items()}, tags
        )


def _q_lstm_constant(draw, name, shape):
    if name.endswith("bias"):
        return Tensor(draw.rng.integers(-3000, 3000, shape, "i4"), constant=True)
    dtype = "int16" if len(shape) == 1 else "int8"
    return draw.tensor(shape, 0.5, dtype=dtype, zero_point=0, constant=True)
