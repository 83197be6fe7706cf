"""Giving every buffer its place: in the scratch arena, or among the constants."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from opsapi.compiler.schedule.ir import Buffer

ALIGNMENT = 128


def _aligned(nbytes: int) -> int:
    return nbytes + -nbytes % ALIGNMENT


def scratch(steps: Iterable[Iterable[Buffer]]) -> tuple[dict[Buffer, int], int]:
    """Let the buffers of some steps share memory by their lifetimes."""
    lifetimes: dict[Buffer, tuple[int, int]] = {}
    for number, buffers in enumerate(steps):
        for buffer in buffers:
            if buffer.space == "scratch":
                lifetimes[buffer] = lifetimes.get(buffer, (number,))[0], number
    offsets: dict[Buffer, int] = {}
    alive: list[list[tuple[int, int]]] = [
        [] for _ in range(max((last + 1 for _, last in lifetimes.values()), default=0))
    ]
    for buffer in sorted(lifetimes, key=lambda buffer: -buffer.nbytes):
        (first, last), size, start = lifetimes[buffer], _aligned(buffer.nbytes), 0
        life = alive[first : last + 1]
        for begin, end in sorted({taken for step in life for taken in step}):
            if begin < start + size:
                start = max(start, end)
        offsets[buffer] = start
        for step in life:
            step.append((start, start + size))
    return offsets, max((start + b.nbytes for b, start in offsets.items()), default=0)


def constants(buffers: Sequence[Buffer]) -> tuple[dict[Buffer, int], bytes]:
    """Pack the constants among these, in the order in which they come."""
    offsets: dict[Buffer, int] = {}
    packed = bytearray()
    for buffer in buffers:
        if buffer.space == "constant" and buffer not in offsets:
            offsets[buffer] = len(packed)
            packed += buffer.detail.tobytes().ljust(_aligned(buffer.nbytes), b"\0")
    return offsets, bytes(packed)
