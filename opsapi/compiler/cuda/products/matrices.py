"""Matrix tiles: a warp takes some rows of some columns, straight from memory.

Lane ``4 * g + t`` ends with the rows ``g``, ``g + 8``, ... of the tile, and in each the
``t``-th run of adjacent columns. Rows are counted through all the axes that the right
operand lacks, samples too, so a convolution needs no copy of its windows. A row or a
run past the end moves back and repeats another, and a term past the end is zero.

On tensor cores the four lanes of a row each bring a quarter of the terms. Otherwise
every lane takes all terms in order, so a float sum is the same in any shape of tile.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import product as combinations
from typing import NamedTuple

from opsapi.compiler.cuda.tiling import BLOCK, VECTOR_BYTES, WARP, unflattened
from opsapi.compiler.index import Index, Var, ceil_div
from opsapi.compiler.schedule.ir import Access, Guard, Kernel, Lane, Stage, Tile
from opsapi.compiler.schedule.packing import Table
from opsapi.compiler.schedule.products import FLOATS, Product, with_sum
from opsapi.compiler.simplify.abilities import Multiplier

_BUSY_WARPS = 2048
"""With fewer than about four to each scheduler of a large card, latency decides."""
_MOST_EPILOGUE = 3072
_MOST_TERMS_PER_COLUMN = 1024
_LEAST_ROWS_TO_PACK = 32


class Shape(NamedTuple):
    """A lane's rows and columns, and how it reads the terms of a step."""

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


@dataclass(frozen=True)
class MatrixTile(Tile):
    """One store of a vector of columns, at a ``row`` and a ``panel`` of columns.

    Its sum loops over ``part`` and ``step``. The left operand is written in terms of a
    ``piece``, and the right one of the ``fragment`` that an instruction takes.
    """

    multiplier: Multiplier
    shape: Shape
    thread: Var
    row: Var
    panel: Var
    part: Var
    step: Var
    piece: Var
    fragment: Var
    across_samples: bool


def size(axes: Iterable[Var]) -> int:
    return math.prod(axis.extent for axis in axes)


class _Roles(NamedTuple):
    rows: list[Var]
    stack: list[Var]
    column: Var


def _columns(product: Product) -> list[Var]:
    own = product.right.offset.variables - product.left.offset.variables
    return [axis for axis in product.stage.axes if axis in own]


def fits(product: Product) -> bool:
    """Few long sums are better left to teams of threads, whatever the batch."""
    return product.depth <= _MOST_TERMS_PER_COLUMN * sum(
        a.extent for a in _columns(product)[-1:]
    )


def _roles(product: Product) -> _Roles:
    axes, right = product.stage.axes, product.right.offset.variables
    column = _columns(product)[-1]
    stack = [axis for axis in axes if axis in right and axis != column]
    return _Roles([axis for axis in axes if axis not in right], stack, column)


