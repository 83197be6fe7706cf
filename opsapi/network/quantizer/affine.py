"""Recognizing the layers that only scale and shift their input, or only clamp it."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from opsapi.arrays import FLOAT64, Array, quietly
from opsapi.network.evaluation import stored
from opsapi.network.graph import Layer, Tensor
from opsapi.ops.normalization import statistics_shape
from opsapi.workloads import (
    Activation,
    BatchNormalization,
    ElementwiseBinary,
    ElementwiseUnary,
)


class Affine(NamedTuple):
    """``gain * x + offset``, whose constants broadcast to ``x``."""

    x: Tensor
    gain: Array
    offset: Array


def real_values(x: Tensor) -> Array:
    """Return a constant's real values, in float64."""
    return x.info.coding().decode(stored(x), FLOAT64)


def bounds_of(descriptor: Any) -> Any:
    """Return the limits of a layer that only clamps, or else None."""
    if not isinstance(descriptor, Activation):
        return None
    known = {
        "relu": (0, math.inf),
        "bounded_relu": (descriptor.lower, descriptor.upper),
    }
    return known.get(descriptor.function)


@quietly
def affine_of(layer: Layer) -> Affine | None:
    variables = [x for x in layer.operands if not x.decided]
    if len(variables) != 1 or variables[0].shape != layer.outputs[0].shape:
        return None
    terms = _terms(layer.descriptor, layer.operands, *variables)
    if terms is None or not all(np.all(np.isfinite(term)) for term in terms):
        return None
    return Affine(variables[0], *map(np.asarray, terms))


def _terms(descriptor: Any, inputs: tuple[Tensor, ...], x: Tensor) -> Any:
    first, others = inputs[0] is x, (real_values(t) for t in inputs if t is not x)
    if isinstance(descriptor, BatchNormalization) and first:
        vectors = (t.shape for t in inputs[1:])
        shape = statistics_shape(x.shape, *vectors, layout=descriptor.layout)
        mean, variance, beta, gamma = (vector.reshape(shape) for vector in others)
        gain = gamma / np.sqrt(variance + descriptor.eps)
        return gain, beta - gain * mean
    if isinstance(descriptor, ElementwiseBinary):
        (c,) = others
        terms = {"add": (1, c), "mul": (c, 0), "sub": (1, -c) if first else (-1, c)}
        return (terms | ({"div": (1 / c, 0)} if first else {})).get(
            descriptor.operation
        )
    if isinstance(descriptor, Activation) and descriptor.function == "linear":
        return descriptor.gain, descriptor.offset
    return (-1, 0) if descriptor == ElementwiseUnary(operation="neg") else None
