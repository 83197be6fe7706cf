"""ONNX Runtime: between quantize pairs, and with its integer operators."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import onnxruntime
from onnx import helper, numpy_helper

from benchmarks.cases import EPS, Case, with_headroom
from benchmarks.layer import Layer
from opsapi import TensorInfo

onnxruntime.set_default_logger_severity(3)


class _Graph:
    def __init__(self, case: Case, integer: bool) -> None:
        self.case, self.integer = case, integer
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    def node(self, kind: str, *inputs: Any, **attributes: Any) -> str:
        names = []
        for x in inputs:
            if not isinstance(x, str):
                self.constants.append(
                    numpy_helper.from_array(np.asarray(x), f"c{len(self.constants)}")
                )
            names.append(x if isinstance(x, str) else self.constants[-1].name)
        domain = "com.microsoft" if kind.startswith("QLinear") else ""
        output = f"t{len(self.nodes)}"
        self.nodes.append(
            helper.make_node(kind, names, [output], domain=domain, **attributes)
        )
        return output

    def layer(self, layer: str, x: str, before: TensorInfo, after: TensorInfo) -> str:
        case = self.case
        if layer == "space_to_batch":
            return self._space_to_batch(x, before, after)
        if layer == "max":
            return self.node("ReduceMax", x, case.spatial_axes, keepdims=0)
        if self.integer and layer == "mean":
            last = int(case.layout == "NHWC")
            return self.node(
                "QLinearGlobalAveragePool",
                x,
                *_coding(before),
                *_coding(after),
                channels_last=last,
            )
        if self.integer and layer == "batch_norm":
            steps = ("QLinearMul", with_headroom(after)), ("QLinearAdd", after)
            for (kind, result), v in zip(steps, case.folded, strict=True):
                middle = 128 * (after.dtype == "uint8")
                info = TensorInfo(
                    v.shape, after.dtype, scale=np.abs(v).max() / 127, zero_point=middle
                )
                x = self.node(
                    kind,
                    x,
                    *_coding(before),
                    info.quantize(v),
                    *_coding(info),
                    *_coding(result),
                )
                before = result
            return x
        if before.quantized:
            x = self.node("DequantizeLinear", x, *_coding(before))
        x = self._in_float(layer, x)
        return self.node("QuantizeLinear", x, *_coding(after)) if after.quantized else x

    def _in_float(self, layer: str, x: str) -> str:
        case = self.case
        (mean, variance, beta, gamma, alpha) = self.case.vectors.values()
        if layer == "batch_norm" and case.layout == "NCHW":
            return self.node(
                "BatchNormalization", x, gamma, beta, mean, variance, epsilon=EPS
            )
        if layer == "batch_norm":
            return self.node("Add", self.node("Mul", x, case.folded[0]), case.folded[1])
        if layer == "prelu":
            return self.node("PRelu", x, case.aligned(alpha))
        if layer in ("mean", "sum"):
            return self.node(f"Reduce{layer.title()}", x, case.spatial_axes, keepdims=0)
        return x

    def _space_to_batch(self, x: str, before: TensorInfo, after: TensorInfo) -> str:
        case = self.case
        x = self.node(
            "Pad",
            x,
            np.transpose(case.padding).ravel(),
            _coding(before)[1],
            case.spatial_axes,
        )
        height, width = (after.shape[axis] for axis in case.spatial_axes)
        channels = after.shape[3] if case.layout == "NHWC" else 1
        x = self.node("Reshape", x, (-1, height, 2, width, 2, channels))
        return self.node("Transpose", x, perm=(2, 4, 0, 1, 3, 5))


def _coding(info: TensorInfo) -> tuple[Any, Any]:
    return np.float32(info.scale), info.dtype.type(info.zero_point)


def ways(case: Case, x: Any, threads: int) -> Iterator[tuple[Callable[[], Any], Any]]:
    has_integer = case.dtype != "float32" and {"mean", "batch_norm"} & set(case.layers)
    for integer in (False, True) if has_integer else (False,):
        graph, last = _Graph(case, integer), "x"
        for step in zip(case.layers, case.tensors, case.tensors[1:], strict=False):
            last = graph.layer(step[0], last, *step[1:])
        result = {last: case.tensors[-1].dtype}
        run = _session(graph.nodes, graph.constants, {"x": x}, result, threads).run
        yield lambda run=run: run(None, {"x": x})[0], np.asarray


def call_of(layer: Layer, threads: int) -> Callable[[], Any]:
    """Return a call of a layer's one ONNX operator, which gives a list of arrays."""
    kind, attributes, operands = layer.onnx
    names = [f"x{k}" if t else "" for k, t in enumerate(operands)]
    given = [(name, t) for name, t in zip(names, operands, strict=True) if t]
    constants = [
        numpy_helper.from_array(np.asarray(t.array), n) for n, t in given if t.constant
    ]
    feeds = {name: np.asarray(t.array) for name, t in given if not t.constant}
    infos = layer.workload(backend="numpy").outputs
    outputs = {f"y{k}": info.dtype for k, info in enumerate(infos)}
    node = helper.make_node(kind, names, list(outputs), **attributes)
    return partial(
        _session([node], constants, feeds, outputs, threads).run, None, feeds
    )


def _session(nodes: Any, constants: Any, feeds: Any, outputs: Any, threads: int) -> Any:
    def declared(name: str, dtype: Any, shape: Any = None) -> Any:
        return helper.make_tensor_value_info(
            name, helper.np_dtype_to_tensor_dtype(dtype), shape
        )

    inputs = [declared(name, x.dtype, x.shape) for name, x in feeds.items()]
    results = [declared(*output) for output in outputs.items()]
    model = helper.make_model(
        helper.make_graph(nodes, "case", inputs, results, constants),
        opset_imports=[
            helper.make_opsetid("", 21),
            helper.make_opsetid("com.microsoft", 1),
        ],
        ir_version=10,
    )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    return onnxruntime.InferenceSession(model.SerializeToString(), options)
