"""Making a fork wait for what a child could not finish.

A child has none of its parent's other threads. It would wait for ever for a lock that
one of them held, such as Python's own on a module that is being imported.
"""

from __future__ import annotations

import logging  # noqa: F401 (Imports need its lock, so a fork must take that last.)
import os
import threading
from typing import Any

importing = threading.RLock()
"""Held around the imports that the first load or compilation makes."""

locks: list[Any] = [importing]
"""What a fork takes, in order. An import that it waits for may add to these."""


def _acquire() -> None:
    for lock in locks:
        lock.acquire()


def _release() -> None:
    for lock in locks:
        lock.release()


def _renew() -> None:
    for lock in locks:
        lock._at_fork_reinit()


os.register_at_fork(before=_acquire, after_in_parent=_release, after_in_child=_renew)
