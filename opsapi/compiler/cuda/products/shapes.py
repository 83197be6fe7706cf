"""The roles of a product's axes, and the matrix tile that is estimated fastest."""

from __future__ import annotations

import itertools
import math
from typing import NamedTuple

from opsapi.compiler.cuda.tiling import BLOCK, VECTOR_BYTES
from opsapi.compiler.index import Index, Var, ceil_div, volume
from opsapi.compiler.schedule.products import Product

_BUSY_WARPS = 2048
"""With fewer than about four to each scheduler of a large card, latency decides."""
_MOST_EPILOGUE = 3072
_LONG_SUM_BYTES = 256


class Roles(NamedTuple):
    """The axes that the right operand lacks, those of its matrices, and its own."""

    rows: list[Var]
    stack: list[Var]
    column: Var


class Shape(NamedTuple):
    """A lane's rows and columns, and the terms that it reads at each step."""

    tall: int
    wide: int
    terms: int
    piece: int
    """The terms that lie side by side in the left operand, and are aligned."""
    tensor: bool

    @property
    def step(self) -> int:
        """The terms that a warp takes at each step."""
        return self.terms * (4 if self.tensor else 1)

    @property
    def block_rows(self) -> int:
        return BLOCK // 4 * self.tall


def columns(product: Product) -> list[Var]:
    """Return the axes that only the right operand has."""
    own = product.right.offset.variables - product.left.offset.variables
    return [axis for axis in product.stage.axes if axis in own]


def roles_in(product: Product) -> Roles:
    axes, right = product.stage.axes, product.right.offset.variables
    column = columns(product)[-1]
    stack = [axis for axis in axes if axis in right and axis != column]
    return Roles([axis for axis in axes if axis not in right], stack, column)


def best(product: Product, samples: int, *, tensor: bool) -> Shape:
    roles, (terms, piece) = roles_in(product), _reading(product, tensor=tensor)
    long = product.depth * product.left.buffer.dtype.itemsize >= _LONG_SUM_BYTES
    most = min(
        128 if tensor and long else 64, max(_MOST_EPILOGUE // product.epilogue, 4)
    )
    sides = [(2, 4, 8), (2, 4, 8, 16)] if tensor else [(1, 2, 4, 8)] * 2
    shapes = (
        Shape(tall, wide, terms, piece, tensor)
        for tall, wide in itertools.product(*sides)
        if wide <= roles.column.extent and tall * wide <= most
    )
    return min(shapes, key=lambda shape: _time(product, roles, shape, samples))


def _reading(product: Product, *, tensor: bool) -> tuple[int, int]:
    """Return a lane's terms and their pieces. Only the depth groups a float sum."""
    itemsize = product.left.buffer.dtype.itemsize
    starts = product.left.offset.substitute(dict.fromkeys(product.run, Index()))
    piece = math.gcd(VECTOR_BYTES // itemsize, volume(product.run), starts.divisor)
    if not tensor:
        return max(piece, product.multiplier.group), piece
    # Steps of two instructions are better, unless a short sum's last would be idle.
    nbytes = product.depth * itemsize
    idle = nbytes < _LONG_SUM_BYTES and ceil_div(nbytes, 32) % 2
    terms = (8 if idle else VECTOR_BYTES) // itemsize
    return terms, min(piece, terms)


def _time(product: Product, roles: Roles, shape: Shape, samples: int) -> float:
    """Count instructions. A load counts for as long as it holds the cache's port."""
    (tall, wide, terms, piece, tensor), rows = shape, volume(roles.rows)
    if product.constant:
        rows, samples = rows * samples, 1
    warps = samples * volume(roles.stack) * ceil_div(rows, 8 * tall)
    warps *= ceil_div(roles.column.extent, 4 * wide)
    nbytes = terms * product.left.buffer.dtype.itemsize
    loads = tall * max(nbytes, 8 * terms // piece) + wide * nbytes // (1 + tensor)
    step = loads + tall * wide * nbytes / (5 if tensor else 4)
    ending = (tall + 4) * wide * product.epilogue / 2 + 30 * tall + 40
    each = ceil_div(product.depth, shape.step) * step + ending
    return max(warps, _BUSY_WARPS) * each
