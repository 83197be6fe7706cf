"""`quantize`: from a float model and samples to an integer model."""

from __future__ import annotations

import difflib
from collections.abc import Iterable
from itertools import chain
from numbers import Real
from typing import Any

from opsapi.arrays import DType, as_dtype, checks, is_float
from opsapi.errors import ArgumentError, ArgumentTypeError
from opsapi.network.builder import Network
from opsapi.network.model import Model
from opsapi.network.passes import simplified
from opsapi.network.quantizer.calibration import observe
from opsapi.network.quantizer.conversion import Conversion
from opsapi.network.quantizer.folding import fold
from opsapi.network.quantizer.planning import Plan
from opsapi.network.quantizer.samples import singles
from opsapi.network.quantizer.specification import has_constant_weights
from opsapi.quant import Arithmetic

_END_TYPES = {"int8": ("int8", "uint8"), "int16": ("int16",)}


def quantize(
    model: Model | Network,
    samples: Any,
    *,
    activations: Any = "int8",
    percentile: float = 100,
    per_channel: bool = True,
    keep_float: Any = (),
    input_type: Any = None,
    output_type: Any = None,
    arithmetic: Arithmetic | str = "litert",
) -> Model:
    """Return the integer form of a float model, by LiteRT's specification.

    Parameters
    ----------
    samples
        Inputs like those that the model will meet: an array of them stacked, or an
        iterable, which is read once. For several inputs, tuples or dicts by name.
    activations
        ``"int8"`` or ``"int16"``. Weights are int8 either way.
    percentile
        At 100, a tensor's codes span its least to its greatest value. A lower one,
        such as 99.99, clips the rest at each end.
    per_channel
        Whether weights have a scale for each output channel, or just one.
    keep_float
        Layers to leave in float: each a name, a position, a kind such as
        ``"CONV_2D"``, or a descriptor's class.
    input_type, output_type
        Integer types for the model's float inputs and outputs, which else stay float.
    arithmetic
        The new model's profile. Its other options are those of ``model``.
    """
    model = _as_model(model)
    dtype, ends = _types(activations, input_type, output_type)
    profile, per_channel = (
        Arithmetic.named(arithmetic),
        checks.flag("per_channel", per_channel),
    )
    if not (isinstance(percentile, Real) and 50 < float(percentile) <= 100):
        raise ArgumentError(
            f"percentile must be over 50, up to 100, not {percentile!r}"
        )
    stream = singles(samples, model.input_ports)
    first = next(stream)
    original = model.network_for(*(x.shape for x in first))
    kept = set(_kept(original, keep_float))
    net = _prepared(model, original, kept)
    plan = Plan(
        net,
        _observed(model, net, chain([first], stream), percentile),
        dtype,
        kept,
        percentile,
    )
    if not plan.roles:
        raise ArgumentError(f"{model.name} has no layer left that can be quantized")
    conversion = Conversion(net, plan, dtype, per_channel)
    for x, info in zip(net.inputs, model.inputs, strict=True):
        conversion.input(x, info.name, ends[0])
    conversion.layers()
    for y, info in zip(net.outputs, model.outputs, strict=True):
        conversion.output(y, info.name, ends[1])
    return Model(conversion.net, **model.options | {"arithmetic": profile})


def _as_model(model: Any) -> Model:
    if not isinstance(model, Model | Network):
        raise ArgumentTypeError(
            f"quantize needs a Model but got {type(model).__name__}; opsapi.load "
            "opens files"
        )
    model = model if isinstance(model, Model) else Model(model)
    if any(info.quantized for info in model.inputs):
        raise ArgumentError(f"{model.name} is quantized already")
    return model


def _types(activations: Any, *ends: Any) -> tuple[DType, list[DType | None]]:
    dtype = as_dtype(activations)
    checks.choice("activations", dtype.name, _END_TYPES)
    names = [None if end is None else as_dtype(end).name for end in ends]
    for option, name in zip(("input_type", "output_type"), names, strict=True):
        checks.choice(option, name or "float32", ("float32", *_END_TYPES[dtype.name]))
    return dtype, [None if n in (None, "float32") else as_dtype(n) for n in names]


def _kept(net: Network, choices: Any) -> Iterable[str]:
    """Yield the names of the layers that the user has chosen."""
    keys = {
        node.name: [
            *(node.name, node.position, node.kind),
            *(type(layer.descriptor) for layer in node.layers),
            *(type(layer.descriptor).__name__ for layer in node.layers),
        ]
        for node in net.nodes
    }
    single = isinstance(choices, str | type) or not isinstance(choices, Iterable)
    for choice in [choices] if single else choices:
        names = [name for name, own in keys.items() if choice in own]
        if not names or isinstance(choice, bool):
            words = [k for own in keys.values() for k in own if isinstance(k, str)]
            close = difflib.get_close_matches(str(choice), words, 1)
            hint = f"; did you mean {close[0]!r}?" if close else ""
            raise ArgumentError(f"keep_float: there is no layer {choice!r}{hint}")
        yield from names


def _prepared(model: Model, original: Network, kept: set[str]) -> Network:
    """Return a copy of the float network, in the form that is to be quantized."""
    net = simplified(original)
    results = (y for layer in net.layers for y in layer.outputs if y.shaped)
    if any(y.info.quantized for y in results):
        raise ArgumentError(f"{model.name} is quantized already")
    fold(net, kept)
    return net


def _observed(model: Model, net: Network, samples: Any, percentile: float) -> Any:
    made = (y for layer in net.layers for y in layer.outputs)
    tensors = [
        *net.inputs,
        *(variable.start for variable in net.variables.values()),
        *made,
    ]
    tensors = [x for x in tensors if x.shaped and is_float(x.dtype)]
    if not tensors:
        raise ArgumentError(f"{model.name} has no float tensors")
    averaged = {it.operands[0] for it in net.layers if has_constant_weights(it)}
    watched = Model(net, outputs=tensors, **model.options)
    return observe(watched, samples, tensors, averaged, percentile < 100)
