"""Descriptors of LSTMs."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, TypeAlias

import numpy as np

from opsapi import quant
from opsapi.arrays import FLOAT32, INT16, Array, checks, is_float
from opsapi.errors import ArgumentError
from opsapi.ops.fixed_point.dynamic_lstm import DynamicCell
from opsapi.ops.fixed_point.lstm import Tensors
from opsapi.ops.fixed_point.lstm_variants import integer_cell
from opsapi.ops.recurrent import (
    GATES,
    Cell,
    CellActivation,
    RealCell,
    check_shapes,
    checked_size,
    gates_of,
    time_axis_of,
)
from opsapi.quant import Arithmetic, Function, Infos, TensorInfo
from opsapi.workloads.descriptor import STEPS_OF_A_TURN, blaming, check_real, settle

__all__ = ["Lstm", "QLstm", "QuantizedLstm", "UnidirectionalSequenceLstm"]

Named: TypeAlias = Mapping[str, TensorInfo]

_CODES = ("int8", "uint8", "int16")


@dataclass(frozen=True, kw_only=True)
class _Recurrent:
    """The inputs of every LSTM: ``x``, the state, and the weights in LiteRT's order."""

    family: ClassVar[str] = "lstm"

    @property
    def time_axis(self) -> int | None:
        return None

    @property
    def _settings(self) -> _Settings:
        return self if isinstance(self, _Settings) else _Settings()

    def infer(
        self,
        x: TensorInfo,
        hidden: TensorInfo,
        cell: TensorInfo,
        input_to_input: TensorInfo | None = None,
        input_to_forget: TensorInfo | None = None,
        input_to_cell: TensorInfo | None = None,
        input_to_output: TensorInfo | None = None,
        recurrent_to_input: TensorInfo | None = None,
        recurrent_to_forget: TensorInfo | None = None,
        recurrent_to_cell: TensorInfo | None = None,
        recurrent_to_output: TensorInfo | None = None,
        cell_to_input: TensorInfo | None = None,
        cell_to_forget: TensorInfo | None = None,
        cell_to_output: TensorInfo | None = None,
        input_bias: TensorInfo | None = None,
        forget_bias: TensorInfo | None = None,
        cell_bias: TensorInfo | None = None,
        output_bias: TensorInfo | None = None,
        projection: TensorInfo | None = None,
        projection_bias: TensorInfo | None = None,
        input_norm: TensorInfo | None = None,
        forget_norm: TensorInfo | None = None,
        cell_norm: TensorInfo | None = None,
        output_norm: TensorInfo | None = None,
    ) -> tuple[TensorInfo, ...]:
        weights = _named(list(map(locals().get, _WEIGHTS)))
        with blaming(self):
            shapes = {name: info.shape for name, info in weights.items()}
            check_shapes(x.shape, hidden.shape, cell.shape, shapes, self.time_axis)
            self._check_types(x, hidden, cell, weights)
        return self._results(x, hidden, cell)

    def multiply_adds(self, x: TensorInfo, *others: TensorInfo | None) -> int:
        shapes = [w.shape for w in _named(others[2:]).values() if len(w.shape) == 2]
        return math.prod(x.shape[:-1]) * sum(map(math.prod, shapes))

    def steps(self, x: TensorInfo, *others: TensorInfo | None) -> int:
        turns = 1 if self.time_axis is None else x.shape[self.time_axis]
        return self.multiply_adds(x, *others) + STEPS_OF_A_TURN * turns

    def bind(self, inputs: Infos, outputs: Infos, arithmetic: Arithmetic) -> Function:
        (x, hidden, cell), weights = inputs[:3], _named(inputs[3:])
        for given, wanted in zip(outputs, self._results(x, hidden, cell), strict=True):
            if replace(given, name=None) != wanted:
                raise ArgumentError(
                    f"the state keeps its quantization, so an output must be {wanted}, "
                    f"but got {given}; the outputs may be left out"
                )
        if not x.quantized:
            return self._on_reals(inputs, outputs, arithmetic)
        tensors = self._settings.tensors(x, hidden, cell, weights)
        rule = arithmetic.rule(self.family, inputs, outputs)
        if not isinstance(self, QuantizedLstm):  # `BasicLstm` assumes its scales.
            quant.expect(rule, quant.GemmlowpLstm, quant.TableLstm, quant.ViaFloat)
        return _running(integer_cell(tensors, rule), weights, self.time_axis)

    def _on_reals(
        self, inputs: Infos, outputs: Infos, arithmetic: Arithmetic
    ) -> Function:
        (x, hidden, cell), weights = inputs[:3], _named(inputs[3:])
        real, rule = self._settings.real_cell(), quant.Rule()
        matrices = {name: w for name, w in weights.items() if len(w.shape) == 2}
        named = {"x": x, "hidden": hidden, "cell": cell, **weights}
        decoders: dict[str, Callable[[Array], Array]] = {
            name: partial(info.coding().decode, real=quant.real_type(x))
            for name, info in named.items()
        }
        if _is_dynamic(x, matrices):
            rule = arithmetic.rule("dynamic_lstm", inputs, outputs)
            quant.expect(rule, quant.ViaFloat, quant.DynamicRange)
        if isinstance(rule, quant.DynamicRange):
            asymmetric = self._settings.asymmetric_quantize_inputs
            real = DynamicCell(real, x, hidden, weights, rule, asymmetric=asymmetric)
            decoders |= {name: lambda codes: codes for name in matrices}
        run, encode = _running(real, weights, self.time_axis), x.coding().encode

        def on_reals(*arrays: Array) -> tuple[Array, ...]:
            pairs = zip(decoders.values(), arrays, strict=True)
            return tuple(map(encode, run(*(decode(a) for decode, a in pairs))))

        return on_reals

    def _results(
        self, x: TensorInfo, hidden: TensorInfo, cell: TensorInfo
    ) -> tuple[TensorInfo, ...]:
        state = replace(hidden, name=None), replace(cell, name=None)
        if self.time_axis is None:
            return state
        return replace(state[0], shape=(*x.shape[:2], hidden.shape[1])), *state

    def _check_types(
        self, x: TensorInfo, hidden: TensorInfo, cell: TensorInfo, weights: Named
    ) -> None:
        check_real(x=x, hidden=hidden, cell=cell)
        if is_float(x.dtype):
            check_real(**weights)
            if not x.dtype == hidden.dtype == cell.dtype:
                raise ArgumentError(
                    f"hidden and cell must be {x.dtype}, as x is, but got "
                    f"{hidden.dtype} and {cell.dtype}"
                )
        else:
            _check_codes(x, hidden, cell, weights)
            _check_biases(self._settings.tensors(x, hidden, cell, weights))


