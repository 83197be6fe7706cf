"""Keeping NumPy's work in the processor's cache.

Each step of a formula fills a new array. Large ones are fetched from memory again by
the next step, which takes several times as long as the arithmetic.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Iterator
from functools import partial, wraps
from typing import Any, TypeVar, cast

import numpy as np

from opsapi.arrays.libraries import Array, library

F = TypeVar("F", bound=Callable[..., Array])

PIECE = 2**16
"""So many values of 4 bytes, a few times over, fit in a core's own cache."""
_LEAST_RUN = 1024
"""Bytes. Pieces with shorter runs of memory would be slower than the whole."""


def in_pieces(
    function: Callable[..., Array],
    *arrays: Array,
    whole: Collection[int] = (),
    size: int = PIECE,
) -> Array:
    """Call ``function(*arrays)``: on large NumPy arrays, a piece at a time.

    The arrays broadcast together, and the first is cut into pieces of about ``size``
    values. The function must treat each position alone, except along the axes in
    ``whole``, and its result must have the rank of the first array.
    """
    x = arrays[0]
    if type(x) is not np.ndarray or x.size <= 2 * size or not _follow(x, arrays[1:]):
        return function(*arrays)
    result = None
    for box in _boxes(x, {axis % x.ndim for axis in whole}, size):
        piece = function(*(_part(each, box) for each in arrays))
        if result is None:
            sides = zip(box, x.shape, piece.shape, strict=True)
            shape = [own if cut == slice(None) else n for cut, n, own in sides]
            result = np.empty_like(piece, shape=shape)
        result[box] = piece
    return result


def pointwise(function: F) -> F:
    """Mark a formula of several steps, to run `in_pieces` of its positional arrays."""

    @wraps(function)
    def run(x: Array, /, *others: Array, **options: Any) -> Array:
        return in_pieces(partial(function, **options), x, *others)

    return cast(F, run)


def _follow(x: Array, others: tuple[Array, ...]) -> bool:
    """Tell whether the others are NumPy's too, and have no more axes than ``x``."""
    return library(x, *others) == "numpy" and all(y.ndim <= x.ndim for y in others)


def _boxes(x: Array, whole: set[int], size: int) -> Iterator[tuple[slice, ...]]:
    """Cut the axes that are outermost in memory, until the pieces are small enough."""
    cuts, held = [[slice(None)]] * x.ndim, x.size
    for axis in sorted(range(x.ndim), key=lambda k: -abs(x.strides[k])):
        length, stride = x.shape[axis], abs(x.strides[axis]) or x.itemsize
        step = max(size * length // held, -(-_LEAST_RUN // stride))
        if axis not in whole and step < length:
            cuts[axis] = [slice(k, k + step) for k in range(0, length, step)]
            held = held // length * step
    return itertools.product(*cuts)


def _part(x: Array, box: tuple[slice, ...]) -> Array:
    sides = zip(box[len(box) - x.ndim :], x.shape, strict=True)
    return x[(*(slice(None) if n == 1 else cut for cut, n in sides), ...)]
