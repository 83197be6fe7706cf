"""Writing activations, and the other layers that work on each element alone."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np

from opsapi import quant
from opsapi.arrays import BOOL, INT32, is_float, is_integer, limits
from opsapi.formats.tflite import schema
from opsapi.formats.tflite.writing.flatbuffer import Slot
from opsapi.formats.tflite.writing.kernels import KERNELS
from opsapi.formats.tflite.writing.writer import (
    LITERT,
    Results,
    Writer,
    coded_alike,
    constant,
    exporter,
    named,
    real,
    require,
    require_plain_codes,
    through_floats,
)
from opsapi.ops.activation import slope_shape
from opsapi.ops.fixed_point.binary import by_shifts
from opsapi.quant import Infos, TensorInfo
from opsapi.workloads import (
    Activation,
    Comparison,
    ElementwiseBinary,
    ElementwiseUnary,
    Gather,
    LogicalBinary,
    Prelu,
    Select,
)
from opsapi.workloads.descriptor import FUSED_BOUNDS

_RECTIFIERS: dict[Any, str] = {(0, math.inf): "RELU"} | {
    bounds: name for name, bounds in schema.BOUNDED_RELUS.items()
}
_RENAMED = {"sigmoid": "LOGISTIC", "power": "POW"}
_WITH_ACTIVATION = ("ADD", "SUB", "MUL", "DIV")


def unary(w: Writer, operation: Any, x: Slot) -> Slot:
    return w.add(ElementwiseUnary(operation=operation), x)


def binary(w: Writer, operation: Any, a: Slot | float, b: Slot | float) -> Slot:
    """Combine values that have no scale, of which one may be a number."""
    return w.add(ElementwiseBinary(operation=operation), *_paired(a, b))


def compare(w: Writer, operation: Any, a: Slot | float, b: Slot | float) -> Slot:
    return w.add(Comparison(operation=operation), *_paired(a, b))


def _paired(*operands: Slot | float) -> list[Slot]:
    like = next(x.info for x in operands if isinstance(x, Slot))
    return [x if isinstance(x, Slot) else constant(x, like) for x in operands]


def fused(activation: str) -> dict[str, Any]:
    """Return the option of an operator that applies an activation itself."""
    return {"fused_activation_function": schema.ACTIVATIONS.index(activation)}


def activated(w: Writer, x: Slot, activation: str) -> Slot:
    """Apply an activation that an operator has no option for."""
    if (bounds := FUSED_BOUNDS[activation]) is None:
        return x
    if not x.info.quantized and is_integer(x.dtype):
        above = binary(w, "maximum", x, max(bounds[0], limits(x.dtype)[0]))
        return (
            above if bounds[1] == math.inf else binary(w, "minimum", above, bounds[1])
        )
    clamp = Activation(function="bounded_relu", lower=bounds[0], upper=bounds[1])
    return w.add(clamp, x, like=x.info)


# Functions of one input


@exporter(Activation)
def _activation(w: Writer, layer: Activation, outputs: Infos, x: Slot) -> Results:
    name, options = _RENAMED.get(layer.function, layer.function.upper()), {}
    if layer.function == "bounded_relu":
        name = _RECTIFIERS.get((layer.lower, layer.upper), "")
    elif layer.function in ("leaky_relu", "gelu"):
        options = layer.parameters
    else:
        plain = set(layer.parameters.values()) <= {1}
        require(plain, f"LiteRT's {name} takes no parameters")
    require(name in KERNELS, f"LiteRT has no {layer}")
    _check_codes(name, x.info, *outputs)
    return w.emit(name, [x], outputs, **options)


@exporter(ElementwiseUnary)
def _unary(w: Writer, layer: ElementwiseUnary, outputs: Infos, x: Slot) -> Results:
    name = layer.operation.upper()
    require(name in KERNELS, f"LiteRT has no {layer.operation}")
    _check_codes(name, x.info, *outputs)
    return w.emit(name, [x], outputs)


def _check_codes(name: str, x: TensorInfo, y: TensorInfo) -> None:
    require_plain_codes(x, y)
    if not x.quantized:
        return
    steps = 2**15 if y.dtype == np.int16 else 256
    if name == "LOGISTIC" or (name == "TANH" and y.dtype == np.int16):
        require(y.scale == 1 / steps, f"LiteRT's {name} needs a scale of 1/{steps}")
    if name == "HARD_SWISH":
        rule = LITERT.rule("hard_swish", [x], [y])
        require(rule != quant.ViaFloat(), "the output's scale is too fine for LiteRT")


@exporter(Activation, ElementwiseUnary)
def _by_table(w: Writer, layer: Any, outputs: Infos, x: Slot) -> Results:
    """Look codes up in a table of every result."""
    (y,), (low, high) = outputs, limits(x.dtype)
    narrow = is_integer(x.dtype) and x.dtype.itemsize <= 2
    require(narrow and x.info.axis is y.axis is None, "it has too many codes")
    table = w.add(layer, constant(np.arange(low, high + 1), x.info), like=y)
    positions = binary(w, "sub", w.cast(x, INT32), low) if low else w.cast(x, INT32)
    positions.natural = True
    return w.add(Gather(), table, positions)


@exporter(Activation)
def _composed_activation(w: Writer, d: Activation, outputs: Infos, x: Slot) -> Results:
    require(is_float(x.dtype), "it needs floats")
    values = d.parameters
    if d.function == "bounded_relu":
        above = binary(w, "maximum", x, values["lower"])
        return binary(w, "minimum", above, values["upper"])
    if d.function == "linear":
        return binary(w, "add", binary(w, "mul", x, values["gain"]), values["offset"])
    if d.function == "tanh":
        inner = binary(w, "mul", x, values["input_gain"])
        y = w.add(Activation(function="tanh"), inner)
        return binary(w, "mul", y, values["gain"])
    if d.function == "elu":
        y = binary(w, "mul", w.add(Activation(function="elu"), x), values["alpha"])
        return w.add(Select(), compare(w, "less", x, 0), y, x)
    require(d.function == "softplus", "it has no parts")
    decay = unary(w, "exp", unary(w, "neg", unary(w, "abs", x)))
    tail = unary(w, "log", binary(w, "add", decay, 1))
    return binary(w, "add", binary(w, "maximum", x, 0), tail)


@exporter(ElementwiseUnary)
def _composed_unary(w: Writer, d: ElementwiseUnary, outputs: Infos, x: Slot) -> Results:
    require(not x.info.quantized, "it needs values with no scale")
    if is_integer(x.dtype) and d.operation in ("ceil", "floor", "round"):
        return x
    formulas = {
        "abs": lambda: binary(w, "maximum", x, unary(w, "neg", x)),
        "bitwise_not": lambda: _inverted(w, x),
        "erf": lambda: _erf(w, x),
        "is_inf": lambda: compare(w, "equal", unary(w, "abs", x), math.inf),
        "is_nan": lambda: compare(w, "not_equal", x, x),
        "reciprocal": lambda: binary(w, "div", 1, x),
        "tan": lambda: binary(w, "div", unary(w, "sin", x), unary(w, "cos", x)),
        "atan": lambda: binary(w, "atan2", x, constant(np.ones(x.shape), x.info)),
    }
    require(d.operation in formulas, "it has no parts")
    return formulas[d.operation]()


def _inverted(w: Writer, x: Slot) -> Slot:
    if x.dtype == np.int64:  # BITWISE_XOR does not take it.
        return binary(w, "sub", -1, x)
    return binary(w, "bitwise_xor", x, constant(~np.zeros((), x.dtype), x.info))


def _erf(w: Writer, x: Slot) -> Slot:
    """Take ``erf(x) = (gelu(u) + gelu(-u)) / u``, with ``u`` for ``x`` times root 2."""
    u = binary(w, "mul", binary(w, "maximum", unary(w, "abs", x), 1e-30), math.sqrt(2))
    u = binary(w, "minimum", u, 16)
    halves = (w.add(Activation(function="gelu"), v) for v in (u, unary(w, "neg", u)))
    size = binary(w, "div", binary(w, "add", *halves), u)
    return binary(w, "mul", size, unary(w, "sign", x))


# Functions of two


@exporter(ElementwiseBinary)
def _binary(
    w: Writer, d: ElementwiseBinary, outputs: Infos, a: Slot, b: Slot
) -> Results:
    name, (y,) = _RENAMED.get(d.operation, d.operation.upper()), outputs
    require(name in KERNELS, f"LiteRT has no {d.operation}")
    if name in ("MAXIMUM", "MINIMUM"):
        require(coded_alike(a.info, b.info, y), f"LiteRT's {name} does not rescale")
    else:
        require_plain_codes(a.info, b.info, y)
    if name == "ATAN2":
        require(a.shape == b.shape, "LiteRT's ATAN2 does not broadcast")
    if name == "RIGHT_SHIFT":
        return activated(w, _shifted_right(w, a, b), d.activation)
    if name not in _WITH_ACTIVATION:
        return activated(w, w.emit(name, [a, b], outputs)[0], d.activation)
    options = fused(d.activation)
    if name in ("ADD", "SUB"):
        options["pot_scale_int16"] = y.quantized and _shifts(d, [a.info, b.info], y)
    return w.emit(name, [a, b], outputs, **options)


def _shifted_right(w: Writer, x: Slot, count: Slot) -> Slot:
    """LiteRT clamps the count, but one that is out of range must shift all out."""
    most = 8 * x.dtype.itemsize - 1

    def shifted(a: Slot, b: Slot) -> Slot:
        shape = np.broadcast_shapes(a.shape, b.shape)
        return w.emit("RIGHT_SHIFT", [a, b], [TensorInfo(shape, a.dtype)])[0]

    if count.data is not None and np.all((count.data >= 0) & (count.data <= most)):
        return shifted(x, count)
    if x.dtype.kind == "i":
        negative = compare(w, "less", count, 0)
        return shifted(x, w.add(Select(), negative, constant(most, x.info), count))
    excess = shifted(count, constant(most.bit_length(), x.info))  # 0 if it is in range.
    return shifted(shifted(x, count), excess)


def _shifts(layer: ElementwiseBinary, inputs: Infos, y: TensorInfo) -> bool:
    """Tell whether a sum of codes only shifts them, and refuse one that would abort."""
    spare = 2**15 if y.dtype == np.int16 else 2**20
    coarsest = max(float(x.coding().scale) for x in inputs)
    fits = 2 * coarsest < spare * float(y.coding().scale)
    require(fits, "the output's scale is too fine for LiteRT's sums")
    return layer.shift_int16 and by_shifts(np.add, inputs, [y]) is not None


@exporter(ElementwiseBinary)
def _binary_of_reals(
    w: Writer, d: ElementwiseBinary, outputs: Infos, *pair: Slot
) -> Results:
    infos = [x.info for x in pair]
    family = d.operation if d.operation in LITERT.rules else "binary"
    exact = d.operation not in ("power", "atan2") and infos[0].quantized
    rule = LITERT.rule(family, infos, outputs)
    require(exact and rule == quant.ViaFloat(), "floats would round it otherwise")
    return through_floats(w, replace(d, shift_int16=False), outputs, *pair)


@exporter(Prelu)
def _prelu(w: Writer, layer: Prelu, outputs: Infos, x: Slot, alpha: Slot) -> Results:
    slopes = w.reshape(alpha, slope_shape(x.shape, alpha.shape, layer.axis))
    if LITERT.rule("prelu", [x.info, alpha.info], outputs) == quant.ViaFloat():
        (y,) = outputs
        results = w.emit("PRELU", [w.real(x), w.real(slopes)], [real(y)])
        return w.recode(results[0], y)
    require_plain_codes(x.info, slopes.info, *outputs)
    wanted = "int8" if x.dtype == np.int16 else x.dtype
    require(
        alpha.dtype == wanted, f"LiteRT's PRELU needs {wanted} slopes for {x.dtype}"
    )
    return w.emit("PRELU", [x, slopes], outputs)


@exporter(Comparison)
def _comparison(w: Writer, d: Comparison, outputs: Infos, a: Slot, b: Slot) -> Results:
    family = "equality" if d.operation in ("equal", "not_equal") else "ordering"
    rule = LITERT.rule(family, [a.info, b.info], outputs)
    if a.info.quantized and rule == quant.ViaFloat():
        return through_floats(w, d, outputs, a, b)
    if not a.info.quantized and a.dtype.itemsize < 4:
        a, b = w.cast(a, INT32), w.cast(b, INT32)
    return w.emit(named(schema.COMPARISONS, d.operation), [a, b], outputs)


@exporter(LogicalBinary)
def _logical(w: Writer, d: LogicalBinary, outputs: Infos, a: Slot, b: Slot) -> Results:
    name = "NOT_EQUAL" if d.operation == "xor" else named(schema.LOGICAL, d.operation)
    return w.emit(name, [a, b], outputs)


@exporter(Select)
def _select(w: Writer, _: Select, outputs: Infos, test: Slot, *pair: Slot) -> Results:
    choices = [w.recode(x, *outputs) for x in pair]
    return w.emit("SELECT_V2", [w.cast(test, BOOL), *choices], outputs)
