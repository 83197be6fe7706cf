"""Recording how long each execution takes."""

from __future__ import annotations

import json
import os
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from opsapi.arrays import Array, Place, library, streams
from opsapi.files import PathLike, replacing
from opsapi.text import table

active: list[Profile] = []
"""The profiles that are recording, in any thread."""


@dataclass(frozen=True)
class Event:
    """One execution. Times are in seconds, and ``start`` is on `time.perf_counter`."""

    name: str
    id: int
    backend: str
    thread: int
    start: float
    _read: Callable[[], float] = field(repr=False)

    @property
    def duration(self) -> float:
        """The wall time; on a GPU, the time on the device, which this waits for."""
        return self._read()


class Profile:
    """The events recorded inside one `profile` block. Prints as a table."""

    def __init__(self) -> None:
        self.events: list[Event] = []
        self._start = time.perf_counter()

    def __str__(self) -> str:
        times = defaultdict(list)
        for event in self.events:
            times[event.name, event.id, event.backend].append(event.duration * 1e3)
        rows = []
        for key, ms in sorted(times.items(), key=lambda item: -sum(item[1])):
            figures = sum(ms), sum(ms) / len(ms), min(ms)
            rows.append([*key, len(ms), *(f"{figure:.4f}" for figure in figures)])
        headings = ">calls", ">total ms", ">mean ms", ">min ms"
        return "\n".join(table(["workload", ">id", "backend", *headings], rows))

    def save(self, path: PathLike, /) -> None:
        """Write a Chrome trace, which Perfetto and ``chrome://tracing`` open."""
        events = [
            {
                "name": event.name,
                "cat": event.backend,
                "ph": "X",
                "ts": (event.start - self._start) * 1e6,
                "dur": event.duration * 1e6,
                "pid": os.getpid(),
                "tid": event.thread,
                "args": {"id": event.id, "backend": event.backend},
            }
            for event in self.events
        ]
        with replacing(path) as file:
            file.write(json.dumps({"traceEvents": events}).encode())


@contextmanager
def profile() -> Iterator[Profile]:
    """Record an event for every execution, in any thread, until the block ends."""
    recording = Profile()
    active.append(recording)
    try:
        yield recording
    finally:
        active.remove(recording)


def recorded(
    run: Callable[[], tuple[Array, ...]], place: Place, name: str, id: int, backend: str
) -> tuple[Array, ...]:
    """Call ``run``, which works in ``place``, and add its event to each profile."""
    stop = streams.stopwatch(place)
    start = time.perf_counter()
    results = run()
    for result in results:
        if library(result) == "jax":
            result.block_until_ready()
    wall = time.perf_counter() - start
    read = stop() if stop else lambda: wall
    event = Event(name, id, backend, threading.get_native_id(), start, read)
    for recording in tuple(active):
        recording.events.append(event)
    return results
