"""Giving every buffer its place: in the scratch arena, or among the constants."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from opsapi.compiler.schedule.ir import Buffer

ALIGNMENT = 128


def _aligned(nbytes: int) -> int:
    return nbytes + -nbytes % ALIGNMENT


def scratch(
    steps: Iterable[Iterable[Buffer]], spare: int = 0
) -> tuple[dict[Buffer, int], int]:
    """Let the buffers of some steps share memory by their lifetimes.

    The smallest, up to ``spare`` bytes of them, get memory of their own.
    """
    lifetimes: dict[Buffer, range] = {}
    number = 0
    for number, buffers in enumerate(steps):
        for buffer in (buffer for buffer in buffers if buffer.space == "scratch"):
            first = lifetimes[buffer].start if buffer in lifetimes else number
            lifetimes[buffer] = range(first, number + 1)
    by_size = sorted(lifetimes, key=lambda buffer: -buffer.nbytes)
    for buffer in reversed(by_size):
        if (spare := spare - buffer.nbytes) > 0:
            lifetimes[buffer] = range(number + 1)

    offsets: dict[Buffer, int] = {}
    # The bytes that are taken at each step, and those that are first taken there.
    taken: dict[int, list[tuple[int, int]]] = defaultdict(list)
    begun: dict[int, list[tuple[int, int]]] = defaultdict(list)
    for buffer in by_size:
        life, size, start = lifetimes[buffer], _aligned(buffer.nbytes), 0
        later = (span for step in life[1:] for span in begun[step])
        for begin, end in sorted([*taken[life.start], *later]):
            if begin < start + size:
                start = max(start, end)
        offsets[buffer], span = start, (start, start + size)
        begun[life.start].append(span)
        for step in life:
            taken[step].append(span)
    return offsets, max((start + b.nbytes for b, start in offsets.items()), default=0)


def constants(buffers: Iterable[Buffer]) -> tuple[dict[Buffer, int], bytes]:
    """Pack the constants among these, in the order in which they come."""
    offsets: dict[Buffer, int] = {}
    packed = bytearray()
    for buffer in buffers:
        if buffer.space == "constant" and buffer not in offsets:
            offsets[buffer] = len(packed)
            packed += buffer.detail.tobytes().ljust(_aligned(buffer.nbytes), b"\0")
    return offsets, bytes(packed)
