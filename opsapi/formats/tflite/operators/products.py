"""Matrix products."""

from __future__ import annotations

from opsapi import workloads
from opsapi.arrays import INT32
from opsapi.errors import ArgumentError
from opsapi.formats.tflite.node import Node, Results, builtin


@builtin("FULLY_CONNECTED")
def _fully_connected(op: Node) -> Results:
    if op.options.weights_format:
        raise ArgumentError("shuffled weights are not supported")
    x, weights, bias = op.weighted()
    stored = op.graph.subgraph.tensors[op.operator.inputs[1]]
    layer = workloads.FullyConnected(
        sparse=stored.sparsity is not None and stored.type == "INT8",
        keep_num_dims=bool(op.options.keep_num_dims),
        asymmetric_quantize_inputs=bool(op.options.asymmetric_quantize_inputs),
        activation=op.activation,
    )
    return op.add(layer, x, weights, bias)


@builtin("BATCH_MATMUL")
def _batch_matmul(op: Node) -> Results:
    o = op.options
    layer = workloads.BatchMatMul(
        transpose_x=bool(o.adj_x),
        transpose_y=bool(o.adj_y),
        asymmetric_quantize_inputs=bool(o.asymmetric_quantize_inputs),
    )
    if op.declared().dtype == INT32:  # The kernel multiplies the bare codes.
        return op.step(layer, *map(op.unscaled, op.inputs(2)))
    return op.add(layer, *op.inputs(2))
