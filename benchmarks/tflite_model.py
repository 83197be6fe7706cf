"""Small ``.tflite`` models, built in memory for LiteRT and TensorFlow Lite Micro.

The differential tests use this too, so it imports nothing of opsapi.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np


@dataclass(eq=False)
class Tensor:
    """Stored values and their quantization. For an output, the values are ignored."""

    array: Any
    scale: Any = None
    zero_point: Any = 0
    axis: int | None = None
    constant: bool = False
    variable: bool = False
    """State that the runtime keeps, and that starts at the zero point."""
    bits: int | None = None
    """4 for int8 values that the file packs two to a byte."""
    kind: str | None = None
    """A type that NumPy lacks, such as "RESOURCE"."""

    @property
    def parameters(self) -> dict[str, Any]:
        return {"scale": self.scale, "zero_point": self.zero_point, "axis": self.axis}


@dataclass(eq=False)
class Operator:
    """A builtin such as "ADD", with its options table, such as "AddOptions", filled in.

    An input of None is omitted. A name with small letters is a custom operator, whose
    ``fields`` go into a flexbuffer.
    """

    name: str
    inputs: Sequence[Tensor | None]
    outputs: Sequence[Tensor]
    options: str = ""
    fields: Mapping[str, Any] = field(default_factory=dict)
    intermediates: Sequence[Tensor] = ()
    version: int = 1
    struct: bytes = b""
    """A custom operator's options, if they are not a flexbuffer."""


def model_inputs(operators: Sequence[Operator]) -> list[Tensor]:
    made = {y for operator in operators for y in operator.outputs}
    used = dict.fromkeys(x for operator in operators for x in operator.inputs if x)
    return [x for x in used if not (x.constant or x.variable or x in made)]


@dataclass(eq=False)
class Graph:
    """A subgraph. Its outputs are by default those of its last operator."""

    operators: Sequence[Operator]
    inputs: Sequence[Tensor] | None = None
    outputs: Sequence[Tensor] | None = None


def serialize(operators: Sequence[Operator]) -> bytes:
    """Write a model whose outputs are those of its last operator."""
    return pack(assemble(Graph(operators)))


def pack(model: Any) -> bytes:
    import flatbuffers

    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())


def assemble(*graphs: Graph) -> Any:
    """Return a model as objects of LiteRT's bindings, which can still be changed."""
    from ai_edge_litert import schema_py_generated as schema

    model = schema.ModelT(version=3, operatorCodes=[], buffers=[schema.BufferT()])
    model.subgraphs = [_subgraph(schema, model, graph) for graph in graphs]
    return model


def _subgraph(schema: Any, model: Any, given: Graph) -> Any:
    from flatbuffers import flexbuffers

    graph, operators = schema.SubGraphT(tensors=[], operators=[]), given.operators
    numbers: dict[Tensor | None, int] = {None: -1}

    def number(tensor: Tensor | None) -> int:
        if tensor not in numbers:
            numbers[tensor] = len(graph.tensors)
            graph.tensors.append(_described(schema, model, tensor))
        return numbers[tensor]

    for operator in operators:
        written = schema.OperatorT(opcodeIndex=len(model.operatorCodes))
        for part in ("inputs", "outputs", "intermediates"):
            setattr(written, part, [number(t) for t in getattr(operator, part)])
        custom = not operator.name.isupper()
        kind = getattr(schema.BuiltinOperator, "CUSTOM" if custom else operator.name)
        code = schema.OperatorCodeT(
            deprecatedBuiltinCode=min(kind, 127),
            builtinCode=kind,
            version=operator.version,
        )
        if custom:
            code.customCode = operator.name
            written.customOptions = list(
                operator.struct or flexbuffers.Dumps(dict(operator.fields))
            )
        elif operator.options:
            table = getattr(schema, f"{operator.options}T")(**operator.fields)
            second = "" if hasattr(schema.BuiltinOptions, operator.options) else "2"
            union = getattr(schema, f"BuiltinOptions{second}")
            setattr(written, f"builtinOptions{second}", table)
            setattr(
                written, f"builtinOptions{second}Type", getattr(union, operator.options)
            )
        model.operatorCodes.append(code)
        graph.operators.append(written)
    inputs = model_inputs(operators) if given.inputs is None else given.inputs
    outputs = operators[-1].outputs if given.outputs is None else given.outputs
    graph.inputs, graph.outputs = list(map(number, inputs)), list(map(number, outputs))
    return graph


def _described(schema: Any, model: Any, tensor: Any) -> Any:
    array = np.asarray(tensor.array)
    kind = tensor.kind or ("INT4" if tensor.bits == 4 else array.dtype.name.upper())
    described = schema.TensorT(
        shape=list(array.shape),
        type=getattr(schema.TensorType, kind),
        name="t",
        isVariable=tensor.variable,
    )
    if tensor.scale is not None:
        scales = np.atleast_1d(tensor.scale).astype("f4")
        described.quantization = schema.QuantizationParametersT(
            scale=scales.tolist(),
            zeroPoint=np.broadcast_to(tensor.zero_point, scales.shape).tolist(),
            quantizedDimension=tensor.axis or 0,
        )
    if tensor.constant:
        data = np.frombuffer(array.tobytes(), "u1")
        if tensor.bits == 4:
            low, high = (np.pad(data, (0, data.size % 2)) & 15).reshape(-1, 2).T
            data = low | high << 4
        described.buffer = len(model.buffers)
        model.buffers.append(schema.BufferT(data=data))
    return described
