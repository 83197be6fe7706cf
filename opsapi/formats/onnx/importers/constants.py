"""Importers of operators whose results follow from attributes and shapes."""

from __future__ import annotations

import math

import numpy as np

from opsapi.arrays import FLOAT32, INT64, is_integer, working_type
from opsapi.errors import ArgumentError
from opsapi.formats.onnx.node import Node, Results, importer
from opsapi.formats.onnx.tensors import data_type
from opsapi.limits import check_table
from opsapi.workloads import BroadcastTo

_FORMS = {
    "value": None,
    "sparse_value": None,
    "value_float": FLOAT32,
    "value_floats": FLOAT32,
    "value_int": INT64,
    "value_ints": INT64,
}


@importer("Constant")
def _constant(node: Node) -> Results:
    given = [name for name in _FORMS if node.attribute(name) is not None]
    if len(given) != 1:
        raise ArgumentError("it needs exactly one value, and of numbers")
    return node.constant(node.attribute(given[0]), _FORMS[given[0]])


@importer("Shape", keeps_scales=True)
def _shape(node: Node) -> Results:
    span = slice(node.attribute("start"), node.attribute("end"))
    return node.constant(node.inputs[0].shape[span], INT64)


@importer("Size", keeps_scales=True)
def _size(node: Node) -> Results:
    return node.constant(math.prod(node.inputs[0].shape), INT64)


@importer("ConstantOfShape", since=9)
def _constant_of_shape(node: Node) -> Results:
    value = node.attribute("value", np.float32(0))
    filling = node.single(node.constant(value))
    if filling.dtype != value.dtype:
        raise ArgumentError(f"the data type {value.dtype} is not supported")
    return node.add(BroadcastTo(shape=node.integers(node.inputs[0])), filling)


@importer("Range", since=11)
def _range(node: Node) -> Results:
    start, limit, delta = map(node.scalar, node.inputs)
    dtype, stash = node.inputs[0].dtype, data_type(node.attribute("stash_type", 1))
    if not delta or not all(map(math.isfinite, (start, limit, delta))):
        raise ArgumentError(f"no range goes from {start} to {limit} by {delta}")
    whole = is_integer(dtype)
    wide = INT64 if whole else dtype if working_type(dtype) == dtype else stash
    span = limit - start if whole else float(wide.type(limit - start))
    count = -(-span // delta) if whole else math.ceil(span / delta)
    check_table(count)
    steps = np.arange(max(count, 0)).astype(wide)
    return node.constant(wide.type(start) + steps * wide.type(delta), dtype)
