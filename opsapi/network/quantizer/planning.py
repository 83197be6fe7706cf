"""Deciding which layers become integer, and which tensors share a scale."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import NamedTuple

from opsapi.arrays import DType, is_float
from opsapi.network.builder import Network
from opsapi.network.graph import Layer, Tensor
from opsapi.network.quantizer.affine import real_values
from opsapi.network.quantizer.calibration import Observer, Range
from opsapi.network.quantizer.specification import (
    Role,
    is_steep,
    name_of,
    only_selects,
    role_of,
)

# Past these a tensor holds a stand-in for infinity, as an attention mask does.
_HUGE, _HUGE_LOGIT = 1e30, 4096
_MOVING = (Role.KEEPS, Role.JOINS)
_SATURATING = ("maximum", "minimum")
"""A huge constant does these no harm: it saturates, and still limits nothing."""
_RANKING = ("Softmax", "LogSoftmax", "ArgMinMax")


class Settings(NamedTuple):
    dtype: DType
    """That of the activations."""
    percentile: float
    per_channel: bool


class Plan:
    """The ``roles`` of the layers that become integer, and each tensor's range."""

    def __init__(
        self,
        net: Network,
        seen: Mapping[Tensor, Observer],
        kept: Collection[str],
        settings: Settings,
    ) -> None:
        self._net, self.seen, self.settings = net, seen, settings
        self._ends = {*net.outputs, *net.state.values()}
        self.users: dict[Tensor, list[Layer]] = defaultdict(list)
        for layer in net.layers:
            for x in dict.fromkeys(layer.operands):
                self.users[x].append(layer)
        chosen = (layer for layer in net.layers if layer.name not in kept)
        found = {layer: role_of(layer, settings.dtype) for layer in chosen}
        self.roles = {
            it: role for it, role in found.items() if role and self._bounded(it)
        }
        self._leave_approaches_in_float()
        self._leave_needless_moves_in_float()
        self._owners: dict[Tensor, Tensor] = {}
        self._unclipped = set(self._ends)
        self._share_scales()

    def range_of(self, x: Tensor) -> Range:
        """Return the range that the codes of a tensor should span."""
        x = self._owners.get(x, x)
        if x.decided:
            return Range.of(real_values(x))
        if x in self._unclipped:
            return self.seen[x].range
        return self.seen[x].within(self.settings.percentile)

    def is_bounded(self, x: Tensor) -> bool:
        size = Range.of(real_values(x)).size if x.decided else self.seen[x].range.size
        logits = any(name_of(it.descriptor) == "Softmax" for it in self.users[x])
        return size < (_HUGE_LOGIT if logits else _HUGE)

    def _bounded(self, layer: Layer) -> bool:
        tensors = [t for t in (*layer.operands, *layer.outputs) if is_float(t.dtype)]
        if name_of(layer.descriptor) in _SATURATING:
            tensors = [t for t in tensors if not t.decided]
        return all(map(self.is_bounded, tensors))

    def _feeds_only(self, layer: Layer, users: Collection[Layer]) -> bool:
        return all(
            y not in self._ends and all(user in users for user in self.users[y])
            for y in layer.outputs
        )

    def _leave_approaches_in_float(self) -> None:
        """Leave the light layers that lead only into steep ones, such as a root.

        Codes would lose the small variances, or the exact positions, that matter there.
        """
        steep = {layer for layer in self._net.layers if is_steep(layer.descriptor)}
        for layer in reversed(self._net.layers):
            light = self.roles.get(layer) in (Role.COMPUTES, *_MOVING)
            if light and self._feeds_only(layer, steep):
                steep.add(layer)
                del self.roles[layer]

    def _leave_needless_moves_in_float(self) -> None:
        """Round no values merely to move them, next to a layer that is float."""
        floats = {layer for layer in self._net.layers if layer not in self.roles}
        for layer in self._net.layers:
            sources = [self._net.producers.get(x) for x in self._data(layer)]
            if (
                self.roles.get(layer) in _MOVING
                and sources
                and floats.issuperset(sources)
            ):
                floats.add(layer)
        for layer in reversed(self._net.layers):
            if self.roles.get(layer) in _MOVING and self._feeds_only(layer, floats):
                floats.add(layer)
        self.roles = {it: role for it, role in self.roles.items() if it not in floats}

    def _data(self, layer: Layer) -> list[Tensor]:
        return [
            x
            for x in layer.operands
            if not x.decided and x.shaped and is_float(x.dtype)
        ]

    def _share_scales(self) -> None:
        """Make what only goes on into a join in that join's scale, rounding it once.

        Results are not clipped to a percentile, and nor are a softmax's inputs.
        """
        for layer in reversed(self._net.layers):
            role, y = self.roles.get(layer), layer.outputs[0]
            moves = role in _MOVING and only_selects(layer.descriptor)
            last = moves and self._unclipped.intersection(layer.outputs)
            if last or name_of(layer.descriptor) in _RANKING:
                self._unclipped.update(layer.operands)
            if (
                moves
                and len(layer.outputs) == 1
                and (role is Role.JOINS or y in self._owners)
            ):
                for x in self._data(layer):
                    if self.users[x] == [layer] and x not in self._ends:
                        self._owners[x] = self._owners.get(y, y)
