"""What a model's file may ask for. Each is read when it is used, so it can be raised.

docs/limits.md explains them.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager

from opsapi.errors import ArgumentError, OutOfMemoryError

VALUES = 2**31 - 1
"""Values of a computed tensor."""
AXES = 32
"""Axes of a tensor. Operators add axes of their own, and NumPy has 64 at most."""
GROWTH = 4096
"""Values of a computed tensor, for each byte of the files and value of the inputs."""
FREE_VALUES = 2**26
"""Values of a computed tensor or of a table, however small the file and the inputs."""
TENSORS_HELD = 8
"""Tensors of the greatest allowed size whose values may be in memory at once."""
WORK = 2**32
"""Multiply-adds and like steps of a model, however small its file and its inputs."""
LAYERS = 200_000
"""Operators or layers, with those of each call of a function or a subgraph."""
ENTRIES = 1_000_000
"""Tensors, operators, buffers and other tables of a .tflite file."""
NESTING = 16
"""Subgraphs and functions within one another."""
TRIPS = 100_000
"""Trips of a loop: the default of ``max_trips``."""
REBUILT_TRIP = 10
"""How many trips one counts as, in a loop whose shapes depend on data."""
NESTED_TRIPS = 4
"""Trips of a loop and of all loops within it, as a multiple of ``max_trips``."""
OPERATIONS = 500_000
"""Array operations in a function that is compiled."""

_MEETINGS = 256
_TENSORS_OF_A_LAYER = 8


def extent(shape: tuple[int, ...], /) -> int:
    """Count values. An empty axis counts as 1, since the others still cost time."""
    return math.prod(filter(None, shape))


def as_layers(tensors: int, /) -> int:
    """Return how many of `LAYERS` an operator counts as, that takes and gives these."""
    return max(tensors // _TENSORS_OF_A_LAYER, 1)


def check_axes(count: int, /) -> None:
    if count > AXES:
        raise ArgumentError(f"a tensor has {count:,} axes, {over('AXES')}")


def check_table(*shape: int) -> None:
    """Refuse a vast array that is about to be made from a few numbers of a file."""
    if extent(shape) > FREE_VALUES:
        raise ArgumentError(
            f"needs a table of {extent(shape):,} values, {over('FREE_VALUES')}"
        )


def most_values(grown: int, /) -> int:
    """Return the size that a tensor may have, where `GROWTH` allows it ``grown``."""
    return min(max(grown, FREE_VALUES), VALUES)


def check_values(shape: tuple[int, ...], most: int) -> None:
    check_axes(len(shape))
    if (count := extent(shape)) > most:
        excess = over("VALUES") if count > VALUES else over("GROWTH", most)
        raise ArgumentError(f"a tensor of shape {shape} has {count:,} values, {excess}")


def check_sparse(shape: tuple[int, ...], stored: int) -> None:
    """Refuse a sparse tensor whose ``stored`` bytes unfold out of all proportion."""
    check_values(shape, most_values(GROWTH * stored))


def check_work(steps: int, given: int) -> None:
    """Beyond `WORK`, each of the ``given`` values may meet each other many times."""
    if steps > (most := max(WORK, _MEETINGS * given**2)):
        raise ArgumentError(f"it takes {steps:,} steps, {over('WORK', most)}")


def over(name: str, /, most: int | None = None) -> str:
    """Word the end of a refusal, which names the limit."""
    most = globals()[name] if most is None else most
    return f"over the limit of {most:,} (opsapi.limits.{name})"


@contextmanager
def memory_of(name: str, /) -> Iterator[None]:
    """Report an allocation that fails as the error of a model or a workload."""
    try:
        yield
    except MemoryError as error:
        raise OutOfMemoryError.of(name, error) from None
