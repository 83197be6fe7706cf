"""The words by which a dump may name a tensor."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence

from opsapi.network import Network, Tensor

ADVICE = (
    "label it 'tensor N' (its index in the file), 'layer N', 'input', 'output', or "
    "with the tensor's name"
)

_NUMBERED = re.compile(
    r"(?:(tensor|t|layer|op|operator|node|input|output)_?)?(\d{1,9})(?:_(\w+))?"
)
_ENDS = re.compile(r"(input|output|scores)s?(?:_(?:data|tensor|values))?")
_FILLERS = {None, "output", "out", "data", "values"}


class Labels:
    """Finds a network's tensors, and says what to call them."""

    def __init__(self, network: Network) -> None:
        self._network = network
        self._nodes = {node.position: node for node in network.nodes}
        self._by_words: dict[str, set[Tensor]] = defaultdict(set)
        for name, tensor in network.labels.items():
            if isinstance(name, str):
                self._by_words[_words(name)].add(tensor)
        # After a run, a variable's tensor holds the new state.
        variables = network.variables.values()
        self._after = {v.start: network.state[v.name] for v in variables}

    def find(self, label: str | int) -> Tensor | None:
        """Return the tensor of this name or index, or that these words stand for."""
        tensor = self._network.labels.get(label)
        if tensor is None and isinstance(label, str):
            tensor = self._spelled(_words(label))
        return self._after.get(tensor, tensor) if tensor else None

    def in_text(self, label: str) -> bool:
        """Tell whether this labels a tensor in a text, where a number is a value."""
        plain = re.fullmatch(r"[A-Za-z_][^,;:=([]*", label)
        return label in self._network.labels or bool(plain and self.find(label))

    def _spelled(self, words: str) -> Tensor | None:
        if len(same := self._by_words.get(words, ())) == 1:
            return next(iter(same))
        network = self._network
        if end := _ENDS.fullmatch(words):
            tensors = network.inputs if end[1] == "input" else network.outputs
            return tensors[0] if len(tensors) == 1 else None
        if not (numbered := _NUMBERED.fullmatch(words)):
            return None
        kind, number, rest = numbered[1], int(numbered[2]), numbered[3]
        if kind in ("input", "output"):
            tensor = _at(network.inputs if kind == "input" else network.outputs, number)
        elif kind in ("tensor", "t", None):
            tensor = network.labels.get(number) or network.labels.get(str(number))
        elif node := self._nodes.get(number):
            tensor = _at(node.outputs, 0)
            rest = None if rest == _words(node.kind) else rest
        else:
            return None
        named = (
            tensor is not None and rest and _words(tensor.name or "").startswith(rest)
        )
        return tensor if rest in _FILLERS or named else None


def _words(name: str) -> str:
    """Spell a name as it would stand in a file's name or in C."""
    return re.sub(r"[^a-z\d]+", "_", name.lower()).strip("_")


def _at(tensors: Sequence[Tensor], position: int) -> Tensor | None:
    return tensors[position] if position < len(tensors) else None
