"""Operators that put in values of their own: borders, constants and sizes."""

from __future__ import annotations

from collections.abc import Sequence, Sized
from numbers import Real
from typing import Any, Literal, TypeAlias

import numpy as np

from opsapi import arrays
from opsapi.arrays import INT32, Array, Resident, checks, dtype_of, filled, namespace
from opsapi.errors import ArgumentError, ArgumentTypeError
from opsapi.ops.common import operator
from opsapi.ops.slicing import span
from opsapi.quant.coding import stored

__all__ = ["fill", "pad", "rank", "shape"]

Padding: TypeAlias = tuple[tuple[int, int], ...]
PadMode: TypeAlias = Literal["constant", "reflect", "symmetric"]


@operator
def pad(
    x: Array,
    /,
    *,
    padding: Sequence[Sequence[int]],
    mode: PadMode = "constant",
    fill: float = 0,
) -> Array:
    """Add values around ``x``: a ``(before, after)`` count for each axis, in order.

    ``"constant"`` adds ``fill``. Before ``a b c``, ``"reflect"`` adds ``c b`` and
    ``"symmetric"`` adds ``c b a``, or as many of the nearest as are asked for.
    """
    xp, sizes = namespace(x), tuple(x.shape)
    check_mode(mode, fill)
    wanted = f"{x.ndim} (before, after) pairs, one for each axis of shape {sizes},"
    widths = checked_pairs("padding", padding, x.ndim, wanted=wanted)
    if mode == "constant":
        return arrays.pad(x, widths=widths, fill=held(fill, x))
    edge = int(mode == "reflect")
    for axis, (n, (before, after)) in enumerate(zip(sizes, widths, strict=True)):
        if max(before, after) > max(n - edge, 0):
            raise ArgumentError(
                f"{mode!r} can add at most {max(n - edge, 0)} to each end of axis "
                f"{axis} of shape {sizes}, but got {(before, after)}"
            )
        if before or after:
            front = span(x, axis, range(edge, edge + before)[::-1])
            back = span(x, axis, range(n - edge - after, n - edge)[::-1])
            x = xp.concat([front, x, back], axis=axis)
    return x


@operator
def fill(shape: Sequence[int], value: float, /, *, like: Array) -> Array:
    """Make an array of one value, with the library, device and type of ``like``."""
    sizes = checks.integers("shape", shape, least=0)
    return filled(sizes, held(value, like), like=like)


@operator
def shape(x: Array, /) -> Array:
    """Return the length of each axis, as an int32 vector beside ``x``."""
    if max(x.shape, default=0) >= 2**31:
        raise ArgumentError(f"int32 cannot hold the shape {tuple(x.shape)}")
    return Resident(np.asarray(x.shape, INT32)).beside(x)


@operator
def rank(x: Array, /) -> Array:
    """Return the number of axes, as an int32 array of no axes beside ``x``."""
    return Resident(np.asarray(x.ndim, INT32)).beside(x)


def number(name: str, value: Any) -> float:
    """Return a Python number. An integer stays one, and so keeps all of its bits."""
    value = value.item() if isinstance(value, np.generic) else value
    if not isinstance(value, Real):
        raise ArgumentTypeError(f"{name} must be a number but got {value!r}")
    return value if isinstance(value, int) else float(value)


def held(value: float, x: Array) -> float:
    """Return a number as the type of ``x`` holds it, so that no library rounds it."""
    return stored(number("fill", value), dtype_of(x)).item()


def check_mode(mode: PadMode, value: float) -> None:
    checks.choice("mode", mode, ("constant", "reflect", "symmetric"))
    if mode != "constant" and value != 0:
        raise ArgumentError(f"{mode!r} has no use for {value}; that needs 'constant'")


def checked_pairs(
    name: str, pairs: Any, count: int | None = None, *, wanted: str | None = None
) -> Padding:
    """Return ``(before, after)`` counts. ``wanted`` tells an error what would work."""
    wanted = wanted or "(before, after) pairs, one for each axis,"
    listed = pairs.tolist() if isinstance(pairs, np.ndarray) else pairs
    if not (
        isinstance(listed, Sequence)
        and count in (None, len(listed))
        and all(isinstance(p, Sized) and len(p) == 2 for p in listed)
    ):
        raise ArgumentError(f"{name} must be {wanted} but got {listed!r}")
    checked = (checks.integers("a (before, after) pair", p, least=0) for p in listed)
    return tuple((before, after) for before, after in checked)
