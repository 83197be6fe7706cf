"""Writing small models, and comparing them with ONNX Runtime."""

import os

import numpy as np
import onnx
from models.onnx_comparison import in_runtime
from onnx import helper, numpy_helper

import opsapi

DRAWS = 400 if "OPSAPI_TEST_OUTPUTS" in os.environ else 25


class Graph:
    """Builds a model: ``g.Relu(x)`` adds a node, and an array becomes a constant."""

    def __init__(self, opset=21):
        self.opset, self.nodes, self.constants, self.feeds = opset, [], [], {}

    def input(self, values):
        self.feeds[name := f"x{len(self.feeds)}"] = np.asarray(values)
        return name

    def _named(self, x):
        if x is None or isinstance(x, str):
            return x or ""
        name = f"c{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(x), name))
        return name

    def __getattr__(self, kind):
        def add(*inputs, outputs=1, **attributes):
            names = [f"y{len(self.nodes)}_{k}" for k in range(outputs)]
            inputs = list(map(self._named, inputs))
            self.nodes.append(helper.make_node(kind, inputs, names, **attributes))
            return names if outputs > 1 else names[0]

        return add

    def model(self, *outputs):
        inputs = [
            helper.make_tensor_value_info(
                name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape
            )
            for name, x in self.feeds.items()
        ]
        names = outputs or self.nodes[-1].output
        outputs = [onnx.ValueInfoProto(name=name) for name in names]
        graph = helper.make_graph(self.nodes, "g", inputs, outputs, self.constants)
        domains = [("", self.opset), ("com.microsoft", 1)]
        opsets = [helper.make_opsetid(*domain) for domain in domains]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)

    def check(self, *outputs, **options):
        return check(self.model(*outputs), self.feeds, **options)

    def run(self, *outputs):
        return load(self.model(*outputs)).execute(**self.feeds)


def parsed(text, opset=21):
    header = f'<ir_version: 10, opset_import: ["": {opset}, "my": 1]>'
    return onnx.parser.parse_model(header + text)


def load(model, backend="numpy", **options):
    return opsapi.load(model.SerializeToString(), backend=backend, **options)


def check(model, feeds, *, backend="numpy", steps=0, optimized=True):
    """Require the runtime's results: floats closely, integers within some steps."""
    loaded = load(model, backend)
    theirs = in_runtime(model, feeds, optimized=optimized)
    for actual, expected in zip(loaded.execute(**feeds), theirs, strict=True):
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        size = np.abs(np.float64(expected)).max(initial=0)
        allowed = 1e-5 * size if expected.dtype.kind == "f" else steps
        np.testing.assert_allclose(np.float64(actual), expected, rtol=0, atol=allowed)
    return loaded


def kinds(model, *inputs):
    """Name the layers that run, each with the type of its first input."""
    return [
        (type(layer.descriptor).__name__, layer.operands[0].dtype.name)
        for step in model.steps(*inputs)
        for layer in step.layers
    ]


def normal(rng, *shape):
    return np.asarray(rng.normal(size=shape), np.float32)


def codes(rng, dtype, *shape):
    ends = np.iinfo(dtype)
    return np.asarray(rng.integers(ends.min, ends.max + 1, shape), dtype)


def some(rng, low, high, count):
    return rng.integers(low, high + 1, count).tolist()
