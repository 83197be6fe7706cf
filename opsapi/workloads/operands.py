"""Checking the tensors that a descriptor is given, in a workload or in a network."""

from __future__ import annotations

import inspect
from collections.abc import Mapping, Sequence
from itertools import zip_longest
from typing import Any

from opsapi.arrays import TRACED, Array, Spec, dtype_of, is_array, library
from opsapi.errors import ArgumentError, ArgumentTypeError, DescriptorError, TraceError
from opsapi.quant import Arithmetic, Function, Infos, TensorInfo
from opsapi.workloads.descriptor import Descriptor


def check_descriptor(taker: str, descriptor: object) -> None:
    methods = hasattr(descriptor, "infer") and hasattr(descriptor, "bind")
    if isinstance(descriptor, type) or not methods:
        raise ArgumentTypeError(
            f"{taker} needs a descriptor, such as workloads.Prelu(), but got "
            f"{descriptor!r}"
        )


def in_order(descriptor: Descriptor, inputs: Any, kinds: tuple[type, ...]) -> list[Any]:
    """List the operands, with None for an optional one that a later one follows."""
    signature = inspect.signature(descriptor.infer)
    try:
        named = isinstance(inputs, Mapping)
        inputs = inputs if named else list(inputs)
        bound = signature.bind(**inputs) if named else signature.bind(*inputs)
    except TypeError as error:
        names = ", ".join(signature.parameters)
        raise ArgumentError(
            f"inputs must be a list or dict of {names}; {error}"
        ) from None
    bound.apply_defaults()
    optional = [p.default is None for p in signature.parameters.values()]
    for x, may_lack in zip_longest(bound.args, optional[: len(bound.args)]):
        if not (isinstance(x, kinds) or (x is None and may_lack)):
            names = " or a ".join(kind.__name__ for kind in kinds)
            raise ArgumentError(f"each input must be a {names}, not {type(x).__name__}")
    operands = list(bound.args)
    while operands and operands[-1] is None:
        operands.pop()
    return operands


def inferred_by(descriptor: Descriptor, inputs: Sequence[Any]) -> Infos:
    inferred = descriptor.infer(*inputs)
    listed = isinstance(inferred, tuple | list)
    if not (listed and all(isinstance(y, TensorInfo) for y in inferred)):
        raise ArgumentError(f"infer must return a tuple of TensorInfo, not {inferred}")
    return inferred


def checked_outputs(descriptor: Descriptor, given: Any, inferred: Infos) -> Infos:
    if given is None:
        return inferred
    kinds = list(map(type, given)) if isinstance(given, Sequence) else None
    if kinds != [TensorInfo] * len(inferred):
        raise ArgumentError(
            f"outputs must be a list of {len(inferred)} TensorInfo but got {given!r}"
        )
    for position, (info, wanted) in enumerate(zip(given, inferred, strict=True)):
        if info.shape != wanted.shape:
            raise ArgumentError(
                f"output {position} must have shape {wanted.shape} but got {info.shape}"
            )
        if info.dtype != wanted.dtype and not getattr(descriptor, "converts", False):
            raise ArgumentError(
                f"output {position} must be {wanted.dtype} but got {info.dtype}; "
                "Quantize and Dequantize change types"
            )
    return given


def function_of(
    descriptor: Descriptor, inputs: Any, outputs: Infos, arithmetic: Arithmetic
) -> Function:
    """Bind a descriptor. A user's own is held to the outputs that it described."""
    function = descriptor.bind(inputs, outputs, arithmetic)
    if type(descriptor).__module__.startswith("opsapi."):
        return function
    if not callable(function):
        raise ArgumentError(f"bind must return a function, not {function!r}")
    wanted = ", ".join(str(y.spec) for y in outputs)

    def checked(*arrays: Array) -> tuple[Array, ...]:
        try:
            results = function(*arrays)
        except TypeError as error:
            if type(error) is TypeError and TRACED in map(library, arrays):
                raise TraceError.of(error, f"When {descriptor} is compiled") from error
            raise
        if (got := _listed(results)) != wanted:
            raise DescriptorError(
                f"{descriptor}: its function must return a tuple of {wanted}, as "
                f"described, but gave {got}"
            )
        return tuple(results)

    return checked


def _listed(results: Any) -> str:
    if not isinstance(results, tuple | list):
        return "a bare array" if is_array(results) else repr(results)
    return ", ".join(
        str(Spec(tuple(y.shape), dtype_of(y))) if is_array(y) else repr(y)
        for y in results
    )
