"""A file names no arithmetic, so a model's must round as LiteRT's reference does."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from opsapi.formats.tflite.writing.refusals import Refusals
from opsapi.formats.tflite.writing.writer import LITERT, require
from opsapi.network import Layer, Model, Network
from opsapi.quant import Arithmetic
from opsapi.workloads.choosing import chosen_rules


def require_same_rounding(layer: Layer, arithmetic: Arithmetic) -> None:
    own = arithmetic.in_layer(layer.name)
    if own.rules == LITERT.rules or not hasattr(layer.descriptor, "bind"):
        return
    inputs: list[Any] = [x and x.info for x in layer.inputs]
    bound = layer.descriptor, inputs, [y.info for y in layer.outputs]
    require(
        chosen_rules(*bound, own) == chosen_rules(*bound, LITERT),
        f"the arithmetic {own.name!r} rounds otherwise than LiteRT's reference "
        "kernels; to take their integers, use arithmetic='litert'",
    )


def check_rounding(model: Model) -> None:
    """Name every layer that would give other integers in LiteRT."""
    if model.arithmetic == LITERT:
        return
    refusals = Refusals()
    for layer in _all_layers(model.network):
        with refusals.noting(layer):
            require_same_rounding(layer, model.arithmetic)
    refusals.check()


def _all_layers(net: Network) -> Iterator[Layer]:
    for layer in net.layers:
        yield layer
        for part in getattr(layer.descriptor, "__dict__", {}).values():
            if isinstance(part, Network):
                yield from _all_layers(part)
