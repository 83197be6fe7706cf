"""A kernel as a function that runs a range of its tasks."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from opsapi.compiler.cpu.vectors import VectorUnit, windows
from opsapi.compiler.emit.arithmetic import stored_element
from opsapi.compiler.emit.builder import Builder, Value, constant
from opsapi.compiler.emit.emitter import Emitter, lane_of, lane_pattern
from opsapi.compiler.index import Index
from opsapi.compiler.schedule.ir import Access, Buffer, Expr, Guard, Kernel


class CpuEmitter(Emitter):
    def __init__(self, unit: VectorUnit, processor: str) -> None:
        super().__init__(Builder("i64"))
        self._unit, self._processor = unit, processor or "generic"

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
        self.allocate_locals(kernel)
        begin, end = Value("%begin", "i64"), Value("%end", "i64")
        b.loop(begin, end, lambda task, _: self.task(kernel.task, task, kernel.body))
        bits = 8 * self._unit.bytes
        return (
            f"define void @kernel({slots}, {places}, {begin}, {end}) nounwind "
            f'"tune-cpu"="{self._processor}" '
            f'"min-legal-vector-width"="{bits}" "prefer-vector-width"="{bits}" {{\n'
            f"{b.body()}\nret void\n}}"
        )

    def comparison_type(self, largest: int) -> str:
        return "i16" if largest < 2**15 else "i32" if largest < 2**31 else "i64"

    def load(self, access: Access) -> Value:
        """Read a few contiguous windows, and shuffle them into the lanes."""
        scalar, pattern = lane_pattern(access.offset)
        cover = None if pattern is None else windows(pattern)
        if cover is None or cover[0] > access.buffer.size:
            return self.gather(access)
        width, starts = cover
        result = None
        for start in starts:
            window = self._window(access, scalar + start, width)
            inside = (start <= pattern) & (pattern < start + width)
            part = self.b.shuffle(
                window, np.where(inside, pattern - start, -1).tolist()
            )
            lanes = np.arange(len(pattern))
            picks = np.where(inside, lanes, lanes + len(pattern)).tolist()
            result = part if result is None else self.b.shuffle(part, picks, result)
        assert result is not None
        return result

    def _window(self, access: Access, start: Index, width: int) -> Value:
        """Read ``width`` elements. Lanes that fail a guard may read anything valid."""
        b, buffer = self.b, access.buffer
        whole = [guard for guard in access.guards if lane_of(guard.value) is None]
        fits = Guard(start, buffer.size - width + 1)
        if not access.guards or fits.always:
            return self.read(buffer, self.address(buffer, start), width)
        if len(whole) == len(access.guards):
            return self.read(buffer, self.address(buffer, start, whole), width)
        # Only at the very ends of the buffer does the window stick out of it.
        stored, inside = stored_element(buffer.dtype), self.holds([fits])
        spare = b.stack(stored, width)
        needed = b.binary("xor", inside, 1)
        with b.when(b.binary("and", self.holds(whole), needed) if whole else needed):
            self._copy_clamped(buffer, self.index(start), spare, width)
        pointer = b.select(inside, self.address(buffer, start), spare)
        return b.load(pointer, stored, width, buffer.dtype.itemsize, b.depth)

    def _copy_clamped(
        self, buffer: Buffer, start: Value, spare: Value, width: int
    ) -> None:
        b, stored = self.b, stored_element(buffer.dtype)
        first, last, stop = (constant(n, "i64") for n in (0, buffer.size - 1, width))

        def copy(k: Value, _: Any) -> None:
            offset = b.intrinsic(
                "smin", b.intrinsic("smax", b.binary("add", start, k), first), last
            )
            value = self.read(buffer, b.pointer(self.pointers[buffer], stored, offset))
            b.effect(f"store {value}, {b.pointer(spare, stored, k)}")

        b.loop(first, stop, copy)

    def lookup(self, e: Expr, picks: Value) -> Value:
        """Look 64 bytes up at once, in a table that fills four registers."""
        b, table = self.b, e.detail
        if not (
            self._unit.permutes_bytes
            and table.size == table.nbytes == 256
            and picks.lanes > 1
        ):
            return super().lookup(e, picks)
        picks = b.resize(picks, "i8", signed=False)
        quarters = [
            self.read(table, self.address(table, Index(offset=64 * k)), 64)
            for k in range(4)
        ]
        results = []
        for start in range(0, picks.lanes, 64):
            part = b.shuffle(
                picks, [k if k < picks.lanes else -1 for k in range(start, start + 64)]
            )
            low, high = (
                b.call(
                    "llvm.x86.avx512.vpermi2var.qi.512", "i8", 64, first, part, second
                )
                for first, second in (quarters[:2], quarters[2:])
            )
            results.append(b.select(b.binary("icmp slt", part, 0), high, low))
        return b.shuffle(b.concatenate(results), range(picks.lanes))
