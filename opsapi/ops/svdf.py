"""The SVDF layer: a streaming filter over time and features, factored into two."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from opsapi.arrays import Array, Shape, astype, checks, dtype_of, namespace
from opsapi.errors import ArgumentError
from opsapi.ops.common import operator, reals
from opsapi.ops.linear import fully_connected
from opsapi.ops.products import biased, result_type, sum_of_products

__all__ = ["svdf"]


@operator
def svdf(
    x: Array,
    /,
    *,
    state: Array,
    feature_weights: Array,
    time_weights: Array,
    bias: Array | None = None,
    rank: int,
) -> tuple[Array, Array]:
    """Take one step of an SVDF layer, and return its result and the next ``state``.

    ``x`` is (batch, inputs), ``feature_weights`` (filters, inputs) and ``time_weights``
    (filters, memory). ``state`` is (batch, filters * memory): each filter's last
    results, the oldest first. Each filter drops its oldest and appends its product with
    ``x``. A unit sums the products of ``rank`` neighbouring filters' histories with
    their ``time_weights``, and ``bias``. The results have the type of ``x``.
    """
    real, state, features, times = reals(x, state, feature_weights, time_weights)
    check_svdf([tuple(a.shape) for a in (x, state, features, times)], rank)
    state = remembered(state, fully_connected(real, features))
    y = filtered(state, times, bias, rank=rank)
    return astype(y, dtype_of(x)), astype(state, dtype_of(x))


def check_svdf(shapes: Sequence[Shape], rank: int) -> None:
    x, state, features, times = shapes
    checks.integer("rank", rank, least=1)
    matrices = len(x) == len(features) == len(times) == 2 and 0 not in times
    if not matrices or x[1] != features[1] or features[0] != times[0]:
        raise ArgumentError(
            "needs x (batch, inputs), feature_weights (filters, inputs) and "
            f"time_weights (filters, memory), but got {x}, {features} and {times}"
        )
    filters, memory = times
    if filters % rank:
        raise ArgumentError(f"rank {rank} must divide the {filters} filters")
    if state != (x[0], filters * memory):
        raise ArgumentError(
            f"state must have shape {(x[0], filters * memory)}, (batch, filters * "
            f"memory), but got {state}"
        )


def remembered(state: Array, newest: Array) -> Array:
    """Drop each filter's oldest value, and append its ``newest`` (batch, filters)."""
    xp, (batch, filters) = namespace(state, newest), newest.shape
    histories = xp.reshape(state, (batch, filters, state.shape[1] // filters))
    shifted = xp.concat([histories[..., 1:], newest[..., None]], axis=-1)
    return xp.reshape(shifted, tuple(state.shape))


def filtered(
    state: Array,
    weights: Array,
    /,
    bias: Array | None = None,
    *,
    rank: int,
    dtype: Any = None,
) -> Array:
    """Sum each unit's histories times their weights. Types are `fully_connected`'s."""
    xp, dtype = namespace(state, weights), result_type(state, weights, bias, dtype)
    units = weights.shape[0] // rank, rank * weights.shape[1]
    histories = xp.reshape(state, (state.shape[0], *units))
    sums = sum_of_products(histories, xp.reshape(weights, (1, *units)), (2,), dtype)
    return biased(sums, bias, -1, dtype)