def kernel(
    product: Product, samples: int, *, tensor_cores: bool
) -> tuple[list[Stage], Kernel]:
    """Return the stage that packs the right operand, if one must, and the kernel."""
    roles, floats = _roles(product), product.multiplier == FLOATS
    across_samples = samples > 1 and product.constant
    shape = min(
        _shapes(product, roles.column, tensor=tensor_cores and not floats),
        key=lambda shape: _time(product, roles, shape, samples),
    )
    row = Var("row", size(roles.rows))
    block = Var("block", ceil_div(roles.column.extent, 4 * shape.wide))
    panel = Var("panel", size(roles.stack) * block.extent)
    thread = Var(
        "thread", ceil_div(row.extent, shape.block_rows) * panel.extent * BLOCK
    )
    step = Var("k", ceil_div(product.depth, shape.step))
    piece = Var("piece", product.depth // shape.piece)

    at = unflattened(panel.index, [*roles.stack, block])
    first_run = at.pop(block) * 4
    right = _Right(product, shape, at, roles.column, first_run, panel, step)
    before: list[Stage] = []
    few = row.extent < _LEAST_ROWS_TO_PACK
    if floats and not product.constant and (few or right.is_dense):
        part, weights = Var("part", 1), right.in_place(thread)
    else:
        before, part, weights = right.packed(thread)

    at |= unflattened(row.index, roles.rows)
    terms = unflattened(piece.index * shape.piece, product.loops)
    start = product.left.offset.substitute(at | terms).recombined()
    left = Access(product.left.buffer, (start,))
    at[roles.column] = right.start(thread.index % 4) + Lane("lane", shape.wide).index
    loops = (Var("term", product.depth),)
    tile = MatrixTile(
        (with_sum(product, at, left, weights, loops),),
        *(product.multiplier, shape, thread, row, panel, part, step, piece),
        *(right.fragment, across_samples),
    )
    return before, Kernel(thread, (tile,))


class _Right:
    """The right operand, as the lanes of a warp read it."""

    def __init__(
        self,
        product: Product,
        shape: Shape,
        stack: Mapping[Var, Index],
        column: Var,
        first_run: Index,
        panel: Var,
        step: Var,
    ) -> None:
        self._product, self._shape, self._stack = product, shape, dict(stack)
        self._column, self._first_run = column, first_run
        self._panel, self._step = panel, step
        group = product.multiplier.group
        self.fragment = Var(
            "j", shape.wide // 2 if shape.tensor else shape.terms // group
        )
        self.is_dense = product.right.offset.stride(column) == 1

    def start(self, run: Index) -> Index:
        """Return the first column of one of a panel's four runs."""
        wide = self._shape.wide
        return ((self._first_run + run) * wide).at_most(self._column.extent - wide)

    def _at(self, column: Index, term: Index) -> Access:
        product = self._product
        terms = unflattened(term.at_most(product.depth - 1), product.loops)
        values = self._stack | terms | {self._column: column}
        offset = product.right.offset.substitute(values).recombined()
        return Access(product.right.buffer, (offset,))

    def in_place(self, thread: Var) -> Access:
        column = self.start(thread.index % 4) + Lane("lane", self._shape.wide).index
        return self._at(
            column, self._step.index * self._shape.step + self.fragment.index
        )

    def packed(self, thread: Var) -> tuple[list[Stage], Var, Access]:
        """Lay the fragments out in order, so that a warp reads whole cache lines."""
        shape, j, multiplier = self._shape, self.fragment, self._product.multiplier
        if shape.tensor:  # Lane 4 * g + t brings column g of an instruction's eight.
            lane, term = Var("reader", WARP), Var("term", shape.terms)
            own, g = [term], lane.index // 4
            column = self.start(g // 2) + j.index * 2 + g % 2
            number = lane.index % 4 * shape.terms + term.index
        else:
            lane, term = Var("reader", 4), Var("term", multiplier.group)
            own = [Var("column", shape.wide), term]
            column = self.start(lane.index) + own[0].index
            number = j.index * term.extent + term.index
        real = Guard(self._step.index * shape.step + number, self._product.depth)
        table = Table([self._panel], [self._step, j], [lane, *own[:-1]], term)
        copy = table.filling(self._at(column, real.value), real, 1, multiplier.right)
        before, access, part = [copy], copy.target, Var("part", 1)
        if self._product.constant:
            before, (access, part) = [], table.filled(copy)
        values = dict.fromkeys(own, Index()) | {lane: thread.index % lane.extent}
        offset = access.offset.substitute(values) + Lane("lane", size(own)).index
        return before, part, replace(access, indices=(offset,))


def _shapes(product: Product, column: Var, *, tensor: bool) -> list[Shape]:
    itemsize = product.left.buffer.dtype.itemsize
    starts = product.left.offset.substitute(dict.fromkeys(product.run, Index()))
    piece = math.gcd(VECTOR_BYTES // itemsize, size(product.run), starts.divisor)
    terms = VECTOR_BYTES // itemsize if tensor else max(piece, 4 // itemsize)
    nbytes = product.depth * itemsize
    if tensor and nbytes % 64 in range(1, 33) and nbytes < 256:
        terms = 8 // itemsize  # Longer steps would end in an instruction on nothing.
    most = min(
        128 if tensor and nbytes >= 256 else 64, _MOST_EPILOGUE // product.epilogue
    )
    least = 2 if tensor else 1
    lengths = [n for n in (1, 2, 4, 8, 16) if n >= least]
    return [
        Shape(tall, wide, terms, min(piece, terms), tensor)
        for tall, wide in combinations(lengths[:-1], lengths[: None if tensor else -1])
        if wide <= column.extent and tall * wide <= max(most, least * least)
    ]


def _time(product: Product, roles: _Roles, shape: Shape, samples: int) -> float:
    """Count instructions. A load counts as long as it holds the cache's one port."""
    tall, wide, terms, piece, tensor = shape
    rows, warps = size(roles.rows), size(roles.stack)
    if product.constant:
        warps *= ceil_div(rows * samples, 8 * tall)
    else:
        warps *= ceil_div(rows, 8 * tall) * samples
    warps *= ceil_div(roles.column.extent, 4 * wide)
    nbytes = terms * product.left.buffer.dtype.itemsize
    loads = tall * max(nbytes, 8 * terms // piece) + wide * nbytes // (1 + tensor)
    step = loads + tall * wide * nbytes / (5 if tensor else 4)
    ending = (tall + 4) * wide * product.epilogue / 2 + 30 * tall + 40
    return max(warps, _BUSY_WARPS) * (
        ceil_div(product.depth, shape.step) * step + ending
    )
