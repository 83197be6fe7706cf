"""Long short-term memory: the structure of the cell, and its real arithmetic."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import partial
from numbers import Real
from typing import Literal, TypeAlias

from opsapi.arrays import (
    Array,
    DType,
    Shape,
    astype,
    checks,
    clamp,
    divide,
    dot,
    dtype_of,
    filled,
    namespace,
    scan,
    sqrt,
    total,
)
from opsapi.arrays.loops import Arrays
from opsapi.errors import ArgumentError
from opsapi.ops.activation import bounded_relu, relu, sigmoid, tanh
from opsapi.ops.common import operator, reals

__all__ = ["lstm", "sequence_lstm"]

Weights: TypeAlias = Mapping[str, Array]
CellActivation: TypeAlias = Literal["tanh", "sigmoid", "relu", "relu6", "none"]

GATES = ("input", "forget", "cell", "output")
ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "tanh": tanh,
    "sigmoid": sigmoid,
    "relu": relu,
    "relu6": partial(bounded_relu, upper=6.0),
    "none": lambda x: x,
}


@operator
def lstm(
    x: Array,
    /,
    *,
    hidden: Array,
    cell: Array,
    activation: CellActivation = "tanh",
    cell_clip: float | None = None,
    projection_clip: float | None = None,
    **weights: Array,
) -> Arrays:
    """Take one step of an LSTM, and return the next ``hidden`` and ``cell``.

    ``x`` is (batch, inputs), ``hidden`` (batch, outputs) and ``cell`` (batch, units).
    Each gate, of ``input``, ``forget``, ``cell`` and ``output``, has the weights
    ``input_to_<gate>`` (units, inputs), ``recurrent_to_<gate>`` (units, outputs) and
    ``<gate>_bias`` (units,). With ``s(gate)`` the sum of its two products and bias::

        cell = sigmoid(s(forget)) * cell + sigmoid(s(input)) * activation(s(cell))
        hidden = sigmoid(s(output)) * activation(cell)

    The other features follow from which weights are given:

    - With none for the input gate (CIFG), that gate is 1 minus the forget gate.
    - Peepholes ``cell_to_<gate>`` (units,), for all gates but ``cell``, add their
      product with the cell state to the sum. The output gate sees the new state.
    - With ``<gate>_norm`` (units,), a sum is brought to mean 0 and variance 1 (with an
      epsilon of 1e-8) and multiplied by it, before the bias is added.
    - ``projection`` (outputs, units), with ``projection_bias`` (outputs,) if given,
      is applied to ``hidden`` last.

    The clips limit the size of the new cell state and of the projection. The results
    have the type of ``x``.
    """
    arithmetic = RealCell(activation, cell_clip, projection_clip)
    return _on_reals(arithmetic, x, hidden, cell, weights, time_axis=None)


@operator
def sequence_lstm(
    x: Array,
    /,
    *,
    hidden: Array,
    cell: Array,
    time_major: bool,
    activation: CellActivation = "tanh",
    cell_clip: float | None = None,
    projection_clip: float | None = None,
    **weights: Array,
) -> Arrays:
    """Run `lstm` along a sequence. Return every ``hidden``, and then the last state.

    ``x`` is (time, batch, inputs) if ``time_major``, else (batch, time, inputs), and
    the first result is laid out alike. 16-bit floats carry their state in float32.
    """
    arithmetic = RealCell(activation, cell_clip, projection_clip)
    return _on_reals(arithmetic, x, hidden, cell, weights, time_axis_of(time_major))


def _on_reals(
    arithmetic: Cell,
    x: Array,
    hidden: Array,
    cell: Array,
    weights: Weights,
    time_axis: int | None,
) -> Arrays:
    real, hidden, cell, *values = reals(x, hidden, cell, *weights.values())
    weights = dict(zip(weights, values, strict=True))
    shapes = {name: tuple(w.shape) for name, w in weights.items()}
    check_shapes(
        tuple(x.shape), tuple(hidden.shape), tuple(cell.shape), shapes, time_axis
    )
    results = arithmetic.run(real, hidden, cell, weights, time_axis)
    return tuple(astype(y, dtype_of(x)) for y in results)


class Cell(ABC):
    """The structure of an LSTM. A subclass says how each of its parts is computed.

    The gates' matrices are stacked, so that one product serves them all.
    """

    def run(
        self,
        x: Array,
        hidden: Array,
        cell: Array,
        weights: Weights,
        time_axis: int | None,
    ) -> Arrays:
        """Compute `sequence_lstm`, or `lstm` if there is no ``time_axis``."""
        xp, gates = namespace(x, hidden, cell, *weights.values()), gates_of(weights)

        def stacked(name: str) -> Array:
            return xp.concat([weights[name.format(gate)] for gate in gates])

        bias = None if "forget_norm" in weights else stacked("{}_bias")
        fed = self.feed(x, stacked("input_to_{}"), bias)
        recurrent = stacked("recurrent_to_{}")

        def step(state: Arrays, now: Arrays) -> tuple[Arrays, Arrays]:
            sums = self.recur(now[0], state[0], recurrent)
            state = self.advance(sums, state[1], weights, gates)
            return state, state[:1]

        if time_axis is None:
            return step((hidden, cell), (fed,))[0]
        if not x.shape[time_axis]:
            y = filled((*x.shape[:2], hidden.shape[1]), 0, like=hidden)
            return y, hidden, cell
        order = (time_axis, 1 - time_axis, 2)
        state, (y,) = scan(step, (hidden, cell), [xp.permute_dims(fed, order)])
        return xp.permute_dims(y, order), *state

    def advance(
        self, sums: Array, cell: Array, weights: Weights, gates: tuple[str, ...]
    ) -> Arrays:
        """Return the next state, given the sums of ``gates`` side by side."""
        units = cell.shape[1]

        def opened(gate: str, cell: Array) -> Array:
            start = gates.index(gate) * units
            s = sums[:, start : start + units]
            if f"cell_to_{gate}" in weights:
                s = self.peep(gate, s, cell, weights[f"cell_to_{gate}"])
            if f"{gate}_norm" in weights:
                gain, bias = weights[f"{gate}_norm"], weights[f"{gate}_bias"]
                s = self.normalize(gate, s, gain, bias)
            return self.activate(gate, s)

        forget = opened("forget", cell)
        admit = opened("input", cell) if "input" in gates else self.complement(forget)
        cell = self.remember(forget, cell, admit, opened("cell", cell))
        hidden = self.expose(opened("output", cell), cell)
        if "projection" in weights:
            bias = weights.get("projection_bias")
            hidden = self.project(hidden, weights["projection"], bias)
        return hidden, cell

    @abstractmethod
    def feed(self, x: Array, matrix: Array, bias: Array | None) -> Array:
        """Start the gates' sums, for all steps at once."""

    @abstractmethod
    def recur(self, sums: Array, hidden: Array, matrix: Array) -> Array:
        """Add the products of the hidden state."""

    @abstractmethod
    def peep(self, gate: str, sums: Array, cell: Array, weights: Array) -> Array:
        """Add ``weights * cell``."""

    @abstractmethod
    def normalize(self, gate: str, sums: Array, gain: Array, bias: Array) -> Array:
        """Standardize each row, multiply by ``gain`` and add ``bias``."""

    @abstractmethod
    def activate(self, gate: str, sums: Array) -> Array:
        """Apply the sigmoid, or to the cell gate the activation."""

    @abstractmethod
    def complement(self, forget: Array) -> Array:
        """Compute ``1 - forget``."""

    @abstractmethod
    def remember(self, forget: Array, cell: Array, admit: Array, new: Array) -> Array:
        """Compute ``forget * cell + admit * new``, and clip it."""

    @abstractmethod
    def expose(self, output: Array, cell: Array) -> Array:
        """Compute ``output * activation(cell)``."""

    @abstractmethod
    def project(self, hidden: Array, matrix: Array, bias: Array | None) -> Array:
        """Apply the projection, and clip it."""


