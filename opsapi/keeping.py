"""Keeping what is slow to make, for many threads and in bounded memory."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from itertools import count
from typing import Any, Generic, TypeVar

T = TypeVar("T")

_clock = count()


class kept_property(Generic[T]):
    """`cached_property`, without Python 3.11's lock, which a fork leaves held."""

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute = compute

    def __get__(self, owner: object, _: type) -> T:
        value = vars(owner)[self._compute.__name__] = self._compute(owner)
        return value


@dataclass(slots=True)
class _Entry(Generic[T]):
    value: T
    used: int


class Kept(Generic[T]):
    """Values by key: all of them, or the ``most`` that were used last."""

    def __init__(self, most: int | None = None) -> None:
        self._most = most
        self._entries: dict[Hashable, _Entry[T]] = {}
        self._locks: dict[Hashable, threading.RLock] = {}

    def __len__(self) -> int:
        return len(self._entries)

    def get(self, key: Hashable, make: Callable[[], T]) -> T:
        """Return a key's value. If it has none, one thread makes it and others wait."""
        entry = self._entries.get(key) or self._made(key, make)
        entry.used = next(_clock)
        return entry.value

    def discard(self, key: Hashable) -> None:
        self._entries.pop(key, None)

    def _made(self, key: Hashable, make: Callable[[], T]) -> _Entry[T]:
        turn = os.getpid(), key  # A forked child must not wait for its parent's thread.
        try:
            with self._locks.setdefault(turn, threading.RLock()):
                if (entry := self._entries.get(key)) is None:
                    entry = self._entries[key] = _Entry(make(), next(_clock))
        finally:
            self._locks.pop(turn, None)
        while self._most and len(entries := self._entries.copy()) > self._most:
            self.discard(min(entries.items(), key=lambda item: item[1].used)[0])
        return entry
