"""How each kind of tile goes through its sums."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from functools import partial

from opsapi.arrays import is_float
from opsapi.compiler.cuda.emitter import CudaEmitter
from opsapi.compiler.cuda.products import instructions
from opsapi.compiler.cuda.products.matrices import MatrixTile
from opsapi.compiler.cuda.products.windows import CHANNELS, WindowTile
from opsapi.compiler.cuda.tiling import BLOCK, WARP
from opsapi.compiler.emit.builder import Value, constant
from opsapi.compiler.emit.emitter import is_contiguous, lane_pattern
from opsapi.compiler.index import Index, Var
from opsapi.compiler.schedule.ir import (
    Access,
    Buffer,
    Expr,
    Stage,
    Tile,
    literal,
)

_MOST_UNROLLED = 256
"""Instructions that multiply, in the body of a loop."""
_MOST_WORDS_IN_FLIGHT = 96

Rows = list[list[Value]]


class TilingEmitter(CudaEmitter):
    """Writes kernels that may have products among their tiles."""

    def tile(self, tile: Tile) -> None:
        if isinstance(tile, MatrixTile):
            _Matrix(self, tile).emit()
        elif isinstance(tile, WindowTile):
            _Windows(self, tile).emit()
        else:
            super().tile(tile)

    def store(self, target: Access, value: Value) -> None:
        """Store a lane at a time, where the columns do not lie side by side."""
        scalar, pattern = lane_pattern(target.offset)
        if is_contiguous(pattern):
            return super().store(target, value)
        for lane, offset in enumerate(pattern.tolist()):
            one = Access(target.buffer, (scalar + offset,))
            super().store(one, self.b.extract(value, lane))
        return None

    def bytes_at(
        self, buffer: Buffer, pointer: Value, offset: Index, count: int
    ) -> Value:
        """Read ``count`` elements as words or, if they fill none, as one integer."""
        nbytes = count * buffer.dtype.itemsize
        element, lanes = ("i32", nbytes // 4) if nbytes >= 4 else (f"i{8 * nbytes}", 1)
        align = min(self.alignment(buffer, offset), nbytes)
        return self.b.load(pointer, element, lanes, align, self.unchanged_since(buffer))


class _Result:
    """A vector of sums: what it starts from, and its way into memory."""

    def __init__(self, emitter: TilingEmitter, store: Stage, lanes: int) -> None:
        self._emitter, self._store, self._lanes = emitter, store, lanes
        (self._sum,) = store.value.parts("reduce")
        self.left, self.right = (e.detail for e in self._sum.args[0].args)
        # Integers may be added in any order, so what comes next costs nothing first.
        self._start, parts = literal(0, self._sum.dtype), store.value.parts()
        while not is_float(self._sum.dtype):
            users = [e for e in parts if self._sum in e.args]
            if [e.op for e in users] != ["add"] or len(set(users[0].args)) < 2:
                break
            (other,) = set(users[0].args) - {self._sum}
            self._start = Expr("add", other.dtype, (self._start, other))
            self._sum = users[0]

    def start(self) -> list[Value]:
        b = self._emitter.b
        (vector,) = self._emitter.values([self._start], {})
        return [b.extract(vector, lane) for lane in range(self._lanes)]

    def finish(self, sums: Sequence[Value]) -> None:
        emitter, store = self._emitter, self._store
        (value,) = emitter.values([store.value], {self._sum: emitter.b.assemble(sums)})
        emitter.store(store.target, value)


class _Matrix:
    def __init__(self, emitter: TilingEmitter, tile: MatrixTile) -> None:
        self.emitter, self.b, self.tile = emitter, emitter.b, tile
        self.shape, self.places = tile.shape, tile.places
        self.result = _Result(emitter, tile.stores[0], tile.shape.wide)

    def emit(self) -> None:
        """Neighbouring blocks share their rows, and a block's warps their columns."""
        b, emitter, places = self.b, self.emitter, self.places
        thread = places.thread.index
        block = emitter.index(thread // BLOCK)
        rows = constant(places.row.extent, b.index_type)
        if self.tile.across_samples:
            earlier = b.binary("mul", emitter.sample, places.thread.extent // BLOCK)
            block = b.binary("add", block, earlier)
            rows = b.binary("mul", rows, emitter.special("nctaid.y"))
        emitter.variables[places.panel] = b.binary("urem", block, places.panel.extent)
        group = b.binary("udiv", block, places.panel.extent)
        first = b.binary(
            "add",
            b.binary("mul", group, self.shape.block_rows),
            emitter.index(thread % BLOCK // WARP * (8 * self.shape.tall)),
        )
        b.unless(b.binary("icmp uge", first, rows), partial(self._warp, first, rows))

    def _warp(self, first: Value, count: Value) -> None:
        b, emitter, sample = self.b, self.emitter, self.emitter.sample
        own = b.binary("add", first, emitter.index(self.places.thread.index // 4 % 8))
        last = b.binary("sub", count, 1)
        rows = [
            b.intrinsic("umin", b.binary("add", own, 8 * k), last)
            for k in range(self.shape.tall)
        ]
        starts, sums = [], []
        for row in rows:
            self._enter(row)
            starts.append(emitter.address(self.result.left.buffer, self._apart()[0]))
            sums += self.result.start()
        sums = self._summed(starts, sums)
        for row, each in zip(rows, self._in_rows(sums), strict=True):
            self._enter(row)
            self.result.finish(each)
        emitter.enter_sample(sample)

    def _enter(self, row: Value) -> None:
        b, var = self.b, self.places.row
        if self.tile.across_samples:
            self.emitter.enter_sample(b.binary("udiv", row, var.extent))
            row = b.binary("urem", row, var.extent)
        self.emitter.variables[var] = row

    def _apart(self) -> tuple[Index, Index]:
        """Return where a row starts in the left operand, and a piece within it."""
        return self.result.left.offset.split(self.places.piece)

    def _in_rows(self, sums: Sequence[Value]) -> Rows:
        wide = self.shape.wide
        return [list(sums[k : k + wide]) for k in range(0, len(sums), wide)]

    def _unrolled(self) -> int:
        """Take several steps at once, as far as their loads can all be under way."""
        shape, steps = self.shape, self.places.step.extent
        words = shape.terms // self.tile.multiplier.group
        work = shape.tall * shape.wide * words // (2 if shape.tensor else 1)
        loaded = (shape.tall + shape.wide // (1 + shape.tensor)) * words
        most = max(min(_MOST_UNROLLED // work, _MOST_WORDS_IN_FLIGHT // loaded, 16), 1)
        return min(most, steps)

    def _summed(self, starts: Sequence[Value], sums: list[Value]) -> list[Value]:
        places, count = self.places, self._unrolled()
        loop = Var("steps", places.step.extent // count)

        def steps(numbers: Sequence[Index], sums: list[Value]) -> list[Value]:
            rows = self._in_rows(sums)
            for step in numbers:
                self._step(starts, step, rows)
            return list(itertools.chain(*rows))

        whole = [loop.index * count + k for k in range(count)]
        rest = [Index(offset=k) for k in range(loop.extent * count, places.step.extent)]
        return self._looped(
            places.part,
            lambda sums: steps(rest, self._looped(loop, partial(steps, whole), sums)),
            sums,
        )

    def _looped(
        self, var: Var, body: Callable[[list[Value]], list[Value]], sums: list[Value]
    ) -> list[Value]:
        return self.emitter.loop(var, body, sums) if var.extent > 1 else body(sums)

    def _step(self, starts: Sequence[Value], step: Index, sums: Rows) -> None:
        b, places = self.b, self.places
        lefts = [self._left(start, step) for start in starts]
        for j in range(places.fragment.extent):
            at = {places.step: step, places.fragment: Index(offset=j)}
            weights = self.result.right
            access = Access(weights.buffer, (weights.offset.substitute(at),))
            right = instructions.words(b, self.emitter.load(access))
            if self.shape.tensor:
                self._on_tensor_cores(lefts, right, 2 * j, sums)
                continue
            for left, row in zip(lefts, sums, strict=True):
                row[:] = instructions.multiply_add(b, row, [left[j]] * len(row), right)

    def _on_tensor_cores(
        self, lefts: Rows, right: list[Value], column: int, sums: Rows
    ) -> None:
        pair = slice(column, column + 2)
        for k, i in itertools.product(range(0, len(right), 2), range(0, len(sums), 2)):
            fragments = (each[k : k + 2] for each in (lefts[i], lefts[i + 1], right))
            totals = instructions.matrix_multiply_add(
                self.b, sums[i][pair] + sums[i + 1][pair], *fragments
            )
            sums[i][pair], sums[i + 1][pair] = totals[:2], totals[2:]

    def _left(self, start: Value, step: Index) -> list[Value]:
        """Read this lane's terms of a row. Past the end, the last piece serves."""
        b, places, shape, left = self.b, self.places, self.shape, self.result.left
        count, pieces = shape.terms // shape.piece, []
        share = step * 4 + places.thread.index % 4 if shape.tensor else step
        for number in (share * count + k for k in range(count)):
            at = {places.piece: number.at_most(places.piece.extent - 1)}
            offset = self._apart()[1].substitute(at).recombined()
            pointer = self.emitter.moved(start, left.buffer, offset)
            piece = self.emitter.bytes_at(
                left.buffer, pointer, left.offset, shape.piece
            )
            if is_float(left.buffer.dtype) and number.bounds[1] >= places.piece.extent:
                real = b.binary(
                    "icmp ult", self.emitter.index(number), places.piece.extent
                )
                piece = b.select(real, piece, constant(0, piece.element))  # 0 * inf
            pieces += [b.extract(piece, k) for k in range(piece.lanes)]
        return instructions.words(b, b.assemble(pieces))


class _Windows:
    def __init__(self, emitter: TilingEmitter, tile: WindowTile) -> None:
        self.emitter, self.b, self.tile = emitter, emitter.b, tile

    def emit(self) -> None:
        tile, done = self.tile, []
        for at in _points([tile.line, tile.pixel]):
            result = _Result(self.emitter, tile.stores[0].substitute(at, ()), CHANNELS)
            sums = result.start()
            for step in _points(tile.loops):
                lefts = self._left(result.left, step)
                rights = self._words(result.right, step, tile.multiplier.group)
                sums = instructions.multiply_add(self.b, sums, lefts, rights)
            done.append((result, sums))
        for result, sums in done:
            result.finish(sums)

    def _words(
        self, access: Access, at: Mapping[Var, Index], group: int = 1
    ) -> list[Value]:
        offset = access.offset.substitute(at)
        pointer = self.emitter.address(access.buffer, offset)
        loaded = self.emitter.bytes_at(access.buffer, pointer, offset, CHANNELS * group)
        return instructions.words(self.b, loaded)

    def _left(self, access: Access, step: dict[Var, Index]) -> list[Value]:
        """Return a word of taps for each channel."""
        place, group = self.tile.place, self.tile.multiplier.group
        first = step[self.tile.loops[-1]] * group
        taps = [
            self._words(access, step | {place: (first + k).at_most(place.extent - 1)})
            for k in range(group)
        ]
        if group == 1:
            return taps[0]
        return instructions.transposed(self.b, [word for (word,) in taps])


def _points(axes: Sequence[Var]) -> list[dict[Var, Index]]:
    numbers = ([Index(offset=k) for k in range(axis.extent)] for axis in axes)
    return [dict(zip(axes, each, strict=True)) for each in itertools.product(*numbers)]
