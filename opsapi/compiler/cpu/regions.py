"""Finding the stretches of memory that a tile's padded loads read."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from opsapi.compiler.emit.emitter import lane_pattern
from opsapi.compiler.index import Index
from opsapi.compiler.schedule.ir import Access, Buffer

_WIDEST_GAP = 256
_WIDEST_SPAN = 2048


@dataclass
class Region:
    """A stretch of a buffer that holds all that some loads read."""

    buffer: Buffer
    start: Index
    length: int
    accesses: list[Access]


def regions(accesses: Sequence[Access]) -> list[Region]:
    """Gather loads that lie close, where any has a guard on its lanes."""
    spans = []
    padded = {access.buffer for access in accesses if access.varies_by_lane}
    for access in (access for access in accesses if access.buffer in padded):
        scalar, pattern = lane_pattern(access.offset)
        if pattern is not None and np.ptp(pattern) < _WIDEST_SPAN:
            low, high = int(pattern.min()), int(pattern.max())
            spans.append(Region(access.buffer, scalar + low, high - low + 1, [access]))
    joined: list[Region] = []
    for span in sorted(spans, key=lambda span: span.start.offset):
        for region in joined:
            apart = span.start - region.start
            near = not apart.terms and apart.offset <= region.length + _WIDEST_GAP
            if near and region.buffer is span.buffer:
                region.length = max(region.length, apart.offset + span.length)
                region.accesses += span.accesses
                break
        else:
            joined.append(span)
    return [r for r in joined if any(access.varies_by_lane for access in r.accesses)]
