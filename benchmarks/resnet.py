"""ResNet-50 in int8, from the network builder, with random weights."""

import math
from typing import Any

import numpy as np

from opsapi import Constant, Network, TensorInfo
from opsapi import workloads as w

STAGES = [(64, 3, 1), (128, 4, 2), (256, 6, 2), (512, 3, 2)]
"""Each stage's width, its blocks, and the stride of the first."""

_POSITIVE, _SIGNED = (8 / 255, -128), (12 / 255, 3)


class _Builder:
    def __init__(self) -> None:
        self.net, self._rng = Network(), np.random.default_rng(0)

    def weighted(
        self, descriptor: Any, x: Any, shape: tuple[int, ...], gain: float
    ) -> Any:
        """The gain keeps the values spread over their codes, from layer to layer."""
        rng, spread = self._rng, 127 / math.sqrt(3) * math.sqrt(math.prod(shape[1:]))
        scale = (gain * rng.uniform(0.8, 1.2, shape[0]) / spread).astype("float32")
        weights = Constant(rng.integers(-127, 128, shape, "int8"), scale=scale, axis=0)
        bias = (rng.normal(0, 0.2, shape[0]) / (scale * x.info.scale)).astype("int32")
        coding = _POSITIVE if descriptor.activation == "relu" else _SIGNED
        return self.net.add(descriptor, x, weights, bias, quantized=coding)

    def convolution(
        self,
        x: Any,
        channels: int,
        size: int,
        stride: int,
        gain: float,
        activation: str = "relu",
    ) -> Any:
        layer = w.Convolution2d(
            stride=stride, padding="same", activation=activation, layout="NHWC"
        )
        return self.weighted(layer, x, (channels, size, size, x.shape[3]), gain)

    def block(self, x: Any, width: int, stride: int) -> Any:
        y = self.convolution(x, width, 1, 1, 1.4)
        y = self.convolution(y, width, 3, stride, 1.4)
        y = self.convolution(y, 4 * width, 1, 1, 0.35, "none")
        if y.shape != x.shape:
            x = self.convolution(x, 4 * width, 1, stride, 1.1, "none")
        add = w.ElementwiseBinary(operation="add", activation="relu")
        return self.net.add(add, x, y, quantized=_POSITIVE)


def resnet50() -> Network:
    b = _Builder()
    x = b.net.input(TensorInfo((1, 224, 224, 3), "int8", scale=1 / 64))
    x = b.convolution(x, 64, 7, 2, 1)
    pool = w.Pooling2d(operation="max", size=3, stride=2, padding="same", layout="NHWC")
    x = b.net.add(pool, x, like=x.info)
    for width, blocks, stride in STAGES:
        for number in range(blocks):
            x = b.block(x, width, 1 if number else stride)
    x = b.net.add(w.Reduce(operation="mean", axes=(1, 2)), x, quantized=_POSITIVE)
    b.net.output(b.weighted(w.FullyConnected(), x, (1000, 2048), 1))
    return b.net
