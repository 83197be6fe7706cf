"""From the bytes of an .onnx file to the source of a model."""

from __future__ import annotations

from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from opsapi.errors import ModelError
from opsapi.formats.onnx.parsing import Parser, Scope
from opsapi.formats.onnx.tensors import Tensors, port, text
from opsapi.network import Custom, Source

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
    inputs = (x for x in model.graph.input if text(x.name) not in graph.constants)
    return Source(
        inputs=tuple(port(x, "input") for x in inputs),
        outputs=tuple(port(y, "output") for y in model.graph.output),
        build=lambda net, *tensors: graph.build(net, tensors, {}),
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
