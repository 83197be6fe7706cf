"""Short ways to write small models, and to hold them against LiteRT."""

import numpy as np
from differential import runtimes
from numpy.testing import assert_allclose, assert_array_equal

import opsapi
from benchmarks.tflite_model import Graph, Operator, Tensor, assemble, pack
from opsapi.testing import require


def tensor(shape=(), dtype="float32", *quantization, **options):
    return Tensor(np.zeros(shape, dtype), *quantization, **options)


def constant(values, dtype=None, *quantization, **options):
    return Tensor(np.asarray(values, dtype), *quantization, constant=True, **options)


def binary(name, a, b, y):
    return Operator(name, [a, b], [y])


def model_of(*operators):
    return assemble(Graph(operators))


def dense(weights, x=None, y=None, bias=None, **fields):
    """A model of one fully connected layer. Its tensors are x, weights, bias and y."""
    units, depth = weights.array.shape
    operands = [x or tensor((2, depth)), weights, bias], [y or tensor((2, units))]
    return model_of(
        Operator("FULLY_CONNECTED", *operands, "FullyConnectedOptions", fields)
    )


def as_bytes(model):
    return model if isinstance(model, bytes) else pack(model)


def load(model, backend="numpy", **options):
    return opsapi.load(as_bytes(model), backend=backend, **options)


def assert_like_litert(model, *calls, backend="numpy", runtime="litert"):
    """Make the calls in turn, with state carried over. Return the last outputs."""
    require("litert", runtimes.missing("litert"))
    data = as_bytes(model)
    loaded = load(data, backend, arithmetic=runtime)
    memory = loaded.working_memory() if len(calls) > 1 else None
    answers = runtimes.trace(runtime, data, calls, range(len(loaded.outputs)))
    for inputs, (expected, _) in zip(calls, answers, strict=True):
        results = loaded.execute(*inputs, memory=memory)
        for actual, wanted in zip(results, expected, strict=True):
            if wanted.dtype.kind == "f":  # Sums run in another order.
                assert_allclose(actual, wanted, rtol=1e-5, atol=1e-5, strict=True)
            else:
                assert_array_equal(actual, wanted, strict=True)
    return results
