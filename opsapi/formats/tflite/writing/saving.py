"""Saving a model: as the file that it was read from, or else written anew."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from opsapi.arrays import Shape, checks, is_float
from opsapi.errors import ArgumentError, ModelError, OpsapiError
from opsapi.files import PathLike, as_path, replacing
from opsapi.formats.tflite.container import is_tflite
from opsapi.formats.tflite.writing.networks import serialize
from opsapi.formats.tflite.writing.rounding import check_rounding
from opsapi.network import Model, Network, Source
from opsapi.network.layout import channels_last
from opsapi.network.passes import simplified
from opsapi.network.rows import rows_interact, runs_as_samples
from opsapi.network.shapes import spelled
from opsapi.text import printable

_TRIAL_SAMPLES = 3


def save_model(model: Model, path: PathLike, shapes: Sequence[Shape] | None) -> None:
    """Do what `Model.save` says."""
    if as_path(path).suffix.lower() == ".onnx":
        raise ArgumentError(
            f"{printable(path)}: models are saved as .tflite, not .onnx"
        )
    try:
        data = _contents(model, shapes)
    except ModelError as error:
        raise ModelError(f"{model.name}: {error}") from None
    with replacing(path) as file:
        file.write(data)


def _contents(model: Model, shapes: Sequence[Shape] | None) -> bytes | memoryview:
    if shapes is None and (data := _as_read(model)):
        check_rounding(model)
        return data
    names = [info.name for info in (*model.inputs, *model.outputs)]
    network = channels_last(simplified(_network(model, shapes), model.arithmetic))
    return serialize(network, model.arithmetic, names)


def _as_read(model: Model) -> bytes | None:
    """Return a model's own ``.tflite``, unless it is another of its signatures.

    Only that has its metadata, and the arithmetic that open dimensions need.
    """
    file = model.source.file if isinstance(model.source, Source) else None
    if file is None or not is_tflite(file.data):
        return None
    alone = len(model.signatures) < 2 or file.open(None).signature == model.signature
    return file.data if alone else None


def _network(model: Model, shapes: Sequence[Shape] | None) -> Network:
    if shapes is None:
        opened = [port for port in model.input_ports if port.dims != port.info.shape]
        if opened and not _only_batch_is_open(model):
            raise ArgumentError(
                f"{model.name}: the input {opened[0].info.name!r} has the open shape "
                f"{spelled(opened[0])}; pass shapes=, with a shape for each input"
            )
        return model.network
    listed = checks.sequence("shapes", shapes, "shapes, one for each input")
    wanted = [checks.integers("each of shapes", shape, least=0) for shape in listed]
    network = model.network_for(*wanted)
    if (found := [x.shape for x in network.inputs]) != wanted:
        raise ArgumentError(f"{model.name} has the fixed shapes {found}, not {wanted}")
    return network


def _only_batch_is_open(model: Model) -> bool:
    """Tell whether a file with a leading 1 would give the same for stacked samples."""
    ports = model.input_ports
    if any(port.dims is None or None in port.dims[1:] for port in ports):
        return False
    shapes = [tuple(n or _TRIAL_SAMPLES for n in port.dims or ()) for port in ports]
    try:
        if runs_as_samples(model, *shapes):
            return True
    except OpsapiError:
        return False
    rng, types = np.random.default_rng(0), [info.dtype for info in model.inputs]
    noise = [rng.random(s).astype(t) for s, t in zip(shapes, types, strict=True)]
    return all(map(is_float, types)) and not rows_interact(model, noise)
