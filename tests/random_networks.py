"""Small random networks of convolutions, in every type, with awkward sizes."""

import numpy as np

from opsapi import Constant, Network, TensorInfo
from opsapi import workloads as w

TYPES = ("int8", "uint8", "int16", "float32")
CHANNELS = (1, 2, 3, 5, 8, 12, 16, 21, 24, 32, 40, 64, 72, 96, 130)
ACTIVATIONS = ("none", "relu", "relu6", "relu_n1_to_1")


class Builder:
    def __init__(self, rng, dtype):
        self.rng, self.dtype, self.net = rng, dtype, Network()

    def pick(self, options):
        return options[self.rng.integers(len(options))]

    def coding(self):
        """Return a scale and a zero point that cover about the values that occur."""
        if self.dtype == "float32":
            return None
        low, high = np.iinfo(self.dtype).min, np.iinfo(self.dtype).max
        zero_point = self.pick([low, int(self.rng.integers(low // 2 + 40, high // 2))])
        scale = self.rng.uniform(3, 9) / (high - low)
        return scale, 0 if self.dtype == "int16" else zero_point

    def input(self, shape):
        scale, zero_point = self.coding() or (None, 0)
        info = TensorInfo(shape, self.dtype, scale=scale, zero_point=zero_point)
        return self.net.input(info)

    def weighted(self, descriptor, x, shape, axis, terms):
        rng, count = self.rng, shape[axis]
        values = rng.normal(0, terms**-0.5, shape).astype("float32")
        bias = rng.normal(0, 0.5, count).astype("float32")
        if self.dtype == "float32":
            return self.net.add(descriptor, x, values, bias)
        scale = np.float32(np.abs(values).max() / 127)
        if self.dtype == "uint8":
            zero_point = self.pick([0, 128, 255, int(rng.integers(90, 170))])
            codes = rng.integers(0, 256, shape, "uint8")
            weights = Constant(codes, scale=scale / 2, zero_point=zero_point)
            scale = scale / 2
        else:
            # Trained models have channels that are all but dead.
            scale = scale * 2.0 ** -rng.choice([0, 0, 0.3, 1.7, 4, 9, 16], count)
            codes = np.rint(values * 127 / np.abs(values).max()).astype("int8")
            weights = Constant(codes, scale=scale, axis=axis)
        wide = "int64" if self.dtype == "int16" else "int32"
        steps = np.clip(bias / (scale * x.info.scale), -2e9, 2e9).astype(wide)
        return self.net.add(descriptor, x, weights, steps, quantized=self.coding())

    def window(self, x):
        size = self.pick(
            [(1, 1), (1, 1), (3, 3), (3, 3), (5, 5), (1, 7), (4, 2), (7, 7)]
        )
        dilation = self.pick([1, 1, 1, 2])
        fits = all(
            (k - 1) * dilation < n for k, n in zip(size, x.shape[1:3], strict=True)
        )
        return size, {
            "stride": self.pick([1, 1, 2, (1, 3)]),
            "dilation": dilation,
            "padding": self.pick(["same", "same", "valid"]) if fits else "same",
            "activation": self.pick(ACTIVATIONS),
            "layout": "NHWC",
        }

    def convolution(self, x):
        (size, options), channels = self.window(x), x.shape[3]
        groups = self.pick([n for n in (1, 1, 1, 2, 4) if channels % n == 0])
        shape = (self.pick(CHANNELS) * groups, *size, channels // groups)
        descriptor = w.Convolution2d(groups=groups, **options)
        return self.weighted(descriptor, x, shape, 0, np.prod(shape[1:]))

    def depthwise(self, x):
        size, options = self.window(x)
        shape = (
            1,
            *size,
            x.shape[3] * self.pick([1, 1, 1, 2, 8][: 3 + 2 * (x.shape[3] < 20)]),
        )
        descriptor = w.DepthwiseConvolution2d(**options)
        return self.weighted(descriptor, x, shape, 3, np.prod(size))

    def transposed(self, x):
        size, stride = self.pick([(2, 2), (3, 2), (4, 2), (3, 1)])
        if x.shape[1] * x.shape[2] > 400:
            return x
        shape = (self.pick(CHANNELS[:9]), size, size, x.shape[3])
        descriptor = w.TransposeConvolution2d(
            stride=stride, padding="same", layout="NHWC"
        )
        return self.weighted(descriptor, x, shape, 0, np.prod(shape[1:]) / stride**2)

    def dense(self, x):
        flat = self.net.add(w.Reshape(shape=(1, -1)), x)
        shape = (self.pick(CHANNELS[:8]), flat.shape[1])
        y = self.weighted(w.FullyConnected(), flat, shape, 0, shape[1])
        return self.net.add(w.Reshape(shape=(1, 1, 1, -1)), y)

    def pooling(self, x):
        operation, stride = self.pick(["max", "average"]), self.pick([1, 2])
        options = {"size": self.pick([2, 3]), "stride": stride, "padding": "same"}
        return self.net.add(
            w.Pooling2d(operation=operation, layout="NHWC", **options), x, like=x.info
        )

    def branches(self, x):
        """Let two layers read one value, and join them again."""
        descriptor = w.DepthwiseConvolution2d(padding="same", layout="NHWC")
        y = self.weighted(descriptor, x, (1, 3, 3, x.shape[3]), 3, 9)
        if self.rng.random() < 0.3:
            return self.net.add(w.Concat(axis=3), x, y, quantized=self.coding())
        operation = self.pick(["add", "add", "mul"])
        return self.net.add(
            w.ElementwiseBinary(operation=operation), x, y, quantized=self.coding()
        )

    def activation(self, x):
        function = self.pick(["hard_swish", "tanh"])
        return self.net.add(w.Activation(function=function), x, quantized=self.coding())


class Careless(Builder):
    """Its scales are sometimes far from the values that occur."""

    def coding(self):
        coding = super().coding()
        if coding is None or self.rng.random() < 0.6:
            return coding
        ends = np.iinfo(self.dtype).min, np.iinfo(self.dtype).max
        zero_point = 0 if self.dtype == "int16" else self.pick(ends)
        return coding[0] * 2.0 ** self.rng.integers(-14, 14), zero_point

    def branches(self, x):
        """Let two convolutions with different halos read one value, and join them."""
        if self.rng.random() < 0.4:
            return super().branches(x)
        joined = [x] if self.rng.random() < 0.5 else []
        for size in self.rng.choice([1, 3, 5], 2).tolist():
            shape = (self.pick(CHANNELS[:8]), size, size, x.shape[3])
            descriptor = w.Convolution2d(padding="same", layout="NHWC")
            joined.append(self.weighted(descriptor, x, shape, 0, np.prod(shape[1:])))
        return self.net.add(w.Concat(axis=3), *joined, quantized=self.coding())


def random_network(seed, *, layers=4, side=20, builder=Builder):
    """Return a network and an input for it."""
    rng = np.random.default_rng(seed)
    b = builder(rng, TYPES[seed % len(TYPES)])
    x = first = b.input((1, *rng.integers(1, side + 1, 2).tolist(), b.pick(CHANNELS)))
    kinds = [b.convolution] * 4 + [b.depthwise] * 3 + [b.branches] * 2
    kinds += [b.pooling, b.activation, b.transposed, b.dense]
    for number in range(layers):
        x = b.pick(kinds)(x)
        if number == layers - 1 or rng.random() < 0.15:
            b.net.output(x)
    real = rng.normal(0, 1.5, first.shape).astype("float32")
    return b.net, first.info.quantize(real) if first.info.quantized else real
