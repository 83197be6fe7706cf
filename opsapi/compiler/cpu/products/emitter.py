"""How each kind of tile goes through its sums."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from opsapi.compiler.cpu.emitter import CpuEmitter
from opsapi.compiler.cpu.products import instructions
from opsapi.compiler.cpu.products.layout import ProductTile
from opsapi.compiler.cpu.products.tile import Lanes, Step, TileEmitter
from opsapi.compiler.emit.builder import Value
from opsapi.compiler.index import volume
from opsapi.compiler.schedule.ir import Tile

_AHEAD = 16 << 10
_CHAINS = 8
"""The float sums that must be under way at once, to hide their latency."""


class TilingEmitter(CpuEmitter):
    """Writes kernels that may have products among their tiles."""

    def tile(self, tile: Tile) -> None:
        if isinstance(tile, ProductTile):
            (_Matrix if tile.shape.spread else _OfLanes)(self, tile).emit()
        else:
            super().tile(tile)


class _Matrix(TileEmitter):
    def sums(self) -> Iterator[tuple[list[Lanes], list[Value]]]:
        shape = self.tile.shape
        columns, across = shape.lengths.get(shape.column, 1), self.lanes // shape.spread
        rows = np.arange(0, shape.elements, columns)
        starts = np.arange(0, columns, across)
        lanes = [
            Lanes(row + np.minimum(column, columns - 1), column < columns)
            for row, column in itertools.product(
                rows, starts[:, None] + np.arange(across)
            )
        ]
        self._share_registers(len(rows), len(starts))
        pairs = list(itertools.product(range(len(rows)), range(len(starts))))
        if len(rows) < len(starts):  # The fewer operands stay, while the others pass.
            pairs.sort(key=lambda pair: pair[1])
        repeated = np.tile(np.arange(shape.spread), across)

        def add(sums: list[Value], step: Step) -> list[Value]:
            sums = list(sums)
            lefts = self.left.offsets(rows, step)
            rights = self.right.offsets(starts, step)
            self._prefetch(rights)
            for i, j in pairs:
                terms = self.left.read(int(lefts[i]), shape.spread, self.element)
                left = self.b.shuffle(terms, repeated.tolist())
                right = self.right.read(int(rights[j]), self.lanes, self.element)
                k = i * len(starts) + j
                sums[k] = self.multiplied(sums[k], left, right)
            return sums

        sums = self.summed(lanes, add)
        for _ in range(shape.spread.bit_length() - 1):
            lanes, sums = self._folded(lanes, sums)
        yield lanes, sums

    def _prefetch(self, offsets: Any) -> None:
        """Ask early for large weights. With the widest registers it gains nothing."""
        buffer, per_line = self.right.buffer, 64 // self.emitter.unit.bytes
        if per_line > 1 and buffer.space == "constant" and buffer.nbytes > 4 * _AHEAD:
            for offset in offsets[::per_line] + _AHEAD // buffer.dtype.itemsize:
                self.b.prefetch(self.right.address(int(offset)), write=False)

    def _share_registers(self, rows: int, vectors: int) -> None:
        """Keep constants in registers while there is room: a spill costs a copy."""
        free = self.emitter.unit.registers - rows * vectors - 3
        steps = volume(self.tile.unrolled)
        free -= min(rows, vectors) if self.loops else vectors * steps
        self.right.held = free >= 0
        for operand in reversed(self.operands.values()):
            free -= vectors
            operand.held = free >= 0

    def _folded(
        self, lanes: list[Lanes], sums: list[Value]
    ) -> tuple[list[Lanes], list[Value]]:
        """Add neighbouring lanes, which makes one vector of every two."""
        if len(sums) % 2:
            unreal = lanes[-1]._replace(real=np.zeros_like(lanes[-1].real))
            lanes, sums = [*lanes, unreal], [*sums, sums[-1]]
        folded = []
        for x, y in zip(sums[::2], sums[1::2], strict=True):
            halves = (self.b.shuffle(x, range(k, 2 * self.lanes, 2), y) for k in (0, 1))
            folded.append(self.emitter.combine(self.total, *halves))
        return [Lanes.joined(lanes[k : k + 2]) for k in range(0, len(lanes), 2)], folded


class _OfLanes(TileEmitter):
    def sums(self) -> Iterator[tuple[list[Lanes], list[Value]]]:
        """Go down all lines for a few vectors, and then across: few values are live."""
        shape, floats = self.tile.shape, self.tile.multiplier.group == 1
        width, length = self.lanes * shape.registers, shape.elements // shape.lines
        along = np.arange(0, length, width)[:, None] + np.arange(width)
        count = 2 if floats else max(self.together // shape.registers, 1)
        chunks = [
            Lanes(line * length + np.minimum(places, length - 1), places < length)
            for first in range(0, len(along), count)
            for line in range(shape.lines)
            for places in along[first : first + count]
        ]
        count = len(chunks) if self.loops else _CHAINS if floats else count
        self._windows = instructions.Windows(self.b, self.left.read)
        for first in range(0, len(chunks), count):
            yield self._of_chunks(chunks[first : first + count])

    def _of_chunks(self, chunks: Sequence[Lanes]) -> tuple[list[Lanes], list[Value]]:
        term, registers = self.tile.term, self.tile.shape.registers
        order = instructions.interleaved_order(self.lanes, registers)
        lanes = [Lanes(c.places[k], c.real[k]) for c in chunks for k in order]
        terms = {term: np.arange(term.extent)[:, None]}

        def add(sums: list[Value], step: Step) -> list[Value]:
            wanted = (self.left.offsets(c.places, {**step, **terms}) for c in chunks)
            lefts = [
                register for offsets in wanted for register in self._grouped(offsets)
            ]
            offsets = (self.right.offsets(each.places, step) for each in lanes)
            rights = (self.right.vector(k, self.element, term.extent) for k in offsets)
            return list(map(self.multiplied, sums, lefts, rights))

        return lanes, self.summed(lanes, add)

    def _grouped(self, offsets: Any) -> list[Value]:
        """Return registers whose lanes hold their terms, a row of ``offsets`` each."""
        group = self.tile.term.extent
        offsets = np.broadcast_to(offsets, (group, offsets.shape[-1]))
        if self.tile.shape.registers < group:
            return [self._windows.assembled(offsets.T)]
        return instructions.interleaved(self.b, list(map(self.left.vector, offsets)))
