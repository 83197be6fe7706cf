"""Sequences of x86 instructions that LLVM does not find by itself."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from opsapi.arrays import DType
from opsapi.compiler.emit.builder import Builder, Value

_PACKS = {32: "llvm.x86.avx2.pack{}", 64: "llvm.x86.avx512.pack{}.512"}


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
        name, pairs = (
            _PACKS[register_bytes].format(suffix),
            zip(parts[::2], parts[1::2], strict=True),
        )
        parts = [b.call(name, element, 2 * low.lanes, low, high) for low, high in pairs]
    # Packing works within 16 bytes, so it leaves groups of four lanes interleaved.
    order = np.arange(parts[0].lanes).reshape(register_bytes // 16, -1, 4)
    picks = order.swapaxes(0, 1).ravel().tolist()
    return b.concatenate([b.shuffle(part, picks) for part in parts])


def looked_up(b: Builder, quarters: Sequence[Value], picks: Value) -> Value:
    """Look bytes up in a table of 256 that fills four AVX-512 registers."""
    results = []
    for part in _registers(b, picks, 64):
        low, high = (
            b.call("llvm.x86.avx512.vpermi2var.qi.512", "i8", 64, first, part, second)
            for first, second in (quarters[:2], quarters[2:])
        )
        results.append(b.select(b.binary("icmp slt", part, 0), high, low))
    return b.shuffle(b.concatenate(results), range(picks.lanes))
