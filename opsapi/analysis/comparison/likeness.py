"""How near the values of two runs' tensors are, whatever the order of their axes."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import permutations
from typing import NamedTuple

import numpy as np

from opsapi.arrays import Array, Shape
from opsapi.network import Tensor

_SAMPLE = 2048
_LEAST = 8
"""Fewer values than this are alike by chance."""
_MOST_PERMUTED = 5
_FARTHEST = 1e30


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


class Likenesses:
    """How near each tensor ``x`` of one run is to each ``y`` of another."""

    def __init__(
        self, first: Mapping[Tensor, Array], second: Mapping[Tensor, Array]
    ) -> None:
        self._xs, self._ys = list(first), list(second)
        self._columns = {x: k for k, x in enumerate(first)}
        self._rows = {y: k for k, y in enumerate(second)}
        self._distances = np.full((len(second), len(first)), np.inf, np.float32)
        """Infinite where the shapes do not fit."""
        self._choices = np.zeros(self._distances.shape, np.uint8)
        """Which of the `_orders` is best."""
        self._shapes = {x: squeezed(v.shape) for x, v in first.items()}
        self._targets = {y: squeezed(v.shape) for y, v in second.items()}
        sources = _by_shape(first)
        for target, ys in _by_shape(second).items():
            picks = _picks(target)
            ours = np.array([second[y].squeeze()[picks].ravel() for y in ys])
            for source, xs in sources.items():
                for choice, axes in enumerate(_orders(source, target)):
                    views = [first[x].squeeze().transpose(axes) for x in xs]
                    theirs = np.array([view[picks].ravel() for view in views])
                    self._enter(xs, ys, choice, _distances(ours, theirs))
        self._least_of_x = self._distances.min(axis=0, initial=np.inf)
        self._least_of_y = self._distances.min(axis=1, initial=np.inf)

    def _enter(
        self, xs: Sequence[Tensor], ys: Sequence[Tensor], choice: int, found: Array
    ) -> None:
        block = np.ix_([self._rows[y] for y in ys], [self._columns[x] for x in xs])
        known = self._distances[block]
        # The likelier order comes first, and yields only to a far better one.
        better = found < known / 2
        self._distances[block] = np.where(better, found, known)
        self._choices[block] = np.where(better, choice, self._choices[block])

    def fit(self, x: Tensor, y: Tensor) -> bool:
        """Tell whether both were measured, and have one shape in some order."""
        if x not in self._columns or y not in self._rows:
            return False
        return bool(self._distances[self._rows[y], self._columns[x]] < np.inf)

    def of(self, x: Tensor, y: Tensor) -> Likeness:
        at = self._rows[y], self._columns[x]
        orders = _orders(self._shapes[x], self._targets[y])
        return Likeness(float(self._distances[at]), orders[self._choices[at]])

    def partners_of_y(self, y: Tensor, most: float) -> list[Tensor]:
        """List those within ``most`` that are nearest to ``y``, as it is to them."""
        row = self._rows[y]
        bounds = np.minimum(self._least_of_x, min(self._least_of_y[row], most))
        return [self._xs[k] for k in np.flatnonzero(self._distances[row] <= bounds)]

    def partners_of_x(self, x: Tensor, most: float) -> list[Tensor]:
        column = self._columns[x]
        bounds = np.minimum(self._least_of_y, min(self._least_of_x[column], most))
        found = np.flatnonzero(self._distances[:, column] <= bounds)
        return [self._ys[k] for k in found]


def _by_shape(values: Mapping[Tensor, Array]) -> dict[Shape, list[Tensor]]:
    found = defaultdict(list)
    for tensor, x in values.items():
        found[squeezed(x.shape)].append(tensor)
    return found


@lru_cache(1024)
def _orders(source: Shape, target: Shape) -> list[tuple[int, ...]]:
    """List the orders of axes that turn one shape into another, the likeliest first."""
    if sorted(source) != sorted(target):
        return []
    axes = tuple(range(len(source)))
    usual = [axes, (*axes[1:], *axes[:1]), (*axes[-1:], *axes[:-1])]
    others = permutations(axes) if len(axes) <= _MOST_PERMUTED else ()
    orders = dict.fromkeys([*usual, *others])
    return [order for order in orders if tuple(source[k] for k in order) == target]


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
    return ratios.clip(0, _FARTHEST).round(10)  # Equal values then tie exactly.