_WEIGHTS = list(inspect.signature(_Recurrent.infer).parameters)[4:]


@dataclass(frozen=True, kw_only=True)
class _Settings(_Recurrent):
    """The fields that all LSTMs but the basic cell have."""

    activation: CellActivation = "tanh"
    cell_clip: float | None = None
    projection_clip: float | None = None
    gate_scales: tuple[float | None, ...] | None = None
    hidden_scale: float | None = None
    hidden_zero_point: int = 0
    asymmetric_quantize_inputs: bool = False

    def __post_init__(self) -> None:
        with blaming(self):
            real = self.real_cell()
            checks.flag("asymmetric_quantize_inputs", self.asymmetric_quantize_inputs)
            scale = checked_size("hidden_scale", self.hidden_scale)
            zero_point = checks.integer("hidden_zero_point", self.hidden_zero_point)
            if zero_point and scale is None:
                raise ArgumentError("a hidden_zero_point needs a hidden_scale as well")
            settle(self, cell_clip=real.cell_clip, projection_clip=real.projection_clip)
            settle(self, hidden_scale=scale, hidden_zero_point=zero_point)
            if self.gate_scales is not None:
                settle(self, gate_scales=_checked_scales(self.gate_scales))

    def real_cell(self) -> RealCell:
        return RealCell(self.activation, self.cell_clip, self.projection_clip)

    def tensors(
        self, x: TensorInfo, hidden: TensorInfo, cell: TensorInfo, weights: Named
    ) -> Tensors:
        """Describe a quantized LSTM, whose inner scales these fields give."""
        if self.activation != "tanh":
            raise ArgumentError("a quantized LSTM's activation must be 'tanh'")
        pairs = zip(GATES, self.gate_scales or (), strict=False)
        scales = {gate: scale for gate, scale in pairs if scale is not None}
        if "forget_norm" in weights and not scales.keys() >= set(gates_of(weights)):
            raise ArgumentError(
                "with layer norm, gate_scales must give the scale of each gate's sum"
            )
        if "projection" in weights and self.hidden_scale is None:
            raise ArgumentError(
                "with a projection, hidden_scale must give the scale of its input"
            )
        exposed = hidden
        if self.hidden_scale is not None:
            scale, zero = self.hidden_scale, self.hidden_zero_point
            exposed = replace(hidden, scale=scale, zero_point=zero, name="hidden")
        clips = self.cell_clip, self.projection_clip
        return Tensors(x, hidden, cell, weights, exposed, scales, *clips)


