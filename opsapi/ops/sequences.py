"""Recurrent layers whose gates are stacked in one matrix."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeAlias

from opsapi.arrays import (
    Array,
    astype,
    checks,
    clamp,
    divide,
    dtype_of,
    filled,
    is_integer,
    namespace,
    scan,
)
from opsapi.arrays.loops import Arrays
from opsapi.errors import ArgumentError
from opsapi.ops import activation
from opsapi.ops.common import operator, positions, reals
from opsapi.ops.recurrent import RealCell, checked_size, rows_times
from opsapi.ops.reduction import widest_integer
from opsapi.quant.rules import Map

__all__ = ["recurrence"]

Kind: TypeAlias = Literal["rnn", "gru", "lstm"]
Named: TypeAlias = str | Sequence[str | float]
Step: TypeAlias = Callable[[Arrays, Array], Arrays]

GATE_COUNTS = {"rnn": 1, "gru": 3, "lstm": 4}
USUAL_ACTIVATIONS = {
    "rnn": ("tanh",),
    "gru": ("sigmoid", "tanh"),
    "lstm": ("sigmoid", "tanh", "tanh"),
}
# Each function, and the count of its numbers.
_ACTIVATIONS: dict[str, tuple[Callable[..., Array], int]] = {
    "relu": (activation.relu, 0),
    "sigmoid": (activation.sigmoid, 0),
    "softplus": (activation.softplus, 0),
    "softsign": (lambda x: divide(x, 1 + abs(x)), 0),
    "tanh": (activation.tanh, 0),
    "elu": (lambda x, a: activation.elu(x, alpha=a), 1),
    "leaky_relu": (lambda x, a: activation.leaky_relu(x, alpha=a), 1),
    "thresholded_relu": (lambda x, a: namespace(x).where(x <= a, 0.0, x), 1),
    "affine": (lambda x, a, b: a * x + b, 2),
    "hard_sigmoid": (lambda x, a, b: clamp(a * x + b, 0.0, 1.0), 2),
    "scaled_tanh": (lambda x, a, b: activation.tanh(x, gain=a, input_gain=b), 2),
}


@operator
def recurrence(
    x: Array,
    /,
    *,
    weights: Array,
    recurrent: Array,
    bias: Array | None = None,
    recurrent_bias: Array | None = None,
    hidden: Array | None = None,
    lengths: Array | None = None,
    cell: Array | None = None,
    peepholes: Array | None = None,
    kind: Kind,
    reset_after: bool | None = None,
    coupled: bool = False,
    activations: Sequence[Named] | None = None,
    clip: float | None = None,
    reverse: bool = False,
) -> Arrays:
    """Run an RNN, a GRU or an LSTM. Return every ``hidden``, and then the last state.

    ``x`` is (time, batch, inputs). The gates' rows are stacked in ONNX's order, in
    ``weights`` (gates * units, inputs), ``recurrent`` (gates * units, units) and the
    biases. ``hidden`` and ``cell`` are (batch, units). What is left out is zero. With
    ``a`` a gate's sum from ``x`` and ``b`` that from ``hidden``:

    - ``"rnn"`` gives ``tanh(a + b)``.
    - ``"gru"`` has an update gate ``z``, a reset gate ``r`` and a candidate ``n``, and
      gives ``(1 - z) * n + z * hidden``. With ``reset_after``, as in torch and Keras,
      ``n`` is ``tanh(a + r * b)``; without, ``r`` multiplies ``hidden`` before that.
    - ``"lstm"`` is `lstm` with the gates input, output, forget and cell, and
      ``peepholes`` for the first three. If ``coupled``, forget is 1 minus input.

    ``activations`` replace the sigmoid and each tanh, by a name or by a tuple such as
    ``("leaky_relu", 0.1)``. ``clip`` limits the size of each gate's sum. Past its one
    of ``lengths`` (batch,), an item gives zeros and keeps its state.
    """
    checks.choice("kind", kind, GATE_COUNTS)
    _check_options(kind, reset_after, coupled, cell is None and peepholes is None)
    given = {"weights": weights, "recurrent": recurrent, "bias": bias, "hidden": hidden}
    given |= {"recurrent_bias": recurrent_bias, "cell": cell, "peepholes": peepholes}
    real, own = _operands(x, given, GATE_COUNTS[kind])
    functions = _functions(
        USUAL_ACTIVATIONS[kind], activations, checked_size("clip", clip)
    )
    fed = rows_times(real, own["weights"], dtype_of(real)) + own["bias"]
    state: Arrays = (own["hidden"],)
    if kind == "gru":
        step = _gru(
            own["recurrent"], own["recurrent_bias"], bool(reset_after), *functions
        )
    elif kind == "rnn":
        step, fed = _rnn(own["recurrent"], *functions), fed + own["recurrent_bias"]
    else:
        seen = None if peepholes is None else own["peepholes"]
        step = _StackedLstm(own["recurrent"], seen, coupled, functions).step
        state, fed = (*state, own["cell"]), fed + own["recurrent_bias"]
    results = _sweep(step, state, fed, lengths, checks.flag("reverse", reverse))
    return tuple(astype(y, dtype_of(x)) for y in results)


def _check_options(
    kind: Kind, reset_after: bool | None, coupled: bool, plain: bool
) -> None:
    if (reset_after is None) == (kind == "gru"):
        raise ArgumentError(
            "a GRU, and no other kind, needs reset_after: True as in torch and Keras, "
            "or False as in ONNX by default"
        )
    checks.flag("reset_after", False if reset_after is None else reset_after)
    if (checks.flag("coupled", coupled) or not plain) and kind != "lstm":
        raise ArgumentError("cell, peepholes and coupled are only for an LSTM")


def _operands(
    x: Array, given: dict[str, Array | None], gates: int
) -> tuple[Array, dict[str, Array]]:
    """Check the real operands, and put zeros for those that are left out."""
    present = {name: array for name, array in given.items() if array is not None}
    arrays = reals(x, *present.values())
    real, *values = map(namespace(*arrays).asarray, arrays)
    own = dict(zip(present, values, strict=True))
    if x.ndim != 3 or own["recurrent"].ndim != 2 or 0 in own["weights"].shape:
        raise ArgumentError(
            "needs x of shape (time, batch, inputs), and matrices of weights, but got "
            f"shapes {tuple(x.shape)} and {tuple(own['recurrent'].shape)}"
        )
    (_, batch, inputs), units = x.shape, own["recurrent"].shape[1]
    rows = gates * units
    shapes = {"weights": (rows, inputs), "recurrent": (rows, units), "bias": (rows,)}
    shapes |= {"recurrent_bias": (rows,), "peepholes": (3 * units,)}
    for name in given:
        shape = shapes.get(name, (batch, units))
        found = tuple(own.setdefault(name, filled(shape, 0, like=real)).shape)
        if found != shape:
            raise ArgumentError(f"{name} must have shape {shape} but got {found}")
    return real, own


def _functions(
    usual: Sequence[str], chosen: Sequence[Named] | None, clip: float | None
) -> list[Map]:
    """Return the activations. An LSTM's third, of its cell state, is not clipped."""
    entries = (
        usual if chosen is None else checks.sequence("activations", chosen, "names")
    )
    if len(entries) != len(usual):
        raise ArgumentError(f"needs activations like {usual} but got {chosen}")
    return [
        _function(entry, clip if k < 2 else None) for k, entry in enumerate(entries)
    ]


