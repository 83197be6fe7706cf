"""The code that all tiles share: their loops, their epilogue and their stores.

Lanes are described by *places*: each one's position in the tile, in row-major order.
A lane that holds no result repeats the place of one that does, and is not stored.
"""

from __future__ import annotations

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from opsapi.compiler.cpu.emitter import CpuEmitter
from opsapi.compiler.cpu.products import instructions
from opsapi.compiler.cpu.products.layout import ProductTile
from opsapi.compiler.dag import postorder
from opsapi.compiler.emit import arithmetic
from opsapi.compiler.emit.arithmetic import stored_element
from opsapi.compiler.emit.builder import Value
from opsapi.compiler.index import Index, Var
from opsapi.compiler.schedule.ir import Access, Expr

Step = Mapping[Var, Any]
"""Values for the loops that are unrolled."""


class Lanes(NamedTuple):
    places: Any
    real: Any

    @classmethod
    def joined(cls, parts: Sequence[Lanes]) -> Lanes:
        return cls(*map(np.concatenate, zip(*parts, strict=True)))


class Operand:
    """An access, as an address for the loops outside and a number for those inside."""

    def __init__(
        self,
        emitter: CpuEmitter,
        access: Access,
        grid: Step,
        unrolled: Sequence[Var] = (),
    ) -> None:
        self._emitter, self.buffer, self._grid = emitter, access.buffer, grid
        terms, inside = access.offset.terms.items(), {*grid, *unrolled}
        own = {a: n for a, n in terms if inside & Index({a: 1}).variables}
        self._inner = Index(own, access.offset.offset)
        self._outer = Index({a: n for a, n in terms if a not in own})
        self._vectors: dict[tuple[bytes, str], Value] = {}
        self.held = True
        """Whether what it reads may stay in registers from one tile to the next."""

    def enter(self) -> None:
        """Work out the address, where the loops that it depends on have begun."""
        self._base = self._emitter.address(self.buffer, self._outer)
        self._vectors.clear()

    def offsets(self, places: Any, step: Step | None = None) -> Any:
        at = {axis: indices[places] for axis, indices in self._grid.items()}
        return self._inner.evaluate({**at, **(step or {})}) + np.zeros_like(places)

    def address(self, offset: int) -> Value:
        stored = stored_element(self.buffer.dtype)
        return self._emitter.b.pointer(self._base, stored, offset)

    def read(self, offset: int, count: int, element: str = "") -> Value:
        """Read so many elements: of the buffer's type, or of another."""
        b, element = self._emitter.b, element or stored_element(self.buffer.dtype)
        depth = self._emitter.unchanged_since(self.buffer) if self.held else b.depth
        return b.load(self.address(offset), element, count, 1, depth)

    def vector(self, offsets: Any, element: str = "", group: int = 1) -> Value:
        """Read a lane at each offset, which may take a ``group`` of elements."""
        if (key := (offsets.tobytes(), element)) not in self._vectors:
            self._vectors[key] = self._emitter.patterned(
                offsets // group, lambda k, n: self.read(k * group, n, element)
            )
        return self._vectors[key]


