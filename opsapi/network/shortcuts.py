"""Short cuts past a call's checks, for NumPy arrays that are exactly right."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import product, starmap
from typing import Any

import numpy as np

from opsapi.arrays import Array, Spec
from opsapi.arrays.places import overlapping
from opsapi.backends import Runner
from opsapi.backends.base import Arrays, filled
from opsapi.network.shapes import stacked
from opsapi.workloads.execution import Attempt


def are(arrays: Sequence[Any], specs: list[Spec]) -> bool:
    return [type(x) is np.ndarray and (x.shape, x.dtype) for x in arrays] == specs


def offered(out: Any, specs: list[Spec]) -> Arrays | None:
    """Return ``out`` as a tuple, if its arrays can be filled as they are."""
    targets = tuple(out) if type(out) in (list, tuple) else (out,)
    if not (are(targets, specs) and all(y.flags.carray for y in targets)):
        return None
    return None if len(targets) > 1 and overlapping(targets) else targets


def for_values(attempt: Attempt, values: Mapping[int, Array]) -> Attempt:
    """Decline unless the inputs at some positions hold these values."""
    wanted = [(position, x.tobytes()) for position, x in values.items()]

    def checked(inputs: Arrays, out: Any, scratch: Array) -> Arrays | None:
        for k, contents in wanted:
            x = inputs[k] if k < len(inputs) else None
            if type(x) is not np.ndarray or x.tobytes() != contents:
                return None
        return attempt(inputs, out, scratch)

    return checked if wanted else attempt


def with_state(
    attempt: Attempt, gives: list[Spec], initial: Arrays, state: Arrays | None
) -> Attempt:
    """Pass variables last, from ``state``, which moves on, or else from ``initial``."""
    before, spare = state or initial, tuple(map(np.empty_like, state or ()))
    updates = list(zip(state or (), spare, strict=True))

    def carrying(inputs: Arrays, out: Any, scratch: Array) -> Arrays | None:
        if out is None:
            out = tuple([np.empty(*spec) for spec in gives])
        elif type(out) is not tuple:
            out = tuple(out) if type(out) is list else (out,)
        after = spare or tuple(map(np.empty_like, initial))
        if not attempt(inputs + before, out + after, scratch):
            return None
        for held, new in updates:
            held[...] = new
        return out

    return carrying


def for_samples(
    runner: Runner, takes: list[Spec], gives: list[Spec], count: int
) -> Attempt:
    """Run ``count`` stacked samples, each with inputs and outputs of these specs."""
    whole, joined = (
        [Spec(stacked(shape, count), dtype) for shape, dtype in side]
        for side in (takes, gives)
    )

    def apart(arrays: Arrays, specs: list[Spec]) -> Arrays:
        pairs = zip(arrays, specs, strict=True)
        return tuple([x.reshape(count, *spec.shape) for x, spec in pairs])

    def attempt(inputs: Arrays, out: Any, scratch: Array) -> Arrays | None:
        if not are(inputs, whole):
            return None
        if out is None:
            out = tuple([np.empty(*spec) for spec in joined])
        else:
            out = offered(out, joined)
            if not out or any(starmap(np.may_share_memory, product(out, inputs))):
                return None
        offers = apart(out, gives)
        filled(offers, runner.stacked(apart(inputs, takes), count, offers, scratch))
        return out

    return attempt
