"""A run of layers as one plain function of arrays, which is what a backend is given."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from opsapi.arrays import Array
from opsapi.backends.base import Arrays
from opsapi.network.evaluation import stored
from opsapi.network.graph import Layer, Tensor
from opsapi.quant import Function
from opsapi.workloads.selection import Task


class Stretch:
    """The function from ``inputs``, and then the ``constants``, to ``outputs``.

    Nothing is bound or folded before it is called, so a backend that knows its
    ``identity`` from an earlier process pays for neither.
    """

    def __init__(
        self,
        layers: Sequence[Layer],
        inputs: Sequence[Tensor],
        outputs: Sequence[Tensor],
        function_of: Callable[[Layer], Function],
        identity: str | None = None,
    ) -> None:
        self.layers, self.inputs, self.outputs = layers, inputs, outputs
        self.identity, self._function_of = identity, function_of
        used = [*(x for layer in layers for x in layer.operands), *outputs]
        self.constants = [x for x in dict.fromkeys(used) if x.decided]
        self._spent = last_uses([layer.operands for layer in layers], outputs)

    def __call__(self, *arrays: Array) -> Arrays:
        values = dict(zip([*self.inputs, *self.constants], arrays, strict=True))
        for layer, spent in zip(self.layers, self._spent, strict=True):
            results = self._function_of(layer)(*[values[x] for x in layer.operands])
            values.update(zip(layer.outputs, results, strict=True))
            for tensor in spent:
                del values[tensor]
        return tuple(values[y] for y in self.outputs)

    def bound(self) -> Stretch:
        """Bind every layer now, so that one which cannot run is refused at once."""
        for layer in self.layers:
            self._function_of(layer)
        return self

    def task(self) -> Task:
        specs = [x.info.spec for x in (*self.inputs, *self.constants)]
        return self, specs, _Unread(dict(enumerate(self.constants, len(self.inputs))))


class _Unread(Mapping[int, Array]):
    """Constants by position, which are read or folded when they are asked for."""

    def __init__(self, tensors: Mapping[int, Tensor]) -> None:
        self._tensors = tensors

    def __getitem__(self, position: int) -> Array:
        return stored(self._tensors[position])

    def __contains__(self, position: Any) -> bool:
        return position in self._tensors

    def __iter__(self) -> Iterator[int]:
        return iter(self._tensors)

    def __len__(self) -> int:
        return len(self._tensors)


def last_uses(
    reads: Sequence[Sequence[Tensor]], kept: Sequence[Tensor]
) -> list[set[Tensor]]:
    """For each step, give the tensors that it is the last to read."""
    later, spent = set(kept), []
    for operands in reversed(reads):
        spent.append(set(operands) - later)
        later.update(operands)
    return spent[::-1]
