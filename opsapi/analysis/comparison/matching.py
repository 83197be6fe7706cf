"""Pairing the tensors of two networks: by name, by structure, and else by value."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from opsapi.analysis.comparison.cones import Cone, Match
from opsapi.analysis.comparison.likeness import Likeness, Misfit, likenesses
from opsapi.analysis.comparison.runs import Run, computed
from opsapi.analysis.comparison.structure import Forms, only_restates
from opsapi.network import Node, Tensor

_NEAR = 0.02
"""The distance below which values alone make a pair: about 14 dB."""


def matches(reference: Run, model: Run, order: Sequence[int]) -> dict[Tensor, Match]:
    """Pair the model's tensors with the reference's. ``order`` pairs the inputs."""
    matcher = _Matcher(reference, model, order)
    for node in model.network.nodes:
        matcher.add(node)
    matcher.join_outputs()
    return matcher.found


class _Matcher:
    """Here ``x`` is a tensor of the reference, and ``y`` one of the model."""

    def __init__(self, reference: Run, model: Run, order: Sequence[int]) -> None:
        self._runs = reference, model
        self._networks = networks = reference.network, model.network
        self._nodes, self._values = computed(networks[0]), reference.reals()
        self._likeness = likenesses(self._values, model.reals())
        self._nearest = {
            y: min(row, key=row.__getitem__) for y, row in self._likeness.items() if row
        }
        self._closest: dict[Tensor, float] = {}
        """The least distance of each ``x`` to any ``y``."""
        for row in self._likeness.values():
            for x, (distance, _) in row.items():
                self._closest[x] = min(distance, self._closest.get(x, distance))
        self._forms = Forms(*networks)
        for node in networks[0].nodes:
            self._forms.add(node)
        self._keys = {x: self._forms.key(x) for x in self._values}
        self._names = defaultdict(list)
        for name, y in networks[1].labels.items():
            if isinstance(name, str) and name in networks[0].labels:
                self._names[y].append(networks[0].labels[name])
        self.found: dict[Tensor, Match] = {}
        self._taken: set[Tensor] = set()
        for k, y in zip(order, networks[1].inputs, strict=True):
            x = networks[0].inputs[k]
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
            if min(row[x].distance for x in claims) > _NEAR:
                row |= self._measured_alone(y, claims)
            x = min(claims, key=lambda x: self._order(x, y, node))
            by = "name" if x in named else "structure"
        elif self._mutual(x := self._nearest[y], y):
            by = "values"
        else:
            return
        self._pair(y, Match(x, row[x].axes, by))

    def _measured_alone(
        self, y: Tensor, claims: Sequence[Tensor]
    ) -> dict[Tensor, Likeness]:
        """Measure again without the errors of earlier layers, which may drown it."""
        try:
            _, changes = Cone(y, self.found).changes(*self._runs)
        except Misfit:
            return {}
        alone = self._runs[1].recomputed(y, changes)
        return likenesses({x: self._values[x] for x in claims}, {y: alone})[y]

    def _pair(self, y: Tensor, match: Match) -> None:
        self.found[y] = match
        self._taken.add(match.tensor)
        self._forms.equate(y, match.tensor)

    def _order(self, x: Tensor, y: Tensor, node: Node) -> tuple[float, bool, bool]:
        other_kind = x not in self._nodes or not self._nodes[x].kind.endswith(node.kind)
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
