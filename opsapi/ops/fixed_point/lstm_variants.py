"""How the other runtimes' integer LSTMs differ from LiteRT's."""

from __future__ import annotations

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
    divide,
    limits,
    namespace,
    nearest,
    sqrt,
)
from opsapi.ops.fixed_point import gemmlowp, sigmoid_table
from opsapi.ops.fixed_point.lstm import (
    GATE_SCALE,
    IntegerCell,
    Tensors,
    exponent,
    int32_scaler,
    looked_up,
    moments,
    short,
    short_sum,
    tabulated,
)
from opsapi.ops.recurrent import Cell
from opsapi.quant import (
    BasicLstm,
    GemmlowpLstm,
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


def integer_cell(tensors: Tensors, rule: Rule) -> Cell:
    """Return the cell that follows this rule."""
    expect(rule, *_CELLS)
    kind = next(kind for kind in _CELLS if isinstance(rule, kind))
    return _CELLS[kind](tensors, rule)


class TableCell(IntegerCell):
    """The cell of TensorFlow Lite Micro and CMSIS-NN."""

    @property
    def cell_scale(self) -> Any:
        return self.tensors.cell.scale

    @property
    def exposed(self) -> Coding:
        return self.tensors.hidden.coding()

    def sum_scaler(self, scales: list[Any], target: Any) -> Map:
        rule = self.rule.wide if self.tensors.x.dtype == INT16 else self.rule.rescale
        return self._as_term(int32_scaler(rule, scales, target))

    def cell_scaler(self, scales: list[Any], target: Any) -> Map:
        return self._as_term(self.scaler(scales, target))

    def _as_term(self, scale: Map) -> Map:
        return (lambda x: short(scale(x))) if self.rule.saturates_terms else scale

    def table(self, *, tanh: bool, scale: float) -> Resident:
        function = sigmoid_table.tanh if tanh else sigmoid_table.logistic
        return tabulated(function, scale=2.0 ** exponent(scale))


class BasicCell(IntegerCell):
    """LiteRT's basic cell, whose products are gemmlowp's on 16 bits."""

    def __init__(self, tensors: Tensors, rule: Any) -> None:
        super().__init__(tensors, rule)
        self._tanh = self.table(tanh=True, scale=GATE_SCALE)

    def sum_scaler(self, scales: list[Any], target: Any) -> Map:
        """LiteRT takes the unit of the sums from the bias."""
        bias = self.tensors.weights["forget_bias"]
        return self.scaler([bias.scale] if bias.quantized else scales, target)

    def feed(self, x: Array, matrix: Array, bias: Array | None) -> Array:
        return self._from_x(x, matrix, bias)

    def recur(self, sums: Array, hidden: Array, matrix: Array) -> Array:
        recurrent = astype(self._from_hidden(hidden, matrix), INT64)
        return short(self._fed(sums + recurrent))

    def remember(self, forget: Array, cell: Array, admit: Array, new: Array) -> Array:
        admitted = rounding_shift(_fraction_of(admit, new), 4)
        return astype(short_sum(_fraction_of(forget, cell), admitted), INT16)

    def expose(self, output: Array, cell: Array) -> Array:
        tanh = looked_up(self._tanh, gemmlowp.saturating_shift(cell, 1))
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
    def exposed(self) -> Coding:
        return self.tensors.exposed.coding()

    def sum_scale(self, gate: str) -> float:
        return self.tensors.gate_scales.get(gate, GATE_SCALE)

    def scaler(self, scales: list[Any], target: Any) -> Map:
        return int32_scaler(self.rule, scales, target)

    def cell_scaler(self, scales: list[Any], target: Any) -> Map:
        return self.scaler(scales, target)

    def table(self, *, tanh: bool, scale: float) -> Resident:
        return tabulated(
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
        first, second = moments(sums)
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


def _rounded(x: Array, *, tanh: bool, scale: float, unit: float, ties: Ties) -> Array:
    real = x * np.float64(scale)
    y = np.tanh(real) if tanh else (1 + np.tanh(real / 2)) / 2
    return Coding(INT16, unit, 0).encode(y.astype(FLOAT32), ties)


def _fraction_of(fraction: Array, x: Array) -> Array:
    return astype(gemmlowp.multiply(astype(x, INT16), fraction), INT32)
