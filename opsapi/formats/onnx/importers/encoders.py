"""The fused float operators that ONNX Runtime's optimizer writes for text encoders.

ONNX has no schemas for them, so their defaults stand here.
"""

from __future__ import annotations

from functools import partial, reduce
from typing import Any

import numpy as np

from opsapi.arrays import INT32
from opsapi.errors import ArgumentError
from opsapi.formats.onnx.importers.activation import activated
from opsapi.formats.onnx.importers.elementwise import compared, where
from opsapi.formats.onnx.importers.normalization import axes_from
from opsapi.formats.onnx.importers.reduction import reduced
from opsapi.formats.onnx.importers.transformer import by_head, merged_heads
from opsapi.formats.onnx.node import Node, Results, importer, microsoft
from opsapi.network import Tensor
from opsapi.workloads import (
    Attention,
    FullyConnected,
    Gather,
    LayerNormalization,
    RmsNormalization,
    Splitter,
)


def _inputs(node: Node, required: int, most: int) -> list[Any]:
    inputs = node.padded(most)
    if len(inputs) > most or not all(inputs[:required]):
        raise ArgumentError(f"it needs its first {required} inputs, and at most {most}")
    return inputs


def _total(node: Node, *terms: Tensor | None) -> Tensor:
    return reduce(partial(node.binary, "add"), filter(None, terms))


@microsoft("Gelu", "BiasGelu", "FastGelu")
def _gelu(node: Node) -> Results:
    x = _total(node, *_inputs(node, 1, 2))
    return activated(node, "gelu", x, approximate=node.op == "FastGelu")


@microsoft("QuickGelu")
def _quick_gelu(node: Node) -> Results:
    (x,) = _inputs(node, 1, 1)
    scaled = node.binary("mul", x, node.attribute("alpha", 1.702))
    return node.binary("mul", x, activated(node, "sigmoid", scaled))


@importer("LayerNormalization", "SimplifiedLayerNormalization")
def _layer(node: Node) -> Results:
    x, *vectors = _inputs(node, 2, 3)
    kind = LayerNormalization if node.op == "LayerNormalization" else RmsNormalization
    node.choice("stash_type", {None: 1, 1: 1})  # That is float32, which it computes in.
    axes = axes_from(x, node.attribute("axis", -1))
    layer = kind(eps=node.attribute("epsilon", 1e-5), axes=axes)
    return node.cast(node.add(layer, x, *filter(None, vectors)), vectors[0].dtype)


@microsoft("SkipLayerNormalization", "SkipSimplifiedLayerNormalization")
def _skip(node: Node) -> Results:
    centred = node.op == "SkipLayerNormalization"
    x, skip, *vectors, bias = _inputs(node, 3, 5 if centred else 4)
    kind = LayerNormalization if centred else RmsNormalization
    total = _total(node, x, skip, bias)
    y = node.add(kind(eps=node.attribute("epsilon", 1e-12)), total, *vectors)
    return y, None, None, total


@microsoft("EmbedLayerNormalization")
def _embed(node: Node) -> Results:
    return embedded(node, _inputs(node, 1, 9))


def embedded(node: Node, inputs: list[Any]) -> Results:
    words, segments, *tables, gamma, beta, mask, places = inputs
    if not all((*tables[:2], gamma, beta)) or bool(segments) != bool(tables[2]):
        raise ArgumentError("an embedding, its ids, gamma or beta is missing")
    node.attribute("mask_index_type")  # It says only whether that output is there.
    places = places or node.constant(np.arange(words.shape[1]))
    pairs = zip(tables, (words, places, segments), strict=True)
    total = _total(
        node, *(ids and node.add(Gather(), table, ids) for table, ids in pairs)
    )
    layer = LayerNormalization(eps=node.attribute("epsilon", 1e-12))
    mask = mask or node.constant(np.zeros(words.shape), INT32)
    kept = node.cast(compared(node, "equal", mask, 1), INT32)
    return (
        node.add(layer, total, gamma, beta),
        reduced(node, "sum", kept, (1,), False),
        total,
    )


@microsoft("Attention")
def _attention(node: Node) -> Results:
    x, weights, bias, mask, past, added = _inputs(node, 2, 6)
    project = FullyConnected(keep_num_dims=True, weight_layout="IO")
    return attended(node, node.add(project, x, weights, bias), mask, past, added)


def attended(
    node: Node, x: Tensor, mask: Any, past: Any, added: Tensor | None = None
) -> Tensor:
    """Attend with the queries, keys and values that lie side by side in ``x``."""
    if past is not None:
        raise ArgumentError("a cache of past keys is not supported")
    sizes = node.attribute("qkv_hidden_sizes", (x.shape[2] // 3,) * 3)
    parts = node.add(Splitter(axis=2, sizes=sizes), x)
    q, k, v = (by_head(node, part, "num_heads") for part in parts)
    penalty = node.constant(node.attribute("mask_filter_value", -1e4), x.dtype)
    masked = mask and where(node, _seen(node, mask, *x.shape[:2]), 0, penalty)
    layer = Attention(
        scale=node.attribute("scale") or None,
        causal_offset=0 if node.attribute("unidirectional") else None,
    )
    scores = _total(node, masked, added) if masked or added else None
    return merged_heads(node, node.add(layer, q, k, v, scores), x)


def _seen(node: Node, mask: Tensor, batch: int, steps: int) -> Tensor:
    """Tell which keys count, given their number or a flag for each."""
    if mask.shape == (batch,):
        places = node.constant(np.arange(steps), mask.dtype)
        return compared(node, "less", places, node.reshape(mask, (batch, 1, 1, 1)))
    if mask.shape not in ((batch, steps), (batch, steps, steps)):
        raise ArgumentError(f"a mask of shape {mask.shape} is not supported")
    return compared(node, "greater", node.reshape(mask, (batch, 1, -1, steps)), 0)
