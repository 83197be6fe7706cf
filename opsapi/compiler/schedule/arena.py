"""Giving every buffer its place: an argument, the scratch arena or the constants."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from opsapi.compiler.schedule.ir import Buffer

ALIGNMENT = 128


def _aligned(nbytes: int) -> int:
    return nbytes + -nbytes % ALIGNMENT


@dataclass(frozen=True)
class Plan:
    offsets: dict[Buffer, int]
    scratch_bytes: int
    constants: bytes


def plan(kernels: Sequence[Sequence[Buffer]]) -> Plan:
    """Pack the constants, and let scratch buffers share memory by their lifetimes."""
    lifetimes: dict[Buffer, range] = {}
    for number, buffers in enumerate(kernels):
        for buffer in buffers:
            first = lifetimes[buffer].start if buffer in lifetimes else number
            lifetimes[buffer] = range(first, number + 1)

    offsets: dict[Buffer, int] = {}
    scratch = [buffer for buffer in lifetimes if buffer.space == "scratch"]
    for buffer in sorted(scratch, key=lambda buffer: -buffer.nbytes):
        start, life = 0, lifetimes[buffer]
        for other in sorted(offsets, key=offsets.__getitem__):
            meets = (
                life.start < lifetimes[other].stop
                and lifetimes[other].start < life.stop
            )
            if meets and offsets[other] < start + buffer.nbytes:
                start = max(start, _aligned(offsets[other] + other.nbytes))
        offsets[buffer] = start
    scratch_bytes = max((offsets[b] + b.nbytes for b in scratch), default=0)

    constants = bytearray()
    for buffer in lifetimes:
        if buffer.space == "constant":
            offsets[buffer] = len(constants)
            constants += buffer.detail.tobytes().ljust(_aligned(buffer.nbytes), b"\0")
    return Plan(offsets, scratch_bytes, bytes(constants))
