"""Running neighbouring kernels strip by strip, so that wide values stay in cache.

No code changes for this. A *chain* of kernels is cut into *bands*, one for each thread.
A band computes all that its share of the chain's results needs, so that threads never
wait for each other, and a few tasks at its edges run twice. It goes in *strips*: a few
tasks of the first kernel, a few of the second, and so on. A buffer that only the chain
uses is then a small window, which slides along.
"""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from opsapi.compiler.index import ceil_div
from opsapi.compiler.schedule.footprints import NOTHING, Footprint, Span
from opsapi.compiler.schedule.ir import Buffer, Kernel, raw_bytes

CYCLES_PER_THREAD = 4000
"""Less work than this does not repay handing it to another thread."""

_MEETING_CYCLES = 3500
_WINDOWS_IN_CACHE = 10
_CALL_CYCLES = 40
_LONGEST_CHAIN = 96
_LINE = 64

Place = tuple[Buffer, int]
"""A buffer, and a number of bytes to add to its address."""


class Part(NamedTuple):
    """Some tasks of a kernel, with the windows that stand for some of its buffers."""

    kernel: Kernel
    tasks: Span
    windows: Mapping[Buffer, Place]


class Slide(NamedTuple):
    """Moving what is still needed of a window, from ``kept``, to its start."""

    window: Buffer
    kept: Span


Band = list[Part | Slide]


class Machine(NamedTuple):
    threads: int
    cache_bytes: int


