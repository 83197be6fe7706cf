"""A kernel as a function that runs a range of its tasks."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from opsapi.compiler.cpu import transposing, x86
from opsapi.compiler.cpu.regions import Region, regions
from opsapi.compiler.cpu.vectors import VectorUnit, windows
from opsapi.compiler.emit.arithmetic import stored_element
from opsapi.compiler.emit.builder import Builder, Value, constant, constants
from opsapi.compiler.emit.emitter import Emitter, lane_pattern
from opsapi.compiler.index import Index
from opsapi.compiler.schedule.ir import Access, Buffer, Expr, Guard, Kernel

_LEAST_PREFETCHED = 768 << 10
_READ_AHEAD, _WRITE_AHEAD = 4096, 2048

_Reader: TypeAlias = Callable[[Index, int], Value]
"""Reads so many elements of one buffer, from an offset."""


class CpuEmitter(Emitter):
    def __init__(self, unit: VectorUnit, processor: str) -> None:
        super().__init__(Builder("i64"))
        self.unit, self._processor = unit, processor or "generic"
        self._streams: set[Buffer] = set()
        self._prefetched: set[tuple[Buffer, Index]] = set()

    def function(self, kernel: Kernel, operands: Sequence[Buffer]) -> str:
        """Operand ``k`` lies ``places[2k + 1]`` bytes into ``slots[places[2k]]``."""
        b, slots, places = self.b, Value("%slots", "ptr"), Value("%places", "ptr")
        for k, buffer in enumerate(operands):
            slot, offset = (
                b.load(b.pointer(places, "i64", n), "i64", 1, 8)
                for n in (2 * k, 2 * k + 1)
            )
            base = b.load(b.pointer(slots, "ptr", slot), "ptr", 1, 8)
            self.pointers[buffer] = b.pointer(base, "i8", offset)
        self.enter(kernel)
        self._streams = _streams(kernel)
        begin, end = Value("%begin", "i64"), Value("%end", "i64")
        b.loop(begin, end, lambda task, _: self.task(kernel.task, task, kernel.body))
        bits = 8 * self.unit.bytes
        return (
            f"define void @kernel({slots}, {places}, i64 %step, {begin}, {end}) "
            f'nounwind "tune-cpu"="{self._processor}" '
            f'"min-legal-vector-width"="{bits}" "prefer-vector-width"="{bits}" {{\n'
            f"{b.body()}\nret void\n}}"
        )

    def comparison_type(self, largest: int) -> str:
        return "i16" if largest < 2**15 else "i32" if largest < 2**31 else "i64"

    def pointwise(self, e: Expr, args: Sequence[Value]) -> Value:
        register = self.unit.bytes
        if e.op == "saturate" and x86.can_pack(args[0].lanes, e.dtype, register):
            return x86.packed(self.b, args[0], e.dtype, register)
        if e.op == "ldexp" and register == 64 <= args[1].lanes * e.dtype.itemsize:
            return x86.ldexp(self.b, self.b.matched(*args), 64 // e.dtype.itemsize)
        if e.op == "high" and self.unit.x86 and args[0].lanes > 2:
            return x86.high(self.b, self.b.matched(*args), register)
        return super().pointwise(e, args)

    def lookup(self, e: Expr, picks: Value) -> Value:
        table = e.detail
        of_bytes = table.size == table.nbytes == 256
        if not (of_bytes and self.unit.bytes >= 32 and picks.lanes > 4):
            return super().lookup(e, picks)
        whole = self.read(table, self.address(table, Index()), 256)
        return x86.looked_up(
            self.b, whole, self.b.resize(picks, "i8", signed=False), self.unit
        )

    def gather(self, access: Access, picks: Value | None = None) -> Value:
        """Where offsets fit 32 bits, a register holds twice as many."""
        (scalar, pattern), buffer = lane_pattern(access.offset), access.buffer
        suits = pattern is not None and not access.guards and buffer.size < 2**31
        if not (suits and picks and picks.lanes >= 4):
            return super().gather(access, picks)
        b = self.b
        stored = stored_element(buffer.dtype)
        base = self.address(buffer, scalar)
        offsets = b.binary("mul", b.resize(picks, "i32", signed=True), access.stride)
        offsets = b.binary("add", offsets, constants(pattern.tolist(), "i32"))
        # Taking two lanes out at once is faster, but LLVM 22 can lose the mask.
        places = (b.extract(offsets, k) for k in range(offsets.lanes))
        return b.assemble(
            [self.read(buffer, b.pointer(base, stored, k)) for k in places]
        )

    def load_together(self, accesses: Sequence[Access]) -> dict[Access, Value]:
        """Transpose blocks, and let loads read the padding among their lanes.

        That is unsafe only at the two ends of a buffer. So neighbouring loads share
        one test, and where it fails they read from a copy that has room around it.
        """
        readers = {a: self._reader(a) for a in accesses if not a.guards}
        padded: dict[Access, _Reader] = {}
        for region in regions(accesses):
            padded |= dict.fromkeys(region.accesses, self._padded_reader(region))
        readers |= padded
        values: dict[Access, Value] = {}
        for block in transposing.blocks(list(readers)):
            (scalar, pattern), read = lane_pattern(block[0].offset), readers[block[0]]
            rows = [read(scalar + k, len(block)) for k in pattern.tolist()]
            values |= zip(block, transposing.transposed(self.b, rows), strict=True)
        rest = (access for access in padded if access not in values)
        return values | {a: self._vector(a.offset, padded[a]) for a in rest}

    def _reader(self, access: Access) -> _Reader:
        def read(start: Index, width: int) -> Value:
            self._prefetch(access.buffer, start, width, write=False)
            address = self.address(access.buffer, start, access.guards)
            return self.read(access.buffer, address, width)

        return read

    def _padded_reader(self, region: Region) -> _Reader:
        buffer, stored = region.buffer, stored_element(region.buffer.dtype)
        base = self._readable(buffer, region.start, region.length)

        def read(start: Index, width: int) -> Value:
            self._prefetch(buffer, start, width, write=False)
            address = self.b.pointer(base, stored, (start - region.start).offset)
            return self.read(buffer, address, width)

        return read

    def _readable(self, buffer: Buffer, start: Index, length: int) -> Value:
        b, stored = self.b, stored_element(buffer.dtype)
        fits = Guard(start, max(buffer.size - length + 1, 0))
        if fits.always:
            return self.address(buffer, start)
        spare, inside = b.stack(stored, length), self.holds([fits])

        def copy() -> None:
            zero, size = constant(0, "i64"), constant(buffer.size, "i64")
            first, last = (
                b.intrinsic("smin", b.intrinsic("smax", self.index(end), zero), size)
                for end in (start, start + length)
            )
            b.copy(
                b.pointer(spare, stored, b.binary("sub", first, self.index(start))),
                b.pointer(self.pointers[buffer], stored, first),
                b.binary("mul", b.binary("sub", last, first), buffer.dtype.itemsize),
            )

        b.unless(inside, copy)
        pointer = b.select(inside, self.address(buffer, start), spare)
        return pointer._replace(depth=b.depth)  # No load may move ahead of the copy.

    def load(self, access: Access) -> Value:
        _, pattern = lane_pattern(access.offset)
        if (
            pattern is None
            or access.varies_by_lane
            or np.ptp(pattern) >= access.buffer.size
        ):
            return self.gather(access)
        return self._vector(access.offset, self._reader(access))

    def _vector(self, offset: Index, read: _Reader) -> Value:
        scalar, pattern = lane_pattern(offset)
        return self.patterned(pattern, lambda start, n: read(scalar + start, n))

    def patterned(self, pattern: Any, read: Callable[[int, int], Value]) -> Value:
        """Read a few contiguous windows and shuffle them, or else each lane."""
        offsets = pattern.tolist()
        if offsets == list(range(offsets[0], offsets[0] + len(offsets))):
            return read(offsets[0], len(offsets))
        if not (cover := windows(pattern)):
            return self.b.assemble([read(k, 1) for k in offsets])
        (width, starts), lanes = cover, np.arange(len(pattern))
        result = None
        for start in starts:
            inside = (start <= pattern) & (pattern < start + width)
            places = np.where(inside, pattern - start, -1).tolist()
            part = self.b.shuffle(read(start, width), places)
            picks = np.where(inside, lanes, lanes + len(lanes)).tolist()
            result = part if result is None else self.b.shuffle(part, picks, result)
        assert result is not None
        return result

    def store(self, target: Access, value: Value) -> None:
        scalar, pattern = lane_pattern(target.offset)
        self._prefetch(
            target.buffer, scalar + int(pattern[0]), len(pattern), write=True
        )
        super().store(target, value)

    def _prefetch(
        self, buffer: Buffer, start: Index, width: int, *, write: bool
    ) -> None:
        """Ask for a line of a stream well before it is needed."""
        size, ahead = buffer.dtype.itemsize, _WRITE_AHEAD if write else _READ_AHEAD
        line = Index(start.terms, (ahead + start.offset * size // 64 * 64) // size)
        streaming = buffer in self._streams and 4 * width * size >= self.unit.bytes
        if streaming and (buffer, line) not in self._prefetched:
            self._prefetched.add((buffer, line))
            self.b.prefetch(self.address(buffer, line), write=write)


def _streams(kernel: Kernel) -> set[Buffer]:
    """Return the large buffers, if a kernel writes about as much as it reads.

    Only then does prefetching pay: a processor keeps up with one stream by itself.
    """
    written = kernel.stores()[-1].target.buffer
    large = {b for b in kernel.buffers() if b.nbytes >= _LEAST_PREFETCHED}
    balanced = [b for b in large if 0.5 < b.nbytes / written.nbytes < 2]
    return large if len(balanced) > 1 else set()
