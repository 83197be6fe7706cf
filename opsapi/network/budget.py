"""Holding the network of a file to `limits`, as it is built."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from opsapi import limits
from opsapi.errors import ArgumentError, ModelError
from opsapi.network.graph import Layer, Tensor
from opsapi.network.stretches import last_uses


class Budget:
    """What may be built from ``given`` bytes of files and values of inputs."""

    def __init__(self, given: int) -> None:
        self.given, self._layers, self._held = given, 0, 0
        grown = max(limits.FREE_VALUES, limits.GROWTH * given)
        self._limit = "GROWTH" if grown < limits.VALUES else "VALUES"
        self._most = min(grown, limits.VALUES)

    def spend(self, outputs: Sequence[Tensor], *, running: bool) -> None:
        """Count a layer. In a network that is ``running``, all results are held."""
        self._layers += not running
        if self._layers > limits.LAYERS:
            raise ArgumentError(f"the model's layers are {limits.over('LAYERS')}")
        for y in outputs:
            if (count := _values([y])) > self._most:
                raise ArgumentError(
                    f"{y.info.spec} has {count:,} values, "
                    f"{limits.over(self._limit, self._most)}"
                )
        self._held += running and _values(outputs)
        self._check_held(self._held)

    def check_peak(self, layers: Sequence[Layer], outputs: Sequence[Tensor]) -> None:
        """Refuse layers that need too many results at once."""
        uses = [(*layer.operands, *layer.outputs) for layer in layers]
        made, live = {y for layer in layers for y in layer.outputs}, 0
        for layer, spent in zip(layers, last_uses(uses, outputs), strict=True):
            live += _values(layer.outputs)
            self._check_held(live)
            live -= _values(spent & made)

    def _check_held(self, count: int) -> None:
        if count > (most := limits.TENSORS_HELD * self._most):
            excess = limits.over("TENSORS_HELD", most)
            raise ModelError(f"it holds {count:,} values at once, {excess}")


def _values(tensors: Iterable[Tensor]) -> int:
    return sum(limits.extent(x.shape) for x in tensors if x.shaped)
