"""The words by which a dump may name a tensor."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Sequence

from opsapi.network import Network, Tensor

ADVICE = (
    "label it 'tensor N' (its index in the file), 'layer N', 'input', 'output', or "
    "with the tensor's name"
)

_NUMBERED = re.compile(
    r"(?:(tensor|t|layer|op|operator|node|input|output)_?)?(\d{1,9})(?:_(\w+))?"
)
_EXPORTED = re.compile(r"(?:\w+?_)??([tn])(\d{1,9})(?:_(\w+))?")
_ENDS = re.compile(r"(input|output|scores)s?(?:_(?:data|tensor|values))?")
_FILLERS = {None, "output", "out", "data", "values"}


class Labels:
    """Finds a network's tensors."""

    def __init__(self, network: Network) -> None:
        self._network = network
        self._nodes = {node.position: node for node in network.nodes}
        self._by_words: dict[str, set[Tensor]] = defaultdict(set)
        for name, tensor in network.labels.items():
            if isinstance(name, str):
                self._by_words[_words(name)].add(tensor)

    def find(self, label: str | int) -> Tensor | None:
        """Return the tensor of this name or index, or that these words stand for."""
        if label in self._network.labels or not isinstance(label, str):
            return self._network.labels.get(label)
        words = _words(label)
        named = _only(self._by_words.get(words, ()))
        # Keras names its inputs input_1 and so on, whatever their position.
        if named and words.startswith(("input", "output")):
            return named
        return (
            self._numbered(words) or named or self._end(words) or self._exported(words)
        )

    def in_text(self, label: str) -> bool:
        """Tell whether this labels a tensor in a text, where a number is a value."""
        plain = re.fullmatch(r"[A-Za-z_][^,;:=([]*", label)
        return label in self._network.labels or bool(plain and self.find(label))

    def _end(self, words: str) -> Tensor | None:
        end, network = _ENDS.fullmatch(words), self._network
        return end and _only(network.inputs if end[1] == "input" else network.outputs)

    def _numbered(self, words: str) -> Tensor | None:
        if not (numbered := _NUMBERED.fullmatch(words)):
            return None
        kind, number, rest = numbered[1], int(numbered[2]), numbered[3]
        network = self._network
        if kind in ("input", "output"):
            tensor = _at(network.inputs if kind == "input" else network.outputs, number)
        elif kind in ("tensor", "t", None):
            tensor = network.labels.get(number) or network.labels.get(str(number))
        elif node := self._nodes.get(number):
            tensor = _at(node.outputs, 0)
            rest = None if rest == _words(node.kind) else rest
        else:
            return None
        name = _words(tensor.name or "") if tensor else ""
        return tensor if rest in _FILLERS or name.startswith(rest) else None

    def _exported(self, words: str) -> Tensor | None:
        """Read what a recording calls a tensor: a number, and the end of its name."""
        if not (exported := _EXPORTED.fullmatch(words)):
            return None
        letter, number, end = exported.groups(default="")
        if letter == "n":  # The file gives it no index.
            endings = (v for k, v in self._by_words.items() if end and k.endswith(end))
            return _only(self._by_words.get(end) or set().union(*endings))
        tensor = self._network.labels.get(int(number))
        return tensor if tensor and _words(tensor.name or "").endswith(end) else None


def is_generic(label: str) -> bool:
    """Tell whether this just says "input" or "output", which any layer has too."""
    return bool(_ENDS.fullmatch(_words(label)))


def _only(tensors: Collection[Tensor]) -> Tensor | None:
    return next(iter(tensors)) if len(tensors) == 1 else None


def _words(name: str) -> str:
    """Spell a name as it would stand in a file's name or in C."""
    return re.sub(r"[^a-z\d]+", "_", name.lower()).strip("_")


def _at(tensors: Sequence[Tensor], position: int) -> Tensor | None:
    return tensors[position] if position < len(tensors) else None


def title(tensor: Tensor) -> str:
    """Name a tensor in a message."""
    if tensor.index is not None:
        return f"tensor {tensor.index}"
    return "the tensor" if tensor.name is None else f"tensor {tensor.name!r}"
