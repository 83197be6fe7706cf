"""The integer form of each layer: its inputs, and the codings of its outputs."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from opsapi.arrays import FLOAT32, INT16, Array, is_float
from opsapi.network.builder import Network
from opsapi.network.graph import Layer, Tensor
from opsapi.network.quantizer import scales
from opsapi.network.quantizer.affine import real_values
from opsapi.network.quantizer.forms import Forms, Operands
from opsapi.network.quantizer.scales import scale_of
from opsapi.network.quantizer.specification import Role, fixed_output, name_of
from opsapi.ops.recurrent import GATES
from opsapi.quant import TensorInfo
from opsapi.workloads.weighted import Product

Converted = tuple[Operands, Sequence[TensorInfo | None]]

# LiteRT's softmax aborts on a scale far under this, where its result is uniform.
_LEAST_LOGIT_SCALE = 2.0**-20


def convert(forms: Forms, old: Network) -> None:
    """Add every layer. State stays float, but for that of an integer LSTM."""
    codings = {k: _state_coding(forms, v.start) for k, v in old.variables.items()}

    def as_state(name: str, x: Tensor) -> Tensor:
        return forms.coded(x, codings[name]) if codings[name] else forms.real(x)

    for name, variable in old.variables.items():
        forms.variable(name, variable.start, as_state(name, variable.initial))
    for layer in old.layers:
        forms.layer(layer, *_CONVERTERS[forms.plan.roles.get(layer)](forms, layer))
    for name, y in old.state.items():
        forms.net.assign(name, as_state(name, y))


def _float(forms: Forms, layer: Layer) -> Converted:
    return [x and forms.real(x) for x in layer.inputs], [None] * len(layer.outputs)


def _keeps(forms: Forms, layer: Layer) -> Converted:
    x, *indices = layer.operands
    codes = forms.coded(x)
    codings = [codes.info if is_float(y.dtype) else None for y in layer.outputs]
    return [codes, *map(forms.real, indices)], codings


def _joins(forms: Forms, layer: Layer) -> Converted:
    given = [x.info if x.decided else forms.made(x).info for x in layer.operands]
    alike = len({(x.dtype, x.scale, x.zero_point) for x in given}) == 1 < len(given)
    shared = alike and given[0].dtype == forms.dtype
    coding = given[0] if shared else forms.spanning(layer.outputs[0])
    return [forms.coded(x, coding) for x in layer.operands], [coding]


def _fixed(forms: Forms, layer: Layer) -> Converted:
    (old,), beta = layer.operands, getattr(layer.descriptor, "beta", 0)
    x = forms.coded(old)
    if beta and scale_of(x.info) < (least := _LEAST_LOGIT_SCALE / beta):
        x = forms.coded(old, forms.spanning(old, least=least))
    return [x], [fixed_output(layer.descriptor, x.info)]


def _computes(forms: Forms, layer: Layer) -> Converted:
    inputs = list(map(forms.coded, layer.operands))
    steps = [scale_of(x.info) for x in inputs]
    multiplies = name_of(layer.descriptor) in ("mul", "BatchMatMul")
    step = math.prod(steps) if multiplies else max(steps)
    return inputs, [_output(forms, layer, step)]


def _prelu(forms: Forms, layer: Layer) -> Converted:
    """The slopes are int8 beside either type, and have one scale."""
    x, alpha = forms.coded(layer.operands[0]), layer.operands[1]
    if forms.dtype == INT16:
        slopes = forms.net.constant(scales.symmetric(real_values(alpha)))
    else:
        slopes = forms.coded(alpha)
    return [x, slopes], [_output(forms, layer, scale_of(x.info))]


def _output(forms: Forms, layer: Layer, step: float) -> TensorInfo:
    """Span the output's range, but not far more finely than the steps it is made of."""
    return forms.spanning(layer.outputs[0], least=step / scales.GREATEST_MULTIPLIER)


def _weighted(forms: Forms, layer: Layer) -> Converted:
    (old, *constants), (y,) = layer.operands, layer.outputs
    x, (weights, *given) = forms.coded(old), map(real_values, constants)
    product = layer.descriptor.product(old.shape, weights.shape)
    bias = given[0] if given else np.zeros(y.shape[product.axis])
    least = np.maximum(
        scales.scale_for_bias(bias, x.info),
        scales.LEAST_MULTIPLIER * scale_of(forms.spanning(y)) / scale_of(x.info),
    )
    if forms.plan.settings.per_channel:
        codes = scales.symmetric(weights, product.weight_axis, least)
    else:
        codes = scales.symmetric(weights, None, least.max())
    errors = codes.info.dequantize(codes.array) - weights
    bias = bias - _mean_response(product, forms.plan.seen[old].mean, errors)
    offsets = scales.encoded_bias(bias, x.info, codes.info)
    step = scale_of(x.info) * float(np.max(codes.info.coding().scale))
    inputs = [x, forms.net.constant(codes), forms.net.constant(offsets)]
    return inputs, [_output(forms, layer, step)]


def _mean_response(product: Product, mean: Array, errors: Array) -> Array:
    """Return what the weights' rounding adds to each channel, on the mean input."""
    sums = product.operator(np.asarray(mean, FLOAT32), np.asarray(errors, FLOAT32))
    others = tuple(k for k in range(sums.ndim) if k != product.axis)
    return np.mean(sums, others, dtype=np.float64)


def _lstm(forms: Forms, layer: Layer) -> Converted:
    x, (hidden, cell) = forms.coded(layer.operands[0]), _lstm_state(forms, layer)
    state = map(forms.coded, layer.operands[1:3], (hidden, cell))
    weights, count = list(map(real_values, layer.operands[3:])), len(GATES)
    fed, offsets = [], []
    for matrix, bias in zip(weights[:count], weights[-count:], strict=True):
        fed.append(
            scales.symmetric(matrix, None, scales.scale_for_bias(bias, x.info).max())
        )
        offsets.append(scales.encoded_bias(bias, x.info, fed[-1].info))
    recurrent = map(scales.symmetric, weights[count:-count])
    new = iter([x, *state, *map(forms.net.constant, [*fed, *recurrent, *offsets])])
    codings = [hidden, hidden, cell][-len(layer.outputs) :]
    return [old and next(new) for old in layer.inputs], codings


def _lstm_state(forms: Forms, layer: Layer) -> tuple[TensorInfo, TensorInfo]:
    """The cell's scale is a power of two, with room for the steps not seen."""
    size = 2 * forms.plan.seen[layer.outputs[-1]].range.size
    size = min(size, layer.descriptor.cell_clip or size, 64)
    cell = TensorInfo(
        (), INT16, scale=2.0 ** (math.ceil(math.log2(max(size, 16))) - 15)
    )
    return TensorInfo((), forms.dtype, scale=2.0**-7), cell


def _state_coding(forms: Forms, start: Tensor) -> TensorInfo | None:
    users = forms.plan.users[start]
    if [forms.plan.roles.get(user) for user in users] != [Role.LSTM]:
        return None
    state = zip(users[0].inputs[1:3], _lstm_state(forms, *users), strict=True)
    return dict(state).get(start)


_CONVERTERS: dict[Role | None, Callable[[Forms, Layer], Converted]] = {
    None: _float,
    Role.WEIGHTED: _weighted,
    Role.COMPUTES: _computes,
    Role.PRELU: _prelu,
    Role.FIXED: _fixed,
    Role.KEEPS: _keeps,
    Role.JOINS: _joins,
    Role.LSTM: _lstm,
}
