"""Building the integer network, layer by layer."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from opsapi.arrays import FLOAT32, INT16, Array, DType, is_float
from opsapi.errors import ArgumentError
from opsapi.network.builder import Network
from opsapi.network.graph import Layer, Node, Tensor
from opsapi.network.quantizer import scales
from opsapi.network.quantizer.folding import real_values
from opsapi.network.quantizer.planning import Plan
from opsapi.network.quantizer.scales import scale_of
from opsapi.network.quantizer.specification import Role, fixed_output, name_of
from opsapi.ops.recurrent import GATES
from opsapi.quant import Constant, TensorInfo
from opsapi.workloads import Dequantize, Quantize

Operands = list[Tensor | None]


class Conversion:
    """Adds to ``net`` the integer form of a float network's layers.

    Each old tensor has a form in ``net`` for each way in which it is used.
    """

    def __init__(
        self, old: Network, plan: Plan, dtype: DType, per_channel: bool
    ) -> None:
        self._old, self._plan = old, plan
        self._dtype, self._per_channel = dtype, per_channel
        self.net = Network(arithmetic="litert", max_trips=old.max_trips)
        self._forms: dict[Tensor, list[Tensor]] = {}
        self._names: set[str] = set()

    def input(self, x: Tensor, name: str | None, dtype: DType | None) -> None:
        """Add an input, as codes of ``dtype`` if that is given and it is float."""
        info = x.info
        if dtype is not None and is_float(x.dtype):
            info = _shaped(self._end_coding(x, dtype, name), x)
        self._forms[x] = [self.net.input(replace(info, name=name))]

    def output(self, y: Tensor, name: str | None, dtype: DType | None) -> None:
        if dtype is not None and y.shaped and is_float(y.dtype):
            result = self._coded(y, self._end_coding(y, dtype, name))
        else:
            result = self._real(y)
        if name and result not in self.net.outputs and result not in self.net.inputs:
            if (other := self.net.labels.get(name)) not in (None, result):
                assert other is not None
                other.name = None
                self.net.label(other, name=f"{name}/{other.dtype}")
            result.name, self.net.labels[name] = name, result
        self.net.output(result)

    def _end_coding(self, x: Tensor, dtype: DType, name: str | None) -> TensorInfo:
        """Describe an input or output: if it can be, as the network's own codes."""
        if not self._plan.is_bounded(x):
            raise ArgumentError(
                f"{name or x!r} reaches infinity or NaN; leave it float"
            )
        own = self._forms[x][0].info if x in self._forms else x.info
        if not (own.quantized and own.dtype.itemsize == dtype.itemsize):
            return scales.spanning(self._plan.range_of(x), dtype)
        shift = np.iinfo(dtype).min - np.iinfo(own.dtype).min
        return TensorInfo(
            (), dtype, scale=own.scale, zero_point=np.add(own.zero_point, shift)
        )

    def layers(self) -> None:
        """Convert every layer. State stays float, but for that of an integer LSTM."""
        for name, variable in self._old.variables.items():
            like = self._state_coding(variable.start)
            first = (
                self._coded(variable.initial, like)
                if like
                else self._real(variable.initial)
            )
            self.net.variable(name, first)
            self._forms[variable.start] = [self.net.read(name)]
        for layer in self._old.layers:
            self._layer(layer)
        for name, y in self._old.state.items():
            like = self.net.read(name).info
            self.net.assign(
                name,
                self._coded(y, like)
                if like.quantized and not y.info.quantized
                else self._real(y),
            )

    def _layer(self, layer: Layer) -> None:
        role = self._plan.roles.get(layer)
        infos = [y.declared for y in layer.outputs]
        if role is None:
            inputs: Operands = [x and self._real(x) for x in layer.inputs]
        else:
            inputs, *codings = _CONVERTERS[role](self, layer)
            codings *= len(infos) // len(codings)
            pairs = zip(codings, layer.outputs, strict=True)
            infos = [_shaped(c, y) if is_float(y.dtype) else y.info for c, y in pairs]
        results = [
            replace(y, network=self.net, declared=info, name=None, index=None)
            for y, info in zip(layer.outputs, infos, strict=True)
        ]
        self._place(layer.descriptor, inputs, results, layer.name)
        for old, new in zip(layer.outputs, results, strict=True):
            self._forms[old] = [self.net.label(new, name=old.name, index=old.index)]

    def _place(
        self, descriptor: Any, inputs: Operands, outputs: Sequence[Tensor], name: str
    ) -> None:
        net, position = self.net, len(self.net.nodes)
        name = f"{name}#{position}" if name in self._names else name
        self._names.add(name)
        tensors = tuple(inputs), tuple(outputs)
        net.place(descriptor, *tensors, name)
        kind = (
            getattr(descriptor, "kind", None)
            if hasattr(descriptor, "convert")
            else None
        )
        kind = kind or type(descriptor).__name__
        net.nodes.append(Node(position, kind, name, *tensors, (net.layers[-1],)))

    # The forms of a tensor

    def _real(self, x: Tensor) -> Tensor:
        if x.decided:
            return replace(x, network=self.net)
        return self._form(x, x.info, Dequantize()) if x.shaped else self._forms[x][0]

    def _coded(self, x: Tensor, like: TensorInfo | None = None) -> Tensor:
        """Return a tensor as codes: quantized as ``like``, or else in any way."""
        if x.decided:
            return self._constant(scales.encoded(real_values(x), like or self._own(x)))
        forms = [
            t for t in self._forms[x] if t.info.quantized and t.dtype == self._dtype
        ]
        if like is None and forms:
            return forms[0]
        first = self._forms[x][0].info
        if like is None and first.quantized:
            like = self._end_coding(x, self._dtype, x.name)
        return self._form(x, _shaped(like or self._own(x), x), Quantize())

    def _form(self, x: Tensor, info: TensorInfo, conversion: Any) -> Tensor:
        forms, info = self._forms[x], replace(info, name=None)
        for form in forms:
            if replace(form.info, name=None) == info:
                return form
        forms.append(Tensor(self.net, info))
        name = f"{forms[0].name or 'tensor'}/{type(conversion).__name__}"
        self._place(conversion, [forms[0]], forms[-1:], name)
        return forms[-1]

    def _own(self, x: Tensor, least: float = 0) -> TensorInfo:
        return scales.spanning(self._plan.range_of(x), self._dtype, least=least)

    def _constant(self, constant: Constant) -> Tensor:
        return self.net.constant(constant)

    # One method for each role. It gives the inputs, and the outputs' quantization.

    def _keeps(self, layer: Layer) -> tuple[Any, ...]:
        x, *indices = layer.operands
        codes = self._coded(x)
        return [codes, *map(self._real, indices)], codes.info

    def _joins(self, layer: Layer) -> tuple[Any, ...]:
        given = [self._forms[x][0].info for x in layer.operands if not x.decided]
        codings = {(x.dtype, x.scale, x.zero_point) for x in given}
        alike = len(codings) == 1 < len(given) == len(layer.operands)
        like = (
            given[0]
            if alike and given[0].dtype == self._dtype
            else self._own(layer.outputs[0])
        )
        return [self._coded(x, like) for x in layer.operands], like

    def _fixed(self, layer: Layer) -> tuple[Any, ...]:
        x = self._coded(layer.operands[0])
        return [x], fixed_output(layer.descriptor, x.info)

    def _computes(self, layer: Layer) -> tuple[Any, ...]:
        name, (x, *others) = name_of(layer.descriptor), layer.operands
        if name == "Prelu" and others[0].decided:
            inputs = [
                self._coded(x),
                self._constant(scales.symmetric(real_values(*others))),
            ]
        else:
            inputs = list(map(self._coded, layer.operands))
        steps = [scale_of(t.info) for t in inputs]
        step = (
            math.prod(steps)
            if name in ("mul", "BatchMatMul")
            else max(steps[: 1 if name == "Prelu" else None])
        )
        return inputs, self._own(layer.outputs[0], step / scales.GREATEST_MULTIPLIER)

    def _weighted(self, layer: Layer) -> tuple[Any, ...]:
        (old, *constants), (y,) = layer.operands, layer.outputs
        x, (weights, *given) = self._coded(old), map(real_values, constants)
        product = layer.descriptor.product(old.shape, weights.shape)
        bias = given[0] if given else np.zeros(y.shape[product.axis])
        ratio = scale_of(self._own(y)) / scale_of(x.info)
        least = np.maximum(
            scales.scale_for_bias(bias, x.info), ratio * scales.LEAST_MULTIPLIER
        )
        if self._per_channel:
            codes = scales.symmetric(weights, product.weight_axis, least)
        else:
            codes = scales.symmetric(weights, None, least.max())
        if not old.decided:
            errors = codes.info.dequantize(codes.array) - weights
            bias = bias - _mean_response(product, self._plan.seen[old].mean, errors)
        offsets = scales.encoded_bias(bias, x.info, codes.info)
        step = scale_of(x.info) * np.max(codes.info.coding().scale)
        inputs = [x, self._constant(codes), self._constant(offsets)]
        return inputs, self._own(y, float(step) / scales.GREATEST_MULTIPLIER)

    def _lstm(self, layer: Layer) -> tuple[Any, ...]:
        x, hidden, cell = self._coded(layer.operands[0]), *self._lstm_state(layer)
        weights, count = layer.operands[3:], len(GATES)
        biases = list(map(real_values, weights[-count:]))
        floors = [scales.scale_for_bias(b, x.info).max() for b in biases] + [0] * count
        matrices = [
            scales.symmetric(real_values(w), None, floor)
            for w, floor in zip(weights, floors, strict=False)
        ]
        offsets = (
            scales.encoded_bias(b, x.info, m.info)
            for b, m in zip(biases, matrices, strict=False)
        )
        state = map(self._coded, layer.operands[1:3], (hidden, cell))
        new = iter([x, *state, *map(self._constant, [*matrices, *offsets])])
        codings = [hidden, hidden, cell][-len(layer.outputs) :]
        return [old and next(new) for old in layer.inputs], *codings

    def _lstm_state(self, layer: Layer) -> tuple[TensorInfo, TensorInfo]:
        """The cell's scale is a power of two, with room for the steps not seen."""
        size = 2 * self._plan.seen[layer.outputs[-1]].range.size
        size = min(size, layer.descriptor.cell_clip or size)
        exponent = min(math.ceil(math.log2(max(size, 16))), 6) - 15
        cell = TensorInfo((), INT16, scale=2.0**exponent)
        return TensorInfo((), self._dtype, scale=2.0**-7), cell

    def _state_coding(self, start: Tensor) -> TensorInfo | None:
        users = self._plan.users[start]
        if [self._plan.roles.get(user) for user in users] != [Role.LSTM]:
            return None
        state = zip(users[0].inputs[1:3], self._lstm_state(*users), strict=True)
        return dict(state).get(start)


_CONVERTERS = {
    Role.WEIGHTED: Conversion._weighted,
    Role.COMPUTES: Conversion._computes,
    Role.FIXED: Conversion._fixed,
    Role.KEEPS: Conversion._keeps,
    Role.JOINS: Conversion._joins,
    Role.LSTM: Conversion._lstm,
}


def _shaped(coding: TensorInfo, x: Tensor) -> TensorInfo:
    return replace(coding, shape=x.shape, name=None)


def _mean_response(product: Any, mean: Array, errors: Array) -> Array:
    """Return what the weights' rounding adds to each channel, on the mean input."""
    sums = product.operator(np.asarray(mean, FLOAT32), np.asarray(errors, FLOAT32))
    others = tuple(k for k in range(sums.ndim) if k != product.axis)
    return np.mean(sums, others, dtype=np.float64)
