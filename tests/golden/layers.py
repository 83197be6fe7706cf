"""Stored cases, spelled for opsapi."""

import re

from benchmarks.layer import Layer
from opsapi import workloads

_BINARY = {
    "Addition": "add",
    "Subtraction": "sub",
    "Multiplication": "mul",
    "Division": "div",
    "Maximum": "maximum",
    "Minimum": "minimum",
}
_A_AND_B = {
    "tanh": ("gain", "input_gain"),
    "linear": ("gain", "offset"),
    "bounded_relu": ("upper", "lower"),
    "leaky_relu": ("alpha",),
    "elu": ("alpha",),
}
_RENAMED = {"window": "size", "channels": "region"}
_GATES = ("input", "forget", "cell", "output")


def layer_of(case, output="y"):
    """Return the case as a `Layer`, whose outputs hold the stored results."""
    if case.layer.endswith("Lstm"):
        return _lstm(case)
    y = case.outputs[output]
    return Layer(_descriptor(case, y), list(case.inputs.values()), [y])


def _descriptor(case, y):
    if case.layer in _BINARY:
        return workloads.ElementwiseBinary(operation=_BINARY[case.layer], **case.fields)
    fields = {_RENAMED.get(name, name): value for name, value in case.fields.items()}
    match case.layer:
        case "Activation":
            function, values = fields["function"], (fields.pop("a"), fields.pop("b"))
            fields |= zip(_A_AND_B.get(function, ()), values, strict=False)
            fields["function"] = function.replace("soft_relu", "softplus")
        case "FullyConnected":
            fields["keep_num_dims"] = True
        case "Pad" if y.scale is not None:
            fields["value"] = (fields["value"] - y.zero_point) * y.scale
        case "Pooling2d":
            counted = fields.pop("padding_method") == "ignore"
            fields["count_padding"] = None if fields["operation"] == "max" else counted
        case "TransposeConvolution2d" if fields["layout"] == "NCHW":
            fields["weight_layout"] = "OIHW"
    return getattr(workloads, case.layer)(**fields)


def _lstm(case):
    given = case.fields
    fields = {name: given[name] or None for name in ("cell_clip", "projection_clip")}
    if case.layer == "Lstm":
        fields["activation"] = given["activation"]
    else:
        fields["gate_scales"] = [given[f"{gate}_intermediate_scale"] for gate in _GATES]
        fields["hidden_scale"] = given["hidden_state_scale"]
        fields["hidden_zero_point"] = given["hidden_state_zero_point"]
    inputs = {
        re.sub("_layer|_weights|_state", "", name.replace("output_state", "hidden")): x
        for name, x in case.inputs.items()
    }
    outputs = [case.outputs["y"], case.outputs["cell_state"]]
    return Layer(getattr(workloads, case.layer)(**fields), inputs, outputs)