class Chains:
    """Plans the kernels between two loops. ``public`` buffers are used beyond them."""

    def __init__(self, kernels: Sequence[Kernel], public: set[Buffer]) -> None:
        self._prints = list(map(Footprint, kernels))
        self._readers: dict[Buffer, int] = {}
        self._writers: dict[Buffer, int] = {}
        self._whole = set(public)
        for number, footprint in enumerate(self._prints):
            self._readers |= dict.fromkeys(footprint.reads, number)
            self._writers = dict.fromkeys(footprint.writes, number) | self._writers
            self._whole |= footprint.roams
        self._scatters = [any(s.scatters for s in k.stores()) for k in kernels]

    def planned(self, machine: Machine) -> list[Kernel | list[Band]]:
        """Cut the kernels into the chains that are estimated to take the least time."""
        counts = {machine.threads, *(4**k for k in range(5) if 4**k < machine.threads)}
        best: list[tuple[float, int, int, int]] = [(0, 0, 0, 0)]
        for stop, footprint in enumerate(self._prints, 1):
            options = [(best[-1][0] + self._alone(footprint, machine), stop - 1, 0, 0)]
            for bands in counts:
                for start, cycles, strips in self._estimates(stop, bands, machine):
                    options.append((best[start][0] + cycles, start, bands, strips))
            best.append(min(options))
        steps: list[Kernel | list[Band]] = []
        stop = len(self._prints)
        while stop:
            _, start, bands, strips = best[stop]
            chain = [
                self._band(range(start, stop), k, bands, strips) for k in range(bands)
            ]
            steps.append(chain or self._prints[start].kernel)
            stop = start
        return steps[::-1]

    def _alone(self, footprint: Footprint, machine: Machine) -> float:
        """Estimate the cycles of a kernel whose tasks the threads just share."""
        cost, tasks = footprint.kernel.cost, footprint.kernel.task.extent
        threads = max(min(machine.threads, tasks, cost // CYCLES_PER_THREAD), 1)
        share = Span(0, ceil_div(tasks, threads))
        written = (
            trail.bytes_of(Span(0, tasks)) for trail in footprint.writes.values()
        )
        cycles = cost * share.size / tasks + _CALL_CYCLES
        cycles += sum(_traffic(span.size, threads, machine) for span in written)
        cycles += sum(_foreign(footprint, share, threads).values())
        return cycles + _MEETING_CYCLES * (threads > 1)

    def _is_window(self, buffer: Buffer, stop: int, start: int = 0) -> bool:
        inside = (
            self._writers.get(buffer, -1) >= start
            and self._readers.get(buffer, stop) < stop
        )
        return inside and buffer.space == "scratch" and buffer not in self._whole

    def _needs(
        self, stop: int, start: int, first: int, last: int, of: int
    ) -> Iterator[tuple[int, Span]]:
        """Going backwards, yield the tasks for the shares ``first`` up to ``last``."""
        wanted: dict[Buffer, Span] = defaultdict(lambda: NOTHING)
        for number in reversed(range(start, stop)):
            footprint, tasks = self._prints[number], NOTHING
            count = footprint.kernel.task.extent
            for buffer, trail in footprint.writes.items():
                tasks = tasks.joined(trail.tasks_at(wanted[buffer]))
                if not self._is_window(buffer, stop, start):
                    tasks = tasks.joined(Span(count * first // of, count * last // of))
            for buffer, trail in footprint.reads.items():
                wanted[buffer] = wanted[buffer].joined(trail.bytes_of(tasks))
            yield number, tasks

    def _estimates(
        self, stop: int, bands: int, machine: Machine
    ) -> Iterator[tuple[int, float, int]]:
        """Yield the start, cycles and strips of ever longer chains, from one band."""
        cycles, fair = _MEETING_CYCLES * (bands > 1) + 0.0, 0.0
        widest = constants = 0
        opened: set[Buffer] = set()
        foreign: dict[Buffer, float] = {}
        middle = bands // 2
        for start, tasks in self._needs(stop, 0, middle, middle + 1, bands):
            footprint = self._prints[start]
            kernel = footprint.kernel
            if self._scatters[start] or stop - start > _LONGEST_CHAIN:
                return
            cycles += kernel.cost * tasks.size / kernel.task.extent
            fair += kernel.cost / bands
            if cycles > 2 * fair + 4 * _MEETING_CYCLES:
                return
            constants += footprint.constant_bytes
            foreign |= _foreign(footprint, tasks, bands)
            foreign |= dict.fromkeys(footprint.writes, 0)
            for buffer, trail in footprint.writes.items():
                size = trail.bytes_of(tasks).size
                if not self._is_window(buffer, stop):
                    cycles += _traffic(size * bands, bands, machine) * (
                        buffer not in opened
                    )
                else:
                    widest = max(widest, size)
                    if buffer not in opened and not self._streams(buffer):
                        cycles += _traffic(size * bands, bands, machine)
                opened.add(buffer)
            if (
                any(self._writers[buffer] < start for buffer in footprint.writes)
                or start == stop - 1
            ):
                continue  # A buffer's writers stay together.
            strips = ceil_div(widest * _WINDOWS_IN_CACHE, machine.cache_bytes) or 1
            rate = 128 if 2 * constants < machine.cache_bytes else 16
            again = (strips - 1) * constants / rate + strips * (
                stop - start
            ) * _CALL_CYCLES
            yield start, cycles + again + sum(foreign.values()), strips

    def _streams(self, buffer: Buffer) -> bool:
        """Tell whether the last reader of a buffer moves along it."""
        starts, stops = self._prints[self._readers[buffer]].reads[buffer]
        return 2 * (stops[0] - starts[0]) <= buffer.nbytes

    def _band(self, chain: range, number: int, bands: int, strips: int) -> Band:
        first, of = number * strips, bands * strips
        upto = [
            dict(self._needs(chain.stop, chain.start, first, first + k + 1, of))
            for k in range(strips)
        ]
        done = {k: tasks.start for k, tasks in upto[-1].items()}
        rounds: list[dict[int, Span]] = []
        for needed in upto:
            # A later strip may need earlier tasks, so those of the last one come first.
            if any(
                needed[k].size and needed[k].start != upto[-1][k].start for k in chain
            ):
                continue
            rounds.append(
                {
                    k: Span(done[k], needed[k].stop)
                    for k in chain
                    if needed[k].size and needed[k].stop > done[k]
                }
            )
            done |= {k: tasks.stop for k, tasks in rounds[-1].items()}
        return self._in_windows(chain, rounds)

    def _in_windows(self, chain: range, rounds: list[dict[int, Span]]) -> Band:
        touched: dict[Buffer, list[Span]] = defaultdict(lambda: [NOTHING] * len(rounds))
        for strip, parts in enumerate(rounds):
            for k, tasks in parts.items():
                footprint = self._prints[k]
                for buffer, trail in (
                    *footprint.reads.items(),
                    *footprint.writes.items(),
                ):
                    if self._is_window(buffer, chain.stop, chain.start):
                        touched[buffer][strip] = touched[buffer][strip].joined(
                            trail.bytes_of(tasks)
                        )
        places: list[dict[Buffer, Place]] = [{} for _ in rounds]
        slides: list[list[Slide]] = [[] for _ in rounds]
        for buffer, spans in touched.items():
            for strip, (place, slide) in enumerate(_window(spans)):
                places[strip][buffer] = place
                slides[strip] += [slide] if slide else []
        band: Band = []
        for parts, windows, moves in zip(rounds, places, slides, strict=True):
            band += [
                *moves,
                *(
                    Part(self._prints[k].kernel, tasks, windows)
                    for k, tasks in parts.items()
                ),
            ]
        return band


def _window(spans: Sequence[Span]) -> Iterator[tuple[Place, Slide | None]]:
    """Yield, for each strip, where the buffer seems to lie, and what must move first.

    Between strips that share no bytes, the window's memory is free for others.
    """
    lows = [span.start // _LINE * _LINE if span.size else math.inf for span in spans]
    starts = list(itertools.accumulate(reversed(lows), min))[::-1]
    stops = list(itertools.accumulate((span.stop for span in spans), max))
    size = int(
        max(0, *(stop - start for start, stop in zip(starts, stops, strict=True)))
    )
    base = filled = 0
    for strip, (start, stop) in enumerate(zip(starts, stops, strict=True)):
        slide = None
        if not strip or start >= filled:
            window, base = (
                raw_bytes(size),
                int(min(start, stop)),
            )
        elif stop > base + size:
            slide, base = (
                Slide(window, Span(int(start) - base, filled - base)),
                int(start),
            )
        filled = stop
        yield (window, -base), slide


def _traffic(nbytes: int, threads: int, machine: Machine) -> float:
    """Estimate the cycles that a value costs when all of it is kept in memory."""
    return (
        nbytes / threads / (16 if 3 * nbytes > threads * machine.cache_bytes else 128)
    )


def _foreign(footprint: Footprint, tasks: Span, threads: int) -> dict[Buffer, float]:
    """Estimate the cycles that fetching what other threads wrote costs, by buffer."""
    return {
        buffer: max(trail.bytes_of(tasks).size - buffer.nbytes / threads, 0) / 5
        for buffer, trail in footprint.reads.items()
    }
