"""What the descriptors of layers with no quantized form share."""

from __future__ import annotations

import inspect
from typing import Any, ClassVar, TypeAlias

import numpy as np

from opsapi.arrays import Array
from opsapi.errors import ArgumentError
from opsapi.quant import Arithmetic, Function, Infos, Operator, TensorInfo
from opsapi.workloads.descriptor import blaming, fields_of, settle
from opsapi.workloads.movement import always_a_tuple, infos_from

Omissible: TypeAlias = TensorInfo | None
Described: TypeAlias = tuple[TensorInfo, ...]


class Forwarding:
    """A layer that hands its inputs and its fields, by name, to one `ops` function.

    That function checks them all, and decides the shapes and types of the results.
    """

    __slots__ = ()
    _function: ClassVar[Operator]

    def __post_init__(self) -> None:
        settle(
            self, **{name: _frozen(value) for name, value in fields_of(self).items()}
        )

    def _operator(self, inputs: Any) -> Function:
        """Return the function of those inputs that are not None."""
        function, options = type(self)._function, fields_of(self)
        names = inspect.signature(self.infer).parameters  # type: ignore[attr-defined]
        given = [name for name, x in zip(names, inputs, strict=False) if x is not None]
        taken = inspect.signature(function).parameters.values()
        count = sum(p.kind is p.POSITIONAL_ONLY for p in taken)

        def run(*arrays: Array) -> Any:
            named = dict(zip(given[count:], arrays[count:], strict=True))
            return function(*arrays[:count], **named, **options)

        return always_a_tuple(run)

    def _infer(self, *inputs: Omissible) -> Described:
        given = [x for x in inputs if x is not None]
        with blaming(self):
            check_unscaled(*given)
            return infos_from(self._operator(inputs), *given)

    def bind(self, inputs: Infos, outputs: Infos, arithmetic: Arithmetic) -> Function:
        check_unscaled(*outputs)
        return self._operator(inputs)


def check_unscaled(*tensors: TensorInfo) -> None:
    for info in tensors:
        if info.quantized:
            raise ArgumentError(
                f"has no quantized form, but got {info}; put it between Dequantize "
                "and Quantize"
            )


def _frozen(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    return tuple(map(_frozen, value)) if isinstance(value, list | tuple) else value
