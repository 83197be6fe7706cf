"""Matrix products."""

from __future__ import annotations

import math
from typing import Any

from opsapi.arrays import Array, Shape, checks, namespace
from opsapi.errors import ArgumentError
from opsapi.ops.common import operator
from opsapi.ops.products import (
    biased,
    result_type,
    sum_of_products,
    weight_order,
    weight_sizes,
)

__all__ = ["batch_matmul", "fully_connected"]


@operator
def fully_connected(
    x: Array,
    weights: Array,
    /,
    bias: Array | None = None,
    *,
    keep_num_dims: bool = False,
    weight_layout: str = "OI",
    dtype: Any = None,
) -> Array:
    """Compute ``y[n, o] = sum(x[n, i] * weights[o, i] for i) + bias[o]``.

    The weights have a row for each output, as in LiteRT and torch; "IO" is their
    transpose. ``x`` has any rank, and is read as rows of the weights' input length.
    The result is a matrix, or with ``keep_num_dims`` has the leading axes of ``x``.

    Floats come back in the type of ``x``; 16-bit ones are summed in float32.
    Integers are summed exactly in ``dtype``, by default int64.
    """
    xp, dtype = namespace(x, weights), result_type(x, weights, bias, dtype)
    shape = fully_connected_shape(
        tuple(x.shape), tuple(weights.shape), keep_num_dims, weight_layout
    )
    weights = xp.permute_dims(weights, weight_order(weight_layout, "OI"))
    rows = xp.reshape(x, (math.prod(shape[:-1]), 1, weights.shape[1]))
    sums = sum_of_products(rows, weights[None, ...], (2,), dtype)
    return xp.reshape(biased(sums, bias, -1, dtype), shape)


def fully_connected_shape(
    x: Shape, weights: Shape, keep_num_dims: bool, weight_layout: str
) -> Shape:
    units, depth = weight_sizes(weights, weight_layout, "OI")
    checks.flag("keep_num_dims", keep_num_dims)
    if x[-1:] == (depth,):
        return (*x[:-1], units) if keep_num_dims else (math.prod(x[:-1]), units)
    if keep_num_dims or not depth or math.prod(x) % depth:
        wanted = "a last axis" if keep_num_dims else "whole rows"
        raise ArgumentError(
            f"weights of shape {weights} ({weight_layout}) need {wanted} of {depth} "
            f"values, but x has shape {x}"
        )
    return math.prod(x) // depth, units


@operator
def batch_matmul(
    x: Array,
    y: Array,
    /,
    *,
    transpose_x: bool = False,
    transpose_y: bool = False,
    dtype: Any = None,
) -> Array:
    """Compute ``z[..., m, n] = sum(x[..., m, k] * y[..., k, n] for k)``.

    Both have rank 2 or more, and their leading axes broadcast. A transposed operand
    has its last two axes swapped first. Types are as in `fully_connected`.
    """
    xp, dtype = namespace(x, y), result_type(x, y, None, dtype)
    rank = len(matmul_shape(tuple(x.shape), tuple(y.shape), transpose_x, transpose_y))
    rows = xp.matrix_transpose(x) if transpose_x else x
    columns = y if transpose_y else xp.matrix_transpose(y)
    rows, columns = (m[(*[None] * (rank - m.ndim), ...)] for m in (rows, columns))
    sums = sum_of_products(
        rows[..., :, None, :], columns[..., None, :, :], (rank,), dtype
    )
    return biased(sums, None, -1, dtype)


def matmul_shape(x: Shape, y: Shape, transpose_x: bool, transpose_y: bool) -> Shape:
    checks.flag("transpose_x", transpose_x)
    checks.flag("transpose_y", transpose_y)
    if min(len(x), len(y)) < 2:
        raise ArgumentError(f"needs rank 2 or more but got shapes {x} and {y}")
    rows, depth = x[:-3:-1] if transpose_x else x[-2:]
    other_depth, columns = y[:-3:-1] if transpose_y else y[-2:]
    if depth != other_depth:
        raise ArgumentError(
            f"cannot multiply {rows}x{depth} matrices by {other_depth}x{columns} ones "
            f"(shapes {x} and {y}); the inner lengths must be equal"
        )
    return (*checks.broadcast(x[:-2], y[:-2]), rows, columns)