@dataclass
class RealCell(Cell):
    """The cell in floating point."""

    activation: CellActivation
    cell_clip: float | None
    projection_clip: float | None

    def __post_init__(self) -> None:
        checks.choice("activation", self.activation, ACTIVATIONS)
        self.cell_clip = checked_size("cell_clip", self.cell_clip)
        self.projection_clip = checked_size("projection_clip", self.projection_clip)

    def product(self, name: str, x: Array, matrix: Array) -> Array:
        """Multiply by the matrices whose names have this form."""
        return rows_times(x, matrix, dtype_of(x))

    def feed(self, x: Array, matrix: Array, bias: Array | None) -> Array:
        sums = self.product("input_to_{}", x, matrix)
        return sums if bias is None else sums + bias

    def recur(self, sums: Array, hidden: Array, matrix: Array) -> Array:
        return sums + self.product("recurrent_to_{}", hidden, matrix)

    def peep(self, gate: str, sums: Array, cell: Array, weights: Array) -> Array:
        return sums + weights * cell

    def normalize(self, gate: str, sums: Array, gain: Array, bias: Array) -> Array:
        def mean(x: Array) -> Array:
            count = filled((), float(x.shape[1]), like=x)
            return divide(total(x, axes=(1,), dtype=dtype_of(x)), count)

        centered = sums - mean(sums)
        return divide(centered, sqrt(mean(centered * centered) + 1e-8)) * gain + bias

    def activate(self, gate: str, sums: Array) -> Array:
        return ACTIVATIONS[self.activation if gate == "cell" else "sigmoid"](sums)

    def complement(self, forget: Array) -> Array:
        return 1 - forget

    def remember(self, forget: Array, cell: Array, admit: Array, new: Array) -> Array:
        return _clipped(forget * cell + admit * new, self.cell_clip)

    def expose(self, output: Array, cell: Array) -> Array:
        return output * ACTIVATIONS[self.activation](cell)

    def project(self, hidden: Array, matrix: Array, bias: Array | None) -> Array:
        y = self.product("projection", hidden, matrix)
        return _clipped(y if bias is None else y + bias, self.projection_clip)