@dataclass(frozen=True, kw_only=True)
class Lstm(_Settings):
    """`ops.lstm` of ``x``, ``hidden``, ``cell`` and the weights, by their names there.

    The outputs are the next ``hidden`` and ``cell``. For quantized tensors,
    ``gate_scales`` are the scales of the sums of the input, forget, cell and output
    gates before layer norm, and ``hidden_scale`` and ``hidden_zero_point`` describe the
    hidden state before the projection. ``asymmetric_quantize_inputs`` is LiteRT's
    option for a float ``x`` that meets int8 matrices.
    """


@dataclass(frozen=True, kw_only=True)
class QLstm(Lstm):
    """`ops.lstm` of quantized ``x``, ``hidden``, ``cell`` (int16) and weights.

    It is `Lstm`, but refuses floats.
    """

    def _check_types(
        self, x: TensorInfo, hidden: TensorInfo, cell: TensorInfo, weights: Named
    ) -> None:
        if is_float(x.dtype):
            raise ArgumentError(f"x must be quantized but got {x.dtype}; use Lstm")
        super()._check_types(x, hidden, cell, weights)


@dataclass(frozen=True, kw_only=True)
class UnidirectionalSequenceLstm(_Settings):
    """`ops.sequence_lstm` of ``x``, ``hidden``, ``cell`` and the weights of `Lstm`.

    The outputs are the hidden state of every step, and the last ``hidden`` and
    ``cell``. The other fields are those of `Lstm`.
    """

    family: ClassVar[str] = "sequence_lstm"
    time_major: bool

    def __post_init__(self) -> None:
        super().__post_init__()
        with blaming(self):
            time_axis_of(self.time_major)

    @property
    def time_axis(self) -> int:
        return time_axis_of(self.time_major)


@dataclass(frozen=True, kw_only=True)
class QuantizedLstm(_Recurrent):
    """`ops.lstm` of uint8 ``x`` and ``hidden``, int16 ``cell``, and four plain gates.

    This is LiteRT's basic cell. ``x`` and ``hidden`` have scale 1/128 and zero point
    128, ``cell`` has scale 2**-11, and the eight matrices share one quantization.
    """

    family: ClassVar[str] = "quantized_lstm"

    def _check_types(
        self, x: TensorInfo, hidden: TensorInfo, cell: TensorInfo, weights: Named
    ) -> None:
        plain = ("input_to_{}", "recurrent_to_{}", "{}_bias")
        if set(weights) != {name.format(gate) for name in plain for gate in GATES}:
            raise ArgumentError(
                "takes two matrices and a bias for each of the four gates, and no "
                "other weights; QLstm has the other features"
            )
        fixed = ("uint8", 2.0**-7, 128), ("uint8", 2.0**-7, 128), ("int16", 2.0**-11, 0)
        named = {"x": x, "hidden": hidden, "cell": cell}
        for (name, info), wanted in zip(named.items(), fixed, strict=True):
            if _quantization(info) != wanted:
                raise ArgumentError(
                    f"{name} must have the type, scale and zero point {wanted} but got "
                    f"{info}; QLstm takes others"
                )
        super()._check_types(x, hidden, cell, weights)
        kinds = {_quantization(w) for w in weights.values()}
        if len(kinds) > 2 or any(w.axis is not None for w in weights.values()):
            raise ArgumentError(
                "the matrices must share one scale and zero point, and so must the "
                "biases"
            )


