"""Pairing the tensors of two networks: by name, by structure, and else by value."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from opsapi.analysis.comparison.cones import Cone, Match
from opsapi.analysis.comparison.likeness import Likeness, Likenesses, Misfit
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
        self._likeness = Likenesses(self._values, ours := model.reals())
        self._measured = set(ours)
        self._forms = Forms(*networks)
        for node in networks[0].nodes:
            self._forms.add(node)
        self._by_form = defaultdict(list)
        for x in self._values:
            self._by_form[self._forms.key(x)].append(x)
        self._names = defaultdict(list)
        for name, y in networks[1].labels.items():
            if isinstance(name, str) and name in networks[0].labels:
                self._names[y].append(networks[0].labels[name])
        self.found: dict[Tensor, Match] = {}
        self._taken: set[Tensor] = set()
        for k, y in zip(order, networks[1].inputs, strict=True):
            x = networks[0].inputs[k]
            self._pair(y, Match(x, self._likeness.of(x, y).axes, "position"))

    def add(self, node: Node) -> None:
        self._forms.add(node)
        for y in node.outputs:
            if y in self._measured and y not in self.found:
                self._choose(y, node)

    def join_outputs(self) -> None:
        """Pair the only outputs, however unlike they are."""
        first, second = (network.outputs for network in self._networks)
        if not len(first) == len(second) == 1 or second[0] in self.found:
            return
        if self._likeness.fit(x := first[0], y := second[0]):
            self._pair(y, Match(x, self._likeness.of(x, y).axes, "position"))

    def _choose(self, y: Tensor, node: Node) -> None:
        named, alike = (
            [x for x in xs if self._likeness.fit(x, y)]
            for xs in (self._names[y], self._by_form[self._forms.key(y)])
        )
        both, restates = [x for x in named if x in alike], only_restates(node)
        free = [x for x in alike if restates or x not in self._taken]
        claims = both or [*named, *free]
        if not (both or restates):
            claims = [x for x in claims if not self._contradicted(x, y)]
        if claims:
            near = self._weighed(y, claims)
            x = min(claims, key=lambda x: (near[x].distance, *self._doubts(x, node)))
            self._pair(y, Match(x, near[x].axes, "name" if x in named else "structure"))
        elif partners := self._likeness.partners_of_y(y, _NEAR):
            axes = self._likeness.of(partners[0], y).axes
            self._pair(y, Match(partners[0], axes, "values"))

    def _weighed(self, y: Tensor, claims: Sequence[Tensor]) -> dict[Tensor, Likeness]:
        """Measure claims; if none is near, again without the earlier layers' errors."""
        near = {x: self._likeness.of(x, y) for x in claims}
        if min(near.values()).distance <= _NEAR:
            return near
        try:
            _, changes = Cone(y, self.found).changes(*self._runs)
        except Misfit:
            return near
        alone = self._runs[1].recomputed(y, changes)
        again = Likenesses({x: self._values[x] for x in claims}, {y: alone})
        return near | {x: again.of(x, y) for x in claims if again.fit(x, y)}

    def _pair(self, y: Tensor, match: Match) -> None:
        self.found[y] = match
        self._taken.add(match.tensor)
        self._forms.equate(y, match.tensor)

    def _doubts(self, x: Tensor, node: Node) -> tuple[bool, bool]:
        """Part claims that are equally near: by the operator, and by being free."""
        other_kind = x not in self._nodes or not self._nodes[x].kind.endswith(node.kind)
        return other_kind, x in self._taken

    def _contradicted(self, x: Tensor, y: Tensor) -> bool:
        """Tell whether either of two tensors plainly belongs with a third."""
        likeness = self._likeness
        rivals = [
            (k, y) for k in likeness.partners_of_y(y, _NEAR) if k not in self._taken
        ]
        rivals += [
            (x, k) for k in likeness.partners_of_x(x, _NEAR) if k not in self.found
        ]
        bound = likeness.of(x, y).distance / 10
        return any(likeness.of(*pair).distance < bound for pair in rivals)
