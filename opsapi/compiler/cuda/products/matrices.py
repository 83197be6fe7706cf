"""Matrix tiles: a warp takes some rows of some columns, straight from memory.

Lane ``4 * g + t`` ends with the rows ``g``, ``g + 8``, ... of the tile, and in each the
``t``-th run of adjacent columns. Rows are counted through all the axes that the right
operand lacks, samples too, so a convolution needs no copy of its windows. A row or a
run past the end moves back and repeats another, and a term past the end is zero.

On tensor cores the four lanes of a row each bring a quarter of the terms. Otherwise
every lane takes all terms in order, so a float sum is the same in any shape of tile.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

from opsapi.compiler.cuda.products import shapes
from opsapi.compiler.cuda.products.shapes import Shape
from opsapi.compiler.cuda.tiling import BLOCK, WARP
from opsapi.compiler.index import Index, Var, ceil_div, unflattened, volume
from opsapi.compiler.schedule.ir import Access, Guard, Kernel, Lane, Stage, Tile
from opsapi.compiler.schedule.packing import Table
from opsapi.compiler.schedule.products import FLOATS, Product, with_sum
from opsapi.compiler.simplify.abilities import Multiplier

_MOST_TERMS_PER_COLUMN = 1024
_LEAST_ROWS_TO_PACK = 32


class Places(NamedTuple):
    """The variables in which a tile's accesses are written."""

    thread: Var
    row: Var
    panel: Var
    """Four runs of columns, of one matrix of the right operand."""
    step: Var
    piece: Var
    """Of all the left operand's terms."""
    fragment: Var
    """What a lane reads of the right operand at once, within a step."""
    part: Var = Var("part", 1)
    """Of weights that are too large for the multiplier."""


@dataclass(frozen=True)
class MatrixTile(Tile):
    """One store, of a run of columns."""

    multiplier: Multiplier
    shape: Shape
    places: Places
    across_samples: bool


def fits(product: Product) -> bool:
    """Few long sums are better left to teams of threads, whatever the batch."""
    columns = shapes.columns(product)
    return (
        bool(columns) and product.depth <= _MOST_TERMS_PER_COLUMN * columns[-1].extent
    )


def kernel(
    product: Product, samples: int, *, tensor_cores: bool
) -> tuple[list[Stage], Kernel]:
    """Return the stage that packs the right operand, if one must, and the kernel."""
    tensor = tensor_cores and product.multiplier != FLOATS
    layout = _Layout(product, shape := shapes.best(product, samples, tensor=tensor))
    before, places, right = layout.right()
    terms = (Var("term", product.depth),)
    store = with_sum(product, layout.results(), layout.left(), right, terms)
    across_samples = samples > 1 and product.constant
    tile = MatrixTile((store,), product.multiplier, shape, places, across_samples)
    return before, Kernel(places.thread, (tile,))


class _Layout:
    """Where a lane finds its operands, and puts its results."""

    def __init__(self, product: Product, shape: Shape) -> None:
        self._product, self._shape = product, shape
        rows, stack, self._column = shapes.roles_in(product)
        block = Var("block", ceil_div(self._column.extent, 4 * shape.wide))
        panels, words = volume([*stack, block]), shape.terms // product.multiplier.group
        blocks = ceil_div(volume(rows), shape.block_rows) * panels
        self._places = places = Places(
            thread=Var("thread", blocks * BLOCK),
            row=Var("row", volume(rows)),
            panel=Var("panel", panels),
            step=Var("k", ceil_div(product.depth, shape.step)),
            piece=Var("piece", product.depth // shape.piece),
            fragment=Var("j", shape.wide // 2 if shape.tensor else words),
        )
        self._axes = unflattened(places.panel.index, [*stack, block])
        self._axes |= unflattened(places.row.index, rows)
        self._first_run = self._axes.pop(block) * 4

    def _start(self, run: Index) -> Index:
        """Return the first column of one of a panel's four runs."""
        wide = self._shape.wide
        return ((self._first_run + run) * wide).at_most(self._column.extent - wide)

    def results(self) -> dict[Var, Index]:
        start = self._start(self._places.thread.index % 4)
        return self._axes | {self._column: start + Lane("lane", self._shape.wide).index}

    def _at(self, operand: Access, column: Index, term: Index) -> Access:
        terms = unflattened(term.at_most(self._product.depth - 1), self._product.loops)
        offset = operand.offset.substitute(self._axes | terms | {self._column: column})
        return Access(operand.buffer, (offset.recombined(),))

    def left(self) -> Access:
        term = self._places.piece.index * self._shape.piece
        return self._at(self._product.left, Index(), term)

    def right(self) -> tuple[list[Stage], Places, Access]:
        """Floats that vary are read in place, unless many rows would gather them."""
        product, places = self._product, self._places
        dense = product.right.offset.stride(self._column) == 1
        cheap = dense or places.row.extent < _LEAST_ROWS_TO_PACK
        if product.constant or product.multiplier != FLOATS or not cheap:
            return self._packed()
        term = places.step.index * self._shape.step + places.fragment.index
        return [], places, self._at(product.right, self.results()[self._column], term)

    def _fragment(self) -> tuple[list[Var], Index, Index]:
        """Return the axes of a warp's fragment, and each element's column and term."""
        shape, j = self._shape, self._places.fragment.index
        if shape.tensor:  # Lane 4 * g + t brings column g of an instruction's eight.
            lane, term = Var("reader", WARP), Var("term", shape.terms)
            g, t = lane.index // 4, lane.index % 4
            column = self._start(g // 2) + j * 2 + g % 2
            return [lane, term], column, t * term.extent + term.index
        lane, own = Var("reader", 4), Var("column", shape.wide)
        term = Var("term", self._product.multiplier.group)
        column = self._start(lane.index) + own.index
        return [lane, own, term], column, j * term.extent + term.index

    def _packed(self) -> tuple[list[Stage], Places, Access]:
        """Lay the fragments out in order, so that a warp reads whole cache lines."""
        product, places = self._product, self._places
        (lane, *own), column, term = self._fragment()
        real = Guard(places.step.index * self._shape.step + term, product.depth)
        loops = [places.step, places.fragment]
        table = Table([places.panel], loops, [lane, *own[:-1]], own[-1])
        source = self._at(product.right, column, real.value)
        copy = table.filling(source, real, 1, product.multiplier.right)
        before, access, part = [copy], copy.target, places.part
        if product.constant:
            before, (access, part) = [], table.filled(copy)
        first = dict.fromkeys(own, Index()) | {lane: places.thread.index % lane.extent}
        offset = access.offset.substitute(first) + Lane("lane", volume(own)).index
        return before, places._replace(part=part), replace(access, indices=(offset,))
