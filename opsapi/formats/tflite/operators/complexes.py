"""Complex tensors, which are held as floats with a last axis of their two parts."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from opsapi import workloads
from opsapi.errors import ArgumentError
from opsapi.formats.tflite import schema
from opsapi.formats.tflite.node import (
    BUILTINS,
    ON_COMPLEX,
    Node,
    Results,
    builtin,
)
from opsapi.formats.tflite.operators import steps
from opsapi.network import Tensor
from opsapi.network.graph import as_tensors

_PASSING = ("RFFT2D", "IF", "WHILE", "STABLEHLO_COMPOSITE")
_PART_BY_PART = (
    *("RESHAPE", "SQUEEZE", "EXPAND_DIMS", "TRANSPOSE", "SLICE", "STRIDED_SLICE"),
    *("CONCATENATION", "PACK", "UNPACK", "SPLIT", "SPLIT_V", "TILE", "GATHER"),
    *("BROADCAST_TO", "REVERSE_V2", "DYNAMIC_UPDATE_SLICE", "ADD", "SUB"),
)


def _is_complex(op: Node, index: int) -> bool:
    return index >= 0 and op.graph.subgraph.tensors[index].type in schema.COMPLEX


def _parts(op: Node, x: Tensor) -> list[Tensor]:
    if x.shape[-1:] != (2,):
        raise ArgumentError(f"{x} is declared complex, but is made as real")
    return [op.step(workloads.Gather(axis=-1), x, np.int32(k)) for k in (0, 1)]


def _joined(op: Node, *parts: Tensor) -> Tensor:
    return op.step(workloads.Stack(axis=-1), *parts)


def _on_part(op: Node, part: int) -> Sequence[Tensor]:
    """Import the operator with one part in the place of each complex input."""
    operands = [
        _parts(op, x)[part] if x and _is_complex(op, index) else x
        for index, x in zip(op.operator.inputs, op.operands, strict=True)
    ]
    return as_tensors(BUILTINS[op.name](replace(op, operands=operands)))


def _part_by_part(op: Node) -> Results:
    _check_linear(op)
    pairs = zip(_on_part(op, 0), _on_part(op, 1), strict=True)
    return [_joined(op, *pair) for pair in pairs]


def _check_linear(op: Node) -> None:
    if op.activation != "none":
        raise ArgumentError("complex values take no activation")


def _mul(op: Node) -> Results:
    _check_linear(op)
    (a, b), (c, d) = (_parts(op, x) for x in op.inputs(2))
    binary: Callable[..., Any] = partial(steps.binary, op)
    real = binary(binary(a, "mul", c), "sub", binary(b, "mul", d))
    return _joined(op, real, binary(binary(a, "mul", d), "add", binary(b, "mul", c)))


def _cast(op: Node) -> Results:
    """A real value gets an imaginary part of 0, and a complex one loses its own."""
    (real,) = _on_part(op, 0)
    if not _is_complex(op, op.operator.outputs[0]):
        return real
    if _is_complex(op, op.operator.inputs[0]):
        return _part_by_part(op)
    return _joined(op, real, op.net.zeros(real.info))


def _magnitude(op: Node) -> Results:
    """Square in float64, where parts of float32 can neither overflow nor vanish."""
    (x,) = op.inputs(1)
    wide = _parts(op, steps.cast(op, x, np.float64))
    squares = [steps.binary(op, part, "mul", part) for part in wide]
    root = steps.unary(op, "sqrt", steps.binary(op, squares[0], "add", squares[1]))
    return steps.cast(op, root, x.dtype)


@builtin("REAL", "IMAG", "COMPLEX_ABS")
def _on_reals(op: Node) -> Results:
    raise ArgumentError("needs a complex input")


ON_COMPLEX |= {
    **dict.fromkeys(_PASSING, lambda op: BUILTINS[op.name](op)),
    **dict.fromkeys(_PART_BY_PART, _part_by_part),
    "REAL": lambda op: _parts(op, *op.inputs(1))[0],
    "IMAG": lambda op: _parts(op, *op.inputs(1))[1],
    "COMPLEX_ABS": _magnitude,
    "MUL": _mul,
    "CAST": _cast,
    "SHAPE": partial(_on_part, part=0),
    "RANK": partial(_on_part, part=0),
}
