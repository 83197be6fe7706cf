"""The one loop that is compiled as a loop."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

from opsapi.arrays.libraries import TRACED, Array, library, module, namespace
from opsapi.errors import ArgumentError

Arrays: TypeAlias = tuple[Array, ...]
Step: TypeAlias = Callable[[Arrays, Arrays], tuple[Sequence[Array], Sequence[Array]]]


def scan(
    step: Step,
    state: Sequence[Array],
    xs: Sequence[Array] = (),
    *,
    length: int | None = None,
) -> tuple[Arrays, Arrays]:
    """Carry a state along the first axis of ``xs``, or through ``length`` steps.

    ``step(state, slices)`` returns the next state, of the same shapes and types, and
    some results. This returns the last state, and each result stacked along a new
    first axis. ``step`` may close over other arrays. Compiled scans do not nest.
    """
    lengths = {x.shape[0] for x in xs} | ({length} if length is not None else set())
    if len(lengths) != 1 or min(lengths) < 1:
        raise ArgumentError(f"scan needs one length, of at least 1, but got {lengths}")
    (count,), xp = lengths, namespace(*state, *xs)
    if library(*state, *xs) == TRACED:
        return module(TRACED)._scan(step, state, xs, count)
    results = []
    for k in range(count):
        state, result = step(tuple(state), tuple(x[k, ...] for x in xs))
        results.append(result)
    return tuple(state), tuple(map(xp.stack, zip(*results, strict=True)))
