"""The LSTM cell on integers, as LiteRT rounds it.

A gate's sum is int16, by default of scale 2**-12. A table takes it to the gate's value,
an int16 whose scale is `IntegerCell.unit`. In between, such numbers are held as int32.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from opsapi.arrays import (
    INT16,
    INT32,
    INT64,
    Array,
    Resident,
    astype,
    clamp,
    limits,
    lookup,
    namespace,
    total,
)
from opsapi.ops.fixed_point import gemmlowp
from opsapi.ops.recurrent import Cell, gates_of, rows_times
from opsapi.quant import (
    Rescale,
    TensorInfo,
    rounding_shift,
)
from opsapi.quant.adapters.sums import accumulator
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

    def __init__(self, x: Coding, matrix: TensorInfo) -> None:
        self._x, self._matrix = x, matrix.coding()
        self.scales = [np.ravel(self._matrix.scale), self._x.scale]
        largest = matrix.shape[1] << 8 * (x.dtype.itemsize + matrix.dtype.itemsize)
        self._wide = accumulator(largest)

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
        self._from_x = _Product(tensors.x.coding(), stacked(weights, "input_to_{}"))
        self._from_hidden = _Product(
            tensors.hidden.coding(), stacked(weights, "recurrent_to_{}")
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
        self._to_exposed = self.exposed.shifted
        self._cell_range = self.clip_range(tensors.cell_clip, tensors.cell)
        if "projection" in weights:
            self._projection = _Product(self.exposed, stacked(weights, "projection"))
            self._projected = self.scaler(self._projection.scales, tensors.hidden.scale)
            self._to_hidden = tensors.hidden.coding().shifted

    @property
    def cell_scale(self) -> Any:
        return 2.0 ** exponent(self.tensors.cell.scale)

    @property
    def exposed(self) -> Coding:
        """On the way into a projection, LiteRT negates the zero point: even -128."""
        coding = self.tensors.exposed.coding()
        if "projection" not in self.tensors.weights:
            return coding
        return Coding(coding.dtype, coding.scale, -coding.zero_point)

    def sum_scale(self, gate: str) -> float:
        normalized = f"{gate}_norm" in self.tensors.weights
        return self.tensors.gate_scales[gate] if normalized else GATE_SCALE

    def scaler(self, scales: list[Any], target: Any) -> Map:
        """Return the map from units of ``prod(scales)`` to int32 of ``target``."""
        return int32_scaler(self.rule.rescale, scales, target)

    def sum_scaler(self, scales: list[Any], target: Any) -> Map:
        """Return the `scaler` of the gates' matrix products."""
        return self.scaler(scales, target)

    def cell_scaler(self, scales: list[Any], target: Any) -> Map:
        """Return the `scaler` of the two terms of the cell state."""
        return lambda x: rounding_shift(x, exponent(target / math.prod(scales)))

    def table(self, *, tanh: bool, scale: float) -> Resident:
        """Tabulate the tanh or the logistic of every int16 of this scale."""
        function = gemmlowp.tanh if tanh else gemmlowp.logistic
        return tabulated(function, integer_bits=15 + exponent(scale))

    def gate_table(self, gate: str) -> Resident:
        return self.table(tanh=gate == "cell", scale=GATE_SCALE)

    def clip_range(self, size: float | None, of: TensorInfo) -> tuple[int, int]:
        """Return the least and greatest code that a clip leaves."""
        (low, high), coding = limits(of.dtype), of.coding()
        if size is None:
            return low, high
        steps = int(
            np.float32(min(float(np.float32(size)) / float(coding.scale), 2**16))
        )
        zero = int(coding.zero_point)
        return max(zero - steps, low + 1), min(zero + steps, high)

    def feed(self, x: Array, matrix: Array, bias: Array | None) -> Array:
        return astype(short(self._fed(self._from_x(x, matrix, bias))), INT16)

    def recur(self, sums: Array, hidden: Array, matrix: Array) -> Array:
        return short_sum(sums, self._recurred(self._from_hidden(hidden, matrix)))

    def peep(self, gate: str, sums: Array, cell: Array, weights: Array) -> Array:
        return short_sum(sums, self._peepholes[gate](_times(weights, cell)))

    def activate(self, gate: str, sums: Array) -> Array:
        return looked_up(self._tables[gate], sums)

    def complement(self, forget: Array) -> Array:
        return self.one - forget

    def remember(self, forget: Array, cell: Array, admit: Array, new: Array) -> Array:
        kept = self._kept(_times(forget, cell))
        cell = short_sum(kept, self._admitted(_times(admit, new)))
        return astype(clamp(cell, *self._cell_range), INT16)

    def expose(self, output: Array, cell: Array) -> Array:
        product = _times(output, looked_up(self._tanh_of_cell, cell))
        return self._to_exposed(self._exposed(product))

    def project(self, hidden: Array, matrix: Array, bias: Array | None) -> Array:
        y = self._to_hidden(self._projected(self._projection(hidden, matrix, bias)))
        tensors = self.tensors
        return clamp(y, *self.clip_range(tensors.projection_clip, tensors.hidden))

    def normalize(self, gate: str, sums: Array, gain: Array, bias: Array) -> Array:
        """Normalize as LiteRT does, with 10 bits after the point."""
        xp, count = namespace(sums), max(sums.shape[1], 1)
        scale = self.tensors.weights[f"{gate}_norm"].coding().scale
        first, second = moments(sums)
        mean = xp.sign(first) * (xp.abs(first) * 1024 // count)
        variance = astype((second * (2**20 // count) - mean * mean) >> 20, INT32)
        guard = int(np.clip(10000 * scale, 1, 2**30))
        fraction, bits = gemmlowp.inverse_sqrt(xp.where(variance < 1, guard, variance))
        centered = sums * 1024 - astype(mean, INT32)
        standard = rounding_shift(gemmlowp.multiply(centered, fraction), bits)
        y = astype(standard, INT64) * astype(gain, INT64) + astype(bias, INT64)
        return short(self._gains[gate](rounding_shift(y, 10)))


def int32_scaler(rule: Rescale, scales: list[Any], target: Any) -> Map:
    return rule.encoder(scales, Coding(INT32, target, 0))


def exponent(power_of_two: Any) -> int:
    return round(math.log2(power_of_two))


@lru_cache(maxsize=32)
def tabulated(function: Callable[..., Array], **options: Any) -> Resident:
    return Resident(function(np.arange(-(2**15), 2**15, dtype=INT16), **options))


def looked_up(table: Resident, x: Array) -> Array:
    return astype(lookup(table.beside(x), astype(x, INT32) + 2**15), INT32)


def short(x: Array) -> Array:
    return clamp(x, *limits(INT16))


def short_sum(x: Array, term: Array) -> Array:
    """Add an int32 to a value in the range of int16, saturating to that range."""
    return short(astype(x, INT32) + clamp(term, -(2**16), 2**16))


def _times(a: Array, b: Array) -> Array:
    return astype(a, INT32) * astype(b, INT32)


def moments(x: Array) -> tuple[Array, Array]:
    """Sum each row, and its squares."""
    return total(x, axes=(1,), dtype=INT64), total(x * x, axes=(1,), dtype=INT64)
