"""Running neighbouring kernels strip by strip, so that wide values stay in cache.

No code changes for this. A *chain* of kernels is cut into *bands*, one for each thread.
A band computes all that its share of the chain's results needs, so that threads never
wait for each other, and a few tasks at its edges run twice. It goes in *strips*: a few
tasks of the first kernel, a few of the second, and so on. A buffer that only the chain
uses is then a small window, which slides along.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate
from typing import NamedTuple

from opsapi.compiler.schedule.footprints import NOTHING, Footprint, Span
from opsapi.compiler.schedule.ir import Buffer, Kernel, raw_bytes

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
_Strip = dict[int, Span]
"""The tasks to run of each kernel, by its number."""


class Flow:
    """The kernels between two loops. ``public`` buffers are used beyond them."""

    def __init__(self, kernels: Sequence[Kernel], public: set[Buffer]) -> None:
        self.footprints = list(map(Footprint, kernels))
        self.first_writer: dict[Buffer, int] = {}
        self.last_reader: dict[Buffer, int] = {}
        self._whole = public.union(*(each.roams for each in self.footprints))
        for number, footprint in enumerate(self.footprints):
            self.last_reader |= dict.fromkeys(footprint.reads, number)
            for buffer in footprint.writes:
                self.first_writer.setdefault(buffer, number)

    def is_window(self, buffer: Buffer, chain: range) -> bool:
        ends = self.first_writer.get(buffer, -1), self.last_reader.get(buffer, -1)
        private = buffer.space == "scratch" and buffer not in self._whole
        return private and ends[0] in chain and ends[1] in chain

    def needs(self, chain: range, shares: Span, of: int) -> Iterator[tuple[int, Span]]:
        """Going backwards, yield the tasks that some shares of the results take."""
        wanted: dict[Buffer, Span] = defaultdict(lambda: NOTHING)
        for number in reversed(chain):
            footprint, tasks = self.footprints[number], NOTHING
            count = footprint.kernel.task.extent
            own = Span(count * shares.start // of, count * shares.stop // of)
            for buffer, trail in footprint.writes.items():
                tasks = tasks.joined(trail.tasks_at(wanted[buffer]))
                tasks = tasks if self.is_window(buffer, chain) else tasks.joined(own)
            for buffer, trail in footprint.reads.items():
                wanted[buffer] = wanted[buffer].joined(trail.bytes_of(tasks))
            yield number, tasks

    def band(self, chain: range, number: int, bands: int, count: int) -> Band:
        """Return one of so many bands, in up to ``count`` strips."""
        strips = list(self._strips(chain, number * count, count, bands * count))
        plans = {b: list(_window(s)) for b, s in self._touched(chain, strips).items()}
        band: Band = []
        for k, strip in enumerate(strips):
            windows = {buffer: plan[k][0] for buffer, plan in plans.items()}
            band += filter(None, (plan[k][1] for plan in plans.values()))
            band += (
                Part(self.footprints[n].kernel, t, windows) for n, t in strip.items()
            )
        return band

    def _strips(
        self, chain: range, first: int, count: int, of: int
    ) -> Iterator[_Strip]:
        whole = dict(self.needs(chain, Span(first, first + count), of))
        done = {n: tasks.start for n, tasks in whole.items()}
        for stop in range(first + 1, first + count + 1):
            needed = dict(self.needs(chain, Span(first, stop), of))
            begun = [n for n in chain if needed[n].size]
            # Tasks run in order, so a strip that would leave earlier ones must wait.
            if all(needed[n].start == whole[n].start for n in begun):
                fresh = ((n, Span(done[n], needed[n].stop)) for n in begun)
                yield (strip := {n: tasks for n, tasks in fresh if tasks.size})
                done |= {n: tasks.stop for n, tasks in strip.items()}

    def _touched(self, chain: range, strips: list[_Strip]) -> dict[Buffer, list[Span]]:
        """Return the bytes of each window's buffer that each strip reads or writes."""
        touched: dict[Buffer, list[Span]] = defaultdict(lambda: [NOTHING] * len(strips))
        for k, strip in enumerate(strips):
            for number, tasks in strip.items():
                footprint = self.footprints[number]
                for buffer, trail in (footprint.reads | footprint.writes).items():
                    if self.is_window(buffer, chain):
                        spans = touched[buffer]
                        spans[k] = spans[k].joined(trail.bytes_of(tasks))
        return touched


def _window(spans: Sequence[Span]) -> Iterator[tuple[Place, Slide | None]]:
    """Yield, for each strip, where the buffer seems to lie, and what must move first.

    Between strips that share no bytes, the window's memory is free for others.
    """
    lows = [span.start // _LINE * _LINE if span.size else math.inf for span in spans]
    stops = list(accumulate((span.stop for span in spans), max))
    needed = zip(list(accumulate(lows[::-1], min))[::-1], stops, strict=True)
    live = [Span(int(min(start, stop)), stop) for start, stop in needed]
    size, base, filled = max(span.size for span in live), 0, 0
    for start, stop in live:
        slide = None
        if start >= filled:
            window, base = raw_bytes(size), start
        elif stop > base + size:
            slide, base = Slide(window, Span(start - base, filled - base)), start
        filled = stop
        yield (window, -base), slide
