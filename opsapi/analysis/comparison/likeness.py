"""How near the values of two runs' tensors are, whatever the order of their axes."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import permutations
from typing import NamedTuple

import numpy as np

from opsapi.arrays import Array, Shape
from opsapi.network import Tensor

_SAMPLE = 2048
_LEAST = 8
"""Fewer values than this are alike by chance."""
_MOST_PERMUTED = 5


class Likeness(NamedTuple):
    distance: float
    """The squared difference over the sum of the variances: about 1 if unrelated."""
    axes: tuple[int, ...]
    """The order that lines the first one's axes up, without those of length 1."""


class Misfit(Exception):
    """Two arrays whose shapes depend on data have come out in different shapes."""


def squeezed(shape: Shape) -> Shape:
    return tuple(size for size in shape if size != 1)


def arranged(x: Array, axes: Sequence[int], shape: Shape) -> Array:
    """Lay the first run's array out as the second's."""
    if sorted(squeezed(x.shape)) != sorted(squeezed(shape)):
        raise Misfit
    in_order = list(axes) == sorted(axes)
    return (x if in_order else x.squeeze().transpose(axes)).reshape(shape)


def restored(y: Array, axes: Sequence[int], shape: Shape) -> Array:
    """Undo `arranged`."""
    return arranged(y, np.argsort(axes).tolist(), shape)


def likenesses(
    first: Mapping[Tensor, Array], second: Mapping[Tensor, Array]
) -> dict[Tensor, dict[Tensor, Likeness]]:
    """For each of the second's real values, measure the first's that fit its shape."""
    by_shape = defaultdict(list)
    found: dict[Tensor, dict[Tensor, Likeness]] = {tensor: {} for tensor in second}
    for tensor, y in second.items():
        by_shape[squeezed(y.shape)].append(tensor)
    for shape, tensors in by_shape.items():
        views = [
            (t, axes) for t, x in first.items() for axes in _orders(x.shape, shape)
        ]
        if not views:
            continue
        picks = _picks(shape)
        distances = _distances(
            np.array([second[t].squeeze()[picks].ravel() for t in tensors]),
            np.array(
                [first[t].squeeze().transpose(a)[picks].ravel() for t, a in views]
            ),
        )
        for tensor, row in zip(tensors, distances.tolist(), strict=True):
            for (other, axes), distance in zip(views, row, strict=True):
                # The likelier order comes first, and yields only to a far better one.
                known = found[tensor].get(other)
                if known is None or distance < known.distance / 2:
                    found[tensor][other] = Likeness(distance, axes)
    return found


def _orders(source: Shape, target: Shape) -> Iterator[tuple[int, ...]]:
    source = squeezed(source)
    if sorted(source) != sorted(target):
        return
    axes = tuple(range(len(source)))
    usual = [axes, (*axes[1:], *axes[:1]), (*axes[-1:], *axes[:-1])]
    others = permutations(axes) if len(axes) <= _MOST_PERMUTED else ()
    for order in dict.fromkeys([*usual, *others]):
        if tuple(source[axis] for axis in order) == target:
            yield order


def _picks(shape: Shape) -> tuple[Array, ...]:
    size = math.prod(shape)
    if size <= _SAMPLE:
        return (...,)
    return np.unravel_index(
        np.random.default_rng(0).integers(size, size=_SAMPLE), shape
    )


def _distances(rows: Array, columns: Array) -> Array:
    if rows.shape[1] < _LEAST:
        return np.ones((len(rows), len(columns)))
    x, y = (np.nan_to_num(v.astype(float), posinf=0, neginf=0) for v in (rows, columns))
    squares = (x * x).mean(1)[:, None] + (y * y).mean(1) - 2 * x @ y.T / x.shape[1]
    spread = x.var(1)[:, None] + y.var(1)
    ratios = np.divide(squares, spread, out=np.ones_like(squares), where=spread > 0)
    return ratios.clip(0).round(10)  # Equal values then tie exactly.
