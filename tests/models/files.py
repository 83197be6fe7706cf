"""What is in a model, read through LiteRT's own bindings and not by opsapi."""

from copy import copy

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from benchmarks.tflite_model import pack

TYPES = schema.TensorType
OPERATORS = {code: name for name, code in vars(schema.BuiltinOperator).items()}
_FLOATS = (TYPES.FLOAT16, TYPES.FLOAT32, TYPES.FLOAT64, TYPES.COMPLEX64)
_BYTES = (TYPES.INT4, TYPES.INT8, TYPES.UINT8)
# These give the same bits everywhere, though their results are floats.
_EXACT = ("DEQUANTIZE", "DENSIFY", "RESHAPE", "CONCATENATION", "CAST", "CUSTOM")
_NEEDS_CONTEXT = ("VAR_HANDLE", "READ_VARIABLE", "ASSIGN_VARIABLE", "CALL_ONCE")


class File:
    def __init__(self, data):
        self.data, self.model = data, schema.ModelT.InitFromPackedBuf(data)
        self.graph = self.model.subgraphs[0]
        self.operators = self.graph.operators or []
        self.writers = {int(k): op for op in self.operators for k in op.outputs}

    def name(self, operator):
        code = self.model.operatorCodes[operator.opcodeIndex]
        return OPERATORS[max(code.builtinCode, code.deprecatedBuiltinCode)]

    def where(self, index):
        operator = self.writers[index]
        position = self.operators.index(operator)
        return f"tensor {index}, from operator {position} ({self.name(operator)})"

    @property
    def computed(self):
        """The tensors of numbers that operators write, in order.

        LiteRT leaves those outputs of a loop unwritten that nothing reads.
        """
        others = (TYPES.RESOURCE, TYPES.COMPLEX64, TYPES.STRING)
        read = {*self.graph.outputs}.union(*(op.inputs for op in self.operators))
        return [
            k
            for k, op in self.writers.items()
            if self.graph.tensors[k].type not in others
            and (k in read or self.name(op) != "WHILE")
        ]

    @property
    def unpacked(self):
        """The tensors that are just constants, dequantized or made dense."""
        found = set()
        for op in self.operators:
            if self.name(op) in ("DEQUANTIZE", "DENSIFY"):
                x = op.inputs[0]
                if x in found or not (x in self.writers or x in self.graph.inputs):
                    found.update(op.outputs)
        return found

    @property
    def stateful(self):
        variables = any(tensor.isVariable for tensor in self.graph.tensors)
        return variables or "READ_VARIABLE" in map(self.name, self.operators)

    def inexact(self):
        """Return the tensors that float arithmetic leads to."""
        found = set()
        for op in self.operators:
            floats = any(self.graph.tensors[k].type in _FLOATS for k in op.outputs)
            computes = floats and self.name(op) not in _EXACT
            if computes or (self.name(op) != "SHAPE" and found & set(op.inputs)):
                found.update(op.outputs)
        return found

    def rounds_floats(self):
        """Tell whether computed floats are rounded to codes, where an ulp can tell."""
        inexact = self.inexact()
        quantizers = (op for op in self.operators if self.name(op) == "QUANTIZE")
        return any(op.inputs[0] in inexact for op in quantizers) or any(
            _is_dynamic_range(graph, op)
            for graph in self.model.subgraphs
            for op in graph.operators or []
        )

    def _copied(self):
        model, graph = copy(self.model), copy(self.graph)
        model.subgraphs, model.signatureDefs = [graph, *model.subgraphs[1:]], None
        return model, graph

    def exposing(self, tensors):
        """Return the model with these tensors as its outputs."""
        model, graph = self._copied()
        graph.outputs = tensors
        return pack(model)

    def alone(self, operator, values):
        """Cut out one operator, and return it with its inputs; or None."""
        if self.name(operator) in _NEEDS_CONTEXT:
            return None
        fed = [k for k in dict.fromkeys(operator.inputs) if k in self.writers]
        fed += [k for k in self.graph.inputs if k in operator.inputs]
        if not values.keys() >= {*fed, *operator.outputs}:
            return None
        model, graph = self._copied()
        graph.tensors = list(map(copy, graph.tensors))
        graph.operators, graph.inputs, graph.outputs = [operator], fed, operator.outputs
        for index in fed:
            graph.tensors[index].shape = values[index].shape
            graph.tensors[index].shapeSignature = None
        return pack(model), [values[k] for k in fed]


def _is_dynamic_range(graph, operator):
    types = [graph.tensors[k].type for k in np.asarray(operator.inputs) if k >= 0]
    return types[:1] == [TYPES.FLOAT32] and any(t in _BYTES for t in types)
