"""Small networks, and short ways to write layers."""

import numpy as np

from opsapi import Constant, Network, TensorInfo
from opsapi import workloads as w
from opsapi.network import Port, Source

ADD = w.ElementwiseBinary(operation="add")
MUL = w.ElementwiseBinary(operation="mul")
LESS = w.Comparison(operation="less")
ONE = np.int32(1)

X = TensorInfo((1, 5, 6, 3), "int8", scale=0.05, zero_point=3)
WEIGHT_SCALES = np.float32([0.01, 0.02, 0.015, 0.005])


def floats(*shape):
    return TensorInfo(shape, "float32")


def codes(count=1, seed=0):
    return np.random.default_rng(seed).integers(
        -128, 128, (count, *X.shape[1:]), "int8"
    )


def classifier(name="conv", bias=(100, -2000, 0, 777)):
    """A convolution, an addition, a reshape that bakes in the batch, and a product."""
    rng, net = np.random.default_rng(1), Network()
    filters = rng.integers(-127, 128, (4, 3, 3, 3), "int8")
    y = net.add(
        w.Convolution2d(layout="NHWC", activation="relu6"),
        net.input(X, name="image"),
        net.constant(filters, scale=WEIGHT_SCALES, axis=0, name="filters"),
        bias=np.int32(bias),
        quantized=(0.05, -100),
        name=name,
    )
    y = net.add(ADD, y, y, quantized=(0.11, -128), name="twice")
    y = net.add(w.Reshape(shape=(1, 48)), y, name="flat")
    weights = Constant(rng.integers(-127, 128, (7, 48), "int8"), scale=0.01)
    net.output(scores=net.add(w.FullyConnected(), y, weights, quantized=(0.5, 0)))
    return net


def running_sum():
    net = Network()
    x = net.input(floats(1, 2), name="x")
    net.variable("sum", np.float32([[10, 20]]))
    net.assign("sum", net.add(ADD, net.read("sum"), x))
    net.output(net.read("sum"))
    return net


def source(build, *inputs, outputs=1):
    """Each input is a type and a shape, in which None is open."""
    ports = [
        Port(TensorInfo([n or 1 for n in dims], dtype), dims) for dtype, dims in inputs
    ]
    results = (Port(floats(), None),) * outputs
    return Source(
        inputs=tuple(ports), outputs=results, build=build, arithmetic="litert"
    )


def positives(net, x):
    """Add a node whose shape depends on data."""

    def convert(net, x):
        values = net.known(x)
        return net.constant(values[values > 0])

    return net.node(convert, x, kind="Positives", outputs=[floats(0)])[0]
