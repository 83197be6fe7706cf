"""From a subgraph of the file to nodes of a network."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np

from opsapi import workloads
from opsapi.arrays import Array
from opsapi.errors import ArgumentError, ArgumentTypeError, ModelError
from opsapi.formats.tflite import schema, tensors
from opsapi.formats.tflite.container import Entry, File, Operator, Subgraph
from opsapi.formats.tflite.lists import with_updates
from opsapi.formats.tflite.node import (
    BUILTINS,
    CUSTOMS,
    ON_COMPLEX,
    Importer,
    Node,
    relabelled,
)
from opsapi.network import Network, Tensor
from opsapi.quant import TensorInfo


class Graphs:
    """What the subgraphs of a file share. ``own`` are the user's importers."""

    def __init__(self, file: File, own: Mapping[str, Importer]) -> None:
        self.own = own
        subgraphs = _rewritten(file.subgraphs)
        self.graphs = [Graph(self, subgraph) for subgraph in subgraphs]
        operators = (op for subgraph in file.subgraphs for op in subgraph.operators)
        handles = (op for op in operators if op.name == "VAR_HANDLE" and not op.custom)
        self.resources = list(dict.fromkeys(map(resource_name, handles)))
        """The resource variables. A tensor that refers to one holds its position."""
        self.positions = {name: k for k, name in enumerate(self.resources)}
        self.on_complex = {op for g in subgraphs for op in _on_complex(g)}

    def __getitem__(self, index: int) -> Graph:
        return self.graphs[index]

    def importer(self, operator: Operator) -> Importer | None:
        builtins = ON_COMPLEX if operator in self.on_complex else BUILTINS
        table = CUSTOMS if operator.custom else builtins
        return self.own.get(operator.name) or table.get(operator.name)


def _rewritten(subgraphs: Sequence[Subgraph]) -> list[Subgraph]:
    options = (op.options for subgraph in subgraphs for op in subgraph.operators)
    bodies = {getattr(o, "body_subgraph_index", None) for o in options}
    return [with_updates(g) if g.index in bodies else g for g in subgraphs]


def _on_complex(subgraph: Subgraph) -> list[Operator]:
    found = {t.index for t in subgraph.tensors if t.type in schema.COMPLEX}
    return [op for op in subgraph.operators if found & {*op.inputs, *op.outputs}]


def _variables_of(subgraph: Subgraph) -> list[int]:
    """List the variable tensors that are used, and are not inputs."""
    used = {k for op in subgraph.operators for k in op.inputs + op.outputs}
    own = sorted({*used, *subgraph.outputs} - {-1, *subgraph.inputs})
    return [index for index in own if subgraph.tensors[index].variable]


def resource_name(handle: Operator) -> str:
    container, name = handle.options.container, handle.options.shared_name or ""
    return f"{container}/{name}" if container else name


