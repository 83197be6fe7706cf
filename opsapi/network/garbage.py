"""Freeing the weights of models that were dropped.

A network and its tensors refer to each other, so only Python's collector frees them.
That is paced by objects, not bytes, and would let many large models pile up.
"""

from __future__ import annotations

import gc

MOST_BYTES = 64 << 20

_taken = 0


def make_room() -> None:
    """Collect, if the weights that were taken on since the last time are many."""
    global _taken
    if _taken > MOST_BYTES and gc.isenabled():
        _taken = 0
        gc.collect()


def take_on(nbytes: int) -> None:
    global _taken
    _taken += nbytes
