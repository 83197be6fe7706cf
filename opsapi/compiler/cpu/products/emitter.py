"""The code of a product's tile: its sums in registers, and then their epilogue.

Lanes are described by *places*: each one's position in the tile, in row-major order.
A lane that holds no result repeats the place of one that does, and is not stored.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from opsapi.compiler.cpu.emitter import CpuEmitter
from opsapi.compiler.cpu.products import instructions
from opsapi.compiler.cpu.products.layout import ProductTile
from opsapi.compiler.dag import postorder
from opsapi.compiler.emit import arithmetic
from opsapi.compiler.emit.arithmetic import stored_element
from opsapi.compiler.emit.builder import Value
from opsapi.compiler.index import Index, Var, ceil_div
from opsapi.compiler.schedule.ir import Access, Expr, Tile


class Lanes(NamedTuple):
    places: Any
    real: Any


class _Operand:
    """An access, as an address for the loops outside and a number for those inside."""

    def __init__(
        self, emitter: CpuEmitter, access: Access, inside: Sequence[Var]
    ) -> None:
        self._emitter, self.buffer = emitter, access.buffer
        terms, local = access.offset.terms.items(), set(inside)
        own = {a: n for a, n in terms if not local.isdisjoint(Index({a: 1}).variables)}
        self.inner = Index(own, access.offset.offset)
        self._outer = Index({a: n for a, n in terms if a not in own})
        self._base: Value | None = None
        self.held = True
        """Whether what it reads may stay in registers from one tile to the next."""

    def enter(self) -> None:
        self._base = self._emitter.address(self.buffer, self._outer)

    def address(self, offset: int) -> Value:
        assert self._base
        return self._emitter.b.pointer(
            self._base, stored_element(self.buffer.dtype), offset
        )

    def read(self, offset: int, count: int, element: str = "") -> Value:
        """Read so many elements: of the buffer's type, or of another."""
        b, element = self._emitter.b, element or stored_element(self.buffer.dtype)
        depth = self._emitter.unchanged_since(self.buffer) if self.held else b.depth
        return b.load(self.address(offset), element, count, 1, depth)

    def vector(self, pattern: Any) -> Value:
        return self._emitter.patterned(pattern, self.read)


class TilingEmitter(CpuEmitter):
    """Writes kernels that may have products among their tiles."""

    def tile(self, tile: Tile) -> None:
        if isinstance(tile, ProductTile):
            _ProductEmitter(self, tile).emit()
        else:
            super().tile(tile)