class Graph:
    """A subgraph. Called with a network and inputs, it adds itself to that."""

    def __init__(self, graphs: Graphs, subgraph: Subgraph) -> None:
        self.graphs, self.subgraph = graphs, subgraph
        self._infos: dict[int, TensorInfo] = {}
        self._arrays: dict[int, Array] = {}
        self._variables = _variables_of(subgraph)

    def info(self, index: int) -> TensorInfo:
        if index not in self._infos:
            self._infos[index] = self._reading(tensors.described, index)
        return self._infos[index]

    def _array(self, index: int) -> Array:
        if index not in self._arrays:
            read = partial(tensors.values, info=self.info(index))
            self._arrays[index] = self._reading(read, index)
        return self._arrays[index]

    def _reading(self, read: Callable[[Entry], Array], index: int) -> Array:
        entry = self.subgraph.tensors[index]
        try:
            return read(entry)
        except (ArgumentError, ArgumentTypeError) as error:
            raise self._corrupt(index, f"is invalid: {error}") from None

    def _corrupt(self, index: int, fault: str) -> ModelError:
        where = f" of subgraph {number}" if (number := self.subgraph.index) else ""
        return ModelError(f"{self.subgraph.tensors[index]}{where} {fault}")

    def __call__(
        self, net: Network, *inputs: Tensor, outputs: Sequence[int] | None = None
    ) -> list[Tensor]:
        held = self._arguments(net, inputs)
        for operator in self.subgraph.operators:
            declared = [self.info(index) for index in operator.outputs]
            results = net.node(
                partial(self._convert, operator),
                *(None if k < 0 else self._read(net, held, k) for k in operator.inputs),
                kind=operator.name,
                position=operator.index,
                name=declared[0].name if declared else None,
                outputs=declared,
            )
            for index, tensor in zip(operator.outputs, results, strict=False):
                self._write(net, held, index, tensor)
        wanted = self.subgraph.outputs if outputs is None else outputs
        found = [self._read(net, held, index) for index in wanted]
        for index in self._variables:
            if self._variable(index) in net.state:
                held[index] = self._read(net, held, index)
        for index, tensor in held.items():
            net.label(tensor, name=self.info(index).name, index=index)
        return found

    def _convert(
        self, operator: Operator, net: Network, *operands: Tensor | None
    ) -> list[Tensor]:
        importer = self.graphs.importer(operator)
        assert importer is not None
        builtin = not (operator.custom or operator.name in self.graphs.own)
        whole = builtin and operator.name not in schema.WITH_WIDE_CODES
        return Node(net, self, operator, operands, whole).imported(importer)

    def _arguments(self, net: Network, inputs: Sequence[Tensor]) -> dict[int, Tensor]:
        indices = self.subgraph.inputs
        given = [x.dtype.name for x in inputs]
        if given != (taken := [self.info(k).dtype.name for k in indices]):
            raise ArgumentError(
                f"subgraph {self.subgraph.index} takes {taken} but is given {given}"
            )
        pairs = zip(indices, inputs, strict=True)
        return {k: relabelled(net, x, self.info(k)) for k, x in pairs}

    def _read(self, net: Network, held: dict[int, Tensor], index: int) -> Tensor:
        if index in held:
            return held[index]
        entry, info = self.subgraph.tensors[index], self.info(index)
        if entry.variable:
            return net.read(self._variable(index))
        if not (tensors.is_constant(entry) or 0 in info.shape):
            raise self._corrupt(index, "is read before any operator has written it")
        array = self._array(index)
        held[index] = net.constant(lambda: array, info)
        return held[index]

    def _write(
        self, net: Network, held: dict[int, Tensor], index: int, tensor: Tensor
    ) -> None:
        entry = self.subgraph.tensors[index]
        if index in held:
            raise self._corrupt(index, "is written though it already has a value")
        if entry.variable:
            self.assign(net, index, tensor)
        else:
            held[index] = tensor

    def declare_variables(self, net: Network) -> None:
        """Add the variable tensors that are used to the network's state."""
        for index in self._variables:
            info = self.info(index)
            # Runtimes reset int8 to its zero point, and all else to 0.
            plain = info.dtype == np.int8 and info.axis is None
            start = partial(np.full, info.shape, plain and info.zero_point, info.dtype)
            net.variable(self._variable(index), net.constant(start, info))

    def assign(self, net: Network, index: int, value: Tensor) -> None:
        """Update a variable tensor. Any other keeps its value."""
        if (name := self._variable(index)) in net.state:
            if value.shape != (shape := self.info(index).shape):
                value = net.add(workloads.Reshape(shape=shape), value)
            net.assign(name, relabelled(net, value, self.info(index)))

    def _variable(self, index: int) -> str:
        """Name a variable tensor, otherwise than any resource variable."""
        name = f"tensor {index} of subgraph {self.subgraph.index}"
        while name in self.graphs.positions:
            name += "'"
        return name
