"""Checks of one .onnx model against ONNX Runtime. Each yields a `Finding`.

Float outputs may differ by 1e-6 plus 1e-4 of their largest size or, if that is more,
by four times the distance between the runtime's optimizations on and off. In a
quantized model each layer must be within one step, or 1e-4, given the runtime's inputs.
One flipped code grows on its way, so of the outputs only the root mean square of the
difference is held: to 5e-2 of theirs or, if that is more, to twice the most that the
runtime's own move when the float weights change by an ulp.

A model's inputs are photos and noise, or the arrays of each ``NAME.*.npz`` beside it.
"""

from copy import deepcopy

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import opsapi
from models.findings import Finding, distance, judged, magnitude
from models.samples import photos, sample

LENGTHS = (64, 96, 32, 128)
_CLAMPS = ("Relu", "Clip")


def in_runtime(model, inputs, *, optimized=True):
    """Run a path or a ModelProto on a dict of arrays."""
    onnxruntime = pytest.importorskip("onnxruntime")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    # Without this, pairs of products saturate on AVX2.
    options.add_session_config_entry("session.x64quantprecision", "1")
    # And without this, it rounds the wider inputs of some products to 8 bits.
    options.add_session_config_entry("session.qdq_matmulnbits_accuracy_level", "1")
    if not optimized:
        options.graph_optimization_level = (
            onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        )
    data = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    return onnxruntime.InferenceSession(data, options).run(None, inputs)


def is_codes(x):
    return x.dtype.kind in "iu" and x.dtype.itemsize <= 2


def allowance(y):
    return 1e-6 + 1e-4 * magnitude(y) if y.dtype.kind == "f" else int(is_codes(y))


class OnnxComparison:
    def __init__(self, path, *, noise=2, pictures=2, backends=("numpy", "cpu")):
        self.path, self.backends, self.file = path, backends, onnx.load(path)
        self.rng = np.random.default_rng(0)
        given = sorted(path.parent.glob(f"{path.stem}.*.npz"))
        drawn = enumerate([*photos()[:pictures], *[None] * noise])
        self.samples = [dict(np.load(file)) for file in given] or [
            self._draw(LENGTHS[n % len(LENGTHS)], photo) for n, photo in drawn
        ]
        kinds = {node.op_type for node in self.file.graph.node}
        self.quantized = any(k.startswith(("Q", "DynamicQ")) for k in kinds)

    def _draw(self, length, photo):
        constants, inputs = {x.name for x in self.file.graph.initializer}, {}
        for x in (x for x in self.file.graph.input if x.name not in constants):
            tensor = x.type.tensor_type
            shape = [
                dim.dim_value if dim.dim_value > 0 else length if axis else 1
                for axis, dim in enumerate(tensor.shape.dim)
            ]
            dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type)
            order = (0, 2, 3, 1) if len(shape) == 4 and shape[1] <= 3 else None
            info = opsapi.TensorInfo(np.take(shape, order) if order else shape, dtype)
            values = sample(info, info.shape, self.rng, photo)
            if "mask" in x.name or "type" in x.name:
                values = (self.rng.random(info.shape) < 0.8).astype(dtype)
            inputs[x.name] = values.transpose(0, 3, 1, 2).copy() if order else values
        return inputs

    def findings(self):
        try:
            answers = [in_runtime(self.path, inputs) for inputs in self.samples]
        except Exception as error:  # The runtime's errors have no common base.
            yield Finding("onnxruntime", None, str(error)[:100])
            return
        layers = list(self._layers()) if self.quantized else []
        variant = self._nudged() if self.quantized else self.path
        others = [
            in_runtime(variant, x, optimized=self.quantized) for x in self.samples
        ]
        cases = _quantized_outputs if self.quantized else _float_outputs
        for backend in self.backends:
            model = opsapi.load(self.path, backend=backend)
            ours = [model.execute(**x) for x in self.samples]
            label = f"onnxruntime {backend}"
            yield judged(f"{label} outputs", cases(_together(ours, answers, others)))
            if layers:
                yield judged(f"{label} layers", _each(layers, backend))

    def _nudged(self):
        """Move each float weight by an ulp. Short tensors may be sizes, and stay."""
        model = deepcopy(self.file)
        for tensor in model.graph.initializer:
            if tensor.data_type == tensor.FLOAT and np.prod(tensor.dims) > 8:
                x = numpy_helper.to_array(tensor)
                x = np.nextafter(x, x * np.float32(self.rng.choice([0, 2], x.shape)))
                tensor.CopyFrom(numpy_helper.from_array(x, tensor.name))
        return model

    def _layers(self):
        """Cut out each layer, with its inputs and outputs for each sample."""
        graph = self.file.graph
        makers = {name: node for node in graph.node for name in node.output if name}
        whole = self._model(graph.node, graph.input, makers, graph.initializer)
        runs = [
            inputs
            | dict(zip(makers, in_runtime(whole, inputs, optimized=False), strict=True))
            for inputs in self.samples
        ]
        for node in graph.node:
            if node.op_type != "Constant" and runs[0][node.output[0]].dtype != np.int64:
                yield self._cut(_group(node, makers), makers, runs)

    def _cut(self, nodes, makers, runs):
        made = {name for node in nodes for name in node.output}
        taken = {name for node in nodes for name in node.input if name} - made
        constants = [x for x in self.file.graph.initializer if x.name in taken]
        taken -= {x.name for x in constants}
        fixed = {n for n in taken if n in makers and makers[n].op_type == "Constant"}
        constants += [numpy_helper.from_array(runs[0][name], name) for name in fixed]
        feeds = [{name: run[name] for name in sorted(taken - fixed)} for run in runs]
        inputs = [
            helper.make_tensor_value_info(
                name, helper.np_dtype_to_tensor_dtype(x.dtype), [None] * x.ndim
            )
            for name, x in feeds[0].items()
        ]
        model = self._model(nodes, inputs, nodes[-1].output, constants)
        return model, [(feed, in_runtime(model, feed)) for feed in feeds]

    def _model(self, nodes, inputs, outputs, constants):
        outputs = [onnx.ValueInfoProto(name=name) for name in outputs]
        graph = helper.make_graph(nodes, "part", inputs, outputs, constants)
        return helper.make_model(
            graph, opset_imports=self.file.opset_import, ir_version=self.file.ir_version
        )


