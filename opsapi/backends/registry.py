"""The backends there are, and how one is chosen."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, TypeAlias

from opsapi.arrays import Place
from opsapi.backends.base import Backend
from opsapi.backends.compiled import CpuBackend, CudaBackend
from opsapi.backends.eager import EagerBackend
from opsapi.errors import ArgumentError, ArgumentTypeError

Choice: TypeAlias = str | Backend | Sequence[str | Backend]

ENTRY_POINT_GROUP = "opsapi.backends"

_EAGER = [EagerBackend(name=n, library=n) for n in ("numpy", "cupy", "torch", "jax")]
_BUILT_IN = {b.name: b for b in (*_EAGER, CpuBackend(), CudaBackend())}
_in_use: ContextVar[tuple[Backend, ...]] = ContextVar("opsapi_backend", default=())


@dataclass(frozen=True, kw_only=True)
class Absent(EagerBackend):
    """Stands in for a backend that failed, so that the others still work."""

    reason: str

    def unavailable(self) -> str:
        return self.reason


def _plug_ins() -> Any:
    from importlib import metadata  # It is slow to import, and seldom needed.

    return metadata.entry_points(group=ENTRY_POINT_GROUP)


def backend_names() -> list[str]:
    """List the built-in and the installed backends, usable here or not."""
    plugged_in = _plug_ins().names
    return [*_BUILT_IN, *sorted(plugged_in - _BUILT_IN.keys())]


def get_backend(name: str | Backend, /) -> Backend:
    """Return the backend of this name; a backend stands for itself."""
    if isinstance(name, Backend):
        return name
    if not isinstance(name, str):
        raise ArgumentTypeError(f"a backend must be a name or a Backend, not {name!r}")
    if name in _BUILT_IN:
        return _BUILT_IN[name]
    for entry in _plug_ins().select(name=name):
        try:
            return entry.load()(name=name)
        except Exception as error:
            reason = f"{entry.value} failed to load: {error!r}"
            return Absent(name=name, reason=reason)
    known = ", ".join(backend_names())
    raise ArgumentError(f"there is no backend {name!r}; the backends are {known}")


def available_backends() -> list[str]:
    """List the names of the backends that can be used on this machine."""
    return [name for name in backend_names() if not get_backend(name).unavailable()]


@contextmanager
def use_backend(choice: Choice, /) -> Iterator[None]:
    """Choose the backend of the workloads that are constructed inside this block."""
    token = _in_use.set(chosen_backends(choice))
    try:
        yield
    finally:
        _in_use.reset(token)


def chosen_backends(choice: Choice | None, /) -> tuple[Backend, ...]:
    """Resolve a choice: the argument, else `use_backend`, else ``OPSAPI_BACKEND``."""
    if choice is None:
        names = os.environ.get("OPSAPI_BACKEND", "").replace(",", " ").split()
        return _in_use.get() or tuple(map(get_backend, names))
    if isinstance(choice, str) or not isinstance(choice, Sequence):
        return (get_backend(choice),)
    if not choice:
        raise ArgumentError("the list of backends is empty; name at least one")
    return tuple(map(get_backend, choice))


def default_backend(place: Place, /) -> Backend:
    """Return the backend for arrays in this place, when none was chosen."""
    name = {"numpy": "cpu", "cupy": "cuda"}.get(place.library, place.library)
    return _BUILT_IN.get(name) or EagerBackend(name=name, library=name)
