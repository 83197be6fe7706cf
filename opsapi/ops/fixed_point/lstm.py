"""The LSTM cell on integers, as each runtime rounds it.

A gate's sum is int16, by default of scale 2**-12. A table takes it to the gate's value,
an int16 whose scale is `IntegerCell.unit`. In between, such numbers are held as int32.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np

from opsapi.arrays import (
    FLOAT32,
    INT16,
    INT32,
    INT64,
    Array,
    Resident,
    Ties,
    astype,
    clamp,
    divide,
    limits,
    lookup,
    namespace,
    nearest,
    sqrt,
    total,
)
from opsapi.ops.fixed_point import gemmlowp, sigmoid_table
from opsapi.ops.recurrent import Cell, gates_of, rows_times
from opsapi.quant import (
    BasicLstm,
    GemmlowpLstm,
    Rescale,
    Rule,
    TableLstm,
    TensorInfo,
    ViaFloat,
    expect,
    requantizer,
    rounding_shift,
)
from opsapi.quant.coding import Coding
from opsapi.quant.rules import Map

GATE_SCALE = 2.0**-12


@dataclass(frozen=True)
class Tensors:
    """What is known of a quantized LSTM on the host.

    ``exposed`` is the hidden state before any projection, and ``gate_scales`` are
    those of the gates' sums before any normalization.
    """

    x: TensorInfo
    hidden: TensorInfo
    cell: TensorInfo
    weights: Mapping[str, TensorInfo]
    exposed: TensorInfo
    gate_scales: Mapping[str, float]
    cell_clip: float | None
    projection_clip: float | None


def integer_cell(tensors: Tensors, rule: Rule) -> Cell:
    """Return the cell that follows this rule."""
    expect(rule, *_CELLS)
    kind = next(kind for kind in _CELLS if isinstance(rule, kind))
    return _CELLS[kind](tensors, rule)


def stacked(weights: Mapping[str, TensorInfo], name: str) -> TensorInfo:
    """Describe the stack of the gates' matrices, whose names have this form."""
    names = dict.fromkeys(name.format(gate) for gate in gates_of(weights))
    parts = [weights[name] for name in names]
    scale, zero_point = (
        np.concat([np.broadcast_to(getattr(w, field), w.shape[:1]) for w in parts])
        for field in ("scale", "zero_point")
    )
    shape = (len(scale), parts[0].shape[1])
    return TensorInfo(shape, parts[0].dtype, scale=scale, zero_point=zero_point, axis=0)


class _Product:
    """Exact sums of products of some tensor's rows with a matrix, and their scales."""

    def __init__(self, x: TensorInfo, matrix: TensorInfo) -> None:
        self._x, self._matrix = x.coding(), matrix.coding()
        self.scales = [np.ravel(self._matrix.scale), self._x.scale]
        largest = matrix.shape[1] << 8 * (x.dtype.itemsize + matrix.dtype.itemsize)
        self._wide = INT32 if largest <= limits(INT32)[1] else INT64

    def __call__(self, x: Array, matrix: Array, bias: Array | None = None) -> Array:
        sums = rows_times(self._x.steps(x), self._matrix.steps(matrix), self._wide)
        return sums if bias is None else astype(sums, INT64) + astype(bias, INT64)


