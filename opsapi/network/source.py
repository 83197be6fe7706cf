"""What a model is made from: its interface, and a way to build its network."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeAlias

from opsapi.network import garbage
from opsapi.network.graph import Convert
from opsapi.quant import TensorInfo
from opsapi.workloads import Descriptor

__all__ = ["Custom", "Port", "Source"]

Custom: TypeAlias = Mapping[str, Callable[..., Descriptor]]
"""For each custom operator's name, what makes its descriptor from its options."""


class Port(NamedTuple):
    """An input or an output as a file declares it."""

    info: TensorInfo
    """Its name, type and quantization, with some length in each open dimension."""
    dims: tuple[int | None, ...] | None
    """Its shape, with None for each open dimension; None if even the rank is open."""

    @staticmethod
    def fixed(info: TensorInfo, /) -> Port:
        return Port(info, info.shape)


class File(NamedTuple):
    """A model's bytes, and ``read(data, signature=...)``, which gives a `Source`."""

    data: bytes
    read: Callable[..., Source]
    plain: bool
    """Whether no code of the user's has a part in reading it."""

    def open(self, signature: str | None) -> Source:
        garbage.make_room()
        source = self.read(self.data, signature=signature)
        object.__setattr__(source, "file", self)
        garbage.take_on(source.file_bytes)
        return source


@dataclass(frozen=True, kw_only=True)
class Source:
    """A model's file, as its reader understands it."""

    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    build: Convert
    """``build(net, *inputs)`` adds the nodes. It runs once for each set of shapes."""
    arithmetic: str
    """The profile that holds unless the user names another."""
    signature: str | None = None
    signatures: tuple[str, ...] = ()
    optional: Mapping[str, Port] = field(default_factory=dict)
    """Inputs that have a default. ``build`` takes by name those that a call gives."""
    external: tuple[Any, ...] = ()
    """The bytes that were read from other files, which tell models apart as well."""
    file: File | None = field(default=None, init=False)
    """Where it came from. A changed copy is no longer that file's, and loses this."""

    def taking(self, names: Sequence[str]) -> Source:
        """Return the source whose last inputs are some of these `optional` ones."""

        def build(net: Any, *tensors: Any) -> Any:
            given = zip(names, tensors[len(self.inputs) :], strict=True)
            return self.build(net, *tensors[: len(self.inputs)], **dict(given))

        inputs = *self.inputs, *(self.optional[name] for name in names)
        source = replace(self, inputs=inputs, build=build, optional={})
        object.__setattr__(source, "file", self.file)
        return source

    @property
    def file_bytes(self) -> int:
        """The size of its file and its external data together."""
        return sum(map(len, (self.file.data, *self.external))) if self.file else 0