def _function(entry: Named, clip: float | None) -> Map:
    parts: Sequence[Any] = (
        [entry] if isinstance(entry, str) else checks.sequence("it", entry, "values")
    )
    checks.choice("an activation", next(iter(parts), None), _ACTIVATIONS)
    function, count = _ACTIVATIONS[parts[0]]
    if len(parts) != 1 + count:
        raise ArgumentError(f"{parts[0]} takes {count} number(s) but got {entry!r}")
    numbers = [checks.finite(f"a number of {parts[0]}", n) for n in parts[1:]]
    return lambda x: function(x if clip is None else clamp(x, -clip, clip), *numbers)


def _rnn(matrix: Array, f: Map) -> Step:
    return lambda state, fed: (f(fed + rows_times(state[0], matrix, dtype_of(fed))),)


def _gru(matrix: Array, bias: Array, reset_after: bool, f: Map, g: Map) -> Step:
    n = matrix.shape[1]

    def recur(hidden: Array, rows: slice) -> Array:
        return rows_times(hidden, matrix[rows, :], dtype_of(hidden)) + bias[rows]

    def step(state: Arrays, fed: Array) -> Arrays:
        (hidden,) = state
        sums = recur(hidden, slice(None if reset_after else 2 * n))
        update, reset = (f(fed[:, k : k + n] + sums[:, k : k + n]) for k in (0, n))
        if reset_after:
            carried = reset * sums[:, 2 * n :]
        else:
            carried = recur(reset * hidden, slice(2 * n, None))
        return ((1 - update) * g(fed[:, 2 * n :] + carried) + update * hidden,)

    return step