class IntegerCell(Cell):
    """LiteRT's cell: exact products, each rescaled and added with saturation.

    The other runtimes' cells are subclasses that change some of its parts.
    """

    unit = 2.0**-15
    one = 2**15 - 1

    def __init__(self, tensors: Tensors, rule: Any) -> None:
        self.tensors, self.rule = tensors, rule
        weights, cell = tensors.weights, self.cell_scale
        gates = gates_of(weights)
        self._from_x = _Product(tensors.x, stacked(weights, "input_to_{}"))
        self._from_hidden = _Product(
            tensors.hidden, stacked(weights, "recurrent_to_{}")
        )
        sum_scales = np.repeat(list(map(self.sum_scale, gates)), tensors.cell.shape[1])
        self._fed = self.sum_scaler(self._from_x.scales, sum_scales)
        self._recurred = self.sum_scaler(self._from_hidden.scales, sum_scales)
        self._peepholes = {
            gate: self.scaler([weights[name].scale, cell], self.sum_scale(gate))
            for gate in gates
            if (name := f"cell_to_{gate}") in weights
        }
        self._gains = {
            gate: self.scaler([weights[name].scale], GATE_SCALE)
            for gate in gates
            if (name := f"{gate}_norm") in weights
        }
        self._tables = {gate: self.gate_table(gate) for gate in gates}
        self._tanh_of_cell = self.table(tanh=True, scale=cell)
        self._kept = self.cell_scaler([self.unit, cell], cell)
        self._admitted = self.cell_scaler([self.unit, self.unit], cell)
        self._exposed = self.scaler([self.unit, self.unit], self.exposed.scale)
        self._to_exposed = self.exposed.coding().shifted
        self._cell_range = self.clip_range(tensors.cell_clip, tensors.cell)
        if "projection" in weights:
            self._projection = _Product(self.exposed, stacked(weights, "projection"))
            self._projected = self.scaler(self._projection.scales, tensors.hidden.scale)
            self._to_hidden = tensors.hidden.coding().shifted

    @property
    def cell_scale(self) -> Any:
        return 2.0 ** _exponent(self.tensors.cell.scale)

    @property
    def exposed(self) -> TensorInfo:
        """On the way into a projection, LiteRT negates the zero point."""
        exposed = self.tensors.exposed
        if "projection" not in self.tensors.weights:
            return exposed
        zero_point = int(exposed.coding().zero_point)
        return replace(exposed, zero_point=min(-zero_point, 127))

    def sum_scale(self, gate: str) -> float:
        normalized = f"{gate}_norm" in self.tensors.weights
        return self.tensors.gate_scales[gate] if normalized else GATE_SCALE

    def scaler(self, scales: list[Any], target: Any) -> Map:
        """Return the map from units of ``prod(scales)`` to int32 of ``target``."""
        return _scaler(self.rule.rescale, scales, target)

    def sum_scaler(self, scales: list[Any], target: Any) -> Map:
        """Return the `scaler` of the gates' matrix products."""
        return self.scaler(scales, target)

    def cell_scaler(self, scales: list[Any], target: Any) -> Map:
        """Return the `scaler` of the two terms of the cell state."""
        return lambda x: rounding_shift(x, _exponent(target / math.prod(scales)))

    def table(self, *, tanh: bool, scale: float) -> Resident:
        """Tabulate the tanh or the logistic of every int16 of this scale."""
        function = gemmlowp.tanh if tanh else gemmlowp.logistic
        return _tabulated(function, integer_bits=15 + _exponent(scale))

    def gate_table(self, gate: str) -> Resident:
        return self.table(tanh=gate == "cell", scale=GATE_SCALE)

    def clip_range(self, size: float | None, of: TensorInfo) -> tuple[int, int]:
        """Return the least and greatest code that a clip leaves."""
        (low, high), coding = limits(of.dtype), of.coding()
        if size is None:
            return low, high
        steps = int(np.float32(min(size / float(coding.scale), 2**16)))
        zero = int(coding.zero_point)
        return max(zero - steps, low + 1), min(zero + steps, high)

    def feed(self, x: Array, matrix: Array, bias: Array | None) -> Array:
        return astype(_short(self._fed(self._from_x(x, matrix, bias))), INT16)

    def recur(self, sums: Array, hidden: Array, matrix: Array) -> Array:
        return _add(sums, self._recurred(self._from_hidden(hidden, matrix)))

    def peep(self, gate: str, sums: Array, cell: Array, weights: Array) -> Array:
        return _add(sums, self._peepholes[gate](_times(weights, cell)))

    def activate(self, gate: str, sums: Array) -> Array:
        return _looked_up(self._tables[gate], sums)

    def complement(self, forget: Array) -> Array:
        return self.one - forget

    def remember(self, forget: Array, cell: Array, admit: Array, new: Array) -> Array:
        kept = self._kept(_times(forget, cell))
        cell = _add(kept, self._admitted(_times(admit, new)))
        return astype(clamp(cell, *self._cell_range), INT16)

    def expose(self, output: Array, cell: Array) -> Array:
        product = _times(output, _looked_up(self._tanh_of_cell, cell))
        return self._to_exposed(self._exposed(product))

    def project(self, hidden: Array, matrix: Array, bias: Array | None) -> Array:
        y = self._to_hidden(self._projected(self._projection(hidden, matrix, bias)))
        tensors = self.tensors
        return clamp(y, *self.clip_range(tensors.projection_clip, tensors.hidden))

    def normalize(self, gate: str, sums: Array, gain: Array, bias: Array) -> Array:
        """Normalize as LiteRT does, with 10 bits after the point."""
        xp, count = namespace(sums), max(sums.shape[1], 1)
        scale = self.tensors.weights[f"{gate}_norm"].coding().scale
        first, second = _moments(sums)
        mean = xp.sign(first) * (xp.abs(first) * 1024 // count)
        variance = astype((second * (2**20 // count) - mean * mean) >> 20, INT32)
        guard = int(np.clip(10000 * scale, 1, 2**30))
        fraction, bits = gemmlowp.inverse_sqrt(xp.where(variance < 1, guard, variance))
        centered = sums * 1024 - astype(mean, INT32)
        standard = rounding_shift(gemmlowp.multiply(centered, fraction), bits)
        y = astype(standard, INT64) * astype(gain, INT64) + astype(bias, INT64)
        return _short(self._gains[gate](rounding_shift(y, 10)))


class TableCell(IntegerCell):
    """The cell of TensorFlow Lite Micro and CMSIS-NN."""

    @property
    def cell_scale(self) -> Any:
        return self.tensors.cell.scale

    @property
    def exposed(self) -> TensorInfo:
        return self.tensors.hidden

    def sum_scaler(self, scales: list[Any], target: Any) -> Map:
        rule = self.rule.wide if self.tensors.x.dtype == INT16 else self.rule.rescale
        scale = _scaler(rule, scales, target)
        return (lambda x: _short(scale(x))) if self.rule.saturates_terms else scale

    def cell_scaler(self, scales: list[Any], target: Any) -> Map:
        return self.scaler(scales, target)

    def table(self, *, tanh: bool, scale: float) -> Resident:
        function = sigmoid_table.tanh if tanh else sigmoid_table.logistic
        return _tabulated(function, scale=2.0 ** _exponent(scale))


class BasicCell(IntegerCell):
    """LiteRT's basic cell, whose products are gemmlowp's on 16 bits."""

    def __init__(self, tensors: Tensors, rule: Any) -> None:
        super().__init__(tensors, rule)
        self._tanh = self.table(tanh=True, scale=GATE_SCALE)

    def feed(self, x: Array, matrix: Array, bias: Array | None) -> Array:
        return self._from_x(x, matrix, bias)

    def recur(self, sums: Array, hidden: Array, matrix: Array) -> Array:
        recurrent = astype(self._from_hidden(hidden, matrix), INT64)
        return _short(self._fed(sums + recurrent))

    def remember(self, forget: Array, cell: Array, admit: Array, new: Array) -> Array:
        admitted = rounding_shift(_fraction_of(admit, new), 4)
        return astype(_add(_fraction_of(forget, cell), admitted), INT16)

    def expose(self, output: Array, cell: Array) -> Array:
        tanh = _looked_up(self._tanh, gemmlowp.saturating_shift(cell, 1))
        return self._to_exposed(rounding_shift(_fraction_of(output, tanh), 8))


class RoundedCell(IntegerCell):
    """Arm NN's cell: real arithmetic, rounded to a scale after each part.

    The gates' values have the cell state's scale, or 2**-15 if that is finer.
    """

    def __init__(self, tensors: Tensors, rule: Any) -> None:
        self.unit = max(float(tensors.cell.coding().scale), 2.0**-15)
        self.one = round(1 / self.unit)
        super().__init__(tensors, rule)
        self._requantized = requantizer(tensors.exposed, tensors.hidden, rule)

    @property
    def cell_scale(self) -> Any:
        return self.tensors.cell.scale

    @property
    def exposed(self) -> TensorInfo:
        return self.tensors.exposed

    def sum_scale(self, gate: str) -> float:
        return self.tensors.gate_scales.get(gate, GATE_SCALE)

    def scaler(self, scales: list[Any], target: Any) -> Map:
        return _scaler(self.rule, scales, target)

    def cell_scaler(self, scales: list[Any], target: Any) -> Map:
        return self.scaler(scales, target)

    def table(self, *, tanh: bool, scale: float) -> Resident:
        return _tabulated(
            _rounded, tanh=tanh, scale=scale, unit=self.unit, ties=self.rule.ties
        )

    def gate_table(self, gate: str) -> Resident:
        normalized = f"{gate}_norm" in self.tensors.weights
        scale = GATE_SCALE if normalized else self.sum_scale(gate)
        return self.table(tanh=gate == "cell", scale=scale)

    def clip_range(self, size: float | None, of: TensorInfo) -> tuple[int, int]:
        if size is None:
            return limits(of.dtype)
        low, high = of.coding().encode(np.array([-size, size], FLOAT32), self.rule.ties)
        return int(low), int(high)

    def expose(self, output: Array, cell: Array) -> Array:
        y = super().expose(output, cell)
        return y if "projection" in self.tensors.weights else self._requantized(y)

    def normalize(self, gate: str, sums: Array, gain: Array, bias: Array) -> Array:
        xp, count = namespace(sums), sums.shape[1]
        scale = self.tensors.weights[f"{gate}_norm"].coding().scale
        step = float(self.tensors.x.coding().scale * scale * 1024)
        first, second = _moments(sums)
        spread = sqrt(astype(count * second - first * first, FLOAT32))
        centered = astype(count * astype(sums, INT64) - first, FLOAT32)
        standard = divide(centered, xp.where(spread == 0, 1.0, spread) * step)
        gained = nearest(standard, ties=self.rule.ties) * (
            astype(gain, FLOAT32) * float(scale)
        )
        y = nearest(gained, ties=self.rule.ties) * step
        y = y + astype(bias, FLOAT32) * float(scale / 1024)
        return _SUMS.encode(y, self.rule.ties)


_CELLS: dict[type[Rule], type[IntegerCell]] = {
    GemmlowpLstm: IntegerCell,
    TableLstm: TableCell,
    BasicLstm: BasicCell,
    ViaFloat: RoundedCell,
}
_SUMS = Coding(INT16, GATE_SCALE, 0)


def _scaler(rule: Rescale, scales: list[Any], target: Any) -> Map:
    return rule.encoder(scales, Coding(INT32, target, 0))


def _exponent(power_of_two: Any) -> int:
    return round(math.log2(power_of_two))


@lru_cache(maxsize=32)
def _tabulated(function: Callable[..., Array], **options: Any) -> Resident:
    return Resident(function(np.arange(-(2**15), 2**15, dtype=INT16), **options))


def _rounded(x: Array, *, tanh: bool, scale: float, unit: float, ties: Ties) -> Array:
    real = x * np.float64(scale)
    y = np.tanh(real) if tanh else (1 + np.tanh(real / 2)) / 2
    return Coding(INT16, unit, 0).encode(y.astype(FLOAT32), ties)


def _looked_up(table: Resident, x: Array) -> Array:
    return astype(lookup(table.beside(x), astype(x, INT32) + 2**15), INT32)


def _short(x: Array) -> Array:
    return clamp(x, *limits(INT16))


def _add(x: Array, term: Array) -> Array:
    """Add an int32 to a value in the range of int16, saturating to that range."""
    return _short(astype(x, INT32) + clamp(term, -(2**16), 2**16))


def _times(a: Array, b: Array) -> Array:
    return astype(a, INT32) * astype(b, INT32)


def _fraction_of(fraction: Array, x: Array) -> Array:
    return astype(gemmlowp.multiply(astype(x, INT16), fraction), INT32)


def _moments(x: Array) -> tuple[Array, Array]:
    """Sum each row, and its squares."""
    return total(x, axes=(1,), dtype=INT64), total(x * x, axes=(1,), dtype=INT64)
