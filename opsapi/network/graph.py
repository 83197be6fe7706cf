"""What a network is made of: tensors, layers, and the nodes that group layers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from opsapi.arrays import Array, DType, Shape
from opsapi.errors import ArgumentError, OpsapiError
from opsapi.quant import Arithmetic, Function, Infos, TensorInfo

if TYPE_CHECKING:
    from opsapi.network.builder import Network

__all__ = [
    "Convert",
    "Layer",
    "Node",
    "Reinterpret",
    "Tensor",
    "Undecided",
    "Variable",
]

Convert: TypeAlias = Callable[..., "Tensor | Sequence[Tensor]"]
"""``convert(net, *inputs)`` adds layers to ``net``, and returns their results."""


class Undecided(OpsapiError):
    """A shape or a value is needed that only a run can tell.

    `Network.node` answers it by putting the node off until then, so let it pass.
    """


@dataclass(eq=False, repr=False)
class Tensor:
    """A value in a network. Tensors are equal only to themselves."""

    network: Network
    declared: TensorInfo | None
    """Its description. If it is not ``shaped``, just what a file says, if anything."""
    shaped: bool = True
    """Whether its shape is known before a run."""
    decided: bool = False
    """Whether its value is: constants and shapes decide it."""
    stored: Array | Callable[[], Array] | None = None
    """A constant's values, or the function that reads them."""
    name: str | None = None
    index: int | None = None
    """Its number in the file."""

    @property
    def info(self) -> TensorInfo:
        if not self.shaped or self.declared is None:
            raise Undecided(f"the shape of {self} depends on data")
        return self.declared

    @property
    def shape(self) -> Shape:
        return self.info.shape

    @property
    def dtype(self) -> DType:
        return self.info.dtype

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds a constant's values, and not the function that reads them."""
        values = self.stored() if callable(self.stored) else self.stored
        return vars(self) | {"stored": values}

    def __repr__(self) -> str:
        name = "" if self.name is None else f" {self.name!r}"
        return f"<Tensor{name}{f' {self.info.spec}' if self.shaped else ''}>"


class Value(NamedTuple):
    """What a tensor that is not ``shaped`` holds in a run."""

    array: Array
    info: TensorInfo


@dataclass(frozen=True, eq=False)
class Layer:
    """A descriptor and its tensors. An omitted optional input is None."""

    descriptor: Any
    inputs: tuple[Tensor | None, ...]
    outputs: tuple[Tensor, ...]
    name: str
    """That of its node, by which `Arithmetic.derive` gives it other rules."""
    serial: int
    """Its place among its network's layers."""

    @property
    def operands(self) -> tuple[Tensor, ...]:
        """The inputs that are there, as the bound function takes them."""
        return tuple(x for x in self.inputs if x is not None)


@dataclass(frozen=True, eq=False)
class Node:
    """An operator of a file, which became any number of layers; or one `add`."""

    position: int
    kind: str
    name: str
    inputs: tuple[Tensor | None, ...]
    outputs: tuple[Tensor, ...]
    layers: tuple[Layer, ...] = field(repr=False)


@dataclass(frozen=True, eq=False)
class Variable:
    """State: ``start`` holds it as a call begins, and ``initial`` in the first."""

    name: str
    start: Tensor
    initial: Tensor


@dataclass(frozen=True, slots=True, kw_only=True)
class Reinterpret:
    """Keep the stored values of ``x``, and give them the output's quantization."""

    def infer(self, x: TensorInfo) -> tuple[TensorInfo]:
        return (TensorInfo(x.shape, x.dtype),)

    def bind(self, inputs: Infos, outputs: Infos, arithmetic: Arithmetic) -> Function:
        return lambda x: (x,)


def as_tensors(results: Any) -> tuple[Tensor, ...]:
    """Return what a `Convert` gave, one tensor, several or none, as a tuple."""
    if results is None:
        return ()
    tensors = tuple(results) if isinstance(results, list | tuple) else (results,)
    if not all(isinstance(tensor, Tensor) for tensor in tensors):
        raise ArgumentError(f"expected tensors of the network but got {results!r}")
    return tensors
