"""Importers of ONNX Runtime's operators on weights that are quantized in blocks."""

from __future__ import annotations

import numpy as np

from opsapi.arrays import FLOAT32, checks, is_float
from opsapi.errors import ArgumentError
from opsapi.formats.onnx.importers.quantization import Steps, dequantized
from opsapi.formats.onnx.node import Node, Results, microsoft
from opsapi.network import Tensor
from opsapi.workloads import FullyConnected, Gather


def _unpacked(node: Node, x: Tensor, lead: tuple[int, ...], count: int) -> Tensor:
    """Return rows of ``count`` codes, the first in the low bits of a byte."""
    bits = node.attribute("bits", 4)
    if bits not in (2, 4, 8) or x.dtype != np.uint8:
        raise ArgumentError(f"it cannot unpack {bits} bits from {x.dtype}")
    packed = node.known(x).reshape(*lead, -1, 1)
    codes = packed >> np.arange(0, 8, bits, dtype=np.uint8) & np.uint8(2**bits - 1)
    return node.constant(codes.reshape(*lead, -1)[..., :count])


def _zero_points(node: Node, given: Tensor | None, scales: Tensor) -> Tensor:
    if given is None:
        return node.constant(2 ** (node.attribute("bits", 4) - 1), FLOAT32)
    if is_float(given.dtype):
        return node.reshape(given, scales.shape)
    return _unpacked(node, given, scales.shape[:-1], scales.shape[-1])


@microsoft("MatMulNBits")
def _mat_mul_n_bits(node: Node) -> Results:
    x, packed, scales, points, groups, bias = node.padded(6)
    depth, units = node.attribute("K"), node.attribute("N")
    block = checks.integer("block_size", node.attribute("block_size"), least=1)
    node.attribute("accuracy_level")  # The least precision that it may compute in.
    if node.attribute("weight_prepacked"):
        raise ArgumentError("weights that are packed for one device cannot be read")
    scales = node.reshape(scales, (units, -(-depth // block)))
    parameters = [scales, _zero_points(node, points, scales)]
    if groups is not None:  # It names the block of each column.
        picks, block = node.constant(node.known(groups)[:depth]), 0
        parameters = [
            node.add(Gather(axis=1), t, picks) if t.shape else t for t in parameters
        ]
    codes = _unpacked(node, packed, (units,), depth)
    weights = dequantized(node, codes, Steps(parameters[0], parameters[1], 1, block))
    dense = FullyConnected(keep_num_dims=True)
    return node.add(dense, x, node.cast(weights, x.dtype), bias)


@microsoft("GatherBlockQuantized")
def _gather_block_quantized(node: Node) -> Results:
    codes, indices, scales, points = node.padded(4)
    axis, bits = node.attribute("quantize_axis", 1), node.attribute("bits", 4)
    block = checks.integer("block_size", node.attribute("block_size", 128), least=1)
    if not node.attribute("narrow"):  # The codes are packed into bytes.
        if checks.axis(axis, len(codes.shape)) != len(codes.shape) - 1:
            raise ArgumentError("packed codes must be quantized along their last axis")
        codes = _unpacked(node, codes, codes.shape[:-1], codes.shape[-1] * 8 // bits)
        points = _zero_points(node, points, scales)
    table = dequantized(node, codes, Steps(scales, points, axis, block))
    gather = Gather(axis=node.attribute("gather_axis", 0))
    return node.add(gather, node.cast(table, scales.dtype), indices)