def _named(weights: Sequence[TensorInfo | None]) -> Named:
    pairs = zip(_WEIGHTS, weights, strict=False)
    return {name: info for name, info in pairs if info is not None}


def _running(arithmetic: Cell, names: Named, time_axis: int | None) -> Function:
    def run(x: Array, hidden: Array, cell: Array, *arrays: Array) -> tuple[Array, ...]:
        weights = dict(zip(names, arrays, strict=True))
        return arithmetic.run(x, hidden, cell, weights, time_axis)

    return run


def _is_dynamic(x: TensorInfo, matrices: Named) -> bool:
    """Tell whether float32 rows meet int8 matrices that have no zero point."""
    return x.dtype == FLOAT32 and all(
        w.dtype == "int8" and not (w.zero_point or w.axis or 0 in (*w.shape, *x.shape))
        for w in matrices.values()
    )


def _quantization(info: TensorInfo) -> tuple[Any, ...]:
    return info.dtype.name, info.scale, info.zero_point


def _checked_scales(values: Any) -> tuple[float | None, ...]:
    scales = checks.sequence("gate_scales", values, "scales")
    if len(scales) != len(GATES):
        raise ArgumentError(
            f"gate_scales must be those of {', '.join(GATES)}, with None for a gate "
            f"that is left out, but got {scales}"
        )
    return tuple(checked_size("each of gate_scales", scale) for scale in scales)


def _check_codes(
    x: TensorInfo, hidden: TensorInfo, cell: TensorInfo, weights: Named
) -> None:
    """Refuse types and quantizations that the integer cells cannot take."""
    matrix = weights["input_to_forget"].dtype
    for name, info in {"x": x, "hidden": hidden, "cell": cell, **weights}.items():
        if name.endswith("_bias"):
            continue
        if name in ("x", "hidden"):
            need = "be int8, uint8 or int16, as x is, with one scale"
            fits = info.dtype == x.dtype and x.dtype in _CODES and info.axis is None
        elif name == "cell" or len(info.shape) == 1:
            need = "be int16, with one scale and a zero point of 0"
            fits = info.dtype == INT16 and info.axis is None and not info.zero_point
        else:
            need = "be int8 or uint8, as all matrices are, with one scale or one a row"
            fits = info.dtype == matrix and matrix in _CODES[:2] and not info.axis
        if not (fits and info.quantized):
            raise ArgumentError(f"with a quantized x, {name} must {need}; got {info}")


def _check_biases(tensors: Tensors) -> None:
    """Refuse a bias that is not in the units of the sum that it is added to."""
    weights = tensors.weights
    for name in [name for name in weights if name.endswith("_bias")]:
        bias, part = weights[name], name.removesuffix("_bias")
        if part == "projection":
            factor, weight = tensors.exposed.scale, weights[part]
        elif f"{part}_norm" in weights:
            factor, weight = 2.0**-10, weights[f"{part}_norm"]
        else:
            factor, weight = tensors.x.scale, weights[f"input_to_{part}"]
        unit = np.ravel(weight.coding().scale) * factor
        # Files round these scales.
        agrees = bias.scale is None or np.allclose(bias.scale, unit, rtol=0.02, atol=0)
        if bias.dtype not in ("int32", "int64") or bias.zero_point or not agrees:
            raise ArgumentError(
                f"{name} must be int32 or int64 of scale {unit.squeeze()} and zero "
                f"point 0, which need not be given, but got {bias}"
            )
