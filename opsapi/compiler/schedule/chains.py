"""Choosing the chains that run in strips, by an estimate of their cycles."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from opsapi.compiler.index import ceil_div
from opsapi.compiler.schedule.footprints import Footprint, Span
from opsapi.compiler.schedule.ir import Buffer, Kernel
from opsapi.compiler.schedule.strips import Band, Flow

_CYCLES_PER_THREAD = 12000
"""Less work than this does not repay handing it to another thread."""
_MEETING_CYCLES = 3500
_CALL_CYCLES = 40
_LONGEST_CHAIN = 96
_NEAR, _FAR, _FOREIGN = 128, 16, 5
"""Bytes per cycle: from a core's own cache, from beyond it, and from another core's."""


class Machine(NamedTuple):
    threads: int
    cache_bytes: int


class _Choice(NamedTuple):
    """The last chain of a plan for some kernels. No bands means a lone kernel."""

    cycles: float
    start: int
    bands: int = 0
    strips: int = 0


def sharers(cycles: int, tasks: int, threads: int) -> int:
    """Return how many threads a kernel on its own is worth."""
    return max(min(threads, tasks, cycles // _CYCLES_PER_THREAD), 1)


def planned(flow: Flow, machine: Machine) -> list[Kernel | list[Band]]:
    """Cut the kernels into the chains that take the least time in all."""
    counts = {machine.threads, *(4**k for k in range(5) if 4**k < machine.threads)}
    best = [_Choice(0, 0)]
    for stop, footprint in enumerate(flow.footprints, 1):
        options = [_Choice(_alone(footprint, machine), stop - 1)]
        options += (c for bands in counts for c in _chains(flow, stop, bands, machine))
        last = min(
            options, key=lambda option: best[option.start].cycles + option.cycles
        )
        best.append(last._replace(cycles=best[last.start].cycles + last.cycles))
    steps: list[Kernel | list[Band]] = []
    stop = len(flow.footprints)
    while stop:
        _, start, count, strips = best[stop]
        bands = [flow.band(range(start, stop), k, count, strips) for k in range(count)]
        steps.append(bands or flow.footprints[start].kernel)
        stop = start
    return steps[::-1]


def _alone(footprint: Footprint, machine: Machine) -> float:
    cost, tasks = footprint.kernel.cost, footprint.kernel.task.extent
    threads = sharers(cost, tasks, machine.threads)
    share = Span(0, ceil_div(tasks, threads))
    cycles = cost * share.size / tasks + _CALL_CYCLES + _MEETING_CYCLES * (threads > 1)
    for trail in footprint.writes.values():
        cycles += _traffic(trail.bytes_of(share).size, machine)
    return cycles + sum(_foreign(footprint, share, threads).values())


def _chains(flow: Flow, stop: int, bands: int, machine: Machine) -> Iterator[_Choice]:
    """Yield ever longer chains that end at ``stop``, as a middle band finds them."""
    longest = range(max(stop - _LONGEST_CHAIN, 0), stop)
    cycles, fair, constants = float(_MEETING_CYCLES * (bands > 1)), 0.0, 0
    windows: dict[Buffer, int] = {}
    foreign: dict[Buffer, float] = {}
    for start, tasks in flow.needs(longest, Span(bands // 2, bands // 2 + 1), bands):
        footprint = flow.footprints[start]
        cycles += footprint.kernel.cost * tasks.size / footprint.kernel.task.extent
        fair += footprint.kernel.cost / bands
        if footprint.scatters or cycles > 2 * fair + 4 * _MEETING_CYCLES:
            return
        constants += footprint.constant_bytes
        foreign |= _foreign(footprint, tasks, bands) | dict.fromkeys(
            footprint.writes, 0
        )
        for buffer, trail in footprint.writes.items():
            size = trail.bytes_of(tasks).size
            if flow.is_window(buffer, longest) and _is_read_in_order(flow, buffer):
                windows[buffer] = max(windows.get(buffer, 0), size)
            elif flow.first_writer[buffer] == start:
                cycles += _traffic(buffer.nbytes // bands, machine)
        # A buffer's writers stay together.
        if start < stop - 1 and all(
            flow.first_writer[b] == start for b in footprint.writes
        ):
            strips = _strips(list(windows.values()), machine)
            again = constants / (_NEAR if 2 * constants < machine.cache_bytes else _FAR)
            more = (strips - 1) * again + strips * (stop - start) * _CALL_CYCLES
            yield _Choice(cycles + more + sum(foreign.values()), start, bands, strips)


def _strips(windows: list[int], machine: Machine) -> int:
    """In one strip, windows take turns in memory. In several, all are there at once."""
    if 4 * max(windows, default=0) <= machine.cache_bytes:
        return 1
    return ceil_div(4 * sum(windows), machine.cache_bytes)


def _is_read_in_order(flow: Flow, buffer: Buffer) -> bool:
    starts, stops = flow.footprints[flow.last_reader[buffer]].reads[buffer]
    return 2 * (stops[0] - starts[0]) <= buffer.nbytes


def _traffic(nbytes: int, machine: Machine) -> float:
    """Return what a thread's part of a value costs when all of it is in memory."""
    return nbytes / (_FAR if 3 * nbytes > machine.cache_bytes else _NEAR)


def _foreign(footprint: Footprint, tasks: Span, threads: int) -> dict[Buffer, float]:
    """Return what reading other threads' parts of each buffer costs."""
    return {
        buffer: max(trail.bytes_of(tasks).size - buffer.nbytes / threads, 0) / _FOREIGN
        for buffer, trail in footprint.reads.items()
    }
