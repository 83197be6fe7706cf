"""The table of importers, and what an importer sees of a node."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from opsapi.arrays import Array, DType, checks, is_integer
from opsapi.errors import ArgumentError
from opsapi.formats.onnx.tensors import widened
from opsapi.network import Network, Reinterpret, Tensor
from opsapi.quant import TensorInfo
from opsapi.workloads import Cast, Descriptor, ElementwiseBinary, Reshape, Transpose

if TYPE_CHECKING:
    from opsapi.formats.onnx.graphs import Graph

Item: TypeAlias = Callable[["Node"], Tensor]
"""What gives a tensor of a sequence, for the node that reads it."""


@dataclass(frozen=True)
class TensorList:
    """One of ONNX's sequences. Only the items that are read add layers."""

    items: Sequence[Item]


Results: TypeAlias = Tensor | TensorList | Sequence[Tensor | TensorList | None]
Import: TypeAlias = Callable[["Node"], Results]


LONGEST_SETTING = 128
"""Two integers for each axis that an array can have."""


class Importer(NamedTuple):
    """A function that adds a node's layers, from one opset on."""

    function: Import
    since: int = 1
    keeps_scales: bool = False


IMPORTERS: dict[tuple[str, str], list[Importer]] = {}
"""By domain and operator, with the newest first."""


def importer(
    *operators: str, since: int = 1, domain: str = "", keeps_scales: bool = False
) -> Callable[[Import], Import]:
    """Register a function, for the opsets from ``since`` up to a later importer's.

    ONNX's tensors have no scales, and an importer sees none. One that
    ``keeps_scales`` sees the one that an earlier node gave its result, to pass it on.
    """

    def register(function: Import) -> Import:
        for name in operators:
            versions = IMPORTERS.setdefault((domain, name), [])
            versions.append(Importer(function, since, keeps_scales))
            versions.sort(key=lambda version: -version.since)
        return function

    return register


microsoft = partial(importer, domain="com.microsoft")
"""Register one of ONNX Runtime's own operators. They have no schema, so no defaults."""


@dataclass(frozen=True, kw_only=True)
class Operator:
    """A checked node of the file. An omitted input or output has an empty name."""

    kind: str
    name: str
    position: int
    opset: int
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    captures: tuple[str, ...]
    """The outer tensors that its subgraphs use."""
    attributes: dict[str, Any] = field(repr=False)
    defaults: Mapping[str, Any] = field(repr=False)
    importer: Importer
    definition: Graph | Callable[[Sequence[Tensor | None]], Graph] | None
    """The body of the model's own function, or what gives ONNX's for some inputs."""
    sequences: set[str] = field(default_factory=set)
    """Those of its inputs, captures and outputs that are sequences."""


