"""Whole model files in the other runtimes, each called as its own guide shows."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from benchmarks.timing import Call

Inputs = dict[str, np.ndarray]


def in_litert(path: Path, inputs: Inputs, threads: int) -> Call:
    """The default interpreter, which delegates to XNNPACK."""
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(str(path), num_threads=threads)
    details = interpreter.get_input_details()
    feeds = [(d["index"], x) for d, x in zip(details, inputs.values(), strict=True)]
    for index, x in feeds:
        interpreter.resize_tensor_input(index, x.shape)
    interpreter.allocate_tensors()
    results = [detail["index"] for detail in interpreter.get_output_details()]

    def call() -> Sequence[np.ndarray]:
        for index, x in feeds:
            interpreter.set_tensor(index, x)
        interpreter.invoke()
        return [interpreter.get_tensor(index) for index in results]

    return call


def in_onnx_runtime(path: Path, inputs: Inputs, threads: int) -> Call:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    return lambda: session.run(None, inputs)


def in_openvino(path: Path, inputs: Inputs, threads: int) -> Call:
    """With fixed shapes, and floats kept at 32 bits."""
    import openvino

    core, arrays = openvino.Core(), list(inputs.values())
    model = core.read_model(path)
    if model.is_dynamic():
        model.reshape({k: list(x.shape) for k, x in enumerate(arrays)})
    options = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32"}
    request = core.compile_model(model, "CPU", options).create_infer_request()
    return lambda: request.infer(arrays, share_inputs=True)


PEERS = {
    ".tflite": {"LiteRT": in_litert, "OpenVINO": in_openvino},
    ".onnx": {"ONNX Runtime": in_onnx_runtime, "OpenVINO": in_openvino},
}
