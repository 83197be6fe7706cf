"""Random integer networks, in which we and XNNPACK both rewrite across operators.

OPSAPI_TEST_OUTPUTS sets the effort: there is one network for every 250.
"""

import numpy as np
import pytest
from differential import OUTPUTS, runtimes
from numpy.testing import assert_array_equal

from benchmarks.tflite_model import Graph, Operator, assemble, pack
from models.small import constant, load, tensor
from opsapi.testing import require


class Chain:
    """Each public method adds a step to the last tensor, which has four axes."""

    def __init__(self, rng, dtype):
        self.rng, self.dtype, self.operators = rng, dtype, []
        self.tensors = [self._fresh((1, *rng.integers(3, 8, 3)))]

    def _fresh(self, shape, scale=None):
        low = np.iinfo(self.dtype).min
        scale = 2.0 ** self.rng.uniform(-5, -3) if scale is None else scale
        return tensor(shape, self.dtype, scale, low + self.rng.integers(60, 200))

    def _alike(self, x, shape=None):
        return tensor(shape or x.array.shape, self.dtype, x.scale, x.zero_point)

    def _random(self, x):
        limits = np.iinfo(self.dtype)
        codes = self.rng.integers(limits.min, limits.max + 1, x.array.shape, self.dtype)
        return constant(codes, None, x.scale, x.zero_point)

    def _add(self, name, inputs, y, table="", **fields):
        self.operators.append(Operator(name, inputs, [y], table, fields))
        return y

    def _activation(self):
        return {"fusedActivationFunction": int(self.rng.integers(4))}

    def convolution(self, x):
        (_, height, width, depth), units = x.array.shape, int(self.rng.integers(2, 9))
        weights = self._random(self._fresh((units, 3, 3, depth), 0.002))
        weights.zero_point *= self.dtype == "uint8"
        bias = constant(self.rng.integers(-999, 999, units), "int32", x.scale * 0.002)
        y, fields = self._fresh((1, height, width, units)), self._activation()
        fields |= {"strideW": 1, "strideH": 1}
        return self._add("CONV_2D", [x, weights, bias], y, "Conv2DOptions", **fields)

    def arithmetic(self, x):
        name, shape = self.rng.choice(["Add", "Sub", "Mul"]), x.array.shape
        others = [t for t in self.tensors if t.array.shape == shape]
        single = self._random(self._fresh(()))
        # Adding zero or multiplying by one must still requantize.
        neutral = constant(32 * (name == "Mul"), self.dtype, 1 / 32)
        others += [single, neutral, self._random(self._fresh(shape[3:]))]
        inputs = [x, others[self.rng.integers(len(others))]]
        y, fields = self._fresh(shape), self._activation()
        return self._add(name.upper(), inputs, y, f"{name}Options", **fields)

    def rectifier(self, x):
        y = self._alike(x) if self.rng.random() < 0.5 else self._fresh(x.array.shape)
        return self._add(self.rng.choice(["RELU", "RELU6"]), [x], y)

    def leaky(self, x):
        y = self._fresh(x.array.shape)
        return self._add("LEAKY_RELU", [x], y, "LeakyReluOptions", alpha=0.2)

    def sigmoid(self, x):
        y = tensor(x.array.shape, self.dtype, 1 / 256, np.iinfo(self.dtype).min)
        return self._add("LOGISTIC", [x], y)

    def extreme(self, x):
        inputs = [x, self._random(self._alike(x, (1,)))]
        return self._add(
            self.rng.choice(["MAXIMUM", "MINIMUM"]), inputs, self._alike(x)
        )

    def requantize(self, x):
        return self._add("QUANTIZE", [x], self._fresh(x.array.shape))

    def through_floats(self, x):
        real = self._add("DEQUANTIZE", [x], tensor(x.array.shape))
        return self._add("QUANTIZE", [real], self._fresh(x.array.shape))

    def pad(self, x):
        pairs = np.int32([(0, 0), (1, 1), (0, 1), (0, 0)])
        y = self._alike(x, tuple(x.array.shape + pairs.sum(axis=1)))
        return self._add("PAD", [x, constant(pairs)], y)

    def reshape(self, x):
        shape = (1, *self.rng.permutation(x.array.shape[1:]))
        return self._add(
            "RESHAPE", [x, constant(shape, "int32")], self._alike(x, shape)
        )

    def mean(self, x):
        y = self._fresh((1, 1, 1, x.array.shape[3]))
        inputs = [x, constant([1, 2], "int32")]
        return self._add("MEAN", inputs, y, "ReducerOptions", keepDims=True)

    def pool(self, x):
        name = self.rng.choice(["MAX_POOL_2D", "AVERAGE_POOL_2D"])
        fields = {"strideW": 1, "strideH": 1, "filterWidth": 2, "filterHeight": 3}
        fields |= self._activation()
        return self._add(name, [x], self._alike(x), "Pool2DOptions", **fields)


STEPS = [step for name, step in vars(Chain).items() if name[0] != "_"]


def draw(rng, dtype):
    chain = Chain(rng, dtype)
    for step in rng.choice(STEPS, rng.integers(2, 5)):
        chain.tensors.append(step(chain, chain.tensors[-1]))
    graph = Graph(chain.operators, chain.tensors[:1])
    return pack(assemble(graph)), chain._random(chain.tensors[0]).array, graph


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
@pytest.mark.parametrize("runtime", ["litert", "xnnpack"])
def test_chains(runtime, dtype):
    require(runtime, runtimes.missing(runtime))
    for trial in range(OUTPUTS // 250):
        data, x, graph = draw(np.random.default_rng(trial), dtype)
        (expected,) = runtimes.ask(runtime, data, [x], 1)
        backend = "numpy" if trial % 10 else "cpu"
        (actual,) = load(data, backend, arithmetic=runtime).execute(x)
        names = [operator.name for operator in graph.operators]
        assert_array_equal(actual, expected, f"trial {trial}: {names}", strict=True)
