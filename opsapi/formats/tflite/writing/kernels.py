"""What LiteRT's reference kernels take, and the operator version that each type needs.

The versions are those that LiteRT's converter gives, but no higher than its reference
kernels are registered for.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from opsapi.errors import ArgumentError
from opsapi.formats.tflite.writing.flatbuffer import Slot


class Kernel(NamedTuple):
    versions: Mapping[str, int]
    """By the type of the operand. A ``q`` marks a type with a scale."""
    rank: int
    """The most axes that a tensor may have."""
    operand: int
    """The input whose type chooses the kernel."""


def _computes(rank: int = 8, operand: int = 0, **versions: int) -> Kernel:
    return Kernel({"float32": 1} | versions, rank, operand)


def _moves(rank: int = 8, operand: int = 0, **versions: int) -> Kernel:
    """Describe a kernel that ignores scales."""
    plain = dict.fromkeys(("float32", "uint8", "int32", "int64"), 1) | versions
    scaled = {f"q{name}": version for name, version in plain.items()}
    return Kernel({k: v for k, v in (plain | scaled).items() if v}, rank, operand)


def _only(*types: str) -> Kernel:
    return Kernel(dict.fromkeys(types, 1), 8, 0)


_CODES = {"quint8": 1, "qint8": 2, "qint16": 3}
_WHOLE = {"int32": 1, "int64": 1}
_CASTS = {"bool": 1, "uint32": 2, "int8": 3, "int16": 1, "uint16": 4}

_KERNELS = {
    "ABS": _computes(qint8=2, qint16=3),
    "ADD": _computes(**_CODES, int32=1, int64=4, int16=5),
    "ARG_MAX ARG_MIN": _moves(int8=2, int64=0),
    "AVERAGE_POOL_2D MAX_POOL_2D": _computes(**_CODES),
    "BATCH_MATMUL": _computes(5, qint8=2, qint16=3),
    "BATCH_TO_SPACE_ND SPACE_TO_BATCH_ND": _moves(4, int8=2, int16=4),
    "BITCAST RESHAPE": _moves(**dict.fromkeys([*_CASTS, "float16", "float64"], 1)),
    "BITWISE_XOR RIGHT_SHIFT": _only(
        "int8", "uint8", "int16", "uint16", "int32", "uint32"
    ),
    "BROADCAST_TO": _moves(
        float32=2, uint8=2, int32=2, int64=2, bool=2, int8=3, int16=3
    ),
    "CAST": _moves(**_CASTS, float16=5, float64=5, bfloat16=7),
    "CONCATENATION": _moves(bool=1, int8=2, int16=3, uint32=4),
    "CONV_2D": _computes(quint8=1, qint8=3, qint16=4),
    "CUMSUM": _computes(**_WHOLE),
    "DEPTH_TO_SPACE": _moves(int8=1),
    "DEPTHWISE_CONV_2D": _computes(quint8=1, qint8=3, qint16=5),
    "DEQUANTIZE": Kernel(_CODES | {"float16": 3}, 8, 0),
    "DIV": _computes(quint8=1, qint8=1, qint16=1, int32=1),
    "DYNAMIC_UPDATE_SLICE": _moves(uint8=0, bool=1, int8=1, int16=4),
    "ELU": _computes(qint8=1),
    "EQUAL NOT_EQUAL": _computes(**_WHOLE, bool=1, quint8=1, qint8=2, qint16=4),
    "EXP LOG SQRT": _computes(qint8=2, qint16=2),
    "FLOOR_DIV": _computes(float32=2, int32=1, int8=3, int16=3),
    "FLOOR_MOD": _computes(**_WHOLE, int8=2, int16=2),
    "FULLY_CONNECTED": _computes(quint8=1, qint8=4, qint16=7),
    "GATHER": _moves(int8=2, bool=3, int16=4),
    "GATHER_ND": _moves(int8=1, int16=3, bool=5),
    "GELU": _computes(quint8=2, qint8=2, qint16=2),
    "GREATER GREATER_EQUAL LESS LESS_EQUAL": _computes(**_WHOLE, quint8=1, qint8=2),
    "HARD_SWISH RELU_0_TO_1 RELU_N1_TO_1": _computes(quint8=1, qint8=1),
    "L2_NORMALIZATION LOG_SOFTMAX": _computes(quint8=1, qint8=2),
    "LEAKY_RELU": _computes(quint8=1, qint8=1, qint16=2),
    "LOGICAL_AND LOGICAL_OR LOGICAL_NOT": _only("bool"),
    "LOGISTIC TANH RELU6 SOFTMAX": _computes(**_CODES),
    "LSTM UNIDIRECTIONAL_SEQUENCE_LSTM": _computes(quint8=2, qint8=1),
    "MAXIMUM MINIMUM": _moves(int8=2, int16=4),
    "MEAN": _computes(**_CODES),
    "MIRROR_PAD": _moves(int8=2, int16=3),
    "MUL": _computes(quint8=1, qint8=3, qint16=4, int32=1, int64=5, int16=7),
    "NEG": _computes(**_WHOLE),
    "ONE_HOT": _only("int32", "int64"),
    "PACK": _moves(int8=2, int16=3, uint32=4),
    "PAD PADV2": _moves(5, int8=2, int16=3, bool=5),
    "POW": _computes(),
    "PRELU": _computes(quint8=1, qint8=1, qint16=1),
    "QUANTIZE": _computes(quint8=1, qint8=2, qint16=2, qint32=2),
    "REDUCE_ALL REDUCE_ANY": _only("bool"),
    "REDUCE_MAX REDUCE_MIN": _moves(int8=2, int16=3),
    "REDUCE_PROD": _computes(**_WHOLE, qint8=2, qint16=2),
    "RELU": _computes(quint8=2, qint8=2, qint16=3),
    "RESIZE_BILINEAR": _computes(quint8=1, qint8=2, qint16=4),
    "RESIZE_NEAREST_NEIGHBOR": _moves(int8=2, int16=4, int32=0, int64=0),
    "REVERSE_SEQUENCE": _moves(int16=1),
    "REVERSE_V2": _moves(int16=1, bool=2, int8=3),
    "RSQRT": _computes(qint8=2, qint16=3),
    "SCATTER_ND": _computes(operand=1, **_WHOLE),
    "SELECT_V2": _moves(operand=1, bool=1, int8=1, int16=1, uint32=2),
    "SIGN": _computes(float64=1, int32=2),
    "SLICE": _moves(bool=1, int8=2, int16=4, uint32=6),
    "SPACE_TO_DEPTH": _moves(int8=2),
    "SPLIT": _moves(operand=1, int8=2, int32=3, int16=4),
    "SPLIT_V": _moves(int8=2, int16=1),
    "SQUARED_DIFFERENCE": _computes(qint8=2, int32=1),
    "STRIDED_SLICE": _moves(int8=2, int16=2, bool=3),
    "SUB": _computes(quint8=1, qint8=2, qint16=5, int32=1, int64=4),
    "SUM": _computes(**_WHOLE, quint8=1, qint8=2, qint16=2),
    "SVDF": _computes(qint8=3),
    "TFLite_Detection_PostProcess": _computes(quint8=1),
    "TILE": _moves(bool=1, int8=2, int16=2),
    "TOPK_V2": _moves(int8=2, int16=3),
    "TRANSPOSE": _moves(int8=2, bool=3, int16=5),
    "TRANSPOSE_CONV": _computes(operand=2, quint8=1, qint8=2, qint16=2),
    "ATAN2 CEIL CONV_3D COS FAKE_QUANT FLOOR L2_POOL_2D": _computes(),
    "LOCAL_RESPONSE_NORMALIZATION ROUND SIN SQUARE": _computes(),
}
KERNELS = {name: row for names, row in _KERNELS.items() for name in names.split()}
"""An operator that is not here, such as WHILE, takes any tensors at version 1."""

_SYMMETRIC_MOVES = (
    "BATCH_TO_SPACE_ND",
    "CONCATENATION",
    "MIRROR_PAD",
    "SPACE_TO_BATCH_ND",
)
"""These take int16 only with a zero point of 0."""
_FIVE_AXES = {
    "DIV": 2,
    "MAXIMUM": 3,
    "MINIMUM": 3,
    "PAD": 4,
    "PADV2": 4,
    "SLICE": 5,
    "STRIDED_SLICE": 4,
    "SUB": 3,
    "TRANSPOSE": 4,
}
"""The version that an operator needs for more than four axes."""


class Unfit(ArgumentError):
    """No operators of LiteRT's give a layer's results."""


def version_of(
    name: str, inputs: Sequence[Slot | None], outputs: Sequence[Slot]
) -> int:
    """Return the version that an operator needs, or raise `Unfit` if it cannot run."""
    if name not in KERNELS:
        return 1
    kernel, x = KERNELS[name], inputs[KERNELS[name].operand]
    assert x is not None
    kind = f"q{x.dtype}" if x.info.quantized else x.dtype.name
    if kind not in kernel.versions:
        scaled = "quantized " if x.info.quantized else ""
        raise Unfit(f"LiteRT's {name} does not take {scaled}{x.dtype}")
    if kind == "qint16" and x.info.zero_point and name in _SYMMETRIC_MOVES:
        raise Unfit(f"LiteRT's {name} takes int16 only with a zero point of 0")
    rank = max(len(slot.shape) for slot in (*inputs, *outputs) if slot)
    if rank > kernel.rank:
        raise Unfit(f"LiteRT's {name} takes up to {kernel.rank} axes, not {rank}")
    return max(kernel.versions[kind], _FIVE_AXES.get(name, 1) if rank > 4 else 1)
