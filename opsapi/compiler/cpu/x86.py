"""Sequences of x86 instructions that LLVM does not find by itself."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from itertools import pairwise

import numpy as np

from opsapi.arrays import DType
from opsapi.compiler.cpu.vectors import VectorUnit
from opsapi.compiler.emit.builder import Builder, Value, constant

_PACKS = {32: "llvm.x86.avx2.pack{}", 64: "llvm.x86.avx512.pack{}.512"}
_SHUFFLES = {32: "llvm.x86.avx2.pshuf.b", 64: "llvm.x86.avx512.pshuf.b.512"}


def _registers(b: Builder, x: Value, lanes: int) -> list[Value]:
    """Cut a vector into parts of so many lanes, padding a short one."""
    return [
        b.shuffle(x, [k if k < x.lanes else -1 for k in range(start, start + lanes)])
        for start in range(0, x.lanes, lanes)
    ]


def can_pack(lanes: int, dtype: DType, register_bytes: int) -> bool:
    return register_bytes in _PACKS and lanes * dtype.itemsize >= register_bytes


def packed(b: Builder, x: Value, dtype: DType, register_bytes: int) -> Value:
    """Narrow int32 with saturation, two registers into one at each step."""
    parts = _registers(b, x, register_bytes // 4)
    sign = "ss" if dtype.kind == "i" else "us"
    steps = [(f"{sign}dw", "i16")]
    if dtype.itemsize == 1:
        steps = [("ssdw", "i16"), (f"{sign}wb", "i8")]
    for suffix, element in steps:
        name = _PACKS[register_bytes].format(suffix)
        pairs = zip(parts[::2], parts[1::2], strict=True)
        parts = [b.call(name, element, 2 * low.lanes, low, high) for low, high in pairs]
    # Packing works within 16 bytes, so it leaves groups of four lanes interleaved.
    order = np.arange(parts[0].lanes).reshape(register_bytes // 16, -1, 4)
    picks = order.swapaxes(0, 1).ravel().tolist()
    return b.concatenate([b.shuffle(part, picks) for part in parts])


def ldexp(b: Builder, args: Sequence[Value], lanes: int) -> Value:
    name = f"llvm.x86.avx512.mask.scalef.p{'s' if lanes == 16 else 'd'}.512"
    plain = constant(-1, f"i{lanes}"), constant(4, "i32")  # No mask or rounding mode.
    pairs = zip(*(_registers(b, v, lanes) for v in args), strict=True)
    return b.concatenate(
        [b.call(name, x.element, lanes, x, k, x, *plain) for x, k in pairs]
    )


def high(b: Builder, args: Sequence[Value], register_bytes: int) -> Value:
    """Compute ``(x * factor + offset) >> 32``, on the even lanes and on the odd."""
    lanes, results = min(register_bytes // 4, args[0].lanes), []

    def widened(v: Value, odd: int) -> Value:
        picked = b.shuffle(v, [k | odd for k in range(lanes)])
        pairs = b.convert("bitcast", picked, "i64", lanes // 2)
        return b.binary("ashr", b.binary("shl", pairs, 32), 32)

    def half(x: Value, factor: Value, offset: Value, odd: int) -> Value:
        product = b.binary("mul", widened(x, odd), widened(factor, odd))
        total = b.binary("add", product, b.shuffle(offset, range(odd, lanes, 2)))
        return b.convert("bitcast", total, "i32", lanes)

    upper_words = [k % 2 * lanes + (k | 1) for k in range(lanes)]
    for x, factor, offset in zip(*(_registers(b, v, lanes) for v in args), strict=True):
        evens, odds = (half(x, factor, offset, odd) for odd in (0, 1))
        results.append(b.shuffle(evens, upper_words, odds))
    return b.concatenate(results)


def looked_up(b: Builder, table: Value, picks: Value, unit: VectorUnit) -> Value:
    """Look bytes up in a vector of 256."""
    look = _by_permutes if unit.permutes_bytes else _by_shuffles
    results = [look(b, table, part) for part in _registers(b, picks, unit.bytes)]
    return b.shuffle(b.concatenate(results), range(picks.lanes))


def _by_permutes(b: Builder, table: Value, picks: Value) -> Value:
    quarters = _registers(b, table, 64)
    low, high = (
        b.call("llvm.x86.avx512.vpermi2var.qi.512", "i8", 64, first, picks, second)
        for first, second in (quarters[:2], quarters[2:])
    )
    return b.select(b.binary("icmp slt", picks, 0), high, low)


def _by_shuffles(b: Builder, table: Value, picks: Value) -> Value:
    """A shuffle picks from 16 bytes, or gives zero if its pick is negative.

    So each pick sees its own 16 and all before them, whose differences telescope.
    """
    name, halves = _SHUFFLES[picks.lanes], []
    for first in (0, 128):
        starts = range(first, first + 128, 16)
        parts = [
            b.shuffle(table, [s + k % 16 for k in range(picks.lanes)]) for s in starts
        ]
        differences = [parts[0], *(b.binary("xor", x, y) for x, y in pairwise(parts))]
        low = b.binary("and", picks, 127)
        seen = (
            b.call(name, "i8", picks.lanes, part, b.binary("sub", low, 16 * k))
            for k, part in enumerate(differences)
        )
        halves.append(reduce(lambda x, y: b.binary("xor", x, y), seen))
    return b.select(b.binary("icmp slt", picks, 0), halves[1], halves[0])
