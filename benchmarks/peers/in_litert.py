"""The cases in LiteRT's default interpreter, which hands what it can to XNNPACK."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from ai_edge_litert.interpreter import Interpreter

from benchmarks.cases import Case, with_headroom
from benchmarks.tflite_model import Operator, Tensor, model_inputs, serialize
from opsapi import TensorInfo

REDUCERS = {"mean": "MEAN", "sum": "SUM", "max": "REDUCE_MAX"}


def call_of(operators: Sequence[Operator], threads: int) -> Callable[[], Any]:
    """Return a call that sets the inputs, runs, and gets the outputs."""
    interpreter = Interpreter(model_content=serialize(operators), num_threads=threads)
    interpreter.allocate_tensors()
    details = zip(interpreter.get_input_details(), model_inputs(operators), strict=True)
    inputs = [(detail["index"], np.asarray(x.array)) for detail, x in details]
    outputs = [detail["index"] for detail in interpreter.get_output_details()]

    def call() -> Any:
        for number, x in inputs:
            interpreter.set_tensor(number, x)
        interpreter.invoke()
        for number in outputs:
            y = interpreter.get_tensor(number)
        return y

    return call


def _tensor(info: TensorInfo) -> Tensor:
    return Tensor(np.empty(info.shape, info.dtype), info.scale, info.zero_point)


def _constant(values: Any, like: TensorInfo | None = None) -> Tensor:
    if not (like and like.quantized):
        return Tensor(values, constant=True)
    scale, middle = np.abs(values).max() / 127, 128 * (like.dtype == "uint8")
    info = TensorInfo(values.shape, like.dtype, scale=scale, zero_point=middle)
    return Tensor(info.quantize(values), scale, middle, constant=True)


def _as_nhwc(case: Case, x: Any) -> Any:
    """NCHW planes are so many NHWC images of one channel."""
    return x if case.layout == "NHWC" else x.reshape(-1, *x.shape[2:], 1)


def _operators(case: Case, layer: str, x: Tensor, result: TensorInfo) -> list[Operator]:
    y = _tensor(result)
    if layer == "space_to_batch":
        x.array, y.array = _as_nhwc(case, x.array), _as_nhwc(case, y.array)
        blocks, padding = (_constant(np.int32(v)) for v in ([2, 2], case.padding))
        return [Operator("SPACE_TO_BATCH_ND", [x, blocks, padding], [y])]
    if layer == "batch_norm":
        slope, offset = (_constant(v, result) for v in case.folded)
        product = _tensor(with_headroom(result))
        return [
            Operator("MUL", [x, slope], [product], "MulOptions"),
            Operator("ADD", [product, offset], [y], "AddOptions"),
        ]
    if layer == "prelu":
        alpha = _constant(case.aligned(case.vectors["alpha"]), result)
        return [Operator("PRELU", [x, alpha], [y])]
    if layer in REDUCERS:
        axes = _constant(np.int32(case.spatial_axes))
        return [Operator(REDUCERS[layer], [x, axes], [y], "ReducerOptions")]
    return [Operator(layer.upper(), [x], [y])]


def ways(case: Case, x: Any, threads: int) -> Iterator[tuple[Callable[[], Any], Any]]:
    last, operators = Tensor(x, case.tensors[0].scale, case.tensors[0].zero_point), []
    for layer, result in zip(case.layers, case.tensors[1:], strict=True):
        operators += _operators(case, layer, last, result)
        (last,) = operators[-1].outputs
    yield call_of(operators, threads), np.asarray
