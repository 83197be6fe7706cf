"""Following the tensors of 2 to 8 bits, which a network holds in wider types."""

from __future__ import annotations

from collections.abc import Mapping

from onnx import helper

from opsapi.arrays import DType
from opsapi.errors import ModelError
from opsapi.formats.onnx.graphs import Graph
from opsapi.formats.onnx.node import Operator
from opsapi.formats.onnx.tensors import narrow, stored_type

_WIDENING = ("Cast", "DequantizeLinear", "GatherBlockQuantized", "Shape", "Size")
_MOVING = (
    "Flatten",
    "Gather",
    "Identity",
    "Reshape",
    "Squeeze",
    "Transpose",
    "Unsqueeze",
)


def follow_narrow_types(graph: Graph) -> None:
    """Tell each QuantizeLinear its zero point's type, and refuse other uses of one."""
    types = {n: x.dtype for n, x in graph.constants.items() if narrow(x.dtype)}
    for operator in graph.operators:
        dtype = _result_type(operator, types)
        if dtype is not None and narrow(dtype):
            types |= dict.fromkeys(operator.outputs, dtype)
    for name in types.keys() & set(graph.outputs):
        raise ModelError(f"the output {name!r} cannot be of type {types[name]}")


def _result_type(operator: Operator, types: Mapping[str, DType]) -> DType | None:
    attributes, names = operator.attributes, operator.inputs + operator.captures
    dtype = next((types[name] for name in names if name in types), None)
    if operator.kind == "Constant":
        return next((getattr(x, "dtype", None) for x in attributes.values()), None)
    if operator.kind == "QuantizeLinear":
        if dtype is not None:
            attributes["output_dtype"] = helper.np_dtype_to_tensor_dtype(dtype)
        code = attributes.get("output_dtype")
        return stored_type(code) if code else None
    if operator.kind == "GatherBlockQuantized":
        attributes["narrow"] = dtype is not None
    if dtype is None or operator.kind in _WIDENING:
        return None
    if operator.kind not in _MOVING:
        raise ModelError(
            f"operator {operator.position} ({operator.kind}) cannot take {dtype}; "
            "DequantizeLinear and Cast can"
        )
    return dtype
