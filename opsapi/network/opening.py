"""What a model takes from its network, and checks, when it is made."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from difflib import get_close_matches
from typing import Any

from opsapi.arrays import checks
from opsapi.errors import ArgumentError, ArgumentTypeError, OpsapiError
from opsapi.network import garbage
from opsapi.network.builder import Network
from opsapi.network.control import hosted
from opsapi.network.graph import Layer, Tensor
from opsapi.network.instances import Instances
from opsapi.network.source import Port, Source
from opsapi.quant import Arithmetic, TensorInfo

_TRIAL_LENGTH = 960


def settled(network: Any, outputs: Sequence[Tensor] | None) -> Network | Source:
    """Return a source, or a copy of a network that later additions leave alone."""
    if isinstance(network, Source) and outputs is None:
        return network
    if not isinstance(network, Network):
        raise ArgumentTypeError(
            f"Model needs a Network but got {type(network).__name__}; opsapi.load "
            "opens files"
        )
    if outputs is not None:
        outputs = checks.sequence("outputs", outputs, "tensors")
    garbage.make_room()
    network = network.snapshot(outputs)
    if not network.outputs:
        raise ArgumentError("the network has no outputs; add one with Network.output")
    return network


def ports_of(source: Network | Source) -> tuple[tuple[Port, ...], tuple[Port, ...]]:
    """Describe the inputs and the outputs."""
    if isinstance(source, Source):
        return source.inputs, source.outputs

    def port(tensor: Tensor) -> Port:
        info = replace(tensor.declared or TensorInfo((), "float32"), name=tensor.name)
        return Port(info, info.shape if tensor.shaped else None)

    return tuple(map(port, source.inputs)), tuple(map(port, source.outputs))


def at_any_shape(error: Exception, ports: Sequence[Port], instances: Instances) -> bool:
    """Tell whether a failure at the declared shapes is not due to open lengths."""
    if all(port.dims == port.info.shape for port in ports):
        return True
    if any(port.dims is None or None in port.dims[1:] for port in ports):
        return False
    shapes = (tuple(n or _TRIAL_LENGTH for n in port.dims or ()) for port in ports)
    try:
        instances.get(tuple(shapes)).check()
    except OpsapiError as again:
        return str(again) == str(error)
    return False


def check_named_layers(arithmetic: Arithmetic, network: Network) -> None:
    """Refuse a profile that has rules for a layer which could never follow them."""
    if not arithmetic.layers:
        return
    names = {layer.name for layer in network.layers if _may_round(layer)}
    for name in sorted(arithmetic.layers.keys() - names):
        close = get_close_matches(name, names, n=1)
        advice = f"did you mean {close[0]!r}?" if close else "explain() lists the names"
        raise ArgumentError(
            f"the arithmetic has rules for {name!r}, which is no quantized layer of "
            f"this model; {advice}"
        )


def _may_round(layer: Layer) -> bool:
    tensors = *layer.operands, *layer.outputs
    return hosted(layer) or any(x.shaped and x.info.quantized for x in tensors)