def _clipped(x: Array, size: float | None) -> Array:
    return x if size is None else clamp(x, -size, size)


def rows_times(x: Array, matrix: Array, dtype: DType) -> Array:
    """Compute ``x @ matrix.T`` in ``dtype``."""
    aligned = matrix[(None,) * (x.ndim - 1) + (...,)]
    return dot(x[..., None, :], aligned, axes=(x.ndim,), dtype=dtype)


def gates_of(weights: Collection[str]) -> tuple[str, ...]:
    """List the gates that have weights of their own."""
    return GATES if "input_to_input" in weights else GATES[1:]


def time_axis_of(time_major: bool) -> int:
    return 0 if checks.flag("time_major", time_major) else 1


def checked_size(name: str, value: float | None) -> float | None:
    if value is None:
        return None
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 < value < 1e38:
        raise ArgumentError(
            f"{name} must be a positive, finite number, or None, but got {value!r}"
        )
    return float(value)


def check_shapes(
    x: Shape,
    hidden: Shape,
    cell: Shape,
    weights: Mapping[str, Shape],
    time_axis: int | None,
) -> None:
    """Refuse tensors that do not make up an LSTM."""
    axes = ["batch", "inputs"]
    if time_axis is not None:
        axes.insert(time_axis, "time")
    if len(x) != len(axes):
        raise ArgumentError(f"x must have shape ({', '.join(axes)}) but got {x}")
    batch = x[axes.index("batch")]
    if (hidden[:-1], cell[:-1]) != ((batch,), (batch,)):
        raise ArgumentError(
            f"hidden and cell must have shapes ({batch}, outputs) and ({batch}, units) "
            f"for x of ({', '.join(axes)}) = {x}, but got {hidden} and {cell}"
        )
    sizes = {"inputs": x[-1], "outputs": hidden[1], "units": cell[1]}
    if "projection" not in weights and hidden != cell:
        raise ArgumentError(
            f"hidden {hidden} and cell {cell} must have one shape, as there is no "
            "projection"
        )
    for name, meaning in _axes_of(weights).items():
        shape = tuple(sizes[axis] for axis in meaning)
        if weights[name] != shape:
            raise ArgumentError(
                f"{name} must have shape ({', '.join(meaning)}) = {shape} but got "
                f"{weights[name]}"
            )


def _axes_of(given: Collection[str]) -> dict[str, tuple[str, ...]]:
    """Name each weight's axes. Refuse a feature that is only partly there."""
    gates = gates_of(given)
    wanted: dict[str, tuple[str, ...]] = {}
    for gate in gates:
        wanted[f"input_to_{gate}"] = ("units", "inputs")
        wanted[f"recurrent_to_{gate}"] = ("units", "outputs")
        wanted[f"{gate}_bias"] = ("units",)
    peepholes = [f"cell_to_{gate}" for gate in gates if gate != "cell"]
    for feature in (peepholes, [f"{gate}_norm" for gate in gates]):
        if any(name in given for name in feature):
            wanted |= dict.fromkeys(feature, ("units",))
    if "projection" in given or "projection_bias" in given:
        wanted["projection"] = ("outputs", "units")
    if "projection_bias" in given:
        wanted["projection_bias"] = ("outputs",)
    if missing := [name for name in wanted if name not in given]:
        raise ArgumentError(f"with the weights given, also needs {', '.join(missing)}")
    if extra := [name for name in given if name not in wanted]:
        raise ArgumentError(
            f"has no use for {', '.join(extra)}: check the names, and give the input "
            "gate either all of its weights, with input_to_input, or none"
        )
    return wanted
