"""The queues in which GPU libraries run their work. Elsewhere these do nothing."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, TypeAlias

from opsapi.arrays.places import Place

Stream: TypeAlias = Any


def _cuda(place: Place) -> Any:
    """Return the library's CUDA module, if the place has streams."""
    if place.gpu is None or place.library == "jax":
        return None
    return sys.modules[place.library].cuda


def current(place: Place) -> Stream:
    cuda = _cuda(place)
    if cuda is None:
        return None
    find = cuda.get_current_stream if place.library == "cupy" else cuda.current_stream
    return find(place.gpu)


def create(place: Place) -> Stream:
    cuda = _cuda(place)
    if cuda is None:
        return None
    with place.entered():
        if place.library == "cupy":
            return cuda.Stream(non_blocking=True)
        return cuda.Stream(place.gpu)


def wait(place: Place) -> None:
    """Wait for the current stream, after which any other may use what it made."""
    if (stream := current(place)) is not None:
        stream.synchronize()


@contextmanager
def using(stream: Stream, place: Place) -> Iterator[None]:
    """Make a stream the current one of this thread."""
    scope: AbstractContextManager[Any] = nullcontext()
    if stream is not None:
        scope = stream if place.library == "cupy" else _cuda(place).stream(stream)
    with place.entered(), scope:
        yield


@contextmanager
def detour(stream: Stream, place: Place) -> Iterator[None]:
    """Run a block on ``stream``, after the caller's work so far and before the rest."""
    caller = current(place)
    if stream is None or stream == caller:
        yield
        return
    with using(stream, place):
        stream.wait_event(_mark(caller, place))
        try:
            yield
        finally:
            caller.wait_event(_mark(stream, place))


def handover(place: Place) -> AbstractContextManager[None]:
    """Return a block in which another thread goes on from this one's work so far.

    It ends by waiting for its own. The event is for CuPy's per-thread default stream,
    which is one object but another stream in each thread.
    """
    stream = current(place)
    return (
        nullcontext() if stream is None else _after(_mark(stream, place), stream, place)
    )


@contextmanager
def _after(event: Any, stream: Stream, place: Place) -> Iterator[None]:
    with using(stream, place):
        stream.wait_event(event)
        yield
        stream.synchronize()


def stopwatch(place: Place) -> Callable[[], Callable[[], float]] | None:
    """Start timing on the device, if the place has streams.

    Calling the result stops the watch, without waiting. Calling what that returns
    waits for the device, and gives seconds.
    """
    stream = current(place)
    if stream is None:
        return None
    start = _mark(stream, place, timed=True)

    def stop() -> Callable[[], float]:
        end = _mark(stream, place, timed=True)

        def read() -> float:
            end.synchronize()
            if place.library == "cupy":
                return _cuda(place).get_elapsed_time(start, end) / 1e3
            return start.elapsed_time(end) / 1e3

        return read

    return stop


def _mark(stream: Stream, place: Place, *, timed: bool = False) -> Any:
    cupy = place.library == "cupy"
    option = {"disable_timing": not timed} if cupy else {"enable_timing": timed}
    with place.entered():
        event = _cuda(place).Event(**option)
        event.record(stream)
    return event
