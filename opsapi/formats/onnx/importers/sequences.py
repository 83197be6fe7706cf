"""Importers of sequences."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from opsapi import limits
from opsapi.arrays import INT64, Array, checks
from opsapi.errors import ArgumentError
from opsapi.formats.onnx.importers.movement import sliced
from opsapi.formats.onnx.node import Item, Node, Results, TensorList, importer
from opsapi.network import Tensor
from opsapi.workloads import Concat, Stack

_ITEMS_OF_A_LAYER = 512


def _held(x: Tensor) -> Item:
    return lambda reader: x


@importer("SequenceConstruct", "SequenceEmpty", since=11)
def _construct(node: Node) -> Results:
    node.attribute("dtype")  # The tensors that are put in have their own.
    return TensorList(list(map(_held, node.inputs)))


@dataclass(frozen=True)
class _Pieces(Sequence[Item]):
    """The parts of ``x`` between some ``cuts`` of an axis, which may be ``dropped``."""

    x: Tensor
    axis: int
    cuts: Array
    dropped: bool

    def __len__(self) -> int:
        return len(self.cuts) - 1

    def __getitem__(self, k: Any) -> Any:
        return partial(self._piece, range(self.cuts[k], self.cuts[k + 1]))

    def __iter__(self) -> Iterator[Item]:
        if len(self) > limits.LAYERS:
            raise ArgumentError(f"the sequence's pieces are {limits.over('LAYERS')}")
        return map(self.__getitem__, range(len(self)))

    def _piece(self, span: range, reader: Node) -> Tensor:
        before, after = self.x.shape[: self.axis], self.x.shape[self.axis + 1 :]
        y = sliced(reader, self.x, [*map(range, before), span, *map(range, after)])
        return reader.reshape(y, before + after) if self.dropped else y


@importer("SplitToSequence", since=11)
def _split(node: Node) -> Results:
    (x, split), keeps = node.padded(2), node.attribute("keepdims")
    axis = checks.axis(node.attribute("axis"), len(x.shape))
    length = x.shape[axis]
    if split and split.shape:
        sizes = node.integers(split, limits.LAYERS)
        if sum(sizes) != length or min(sizes, default=0) < 0:
            raise ArgumentError(f"its pieces do not make up axis {axis} of {x.shape}")
        return TensorList(_Pieces(x, axis, np.cumsum((0, *sizes)), dropped=False))
    size = checks.integer("split", node.scalar(split), least=1) if split else 1
    limits.check_table(length // size, 64)  # An item is as large as many numbers.
    cuts = np.append(np.arange(0, length, size), length)
    # ONNX ignores keepdims if there is a split, but torch's unbind gives both.
    return TensorList(_Pieces(x, axis, cuts, dropped=size == 1 and not keeps))


def _position(node: Node, k: int, count: int) -> int:
    """Read a position below ``count``, by default the last."""
    length, given = len(node.inputs[0].items), node.input(k)
    position = node.scalar(given) if given else count - 1
    if not -length <= position < count or not count:
        raise ArgumentError(f"a sequence of {length} has no position {position}")
    return position + length * (position < 0)


def _copied(node: Node) -> list[Item]:
    """Copy a sequence. Each change keeps its own copy, so a long one counts."""
    items = list(node.inputs[0].items)
    if budget := node.net.budget:
        budget.count(len(items) // _ITEMS_OF_A_LAYER)
    return items


@importer("SequenceInsert", since=11)
def _insert(node: Node) -> Results:
    items, x = _copied(node), node.inputs[1]
    items.insert(_position(node, 2, len(items) + 1), _held(x))
    return TensorList(items)


@importer("SequenceErase", since=11)
def _erase(node: Node) -> Results:
    items = _copied(node)
    del items[_position(node, 1, len(items))]
    return TensorList(items)


@importer("SequenceAt", since=11)
def _at(node: Node) -> Results:
    items = node.inputs[0].items
    return items[_position(node, 1, len(items))](node)


@importer("SequenceLength", since=11)
def _length(node: Node) -> Results:
    return node.constant(len(node.inputs[0].items), INT64)


@importer("ConcatFromSequence", since=11)
def _concat(node: Node) -> Results:
    kind = Stack if node.attribute("new_axis") else Concat
    parts = [item(node) for item in node.inputs[0].items]
    return node.add(kind(axis=node.attribute("axis")), *parts)
