"""Writing the float layers that come down to matrix products."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np

from opsapi.arrays import BOOL, Shape
from opsapi.formats.tflite.writing.elementwise import binary, compare
from opsapi.formats.tflite.writing.flatbuffer import Slot
from opsapi.formats.tflite.writing.normalization import reduced
from opsapi.formats.tflite.writing.writer import (
    Results,
    Writer,
    constant,
    exporter,
    integers,
    require,
)
from opsapi.ops.algebra import parsed_equation
from opsapi.quant import Infos, TensorInfo
from opsapi.workloads import (
    Activation,
    Attention,
    BatchMatMul,
    Concat,
    Dft,
    Einsum,
    FullyConnected,
    Gather,
    Reduce,
    Resample,
    RotaryEmbedding,
    Select,
    Softmax,
    Stack,
    Stft,
)

_LARGEST_MATRIX = 2**24


@exporter(Attention)
def _attention(
    w: Writer, d: Attention, outputs: Infos, q: Slot, k: Slot, v: Slot, mask: Any = None
) -> Results:
    full = (*q.shape[:3], k.shape[2])
    rows = (*k.shape[:2], q.shape[1] // k.shape[1] * q.shape[2])
    products = w.add(
        BatchMatMul(transpose_y=True), w.reshape(q, (*rows, q.shape[3])), k
    )
    factor = q.shape[3] ** -0.5 if d.scale is None else d.scale
    scores = binary(w, "mul", w.reshape(products, full), factor)
    if d.softcap is not None:
        cap = Activation(function="tanh", gain=d.softcap, input_gain=1 / d.softcap)
        scores = w.add(cap, scores)
    masks = [mask] if mask else []
    if d.causal_offset is not None:
        masks.append(
            constant(np.tri(full[2], full[3], d.causal_offset), TensorInfo((), BOOL))
        )
    weights = _masked_softmax(w, scores, masks)
    y = w.add(BatchMatMul(), w.reshape(weights, (*rows, full[3])), v)
    return w.reshape(y, outputs[0].shape)


def _masked_softmax(w: Writer, scores: Slot, masks: list[Slot]) -> Slot:
    """Take the softmax of what the masks leave, or zeros if they leave nothing."""
    for mask in masks:
        if mask.dtype != BOOL:  # LiteRT's ADD turns -inf into the least finite float.
            scores = binary(w, "add", scores, w.real(mask))
            mask = compare(w, "not_equal", w.real(mask), -math.inf)
        scores = w.add(Select(), mask, scores, constant(-math.inf))
    weights = w.add(Softmax(), scores)
    if not masks:
        return weights
    blind = reduced(w, "min", compare(w, "equal", scores, -math.inf), (3,))
    return w.add(Select(), blind, constant(0), weights)


@exporter(RotaryEmbedding)
def _rotary(
    w: Writer, d: Any, outputs: Infos, x: Slot, cos: Slot, sin: Slot
) -> Results:
    n, length = cos.shape[-1], x.shape[-1]
    pairs = np.arange(2 * n).reshape(n, 2).T if d.interleaved else np.arange(2 * n)
    a, b = (w.add(Gather(axis=-1), x, integers(k)) for k in pairs.reshape(2, n))
    first = binary(w, "sub", binary(w, "mul", a, cos), binary(w, "mul", b, sin))
    second = binary(w, "add", binary(w, "mul", a, sin), binary(w, "mul", b, cos))
    turned = w.add(Stack(axis=-1 if d.interleaved else -2), first, second)
    parts = [w.reshape(turned, (*x.shape[:-1], 2 * n))]
    if 2 * n < length:
        parts.append(w.add(Gather(axis=-1), x, integers(range(2 * n, length))))
    return w.add(Concat(axis=-1), *parts)


@exporter(Einsum)
def _einsum(w: Writer, layer: Einsum, outputs: Infos, *operands: Slot) -> Results:
    terms, wanted = parsed_equation(layer.equation, [len(x.shape) for x in operands])
    sizes: dict[str, int] = {}
    for x, labels in zip(operands, terms, strict=True):
        require(len(set(labels)) == len(labels), "LiteRT cannot take a diagonal here")
        for label, n in zip(labels, x.shape, strict=True):
            require(sizes.setdefault(label, n) == n, "its operands broadcast")

    def grouped(x: Slot, labels: list[str], *groups: list[str]) -> Slot:
        """Sum over the labels that are in no group, and give each group one axis."""
        kept = [label for label in labels if any(label in g for g in groups)]
        if summed := tuple(k for k, label in enumerate(labels) if label not in kept):
            x = w.add(Reduce(operation="sum", axes=summed), x)
        x = w.transpose(x, [kept.index(label) for g in groups for label in g])
        return w.reshape(x, tuple(math.prod(map(sizes.__getitem__, g)) for g in groups))

    y, own = operands[0], terms[0]
    for k, (x, labels) in enumerate(zip(operands[1:], terms[1:], strict=True), 2):
        later = {*wanted, *(label for term in terms[k:] for label in term)}
        stack = [c for c in own if c in labels and c in later]
        depth = [c for c in own if c in labels and c not in later]
        rows = [c for c in own if c not in labels and c in later]
        columns = [c for c in labels if c not in own and c in later]
        pair = (
            grouped(y, own, stack, rows, depth),
            grouped(x, labels, stack, depth, columns),
        )
        own = stack + rows + columns
        y = w.reshape(w.add(BatchMatMul(), *pair), tuple(sizes[c] for c in own))
    return grouped(y, own, *([label] for label in wanted))


def _as_matrix(w: Writer, layer: Any, x: Slot, count: int) -> Slot:
    """Apply a layer that is linear in the last ``count`` axes, by its own matrix."""
    lead, own = x.shape[:-count], x.shape[-count:]
    size = math.prod(own)
    require(size**2 <= _LARGEST_MATRIX, f"its matrix would have {size:,} columns")
    images = w.add(layer, constant(np.eye(size).reshape(size, *own)))
    shape: Shape = images.shape[1:]
    matrix = w.reshape(images, (size, math.prod(shape)))
    return w.reshape(w.add(FullyConnected(weight_layout="IO"), x, matrix), lead + shape)


@exporter(Resample)
def _resample(w: Writer, layer: Resample, outputs: Infos, x: Slot) -> Results:
    require(x.dtype.kind == "f", "LiteRT has it only for floats")
    y = _as_matrix(w, replace(layer, axis=1), w.move_axis(x, layer.axis, -1), 1)
    return w.move_axis(y, -1, layer.axis)


@exporter(Dft)
def _dft(w: Writer, layer: Dft, outputs: Infos, x: Slot) -> Results:
    y = _as_matrix(w, replace(layer, axis=1), w.move_axis(x, layer.axis, -2), 2)
    return w.move_axis(y, -2, layer.axis)


@exporter(Stft)
def _stft(w: Writer, layer: Stft, outputs: Infos, x: Slot, window: Slot) -> Results:
    (length,), count = window.shape, outputs[0].shape[1]
    positions = np.add.outer(np.arange(count) * layer.step, np.arange(length))
    frames = w.add(Gather(axis=1), x, integers(positions))
    weighted = binary(w, "mul", frames, w.reshape(window, (length, 1)))
    return w.add(Dft(onesided=layer.onesided), weighted)