def _together(*runs):
    """List each output's label, and its array in each of the runs of the samples."""
    return [
        (f"sample {n}, output {k}", *arrays)
        for n, outputs in enumerate(zip(*runs, strict=True))
        for k, arrays in enumerate(zip(*outputs, strict=True))
    ]


def _float_outputs(outputs):
    for label, ours, theirs, other in outputs:
        allowed = max(allowance(theirs), 4 * distance(other, theirs))
        yield label, ours, theirs, allowed * (theirs.dtype.kind == "f")


def _quantized_outputs(outputs):
    own = max(_share(other, theirs) for _, _, theirs, other in outputs)
    for label, ours, theirs, _ in outputs:
        share = np.array([_share(ours, theirs)])
        yield f"{label}, in relative RMS", share, np.zeros(1), max(5e-2, 2 * own)


def _share(actual, expected):
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        return np.inf
    gap, size = map(
        np.linalg.norm, (np.float64(actual) - expected, np.float64(expected))
    )
    return gap / max(size, 1e-6)


def _group(node, makers):
    """Return a node, and before a QuantizeLinear those that a runtime fuses with it."""
    nodes = [node]
    while (
        nodes[0].op_type in ("QuantizeLinear", *_CLAMPS) and nodes[0].input[0] in makers
    ):
        nodes.insert(0, makers[nodes[0].input[0]])
    sources = [makers[name] for name in dict.fromkeys(nodes[0].input) if name in makers]
    fused = len(nodes) > 1 and {n.op_type for n in sources} == {"DequantizeLinear"}
    return [*sources, *nodes] if fused and node.op_type == "QuantizeLinear" else [node]


def _each(layers, backend):
    for part, runs in layers:
        model = opsapi.load(part.SerializeToString(), backend=backend)
        label = f"{part.graph.node[-1].op_type} {part.graph.output[0].name}"
        for inputs, outputs in runs:
            for ours, theirs in zip(model.execute(**inputs), outputs, strict=True):
                yield label, ours, theirs, allowance(theirs)
