"""Attention, rotary embedding, einsum and determinants."""

from __future__ import annotations

from opsapi.errors import ArgumentError
from opsapi.formats.onnx.node import Node, Results, importer
from opsapi.network import Tensor
from opsapi.workloads import (
    Attention,
    Concat,
    Determinant,
    Einsum,
    Gather,
    RotaryEmbedding,
)


@importer("Einsum", since=12)
def _einsum(node: Node) -> Results:
    return node.add(Einsum(equation=node.attribute("equation")), *node.inputs)


@importer("Det", since=11)
def _determinant(node: Node) -> Results:
    return node.add(Determinant(), *node.inputs)


@importer("Attention", since=23)
def _attention(node: Node) -> Results:
    query, key, value, mask, *pasts, lengths = node.padded(7)
    cached = pasts[0].shape[2] if pasts[0] else 0
    if lengths or _needs_definition(node, mask, cached + key.shape[-2]):
        return node.expand()
    node.attribute("qk_matmul_output_mode")  # That output is not wanted.
    q = by_head(node, query, "q_num_heads")
    present = [by_head(node, x, "kv_num_heads") for x in (key, value)]
    if any(pasts):
        present = [
            node.add(Concat(axis=2), *p) for p in zip(pasts, present, strict=True)
        ]
    layer = Attention(
        scale=node.attribute("scale"),
        causal_offset=cached if node.attribute("is_causal") else None,
        softcap=node.attribute("softcap") or None,
    )
    return merged_heads(node, node.add(layer, q, *present, mask), query), *present


def _needs_definition(node: Node, mask: Tensor | None, keys: int) -> bool:
    """Tell whether it asks for more than `Attention` does."""
    windows = {node.attribute(f"{side}_window_size", -1) for side in ("left", "right")}
    odd = mask is not None and (mask.shape[-1:] != (keys,) or mask.dtype.kind in "iu")
    precision = node.attribute("softmax_precision")
    return node.wants(3) or windows != {-1} or odd or precision is not None


@importer("RotaryEmbedding", since=23)
def _rotary_embedding(node: Node) -> Results:
    x, *tables, ids = node.padded(4)
    heads = by_head(node, x, "num_heads")
    turned = node.attribute("rotary_embedding_dim") or heads.shape[3]
    if any(2 * table.shape[-1] != turned for table in tables):
        raise ArgumentError(
            f"the caches must have {turned / 2:g} values for a position"
        )
    if ids is not None:
        tables = [node.add(Gather(), table, ids) for table in tables]
    cos, sin = (node.reshape(t, (t.shape[0], 1, *t.shape[1:])) for t in tables)
    layer = RotaryEmbedding(interleaved=bool(node.attribute("interleaved")))
    return merged_heads(node, node.add(layer, heads, cos, sin), x)


def by_head(node: Node, x: Tensor, attribute: str) -> Tensor:
    """Bring (batch, steps, heads * size) to (batch, heads, steps, size)."""
    heads = node.attribute(attribute)
    if len(x.shape) == 4 and heads in (None, 0, x.shape[1]):
        return x
    if len(x.shape) != 3 or not heads or x.shape[2] % heads:
        raise ArgumentError(f"{attribute} = {heads} does not fit shape {x.shape}")
    split = node.reshape(x, (*x.shape[:2], heads, x.shape[2] // heads))
    return node.transpose(split, (0, 2, 1, 3))


def merged_heads(node: Node, y: Tensor, x: Tensor) -> Tensor:
    """Undo `by_head`, if ``x`` needed it."""
    if len(x.shape) == 4:
        return y
    joined = (*x.shape[:2], y.shape[1] * y.shape[3])
    return node.reshape(node.transpose(y, (0, 2, 1, 3)), joined)
