"""Importers of sequences, which are Python lists here and never reach a network.

A node that makes a sequence adds nothing. One that reads it replays those nodes.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from opsapi.arrays import INT64, checks
from opsapi.errors import ArgumentError, ModelError
from opsapi.formats.onnx.node import Importer, Node, Operator, importer
from opsapi.network import Tensor
from opsapi.workloads import Concat, Splitter, Stack

_STARTS = ("SequenceConstruct", "SequenceEmpty", "SplitToSequence")
_EDITS = ("SequenceErase", "SequenceInsert")
_READS = ("ConcatFromSequence", "SequenceAt", "SequenceLength")


def without_sequences(
    operators: Sequence[Operator], outputs: Sequence[str]
) -> list[Operator]:
    """Join each operator that reads a sequence with those that made it."""
    chains: dict[str, list[Operator]] = {}
    kept = []
    for operator in operators:
        takes = operator.kind in _EDITS + _READS
        names = operator.inputs[takes:] + operator.captures
        chain = chains.get(operator.inputs[0], []) if takes else []
        if chains.keys() & names or (takes and not chain):
            raise _unsupported(f"operator {operator.position} ({operator.kind})")
        chain = [*chain, replace(operator, inputs=names) if takes else operator]
        if operator.kind in _STARTS + _EDITS:
            chains |= dict.fromkeys(operator.outputs, chain)
        elif takes:
            tensors = dict.fromkeys(n for link in chain for n in link.inputs if n)
            replay = Importer(partial(_replayed, chain))
            fields: Any = {"inputs": (), "attributes": {}, "captures": tuple(tensors)}
            kept.append(replace(operator, importer=replay, **fields))
        else:
            kept.append(operator)
    for name in chains.keys() & outputs:
        raise _unsupported(f"the output {name!r}")
    return kept


def _unsupported(where: str) -> ModelError:
    return ModelError(f"{where}: a sequence must be made and read within one graph")


def _replayed(chain: list[Operator], node: Node) -> Any:
    result = None
    for link in chain:
        inner = Node(link, node.net, [node.captured.get(n) for n in link.inputs])
        inner.inputs[:0] = [] if result is None else [result]
        result = link.importer.function(inner)
        inner.check_all_read()
    return result


@importer("SequenceConstruct", "SequenceEmpty", since=11)
def _construct(node: Node) -> list[Tensor]:
    node.attribute("dtype")  # The tensors that are put in have their own.
    return node.inputs


@importer("SplitToSequence", since=11)
def _split(node: Node) -> list[Tensor]:
    (x, split), keeps = node.padded(2), node.attribute("keepdims")
    axis = checks.axis(node.attribute("axis"), len(x.shape))
    sizes = node.integers(split) if split else (1,)
    if not (split and split.shape):
        whole, rest = divmod(x.shape[axis], checks.integer("split", sizes[0], least=1))
        sizes = sizes * whole + (rest,) * bool(rest)
    made = node.add(Splitter(axis=axis, sizes=sizes), x) if sizes else ()
    pieces = [made] if isinstance(made, Tensor) else list(made)
    if split or keeps:
        return pieces
    return [node.reshape(y, x.shape[:axis] + x.shape[axis + 1 :]) for y in pieces]


def _position(node: Node, k: int, count: int) -> int:
    """Read a position below ``count``, by default the last."""
    items, given = node.inputs[0], node.input(k)
    position = node.scalar(given) if given else count - 1
    if not -len(items) <= position < count or not count:
        raise ArgumentError(f"a sequence of {len(items)} has no position {position}")
    return position + len(items) * (position < 0)


@importer("SequenceInsert", since=11)
def _insert(node: Node) -> list[Tensor]:
    items, x = node.inputs[:2]
    k = _position(node, 2, len(items) + 1)
    return [*items[:k], x, *items[k:]]


@importer("SequenceErase", since=11)
def _erase(node: Node) -> list[Tensor]:
    items = node.inputs[0]
    k = _position(node, 1, len(items))
    return items[:k] + items[k + 1 :]


@importer("SequenceAt", since=11)
def _at(node: Node) -> Tensor:
    items = node.inputs[0]
    return items[_position(node, 1, len(items))]


@importer("SequenceLength", since=11)
def _length(node: Node) -> Tensor:
    return node.constant(len(node.inputs[0]), INT64)


@importer("ConcatFromSequence", since=11)
def _concat(node: Node) -> Tensor:
    kind = Stack if node.attribute("new_axis") else Concat
    return node.add(kind(axis=node.attribute("axis")), *node.inputs[0])
