"""A kernel as a function that runs a range of its tasks."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from opsapi.compiler.cpu import transposing, x86
from opsapi.compiler.cpu.regions import regions
from opsapi.compiler.cpu.vectors import VectorUnit, windows
from opsapi.compiler.emit.arithmetic import stored_element
from opsapi.compiler.emit.builder import Builder, Value, constant
from opsapi.compiler.emit.emitter import Emitter, lane_pattern
from opsapi.compiler.index import Index
from opsapi.compiler.schedule.ir import Access, Buffer, Expr, Guard, Kernel

_LEAST_PREFETCHED = 768 << 10
_READ_AHEAD, _WRITE_AHEAD = 4096, 2048


class CpuEmitter(Emitter):
    def __init__(self, unit: VectorUnit, processor: str) -> None:
        super().__init__(Builder("i64"))
        self._unit, self._processor = unit, processor or "generic"
        self._regions: dict[Access, tuple[Value, Index]] = {}
        self._columns: dict[Access, Value] = {}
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
        bits = 8 * self._unit.bytes
        return (
            f"define void @kernel({slots}, {places}, i64 %step, {begin}, {end}) "
            f'nounwind "tune-cpu"="{self._processor}" '
            f'"min-legal-vector-width"="{bits}" "prefer-vector-width"="{bits}" {{\n'
            f"{b.body()}\nret void\n}}"
        )

    def comparison_type(self, largest: int) -> str:
        return "i16" if largest < 2**15 else "i32" if largest < 2**31 else "i64"

    def pointwise(self, e: Expr, args: Sequence[Value]) -> Value:
        register = self._unit.bytes
        if e.op == "saturate" and x86.can_pack(args[0].lanes, e.dtype, register):
            return x86.packed(self.b, args[0], e.dtype, register)
        return super().pointwise(e, args)

    def lookup(self, e: Expr, picks: Value) -> Value:
        table = e.detail
        of_bytes = table.size == table.nbytes == 256
        if not (of_bytes and self._unit.bytes >= 32 and picks.lanes > 4):
            return super().lookup(e, picks)
        whole = self.read(table, self.address(table, Index()), 256)
        return x86.looked_up(
            self.b, whole, self.b.resize(picks, "i8", signed=False), self._unit
        )

    def foresee(self, accesses: Sequence[Access]) -> None:
        """Let loads that have padding among their lanes read it, and mask it later.

        That is unsafe only at the two ends of a buffer. So neighbouring loads share
        one test, and where it fails they read from a copy that has room around it.
        """
        for access in accesses:
            self._regions.pop(access, None)
            self._columns.pop(access, None)
        for region in regions(accesses):
            pointer = self._readable(region.buffer, region.start, region.length)
            self._regions |= dict.fromkeys(region.accesses, (pointer, region.start))
        for block in transposing.blocks(list(filter(self._is_plain, accesses))):
            scalar, pattern = lane_pattern(block[0].offset)
            rows = [
                self._window(block[0], scalar + k, len(block)) for k in pattern.tolist()
            ]
            self._columns |= zip(
                block, transposing.transposed(self.b, rows), strict=True
            )

    def _is_plain(self, access: Access) -> bool:
        """Tell whether every lane's element, and any between them, may be read."""
        return not access.guards or access in self._regions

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
        return b.select(inside, self.address(buffer, start), spare)._replace(
            depth=b.depth
        )

    def load(self, access: Access) -> Value:
        """Read a few contiguous windows, and shuffle them into the lanes."""
        if access in self._columns:
            return self._columns[access]
        scalar, pattern = lane_pattern(access.offset)
        cover = None if pattern is None else windows(pattern)
        if pattern is not None and not cover and self._is_plain(access):
            return self.b.assemble(
                [self._window(access, scalar + k, 1) for k in pattern.tolist()]
            )
        at_once = access in self._regions or not access.varies_by_lane
        if not (cover and at_once) or cover[0] > access.buffer.size:
            return self.gather(access)
        (width, starts), lanes = cover, np.arange(len(pattern))
        result = None
        for start in starts:
            inside = (start <= pattern) & (pattern < start + width)
            window = self._window(access, scalar + start, width)
            part = self.b.shuffle(
                window, np.where(inside, pattern - start, -1).tolist()
            )
            picks = np.where(inside, lanes, lanes + len(lanes)).tolist()
            result = part if result is None else self.b.shuffle(part, picks, result)
        assert result is not None
        return result

    def store(self, target: Access, value: Value) -> None:
        if value.lanes > 1:
            scalar, pattern = lane_pattern(target.offset)
            self._prefetch(target.buffer, scalar + int(pattern[0]), write=True)
        super().store(target, value)

    def _prefetch(self, buffer: Buffer, start: Index, *, write: bool) -> None:
        """Ask for a line of a stream well before it is needed."""
        size = buffer.dtype.itemsize
        ahead = (
            _WRITE_AHEAD if write else _READ_AHEAD
        ) + start.offset * size // 64 * 64
        line = Index(start.terms, ahead // size)
        if buffer in self._streams and (buffer, line) not in self._prefetched:
            self._prefetched.add((buffer, line))
            self.b.prefetch(self.address(buffer, line), write=write)

    def _window(self, access: Access, start: Index, width: int) -> Value:
        buffer = access.buffer
        if width * buffer.dtype.itemsize >= self._unit.bytes // 4:
            self._prefetch(buffer, start, write=False)
        if access not in self._regions:
            return self.read(buffer, self.address(buffer, start, access.guards), width)
        pointer, first = self._regions[access]
        pointer = self.b.pointer(
            pointer, stored_element(buffer.dtype), (start - first).offset
        )
        return self.read(buffer, pointer, width)


def _streams(kernel: Kernel) -> set[Buffer]:
    """Return the large buffers, if a kernel writes about as much as it reads.

    Only then does prefetching pay: a processor keeps up with one stream by itself.
    """
    written = kernel.stores()[-1].target.buffer
    large = {b for b in kernel.buffers() if b.nbytes >= _LEAST_PREFETCHED}
    balanced = [b for b in large if 0.5 < b.nbytes / written.nbytes < 2]
    return large if len(balanced) > 1 else set()
