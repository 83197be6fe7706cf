"""The part of CuPy 14 that the CUDA backend calls, on a card made of host memory.

A stream does its work as late as it may: when something waits for it. New memory is
full of rubbish and ends at a guard page, and a stream reuses at once what it has freed,
as CuPy's pool does. So work that is not ordered with its inputs gives wrong results.
"""

import threading
from collections import Counter, deque
from functools import partial
from types import SimpleNamespace

import numpy as np
import warps
from helpers import fenced

CAPABILITIES = ["90", "75", "70"]
most_bytes = 1 << 40
"""The largest allocation that succeeds."""
counts = Counter()
"""Launches, graphs, copies and waits, for tests to read."""

_running = threading.RLock()


class OutOfMemoryError(MemoryError):
    pass


class _Current(threading.local):
    device, stream = 0, None


_current = _Current()


class Device:
    def __init__(self, number):
        self.id, self._before = number, []

    @property
    def compute_capability(self):
        return CAPABILITIES[self.id]

    def __enter__(self):
        self._before.append(_current.device)
        _current.device = self.id

    def __exit__(self, *_):
        _current.device = self._before.pop()


class Stream:
    def __init__(self, non_blocking=False):
        self.ptr, self.freed = id(self), deque(maxlen=8)
        self._waiting, self._done, self._captured = deque(), 0, None
        self._outer = threading.local()

    def __enter__(self):
        vars(self._outer).setdefault("stack", []).append(_current.stream)
        _current.stream = self
        return self

    def __exit__(self, *_):
        _current.stream = self._outer.stack.pop()

    def queue(self, work):
        (self._waiting if self._captured is None else self._captured).append(work)

    def mark(self):
        """Return a function that does the work so far."""
        with _running:
            return partial(self._until, self._done + len(self._waiting))

    def _until(self, count):
        with _running:
            while self._done < count:
                self._done += 1
                self._waiting.popleft()()

    def synchronize(self):
        assert not self.is_capturing()
        counts["waits"] += 1
        self.mark()()

    def record(self):
        event = Event()
        event.record(self)
        return event

    def wait_event(self, event):
        self.queue(event.reach)

    def is_capturing(self):
        return self._captured is not None

    def begin_capture(self):
        assert self is not _NULL and not self.is_capturing()
        self._captured = []

    def end_capture(self):
        works, self._captured = self._captured, None
        counts["captures"] += 1
        return Graph(works)


_NULL = Stream()


def get_current_stream(device_id=-1):
    return _current.stream or _NULL


class Event:
    done = False

    def __init__(self, disable_timing=False):
        self.reach = lambda: None

    def record(self, stream):
        self.reach = stream.mark()


class Graph:
    def __init__(self, works):
        self._works = works

    def launch(self, stream=None):
        stream = stream or get_current_stream()
        assert not stream.is_capturing()
        counts["graphs"] += 1
        for work in self._works:
            stream.queue(work)


class Module:
    def load(self, code):
        self._kernels, self._device = warps.Kernels(code), _current.device
        self._streams = set()

    def __del__(self):
        for stream in self._streams:
            stream.mark()()

    def get_function(self, symbol):
        def launch(grid, block, args):
            assert _current.device == self._device and 0 < grid[1] < 2**16
            assert all(type(n) is int for n in (*grid, *block, *args))
            counts["launches"] += 1
            self._streams.add(get_current_stream())
            work = partial(self._kernels.run, symbol, grid, *block, args)
            get_current_stream().queue(work)

        return launch


class _Allocation:
    def __init__(self, nbytes):
        if nbytes > most_bytes:
            raise OutOfMemoryError(f"Out of memory allocating {nbytes:,} bytes")
        self._stream, self.device = get_current_stream(), _current.device
        nbytes += -nbytes % 16
        with _running:
            freed, kept = self._stream.freed, list(self._stream.freed)
            found = [k for k, block in enumerate(kept) if block.size == nbytes]
            self.block = (
                kept[found[-1]] if found else fenced(np.zeros(nbytes, "u1"), True)
            )
            for _ in kept:
                if (block := freed.popleft()) is not self.block:
                    freed.append(block)
        self._stream.queue(partial(self.block.fill, 0xA5))

    def __del__(self):
        if hasattr(self, "block"):
            self._stream.queue(lambda block=self.block: None)  # Mapped until then.
            self._stream.freed.append(self.block)


class ndarray:
    def __init__(self, values, allocation):
        self.values, self._allocation = values, allocation
        self.device = Device(allocation.device)
        self.ndim = values.ndim
        self.data = SimpleNamespace(ptr=values.ctypes.data, device_id=self.device.id)
        for name in (
            "shape",
            "dtype",
            "flags",
            "size",
            "nbytes",
            "strides",
            "itemsize",
        ):
            setattr(self, name, getattr(values, name))

    def __getitem__(self, key):
        return ndarray(self.values[key], self._allocation)

    def __setitem__(self, key, x):
        counts["copies"] += 1
        get_current_stream().queue(partial(np.copyto, self.values[key], x.values))

    def reshape(self, *shape):
        packed = self if self.flags.c_contiguous else array(self, order="C")
        return ndarray(packed.values.reshape(*shape), packed._allocation)

    def get(self, out=None):
        get_current_stream().synchronize()
        if out is None:
            return self.values.copy()
        assert (out.shape, out.dtype, out.flags.c_contiguous) == (
            self.shape,
            self.dtype,
            True,
        )
        out[...] = self.values
        return out


def empty(shape, dtype="float64"):
    nbytes = int(np.prod(shape)) * np.dtype(dtype).itemsize
    allocation = _Allocation(nbytes)
    return ndarray(allocation.block[:nbytes].view(dtype).reshape(shape), allocation)


def array(x, order):
    assert order == "C"
    result = empty(x.shape, x.dtype)
    result[...] = x if isinstance(x, ndarray) else SimpleNamespace(values=x.copy())
    return result


def asarray(x, order="C"):
    return x if isinstance(x, ndarray) else array(x, order)


def zeros(shape, dtype):
    return asarray(np.zeros(shape, dtype))


def reshape(x, shape):
    return x.reshape(shape)


def broadcast_to(x, shape):
    return ndarray(np.broadcast_to(x.values, shape), x._allocation)


cuda = SimpleNamespace(
    Device=Device,
    Event=Event,
    Stream=Stream,
    get_current_stream=get_current_stream,
    function=SimpleNamespace(Module=Module),
    memory=SimpleNamespace(OutOfMemoryError=OutOfMemoryError),
    runtime=SimpleNamespace(
        getDevice=lambda: _current.device, getDeviceCount=lambda: len(CAPABILITIES)
    ),
)
