"""What ONNX says of each operator: its signature, and the function that defines it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import Any

import onnx
from onnx import AttributeProto, FunctionProto, NodeProto, defs, helper

from opsapi.errors import ArgumentError
from opsapi.formats.onnx.tensors import text
from opsapi.network import Tensor

OLDEST, NEWEST = 7, 29
"""The opsets of the default domain that the importers were written for."""

_SINGLE = defs.OpSchema.FormalParameterOption.Single


@cache
def schema_of(domain: str, kind: str, opset: int) -> defs.OpSchema | None:
    try:
        return defs.get_schema(kind, opset, domain)
    except (defs.SchemaError, TypeError):
        return None


def covered(kind: str, opset: int) -> bool:
    """Tell whether an operator means in this opset what it does in one that we know."""
    if OLDEST <= opset <= NEWEST:
        return True
    nearest = OLDEST if opset < OLDEST else NEWEST
    given, known = (schema_of("", kind, n) for n in (opset, nearest))
    if given is None or known is None or opset > defs.onnx_opset_version():
        return False
    return given.since_version == known.since_version


@cache
def defaults_of(schema: defs.OpSchema | None) -> dict[str, Any]:
    given = (a.default_value for a in schema.attributes.values()) if schema else ()
    return {default.name: plain_value(default) for default in given if default.type}


def attributes_of(node: NodeProto) -> dict[str, AttributeProto]:
    """Leave out those that start with two underscores: a tool's notes to itself."""
    named = ((text(attribute.name), attribute) for attribute in node.attribute)
    return {name: value for name, value in named if not name.startswith("__")}


def plain_value(attribute: AttributeProto) -> Any:
    """Return numbers, text, or a tuple of either."""

    def decoded(x: Any) -> Any:
        return text(x) if isinstance(x, bytes) else x

    value = helper.get_attribute_value(attribute)
    return tuple(map(decoded, value)) if isinstance(value, list) else decoded(value)


def check_node(
    node: NodeProto,
    inputs: Sequence[str],
    outputs: Sequence[str],
    schema: defs.OpSchema,
) -> None:
    """Check the numbers of inputs and outputs, and the types of the attributes."""
    if len(inputs) > schema.max_input or len(outputs) > schema.max_output:
        raise ArgumentError(
            f"it cannot have {len(inputs)} inputs and {len(outputs)} outputs"
        )
    for k, (formal, required) in enumerate(_formals(schema)):
        if required and not any(inputs[k : k + 1]):
            raise ArgumentError(f"the input {formal!r} is missing")
    if len(inputs) < schema.min_input:
        raise ArgumentError(f"it needs {schema.min_input} inputs but has {len(inputs)}")
    given = {name: attribute.type for name, attribute in attributes_of(node).items()}
    for name, (kind, required) in _attributes(schema).items():
        if name not in given and required:
            raise ArgumentError(f"the attribute {name!r} is missing")
        if given.pop(name, kind) != kind:
            wanted = AttributeProto.AttributeType.Name(kind).lower()
            raise ArgumentError(f"the attribute {name!r} must be of type {wanted}")
    if given:
        raise ArgumentError(f"this opset has no attribute {min(given)!r}")


@cache
def _formals(schema: defs.OpSchema) -> list[tuple[str, bool]]:
    return [(formal.name, formal.option == _SINGLE) for formal in schema.inputs]


@cache
def _attributes(schema: Any) -> dict[str, tuple[Any, bool]]:
    return {n: (int(a.type), a.required) for n, a in schema.attributes.items()}


def has_function(schema: Any) -> bool:
    return bool(schema and schema.all_function_opset_versions)


def function_of(
    schema: Any, node: NodeProto, opset: int, inputs: Sequence[Tensor | None] = ()
) -> FunctionProto:
    """Return the function that defines a node, which may depend on its inputs."""
    versions = schema.all_function_opset_versions
    version = max((v for v in versions if v <= opset), default=min(versions))
    if version in schema.function_opset_versions:
        body = schema.get_function_with_opset_version(version)
    else:
        types = [_type_of(x).SerializeToString() for x in inputs]
        try:
            body = schema.get_context_dependent_function_with_opset_version(
                version, node.SerializeToString(), types
            )
        except onnx.shape_inference.InferenceError as error:
            raise ArgumentError(str(error)) from None
    if not body:
        raise ArgumentError("ONNX's function does not define it for such inputs")
    function = FunctionProto.FromString(body)
    defaults = (attribute.default_value for attribute in schema.attributes.values())
    function.attribute_proto.extend(default for default in defaults if default.type)
    return function


def _type_of(x: Tensor | None) -> onnx.TypeProto:
    if x is None:
        return onnx.TypeProto()
    code = helper.np_dtype_to_tensor_dtype(x.dtype)
    return helper.make_tensor_type_proto(code, x.shape)


def body_of(function: FunctionProto, node: NodeProto) -> onnx.GraphProto:
    """Return a function as a graph, with a node's attributes put in."""
    graph = onnx.GraphProto(
        node=function.node,
        input=[onnx.ValueInfoProto(name=text(name)) for name in function.input],
        output=[onnx.ValueInfoProto(name=text(name)) for name in function.output],
    )
    given = {a.name: a for a in (*function.attribute_proto, *node.attribute)}
    _substitute(graph.node, given)
    return graph


def _substitute(
    nodes: Iterable[NodeProto], given: Mapping[str, AttributeProto]
) -> None:
    for node in nodes:
        for k, attribute in reversed(list(enumerate(node.attribute))):
            name, reference = attribute.name, attribute.ref_attr_name
            if not reference:
                _substitute(attribute.g.node, given)
            elif reference in given:
                attribute.CopyFrom(given[reference])
                attribute.name = text(name)
            else:
                del node.attribute[k]
