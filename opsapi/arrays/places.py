"""Where arrays live, and how they get from one library or device to another."""

from __future__ import annotations

import sys
from collections import defaultdict
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import array_api_compat as compat
import numpy as np
from numpy.lib.array_utils import byte_bounds

from opsapi.arrays.dtypes import INT16, Spec, dtype_of, is_bfloat16
from opsapi.arrays.libraries import (
    TRACED,
    Array,
    is_array,
    is_sparse,
    library,
    module,
    native_dtype,
)
from opsapi.errors import ArgumentError, ArgumentTypeError


class Place(NamedTuple):
    """A library and one of its devices. CuPy's go by their numbers."""

    library: str
    device: Any = None

    @property
    def gpu(self) -> int | None:
        """The number of the CUDA device, if this is one."""
        if self.library == "cupy":
            return self.device
        if self.library == "torch" and self.device and self.device.type == "cuda":
            return self.device.index
        if self.library == "jax" and getattr(self.device, "platform", "") == "gpu":
            return self.device.local_hardware_id
        return None

    @property
    def on_host(self) -> bool:
        """Whether its arrays are in main memory, so that NumPy reads them in place."""
        if self.library == "torch":
            return self.device.type == "cpu"
        return self.library == "numpy" or getattr(self.device, "platform", "") == "cpu"

    def entered(self) -> AbstractContextManager[Any]:
        """Make this the current device, in the library that goes by one."""
        if self.library == "cupy":
            return sys.modules["cupy"].cuda.Device(self.device)
        return nullcontext()


HOST = Place("numpy")


def place_of(x: Array, /) -> Place:
    name = library(x)
    if name in ("numpy", TRACED):
        return HOST if name == "numpy" else Place(name)
    return Place(name, x.device.id if name == "cupy" else compat.device(x))


def default_place(name: str, /) -> Place:
    """Return where a library makes new arrays. Raises if it cannot make any."""
    return place_of(module(name).empty((1,)))


def with_64_bits(place: Place, /) -> AbstractContextManager[Any]:
    """Make the 64-bit types available, in the library that hides them."""
    if place.library == "jax":
        return sys.modules["jax"].enable_x64(True)
    return nullcontext()


def zeros(spec: Spec, place: Place, /) -> Array:
    dtype = native_dtype(place.library, spec.dtype)
    on = {} if place.library == "cupy" else {"device": place.device}
    with place.entered():
        return module(place.library).zeros(spec.shape, dtype=dtype, **on)


def unwritable(x: Array, /) -> str | None:
    """Say why `assign` cannot fill an array, if it cannot."""
    name = library(x)
    if name == "jax" or (name == "numpy" and not x.flags.writeable):
        return "is read-only"
    if name == "torch" and x.requires_grad:
        return "requires a gradient; detach it"
    strides = x.stride() if name == "torch" else getattr(x, "strides", ())
    repeats = any(n > 1 and not step for n, step in zip(x.shape, strides, strict=False))
    return "is broadcast; copy it" if repeats and 0 not in x.shape else None


def assign(target: Array, values: Array, /) -> None:
    """Overwrite an array with values from anywhere."""
    place = place_of(target)
    with place.entered():
        target[...] = move(values, place)


def move(x: Array, place: Place, /) -> Array:
    """Return the values of ``x`` in another place, sharing memory if that is safe."""
    if place.library == TRACED:
        return module(TRACED).asarray(x)
    source = place_of(x)
    if source == place:
        return np.asarray(x) if place == HOST else x
    if source.library == TRACED:
        raise ArgumentTypeError("a traced array has no values yet; use opsapi.ops")
    if is_sparse(x):
        raise ArgumentTypeError("expected a dense array but got a sparse or nested one")
    dtype = dtype_of(x)
    if is_bfloat16(dtype):  # The libraries exchange it only as bits.
        bits = move(x.view(native_dtype(source.library, INT16)), place)
        return bits.view(native_dtype(place.library, dtype))
    wanted = native_dtype(place.library, dtype)
    if source.library == "torch":
        x = x.detach().resolve_neg()
    xp = module(place.library)
    with place.entered():
        if source.gpu is not None and source.gpu == place.gpu:
            return xp.from_dlpack(_packed(x, source))  # This orders their streams.
        host = _to_host(x, source)
        if place == HOST:
            return host
        if place.library == "cupy":
            return xp.asarray(host)
        # JAX's arrays are immutable, so they must not share the caller's memory.
        own = (
            host.copy()
            if place.library == "jax"
            else np.require(host, None, ["C", "A", "W"])
        )
        if any(stride < 0 for stride in own.strides):  # On an axis of length 1.
            own = own.copy()
        return xp.asarray(own, dtype=wanted, device=place.device)


