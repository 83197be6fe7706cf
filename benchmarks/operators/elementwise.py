"""Activations, unary and binary operators, comparisons and conversions."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from benchmarks.layer import Layer, random_tensor
from benchmarks.tflite_model import Operator, Tensor
from opsapi.workloads import (
    Activation,
    Cast,
    Comparison,
    Dequantize,
    ElementwiseBinary,
    ElementwiseUnary,
    FakeQuantization,
    LogicalBinary,
    Prelu,
    Quantize,
)

# Each function: its parameters, its name in torch, and its ONNX operator.
ACTIVATIONS: dict[str, tuple[dict[str, Any], str | None, str | None]] = {
    "sigmoid": ({}, "sigmoid", "Sigmoid"),
    "tanh": ({}, "tanh", "Tanh"),
    "linear": ({"gain": 1.5, "offset": 0.25}, None, None),
    "relu": ({}, "relu", "Relu"),
    "bounded_relu": ({"upper": 6}, "relu6", None),
    "softplus": ({}, "softplus", "Softplus"),
    "leaky_relu": ({"alpha": 0.01}, "leaky_relu", "LeakyRelu"),
    "abs": ({}, "abs", "Abs"),
    "sqrt": ({}, "sqrt", "Sqrt"),
    "square": ({}, "square", None),
    "elu": ({}, "elu", "Elu"),
    "hard_swish": ({}, "hardswish", "HardSwish"),
    "gelu": ({}, "gelu", "Gelu"),
}
UNARY = ("exp", "rsqrt", "neg", "log", "sin", "ceil", "floor")
# Each operation's names in torch and in ONNX.
BINARY = {
    "add": ("add", "Add"),
    "sub": ("sub", "Sub"),
    "mul": ("mul", "Mul"),
    "div": ("div", "Div"),
    "floor_div": ("floor_divide", None),
    "maximum": ("maximum", "Max"),
    "minimum": ("minimum", "Min"),
    "power": ("pow", "Pow"),
    "squared_difference": (None, None),
}
COMPARISONS = {
    "equal": ("eq", "Equal"),
    "not_equal": ("ne", None),
    "greater": ("gt", "Greater"),
    "greater_equal": ("ge", "GreaterOrEqual"),
    "less": ("lt", "Less"),
    "less_equal": ("le", "LessOrEqual"),
}
POSITIVE = ("sqrt", "rsqrt", "log", "power")

_RENAMED = {
    "sigmoid": "LOGISTIC",
    "power": "POW",
    "and": "LOGICAL_AND",
    "or": "LOGICAL_OR",
    (0, 6): "RELU6",
    (-1, 1): "RELU_N1_TO_1",
    (0, 1): "RELU_0_TO_1",
}
_FUSED = {"none": 0, "relu": 1, "relu_n1_to_1": 2, "relu6": 3}
_NOT_IN_LITERT = ("linear", "softplus")
_FLOAT_IN_LITERT = ("square", "sin", "ceil", "floor", "power")


def in_tflite(layer: Any, inputs: list[Tensor], y: Tensor) -> Operator:
    """Spell one of these descriptors as LiteRT's operator."""
    name = getattr(layer, "function", getattr(layer, "operation", type(layer).__name__))
    options, fields = "", {}
    if name == "bounded_relu":
        name = (layer.lower, layer.upper)
    elif name == "leaky_relu":
        options, fields = "LeakyReluOptions", {"alpha": layer.alpha}
    elif name == "gelu":
        options, fields = "GeluOptions", {"approximate": layer.approximate}
    elif name in ("add", "sub", "mul", "div"):
        options = f"{name.title()}Options"
        fields = {"fusedActivationFunction": _FUSED[layer.activation]}
        if name in ("add", "sub"):
            fields["potScaleInt16"] = layer.shift_int16
    elif name == "FakeQuantization":
        name, options = "FAKE_QUANT", "FakeQuantOptions"
        fields = {"min": layer.lower, "max": layer.upper, "numBits": layer.bits}
    return Operator(_RENAMED.get(name) or name.upper(), inputs, [y], options, fields)


def in_torch(name: str | None) -> Any:
    def call(*tensors: Any) -> Any:
        import torch

        return (getattr(torch, name, None) or getattr(torch.nn.functional, name))(
            *tensors
        )

    return name and call


def positive(x: Tensor) -> Tensor:
    if x.scale is None:
        return Tensor(np.abs(x.array) + 0.01)
    return Tensor(np.maximum(x.array, -127), x.scale, -128)


