"""Sums that lose something: their high bits, their bias, or their limits."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from opsapi.analysis.diagnosis.faults.fault import Fault
from opsapi.analysis.diagnosis.rules import NarrowSum, narrowed
from opsapi.analysis.diagnosis.setups import Setup, feeding, followed
from opsapi.arrays import INT32, Array, is_integer
from opsapi.ops.common import along
from opsapi.quant import Function, Rescale
from opsapi.workloads import FullyConnected
from opsapi.workloads.descriptor import FUSED_BOUNDS
from opsapi.workloads.weighted import Product


def _integer_product(setup: Setup) -> Product | None:
    return setup.product if is_integer(setup.inputs[0].dtype) else None


def _narrow(bits: int, saturates: bool, setup: Setup) -> Setup | None:
    sums = _integer_product(setup) or {"sum", "mean"} & set(setup.rules)
    if not sums or (bits > 24 and setup.inputs[0].dtype.itemsize == 1):
        return None
    rules = {
        family: NarrowSum(rule=rule, bits=bits, saturates=saturates)
        for family, rule in setup.rules.items()
        if isinstance(rule, Rescale)
    }
    return replace(setup, rules={**setup.rules, **rules})


def _narrow_before_bias(saturates: bool, setup: Setup) -> Function | None:
    if not (product := _integer_product(setup)) or len(setup.inputs) < 3:
        return None

    def sums(x: Array, weights: Array, dtype: Any) -> Array:
        return narrowed(product.operator(x, weights, dtype=dtype), 16, saturates)

    return setup.bind(sums)


def _terms(setup: Setup, x: Array, weights: Array) -> Iterator[tuple[Array, Array]]:
    """Yield each term of the sums, and its weights: by tap, and then by channel."""
    product: Any = setup.product
    shape = along(-1, product.axis, len(product.shape))
    if plan := product.plan:
        operator = partial(product.operator, stride=1, dilation=1, padding="valid")
        windows, axes = plan.sliding.take(x), plan.order[1:]
        depth, lead = weights.shape[axes[-1]], [slice(None)] * plan.channel_axis
    else:
        operator, axes = product.operator, (1 - product.weight_axis,)
        depth, lead = weights.shape[axes[0]], [slice(None)]
        windows = np.reshape(x, (-1, depth))
    for index in np.ndindex(*(weights.shape[axis] for axis in axes)):
        cut = {axis: slice(k, k + 1) for axis, k in zip(axes, index, strict=True)}
        one = weights[tuple(cut.get(axis, slice(None)) for axis in range(weights.ndim))]
        cells = windows[(*lead, slice(index[-1], None, depth), ..., *index[:-1])]
        term = operator(cells, one, dtype=np.int64)
        yield np.reshape(term, product.shape), np.reshape(one, shape)


def _has_terms(setup: Setup) -> bool:
    product = _integer_product(setup)
    return bool(product and (product.plan or type(setup.descriptor) is FullyConnected))


def _saturating(bias_first: bool, setup: Setup) -> Function | None:
    if not _has_terms(setup) or (bias_first and len(setup.inputs) < 3):
        return None

    def sums(start: Array, x: Array, weights: Array, dtype: Any) -> Array:
        total = narrowed(start, 16, saturates=True)
        for term, _ in _terms(setup, x, weights):
            total = np.clip(total + term, -(2**15), 2**15 - 1)
        return (total - start).astype(dtype)  # The layer adds the bias again.

    def run(*arrays: Array) -> tuple[Array, ...]:
        product: Any = setup.product
        start = arrays[2] if bias_first else np.zeros(1, INT32)
        start = np.reshape(start, along(-1, product.axis, len(product.shape)))
        return setup.bind(partial(sums, start.astype(np.int64)))(*arrays)

    return run


def _saturating_pairs(setup: Setup) -> Function | None:
    """Add neighbouring products of unsigned codes and signed weights in 16 bits."""
    if not _has_terms(setup) or "depthwise_convolution" in setup.rules:
        return None
    x, weights = setup.inputs[:2]
    if x.dtype.itemsize > 1 or weights.dtype != np.int8 or weights.zero_point != 0:
        return None
    offset = int(np.max(x.zero_point)) - np.iinfo(x.dtype).min

    def sums(steps: Array, weights: Array, dtype: Any) -> Array:
        total: Any = 0
        terms = _terms(setup, steps, weights)
        for first, weight in terms:
            second, other = next(terms, (0, 0))
            folded = offset * (weight.astype(np.int64) + other)
            total += narrowed(first + second + folded, 16, saturates=True) - folded
        return total.astype(dtype)

    return setup.bind(sums)


def _no_bias(setup: Setup) -> Function | None:
    if not setup.product or len(setup.inputs) < 3:
        return None
    return feeding(setup.bind(), 2, np.zeros_like)


def _activation(usual: tuple[str, ...], instead: str, setup: Setup) -> Setup | None:
    if getattr(setup.descriptor, "activation", None) not in usual:
        return None
    return setup.with_options(activation=instead)


def _unsaturated(keeps: str, stored: Callable[..., Array], setup: Setup) -> Any:
    """Leave out the clamp to the type, and all or the top of the activation's."""
    output = setup.outputs[0]
    if not (setup.rules and output.quantized and output.dtype.itemsize < 4):
        return None
    activation = getattr(setup.descriptor, "activation", None)
    if keeps != "none" and activation not in ("relu", "relu6"):
        return None
    if activation in FUSED_BOUNDS:
        setup = setup.with_options(activation=keeps)
    elif not {"quantize", "requantize", "mean", "sum"} & set(setup.rules):
        return None
    wide = setup.with_outputs(dtype=INT32).bind()
    return followed(wide, lambda y: stored(y, output.dtype))


