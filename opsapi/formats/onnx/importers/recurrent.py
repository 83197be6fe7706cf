"""RNN, GRU and LSTM."""

from __future__ import annotations

from typing import Any

from opsapi.errors import ArgumentError
from opsapi.formats.onnx.node import Node, Results, importer
from opsapi.network import Tensor
from opsapi.ops.sequences import USUAL_ACTIVATIONS
from opsapi.workloads import Gather, Recurrence, Splitter, Stack

DIRECTIONS = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
# Each function, and the defaults of its alpha and beta.
_ACTIVATIONS: dict[str, tuple[Any, ...]] = {
    "affine": ("affine", 1.0, 0.0),
    "elu": ("elu", 1.0),
    "hardsigmoid": ("hard_sigmoid", 0.2, 0.5),
    "leakyrelu": ("leaky_relu", 0.01),
    "scaledtanh": ("scaled_tanh", None, None),
    "thresholdedrelu": ("thresholded_relu", 1.0),
}


@importer("RNN", "GRU", "LSTM")
def _recurrent(node: Node) -> Results:
    kind: Any = node.op.lower()
    directions = node.choice("direction", DIRECTIONS)
    batch_first = node.choice("layout", {None: 0, 0: 0, 1: 1})
    activations = _activations(node, len(USUAL_ACTIVATIONS[kind]), len(directions))
    reset_after = bool(node.attribute("linear_before_reset"))
    x, runs = node.move_axis(node.inputs[0], batch_first, 0), []
    for k, reverse in enumerate(directions):
        layer = Recurrence(
            kind=kind,
            reset_after=reset_after if kind == "gru" else None,
            coupled=bool(node.attribute("input_forget")),
            activations=activations[k],
            clip=node.attribute("clip"),
            reverse=reverse,
        )
        operands = _operands(node, k, len(directions), batch_first)
        runs.append(node.add(layer, x, **operands))
    steps, *states = zip(*runs, strict=True)
    y = node.add(Stack(axis=1), *steps)
    y = node.move_axis(y, 2, 0) if batch_first else y
    return y, *(node.add(Stack(axis=batch_first), *state) for state in states)


def _operands(node: Node, k: int, count: int, batch_first: int) -> dict[str, Any]:
    """Return the inputs of direction ``k``, by the names that `Recurrence` has."""
    _, weights, recurrent, biases, lengths, hidden, cell, peepholes = node.padded(8)

    def own(x: Tensor | None, axis: int = 0) -> Tensor | None:
        if x and x.shape[axis] != count:
            raise ArgumentError(f"shape {x.shape} is not for {count} direction(s)")
        return x and node.add(Gather(axis=axis), x, node.constant(k))

    if node.attribute("hidden_size", recurrent.shape[2]) != recurrent.shape[2]:
        raise ArgumentError(f"hidden_size does not fit weights {recurrent.shape}")
    bias = recurrent_bias = None
    if biases:
        bias, recurrent_bias = node.add(Splitter(axis=0, parts=2), own(biases))
    return {
        "weights": own(weights),
        "recurrent": own(recurrent),
        "bias": bias,
        "recurrent_bias": recurrent_bias,
        "hidden": own(hidden, batch_first),
        "lengths": lengths,
        "cell": own(cell, batch_first),
        "peepholes": own(peepholes),
    }


def _activations(node: Node, each: int, directions: int) -> list[Any]:
    """List each direction's functions. One takes an alpha or a beta if it needs one."""
    names = node.attribute("activations")
    numbers = [iter(node.attribute(f"activation_{n}", ())) for n in ("alpha", "beta")]
    if names is None:
        return [None] * directions
    if len(names) not in (each * directions, 2 * each):
        raise ArgumentError(f"it needs {each * directions} activations but has {names}")
    entries = []
    for name in names:
        function, *defaults = _ACTIVATIONS.get(name.lower(), (name.lower(),))
        entries.append((function, *map(next, numbers, defaults)))
    return [entries[k * each : (k + 1) * each] for k in range(directions)]
