"""Tiles, blocks and masks."""

from __future__ import annotations

import numpy as np

from opsapi.arrays import INT64
from opsapi.formats.onnx.importers.elementwise import compared, where
from opsapi.formats.onnx.node import Node, Results, importer
from opsapi.formats.onnx.tensors import data_type
from opsapi.limits import check_table
from opsapi.workloads import (
    DepthToSpace,
    OneHot,
    ReverseSequence,
    SpaceToDepth,
    Splitter,
    Tile,
    Triangle,
)


@importer("Tile", since=6, keeps_scales=True)
def _tile(node: Node) -> Results:
    x, repeats = node.inputs
    return node.add(Tile(multiples=node.integers(repeats)), x)


@importer("DepthToSpace", "SpaceToDepth")
def _blocks(node: Node) -> Results:
    kind = DepthToSpace if node.op == "DepthToSpace" else SpaceToDepth
    block, order = node.attribute("blocksize"), node.attribute("mode", "DCR")
    return node.add(kind(block=block, order=order, layout="NCHW"), *node.inputs)


@importer("ReverseSequence", since=10)
def _reverse_sequence(node: Node) -> Results:
    time, batch = node.attribute("time_axis"), node.attribute("batch_axis")
    return node.add(ReverseSequence(time_axis=time, batch_axis=batch), *node.inputs)


@importer("Trilu", since=14)
def _triangle(node: Node) -> Results:
    (x, k), upper = node.padded(2), bool(node.attribute("upper"))
    return node.add(Triangle(upper=upper, diagonal=node.scalar(k) if k else 0), x)


@importer("EyeLike", since=9)
def _eye_like(node: Node) -> Results:
    (x,), code = node.inputs, node.attribute("dtype")
    (rows, columns), dtype = x.shape, x.dtype if code is None else data_type(code)
    check_table(rows, columns)
    return node.constant(np.eye(rows, columns, node.attribute("k"), dtype))


@importer("OneHot", since=9)
def _one_hot(node: Node) -> Results:
    indices, depth = node.cast(node.inputs[0], INT64), int(node.scalar(node.inputs[1]))
    check_table(depth)
    off, on = node.add(Splitter(axis=0, sizes=(1, 1)), node.inputs[2])
    if node.opset >= 11:
        from_end = node.binary("add", indices, depth)
        indices = where(node, compared(node, "less", indices, 0), from_end, indices)
    return node.add(OneHot(depth=depth, axis=node.attribute("axis")), indices, on, off)