class _StackedLstm(RealCell):
    """`lstm`'s cell, with other activations and another order of gates."""

    _ORDER = ("input", "output", "forget", "cell")

    def __init__(
        self,
        matrix: Array,
        peepholes: Array | None,
        coupled: bool,
        functions: list[Map],
    ) -> None:
        super().__init__("tanh", None, None)
        self.matrix, self.coupled, self.functions = matrix, coupled, functions
        n, self.peepholes = matrix.shape[1], {}
        if peepholes is not None:
            for k, gate in enumerate(self._ORDER[:3]):
                self.peepholes[f"cell_to_{gate}"] = peepholes[k * n : k * n + n]

    def step(self, state: Arrays, fed: Array) -> Arrays:
        sums = self.recur(fed, state[0], self.matrix)
        return self.advance(sums, state[1], self.peepholes, self._ORDER)

    def activate(self, gate: str, sums: Array) -> Array:
        return self.functions[gate == "cell"](sums)

    def remember(self, forget: Array, cell: Array, admit: Array, new: Array) -> Array:
        return super().remember(1 - admit if self.coupled else forget, cell, admit, new)

    def expose(self, output: Array, cell: Array) -> Array:
        return output * self.functions[2](cell)


def _sweep(
    step: Step, state: Arrays, fed: Array, lengths: Array | None, reverse: bool
) -> Arrays:
    xp, (count, batch, _) = namespace(fed), fed.shape
    if not count or not batch:
        return filled((count, *state[0].shape), 0, like=fed), *state
    xs = [fed] if lengths is None else [fed, _live(lengths, count, batch)]

    def masked(before: Arrays, now: Arrays) -> tuple[Arrays, Arrays]:
        after = step(before, now[0])
        if lengths is None:
            return after, after[:1]
        kept = tuple(
            xp.where(now[1], *pair) for pair in zip(after, before, strict=True)
        )
        return kept, (xp.where(now[1], after[0], 0.0),)

    state, (y,) = scan(
        masked, state, [xp.flip(x, axis=0) if reverse else x for x in xs]
    )
    return xp.flip(y, axis=0) if reverse else y, *state


def _live(lengths: Array, count: int, batch: int) -> Array:
    if tuple(lengths.shape) != (batch,) or not is_integer(dtype_of(lengths)):
        raise ArgumentError(
            f"lengths must be {batch} integers but got {dtype_of(lengths)} of shape "
            f"{tuple(lengths.shape)}"
        )
    wide = widest_integer(lengths)
    steps = astype(positions(count, 0, 3, beside=lengths), wide)
    return steps < astype(lengths, wide)[:, None]
