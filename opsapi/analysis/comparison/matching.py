"""Pairing the tensors of two networks: by name, by structure, and else by value."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from opsapi.analysis.comparison.likeness import likenesses
from opsapi.analysis.comparison.structure import Forms, only_restates
from opsapi.arrays import Array
from opsapi.network import Network, Node, Tensor

_NEAR = 0.02
"""The distance below which values alone make a pair: about 14 dB."""


class Match(NamedTuple):
    tensor: Tensor
    """The first network's."""
    axes: tuple[int, ...]
    by: str


def computed(network: Network) -> dict[Tensor, Node]:
    """Return the results of nodes that depend on the inputs, and the node of each."""
    found: dict[Tensor, Node] = {}
    for node in network.nodes:
        for y in node.outputs:
            if not y.decided and y not in network.inputs:
                found.setdefault(y, node)
    return found


def matches(
    networks: tuple[Network, Network],
    values: Sequence[Mapping[Tensor, Array]],
    inputs: Sequence[tuple[Tensor, Tensor]],
) -> dict[Tensor, Match]:
    """Pair the second network's tensors with the first's, going on from ``inputs``.

    ``values`` has the real values of each network's inputs and `computed` tensors.
    """
    matcher, second = _Matcher(networks, values, inputs), networks[1]
    for node in second.nodes:
        matcher.add(node)
    matcher.join_outputs()
    return matcher.found


class _Matcher:
    def __init__(
        self,
        networks: tuple[Network, Network],
        values: Sequence[Mapping[Tensor, Array]],
        inputs: Sequence[tuple[Tensor, Tensor]],
    ) -> None:
        self._networks, self._nodes = networks, computed(networks[0])
        self._likeness = likenesses(*values)
        self._nearest = {
            y: min(row, key=row.__getitem__) for y, row in self._likeness.items() if row
        }
        self._closest: dict[Tensor, float] = {}
        """Each of the first network's tensors' least distance to the second's."""
        for row in self._likeness.values():
            for x, (distance, _) in row.items():
                self._closest[x] = min(distance, self._closest.get(x, distance))
        self._forms = Forms(*networks)
        for node in networks[0].nodes:
            self._forms.add(node)
        self._keys = {x: self._forms.key(x) for x in values[0]}
        self._names = defaultdict(list)
        for name, y in networks[1].labels.items():
            if isinstance(name, str) and name in networks[0].labels:
                self._names[y].append(networks[0].labels[name])
        self.found: dict[Tensor, Match] = {}
        self._taken: set[Tensor] = set()
        for x, y in inputs:
            self._pair(y, Match(x, self._likeness[y][x].axes, "position"))

    def add(self, node: Node) -> None:
        self._forms.add(node)
        for y in node.outputs:
            if self._likeness.get(y) and y not in self.found:
                self._choose(y, node)

    def join_outputs(self) -> None:
        """Pair the only outputs, however unlike they are."""
        first, second = (network.outputs for network in self._networks)
        if not len(first) == len(second) == 1 or second[0] in self.found:
            return
        if likeness := self._likeness.get(second[0], {}).get(first[0]):
            self._pair(second[0], Match(first[0], likeness.axes, "position"))

    def _choose(self, y: Tensor, node: Node) -> None:
        row, key, restates = self._likeness[y], self._forms.key(y), only_restates(node)
        named = [x for x in self._names[y] if x in row]
        alike = [x for x in row if self._keys[x] == key]
        both = [x for x in named if x in alike]
        free = [x for x in alike if restates or x not in self._taken]
        claims = both or [*named, *free]
        if not (both or restates):
            claims = [x for x in claims if not self._contradicted(x, y)]
        if claims:
            x = min(claims, key=lambda x: self._order(x, y, node))
            by = "name" if x in named else "structure"
        elif self._mutual(x := self._nearest[y], y):
            by = "values"
        else:
            return
        self._pair(y, Match(x, row[x].axes, by))

    def _pair(self, y: Tensor, match: Match) -> None:
        self.found[y] = match
        self._taken.add(match.tensor)
        self._forms.equate(y, match.tensor)

    def _order(self, x: Tensor, y: Tensor, node: Node) -> tuple[float, bool, bool]:
        other_kind = x not in self._nodes or self._nodes[x].kind != node.kind
        return self._likeness[y][x].distance, other_kind, x in self._taken

    def _mutual(self, x: Tensor, y: Tensor) -> bool:
        """Tell whether two tensors are near, and each is the other's nearest."""
        row = self._likeness[y]
        least = min(self._closest[x], row[self._nearest[y]].distance)
        return row[x].distance <= min(least, _NEAR)

    def _contradicted(self, x: Tensor, y: Tensor) -> bool:
        """Tell whether either of two tensors plainly belongs with a third."""
        bound = self._likeness[y][x].distance / 10
        rivals = [(other, y) for other in self._likeness[y] if other not in self._taken]
        rivals += [
            (x, other)
            for other, row in self._likeness.items()
            if x in row and other not in self.found
        ]
        return any(
            self._likeness[b][a].distance < bound and self._mutual(a, b)
            for a, b in rivals
        )
