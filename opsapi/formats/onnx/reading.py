"""From the bytes of an .onnx file to the source of a model."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from opsapi.errors import ModelError
from opsapi.formats.onnx.parsing import Parser, Scope
from opsapi.formats.onnx.tensors import Tensors, port, ports, text
from opsapi.network import Custom, Network, Source, Tensor

__all__ = ["read"]


def read(
    data: bytes, *, path: Path | None = None, custom: Custom | None = None
) -> Source:
    """Check a model, and refuse it if it has operators that we lack.

    External data must lie in the folder of ``path``. If the model's file is a link, as
    in Hugging Face's cache, the folder that it really lies in counts too.
    """
    model = _decoded(data)
    folders = [path.absolute().parent.resolve(), path.resolve().parent] if path else []
    tensors, scope = Tensors(folders), Scope({}).inner(model.opset_import)
    graph = Parser(model.functions, tensors, custom or {}).whole(model.graph, scope)
    required = (x for x in model.graph.input if text(x.name) not in graph.constants)
    optional = (x for x in model.graph.input if text(x.name) in graph.constants)

    def build(net: Network, /, *inputs: Tensor, **given: Tensor) -> list[Tensor]:
        names = *graph.inputs, *given
        kept = {n: x for n, x in graph.constants.items() if n not in given}
        whole = replace(graph, inputs=names, constants=kept)
        return whole.build(net, [*inputs, *given.values()], {})

    return Source(
        inputs=tuple(port(x, "input") for x in required),
        optional=ports(optional),
        outputs=tuple(port(y, "output") for y in model.graph.output),
        build=build,
        arithmetic="onnx",
        external=tuple(tensors.external),
    )


def _decoded(data: bytes) -> onnx.ModelProto:
    try:
        model = onnx.ModelProto.FromString(data)
    except DecodeError:
        raise ModelError("it is truncated or damaged, or is no ONNX model") from None
    if not model.graph.output:
        raise ModelError("it is no ONNX model: it has no graph with outputs")
    if not model.opset_import:
        raise ModelError("it is truncated, or older than opset 7: it names no opset")
    return model
