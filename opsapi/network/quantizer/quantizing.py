"""`quantize`: from a float model and samples to an integer model."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from itertools import chain
from numbers import Integral, Real
from typing import Any

from opsapi.arrays import FLOAT32, DType, Shape, as_dtype, checks
from opsapi.errors import ArgumentError, ArgumentTypeError
from opsapi.network.builder import Network
from opsapi.network.model import Model
from opsapi.network.passes import simplified
from opsapi.network.quantizer.calibration import observe
from opsapi.network.quantizer.conversion import convert
from opsapi.network.quantizer.folding import fold
from opsapi.network.quantizer.forms import Forms
from opsapi.network.quantizer.planning import Plan, Settings
from opsapi.network.quantizer.samples import singles
from opsapi.quant import Arithmetic
from opsapi.text import suggestion

_END_TYPES = {"int8": ("int8", "uint8"), "int16": ("int16",)}


def quantize(
    model: Model | Network,
    samples: Any,
    *,
    activations: Any = "int8",
    percentile: float = 100,
    per_channel: bool = True,
    keep_float: Any = None,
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
    model, profile = _as_model(model), Arithmetic.named(arithmetic)
    settings = _settings(activations, percentile, per_channel)
    input_type = _end_type("input_type", input_type, settings)
    output_type = _end_type("output_type", output_type, settings)
    stream = singles(samples, model)
    first = next(stream)
    original = _network_for(model, [x.shape for x in first])
    kept = set(_kept(original, () if keep_float is None else keep_float))
    net = _float_copy(model, original)
    fold(net, kept)
    seen = observe(net, chain([first], stream), histograms=settings.percentile < 100)
    plan = Plan(net, seen, kept, settings)
    if not plan.roles:
        raise ArgumentError(f"{model.name} has no layer left that can be quantized")
    forms = Forms(Network(arithmetic=profile, max_trips=net.max_trips), plan)
    for x, info in zip(net.inputs, model.inputs, strict=True):
        forms.input(x, info.name, input_type)
    convert(forms, net)
    for y, info in zip(net.outputs, model.outputs, strict=True):
        forms.output(y, info.name, output_type)
    options: dict[str, Any] = model.options | {"arithmetic": profile}
    return Model(forms.net, **options)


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


def _settings(activations: Any, percentile: Any, per_channel: bool) -> Settings:
    dtype = as_dtype(activations)
    checks.choice("activations", dtype.name, _END_TYPES)
    if not (isinstance(percentile, Real) and 50 < float(percentile) <= 100):
        raise ArgumentError(
            f"percentile must be over 50 and at most 100 but got {percentile!r}"
        )
    return Settings(dtype, float(percentile), checks.flag("per_channel", per_channel))


def _end_type(option: str, wanted: Any, settings: Settings) -> DType | None:
    dtype = FLOAT32 if wanted is None else as_dtype(wanted)
    checks.choice(option, dtype.name, ("float32", *_END_TYPES[settings.dtype.name]))
    return None if dtype == FLOAT32 else dtype


def _network_for(model: Model, shapes: list[Shape]) -> Network:
    net = model.network_for(*shapes)
    if (single := [x.shape for x in net.inputs]) != shapes:
        raise ArgumentError(
            f"each sample must have the shapes {single} but got {shapes}; stack "
            "samples along one axis"
        )
    return net


def _kept(net: Network, choices: Any) -> Iterable[str]:
    """Yield the names of the layers that the user has chosen."""
    names: dict[Any, list[str]] = defaultdict(list)
    for node in net.nodes:
        kinds = {type(layer.descriptor) for layer in node.layers}
        words = node.name, node.kind, *(kind.__name__ for kind in kinds)
        for key in (node.position, *words, *kinds):
            names[key].append(node.name)
    single = isinstance(choices, str | type) or not isinstance(choices, Iterable)
    for choice in [choices] if single else choices:
        valid = isinstance(choice, str | type | Integral)
        if not valid or isinstance(choice, bool) or choice not in names:
            hint = suggestion(str(choice), names)
            raise ArgumentError(f"keep_float: there is no layer {choice!r}{hint}")
        yield from names[choice]


def _float_copy(model: Model, original: Network) -> Network:
    net = simplified(original)
    results = (y for layer in net.layers for y in layer.outputs if y.shaped)
    if any(y.info.quantized for y in results):
        raise ArgumentError(f"{model.name} is quantized already")
    return net
