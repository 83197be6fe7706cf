"""The cases in LiteRT's default interpreter, which hands what it can to XNNPACK."""

from collections.abc import Callable, Iterator
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter

from benchmarks.cases import Case, with_headroom
from opsapi import TensorInfo

REDUCERS = {"mean": "MEAN", "sum": "SUM", "max": "REDUCE_MAX"}


class _Model:
    def __init__(self) -> None:
        self.graph = schema.SubGraphT(tensors=[], operators=[])
        self.model = schema.ModelT(
            version=3,
            operatorCodes=[],
            subgraphs=[self.graph],
            buffers=[schema.BufferT()],
        )

    def tensor(self, info: TensorInfo, shape: Any = None) -> int:
        kind = getattr(schema.TensorType, info.dtype.name.upper())
        tensor = schema.TensorT(shape=list(shape or info.shape), type=kind, name="t")
        if info.quantized:
            tensor.quantization = schema.QuantizationParametersT(
                scale=[info.scale], zeroPoint=[info.zero_point]
            )
        self.graph.tensors.append(tensor)
        return len(self.graph.tensors) - 1

    def constant(self, values: Any, like: TensorInfo | None = None) -> int:
        info = TensorInfo(values.shape, values.dtype)
        if like and like.quantized:
            scale, middle = np.abs(values).max() / 127, 128 * (like.dtype == "uint8")
            info = TensorInfo(values.shape, like.dtype, scale=scale, zero_point=middle)
            values = info.quantize(values)
        number = self.tensor(info)
        self.graph.tensors[number].buffer = len(self.model.buffers)
        self.model.buffers.append(
            schema.BufferT(data=np.frombuffer(values.tobytes(), "u1"))
        )
        return number

    def operator(
        self, name: str, inputs: list[int], output: int, options: str = ""
    ) -> int:
        code = getattr(schema.BuiltinOperator, name)
        operator = schema.OperatorT(
            opcodeIndex=len(self.model.operatorCodes), inputs=inputs, outputs=[output]
        )
        if options:
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, options)
            operator.builtinOptions = getattr(schema, f"{options}T")()
        self.model.operatorCodes.append(
            schema.OperatorCodeT(deprecatedBuiltinCode=code, builtinCode=code)
        )
        self.graph.operators.append(operator)
        return output

    def layer(self, case: Case, layer: str, x: int, result: TensorInfo) -> int:
        if layer == "space_to_batch":
            blocks, padding = (
                self.constant(np.int32(v)) for v in ([2, 2], case.padding)
            )
            y = self.tensor(result, _as_nhwc(case, result.shape))
            return self.operator("SPACE_TO_BATCH_ND", [x, blocks, padding], y)
        y = self.tensor(result)
        if layer == "batch_norm":
            slope, offset = (self.constant(v, result) for v in case.folded)
            product = self.tensor(with_headroom(result))
            x = self.operator("MUL", [x, slope], product, "MulOptions")
            return self.operator("ADD", [x, offset], y, "AddOptions")
        if layer == "prelu":
            alpha = self.constant(case.aligned(case.vectors["alpha"]), result)
            return self.operator("PRELU", [x, alpha], y)
        if layer in REDUCERS:
            axes = self.constant(np.int32(case.spatial_axes))
            return self.operator(REDUCERS[layer], [x, axes], y, "ReducerOptions")
        return self.operator(layer.upper(), [x], y)

    def serialized(self) -> bytes:
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), file_identifier=b"TFL3")
        return bytes(builder.Output())


def _as_nhwc(case: Case, shape: tuple[int, ...]) -> tuple[int, ...]:
    """NCHW planes are so many NHWC images of one channel."""
    return shape if case.layout == "NHWC" else (shape[0] * shape[1], *shape[2:], 1)


def ways(case: Case, x: Any, threads: int) -> Iterator[tuple[Callable[[], Any], Any]]:
    if case.layers == ("space_to_batch",):
        x = x.reshape(_as_nhwc(case, x.shape))
    model = _Model()
    first = last = model.tensor(case.tensors[0], x.shape)
    for layer, result in zip(case.layers, case.tensors[1:], strict=True):
        last = model.layer(case, layer, last, result)
    model.graph.inputs, model.graph.outputs = [first], [last]
    interpreter = Interpreter(model_content=model.serialized(), num_threads=threads)
    interpreter.allocate_tensors()

    def call() -> Any:
        interpreter.set_tensor(first, x)
        interpreter.invoke()
        return interpreter.get_tensor(last)

    yield call, np.asarray