def _layer(
    descriptor: Any,
    inputs: list[Tensor],
    y: Tensor,
    torch: Any = None,
    onnx: Any = None,
) -> Layer:
    name = getattr(descriptor, "function", getattr(descriptor, "operation", ""))
    quantized = any(t.scale is not None for t in (*inputs, y))
    absent = _NOT_IN_LITERT + (_FLOAT_IN_LITERT if quantized else ())
    return Layer(
        descriptor,
        inputs,
        [y],
        tflite=None if name in absent else in_tflite(descriptor, inputs, y),
        torch=None if quantized else torch if callable(torch) else in_torch(torch),
        onnx=(onnx, {}, inputs) if onnx and not quantized else None,
    )


def _functions(rng: Any, shape: Any, dtype: str) -> Iterator[tuple[str, Layer]]:
    x, y = (random_tensor(rng, shape, dtype) for _ in range(2))
    spanning = {"sigmoid": (1 / 256, -128), "tanh": (1 / 128, 0)} if x.scale else {}
    for name, (parameters, *peers) in ACTIVATIONS.items():
        output = Tensor(y.array, *spanning[name]) if name in spanning else y
        operand = positive(x) if name in POSITIVE else x
        descriptor = Activation(function=name, **parameters)
        yield name, _layer(descriptor, [operand], output, *peers)
    yield "gelu tanh", _layer(Activation(function="gelu", approximate=True), [x], y)
    for name in UNARY:
        operand = positive(x) if name in POSITIVE else x
        onnx = None if name == "rsqrt" else name.title()
        yield name, _layer(ElementwiseUnary(operation=name), [operand], y, name, onnx)
    alpha = random_tensor(rng, shape[-1:], dtype, spread=0.5, constant=True)
    yield "prelu", _layer(Prelu(), [x, alpha], y, None, "PRelu")


def _pairs(rng: Any, shape: Any, dtype: str) -> Iterator[tuple[str, Layer]]:
    a, b, y = (random_tensor(rng, shape, dtype) for _ in range(3))
    for name, peers in BINARY.items():
        inputs, output = [positive(a) if name in POSITIVE else a, b], y
        if name in ("div", "floor_div") and b.scale:
            inputs[1] = Tensor(b.array | 1, b.scale)
        if name in ("maximum", "minimum") and b.scale:
            inputs[1], output = (Tensor(b.array, **a.parameters) for _ in range(2))
        yield name, _layer(ElementwiseBinary(operation=name), inputs, output, *peers)
    bias = random_tensor(rng, shape[-1:], dtype)
    descriptor = ElementwiseBinary(operation="add", activation="relu")
    yield "add broadcast relu", _layer(descriptor, [a, bias], y)
    truth = Tensor(np.zeros(shape, bool))
    for name, peers in COMPARISONS.items():
        yield name, _layer(Comparison(operation=name), [a, b], truth, *peers)


def _conversions(rng: Any, shape: Any) -> Iterator[tuple[str, Layer]]:
    x, real = (random_tensor(rng, shape, "float32") for _ in range(2))
    codes, others = (random_tensor(rng, shape, "int8") for _ in range(2))
    yield "quantize", _layer(Quantize(), [x], codes)
    yield "requantize", _layer(Quantize(), [codes], others)
    yield "dequantize", _layer(Dequantize(), [codes], real)
    yield "fake_quantize", _layer(FakeQuantization(), [x], real)
    for source, target in [
        *(("float32", t) for t in ("float16", "int32", "int8")),
        *((t, "float32") for t in ("float16", "int8")),
    ]:

        def convert(tensor: Any, target: str = target) -> Any:
            import torch

            return tensor.to(getattr(torch, target))

        before, after = (Tensor(x.array.astype(t)) for t in (source, target))
        layer = _layer(Cast(dtype=target), [before], after, convert)
        yield f"cast {source} to {target}", layer
    p, q, truth = (Tensor(rng.random(shape) < 0.5) for _ in range(3))
    negation = ElementwiseUnary(operation="logical_not")
    yield "logical_not", _layer(negation, [p], truth, "logical_not", "Not")
    for name in ("and", "or"):
        descriptor = LogicalBinary(operation=name)
        yield name, _layer(descriptor, [p, q], truth, f"logical_{name}", name.title())


def layers(rng: Any, large: bool) -> Iterator[tuple[str, Layer]]:
    shape = (1, 112, 112, 64) if large else (1, 7, 7, 32)
    for dtype in ("float32", "int8"):
        for label, layer in (
            *_functions(rng, shape, dtype),
            *_pairs(rng, shape, dtype),
        ):
            yield f"{label} {dtype}", layer
    yield from _conversions(rng, shape)
