"""Holding the network of a file to `limits`, as it is built."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from opsapi import limits
from opsapi.errors import ArgumentError, ModelError, TooLargeError
from opsapi.network.evaluation import stored
from opsapi.network.graph import Layer, Tensor
from opsapi.network.stretches import last_uses

_STEPS_OF_A_VALUE = 8
"""Writing a value takes about as long as this many multiply-adds."""
_FREE_COPIES = 16
"""Weights may be copied so many times over, however large they are."""


class Budget:
    """What may be built from ``stored`` bytes of files and ``fed`` values of inputs.

    A network that is ``running`` computes each layer at once, and keeps its results.
    """

    def __init__(self, stored: int, fed: int, *, running: bool = False) -> None:
        self._stored, self._fed, self._running = stored, fed, running
        self._layers = self._held = self.steps = 0
        self._most = limits.most_values(limits.GROWTH * (stored + fed))
        # Constants are folded at load, when the inputs' sizes are only the file's word.
        self._most_folded = limits.most_values(max(limits.GROWTH * stored, fed))

    def for_a_run(self) -> Budget:
        return Budget(self._stored, self._fed, running=True)

    def spend(self, layer: Layer) -> None:
        """Count a layer, or refuse it."""
        for x in layer.operands:
            limits.check_axes(len(x.shape) if x.shaped else 0)
        for y in layer.outputs:
            most = self._most_folded if y.decided and not self._running else self._most
            limits.check_values(y.shape if y.shaped else (), most)
        self.work(_work(layer))
        if self._running:
            self._held += _values(layer.outputs)
            self._check_held(self._held)
        else:
            self.count(limits.as_layers(len(layer.inputs) + len(layer.outputs)))
            for y in layer.outputs:  # Folding keeps all that leads to a constant.
                if y.decided:
                    self.hold(y)

    def count(self, layers: int) -> None:
        """Count layers, or refuse them. Those of a run are held to `TRIPS` instead."""
        self._layers += 0 if self._running else layers
        if self._layers > limits.LAYERS:
            raise ArgumentError(f"the model's layers are {limits.over('LAYERS')}")

    def work(self, steps: int) -> None:
        """Count multiply-adds and like steps, or refuse them."""
        self.steps += steps
        self.check_work(self.steps)

    def check_work(self, steps: int) -> None:
        limits.check_work(steps, self._stored + self._fed)

    def check_stacks(self, rows: Sequence[Tensor], trips: int) -> None:
        """Refuse to keep a loop's ``rows`` for so many trips."""
        for row in rows:
            limits.check_values((trips, *row.shape), self._most)
        self._check_held(trips * _values(rows))

    def hold(self, constant: Tensor) -> None:
        """Count a constant that is too large to have been stored: a table, or zeros."""
        if (count := _values([constant])) > 8 * self._stored:
            self._held += count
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


def check_copies(layers: Sequence[Layer]) -> None:
    """Decline to compile layers that share weights, if each one's copy is too much."""
    products = (x for x in layers if hasattr(x.descriptor, "multiply_adds"))
    uses = [x for layer in products for x in layer.operands if x.decided]
    if (count := _values(uses)) <= (most := limits.TENSORS_HELD * limits.FREE_VALUES):
        return
    arrays = {w.ctypes.data: w for w in map(stored, dict.fromkeys(uses))}
    if count > _FREE_COPIES * sum(w.size for w in arrays.values()):
        raise TooLargeError(
            f"its layers would keep {count:,} values in copies of shared weights, "
            + limits.over("TENSORS_HELD", most)
        )


def _values(tensors: Iterable[Tensor]) -> int:
    return sum(limits.extent(x.shape) for x in tensors if x.shaped)


def _work(layer: Layer) -> int:
    descriptor, written = layer.descriptor, _STEPS_OF_A_VALUE * _values(layer.outputs)
    count = getattr(descriptor, "steps", getattr(descriptor, "multiply_adds", None))
    return written + (count(*(x and x.info for x in layer.inputs)) if count else 0)