_WRAPPED, _SATURATED = "wrapped accumulator", "saturated accumulator"
_CLAMP = "missing clamp"


def _widths(*widths: int, rare: bool = False) -> list[Fault]:
    return [
        Fault(
            _SATURATED if saturates else _WRAPPED,
            f"{'saturates' if saturates else 'wraps'} the finished sum to {bits} bits",
            partial(_narrow, bits, saturates),
            rare=rare,
            rules_only=True,
        )
        for bits in widths
        for saturates in (False, True)
    ]


ODD_WIDTHS = _widths(*(bits for bits in range(12, 32) if bits not in (16, 24)))
"""These are tried only in the layer that departs."""

FAULTS = [
    Fault("missing bias", "adds no bias", _no_bias),
    Fault(
        _CLAMP,
        "leaves out the fused activation",
        partial(_activation, ("relu", "relu6", "relu_n1_to_1"), "none"),
    ),
    Fault(_CLAMP, "has ReLU for ReLU6", partial(_activation, ("relu6",), "relu")),
    Fault(
        _CLAMP,
        "does not clamp, so that the cast to the output's type wraps",
        partial(_unsaturated, "none", np.astype),
    ),
    Fault(
        _CLAMP,
        "clamps only from below, so that the cast to the output's type wraps",
        partial(_unsaturated, "relu", np.astype),
        rare=True,
    ),
    Fault(
        _CLAMP,
        "does not clamp, and gives values that the output's type cannot hold",
        partial(_unsaturated, "none", lambda y, dtype: y),
        rare=True,
    ),
    *_widths(16, 32),
    *_widths(24, rare=True),
    Fault(
        _WRAPPED,
        "wraps the sum to 16 bits, and then adds the bias",
        partial(_narrow_before_bias, False),
        rare=True,
    ),
    Fault(
        _SATURATED,
        "saturates the sum to 16 bits, and then adds the bias",
        partial(_narrow_before_bias, True),
        rare=True,
    ),
    Fault(
        _SATURATED,
        "saturates to 16 bits after each product, and then adds the bias",
        partial(_saturating, False),
        rare=True,
        by_term=True,
    ),
    Fault(
        _SATURATED,
        "starts from the bias, and saturates to 16 bits after each product",
        partial(_saturating, True),
        rare=True,
        by_term=True,
    ),
    Fault(
        "known fault",
        "saturates pairs of products to 16 bits, as ONNX Runtime does on x86 without "
        "VNNI",
        _saturating_pairs,
        rare=True,
        by_term=True,
    ),
]
