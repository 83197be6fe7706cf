"""Checks of the arguments that many operators share."""

from __future__ import annotations

import math
import operator
from collections.abc import Collection, Sequence
from itertools import zip_longest
from numbers import Real
from typing import Any

import numpy as np

from opsapi.arrays.dtypes import Shape
from opsapi.errors import ArgumentError, ArgumentTypeError


def integer(name: str, value: Any, *, least: int | None = None) -> int:
    if type(value) is not int and (
        isinstance(value, bool) or not hasattr(value, "__index__") or np.ndim(value)
    ):
        raise ArgumentTypeError(f"{name} must be an integer but got {value!r}")
    if least is not None and value < least:
        raise ArgumentError(f"{name} must be at least {least} but got {value}")
    return operator.index(value)


def sequence(name: str, values: Any, of: str) -> tuple[Any, ...]:
    if isinstance(values, tuple):
        return values
    if isinstance(values, np.ndarray) and values.ndim:
        return tuple(values.tolist())
    if isinstance(values, str) or not isinstance(values, Sequence):
        raise ArgumentTypeError(f"{name} must be a sequence of {of} but got {values!r}")
    return tuple(values)


def integers(name: str, values: Any, *, least: int | None = None) -> tuple[int, ...]:
    items = sequence(name, values, "integers")
    return tuple(integer(f"each of {name}", item, least=least) for item in items)


def finite(name: str, value: float, *, least: float = -math.inf) -> float:
    number = isinstance(value, Real) and not isinstance(value, bool)
    if not (number and math.isfinite(value) and value >= least):
        bound = f", at least {least}," if least > -math.inf else ""
        raise ArgumentError(f"{name} must be a finite number{bound} but got {value!r}")
    return float(value)


def flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool):
        raise ArgumentError(f"{name} must be True or False but got {value!r}")
    return bool(value)


def text(name: str, value: Any) -> str:
    if not isinstance(value, str):
        raise ArgumentTypeError(f"{name} must be a string but got {value!r}")
    return value


def choice(name: str, value: Any, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ArgumentError(
            f"{name} must be one of {', '.join(map(repr, choices))} but got {value!r}"
        )


def axis(value: Any, rank: int) -> int:
    """Return an axis counted from the front; a negative one counts from the end."""
    position = integer("axis", value)
    if not -rank <= position < rank:
        valid = f"axes {-rank} to {rank - 1}" if rank else "no axes"
        raise ArgumentError(f"got axis {position}, but rank {rank} has {valid}")
    return position % rank


def axes(values: Any, rank: int) -> tuple[int, ...]:
    """Return distinct axes, given one, several, or None for all."""
    if values is None:
        return tuple(range(rank))
    several = isinstance(values, tuple | list) or np.ndim(values)
    listed = values if several else (values,)
    positions = tuple(axis(value, rank) for value in listed)
    if len(set(positions)) < len(positions):
        raise ArgumentError(f"axes {tuple(listed)} repeat an axis; name each once")
    return positions


def broadcast(*shapes: Shape) -> Shape:
    columns = zip_longest(*map(reversed, shapes), fillvalue=1)
    sizes = [set(column) - {1} or {1} for column in columns]
    if any(len(found) > 1 for found in sizes):
        raise ArgumentError(
            f"shapes {' and '.join(map(str, shapes))} do not broadcast: aligned at "
            "the last axis, sizes must be equal or 1"
        )
    return tuple(int(size) for (size,) in reversed(sizes))


def broadcasts_to(name: str, shape: Shape, target: Shape) -> None:
    pairs = zip(reversed(shape), reversed(target), strict=False)
    if len(shape) > len(target) or any(n not in (1, m) for n, m in pairs):
        raise ArgumentError(f"{name} must broadcast to shape {target} but got {shape}")


def fits(dims: Sequence[int | None], shape: Sequence[int]) -> bool:
    """Tell whether a shape has each of the lengths in ``dims`` that are not None."""
    pairs = zip(dims, shape, strict=False)
    return len(shape) == len(dims) and all(n in (None, m) for n, m in pairs)