class Node:
    """An operator and its input tensors, as its layers are added to ``net``."""

    def __init__(
        self, operator: Operator, net: Network, tensors: Sequence[Tensor | None]
    ) -> None:
        self._operator, self.net = operator, net
        self.op, self.opset = operator.kind, operator.opset
        self.outputs = len(operator.outputs)
        """How many outputs there are, without omitted optional ones at the end."""
        self.gives_sequences = not operator.sequences.isdisjoint(operator.outputs)
        tensors = [self._seen(x) if isinstance(x, Tensor) else x for x in tensors]
        count = len(operator.inputs)
        self.inputs: list[Any] = list(tensors[:count])
        """None stands for an omitted one."""
        self.captured: dict[str, Any] = dict(
            zip(operator.captures, tensors[count:], strict=True)
        )
        self._unread = set(operator.attributes)

    def _seen(self, x: Tensor) -> Tensor:
        keeps = self._operator.importer.keeps_scales and x.info.axis is None
        return x if keeps else self.plain(x)

    def within(self, net: Network, /) -> Node:
        """Return the same node, to add layers to the network of a branch or a loop."""
        inner = copy(self)
        inner.net = net
        return inner

    def input(self, k: int, /) -> Tensor | None:
        """Return an optional input."""
        return self.inputs[k] if k < len(self.inputs) else None

    def padded(self, count: int, /) -> list[Any]:
        """Return ``count`` inputs, with None for the optional ones that are absent."""
        return self.inputs + [None] * (count - len(self.inputs))

    def wants(self, k: int, /) -> bool:
        """Tell whether an optional output is used. If not, its result may be None."""
        return k < self.outputs and bool(self._operator.outputs[k])

    def attribute(self, name: str, default: Any = None, /) -> Any:
        """Return an attribute, or else ``default``, or else the schema's default.

        Lists are tuples, text is str, tensors are arrays, and graphs are `Graph`.
        """
        self._unread.discard(name)
        if default is None:
            default = self._operator.defaults.get(name)
        return self._operator.attributes.get(name, default)

    def choice(self, name: str, meanings: Mapping[Any, Any], /) -> Any:
        """Return what an attribute means. None is an opset that lacks it."""
        value = self.attribute(name)
        if value not in meanings:
            known = ", ".join(repr(key) for key in meanings if key is not None)
            raise ArgumentError(f"{name} must be one of {known} but got {value!r}")
        return meanings[value]

    def check_all_read(self) -> None:
        """Refuse an attribute that would be ignored."""
        for name in sorted(self._unread):
            value = self._operator.attributes[name]
            if not np.array_equal(value, self._operator.defaults.get(name)):  # type: ignore[arg-type]
                raise ArgumentError(f"the attribute {name!r} is not supported")

    # Values

    def value(self, x: Tensor, /) -> Array | None:
        """Return a tensor's array if constants and shapes decide it, or else None."""
        return self.net.value(x)

    def known(self, x: Tensor, /) -> Array:
        """Return an array that the layers depend on. Each value gets its own layers."""
        return self.net.known(x)

    def scalar(self, x: Tensor, /) -> Any:
        """Return the one number of a `known` tensor."""
        _check_single(x)
        return self.known(x).item()

    def integers(self, x: Tensor, /, most: int = LONGEST_SETTING) -> tuple[int, ...]:
        """Return the numbers of a `known` tensor, such as a shape or some axes."""
        if not is_integer(x.dtype) or len(x.shape) > 1:
            raise ArgumentError(f"expected a list of integers but got {x.info.spec}")
        if x.shape and x.shape[0] > most:
            raise ArgumentError(
                f"expected up to {most:,} integers but got {x.shape[0]:,}"
            )
        return tuple(self.known(x).reshape(-1).tolist())

    def setting(
        self, name: str, k: int, /, most: int = LONGEST_SETTING
    ) -> tuple[int, ...] | None:
        """Return integers that are an attribute in early opsets, and then an input."""
        x = self.input(k)
        return self.attribute(name) if x is None else self.integers(x, most)

    # Layers

    def constant(self, values: Any, dtype: DType | None = None, /) -> Tensor:
        return constant(self.net, np.asarray(values, dtype))

    def add(self, descriptor: Descriptor, /, *inputs: Any, **options: Any) -> Any:
        """Add a layer, as `Network.add` does."""
        return self.net.add(descriptor, *inputs, **options)

    def expand(self) -> list[Tensor]:
        """Add the layers of the function that defines this operator."""
        definition = self._operator.definition
        assert definition is not None
        self._unread.clear()
        body = definition(self.inputs) if callable(definition) else definition
        return body.build(self.net, self.padded(len(body.inputs)), self.captured)

    def plain(self, x: Tensor, /) -> Tensor:
        """Return the stored values of a tensor, with no scale."""
        return self.coded(x, TensorInfo(x.shape, x.dtype)) if x.info.quantized else x

    def coded(self, x: Tensor, info: TensorInfo, /) -> Tensor:
        """Return the stored values of a tensor, with the quantization of ``info``."""
        layer = x.network.producers.get(x)
        if layer and isinstance(layer.descriptor, Reinterpret):
            (x,) = layer.operands
        return self.net.reinterpret(x, info)

    def reshape(self, x: Tensor, shape: Sequence[int], /) -> Tensor:
        same = tuple(shape) == x.shape
        return x if same else self.add(Reshape(shape=tuple(shape)), x)

    def single(self, x: Tensor, /) -> Tensor:
        """Return a tensor of one value, with no axes."""
        _check_single(x)
        return self.reshape(x, ())

    def transpose(self, x: Tensor, axes: Sequence[int], /) -> Tensor:
        same = tuple(axes) == tuple(range(len(x.shape)))
        return x if same else self.add(Transpose(axes=tuple(axes)), x)

    def move_axis(self, x: Tensor, source: int, target: int, /) -> Tensor:
        axes = list(range(len(x.shape)))
        moved = axes.pop(checks.axis(source, len(x.shape)))
        axes.insert(checks.axis(target, len(x.shape)), moved)
        return self.transpose(x, axes)

    def cast(self, x: Tensor, dtype: Any, /) -> Tensor:
        return x if x.dtype == dtype else self.add(Cast(dtype=dtype), x)

    def binary(self, operation: Any, a: Tensor, b: Tensor | float, /) -> Tensor:
        """Add an `ElementwiseBinary`. A number takes the type of ``a``."""
        b = b if isinstance(b, Tensor) else self.constant(b, a.dtype)
        return self.add(ElementwiseBinary(operation=operation), a, b)


def _check_single(x: Tensor) -> None:
    if any(length != 1 for length in x.shape):
        raise ArgumentError(f"expected one value but got {x.info.spec}")


def constant(net: Network, values: Array) -> Tensor:
    """Add an array that nothing will change, without a copy."""
    dtype = widened(values.dtype)
    info = TensorInfo(values.shape, dtype)
    return net.constant(lambda: np.asarray(values, dtype, order="C"), info)
