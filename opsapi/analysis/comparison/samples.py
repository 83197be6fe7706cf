"""The same samples for two models, each in its own types, layouts and order."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from opsapi.arrays import Array
from opsapi.arrays.places import on_host
from opsapi.data.inputs import keys_for
from opsapi.data.slots import Slot, input_order, sample_count, slots_of
from opsapi.errors import ArgumentError, ArgumentTypeError
from opsapi.network import Model
from opsapi.network.rows import runs_as_samples


class Samples:
    """Yields the inputs of the reference and those of the model, for each recording."""

    def __init__(self, reference: Model, model: Model, inputs: Sequence[Any]) -> None:
        self._models = reference, model
        self._slots = theirs, ours = slots_of(reference), slots_of(model)
        if len(theirs) != len(ours):
            raise ArgumentError(
                f"{reference.name} has {len(theirs)} input(s) but {model.name} has "
                f"{len(ours)}"
            )
        self.order = input_order(theirs, ours)
        """For each of the model's inputs, the position of the reference's."""
        back = [self.order.index(k) for k in range(len(ours))]
        arrays = _listed(inputs, theirs)
        try:
            self._arrays = _both(arrays, theirs, ours, self.order)
        except (ArgumentError, ArgumentTypeError) as error:
            try:
                self._arrays = _both(arrays, ours, theirs, back)[::-1]
            except (ArgumentError, ArgumentTypeError):
                raise error from None
        self.count = sample_count(theirs, self._arrays[0])

    def __iter__(self) -> Iterator[list[Sequence[Array]]]:
        sides = list(zip(self._models, self._slots, self._arrays, strict=True))
        if not any(_one_by_one(*side) for side in sides):
            yield list(self._arrays)
            return
        pairs = [list(zip(slots, arrays, strict=True)) for _, slots, arrays in sides]
        counts = {len(x) for slot, x in pairs[0] if slot.stacks}
        if len(counts) != 1 or 0 in counts:
            raise ArgumentError("each input needs the same number of samples, not 0")
        for k in range(counts.pop()):
            yield [[x[k : k + 1] if s.stacks else x for s, x in side] for side in pairs]


def _one_by_one(model: Model, slots: Sequence[Slot], arrays: Sequence[Array]) -> bool:
    """Tell whether to record samples singly. An open first axis may be time instead."""
    if all(slot.stacks and len(slot.shape) > 3 for slot in slots):
        return bool(slots)
    return runs_as_samples(model, *arrays)


def _listed(inputs: Sequence[Any], slots: Sequence[Slot]) -> list[Array]:
    """Take the inputs as arguments, in one list, or in a dict by name."""
    if len(inputs) == 1 and isinstance(named := inputs[0], Mapping):
        inputs = [named[key] for key in keys_for("the dict", [*named], slots)]
    if len(inputs) == 1 and isinstance(inputs[0], list | tuple):
        inputs = inputs[0] if len(inputs[0]) == len(slots) else inputs
    if len(inputs) != len(slots):
        raise ArgumentTypeError(
            f"compare needs an array for each of {len(slots)} input(s) but got "
            f"{len(inputs)}"
        )
    return list(map(on_host, inputs))


def _both(
    arrays: Sequence[Array],
    slots: Sequence[Slot],
    others: Sequence[Slot],
    order: Sequence[int],
) -> tuple[list[Array], list[Array]]:
    given = [s.typed(s.shaped(x)) for s, x in zip(slots, arrays, strict=True)]
    pairs = zip(others, order, strict=True)
    return given, [other.translated(given[k], slots[k]) for other, k in pairs]
