"""Turning a recording into plain data: arrays with safe names, and a manifest."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from opsapi.arrays import Array
from opsapi.network.graph import Node, Tensor
from opsapi.network.recording.archive import FORMAT, VERSION, Archive, entry_of
from opsapi.network.recording.layers import inside
from opsapi.network.recording.reading import Rescaling
from opsapi.quant import TensorInfo

if TYPE_CHECKING:
    from opsapi.network.recording.live import Recording

_MOST_LETTERS = 40


def archived(
    recording: Recording, layers: Iterable[str | int] | None, internals: bool
) -> Archive:
    net, gathered = recording.network, _Gathered(recording)
    if layers is None:
        nodes = net.nodes
        for tensor in (*net.inputs, *net.labels.values(), *net.outputs):
            gathered.tensor(tensor)
    else:
        several = isinstance(layers, Iterable) and not isinstance(layers, str)
        keys: Any = layers if several else [layers]
        nodes = list(dict.fromkeys(map(recording.node, keys)))
    described = [gathered.layer(node, internals) for node in nodes]
    manifest = {
        "format": FORMAT,
        "version": VERSION,
        "model": recording.name,
        "backend": recording.backend,
        "arithmetic": str(recording.arithmetic),
        "inputs": [gathered.ids.get(x) for x in net.inputs],
        "outputs": [gathered.ids.get(y) for y in net.outputs],
        "layers": described,
        "arrays": gathered.entries,
    }
    return Archive(manifest, gathered.arrays)


class _Gathered:
    """Arrays by id. An id serves as a file's name and as a C identifier."""

    def __init__(self, recording: Recording) -> None:
        self.recording = recording
        self.ids: dict[Tensor, str] = {}
        self.arrays: dict[str, Array] = {}
        self.entries: dict[str, dict[str, Any]] = {}
        self._keys: dict[Tensor, list[str | int]] = defaultdict(list)
        for key, tensor in recording.network.labels.items():
            self._keys[tensor].append(key)

    def tensor(self, x: Tensor) -> str:
        if x not in self.ids:
            number = f"n{len(self.ids)}" if x.index is None else f"t{x.index}"
            array, info = self.recording.tensor(x), self.recording.info(x)
            self.ids[x] = self._add(
                "_".join([number, *_last_words(x.name or "")]), array, info
            )
            self.entries[self.ids[x]] |= {
                "names": [key for key in self._keys[x] if isinstance(key, str)],
                "indices": [int(k) for k in self._keys[x] if not isinstance(k, str)],
                "constant": x.decided,
            }
        return self.ids[x]

    def layer(self, node: Node, internals: bool) -> dict[str, Any]:
        recording = self.recording
        inputs, outputs = (
            [x and self.tensor(x) for x in xs] for xs in (node.inputs, node.outputs)
        )
        rescalings, clamp = (
            inside(node, recording.arithmetic, recording.tensor)
            if internals
            else ((), None)
        )
        stem = f"layer{node.position}"
        stems = [*(f"{stem}_rescaling{k}" for k in range(len(rescalings) - 1)), stem]
        return {
            "position": node.position,
            "kind": node.kind,
            "name": node.name,
            "inputs": inputs,
            "outputs": outputs,
            "rescalings": list(map(self._rescaling, stems, rescalings)),
            "clamp": clamp and [_finite(end) for end in clamp],
        }

    def _rescaling(self, stem: str, rescaling: Rescaling) -> dict[str, str]:
        return {
            part: self._add(
                f"{stem}_{part}", array, TensorInfo(array.shape, array.dtype)
            )
            for part, array in rescaling._asdict().items()
            if array is not None
        }

    def _add(self, name: str, array: Array, info: TensorInfo) -> str:
        name = name.lower()  # Some file systems know no case.
        while name in self.arrays:
            name += "_"
        self.arrays[name], self.entries[name] = array, entry_of(info)
        return name


def _last_words(name: str) -> list[str]:
    """Split the end of a name, which says the most, into letters and digits."""
    words = re.findall("[A-Za-z0-9]+", name[-_MOST_LETTERS:])
    return words[1:] or words if len(name) > _MOST_LETTERS else words


def _finite(end: Any) -> Any:
    """JSON has no infinity, so a side that is not limited is null."""
    return None if end in (float("inf"), float("-inf")) else end
