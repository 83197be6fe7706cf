"""Checking one layer against its inputs, as `Workload` does, and describing it."""

from __future__ import annotations

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from opsapi.arrays import is_float
from opsapi.errors import ArgumentError
from opsapi.network.graph import Tensor
from opsapi.quant import Constant, Infos, TensorInfo
from opsapi.workloads import Descriptor
from opsapi.workloads.descriptor import blaming
from opsapi.workloads.operands import checked_outputs, inferred_by

if TYPE_CHECKING:
    from opsapi.network.builder import Network


def merged(descriptor: Descriptor, given: list[Any], named: Mapping[str, Any]) -> Any:
    """Join the inputs that came by position and by name."""
    if not named:
        return given
    first = dict(
        zip(inspect.signature(descriptor.infer).parameters, given, strict=False)
    )
    if len(first) < len(given) or first.keys() & named.keys():
        raise ArgumentError("an input is given both by position and by name")
    return first | dict(named)


def one_layer(
    descriptor: Any,
    outputs: Any,
    like: Any,
    quantized: tuple[float, int] | None,
    net: Network,
    *inputs: Tensor | None,
) -> tuple[Tensor, ...]:
    with blaming(descriptor):
        inferred = inferred_by(descriptor, [x and x.info for x in inputs])
        wanted = _wanted(inferred, outputs, like, quantized)
        infos = checked_outputs(descriptor, wanted, inferred)
        if hasattr(descriptor, "check_constants"):
            descriptor.check_constants([x and _operand(net, x) for x in inputs])
    return net.append(descriptor, inputs, infos)


def _operand(net: Network, x: Tensor) -> Constant | TensorInfo:
    """Show a descriptor the values of an input that could be indices."""
    plain = x.decided and not (is_float(x.dtype) or x.info.quantized)
    return Constant(net.known(x)) if plain else x.info


def _wanted(
    inferred: Infos, outputs: Any, like: Any, quantized: tuple[float, int] | None
) -> Any:
    if sum(option is not None for option in (outputs, like, quantized)) > 1:
        raise ArgumentError("give just one of outputs, like and quantized")
    if quantized is not None:
        if not isinstance(quantized, tuple | list) or len(quantized) != 2:
            raise ArgumentError(
                f"quantized must be a scale and a zero point but got {quantized!r}"
            )
        scale, zero_point = quantized
        return [
            TensorInfo(y.shape, y.dtype, scale=scale, zero_point=zero_point)
            for y in inferred
        ]
    if like is None:
        return [outputs] if isinstance(outputs, TensorInfo) else outputs
    models = [like] * len(inferred) if isinstance(like, TensorInfo) else like
    listed = isinstance(models, Sequence) and len(models) == len(inferred)
    if not (listed and all(isinstance(y, TensorInfo | None) for y in models)):
        raise ArgumentError(
            f"like must be a TensorInfo, or a list of {len(inferred)}, but got {like!r}"
        )
    return [
        y if model is None else _reshaped(model, y)
        for model, y in zip(models, inferred, strict=True)
    ]


def _reshaped(model: TensorInfo, y: TensorInfo) -> TensorInfo:
    return model if model.shape == y.shape else replace(model, shape=y.shape)
