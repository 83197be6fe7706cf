"""Attention, and the rotary embedding of positions."""

from __future__ import annotations

import math

from opsapi.arrays import BOOL, Array, Shape, astype, checks, dtype_of, namespace
from opsapi.errors import ArgumentError
from opsapi.ops.activation import tanh
from opsapi.ops.common import operator, positions, reals
from opsapi.ops.linear import batch_matmul
from opsapi.ops.reduction import reduce
from opsapi.ops.softmax import softmax

__all__ = ["attention", "rotary_embedding"]


@operator
def attention(
    query: Array,
    key: Array,
    value: Array,
    /,
    *,
    mask: Array | None = None,
    scale: float | None = None,
    causal_offset: int | None = None,
    softcap: float | None = None,
) -> Array:
    """Compute ``softmax(scale * query @ key.T + mask) @ value`` for each head.

    ``query`` is (B, H, L, D), ``key`` (B, G, S, D) and ``value`` (B, G, S, E), where
    each run of ``H / G`` heads shares its keys. ``scale`` is ``1 / sqrt(D)`` unless
    given. ``softcap`` turns a product ``p`` into ``softcap * tanh(p / softcap)``.

    ``mask`` broadcasts to (B, H, L, S). It is added, or if bool is True where a query
    may attend. With ``causal_offset``, query ``i`` sees keys up to ``i +
    causal_offset``: 0 is torch's ``is_causal``, and after a cache it is ``S - L``. A
    query that may see no key gives zeros. The result is (B, H, L, E).
    """
    q, k, v = reals(query, key, value)
    xp, full = namespace(q, k, v), _scores_shape(*(tuple(x.shape) for x in (q, k, v)))
    rows = (*k.shape[:2], full[1] // k.shape[1] * full[2])
    products = batch_matmul(xp.reshape(q, (*rows, q.shape[3])), k, transpose_y=True)
    factor = max(q.shape[3], 1) ** -0.5 if scale is None else scale
    scores = xp.reshape(products, full) * checks.finite("scale", factor)
    if softcap is not None:
        cap = checks.finite("softcap", softcap, least=1e-30)
        scores = tanh(scores, gain=cap, input_gain=1 / cap)
    if mask is None and causal_offset is None:
        weights = softmax(scores)
    else:
        scores = _masked(scores, mask, causal_offset)
        best = reduce(scores, operation="max", axes=3, keep_dims=True)
        weights = xp.where(best == -math.inf, 0.0, softmax(scores))
    y = batch_matmul(xp.reshape(weights, (*rows, full[3])), v)
    return astype(xp.reshape(y, (*full[:3], v.shape[3])), dtype_of(query))


@operator
def rotary_embedding(
    x: Array, /, *, cos: Array, sin: Array, interleaved: bool
) -> Array:
    """Turn pairs ``(a, b)`` of the last axis into ``(a cos - b sin, a sin + b cos)``.

    ``cos`` and ``sin`` hold ``n`` values along their last axis, and otherwise broadcast
    to ``x``. Pair ``i`` is ``(2i, 2i + 1)`` if ``interleaved``, as in GPT-J, and else
    ``(i, n + i)``, as in Llama. Values past the first ``2n`` pass through.
    """
    real, cos, sin = reals(x, cos, sin)
    xp, n = namespace(real, cos, sin), cos.shape[-1] if cos.ndim else 0
    if tuple(sin.shape) != tuple(cos.shape) or not (
        x.ndim and 0 < 2 * n <= x.shape[-1]
    ):
        raise ArgumentError(
            f"cos and sin need one shape, with a value for each pair in shape "
            f"{tuple(x.shape)}, but got {tuple(cos.shape)} and {tuple(sin.shape)}"
        )
    checks.broadcasts_to("cos", tuple(cos.shape), (*x.shape[:-1], n))
    if checks.flag("interleaved", interleaved):
        a, b = real[..., : 2 * n : 2], real[..., 1 : 2 * n : 2]
    else:
        a, b = real[..., :n], real[..., n : 2 * n]
    pairs = xp.stack(
        [a * cos - b * sin, a * sin + b * cos], axis=-1 if interleaved else -2
    )
    y = xp.reshape(pairs, (*x.shape[:-1], 2 * n))
    if 2 * n < x.shape[-1]:
        y = xp.concat([y, real[..., 2 * n :]], axis=-1)
    return astype(y, dtype_of(x))


def _scores_shape(query: Shape, key: Shape, value: Shape) -> Shape:
    if not (
        len(query) == len(key) == len(value) == 4
        and (query[0], query[3]) == (key[0], key[3])
        and key[:3] == value[:3]
        and key[1]
        and not query[1] % key[1]
    ):
        raise ArgumentError(
            "needs a query (B, H, L, D), a key (B, G, S, D) and a value (B, G, S, E), "
            f"where G divides H, but got shapes {query}, {key} and {value}"
        )
    return (*query[:3], key[2])


def _masked(scores: Array, mask: Array | None, causal_offset: int | None) -> Array:
    xp, (queries, keys) = namespace(scores), scores.shape[2:]
    if mask is not None:
        checks.broadcasts_to("mask", tuple(mask.shape), tuple(scores.shape))
        if dtype_of(mask) == BOOL:
            scores = xp.where(mask, scores, -math.inf)
        else:
            scores = scores + reals(scores, mask)[1]
    if causal_offset is None:
        return scores
    ahead = min(max(checks.integer("causal_offset", causal_offset), -queries), keys)
    last = positions(queries, 0, 2, beside=scores) + ahead
    return xp.where(positions(keys, 1, 2, beside=scores) <= last, scores, -math.inf)
