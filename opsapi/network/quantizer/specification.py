"""Which layers LiteRT's quantization specification covers, and what it asks of each."""

from __future__ import annotations

from enum import Enum, auto
from typing import Any

from opsapi import workloads
from opsapi.arrays import INT16, DType, is_float
from opsapi.network.graph import Layer
from opsapi.ops.recurrent import GATES
from opsapi.quant import TensorInfo
from opsapi.quant.profiles.normalization import (
    log_probabilities,
    probabilities,
    unit_vectors,
)
from opsapi.workloads.movement import Movement


class Role(Enum):
    """How a layer's integer form comes by the quantization of its output."""

    WEIGHTED = auto()
    """Its own range. The weights have a scale a channel, and the bias follows them."""
    COMPUTES = auto()
    """Its own range."""
    PRELU = auto()
    """Its own range. The slopes are int8."""
    FIXED = auto()
    """The specification sets it."""
    KEEPS = auto()
    """That of its first input. Any others are indices."""
    JOINS = auto()
    """One that all its inputs have too."""
    LSTM = auto()
    """That of its state."""


WEIGHTED = (
    workloads.Convolution2d,
    workloads.DepthwiseConvolution2d,
    workloads.FullyConnected,
    workloads.TransposeConvolution2d,
)
LSTMS = (workloads.Lstm, workloads.UnidirectionalSequenceLstm)

_KEEPING = Movement, workloads.Gather, workloads.GatherNd, workloads.ArgMinMax
# By the name of a function, an operation or a descriptor.
_NAMES = {
    Role.COMPUTES: "abs add bounded_relu elu gelu hard_swish leaky_relu mean mul relu "
    "squared_difference sub sum BatchMatMul",
    Role.FIXED: "sigmoid tanh L2Normalization LogSoftmax Softmax",
    Role.KEEPS: "average max min",
    Role.JOINS: "maximum minimum Concat Stack",
}
_ROLES = {name: role for role, names in _NAMES.items() for name in names.split()}
_ONLY_INT8 = (
    "elu",
    "hard_swish",
    "squared_difference",
    "L2Normalization",
    "LogSoftmax",
)
_NAMED_BY_FIELD = (
    *(workloads.Activation, workloads.ElementwiseUnary, workloads.ElementwiseBinary),
    *(workloads.Pooling2d, workloads.Reduce),
)
_STEEP = (
    *("div", "log", "power", "reciprocal", "rsqrt", "sqrt"),
    *("ceil", "floor", "floor_div", "floor_mod", "round", "Cast", "Comparison"),
)


def name_of(descriptor: Any) -> str:
    if not isinstance(descriptor, _NAMED_BY_FIELD):
        return type(descriptor).__name__
    return getattr(descriptor, "function", None) or descriptor.operation  # type: ignore[union-attr]


def role_of(layer: Layer, dtype: DType) -> Role | None:
    """Return the role of a float layer, or None if it has no integer kernel."""
    descriptor, name = layer.descriptor, name_of(layer.descriptor)
    tensors = (*layer.operands, *layer.outputs)
    if not all(t.shaped and 0 not in t.shape and not t.info.quantized for t in tensors):
        return None
    if not is_float(layer.operands[0].dtype) or (dtype == INT16 and name in _ONLY_INT8):
        return None
    if isinstance(descriptor, WEIGHTED):
        return Role.WEIGHTED if has_constant_weights(layer) else None
    if isinstance(descriptor, LSTMS):
        return Role.LSTM if dtype != INT16 and _is_plain_lstm(layer) else None
    if isinstance(descriptor, workloads.Prelu):
        return Role.PRELU if dtype != INT16 or layer.operands[1].decided else None
    if isinstance(descriptor, workloads.Pad):
        return Role.JOINS if descriptor.value else Role.KEEPS
    if isinstance(descriptor, workloads.Resize):
        return Role.KEEPS if len(descriptor.size) == 2 else None
    if isinstance(descriptor, _KEEPING):
        return Role.KEEPS
    return _ROLES.get(name) if _has_plain_options(descriptor, name) else None


def has_constant_weights(layer: Layer) -> bool:
    weighted = isinstance(layer.descriptor, WEIGHTED)
    known = [x.decided for x in layer.operands]
    return weighted and all(known[1:]) and not known[0]


def _has_plain_options(descriptor: Any, name: str) -> bool:
    if name in ("elu", "tanh"):
        return set(descriptor.parameters.values()) == {1}
    if name == "L2Normalization":
        return bool(descriptor.eps <= 1e-12)
    if name == "Softmax":
        return bool(descriptor.beta > 0)
    return name != "LogSoftmax" or descriptor.beta == 1


def _is_plain_lstm(layer: Layer) -> bool:
    """Tell whether it has two matrices and a bias for each gate, and nothing else."""
    weights = layer.operands[3:]
    ranks = [len(x.shape) for x in weights]
    plain = ranks == [2] * 2 * len(GATES) + [1] * len(GATES)
    constant = all(x.decided for x in weights)
    return plain and constant and layer.descriptor.activation == "tanh"


def fixed_output(descriptor: Any, x: TensorInfo) -> TensorInfo:
    """Describe the output of a layer whose role is `Role.FIXED`."""
    name = name_of(descriptor)
    if name in ("sigmoid", "Softmax"):
        return probabilities(x, x.dtype)
    return log_probabilities(x) if name == "LogSoftmax" else unit_vectors(x)


def only_selects(descriptor: Any) -> bool:
    """Tell whether a layer that keeps or joins scales gives values of its inputs."""
    blends = (
        name_of(descriptor) == "average"
        or getattr(descriptor, "method", "") == "bilinear"
    )
    return not (blends or isinstance(descriptor, workloads.ArgMinMax))


def is_steep(descriptor: Any) -> bool:
    """Tell whether a function can magnify its input's rounding without bound."""
    return name_of(descriptor) in _STEEP
