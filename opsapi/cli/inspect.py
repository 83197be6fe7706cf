"""``opsapi inspect``."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from opsapi.analysis.costs import constant_bytes, live_bytes, multiply_adds, used_layers
from opsapi.arrays import Array, Shape
from opsapi.backends import chosen_backends, get_backend
from opsapi.backends.registry import backend_names
from opsapi.cli import options
from opsapi.cli.options import Loader, Reader
from opsapi.cli.terminal import heading, quantization, ran_with, show, tensor_fields
from opsapi.data.slots import dimensions
from opsapi.errors import ModelError, OpsapiError
from opsapi.network import Model, Network, Node, Port, Tensor
from opsapi.network.instances import NeedsData
from opsapi.text import shortened, table

Given = Sequence[Array | Shape]
Fields = dict[str, Any]


@click.command()
@options.model_argument
@click.argument("files", metavar="[INPUT]...", nargs=-1)
@options.shape_option
@options.loader_options
@options.reader_options
@options.json_option
def inspect(
    path: Path,
    files: Sequence[str],
    shapes: Sequence[Shape],
    load: Loader,
    read: Reader,
    as_json: bool,
) -> None:
    """Show layers, shapes, quantization, costs and backends.

    It prepares the model on every backend, or on those that --backend names. An INPUT
    is needed only where its shape or its values decide the layers.
    """
    options.files_or_shapes(files, shapes)
    # A backend that declines a layer must not keep the model from being shown.
    model = replace(load, backend=load.backend and f"{load.backend},numpy")(path)
    given = read(model, files).arrays if files else options.shapes_for(model, shapes)
    report: Fields = {"model": path, **ran_with(model), "signatures": model.signatures}
    report["inputs"] = list(map(_port, model.input_ports))
    report["outputs"] = list(map(_port, model.output_ports))
    lines = [heading(path, model), *_interface(model)]
    try:
        network = model.network_for(*given)
    except (ModelError, NeedsData) as error:
        if files or shapes:
            raise
        report["layers"] = None
        lines += ["", f"Give --shape or an INPUT to see the layers: {error}"]
    else:
        chosen = [backend.name for backend in chosen_backends(load.backends)]
        names = chosen if load.backend else backend_names()
        report |= _costs(network)
        report["backends"] = [_support(model, given, name) for name in names]
        lines += [*_layers(network, report), *_backends(report["backends"])]
    show(as_json, report, lines)


def _port(port: Port) -> Fields:
    return {**tensor_fields(port.info), "shape": port.dims}


def _interface(model: Model) -> Iterator[str]:
    if len(model.signatures) > 1:
        yield f"Signature {model.signature!r}, of {', '.join(model.signatures)}"
    sides = {"input": model.input_ports, "output": model.output_ports}
    rows = [
        (
            side,
            "?" if dims is None else dimensions(dims),
            x.dtype,
            quantization(x),
            x.name,
        )
        for side, ports in sides.items()
        for x, dims in ports
    ]
    yield from ("", *table(["", "shape", "type", "quantization", "name"], rows))


def _costs(network: Network) -> Fields:
    live, used = live_bytes(network), used_layers(network)
    layers = [
        {
            "position": node.position,
            "operator": node.kind,
            "name": node.name,
            "inputs": [x and _tensor(x) for x in node.inputs],
            "outputs": list(map(_tensor, node.outputs)),
            "multiply_adds": multiply_adds(used.intersection(node.layers)),
            "live_bytes": size,
        }
        for node, size in zip(network.nodes, live, strict=True)
    ]
    return {
        "shapes": [x.shape for x in network.inputs],
        "layers": layers,
        "multiply_adds": multiply_adds(used),
        "constant_bytes": constant_bytes(network),
        "peak_bytes": max(live, default=0),
    }


def _tensor(x: Tensor) -> Fields:
    fields = tensor_fields(x.info) if x.shaped else {"shape": None}
    return {**fields, "name": x.name, "index": x.index, "constant": x.decided}


def _layers(network: Network, report: Fields) -> Iterator[str]:
    headings = [">#", "operator", "output", "type", "quantization", "weights"]
    headings += [">multiply-adds", ">live bytes", "name"]
    pairs = zip(network.nodes, report["layers"], strict=True)
    yield from (
        "",
        *table(headings, (row for pair in pairs for row in _rows(*pair))),
        "",
    )
    known = sum(layer["multiply_adds"] or 0 for layer in report["layers"])
    more = ", and more that data decides" * (report["multiply_adds"] is None)
    yield f"For inputs of  {', '.join(map(dimensions, report['shapes']))}"
    yield f"Multiply-adds  {known:,}{more}"
    yield f"Constants      {report['constant_bytes']:,} bytes"
    yield f"Peak memory    {report['peak_bytes']:,} bytes of tensors, a layer at a time"


def _rows(node: Node, fields: Fields) -> Iterator[list[object]]:
    count = fields["multiply_adds"]
    costs = ["?" if count is None else f"{count:,}" * bool(count)]
    first = (
        [node.position, node.kind],
        [_weights(node), *costs, f"{fields['live_bytes']:,}"],
    )
    for k, y in enumerate(node.outputs or [None]):
        before, after = (["", ""], ["", "", ""]) if k else first
        tensor: list[object] = ["?" if y else "", "", ""]
        if y and y.shaped:
            tensor = [dimensions(y.shape), y.dtype, quantization(y.info)]
        yield [*before, *tensor, *after, shortened((y and y.name) or node.name)]


def _weights(node: Node) -> str:
    """Describe the largest constant that a node multiplies by."""
    products = [k for k in node.layers if hasattr(k.descriptor, "multiply_adds")]
    constants = [x.info for k in products for x in k.operands if x.decided]
    if not constants:
        return ""
    info = max(constants, key=lambda info: (len(info.shape), info.spec.nbytes))
    scales = " per-channel" if info.axis is not None else " per-tensor" * info.quantized
    return f"{dimensions(info.shape)} {'int4' if info.bits else info.dtype}{scales}"


def _support(model: Model, given: Given, name: str) -> Fields:
    """Prepare the model on a backend, with NumPy behind it to take what it declines."""
    fields: Fields = {"name": name, "supported": False, "declined": [], "on_host": 0}
    if reason := get_backend(name).unavailable():
        return {**fields, "reason": " ".join(reason.split())}
    try:
        steps = model.using(backend=list(dict.fromkeys([name, "numpy"]))).steps(*given)
    except OpsapiError as error:
        return {**fields, "reason": str(error)}
    declined = [
        {"layer": layer.name, "reason": refusals[0]}
        for step in steps
        for layer, refusals in zip(step.layers, step.refusals, strict=False)
        if refusals
    ]
    runners = [step.prepared.runner for step in steps if step.prepared]
    compiles = get_backend(name).compiles
    return {
        **fields,
        "supported": not declined,
        "reason": f"it declines {len(declined)} layer(s)" if declined else None,
        "declined": declined,
        "on_host": sum(step.prepared is None for step in steps),
        "scratch_bytes": max((r.scratch_bytes for r in runners), default=0)
        if compiles
        else None,
    }


def _backends(backends: Sequence[Fields]) -> Iterator[str]:
    rows = []
    for backend in backends:
        words = ["yes" if backend["supported"] else f"no: {backend['reason']}"]
        if backend["on_host"]:
            words.append(f"with {backend['on_host']} layer(s) run between its parts")
        if backend.get("scratch_bytes") is not None:
            words.append(f"in {backend['scratch_bytes']:,} bytes of scratch")
        rows.append((backend["name"], ", ".join(words)))
        rows += [("", "  {layer}: {reason}".format(**d)) for d in backend["declined"]]
    yield from ("", *table(["backend", "runs it"], rows))
