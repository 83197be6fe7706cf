"""A small network in which every fault shows, for the board and for opsapi."""

import numpy as np

from diagnosis.board import Board, Layer, Tensor
from opsapi import Model, Network, TensorInfo, workloads

SAME = {"stride": (1, 1), "padding": "same"}


def board():
    rng = np.random.default_rng(7)
    tensors, layers = [Tensor((1, 12, 10, 3), _scale(0.02), -21)], []

    def add(kind, inputs, shape, scale, zero, weights=None, **options):
        if weights is not None:
            count = shape[-1] if len(weights) == 4 else 1
            scales = _scale(rng.uniform(0.002, 0.004, count))
            values = rng.integers(-127, 128, weights, np.int8)
            bias = rng.integers(-4000, 4000, shape[-1], np.int32)
            unit = _scale(scales * tensors[inputs[0]].scale)
            inputs = [*inputs, len(tensors), len(tensors) + 1]
            tensors.append(Tensor(weights, scales, 0, values))
            tensors.append(Tensor(bias.shape, unit, 0, bias))
        layers.append(Layer(kind, inputs, len(tensors), options))
        tensors.append(Tensor(shape, _scale(scale), zero))
        return len(tensors) - 1

    wide, narrow = (1, 6, 5, 19), (1, 6, 5, 4)
    halving = SAME | {"stride": (2, 2), "activation": "relu"}
    a = add("CONV_2D", [0], wide, 0.02, -90, (19, 3, 3, 3), **halving)
    relu6, plain = SAME | {"activation": "relu6"}, SAME | {"activation": "none"}
    b = add("DEPTHWISE_CONV_2D", [a], wide, 0.01, -60, (1, 3, 3, 19), **relu6)
    c = add("CONV_2D", [b], wide, 0.012, 9, (19, 3, 3, 19), **plain)
    d = add("ADD", [c, a], wide, 0.024, -40, activation="relu")
    e = add("CONV_2D", [d], narrow, 0.03, 14, (4, 1, 1, 19), **plain)
    f = add("AVERAGE_POOL_2D", [e], narrow, 0.03, 14, size=(2, 3), **plain)
    g = add("RESHAPE", [f], (1, 120), 0.03, 14)
    add("FULLY_CONNECTED", [g], (1, 40), 0.04, -3, (40, 120), activation="none")
    return Board(tensors, layers, 0)


def _scale(values):
    return np.atleast_1d(values).astype("f4").astype("f8")


def model(board, backend="numpy", **options):
    net = Network()
    made = {0: net.label(net.input(_info(board.tensors[0], "int8", 0)), index=0)}
    for position, layer in enumerate(board.layers):
        axes = (3 if layer.kind == "DEPTHWISE_CONV_2D" else 0, 0)
        for k, axis in zip(layer.inputs[1:], axes, strict=False):
            if (data := board.tensors[k].data) is not None:
                constant = net.constant(data, _info(board.tensors[k], data.dtype, axis))
                made[k] = net.label(constant, index=k)
        info = _info(board.tensors[layer.output], "int8", 0)
        inputs, name = map(made.get, layer.inputs), f"block{position}/out;1"
        y = net.add(_descriptor(layer, info.shape), *inputs, outputs=info, name=name)
        made[layer.output] = net.label(y, index=layer.output)
    net.output(y)
    return Model(net, backend=backend, **options)


def _info(tensor, dtype, axis):
    axis = axis if tensor.scale.size > 1 else None
    coding = {"scale": tensor.scale, "zero_point": tensor.zero, "axis": axis}
    return TensorInfo(tensor.shape, dtype, **coding)


def _descriptor(layer, shape):
    options = layer.options
    match layer.kind:
        case "CONV_2D":
            return workloads.Convolution2d(layout="NHWC", **options)
        case "DEPTHWISE_CONV_2D":
            return workloads.DepthwiseConvolution2d(layout="NHWC", **options)
        case "AVERAGE_POOL_2D":
            return workloads.Pooling2d(
                operation="average", count_padding=False, layout="NHWC", **options
            )
        case "ADD":
            return workloads.ElementwiseBinary(operation="add", **options)
        case "FULLY_CONNECTED":
            return workloads.FullyConnected(**options)
    return workloads.Reshape(shape=shape)


def sample(board, seed=0):
    shape = board.tensors[board.input].shape
    return np.random.default_rng(seed).integers(-128, 128, shape, np.int8)
