"""Reading vectors whose lanes lie far apart, when neighbouring vectors are read too.

Each 16 bytes of a register then hold a small square block, which a few rounds of
interleaving transpose. Every instruction set does that well.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from opsapi.compiler.emit.builder import Builder, Value
from opsapi.compiler.emit.emitter import lane_pattern
from opsapi.compiler.index import Index
from opsapi.compiler.schedule.ir import Access, Buffer

BLOCK_BYTES = 16


def blocks(accesses: Sequence[Access]) -> Iterator[list[Access]]:
    """Find runs of scattered loads, each one element on from the last."""
    alike: dict[tuple[Buffer, Index, int], dict[int, Access]] = defaultdict(dict)
    for access in accesses:
        scalar, pattern = lane_pattern(access.offset)
        side = BLOCK_BYTES // access.buffer.dtype.itemsize
        fills = pattern is not None and len(pattern) >= side
        if fills and np.diff(pattern).min() > side // 2:
            kind = access.buffer, access.offset - scalar.offset, side
            alike[kind][scalar.offset] = access
    for (*_, side), by_offset in alike.items():
        for start in sorted(by_offset):
            if all(start + k in by_offset for k in range(side)):
                yield [by_offset.pop(start + k) for k in range(side)]


def transposed(b: Builder, rows: Sequence[Value]) -> list[Value]:
    """Turn a short row for each lane into a vector for each column."""
    side = rows[0].lanes
    vectors = [b.concatenate(rows[k::side]) for k in range(side)]
    lanes = np.arange(len(rows)).reshape(-1, 2, side // 2)
    low, high = (
        np.stack([half, half + len(rows)], -1).ravel().tolist()
        for half in lanes.swapaxes(0, 1)
    )
    for _ in range(side.bit_length() - 1):
        pairs = zip(vectors[: side // 2], vectors[side // 2 :], strict=True)
        vectors = [b.shuffle(x, picks, y) for x, y in pairs for picks in (low, high)]
    return vectors