class _ProductEmitter:
    def __init__(self, emitter: CpuEmitter, tile: ProductTile) -> None:
        self._e, self._b, self._tile, self._unit = (
            emitter,
            emitter.b,
            tile,
            emitter.unit,
        )
        (self._store,) = tile.stores
        (self._total,) = self._store.value.parts("reduce")
        self._lanes, self._axes = emitter.unit.bytes // 4, self._store.axes
        inside = [*self._axes, *tile.unrolled, tile.term]
        self._left, self._right = (
            _Operand(emitter, e.detail, inside) for e in self._total.args[0].args
        )
        self._loops = [v for v in self._total.detail[1] if v not in inside]
        self._element = arithmetic.element(self._total.dtype)
        self._grid = np.indices([a.extent for a in self._axes]).reshape(
            len(self._axes), self._store.size
        )
        self._operands = {
            e: _Operand(emitter, e.detail, self._axes)
            for e in postorder(
                [self._store.value], lambda e: () if e is self._total else e.args
            )
            if e.op == "load"
        }
        self._target = _Operand(emitter, self._store.target, self._axes)
        self._narrowed = _narrowing(self._store.value, self._total)
        self._biased = (
            _biased(self._store.value, self._total) if tile.spread < 2 else None
        )
        if tile.spread:
            vectors = ceil_div(tile.column.extent * tile.spread, self._lanes)
            rows = self._store.size // tile.column.extent
            free = self._unit.registers - rows * vectors - 3
            free -= min(rows, vectors) if self._loops else vectors * len(list(self._steps()))
            self._right.held = free >= 0
            for operand in reversed(self._operands.values()):
                free -= vectors
                operand.held = free >= 0
        self._built: dict[bytes, tuple[Value, Any]] = {}

    def emit(self) -> None:
        for operand in (*self._operands.values(), self._target):
            operand.enter()
        together = 4 // self._narrowed.dtype.itemsize if self._narrowed else 1
        for lanes, sums in (
            self._matrix() if self._tile.spread else self._by_lanes(together)
        ):
            for k in range(0, len(sums), together):
                self._finish(lanes[k : k + together], sums[k : k + together])

    def _offsets(self, operand: _Operand, places: Any, others: dict[Var, Any]) -> Any:
        at = dict(zip(self._axes, self._grid[:, places], strict=True))
        return operand.inner.evaluate(at | others) + np.zeros_like(places)

    def _steps(self) -> Iterator[dict[Var, Any]]:
        unrolled = self._tile.unrolled
        for values in itertools.product(*(range(loop.extent) for loop in unrolled)):
            yield dict(zip(unrolled, values, strict=True))

    def _summed(
        self, lanes: Sequence[Lanes], add: Callable[[list[Value]], list[Value]]
    ) -> list[Value]:
        def inside(loops: Sequence[Var], sums: list[Value]) -> list[Value]:
            if loops:
                return self._e.loop(loops[0], lambda s: inside(loops[1:], s), sums)
            self._left.enter()
            self._right.enter()
            return add(sums)

        zero = self._b.splat(
            arithmetic.literal(self._total.dtype.type(0), self._total.dtype),
            self._lanes,
        )
        if not self._biased:
            return inside(self._loops, [zero] * len(lanes))
        starts = [self._evaluated(self._biased.args[1], each, {}) for each in lanes]
        return inside(
            self._loops, [self._b.splat(start, self._lanes) for start in starts]
        )

    def _multiplied(self, total: Value, left: Value, right: Value) -> Value:
        return instructions.multiply_add(
            self._b, self._unit, self._tile.multiplier, total, left, right
        )

    def _matrix(self) -> Iterator[tuple[list[Lanes], list[Value]]]:
        b, tile, spread = self._b, self._tile, self._tile.spread
        columns, each = tile.column.extent, self._lanes // spread
        rows = np.arange(0, self._store.size, columns)
        starts = range(0, columns, each)
        lanes = [
            Lanes(row + np.minimum(column, columns - 1), column < columns)
            for row in rows
            for column in (start + np.arange(each) for start in starts)
        ]

        def add(sums: list[Value]) -> list[Value]:
            for step in self._steps():
                step |= {tile.term: 0}
                lefts = self._offsets(self._left, rows, step).tolist()
                rights = self._offsets(self._right, np.array(starts), step).tolist()
                pairs = list(itertools.product(range(len(lefts)), range(len(rights))))
                if len(lefts) < len(rights):  # The fewer stay in registers.
                    pairs.sort(key=lambda pair: pair[1])
                sums = list(sums)
                held = {}
                for i, j in pairs:
                    if ("l", i) not in held:
                        words = self._left.read(lefts[i], spread, self._element)
                        held["l", i] = b.shuffle(
                            words, [k % spread for k in range(self._lanes)]
                        )
                    if ("r", j) not in held:
                        held["r", j] = self._right.read(
                            rights[j], self._lanes, self._element
                        )
                    k = i * len(rights) + j
                    sums[k] = self._multiplied(sums[k], held["l", i], held["r", j])
            return sums

        sums = self._summed(lanes, add)
        for _ in range(spread.bit_length() - 1):
            if len(sums) % 2:
                sums, lanes = (
                    [*sums, sums[-1]],
                    [*lanes, lanes[-1]._replace(real=lanes[-1].real & False)],
                )
            halves = [range(k, 2 * self._lanes, 2) for k in (0, 1)]
            sums = [
                self._e.combine(
                    self._total, *(b.shuffle(x, picks, y) for picks in halves)
                )
                for x, y in zip(sums[::2], sums[1::2], strict=True)
            ]
            lanes = [_joined(lanes[k : k + 2]) for k in range(0, len(lanes), 2)]
        yield lanes, sums

    def _by_lanes(self, together: int) -> Iterator[tuple[list[Lanes], list[Value]]]:
        """Go across the tile a few vectors at a time, so that few values are live."""
        group = self._tile.term.extent
        registers = self._tile.registers
        width = self._lanes * registers
        lines = (
            self._axes[0].extent
            if self._store.size // self._axes[0].extent >= width and len(self._axes) > 1
            else 1
        )
        length = self._store.size // lines
        chunks = [
            Lanes(line * length + np.minimum(places, length - 1), places < length)
            for line in range(lines)
            for places in (
                start + np.arange(width) for start in range(0, length, width)
            )
        ]
        across = len(chunks) // lines
        count = max(together // registers, 1) if group > 1 else 2
        order = sorted(range(len(chunks)), key=lambda k: k % across // count)
        if group == 1:
            count *= 4
        count = len(chunks) if self._loops else count
        for k in range(0, len(order), count):
            yield self._chunks([chunks[n] for n in order[k : k + count]], registers)

    def _chunks(
        self, chunks: Sequence[Lanes], registers: int
    ) -> tuple[list[Lanes], list[Value]]:
        term, order = (
            self._tile.term,
            instructions.interleaved_order(self._lanes, registers),
        )
        lanes = [
            Lanes(c.places[picks], c.real[picks]) for c in chunks for picks in order
        ]
        terms = {term: np.arange(term.extent)[:, None]}

        def add(sums: list[Value]) -> list[Value]:
            for step in self._steps():
                lefts: list[Value] = []
                for chunk in chunks:
                    offsets = self._offsets(self._left, chunk.places, step | terms)
                    lefts += self._grouped(
                        np.broadcast_to(offsets, (term.extent, len(chunk.places))),
                        registers,
                    )
                rights = (self._weights(each.places, step) for each in lanes)
                sums = list(map(self._multiplied, sums, lefts, rights))
            return sums

        return lanes, self._summed(lanes, add)

    def _weights(self, places: Any, step: dict[Var, Any]) -> Value:
        group = self._tile.term.extent
        words = self._offsets(self._right, places, step | {self._tile.term: 0}) // group
        vector = self._e.patterned(
            words, lambda k, n: self._right.read(k * group, n, self._element)
        )
        return self._b.splat(vector, self._lanes)

    def _grouped(self, offsets: Any, registers: int) -> list[Value]:
        """Return registers whose lanes hold their terms, a row of ``offsets`` each."""
        if registers == len(offsets):
            rows = [self._b.splat(self._left.vector(row), len(row)) for row in offsets]
            return instructions.interleaved(self._b, rows)
        return [
            instructions.assembled(
                self._b,
                offsets.T,
                self._left.read,
                self._built,
                self._left.buffer.dtype.itemsize,
            )
        ]

    def _evaluated(self, root: Expr, lanes: Lanes, known: dict[Expr, Value]) -> Value:
        for e in postorder([root], lambda e: () if e in known else e.args):
            if e in self._operands and e not in known:
                operand = self._operands[e]
                known[e] = self._e.loaded(
                    e, operand.vector(self._offsets(operand, lanes.places, {}))
                )
        return self._e.values([root], known)[0]

    def _finish(self, lanes: Sequence[Lanes], sums: Sequence[Value]) -> None:
        b, value, narrowed = self._b, self._store.value, self._narrowed
        results = [
            b.splat(
                self._evaluated(
                    narrowed.args[0] if narrowed else value,
                    each,
                    {self._biased or self._total: total},
                ),
                self._lanes,
            )
            for each, total in zip(lanes, sums, strict=True)
        ]
        (result, *_), (places, real) = results, _joined(lanes)
        if narrowed:
            missing = 4 // narrowed.dtype.itemsize - len(results)
            packed = self._e.pointwise(
                narrowed, [b.concatenate(results + results[-1:] * missing)]
            )
            (result,) = self._e.values([value], {narrowed: packed})
        result = b.convert("zext", result, stored_element(value.dtype))
        offsets, picks = np.unique(
            self._offsets(self._target, places[real], {}), return_index=True
        )
        picks = np.flatnonzero(real)[picks]
        cuts = np.flatnonzero(np.diff(offsets) != 1) + 1
        for start, run in zip(
            offsets[[0, *cuts]] if picks.size else (),
            np.split(picks, cuts),
            strict=False,
        ):
            address = self._target.address(int(start))
            b.effect(f"store {b.shuffle(result, run.tolist())}, {address}, align 1")


def _joined(parts: Sequence[Lanes]) -> Lanes:
    return Lanes(*map(np.concatenate, zip(*parts, strict=True)))


def _narrowing(value: Expr, total: Expr) -> Expr | None:
    """Return the saturation after which an epilogue needs nothing but literals."""
    for e in value.parts("saturate"):
        after = postorder([value], lambda x, e=e: () if x is e else x.args)  # type: ignore[misc]
        if total not in after and not any(x.op == "load" for x in after):
            return e
    return None


def _biased(value: Expr, total: Expr) -> Expr | None:
    """Return the addition that the sum can start from, if that is its only use."""
    users = [e for e in value.parts() if total in e.args]
    if len(users) == 1 and users[0].op == "add" and users[0].args[0] is total:
        return None if total in users[0].args[1].parts() else users[0]
    return None