class TileEmitter(ABC):
    def __init__(self, emitter: CpuEmitter, tile: ProductTile) -> None:
        self.emitter, self.b, self.tile = emitter, emitter.b, tile
        (store,), self.lanes = tile.stores, emitter.unit.lanes
        self._value, (self.total,) = store.value, store.value.parts("reduce")
        self.element = arithmetic.element(self.total.dtype)
        indices = np.indices([axis.extent for axis in store.axes])
        grid = {axis: k.ravel() for axis, k in zip(store.axes, indices, strict=True)}
        unrolled = (*tile.unrolled, tile.term)
        self.loops = [loop for loop in self.total.detail[1] if loop not in unrolled]
        self.left, self.right = (
            Operand(emitter, e.detail, grid, unrolled) for e in self.total.args[0].args
        )
        loads = (e for e in _above(store.value, self.total) if e.op == "load")
        self.operands = {e: Operand(emitter, e.detail, grid) for e in loads}
        self._target = Operand(emitter, store.target, grid)
        self._narrowed = _narrowing(store.value, self.total)
        self._biased = (
            _biased(store.value, self.total) if tile.shape.spread < 2 else None
        )
        self.together = 4 // self._narrowed.dtype.itemsize if self._narrowed else 1
        """The vectors of sums that are narrowed into one."""

    @abstractmethod
    def sums(self) -> Iterator[tuple[list[Lanes], list[Value]]]:
        """Compute the tile's sums, some vectors at a time."""

    def emit(self) -> None:
        for operand in (*self.operands.values(), self._target):
            operand.enter()
        if not self.loops:
            self._enter()
        for lanes, sums in self.sums():
            for k in range(0, len(sums), self.together):
                some = slice(k, k + self.together)
                self._store(
                    Lanes.joined(lanes[some]), self._finished(lanes[some], sums[some])
                )

    def _enter(self) -> None:
        self.left.enter()
        self.right.enter()

    def summed(
        self, lanes: Sequence[Lanes], add: Callable[[list[Value], Step], list[Value]]
    ) -> list[Value]:
        """Start a sum for each vector, and ``add`` to them at every step."""
        unrolled = self.tile.unrolled

        def inside(loops: Sequence[Var], sums: list[Value]) -> list[Value]:
            if loops:
                return self.emitter.loop(loops[0], lambda s: inside(loops[1:], s), sums)
            if self.loops:
                self._enter()
            for values in itertools.product(*(range(loop.extent) for loop in unrolled)):
                sums = add(
                    sums, {self.tile.term: 0} | dict(zip(unrolled, values, strict=True))
                )
            return sums

        zero = Expr("literal", self.total.dtype, detail=self.total.dtype.type(0))
        start = self._biased.args[1] if self._biased else zero
        return inside(self.loops, [self._evaluated(start, each, {}) for each in lanes])

    def multiplied(self, total: Value, left: Value, right: Value) -> Value:
        kind, unit = self.tile.multiplier, self.emitter.unit
        return instructions.multiply_add(self.b, unit, kind, total, left, right)

    def _evaluated(self, root: Expr, lanes: Lanes, known: dict[Expr, Value]) -> Value:
        for e in postorder([root], lambda e: () if e in known else e.args):
            if operand := self.operands.get(e):
                loaded = operand.vector(operand.offsets(lanes.places))
                known[e] = self.emitter.loaded(e, loaded)
        return self.b.splat(self.emitter.values([root], known)[0], self.lanes)

    def _finished(self, lanes: Sequence[Lanes], sums: Sequence[Value]) -> Value:
        narrowed, summed = self._narrowed, self._biased or self.total
        wide = narrowed.args[0] if narrowed else self._value
        pairs = zip(lanes, sums, strict=True)
        results = [
            self._evaluated(wide, each, {summed: total}) for each, total in pairs
        ]
        if not narrowed:
            return results[0]
        results += results[-1:] * (self.together - len(results))
        packed = self.emitter.pointwise(narrowed, [self.b.concatenate(results)])
        return self.emitter.values([self._value], {narrowed: packed})[0]

    def _store(self, lanes: Lanes, values: Value) -> None:
        """Store each unbroken run of the real lanes."""
        b, real = self.b, np.flatnonzero(lanes.real)
        values = b.convert("zext", values, stored_element(self._value.dtype))
        offsets = self._target.offsets(lanes.places)
        picks = real[np.argsort(offsets[real])]
        for run in np.split(picks, np.flatnonzero(np.diff(offsets[picks]) != 1) + 1):
            if run.size:
                address = self._target.address(int(offsets[run[0]]))
                b.effect(f"store {b.shuffle(values, run.tolist())}, {address}, align 1")


def _above(value: Expr, inner: Expr) -> list[Expr]:
    """List the parts of an expression, without looking into one of them."""
    return postorder([value], lambda e: () if e is inner else e.args)


def _narrowing(value: Expr, total: Expr) -> Expr | None:
    """Return the saturation after which an epilogue needs nothing but literals."""
    for e in value.parts("saturate"):
        if not any(part is total or part.op == "load" for part in _above(value, e)):
            return e
    return None


def _biased(value: Expr, total: Expr) -> Expr | None:
    """Return the addition that the sum can start from, if that is its only use."""
    users = [e for e in value.parts() if total in e.args]
    if len(users) == 1 and users[0].op == "add" and users[0].args[0] is total:
        return None if total in users[0].args[1].parts() else users[0]
    return None