def on_host(values: Any, /) -> Array:
    """Return a NumPy array of a user's array of any library, list or number."""
    try:
        return move(values, HOST) if is_array(values) else np.asarray(values)
    except ValueError as error:
        raise ArgumentError(f"expected an array of numbers: {error}") from None


def _packed(x: Array, source: Place) -> Array:
    """Give an array the plain strides and the alignment that every library takes."""
    if source.library == "cupy" and not (x.flags.c_contiguous and x.data.ptr % 16 == 0):
        return x.copy(order="C")
    if source.library == "torch" and not (x.is_contiguous() and x.data_ptr() % 16 == 0):
        return x.clone(memory_format=sys.modules["torch"].contiguous_format)
    return x


def _to_host(x: Array, source: Place) -> Array:
    if source.library == "cupy":
        return x.get()
    if source.library == "torch":
        return x.cpu().numpy()
    if source.library == "numpy":
        return np.asarray(x)
    if source.library == "jax":  # Its own memory would be read-only.
        return np.array(x)
    return np.from_dlpack(x, device="cpu")


def overlaps(a: Array, b: Array, /) -> bool:
    """Tell whether writing to one array could change the other."""
    place = place_of(a)
    if place != place_of(b) or place.library == "jax":
        return False
    (start_a, end_a), (start_b, end_b) = _extent(a, place), _extent(b, place)
    return max(start_a, start_b) < min(end_a, end_b)


def overlapping(arrays: Sequence[Array], /) -> set[int]:
    """Return the positions of the arrays of which each `overlaps` another."""
    spans = defaultdict(list)
    for position, x in enumerate(arrays):
        if (place := place_of(x)).library != "jax" and 0 not in x.shape:
            spans[place].append((*_extent(x, place), position))
    found = set()
    for together in spans.values():
        reach = farthest = 0
        for start, end, position in sorted(together):
            if start < reach:
                found |= {position, farthest}
            reach, farthest = max((reach, farthest), (end, position))
    return found


def _extent(x: Array, place: Place) -> tuple[int, int]:
    if 0 in x.shape:
        return 0, 0
    if place.library == "cupy":
        start, strides = x.data.ptr, x.strides
    elif place.library == "torch":
        start, strides = x.data_ptr(), [n * x.itemsize for n in x.stride()]
    else:
        return byte_bounds(_to_host(x, place))
    reach = [(n - 1) * stride for n, stride in zip(x.shape, strides, strict=True)]
    back, forth = sum(min(r, 0) for r in reach), sum(max(r, 0) for r in reach)
    return start + back, start + forth + x.itemsize


class Resident:
    """A host array that is sent to each device once, when it is first needed there."""

    def __init__(self, values: Array, /) -> None:
        self._copies = {HOST: np.asarray(values)}
        self._uploads: dict[Place, tuple[Any, Any]] = {}

    def beside(self, x: Array, /) -> Array:
        """Return the values in the library and on the device of ``x``."""
        if type(x) is np.ndarray:
            return self._copies[HOST]
        place = place_of(x)
        if place not in self._copies:
            return self._sent(place)
        if place in self._uploads:
            stream, arrival = self._uploads[place]
            current = sys.modules["cupy"].cuda.get_current_stream(place.device)
            if current != stream and not arrival.done:
                current.wait_event(arrival)
        return self._copies[place]

    def _sent(self, place: Place) -> Array:
        """CuPy only queues an upload, so other streams must wait for it."""
        copy = move(self._copies[HOST], place)
        if place == Place("jax"):  # Under jax.jit, which owns the copy.
            return copy
        if place.library == "cupy":
            with place.entered():
                stream = sys.modules["cupy"].cuda.get_current_stream()
                upload = stream, stream.record()
            if self._uploads.setdefault(place, upload) is not upload:
                return copy  # Another thread's is the one that is kept.
        self._copies[place] = copy
        return copy
